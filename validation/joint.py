"""Standard errors and coverage of joint models, as a Markdown table.

Designs A, B and C have four equally likely cells, with a slope for each cell and no
intercepts. Their asymptotic standard errors were computed apart from missfit: by
quadrature for A and B, and from 400,000 simulated scores for C. "selection" is the
benchmarks' `joint-bounded`, and has none. All data are drawn with NumPy alone.

Parameters that play the same part are pooled. A group is within Monte Carlo error if

- the SD of its estimates and their mean standard error each differ from the asymptotic
  figure by at most 3.3 Monte Carlo errors of that SD, plus half the figure's last
  digit; and
- its coverage is within 3.3 Monte Carlo errors of 95%. A failed fit covers nothing.

3.3 keeps the chance of any false alarm in the table near 5%. The mean standard error is
not held to its own Monte Carlo error, which is smaller than the terms of order 1/n that
an asymptotic figure leaves out. The exit status is 1 if a group misses.

A and B are also designed for 5,000 and 10,000 rows, and C for 100 and 500.
"""

import operator
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import common
import numpy as np
import pandas as pd
from scipy import special

import missfit as mf

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import workloads

LIMIT = 3.3
ROWS = 1_000  # at which the asymptotic standard errors are given
CELLS = (1, 2, 3, 4)
COLUMNS = (
    "Design",
    "Parameters",
    "Asymptotic SE",
    "SD of estimates",
    "Mean SE",
    "Bias",
    "Coverage, %",
    "Within Monte Carlo error",
)


@dataclass(frozen=True)
class Group:
    truth: dict[str, float]
    asymptotic: str = ""  # as text, since its digits say how far it was rounded


@dataclass(frozen=True)
class Design:
    draw: Callable[[int, np.random.Generator], pd.DataFrame]
    model: mf.Model
    groups: dict[str, Group]
    samples: int = 1_000


def normals(columns, rows, rng):
    """Standard normals, every two of which correlate 0.5."""
    shared, own = rng.standard_normal(rows), rng.standard_normal((columns, rows))
    return (shared + own) / np.sqrt(2)


def gaussian(rows, rng, selected):
    """Every slope is 0, so the outcomes are their errors."""
    g, m = rng.standard_normal((2, rows))
    h1, h2 = normals(2, rows, rng)
    y, seen, *latent = normals(4, rows, rng)
    z1, z2 = 1 + np.digitize(latent, [-1, 1])
    if selected:
        y = np.where(seen > 0, y, np.nan)
    columns = {"g": g, "m": m, "h1": h1, "h2": h2, "y": y, "z1": z1, "z2": z2}
    return pd.DataFrame({"cell": rng.choice(CELLS, rows), **columns})


def compositional(rows, rng):
    """Drawn in logs, since a part is often too small to survive a subtraction."""
    g1, g2 = normals(2, rows, rng)
    h, b = rng.standard_normal(rows), rng.normal(0, 0.5, rows)
    shapes = 2 * special.softmax([g1 + b, g2 + b, np.zeros(rows)], axis=0)
    logs = np.log(rng.gamma(shapes + 1)) - rng.exponential(1 / shapes)
    # Rarely, a part is below even the smallest float.
    y1, y2, y0 = np.maximum(special.softmax(logs, axis=0), np.finfo(float).tiny)
    z = 1 + np.digitize(rng.logistic(-h - b), [1, 2])
    columns = {"g1": g1, "g2": g2, "h": h, "y1": y1, "y2": y2, "y0": y0, "z": z}
    return pd.DataFrame({"cell": rng.choice(CELLS, rows), **columns})


def by_cell(*names):
    return [f"{name}@{cell}" for name in names for cell in CELLS]


def alike(names, value, asymptotic):
    return Group(dict.fromkeys(names, value), asymptotic)


def gaussian_design(selected, *asymptotic):
    """The asymptotic standard errors come in the order of the groups."""
    equations = ["y ~ 0 + g", "z1 ~ 0 + h1", "z2 ~ 0 + h2"]
    cuts = {f"cut({z},{c})": 2 * c - 3 for z in ("z1", "z2") for c in (1, 2)}
    truth = {
        "slopes of y": dict.fromkeys(by_cell("y~g"), 0),
        "slopes of z": dict.fromkeys(by_cell("z1~h1", "z2~h2"), 0),
        "cut points": cuts,
        "sigma(y)": {"sigma(y)": 1},
        "corr(y, z)": {"corr(y,z1)": 0.5, "corr(y,z2)": 0.5},
        "corr(z1, z2)": {"corr(z1,z2)": 0.5},
    }
    if selected:
        equations.append("observed(y) ~ 0 + m")
        truth |= {
            "slopes of observed(y)": dict.fromkeys(by_cell("observed(y)~m"), 0),
            "corr(y, observed(y))": {"corr(y,observed(y))": 0.5},
            "corr(z, observed(y))": {f"corr(z{q},observed(y))": 0.5 for q in (1, 2)},
        }
    family = dict.fromkeys(["z1", "z2"], "ordinal")
    return Design(
        partial(gaussian, selected=selected),
        mf.Model(equations, family=family, correlated=True, cells="cell"),
        dict(
            zip(truth, map(Group, truth.values(), asymptotic, strict=True), strict=True)
        )
        | SHARES,
    )


def selection_design():
    workload, groups = workloads.JOINT["joint-bounded"], {}
    for name, value in workloads.BOUNDED.items():
        if isinstance(value, tuple):
            groups |= {
                f"{name}@{j}": Group({f"{name}@{j}": x}) for j, x in enumerate(value, 1)
            }
        else:
            groups[name] = Group({name: value})
    del groups["pi@2"]
    return Design(
        lambda rows, rng: workload.generate(rows, rng.integers(2**63)),
        mf.Model(workload.equations, **workload.options),
        groups,
        200,
    )


SHARES = {"cell shares": alike(by_cell("pi"), 0.25, "0.0137")}
DESIGNS = {
    "A": gaussian_design(
        False, "0.0540", "0.0651", "0.0450", "0.0224", "0.0288", "0.0350"
    ),
    "B": gaussian_design(
        True,
        *("0.0742", "0.0654", "0.0460", "0.0314", "0.0392", "0.0350"),
        *("0.0709", "0.0445", "0.0381"),
    ),
    "C": Design(
        compositional,
        mf.Model(
            [
                "y1 + y2 + y0 ~ 0 + g1 + offset(b)",
                "part(y2) ~ 0 + g2 + offset(b)",
                "z ~ 0 + h + offset(-b)",
            ],
            family={"z": "ordinal"},
            latent="b",
            cells="cell",
            per_cell="cut(z)",
            equal=zip(by_cell("y1~g1"), by_cell("y2~g2"), strict=True),
        ),
        {
            "slopes of y": alike(by_cell("y1~g1"), 1, "0.055"),
            "slopes of z": alike(by_cell("z~h"), -1, "0.170"),
            "lower cut points": alike(by_cell("cut(z,1)"), 1, "0.162"),
            "upper cut points": alike(by_cell("cut(z,2)"), 2, "0.202"),
            "phi": alike(["phi(y1+y2+y0)"], 2, "0.072"),
            "sigma(b)": alike(["sigma(b)"], 0.5, "0.053"),
            **SHARES,
        },
    ),
    "selection": selection_design(),
}


def analyse(model, table):
    fit = mf.fit(model, table, control={"progress": False})
    if not (fit.boundary or fit.converged):
        raise common.Refusal("unsettled")
    end = "at a boundary" if fit.boundary else "settled"
    return common.joined(common.tidy(fit.joint), end=end)


def mean_and_error(values):
    """Samples are independent, but not the parameters within one: pool those first."""
    each = np.nanmean(values[np.isfinite(values).any(axis=1)], axis=1)
    return each.mean(), each.std(ddof=1) / np.sqrt(len(each))


def judge(group, found, samples, rows):
    """The group's cells in the table, and whether it is within Monte Carlo error."""
    truth = np.array(list(group.truth.values()))
    estimate, error, low, high = found
    fits = len(estimate)
    squares = (estimate - estimate.mean(axis=0)) ** 2 * fits / (fits - 1)
    variance, variance_error = mean_and_error(squares)
    spread = np.sqrt(variance), variance_error / (2 * np.sqrt(variance))
    stated = mean_and_error(error)
    covered = np.zeros((samples, len(truth)))
    covered[:fits] = 100 * ((low < truth) & (truth < high))
    coverage, coverage_error = mean_and_error(covered)
    # No less than that of independent intervals which cover as they should.
    coverage_error = max(coverage_error, np.sqrt(95 * 5 / covered.size))
    within, asymptotic = abs(coverage - 95) <= LIMIT * coverage_error, ""
    if group.asymptotic:
        factor = np.sqrt(ROWS / rows)
        expected = float(group.asymptotic) * factor
        rounding = 0.5 * 10.0 ** -len(group.asymptotic.split(".")[1]) * factor
        apart = max(abs(spread[0] - expected), abs(stated[0] - expected))
        within &= apart <= LIMIT * spread[1] + rounding
        asymptotic = group.asymptotic if rows == ROWS else f"{expected:.4f}"
    figures = (spread, stated, mean_and_error(estimate - truth))
    return within, (
        asymptotic,
        *("{:z.4f} ± {:.4f}".format(*figure) for figure in figures),
        f"{coverage:.1f} ± {coverage_error:.1f}",
        "yes" if within else "no",
    )


def summarise(name, options):
    """Print the design's rows. Return how its fits ended, and the groups that miss."""
    design = DESIGNS[name]
    samples = options.samples or design.samples
    truth = {n: x for group in design.groups.values() for n, x in group.truth.items()}
    found = common.study(
        lambda k: design.draw(options.rows, common.generator(name, options.seed, k)),
        partial(analyse, design.model),
        truth,
        samples,
        options,
        keep=operator.attrgetter("end"),
    )
    refused = common.refusals(found)
    ends = Counter(refused.get(k, end) for k, end in enumerate(found.runs["kept"]))
    counts = ", ".join(f"{n} {end}" for end, n in ends.most_common())
    if samples - len(refused) < 2:
        raise SystemExit(f"{name}: too few fits have estimates: {counts}.")
    figures, misses = np.delete(common.figures(found), refused.index, axis=1), []
    for label, group in design.groups.items():
        own = figures[:, :, [list(truth).index(term) for term in group.truth]]
        within, cells = judge(group, own, samples, options.rows)
        common.print_row((name, label, *cells))
        if not within:
            misses.append(f"{name}, {label}")
    return (
        f"- {name}, {options.rows:,} rows: {len(refused)} of {samples:,} fits failed "
        f"({counts}); {found.runs['seconds'].median():.2f} seconds a fit."
    ), misses


def main():
    options = common.parse(
        __doc__, DESIGNS, operator.eq, samples=None, rows=ROWS, seed=1
    )
    common.print_header(COLUMNS)
    results = [summarise(name, options) for name in options.names]
    print("", *(summary for summary, _ in results), sep="\n")
    if misses := [miss for _, own in results for miss in own]:
        raise SystemExit(f"Outside Monte Carlo error: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
