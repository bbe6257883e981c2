"""Each family: its density, derivatives and draws, and its fit to complete data."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import make_table
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import missfit as mf
from missfit import families
from missfit.data.table import Table
from missfit.families.scores import score_map
from missfit.numerics.lookup import Polyline
from missfit.numerics.special import trigamma

LINKS = ("logit", "probit", "cloglog")
FAMILIES = [
    (families.Normal(), "y"),
    (families.Normal("tries"), "y"),
    (families.Lognormal(), "positive"),
    (families.Gamma(), "positive"),
    (families.StudentT(), "heavy"),
    (families.StudentT(4), "heavy"),
    (families.Poisson(), "count"),
    (families.NegativeBinomial(), "count"),
    (families.Multinomial(), "g"),
    (families.Flexible(), "skewed"),
    (families.Flexible(0.6), "skewed"),
    (families.Flexible(-0.4), "grade"),
    (families.Flexible(0.3), "floored"),
    *((families.Beta(link), "share") for link in LINKS),
    *((families.Binomial(link), "event") for link in LINKS),
    *((families.Binomial(link, "tries"), "wins") for link in LINKS),
    *((families.Ordinal(link), "grade") for link in LINKS),
]
every_family = pytest.mark.parametrize(("family", "name"), FAMILIES, ids=str)


def with_floor(table):
    return table.assign(floored=np.maximum(table.skewed - 0.8, 0))


@every_family
@pytest.mark.usefixtures("kernels")
def test_derivatives_match_differences(table, family, name):
    column = Table(with_floor(table)).column(name)
    known = 1.0 * table.tries.to_numpy() if family.known_column else None
    family = family.bind(column, None)
    response = family.prepare(column.values, known)
    count = len(family.mean_labels) + len(family.shapes)
    eta = list(np.random.default_rng(0).normal(0.3, 0.5, (count, len(table))))
    cuts = np.linspace(-1.5, 1.5, family.n_cuts)
    eta += [design.dot(cuts) for design in family.cut_designs(response)]
    found = family.derivatives(response, eta, 2)

    for j in range(len(eta)):
        up, down = (
            family.derivatives(
                response, [e + h * (k == j) for k, e in enumerate(eta)], 1
            )
            for h in (1e-6, -1e-6)
        )
        slope = (up.value - down.value) / 2e-6
        np.testing.assert_allclose(found.first[j], slope, rtol=1e-5, atol=1e-6)
        for k in range(len(eta)):
            bend = (up.first[k] - down.first[k]) / 2e-6
            np.testing.assert_allclose(found.pair(j, k) + 0 * bend, bend, 1e-5, 1e-6)


@every_family
def test_a_refit_of_simulated_data_recovers_the_fit(family, name):
    fit = mf.fit(f"{name} ~ x", with_floor(make_table(4_000)), family=family)
    drawn = fit.simulate(seed=1)
    again = mf.fit(f"{name} ~ x", drawn, family=family)

    assert ((again.params - fit.params) / again.bse).abs().max() < 4
    if name != "g":
        mean = drawn[name] / (drawn.tries if name == "wins" else 1)
        assert abs(fit.mean().params.iloc[0] - mean.mean()) < 4 * mean.sem()


def glm(family):
    return lambda formula, data: smf.glm(formula, data, family=family).fit(
        method="newton"
    )


@pytest.mark.parametrize(
    ("name", "family", "peer"),
    [
        ("event", "binomial", glm(sm.families.Binomial())),
        (
            "event",
            "binomial:probit",
            glm(sm.families.Binomial(sm.families.links.Probit())),
        ),
        (
            "event",
            "binomial:cloglog",
            glm(sm.families.Binomial(sm.families.links.CLogLog())),
        ),
        ("count", "poisson", glm(sm.families.Poisson())),
        (
            "count",
            "negbin",
            lambda f, d: smf.negativebinomial(f, d).fit(disp=0, gtol=1e-9, maxiter=500),
        ),
        (
            "share",
            "beta",
            lambda f, d: BetaModel.from_formula(f, d).fit(disp=0, gtol=1e-9),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
def test_complete_data_give_the_usual_fit(table, name, family, peer):
    formula = f"{name} ~ x + g + x:b"
    fit, usual = mf.fit(formula, table, family=family), peer(formula, table)
    terms = fit.params.index

    assert fit.llf == pytest.approx(usual.llf, abs=1e-6)
    np.testing.assert_allclose(fit.params, usual.params[terms], atol=1e-5)
    np.testing.assert_allclose(fit.bse, usual.bse[terms], rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "peer"),
    [
        ("y ~ x * g + I(z**2)", None, lambda f, d: smf.ols(f, d)),
        ("y ~ 0 + g + x", None, lambda f, d: smf.ols(f, d)),
        ("y ~ g:x", None, lambda f, d: smf.ols(f, d)),
        (
            "y ~ x",
            families.Normal("tries"),
            lambda f, d: smf.wls(f, d, weights=d.tries),
        ),
        ("positive ~ x", "lognormal", lambda f, d: smf.ols("np.log(positive) ~ x", d)),
        ("log(positive) ~ x", None, lambda f, d: smf.ols("np." + f, d)),
    ],
)
def test_complete_data_give_the_least_squares_table(table, formula, family, peer):
    fit, usual = mf.fit(formula, table, family=family), peer(formula, table).fit()
    usual_table = np.column_stack(
        [usual.params, usual.bse, usual.pvalues, usual.conf_int()]
    )
    found = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int()])

    by_estimate = [own[own[:, 0].argsort()] for own in (found, usual_table)]
    np.testing.assert_allclose(*by_estimate, rtol=1e-7)
    assert (fit.fmi == 0).all()


def test_trials_and_offsets_match_statsmodels(table):
    design = sm.add_constant(table.x)
    pairs = np.column_stack([table.wins, table.tries - table.wins])
    usual = sm.GLM(pairs, design, sm.families.Binomial()).fit()
    fit = mf.fit("trials(wins, tries) ~ x", table)
    np.testing.assert_allclose([*fit.params, fit.llf], [*usual.params, usual.llf], 1e-7)

    usual = sm.GLM(
        table["count"], design, sm.families.Poisson(), offset=np.log(table.tries)
    ).fit(method="newton")
    fit = mf.fit("count ~ x + offset(log(tries))", table, family="poisson")
    np.testing.assert_allclose(
        [*fit.params, *fit.bse], [*usual.params, *usual.bse], 1e-5
    )


def test_multinomial_and_flexible_match_statsmodels(table):
    usual = sm.MNLogit(table.g, sm.add_constant(table.z)).fit(disp=0)
    fit = mf.fit("g ~ z", table)
    assert list(fit.params.index[:2]) == ["g[b]~Intercept", "g[b]~z"]
    np.testing.assert_allclose(fit.params, usual.params.T.to_numpy().ravel(), 1e-6)
    np.testing.assert_allclose(fit.bse, usual.bse.T.to_numpy().ravel(), 1e-5)

    usual = OrderedModel(table.grade, table[["x"]], distr="probit").fit(
        method="newton", disp=0
    )
    fit = mf.fit("grade ~ x", table, family="flexible")
    np.testing.assert_allclose(
        [fit.params.x, fit.llf], [usual.params.x, usual.llf], 1e-6
    )


@pytest.mark.parametrize(
    ("model", "family", "density"),
    [
        (
            "positive ~ x",
            "gamma",
            lambda p, d: stats.gamma.logpdf(
                d.positive, p[2], 0, np.exp(p[0] + p[1] * d.x) / p[2]
            ),
        ),
        (
            "heavy ~ x",
            "student_t",
            lambda p, d: stats.t.logpdf(d.heavy, p[3], p[0] + p[1] * d.x, p[2]),
        ),
        (
            ["y ~ x", "phi(y) ~ z"],
            "normal",
            lambda p, d: stats.norm.logpdf(
                d.y, p[0] + p[1] * d.x, np.exp(-(p[2] + p[3] * d.z) / 2)
            ),
        ),
    ],
)
def test_the_fit_maximises_scipys_density(table, model, family, density):
    fit = mf.fit(model, table, family=family)
    found = fit.joint.params.to_numpy()
    best = optimize.minimize(lambda p: -density(p, table).sum(), found + 0.05)

    assert fit.llf == pytest.approx(-best.fun, abs=1e-6)
    assert np.abs((found - best.x) / fit.joint.bse).max() < 1e-3


def test_a_beta_on_other_bounds_is_the_same_fit(table):
    plain = mf.fit("share ~ x", table, family="beta")
    wide = table.assign(share=10 + 90 * table.share)
    fit = mf.fit("share ~ x", wide, family=families.Beta(bounds=(10, 100)))

    np.testing.assert_allclose(fit.params, plain.params, 1e-7)
    assert fit.llf == pytest.approx(plain.llf - len(table) * np.log(90))


def test_a_beta_refuses_its_bounds_unless_told_to_squeeze(table):
    table.loc[4, "share"] = 0
    with pytest.raises(mf.DataError, match=r"'share' is 0 in row 5.*squeeze"):
        mf.fit("share ~ x", table, family="beta")
    fit = mf.fit("share ~ x", table, family=families.Beta(boundary="squeeze"))
    by_hand = table.assign(share=(table.share * 299 + 0.5) / 300)

    np.testing.assert_allclose(
        fit.params, mf.fit("share ~ x", by_hand, family="beta").params
    )


def test_the_score_map_follows_data_that_have_a_hole():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(4_000) < 0.5, 0, 2 + rng.lognormal(0, 0.5, 4_000))
    quantiles = score_map(x, None).value_and_slope(
        stats.norm.ppf((np.arange(4_000) + 0.5) / 4_000)
    )[0]

    assert np.abs(quantiles - np.sort(x)).mean() < 0.02 * x.std()


def test_a_polyline_equals_interpolation():
    rng = np.random.default_rng(0)
    x, y, at = (
        np.sort(rng.lognormal(size=400)),
        rng.random(400),
        rng.standard_cauchy(9_000),
    )

    np.testing.assert_allclose(
        Polyline(x, y, 1, 1)(at), np.interp(at, x, y), atol=1e-10
    )


def test_trigamma_matches_scipy():
    x = np.geomspace(1e-3, 1e6, 200)
    np.testing.assert_allclose(trigamma(x), special.polygamma(1, x), rtol=1e-11)


def test_few_values_keep_a_tail_only_if_they_thin_out():
    counts, rating = (
        np.repeat(np.arange(7.0), [200, 90, 40, 15, 6, 2, last]) for last in (1, 30)
    )

    assert score_map(counts, None).values.max() > 10
    assert score_map(rating, None).is_discrete
