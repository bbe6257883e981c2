"""Coverage of `mf.multivariate`'s 95% intervals, and the size of its test of fit.

About 30% of each variable is missing at random, by `calibration.at_random`, unless a
design says otherwise. Each cell of the Markdown table is for the smaller / the larger
number of rows, and averages like quantities; single ones under 93% are listed after it.
A failed fit, or an interval that is NaN, covers nothing, and a failed test rejects.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import common
import numpy as np
import pandas as pd
from calibration import COV, MAIN_EFFECTS, MEAN, Parameters, at_random
from calibration import Design as Model
from scipy.special import expit

import missfit as mf

GROUPS = ("Probabilities", "Means", "Sigmas", "Correlations", "Slopes", "Other")
COLUMNS = ("Design", "Samples", "Rows", "Failed", *GROUPS)
STARTS = {"pi@": 0, "mean(": 1, "sigma(": 2, "scale(": 2, "corr(": 3}
KEPT = "fit_test() kept"  # the true model, at the 5% level
IMPUTATIONS, DF = 10, 5.0
QUIET = {"control": {"progress": False}}


@dataclass(frozen=True)
class Design:
    draw: Callable[[int, np.random.Generator], np.ndarray | pd.DataFrame]
    analyse: Callable  # from a table and a seed, to estimates and tests
    truth: dict[str, float]
    rows: tuple[int, int] = (50, 500)
    samples: int = 1_000


def spreads(cov, names, word="sigma"):
    sigmas = np.sqrt(np.diag(cov))
    return {f"{word}({x})": own for x, own in zip(names, sigmas, strict=True)} | {
        f"corr({names[j]},{names[k]})": cov[j, k] / sigmas[j] / sigmas[k]
        for j, k in zip(*np.triu_indices(len(names), 1), strict=True)
    }


MEANS = {f"mean({x})": own for x, own in zip("xyz", MEAN, strict=True)}
MOMENTS = MEANS | spreads(COV, "xyz")
SLOPES = COV[0, 1:] / COV[0, 0]  # of y and z, on x


def framed(values, gaps):
    return pd.DataFrame(np.where(gaps, np.nan, values + MEAN), columns=list("xyz"))


def normals(rows, rng):
    return rng.multivariate_normal(np.zeros(3), COV, rows)


def gaussian(rows, rng, df=None):
    values = normals(rows, rng)
    if df:
        values /= np.sqrt(rng.chisquare(df, (rows, 1)) / df)
    return framed(values, at_random(values, rng))


def completely_at_random(rows, rng):
    return framed(normals(rows, rng), rng.random((rows, 3)) < 0.3)


def hidden_by_x(values, rng):
    chances = expit(values[:, :1] - 1) * [0, 1, 1]
    return framed(values, rng.random(values.shape) < chances)


def skewed(rows, rng):
    """Errors of skewness 1. The gaps depend on x, which is complete.

    The regressions on x are linear and have constant variance. Without that, the
    normal's estimates would not be consistent.
    """
    errors = (rng.gamma(4, size=(rows, 3)) - 4) / 2
    return hidden_by_x(errors @ np.linalg.cholesky(COV).T, rng)


def surveyed(rows, rng):
    """Clusters hold 30% of the variance and 5 rows on average, picked by their y."""
    area = np.repeat(np.arange(rows // 5), 10)
    values = 0.3**0.5 * normals(rows // 5, rng)[area]
    values += 0.7**0.5 * normals(len(area), rng)
    chance = np.where(values[:, 1] > 0, 0.7, 0.3)
    table = framed(values, at_random(values, rng)).assign(area=area, w=1 / chance)
    return table[rng.random(len(area)) < chance]


def with_arms(rows, rng, complete):
    """y and z are 1 higher in one arm. x is `complete`, or has gaps like theirs."""
    values, arm = normals(rows, rng), rng.integers(2, size=rows)
    values[:, 1:] += arm[:, None]
    table = (
        hidden_by_x(values, rng) if complete else framed(values, at_random(values, rng))
    )
    return table.assign(arm=arm)


def on_covariates():
    truth = spreads(COV[1:, 1:] - np.outer(SLOPES, COV[0, 1:]), "yz")
    for y, mean, slope in zip("yz", MEAN[1:], SLOPES, strict=True):
        truth |= {f"{y}~Intercept": mean - slope * MEAN[0], f"{y}~x": slope}
        truth[f"{y}~arm"] = 1
    return truth


def fitted(verb, columns="xyz", **keywords):
    return lambda table, seed: [verb(table, list(columns), **keywords, **QUIET)]


@dataclass(frozen=True)
class Population:
    """Of a model with categories. Its parameters meet any of the restrictions used."""

    model: Model

    @property
    def parameters(self):
        a, b, *c = self.model.levels
        logs = 0.3 * a - 0.4 * b
        if c:
            logs += 0.6 * a * b + 0.2 * c[0] - 0.4 * b * c[0]
        size, shares = self.model.size, np.exp(logs) / np.exp(logs).sum()
        means = MEAN[:2, None] + [0.8 * a - 0.5 * b, 0.3 * a + 0.6 * b - 0.5]
        return Parameters(
            shares[None], means[None, :size], COV[None, :size, :size], None
        )

    @property
    def cells(self):
        return [",".join(map(str, cell)) for cell in self.model.levels.T]

    @property
    def shares(self):
        names = [f"pi@{cell}" for cell in self.cells]
        return dict(zip(names, self.parameters.shares[0], strict=True))

    @property
    def truth(self):
        truth = self.shares | ({KEPT: 1} if self.model.model else {})
        if not self.model.size:
            return truth
        means, shares = self.parameters.means[0], self.parameters.shares[0]
        names = [f"mean({x})@{cell}" for x in "xy" for cell in self.cells]
        truth |= dict(zip(names, means.ravel(), strict=True))
        # The log odds of a, in the cells (0, b) and (1, b).
        for b in (0, 1):
            low, high = means[:, b], means[:, 2 + b]
            slopes = np.linalg.solve(COV[:2, :2], high - low)
            odds = np.log(shares[2 + b] / shares[b])
            truth[f"Intercept@{b}"] = odds - slopes @ (low + high) / 2
            suffix = "" if self.model.means else f"@{b}"
            truth |= {f"x{suffix}": slopes[0], f"y{suffix}": slopes[1]}
        return truth | spreads(COV[:2, :2], "xy")

    def draw(self, rows, rng):
        return self.model.draw_table(self.parameters, rows, rng)

    def analyse(self, table, seed):
        found = [fit := self.model.fit(table)]
        if fit.converged and self.model.size:
            found.append(fit.logistic("a"))
        if fit.converged and self.model.model:
            found.append(fit.fit_test())
        return found

    def design(self, samples=1_000):
        return Design(self.draw, self.analyse, self.truth, (100, 500), samples)


def least_squares(table, outcome, predictors, names):
    """The last coefficients, as many as are named, and their covariance."""
    design = np.column_stack([np.ones(len(table)), *(table[x] for x in predictors)])
    inverse, y = np.linalg.inv(design.T @ design), table[outcome].to_numpy(float)
    estimates = inverse @ design.T @ y
    variance = ((y - design @ estimates) ** 2).sum() / (len(y) - len(inverse))
    own = slice(-len(names), None)
    return (
        pd.Series(estimates[own], names),
        pd.DataFrame(variance * inverse[own, own], names, names),
    )


def pooled(fit, *regressions):
    def analyse(table, seed):
        imputed = fit(table).impute(IMPUTATIONS, seed=seed, n_jobs=1)
        tables = list(imputed)
        return [
            imputed,
            *(
                mf.pool(
                    [least_squares(own, y, predictors, names) for own in tables],
                    df=len(table) - 1 - len(predictors),
                )
                for y, predictors, names in regressions
            ),
        ]

    return analyse


def imputed_numbers(verb, df):
    analyse = pooled(partial(verb, **QUIET), ("y", "", ["mean(y)"]), ("y", "x", ["x"]))
    truth = {"mean(y)": MEAN[1], "x": SLOPES[0]}
    return Design(partial(gaussian, df=df), analyse, truth, samples=400)


def imputed_table(population):
    """The share with b = 1, and how much higher it is where a = 1."""
    shares = population.parameters.shares.reshape(population.model.shape).sum(axis=2)
    given = shares[:, 1] / shares.sum(axis=1)
    truth = {"pi@b": shares[:, 1].sum(), "a": given[1] - given[0]}
    analyse = pooled(population.model.fit, ("b", "", ["pi@b"]), ("b", "a", ["a"]))
    return Design(population.draw, analyse, truth, (100, 500), 400)


def imputed_location(population):
    means, shares = population.parameters.means[0], population.parameters.shares[0]
    # From the cell (0, 0) to (1, 0), and to (0, 1).
    a, b = (means[:, [2, 1]] - means[:, :1]).T @ [-SLOPES[0], 1]
    truth = {"mean(y)": means[1] @ shares, "a": a, "b": b, "x": SLOPES[0]}
    analyse = pooled(
        population.model.fit, ("y", "", ["mean(y)"]), ("y", "abx", list("abx"))
    )
    return Design(population.draw, analyse, truth, (100, 500), 400)


normal, student_t = mf.multivariate.normal, mf.multivariate.student_t
TABLE = Population(Model("loglinear", 0, 0, (2, 2, 3)))
LOCATION = Population(Model("general_location", 0, 2, (2, 2)))
REGRESSION = fitted(normal, "yz", covariates=["x", "arm"])
DESIGNS = {
    "normal": Design(gaussian, fitted(normal), MOMENTS),
    "skewed, observed": Design(skewed, fitted(normal), MOMENTS),
    "skewed, sandwich": Design(skewed, fitted(normal, cov="robust"), MOMENTS),
    "clusters and weights": Design(
        surveyed, fitted(normal, cluster="area", weights="w"), MOMENTS, (100, 500)
    ),
    "covariates": Design(
        partial(with_arms, complete=True), REGRESSION, on_covariates()
    ),
    "covariate with gaps": Design(
        partial(with_arms, complete=False), REGRESSION, on_covariates()
    ),
    "t": Design(
        partial(gaussian, df=DF),
        fitted(student_t),
        MEANS | spreads(COV, "xyz", "scale") | {"df": DF},
        samples=600,
    ),
    "loglinear, saturated": TABLE.design(),
    "loglinear, a*b + b*c": Population(
        Model("loglinear", 0, 0, (2, 2, 3), ((0, 1), (1, 2)))
    ).design(),
    "general location, saturated": LOCATION.design(600),
    "general location, a + b": Population(
        Model("general_location", 0, 2, (2, 2), MAIN_EFFECTS, MAIN_EFFECTS)
    ).design(600),
    "pairwise, MCAR": Design(
        completely_at_random, fitted(mf.multivariate.pairwise), MOMENTS
    ),
    "imputed, normal": imputed_numbers(normal, None),
    "imputed, t": imputed_numbers(student_t, DF),
    "imputed, loglinear": imputed_table(TABLE),
    "imputed, general location": imputed_location(LOCATION),
}


def group_of(name):
    known = (place for start, place in STARTS.items() if name.startswith(start))
    return next(known, 5 if name in ("df", KEPT) else 4)


def generate(name, rows, seed, k):
    """A table, and a seed for its analysis."""
    rng = common.generator(name, rows, seed, k)
    return DESIGNS[name].draw(rows, rng), int(rng.integers(2**32))


def analyse(design, drawn):
    tables = []
    for result in design.analyse(*drawn):
        if not getattr(result, "converged", True):
            raise common.Refusal("not converged")
        if hasattr(result, "conf_int"):
            tables.append(common.tidy(result))
        elif hasattr(result, "pvalue"):
            # An interval that covers its truth, 1, if the test keeps the model.
            kept = np.array([0, 0, -0.5, 0.5]) + (result.pvalue > 0.05)
            tables.append(pd.DataFrame([kept], [KEPT], common.FIGURES))
    return common.joined(*tables)


def summarise(name, rows, options):
    """The cells for one number of rows, and a line on what fell short."""
    design = DESIGNS[name]
    found = common.study(
        partial(generate, name, rows, options.seed),
        partial(analyse, design),
        design.truth,
        options.samples or design.samples,
        options,
    )
    failed = Counter(common.refusals(found))
    coverage = common.coverage(found).droplevel("method")
    groups = coverage.groupby(group_of).mean()
    cells = [f"{groups[k]:.1f}" if k in groups else "" for k in range(len(GROUPS))]
    remarks = [f"{count} {why}" for why, count in failed.items()]
    *_, low, high = common.figures(found)
    if lacking := np.isnan(high - low).any(axis=1).sum() - failed.total():
        remarks.append(f"{lacking} fits lack an interval")
    remarks += [f"{term} {x:.1f}" for term, x in coverage[coverage < 93].items()]
    line = f"- {name}, {rows} rows: {'; '.join(remarks)}." if remarks else ""
    return [str(rows), str(failed.total()), *cells], line


def main():
    options = common.parse(__doc__, DESIGNS, samples=None, rows=[], seed=1)
    common.print_header(COLUMNS)
    lines = []
    for name in options.names:
        sizes = options.rows or DESIGNS[name].rows
        cells, own = zip(*(summarise(name, n, options) for n in sizes), strict=True)
        joined = (" / ".join(filter(None, x)) for x in zip(*cells, strict=True))
        samples = f"{options.samples or DESIGNS[name].samples:,}"
        common.print_row((name, samples, *joined))
        lines += filter(None, own)
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
