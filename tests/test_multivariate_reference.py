"""Joint models against other programs and closed forms; data/README.md has sources."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from multivariate_tools import AIR, mixed, mv
from scipy import stats
from test_reference import DATA, load

import missfit as mf
from missfit.inference.multivariate.curvature import Curvature
from missfit.inference.multivariate.driver import climb
from missfit.likelihood.multivariate import Information, Step

CASES = {c["id"]: c for c in json.loads((DATA / "multivariate.json").read_text())}
COUNTS = mf.frequencies("count")


def named(prefix):
    return [name for name in CASES if name.startswith(prefix)]


def case(name):
    own = CASES[name]
    if own["data"] not in ("crimes.csv", "stlouis.csv"):
        return load(own), own["values"]
    if "MISSFIT_RESTRICTED_DATA" not in os.environ:
        pytest.skip(f"{own['data']} may not be redistributed")
    path = Path(os.environ["MISSFIT_RESTRICTED_DATA"], own["data"])
    return pd.read_csv(path), own["values"]


def assert_close(name, part, found, expected):
    limits = CASES[name]["tolerance"]
    if isinstance(expected, dict):
        found, expected = [found[key] for key in expected], list(expected.values())
    np.testing.assert_allclose(found, expected, **limits.get(part, limits["default"]))


def by_label(table):
    return table.set_axis([",".join(map(str, cell)) for cell in table.index])


def errors_of_means(fit):
    return {name: fit.bse[f"mean({name})"] for name in fit.mean.index}


@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.parametrize("name", named("mvn"))
def test_the_normal_matches_norm_and_lavaan(name, method):
    data, values = case(name)
    fit = mv.normal(data, values["variables"], method=method)

    assert fit.converged
    assert_close(name, "mean", fit.mean, values["mean"])
    assert_close(name, "cov", fit.cov, values["cov"])
    assert_close(name, "se_mean", errors_of_means(fit), values["se_mean"])
    assert_close(name, "loglik", fit.llf, values["loglik"])


@pytest.mark.parametrize("name", named("mvt"))
def test_the_t_matches_direct_maximisation(name):
    data, values = case(name)
    estimated = "se_log_df" in values
    fit = mv.student_t(
        data, values["variables"], df=None if estimated else values["df"]
    )

    assert_close(name, "location", fit.mean, values["location"])
    assert_close(name, "scale", fit.scale, values["scale"])
    assert_close(name, "df", fit.nu, values["df"])
    assert_close(name, "se", errors_of_means(fit), values["se_location"])
    assert_close(name, "loglik", fit.llf, values["loglik"])
    assert_close(name, "se", fit.bse["df"] / fit.nu, values.get("se_log_df", 0))


@pytest.mark.parametrize("name", named("loglinear"))
def test_loglinear_models_match_cat(name):
    data, values = case(name)
    top = max(own["loglik"] for own in values["models"].values())
    for model, expected in values["models"].items():
        fit = mv.loglinear(data, values["variables"], model=model, weights=COUNTS)

        assert_close(name, "prob", by_label(fit.probabilities), expected["prob"])
        assert_close(name, "loglik", fit.llf, expected["loglik"])
        if "+" in model:
            statistic = 2 * (top - expected["loglik"])
            assert fit.fit_test().statistic == pytest.approx(statistic, abs=1e-5)


@pytest.mark.parametrize("name", named("genloc"))
def test_general_location_matches_mix(name):
    data, values = case(name)
    kinds = {key: values[key] for key in ("categorical", "continuous")}
    means = " + ".join(values["categorical"]) if name.endswith("stlouis") else None
    fit = mv.general_location(data, **kinds, means=means)

    assert_close(name, "prob", by_label(fit.probabilities), values["prob"])
    for cell, expected in values["mean"].items():
        assert_close(name, "mean", by_label(fit.mean).loc[cell], expected)
    assert_close(name, "cov", fit.cov, values["cov"])
    assert_close(name, "loglik", fit.llf, values["loglik"])


def test_regression_on_an_incomplete_covariate_matches_lavaan():
    data, values = case("regression_airquality")
    fit = mv.normal(data, ["Ozone", "Temp"], covariates=["Solar_R", "Wind"])
    found = pd.concat([fit.tidy(), fit.covariances.tidy()]).set_index("term")

    for name, estimate in values["coef"].items():
        error = values["se"][name]
        assert found.estimate[name] == pytest.approx(estimate, abs=1e-4 * error)
        assert found.std_error[name] == pytest.approx(error, rel=1e-4)
    assert fit.coefficients.loc["Wind", "Temp"] == fit.params["Temp~Wind"]
    assert "'Solar_R' have gaps" in fit.notes[0]


def test_the_t_on_complete_rows_matches_cov_trob():
    data, values = case("trob_airquality")
    fit = mv.student_t(data, AIR, df=5, cases="complete")

    assert fit.nobs == 111
    assert fit.mean.to_dict() == pytest.approx(values["location"], rel=1e-7)
    np.testing.assert_allclose(fit.scale, values["scale"], rtol=1e-6)
    np.testing.assert_allclose(fit.cov, fit.scale * 5 / 3)


def test_a_complete_table_matches_loglin():
    data, values = case("loglin_muscatine")
    model = "gender*obese1 + (obese1 + obese2 + obese3)**2"
    fit = mv.loglinear(data.dropna(), model=model, weights=COUNTS)
    test = fit.fit_test()

    fitted = by_label(fit.probabilities) * fit.nobs
    assert fitted.to_dict() == pytest.approx(values["fitted"], rel=1e-6)
    assert (test.statistic, test.df) == pytest.approx(
        (values["statistic"], values["df"])
    )


def test_available_cases_match_r():
    data, values = case("pairwise_airquality")
    found = mv.pairwise(data, AIR)

    np.testing.assert_allclose(found.corr, values["corr"], rtol=1e-9)
    np.testing.assert_allclose(found.cov, values["cov"], rtol=1e-9)
    assert found.params["corr(Ozone,Wind)"] == pytest.approx(values["corr"][0][2])
    assert found.covariances.params["cov(Wind,Temp)"] == pytest.approx(
        values["cov"][2][3]
    )
    assert found.bse["mean(Ozone)"] == pytest.approx(data["Ozone"].sem())
    assert found.counts.loc["Ozone", "Solar_R"] == 111


@pytest.mark.parametrize("method", ["auto", "em"])
def test_two_variables_have_the_factored_estimates(method):
    data = pd.read_csv(DATA / "apple.csv")
    whole = data.dropna()
    s, mean, variance = (
        whole.cov(ddof=0).to_numpy(),
        data["size"].mean(),
        data["size"].var(ddof=0),
    )
    slope = s[0, 1] / s[0, 0]
    fit = mv.normal(data, method=method)

    shifted = whole["wormy"].mean() + slope * (mean - whole["size"].mean())
    assert fit.mean["wormy"] == pytest.approx(shifted)
    assert fit.cov.iloc[1, 1] == pytest.approx(
        s[1, 1] + slope**2 * (variance - s[0, 0])
    )
    assert (fit.iterations == 0) == (method == "auto")


def test_the_closed_form_takes_covariates_weights_and_any_order_of_columns():
    data = mixed(share=0).assign(w=lambda d: 1 + d.index % 3, v=lambda d: d.x * d.y)
    data.loc[:60, "x"] = data.loc[:30, "v"] = np.nan
    options = {"covariates": "z + b", "weights": "w"}
    closed = mv.normal(data, list("xyv"), **options)
    iterated = mv.normal(data, list("xyv"), method="em", **options)

    assert closed.iterations == 0 < iterated.iterations
    np.testing.assert_allclose(closed.params, iterated.params, atol=1e-5)


def test_with_only_y_missing_the_mean_is_the_regression_estimate():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [2, 3, 5, 6, None, None]}

    assert mv.normal(data, ["x", "y"]).mean["y"] == pytest.approx(5.4)
    line = mv.normal(data, "y", covariates="x").coefficients["y"]
    assert line.tolist() == pytest.approx([0.5, 1.4])


def test_an_index_has_the_moments_of_the_sum():
    data = mixed()[["x", "y", "z"]]
    fit, weights = mv.normal(data), np.array([1, -0.5, 0])
    index = fit.index({"x": 1, "y": -0.5})

    assert index.params["mean"] == pytest.approx(weights @ fit.mean)
    assert index.params["sigma"] ** 2 == pytest.approx(weights @ fit.cov @ weights)
    by_hand = fit.derive("mean(x) - 0.5 * mean(y)")
    assert index.bse["mean"] == pytest.approx(by_hand.bse.iloc[0])
    whole = data.dropna()
    total = mv.normal(whole).index(["x", "y"]).params
    assert total.tolist() == pytest.approx(
        [(s := whole.x + whole.y).mean(), s.std(ddof=0)]
    )


@pytest.mark.parametrize("df", [None, 3])
def test_the_weights_of_the_t_sum_to_the_rows_and_show_an_outlier(df):
    data = mixed()[["x", "y", "z"]].set_axis(np.arange(150)[::-1] * 2)
    data.loc[40, "z"] = 1e6
    fit = mv.student_t(data, df=df)

    assert fit.weights.sum() == pytest.approx(150)
    assert fit.weights.idxmin() == 40
    assert abs(fit.mean["z"]) < 0.3


def test_the_t_becomes_the_normal():
    data = mixed()[["x", "y", "z"]]
    normal = mv.normal(data)
    for df in (1e7, np.inf):
        fit = mv.student_t(data, df=df)

        np.testing.assert_allclose(fit.params[:-1], normal.params, rtol=1e-4)
        np.testing.assert_allclose(fit.bse[:-1], normal.bse, rtol=1e-4)
        assert fit.llf == pytest.approx(normal.llf, abs=1e-3)


def test_light_tails_give_the_normal_and_say_so():
    data = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["u", "v"])
    fit, normal = mv.student_t(data), mv.normal(data)

    assert (fit.converged, fit.nu, fit.llf) == (True, np.inf, pytest.approx(normal.llf))
    assert "df is infinite" in str(fit)
    assert (fit.weights == 1).all()
    assert fit.lr_test(normal).pvalue == 1
    assert fit.impute(2, seed=1).converged


def test_a_monotone_table_is_a_margin_times_a_conditional():
    data = mixed().dropna(subset="a")
    conditional = pd.crosstab(data.a, data.b, normalize="index")
    expected = conditional.mul(data.a.value_counts(normalize=True), axis=0)
    fit = mv.loglinear(data, ["a", "b"])

    np.testing.assert_allclose(fit.probabilities.unstack(), expected, atol=1e-7)
    share = (data.a == "no").mean()
    error = np.sqrt(share * (1 - share) / len(data))
    assert fit.margin("a").bse["pi@no"] == pytest.approx(error)


def test_general_location_on_complete_rows_is_discriminant_analysis():
    data = mixed(share=0)[["a", "x", "y", "z"]]
    means = data.groupby("a").mean()
    within = (data[means.columns] - means.loc[data.a].to_numpy()).cov(ddof=0)
    slopes = np.linalg.solve(within, means.loc["yes"] - means.loc["no"])
    odds = (data.a == "yes").sum() / (data.a == "no").sum()
    fit = mv.general_location(data)
    logistic = fit.logistic("a")

    np.testing.assert_allclose(fit.mean, means)
    np.testing.assert_allclose(fit.cov, within)
    assert list(logistic.params.index) == ["Intercept", "x", "y", "z"]
    np.testing.assert_allclose(
        logistic.params, [np.log(odds) - slopes @ means.mean(), *slopes]
    )
    glm = mf.fit("a ~ x + y + z", data, family="binomial")
    assert 0.01 < ((logistic.params - glm.params) / glm.bse).abs().max() < 2


@pytest.mark.parametrize("means", [None, "a + b"])
def test_the_implied_logistic_regression_is_bayes_rule(means):
    fit = mv.general_location(mixed(400), list("abxy"), means=means)
    found, point = fit.logistic("b").params, np.array([4.0, 9.0])

    def log_joint(cell):
        apart = point - fit.mean.loc[cell].to_numpy()
        return (
            np.log(fit.probabilities[cell])
            - apart @ np.linalg.solve(fit.cov, apart) / 2
        )

    own = "" if means else "@yes"
    line = found["b[r]~Intercept@yes"] + point @ found[[f"b[r]~x{own}", f"b[r]~y{own}"]]
    assert line == pytest.approx(log_joint(("yes", "r")) - log_joint(("yes", "p")))


class Linkage:
    """Counts (125, 18, 20, 34), with the first cell split into 1/2 and theta/4."""

    weights, size = np.array([125.0, 18, 20, 34]), 1

    def step(self, theta, method):
        t = theta[0]
        hidden = 125 * t / (2 + t)
        llf = self.weights @ np.log(np.array([2 + t, 1 - t, 1 - t, t]) / 4)
        score = (hidden + 34) / t - 38 / (1 - t)
        decrement = score**2 / self.information(theta).complete.item()
        return Step(llf, 0, decrement, np.array([(hidden + 34) / (hidden + 72)]))

    def information(self, theta):
        t = theta[0]
        share = t / (2 + t)
        complete = (125 * share + 34) / t**2 + 38 / (1 - t) ** 2
        missing = 125 * share * (1 - share) / t**2
        return Information(np.array([[complete]]), np.array([[missing]]), np.eye(1))


@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.parametrize("sem", [False, True])
def test_the_driver_and_its_information_solve_the_linkage_example(method, sem):
    found = climb(Linkage(), np.array([0.5]), method, mf.Control())
    curvature = Curvature.at(Linkage(), found.theta, sem)

    # The root of the score, which is 0.626821.
    assert found.theta[0] == pytest.approx((15 + 53809**0.5) / 394, abs=1e-7)
    assert curvature.moves.item() ** -2 == pytest.approx(435.318, abs=5e-4)
    assert curvature.factor.item() ** -2 == pytest.approx(377.517, abs=5e-4)
    assert curvature.worst == pytest.approx(0.132779, abs=5e-7)


def test_small_complete_samples_have_nearly_the_exact_intervals():
    data = mixed(20, share=0)[["x", "z"]]
    fit = mv.normal(data)
    limits, pearson = fit.conf_int(), stats.pearsonr(data.x, data.z)

    exact = data.x.std() * np.sqrt(19 / stats.chi2.ppf([0.975, 0.025], 19))
    assert limits.loc["sigma(x)"].tolist() == pytest.approx(exact, rel=0.04)
    fisher = pearson.confidence_interval()
    assert limits.loc["corr(x,z)"].tolist() == pytest.approx(fisher, abs=0.04)
    # The test and the interval agree.
    at_p = fit.conf_int(fit.pvalues["corr(x,z)"]).loc["corr(x,z)"]
    assert at_p.abs().min() == pytest.approx(0, abs=1e-9)
