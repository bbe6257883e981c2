"""Plans against stored information matrices, closed forms and known limits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import missfit as mf

CASES = json.loads((Path(__file__).parent / "data/regression-theory.json").read_text())
ANALYSES = {"CC": "complete", "CR": "response", "AC": "all"}
CHAIN = ["y ~ x", "x ~ 1"]


def joint_name(name):
    left, _, right = name.partition("~")
    if right.startswith("~"):
        return f"sigma({left})"
    return f"{left}~{'Intercept' if right == '1' else right}"


def planned(case, known, general=False):
    equations = case["equations"][-1:] + case["equations"][:-1]
    formulas = [f"{e['response']} ~ {' + '.join(e['coef'])}" for e in equations]
    params = {
        joint_name(f"{e['response']}~{term}"): value
        for e in equations
        for term, value in e["coef"].items()
    }
    params |= {
        f"sigma({e['response']})": e["variance"] ** 0.5
        for e in equations
        if "variance" in e
    }
    family = {e["response"]: "binomial" for e in equations if "variance" not in e}
    options = {"family": family, "known": "variances" if known else ()}
    if general:  # the same model, in a form that the Gaussian formula does not take
        formulas[0] += (
            " + offset(0 * x1)" if "x1" in formulas[0] else " + offset(0 * x)"
        )
    if "z_support" in case:
        support = case["z_support"]
        design = pd.DataFrame({"z": support["values"], "w": support["weights"]})
        options |= {"design": design, "weights": "w"}
    elif "z" in case["fixed"]:
        options["design"] = {
            tuple(p["observed"]): with_moments(*p["zz_mean"][1])
            for p in case["patterns"]
        }
    if "mechanism" in case:
        formulas += ["observed(y) ~ z", "observed(x) ~ z + observed(y):y"]
        params |= {"observed(y)~Intercept": -0.5, "observed(y)~z": 2.5}
        params |= {"observed(x)~Intercept": 0.5, "observed(x)~z": -2}
        params |= {"observed(x)~observed(y):y": 1}
        return mf.plan(formulas, params, n=case["n"], **options)
    patterns = {tuple(p["observed"]): p["count"] for p in case["patterns"]}
    return mf.plan(formulas, params, patterns, **options)


def with_moments(mean, square):
    return pd.DataFrame({"z": mean + np.sqrt(square - mean**2) * np.array([-1, 1])})


@pytest.mark.parametrize(
    ("case", "variances", "general"),
    [
        pytest.param(case, variances, general, id=f"{case['id']}-{variances}-{general}")
        for case in CASES["cases"]
        for variances in case["expected"]
        for general in [False, True][: 1 + (case["kind"] == "gaussian")]
    ],
)
def test_information_and_variances_match_the_reference(case, variances, general):
    plan = planned(case, variances == "known_variances", general)
    expected = case["expected"][variances]
    names = list(map(joint_name, expected["parameters"]))
    # The reference has variances where we have their roots.
    slopes = np.array([2 * plan.params[n] if "sigma" in n else 1 for n in names])

    assert ("Gaussian" in plan._method) == (case["kind"] == "gaussian" and not general)
    assert list(plan.variance.index) == names
    for key in set(expected) & set(ANALYSES):
        information = plan.information[ANALYSES[key]] / np.outer(slopes, slopes)
        wanted = np.array(expected[key]["information"])
        assert np.abs(information.to_numpy() - wanted).max() < 1e-8 * wanted.max()
        assert plan.variance[ANALYSES[key]].to_numpy() * slopes**2 == pytest.approx(
            expected[key]["variance"], rel=1e-7
        )
        assert not plan.bias[ANALYSES[key]].any()


def one_covariate(counts, a, b, s=1.0, t=1.0, **options):
    params = {"y~Intercept": 0.3, "y~x": b, "x~Intercept": a}
    params |= {"sigma(y)": s**0.5, "sigma(x)": t**0.5}
    patterns = dict(zip([("x", "y"), ("y",), ("x",)], counts, strict=True))
    return mf.plan(CHAIN, params, patterns, **options)


def figures(plan):
    return np.column_stack([plan.variance["complete"], plan.gains])


@pytest.mark.parametrize("seed", range(5))
def test_one_covariate_with_known_variances_has_the_corrected_closed_forms(seed):
    rng = np.random.default_rng(seed)
    (n1, n2, n3), (a, b) = rng.integers(10, 300, 3).astype(float), rng.normal(size=2)
    big, n, v = n1 + n2, n1 + n2 + n3, 1 + b**2
    k, c = n1 * v**2 + 2 * n2 * b**2, n1 * v + n2
    star = n3 / (big * v * (n2 * n3 + n1 * n * v))
    slope_gain = 2 * n2 * b**2 / (n1 * k)
    expected = [
        [
            (1 + a**2) / n1,
            n2 / (n1 * big * v) + a**2 * slope_gain,
            star * n2**2 * b**2 / n1,
        ],
        [1 / n1, slope_gain, 0],
        [1 / n1, n2 * b**2 / (n1 * big * v), star * c**2 / n1],
    ]

    plan = one_covariate([n1, n2, n3], a, b, known=["sigma(y)", "sigma(x)"])

    assert figures(plan) == pytest.approx(np.array(expected), rel=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_one_covariate_with_unknown_variances_has_the_corrected_closed_forms(seed):
    rng = np.random.default_rng(seed)
    n1, n2, n3 = rng.integers(10, 300, 3).astype(float)
    a, (b, s, t) = rng.normal(), rng.uniform(0.4, 2.5, 3)
    big, n, v = n1 + n2, n1 + n2 + n3, s + b**2 * t
    w = s * (v + b**2 * t)
    k, d = n1 * big * v**2, n1 * n * v**2 + n2 * n3 * w
    mixed = n1 * n * v + n2 * n3 * s
    last = 2 * n2**2 * n3 * t**2 / (k * d)
    expected = [
        [s / (n1 * t), 2 * n2 * b**2 * s**2 / k, last * b**6 * s**2],
        [2 * s**2 / n1, 2 * n2 * s**4 / k, last * b**4 * s**4],
        [
            t / n1,
            n2 * b**2 * t**2 / (n1 * big * v),
            n3 * t * (n1 * v + n2 * s) ** 2 / (n1 * big * v * mixed),
        ],
        [
            2 * t**2 / n1,
            2 * n2 * b**4 * t**4 / k,
            2 * n3 * t**2 * (n1 * v**2 + n2 * w) ** 2 / (k * d),
        ],
    ]

    plan = one_covariate([n1, n2, n3], a, b, s, t)

    squared = np.array([[1], [4 * s], [1], [4 * t]])
    assert figures(plan)[1:] * squared == pytest.approx(np.array(expected), rel=1e-8)
    assert plan.determinant.to_numpy() * s**3 * t / 4 == pytest.approx(
        [n1**5, n1**3 * big**2, n1 * mixed * d / v**3], rel=1e-9
    )
    by_roots = n1 * ((1 + a**2 + t) / s + 2 / s + 1 / t + 2 / t)
    assert plan.trace["complete"] == pytest.approx(by_roots)


def two_covariates(patterns, b1, b2, tie):
    params = {"y~Intercept": 1, "y~x1": b1, "y~x2": b2, "x2~x1": tie}
    params |= {"x1~Intercept": 0.5, "x2~Intercept": -1}
    params |= {f"sigma({name})": 1 for name in ("y", "x1", "x2")}
    model = ["y ~ x1 + x2", "x1 ~ 1", "x2 ~ x1"]
    return mf.plan(model, params, patterns, known="variances")


def test_the_gain_from_rows_without_a_response_need_not_be_monotone():
    patterns = {("x1", "x2", "y"): 50, ("x2", "y"): 50, ("x1", "x2"): 100}
    plan = two_covariates(patterns, 2, 1, 2)

    curve = plan.curve(("x2", "y"), [50, 200, 800], "x1", "gains")

    # To one unit of the last digit given.
    assert curve["all"].tolist() == pytest.approx([5.51e-4, 9.65e-4, 3.66e-4], abs=1e-6)
    assert curve["response"].is_monotonic_increasing


def test_that_gain_vanishes_at_six_times_the_complete_rows():
    patterns = {("x1", "x2", "y"): 50, ("x2", "y"): 50, ("x1", "x2"): 100}
    plan = two_covariates(patterns, 1, 3, 2)

    gain = plan.curve(("x2", "y"), [200, 300, 400], "x2", "gains")["all"]

    assert gain[300] == 0 < min(gain[200], gain[400])


def under(mechanism, slopes, n=1000):
    params = {"y~Intercept": 0, "y~x": 1, "x~Intercept": 0, "sigma(y)": 1}
    params |= {"sigma(x)": 1, "observed(x)~Intercept": 0, "observed(y)~Intercept": 0}
    return mf.plan([*CHAIN, *mechanism], params | slopes, n=n)


@pytest.mark.parametrize(
    ("mechanism", "slopes", "complete", "response"),
    [
        (["observed(x) ~ 1", "observed(y) ~ 1"], {}, [0, 1, 0], [0, 1, 0]),
        (
            ["observed(x) ~ 1", "observed(y) ~ observed(x):x"],
            {"observed(y)~observed(x):x": 1},
            [0, 1, 0.4132],
            [-0.1248, 1.0371, 0.3196],
        ),
        (
            ["observed(y) ~ 1", "observed(x) ~ observed(y):y"],
            {"observed(x)~observed(y):y": 1},
            [0.4183, 0.8481, 0.3632],
            [0, 1, 0],
        ),
    ],
)
def test_each_analysis_tends_to_its_published_limit(
    mechanism, slopes, complete, response
):
    plan = under(mechanism, slopes)

    limits = plan.bias.add(plan.params, axis=0).loc[
        ["y~Intercept", "y~x", "x~Intercept"]
    ]

    # The limits are given to four decimals, and a zero bias is exact.
    expected = np.transpose([complete, response, [0, 1, 0]])
    assert limits.to_numpy() == pytest.approx(expected, abs=5e-5)
    assert ((limits.to_numpy() == expected) == (expected % 1 == 0)).all()


def test_a_biased_analysis_has_the_sandwich_variance_of_least_squares():
    mechanism = ["observed(y) ~ 1", "observed(x) ~ observed(y):y"]
    plan = under(mechanism, {"observed(x)~observed(y):y": 1})
    grid = np.linspace(-9, 9, 301)
    x, e = (own.ravel() for own in np.meshgrid(grid, grid))
    y, design = x + e, np.column_stack([np.ones_like(x), x])
    weights = stats.norm.pdf(x) * stats.norm.pdf(e) * special.expit(y) / 2
    weights *= 1000 * (grid[1] - grid[0]) ** 2
    bread = np.linalg.inv(design.T * weights @ design)
    residuals = y - design @ bread @ (design.T * weights @ y)
    sandwich = bread @ (design.T * weights * residuals**2 @ design) @ bread

    assert plan.covariance["complete"].iloc[:2, :2].to_numpy() == pytest.approx(
        sandwich, rel=1e-6
    )
    assert plan.coverage("x")["complete"] < 0.5
    assert plan.coverage("x")["all"] == pytest.approx(0.95)


def test_the_logistic_simulation_has_its_published_shares_and_biases():
    case = CASES["cases"][-1]
    plan = planned(case, False)

    shares = {tuple(sorted(k)): x / 500 for k, x in plan.patterns.items()}
    assert shares == pytest.approx(
        {tuple(p["observed"]): p["probability"] for p in case["patterns"]}
    )
    assert plan.bias["complete"].tolist() == pytest.approx(
        [0.2654, 0.4693, 0, 0.1186, 0.2135], abs=5e-5
    )


@pytest.mark.parametrize("rho", [0.3, 0.9])
def test_two_phases_give_a_mean_the_regression_estimators_variance(rho):
    # With x first in the chain, its intercept is its mean.
    params = {"y~Intercept": 0, "y~x": rho / 2, "sigma(y)": (1 - rho**2) ** 0.5}
    params |= {"x~Intercept": 5, "sigma(x)": 2}

    plan = mf.plan(CHAIN, params, mf.two_phase("x", 0.2), n=1000)

    assert plan.variance.loc["x~Intercept", "all"] == pytest.approx(
        4 * ((1 - rho**2) / 200 + rho**2 / 1000)
    )


def test_a_case_control_second_phase_shifts_only_the_complete_case_intercept():
    params = {"y~Intercept": -3, "y~x": 0.7, "x~Intercept": 0, "sigma(x)": 1}
    phases = mf.two_phase("x", "0.1 + 0.8 * (y == 1)")

    plan = mf.plan(CHAIN, params, phases, n=5000, family="binomial")

    assert plan.bias.loc["y~Intercept", "complete"] == pytest.approx(np.log(9))
    assert plan.bias.loc["y~x", "complete"] == 0
    assert not plan.bias["all"].any()


def test_power_and_sample_size_are_those_of_the_normal_test():
    plan = one_covariate([50, 200, 100], 0.5, 0.3)
    ratio = 0.3 / plan.se.loc["y~x"]

    def power(ratio, alpha=0.05):
        return stats.norm.cdf(
            np.array([ratio, -ratio]) + stats.norm.ppf(alpha / 2)
        ).sum(0)

    needed = optimize.brentq(lambda r: power(r, 0.01) - 0.9, 0, 9)
    assert plan.power("x").to_numpy() == pytest.approx(power(ratio))
    assert plan.power("x", null=0.2, n=1400).to_numpy() == pytest.approx(
        power(ratio / 1.5)
    )
    assert plan.sample_size("y~x", 0.9, 0.01).equals(
        np.ceil(350 * (needed / ratio) ** 2).rename(None)
    )
