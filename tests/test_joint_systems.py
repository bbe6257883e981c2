"""Correlated models in which one modelled variable predicts another."""

import numpy as np
import pandas as pd
import pytest

import missfit as mf


def system(rows=1500, seed=0):
    """t predicts y, whose error is apart, and selects itself with correlation 0.7."""
    x, w, v, e, f, g = np.random.default_rng(seed).standard_normal((6, rows))
    t = 0.5 * x + e
    seen = w + 0.7 * e + np.sqrt(0.51) * f > 0
    columns = {"x": x, "w": w, "v": v, "y": x + 0.5 * t + g, "whole": t}
    return pd.DataFrame(columns | {"t": np.where(seen, t, np.nan)})


def joint(model, table, **options):
    return mf.fit(model, table, correlated=True, **options)


def test_selection_on_a_predictor_is_corrected_and_is_not_at_random():
    fit = joint(["y ~ x + t", "t ~ x", "observed(t) ~ x + w"], system())
    found, mean = fit.joint, fit.mean("t")

    assert (found.params["corr(y,t)"], found.bse["corr(y,t)"]) == (0, 0)
    assert found.params["corr(t,observed(t))"] == pytest.approx(0.7, abs=0.15)
    assert abs(mean.params["t"]) < 3 * mean.bse["t"] < 0.2


def test_an_error_whose_predictor_is_missing_is_not_seen():
    fit = joint(["y ~ x + t", "observed(t) ~ x + w"], system(400), covariates="normal")

    assert list(fit.ignorability["mechanism"]) == ["NMAR"]
    assert fit.test_mechanism("mar").df == 1


@pytest.mark.parametrize("order", [1, -1])
def test_without_an_instrument_the_equations_are_two_regressions(order):
    model, table = ["y ~ x + whole", "whole ~ x"][::order], system(300)
    fit = joint(model, table)

    assert fit.llf == pytest.approx(sum(mf.fit(one, table).llf for one in model))
    assert any("is held at 0" in note for note in fit.notes)


def test_a_correlation_that_repeats_a_slope_can_be_assumed():
    model, table = ["y ~ x + whole", "whole ~ x"], system(300)
    apart, assumed = (
        joint(model, table),
        joint(model, table, fixed={"corr(whole,y)": 0.3}),
    )
    sigma = apart.joint.params["sigma(y)"] / np.sqrt(1 - 0.3**2)
    bias = 0.3 * sigma / apart.joint.params["sigma(whole)"]

    assert assumed.llf == pytest.approx(apart.llf)
    assert assumed.params["whole"] == pytest.approx(apart.params["whole"] - bias)


def test_a_shift_of_zero_is_the_fit_for_a_written_predictor():
    table = system(400).eval("d = 1.0 * (whole > 0)")
    table["d"] = table["d"].mask(table["v"] > 0.5)
    model = ["y ~ x + d", "d ~ x"]
    found = mf.sensitivity(model, table, "d", shift=[0, 1], correlated=True).table

    np.testing.assert_allclose(
        found.query("shift == 0")["estimate"], joint(model, table).params, atol=1e-6
    )


def test_dropout_that_depends_on_the_earlier_wave_is_at_random():
    rng = np.random.default_rng(1)
    x, w, v, e, f, g, h = rng.standard_normal((7, 1500))
    first = w + g > 1.2
    second = first | (v + 0.6 * e + 0.8 * h > 0.7)
    table = pd.DataFrame({"x": x, "w": w, "v": v})
    table["y1"] = np.where(first, np.nan, x + e)
    table["y2"] = np.where(second, np.nan, x + 0.5 * e + f)
    model = ["y2 ~ x", "y1 ~ x", "missing(y1) ~ w", "missing(y2) ~ v"]
    fit = joint(model, table, waves=["y1", "y2"])

    assert fit.test_mechanism("mar").df == 3
    assert fit.test_mechanism("mar").pvalue > 0.001
    assert fit.test_mechanism("covariate_dependent").pvalue < 1e-10


def test_an_instrument_must_not_be_modelled_from_the_outcome_but_may_have_gaps():
    model, table = ["t ~ x", "observed(t) ~ x + w"], system(400)
    gappy = table.assign(w=table["w"].mask(table["v"] > 1))

    assert str(joint(model, table, auxiliary="w")).startswith("WARNING: The answer")
    assert "WARNING" not in str(joint(model, gappy).summary())


def test_a_loading_without_end_is_a_boundary():
    table = system(200).eval("z = 1.0 * (whole - 0.5 * x > 0)")
    options = {"latent": "b", "fixed": {"sigma(whole)": 0.01}}
    with pytest.warns(mf.ConvergenceWarning, match="loading 'z~b'"):
        fit = mf.fit(["whole ~ x + offset(b)", "z ~ b"], table, **options)

    assert fit.boundary == ["z~b"]
