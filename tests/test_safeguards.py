"""What a fit says or refuses when its answer rests on little."""

import numpy as np
import pandas as pd
import pytest
from conftest import hidden_by_value, make_table, with_gaps
from scipy.special import expit

import missfit as mf


def test_no_predictor_left_out_is_said_plainly():
    fit = mf.fit(["y ~ x", "missing(y) ~ y + x"], hidden_by_value(make_table(), "y", 2))
    spare = mf.fit(["y ~ x", "missing(y) ~ y"], hidden_by_value(make_table(), "y", 2))

    assert "WARNING: The answer rests only on the assumed distribution" in str(fit)
    assert any("profile('missing(y)~y')" in note for note in fit.notes)
    assert "rests only" not in str(spare)


def test_singular_information_is_refused():
    table = hidden_by_value(make_table(), "event")

    with pytest.raises(mf.NotIdentifiedError, match=r"singular.*mf\.sensitivity"):
        mf.fit(["event ~ b", "missing(event) ~ event * b"], table)


@pytest.mark.parametrize("name", ["y", "event"])
def test_a_slope_that_runs_to_infinity_is_a_boundary(name):
    table = make_table(400)
    lost = (
        table["y"] > 0.8 if name == "y" else (table["event"] == 1) & (table["x"] > 0.3)
    )
    table[name] = table[name].mask(lost)
    with pytest.warns(mf.ConvergenceWarning, match="boundary"):
        fit = mf.fit([f"{name} ~ x", f"missing({name}) ~ {name}"], table)
    profile = fit.profile(f"missing({name})~{name}")

    assert not fit.converged
    assert f"missing({name})~{name}" in fit.boundary
    assert fit.joint.bse.isna().all()
    assert fit.mean().bse.isna().all()
    assert "n/a" in str(fit)
    assert np.isinf(profile.conf_int()).sum() == 1
    assert profile.lower * profile.upper > 0


def test_a_later_wave_does_not_count_as_a_predictor_left_out():
    table = hidden_by_value(make_table(), "y", 2)
    table["later"] = table["heavy"].where(table["y"].notna())
    fit = mf.fit(["later ~ y", "y ~ x", "missing(y) ~ y + x"], table)

    assert "rests only" in str(fit)


@pytest.mark.filterwarnings("ignore::missfit.errors.ConvergenceWarning")
@pytest.mark.parametrize("seed", [8, 19, 40])
def test_no_start_beats_the_default_when_causes_are_unknown(seed):
    """These samples have their highest peak where a cause at random changes sign."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=150)
    y = 0.6 * x + 0.8 * rng.normal(size=150)
    lost = (rng.random((2, 150)) < expit([x - 1, -1 - 1.5 * y])).any(axis=0)
    table = pd.DataFrame({"x": x, "y": np.where(lost, np.nan, y)})
    model = ["y ~ x", "missing(y, 'a') ~ x", "missing(y, 'b') ~ y"]
    start = {"missing(y,a)~x": -2, "missing(y,b)~y": 2}

    assert (
        mf.fit(model, table).llf
        > mf.fit(model, table, control={"start": start}).llf - 0.02
    )


def test_an_auxiliary_in_a_hazard_keeps_its_equation():
    table = make_table().assign(a=lambda t: t["y"] + 0.5 * t["w"])
    table = hidden_by_value(table, "y", of=table["a"])
    plain = mf.fit("y ~ x", table, auxiliary="a")
    modelled = mf.fit(["y ~ x", "missing(y) ~ a"], table, auxiliary="a")
    forgotten = mf.fit(["y ~ x", "missing(y) ~ a"], table)

    assert modelled.params.to_numpy() == pytest.approx(plain.params.to_numpy())
    assert any("only to explain gaps" in note for note in forgotten.notes)
    assert not any("only to explain gaps" in note for note in modelled.notes)


def test_whether_an_auxiliary_applies_is_modelled_too():
    full = make_table(20_000)
    applies = np.random.default_rng(3).random(20_000) < expit(2 * full["y"])
    table = with_gaps(full, "y", share=0.5).assign(
        a=(full["y"] + 0.5 * full["w"]).where(applies),
        a__reason=np.where(applies, None, "not applicable"),
    )
    fit = mf.fit("y ~ x", table, auxiliary="a")

    assert (abs(fit.params - mf.fit("y ~ x", full).params) / fit.bse).max() < 3


def test_a_term_that_counts_only_where_observed():
    table = with_gaps(make_table(), "w")
    fit = mf.fit("y ~ x + observed(w) + observed(w):w", table)

    assert fit.margins().params.to_dict() == pytest.approx(
        {"x": fit.params["x"], "w": fit.params["observed(w):w"]}
    )
    assert any("count as 0" in note for note in fit.notes)


def test_a_range_that_holds_every_value_changes_nothing():
    table = with_gaps(make_table(), "share")
    ranged = mf.fit("share ~ x", table, bounds={"share": (0, 1)})

    pd.testing.assert_frame_equal(ranged.tidy(), mf.fit("share ~ x", table).tidy())
    assert any("as if they had none" in note for note in ranged.notes)


@pytest.mark.parametrize("weights", [None, "tries"])
def test_censoring_that_leaves_a_parameter_open_is_refused(weights):
    table = make_table()
    above = np.where(table["y"] > 0.5, 0.5, np.nan)
    split = table.assign(lo=above, hi=np.where(np.isnan(above), 0.5, np.nan))
    low = table.assign(y=table["y"].where((table["y"] > 0) & (table["g"] != "c")))

    with pytest.raises(mf.NotIdentifiedError, match="one threshold"):
        mf.fit("interval(lo, hi) ~ x", split, weights=weights)
    with pytest.raises(mf.NotIdentifiedError, match=r"g\[T.c\].*censored in every row"):
        mf.fit("y ~ x + g", low, bounds={"y": (None, 0)}, weights=weights)


def test_a_censored_fit_simulates_and_predicts():
    table = make_table(2000).assign(x=lambda t: t["x"].where(t["x"] > 0), limit=0)
    fit = mf.fit("y ~ x", table, bounds={"x": (None, 0)})
    again = mf.fit(fit.model, fit.simulate(seed=1))
    by_column = mf.fit("y ~ x", table, bounds={"x": (None, "limit")})

    assert (abs(again.params - fit.params) / fit.bse).max() < 4
    assert by_column.predict(pd.DataFrame({"x": [1.0]}))[0] == pytest.approx(
        fit.params.sum()
    )


def test_many_rows_summed_once_give_the_same_fit():
    table = hidden_by_value(with_gaps(make_table(2000), "x"), "y").assign(n=3)
    model = ["y ~ x + z", "missing(y) ~ y"]
    counted = mf.fit(
        model, table, weights=mf.frequencies("n"), cov="robust", covariates="normal"
    )
    repeated = mf.fit(model, pd.concat([table] * 3), cov="robust", covariates="normal")
    plain = [
        mf.fit("y ~ x + z", t, covariates="normal").fmi
        for t in (table, pd.concat([table] * 3))
    ]

    assert repeated.llf == pytest.approx(counted.llf)
    pd.testing.assert_frame_equal(
        repeated.joint.tidy(), counted.joint.tidy(), rtol=1e-3
    )
    pd.testing.assert_series_equal(*plain)


@pytest.mark.parametrize("held", [{}, {"y~Intercept": 1}])
@pytest.mark.parametrize(
    ("seed", "complete", "gaps"),
    [(2203701983, 50, "w"), (3432986540, 50, "w"), (4, 12, "x"), (1, 12, "xw")],
)
def test_fixed_sigmas_reach_the_higher_maximum(seed, complete, gaps, held):
    # In these samples a single start can lead to a far lower one.
    rng = np.random.default_rng(seed)
    z = rng.random(500 if complete == 50 else 212)
    x = rng.normal(1 + z)
    w = rng.normal(1 + z + 2 * x)
    y = rng.normal(1 + z + 2 * x + 3 * w)
    table = pd.DataFrame({"y": y, "x": x, "w": w, "z": z})[: complete + 200].copy()
    table.loc[complete:, list(gaps)] = np.nan
    fixed = {"sigma(y)": 1, "sigma(x)": 1, "sigma(w)": 1} | held
    model = mf.Model(["y ~ z + x + w", "x ~ z", "w ~ z + x"], fixed=fixed)

    start = dict.fromkeys(["y~Intercept", "y~z", "x~z", "w~z"], 1)
    start |= {"x~Intercept": 1, "w~Intercept": 1, "y~x": 2, "y~w": 3, "w~x": 2}

    best = mf.fit(model, table, control={"start": start})
    assert mf.fit(model, table).llf == pytest.approx(best.llf)


def test_a_start_may_be_a_fits_own_parameters_with_the_cells_probabilities():
    model, table = mf.Model("y ~ x", cells="g"), with_gaps(make_table(), "g")
    fit = mf.fit(model, table)

    again = mf.fit(model, table, control={"start": fit.joint.params})

    assert again.llf == pytest.approx(fit.llf)
    assert len(again.trace) == 1


def test_a_family_whose_levels_are_in_another_order_is_noted():
    table = make_table().assign(s=lambda t: np.where(t.b == 1, "yes", "no"))

    def noted(*levels):
        fit = mf.fit("s ~ z", table, family=mf.families.Binomial(levels=levels))
        return any("column's order, no, yes" in note for note in fit.notes)

    assert noted("yes", "no")
    assert not noted("no", "yes")
