"""Plans against fits to the data that they describe."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from plan_designs import CHAIN, DESIGNS, NORMAL, Z, named
from scipy import stats

import missfit as mf
from missfit.analysis.planning import refinement

ROWS = 30_000


def assert_as_planned(plan, analysis, fit):
    """Observed errors vary about the expected ones by up to 2% at this size."""
    planned = plan.se[analysis].dropna()
    limit = (plan.params + plan.bias[analysis])[planned.index]

    assert fit.bse[planned.index].to_numpy() == pytest.approx(planned, rel=0.06)
    assert ((fit.params[planned.index] - limit) / planned).abs().max(skipna=False) < 4


@pytest.mark.parametrize("name", DESIGNS)
def test_a_large_study_comes_out_as_planned(name):
    model, params, patterns = DESIGNS[name]
    plan = mf.plan(model, params, patterns, ROWS, Z)

    fit = mf.fit(model, plan.simulate(1), cov="observed")

    assert plan.identified.all()
    assert not plan.bias["all"].any()
    assert_as_planned(plan, "all", fit.joint)


@pytest.mark.parametrize(
    ("name", "analysis"),
    [
        ("gaps by design", "complete"),
        ("gaps by outcome", "complete"),
        ("two causes", "response"),
        ("waves", "at_random"),
    ],
)
def test_an_analysis_that_ignores_the_mechanism_has_the_planned_bias(name, analysis):
    model, params, _ = DESIGNS[name]
    plan = mf.plan(model, params, n=ROWS, design=Z)
    data = mf.simulate(model, params, ROWS, Z, seed=2)

    cases = "all" if analysis == "at_random" else analysis
    fit = mf.fit(CHAIN, data, cases=cases, cov="robust")

    assert plan.bias[analysis].any() == (name != "gaps by design")
    assert_as_planned(plan, analysis, fit.joint)


def test_a_slope_that_is_known_to_be_zero_makes_the_mechanism_ignorable():
    model, params, _ = DESIGNS["selection"]
    params = params | {"missing(y)~Intercept": 0, "missing(y)~y": 0}

    plan = mf.plan(model, params, n=100, design=Z, known="missing(y)~y")

    counted = mf.plan(CHAIN, NORMAL, {("x", "y"): 50, ("x",): 50}, design=Z)
    pd.testing.assert_frame_equal(plan.variance, counted.variance, rtol=1e-6)


@pytest.mark.parametrize("name", ["logistic", "negbin", "gaps by outcome", "heckman"])
def test_sobol_points_agree_with_gauss_rules(name, monkeypatch):
    exact = mf.plan(*DESIGNS[name], 1, Z)
    monkeypatch.setattr(refinement, "_MOST_ROWS", 0)

    rough = mf.plan(*DESIGNS[name], 1, Z)

    assert (exact._method, rough._method) == ("Gauss rules", "Sobol points")
    pd.testing.assert_frame_equal(rough.variance, exact.variance, rtol=0.01)
    assert ((rough.bias - exact.bias) / exact.se).abs().max(axis=None) < 0.005


def test_many_hazards_are_thinned_without_changing_the_answer(monkeypatch):
    names = [f"x{k}" for k in range(5)]
    model = [f"y ~ z + {' + '.join(names)}", *(f"{x} ~ 1" for x in names)]
    model += [f"missing({x}) ~ z" for x in names]
    params = named("y", Intercept=0, z=1, **dict.fromkeys(names, 0.5)) | {"sigma(y)": 1}
    for x in names:
        params |= named(f"missing({x})", Intercept=-1, z=2)
        params |= {f"{x}~Intercept": 0, f"sigma({x})": 1}
    exact = mf.plan(model, params, n=1, design=Z)
    monkeypatch.setattr(refinement, "_MOST_ROWS", 0)

    rough = mf.plan(model, params, n=1, design=Z)

    assert rough.patterns.iloc[0] == pytest.approx(exact.patterns.iloc[0])
    pd.testing.assert_frame_equal(rough.variance, exact.variance, rtol=0.01)


@pytest.mark.parametrize("name", ["normal", "logistic"])
def test_planned_power_is_the_share_of_studies_that_reject(name):
    model, params, patterns = DESIGNS[name]
    plan = mf.plan(
        model, params | {"y~x": 0.1 if name == "normal" else 0.2}, patterns, 600, Z
    )
    methods = {
        cases: partial(mf.fit, model, cases=cases) for cases in ("complete", "all")
    }

    found = mf.study(plan.simulate, methods, {"x": 0}, 250, seed=1).table.xs(
        "x", level=1
    )

    planned = plan.power("x")[found.index]
    assert planned.between(0.3, 0.8).all()
    assert ((found["power"] - planned).abs() < 3 * found["power_mcse"]).all()


@pytest.fixture(scope="module")
def pilot():
    data = mf.simulate(*DESIGNS["gaps by outcome"][:2], 400, Z, seed=3)
    return mf.fit("y ~ x + z", data, cov="observed")


def test_a_pilot_alone_gives_its_own_variances_in_proportion(pilot):
    plan = mf.plan(pilot, n=1600)

    assert plan.se["all"].to_numpy() == pytest.approx(pilot.joint.bse / 2, rel=1e-5)
    assert plan.bias.isna().all(axis=None)
    assert plan.patterns[("y", "x")] == pytest.approx(4 * pilot.blocks["B1"])
    assert mf.plan("y ~ x + z", pilot, n=1600).variance.equals(plan.variance)


def test_a_pilot_with_patterns_is_its_estimates_stated(pilot, tmp_path):
    patterns, change = mf.two_phase("x", 0.3), {"y~x": 0.1}
    stated = mf.plan(CHAIN, {**pilot.joint.params, **change}, patterns, 500, Z)
    pilot.save(tmp_path / "pilot.missfit")

    own_rows = mf.plan(pilot, change, patterns, 500)
    saved = mf.plan(mf.load(tmp_path / "pilot.missfit"), change, patterns, 500, Z)

    pd.testing.assert_frame_equal(own_rows.variance, stated.variance, rtol=1e-9)
    pd.testing.assert_frame_equal(saved.variance, stated.variance, rtol=1e-9)
    assert own_rows.power("x").to_numpy() == pytest.approx(stated.power("x"))


def test_a_pilot_with_a_skewed_covariate_and_a_category_can_be_planned_from():
    data = mf.datasets.load("boys")
    fit = mf.fit("wgt ~ hgt + tv + reg", data)
    plan = mf.plan(fit, patterns=mf.two_phase("tv", 0.5), n=ROWS)
    own = plan._truth.bound.equations

    # The pilot's own equations and shapes, which a new fit would learn afresh.
    assert "flexible" in {e.family.name for e in own}
    found = mf.fit("wgt ~ hgt + tv + reg", plan.simulate(1), cases="complete")
    planned = plan.se["complete"].filter(like="wgt~")
    assert found.bse.to_numpy() == pytest.approx(planned, rel=0.06)


def test_a_pilots_missingness_equations_make_the_gaps():
    model, params, _ = DESIGNS["selection"]
    fit = mf.fit(model, mf.simulate(model, params, 2000, Z, seed=4))

    plan = mf.plan(fit, {"missing(y)~y": 2.0})

    stated = mf.plan(model, {**fit.joint.params, "missing(y)~y": 2}, n=2000, design=Z)
    pd.testing.assert_frame_equal(plan.variance, stated.variance, rtol=1e-6)
    pd.testing.assert_frame_equal(plan.bias, stated.bias, rtol=1e-6)


def test_simulated_rows_have_the_planned_counts_and_each_patterns_design():
    design = {("x", "y"): {"z": [0.0, 1.0]}, ("y",): {"z": [5.0, 6.0, 7.0]}}
    plan = mf.plan(CHAIN, NORMAL, {("x", "y"): 10, ("y",): 30}, design=design)

    data = plan.simulate(1)

    assert data.groupby(data.x.isna()).z.value_counts().to_dict() == {
        (False, 0): 5, (False, 1): 5, (True, 5): 10, (True, 6): 10, (True, 7): 10
    }  # fmt: skip
    assert data.equals(plan.simulate(1))
    assert not data.equals(plan.simulate(2))


def test_a_second_phase_may_follow_the_outcome_and_a_column_of_the_design():
    design = Z.assign(site=list("aabbb"))
    phases = mf.two_phase("x", "0.1 + 0.5 * (abs(y) > 1) + 0.3 * (site == 'a')")
    plan = mf.plan(CHAIN, NORMAL, phases, ROWS, design)

    data = plan.simulate(1)

    assert data.x.count() == pytest.approx(plan.patterns[("y", "x")], abs=4 * 87)
    assert_as_planned(plan, "all", mf.fit(CHAIN, data, cov="observed").joint)
    assert np.abs(plan.bias.loc["y~x", "complete"]) > 0.05


PLAIN = ["y ~ x", "x ~ 1"]
UNIT = named("y", Intercept=0, x=1) | {"x~Intercept": 0, "sigma(y)": 1, "sigma(x)": 1}


def test_a_censored_response_has_tobits_information_and_selects_no_rows():
    params = {"y~Intercept": 0.5, "sigma(y)": 1}
    density, below = stats.norm.pdf(0.5), stats.norm.cdf(-0.5)

    plan = mf.plan("y ~ 1", params, n=1, known="variances", bounds={"y": (None, 0)})
    gappy = mf.plan(PLAIN, UNIT, mf.two_phase("x", 0.5), 200, bounds={"y": (None, 0)})

    information = 1 - below - 0.5 * density + density**2 / below
    assert plan.variance.to_numpy() == pytest.approx(1 / information, rel=1e-6)
    assert not gappy.bias.any(axis=None)
    assert gappy.variance["response"].equals(gappy.variance["all"].rename("response"))


def test_a_censored_pilot_takes_its_own_patterns():
    options = {"bounds": {"y": (None, 0)}}
    plan = mf.plan(PLAIN, UNIT, mf.two_phase("x", 0.5), 2000, **options)
    fit = mf.fit(PLAIN, plan.simulate(1), **options)

    again = mf.plan(fit, patterns=mf.plan(fit).patterns)

    assert again.se["all"].to_numpy() == pytest.approx(fit.joint.bse, rel=0.06)


def test_from_a_pilot_each_analysis_has_the_errors_of_its_own_fit():
    hazard = named("missing(x)", Intercept=0, y=3)
    data = mf.simulate([*PLAIN, "missing(x) ~ y"], UNIT | hazard, 500, seed=5)
    data["g"] = ["rare"] + ["usual"] * 499
    data.loc[0, "x"] = 0.0
    fit = partial(mf.fit, ["y ~ x + g", "x ~ 1"], data, cov="observed")

    plan = mf.plan(fit())

    for cases in ("complete", "all"):
        own = fit(cases=cases).joint.bse
        assert plan.se[cases].to_numpy() == pytest.approx(own, rel=1e-4)


def test_equations_added_to_a_pilot_keep_its_own(pilot):
    hazard = named("missing(y)", Intercept=-1, y=1)

    plan = mf.plan([pilot, "missing(y) ~ y"], hazard | {"y~x": 0.1})

    params = {**pilot.joint.params, **hazard, "y~x": 0.1}
    stated = mf.plan([*CHAIN, "missing(y) ~ y"], params, n=400, design=Z)
    pd.testing.assert_frame_equal(plan.variance, stated.variance, rtol=1e-6)
    pd.testing.assert_frame_equal(plan.bias, stated.bias, rtol=1e-6)


def test_a_pilots_automatic_categories_survive_a_new_mechanism():
    fit = mf.fit("albumin ~ age + hepato", mf.datasets.load("pbc"))
    hazard = named("missing(hepato)", Intercept=-7, albumin=2)

    plan = mf.plan([fit, "missing(hepato) ~ albumin"], hazard, n=ROWS)

    assert_as_planned(plan, "all", mf.fit(fit.model, plan.simulate(1)).joint)


def test_a_rare_row_of_the_design_is_not_lost_among_sobol_points():
    design = {"g": [0, 1], "w": [99_999, 1]}
    make = partial(
        mf.plan,
        ["y ~ x + g", "x ~ 1"],
        UNIT | {"y~g": 0},
        n=1,
        design=design,
        weights="w",
    )

    rough = make(patterns=mf.two_phase("x", "0.5 + 0 * (y > 1)"))

    exact = make(patterns=mf.two_phase("x", 0.5))
    assert rough._method == "Sobol points"
    pd.testing.assert_frame_equal(rough.variance, exact.variance, rtol=0.02)


def test_the_log_of_a_normal_covariate_far_from_zero_is_allowed():
    params = UNIT | {"x~Intercept": 25, "sigma(x)": 4}
    params["y~log(x)"] = params.pop("y~x")

    plan = mf.plan(["y ~ log(x)", "x ~ 1"], params, mf.two_phase("x", 0.5), 2)

    logs = np.log(stats.norm(25, 4).ppf((np.arange(10**6) + 0.5) / 10**6))
    assert plan.se.loc["y~log(x)", "complete"] == pytest.approx(1 / logs.std(), 1e-4)
