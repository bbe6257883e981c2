"""Large tables, where the search for maxima begins on a few of the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import missfit as mf

HECKMAN = ["y ~ x", "observed(y) ~ z"]


def selected(rows, seed=0):
    x, z, e, u, v = np.random.default_rng(seed).standard_normal((5, rows))
    y = np.where(z + 0.6 * e + 0.8 * u > 0, x + e, np.nan)
    return pd.DataFrame({"x": x, "z": z, "y": y, "v": 0.5 * e + v, "u": u})


@pytest.mark.parametrize("seed", range(4))
def test_a_level_with_a_handful_of_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(20_000)
    o = 1.0 * np.digitize(x + rng.logistic(size=len(x)), [-1, 0, 0.002, 1])
    o[rng.random(len(x)) < expit(-2 + 0.3 * o)] = np.nan
    table = pd.DataFrame({"o": o, "x": x})
    fit = mf.fit(["o ~ x", "missing(o) ~ o"], table, family="ordinal")

    assert fit.converged
    assert abs(fit.params["x"] - 1) < 4 * fit.bse["x"]


@pytest.mark.parametrize("seed", range(3))
def test_a_small_cell_with_its_own_cut_points(seed):
    table = selected(20_000, seed)
    table["o"] = np.digitize(table["v"], [-0.5, 0.3, 1])
    table["g"] = np.where(table.index < 100, "rare", "usual")
    options = {"cells": "g", "per_cell": ["cut(o)"], "family": {"o": "ordinal"}}

    assert mf.fit([*HECKMAN, "o ~ x"], table, correlated=True, **options).converged


def test_gaps_in_every_other_row():
    table = selected(60_000)
    table.loc[::2, "y"] = np.nan
    fits = [mf.fit(HECKMAN, t, correlated=True) for t in (table, table[::-1])]

    assert fits[0].converged
    assert fits[0].llf == pytest.approx(fits[1].llf, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_missing_information_of_a_rare_group_is_its_share_of_gaps(seed):
    rng, rows = np.random.default_rng(seed), 40_000
    g, b = 1.0 * (np.arange(rows) < 100), rng.beta(4, 4, rows)
    b[rng.random(rows) < expit(-1.5 + 2 * b)] = np.nan
    model, table = ["b ~ g", "missing(b) ~ b"], pd.DataFrame({"b": b, "g": g})
    fit = mf.fit(model, table, family="beta", fixed={"missing(b)~b": 2})

    assert fit.fmi["g"] == pytest.approx(np.isnan(b[:100]).mean(), abs=0.06)


def test_a_spare_column_is_not_added_to_a_model_of_selection():
    table = selected(6_000).eval("spare = u + 2 * v")[["x", "z", "y", "spare"]]
    model = mf.Model(HECKMAN, correlated=True)
    imputations = mf.impute(table, model=model, m=10, seed=1)
    pooled = imputations.fit("y ~ x")

    assert abs(pooled.params["Intercept"]) < 3 * pooled.bse["Intercept"]
    assert any("'spare' did not help" in note for note in imputations.notes)
