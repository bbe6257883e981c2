"""The factored engine against differences, its own general step, and brute force."""

import numpy as np
import pytest
from conftest import make_table, with_gaps
from scipy import integrate, special, stats

import missfit as mf
from missfit import families
from missfit.likelihood.factored import likelihood

# Between them these reach every step: name -> (model, gaps, options).
MODELS = {
    "normal": ("y ~ x + w + z", "y x w", {}),
    "enumerated": ("event ~ b + g + z", "event b g", {}),
    "collapsed": ("event ~ x + w + z", "event x w", {}),
    "mixed": ("event ~ b * x + g + w", "event b g x w", {}),
    "normal by category": ("y ~ b * x + z", "y b x", {}),
    "product": ("y ~ x * w", "y x w", {}),
    "square": ("event ~ x + I(x**2) + w", "x w", {}),
    "two squares": ("y ~ I(x**2) + I(w**2) + x + w", "x w", {}),
    "spline": ("y ~ cr(x, df=3) - 1 + z", "x", {}),
    "step": ("y ~ I(x > 0.5) + z", "x", {}),
    "multinomial": ("g ~ x + w", "g x w", {}),
    "ordinal": ("grade ~ x + w", "grade x w", {"family": "ordinal"}),
    "negbin": ("count ~ x + w + offset(z)", "x w z", {"family": "negbin"}),
    "t": ("heavy ~ x + z", "heavy x", {"family": "student_t"}),
    "precision": (["y ~ x + w", "phi(y) ~ x"], "y x w", {}),
    "weighted": ("y ~ x + w", "y x w", {"family": families.Normal("tries")}),
    "auxiliary": ("y ~ x", "y x w", {"auxiliary": ["w", "event"]}),
    "flexible": ("event ~ skewed + w", "skewed w", {"family": {"skewed": "flexible"}}),
    "gamma x": ("y ~ log(positive)", "y positive", {"family": {"positive": "gamma"}}),
    "t x": ("y ~ heavy + z", "heavy", {"family": {"heavy": "student_t"}}),
    "beta x": ("y ~ share + z", "share", {"family": {"share": "beta"}}),
    "count x": ("y ~ count + z", "count", {"family": {"count": "negbin"}}),
    "trials x": (["y ~ wins", "trials(wins, tries) ~ z"], "wins", {}),
    "selection": (["y ~ x + w", "missing(y) ~ y"], "y x", {}),
    "sobol": ("y ~ skewed + positive", "skewed positive", {"covariates": "auto"}),
}


def fit_model(name, rows=200, **more):
    model, gaps, options = MODELS[name]
    table = with_gaps(make_table(rows), *gaps.split())
    return mf.fit(
        model, table, **{"covariates": "normal", "cov": "observed"} | options | more
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("kernels")
def test_score_and_louis_information_match_differences(name):
    fit = fit_model(name)
    engine, size = fit._fitted.likelihood, len(fit._fitted.theta)
    theta = fit._fitted.theta + np.random.default_rng(0).normal(0, 0.01, size)
    totals = engine.totals(theta, 2)
    ends = [
        [engine.totals(theta + h * e, 1) for h in (1e-5, -1e-5)] for e in np.eye(size)
    ]

    assert fit.converged
    gradient = [(up.value - down.value) / 2e-5 for up, down in ends]
    np.testing.assert_allclose(totals.gradient, gradient, atol=2e-3)
    information = np.array([(down.gradient - up.gradient) / 2e-5 for up, down in ends])
    scale = np.sqrt(np.outer(*[np.diag(totals.complete)] * 2))
    assert np.abs((totals.information - information) / scale).max() < 1e-4
    units = list(engine.units(theta))
    assert sum(u.values.sum() for u in units) == pytest.approx(totals.value)
    np.testing.assert_allclose(
        sum(u.scores.sum(axis=1) for u in units), totals.gradient, atol=1e-8
    )


def assert_same_fit(fit, other, errors=0.002):
    assert fit.converged
    assert other.converged
    assert fit.llf == pytest.approx(other.llf, abs=max(1e-4, errors**2))
    assert (
        (fit.joint.params - other.joint.params) / fit.joint.bse
    ).abs().max() < errors
    np.testing.assert_allclose(fit.joint.bse, other.joint.bse, rtol=errors)


@pytest.mark.parametrize(
    "name",
    [
        "normal",
        "collapsed",
        "mixed",
        "normal by category",
        "product",
        "multinomial",
        "ordinal",
        "precision",
        "auxiliary",
    ],
)
def test_the_fast_steps_equal_the_general_integrator(name):
    assert_same_fit(fit_model(name), fit_model(name, control={"general": True}))


@pytest.mark.parametrize(
    "name", ["normal", "enumerated", "mixed", "product", "flexible"]
)
def test_both_em_methods_reach_the_same_maximum(name):
    direct = fit_model(name)
    em = fit_model(name, method="em")

    assert_same_fit(direct, em)
    assert (em.trace.groupby("level").llf.diff().dropna() > -1e-6).all()
    # Monte Carlo EM stops within sqrt(0.001) standard errors.
    assert_same_fit(direct, fit_model(name, method="mcem", seed=3), errors=0.04)


def test_monte_carlo_em_is_seeded_and_records_its_seed():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = fit_model("collapsed", method="mcem")
    (note,) = (note for note in first.notes if "seed" in note)
    again = fit_model("collapsed", method="mcem", seed=int(note.split()[5]))

    assert first.params.equals(again.params)
    assert not first.params.equals(fit_model("collapsed", method="mcem", seed=1).params)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.parametrize("slope", [0.5, 8])
def test_the_log_likelihood_equals_brute_force_integration(slope):
    table = make_table(120)
    chance = special.expit(slope * table.x)
    table["event"] = 1.0 * (np.random.default_rng(0).random(120) < chance)
    table = with_gaps(table, "x", "b")
    fit = mf.fit(
        "event ~ x + b + x:b", table, covariates="normal", fixed={"event~x": slope}
    )
    p = fit.joint.params

    def density(x, b, y):
        eta = p["event~Intercept"] + slope * x + (p["event~b"] + p["event~x:b"] * x) * b
        normal = np.exp(
            -(((x - p["x~Intercept"] - p["x~b"] * b) / p["sigma(x)"]) ** 2) / 2
        )
        normal /= p["sigma(x)"] * np.sqrt(2 * np.pi)
        return (
            special.expit((2 * y - 1) * eta)
            * normal
            * special.expit((2 * b - 1) * p["b~Intercept"])
        )

    def row(x, b, y):
        if np.isnan(b):
            return row(x, 0, y) + row(x, 1, y)
        return (
            integrate.quad(density, -12, 12, (b, y), points=[0])[0]
            if np.isnan(x)
            else density(x, b, y)
        )

    expected = np.log(
        [row(*values) for values in table[["x", "b", "event"]].to_numpy()]
    ).sum()
    assert fit.llf == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("kernels")
def test_a_flexible_covariates_likelihood_equals_an_average_over_draws():
    table = with_gaps(make_table(400), "skewed").assign(
        skewed=lambda t: np.maximum(t.skewed, 0.6)
    )
    fit = mf.fit("y ~ skewed", table)
    p, fitted = fit.joint.params, fit._fitted
    equation = fitted.model.equations[1]
    draws = equation.family.draw(
        [np.zeros(400_000)], fitted.theta[equation.cuts], None, np.random.default_rng(0)
    )
    rows = np.flatnonzero(table.skewed.isna())[:10]
    means = p["y~Intercept"] + p["y~skewed"] * draws
    terms = stats.norm.pdf(table.y.to_numpy()[rows, None], means, p["sigma(y)"])

    found = np.exp(next(fitted.likelihood.units(fitted.theta)).values[rows])
    assert equation.family.name == "flexible"
    assert (np.abs(found - terms.mean(axis=1)) < 4 * stats.sem(terms, axis=1)).all()


def test_sobol_points_agree_with_the_closed_form():
    table = with_gaps(make_table(300), "x", "w", "z", "heavy", "skewed", share=0.4)
    model = mf.Model("y ~ x + w + z + heavy + skewed", covariates="normal")
    exact, sampled = (
        mf.fit(model, table),
        mf.fit(model, table, control={"general": True}),
    )

    assert any("Sobol" in note for note in sampled.notes)
    assert ((exact.params - sampled.params) / exact.bse).abs().max() < 0.05


def test_the_saturated_model_gives_the_factored_cell_probabilities(table):
    table = with_gaps(table.assign(h=np.where(table.x > 0, "p", "q")), "g")
    fit = mf.fit(
        "y ~ b + h + g",
        table,
        covariates="saturated",
        fixed={"y~g[T.b]": 0, "y~g[T.c]": 0},
    )
    shares = table.groupby(["b", "h"]).g.value_counts(normalize=True).unstack()
    expected = table.groupby(["b", "h"]).size() @ shares / len(table)

    np.testing.assert_allclose(fit.mean("g").params, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["normal", "mixed", "flexible"])
def test_partitions_threads_and_a_lack_of_memory_change_nothing(monkeypatch, name):
    whole = fit_model(name, cov="robust")
    monkeypatch.setattr(likelihood, "_PARTITION_ROWS", 45)
    monkeypatch.setattr(likelihood, "_KEPT_BYTES", -1e9)

    assert_same_fit(whole, fit_model(name, cov="robust", n_jobs=2))


def drawn_pair(draw, noise, curve=lambda x: x, rows=200):
    rng = np.random.default_rng(0)
    x = 1.0 * draw(rng, rows)
    y = curve(x) + noise * rng.standard_normal(rows)
    # The largest value is hidden too, far beyond those seen.
    hidden = (np.arange(rows) % 3 == 0) | (x == x.max())
    return {"x": np.where(hidden, np.nan, x), "y": y}


@pytest.mark.parametrize(
    ("formula", "family", "data", "grid", "density"),
    [
        (
            "y ~ x",
            "beta",
            drawn_pair(lambda rng, n: rng.beta(0.5, 0.7, n), 0.1),
            special.expit(np.linspace(-36, 36, 20_001)),
            lambda x, a, phi: stats.beta.pdf(
                x, phi * special.expit(a), phi * special.expit(-a)
            ),
        ),
        (
            "y ~ x",
            "poisson",
            drawn_pair(lambda rng, n: rng.poisson(3_000, n), 1),
            np.arange(2_500, 3_500),
            lambda x, a: stats.poisson.pmf(x, np.exp(a)),
        ),
        (
            "y ~ x",
            "lognormal",
            drawn_pair(lambda rng, n: rng.lognormal(0, 1.5, n), 0.3),
            np.exp(np.linspace(-10, 8, 60_001)),
            lambda x, a, sigma: stats.lognorm.pdf(x, sigma, scale=np.exp(a)),
        ),
        (
            "y ~ I(x**2)",
            "normal",
            drawn_pair(lambda rng, n: rng.normal(0.3, 1, n), 0.01, np.square),
            np.linspace(-6, 6, 60_001),
            stats.norm.pdf,
        ),
    ],
    ids=["unbounded density", "large counts", "far peak", "two narrow peaks"],
)
def test_hard_integrands_equal_a_fine_grid(formula, family, data, grid, density):
    fit = mf.fit(formula, data, family={"x": family})
    intercept, slope, sigma, *own = fit.joint.params

    def joint(x, y):
        mean = intercept + slope * x ** (2 if "**" in formula else 1)
        return density(x, *own) * stats.norm.pdf(y, mean, sigma)

    hidden = np.isnan(data["x"])
    integrals = joint(grid, data["y"][hidden, None]) @ np.gradient(grid)
    seen = joint(data["x"][~hidden], data["y"][~hidden])
    assert fit.converged
    assert fit.llf == pytest.approx(
        np.log(integrals).sum() + np.log(seen).sum(), abs=1e-3
    )


def test_a_precision_that_depends_steeply_on_a_gap_converges():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(300)
        data = {"y": x + np.exp(1.5 * x) * rng.standard_normal(300), "x": x}
        x[:100] = np.nan
        fit = mf.fit(["y ~ x", "phi(y) ~ x"], data, covariates="normal").joint

        assert abs(fit.params["phi(y)~x"] + 3) < 4 * fit.bse["phi(y)~x"]


def test_a_close_outcome_does_not_hide_a_skewed_covariate():
    data = drawn_pair(lambda rng, n: rng.lognormal(0, 1, n), 0.5)

    assert "'x' (flexible)" in " ".join(mf.fit("y ~ x", data).notes)


def test_the_nodes_follow_a_hidden_tail_that_moves_the_slope():
    data = drawn_pair(lambda rng, n: rng.lognormal(0, 1.5, n), 1, rows=400)
    data["x"][data["y"] > 6] = np.nan
    fit = mf.fit("y ~ x", data, family={"x": "lognormal"})

    assert fit.converged
    assert abs(fit.params.x - 1) < 3 * fit.bse.x
