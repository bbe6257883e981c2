"""The two simulations of the paper on missing responses and covariates.

Each function gives a section's text and its allowances. The references were computed
without missfit: by quadrature, or from 5,000 replicates.
"""

import numpy as np
import pandas as pd
import regression_designs as design
from page import beside, bullets, span, table
from regression_designs import (
    CASES,
    LINEAR_TERMS,
    LOGISTIC_TERMS,
    LOGISTIC_TRUTH,
    ROWS,
    Allowance,
    figures,
)

import missfit as mf

LINEAR_REPLICATES, LOGISTIC_REPLICATES = 5_000, 1_000

# Table 4's blocks 1, 4 and 7: simulated variances or gains, and then coverage.
PRINTED_GAINS = figures("""
    CC:      130   305   112    22
    n22 CR:  69.22 150.0 73.52  14.83
    n22 AC:  14.48 42.52 1.383  <0.1
    n23 CR:  19.39 41.99 42.55  10.17
    n23 AC:  8.583 22.95 3.047  <0.1
    n24 CR:  2.849 5.615 0.2241 0.1849
    n24 AC:  3.209 8.295 0.1159 <0.1
""")
PRINTED_COVERAGE = figures("""
    CC:      97.2 97.2 97.0 97.1
    n22 CR:  97.4 97.4 96.7 97.7
    n22 AC:  96.8 97.5 96.6 98.0
    n23 CR:  97.4 97.7 97.3 97.1
    n23 AC:  97.2 97.9 97.4 97.0
    n24 CR:  96.9 97.4 95.9 94.9
    n24 AC:  96.9 97.5 95.1 94.0
""")
REFERENCE_VARIANCES = figures("""
    CC:      .131 .308 .109 .0218
    n22 CR:  .059 .148 .038 .0069
    n22 AC:  .048 .116 .036 .0069
    n23 CR:  .110 .272 .068 .0121
    n23 AC:  .102 .243 .066 .0121
""")

PRINTED_SHARES = ("31.4", "34.8", "15.0", "18.8")
TABLE_5 = figures("""
    CC bias:       0.224  0.483 0.059  0.104 0.273
    CC mean SE:    0.450  0.723 0.408  0.351 0.672
    CC SD:         0.466  0.720 0.419  0.351 0.680
    CC coverage:   99.5   99.6  97.8   98.8  98.4
    CC MSE:        0.484  1.268 0.355  0.257 1.000
    CR bias:      -0.036 -0.008 0.059 -0.017 0.056
    CR mean SE:    0.378  0.544 0.437  0.372 0.687
    CR SD:         0.408  0.527 0.419  0.339 0.650
    CR coverage:   97.9   98.7  97.9   98.7  97.7
    CR MSE:        0.333  0.555 0.355  0.230 0.847
    AC bias:      -0.035 -0.007 0.055 -0.019 0.051
    AC mean SE:    0.377  0.528 0.417  0.262 0.539
    AC SD:         0.402  0.516 0.415  0.250 0.533
    AC coverage:   97.7   98.3  97.6   98.5  97.7
    AC MSE:        0.324  0.533 0.347  0.126 0.571
    FD bias:      -0.020  0.006 0.023 -0.011 0.016
    FD mean SE:    0.245  0.366 0.223  0.186 0.344
    FD SD:         0.247  0.364 0.225  0.181 0.337
    FD coverage:   97.4   97.5  97.4   97.4  98.0
    FD MSE:        0.123  0.264 0.102  0.065 0.227
""")
REFERENCE_SHARES = ("31.39", "34.72", "15.06", "18.83")
REFERENCE_LIMITS = figures("""
    CC bias:  .2654 .4693 .0000 .1186 .2135
    CR SE:    .3732 .5093 .3935 .3333 .6263
    AC SE:    .3711 .5027 .3912 .2472 .5148
    FD SE:    .2426 .3628 .2208 .1851 .3423
""")
REFERENCE_BIAS = figures("""
    CC:   .220 .508 .048  .109 .263
    CR:  -.042 .016 .047 -.010 .044
    AC:  -.041 .017 .044 -.009 .037
""").astype(float)
# Also the reference for the SDs, which lay within 2% of these. FD's are as printed.
REFERENCE_ERRORS = figures("""
    CC:  .451 .724 .408 .352 .672
    CR:  .386 .526 .407 .339 .640
    AC:  .383 .518 .404 .250 .522
""")
REFERENCE_ERRORS.loc["FD"] = TABLE_5.loc["FD mean SE"]
REFERENCE_CC_COVERAGE = np.array([90.0, 90.1, 95.2, 93.9, 94.7])
REFERENCE_COVERAGE = 95.25  # the others ran from 95.1 to 95.4


def measures(study, terms):
    """Each measure as a table of methods by terms, with coverage in percent."""
    found, estimates = study
    truth = found["truth"].groupby("term", observed=True).first()
    below = estimates["term"].map(truth) < estimates["high"]
    one_sided = below.groupby([estimates["method"], estimates["term"]]).mean()
    found = found.assign(coverage=100 * found["coverage"], one_sided=100 * one_sided)
    methods = found.index.unique("method")
    return {
        name: own.unstack().loc[methods, list(terms.values())].set_axis(terms, axis=1)
        for name, own in found.items()
    }


def coverages(found, method, printed):
    both = found["coverage"].loc[method], found["one_sided"].loc[method]
    return [
        f"{two:.1f} / {beside(one, theirs, '.1f')}"
        for two, one, theirs in zip(*both, printed, strict=True)
    ]


def failures(title, found):
    return Allowance.of(f"{title}: failed fits", found["failed"], 0, ".0f")


def linear(page):
    study = design.simulation_1(page, LINEAR_REPLICATES)
    found, estimates = measures(study, LINEAR_TERMS), study[1]
    variance, title = found["sd"] ** 2, "Simulation I"
    squares = estimates.pivot(
        index="replicate", columns=["method", "term"], values="estimate"
    )
    squares = (squares - squares.mean()) ** 2

    def gains(method):
        own = squares[method]
        if method != "CC":
            before = method.replace("AC", "CR") if method.endswith("AC") else "CC"
            own = squares[before] - own
        own = 1000 * own[list(LINEAR_TERMS.values())]
        for mean, error, printed in zip(
            own.mean(), own.sem(), PRINTED_GAINS.loc[method], strict=True
        ):
            digits = max(1 - int(np.floor(np.log10(max(error, 0.01)))), 0)
            yield f"{mean:z.{digits}f} ± {error:.{digits}f} ({printed})"

    text = [
        "## Table 4: Simulation I",
        f"""That design, fitted with `fixed=` for the variances;
        {page.size(LINEAR_REPLICATES)}. The rows
        are the table's blocks 1, 4 and 7; the last is printed under n23's label.""",
        """Cells are the variance of CC's estimates or a gain, times 1,000, ± its Monte
        Carlo error. The printed figures have errors of their own.""",
        table(["", *LINEAR_TERMS], ([m, *gains(m)] for m in variance.index)),
        """Coverage in %: of the 95% interval / of its upper limit alone.""",
        table(
            ["", *LINEAR_TERMS],
            (
                [m, *coverages(found, m, PRINTED_COVERAGE.loc[m])]
                for m in variance.index
            ),
        ),
        bullets(
            """The printed coverage behaves as one-sided, here and in Table 5: as if the
            truth were covered whenever it is below the upper limit.""",
            """It is lower for β2 and β3 under n24, where the paper's standard errors
            take in Table 3's excessive gains.""",
        ),
    ]
    reference, coverage = REFERENCE_VARIANCES, found["coverage"].to_numpy().ravel()
    n24 = variance.loc[["n24 CR", "n24 AC"]]
    return text, [
        failures(title, found),
        Allowance.of(f"{title}: bias", found["bias"], 0.02, ".3f"),
        Allowance.relative(
            f"{title}: variances", variance.loc[reference.index], reference, 10
        ),
        Allowance.relative(
            f"{title}: variances under n24, against CC's", n24, variance.loc["CC"], 5
        ),
        Allowance(
            f"{title}: coverage",
            "93 to 96%",
            f"{span(coverage, '.1f')}%",
            ((coverage >= 93) & (coverage <= 96)).all(),
        ),
    ]


def logistic_limits():
    options = {"n": ROWS, "family": dict.fromkeys("yx", "binomial")}
    options |= design.uniform_z(12)
    full = mf.plan(design.LOGISTIC, LOGISTIC_TRUTH, **options)
    plan = mf.plan(
        design.LOGISTIC + design.MECHANISM,
        LOGISTIC_TRUTH | design.MECHANISM_TRUTH,
        **options,
    )
    own = [plan.bias["complete"], plan.se["response"], plan.se["all"], full.se["all"]]
    limits = pd.DataFrame(own, REFERENCE_LIMITS.index)[list(LOGISTIC_TRUTH)]
    patterns = plan.patterns.to_dict()
    shares = [100 * patterns[p] / ROWS for p in (("y", "x"), ("y",), ("x",), ())]
    shown = map(beside, shares, PRINTED_SHARES, [".2f"] * 4, strict=True)
    text = [
        "## Simulation II in large samples",
        f"""y and x are binary, with logistic equations `y ~ z + x` and `x ~ z`, in
        {ROWS} rows. The mechanism's coefficients are not printed. We recovered log odds
        of −0.5 + 2.5z for seeing y, and 0.5 − 2z for seeing x, plus y if that is seen.
        `mf.plan` then gives these figures, and shares in % of {", ".join(shown)} for
        the rows with both, y alone, x alone and neither. FD is the data before
        deletion.""",
        table(
            ["", *LOGISTIC_TERMS],
            ([label, *(f"{x:z.4f}" for x in row)] for label, row in limits.iterrows()),
        ),
    ]
    return text, [
        Allowance.rounded("Logistic design: shares", shares, REFERENCE_SHARES),
        Allowance.rounded("Logistic design: limits", limits, REFERENCE_LIMITS),
    ]


def logistic(page):
    found = measures(design.simulation_2(page, LOGISTIC_REPLICATES), LOGISTIC_TERMS)
    methods, title, rows = [*CASES, "FD"], "Simulation II", []
    for label, printed in TABLE_5.iterrows():
        method, name = label.split(maxsplit=1)
        if name == "coverage":
            cells = coverages(found, method, printed)
        else:
            own = found[name.lower().replace(" ", "_")].loc[method]
            cells = map(beside, own, printed, [".3f"] * len(own), strict=True)
        rows.append([label, *cells])
    bias, sd, error, mse = (
        TABLE_5.loc[[f"{m} {name}" for m in methods]].to_numpy(float)
        for name in ("bias", "SD", "mean SE", "MSE")
    )
    ratios = error / found["mean_se"].to_numpy()
    # The printed bias has a Monte Carlo error of its own.
    noise = np.sqrt(found["bias_mcse"] ** 2 + sd**2 / LOGISTIC_REPLICATES)
    text = [
        "## Table 5: Simulation II",
        f"""That design, with standard errors from the observed information;
        {page.size(LOGISTIC_REPLICATES)}. Coverage is two-sided / one-sided.""",
        table(["", *LOGISTIC_TERMS], rows),
        bullets(
            f"""The {bias.size} biases differ by at most
            {((found["bias"] - bias) / noise).abs().max(axis=None):.1f} Monte Carlo
            errors.""",
            """The one-sided coverage hides how often CC's intervals miss β0 and β1.""",
            f"""Every printed MSE is the printed bias² + **2** SD², to within
            {np.abs(mse - bias**2 - 2 * sd**2).max():.3f}.""",
            f"""The printed mean SEs are {span(ratios[[0, 3]].ravel(), ".3f")} times
            ours for CC and FD, but {span(ratios[1:3].ravel(), ".2f")} times for CR and
            AC. We do not know why; the independent reference agrees with ours.""",
            """The paper has CR better than CC for every parameter. For β2, CC is
            consistent and as precise.""",
        ),
    ]
    three, coverage = REFERENCE_BIAS.index, found["coverage"]
    moved = (found["bias"].loc[three] - REFERENCE_BIAS.values) / found["sd"].loc[three]
    return text, [
        failures(title, found),
        Allowance.of(f"{title}: bias of CC, CR and AC", moved, 0.11, ".3f", " SD"),
        Allowance.relative(
            f"{title}: mean SE", found["mean_se"], REFERENCE_ERRORS, 1.5
        ),
        Allowance.relative(f"{title}: SD", found["sd"], REFERENCE_ERRORS, 8),
        Allowance.of(
            f"{title}: coverage of CC",
            coverage.loc["CC"] - REFERENCE_CC_COVERAGE,
            3.5,
            ".1f",
            " points",
        ),
        Allowance.of(
            f"{title}: coverage of the others",
            coverage.drop("CC") - REFERENCE_COVERAGE,
            2.5,
            ".2f",
            " points",
        ),
    ]
