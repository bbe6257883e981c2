import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from missfit.errors import ModelError
from missfit.inference.estimates import Estimates
from missfit.inference.hypotheses import Test

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NAMES = ["Intercept", "g[T.b]", "g[T.c]", "x", "z"]
Z = 1.959963984540054


@pytest.fixture(scope="module", params=[True, False], ids=["t", "normal"])
def pair(request):
    rng = np.random.default_rng(1)
    design = pd.DataFrame(rng.normal(size=(25, 5)) + 1, columns=NAMES)
    ols = sm.OLS(rng.normal(size=25) + design.x, design).fit(use_t=request.param)
    df = ols.df_resid if request.param else np.inf
    terms = {"g": NAMES[1:3]}
    return Estimates(NAMES, ols.params, ols.cov_params(), df=df, terms=terms), ols


def independent(values, variances, **options):
    covariance = np.diag(np.array(variances, dtype=float))
    unknown = np.isnan(variances)
    covariance[unknown] = covariance[:, unknown] = np.nan
    return Estimates(list(values), list(values.values()), covariance, **options)


def test_table_matches_statsmodels(pair):
    ours, ols = pair
    for member in ("params", "bse", "tvalues", "pvalues"):
        pd.testing.assert_series_equal(getattr(ours, member), getattr(ols, member))
    pd.testing.assert_frame_equal(ours.conf_int(0.1), ols.conf_int(0.1))
    ratios = ours.tidy(exponentiate=True)
    assert_allclose(ratios[["conf_low", "conf_high"]], np.exp(ols.conf_int()))


@pytest.mark.parametrize(
    ("hypothesis", "reference"),
    [
        ("x", "x = 0"),
        ("g", np.eye(5)[1:3]),
        ("g = 0", np.eye(5)[1:3]),
        (["g", "z"], np.eye(5)[[1, 2, 4]]),
        ("g[T.b] = `g[T.c]`", [[0, 1, -1, 0, 0]]),
        ("x + 2*z = 1, Intercept == 0", "x + 2*z = 1, Intercept = 0"),
        ("x = z = 0.5", "x = 0.5, z = 0.5"),
        (["x = 0.1", "z = 0.2", "x + z = 0.3"], "x = 0.1, z = 0.2"),
        ([0, 0, 0, 1, -1], "x = z"),
        ((np.eye(5)[3:], [1, 2]), "x = 1, z = 2"),
        (pd.DataFrame([[1, 0, 0, 0, 0]], columns=NAMES[::-1]), "z = 0"),
    ],
)
def test_wald_test_matches_statsmodels(pair, hypothesis, reference):
    ours, ols = pair
    test = ours.wald_test(hypothesis)
    chi_square = ols.wald_test(reference, use_f=False, scalar=True)

    assert test.statistic == pytest.approx(chi_square.statistic)
    assert test.df == chi_square.df_denom
    assert test.pvalue == pytest.approx(ols.wald_test(reference, scalar=True).pvalue)


ODD = ["sex[T.male]", "I(x ** 2)", "y~x", "cut(z,1)", "blood pressure", "a:b", "log"]
ODD += ["age[T.>=65, old]", "log(`a b`)", "`a b`:x", "x.old", "größe", "class", "e"]


@pytest.mark.parametrize("name", ODD)
def test_odd_names_work_bare_or_in_backticks(name):
    values = dict.fromkeys([*ODD, "x", "a", "1"], 1.0) | {name: 5.0}
    result = independent(values, np.ones(len(values)))
    for spelling in (name, f"`{name}`", name.replace(" ** ", "**")):
        assert result.wald_test(spelling).statistic == pytest.approx(25)
        test = result.wald_test(f"{spelling}-x = 1*1e0, a = 1")
        assert test.statistic == pytest.approx(4.5)
        derived = result.derive(f"log({spelling} + 1)")
        assert derived.params.iloc[0] == pytest.approx(np.log(6))


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("xx = 0", "Did you mean 'x'"),
        ("g[T.d]", r"uses 'g\[T.d\]'"),
        ("x * z = 1", "not a linear"),
        ("x >= 0", "two-sided"),
        ("x = ", "cannot be read"),
        ("x / 0 = 1", "not finite"),
        ("x = 0, x = 1", "contradict"),
        ([], "nothing to test"),
        (np.eye(3), "5 columns"),
    ],
)
def test_bad_hypotheses_are_explained(pair, hypothesis, message):
    with pytest.raises(ModelError, match=message):
        pair[0].wald_test(hypothesis)


def test_rank_and_derivatives_are_free_of_units():
    result = independent({"a": 2e-12, "b": 3e6}, [1e-24, 1e12])
    for hypothesis in ("a, b", "a + b = 0, a - b = 0", "b, a + b, a"):
        test = result.wald_test(hypothesis)
        assert (test.statistic, test.df) == (pytest.approx(13), 2)
    assert result.derive("log(a * b)").bse.iloc[0] == pytest.approx(13**0.5 / 6)


def test_tied_parameters_count_once():
    result = Estimates(["a", "b"], [2, 2], np.ones((2, 2)))
    test = result.wald_test("a, b")

    assert (test.statistic, test.df) == (pytest.approx(4), 1)
    with pytest.raises(ModelError, match="tied"):
        result.wald_test("a = 0, b = 1")


def test_fixed_and_unknown_parameters_stay_apart():
    result = independent({"a": 2, "held": 0.5, "lost": 1}, [4, 0, np.nan])
    derived = result.derive(["a * held", "a + lost"])

    assert result.bse["held"] == 0
    assert result.pvalues.isna().tolist() == [False, True, True]
    assert "fixed" in str(result)
    assert result.wald_test("a = held").statistic == pytest.approx(1.5**2 / 4)
    assert np.isnan(result.wald_test("a = lost").pvalue)
    assert_allclose(derived.bse, [1, np.nan])
    with pytest.raises(ModelError, match="fixed"):
        result.wald_test("held")


def test_positive_parameters_get_log_scale_intervals():
    result = independent({"sigma(y)": 2.0}, [1], positive=["sigma(y)"])
    row = result.tidy(exponentiate=True).iloc[0]

    assert row.estimate == 2
    assert_allclose([row.conf_low, row.conf_high], 2 * np.exp([-Z / 2, Z / 2]))
    assert np.isnan(row.p_value)


@pytest.mark.parametrize(
    "quantities",
    [
        "x / z",
        {"ratio": "x / z"},
        lambda b: b["x"] / b["z"],
        lambda b: {"ratio": b.x / b.z},
        lambda b: b[["x"]] / b.z,
        lambda b: np.array([b.x / b.z]),
    ],
)
def test_derive_matches_the_analytic_gradient(pair, quantities):
    ours, ols = pair
    x, z = ols.params[["x", "z"]]
    gradient = np.array([0, 0, 0, 1 / z, -x / z**2])
    derived = ours.derive(quantities)

    assert_allclose(derived.params, x / z)
    assert_allclose(derived.bse**2, gradient @ ols.cov_params() @ gradient, rtol=1e-7)
    assert derived.df.iloc[0] == ours.df["x"]


@pytest.mark.parametrize("bad", ["open('f')", "x.real", "[x, z]", [], 3, lambda b: "a"])
def test_derive_refuses_what_is_not_arithmetic(pair, bad):
    with pytest.raises(ModelError):
        pair[0].derive(bad)


def test_changing_a_returned_table_leaves_the_result_alone():
    result = independent({"a": 2.0}, [1])
    params, covariance = result.params, result.cov_params()
    params.iloc[0] = covariance.iloc[0, 0] = 9

    assert result.tvalues["a"] == 2


def test_alpha_must_be_a_probability(pair):
    with pytest.raises(ModelError, match="alpha=95"):
        pair[0].conf_int(95)


def test_summary_and_plot_show_what_a_subclass_adds():
    class Result(Estimates):
        def _warning(self):
            return "Not converged."

        def _facts(self):
            return [("Rows", "12")]

        def _extra_columns(self):
            return {"FMI": np.array([0.25])}

        def _sections(self):
            return [("Equations", ["x ~ 1"])]

    result = Result(["x"], [np.log(2)], [[1]], notes=["A note."], ratio="odds ratio")
    text = str(result.summary(alpha=0.1, exponentiate=True))
    parts = [
        "Not conv",
        "Rows",
        "Odds ratio",
        "90%",
        "2.000",
        "0.25",
        "x ~ 1",
        "A note",
    ]
    ax = result.plot(exponentiate=True, ax=Figure().subplots())

    assert sorted(parts, key=text.index) == parts
    assert "Not converged." in result.derive("2 * x")._repr_html_()
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Odds ratio (95% CI)")


def test_chi_square_test_prints_its_result():
    test = Test.chi_square("Likelihood ratio", 3.0, 2)

    assert test.pvalue == pytest.approx(np.exp(-1.5))
    assert repr(test) == "Likelihood ratio: chi-square = 3.000 on 2 df, p = 0.223"
