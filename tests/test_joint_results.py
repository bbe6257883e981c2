"""What can be done with a joint fit: averages, draws, sensitivity, files, commands."""

import json

import numpy as np
import pandas as pd
import pytest
from brute import line, linear
from conftest import with_gaps
from joint_tools import (
    HECKMAN,
    RHO,
    assert_same,
    composition,
    covariates,
    density,
    heckman,
    hermite,
    row_values,
    says,
    selected,
    shared,
)
from scipy import stats
from scipy.special import expit, ndtr, softmax

import missfit as mf

PARTS = ["p", "q", "r"]


def in_cells(rows=300):
    table = selected(rows).assign(c=np.resize(["n", "s", "s"], rows))
    return table.assign(y=table.y + 2 * (table.c == "s")).drop(columns="full")


def lost_parts(rows=200):
    table = composition(rows)
    lost = np.random.default_rng(7).random(rows) < expit(-2 + 3 * table.p)
    table.loc[lost, ["p", "r"]] = np.nan
    return table


# name -> (table, equations, options)
CASES = {
    "heckman": (selected(400)[["x", "w", "y"]], HECKMAN, {"correlated": True}),
    "probit": (
        with_gaps(selected(250).drop(columns="full"), "z"),
        ["z ~ x", *HECKMAN],
        {"correlated": True, "family": {"z": "ordinal"}},
    ),
    "cells": (
        with_gaps(in_cells()[["x", "w", "y", "c"]], "c"),
        HECKMAN,
        {"correlated": True, "cells": "c", "per_cell": ["sigma(y)"]},
    ),
    "latent": (
        shared(300).drop(columns="full"),
        ["y ~ x + offset(b)", "z ~ h + offset(b)", "missing(y) ~ y + v"],
        {"latent": "b", "family": {"y": "beta", "z": "ordinal"}},
    ),
    "parts": (lost_parts(), ["p + q + r ~ x", "missing(p) ~ p"], {}),
}


def fit_case(name, table=None, **more):
    own, model, options = CASES[name]
    table = own if table is None else table
    return mf.fit(model, table, **{"cov": "observed"} | options | more)


@pytest.fixture(scope="module")
def fits():
    return {name: fit_case(name) for name in CASES}


def delta(fit, function):
    """The delta-method variance, by differences."""
    p, cov = fit.joint.params, fit.joint.cov_params().to_numpy()
    slopes = [(function(p + h) - function(p - h)) / 2e-5 for h in 1e-5 * np.eye(len(p))]
    return slopes @ cov @ slopes


def test_heckmans_mean_is_the_populations_not_the_respondents(fits):
    fit, table = fits["heckman"], CASES["heckman"][0]
    each = linear(fit.joint.params, "y", x=table.x)
    known = delta(fit, lambda p: linear(p, "y", x=table.x).mean())

    assert fit.mean().params["y"] == pytest.approx(each.mean(), abs=1e-5)
    assert fit.mean().bse["y"] ** 2 == pytest.approx(known + each.var() / 400, rel=0.15)
    np.testing.assert_allclose(fit.predict(table[["x"]]), each)
    assert fit.margins().params["x"] == pytest.approx(fit.params["x"])
    assert fit.margins().bse["x"] == pytest.approx(fit.bse["x"], rel=1e-4)


def test_a_correlated_ordinal_predicts_probit_probabilities(fits):
    fit, table = fits["probit"], CASES["probit"][0]
    p = fit.joint.params
    cuts = np.r_[-np.inf, p["cut(z,1)"], p["cut(z,2)"], np.inf]
    edges = cuts - p["z~x"] * table[["x"]].to_numpy()
    slopes = -p["z~x"] * np.diff(density(edges)).mean(axis=0)

    np.testing.assert_allclose(fit.predict(table[["x"]]), np.diff(ndtr(edges)))
    np.testing.assert_allclose(fit.margins().params, slopes, atol=1e-6)


def test_means_by_cell_use_each_cells_coefficients():
    table = in_cells()
    fit = fit_case("cells", table)
    p = fit.joint.params
    each = table.apply(
        lambda r: p[f"y~Intercept@{r.c}"] + p[f"y~x@{r.c}"] * r.x, axis=1
    )

    np.testing.assert_allclose(fit.predict(table[["c", "x"]]), each)
    np.testing.assert_allclose(
        fit.mean(by="c").params, each.groupby(table.c).mean(), atol=0.02
    )
    assert fit.joint.params["pi@n"] == pytest.approx(1 / 3)
    assert fit.joint.bse["pi@n"] == pytest.approx(np.sqrt(2 / 9 / 300), rel=1e-4)
    assert fit.margins().params["x"] == pytest.approx((p["y~x@n"] + 2 * p["y~x@s"]) / 3)


def test_a_new_row_without_its_cell_is_averaged_over_the_cells(fits):
    p = fits["cells"].joint.params
    expected = sum(p[f"pi@{c}"] * (p[f"y~Intercept@{c}"] + p[f"y~x@{c}"]) for c in "ns")
    new = pd.DataFrame({"x": [1.0], "c": [None]})

    assert fits["cells"].predict(new).item() == pytest.approx(expected)


def test_predictions_and_margins_average_over_the_latent_variable(fits):
    fit, table, (u, weights) = fits["latent"], CASES["latent"][0], hermite(40)

    def means(p):
        return expit(linear(p, "y", x=table[["x"]].to_numpy()) + p["sigma(b)"] * u)

    each, found = means(fit.joint.params), fit.predict(table[["x"]], interval=True)
    slope = fit.params["x"] * (each * (1 - each) @ weights).mean()
    variance = delta(fit, lambda p: means(p)[0] @ weights)

    np.testing.assert_allclose(found.estimate, each @ weights, atol=1e-5)
    assert found.std_error[0] ** 2 == pytest.approx(variance, rel=1e-3)
    assert fit.margins().params["x"] == pytest.approx(slope, rel=5e-3)
    assert fit.mean().params["y"] == pytest.approx(
        (each @ weights).mean(), abs=0.2 * fit.mean().bse["y"]
    )


def test_predicted_parts_are_the_softmax_and_their_margins_cancel(fits):
    fit, x = fits["parts"], CASES["parts"][0].x
    p = fit.joint.params
    each = softmax(np.c_[linear(p, "p", x=x), linear(p, "q", x=x), 0 * x], axis=1)
    slopes = np.array([p["p~x"], p["q~x"], 0])
    margins = (each * (slopes - (each @ slopes)[:, None])).mean(axis=0)

    np.testing.assert_allclose(fit.predict(x.to_frame())[PARTS], each)
    np.testing.assert_allclose(fit.margins().params, margins, atol=1e-6)
    assert fit.mean().params.sum() == pytest.approx(1)


def unselected(p, table):
    """The mean and the spread of y in a row that lacks it."""
    index = linear(p, "observed(y)", x=table.x, w=table.w)
    mills = density(index) / ndtr(-index)
    mean = linear(p, "y", x=table.x) - p[RHO] * p["sigma(y)"] * mills
    return mean, p["sigma(y)"] * np.sqrt(1 - p[RHO] ** 2 * mills * (mills - index))


def test_heckmans_conditional_mean_has_the_inverse_mills_ratio(fits):
    fit, table = fits["heckman"], CASES["heckman"][0]
    mean, _ = unselected(fit.joint.params, table)

    np.testing.assert_allclose(fit.conditional(), table.y.fillna(mean), atol=1e-4)


def test_a_missing_cell_has_its_posterior_probability(fits):
    fit, table = fits["cells"], CASES["cells"][0]
    fixed, gaps = fit.joint.params.to_dict(), table.c.isna()
    north = fit_case("cells", table.fillna({"c": "n"}), fixed=fixed)
    expected = np.exp(row_values(north) - row_values(fit))[gaps]

    np.testing.assert_allclose(fit.conditional("c")["n"][gaps], expected, atol=1e-6)


def test_a_missing_ordinal_has_its_posterior_probability(fits):
    fit, table = fits["probit"], CASES["probit"][0]
    fixed, gaps = fit.joint.params.to_dict(), table.z.isna()
    lowest = fit_case("probit", table.fillna({"z": 0}), fixed=fixed)
    expected = np.exp(row_values(lowest) - row_values(fit))[gaps]

    np.testing.assert_allclose(
        fit.conditional("z").iloc[:, 0][gaps], expected, atol=1e-4
    )


def test_a_missing_beta_and_its_latent_have_their_posterior_means(fits):
    fit, table = fits["latent"], CASES["latent"][0]
    p, rows = fit.joint.params, table[table.y.isna()].head(5)
    (u, weights), (y, widths) = hermite(40), line(0, 1)
    b, cuts = (
        p["sigma(b)"] * u[:, None],
        [-np.inf, p["cut(z,1)"], p["cut(z,2)"], np.inf],
    )
    found = fit.conditional(), fit.conditional("b")
    for label, row in rows.iterrows():
        mean, eta = expit(linear(p, "y", x=row.x) + b), p["z~h"] * row.h + b
        mass = stats.beta.pdf(y, p["phi(y)"] * mean, p["phi(y)"] * (1 - mean))
        mass *= expit(linear(p, "missing(y)", y=y, v=row.v)) * np.outer(weights, widths)
        mass *= expit(cuts[int(row.z) + 1] - eta) - expit(cuts[int(row.z)] - eta)

        assert found[0][label] == pytest.approx((mass * y).sum() / mass.sum(), abs=1e-3)
        assert found[1][label] == pytest.approx((mass * b).sum() / mass.sum(), abs=2e-3)


def test_imputations_follow_heckmans_conditional_distribution():
    table = selected(4000, rho=0.8)[["x", "w", "y"]]
    fit, gaps = heckman(table), table.y.isna()
    mean, sd = unselected(fit.joint.params, table[gaps])
    draws = np.array([t.y[gaps] for t in fit.impute(10, seed=1)])
    z = (draws - mean.to_numpy()) / sd.to_numpy()
    between = z.mean(axis=1).std(ddof=1)

    assert abs(z.mean()) < 4 * between / np.sqrt(10) < 0.1
    assert z.std() == pytest.approx(1, abs=0.04)
    assert abs(np.corrcoef(z.mean(axis=0), table.w[gaps])[0, 1]) < 0.1


def test_imputed_parts_follow_the_tilted_beta_and_add_to_one(fits):
    table, p = lost_parts(1500), fits["parts"].joint.params
    fit, gaps = fit_case("parts", table, fixed=p.to_dict()), table.p.isna()
    x, rest = table[gaps][["x"]].to_numpy(), 1 - table[gaps][["q"]].to_numpy()
    a = p["phi(p+q+r)"] * softmax([linear(p, "p", x=x), linear(p, "q", x=x), 0 * x], 0)
    s = (np.arange(2000) + 0.5) / 2000
    mass = stats.beta.pdf(s, a[0], a[2]) * expit(linear(p, "missing(p)", p=rest * s))
    mass /= mass.sum(axis=1, keepdims=True)
    tables = fit.impute(4, seed=1)
    ranks = [
        (mass * (rest * s < t[gaps][["p"]].to_numpy())).sum(axis=1) for t in tables
    ]

    assert stats.kstest(np.ravel(ranks), "uniform").pvalue > 0.001
    np.testing.assert_allclose(tables[0][PARTS].sum(axis=1), 1)
    np.testing.assert_allclose(fit.conditional().p[gaps], (mass * rest) @ s, atol=3e-3)


@pytest.mark.parametrize("name", CASES)
def test_imputations_fill_every_gap_and_pool_to_the_fit(fits, name):
    fit, table = fits[name], CASES[name][0]
    tables = fit.impute(12, seed=1)
    pooled = tables.fit()

    assert list(tables[0]) == list(table)
    assert tables[0].notna().all(axis=None)
    pd.testing.assert_frame_equal(tables[0].where(table.notna()), table)
    pd.testing.assert_frame_equal(fit.impute(2, seed=1)[1], tables[1])
    assert ((pooled.params - fit.params) / fit.bse).abs().max(skipna=False) < 0.8
    np.testing.assert_allclose(pooled.bse, fit.bse, rtol=0.4)


@pytest.mark.parametrize("name", CASES)
def test_a_table_simulated_from_a_fit_gives_its_parameters_back(fits, name):
    fit, (table, model, options) = fits[name], CASES[name]
    design = covariates(2500, " ".join(k for k in "xwhv" if k in table), seed=9)
    drawn = mf.simulate(model, fit.joint.params, design=design, seed=1, **options)
    joint = fit_case(
        name,
        drawn,
        control={"start": fit.joint.params.filter(regex="^(?!pi)").to_dict()},
    ).joint

    assert "b" not in drawn
    assert ((joint.params - fit.joint.params) / joint.bse).abs().max(skipna=False) < 3.5


def test_a_fit_simulates_its_own_selection_at_its_own_predictors():
    table = selected(3000, rho=-0.7)
    fit = heckman(table)
    drawn = fit.simulate(seed=1)
    again = heckman(drawn).joint

    pd.testing.assert_frame_equal(drawn[["x", "w"]], table[["x", "w"]])
    assert not drawn.y.isna().equals(table.y.isna())
    assert ((again.params - fit.joint.params) / again.bse).abs().max() < 3.5


def test_simulated_errors_have_each_cells_correlation_and_spread():
    p = {f"{y}~Intercept@{c}": 0 for y in "ab" for c in "ns"} | {
        "pi@n": 0.25,
        "pi@s": 0.75,
    }
    p |= {"sigma(a)@n": 1, "sigma(a)@s": 3, "sigma(b)": 2}
    p |= {"corr(a,b)@n": 0.7, "corr(a,b)@s": -0.4}
    model = mf.Model(
        ["a ~ 1", "b ~ 1"],
        correlated=True,
        cells="c",
        per_cell=["sigma(a)", "corr(a,b)"],
    )
    cells = mf.simulate(model, p, 20_000, seed=1).groupby("c", observed=True)

    np.testing.assert_allclose(cells.size(), [5000, 15000], atol=250)
    np.testing.assert_allclose(cells.std(), [[1, 2], [3, 2]], rtol=0.04)
    np.testing.assert_allclose(
        [t.a.corr(t.b) for _, t in cells], [0.7, -0.4], atol=0.03
    )


def at(found, column, value, terms):
    return found.table[found.table[column] == value].set_index("term").loc[terms]


@pytest.mark.parametrize(
    ("name", "variable", "kind", "held"),
    [
        ("heckman", "y", "correlation", RHO),
        ("probit", "y", "correlation", RHO),
        ("cells", "y", "correlation", RHO),
        ("latent", "y", "slope", "missing(y)~y"),
        ("parts", "p", "slope", "missing(p)~p"),
    ],
)
def test_each_point_of_a_sensitivity_grid_is_the_fit_held_there(
    name, variable, kind, held
):
    table, model, options = CASES[name]
    grid = {kind: [-0.5, 0, 0.8]}
    found = mf.sensitivity(model, table, variable, cov="observed", **grid, **options)

    for value in (-0.5, 0.8):
        fit = fit_case(name, fixed={held: value})
        rows = at(found, kind, value, fit.params.index)
        assert ((rows.estimate - fit.params) / fit.bse).abs().max() < 0.01
        np.testing.assert_allclose(rows.std_error, fit.bse, rtol=0.01)


def test_a_shift_of_a_correlated_outcome_moves_its_mean_by_the_share_missing():
    table, (_, _, options) = selected(300), CASES["probit"]
    found = mf.sensitivity(["y ~ 1", "z ~ 1"], table, "y", shift=[-2, 0], **options)
    fit = mf.fit(["y ~ 1", "z ~ 1"], table, **options)
    low, zero = (at(found, "shift", value, "Intercept").estimate for value in (-2, 0))

    assert zero == pytest.approx(fit.params["Intercept"], abs=1e-4)
    assert low - zero == pytest.approx(-2 * table.y.isna().mean(), abs=1e-3)


@pytest.mark.parametrize(("name", "variable"), [("latent", "y"), ("parts", "p")])
def test_a_shift_of_a_bounded_outcome_starts_at_the_fit_and_raises_it(name, variable):
    table, model, options = CASES[name]
    found = mf.sensitivity(model[:-1], table, variable, shift=[-1, 0, 1], **options)
    fit = mf.fit(model[:-1], table, **options)
    first = found.table[found.table.term == fit.params.index[0]].estimate

    np.testing.assert_allclose(
        at(found, "shift", 0, fit.params.index).estimate, fit.params, atol=1e-4
    )
    assert (np.diff(first) > 0.05).all()


@pytest.mark.parametrize("name", CASES)
def test_compare_sets_the_joint_fit_beside_the_other_methods(fits, name):
    table, model, options = CASES[name]
    found = mf.compare(model, table, m=3, seed=1, cov="observed", **options)
    outcomes = [e for e in model if not e.startswith(("missing", "observed"))]
    complete = mf.fit(outcomes, table.dropna(), cov="observed", **options)

    np.testing.assert_allclose(found.fits["all"].params, fits[name].params, atol=1e-4)
    np.testing.assert_allclose(
        found.fits["complete"].params, complete.params, atol=1e-4
    )
    assert {"response", "imputation"} < set(found.fits)
    assert "weighting" in found.fits or says(found, "weighting is unavailable")


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_saved_fit_reads_back_the_same(fits, name, data, tmp_path):
    fit, new = fits[name], CASES[name][0].head(8)
    fit.save(tmp_path / "fit.missfit", data=data)
    back = mf.load(tmp_path / "fit.missfit")

    pd.testing.assert_frame_equal(back.joint.tidy(), fit.joint.tidy())
    assert str(back.summary()) == str(fit.summary())
    np.testing.assert_allclose(back.predict(new), fit.predict(new))
    if data:
        np.testing.assert_allclose(back.conditional(), fit.conditional(), atol=1e-6)
        pd.testing.assert_frame_equal(back.simulate(seed=1), fit.simulate(seed=1))
    else:
        with pytest.raises(mf.MissfitError, match="data=True"):
            back.conditional()


@pytest.mark.parametrize("name", CASES)
def test_frequencies_equal_repeated_rows(name):
    table = CASES[name][0].assign(count=lambda t: 1 + t.index % 3)
    counted = fit_case(name, table, weights=mf.frequencies("count"))

    assert_same(
        counted,
        fit_case(name, table.loc[table.index.repeat(table["count"])]),
        errors=3e-3,
    )


@pytest.mark.parametrize("name", CASES)
def test_sampling_weights_equal_clusters_of_repeated_rows(name):
    table = CASES[name][0].assign(
        count=lambda t: 1 + t.index % 3, row=lambda t: t.index
    )
    weighted = fit_case(name, table, weights="count", cov=None).joint
    repeated = table.loc[table.index.repeat(table["count"])]
    clustered = fit_case(name, repeated, cluster="row", cov=None).joint

    assert ((weighted.params - clustered.params) / weighted.bse).abs().max() < 3e-3
    np.testing.assert_allclose(weighted.bse, clustered.bse, rtol=5e-3)


def test_robust_errors_are_the_sandwich_of_the_rows_scores(fits):
    fit, table = fits["heckman"], CASES["heckman"][0]
    p, bread = fit.joint.params, fit.joint.cov_params().to_numpy()

    def rows(p):
        index = linear(p, "observed(y)", x=table.x, w=table.w)
        z = (table.y - linear(p, "y", x=table.x)) / p["sigma(y)"]
        seen = ndtr((index + p[RHO] * z) / np.sqrt(1 - p[RHO] ** 2))
        return np.log((density(z) / p["sigma(y)"] * seen).fillna(ndtr(-index)))

    scores = bread @ [(rows(p + h) - rows(p - h)) / 2e-5 for h in 1e-5 * np.eye(len(p))]

    robust = fit_case("heckman", cov="robust").joint.bse
    np.testing.assert_allclose(robust, np.linalg.norm(scores, axis=1), rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_em_reaches_the_same_maximum(fits, name):
    assert_same(fits[name], fit_case(name, method="em"), errors=5e-3)


COMMANDS = {
    "heckman": ["--correlated"],
    "cells": ["--correlated", "--cells", "c", "--per-cell", "sigma(y)"],
    "latent": ["--latent", "b", "--family", "y=beta", "--family", "z=ordinal"],
    "parts": [],
}


def command(name, folder):
    table, model, _ = CASES[name]
    table.to_csv(folder / "data.csv", index=False)
    return [folder / "data.csv", *model, *COMMANDS[name], "--cov", "observed"]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_fit_command_gives_the_librarys_joint_parameters(fits, name, run, tmp_path):
    done = run("fit", *command(name, tmp_path), "--joint", "--json")
    record, joint = json.loads(done.out), fits[name].joint

    assert done.status == 0
    assert record["params"] == pytest.approx(joint.params.to_dict(), abs=1e-4)
    assert record["bse"] == pytest.approx(joint.bse.to_dict(), rel=1e-3)


def test_the_joint_option_prints_the_selection_equation(run, tmp_path):
    arguments = command("heckman", tmp_path)

    assert "observed(y)~w" in run("fit", *arguments, "--joint").out
    assert "observed(y)~w" not in run("fit", *arguments).out


def test_the_sensitivity_command_varies_the_correlation(run, tmp_path):
    options = ["--variable", "y", "--correlation", "-0.5:0.5:3", "--json"]
    done = run("sensitivity", *command("heckman", tmp_path), *options)
    found = mf.sensitivity(
        HECKMAN,
        CASES["heckman"][0],
        "y",
        correlation=[-0.5, 0, 0.5],
        correlated=True,
        cov="observed",
    )

    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(done.out)["table"]), found.table
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--cells", "town"], "town"),
        (["--per-cell", "sigma(y)"], "cells"),
        (["--latent", "b"], "'b'"),
        (["--fixed", f"{RHO}=1.5"], RHO),
    ],
)
def test_a_bad_joint_option_exits_with_one_message(run, tmp_path, options, named):
    done = run("fit", *command("heckman", tmp_path), *options)

    assert (done.status, done.out) == (2, "")
    assert named in done.err
    assert "Traceback" not in done.err
