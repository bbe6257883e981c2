"""What a model says of the columns that are to be imputed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from missfit.analysis.impute.gaps import narrowed, read_ends
from missfit.data.table import Column, Table
from missfit.imputation.overlap import brackets
from missfit.imputation.variables import DERIVED, Variable
from missfit.model.chain import categories_in
from missfit.model.coarse import with_stand_ins
from missfit.model.derived import Indicator, Interval, parts_of, parts_or_whole, sources
from missfit.model.reading import read_variables
from missfit.model.sample import Sample
from missfit.model.spec import Model
from missfit.numerics.arrays import Array

_MOST_BRACKETS = 20


class Stated:
    """`derived` are further columns that the model may use.

    Attributes
    ----------
    names
        The model's variables, which may be made from columns, as log(y) is.
    grouped
        Those known only through their bounds, with the columns that hold them.
    """

    def __init__(
        self, model: Model | None, table: Table, derived: Mapping[str, str]
    ) -> None:
        self._model, self._table = model, table
        self.names: list[str] = []
        self.grouped: dict[str, tuple[str, ...]] = {}
        # A number, to the category that groups it and the bounds which that gives.
        self.bracketed: dict[str, tuple[str, Array]] = {}
        if model is None:
            return
        written = model.written([*dict.fromkeys([*table.names, *derived])])
        names = [
            n
            for e in written
            for n in (
                *([] if e.gap else parts_or_whole(e.variable)),
                *e.predictors,
            )
            if n not in model.latent
        ]
        names += [*model.auxiliary, *filter(None, (e.known for e in written))]
        self.names = [n for n in dict.fromkeys(names) if not isinstance(n, Indicator)]
        for name in self.names:
            if isinstance(name, Interval):
                self.grouped[name] = sources(name)
            elif (
                name in model.bounds
                and set(sources(name)) == {name}
                and (name not in table.names or table.present(name).sum() < 2)
            ):
                self.grouped[name] = tuple(
                    e for e in model.bounds[name] if isinstance(e, str)
                )

    def categories(self) -> set[str]:
        """The columns that it takes as categories, whatever they hold."""
        if self._model is None:
            return set()
        factors = (f for formula in self._model.formulas for f in formula.factors)
        families = self._model.family.items()
        named = (n for n, own in families if own.categorical and not own.known_column)
        return {*categories_in(factors), *named, *self._model.cells} & set(
            self._table.names
        )

    def grouped_columns(self) -> dict[str, Column]:
        table = self._table
        return {
            name: table.column(name)
            if name in table.names
            else self._read(name).columns[name]
            for name in self.grouped
        }

    def applied(self, variables: Mapping[str, Variable]) -> dict[str, Variable]:
        """Successes stay within their trials, and numbers within their brackets."""
        found = dict(variables)
        for formula in self._model.formulas if self._model else ():
            if formula.trials and (name := formula.variable) in found:
                ends = read_ends(self._table, name, (0.0, formula.trials))
                found[name] = replace(
                    narrowed(found[name], ends), kind="count", whole=True
                )
            for name in set(parts_of(formula.variable)) & set(found):
                found[name] = replace(found[name], whole=False)  # they must add up
        for name in self.grouped:  # only the model draws these
            like = replace(found[name], column=with_stand_ins(self._read(name), name))
            found[name] = replace(found[name], method=DERIVED, like=like, whole=False)
        groups = [v for n, v in variables.items() if n not in self.names]
        groups = [v for v in groups if v.column.has_at_most(_MOST_BRACKETS)]
        for name, v in variables.items():
            plain = name not in self.grouped and v.censored is None
            if name in self.names and plain and not v.is_categorical:
                for other in (g for g in groups if g.column.seen[v.gaps].any()):
                    if (limits := brackets(v, other)) is not None:
                        found[name] = narrowed(found[name], limits)
                        self.bracketed[name] = other.name, limits
        return found

    def _read(self, name: str) -> Sample:
        assert self._model is not None
        return Sample.of(self._table, read_variables(self._model, [name], self._table))
