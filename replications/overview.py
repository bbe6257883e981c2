"""The numerical claims of Little and Rubin's overview, checked."""

from functools import partial

import numpy as np
import pandas as pd
from page import Page, bullets, table
from scipy import stats

import missfit as mf

REPLICATES = 2_000
ALPHA, LOST, ROWS = 0.1, 0.3, 1_000
CORRELATIONS, PAIRWISE_ROWS, PAIRWISE_LOST = (0.1, 0.9), 200, 0.2


def draw_column(seed):
    y = np.random.default_rng(seed).standard_normal(ROWS)
    y[: round(LOST * ROWS)] = np.nan
    return pd.DataFrame({"y": y})


def filled_once(method, data, seed):
    return mf.fit("y ~ 1", mf.fill(data, method, seed=seed))


def drawn_once(data, seed):
    return mf.fit("y ~ 1", mf.impute(data, m=1, method="normal", seed=seed)[0])


def pooled(data, seed):
    return mf.impute(data, m=5, method="normal", seed=seed).fit("y ~ 1")


def imputation(page):
    seen, below = 1 - LOST, "under 80"
    # A method; its stated variance over its true one, in large samples; the claim.
    rows = {
        "The mean": (partial(filled_once, "mean"), seen**2, "too low"),
        "One draw, at the fitted parameters": (
            partial(filled_once, "stochastic"),
            1 / (1 / seen + LOST),
            below,
        ),
        "One draw, with the parameters drawn too": (
            drawn_once,
            1 / (2 / seen - 1),
            below,
        ),
        "Five such draws, pooled": (pooled, 1, "valid"),
    }
    methods = {name: row[0] for name, row in rows.items()}
    found, _ = page.study(
        "imputation", draw_column, methods, {"Intercept": 0}, REPLICATES, alpha=ALPHA
    )
    found, critical = found.droplevel("term"), stats.norm.isf(ALPHA / 2)
    return [
        "## Single imputation overstates precision",
        f"""Section 5 gives the coverage of {1 - ALPHA:.0%} intervals when {LOST:.0%}
        of the information is missing. Here they are for the mean of {ROWS:,} normal
        values, {LOST:.0%} of them missing completely at random;
        {page.size(REPLICATES)}. ± gives the Monte Carlo error.""",
        table(
            ["Gaps filled with", "Coverage, %", "Large-sample limit", "The paper"],
            [
                [
                    name,
                    "{:.1f} ± {:.1f}".format(
                        *100 * found.loc[name, ["coverage", "coverage_mcse"]]
                    ),
                    f"{100 * (2 * stats.norm.cdf(critical * ratio**0.5) - 1):.1f}",
                    claim,
                ]
                for name, (_, ratio, claim) in rows.items()
            ],
        ),
        bullets(
            """Section 4 lists filling with the mean among the methods for gaps that are
            at random. It needs them to be completely at random, even for a mean:
            see its [coverage](../single-imputation.md#coverage)."""
        ),
    ]


def draw_three(correlation, seed):
    rng = np.random.default_rng(seed)
    cov = correlation + (1 - correlation) * np.eye(3)
    values = rng.multivariate_normal(np.zeros(3), cov, PAIRWISE_ROWS, method="cholesky")
    lost = rng.random(values.shape) < PAIRWISE_LOST
    return pd.DataFrame(values, columns=["y", "a", "b"]).mask(lost)


def from_correlations(data):
    """Each pair's correlation, scaled by each variable's own deviation."""
    fit = mf.multivariate.pairwise(data)
    deviations = np.sqrt(np.diag(fit.cov))
    return fit.corr * np.outer(deviations, deviations)


COVARIANCES = {
    "Complete cases": lambda data: mf.multivariate.normal(data, cases="complete").cov,
    "Available covariances": lambda data: mf.multivariate.pairwise(data).cov,
    "Available correlations": from_correlations,
    "Maximum likelihood": lambda data: mf.multivariate.normal(data).cov,
}


def slope(covariance, data):
    cov = covariance(data).loc[["a", "b"]]
    return {"slope": np.linalg.solve(cov[["a", "b"]], cov["y"])[0]}


def available_cases(page):
    methods = {name: partial(slope, own) for name, own in COVARIANCES.items()}
    rows, failed = [], 0
    for correlation in CORRELATIONS:
        found, _ = page.study(
            f"available {correlation}",
            partial(draw_three, correlation),
            methods,
            {"slope": correlation / (1 + correlation)},
            REPLICATES,
        )
        failed += found["failed"].sum()
        rows.append([correlation, *(f"{x:.3f}" for x in found["mse"] ** 0.5)])
    return [
        "## Available cases against complete cases",
        f"""Section 3 cites simulations in which available cases beat complete ones when
        correlations are weak, do far worse when they are strong, and lose to maximum
        likelihood. It gives no design, so this one is ours:
        {PAIRWISE_ROWS} rows of three equally correlated normals, each value missing
        with chance {PAIRWISE_LOST}. Cells are the root mean squared error of a slope in
        the regression of one on the other two; {page.size(REPLICATES)}, and {failed}
        failed fits.""",
        table(["Correlation", *COVARIANCES], rows),
        bullets(
            """Available cases fail at a strong correlation only if the regression is
            solved from their covariances. Those mix variances and covariances from
            different rows, whereas each correlation comes from one set of rows.""",
            """At a weak correlation they are as good as maximum likelihood.""",
        ),
    ]


def maxima():
    rows = []
    for corner, start in ((1, 0), (1.1, -0.5), (1.1, None)):
        whole = [(corner, corner), (1, -1), (-1, 1), (-1, -1)]
        parts = [(2, None), (-2, None), (None, 2), (None, -2)] * 2
        data = pd.DataFrame(whole + parts, columns=["u", "v"], dtype=float)
        control = {} if start is None else {"start": {"corr(u,v)": start}}
        fit = mf.multivariate.normal(data, method="em", control=control)
        found = fit.params["corr(u,v)"]
        rows.append(
            [
                corner,
                "missfit's own" if start is None else start,
                # The first table is symmetric, so either sign is a maximum.
                f"±{abs(found):.4f}" if corner == 1 else f"{found:.4f}",
                f"{fit.llf:.4f}",
            ]
        )
    return [
        "## EM need not find the maximum",
        """By section 7, EM reaches the estimate whenever that is unique and finite. It
        need not. Take twelve pairs: (c, c), (1, −1), (−1, 1), (−1, −1), and twice each
        of ±2 with the other value missing, on either side.""",
        table(
            ["c", "Starting correlation", "Final correlation", "Log-likelihood"], rows
        ),
        bullets(
            """With c = 1 a correlation of 0 is a saddle point, at which plain EM stays.
            missfit moves off it, to one of two equal maxima.""",
            """With c = 1.1 the highest maximum is unique, yet a negative start ends at
            a lower one. Left to itself, missfit [tries several
            starts](../multivariate.md#the-search).""",
        ),
    ]


def main(arguments=None):
    page = Page("overview", __doc__, arguments)
    page.write(
        "# Replication: Little and Rubin's overview",
        """The overview, "Missing Statistical Data Research Paper", has no data and no
        tables, so this page checks three claims that can be put in figures. [The
        toolbox](../toolbox.md) has a call for each of its methods.""",
        page.command("about 3 minutes"),
        *imputation(page),
        *available_cases(page),
        *maxima(),
    )


if __name__ == "__main__":
    main()
