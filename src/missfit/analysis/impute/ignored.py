"""The parts of an analysis that the imputations know nothing of."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from missfit.analysis.impute.account import MODEL, Account
from missfit.display.text import listed
from missfit.imputation.variables import CATEGORICAL
from missfit.model.derived import Indicator, Interval, is_gap_name, sources
from missfit.model.equation import Equation
from missfit.model.expression import Expression
from missfit.model.formula import Term, term_name
from missfit.model.terms import unwrap_category


def ignored_by(
    account: Account,
    filled: Collection[str],
    equations: Sequence[Equation],
    derived: Mapping[str, str],
) -> Iterator[str]:
    """A sentence for each kind of relation that is biased towards 0."""
    terms: list[str] = []
    left_out: dict[str, list[str]] = {}
    for equation in (e for e in equations if not e.gap):
        used = _columns(account, equation.variables)
        if not (imputed := [name for name in used if name in filled]):
            continue
        for term in (t for formula in equation.formulas for t in formula.terms):
            known = sorted(factor.text for factor in term) in account.terms
            if not known and _is_curved(account, term):
                terms.append(term_name(term))
        # Beside its own input, a derived square or product is a curve in that input.
        for name in (n for n in equation.predictors if n in derived and n in filled):
            definition = Expression(derived[name])
            if not definition.is_linear and set(definition.names) & set(used):
                terms.append(name)
        response = account.columns.get(str(equation.variable))
        for name, levels in response.unsupported.items() if response else ():
            if name in used:
                yield (
                    f"No row with {name!r} at {listed(levels)} has "
                    f"{equation.variable!r} observed, so "
                    f"{listed([f'{name}[T.{x}]' for x in levels])} cannot be "
                    "estimated: the value shown comes from the imputation model alone. "
                    "Merge that level with another."
                )
        for name in (name for name in imputed if name in account.columns):
            own = account.columns[name]
            if own.respects is not None:
                kept = {
                    name,
                    *_columns(account, own.respects),
                    *_derived(account, own.method),
                }
                if lacking := [
                    other
                    for other in used
                    if other not in kept and not _inside(other, own.respects)
                ]:
                    left_out[name] = lacking
    if terms:
        yield (
            f"The imputations ignored {listed(list(dict.fromkeys(terms)))}, so such "
            "terms are biased towards 0. Impute with model= set to this formula."
        )
    if left_out:
        name, lacking = next(iter(left_out.items()))
        others = f" (so too for {listed(list(left_out)[1:], 4)})" * (len(left_out) > 1)
        yield (
            f"{name!r} was imputed without {listed(lacking)}{others}, so their "
            "relation is biased towards 0. Impute with model= set to this formula, or "
            "add them to predictors=."
        )


def _inside(name: str, respected: Collection[str]) -> bool:
    """Whether a model holds the column within a variable, as log(y) holds y."""
    calls = (own for own in respected if own.endswith(")") and name in own)
    return any(
        name in Expression(own).names
        for own in calls
        if not (is_gap_name(own) or own.startswith("["))
    )


def _derived(account: Account, method: str) -> list[str]:
    """A derived column follows its inputs, which a chain has used in its place."""
    return [n for n, own in account.columns.items() if own.skipped and method != MODEL]


def _columns(account: Account, names: Sequence[str]) -> list[str]:
    """The imputed table's columns behind some variables."""
    found: list[str] = []
    for name in (n for n in names if not isinstance(n, Indicator)):
        for column in (str(name),) if isinstance(name, Interval) else sources(name):
            if column not in account.assigned:
                found.append(column)
            elif text := account.assigned[column]:
                found += Expression(text).names
    return list(dict.fromkeys(found))


def _is_curved(account: Account, term: Term) -> bool:
    factors = [f for f in term if not isinstance(f.column, Indicator)]
    if len(factors) != 1:
        return len(factors) > 1
    (factor,) = factors
    inner = unwrap_category(factor)[0]
    if inner is not factor and inner.column in account.columns:
        return account.columns[str(inner.column)].kind not in CATEGORICAL
    if text := account.assigned.get(str(factor.column)):
        return not Expression(text).is_linear
    categories = (account.columns.get(name) for name in factor.names)
    plain = len(factor.names) == 1 and all(
        c and c.kind in CATEGORICAL for c in categories
    )
    return not (factor.is_linear or plain)
