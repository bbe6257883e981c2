"""A table to be imputed, and one completion of it, kept encoded as it changes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from missfit.imputation.rules import Rule
from missfit.imputation.variables import DERIVED, Coding, Variable
from missfit.numerics.arrays import Array, Index

EFFECTS = 10  # features kept for the group effects of the variable being visited


@dataclass(frozen=True)
class Problem:
    """The features are a constant and each variable's own.

    With `groups`, their means in the finest group follow, and last the `EFFECTS`.
    """

    variables: Mapping[str, Variable]
    codings: Mapping[str, Coding]
    rows: int
    weights: Array | None = None
    derived: Mapping[str, Rule] = field(default_factory=dict)
    skips: Mapping[str, Rule] = field(default_factory=dict)
    groups: tuple[Index, ...] = ()  # each row's stratum, and its cluster

    @cached_property
    def places(self) -> dict[str, slice]:
        sizes = [self.codings[name].size for name in self.variables]
        stops = np.cumsum([1, *sizes]).tolist()
        places = itertools.starmap(slice, itertools.pairwise(stops))
        return dict(zip(self.variables, places, strict=False))

    @cached_property
    def matrix(self) -> Array:
        """The features of what is seen, with 0 in the gaps."""
        matrix = np.ones((self.size, self.rows))
        for name, variable in self.variables.items():
            own = matrix[self.places[name]]
            own[:] = self.codings[name](variable.column.values)
            own[:, variable.gaps] = 0
            if len(variable.gaps) < len(variable.unseen):
                np.nan_to_num(own, copy=False)
        if not self.groups:
            return matrix
        group = self.groups[-1]
        sizes = np.maximum(np.bincount(group), 1)
        means = [(np.bincount(group, row) / sizes)[group] for row in matrix[1:]]
        return np.vstack([matrix, *means, np.zeros((EFFECTS, self.rows))])

    @cached_property
    def size(self) -> int:
        """Of the features, without those of the groups."""
        return 1 + sum(coding.size for coding in self.codings.values())

    @cached_property
    def order(self) -> list[str]:
        """The variables that have gaps, each after those that its rules use."""
        graph = {name: self.inputs(name) for name in self.variables}
        order = TopologicalSorter(graph).static_order()
        return [name for name in order if len(self.variables[name].gaps)]

    @cached_property
    def dependents(self) -> dict[str, list[str]]:
        """For each variable, in order, those whose rules lead back to it."""
        found: dict[str, list[str]] = {name: [] for name in self.variables}
        for name in self.order:
            for source in self.sources(name):
                found[source].append(name)
        return found

    def inputs(self, name: str) -> list[str]:
        rules = (rules[name] for rules in (self.derived, self.skips) if name in rules)
        return [source for rule in rules for source in rule.inputs]

    def sources(self, name: str) -> set[str]:
        """Its rules' inputs, and theirs."""
        return {s for own in self.inputs(name) for s in (own, *self.sources(own))}


class State:
    """`hidden` has a value for each gap, even one that a skip rule now blanks.

    `given` has those that something else decides, and NaN for the others.
    """

    def __init__(
        self,
        problem: Problem,
        start: Mapping[str, Array],
        given: Mapping[str, Array],
    ) -> None:
        self.problem, self.given, self.hidden = problem, given, dict(start)
        self.unsettled: set[str] = set()  # whose last regression did not converge
        self.values = {name: v.column.values for name, v in problem.variables.items()}
        self.matrix = problem.matrix.copy()
        for name in problem.order:
            self.values[name] = self.values[name].copy()
            gaps = problem.variables[name].gaps
            self.matrix[problem.places[name], gaps] = self._refreshed(name)
        self.gram = self.matrix @ self.matrix.T

    def in_gaps(self, name: str) -> Array:
        """All the features in the rows that lack the variable."""
        return self.matrix.take(self.problem.variables[name].gaps, axis=1)

    def cells(self, name: str) -> Array:
        return self.values[name].take(self.problem.variables[name].gaps)

    def set(self, name: str, hidden: Array, features: Array | None = None) -> None:
        """`features` is `in_gaps(name)`, if the caller has it."""
        self.hidden[name] = hidden
        self._write(name, features)
        for dependent in self.problem.dependents[name]:
            self._write(dependent, None)

    def replace(self, features: Index, values: Array) -> None:
        """Set whole features, which belong to no variable."""
        self.matrix[features] = values
        self.gram[features] = cross = values @ self.matrix.T
        self.gram[:, features] = cross.T

    def _write(self, name: str, features: Array | None) -> None:
        problem = self.problem
        place, gaps = problem.places[name], problem.variables[name].gaps
        features = self.in_gaps(name) if features is None else features
        new = self._refreshed(name)
        change = new - features[place]
        # With the features halfway there, one product gives both sides of the change.
        features[place] += change / 2
        cross = change @ features.T
        self.gram[place] += cross
        self.gram[:, place] += cross.T
        for row, own in zip(self.matrix[place], new, strict=True):
            row[gaps] = own

    def _refreshed(self, name: str) -> Array:
        """Apply the variable's rules to its gaps, and give their features."""
        problem, gaps = self.problem, self.problem.variables[name].gaps
        if name in problem.derived:
            found = problem.derived[name].at(self.values, gaps)
            self.hidden[name] = self.overridden(name, found)
        values = self.hidden[name]
        if name in problem.skips:
            applies = problem.skips[name].at(self.values, gaps) == 1
            values = np.where(applies, values, np.nan)
        self.values[name][gaps] = values
        features = problem.codings[name](values)
        if (
            problem.variables[name].method == DERIVED
        ):  # an undefined value is refused at the end
            np.nan_to_num(features, copy=False, posinf=0, neginf=0)
        return features

    def overridden(self, name: str, values: Array) -> Array:
        given = self.given.get(name)
        return values if given is None else np.where(np.isnan(given), values, given)
