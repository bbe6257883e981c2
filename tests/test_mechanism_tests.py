"""Tests of the mechanism and of a latent variance; nesting and profiles beside them."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import hidden_by_value, make_table
from joint_tools import DATA, HECKMAN, RHO, composition, selected, shared
from scipy.optimize import minimize
from scipy.special import chdtrc, log_ndtr, ndtr

import missfit as mf
from missfit.inference.dependence import partial_correlations

REFERENCE = json.loads((DATA / "mixed-outcomes.json").read_text())
TOLERANCE = REFERENCE["conventions"]["suggested_tolerance"]
MODELS = {
    "mixed_probit": mf.Model(
        ["y ~ x", "z ~ 0 + x", "observed(y) ~ x + w_y", "observed(z) ~ x + w_z"],
        family={"z": "ordinal"},
        correlated=True,
        cells="cell",
    ),
    "mixed_bounded": mf.Model(
        [
            *("y ~ x1 + offset(b)", "z ~ x2 + offset(-b)"),
            *("observed(y) ~ v + y", "observed(z) ~ v + z"),
        ],
        family={"y": "beta", "z": "ordinal"},
        latent=["b"],
        cells="cell",
        per_cell=["cut(z)"],
    ),
}
MIXED = ["y ~ x", "z ~ x", "observed(y) ~ x + w"]
SHARED = ["y ~ x + offset(b)", "z ~ h + offset(b)"]
BOUNDED = {"family": {"y": "beta", "z": "ordinal"}, "latent": "b"}
CRITICAL = 3.841459


def spelt(name):
    """A reference's name as ours, and the sign between the two."""
    sides = {"ry": "observed(y)", "rz": "observed(z)"}
    stem, _, cell = name.rstrip("]").partition("[")
    left, _, term = stem.partition(".")
    first, *rest = stem.split("_")
    if first == "rho":
        return f"corr({','.join(sides.get(n, n) for n in rest)})", 1
    if "cut" in stem:
        return f"cut(z,{stem[-1]})" + f"@{cell}" * bool(cell), 1
    if term:
        term = term.replace("const", "Intercept")
        return f"{sides.get(left, left)}~{term}@{cell}", -1 if stem == "z.x2" else 1
    plain = {"pi_1": "pi@1", "sigma_b": "sigma(b)"}
    return plain.get(name, f"{name}(y)"), 1


@cache
def reference_fit(case):
    return mf.fit(MODELS[case], pd.read_csv(DATA / f"{case}.csv"), cov="observed")


def correlated(model, table, **options):
    family = {"z": "ordinal"} if any(e.startswith("z") for e in model) else None
    return mf.fit(model, table, correlated=True, family=family, **options)


def twice_the_gap(large, small):
    return pytest.approx(2 * (large.llf - small.llf), abs=2e-3)


def celled(table):
    return table.assign(g=np.where(np.arange(len(table)) % 2, "a", "b"))


def four_outcomes(corr, rows, seed=0):
    """The errors are of y, of its being observed, and of two ordinals."""
    rng = np.random.default_rng(seed)
    x, w = rng.standard_normal((2, rows))
    e = rng.multivariate_normal(np.zeros(4), corr, rows, method="cholesky").T
    z, u = 1.0 * np.digitize(e[2:], [-1, 1])
    y = np.where(0.3 + w + e[1] > 0, x + e[0], np.nan)
    return pd.DataFrame({"x": x, "w": w, "y": y, "z": z, "u": u})


@pytest.mark.parametrize("case", MODELS)
def test_null_fits_match_the_reference(case):
    expected = REFERENCE[case]["null"]
    test = reference_fit(case).test_mechanism("covariate_dependent")
    joint = test.null.joint
    assert abs(test.null.llf - expected["loglik"]) < TOLERANCE["loglik_abs"]
    assert (test.df, test.wald.df) == (expected["df"],) * 2
    assert abs(test.statistic - expected["lr"]) < 2 * TOLERANCE["loglik_abs"]
    assert test.wald.statistic == pytest.approx(expected["wald"], rel=1e-3)
    for name, value in expected["estimate"].items():
        (own, sign), error = spelt(name), expected["se"].get(name, 0)
        miss = abs(sign * joint.params[own] - value)
        assert miss <= TOLERANCE["estimate_in_se"] * error
        assert joint.bse[own] == pytest.approx(error, rel=TOLERANCE["se_rel"])
    assert "NMAR" not in str(test.null.ignorability)
    assert repr(test.lr) in repr(test)
    assert repr(test.wald) in repr(test)
    assert "does not hold" not in " ".join(test.notes)


def test_the_papers_table_and_design_b():
    def delta(corr):
        corr = np.array(corr)
        partial = partial_correlations(corr[None], [0], [1], [2, 3]).item()
        rest = corr[:2, :2] - corr[:2, 2:] @ np.linalg.solve(corr[2:, 2:], corr[2:, :2])
        return partial, partial * np.sqrt(rest[0, 0] * rest[1, 1])

    table = np.eye(4)
    table[np.triu_indices(4, 1)] = 0.315, -0.212, 0.559, 0.109, 0.299, 0.019
    partial, covariance = delta(table + np.triu(table, 1).T)
    assert partial == pytest.approx(0.226, abs=5e-4)
    assert covariance * np.sqrt(12.643) == pytest.approx(0.608, abs=5e-4)
    assert delta(0.5 + 0.5 * np.eye(4))[1] == pytest.approx(1 / 6)


def test_latent_ignorability_is_not_at_random():
    corr = 0.5 + 0.5 * np.eye(4)
    corr[0, 1] = corr[1, 0] = 1 / 3
    assert abs(partial_correlations(corr[None], [0], [1], [2, 3]).item()) < 1e-15
    fit = mf.fit(
        ["y ~ x", "z ~ 1", "u ~ 1", "observed(y) ~ w"],
        four_outcomes(corr, 1500),
        family={"z": "ordinal", "u": "ordinal"},
        correlated=True,
    )
    latent, mar = map(fit.test_mechanism, ("latent_ignorability", "mar"))
    assert (latent.df, mar.df) == (1, 3)
    assert latent.pvalue > 0.05
    assert mar.pvalue < 1e-10
    assert latent.wald.statistic == pytest.approx(latent.statistic, rel=0.05)


def test_a_curved_null_matches_an_independent_maximum():
    table = selected(400)
    table["u"] = table.z + np.random.default_rng(1).standard_normal(400)
    fit = correlated(["y ~ x", "u ~ x", HECKMAN[1]], table)
    x, w, u, y = table[["x", "w", "u", "y"]].to_numpy().T

    def normal(residual, log_sd):
        return -((residual / np.exp(log_sd)) ** 2) / 2 - log_sd - np.log(2 * np.pi) / 2

    def loss(p):  # given u, y and its being observed are independent
        e = u - p[0] - p[1] * x
        eta = p[7] + p[8] * x + p[9] * w + p[10] * e
        seen = normal(y - p[3] - p[4] * x - p[5] * e, p[6]) + log_ndtr(eta)
        return -np.sum(normal(e, p[2]) + np.where(np.isnan(y), log_ndtr(-eta), seen))

    best = minimize(loss, np.zeros(11))
    for hypothesis in ("latent_ignorability", "mar"):
        test = fit.test_mechanism(hypothesis)
        assert test.df == 1
        assert test.null.llf == pytest.approx(-best.fun, abs=1e-5)
        assert test.statistic == pytest.approx(2 * (fit.llf + best.fun), abs=1e-4)
    own = fit.joint.params.filter(like="corr").index

    def partial(p):
        a, b, c = p[own]  # of y with u, y with the gaps, u with the gaps
        return np.arctanh((b - a * c) / np.sqrt((1 - a * a) * (1 - c * c)))

    derived = fit.joint.derive(partial)
    z = (derived.params / derived.bse).item()
    assert test.wald.statistic == pytest.approx(z * z, rel=1e-4)
    assert abs(partial(test.null.joint.params)) < 1e-6
    for call in (test.null.influence, lambda: test.null.save("never written")):
        with pytest.raises(mf.ModelError, match="partial correlations"):
            call()


def test_cells_ties_and_fixed_values_set_the_degrees_of_freedom():
    table, other = celled(selected()), "corr(z,observed(y))"
    fit = correlated(MIXED, table, cells="g", per_cell="corr")
    test = fit.test_mechanism("latent_ignorability")
    apart = [correlated(MIXED, own) for _, own in table.groupby("g")]
    parts = [f.test_mechanism("latent_ignorability").statistic for f in apart]
    assert (test.df, fit.test_mechanism("mar", "wald").df) == (2, 4)
    joined = correlated(
        MIXED, table, cells="g", per_cell=["corr", "cut(z)", "sigma(y)"]
    ).test_mechanism("latent_ignorability")
    assert joined.statistic == pytest.approx(sum(parts), abs=1e-4)
    for options in ({"equal": [[RHO, other]]}, {"fixed": {other: 0}}):
        fit = correlated(MIXED, table, **options)
        for hypothesis in ("mar", "latent_ignorability"):
            test = fit.test_mechanism(hypothesis)
            assert (test.df, test.wald.df) == (1, 1)
            assert test.statistic > 0


def test_a_curved_null_is_found_from_a_boundary():
    with pytest.warns(mf.ConvergenceWarning, match="boundary"):
        fit = correlated(MIXED, selected(150, 0.9999))
    test = fit.test_mechanism("latent_ignorability")
    assert test.null.converged
    assert test.statistic == twice_the_gap(fit, test.null)
    assert fit._fitted.failure in test.notes


def test_a_binary_outcome_can_stand_for_the_gaps():
    table = selected().assign(works=lambda t: 1.0 * t.y.notna())
    tests = [
        correlated(model, table).test_mechanism("mar")
        for model in (HECKMAN, ["y ~ x", "works ~ x + w"])
    ]
    assert tests[0].statistic == pytest.approx(tests[1].statistic)


def test_slopes_are_denied_by_what_they_multiply():
    table = hidden_by_value(make_table(), "y")
    model = ["y ~ x + z", "heavy ~ x", "missing(y) ~ y + heavy + w"]
    fit = mf.fit(model, table, cov="observed")
    for hypothesis, terms in (("mar", ["y"]), ("covariate_dependent", ["y", "heavy"])):
        names = [f"missing(y)~{term}" for term in terms]
        null = mf.fit(model, table, fixed=dict.fromkeys(names, 0), cov="observed")
        test = fit.test_mechanism(hypothesis)
        assert (test.df, test.statistic) == (len(terms), twice_the_gap(fit, null))
        assert test.null.model.fixed == null.model.fixed
        np.testing.assert_allclose(test.null.joint.bse, null.joint.bse, rtol=1e-3)
        wald = fit.joint.wald_test(names).statistic
        assert test.wald.statistic == pytest.approx(wald)


def test_latent_ignorability_leaves_the_slope_on_a_latent_variable():
    fit = mf.fit([*SHARED, "missing(y) ~ v + y + b"], shared(), **BOUNDED)
    assert fit.test_mechanism("latent_ignorability", "wald").df == 1
    assert fit.test_mechanism("mar", "wald").df == 2


def test_row_order_units_and_saving_change_no_test(tmp_path):
    table = selected()
    other = table.sample(frac=1, random_state=0).assign(y=lambda t: 1e4 * t.y + 1e6)
    correlated(MIXED, other).save(tmp_path / "fit", data=True)
    fits = correlated(MIXED, table), mf.load(tmp_path / "fit")
    first, second = (fit.test_mechanism("latent_ignorability") for fit in fits)
    assert first.statistic == pytest.approx(second.statistic, rel=1e-5)
    assert first.wald.statistic == pytest.approx(second.wald.statistic, rel=1e-4)


def test_a_survey_design_has_only_walds_test():
    table = selected().assign(size=lambda t: 1 + t.x.abs())
    fit = correlated(HECKMAN, table, weights="size")
    with pytest.raises(mf.ModelError, match="method='wald'"):
        fit.test_mechanism("mar")
    test = fit.test_mechanism("covariate_dependent", "wald")
    assert test.pvalue == pytest.approx(fit.joint.wald_test(RHO).pvalue)
    assert list(test.available) == ["wald"]
    assert "survey design" in repr(test)
    assert test.null.joint.params[RHO] == 0


@pytest.mark.parametrize(
    ("model", "options", "word"),
    [
        (["y ~ 1", "observed(y) ~ 1"], {"correlated": True}, "singular"),
        (["y ~ 1", "missing(y) ~ y"], {}, "singular"),
        (["y ~ x", "observed(y) ~ x"], {"correlated": True}, "weak"),
    ],
)
def test_no_instrument_is_reported(model, options, word):
    test = mf.fit(model, selected(rho=0.9, seed=1), **options).test_mechanism("mar")
    assert f"information is {word}" in " ".join(repr(test).split())


def test_a_null_that_beats_the_fit_is_not_hidden():
    fit = correlated(HECKMAN, selected(rho=0))
    object.__setattr__(fit._fitted.solution.totals, "value", fit.llf - 5)
    with pytest.warns(mf.ConvergenceWarning, match="higher likelihood"):
        test = fit.test_mechanism("mar")
    assert test.statistic < 0
    assert np.isnan(test.pvalue)
    assert "not the maximum" in " ".join(test.notes)


@pytest.mark.parametrize(
    ("model", "options", "arguments", "message"),
    [
        ("y ~ x", {}, ["mar"], "nothing to test"),
        (["y ~ x", "missing(y) ~ x"], {}, ["covariate_dependent"], "nothing to test"),
        (HECKMAN, {"correlated": True, "fixed": {RHO: 0}}, ["mar"], "nothing to test"),
        (HECKMAN, {"correlated": True, "fixed": {RHO: 0.3}}, ["mar"], "rules out"),
        (["y ~ x", "missing(y) ~ offset(y)"], {}, ["mar"], "fixed or an offset"),
        ("y ~ x", {}, ["mcar"], "must be one of"),
        ("y ~ x", {}, ["mar", "score"], "must be one of"),
    ],
)
def test_refusals(model, options, arguments, message):
    with pytest.raises(mf.ModelError, match=message):
        mf.fit(model, selected(200), **options).test_mechanism(*arguments)


def test_a_latent_variance_is_tested_against_the_mixture():
    table = shared()
    fit = mf.fit(SHARED, table, **BOUNDED)
    none = mf.fit(["y ~ x", "z ~ h"], table, family=BOUNDED["family"])
    test = fit.test_latent()
    assert test.statistic == twice_the_gap(fit, none)
    assert test.pvalue == pytest.approx(chdtrc(1, test.statistic) / 2)
    zero = mf.fit(SHARED, table, fixed={"sigma(b)": 0}, **BOUNDED)
    for small in (none, zero):
        with pytest.raises(mf.ModelError, match="test_latent"):
            fit.lr_test(small)
    for limit in fit.profile("sigma(b)").conf_int():
        held = mf.fit(SHARED, table, fixed={"sigma(b)": limit}, **BOUNDED)
        assert twice_the_gap(fit, held) == CRITICAL
    for call, message in (
        (zero.test_latent, "is fixed"),
        (none.test_latent, "no latent"),
        (lambda: fit.test_latent("c"), "not a latent"),
        (mf.fit([SHARED[0], "z ~ h + b"], table, **BOUNDED).test_latent, "offset"),
        (
            mf.fit(SHARED, table, weights=1 + table.v**2, **BOUNDED).test_latent,
            "survey",
        ),
    ):
        with pytest.raises(mf.ModelError, match=message):
            call()


def test_a_latent_variance_on_its_boundary():
    model, table = ["y ~ x + offset(b)", "heavy ~ x + offset(-b)"], make_table()
    fit = mf.fit(model, table, latent="b")
    assert fit.boundary == ["sigma(b)"]
    assert (fit.test_latent().statistic, fit.test_latent().pvalue) == (0, 1)
    profile = fit.profile("sigma(b)")
    held = mf.fit(model, table, latent="b", fixed={"sigma(b)": profile.upper})
    assert profile.lower == 0
    assert twice_the_gap(fit, held) == CRITICAL
    assert np.isfinite(profile.table.to_numpy()).all()
    assert "boundary" in fit.influence().notes[-1]


def test_nesting_of_latent_models():
    x, b, e, f, g = np.random.default_rng(0).standard_normal((5, 300))
    z = np.digitize(x + b + 1.5 * g, [-1, 1])
    columns = {"x": x, "full": x + 2 * b + 3 * e, "u": 2 * b + 2 * f, "z": z}
    table = celled(pd.DataFrame(columns))
    model = ["full ~ x + offset(b)", "u ~ x + offset(b)", "z ~ x + offset(b)"]
    options = {"latent": "b", "family": {"z": "ordinal"}}
    small = mf.fit(model, table, **options, fixed={"sigma(b)": 2.0})
    large = mf.fit([*model[:2], "z ~ x + b"], table, **options)
    test = large.lr_test(small)
    assert (test.df, test.statistic) == (2, twice_the_gap(large, small))
    options = {"latent": "b", "cells": "g"}
    small = mf.fit(model[:2], table, **options)
    large = mf.fit(model[:2], table, **options, per_cell="sigma(b)")
    test = large.lr_test(small)
    assert (test.df, test.statistic) == (1, twice_the_gap(large, small))
    with pytest.raises(mf.ModelError, match="differs by cell"):
        large.test_latent()
    limit = large.profile("sigma(b)@a").upper
    held = mf.fit(large.model.changed(fixed={"sigma(b)@a": limit}), table)
    assert twice_the_gap(large, held) == CRITICAL


def test_nesting_of_correlated_models():
    table = celled(selected())
    plain, common = correlated(MIXED, table), correlated(MIXED, table, cells="g")
    probits = {"z": "ordinal:probit", "observed(y)": "binomial:probit"}
    flipped = [*MIXED[:2], "missing(y) ~ x + w"]
    pairs = [
        (plain, correlated(MIXED, table, fixed={RHO: 0.2}), 1),
        (plain, correlated(flipped, table, fixed={"corr(y,missing(y))": -0.2}), 1),
        (plain, mf.fit(MIXED, table, family=probits), 3),
        (plain, correlated([MIXED[0], "z ~ 1", MIXED[2]], table), 1),
        *(
            (correlated(MIXED, table, cells="g", per_cell=own), common, df)
            for own, df in (("corr", 3), (RHO, 1), ("cut(z)", 1), ("sigma(y)", 1))
        ),
    ]
    for large, small, df in pairs:
        test = small.lr_test(large)
        assert (test.df, test.statistic) == (df, twice_the_gap(large, small))
    assert common.lr_test(plain).df == 7
    with pytest.raises(mf.ModelError, match="Only one fit"):
        plain.lr_test(correlated(HECKMAN, table))
    with pytest.raises(mf.ModelError, match="Neither"):
        pairs[0][1].lr_test(pairs[3][1])
    with pytest.raises(mf.ModelError, match=r"joint\.conf_int"):
        common.profile("pi@a")


def test_nesting_of_parts():
    large, small = (
        mf.fit(model, composition(), family="dirichlet")
        for model in (["p + q + r ~ x + v"], ["p + q + r ~ x", "part(p) ~ x + v"])
    )
    test = large.lr_test(small)
    assert (test.df, test.statistic) == (1, twice_the_gap(large, small))


@pytest.mark.filterwarnings("ignore::missfit.errors.ConvergenceWarning")
@pytest.mark.parametrize(("rho", "rows"), [(0.6, 300), (0.9999, 150)])
def test_profile_of_a_correlation(rho, rows):
    table = selected(rows, rho)
    fit = correlated(HECKMAN, table)
    profile = fit.profile(RHO)
    assert bool(fit.boundary) == (profile.upper == 1) == (rho > 0.9)
    assert profile.estimate == pytest.approx(fit.joint.params[RHO])
    for limit in {profile.lower, profile.upper} - {1}:
        held = correlated(HECKMAN, table, fixed={RHO: limit})
        assert twice_the_gap(fit, held) == CRITICAL
    assert profile.table["value"].abs().max() < 1
    assert np.isnan(fit.test_mechanism("mar").wald.statistic) == (rho > 0.9)


@pytest.mark.filterwarnings("ignore::missfit.errors.ConvergenceWarning")
def test_a_profile_stops_where_the_matrix_would_be_impossible():
    table = selected(60).assign(u=lambda t: ndtr(t.full) + t.z)
    table["y"] = table.y.where(table.index < 12)
    fixed = {"corr(y,u)": 0.6, "corr(u,observed(y))": 0.0}
    profile = correlated(
        ["y ~ 1", "u ~ 1", "observed(y) ~ w"], table, fixed=fixed
    ).profile(RHO, alpha=1e-12)
    assert max(-profile.lower, profile.upper) == pytest.approx(0.8, abs=1e-4)
