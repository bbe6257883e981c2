"""The bootstrap: replicates that count their failures, and refits of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.linalg import eigvalsh

from missfit.display.progress import Progress
from missfit.errors import MissfitError
from missfit.inference.estimate import Control, Solution, follow
from missfit.inference.survey import SurveyDesign
from missfit.likelihood import Completions
from missfit.likelihood.factored.likelihood import FactoredLikelihood
from missfit.model.bound import BoundModel
from missfit.numerics.arrays import Array, Index, Mask, positions
from missfit.numerics.optimise import maximise
from missfit.numerics.parallel import parallel_map
from missfit.numerics.streams import stream

MOST_FAILED = 0.1  # past this share, those that are left are a selected few
NOT_CONVERGED = "the fit did not converge"
_STREAM = 0xB007
# Shares of the sample's information that a replicate has in its weakest direction.
_WEAK, _NONE = 0.05, 1e-5


def generator(seed: int, replicate: int) -> np.random.Generator:
    """The same for any number of workers, or of replicates."""
    return stream(seed, _STREAM, replicate)


def resampled_weights(
    weights: Array, rows: Index, design: SurveyDesign | None, rng: np.random.Generator
) -> Array:
    """One replicate's weights for these rows of the table, with the same total."""
    total = weights.sum()
    if design is None:  # frequencies are resampled as the cases that they count
        return 1.0 * rng.multinomial(round(total), weights / total)
    counts = design.resampled_counts(rng)
    if design.weighting is None:
        weights = weights * counts[design.rows.searchsorted(rows)]
    else:
        in_table = np.zeros(len(design.weighting.weights))
        in_table[design.rows] = counts
        weights = design.weighting.redone(in_table)[rows]
    return np.asarray(weights * total / weights.sum())


def factor_of_draws(draws: Array) -> Array:
    """F, with FF' the covariance of the rows of (draws, Q) that did not fail."""
    draws = draws[~np.isnan(draws).all(axis=1)]
    if len(draws) < 2:
        return np.full((draws.shape[1], 1), np.nan)
    centred = draws - draws[0]  # leaves a constant exactly zero
    return np.asarray((centred - centred.mean(axis=0)).T / np.sqrt(len(draws) - 1))


def covariance_of(draws: Array) -> Array:
    factor = factor_of_draws(draws)
    return np.asarray(factor @ factor.T)


@dataclass(frozen=True)
class Replicates:
    values: Array  # (replicates, Q), NaN in one that failed
    failures: Counter[str]  # by cause
    seed: int

    @staticmethod
    def run(
        one: Callable[[np.random.Generator], Array | str],
        shape: tuple[int, int],
        seed: int,
        n_jobs: int | None,
        progress: bool | None = None,
    ) -> Replicates:
        """`one` gives a replicate's values, or why it has none."""
        values, failures = np.full(shape, np.nan), Counter[str]()
        found = parallel_map(lambda k: one(generator(seed, k)), range(shape[0]), n_jobs)
        with Progress(progress) as line:
            for k, own in enumerate(found):
                if isinstance(own, str):
                    failures[own.rstrip(".")] += 1
                else:
                    values[k] = own
                line.update(f"Bootstrap: replicate {k + 1:,} of {shape[0]:,}")
        return Replicates(values, failures, seed)

    @property
    def failed(self) -> int:
        return self.failures.total()

    @property
    def failure(self) -> str | None:
        """Why the standard errors are not to be used, if so."""
        if self.failed <= MOST_FAILED * len(self.values):
            return None
        return (
            f"{self.failed:,} of {len(self.values):,} bootstrap replicates failed, so "
            "standard errors from the rest are not to be trusted. The notes give the "
            "causes: merge rare levels, or simplify the analysis."
        )

    @property
    def notes(self) -> list[str]:
        count = len(self.values)
        note = f"The bootstrap used seed {self.seed} and {count:,} replicates."
        if (kept := count - self.failed) > 1:
            share = (2 * (kept - 1)) ** -0.5
            note += f" A standard error's Monte Carlo error is about {share:.1%} of it."
        if not self.failed:
            return [note]
        causes = [f"{cause} ({n:,})" for cause, n in self.failures.most_common(3)]
        more = "; and others" * (len(self.failures) > 3)
        lost = f"Replicates that failed, and are left out: {self.failed:,}."
        return [note, f"{lost} Causes: {'; '.join(causes)}{more}."]


class Refits:
    """A model refitted from its maximum, under each replicate's weights."""

    def __init__(
        self,
        model: BoundModel,
        solution: Solution,
        design: SurveyDesign | None,
        control: Control,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self._model, self._solution, self._design = model, solution, design
        self._control, self._seed, self._n_jobs = control, seed, n_jobs
        self._stepped: list[str] = []

    @cached_property
    def replicates(self) -> Replicates:
        """Of the parameters' distance from the maximum."""
        control = self._control
        shape = control.replicates, len(self._solution.theta)
        return Replicates.run(
            self._refit, shape, self._seed, self._n_jobs, control.progress
        )

    @property
    def notes(self) -> list[str]:
        return self.replicates.notes + [
            f"Replicates that barely determined the equation for {name!r}, whose "
            f"parameters were then given one Newton step: {count:,}."
            for name, count in sorted(Counter(self._stepped).items())
        ]

    def variance(
        self, gradient: Array, direct: Array | None, fits: Sequence[Refits] = ()
    ) -> Array:
        """As `Fitted.variance`; the gradient may be in several `fits` of these rows."""
        moves = np.hstack([fit.replicates.values for fit in fits or [self]])
        draws = moves @ gradient.T
        if direct is not None:
            for k in np.flatnonzero(~np.isnan(moves).any(axis=1)).tolist():
                draws[k] += direct @ self._weights(generator(self._seed, k))
        return covariance_of(draws)

    def _weights(self, rng: np.random.Generator) -> Array:
        model = self._model
        return resampled_weights(model.weights, model.rows, self._design, rng)

    def _refit(self, rng: np.random.Generator) -> Array | str:
        try:
            weights = self._weights(rng)
            if not (weights > 0).any():
                return "no row of the subset was drawn"
            return self._moves(weights)
        except (MissfitError, np.linalg.LinAlgError) as error:
            return str(error)

    def _moves(self, weights: Array) -> Array | str:
        model, top, drawn = self._model, self._solution, weights > 0
        rows = Completions(model.values[:, drawn], weights[drawn])
        likelihood = FactoredLikelihood(
            model, rows, condition=not self._control.general
        )
        found = follow(model, likelihood, top.theta, top, control=self._control)
        if not found.converged or found.escaped:
            return NOT_CONVERGED
        theta, weak = found.theta, self._weaker(found.totals.information, _WEAK)
        central = [k == 0 or bool(e.source.gap) for k, e in enumerate(model.equations)]
        if (weak & central).any():
            # Only a closer climb tells a low, flat peak from a slope without end.
            closer = maximise(
                likelihood.totals,
                theta,
                model.parameters.space,
                tolerance=1e-11,
                max_iterations=50,
                newton=True,
            )
            theta = closer.theta
            if (self._weaker(closer.totals.information, _NONE) & central).any():
                return "a term was separated, or had no variation"
        moves = theta - top.theta
        # A covariate's empty cell or tail does the analysis no harm, but a runaway
        # coefficient would swamp every quantity that is linearised in it.
        if runaway := list(compress(model.equations, weak > central)):
            likelihood.adapt(top.theta, max(top.level - 1, 0))
            step = self._inverse @ likelihood.totals(top.theta, 1).gradient
            for equation in runaway:
                moves[equation.span] = step[equation.span]
                self._stepped.append(equation.variable)
        return moves

    @cached_property
    def _inverse(self) -> Array:
        basis = self._model.parameters.space.directions()
        information = basis.T @ self._solution.totals.information @ basis
        return np.asarray(
            basis @ np.linalg.pinv(information, 1e-9, hermitian=True) @ basis.T
        )

    def _weaker(self, information: Array, share: float) -> Mask:
        """The equations with a direction that has under this share of the sample's."""
        weaker = []
        for e in self._model.equations:
            own = positions([*(e.places[j] for j in e.means), e.cuts])
            free = ~self._model.parameters.held[own]
            own = own[free]
            now, before = (
                matrix[np.ix_(own, own)] + 1e-7 * np.eye(len(own))
                for matrix in (information, self._solution.totals.information)
            )
            weaker.append(len(own) > 0 and eigvalsh(now - share * before)[0] < 0)
        return np.array(weaker)
