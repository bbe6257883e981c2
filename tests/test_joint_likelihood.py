"""Joint log-likelihoods against integrals written out here, and their derivatives."""

import itertools

import numpy as np
import pandas as pd
import pytest
from brute import check_maximum, line, linear
from conftest import with_gaps
from joint_tools import (
    HECKMAN,
    RHO,
    check_derivatives,
    composition,
    covariates,
    density,
    heckman,
    hermite,
    limits,
    mixed_density,
    says,
    selected,
    shared,
)
from scipy import special, stats
from scipy.special import expit, ndtr

import missfit as mf
from missfit import families

SELECTION = {
    "y~Intercept": 0.9,
    "y~x": 0.7,
    "sigma(y)": 1.4,
    "observed(y)~Intercept": 0.3,
    "observed(y)~x": 0.4,
    "observed(y)~w": 0.9,
    RHO: 0.55,
}


def check_at(params, chances, model, table, **options):
    """Held at `params`, the model has these rows' chances, and true derivatives."""
    fit = mf.fit(model, table, fixed=params, **options)

    assert fit.nobs == len(table)
    assert fit.llf == pytest.approx(np.log(chances).sum(), abs=1e-4)
    check_derivatives(fit)


def column(table, name):
    return table[name].to_numpy()[:, None]


def selection_density(p, y, x, w):
    gaps = limits(~np.isnan(y), [0], linear(p, "observed(y)", x=x, w=w))
    corr = [[1, p[RHO]], [p[RHO], 1]]
    return mixed_density(y - linear(p, "y", x=x), p["sigma(y)"], [gaps], corr)


def over_normal(values, mean, sigma, given):
    """The density of what is seen: `given(value)`, averaged where the value is not."""
    nodes, weights = hermite(60)
    gap = np.isnan(values)
    own = np.where(gap, 1, density((values - mean) / sigma) / sigma)
    return (own * given(np.where(gap, mean + sigma * nodes, values))) @ weights


def ordinal(codes, cuts, eta):
    low, high = limits(codes, cuts, eta)
    return expit(high) - expit(low)


def test_heckmans_model_integrates_over_a_normal_covariate():
    table = with_gaps(selected(100), "x")
    y, x, w = (column(table, name) for name in "yxw")

    def chances(p):
        return over_normal(
            x,
            linear(p, "x", w=w),
            p["sigma(x)"],
            lambda x: selection_density(p, y, x, w),
        )

    p = SELECTION | {"x~Intercept": 0.1, "x~w": 0.2, "sigma(x)": 1.1}
    check_at(p, chances(p), HECKMAN, table, correlated=True, covariates="normal")
    fit = heckman(table, covariates="normal")
    check_maximum(fit, lambda p: np.log(chances(p)).sum(), 1e-4)


def test_heckmans_model_integrates_over_an_incomplete_instrument():
    table = with_gaps(selected(80), "w")
    y, x, w = (column(table, name) for name in "yxw")
    p = SELECTION | {"w~Intercept": 0.1, "w~x": 0.2, "sigma(w)": 1.1}
    chances = over_normal(
        w, linear(p, "w", x=x), 1.1, lambda w: selection_density(p, y, x, w)
    )

    check_at(p, chances, HECKMAN, table, correlated=True, covariates="normal")


def test_a_correlated_model_sums_over_a_categorical_covariate():
    table = selected(90).assign(g=np.tile(list("abc"), 30))
    table = with_gaps(table, "g", "z")
    corr = np.array([[1, 0.4, 0.55], [0.4, 1, -0.2], [0.55, -0.2, 1]])
    p = SELECTION | {"y~g[T.b]": 0.5, "y~g[T.c]": -0.6, "z~g[T.b]": -0.3}
    p |= {"z~g[T.c]": 0.4, "cut(z,1)": -0.4, "cut(z,2)": 0.7}
    p |= {"corr(y,z)": 0.4, "corr(z,observed(y))": -0.2}
    for level, own in {"b": (0.2, 0.3, -0.1), "c": (-0.3, 0.1, 0.4)}.items():
        p |= {
            f"g[{level}]~{n}": v
            for n, v in zip(["Intercept", "x", "w"], own, strict=True)
        }
    odds = [np.exp(linear(p, f"g[{k}]", x=table.x, w=table.w)) for k in "bc"]
    gaps = limits(table.y.notna(), [0], linear(p, "observed(y)", x=table.x, w=table.w))
    chances = 0
    for level, own in zip("abc", [1, *odds], strict=True):
        residual = table.y - linear(p, "y", x=table.x) - p.get(f"y~g[T.{level}]", 0)
        grade = limits(table.z, [-0.4, 0.7], p.get(f"z~g[T.{level}]", 0))
        share = (table.g.isna() | (table.g == level)) * own / (1 + sum(odds))
        chances += share * mixed_density(residual, 1.4, [grade, gaps], corr)

    model = ["y ~ x + g", "z ~ g", HECKMAN[1]]
    check_at(p, chances, model, table, correlated=True, family={"z": "ordinal"})


def in_cells(values, labels):
    """Each parameter in each cell, moved by a different amount in each."""
    return {
        f"{name}@{label}": value * (1 - 0.25 * k)
        for name, value in values.items()
        for k, label in enumerate(labels)
    }


def of_cell(p, label):
    return {
        n.partition("@")[0]: x
        for n, x in p.items()
        if n.partition("@")[2] in ("", label)
    }


COMMON = {name: SELECTION[name] for name in ("sigma(y)", RHO)}
SLOPES = {name: value for name, value in SELECTION.items() if "~" in name}


@pytest.mark.parametrize("cells", [["c"], ["c", "d"]])
def test_a_row_whose_cell_is_missing_sums_over_the_cells_that_it_allows(cells):
    rng, levels = np.random.default_rng(3), {"c": "ns", "d": "uv"}
    table = selected(160).assign(**{n: rng.choice(list(levels[n]), 160) for n in cells})
    table = with_gaps(table, *cells, share=0.3)
    every = list(itertools.product(*(levels[n] for n in cells)))
    labels = [",".join(cell) for cell in every]
    shares = np.arange(2, 2 + len(every)) / np.arange(2, 2 + len(every)).sum()
    p = COMMON | in_cells(SLOPES, labels)
    p |= {f"pi@{label}": share for label, share in zip(labels, shares, strict=True)}

    def chances(p):
        return sum(
            (table[cells].isna() | (table[cells] == list(cell))).all(axis=1)
            * p[f"pi@{label}"]
            * selection_density(of_cell(p, label), table.y, table.x, table.w)
            for cell, label in zip(every, labels, strict=True)
        )

    check_at(p, chances(p), HECKMAN, table, correlated=True, cells=cells)
    if len(cells) == 1:
        check_maximum(heckman(table, cells=cells), lambda p: np.log(chances(p)).sum())


def test_the_chance_of_a_missing_cell_may_have_predictors():
    table = with_gaps(selected(100).assign(c=np.tile(["n", "s"], 50)), "c")
    p = COMMON | in_cells(SLOPES, "ns") | {"c~Intercept": 0.3, "c~x": -0.8}
    south = expit(0.3 - 0.8 * table.x)
    chances = sum(
        (table.c.isna() | (table.c == label))
        * share
        * selection_density(of_cell(p, label), table.y, table.x, table.w)
        for label, share in {"n": 1 - south, "s": south}.items()
    )

    check_at(p, chances, [*HECKMAN, "c ~ x"], table, correlated=True, cells="c")


def test_spreads_correlations_and_cut_points_may_differ_by_cell():
    table = with_gaps(selected(100).assign(c=np.tile(["n", "s"], 50)), "c", "z")
    own = SELECTION | {"z~x": 0.5, "cut(z,1)": -0.4, "cut(z,2)": 0.7}
    del own["y~x"]
    p = in_cells(own, "ns") | {"corr(y,z)": 0.4, "corr(z,observed(y))": 0.1}
    p |= {"y~x": 0.7, "pi@n": 0.4}
    chances = 0
    for label, share in {"n": 0.4, "s": 0.6}.items():
        q, x = of_cell(p, label), table.x
        corr = [[1, 0.4, q[RHO]], [0.4, 1, 0.1], [q[RHO], 0.1, 1]]
        ranges = [
            limits(table.z, [q["cut(z,1)"], q["cut(z,2)"]], q["z~x"] * x),
            limits(table.y.notna(), [0], linear(q, "observed(y)", x=x, w=table.w)),
        ]
        found = mixed_density(
            table.y - linear(q, "y", x=x), q["sigma(y)"], ranges, corr
        )
        chances += share * (table.c.isna() | (table.c == label)) * found

    check_at(
        p,
        chances,
        ["y ~ common(x)", "z ~ x", HECKMAN[1]],
        table,
        family={"z": "ordinal"},
        correlated=True,
        cells="c",
        per_cell=["sigma(y)", RHO, "cut(z)"],
    )


@pytest.mark.parametrize("size", [4, 5, 6])
def test_many_ordinals_match_a_one_factor_integral_within_the_error_reported(size):
    names, loadings = list("abcdef"[:size]), np.linspace(0.8, -0.5, size)
    table, rest = covariates(50, "x u " + " ".join(names)), np.sqrt(1 - loadings**2)
    stars = (
        0.4 * column(table, "x") + column(table, "u") * loadings + table[names] * rest
    )
    table[names] = np.digitize(stars, [-0.5, 0.5])
    table = with_gaps(table, "a", "b", share=0.1)
    p, (nodes, chances) = {}, hermite(80)
    for name, loading, sd in zip(names, loadings, rest, strict=True):
        p |= {f"{name}~x": 0.4, f"cut({name},1)": -0.5, f"cut({name},2)": 0.5}
        eta = 0.4 * column(table, "x") + loading * nodes
        low, high = limits(column(table, name), [-0.5, 0.5], eta)
        chances = chances * (ndtr(high / sd) - ndtr(low / sd))
    for i, j in itertools.combinations(range(size), 2):
        p[f"corr({names[i]},{names[j]})"] = loadings[i] * loadings[j]
    fit = mf.fit(
        [f"{name} ~ x" for name in names],
        table,
        family=dict.fromkeys(names, "ordinal"),
        correlated=True,
        fixed=p,
    )
    error = abs(fit.llf - np.log(chances.sum(axis=1)).sum())

    assert says(fit, "Sobol") == (size > 4)
    if size > 4:
        (note,) = (note for note in fit.notes if "Sobol" in note)
        assert error < min(0.02, 4 * float(note.rstrip(".").split()[-1]))
    else:
        assert error < 1e-5
    check_derivatives(fit)


def beta_mean(function, a, b):
    """E f(Y) by the tanh-sinh rule, which shapes below 1 do not trouble."""
    t = np.linspace(-8, 8, 193)
    s = np.pi * np.sinh(t)
    a, b = a[..., None], b[..., None]
    logs = a * special.log_expit(s) + b * special.log_expit(-s) - special.betaln(a, b)
    weights = np.exp(logs) * np.pi * np.cosh(t) * (t[1] - t[0])
    return (weights * function(expit(s))).sum(axis=-1)


BOUNDED = {
    "y~Intercept": -0.2,
    "y~x": 0.7,
    "phi(y)": 6,
    "z~h": 0.9,
    "cut(z,1)": -0.7,
    "cut(z,2)": 0.9,
    "missing(y)~Intercept": -1.5,
    "missing(y)~y": 2.5,
    "missing(y)~v": 0.4,
}
KINDS = {"y": "beta", "z": "ordinal"}


def bounded_chances(p, table, on_y, on_z, on_gap=0.0):
    """`on_*` multiply a standard normal variable in each equation."""
    u, weights = line(-8, 8, 160)
    y, x, h, v, z = (column(table, name) for name in "yxhvz")
    eta = linear(p, "y", x=x) + on_y * u
    a, b = p["phi(y)"] * expit(eta), p["phi(y)"] * expit(-eta)
    base, slope = linear(p, "missing(y)", v=v) + on_gap * u, p["missing(y)~y"]
    own, gap = stats.beta.pdf(y, a, b) * expit(-base - slope * y), table.y.isna()
    own[gap] = beta_mean(
        lambda y: expit(base[gap, :, None] + slope * y), a[gap], b[gap]
    )
    grade = ordinal(z, [p["cut(z,1)"], p["cut(z,2)"]], p["z~h"] * h + on_z * u)
    return (own * grade * density(u)) @ weights


def test_a_beta_with_shapes_below_one_may_share_its_latent_with_its_hazard():
    table = with_gaps(shared(60), "z")
    p = BOUNDED | {"phi(y)": 0.9, "sigma(b)": 0.6, "missing(y)~b": -0.8}
    model = ["y ~ x + offset(b)", "z ~ h + offset(-b)", "missing(y) ~ y + v + b"]
    chances = bounded_chances(p, table, 0.6, -0.6, -0.48)

    check_at(p, chances, model, table, family=KINDS, latent="b")


@pytest.mark.parametrize(
    ("term", "own", "on_y", "on_z"),
    [
        ("offset(b)", {"sigma(b)": 0.6, "z~b": -1.5}, 0.6, -0.9),
        ("b", {"y~b": 0.8, "z~b": 1.2}, 0.8, 1.2),
    ],
)
def test_a_free_loading_multiplies_the_latent_variable(term, own, on_y, on_z):
    table, p = with_gaps(shared(60), "z"), BOUNDED | own
    model = [f"y ~ x + {term}", "z ~ h + b", "missing(y) ~ y + v"]

    check_at(
        p, bounded_chances(p, table, on_y, on_z), model, table, family=KINDS, latent="b"
    )


def test_a_wider_support_divides_each_seen_density_by_its_width():
    table, p = shared(60), BOUNDED | {"sigma(b)": 0.6}
    chances = bounded_chances(p, table, 0.6, 0.6) / np.where(table.y.isna(), 1, 40)
    p |= {"missing(y)~y": 2.5 / 40, "missing(y)~Intercept": -1.5 + 2.5 * 10 / 40}

    check_at(
        p,
        chances,
        ["y ~ x + offset(b)", "z ~ h + offset(b)", "missing(y) ~ y + v"],
        table.assign(y=40 * table.y - 10),
        family=KINDS | {"y": families.Beta(bounds=(-10, 30))},
        latent="b",
    )


@pytest.mark.parametrize("policy", ["censor", "inflate", "squeeze"])
def test_each_policy_for_exact_zeros_and_ones_has_its_stated_likelihood(policy):
    table = shared(60).assign(y=lambda t: t.full)
    table.loc[:3, "y"], table.loc[4:6, "y"] = 0, 1
    u, weights = line(-8, 8, 200)
    y, x, h, z = (column(table, name) for name in "yxhz")
    p = {n: x for n, x in BOUNDED.items() if "missing" not in n} | {"sigma(b)": 0.6}
    mean = expit(linear(p, "y", x=x) + 0.6 * u)
    beta = stats.beta(6 * mean, 6 * (1 - mean))
    inside = beta.pdf(np.where(y % 1 == 0, 0.5, y))
    if policy == "censor":
        own = np.select([y == 0, y == 1], [beta.cdf(0.01), beta.sf(0.99)], inside)
    elif policy == "inflate":
        p |= {"zero(y)": 0.2, "one(y)": 0.1}
        own = np.select([y == 0, y == 1], [0.2, 0.1], inside) / 1.3
    else:
        own = beta.pdf((y * 59 + 0.5) / 60) * 59 / 60  # a density of y as recorded
    chances = (own * ordinal(z, [-0.7, 0.9], 0.9 * h + 0.6 * u) * density(u)) @ weights
    family = families.Beta(
        boundary=policy, resolution=0.01 if policy == "censor" else None
    )
    model = ["y ~ x + offset(b)", "z ~ h + offset(b)"]

    check_at(p, chances, model, table, family=KINDS | {"y": family}, latent="b")


def test_missing_parts_with_hazards_and_a_latent_match_stick_breaking():
    table = composition(40).assign(z=np.arange(40) % 3)
    table = with_gaps(table, "p", "q", share=0.35)
    gaps = table[["p", "q"]].isna()
    table["r"] = table.r.mask(gaps.any(axis=1) & (table.index % 4 > 0))
    p = {"p~Intercept": 0.2, "p~x": 0.5, "q~Intercept": -0.3, "q~v": 0.4}
    p |= {
        "phi(p+q+r)": 4,
        "sigma(b)": 0.5,
        "z~x": 0.3,
        "cut(z,1)": -0.6,
        "cut(z,2)": 0.8,
    }
    p |= {"missing(p)~Intercept": -1, "missing(p)~p": 2}
    p |= {"missing(q)~Intercept": 0.2, "missing(q)~q": -3}
    u, weights = hermite(30)
    lose = {"p": lambda y: expit(-1 + 2 * y), "q": lambda y: expit(0.2 - 3 * y)}

    def chance(row):
        odds = np.exp(
            [0.2 + 0.5 * row.x + 0.5 * u, -0.3 + 0.4 * row.v + 0.5 * u, 0 * u]
        )
        a = dict(zip("pqr", 4 * odds / odds.sum(axis=0), strict=True))
        seen = [k for k in "pqr" if not np.isnan(row[k])]
        lost = [k for k in "pqr" if k not in seen]
        rest = 1 - row[seen].sum()
        pairs = [(row[k], a[k]) for k in seen]
        pairs += [(rest, sum(a[k] for k in lost))] if lost else []
        own = special.gamma(4) * np.prod(
            [y ** (s - 1) / special.gamma(s) for y, s in pairs], axis=0
        )
        own *= np.prod([1 - lose[k](row[k]) for k in seen if k != "r"])
        if len(lost) == 1:
            own *= lose[lost[0]](rest)
        elif lost == ["p", "q"]:
            own *= beta_mean(
                lambda s: lose["p"](rest * s) * lose["q"](rest * (1 - s)),
                a["p"],
                a["q"],
            )
        elif len(lost) == 2:
            own *= beta_mean(lambda s: lose[lost[0]](rest * s), a[lost[0]], a["r"])
        elif lost:

            def given(s):
                later = beta_mean(
                    lambda t: lose["q"](np.outer(1 - s, t)),
                    a["q"][:, None],
                    a["r"][:, None],
                )
                return lose["p"](s) * later

            own *= beta_mean(given, a["p"], a["q"] + a["r"])
        return own * ordinal(row.z, [-0.6, 0.8], 0.3 * row.x - 0.5 * u) @ weights

    assert len(table[["p", "q", "r"]].isna().drop_duplicates()) == 7
    model = [
        "p + q + r ~ x + offset(b)",
        "part(q) ~ v + offset(b)",
        "z ~ x + offset(-b)",
        "missing(p) ~ p",
        "missing(q) ~ q",
    ]
    check_at(
        p,
        table.apply(chance, axis=1),
        model,
        table,
        family={"z": "ordinal"},
        latent="b",
    )


def test_a_dirichlet_in_percent_integrates_over_a_normal_covariate():
    table = with_gaps(composition(60), "x")
    parts = table[["p", "q", "r"]].to_numpy().T[..., None]
    p = {"p~Intercept": 0.2, "p~x": 0.5, "q~Intercept": -0.3, "q~x": -0.4}
    p |= {"phi(p+q+r)": 9, "x~Intercept": 0.1, "sigma(x)": 0.8}

    def given(x):
        a = 9 * special.softmax([0.2 + 0.5 * x, -0.3 - 0.4 * x, 0 * x], axis=0)
        return special.gamma(9) * (parts ** (a - 1) / special.gamma(a)).prod(axis=0)

    chances = over_normal(column(table, "x"), 0.1, 0.8, given) / 100**2
    table[["p", "q", "r"]] *= 100
    family = families.Dirichlet(bounds=(0, 100))

    check_at(p, chances, "p + q + r ~ x", table, family=family, covariates="normal")


def test_ordinals_that_share_a_latent_and_their_coefficients_match_quadrature():
    table, rng = covariates(150, "x u"), np.random.default_rng(1)
    for name in "pqr":
        table[name] = np.digitize(
            table.x + 1.5 * table.u + rng.logistic(size=150), [-1, 1]
        )
    table = with_gaps(table, "q", "r")
    fit = mf.fit(
        [f"{name} ~ x + offset(b)" for name in "pqr"],
        table,
        family=dict.fromkeys("pqr", "ordinal"),
        latent="b",
        equal=[
            [n.format(k) for k in "pqr"] for n in ("{}~x", "cut({},1)", "cut({},2)")
        ],
    )
    u, weights = hermite(80)

    def log_likelihood(p):
        eta = p["p~x"] * column(table, "x") + p["sigma(b)"] * u
        cuts = [p["cut(p,1)"], p["cut(p,2)"]]
        each = [ordinal(column(table, name), cuts, eta) for name in "pqr"]
        return np.log(np.prod(each, axis=0) @ weights).sum()

    check_maximum(fit, log_likelihood, 1e-4)


def test_a_binary_predictor_with_an_instrument_is_a_treatment_effects_model():
    table = selected(200).assign(d=lambda t: 1.0 * t.y.notna())
    table = with_gaps(table.assign(y=table.full + table.d), "y", "d", share=0.1)
    fit = heckman(table, ["y ~ x + d", "d ~ x + w"])

    def log_likelihood(p):
        corr, eta = p["corr(y,d)"], linear(p, "d", x=table.x, w=table.w)
        chances = sum(
            (table.d != 1 - d)
            * mixed_density(
                table.y - linear(p, "y", x=table.x, d=d),
                p["sigma(y)"],
                [limits(d, [0], eta)],
                [[1, corr], [corr, 1]],
            )
            for d in (0, 1)
        )
        return np.log(chances).sum()

    check_maximum(fit, log_likelihood)


@pytest.mark.parametrize("bounds", [(0, 1), (10, 50)])
def test_nodes_keep_the_mass_of_a_beta_that_rounds_onto_its_bounds(bounds):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(300)
    mean = expit(1.5 * x)
    share = np.clip(rng.beta(0.7 * mean, 0.7 * (1 - mean)), 1e-12, 1 - 1e-12)
    y = bounds[0] + (bounds[1] - bounds[0]) * share
    table = pd.DataFrame({"x": x, "y": y}).mask(
        np.outer(rng.random(300) < expit(2 * share - 2), [False, True])
    )
    closed, by_nodes = (
        mf.fit(
            ["y ~ x", "missing(y) ~ y"],
            table,
            family=mf.families.Beta(bounds=bounds),
            control={"general": general},
        )
        for general in (False, True)
    )

    assert by_nodes.llf == pytest.approx(closed.llf, abs=1e-3)
    np.testing.assert_allclose(by_nodes.bse, closed.bse, rtol=1e-3)
