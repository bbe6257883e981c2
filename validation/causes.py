"""Morikawa and Kano's simulation of two causes of missingness, as a Markdown table.

Each sample has 100 rows of a bivariate normal. Cause 1 removes y2 at random, and cause
2 then removes low values of it. Each fit climbs from the true values. In "iii unknown"
the first hazard is wrongly taken to be constant, and starts at its true average.

The figures in brackets are from an independent recomputation of that simulation, with
2,000 samples and slopes capped at 5. They are not those printed in the paper, whose
"RMSE" behaves as a mean absolute error.
"""

import operator
from collections import Counter
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import common
import numpy as np
import pandas as pd
from scipy import special

import missfit as mf

ROWS = 100
REFERENCE_SAMPLES = 2_000
TRUTH = {"mu2": 50, "sigma2": 15, "rho": 0.6}
STEEP = 1  # in log odds for each unit of y2
SLOPE = "missing(y2,2)~y2"
PARAMETERS = {
    "y1~Intercept": 50,
    "sigma(y1)": 15,
    "y2~Intercept": 20,
    "y2~y1": 0.6,
    "sigma(y2)": 12,
    "missing(y2,2)~Intercept": 50 / 7,
    SLOPE: -1 / 7,
}
# The intercept of the first hazard, and its slope in y1.
CONSTANT = (special.logit(0.25), 0)
FALLING = (53 / 2, -1 / 2)
COLUMNS = (
    "Fit",
    *(f"{name}: bias / RMSE / MAE" for name in TRUTH),
    "Steep, %",
    "Largest difference, SE",
    "At a boundary",
    "Not settled",
    "Errors",
    "Seconds a fit",
)


@dataclass(frozen=True)
class Study:
    hazard: tuple[float, float]
    # The start of each term fitted to the first hazard. A recorded cause needs none.
    first: dict[str, float]
    reference: tuple[tuple[float, float, float], ...]  # bias, RMSE and MAE
    steep: float


STUDIES = {
    "i, ii known": Study(
        CONSTANT,
        {},
        ((-0.09, 3.49, 2.71), (0.08, 2.50, 1.96), (0.009, 0.093, 0.074)),
        0.02,
    ),
    "i unknown": Study(
        CONSTANT,
        {"Intercept": CONSTANT[0]},
        ((-0.15, 3.73, 2.88), (0.12, 2.50, 1.97), (0.011, 0.098, 0.079)),
        0.07,
    ),
    "ii unknown": Study(
        CONSTANT,
        {"Intercept": CONSTANT[0], "y1": 0},
        ((1.54, 4.83, 3.87), (-0.60, 2.70, 2.17), (-0.017, 0.123, 0.095)),
        0.25,
    ),
    "iii known": Study(
        FALLING,
        {},
        ((0.01, 5.80, 4.43), (0.29, 3.25, 2.53), (-0.014, 0.194, 0.140)),
        0.10,
    ),
    "iii unknown": Study(
        FALLING,
        {"Intercept": special.logit(0.577)},
        ((-14.0, 15.1, 14.0), (8.63, 9.47, 8.63), (0.218, 0.223, 0.218)),
        0.16,
    ),
}


def draw(rows, rng, hazard):
    p = PARAMETERS
    y1 = rng.normal(p["y1~Intercept"], p["sigma(y1)"], rows)
    y2 = rng.normal(p["y2~Intercept"] + p["y2~y1"] * y1, p["sigma(y2)"])
    odds = [hazard[0] + hazard[1] * y1, p["missing(y2,2)~Intercept"] + p[SLOPE] * y2]
    cause = np.select(list(rng.logistic(odds) > 0), ["1", "2"], None)
    table = pd.DataFrame({"y1": y1, "y2": y2, "cause": cause})
    return table.assign(y2=table["y2"].mask(table["cause"].notna()))


def equations(first):
    return [
        "y2 ~ y1",
        "y1 ~ 1",
        f"missing(y2, '1') ~ {first}",
        "missing(y2, '2') ~ y2",
    ]


def fit_sample(study, table):
    if study.first:
        table = table.assign(cause=table["cause"].mask(table["y2"].isna(), "1|2"))
    start = PARAMETERS | {f"missing(y2,1)~{t}": x for t, x in study.first.items()}
    return mf.fit(
        equations(" + ".join(study.first).replace("Intercept", "1") or "mar()"),
        table,
        reasons={"y2": "cause"},
        cov="observed",
        control={"start": start, "progress": False},
    )


def analyse(study, table):
    """Every fit that has estimates is in the figures, settled or not."""
    fit = fit_sample(study, table)
    p = fit.joint.params
    shared = p["y2~y1"] * p["sigma(y1)"]
    mean = p["y2~Intercept"] + p["y2~y1"] * p["y1~Intercept"]
    deviation = np.hypot(p["sigma(y2)"], shared)
    end = "boundary" if fit.boundary else "settled" if fit.converged else "unsettled"
    params = {"mu2": mean, "sigma2": deviation, "rho": shared / deviation}
    return SimpleNamespace(params=params | {SLOPE: p[SLOPE]}, converged=True, end=end)


def accuracy(errors):
    """Bias, RMSE and MAE; and what one sample adds to the variance of each."""
    rmse = np.sqrt(np.mean(errors**2))
    figures = np.array([errors.mean(), rmse, np.abs(errors).mean()])
    return figures, np.var([errors, errors**2 / (2 * rmse), np.abs(errors)], axis=1)


def comparison(study, estimates, slopes):
    """A cell for each quantity, one for the steep share, and the largest difference."""
    cells, distances = [], {}
    both = 1 / len(slopes) + 1 / REFERENCE_SAMPLES
    for name, found, theirs in zip(TRUTH, estimates, study.reference, strict=True):
        ours, variances = accuracy(found - TRUTH[name])
        digits = 3 if name == "rho" else 2
        texts = (" / ".join(f"{x:z.{digits}f}" for x in f) for f in (ours, theirs))
        cells.append("{} ({})".format(*texts))
        labels = (f"{figure} of {name}" for figure in ("bias", "RMSE", "MAE"))
        apart = np.abs(ours - theirs) / np.sqrt(variances * both)
        distances.update(zip(labels, apart, strict=True))
    steep = np.mean(np.abs(slopes) > STEEP)
    pooled = np.average([steep, study.steep], weights=[len(slopes), REFERENCE_SAMPLES])
    error = np.sqrt(pooled * (1 - pooled) * both)
    distances["steep"] = abs(steep - study.steep) / error
    largest = max(distances, key=distances.get)
    return (
        *cells,
        f"{100 * steep:.1f} ({100 * study.steep:.0f})",
        f"{distances[largest]:.1f}, {largest}",
    )


def summarise(name, options):
    study = STUDIES[name]
    found = common.study(
        lambda k: draw(ROWS, np.random.default_rng((options.seed, k)), study.hazard),
        partial(analyse, study),
        TRUTH | {SLOPE: PARAMETERS[SLOPE]},
        options.samples,
        options,
        keep=operator.attrgetter("end"),
    )
    refused = common.refusals(found)
    runs, errors = found.runs.drop(refused.index), Counter(refused)
    if len(runs) < 2:
        raise SystemExit(f"{name}: too few fits have estimates. Errors: {dict(errors)}")
    *estimates, slopes = common.figures(found)[0][runs.index].T
    return (
        name,
        *comparison(study, estimates, slopes),
        (runs["kept"] == "boundary").sum(),
        (runs["kept"] == "unsettled").sum(),
        ", ".join(f"{n} {kind}" for kind, n in errors.items()) or "0",
        f"{runs['seconds'].mean():.2f}",
    )


def main():
    options = common.parse(
        __doc__, STUDIES, operator.eq, samples=REFERENCE_SAMPLES, seed=1
    )
    common.print_header(COLUMNS)
    for name in options.names:
        common.print_row(summarise(name, options))


if __name__ == "__main__":
    main()
