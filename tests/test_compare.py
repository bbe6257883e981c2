import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import hidden_by_value, make_table, trial, with_gaps
from matplotlib import pyplot

import missfit as mf

METHODS = ["complete", "response", "all", "imputation", "weighting"]


@pytest.fixture(scope="module")
def table():
    whole = make_table(600)
    return hidden_by_value(
        whole[["y", "x", "z", "g", "w", "tries"]], "x", of=whole["y"]
    )


def test_each_method_is_the_call_that_it_stands_for(table):
    formula = "y ~ x + z"
    result = mf.compare(formula, table, auxiliary="w", m=5, seed=1)
    assert list(result.fits) == METHODS
    fit = mf.fit(formula, table, auxiliary="w")
    weights = mf.weights("observed(x) ~ z + y + w", table)
    expected = {
        "complete": smf.ols(formula, table).fit(),
        "response": mf.fit(formula, table, auxiliary="w", cases="response"),
        "all": fit,
        "imputation": fit.impute(5, seed=1).fit(),
        "weighting": mf.fit(formula, table, weights=weights),
    }
    found = result.table.set_index(["method", "term"])
    for name, own in expected.items():
        np.testing.assert_allclose(found.loc[name, "estimate"], own.params, rtol=1e-6)
        np.testing.assert_allclose(found.loc[name, "std_error"], own.bse, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "tries"},
        {"subset": "w > -1"},
        {"cluster": np.arange(600) // 5},
        {"family": "student_t"},
    ],
)
def test_the_keywords_reach_every_method(table, options):
    result = mf.compare("y ~ x + C(g, ref='b')", table, m=5, seed=1, **options)
    assert list(result.fits) == METHODS
    plain = mf.compare("y ~ x + C(g, ref='b')", table, m=5, seed=1)
    assert (result.table["std_error"] != plain.table["std_error"]).all()


def test_a_method_that_cannot_run_says_so():
    table = make_table(300)[["y", "x", "w", "z"]]
    for k, name in enumerate("xwz"):
        table.loc[k::3, name] = np.nan
    result = mf.compare("y ~ x + w + z", table, m=3, seed=1)
    assert set(result.unavailable) == {"complete", "weighting"}
    assert "unavailable" in str(result)
    assert result.table.query("method == 'complete'")["estimate"].isna().all()
    with pytest.raises(mf.ModelError, match="No row has all"):
        result.fits["complete"]
    figure = result.plot()
    assert [ax.get_title() for ax in figure.axes] == ["x", "w", "z"]
    pyplot.close(figure)


def test_it_says_why_methods_agree():
    table = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [2, 3, 5, 6, None, None]})
    result = mf.compare("y ~ x", table, methods=["complete", "all"])
    assert result.table["estimate"].tolist() == pytest.approx([0.5, 1.4] * 2)
    assert "Only the response is missing" in str(result)


def test_missingness_equations_go_to_the_methods_that_can_use_them():
    model = ["y ~ x", "missing(y, 'moved') ~ x", "missing(y, 'refused') ~ y"]
    result = mf.compare(model, trial(), fixed={"missing(y,refused)~y": 2}, m=10, seed=1)
    levels = result.table.query("term == 'Intercept'").set_index("method")["estimate"]
    assert levels["complete"] == pytest.approx(
        mf.fit("y ~ x", trial()).params["Intercept"]
    )
    assert min(levels["all"], levels["imputation"]) > levels["weighting"] + 0.1


def test_bad_requests_are_refused(table):
    with pytest.raises(mf.ModelError, match="'imputation'"):
        mf.compare("y ~ x", table, methods="imputaton")
    with pytest.raises(mf.DataError, match="'q'"):
        mf.compare("y ~ q", table)


def test_the_command_prints_what_the_library_finds(run, tmp_path):
    formula = "Ozone ~ Solar_R + Wind"
    done = run(
        "compare",
        "example:airquality",
        formula,
        "--seed",
        1,
        "--m",
        5,
        "--json",
        "--plot",
        tmp_path / "a.png",
    )
    expected = mf.compare(formula, mf.datasets.load("airquality"), seed=1, m=5)
    found = json.loads(done.out)["fits"]
    assert {name: own["params"] for name, own in found.items()} == {
        name: fit.params.to_dict() for name, fit in expected.fits.items()
    }
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    done = run("compare", "example:airquality", formula, "--methods", "all,complete")
    assert (done.status, "weighting" in done.out) == (0, False)


def test_a_failed_method_shows_in_the_exit_status(run, tmp_path):
    with_gaps(make_table()[["event", "x", "w"]], "x", "w").to_csv(
        tmp_path / "d.csv", index=False
    )
    done = run(
        "compare", tmp_path / "d.csv", "event ~ x * w", "--max-iterations", 1, "--m", 2
    )
    assert (done.status, "WARNING" in done.out) == (1, True)


@pytest.mark.parametrize(
    "method",
    [
        lambda data: mf.compare("y ~ x", data, "imputation", m=2).fits["imputation"],
        lambda data: mf.fit("y ~ x", data, cov="bootstrap", control={"replicates": 3}),
    ],
)
def test_unseeded_draws_follow_the_seed_of_a_study(method):
    def errors(seed):
        table = with_gaps(make_table(60), "x")
        found = mf.study(lambda _: table, method, {"x": 0.5}, 2, seed=seed)
        return found.estimates["se"].tolist()

    assert errors(1) == errors(1) != errors(2)
    assert len(set(errors(1))) == 2
