"""The large-sample results of the paper on missing responses and covariates.

Each function named for a section gives that section's text and its allowances. The
references were computed without missfit.
"""

import functools
import itertools

import numpy as np
import pandas as pd
from page import bullets, span, table
from regression_designs import (
    BLOCKS,
    CASES,
    LINEAR,
    LINEAR_TERMS,
    LINEAR_TRUTH,
    PARTIAL,
    ROWS,
    UNIT_SIGMAS,
    Allowance,
    counts,
    figures,
    uniform_z,
)

import missfit as mf

SIMPLE = {"y~Intercept": 0, "y~x": 1, "x~Intercept": 0, "sigma(y)": 1, "sigma(x)": 1}
# Each variable is seen with even odds, times exp of its term if it has one.
MECHANISMS = {
    "(5.1)": ({}, "unbiased"),
    "(5.2)": ({"y": "observed(x):x"}, "β unbiased; α may be biased"),
    "(5.3)": ({"x": "observed(y):y"}, "both may be biased"),
}
REFERENCE_LIMITS = figures("""
    (5.1):  0.0000 1.0000 0.0000   0.0000 1.0000 0.0000  0.0000 1.0000 0.0000
    (5.2):  0.0000 1.0000 0.4132  -0.1248 1.0371 0.3196  0.0000 1.0000 0.0000
    (5.3):  0.4183 0.8481 0.3632   0.0000 1.0000 0.0000  0.0000 1.0000 0.0000
""")

# Table 2: for CR's gain and then AC's, in β1 and β2, against n1 and the block's rows.
PRINTED_DIRECTIONS = figures("""
    n22:  NM NM  NM NM  NM NM  NM NM
    n23:  ↘ NM   ↘ ↗    ↘ ↗    0 0
    n24:  ↘ ↗    ↘ ↗    ↘ ↗    ↘ ↗
""")
TWO_COVARIATES = ("y ~ x1 + x2", "x1 ~ 1", "x2 ~ x1")
SLOPES = ((2, 3, 2), (1, 3, 2), (1, 1, 1))  # β1, β2 and α22
SIZES = np.geomspace(10, 5_000, 30)

DRAWS = 20_000
FEWER, WEAKER = "n43 = 20", "β3 = 2"
PRINTED_VARIANCES = figures(f"""
    CC:                 1.224e-1 2.895e-1 1.000e-1 2.000e-2
    n22 CR:             6.111e-2 1.420e-1 6.419e-2 1.336e-2
    n22 AC:             1.451e-2 3.481e-2 1.117e-3 8.718e-6
    n22 AC, {FEWER}:    1.424e-2 3.412e-2 1.117e-3 8.718e-6
    n23 CR:             1.660e-2 3.001e-2 3.509e-2 8.372e-3
    n23 AC:             8.930e-3 2.380e-2 1.749e-3 0
    n23 AC, {FEWER}:    8.921e-3 2.378e-2 1.749e-3 0
    n24 CR:             7.183e-3 1.057e-2 1.439e-2 5.173e-3
    n24 AC:             2.314e-3 4.814e-2 8.327e-3 1.090e-3
    n24 AC, {FEWER}:    2.206e-3 4.519e-3 8.327e-3 1.090e-3
    n24 CR, {WEAKER}:   1.116e-2 1.476e-2 2.191e-2 7.754e-3
    n24 AC, {WEAKER}:   3.274e-3 9.621e-2 1.112e-3 1.264e-3
""")
REFERENCE_EXACT = figures("""
    CC:      .12000  .28000  .100000   .020000
    n22 CR:  .06185  .13296  .064189   .013364
    n22 AC:  .01207  .03501  1.1165e-3 8.718e-6
    n23 CR:  .01637  .02917  .03509    .008372
    n23 AC:  .00825  .02126  1.749e-3  0e-9
    n24 CR:  .002680 .004409 5.999e-5  1.350e-4
    n24 AC:  .002465 .005738 2.737e-5  6.158e-5
""")
REFERENCE_MEANS = figures("""
    CC:      .1227  .2891
    n22 CR:  .0633  .1378
    n22 AC:  .01295 .0380
    n23 CR:  .0166  .0300
    n23 AC:  .00897 .0237
    n24 CR:  .00271 .00453
    n24 AC:  .00266 .00642
""")
NOTHING = 1e-11  # a gain below this is rounding error


def limits(terms):
    """Of β0, β1 and α in rows, for each analysis."""
    equations, params = ["y ~ x", "x ~ 1"], dict(SIMPLE)
    for name in "yx":
        equations.append(f"observed({name}) ~ {terms.get(name, 1)}")
        params[f"observed({name})~Intercept"] = 0
    params |= {f"observed({name})~{term}": 1 for name, term in terms.items()}
    plan = mf.plan(equations, params, n=ROWS)
    return plan.bias.add(plan.params, axis=0).loc[list(SIMPLE)[:3], [*CASES.values()]]


def bias():
    found = {
        name: limits(terms).T.to_numpy() for name, (terms, _) in MECHANISMS.items()
    }
    rows = [
        [name, *(", ".join(map(_short, own)) for own in found[name]), claim]
        for name, (_, claim) in MECHANISMS.items()
    ]
    text = [
        "## Bias",
        """Section 5 gives no figures. These are the large-sample limits of β0, β1 and
        the mean α of x, from `mf.plan`, when x ~ N(0, 1) and y ~ N(x, 1): the truth is
        0, 1, 0. Each is seen with log odds 0, except that in (5.2) those of y equal x
        where x is seen, and in (5.3) those of x equal y where y is seen.""",
        table(["Mechanism", *CASES, "The paper, of CC"], rows),
        bullets(
            """The paper does not notice that CR is biased under (5.2), though the gaps
            are at random and CC's β is not biased. Only AC is always right."""
        ),
    ]
    ours = list(found.values())
    return text, [Allowance.rounded("Bias: the limits", ours, REFERENCE_LIMITS)]


def _short(x):
    return f"{x:z.4f}".removesuffix(".0000")


def planned(model, params, sizes, **design):
    patterns = {BLOCKS[block]: size for block, size in sizes.items()}
    return mf.plan(model, params | UNIT_SIGMAS, patterns, known="variances", **design)


def row_information(model, params, blocks, **design):
    """Of one row in each block. Information adds over rows, so no more is needed."""

    def total(sizes):
        return planned(model, params, sizes, **design).information["all"]

    complete = total({"n1": 1})
    return {"n1": complete} | {b: total({"n1": 1, b: 1}) - complete for b in blocks}


def gain(analysis, information, positions):
    """The fall in variance from the analysis before; for CC, the variance itself.

    `information` maps each block to its matrices, over any leading axes.
    """

    def variance(blocks):
        total = sum(own for block, own in information.items() if block in blocks)
        return np.linalg.inv(total)[..., positions, positions]

    if analysis == "CC":
        return variance(["n1"])
    if analysis == "CR":
        return variance(["n1"]) - variance(["n1", *PARTIAL])
    return variance(["n1", *PARTIAL]) - variance(BLOCKS)


def direction(gains, axis):
    steps = np.diff(gains, axis=axis)
    rises, falls = (steps > NOTHING).any(), (steps < -NOTHING).any()
    return [["0", "↘"], ["↗", "NM"]][int(rises)][int(falls)]


def directions():
    gains = {}
    for first, second, between in SLOPES:
        params = {"y~x1": first, "y~x2": second, "x2~x1": between}
        params |= {f"{name}~Intercept": 1 for name in BLOCKS["n1"]}
        one = row_information(TWO_COVARIATES, params, [*PARTIAL, "n3"])
        positions = one["n1"].index.get_indexer(["y~x1", "y~x2"])
        for block, analysis in itertools.product(PARTIAL, ("CR", "AC")):
            sizes = {"n1": SIZES[:, None], block: SIZES, "n3": 100}
            information = {
                b: np.multiply.outer(n, one[b].values) for b, n in sizes.items()
            }
            own = gain(analysis, information, positions)
            gains.setdefault((block, analysis), []).append(own)
    rows = []
    for block in PARTIAL:
        printed = iter(PRINTED_DIRECTIONS.loc[block])
        cells = []
        for analysis, term in itertools.product(("CR", "AC"), range(2)):
            own = np.array(gains[block, analysis])[..., term]
            pairs = [(direction(own, axis), next(printed)) for axis in (1, 2)]
            cells.append(", ".join(a if a == b else f"**{a}** ({b})" for a, b in pairs))
        rows.append([block, *cells])
    return [
        "## Table 2: how the gains move",
        f"""For `y ~ x1 + x2` with known variances. Each cell has the gain's direction
        as n1 grows, and then as the row's block does; NM is not monotone. The printed
        entry is in brackets where it differs. Ours are read from `mf.plan`'s
        information, with both counts from {SIZES[0]:.0f} to {SIZES[-1]:,.0f}, n3 = 100,
        and (β1, β2, α22) at {", ".join(map(str, SLOPES))}.""",
        table(["Block", "CR, β1", "CR, β2", "AC, β1", "AC, β2"], rows),
        bullets(
            """CR's gain is a sum of terms in 1/n1 − 1/(n1 + λn), where n is the block's
            count and λ ≥ 0, so it always falls with n1 and rises with n.""",
            """For n22, AC's gain in β1 falls with n1, as the paper's own Remark 5
            says.""",
        ),
    ], []


def setting(label):
    """The analysis, β3 and counts of a row of Table 3."""
    words = label.split(",")[0].split()
    sizes = counts(PARTIAL[0] if label == "CC" else words[0])
    if label.endswith(FEWER):
        sizes["n43"] = 20
    return words[-1], 2 if label.endswith(WEAKER) else LINEAR_TRUTH["y~x2"], sizes


def exact(label, **changes):
    analysis, slope, sizes = setting(label)
    params = LINEAR_TRUTH | {"y~x2": slope} | changes
    plan = planned(LINEAR, params, sizes, **uniform_z(2))
    own = plan.variance if analysis == "CC" else plan.gains
    return own.loc[list(LINEAR_TERMS.values()), CASES[analysis]].to_numpy()


@functools.cache
def information_in_z(slope):
    """A row's information is quadratic in z: each block's three matrices, and names."""
    designs = np.array([[0, 1], [-1, 1], [0, 2]], dtype=float)
    params, blocks = LINEAR_TRUTH | {"y~x2": slope}, list(BLOCKS)[1:]
    found = [
        row_information(LINEAR, params, blocks, design=pd.DataFrame({"z": z}))
        for z in designs
    ]
    solver = np.linalg.inv(powers(designs) / designs.shape[1])
    matrices = {b: np.tensordot(solver, [own[b] for own in found], 1) for b in BLOCKS}
    return matrices, found[0]["n1"].index


def powers(z):
    return np.stack([np.full(len(z), z.shape[1]), z.sum(1), np.vecdot(z, z)], axis=1)


def given_z(label, z):
    """That row of Table 3 for each row of `z`, which the blocks share out in turn."""
    analysis, slope, sizes = setting(label)
    matrices, names = information_in_z(slope)
    parts = np.split(z, np.cumsum(list(sizes.values())), axis=1)
    information = {
        block: np.tensordot(powers(part), matrices[block], 1)
        for block, part in zip(sizes, parts, strict=False)
    }
    return gain(analysis, information, names.get_indexer(LINEAR_TERMS.values()))


def variances(seed):
    z = np.random.default_rng(seed).random((DRAWS, ROWS))
    labels, printed = PRINTED_VARIANCES.index, PRINTED_VARIANCES.astype(float)
    fixed = pd.DataFrame(map(exact, labels), labels)
    means = pd.DataFrame([given_z(label, z).mean(axis=0) for label in labels], labels)

    def cell(label, k):
        ours = [fixed.loc[label, k], means.loc[label, k]][: 2 if k < 2 else 1]
        shown = " / ".join(f"{1000 * x:#.4g}" if x else "0" for x in ours)
        return f"{shown} ({1000 * printed.loc[label, k]:.4g})"

    def apart(rows, columns):
        ratios = (printed.loc[rows, columns] / means.loc[rows, columns]).to_numpy()
        return ratios.ravel()

    unmoved = max(
        np.abs(exact(label, **{term: value}) - fixed.loc[label]).max()
        for block, term, value in (("n22", "y~x2", 2.5), ("n23", "y~x1", 1.5))
        for label in (f"{block} CR", f"{block} AC")
    )
    n22, n23 = ([k for k in labels if k.startswith(block)] for block in PARTIAL[:2])
    text = [
        "## Table 3: variances at the true values",
        f"""Simulation I is `y ~ z + x1 + x2` with z uniform and complete, and all three
        error variances known. Its {ROWS} rows are n1 = 50, n3 = n42 = 100, n43 = 50,
        and 200 in the block named. The covariates' coefficients are not printed: we
        recovered 2 for x1 in x2's equation and 1 for the rest.""",
        f"""Cells are CC's variance or a gain, times 1,000, from `mf.plan`. For β0 and
        β1 they are exact for a uniform z / the mean over {DRAWS:,} draws of z (seed
        {seed}), which is what the paper shows. β2 and β3 do not depend on z.""",
        table(
            ["", *LINEAR_TERMS],
            ([label, *(cell(label, k) for k in range(4))] for label in labels),
        ),
        bullets(
            f"""For n22, the printed gains in β0 and β1 are
            {span(apart(n22, [0, 1]), ".2f")} times ours. We know of no coefficients
            that give them.""",
            f"""For n24 the printed gains are wrong. CR's in β2 is
            {apart(["n24 CR"], [2])[0]:.0f} times ours, and contradicts the paper's own
            Result 4.5, Remark 4 and Table 4.""",
            f"""Two printed blocks change β3 under n22, and β2 under n23, and repeat
            their figures. Ours {"do not move" if unmoved < NOTHING else "move"}.""",
        ),
    ]
    sound = apart(["CC", *n23], [0, 1, 2]), apart(["CC", "n23 CR"], [3])
    rows = REFERENCE_EXACT.index
    return text, [
        Allowance.rounded("Table 3: exact values", fixed.loc[rows], REFERENCE_EXACT),
        Allowance.relative(
            "Table 3: means over z", means.loc[rows, [0, 1]], REFERENCE_MEANS, 1
        ),
        Allowance.relative("Table 3: CC and n23, printed", np.hstack(sound), 1, 1),
        Allowance.relative(
            "Table 3: β2, β3 in n22, printed", apart(n22, [2, 3]), 1, 0.05
        ),
    ]
