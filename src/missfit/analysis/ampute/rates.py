"""The rate that `rate=` asks of each missingness equation."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

from missfit.data.reasons import reason_key
from missfit.errors import ModelError
from missfit.model.derived import Gap, sources
from missfit.model.expression import squeezed, suggestion


def read_rates(rate: Any, gaps: Sequence[Gap]) -> dict[Gap, float]:
    if rate is None:
        return {}
    if not hasattr(rate, "items"):
        return _shared(rate, gaps, "rate")
    rates: dict[Gap, float] = {}
    for key, value in rate.items():
        own = _shared(value, _named(key, gaps), f"The rate of {key!r}")
        for gap in (gap for gap in own if gap in rates):
            raise ModelError(
                f"rate= gives {gap.spelling} two rates. Give one for the variable, or "
                "one for each of its causes."
            )
        rates |= own
    return rates


def _shared(rate: Any, gaps: Sequence[Gap], subject: str) -> dict[Gap, float]:
    """Each variable has the whole rate, which its causes share equally."""
    if isinstance(rate, bool) or not (isinstance(rate, Real) and 0 <= float(rate) <= 1):
        raise ModelError(
            f"{subject} must be a share of the rows, from 0 to 1, not {rate!r}. Write "
            "0.3 for 30%."
        )
    variables = [sources(gap.variable) for gap in gaps]
    return {gap: float(rate) / variables.count(sources(gap.variable)) for gap in gaps}


def _named(key: Any, gaps: Sequence[Gap]) -> list[Gap]:
    """By a variable, a left side, or a cause wherever it occurs, in that order."""
    text = str(key)
    found = (
        [g for g in gaps if text == g.variable or (text,) == sources(g.variable)]
        or [g for g in gaps if squeezed(text) == squeezed(g)]
        or [g for g in gaps if squeezed(text) == squeezed(Gap.of(g.variable))]
        or [g for g in gaps if g.cause and reason_key(text) == reason_key(g.cause)]
    )
    if not found:
        known = [*(g.variable for g in gaps), *(g.spelling for g in gaps if g.cause)]
        raise ModelError(
            f"rate= names {key!r}, which has no missingness equation."
            + suggestion(text, dict.fromkeys(known))
        )
    return found
