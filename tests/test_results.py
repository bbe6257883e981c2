"""What a `Fit` offers beyond its coefficients."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import make_table, with_gaps
from scipy import special, stats

import missfit as mf


def test_the_summary_says_what_was_used_and_assumed(gappy):
    fit = mf.fit("event ~ x + g + z", gappy)
    text = " ".join(str(fit.summary(exponentiate=True)).split())
    seen, whole = gappy.event.notna(), gappy[["x", "g"]].notna().all(axis=1)
    nothing = gappy[["event", "x", "g"]].isna().all(axis=1)
    expected = [
        seen & whole,
        seen & ~whole,
        ~seen & whole,
        ~seen & ~whole & ~nothing,
        nothing,
    ]

    assert list(fit.blocks) == [rows.sum() for rows in expected]
    assert fit.nobs == (~nothing).sum()
    for part in (
        "Odds ratio",
        "FMI",
        "event '1'",
        "g = a",
        "x ~ z + g [normal; automatic]",
        "B4",
    ):
        assert part in text
    assert fit.aic == pytest.approx(2 * len(fit.joint.params) - 2 * fit.llf)
    assert fit.equations["x"].params["z"] == fit.joint.params["x~z"]


def test_a_fit_can_be_copied_and_sent_between_processes(gappy):
    fit = mf.fit("event ~ bs(x, df=4) + g + scale(z)", gappy)

    for other in (copy.deepcopy(fit), pickle.loads(pickle.dumps(fit))):
        assert other.predict(gappy.head()).equals(fit.predict(gappy.head()))


@pytest.mark.parametrize(
    ("name", "family"), [("y", None), ("event", None), ("positive", "gamma")]
)
def test_fmi_of_an_intercept_is_the_share_missing(table, name, family):
    table = with_gaps(table, name)
    fit = mf.fit(f"{name} ~ z", table, family=family, fixed={f"{name}~z": 0})

    assert fit.fmi["Intercept"] == pytest.approx(table[name].isna().mean(), abs=1e-4)


def test_predictions_and_their_intervals_match_statsmodels(table):
    new = table.head(5).drop(columns=["y", "event"]).set_axis(list("vwxyz"))
    usual = smf.ols("y ~ x * g", table).fit().get_prediction(new).summary_frame()
    fit = mf.fit("y ~ x * g", table)

    np.testing.assert_allclose(
        fit.predict(new, interval="confidence"), usual.iloc[:, :4], 1e-7
    )
    np.testing.assert_allclose(
        fit.predict(new, interval="prediction").iloc[:, 2:], usual.iloc[:, 4:], 1e-7
    )
    assert list(fit.predict(new).index) == list("vwxyz")
    usual = (
        smf.logit("event ~ x + g", table)
        .fit(disp=0)
        .get_prediction(new)
        .summary_frame()
    )
    np.testing.assert_allclose(
        mf.fit("event ~ x + g", table).predict(new, interval=True), usual, 1e-6
    )


def test_a_prediction_integrates_over_gaps_and_ignores_the_response(gappy):
    fit = mf.fit("event ~ x + b + z", gappy, auxiliary="w", covariates="normal")
    new = pd.DataFrame({"z": [0.7], "b": [None], "x": [np.nan], "event": [1.0]})

    def by_hand(p):
        t, weights = special.roots_hermitenorm(40)
        total = 0
        for b in (0, 1):
            x = p["x~Intercept"] + 0.7 * p["x~z"] + b * p["x~b"] + p["sigma(x)"] * t
            eta = (
                p["event~Intercept"]
                + p["event~x"] * x
                + p["event~b"] * b
                + 0.7 * p["event~z"]
            )
            chance = special.expit((2 * b - 1) * (p["b~Intercept"] + 0.7 * p["b~z"]))
            total += chance * weights @ special.expit(eta) / weights.sum()
        return total

    found, expected = (
        fit.predict(new, interval="confidence").iloc[0],
        fit.joint.derive(by_hand),
    )
    assert found.estimate == pytest.approx(expected.params.iloc[0], rel=1e-7)
    assert found.std_error == pytest.approx(expected.bse.iloc[0], rel=1e-5)


def test_an_ordinal_prediction_gives_each_category(gappy):
    fit = mf.fit("grade ~ x", gappy, family="ordinal")
    found = fit.predict(pd.DataFrame({"x": [0.5]}), interval=True).iloc[0]
    expected = fit.joint.derive(
        lambda p: np.diff([0, *special.expit(p.iloc[1:4] - 0.5 * p.iloc[0]), 1])
    )

    np.testing.assert_allclose(found["estimate"], expected.params, 1e-7)
    np.testing.assert_allclose(found["std_error"], expected.bse, 1e-5)
    np.testing.assert_allclose(fit.predict().sum(axis=1), 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"x": 1, "g": "d", "skewed": 1}, "'g' has the level 'd'"),
        ({"x": 1, "g": "a", "skewed": None}, r"'skewed' is missing.*no equation"),
        ({"x": 1, "g": "a", "skewed": 0}, r"log\(skewed\) is infinite"),
        ({"x": "high", "g": "a", "skewed": 1}, "'x' held numbers"),
        ({"g": "a", "skewed": 1}, "no column 'x'"),
    ],
)
def test_new_rows_that_cannot_be_predicted_are_named(gappy, row, message):
    with pytest.raises(mf.DataError, match=message):
        mf.fit("y ~ x + g + log(skewed)", gappy).predict(pd.DataFrame([row]))


def test_margins_match_statsmodels(table):
    usual = smf.logit("event ~ x + b + z", table).fit(disp=0).get_margeff(dummy=True)
    found = mf.fit("event ~ x + b + z", table).margins()

    np.testing.assert_allclose(found.params, usual.margeff, 1e-6)
    np.testing.assert_allclose(found.bse, usual.margeff_se, 1e-5)


def test_margins_of_a_linear_model_with_gaps_are_its_slopes(gappy):
    fit = mf.fit("y ~ x + C(g, ref='b') + b", gappy)
    found = fit.margins()

    assert list(found.params.index) == ["x", "g[T.a]", "g[T.c]", "b"]
    np.testing.assert_allclose(found.params, fit.params[1:], 1e-6)
    np.testing.assert_allclose(found.bse, fit.bse[1:], 1e-5)


def test_a_margin_averages_over_the_completed_rows(gappy):
    fit = mf.fit("y ~ x * w", gappy)
    p = fit.joint.params
    # At the maximum, the average completed w is the model's mean of w.
    expected = p["y~x"] + p["y~x:w"] * fit.mean("w").params.iloc[0]

    assert fit.margins().params["x"] == pytest.approx(expected, abs=1e-5)


def test_means_of_complete_data_are_the_sample_means(table):
    fit = mf.fit("y ~ x + g", table, cov="observed")
    groups = table.groupby("g").y

    assert fit.mean().bse.iloc[0] == pytest.approx(table.y.sem(ddof=0))
    np.testing.assert_allclose(fit.mean("y", by="g").params, groups.mean())
    np.testing.assert_allclose(fit.mean("g").params, groups.size() / len(table))
    robust = mf.fit("y ~ x + g", table, cov="robust")
    np.testing.assert_allclose(robust.mean("y", by="g").bse, groups.sem(ddof=0))


def test_means_by_an_incomplete_group_follow_from_the_parameters(gappy):
    fit = mf.fit("y ~ b + x", gappy)

    def by_hand(p):
        x = p["x~Intercept"] + np.array([0, 1]) * p["x~b"]
        return p["y~Intercept"] + np.array([0, 1]) * p["y~b"] + p["y~x"] * x

    found, expected = fit.mean("y", by="b"), fit.joint.derive(by_hand)
    assert list(found.params.index) == ["y | b=0", "y | b=1"]
    np.testing.assert_allclose(
        [found.params, found.bse], [expected.params, expected.bse], 1e-6
    )


def test_group_means_average_to_the_whole_mean(gappy):
    fit = mf.fit("event ~ g + x + z", gappy)

    whole = fit.mean(by="g").params.to_numpy() @ fit.mean("g").params.to_numpy()
    assert whole == pytest.approx(fit.mean().params.iloc[0], rel=1e-6)


def test_a_profile_matches_the_closed_form(table):
    fit, usual = mf.fit("y ~ x + z", table), smf.ols("y ~ x + z", table).fit()
    t = np.sqrt(usual.df_resid * np.expm1(stats.chi2.ppf(0.95, 1) / len(table)))
    profile = fit.profile("x")

    expected = usual.params.x + np.array([-t, t]) * usual.bse.x
    np.testing.assert_allclose(profile.conf_int(), expected, 1e-6)
    assert profile.table.llf.max() == pytest.approx(fit.llf)
    assert profile.plot().get_xlabel() == "y~x"


@pytest.mark.parametrize("name", ["event~x", "sigma(x)"])
def test_profile_limits_are_where_a_refit_falls_by_the_quantile(gappy, name):
    fit = mf.fit("event ~ x + b", gappy, covariates="normal")

    for limit in fit.profile(name).conf_int():
        held = mf.fit("event ~ x + b", gappy, covariates="normal", fixed={name: limit})
        assert 2 * (fit.llf - held.llf) == pytest.approx(3.8415, abs=1e-3)


def test_the_likelihood_ratio_test_keeps_the_dropped_variables_equation(gappy):
    large, small = mf.fit("event ~ x + g + z", gappy), mf.fit("event ~ x", gappy)
    zeros = dict.fromkeys(["event~g[T.b]", "event~g[T.c]", "event~z"], 0)
    held = mf.fit("event ~ x + g + z", gappy, fixed=zeros)

    for test in (large.lr_test(small), small.lr_test(large), large.lr_test(held)):
        assert test.df == 3
        assert test.statistic == pytest.approx(2 * (large.llf - held.llf), abs=1e-4)


def test_a_line_is_nested_in_a_spline_and_a_constant_in_a_precision_equation(gappy):
    line = mf.fit("y ~ x", gappy)

    for model, df in (("y ~ bs(x, df=4)", 3), (["y ~ x", "phi(y) ~ x"], 1)):
        larger = mf.fit(model, gappy)
        test = line.lr_test(larger)
        assert test.df == df
        assert test.statistic == pytest.approx(2 * (larger.llf - line.llf), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ w", {}, "Neither model"),
        ("y ~ x + z", {}, "Neither model"),
        ("y ~ x", {"subset": "z > 0"}, "different rows"),
        ("y ~ x", {"cases": "complete"}, "different rows"),
        ("y ~ x", {"family": "student_t"}, "one family"),
        ("y ~ x", {"weights": "tries"}, "survey design"),
    ],
)
def test_fits_that_are_not_nested_are_refused(gappy, model, options, message):
    with pytest.raises(mf.ModelError, match=message):
        mf.fit("y ~ x + z", gappy).lr_test(mf.fit(model, gappy, **options))


def test_fixed_and_equal_match_the_rewritten_model(table):
    tied = mf.fit("y ~ x + w + z", table, equal=[["y~x", "y~w"]], fixed={"y~z": 0.25})
    usual = smf.ols("I(y - 0.25 * z) ~ I(x + w)", table).fit()

    np.testing.assert_allclose(tied.params, [*usual.params, usual.params.iloc[1], 0.25])
    np.testing.assert_allclose(tied.bse, [*usual.bse, usual.bse.iloc[1], 0])


def test_an_auxiliary_gives_andersons_estimate_of_the_mean():
    table = with_gaps(make_table(), "y")
    expected = smf.ols("y ~ x", table).fit().predict(table).mean()

    assert mf.fit("y ~ 1", table, auxiliary="x").params.iloc[0] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("family", ["flexible", "lognormal"])
def test_a_long_tail_under_a_log_link_does_not_decide_the_averages(family):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.7, 1_000)
    whole = pd.DataFrame({"x": x, "y": 1.0 * rng.poisson(np.exp(0.25 * x))})
    fit = mf.fit(
        "y ~ x", with_gaps(whole, "x", "y"), family={"y": "poisson", "x": family}
    )
    margin = mf.fit("y ~ x", whole, family="poisson").margins().params.x

    assert fit.mean().params.y == pytest.approx(whole.y.mean(), abs=3 * whole.y.sem())
    assert fit.margins().params.x == pytest.approx(margin, rel=0.2)
    assert fit.predict().max() < 2 * whole.y.max()
    assert any("observed range" in note for note in fit.notes)


def test_a_variable_without_gaps_has_its_sample_mean(gappy):
    fit = mf.fit("positive ~ x + C(tries)", gappy, family="gamma")

    np.testing.assert_allclose(
        fit.mean(by="tries").params, gappy.groupby("tries").positive.mean()
    )
    with pytest.raises(mf.ModelError, match="one variable"):
        fit.mean(by=["x", "tries"])


def test_a_step_has_differences_for_margins_or_is_refused(table):
    fit = mf.fit("y ~ I(grade > 1)", table)

    np.testing.assert_allclose(
        fit.margins().params, fit.params.iloc[1] * np.array([0, 1, 1])
    )
    with pytest.raises(mf.ModelError, match="'x' enters through a step"):
        mf.fit("y ~ I(x > 0)", table).margins()


@pytest.mark.parametrize(
    ("large", "small", "df"),
    [
        ("y ~ x + log(tries)", "y ~ x + offset(log(tries))", 1),
        ("y ~ 0 + g + z", "y ~ z", 2),
        ("y ~ ns(z, df=3) + I(1e9 * x)", "y ~ z + x", 2),
        ("y ~ x + z", "y ~ 0 + I(x + z)", 2),
    ],
)
def test_nesting_is_found_whatever_the_terms_are_called(table, gappy, large, small, df):
    larger, smaller = mf.fit(large, table), mf.fit(small, table)

    assert larger.lr_test(smaller).statistic == pytest.approx(
        2 * (larger.llf - smaller.llf)
    )
    assert mf.fit(small, gappy).lr_test(mf.fit(large, gappy)).df == df


def test_an_ordinal_fit_is_tested_against_no_predictor_and_can_hold_a_cut(table):
    large, small = (mf.fit(f"grade ~ {x}", table, family="ordinal") for x in "x1")
    held = mf.fit("grade ~ x", table, family="ordinal", fixed={"cut(grade,1)": 1})

    assert large.lr_test(small).statistic == pytest.approx(2 * (large.llf - small.llf))
    assert large.lr_test(held).statistic == pytest.approx(2 * (large.llf - held.llf))


@pytest.mark.parametrize(
    ("response", "family", "name"),
    [("wins", "negbin", "phi"), ("flat", "student_t", "df")],
)
def test_a_parameter_without_an_upper_bound_has_an_infinite_limit(
    table, response, family, name
):
    table["flat"] = special.ndtr(table.y)
    fit = mf.fit(f"{response} ~ x + log(tries)", table, family=family)
    low, high = fit.profile(f"{name}({response})").conf_int()
    held = mf.fit(
        fit.model.equations, table, family=family, fixed={f"{name}({response})": low}
    )

    assert high == np.inf
    assert 2 * (fit.llf - held.llf) == pytest.approx(3.8415, abs=1e-3)


def test_a_transformed_response_can_be_refitted_to_its_simulation(table):
    fit = mf.fit("log(positive) ~ x", table)
    again = mf.fit("log(positive) ~ x", fit.simulate(seed=0))

    assert ((again.params - fit.params) / fit.bse).abs().max() < 4


def test_changing_the_table_afterwards_does_not_change_the_fit(gappy):
    fit = mf.fit("y ~ x + z", gappy, weights="positive")
    before = fit.margins().params, fit.mean("z").params
    gappy.loc[:, ["x", "z", "positive"]] = 0.0

    assert fit.margins().params.equals(before[0])
    assert fit.mean("z").params.equals(before[1])


@pytest.mark.parametrize(
    ("large", "small", "options"),
    [
        ("y ~ x + center(z) + w", "y ~ x + z", {"fixed": {"y~Intercept": 0}}),
        ("y ~ x + I(x + z) + w", "y ~ x + z", {"fixed": {"y~x": 1}}),
        ("y ~ x + poly(z, 2)", "y ~ x + z", {"equal": [["y~x", "y~z"]]}),
        (["y ~ x", "phi(y) ~ w"], "y ~ x", {"fixed": {"sigma(y)": 1}}),
    ],
)
def test_the_smaller_models_constraints_keep_their_meaning(
    table, large, small, options
):
    table["z"] += 5
    larger, smaller = mf.fit(large, table), mf.fit(small, table, **options)

    assert larger.lr_test(smaller).statistic == pytest.approx(
        2 * (larger.llf - smaller.llf)
    )


def test_a_shuffled_response_is_other_data(table):
    shuffled = table.assign(event=table.event.to_numpy()[::-1])
    with pytest.raises(mf.ModelError, match="different rows or values"):
        mf.fit("event ~ x + z", table).lr_test(mf.fit("event ~ x", shuffled))


@pytest.mark.parametrize("term", ["sqrt(count)", "sqrt(6 - tries)"])
def test_an_infinite_slope_has_no_margin(table, term):
    with pytest.raises(mf.ModelError, match="no finite slope"):
        mf.fit(f"y ~ {term}", table).margins()


def test_a_step_in_a_missing_count_is_predicted_exactly(table):
    table["k"] = np.random.default_rng(1).poisson(80, 300)
    table["y"] += 2 * (table.k > 80)
    fit = mf.fit("y ~ I(k > 80)", with_gaps(table, "k"), family={"k": "poisson"})
    intercept, step, _, log_mean = fit.joint.params

    expected = intercept + step * stats.poisson.sf(80, np.exp(log_mean))
    assert fit.predict({"k": [None]}).iloc[0] == pytest.approx(expected, rel=1e-5)
