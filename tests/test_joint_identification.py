"""Joint models' special cases, and what they say when the data cannot decide."""

import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import with_gaps
from joint_tools import (
    HECKMAN,
    RHO,
    box,
    covariates,
    heckman,
    hermite,
    limits,
    says,
    selected,
    shared,
)
from scipy import linalg, stats
from scipy.special import expit

import missfit as mf
from missfit.errors import ConvergenceWarning, NotIdentifiedError

KINDS = {"y": "beta", "z": "ordinal"}


def two_outcomes(rows=120):
    table = covariates(rows, "x w e f")
    return table.assign(a=1 + table.x + table.e, b=2 * (table.w + table.e - table.f))


def test_normal_outcomes_alone_are_iterated_seemingly_unrelated_regressions():
    table = two_outcomes()
    fit, n = heckman(table, ["a ~ x", "b ~ w"]), len(table)
    design = linalg.block_diag(*(np.c_[np.ones(n), table[k]] for k in "xw"))
    y, cov = np.r_[table.a, table.b], np.eye(2)
    for _ in range(50):
        weighted = design.T @ np.kron(np.linalg.inv(cov), np.eye(n))
        slopes = np.linalg.solve(weighted @ design, weighted @ y)
        residuals = (y - design @ slopes).reshape(2, n)
        cov = residuals @ residuals.T / n
    sd, found = np.sqrt(np.diag(cov)), fit.joint.params

    np.testing.assert_allclose(found.filter(like="~"), slopes, atol=1e-5)
    np.testing.assert_allclose(found.filter(like="sigma"), sd, rtol=1e-5)
    assert found["corr(a,b)"] == pytest.approx(cov[0, 1] / sd.prod(), abs=1e-5)
    normal = stats.multivariate_normal(cov=cov)
    assert fit.llf == pytest.approx(normal.logpdf(residuals.T).sum())


def test_with_equal_predictors_they_are_least_squares_with_divisor_n():
    table = two_outcomes()
    joint = heckman(table, ["a ~ x + w", "b ~ x + w"]).joint
    design = np.c_[np.ones(120), table[["x", "w"]]]
    slopes, squares = np.linalg.lstsq(design, table[["a", "b"]], rcond=None)[:2]
    errors = np.sqrt(np.outer(squares / 120, np.diag(np.linalg.inv(design.T @ design))))

    np.testing.assert_allclose(
        joint.params.filter(like="~"), slopes.T.ravel(), atol=1e-5
    )
    np.testing.assert_allclose(
        joint.params.filter(like="sigma") ** 2, squares / 120, rtol=1e-5
    )
    np.testing.assert_allclose(joint.bse.filter(like="~"), errors.ravel(), rtol=1e-4)


@pytest.mark.parametrize("engine", ["correlated", "latent"])
def test_gaps_cut_off_from_the_outcomes_add_a_binary_regression(engine):
    if engine == "correlated":
        table, right, link = selected(300), "x + w", "probit"
        model, options = (
            ["y ~ x", "z ~ x"],
            {"correlated": True, "family": {"z": "ordinal"}},
        )
        gaps, zero = f"observed(y) ~ {right}", [RHO, "corr(z,observed(y))"]
    else:
        table, right, link = shared(), "v", "logit"
        model = ["y ~ x + offset(b)", "z ~ h + offset(b)"]
        options = {"latent": "b", "family": KINDS}
        gaps, zero = "observed(y) ~ v + y", ["observed(y)~y"]
    both = mf.fit(
        [*model, gaps], table, fixed=dict.fromkeys(zero, 0), cov="observed", **options
    )
    alone = mf.fit(model, table, cov="observed", **options)
    binary = mf.fit(
        f"r ~ {right}", table.assign(r=table.y.notna()), family=f"binomial:{link}"
    )
    names = alone.joint.params.index

    assert both.llf == pytest.approx(alone.llf + binary.llf, abs=1e-4)
    assert (
        (both.joint.params[names] - alone.joint.params) / alone.joint.bse
    ).abs().max() < 2e-3
    np.testing.assert_allclose(both.joint.bse[names], alone.joint.bse, rtol=2e-3)
    assert "NMAR" not in str(both.ignorability)


def in_cells(**changes):
    """Selected data in two cells, with some columns replaced in the south."""
    table = selected(300).assign(c=np.tile(["north", "south"], 150))
    for name, change in changes.items():
        table[name] = table[name].mask(table.c == "south", change(table))
    return table


ORDINAL = {"family": {"z": "ordinal"}}
REFUSED = {
    "constant in a cell": (in_cells(x=lambda t: 2), HECKMAN, {}, "x.*south"),
    "collinear in a cell": (in_cells(w=lambda t: 2 * t.x), HECKMAN, {}, "w@south"),
    "constant where the outcome is seen": (
        in_cells(x=lambda t: t.x.where(t.y.isna(), 1)),
        HECKMAN,
        {},
        "x.*south",
    ),
    "constant beside cut points": (
        in_cells(x=lambda t: 2),
        ["z ~ x", "full ~ w"],
        ORDINAL | {"per_cell": "cut(z)"},
        "x.*south",
    ),
    "empty category": (
        in_cells(z=lambda t: t.z.clip(upper=1)),
        ["z ~ x", "full ~ x"],
        ORDINAL | {"per_cell": "cut(z)"},
        "'z' is never 2.*south.*Merge",
    ),
    "always seen in a cell": (
        in_cells(y=lambda t: t.full),
        HECKMAN,
        {},
        r"observed\(y\).*south.*Merge",
    ),
    "never seen in a cell": (in_cells(y=lambda t: np.nan), HECKMAN, {}, "south.*'y'"),
    "never together": (
        in_cells().assign(z=lambda t: t.z.where(t.y.isna())),
        ["y ~ x", "z ~ x"],
        ORDINAL,
        "'y' and 'z' are never observed in the same row.*fixed=",
    ),
    "never together in a cell": (
        in_cells(z=lambda t: t.z.where(t.y.isna())),
        ["y ~ x", "z ~ x"],
        ORDINAL | {"per_cell": "corr(y,z)"},
        "south",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_design_that_cannot_identify_the_model_is_refused_by_name(name):
    table, model, options, message = REFUSED[name]

    with pytest.raises(NotIdentifiedError, match=message):
        heckman(table, model, cells="c", **options)


@pytest.mark.parametrize(
    ("table", "model", "options", "term"),
    [
        (
            in_cells(z=lambda t: 2),
            ["z ~ x", "full ~ x"],
            ORDINAL | {"cells": "c"},
            "@south",
        ),
        (in_cells().assign(y=lambda t: t.full.where(t.w > 0)), HECKMAN, {}, "'w'"),
    ],
    ids=["outcome", "selection"],
)
def test_separation_in_a_joint_model_is_not_a_converged_fit(
    table, model, options, term
):
    with pytest.warns(ConvergenceWarning, match=term):
        fit = heckman(table, model, **options)

    assert not fit.converged


def test_outcomes_never_seen_together_fit_once_their_correlation_is_set():
    table, model, options, _ = REFUSED["never together"]
    fit = heckman(table, model, fixed={"corr(y,z)": 0.3}, **options)
    apart = (
        mf.fit("y ~ x", table).llf + mf.fit("z ~ x", table, family="ordinal:probit").llf
    )

    assert fit.llf == pytest.approx(apart)


def test_selection_without_an_instrument_says_that_it_rests_on_normality():
    table = selected()
    without = heckman(table, ["y ~ x + w", HECKMAN[1]])

    assert says(without, "no instrument", RHO, "profile")
    assert not says(heckman(table), "no instrument")
    assert not says(heckman(table), "weakly")


def test_a_bounded_outcome_without_a_shadow_variable_says_so():
    table = shared(500)
    without, beside = (
        mf.fit(["y ~ x", f"missing(y) ~ y + {other}"], table, family="beta")
        for other in "xv"
    )

    assert says(without, "rests only on", "missing(y)~y")
    assert not says(beside, "rests only on")


def test_an_ordinal_selected_without_covariates_is_not_identified():
    table = selected().assign(z=lambda t: t.z.where(t.y.notna()))

    with pytest.raises(NotIdentifiedError, match=r"corr\(z,observed\(z\)\)"):
        heckman(table, ["z ~ 1", "observed(z) ~ 1"], **ORDINAL)


def expected_counts(table, chances, **columns):
    """Each row in each of its possible states, weighted by that state's chance."""
    states = [
        table.assign(count=np.round(chance), **{n: v[k] for n, v in columns.items()})
        for k, chance in enumerate(chances)
    ]
    return pd.concat(states, ignore_index=True)


@pytest.mark.parametrize(("right", "weak"), [("x", True), ("x + w", False)])
def test_a_selected_ordinal_is_weakly_identified_until_it_has_an_instrument(
    right, weak
):
    table, corr = covariates(40, "x w"), np.array([[1, 0.5], [0.5, 1]])
    eta, chances = 0.3 + 0.5 * table.x + (not weak) * table.w, []
    for z, seen in [(0, 1), (1, 1), (2, 1), (np.nan, 0)]:
        ends = np.stack([limits(z, [-1, 1], 0.5 * table.x), limits(seen, [0], eta)], -1)
        chances.append(1e6 * box(*ends, corr))
    table = expected_counts(table, chances, z=[0, 1, 2, np.nan])
    model = ["z ~ x", f"observed(z) ~ {right}"]
    fit = heckman(table, model, weights=mf.frequencies("count"), **ORDINAL)

    assert fit.joint.params["corr(z,observed(z))"] == pytest.approx(0.5, abs=0.01)
    assert says(fit, "eigenvalue", "corr(z,observed(z))") == weak


def test_the_latent_of_one_ordinal_alone_is_weakly_identified():
    table, (u, weights) = covariates(40, "x"), hermite(40)
    eta = table[["x"]].to_numpy() + u
    below = [expit(cut - eta) @ weights for cut in (-np.inf, -1, 1, np.inf)]
    table = expected_counts(table, 1e6 * np.diff(below, axis=0), z=[0, 1, 2])
    fit = mf.fit(
        "z ~ x + offset(b)",
        table,
        latent="b",
        weights=mf.frequencies("count"),
        **ORDINAL,
    )

    assert fit.joint.params["sigma(b)"] == pytest.approx(1, abs=0.02)
    assert says(fit, "eigenvalue", "sigma(b)")


def test_the_latent_of_a_beta_and_an_ordinal_is_not_called_weak():
    model = ["y ~ x + offset(b)", "z ~ h + offset(b)"]
    fit = mf.fit(model, shared(1000), family=KINDS, latent="b")

    assert not says(fit, "weakly")
    assert abs(fit.joint.params["sigma(b)"] - 0.7) < 3 * fit.joint.bse["sigma(b)"] < 0.3


def test_a_latent_that_only_adds_to_a_normal_error_is_not_identified():
    with pytest.raises(NotIdentifiedError, match=r"sigma\(b\)"):
        mf.fit("full ~ x + offset(b)", selected(), latent="b")


def test_restarts_find_the_highest_of_several_maxima_and_list_the_others():
    """Heavy tails can pass for selection from either side."""
    model, several = ["y ~ x", "observed(y) ~ x"], 0
    for seed in range(6):
        table = selected(300, rho=0, seed=seed)
        errors = np.random.default_rng(seed + 50).standard_t(4, 300)
        table["y"] = (table.x + errors).where(table.y.notna())
        fit = heckman(table, model)
        climbs = [
            heckman(table, model, control={"start": {RHO: rho}}).llf
            for rho in (-0.9, -0.5, 0, 0.5, 0.9)
        ]
        several += len(fit.maxima) > 1

        assert fit.llf == pytest.approx(max(climbs), abs=1e-5)
        assert fit.llf == fit.maxima.llf[0]
        assert (np.diff(fit.maxima.llf) < -1e-4).all()
        assert says(fit, "maxim") == (len(fit.maxima) > 1)
        for _, peak in fit.maxima.iterrows():
            again = heckman(table, model, control={"start": peak.drop("llf").to_dict()})
            assert again.llf == pytest.approx(peak.llf, abs=1e-5)
    assert several


def on_boundary(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = mf.fit(*arguments, **options)
    assert [w.category for w in caught] == [ConvergenceWarning] * (not fit.converged)
    assert says(fit, "boundary")
    assert "boundary" in str(fit.summary())
    assert fit.joint.bse[fit.boundary].isna().all()
    return fit


@pytest.mark.parametrize("sign", [1, -1])
def test_a_selection_correlation_that_runs_to_its_limit_is_flagged(sign):
    fit = on_boundary(HECKMAN, selected(150, rho=sign), correlated=True)

    assert RHO in fit.boundary
    assert sign * fit.joint.params[RHO] > 0.99
    assert says(fit, RHO, "profile")


def test_an_empty_corner_of_a_two_by_two_table_puts_the_correlation_at_one():
    counts = np.array([30, 20, 40])
    table = pd.DataFrame({"a": [0, 0, 1], "b": [0, 1, 1]}).loc[
        np.repeat([0, 1, 2], counts)
    ]
    fit = on_boundary(["a ~ 1", "b ~ 1"], table, correlated=True)

    assert fit.boundary == ["corr(a,b)"]
    assert fit.llf == pytest.approx(counts @ np.log(counts / 90), abs=0.01)


def test_a_correlation_matrix_that_turns_singular_is_flagged():
    table = covariates(150, "a b").assign(c=lambda t: 1.0 * (t.a + t.b > 0))
    fit = on_boundary(["a ~ 1", "b ~ 1", "c ~ 1"], table, correlated=True)
    ab, ac, bc = fit.joint.params.filter(like="corr")

    assert 0 <= np.linalg.eigvalsh([[1, ab, ac], [ab, 1, bc], [ac, bc, 1]])[0] < 0.01
    assert max(abs(ac), abs(bc)) < 0.9
    assert {"corr(a,c)", "corr(b,c)"} <= set(fit.boundary)


def test_a_latent_of_the_wrong_sign_has_no_spread_and_leaves_the_separate_fits():
    table = with_gaps(shared(400), "z")
    table["k"] = np.digitize(
        table.z + np.random.default_rng(5).standard_normal(400), [0.5, 1.5]
    )
    model, family = (
        ["k ~ h + offset(b)", "z ~ h + offset(-b)"],
        dict.fromkeys("kz", "ordinal"),
    )
    fit = on_boundary(model, table, family=family, latent="b")
    apart = [mf.fit(f"{name} ~ h", table, family="ordinal") for name in "kz"]

    assert fit.boundary == ["sigma(b)"]
    assert fit.joint.params["sigma(b)"] < 0.01
    assert fit.llf == pytest.approx(apart[0].llf + apart[1].llf, abs=1e-3)
    np.testing.assert_allclose(fit.bse, apart[0].bse, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "name"), [("beta", "phi(y)"), ("normal", "sigma(y)")]
)
def test_an_outcome_that_its_latent_explains_wholly_is_on_a_boundary(family, name):
    table = covariates(100, "x u e")
    value = 0.5 * table.x + 0.7 * table.u
    table["y"] = expit(value) if family == "beta" else value
    table["z"] = np.digitize(2 * table.u + table.e, [-1, 1])
    fit = on_boundary(
        ["y ~ x + offset(b)", "z ~ offset(b)"],
        table,
        family={"y": family, "z": "ordinal"},
        latent="b",
        control={"max_iterations": 60},
    )

    assert name in fit.boundary
