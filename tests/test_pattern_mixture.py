"""Pattern mixtures, against closed forms and regressions chained by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import make_table
from scipy.special import expit

import missfit as mf

WAVES = ["y1", "y2", "y3"]


def panel(size=300):
    rng = np.random.default_rng(6)
    arm = rng.integers(2, size=size)
    y = np.cumsum(rng.standard_normal((3, size)) + 0.4 * arm, axis=0)
    left = np.logical_or.accumulate(rng.random((2, size)) < expit(0.7 * y[1:] - 2))
    y[1:][left] = np.nan
    return pd.DataFrame({"arm": arm, "y1": y[0], "y2": y[1], "y3": y[2], "n": 1.0})


def chained(table, restriction, shift=0):
    """The table filled with conditional means, which is all that a mean needs."""
    last = table[WAVES].notna().sum(axis=1)
    filled = table.copy()
    for wave, formula in ((2, "y2 ~ arm + y1"), (3, "y3 ~ arm + y1 + y2")):
        lend = {
            "complete": last == 3,
            "neighbouring": last == wave,
            "available": last >= wave,
        }
        own = table[lend[restriction]]
        predicted = smf.wls(formula, own, weights=own["n"]).fit().predict(filled)
        filled[f"y{wave}"] = filled[f"y{wave}"].fillna(predicted + shift)
    return smf.wls("y3 ~ arm", filled, weights=filled["n"]).fit().params


def jackknife(estimate, table):
    """The standard errors from each row's influence."""
    base, steps = estimate(table), 1e-5 * np.eye(len(table))
    moves = [(estimate(table.assign(n=1 + step)) - base) / 1e-5 for step in steps]
    return np.sqrt(np.square(moves).sum(axis=0))


@pytest.mark.parametrize("restriction", ["complete", "neighbouring", "available"])
def test_each_restriction_with_shifts(restriction):
    table = panel(70)
    found = mf.pattern_mixture(
        "y3 ~ arm", table, restriction, -1.5, waves=WAVES, cov="robust"
    )

    def by_hand(rows):
        return chained(rows, restriction, -1.5).to_numpy()

    assert found.params.to_numpy() == pytest.approx(by_hand(table))
    assert found.bse.to_numpy() == pytest.approx(jackknife(by_hand, table), rel=1e-3)
    assert found.mean("y3", by="arm").params.to_numpy() == pytest.approx(
        np.cumsum(by_hand(table))
    )
    assert found.shares["rows"].sum() == 70


def test_model_based_errors_agree_with_robust_ones_in_a_large_sample():
    plain, robust = (
        mf.pattern_mixture(
            "y3 ~ arm", panel(20_000), "neighbouring", 2, waves=WAVES, cov=cov
        )
        for cov in (None, "robust")
    )

    assert plain.bse.to_numpy() == pytest.approx(robust.bse.to_numpy(), rel=0.03)


def test_shifts_by_arm_and_by_variable():
    table = panel()
    by_arm = mf.pattern_mixture("y3 ~ arm", table, shift={1: 2}, by="arm", waves=WAVES)
    last = mf.pattern_mixture("y3 ~ 1", table, shift={"y3": 2}, waves=WAVES)
    none = mf.pattern_mixture("y3 ~ 1", table, waves=WAVES)

    assert by_arm.params.to_numpy() == pytest.approx(
        chained(table, "available", 2 * table["arm"]).to_numpy()
    )
    assert last.params.iloc[0] - none.params.iloc[0] == pytest.approx(
        2 * table["y3"].isna().mean()
    )


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + g", "event ~ x + b"])
def test_borrowing_from_all_available_is_the_ignorable_fit(gappy, formula):
    found, fit = mf.pattern_mixture(formula, gappy, "ACMV"), mf.fit(formula, gappy)

    pd.testing.assert_frame_equal(found.tidy(), fit.tidy(), rtol=1e-3)


def test_borrowing_from_complete_cases_needs_no_order(gappy):
    found = mf.pattern_mixture("y ~ x", gappy, "complete cases", covariates="normal")
    whole = gappy.dropna(subset=["x", "y"])
    guess = smf.ols("y ~ x", whole).fit().predict(gappy).fillna(whole["y"].mean())

    assert found.mean().params.iloc[0] == pytest.approx(gappy["y"].fillna(guess).mean())


@pytest.mark.parametrize("weight", [0, 0.5, 3])
def test_littles_closed_form(weight):
    table = panel(80)

    def closed_form(rows):
        seen = rows.dropna(subset="y2")
        (s11, s12), (_, s22) = np.cov(
            seen[["y1", "y2"]].T, aweights=seen["n"], bias=True
        )
        y1, y2 = np.average(seen[["y1", "y2"]], 0, seen["n"])
        return y2 + (np.average(rows["y1"], 0, rows["n"]) - y1) * (
            weight * s22 + s12
        ) / (weight * s12 + s11)

    found = mf.pattern_mixture(
        "y2 ~ y1", table, {"y1": 1, "y2": weight}, cov="robust"
    ).mean("y2")

    assert found.params.iloc[0] == pytest.approx(closed_form(table))
    assert found.bse.iloc[0] == pytest.approx(jackknife(closed_form, table), rel=1e-3)


def test_a_combination_that_no_distribution_fits_is_refused():
    with pytest.raises(mf.NotIdentifiedError, match="varies too little"):
        mf.pattern_mixture("y2 ~ y1", panel(80), {"y1": 1, "y2": -4})


def test_one_set_is_a_selection_model():
    model = ["y2 ~ y1 + arm", "missing(y2) ~ y2"]
    found = mf.pattern_mixture(model, panel(), sets=[[("y2",), ()]])

    pd.testing.assert_frame_equal(
        found.tidy(), mf.fit(model, panel()).tidy(), rtol=1e-4
    )


@pytest.mark.parametrize("restriction", ["complete", "neighbouring", "available"])
def test_singleton_sets_are_a_pattern_mixture(restriction):
    sets = [[("y1", "y2", "y3")], [("y1", "y2")], [("y1",)]]
    plain = mf.pattern_mixture("y3 ~ arm", panel(), restriction, 1, waves=WAVES)
    found = mf.pattern_mixture(
        ["y3 ~ arm", "missing(y3) ~ y3"], panel(), restriction, 1, sets, waves=WAVES
    )

    assert found.params.to_numpy() == pytest.approx(plain.params.to_numpy())
    assert found.bse.to_numpy() == pytest.approx(plain.bse.to_numpy(), rel=0.02)


def test_unit_nonresponse_beside_selection_on_items():
    table = make_table(600)
    rng = np.random.default_rng(1)
    table["y"] = table["y"].mask(rng.random(600) < expit(table["y"] - 1))
    absent = rng.random(600) < expit(table["z"] - 1)
    table.loc[absent, ["x", "y"]] = np.nan
    model = ["y ~ x + z", "x ~ z", "missing(y) ~ y"]
    found = mf.pattern_mixture(model, table, shift=-1, sets="unit")
    within = mf.fit(model, table[~absent])
    by_column = mf.pattern_mixture(
        model, table.assign(took_part=~absent), shift=-1, sets="took_part"
    )
    others = within.predict(table[absent]).mean() - 1
    present = (
        mf.pattern_mixture(model, table[~absent], sets=[["y", ()]])
        .mean()
        .params.iloc[0]
    )

    assert found.mean().params.iloc[0] == pytest.approx(
        np.average([present, others], weights=[sum(~absent), sum(absent)])
    )
    pd.testing.assert_frame_equal(by_column.tidy(), found.tidy())


def test_a_binary_analysis_of_a_filled_normal_variable():
    table = panel(400).assign(ill=lambda t: 1.0 * (t["y1"] > np.sin(np.arange(400))))
    found = mf.pattern_mixture(
        "ill ~ y2", table, shift={"y2": 1}, waves=["ill", "y1", "y2"]
    )
    lender = smf.ols("y2 ~ ill + y1", table).fit()
    points, weights = np.polynomial.hermite_e.hermegauss(30)
    guess, spread = lender.predict(table) + 1, np.sqrt(lender.ssr / lender.nobs)
    stacked = pd.concat(
        [
            table.assign(y2=table["y2"].fillna(guess + spread * t), n=w)
            for t, w in zip(points, weights, strict=True)
        ]
    )

    assert found.params.to_numpy() == pytest.approx(
        mf.fit("ill ~ y2", stacked, weights="n").params.to_numpy(), rel=1e-5
    )


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ("y ~ x", {"restriction": "nearest-ish"}, "must be one of"),
        ("y ~ x", {"restriction": "neighbouring"}, "not monotone"),
        (["y ~ x", "missing(y) ~ y"], {}, "Give sets="),
        ("y ~ x", {"sets": [[("x", "y")]]}, "exactly one"),
        ("y ~ x", {"sets": [[("q",)]]}, "names 'q'"),
        ("y ~ z", {"shift": [1, 2]}, "must be a number"),
        ("y ~ z", {"shift": {"z": 1}}, "nothing to shift"),
        ("y ~ x", {"restriction": {"x": 1, "y": 1}}, "gaps in only one"),
        ("y ~ x", {"restriction": {"x": 1}}, "two variables"),
    ],
)
def test_bad_requests_are_refused(gappy, model, keywords, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.pattern_mixture(model, gappy, **keywords)


def test_a_pattern_too_small_to_lend_is_refused():
    table = panel()
    table = table.drop(table.index[table["y2"].notna() & table["y3"].isna()][2:])

    with pytest.raises(
        mf.NotIdentifiedError, match=r"2 rows that must lend.*available"
    ):
        mf.pattern_mixture("y3 ~ arm", table, "neighbouring", waves=WAVES)


def test_those_who_died_are_left_out_of_later_waves():
    table = panel()
    died = table["y2"].isna() & (table.index % 2 == 0)
    table["y2__reason"] = np.where(died, "not applicable", None)
    found, alive = (
        mf.pattern_mixture(["y3 ~ y2", "y2 ~ y1"], t, shift=1, waves=WAVES)
        for t in (table, table[~died])
    )

    assert found.params.to_numpy() == pytest.approx(alive.params.to_numpy())
