"""What can be reproduced of the paper on mixed outcomes with non-ignorable gaps."""

from functools import partial

import numpy as np
import pandas as pd
from page import Page, bullets, error_of_variance, table, whatever_the_end
from scipy import stats
from validation import joint

import missfit as mf

REPLICATES = 100
# A design in validation/joint.py, the paper's number for its model, and its sizes.
STUDIES = {
    "A": ("(7)", (1_000, 5_000, 10_000)),
    "B": ("(8)", (1_000, 5_000)),
    "C": ("(9)", (100, 500, 1_000)),
}
SAME = 5e-5  # "to four decimals"

# From the paper's section 4.1 and Tables 2 to 4.
CELL_COUNTS = ((250, 301, 332, 117), (1340, 1421, 527, 1712), (2504, 2415, 2540, 2541))
TODDLERS = (288, 712)
PATIENTS, BMI_MISSING, STEATOSIS = 163, 20, (39, 68, 53)
VARIANCE, CELL_SHARES = 12.643, (0.031, 0.025, 0.030, 0.031)
# Of the errors of BMI (1), its being seen (2) and the two ordinals (3, 4).
RHO = {(1, 2): 0.315, (1, 3): -0.212, (1, 4): 0.559}
RHO |= {(2, 3): 0.109, (2, 4): 0.299, (3, 4): 0.019}
RHO_24_ERROR = 0.223


def truth_of(name):
    groups = joint.DESIGNS[name].groups.values()
    return {term: x for group in groups for term, x in group.truth.items()}


def draw(name, rows, seed):
    return joint.DESIGNS[name].draw(rows, np.random.default_rng(seed))


def estimate(name, start, data):
    control = {"start": truth_of(name)} if start == "truth" else None
    fit = mf.fit(joint.DESIGNS[name].model, data, control=control)
    return whatever_the_end(fit.joint.params)


def few_rows(estimates, truth):
    both = estimates.pivot(
        index=["replicate", "term"], columns="method", values="estimate"
    ).reindex(columns=["own", "truth"])
    apart = (both["own"] - both["truth"]).abs().groupby("replicate").max().dropna()
    errors = both["own"].sub(pd.Series(truth), level="term")
    mse = (errors**2).groupby("replicate").mean().dropna().sort_values()
    return bullets(
        f"""100 rows are too few for model (9). A sample in which a cell lacks one of
        the ordinal's levels is refused, and one in which a cell's levels are separated
        has infinite estimates. Without the worst sample, the mean MSE is
        {mse.iloc[:-1].mean():.2f}.""",
        f"""At that size the paper finds the same estimates, to four decimals, from the
        true values and from its own start. From missfit's start they are the same in
        {(apart < SAME).sum()} of {len(apart)} samples.""",
    )


def simulations(page):
    rows = []
    for name, (model, sizes) in STUDIES.items():
        for size in sizes:
            compared = (name, size) == ("C", 100)
            starts = ("own", "truth") if compared else ("own",)
            found, estimates = page.study(
                f"{name} {size}",
                partial(draw, name, size),
                {start: partial(estimate, name, start) for start in starts},
                truth_of(name),
                REPLICATES,
            )
            own = found.loc["own"]
            rows.append(
                [
                    f"{model}, design {name}",
                    f"{size:,}",
                    own["failed"].max(),
                    f"{own['bias'].abs().max():.3f}",
                    f"{(own['bias'] / own['bias_mcse']).abs().max():.1f}",
                    f"{own['mse'].mean():.3g}",
                ]
            )
            if compared:
                remarks = few_rows(estimates, truth_of(name))
    return [
        "## Simulations",
        f"""The tables are in the paper's supplement, which we do not have. Its text
        reports estimates near the truth, and for model (9) errors that fall with the
        rows. Each row here is over all the model's parameters; {page.size(REPLICATES)}.
        [Validation](../validation.md#joint-models) describes the designs, and has their
        standard errors and coverage.""",
        table(
            [
                *("Model", "Rows", "No estimates", "Largest bias"),
                *("Largest bias / Monte Carlo error", "Mean MSE"),
            ],
            rows,
        ),
        remarks,
    ]


def cell_counts():
    rows = []
    for counts in CELL_COUNTS:
        test = stats.chisquare(counts)
        chance = f"{test.pvalue:.2f}" if test.pvalue >= 0.01 else f"{test.pvalue:.0e}"
        rows.append([f"{sum(counts):,}", str(counts)[1:-1], f"{test[0]:.1f}", chance])
    return [
        "## Cell counts",
        """Section 4.1 gives one set of counts for each size, of four cells said to be
        equally likely. Only the last can have been drawn so. Ours are drawn anew in
        each replicate.""",
        table(["Rows", "Printed counts", "Pearson's χ² on 3 df", "p"], rows),
    ]


def share(counts, level):
    data = pd.DataFrame({"level": list("abc")[: len(counts)], "count": counts})
    fit = mf.multivariate.loglinear(data, ["level"], weights=mf.frequencies("count"))
    return fit.params.iloc[level], fit.bse.iloc[level]


def departures():
    """Condition (12) at Table 4's estimates, and the paper's scalar form of it."""
    corr = np.eye(4)
    for (a, b), value in RHO.items():
        corr[a - 1, b - 1] = corr[b - 1, a - 1] = value
    sigma = VARIANCE**0.5
    given = corr[0, 1] - corr[0, 2:] @ np.linalg.solve(corr[2:, 2:], corr[2:, 1])
    r13, r14, r23, r24 = RHO[1, 3], RHO[1, 4], RHO[2, 3], RHO[2, 4]
    inner = r13 * r23 - r14 * r13 * r23 - r13**2 * r24 + r14 * r24
    return sigma * given, 1 - sigma * inner / (1 - r13**2)


def applications():
    delta, omega = departures()
    rows = [
        [
            "Table 2: households with a toddler (SE)",
            "0.288 (0.014)",
            "{:.3f} ({:.3f})".format(*share(TODDLERS, 0)),
            "",
        ],
        [
            "Text: BMI missing, %",
            "20.000",
            f"{100 * BMI_MISSING / PATIENTS:.1f}",
            f"Table 3 has {BMI_MISSING} patients of {PATIENTS}, a count",
        ],
        [
            "Text: severe steatosis, %",
            "over 50",
            f"{100 * share(STEATOSIS, 2)[0]:.1f}",
            f"Table 3 has {STEATOSIS[2]} of {sum(STEATOSIS)}",
        ],
        [
            "Table 4: sum of the four cells' shares",
            f"{sum(CELL_SHARES):.3f}",
            "1",
            "Every patient is in one cell",
        ],
        [
            "Table 4: SE of σ²",
            "0.251",
            f"{error_of_variance(VARIANCE, PATIENTS):.2f} or more",
            f"`mf.plan` gives that for {PATIENTS} rows with no gaps",
        ],
        [
            "Table 4: ρ24",
            "significant",
            f"z = {RHO[2, 4] / RHO_24_ERROR:.2f}",
            "Its estimate over its SE, both as printed",
        ],
        [
            "Condition (12) at Table 4's estimates",
            f"{omega:.3f}, by its ω",
            f"{delta:.3f}",
            "ω is not (12): it is 1 for independent errors, where (12) is 0",
        ],
    ]
    return [
        "## Applications",
        """We have neither the sample of Tehran households nor the 163 patients, so the
        fits of Tables 2 and 4 and the curvature of 14.133 cannot be rerun. These
        figures follow from what is printed.""",
        table(["Figure", "Printed", "Ours", "Why they differ"], rows),
        bullets(
            """The paper takes (12) to mean missing at random. It conditions on the
            ordinals' latent variables, which no row shows, so it is weaker:
            [`test_mechanism`](../influence.md#tests-of-the-mechanism) offers both.""",
            """A curvature grows with the rows and depends on the perturbation's units,
            so 14.133 is not large in itself.""",
        ),
    ]


def main(arguments=None):
    page = Page("mixed-outcomes", __doc__, arguments)
    page.write(
        "# Replication: mixed outcomes",
        """The paper is "General location multivariate latent variable models for mixed
        correlated bounded continuous, ordinal, and nominal responses with non-ignorable
        missing data". [Joint models](../joint.md) shows how to write each of its
        models.""",
        page.command("about 4 minutes"),
        *simulations(page),
        *cell_counts(),
        *applications(),
    )


if __name__ == "__main__":
    main()
