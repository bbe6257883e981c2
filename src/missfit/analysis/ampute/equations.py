"""What `ampute` was given in place of a model, and the part of it that makes gaps."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from missfit.data.reasons import SUFFIX
from missfit.data.table import Table
from missfit.errors import ModelError
from missfit.model.derived import Gap, is_gap_name
from missfit.model.equation import Equation
from missfit.model.expression import squeezed
from missfit.model.formula import parse
from missfit.model.sample import check_has_column
from missfit.model.shares import is_share
from missfit.model.spec import Model, as_model


def read_equations(
    table: Table, given: Any, rate: Any, family: Any, **options: Any
) -> Model:
    if given is None and rate is None:
        raise ModelError(
            "Say how to make the gaps: equations such as 'missing(x) ~ y' with a "
            "rate=, or like=, or patterns=."
        )
    if isinstance(given, Mapping):
        raise ModelError(
            "equations must be a list, not a mapping. Give shares as rate={'y': 0.3}, "
            "and predictors as 'missing(y) ~ x'."
        )
    if given is None:
        every = [name for name in table.names if not name.endswith(SUFFIX)]
        given = list(rate.keys()) if hasattr(rate, "keys") else every
    if isinstance(given, Model):
        texts = list(given.equations)
    else:
        several = isinstance(given, Iterable) and str(given) not in table.names
        items = given if several and not isinstance(given, str) else [given]
        given = texts = [_as_equation(table, str(item)) for item in items]
    gaps = [gap for text in texts if (gap := parse(text).gap)]
    if not gaps:
        raise ModelError(
            "None of the equations makes gaps. Write one as 'missing(x) ~ y', or name "
            "a column."
        )
    if not isinstance(family, Mapping | None):
        family = dict.fromkeys(gaps, family)
    return as_model(given, family=family, **options)


def _as_equation(table: Table, text: str) -> str:
    if text not in table.names and ("~" in text or is_gap_name(text)):
        return text
    check_has_column(table, text)
    return f"{Gap.of(text).spelling} ~ 1"


def hazards_of(model: Model, table: Table) -> list[Equation]:
    """The missingness equations. The others describe values that are already there."""
    written = model.written(table.names)
    hazards = [equation for equation in written if equation.gap]
    # An analysis may name the families of automatic equations, which make no gaps.
    model.check_family_names(
        []
        if len(hazards) == len(written)
        else [*(e.variable for e in written), *table.names]
    )
    if model.correlated or any(set(e.term_names) & set(model.latent) for e in hazards):
        raise ModelError(
            "With correlated= or latent=, the gaps depend on errors that the table "
            "does not hold. Use mf.simulate, or write the dependence as terms."
        )
    for formula in (e.formula for e in hazards if e.formula.at_random):
        raise ModelError(
            f"{formula} does not say how to draw those gaps. Write its equation."
        )
    return hazards


def gap_parameters(
    model: Model, table: Table, given: Mapping[str, float]
) -> tuple[Model, Mapping[str, float]]:
    """The model's fixed values and those `given`, less those of the other equations."""
    others = [f.variable for f in model.formulas if not f.gap]
    if not others:
        return model, given
    names = "|".join(
        re.escape(squeezed(name)) for name in (*others, *model.latent, *table.names)
    )
    theirs = re.compile(rf"(phi\()?({names})(\[.*\]|\))?~|\w+\(({names})(,\d+)?\)(@|$)")

    def own(values: Mapping[str, float]) -> dict[str, float]:
        return {
            name: x
            for name, x in values.items()
            if is_gap_name(name) or not (theirs.match(squeezed(name)) or is_share(name))
        }

    fixed = own(model.fixed)
    return model if fixed == model.fixed else model.changed(fixed=fixed), own(given)


def tied_to(model: Model, name: str) -> Sequence[str]:
    """The parameters that `equal` holds equal to this one, itself among them."""
    groups = (g for g in model.equal if squeezed(name) in map(squeezed, g))
    return [other for group in groups for other in group]
