"""Candidate models of missingness, against logistic regressions fitted one by one."""

import numpy as np
import pytest
from conftest import make_table, with_gaps
from scipy import stats
from scipy.special import expit

import missfit as mf


def test_mechanisms_are_ranked_and_nested_ones_tested():
    table = with_gaps(make_table(), "x", "w")
    table["y"] = table["y"].mask(
        np.random.default_rng(5).random(300) < expit(table["z"] - 1)
    )
    found = mf.mechanisms(
        table,
        {
            "MCAR1": ["missing(x) ~ 1", "missing(y) ~ 1"],
            "MCAR2": ["missing(x) ~ 1", "missing(y) ~ observed(x)"],
            "MAR1": ["missing(x) ~ z", "missing(y) ~ z + observed(x):x"],
            "MAR2": ["missing(x) ~ z", "missing(y) ~ z + observed(x)"],
        },
    )
    plain = table.assign(no_x=table["x"].isna(), no_y=table["y"].isna())
    deviance = -2 * sum(mf.fit(f, plain).llf for f in ("no_x ~ z", "no_y ~ z + no_x"))
    tests = found.tests.set_index(["smaller", "larger"])

    assert found.table.loc["MAR2", "deviance"] == pytest.approx(deviance)
    assert found.table.loc["MAR2", "bic"] == pytest.approx(deviance + 5 * np.log(300))
    assert found.table["aic"].is_monotonic_increasing
    assert set(tests.index) == {
        ("MCAR1", "MCAR2"),
        ("MCAR1", "MAR1"),
        ("MCAR1", "MAR2"),
        ("MCAR2", "MAR2"),
    }
    gain = found.table.loc["MCAR2", "deviance"] - deviance
    assert tests.loc[("MCAR2", "MAR2"), "p_value"] == pytest.approx(
        stats.chi2.sf(gain, 2)
    )
    assert "cannot establish MAR" in str(found)


@pytest.mark.parametrize("other", ["missing(x) ~ 1", "missing(y) ~ x"])
def test_mechanisms_of_different_things_are_not_compared(gappy, other):
    with pytest.raises(mf.ModelError, match="cannot be compared"):
        mf.mechanisms(gappy, ["missing(y) ~ 1", other])


def test_candidates_with_different_automatic_equations_are_not_compared(gappy):
    with pytest.raises(mf.ModelError, match="cannot be compared"):
        mf.mechanisms(gappy, ["missing(y) ~ x", "missing(y) ~ x + z"])


def test_missing_is_nested_in_observed(gappy):
    assert list(
        mf.mechanisms(gappy, ["missing(y) ~ 1", "observed(y) ~ z"]).tests["df"]
    ) == [1]
