"""The paper on regression with missing responses and covariates, reproduced.

The exit status is 1 if a figure misses its allowance. The allowances suit the usual
numbers of replicates, so fewer will miss.
"""

import numpy as np
import regression_simulations as simulations
import regression_theory as theory
from page import Page, bullets, error_of_variance, table
from scipy import stats

PATIENTS, COMPLETE, VARIANCE = 230, 59, 147.896
# Section 6.3: the printed -2 log L, and the coefficients in its three regressions.
MECHANISMS = {
    "MCAR1": (889.4, 1 + 1 + 1),
    "MCAR2": (873.5, 1 + 2 + 3),
    "MAR1": (868.5, 5 + 6 + 7),
    "MAR2": (856.6, 5 + 6 + 7),
    "MAR3": (860.5, 3 + 4 + 5),
}


def application():
    deviance, size = np.array(list(MECHANISMS.values())).T
    criteria = {"AIC": deviance + 2 * size, "BIC": deviance + np.log(PATIENTS) * size}
    best = {name: list(MECHANISMS)[own.argmin()] for name, own in criteria.items()}

    def against_mcar2(name):
        fall, df = np.subtract(MECHANISMS["MCAR2"], MECHANISMS[name])
        return stats.chi2.sf(fall, -df)

    return [
        "## The application",
        f"""We do not have the trial's {PATIENTS} patients, so Table 6 cannot be rerun.
        Its CC standard error of σ², 27.230, is what `mf.plan` gives for {COMPLETE}
        rows: {error_of_variance(VARIANCE, COMPLETE):.3f}. The models of missingness can
        be ranked from their printed fits, as
        [`mf.mechanisms`](../missingness.md#comparing-mechanisms) would rank them:""",
        table(
            ["", *MECHANISMS],
            [
                ["−2 log L, printed", *deviance],
                ["Parameters", *size.astype(int)],
                *([k, *(f"{x:.1f}" for x in own)] for k, own in criteria.items()),
            ],
        ),
        bullets(
            f"""The paper picks MAR2, with no penalty for its size. AIC picks
            {best["AIC"]} and BIC {best["BIC"]}. Against MCAR2, the likelihood ratio
            gives p = {against_mcar2("MAR2"):.2f} for MAR2 and
            {against_mcar2("MAR3"):.3f} for MAR3. No such comparison can show that gaps
            are at random."""
        ),
    ], []


def verdict(page, allowances):
    met = sum(own.met for own in allowances)
    return [
        "## Checks",
        f"""Since the paper has errors, our figures are held to an independent
        recomputation, or to the printed ones where marked. **{met} of {len(allowances)}
        checks are met**, with {page.replicates(simulations.LINEAR_REPLICATES):,} and
        {page.size(simulations.LOGISTIC_REPLICATES)}.""",
        table(
            ["Figures", "Allowed", "Worst found", "Met"],
            (
                [own.what, own.allowed, own.found, "yes" if own.met else "**no**"]
                for own in allowances
            ),
        ),
    ]


def main(arguments=None):
    page = Page("regression", __doc__, arguments)
    sections = [
        theory.bias(),
        theory.directions(),
        theory.variances(page.options.seed),
        simulations.linear(page),
        simulations.logistic_limits(),
        simulations.logistic(page),
        application(),
    ]
    allowances = [one for _, own in sections for one in own]
    page.write(
        "# Replication: missing responses and covariates",
        """The paper is "Theory and Inference for Regression Models with Missing
        Responses and Covariates". Printed figures are in brackets. Its analyses CC, CR
        and AC are `cases="complete"`, `"response"` and `"all"`. CR's *gain* is the fall
        in a variance from CC, and AC's the fall from CR. It counts rows by what they
        show:""",
        table(
            ["", "x1 and x2", "x2", "x1", "Neither"],
            [
                ["With y", "n1", "n22", "n23", "n24"],
                ["Without y", "n3", "n42", "n43", "n5"],
            ],
        ),
        page.command("about 9 minutes; exits with 1 on a miss"),
        *(block for text, _ in sections for block in text),
        *verdict(page, allowances),
    )
    if misses := [own.what for own in allowances if not own.met]:
        raise SystemExit(f"Outside the allowance: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
