"""Simulation-based calibration of `mf.multivariate`'s samplers, as a Markdown table.

Each sample draws parameters from a proper prior, and from those a table with gaps. If
`sample` draws from the posterior under that prior, the truth's rank among its thinned
draws is uniform (Talts and others 2018). Every parameter is ranked, and so is the
log-likelihood, which shows faults in the joint distribution (Modrák and others 2023).
The prior, the data and the log-likelihood are computed without missfit.

A table that is refused, or lacks a level, is counted and has no ranks. That depends on
the data alone, so the other tables' ranks stay uniform. A chain is stuck if it draws a
probability under 1e-12, which this prior all but rules out; ranks would not show a few.
The exit status is 1 if any is, or if a design's p-value, adjusted for the number of its
tests, is under 0.01.
"""

import operator
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import missfit as mf

# The tests load this file from another folder.
sys.path.append(str(Path(__file__).parent))
import common

COLUMNS = ("Design", "Rows", "Samples", "Refused", "Stuck", "Quantities")
COLUMNS += ("Truth within the draws, %", "Log-likelihood's p", "Least p, adjusted")
MEAN = np.array([0.5, -1.0, 2.0])
COV = np.array([[1.0, 0.9, -0.2], [0.9, 2.25, 0.0], [-0.2, 0.0, 0.5]])
CELL, MEAN_ROWS, COV_ROWS = 2.0, 2.0, 7.0
CHAINS, KEPT, THIN = 2, 10, 10


def at_random(values, rng):
    """Gaps in (rows, columns), of every pattern but the empty one.

    Each row keeps one value, picked at random, and the log odds of its other gaps rise
    with that value.
    """
    rows = np.arange(len(values))
    kept = rng.integers(values.shape[1], size=len(rows))
    gaps = rng.random(values.shape) < special.expit(values[rows, kept] - 0.3)[:, None]
    gaps[rows, kept] = False
    return gaps


@dataclass(frozen=True)
class Parameters:
    """Each has a leading axis of draws."""

    shares: np.ndarray  # (draws, cells)
    means: np.ndarray  # (draws, variables, cells)
    cov: np.ndarray
    df: np.ndarray | None


@dataclass(frozen=True)
class Design:
    """The categories are a, b and c, and the numbers x, y and z."""

    verb: str
    rows: int
    size: int = 0
    shape: tuple[int, ...] = ()
    model: tuple[tuple[int, ...], ...] = ()  # margins; none for saturated
    means: tuple[tuple[int, ...], ...] = ()

    @cached_property
    def levels(self):
        """Shape (categories, cells)."""
        return np.array(list(np.ndindex(self.shape)), int).T

    @property
    def prior(self):
        size = self.size
        numbers = {"mean": MEAN[:size], "mean_rows": MEAN_ROWS}
        numbers |= {"cov": COV[:size, :size], "cov_rows": COV_ROWS}
        return ({"cell": CELL} if self.shape else {}) | (numbers if size else {})

    @cached_property
    def projections(self):
        """On the span of the log probabilities, and on that of the means."""
        found = []
        for margins in (self.model, self.means):
            columns = [] if margins else [np.eye(self.levels.shape[1])]
            for margin in margins:
                own = self.levels[list(margin)]
                columns.append((own[:, :, None] == own[:, None]).all(axis=0))
            basis = linalg.orth(np.hstack(columns) * 1.0)
            found.append(basis @ basis.T)
        return found

    def draw_shares(self, rng):
        """The Dirichlet on a loglinear model, exactly, by rejection.

        A Dirichlet is normalised gammas. Those of some cells fix all the others, and
        are accepted by the density that the others then have.
        """
        span = self.projections[0]
        rank, order = round(span.trace()), linalg.qr(span, pivoting=True)[2]
        to_all = np.linalg.lstsq(span[:, order[:rank]], span)[0]
        while True:
            values = np.exp(np.log(rng.gamma(CELL, size=rank)) @ to_all)
            others = values[order[rank:]] / CELL
            if rng.exponential() > CELL * (others - 1 - np.log(others)).sum():
                return values / values.sum()

    def draw_truth(self, rng):
        size, shares = self.size, self.draw_shares(rng)
        rows = rng.standard_normal((int(COV_ROWS), size))
        root = np.linalg.cholesky(COV_ROWS * COV[:size, :size])
        cov = root @ np.linalg.inv(rows.T @ rows) @ root.T  # inverse Wishart
        noise = np.linalg.cholesky(cov) @ rng.standard_normal((size, len(shares)))
        means = MEAN[:size, None] + noise @ self.projections[1] / np.sqrt(MEAN_ROWS)
        df = rng.gamma(2, 10, 1) if self.verb == "student_t" else None
        return Parameters(shares[None], means[None], cov[None], df)

    def draw_table(self, truth, rows, rng):
        """The categories' columns come first."""
        cells = rng.choice(self.levels.shape[1], rows, p=truth.shares[0])
        noise = np.linalg.cholesky(truth.cov[0]) @ rng.normal(size=(self.size, rows))
        if truth.df is not None:
            noise /= np.sqrt(rng.chisquare(truth.df, rows) / truth.df)
        levels, numbers = self.levels[:, cells].T, (truth.means[0][:, cells] + noise).T
        centred = np.c_[2 * (levels > 0) - 1, numbers - MEAN[: self.size]]
        return np.where(at_random(centred, rng), np.nan, np.c_[levels, numbers])

    def fits(self, table):
        """Which cells each row may be in, shape (rows, cells)."""
        seen = table[:, : len(self.shape), None]
        return (np.isnan(seen) | (seen == self.levels)).all(axis=1)

    def log_likelihood(self, own, table):
        joint = np.where(self.fits(table), np.log(own.shares)[:, None], -np.inf)
        numbers = table[:, len(self.shape) :]
        seen = ~np.isnan(numbers)
        # A gap is given unit variance, no covariance and no residual.
        both = seen[:, :, None] & seen[:, None]
        cov = np.where(both, own.cov[:, None], np.eye(self.size))
        apart = np.nan_to_num(numbers[:, :, None] - own.means[:, None])
        distances = (apart * np.linalg.solve(cov, apart)).sum(axis=2)
        joint -= np.linalg.slogdet(cov)[1][..., None] / 2
        if own.df is None:
            joint -= distances / 2
        else:
            df, count = own.df[:, None, None], seen.sum(axis=1)[:, None]
            joint += special.gammaln((df + count) / 2) - special.gammaln(df / 2)
            joint -= (count * np.log(df) + (df + count) * np.log1p(distances / df)) / 2
        return np.logaddexp.reduce(joint, axis=2).sum(axis=1)

    def quantities(self, own, table):
        """Shape (draws, quantities), with the log-likelihood last."""
        sigmas = np.sqrt(np.diagonal(own.cov, axis1=1, axis2=2))
        j, k = np.triu_indices(self.size, 1)
        return np.column_stack(
            [
                *([own.shares] if self.shape else []),
                *own.means.swapaxes(0, 1),
                sigmas,
                own.cov[:, j, k] / sigmas[:, j] / sigmas[:, k],
                *([] if own.df is None else [own.df]),
                self.log_likelihood(own, table),
            ]
        )

    def ranks(self, truth, drawn, table):
        return (self.quantities(drawn, table) < self.quantities(truth, table)).sum(0)

    def fit(self, table):
        categories, numbers = "abc"[: len(self.shape)], "xyz"[: self.size]
        keywords = {"control": {"progress": False}}
        for key, margins in {"model": self.model, "means": self.means}.items():
            if margins:
                keywords[key] = [[categories[j] for j in own] for own in margins]
        if categories and numbers:
            keywords["categorical"] = list(categories)
        frame = pd.DataFrame(table, columns=[*categories, *numbers])
        return getattr(mf.multivariate, self.verb)(frame, list(frame), **keywords)

    def thinned(self, draws):
        """From a posterior's `draws`, whose cells are in the order of `levels`."""

        def named(*starts):
            own = [x for name, x in draws.items() if name.startswith(starts)]
            own = np.array([x[:, THIN - 1 :: THIN].ravel() for x in own])
            return own.reshape(-1, CHAINS * KEPT).T

        sigmas, (j, k) = named("sigma(", "scale("), np.triu_indices(self.size, 1)
        count, cells = len(sigmas), self.levels.shape[1]
        corr = np.ones((count, self.size, self.size))
        corr[:, j, k] = corr[:, k, j] = named("corr(")
        return Parameters(
            named("pi@") if self.shape else np.ones((count, 1)),
            named("mean(").reshape(count, self.size, cells),
            corr * sigmas[:, None] * sigmas[:, :, None],
            named("df")[:, 0] if "df" in draws else None,
        )


MAIN_EFFECTS, PAIRS = ((0,), (1,)), ((0, 1), (0, 2), (1, 2))
DESIGNS = {
    "normal": Design("normal", 30, 3),
    "t": Design("student_t", 30, 3),
    "loglinear, saturated": Design("loglinear", 40, 0, (2, 2, 3)),
    "loglinear, no three-way term": Design("loglinear", 40, 0, (2, 2, 3), PAIRS),
    "general location, saturated": Design("general_location", 40, 2, (2, 2)),
    "general location, main effects": Design(
        "general_location", 40, 2, (2, 3), MAIN_EFFECTS, MAIN_EFFECTS
    ),
}


def uniformity(ranks, draws):
    """Each quantity's p-values, by Neyman's test of degree 2 and by Pearson's.

    The first has the power against a posterior that is off centre, narrow or wide.
    """
    values = np.arange(draws + 1)
    basis = np.linalg.qr(np.vander(values, 3, increasing=True))[0][:, 1:]
    smooth = (basis[ranks].sum(axis=0) ** 2).sum(axis=1) * len(values) / len(ranks)
    counts = (ranks[:, :, None] == values).sum(axis=0)
    return np.array([stats.chi2.sf(smooth, 2), stats.chisquare(counts, axis=1).pvalue])


def generate(name, seed, k):
    """The truth, a table drawn from it, and a seed for the sampler."""
    design, rng = DESIGNS[name], common.generator(name, seed, k)
    truth = design.draw_truth(rng)
    return truth, design.draw_table(truth, design.rows, rng), int(rng.integers(2**32))


def analyse(design, sample):
    """The truth's ranks, and whether a chain stuck."""
    truth, table, seed = sample
    if any(not set(range(n)) <= set(table[:, j]) for j, n in enumerate(design.shape)):
        raise common.Refusal("lacked a level")
    posterior = design.fit(table).sample(
        KEPT * THIN, chains=CHAINS, warmup=50, prior=design.prior, seed=seed, n_jobs=1
    )
    drawn = design.thinned(posterior.draws)
    return SimpleNamespace(
        params={"stuck": drawn.shares.min() < 1e-12},
        ranks=design.ranks(truth, drawn, table),
        converged=True,
    )


def summarise(name, options):
    """Print the design's row, and return whether it passes."""
    study = common.study(
        partial(generate, name, options.seed),
        partial(analyse, DESIGNS[name]),
        {"stuck": 0},
        options.samples,
        options,
        keep=operator.attrgetter("ranks"),
    )
    refused, stuck = Counter(common.refusals(study)), study.estimates["estimate"]
    ranks = np.stack(study.runs["kept"].dropna())
    found = uniformity(ranks, CHAINS * KEPT)
    least = min(found.min() * found.size, 1)
    cells = (
        name,
        str(DESIGNS[name].rows),
        f"{options.samples:,}",
        ", ".join(f"{count} {why}" for why, count in refused.items()) or "0",
        f"{stuck.sum():.0f}",
        str(ranks.shape[1]),
        f"{100 * ((ranks > 0) & (ranks < CHAINS * KEPT)).mean():.1f}",
        f"{found[0, -1]:.2g}",
        f"{least:.2g}",
    )
    common.print_row(cells)
    return least >= 0.01 and not any(stuck)


def main():
    options = common.parse(__doc__, DESIGNS, samples=500, seed=1)
    common.print_header(COLUMNS)
    if misses := [name for name in options.names if not summarise(name, options)]:
        raise SystemExit(f"Not calibrated: {'; '.join(misses)}.")


if __name__ == "__main__":
    # By its own name, since other processes cannot be sent a script's `Design`.
    import calibration

    calibration.main()
