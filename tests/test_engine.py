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
    "beta x": ("y ~ share + z", "share", {"family": {"share": "beta"}}),
    "count x": ("y ~ count + z", "count", {"family": {"count": "negbin"}}),
    "trials x": (["y ~ wins", "trials(wins, tries) ~ z"], "wins", {}),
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
