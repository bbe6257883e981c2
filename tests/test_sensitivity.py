"""Shifts, slopes, orders and tipping points, against closed forms and plain refits."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from brute import check_maximum, line, linear
from conftest import make_table, trial, with_gaps
from scipy import stats
from scipy.special import expit, logit

import missfit as mf


def rows(result, term):
    return result.table[result.table["term"] == term]


@pytest.mark.parametrize("kind", ["shift", "slope"])
@pytest.mark.parametrize(
    ("formula", "variable", "keywords"),
    [
        ("y ~ x + g + z", "y", {}),
        ("y ~ x + g + z", "x", {"cov": "robust"}),
        ("event ~ x + b", "event", {"weights": "tries"}),
        ("y ~ x + z", "y", {"auxiliary": "w", "cluster": "tries"}),
    ],
)
def test_no_departure_is_the_ignorable_fit(gappy, kind, formula, variable, keywords):
    fit = mf.fit(formula, gappy, **keywords).tidy()
    table = mf.sensitivity(
        formula, gappy, variable, **{kind: [0, 1e-7]}, **keywords
    ).table

    for _, found in table.groupby(kind):
        for column in ("estimate", "std_error"):
            assert found[column].to_numpy() == pytest.approx(
                fit[column].to_numpy(), rel=2e-4
            )


def test_a_shift_moves_the_mean_by_its_share():
    y = make_table(100)["y"].mask(np.arange(100) < 30)
    found = mf.sensitivity(
        "y ~ 1", pd.DataFrame({"y": y}), "y", shift=[-2, 0], cov="observed"
    )
    variance = y.var(ddof=0) / 70 + 2**2 * 0.3 * 0.7 / 100

    assert found.table["estimate"].to_numpy() == pytest.approx(
        y.mean() + np.array([-0.6, 0])
    )
    assert found.table["std_error"][0] == pytest.approx(np.sqrt(variance))
    assert found.means()["estimate"].to_numpy() == pytest.approx(
        found.table["estimate"].to_numpy()
    )
    assert found.means()["std_error"].to_numpy() == pytest.approx(
        found.table["std_error"].to_numpy()
    )


def test_a_binary_variable_shifts_in_log_odds():
    table = trial()
    seen, share = table["event"].mean(), table["event"].isna().mean()
    mixed = (1 - share) * seen + share * expit(logit(seen) + 1.5)
    found = mf.sensitivity("event ~ 1", table, "event", shift=1.5)

    assert found.table["estimate"][0] == pytest.approx(logit(mixed))
    assert found.means()["estimate"][0] == pytest.approx(mixed)


@pytest.mark.parametrize(
    ("name", "family"), [("count", "poisson"), ("positive", "gamma")]
)
def test_a_shift_under_a_log_link_is_a_ratio(name, family):
    table = with_gaps(make_table(), name)
    mean = table[name].mean() * (1 + table[name].isna().mean() * np.expm1(0.5))
    found = mf.sensitivity(f"{name} ~ 1", table, name, shift=0.5, family=family)

    assert found.table["estimate"][0] == pytest.approx(np.log(mean), abs=1e-5)


def test_a_nominal_variable_leans_to_one_level():
    table = with_gaps(make_table(), "g")
    shares, lost = (
        table["g"].value_counts(normalize=True).sort_index(),
        table["g"].isna().mean(),
    )

    for level in "ac":
        tilted = shares * np.exp(1.0 * (shares.index == level))
        found = mf.sensitivity("g ~ 1", table, "g", shift=1, level=level).means()
        assert found["estimate"].to_numpy() == pytest.approx(
            ((1 - lost) * shares + lost * tilted / tilted.sum()).to_numpy()
        )
    with pytest.raises(mf.ModelError, match="level="):
        mf.sensitivity("g ~ 1", table, "g")


def by_filling(table, shifts):
    filled = table["y"].fillna(
        smf.ols("y ~ arm + x", table).fit().predict(table) + shifts
    )
    return smf.ols("y ~ arm + x", table.assign(y=filled)).fit().params.to_numpy()


def test_shifts_by_reason_and_by_arm_are_those_of_filled_tables():
    table, formula = trial(), "y ~ arm + x"
    refused, drug = table["y__reason"] == "refused", table["arm"] == "drug"
    cases = [
        ({"shift": 2, "reason": "refused"}, 2 * refused),
        (
            {"shift": {"refused": 2, "moved": -1}, "reason": ["refused", "moved"]},
            3 * refused - 1,
        ),
        ({"shift": {"drug": -1, "placebo": 0.5}, "by": "arm"}, 0.5 - 1.5 * drug),
        (
            {"shift": {"drug": -1}, "by": "arm", "reason": "refused"},
            -1 * (drug & refused),
        ),
    ]

    for keywords, shifts in cases:
        found = mf.sensitivity(formula, table, "y", **keywords).table
        assert found["estimate"].to_numpy() == pytest.approx(by_filling(table, shifts))


def test_robust_errors_of_a_shift_are_those_of_the_infinitesimal_jackknife():
    table = with_gaps(trial(60), "x").assign(n=1.0)

    def slope(weights):
        found = mf.sensitivity(
            "y ~ x", table, "y", shift=2, weights=weights, covariates="normal"
        )
        return rows(found, "x").iloc[0]

    base = slope(np.ones(60))
    moves = [
        (slope(1 + 1e-4 * e)["estimate"] - base["estimate"]) / 1e-4 for e in np.eye(60)
    ]
    assert base["std_error"] == pytest.approx(
        np.sqrt(np.square(moves).sum() * 60 / 59), rel=2e-3
    )


def test_a_shifted_covariate_is_refitted_by_maximum_likelihood():
    table = with_gaps(make_table(), "x")
    fit = mf.sensitivity(
        "y ~ x + z", table, "x", cov="observed", covariates="normal"
    ).at(1.5)
    grid, weights = line(-10, 10, 100)
    lost, y, z = (
        table[["x"]].isna().to_numpy(),
        table[["y"]].to_numpy(),
        table[["z"]].to_numpy(),
    )
    x = np.where(lost, grid, table[["x"]])

    def log_likelihood(p):
        terms = stats.norm.pdf(y, linear(p, "y", x=x, z=z), p["sigma(y)"])
        terms *= stats.norm.pdf(x, linear(p, "x", z=z) + 1.5 * lost, p["sigma(x)"])
        return np.log((terms * np.where(lost, weights, 1 / 100)).sum(axis=1)).sum()

    check_maximum(fit, log_likelihood)


@pytest.mark.parametrize(
    ("model", "keywords", "same", "name"),
    [
        ([], {}, ["missing(y) ~ y + x"], "missing(y)~y"),
        (["missing(y) ~ y"], {}, ["missing(y) ~ y"], "missing(y)~y"),
        (
            [],
            {"reason": "refused"},
            ["missing(y, 'moved') ~ mar()", "missing(y, 'refused') ~ y + x"],
            "missing(y,refused)~y",
        ),
    ],
)
def test_each_slope_is_the_fit_with_it_fixed(model, keywords, same, name):
    table = trial()
    found = mf.sensitivity(
        ["y ~ x", *model], table, "y", slope=np.linspace(-4, 4, 9), **keywords
    )

    for slope, own in found.table.groupby("slope"):
        fit = mf.fit(["y ~ x", *same], table, fixed={name: slope})
        assert (abs(own["estimate"].to_numpy() - fit.params) / fit.bse).max() < 1e-3
        assert own["std_error"].to_numpy() == pytest.approx(
            fit.bse.to_numpy(), rel=1e-3
        )


def test_a_slope_for_each_arm():
    table = trial().assign(other=lambda t: 1 - t["b"])
    found = mf.sensitivity("y ~ b + x", table, "y", slope={1: [1], 0: [-0.5]}, by="b")
    hazard = "missing(y) ~ b + x + y + y:b"
    fit = mf.fit(
        ["y ~ b + x", hazard],
        table,
        fixed={"missing(y)~y": -0.5, "missing(y)~y:b": 1.5},
    )

    assert found.table["estimate"].to_numpy() == pytest.approx(
        fit.params.to_numpy(), abs=1e-5
    )


def test_a_slope_on_a_text_variable():
    table = trial().assign(said=lambda t: t["event"].map({0: "no", 1: "yes"}))
    text, coded = (
        mf.sensitivity(f"{v} ~ x", table, v, slope=[-1, 2]).table
        for v in ("said", "event")
    )

    pd.testing.assert_frame_equal(text, coded)


def test_orders_of_causes():
    causes = ["missing(y, 'moved') ~ mar()", "missing(y, 'refused') ~ y"]
    found = mf.sensitivity(["y ~ x", *causes], trial(), "y", orders=True)
    both = mf.sensitivity(["y ~ x", *causes], trial(), "y", slope=[0, 1], orders=True)

    for label, order in (("moved, refused", causes), ("refused, moved", causes[::-1])):
        fit = mf.fit(["y ~ x", *order], trial())
        own = found.table[found.table["order"] == label]
        assert own["estimate"].to_numpy() == pytest.approx(fit.params.to_numpy())
    assert len(both.table) == 8
    assert len(both.tipping_point("x")) == 2
    assert len(found.plot().get_yticks()) == 2
    assert len(both.plot().get_legend().get_texts()) == 2
    assert "refused, moved" in str(found)
    plt.close("all")


@pytest.mark.parametrize("kind", ["shift", "slope"])
def test_a_tipping_point_is_a_root_whatever_the_grid(kind):
    def analysis(grid):
        return mf.sensitivity("y ~ x + z", trial(), "y", **{kind: grid})

    coarse, fine = analysis([-6, 6]), analysis(np.linspace(-6, 6, 25))
    point = coarse.tipping_point("x")
    level = coarse.tipping_point("mean(y)", null=0.1)

    assert point == pytest.approx(fine.tipping_point("x"), abs=1e-3)
    assert abs(coarse.at(point).conf_int().loc["x"]).min() < 1e-5
    assert abs(coarse.at(level).mean("y").conf_int() - 0.1).min(axis=None) < 1e-5
    assert analysis([0, 0.1]).tipping_point("x") is None
    assert "none in range" in str(analysis([0, 0.1]))


def test_the_default_grid_follows_the_units():
    table = trial()
    plain, scaled = (
        mf.sensitivity("y ~ x", table.assign(y=k * table["y"]), "y") for k in (1, 1e4)
    )

    assert len(plain.grids["shift"]) == 21
    assert plain.grids["shift"][10] == 0
    assert scaled.tipping_point("Intercept") == pytest.approx(
        1e4 * plain.tipping_point("Intercept")
    )
    assert scaled.table["p_value"].to_numpy() == pytest.approx(
        plain.table["p_value"].to_numpy()
    )


def test_two_at_once_give_a_boundary_and_contours():
    grid = np.linspace(-3, 3, 5)
    found = mf.sensitivity(
        "y ~ arm", trial(), "y", shift={"drug": grid, "placebo": grid}, by="arm"
    )
    edge = found.tipping_point("arm[T.placebo]").dropna()

    assert len(rows(found, "Intercept")) == 25
    assert len(edge) > 1
    for point in edge.iloc[:, :2].to_numpy():
        assert abs(found.at(*point).conf_int().iloc[1]).min() < 1e-6
    assert "Hatched" in found.plot().get_title()
    plt.close("all")


def test_a_curve_marks_its_tipping_point():
    found = mf.sensitivity("y ~ x", trial(), "y", shift=range(-6, 7))
    axes = found.plot("x")

    assert axes.lines[1].get_ydata() == pytest.approx(
        rows(found, "x")["estimate"].to_numpy()
    )
    assert axes.lines[2].get_xdata()[0] == pytest.approx(found.tipping_point("x"))
    plt.close("all")


def test_fits_that_fail_are_counted():
    with pytest.warns(mf.ConvergenceWarning, match="did not converge"):
        found = mf.sensitivity(
            "y ~ x", trial(), "y", slope=[0, 3], control={"max_iterations": 1}
        )

    assert not found.converged
    assert found.table["estimate"][~found.table["converged"]].isna().all()


@pytest.mark.parametrize(
    ("model", "variable", "keywords", "message"),
    [
        ("y ~ x", "x", {}, "no row in which 'x' is missing"),
        ("y ~ x", "x", {"slope": 1}, "no row in which 'x' is missing"),
        ("y ~ x", "Y", {}, "Did you mean 'y'"),
        ("y ~ x", "y", {"reason": "died"}, "no row in which.*'died'"),
        ("y ~ x", "y", {"shift": 1, "slope": 1}, "not both"),
        ("y ~ x", "y", {"shift": [np.nan]}, "list of numbers"),
        ("y ~ x", "y", {"shift": {"dug": 1}, "by": "arm"}, "Did you mean 'drug'"),
        ("y ~ x", "y", {"by": "event"}, "has gaps"),
        ("y ~ x", "y", {"cases": "complete"}, "cases='all'"),
        ("y ~ x", "y", {"shift": range(9000)}, "limit"),
        ("y ~ x", "y", {"orders": True}, "two or more"),
        ("y ~ x", "y", {"wieghts": "x"}, "Did you mean 'weights'"),
        (["y ~ x", "missing(y) ~ y"], "y", {"shift": 1}, "Use slope="),
    ],
)
def test_bad_requests_are_refused(model, variable, keywords, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.sensitivity(model, trial(), variable, **keywords)
