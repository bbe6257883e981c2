"""Local influence, against the reference, closed forms and refits."""

import json
import tracemalloc

import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
from conftest import make_table, trial, with_gaps
from joint_tools import HECKMAN, RHO, composition, selected, shared
from test_mechanism_tests import (
    BOUNDED,
    MIXED,
    MODELS,
    REFERENCE,
    SHARED,
    TOLERANCE,
    reference_fit,
    spelt,
)

import missfit as mf

CASES = {
    "correlated": lambda: (
        mf.Model(MIXED, family={"z": "ordinal"}, correlated=True),
        selected(300),
    ),
    "bounded": lambda: (mf.Model([*SHARED, "missing(y) ~ v + y"], **BOUNDED), shared()),
    "covariates": lambda: (
        mf.Model(["y ~ x + b + z", "missing(x) ~ x + z"], covariates="normal"),
        with_gaps(make_table(), "x", "b"),
    ),
}


def displacement(fit, table, others, subset):
    """Summed over the others: twice the fall in `fit`'s likelihood at their values."""
    free = subset or fit.joint.params.index[fit.joint.bse > 0]
    held = ({**fit.model.fixed, **other.joint.params[free]} for other in others)
    fits = (mf.fit(fit.model.changed(fixed=own), table) for own in held)
    return sum(2 * (fit.llf - own.llf) for own in fits)


@pytest.mark.parametrize("case", MODELS)
def test_influence_matches_the_reference(case):
    expected, fit = REFERENCE[case]["influence"], reference_fit(case)
    close = TOLERANCE["influence_rel"]
    found, own = fit.influence(), expected["case_weights"]
    top = found.per_row.nlargest(5)
    assert found.c_max == pytest.approx(own["c_max"], rel=close)
    assert found.per_row.sum() == pytest.approx(own["sum_c_i"], rel=close)
    assert top.index.tolist() == own["top_rows"]
    np.testing.assert_allclose(top, own["top_c_i"], rtol=close)
    found, own = fit.influence("mechanism"), expected["mechanism"]
    assert found.c_max == pytest.approx(own["c_max"], rel=close)
    direction = {spelt(name)[0]: x for name, x in own["l_max"].items()}
    assert found.direction.to_dict() == pytest.approx(direction, abs=1e-4)


@pytest.mark.parametrize("subset", [None, ["y~Intercept", "y~x"]])
@pytest.mark.parametrize("case", CASES)
def test_curvature_is_that_of_refits(case, subset):
    model, table = CASES[case]()
    fit, a = mf.fit(model, table, cov="observed"), 0.1
    found = fit.influence("cases", subset)
    start = {"start": fit.joint.params.to_dict()}
    moved = [
        mf.fit(model, table, weights=1 + h * found.direction, control=start)
        for h in (a, -a)
    ]
    curvature = displacement(fit, table, moved, subset) / a**2
    assert found.c_max == pytest.approx(curvature, rel=0.01)

    found, a = fit.influence("mechanism", subset), 0.05
    null, *moved = (
        mf.fit(model.changed(fixed=dict(h * found.direction)), table, cov="observed")
        for h in (0, a, -a)
    )
    curvature = displacement(null, table, moved, subset) / a**2
    assert found.c_max == pytest.approx(curvature, rel=0.01)
    shifts = (moved[0].joint.params - moved[1].joint.params) / (2 * a) / null.joint.bse
    expected = found.direction @ found.shifts
    np.testing.assert_allclose(expected, shifts[expected.index], rtol=0.01, atol=0.01)


def test_least_squares_has_cooks_closed_form(table):
    fit = mf.fit("y ~ x + z", table, cov="observed")
    found = fit.influence(parameters=["Intercept", "x", "z"])
    design = np.c_[np.ones(len(table)), table.x, table.z]
    solver, residual = (
        np.linalg.pinv(design),
        (table.y - design @ fit.params).to_numpy(),
    )
    matrix = 2 * np.outer(residual, residual) * (design @ solver) / np.mean(residual**2)
    values, vectors = np.linalg.eigh(matrix)
    np.testing.assert_allclose(found.per_row, np.diag(matrix), rtol=1e-6)
    assert found.c_max == pytest.approx(values[-1])
    assert abs(found.direction @ vectors[:, -1]) == pytest.approx(1)
    expected = -(solver * residual).T / fit.bse.to_numpy()
    np.testing.assert_allclose(found.shifts, expected, rtol=1e-6)
    assert fit.influence(parameters="y").c_max == pytest.approx(fit.influence().c_max)


def test_each_rows_mechanism_has_its_closed_form():
    """At rho = 0, only the Mills ratio of a row that is seen moves the line."""
    from scipy.stats import norm

    table = selected()
    null = mf.fit(HECKMAN, table, correlated=True, fixed={RHO: 0}, cov="observed")
    found = null.influence("mechanism", ["Intercept", "x"])
    eta = np.c_[np.ones(500), table.x, table.w] @ null.equations["observed(y)"].params
    design = np.c_[np.ones(500), table.x] * table.y.notna().to_numpy()[:, None]
    leverage = np.diag(design @ np.linalg.pinv(design))
    expected = 2 * leverage * (norm.pdf(eta) / norm.cdf(eta)) ** 2
    np.testing.assert_allclose(found.per_row, expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("perturb", ["cases", "mechanism"])
def test_order_units_counts_and_saving_change_nothing(perturb, tmp_path):
    table = selected(200).assign(n=np.arange(200) % 3 + 1).rename(index="r{}".format)
    options = {"correlated": True, "weights": mf.frequencies("n")}
    first = mf.fit(HECKMAN, table, **options).influence(perturb)
    other = table.iloc[::-1].assign(y=lambda t: 1e4 * t.y + 1e6, x=lambda t: t.x / 1e3)
    mf.fit(HECKMAN, other, **options).save(tmp_path / "fit", data=True)
    second = mf.load(tmp_path / "fit").influence(perturb)
    repeated = mf.fit(HECKMAN, table.loc[table.index.repeat(table.n)], correlated=True)
    for found in (second, repeated.influence(perturb)):
        assert found.c_max == pytest.approx(first.c_max, rel=1e-4)
        for own, other in (
            (found.per_row, first.per_row),
            (found.shifts, first.shifts),
        ):
            np.testing.assert_allclose(own, other.loc[own.index], rtol=1e-3, atol=1e-6)
    aligned = second.direction[first.direction.index]
    np.testing.assert_allclose(aligned, first.direction, atol=1e-4)


def test_sampling_weights_are_perturbed_in_proportion(table):
    size, a = 1 + table.w**2, 0.01
    fit = mf.fit("event ~ x", table, weights=size)
    found = fit.influence()
    row = found.per_row.idxmax()
    moved = mf.fit("event ~ x", table, weights=size * (1 - a * (table.index == row)))
    expected = (moved.params - fit.params) / fit.bse / a
    np.testing.assert_allclose(found.shifts.loc[row], expected, rtol=0.01)


@pytest.mark.parametrize(
    ("model", "options", "variable"),
    [
        ("y ~ x + z", {}, "y"),
        ("y ~ x + z", {}, "x"),
        (["y ~ z", "observed(y) ~ z"], {}, "y"),
        (["y ~ z", "missing(y) ~ mar()"], {}, "y"),
        ("count ~ z", {"family": "negbin", "cluster": "tries"}, "count"),
        ("event ~ z", {"cells": "b"}, "event"),
        ("grade ~ z", {}, "grade"),
    ],
)
def test_an_added_slope_is_the_sensitivitys(model, options, variable):
    table = with_gaps(make_table(), "y", "x", "count", "event", "grade")
    table["grade"] = pd.Categorical(table.grade, ordered=True)
    fit = mf.fit(model, table, **options)
    found = fit.influence("mechanism", variable="x" if variable == "x" else None)
    assert found.direction.to_dict() == {f"missing({variable})~{variable}": 1}
    grid = mf.sensitivity(model, table, variable, slope=[-0.02, 0.02], **options)
    low, high = (grid.at(slope).params for slope in (-0.02, 0.02))
    shifts = found.shifts.iloc[0][
        [f"{fit.joint.params.index[0].split('~')[0]}~{n}" for n in low.index]
    ]
    expected = (high - low) / 0.04 / fit.bse
    np.testing.assert_allclose(shifts, expected, rtol=0.02, atol=0.01)
    assert "perturbation is the coefficient" in " ".join(found.notes)


def test_other_kinds_of_fit_answer(table):
    gappy, parts = with_gaps(table, "g", "x", "y"), composition()
    parts.loc[:39, ["p", "q"]] = np.nan
    names = ["missing(y)~y", "missing(x)~x"]
    causes = ["y ~ x", "missing(y, 'moved') ~ x", "missing(y, 'refused') ~ x"]
    both = ["y ~ x + z + w", "missing(y) ~ y", "missing(x) ~ x"]
    for fit, options, expected in (
        (mf.fit("g ~ z", gappy), {}, ["missing(g)~g[T.b]", "missing(g)~g[T.c]"]),
        (mf.fit("event ~ x", gappy), {}, names[1:]),
        (mf.fit("p + q + r ~ x", parts, family="dirichlet"), {}, ["missing(p)~p"]),
        (mf.fit(both, gappy), {}, names),
        (mf.fit(both, gappy), {"variable": "x"}, names[1:]),
        (mf.fit(both, gappy, equal=[names]), {}, names[:1]),
        (mf.fit(both[:2], gappy, fixed={names[0]: 0.5}), {}, names[:1]),
        (mf.fit(causes, trial()), {"reason": "refused"}, ["missing(y,refused)~y"]),
    ):
        found = fit.influence("mechanism", **options)
        assert found.direction.index.tolist() == expected
        for own in (found, fit.influence()):
            assert own.c_max > 0
            assert np.isfinite(own.shifts.to_numpy()).all()
            assert np.linalg.norm(own.direction) == pytest.approx(1)


def test_memory_is_linear_in_the_rows():
    fit = mf.fit("y ~ x + z", with_gaps(make_table(30_000), "x", "y"))
    tracemalloc.start()
    found = fit.influence()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * found.shifts.to_numpy().nbytes
    assert found.per_row.sum() == pytest.approx(2 * found.shifts.shape[1], rel=0.05)


def test_labels_stay_text(gappy):
    fit = mf.fit("y ~ x", gappy.rename(index="$\\bad{}$ <b>\x1b".format))
    for found in map(fit.influence, ("cases", "mechanism")):
        assert "\x1b" not in repr(found)
        assert "<b>" not in found._repr_html_()
        assert found.per_row.idxmax()[:-1] in repr(found)
        for what in ("per_row", "direction"):
            found.plot(what).figure.canvas.draw()
    matplotlib.pyplot.close("all")


def test_refusals(table, gappy, tmp_path):
    fit, whole = mf.fit("y ~ x + z", gappy, fixed={"y~z": 0}), mf.fit("y ~ x", table)
    fit.save(tmp_path / "fit")
    with pytest.warns(mf.ConvergenceWarning):
        failed = mf.fit("event ~ x", gappy, control={"max_iterations": 1})
    for call, message in (
        (lambda: fit.influence("rows"), "must be one of"),
        (lambda: fit.influence(parameters="xx"), "neither a parameter"),
        (lambda: fit.influence(parameters=3), "neither a parameter"),
        (lambda: fit.influence(parameters="z"), "are fixed"),
        (lambda: fit.influence(parameters=[]), "Name some"),
        (lambda: fit.influence(variable="x"), "only"),
        (lambda: fit.influence("mechanism", variable="z"), "has no gaps"),
        (lambda: fit.influence("mechanism", variable="w"), "not a variable"),
        (lambda: whole.influence("mechanism"), "no mechanism"),
        (lambda: whole.influence().plot("shifts"), "must be one of"),
        (lambda: whole.influence().summary(0), "above 0"),
        (
            lambda: mf.fit("y ~ x", gappy, cases="complete").influence("mechanism"),
            "all",
        ),
        (mf.load(tmp_path / "fit").influence, "data=True"),
        (failed.influence, "did not converge"),
        (lambda: failed.test_mechanism("mar"), "needs a maximum"),
    ):
        with pytest.raises(mf.MissfitError, match=message):
            call()
    ranges = table.assign(lo=np.floor(table.y).mask(table.index < 40))
    coarse = mf.fit("interval(lo, hi) ~ z", ranges.assign(hi=ranges.lo + 1))
    with pytest.raises(mf.ModelError, match="No row has an exact value"):
        coarse.influence("mechanism")
    gappy["x"] += 1
    with pytest.raises(mf.DataError, match="has changed"):
        fit.influence("mechanism")


def test_command_line(run, tmp_path):
    table = selected(200)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    model = ["y ~ x", "missing(y) ~ y + w"]
    fit, asked = mf.fit(model, table), ["fit", path, *model, "--test-mechanism", "mar"]
    out = run(*asked, "--influence", "mechanism").out
    assert repr(fit.test_mechanism("mar").wald) in out
    assert "Local influence" in out
    record = json.loads(run(*asked, "--influence", "cases", "--json").out)
    test, found = record["test_mechanism"], record["influence"]
    assert test["lr"]["pvalue"] == pytest.approx(fit.test_mechanism("mar").pvalue)
    assert found["c_max"] == pytest.approx(fit.influence().c_max)
    assert next(iter(found["per_row"])) == str(fit.influence().per_row.idxmax())
    assert run(*asked[:3], "--test-mechanism", "mar").status == 2
    assert run(*asked[:3], "--influence", "rows").status == 2
