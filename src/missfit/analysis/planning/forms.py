"""Designs that leave values out on purpose, and patterns that are only expected."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from missfit.errors import LimitError, ModelError
from missfit.model.derived import sources
from missfit.model.expression import Expression, suggestion
from missfit.model.spec import read_names

MAX_PATTERNS = 10_000

Pattern = tuple[str, ...]


@dataclass(frozen=True)
class Form:
    """Rows that lack the same variables: a `share` of all, times their `chance`."""

    hidden: frozenset[str]
    share: float
    chance: Expression | None = None
    rest: bool = False  # whether they are the rows that the chance leaves
    observed: Pattern | None = None  # as the user wrote it


@dataclass(frozen=True)
class TwoPhase:
    second: Pattern
    fraction: float | str

    def forms(self, variables: Sequence[str]) -> list[Form]:
        hidden = _named(self.second, variables)
        if not isinstance(self.fraction, str):
            return [Form(frozenset(), self.fraction), Form(hidden, 1 - self.fraction)]
        chance = Expression(self.fraction)
        for name in (n for n in chance.names if any(n in sources(v) for v in hidden)):
            raise ModelError(
                f"The fraction uses {name!r}, which is not known until phase two. Use "
                "the variables of phase one."
            )
        return [Form(frozenset(), 1, chance), Form(hidden, 1, chance, rest=True)]


@dataclass(frozen=True)
class SplitForm:
    blocks: tuple[Pattern, ...]
    per_form: int

    def forms(self, variables: Sequence[str]) -> list[Form]:
        blocks = [_named(block, variables) for block in self.blocks]
        split = frozenset().union(*blocks)
        asked = list(itertools.combinations(blocks, self.per_form))
        return [Form(split.difference(*own), 1 / len(asked)) for own in asked]


def two_phase(second: str | Iterable[str], fraction: float | str) -> TwoPhase:
    """For `patterns=` in `mf.plan`: only some rows have the `second` variables.

    `fraction` is a row's chance of phase two: a number, or an expression in the
    variables of phase one, such as "0.1 + 0.8 * (y == 1)".
    """
    if not read_names(second):
        raise ModelError("two_phase needs the variables of phase two. Name them.")
    if isinstance(fraction, str):
        Expression(fraction)
    elif not (isinstance(fraction, Real) and 0 < fraction <= 1):
        raise ModelError(
            "fraction must be above 0 and at most 1, or an expression such as "
            f"'0.1 + 0.8 * (y == 1)', not {fraction!r}."
        )
    return TwoPhase(read_names(second), fraction)


def split_form(
    blocks: Iterable[str | Iterable[str]], per_form: int | None = None
) -> SplitForm:
    """For `patterns=` in `mf.plan`: each row is asked `per_form` of the `blocks`.

    Every choice of blocks is equally common. By default a form leaves out one block. A
    variable that is in no block is on every form.
    """
    usable = isinstance(blocks, Iterable) and not isinstance(blocks, str | Mapping)
    own = tuple(map(read_names, blocks)) if usable else ()
    if len(own) < 2 or not all(own):
        raise ModelError(
            "split_form needs two or more blocks of variables, as in [['a', 'b'], "
            "['c'], ['d']]."
        )
    per_form = len(own) - 1 if per_form is None else per_form
    if not (isinstance(per_form, Integral) and 0 < per_form <= len(own)):
        raise ModelError(
            f"per_form must be a whole number from 1 to {len(own)}, not {per_form!r}."
        )
    _check_count(math.comb(len(own), per_form))
    return SplitForm(own, per_form)


def read_patterns(patterns: Any) -> dict[Pattern, float]:
    """From a mapping of observed variables to counts."""
    if not hasattr(patterns, "items") or not len(patterns):
        raise ModelError(
            "patterns must map the observed variables to a count, as in {('x', 'y'): "
            "50, ('y',): 200}, or be mf.two_phase(...) or mf.split_form(...)."
        )
    _check_count(len(patterns))
    found: dict[Pattern, float] = {}
    for key, count in patterns.items():
        if not (isinstance(count, Real) and 0 <= float(count) < math.inf):
            raise ModelError(
                f"The pattern {key!r} needs a count from 0 up, not {count!r}."
            )
        if pattern_of(key) in found:
            raise ModelError(f"patterns lists {key!r} twice. Add the counts.")
        found[pattern_of(key)] = float(count)
    if not sum(found.values()):
        raise ModelError("Every pattern has a count of 0. Give some of them rows.")
    return found


def pattern_of(key: Any) -> Pattern:
    return tuple(sorted(read_names(key)))


def counted_forms(
    counts: Mapping[Pattern, float], variables: Sequence[str], given: Sequence[str]
) -> list[Form]:
    """`given` are the complete predictors, which a pattern may name or not."""
    named = {name for pattern in counts for name in pattern}
    for name in (n for n in given if n in named and n not in variables):
        if any(pattern and name not in pattern for pattern in counts):
            raise always_observed(name)
    total, forms = sum(counts.values()), []
    for pattern, count in counts.items():
        _named(pattern, [*variables, *given])
        hidden = (
            v for v in variables if not (v in pattern or {*sources(v)} <= {*pattern})
        )
        forms.append(Form(frozenset(hidden), count / total, observed=pattern))
    return forms


def always_observed(name: str) -> ModelError:
    return ModelError(
        f"{name!r} has gaps in this plan, and no equation. Write one, such as "
        f"'{name} ~ 1', and give its parameters; design= is for complete predictors."
    )


def _named(names: Pattern, variables: Sequence[str]) -> frozenset[str]:
    """The variables that are these names, or are made from them."""
    known = dict.fromkeys(n for v in variables for n in (*sources(v), v))
    for name in (name for name in names if name not in known):
        raise ModelError(
            f"The patterns name {name!r}, which is not a variable with an equation."
            + suggestion(name, known)
        )
    return frozenset(v for v in variables if not {v, *sources(v)}.isdisjoint(names))


def _check_count(count: int) -> None:
    if count > MAX_PATTERNS:
        raise LimitError(
            f"The plan has {count:,} patterns, and the limit is {MAX_PATTERNS:,}. "
            "Merge the rare ones, or describe the gaps by missingness equations."
        )
