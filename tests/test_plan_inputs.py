"""What a plan accepts, refuses and shows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from plan_designs import CHAIN, DESIGNS, NORMAL, PATTERNS, Z, named

import missfit as mf

XS = ["a", "b", "c"]
FORMS = ["y ~ a + b + c", "a ~ 1", "b ~ a", "c ~ a + b"]
ITEMS = named("y", Intercept=0, a=0.3, b=0.3, c=0.3) | named("a", Intercept=0)
ITEMS |= named("b", Intercept=0, a=0.4) | named("c", Intercept=0, a=0.2, b=0.2)
ITEMS |= {f"sigma({name})": 1 for name in ("y", *XS)}


def plan(params=NORMAL, patterns=PATTERNS, n=200, design=Z, model=CHAIN, **options):
    return mf.plan(model, params, patterns, n, design, **options)


def same(first, second):
    pd.testing.assert_frame_equal(first.variance, second.variance, rtol=1e-7)


@pytest.mark.parametrize("name", ["normal", "gaps by outcome"])
def test_units_change_nothing_but_the_scale(name):
    model, params, patterns = DESIGNS[name]
    units = {"y": 1e-6, "x": 1e9, "z": 1e12}

    def unit(name):
        left, _, right = name.removeprefix("sigma(").removesuffix(")").partition("~")
        return units.get(left, 1) / units.get(right, 1)

    scaled = {name: x * unit(name) for name, x in params.items()}
    first, second = (
        plan(params, patterns, model=model),
        plan(scaled, patterns, design=Z * 1e12, model=model),
    )

    factors = first.params.index.map(unit)
    pd.testing.assert_frame_equal(second.se.div(factors, axis=0), first.se, rtol=1e-6)
    pd.testing.assert_frame_equal(second.power(), first.power(), rtol=1e-6)


def test_a_predictor_far_from_zero_is_no_false_singularity():
    moved = NORMAL | {"y~Intercept": 0.2 + 0.4e6, "x~Intercept": 0.3 - 0.5e6}

    far = plan(moved, design=Z + 1e6)

    assert far.se.loc["y~z"].to_numpy() == pytest.approx(plan().se.loc["y~z"])


def test_the_design_may_come_in_any_order_kind_or_with_weights():
    repeated = pd.DataFrame({"z": [2.0, 0, 0, 1, 0, 1]})
    weighted = pd.DataFrame({"z": [0.0, 1, 2, 9], "w": [3, 2, 1, 0]})
    before = repeated.copy()

    first = plan(design=repeated)

    same(first, plan(design=pl.from_pandas(repeated[::-1])))
    same(first, plan(design=weighted, weights="w"))
    same(first, plan(design={key: repeated for key in PATTERNS}))
    assert repeated.equals(before)


def test_patterns_may_be_shares_in_any_order_and_name_the_complete_predictors():
    spelt = {("z", "y", "x"): 0.4, ("y", "z"): 0.3, ("z", "x"): 0.2, (): 0.1}

    same(plan(), plan(patterns=spelt))
    same(plan(), plan(patterns=plan().patterns, n=None))
    same(plan(patterns={("x", "y"): 1, "y": 1}), plan(patterns=mf.two_phase("x", 0.5)))


def test_tables_that_hold_different_levels_keep_their_order():
    design = {
        ("x", "y"): {"z": pd.Categorical(["usual", "new"], ["usual", "new"])},
        ("y",): {"z": pd.Categorical(["new"])},
    }
    params = {name.replace("~z", "~z[T.new]"): x for name, x in NORMAL.items()}

    assert "y~z[T.new]" in plan(params, None, design=design).params


def test_a_fraction_that_is_an_expression_is_not_swapped_for_a_number():
    with pytest.raises(mf.ModelError, match="is a number"):
        plan(patterns=mf.two_phase("x", "expit(y)")).curve("fraction")


def test_an_incomplete_predictor_gets_the_equation_that_a_fit_would_add():
    found = plan(model="y ~ x + z")

    same(found, plan())
    assert "Equation added: x ~ z." in found.notes


def test_odd_names_work_and_stay_text():
    name = "<b>$x$ (mg)"
    params = {k.replace("x", name): value for k, value in NORMAL.items()}
    model = [f"y ~ `{name}` + z", f"`{name}` ~ z"]

    found = plan(params, {(name, "y"): 1, ("y",): 1}, model=model)

    assert found.power(name).equals(plan(patterns=mf.two_phase("x", 0.5)).power("x"))
    assert "<b>" not in found._repr_html_()
    assert not found.plot(term=name).yaxis.label.get_parse_math()


def test_with_no_gaps_a_trial_has_the_textbook_sample_size():
    params = {"y~Intercept": 0, "y~arm[T.treated]": 0.5, "sigma(y)": 1}

    found = mf.plan("y ~ arm", params, design={"arm": ["control", "treated"]})

    # 2 * 2 * (1.96 + 0.8416)**2 / 0.5**2 is 125.6.
    assert found.sample_size("arm").tolist() == [126] * 3
    assert not found.gains.any(axis=None)
    assert "no row has a gap" in found.notes[0]


def test_the_sample_size_is_the_least_that_gives_the_power_of_a_joint_test():
    found = mf.plan(*DESIGNS["category"], 100, Z)

    needed = found.sample_size("x", 0.9)["all"]

    powers = [found.power("x", n=n)["all"] for n in (needed - 1, needed)]
    assert powers[0] < 0.9 <= powers[1]
    assert found.power("x").equals(found.power(["y~x[T.b]", "x[T.c]"]))


def test_no_effect_needs_infinitely_many_rows():
    found = plan(NORMAL | {"y~x": 0})

    assert found.power("x").to_numpy() == pytest.approx(0.05)
    assert np.isinf(found.sample_size("x")).all()


def test_tied_parameters_are_one():
    tied = plan(NORMAL | {"y~z": 0.6}, equal=[["y~x", "y~z"]])

    information = plan(NORMAL | {"y~z": 0.6}).information["all"]
    merged = information.rename({"y~z": "y~x"}).rename(columns={"y~z": "y~x"})
    merged = (
        merged.groupby(level=0, sort=False).sum().T.groupby(level=0, sort=False).sum()
    )
    pd.testing.assert_frame_equal(tied.information["all"], merged, atol=1e-9)
    assert tied.changed({"y~x": 1}).params["y~z"] == pytest.approx(1)


def test_three_forms_identify_the_model_for_the_full_fit_alone():
    found = mf.plan(FORMS, ITEMS, mf.split_form(XS), 300)

    assert found.patterns.tolist() == pytest.approx([100] * 3)
    assert found.identified.to_dict() == {
        "complete": False,
        "response": True,
        "all": True,
    }
    assert found.variance["complete"].isna().all()
    assert np.isnan(found.power("a")["complete"])
    assert any("'complete' is unavailable" in note for note in found.notes)


def test_a_pair_that_no_form_asks_is_named():
    with pytest.raises(mf.NotIdentifiedError, match="'b' and 'a' are never observed"):
        mf.plan(FORMS, ITEMS, mf.split_form(XS, 1), 300)


def test_a_product_that_no_pattern_shows_is_named():
    model = ["y ~ a * b", "a ~ 1", "b ~ a"]
    params = named("y", Intercept=0, a=1, b=1) | {"y~a:b": 0.5, "a~Intercept": 0}
    params |= named("b", Intercept=0, a=1)
    pairs = {("a", "y"): 1, ("b", "y"): 1, ("a", "b"): 1}
    family = dict.fromkeys("yab", "binomial")

    with pytest.raises(mf.NotIdentifiedError, match=r"cannot determine .*'y~a:b'"):
        mf.plan(model, params, pairs, family=family)
    assert mf.plan(model, params, pairs, family=family, known="y~a:b").identified["all"]


def test_a_parameter_that_complete_rows_miss_does_not_cost_the_analysis():
    design = {("x", "y"): Z.assign(w=0.0), ("x",): Z.assign(w=1.0)}

    found = plan(NORMAL | {"x~w": 1}, None, None, design, ["y ~ x + z", "x ~ z + w"])

    assert found.se.loc["y~x", "complete"] == pytest.approx(0.8 / 1.2 / 5**0.5)
    assert np.isnan(found.se.loc["x~w", "complete"])
    assert "The analysis 'complete' cannot determine 'x~w'." in found.notes


def test_a_rare_level_is_planned_for():
    params = NORMAL | {"x~Intercept": -12, "x~z": 0}
    del params["sigma(x)"]

    found = plan(params, {("x", "y"): 1e8}, None, family={"x": "binomial"})

    assert found.variance.loc["y~x", "all"] == pytest.approx(
        0.64 * np.exp(12) / 1e8, 1e-4
    )


def test_an_unidentified_selection_model_still_shows_the_bias_of_ignoring_it():
    params = {"y~Intercept": 0} | named("missing(y)", Intercept=0, y=np.log(3))

    found = mf.plan(["y ~ 1", "missing(y) ~ y"], params, n=100, family="binomial")

    assert not found.identified["all"]
    assert found.bias.loc["y~Intercept", "at_random"] == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    ("against", "value", "changes"),
    [
        ("n", 50, {"n": 50}),
        ("x", 0.1, {"params": NORMAL | {"y~x": 0.1}}),
        ("sigma(x)", 3, {"params": NORMAL | {"sigma(x)": 3}}),
        (("y",), 0, {"patterns": PATTERNS | {("y",): 0}, "n": 140}),
    ],
)
def test_a_curve_is_the_plan_at_each_value(against, value, changes):
    curve = plan().curve(against, [value], "x", "se")

    assert curve.iloc[0].to_numpy() == pytest.approx(plan(**changes).se.loc["y~x"])
    assert len(plan().plot(against).lines) == 3


@pytest.mark.parametrize(
    "what",
    ["sample_size", "coverage", "variance", "bias", "gains", "determinant", "trace"],
)
def test_every_figure_can_be_drawn_against_the_fraction(what):
    found = plan(patterns=mf.two_phase("x", 0.5))

    line = found.plot("fraction", [0.5, 1], what=what).lines[-1]

    figure = getattr(found, what)
    own = figure("x") if callable(figure) else figure
    assert line.get_ydata()[0] == (own.loc["y~x"] if own.ndim == 2 else own)["all"]


def test_a_curve_has_a_gap_where_the_design_fails():
    curve = plan().curve(("x", "y"), [0, 80])

    assert curve.iloc[0].isna().all()
    assert curve.iloc[1].notna().all()


def test_the_summary_shows_bias_and_says_so():
    text = str(mf.plan(*DESIGNS["selection"], 500, Z))

    assert "at_random" in text
    assert "'complete' is biased for 'y~Intercept'" in text


def test_global_random_state_is_untouched_and_plans_repeat():
    state = np.random.get_state()[1].copy()  # noqa: NPY002

    first, second = (mf.plan(*DESIGNS["step"], 100, Z) for _ in range(2))

    assert first.variance.equals(second.variance)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def without(name):
    return {k: x for k, x in NORMAL.items() if k != name}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": None}, "needs params"),
        ({"params": without("sigma(x)")}, r"no value for 'sigma\(x\)'"),
        ({"params": NORMAL | {"y~w": 1}}, "'y~w' in params is not a parameter"),
        ({"params": NORMAL | {"y~x": np.nan}}, "params must map names to numbers"),
        ({"params": NORMAL | {"sigma(y)": 0}}, "must be above 0"),
        ({"fixed": {"y~x": 0}}, "two values"),
        ({"patterns": {("x", "Y"): 5}}, "Did you mean 'y'"),
        ({"patterns": {("x", "y"): -1}}, "count from 0 up"),
        ({"patterns": {("x", "y"): 0}}, "count of 0"),
        ({"patterns": {("x", "y"): 1, ("y", "x"): 1}}, "twice"),
        ({"patterns": [("x", "y")]}, "patterns must map"),
        ({"patterns": {("x", "y", "z"): 1, ("x", "y"): 1}}, "'z' has gaps"),
        ({"patterns": {("x",): 1, ("y",): 1}}, "never observed together"),
        ({"patterns": mf.two_phase("z", 0.5)}, "not a variable with an equation"),
        ({"patterns": mf.two_phase("x", "x > 0")}, "not known until phase two"),
        ({"patterns": mf.two_phase("x", "y")}, "must be from 0 to 1"),
        ({"patterns": mf.two_phase("x", "w")}, "no column 'w'"),
        ({"model": [*CHAIN, "missing(x) ~ 1"]}, "both say where the gaps are"),
        ({"model": [*CHAIN, "missing(z) ~ 1"], "patterns": None}, "'z' has gaps"),
        ({"model": [*CHAIN, "missing(x) ~ mar()"], "patterns": None}, "how to draw"),
        ({"model": ["missing(x) ~ 1", *CHAIN]}, "first equation is the analysis"),
        ({"n": 0}, "n must be"),
        ({"n": "100"}, "n must be"),
        ({"design": None}, "'z' has no equation and is not in design="),
        ({"design": Z.iloc[:0]}, "no rows"),
        ({"design": Z * 0}, "'z' has no variation"),
        ({"design": Z.where(Z.z < 1)}, "'z' is missing in row 5"),
        ({"design": {("x", "y"): Z}}, "no table for the pattern"),
        ({"design": Z.assign(w=-1), "weights": "w"}, "negative"),
        ({"known": "sigma(w)"}, "not a parameter"),
        ({"known": list(NORMAL)}, "Every parameter is known"),
        ({"bounds": {"x": (None, "z")}}, "come from columns"),
        ({"bounds": {"x": (None, 0)}}, "other gaps too"),
        ({"known": {"sigma(y)": 2}}, "names only"),
        (
            {"bounds": {"y": (None, 0)}, "patterns": mf.two_phase("x", "expit(y)")},
            "phase one does not always show",
        ),
        ({"famliy": "poisson"}, "Did you mean 'family'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(mf.MissfitError, match=message):
        plan(**changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.power("w"), "not a term or a parameter"),
        (lambda p: p.power("sigma(y)"), "not estimated"),
        (lambda p: p.power(alpha=5), "alpha"),
        (lambda p: p.sample_size(power=80), "power must lie"),
        (lambda p: p.curve("w"), "against="),
        (lambda p: p.curve("fraction"), "two-phase"),
        (lambda p: p.curve(values=[]), "list of numbers"),
        (lambda p: p.curve(what="se", alpha=0.1), "does not apply"),
        (lambda p: mf.two_phase("x", 30), "at most 1"),
        (lambda p: mf.split_form("abc"), "two or more blocks"),
        (lambda p: mf.split_form(map(str, range(40)), 20), "limit is 10,000"),
    ],
)
def test_bad_questions_are_refused(call, message):
    with pytest.raises(mf.MissfitError, match=message):
        call(plan(known="variances"))


def test_a_pilot_is_refused_where_its_rows_cannot_stand_for_the_study():
    data = plan().simulate(1)
    pilot = mf.fit(CHAIN, data)

    with pytest.raises(mf.ModelError, match="does not say how the gaps in 'y' arise"):
        mf.plan(pilot, {"y~x": 1})
    with pytest.raises(mf.ModelError, match="cases='complete'"):
        mf.plan(mf.fit(CHAIN, data, cases="complete"))
    with pytest.raises(mf.ModelError, match="Only missingness equations"):
        mf.plan([pilot, "z ~ 1"], {})
    with pytest.raises(mf.ModelError, match="'w' is not a variable of the pilot"):
        mf.plan([pilot, "missing(x) ~ w"], {})
    with pytest.raises(mf.ModelError, match="'z' has gaps"):
        mf.plan([pilot, "missing(z) ~ 1"], {"missing(z)~Intercept": 0})
    with pytest.raises(mf.ModelError, match="another model"):
        mf.plan("y ~ x", pilot)
