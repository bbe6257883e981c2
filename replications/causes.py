"""The simulation of Morikawa and Kano's paper on several causes of missingness."""

from functools import partial

import numpy as np
from page import Page, beside, bullets, span, table, whatever_the_end
from scipy import special
from validation import causes as design

import missfit as mf

REPLICATES, MANY_ROWS = 2_000, 1_000_000
FITS = {
    "i, ii known": "Causes known",
    "i unknown": "Unknown, (i)",
    "ii unknown": "Unknown, (ii)",
}
# The paper's Table 2, with an entry for each of those fits.
PRINTED = {
    "μ1": ("1.173", "1.174", "1.173"),
    "μ2": ("2.754", "2.915", "4.026"),
    "σ1": ("0.884", "0.884", "0.883"),
    "σ2": ("2.043", "2.084", "2.381"),
    "ρ": ("0.074", "0.081", "0.099"),
    "p": ("", "0.189", ""),
}
PRINTED_HAZARDS = {
    "τ′1a": ("", "", "8.231"),
    "τ′1b": ("", "", "105.667"),
    "τ2a": ("0.855", "12.352", "8.889"),
    "τ2b": ("2.999", "6.587", "11.747"),
}
PRINTED_SHARES = {
    "(i) and (ii)": (design.CONSTANT, ("0.375", "0.250", "0.375")),
    "(iii)": (design.FALLING, ("0.285", "0.577", "0.138")),
}


def first_hazard(intercept, slope):
    return {"missing(y2,1)~Intercept": intercept, "missing(y2,1)~y1": slope}


def as_in_the_paper(p):
    """The paper's parameters from missfit's; the first hazard's only if it has them."""
    shared, slope = p["y2~y1"] * p["sigma(y1)"], p[design.SLOPE]
    deviation = np.hypot(p["sigma(y2)"], shared)
    found = {
        "μ1": p["y1~Intercept"],
        "μ2": p["y2~Intercept"] + p["y2~y1"] * p["y1~Intercept"],
        "σ1": p["sigma(y1)"],
        "σ2": deviation,
        "ρ": shared / deviation,
        "τ2a": -slope,
        "τ2b": -p["missing(y2,2)~Intercept"] / slope,
    }
    if (odds := p.get("missing(y2,1)~Intercept")) is not None:
        found |= {"p": special.expit(odds), "τ′1b": -odds}
    if "missing(y2,1)~y1" in p:
        found["τ′1a"] = -p["missing(y2,1)~y1"]
    return found


def draw(seed):
    return design.draw(design.ROWS, np.random.default_rng(seed), design.CONSTANT)


def estimate(name, data):
    fit = design.fit_sample(design.STUDIES[name], data)
    return whatever_the_end(as_in_the_paper(fit.joint.params))


def shares(page):
    rows = []
    for scenario, (hazard, printed) in PRINTED_SHARES.items():
        data = mf.simulate(
            design.equations("y1"),
            design.PARAMETERS | first_hazard(*hazard),
            MANY_ROWS,
            seed=page.options.seed,
        )
        lost = [data["y2__reason"].eq(cause).sum() / MANY_ROWS for cause in "12"]
        ours = [1 - sum(lost), *lost]
        rows.append(
            [scenario, *map(partial(beside, form=".3f"), ours, printed, strict=True)]
        )
    return [
        "## Shares of the causes",
        f"""From {MANY_ROWS:,} rows of `mf.simulate` (seed {page.options.seed}), with a
        Monte Carlo error of at most {0.5 / MANY_ROWS**0.5}.""",
        table(["Scenario", "Seen", "Cause 1", "Cause 2"], rows),
    ]


def accuracy(page):
    truth = as_in_the_paper(design.PARAMETERS | first_hazard(*design.CONSTANT))
    methods = {name: partial(estimate, name) for name in FITS}
    found, estimates = page.study("accuracy", draw, methods, truth, REPLICATES)
    size = (estimates["estimate"] - estimates["term"].map(truth)).abs()
    by = size.groupby([estimates["method"], estimates["term"]])
    mean, median, rmse = by.mean(), by.median(), found["mse"] ** 0.5

    def rows(printed, first, form):
        for term, theirs in printed.items():
            cells = (
                own and f"{first[n, term]:{form}} / {beside(mean[n, term], own, form)}"
                for n, own in zip(FITS, theirs, strict=True)
            )
            yield [term, *cells]

    def ratios(ours):
        return [
            float(own) / ours[name, term]
            for term, theirs in PRINTED.items()
            for name, own in zip(FITS, theirs, strict=True)
            if own
        ]

    steep = estimates.query("term == 'τ2a'").groupby("method")["estimate"]
    steep = steep.agg(lambda slopes: 100 * (slopes.abs() > design.STEEP).mean())
    exact = design.PARAMETERS["sigma(y1)"] / design.ROWS**0.5
    failed = found["failed"].groupby("method").max().sum()
    return [
        "## Table 2",
        f"""Samples of {design.ROWS} rows; {page.size(REPLICATES)}. The paper does not
        give its number of replicates. Each fit climbs from the true values. Fits that
        end at a boundary or do not settle are included; {failed or "none"} gave no
        estimates. Cells are our root mean squared error / our mean absolute
        error (the printed "RMSE").""",
        table(["", *FITS.values()], rows(PRINTED, rmse, ".3f")),
        bullets(
            f"""The printed figures behave as mean absolute errors: they are
            {span(ratios(mean), ".2f")} times ours, and {span(ratios(rmse), ".2f")}
            times our RMSE. The estimate of μ1 is a plain mean, so its RMSE is exactly
            {exact} and its mean absolute error {exact * np.sqrt(2 / np.pi):.3f}."""
        ),
        """For the hazards, cells are our median / mean absolute error (the printed
        "RMSE").""",
        table(["", *FITS.values()], rows(PRINTED_HAZARDS, median, ".3f")),
        bullets(
            f"""These are not matched. A slope often runs towards infinity, so a mean
            error depends on where the optimiser stops. Here τ2a, truly
            {truth["τ2a"]:.3f}, is over {design.STEEP} in size in
            {", ".join(f"{steep[name]:.0f}%" for name in FITS)} of the three columns'
            fits."""
        ),
    ]


def main(arguments=None):
    page = Page("causes", __doc__, arguments)
    page.write(
        "# Replication: several causes of missingness",
        """Morikawa and Kano, "Statistical Inference with Different Missing-data
        Mechanisms". Its only data are simulated: y2 of a bivariate normal is removed by
        cause 1 at random, and then by cause 2 if it is low. Cause 1 has a constant
        chance p in scenarios (i) and (ii), and (ii) fits it as logistic in y1. In (iii)
        it depends on y1, and is fitted as constant. Printed figures are in
        brackets.""",
        page.command("about 7 minutes"),
        *shares(page),
        *accuracy(page),
        "## Scenario (iii)",
        """The paper refers to a table for it, but has none. It reports a large bias
        when the causes are unknown, and [we find that
        too](../validation.md#two-causes).""",
    )


if __name__ == "__main__":
    main()
