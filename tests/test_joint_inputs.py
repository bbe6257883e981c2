"""Joint fits do not depend on how data are written, and refuse bad input by name."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import with_gaps
from joint_tools import (
    HECKMAN,
    RHO,
    assert_same,
    composition,
    heckman,
    says,
    selected,
    shared,
)

import missfit as mf
from missfit import families
from missfit.errors import ConvergenceWarning, MissfitError

SHARED = ["y ~ x + offset(b)", "z ~ h + offset(b)", "missing(y) ~ y + v"]
LATENT = {"latent": "b", "family": {"y": "beta", "z": "ordinal"}}
ORDINAL = {"correlated": True, "family": {"z": "ordinal"}}
PARTS, WHOLE = ["p", "q", "r"], "p + q + r ~ x"


def in_cells(seed=0):
    table = selected(300, seed=seed).assign(c=np.tile(["n", "s"], 150))
    return with_gaps(table, "c", "z", share=0.1, seed=seed + 10)


def lost_parts(seed=0):
    table = with_gaps(composition(150, seed), "p", seed=seed + 10)
    return table.assign(r=table.r.where(table.p.notna()))


# name -> (data by seed, equations, options)
CASES = {
    "probit": (in_cells, ["y ~ x", "z ~ x", HECKMAN[1]], ORDINAL),
    "covariate": (
        lambda seed=0: with_gaps(selected(200, seed=seed), "x"),
        HECKMAN,
        {"correlated": True, "covariates": "normal"},
    ),
    "cells": (
        in_cells,
        ["y ~ x", "z ~ x", HECKMAN[1]],
        ORDINAL | {"cells": "c", "per_cell": ["sigma(y)", "cut(z)"]},
    ),
    "latent": (lambda seed=0: shared(200, seed), SHARED, LATENT),
    "parts": (lost_parts, [WHOLE, "part(q) ~ x + v", "missing(p) ~ p"], {}),
}
SEEDS = dict(zip(CASES, range(1, 6), strict=True))


def fit_case(name, table, model=None, **more):
    _, own, options = CASES[name]
    return mf.fit(model or own, table, **{"cov": "observed"} | options | more)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    table = CASES[request.param][0](SEEDS[request.param])
    return request.param, table, fit_case(request.param, table)


def test_row_order_and_labels_do_not_matter_and_the_table_is_untouched(case):
    name, table, fit = case
    order = np.random.default_rng(0).permutation(len(table))
    shuffled = table.iloc[order].set_axis(order // 2)
    before, other = shuffled.copy(), fit_case(name, shuffled)

    assert_same(fit, other)
    assert other.conditional().index.equals(shuffled.index)
    np.testing.assert_allclose(
        other.conditional(), fit.conditional().iloc[order], atol=1e-3
    )
    pd.testing.assert_frame_equal(shuffled, before)


@pytest.mark.parametrize(
    ("factor", "offset"), [(1e12, 0), (1e-6, 0), (1, 2000), (1, 1e6)]
)
def test_a_covariates_units_and_origin_do_not_matter(case, factor, offset):
    name, table, fit = case
    other = fit_case(name, table.assign(x=table.x * factor + offset))
    first, second = fit.joint, other.joint
    slopes = first.params.filter(regex="~x(@|$)").index
    others = first.params.filter(regex=r"^(corr|phi|pi|sigma\([yb])").index
    jacobian = table.x.count() * np.log(factor) * (name == "covariate")

    assert other.converged
    assert other.llf + jacobian == pytest.approx(fit.llf, abs=1e-4)
    for names, unit in ((slopes, factor), (others, 1)):
        moved = (unit * second.params[names] - first.params[names]) / first.bse[names]
        assert moved.abs().max(skipna=False) < 2e-3
        np.testing.assert_allclose(
            unit * second.bse[names], first.bse[names], rtol=2e-3
        )
    assert says(other, "weakly") == says(fit, "weakly")


@pytest.mark.parametrize(("factor", "offset"), [(1e9, 0), (1e-9, 0), (-1, 1e6)])
@pytest.mark.parametrize("name", ["probit", "cells"])
def test_an_outcomes_units_and_origin_do_not_matter(name, factor, offset):
    table = in_cells()
    fit, other = (
        fit_case(name, table),
        fit_case(name, table.assign(y=table.y * factor + offset)),
    )
    slopes = fit.params.filter(like="x").index

    assert other.llf + table.y.count() * np.log(abs(factor)) == pytest.approx(fit.llf)
    np.testing.assert_allclose(other.params[slopes] / factor, fit.params[slopes], 1e-4)
    np.testing.assert_allclose(other.pvalues[slopes], fit.pvalues[slopes], rtol=1e-2)
    assert other.joint.params[RHO] == pytest.approx(
        np.sign(factor) * fit.joint.params[RHO], abs=1e-4
    )


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_a_free_loading_takes_its_normal_outcomes_units(factor):
    table = shared(200).assign(k=lambda t: t.z + t.full * 3 + t.v)
    model = ["k ~ h + b", "full ~ x + offset(b)", SHARED[1]]
    options = {"latent": "b", "family": {"full": "beta", "z": "ordinal"}}
    fit, other = (
        mf.fit(model, table.assign(k=table.k * f), **options) for f in (1, factor)
    )

    np.testing.assert_allclose(other.params / factor, fit.params, rtol=1e-3)
    np.testing.assert_allclose(other.bse / factor, fit.bse, rtol=1e-3)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes]
)
def test_every_kind_of_table_gives_one_fit_and_comes_back(case, convert):
    name, table, fit = case
    converted = convert(table)
    other = fit_case(name, converted)

    assert_same(fit, other)
    assert type(other.simulate(seed=1)) is type(converted)


def test_the_order_of_the_later_equations_does_not_matter(case):
    name, table, fit = case
    first, *rest = CASES[name][1]
    other = fit_case(name, table, [first, *rest[::-1]])

    assert_same(fit, other)


def test_empty_rows_change_nothing(case):
    name, table, fit = case
    other = fit_case(name, table.reindex(range(len(table) + 5)))

    assert_same(fit, other)
    assert other.nobs == fit.nobs


def test_running_out_of_iterations_is_flagged(case):
    name, table, _ = case
    with pytest.warns(ConvergenceWarning):
        fit = fit_case(name, table, control={"max_iterations": 1, "tolerance": 1e-15})

    assert not fit.converged
    assert "converge" in str(fit.summary()).lower()


def test_the_reference_part_changes_the_coefficients_and_not_the_fit():
    table = lost_parts()
    first, second = (
        mf.fit([w, "missing(p) ~ p"], table) for w in (WHOLE, "r + q + p ~ x")
    )

    assert first.llf == pytest.approx(second.llf, abs=1e-6)
    np.testing.assert_allclose(
        first.predict()[PARTS], second.predict()[PARTS], atol=1e-5
    )


@pytest.mark.parametrize(
    "labels",
    [
        ("z last", "a first"),
        ("a@b", "a,b"),
        ("größe (1)", "x~y"),
        (10, 2),
        ("a b", "ab"),
    ],
)
def test_the_names_of_cells_do_not_matter(labels, tmp_path):
    table, renamed = in_cells(), dict(zip("ns", labels, strict=True))
    named, options = (
        table.assign(c=table.c.map(renamed)),
        {"cells": "c", "per_cell": ["sigma(y)", RHO]},
    )
    fit, other = heckman(table, **options), heckman(named, **options)
    split = [name.partition("@") for name in fit.joint.params.index]
    names = {"".join(s): f"{s[0]}@{renamed[s[2]]}" for s in split if s[2]}
    held = heckman(named, fixed={names["y~x@n"]: 0}, **options).params
    other.save(tmp_path / "fit.missfit")

    assert_same(fit, other, names)
    assert list(held.index[held == 0]) == [f"x@{labels[0]}"]
    assert mf.load(tmp_path / "fit.missfit").params.equals(other.params)
    assert set(other.simulate(seed=1).c.dropna()) == set(labels)


def test_an_unused_cell_gets_no_coefficients():
    table = in_cells()
    wider = table.assign(c=pd.Categorical(table.c, ["e", "n", "s"]))

    assert_same(fit_case("cells", table), fit_case("cells", wider))


def test_an_ordinal_may_be_ordered_text():
    table, levels = in_cells(), ["none", "mild", "bad"]
    text = pd.Categorical.from_codes(
        table.z.fillna(-1).astype(int), levels, ordered=True
    )

    assert_same(
        fit_case("probit", table), fit_case("probit", table.assign(z=text), family=None)
    )


@pytest.mark.parametrize(
    "odd", ["blood pressure", "age (y)", "a:b", "a+b", "a,b", "a@b", "class"]
)
def test_odd_column_names_work_in_every_role(odd):
    table, parts, name = in_cells(), lost_parts(), f"`{odd}`"
    outcome = heckman(
        table.rename(columns={"y": odd}), [f"{name} ~ x", f"observed({name}) ~ x + w"]
    )
    cell = heckman(table.rename(columns={"c": odd}), cells=odd)
    part = mf.fit(
        [f"{name} + q + r ~ x", f"missing({name}) ~ {name}"],
        parts.rename(columns={"p": odd}),
    )

    assert outcome.llf == pytest.approx(heckman(table).llf)
    assert cell.llf == pytest.approx(heckman(table, cells="c").llf)
    assert part.llf == pytest.approx(mf.fit([WHOLE, "missing(p) ~ p"], parts).llf)
    for fit in (outcome, cell, part):
        assert odd in fit.simulate(seed=1)


def test_no_complete_row_is_needed_if_each_pair_is_seen():
    table = selected(300).assign(k=lambda t: t.w + 0.3 * t.full)
    for k, name in enumerate(["full", "z", "k"]):
        table.loc[table.index % 3 == k, name] = np.nan
    model = ["full ~ x", "z ~ x", "k ~ x"]
    fit = mf.fit(model, table, **ORDINAL)

    assert (fit.converged, fit.nobs) == (True, 300)
    assert (
        abs(fit.joint.params["corr(full,z)"] - 0.6) < 3 * fit.joint.bse["corr(full,z)"]
    )


def test_a_not_applicable_outcome_leaves_its_equation_and_is_not_imputed():
    table = selected(200)[["x", "full", "z"]]
    table.loc[:29, "full"] = np.nan
    marked = table.assign(
        full__reason=np.where(table.index < 20, "not applicable", None)
    )
    fit = mf.fit(["full ~ x", "z ~ x"], marked, **ORDINAL)

    assert fit.llf == pytest.approx(mf.fit(["full ~ x", "z ~ x"], table, **ORDINAL).llf)
    assert list(fit.impute(2, seed=1)[0].full.isna()) == list(table.index < 20)


def test_selection_with_nothing_missing_is_least_squares_and_says_so():
    table = selected().assign(y=lambda t: t.full)
    fit = heckman(table)

    assert_same(mf.fit("y ~ x", table, cov="observed"), fit)
    assert says(fit, "observed(y)", "left out")


def test_an_outcome_that_copies_another_is_not_a_converged_fit():
    table = selected().assign(inches=lambda t: t.full / 2.54)
    with pytest.warns(ConvergenceWarning, match=r"corr\(full,inches\)"):
        fit = heckman(table, ["full ~ x", "inches ~ x"])

    assert not fit.converged


def test_a_lone_missing_part_is_known_by_subtraction():
    table = composition()
    gappy = with_gaps(table, "q")
    fit = mf.fit(WHOLE, gappy)

    assert_same(mf.fit(WHOLE, table), fit)
    np.testing.assert_allclose(fit.impute(2, seed=1)[0].q, table.q)


def test_imputed_percentages_add_to_one_hundred():
    table = lost_parts().assign(**(100 * lost_parts()[PARTS]))
    model = mf.Model(WHOLE, family=families.Dirichlet(bounds=(0, 100)))
    filled = mf.impute(table, model=model, m=2, seed=1)[0][PARTS]

    np.testing.assert_allclose(filled.sum(axis=1, skipna=False), 100)
    assert (filled > 0).all(axis=None)


def test_memory_grows_in_step_with_the_rows():
    peaks = []
    for rows in (10_000, 40_000):
        table = selected(rows)
        tracemalloc.start()
        heckman(table)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert peaks[1] < 5 * peaks[0]


def test_an_unseen_cell_in_new_data_is_named():
    fit = heckman(in_cells(), cells="c")

    with pytest.raises(MissfitError, match=r"'c'.*east|east.*'c'"):
        fit.predict(pd.DataFrame({"x": [0.0], "c": ["east"]}))


def test_draws_are_the_same_on_any_number_of_workers_and_leave_the_global_state():
    fit, state = heckman(in_cells(), cells="c"), np.random.get_state()[1].copy()  # noqa: NPY002
    one, two = (fit.impute(2, seed=3, n_jobs=jobs).long() for jobs in (1, 2))

    pd.testing.assert_frame_equal(one, two)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def changed(table, **columns):
    """With the first row's values replaced."""
    return table.assign(
        **{n: table[n].mask(table.index == 0, x) for n, x in columns.items()}
    )


T, S, P = in_cells(), shared(100), composition(60)
TIED = {"correlated": True}
CELLS = TIED | {"cells": "c"}
THREE = ["y ~ x", "z ~ x", HECKMAN[1]]
IMPOSSIBLE = {"corr(y,z)": 0.9, RHO: 0.9, "corr(z,observed(y))": -0.9}
# name -> (table, equations, options, what the message must name)
BAD = {
    "constant predictor": (T.assign(w=3), HECKMAN, TIED, "'w'.*variation"),
    "constant outcome": (T.assign(y=T.y * 0), HECKMAN, TIED, "'y'"),
    "one category": (T.assign(z=1), THREE, ORDINAL, "'z'"),
    "collinear": (T.assign(w=T.x / 2.54), HECKMAN, TIED, "'x'.*'w'|'w'.*'x'"),
    "wholly missing": (T.assign(z=np.nan), THREE, ORDINAL, "'z'"),
    "no rows": (T.head(0), HECKMAN, TIED, "no rows"),
    "too few rows": (T.head(6), THREE, ORDINAL, r"\b6\b"),
    "infinite": (changed(T, y=np.inf), HECKMAN, TIED, "'y'.*row"),
    "unordered text": (
        T.assign(z=T.z.map({0: "lo", 1: "mid", 2: "hi"})),
        THREE,
        ORDINAL,
        "'z'.*order",
    ),
    "nominal outcome": (
        T.assign(g=np.resize(list("abc"), 300)),
        ["y ~ x", "g ~ x"],
        TIED,
        "'g'.*cells=",
    ),
    "count outcome": (T, THREE, TIED | {"family": {"z": "poisson"}}, "'z'.*latent="),
    "correlated parts": (P, [WHOLE, "v ~ x"], TIED, "p.*latent="),
    "cloglog": (T, THREE, TIED | {"family": {"z": "ordinal:cloglog"}}, "z.*probit"),
    "correlation of one": (T, HECKMAN, TIED | {"fixed": {RHO: 1}}, r"corr\(y"),
    "impossible correlations": (T, THREE, ORDINAL | {"fixed": IMPOSSIBLE}, "corr"),
    "unknown correlation": (
        T,
        HECKMAN,
        TIED | {"fixed": {"corr(y,w)": 0}},
        r"corr\(y,w\)",
    ),
    "unknown cells": (T, HECKMAN, TIED | {"cells": "town"}, "'town'"),
    "one cell": (T.assign(c="n"), HECKMAN, CELLS, "'c'"),
    "cell wholly missing": (T.assign(c=None), HECKMAN, CELLS, "'c'"),
    "rare cell": (changed(T, c="e"), HECKMAN, CELLS, "@e|'e'"),
    "identifier as cell": (
        T.assign(c=[f"P{k}" for k in T.index]),
        HECKMAN,
        CELLS,
        "'c'",
    ),
    "measurement as cell": (T, HECKMAN, TIED | {"cells": "full"}, "'full'.*cell"),
    "date as cell": (
        T.assign(c=pd.date_range("2024", periods=300)),
        HECKMAN,
        CELLS,
        "'c'",
    ),
    "outcome as cell": (T, THREE, ORDINAL | {"cells": "y"}, "'y'.*cell"),
    "cell as a term": (T, ["y ~ x + c", HECKMAN[1]], CELLS, "'c'.*cells="),
    "empty joint cell": (T.assign(d=T.c), HECKMAN, TIED | {"cells": ["c", "d"]}, "n,s"),
    "per_cell without cells": (T, HECKMAN, TIED | {"per_cell": "sigma(y)"}, "cells="),
    "unknown per_cell": (T, HECKMAN, CELLS | {"per_cell": "cut(y)"}, r"cut\(y\)"),
    "shares past one": (T, HECKMAN, CELLS | {"fixed": {"pi@n": 1.2}}, "pi@n"),
    "unused latent": (S, "y ~ x", {"latent": "b"}, "'b'.*offset"),
    "latent as response": (S, [*SHARED, "b ~ x"], LATENT, "'b'"),
    "undeclared latent": (S, SHARED, LATENT | {"latent": ()}, "'b'"),
    "negative spread": (S, SHARED, LATENT | {"fixed": {"sigma(b)": -1}}, r"sigma\(b\)"),
    "beta at one": (changed(S, y=1), SHARED, LATENT, "'y'.*boundary="),
    "beta past one": (changed(S, y=1.05), SHARED, LATENT, "'y'.*1.05"),
    "part at zero": (changed(P, p=0, q=0.5, r=0.5), WHOLE, {}, "'p'.*boundary="),
    "negative part": (changed(P, p=-0.1, q=0.6, r=0.5), WHOLE, {}, "'p'"),
    "parts past one": (changed(P, p=0.5, q=0.5, r=0.5), WHOLE, {}, "p.*1.5"),
    "no room for a gap": (changed(P, p=0.7, q=0.6, r=np.nan), WHOLE, {}, "p.*1.3"),
    "percentages": (P.assign(**(100 * P[PARTS])), WHOLE, {}, "bounds"),
    "text part": (P.assign(p="some"), WHOLE, {}, "'p'"),
    "two parts never seen": (P.assign(p=np.nan, q=np.nan), WHOLE, {}, "'p'"),
    "repeated part": (P, "p + p + r ~ x", {}, "p . p . r.*twice"),
    "reference part's own terms": (P, [WHOLE, "part(r) ~ v"], {}, "'r'.*reference"),
    "part of nothing": (P, [WHOLE, "part(v) ~ x"], {}, r"part\(v\)"),
    "parts of another family": (P, WHOLE, {"family": "normal"}, "p.*dirichlet"),
    "one part": (P, "p ~ x", {"family": families.Dirichlet()}, "p.*beta"),
    "gappy part as predictor": (lost_parts(), [WHOLE, "v ~ p"], {}, "'p'.*latent="),
    "gaps of complete cases": (T, HECKMAN, TIED | {"cases": "complete"}, "cases"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_with_its_name_and_a_remedy(name):
    table, model, options, named = BAD[name]
    with pytest.raises(MissfitError, match=named) as caught:
        mf.fit(model, table, **options)

    # The remedy is a sentence of its own, or the range that is allowed.
    assert re.search(r"\. [A-Z]| must ", str(caught.value))
