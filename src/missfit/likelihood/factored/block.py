"""Completions of rows of one kind, with all that does not depend on theta."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from missfit.families.regression import Regression
from missfit.likelihood.factored.collapse import Dependent, Loading
from missfit.likelihood.factored.factors import Cases, Factor
from missfit.likelihood.factored.plan import Kind, Plan, Roles
from missfit.model.bound import BoundEquation
from missfit.numerics.arrays import Array, Index, Mask
from missfit.numerics.gaussian import Gaps
from missfit.numerics.rules import run_starts


class Rows:
    """Some rows of the data, with their plan, and fillers in their gaps."""

    def __init__(
        self, roles: Roles, values: Array, weights: Array, keys: Array
    ) -> None:
        model, self.keys = roles.model, keys
        self.level = 0  # of the rules by which a group integrates its own gaps
        self.roles, self.values, self.weights = roles, values, weights
        self.missing = np.isnan(values)
        self.plan = Plan(roles, self.missing, model.bounded(values))
        self.features = model.features.evaluate(model.named(self.filled), len(weights))
        if not np.isfinite(self.features.sum()):  # a filler can leave a term undefined
            np.nan_to_num(self.features, copy=False, posinf=0, neginf=0)
        self.forget()

    @cached_property
    def filled(self) -> Array:
        return np.where(self.missing, self.roles.model.fillers[:, None], self.values)

    def forget(self) -> None:
        """Free `filled`, which only the making of blocks and regressions needs."""
        vars(self).pop("filled", None)

    def regression(self, factor: Factor, rows: Index) -> Regression:
        where = slice(None) if len(rows) == len(self.weights) else rows
        return factor.regression(
            self.cases(factor, self.features, self.filled, where, rows)
        )

    def cases(
        self,
        factor: Factor,
        features: Array,
        values: Array,
        where: Index | slice,
        rows: Index,
    ) -> Cases:
        """The columns `where` of some completions, which are of these `rows`."""
        if factor.is_group:
            present = self.plan.present.take(rows, axis=1)
            return Cases(features, values, where, present, self.keys[rows], self.level)
        (response,) = factor.responses
        closed = response in self.roles.closed  # it allows for its bounds by itself
        return Cases(
            features,
            values,
            where,
            bounds=self.bounds(response, rows) if closed else None,
        )

    def condensed(
        self, equation: BoundEquation, rows: Index
    ) -> tuple[Regression, Array]:
        """A few weighted cases with a normal equation's sums of squares in `rows`."""
        used = [*equation.features[0], equation.response_feature or 0]
        matrix = self.features[used].take(rows, axis=1) * np.sqrt(self.weights[rows])
        root = np.asarray(np.linalg.qr(matrix.T, "r"))
        # The last case is all zeros, and makes up the count.
        features, weights = (
            np.zeros((len(self.features), len(root) + 1)),
            np.ones(len(root) + 1),
        )
        features[used, :-1], weights[-1] = root.T, self.weights[rows].sum() - len(root)
        y = equation.centre + equation.scale * features[used[-1]]
        return equation.regression(features, y, None), weights

    def bounds(self, variable: int, rows: Index) -> Array:
        """A bounded variable's limits, (2, rows): NaN for none, or where it is seen."""
        own = np.array(self.roles.model.equation_of[variable].bounds)
        return np.where(
            self.missing[variable, rows], self.values[np.ix_(own, rows)], np.nan
        )


@dataclass(frozen=True)
class Nodes:
    """Completions: for each, its row, its quadrature weight and its outer values."""

    row: Index
    log_weight: Array
    variables: Sequence[int]
    values: Array  # (variables, nodes); NaN where the variable is not outer in that row

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: Index | slice) -> Nodes:
        values = (
            self.values[:, which]
            if isinstance(which, slice)
            else self.values.take(which, 1)
        )
        return Nodes(self.row[which], self.log_weight[which], self.variables, values)

    @staticmethod
    def joined(parts: Sequence[Nodes]) -> Nodes:
        return Nodes(
            np.concatenate([part.row for part in parts]),
            np.concatenate([part.log_weight for part in parts]),
            parts[0].variables,
            np.concatenate([part.values for part in parts], axis=1),
        )


class Block:
    def __init__(self, rows: Rows, nodes: Nodes, kind: Kind) -> None:
        roles, plan = rows.roles, rows.plan
        self.rows, self.nodes, self.kind = rows, nodes, kind
        self.log_weight = nodes.log_weight.copy()
        whole = not kind.has_outer and len(nodes) == len(rows.weights)
        features = rows.features if whole else rows.features.take(nodes.row, axis=1)
        matrix = self.values() if roles.others or kind.has_outer else None
        values = {} if matrix is None else roles.model.named(matrix)
        self._evaluate_outer(features, values)

        inner = plan.inner.take(nodes.row, axis=1)
        self.gaps = Gaps(inner) if inner.any() else None
        self.normal_features = features[roles.normal.features] if roles.normal else None
        # The equations that need no inner variable, each with the nodes that have it.
        self.static: list[tuple[Regression, Index | slice]] = []
        self.moving: list[Dependent] = []
        self.probe: Dependent | None = None

        def regression(factor: Factor, where: Index | slice) -> Regression:
            assert matrix is not None
            cases = rows.cases(factor, features, matrix, where, nodes.row[where])
            return factor.regression(cases)

        for k, factor in enumerate(roles.others):
            if roles.is_probe(k):
                self.probe = self._probed(factor, values, k in kind.moving)
            elif k in kind.moving:
                loadings = self._loadings(factor, features, values)
                self.moving.append(Dependent(regression(factor, slice(None)), loadings))
            elif (used := plan.static[k][nodes.row]).any():
                where = slice(None) if used.all() else np.flatnonzero(used)
                self.static.append((regression(factor, where), where))

    @cached_property
    def starts(self) -> Index:
        """Where each row's nodes begin; they must be sorted by row."""
        return run_starts(self.nodes.row)

    @cached_property
    def row_weights(self) -> Array:
        return self.rows.weights[self.nodes.row]

    def values(self) -> Array:
        """Every variable at every node, the inner ones being at their centres."""
        values = self.rows.filled.take(self.nodes.row, axis=1)
        for variable, own in zip(self.nodes.variables, self.nodes.values, strict=True):
            np.copyto(values[variable], own, where=~np.isnan(own))
        return values

    def _evaluate_outer(self, features: Array, values: dict[str, Array]) -> None:
        if not self.kind.has_outer:
            return
        model = self.rows.roles.model
        pairs = zip(self.nodes.variables, self.nodes.values, strict=True)
        outer = {model.columns[v].name for v, own in pairs if not np.isnan(own).all()}
        items = model.features.items
        which = np.flatnonzero([not outer.isdisjoint(item.variables) for item in items])
        fresh = model.features.evaluate(values, len(self.nodes), which)
        features[which] = self._defined(fresh)

    def _defined(self, features: Array) -> Array:
        """A completion that leaves a term undefined, as in log(-1), cannot occur."""
        possible: Mask = np.isfinite(features.sum(axis=0))
        if not possible.all():
            self.log_weight[~possible] = -np.inf
            features[:, ~possible] = 0
        return features

    def _probed(
        self, factor: Factor, values: dict[str, Array], moves: bool
    ) -> Dependent:
        (equation,) = factor.members
        roles = self.rows.roles
        assert roles.probe is not None
        change, limits, values = roles.probe.change, roles.probe.limits, dict(values)
        for variable, own in zip(self.nodes.variables, self.nodes.values, strict=True):
            if variable in limits:
                name, held = (
                    roles.model.columns[variable].name,
                    np.clip(own, *limits[variable]),
                )
                values[name] = np.where(np.isnan(own), values[name], held)
        features = roles.model.features.evaluate(
            change(values) if change else values, len(self.nodes)
        )
        self.cut_index = equation.cut_index(features)
        regression = Regression(
            equation.family, (), equation.designs(features), equation.places
        )
        loadings = (
            self._loadings(factor, features, values, bool(change)) if moves else {}
        )
        return Dependent(regression, loadings)

    def _loadings(
        self,
        factor: Factor,
        features: Array,
        values: dict[str, Array],
        changed: bool = False,
    ) -> dict[int, Sequence[Loading]]:
        """How the means' features change when an inner variable rises by one."""
        roles = self.rows.roles
        model = roles.model

        def raised(variable: int, feature: int) -> Array:
            own = model.equation_of[variable]
            moved = values | {own.variable: values[own.variable] + own.scale}
            if changed and roles.probe and roles.probe.change:
                moved = roles.probe.change(moved)
            after = model.features.evaluate(moved, len(self.nodes), np.array([feature]))
            rise: Array = after[0] - features[feature]
            return np.nan_to_num(rise, posinf=0, neginf=0)

        def of_slot(own: Index) -> list[Loading]:
            plain: list[tuple[int, int]] = []
            loadings = []
            for row, feature in enumerate(own.tolist()):
                for variable in roles.linear_in(feature):
                    pair = row, roles.inner.index(variable)
                    if model.features.items[feature].plain and not changed:
                        plain.append(pair)
                    else:
                        rows, variables = np.array([pair]).T
                        loadings.append(
                            Loading(rows, variables, raised(variable, feature))
                        )
            # One loading may not name a variable twice, as x + offset(x) would.
            while plain:
                distinct = {variable: (row, variable) for row, variable in plain}
                rows, variables = np.array(list(distinct.values())).T
                loadings.append(Loading(rows, variables, 1.0))
                plain = [pair for pair in plain if pair not in distinct.values()]
            return loadings

        distinct = {own.tobytes(): own for own in factor.means.values()}
        made = {key: of_slot(own) for key, own in distinct.items()}
        found = {j: made[own.tobytes()] for j, own in factor.means.items()}
        return {j: loadings for j, loadings in found.items() if loadings}
