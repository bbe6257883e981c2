"""Sensitivity analyses of models with auxiliaries, waves, ties and unknown causes."""

import numpy as np
import pytest
from brute import linear
from conftest import make_table, trial, with_gaps
from scipy.special import expit

import missfit as mf


@pytest.mark.parametrize("family", ["normal", "lognormal", "binomial"])
def test_an_auxiliary_does_not_pull_a_shift_back(family):
    full = make_table()
    y = {
        "normal": full["y"],
        "lognormal": np.exp(full["y"] / 2),
        "binomial": full["event"],
    }[family]
    table = with_gaps(full.assign(y=y, a=y + 0.4 * full["w"]), "y")
    found = mf.sensitivity(
        "y ~ x", table, "y", shift=[0, 1, 2], auxiliary="a", family=family
    )
    first, second = 300 * np.diff(found.means()["estimate"])
    lost = table[table["y"].isna()]

    if family == "binomial":
        p = found.at(0).joint.params
        residual = lost["a"] - linear(p, "a", x=lost["x"]) - p["a~y"] / 2
        odds = linear(p, "y", x=lost["x"]) + p["a~y"] * residual / p["sigma(a)"] ** 2
        assert first == pytest.approx((expit(odds + 1) - expit(odds)).sum())
    elif family == "normal":
        assert first == pytest.approx(len(lost))
    else:
        assert second / first == pytest.approx(np.e, rel=1e-5)


def test_the_mean_at_no_shift_is_the_fits():
    fit = mf.fit("y ~ x + arm", trial()).mean()
    means = mf.sensitivity("y ~ x + arm", trial(), "y", shift=[0, 1e-9]).means()

    assert means["std_error"].to_numpy() == pytest.approx(fit.bse.iloc[0])


@pytest.mark.parametrize(
    ("hazard", "held"), [("I(y - x) + z", "I(y - x)"), ("y + y:z", "y")]
)
def test_a_slope_keeps_the_rest_of_its_hazard(hazard, held):
    model, name = ["y ~ x + z", f"missing(y) ~ {hazard}"], f"missing(y)~{held}"
    found = mf.sensitivity(model, trial(), "y", slope=0.5, fixed={name: 9})
    fit = mf.fit(model, trial(), fixed={name: 0.5})

    assert found.table["estimate"].to_numpy() == pytest.approx(
        fit.params.to_numpy(), abs=1e-5
    )
    assert any("place of the fixed" in note for note in found.notes)


def test_slopes_tied_across_waves_move_together():
    table = trial().assign(
        last=lambda t: t["heavy"].where(t["y"].notna() & (t["w"] < 1))
    )
    model = ["last ~ y", "y ~ x", "missing(y) ~ y + x", "missing(last) ~ last + y"]
    tied = ["missing(y)~y", "missing(last)~last"]
    found = mf.sensitivity(
        model, table, "last", slope=0.7, waves=["y", "last"], equal=[tied]
    )
    fit = mf.fit(model, table, waves=["y", "last"], fixed=dict.fromkeys(tied, 0.7))

    assert found.table["estimate"].to_numpy() == pytest.approx(
        fit.params.to_numpy(), abs=1e-5
    )
    assert f"bears on {table['last'].isna().sum()} gaps" in found.notes[0]


def test_only_arms_with_gaps_are_varied():
    table = trial().assign(y=lambda t: t["y"].fillna(t["heavy"].where(t["g"] == "a")))

    assert list(
        mf.sensitivity("y ~ x", table, "y", by="g", subset="g != 'c'").grids
    ) == ["shift[b]"]
    with pytest.raises(mf.DataError, match="no row in which"):
        mf.sensitivity("y ~ x", table, "y", by="g", shift={"a": [0, 1]})


@pytest.mark.parametrize(
    ("model", "variable", "family"),
    [
        ("y ~ x", "y", "student_t"),
        ("y ~ 0 + x", "y", "normal"),
        ("positive ~ x", "positive", "lognormal"),
        ("y ~ positive", "positive", "normal"),
    ],
)
def test_a_mean_has_no_jump_at_no_shift(model, variable, family):
    table = with_gaps(make_table(), "y", "positive")
    fit = mf.fit(model, table, family=family).mean(variable)
    means = mf.sensitivity(
        model, table, variable, shift=[0, 1e-8], family=family
    ).means(variable)

    assert means["estimate"].to_numpy() == pytest.approx(fit.params.iloc[0], rel=1e-4)
    assert means["std_error"].to_numpy() == pytest.approx(fit.bse.iloc[0], rel=0.01)


@pytest.mark.parametrize("more", ["heavy ~ y", "missing(w) ~ y"])
def test_an_equation_further_down_does_not_pull_a_shift_back(more):
    table = with_gaps(make_table(), "y", "w", "heavy")
    means = mf.sensitivity(["y ~ x", more], table, "y", shift=[0, 1]).means()

    assert means["estimate"].diff()[1] == pytest.approx(table["y"].isna().mean())


def test_a_shift_that_is_pulled_back_says_so():
    table = with_gaps(make_table(), "count")
    found = mf.sensitivity(
        "count ~ x", table, "count", 0.5, family="poisson", auxiliary="y"
    )

    assert any("less than the shift" in note for note in found.notes)


def test_slopes_when_causes_are_not_recorded():
    table = trial().drop(columns="y__reason")
    model = ["y ~ x", "missing(y, 'a') ~ 1", "missing(y, 'b') ~ y"]
    found = mf.sensitivity(model, table, "y", slope=[0, 1])
    fits = mf.fit("y ~ x", table), mf.fit(model, table, fixed={"missing(y,b)~y": 1})

    for column, wanted in (("estimate", "params"), ("std_error", "bse")):
        expected = np.concatenate([getattr(fit, wanted) for fit in fits])
        assert found.table[column].to_numpy() == pytest.approx(expected, rel=1e-4)
    assert "Tipping point" in str(found)


def test_the_default_hazard_of_a_wave_has_the_earlier_ones():
    table = trial().assign(
        last=lambda t: t["heavy"].where(t["y"].notna() & (t["w"] < 1))
    )
    waves = ["y", "last"]
    found = mf.sensitivity(["last ~ y", "y ~ x"], table, "last", slope=1, waves=waves)
    tied = ["last ~ y", "y ~ x", "missing(y) ~ y", "missing(last) ~ last"]

    assert "missing(last) ~ last + y + x was added" in found.notes[0]
    assert any(
        "Waves in no equation" in n
        for n in mf.fit("last ~ x", table, waves=waves).notes
    )
    with pytest.raises(mf.ModelError, match="Vary only one"):
        mf.sensitivity(
            tied,
            table,
            waves,
            slope=1,
            waves=waves,
            equal=[["missing(y)~y", "missing(last)~last"]],
        )


def test_a_shift_beside_many_gaps_agrees_with_the_finer_rule_of_a_mixture():
    table = with_gaps(make_table(600), "y", "x", "w", "z", "heavy", share=0.35)
    formula, keywords = "y ~ x + w + z + heavy", {"covariates": "normal"}
    found = mf.sensitivity(formula, table, "y", 2, **keywords).table
    mixed = mf.pattern_mixture(formula, table, shift=2, **keywords).tidy()

    assert found["estimate"].to_numpy() == pytest.approx(mixed["estimate"].to_numpy())
    assert found["std_error"].to_numpy() == pytest.approx(
        mixed["std_error"].to_numpy(), rel=0.01
    )
