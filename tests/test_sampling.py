"""`cases`, weights, frequencies, clusters, strata and subsets."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import missfit as mf

MODEL = "y ~ x + b + z"


def assert_same(fit, other):
    np.testing.assert_allclose([fit.params, fit.bse], [other.params, other.bse], 1e-5)


def test_complete_cases_give_least_squares_and_say_so(gappy):
    fit = mf.fit(MODEL, gappy, cases="complete")

    assert_same(fit, smf.ols(MODEL, gappy).fit())
    assert any("can be biased" in note for note in fit.notes)


def test_response_cases_equal_dropping_rows_without_a_response(gappy):
    assert_same(
        mf.fit(MODEL, gappy, cases="response"), mf.fit(MODEL, gappy.dropna(subset="y"))
    )


@pytest.mark.parametrize("cov", [None, "robust"])
@pytest.mark.parametrize("model", [MODEL, "event ~ skewed + scale(z)"])
def test_frequencies_equal_repeated_rows(gappy, model, cov):
    gappy["skewed"] = gappy.skewed.mask(gappy.w.isna())
    gappy["n"] = gappy.tries - 1
    fit = mf.fit(model, gappy, weights=mf.frequencies("n"), cov=cov)
    repeated = mf.fit(model, gappy.loc[gappy.index.repeat(gappy.n)], cov=cov)

    assert_same(fit, repeated)
    assert (fit.nobs, fit.llf) == pytest.approx((repeated.nobs, repeated.llf))


def test_sampling_weights_give_the_weighted_sandwich_at_any_scale(table):
    usual = smf.wls(MODEL, table, weights=table.tries).fit(cov_type="HC0")

    for weights in ("tries", 1e6 * table.tries.to_numpy(), table.tries[::-1]):
        fit = mf.fit(MODEL, table, weights=weights)
        np.testing.assert_allclose(fit.params, usual.params)
        np.testing.assert_allclose(fit.bse, usual.bse * np.sqrt(300 / 299), 1e-6)
        assert (fit.df == 299).all()


def test_clusters_match_statsmodels(table):
    table["site"] = np.random.default_rng(0).integers(40, size=300)
    options = {"groups": table.site, "use_correction": False}
    usual = smf.logit("event ~ x", table).fit(
        disp=0, cov_type="cluster", cov_kwds=options
    )
    fit = mf.fit("event ~ x", table, cluster="site")

    np.testing.assert_allclose(fit.bse, usual.bse * np.sqrt(40 / 39), 1e-6)
    assert (fit.df == 39).all()


def test_copies_within_a_cluster_add_no_precision(gappy):
    gappy["id"] = [f"P{k}" for k in range(300)]
    twice = pd.concat([gappy, gappy]).sample(frac=1, random_state=0)

    assert_same(mf.fit(MODEL, twice, cluster="id"), mf.fit(MODEL, gappy, cluster="id"))


def test_a_subset_keeps_the_design(table):
    table["site"] = np.arange(300) % 10
    fit = mf.fit(
        "y ~ 1",
        table,
        weights="tries",
        strata="g",
        cluster="site",
        subset="site < 8 and z > 0",
    )
    weights = table.tries * ((table.site < 8) & (table.z > 0))
    mean = np.average(table.y, weights=weights)
    totals = (
        (weights * (table.y - mean) / weights.sum())
        .groupby([table.g, table.site])
        .sum()
    )
    variance = totals.groupby("g").agg(lambda t: len(t) * t.var()).sum()

    assert (fit.params.iloc[0], fit.bse.iloc[0] ** 2) == pytest.approx((mean, variance))
    assert fit.df.iloc[0] == (totals != 0).sum() - 3


def test_a_condition_that_gaps_leave_unknown_is_reported(gappy):
    fit = mf.fit("y ~ x + z", gappy, subset="g != 'a'")

    assert_same(fit, mf.fit("y ~ x + z", gappy, subset=gappy.g.isin(["b", "c"])))
    assert any(f"leaves out {gappy.g.isna().sum()}" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "z"}, "'z' is negative in row"),
        ({"weights": "b"}, "'b' is missing in row"),
        ({"weights": "g"}, "text or categories"),
        ({"weights": [1, 2]}, "each of the 300 rows"),
        ({"weights": np.zeros(300)}, "No row has"),
        ({"weights": mf.frequencies("skewed")}, "not a whole number"),
        ({"cluster": "g"}, "'g' is missing in row"),
        ({"cluster": "sight"}, "no column 'sight'"),
        ({"strata": "z"}, "single row"),
        ({"subset": "z"}, "true or false"),
        ({"subset": "z > 100"}, "No row meets"),
        ({"subset": "__import__('os')"}, "not available"),
        ({"cases": "some"}, "cases must be"),
        ({"cov": "HC3"}, "cov must be"),
        ({"method": "newton"}, "method must be"),
        ({"seed": -1}, "seed must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"control": {"maxiter": 3}}, "max_iterations"),
        ({"fixed": {"y~q": 0}}, "not a parameter"),
        ({"family": "poison"}, "not a family"),
        ({"family": "poisson"}, "whole numbers"),
    ],
)
def test_a_bad_option_names_its_cause(gappy, options, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.fit(MODEL, gappy, **options)


def test_an_ampersand_joins_comparisons(table):
    rows = ((table.g == "a") & (table.z > 0)) | (table.x > 1)

    assert mf.fit(MODEL, table, subset="g == 'a' & z > 0 | x > 1").nobs == rows.sum()
