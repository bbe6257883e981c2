"""Joint models on hard inputs, and what must not change their results."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from multivariate_tools import AIR, fitters, mixed, mv

import missfit as mf

FITTERS = fitters() | {"pairwise": lambda d, **k: mv.pairwise(d, list("xyz"), **k)}
EACH = pytest.mark.parametrize("fitter", FITTERS.values(), ids=FITTERS)
COUNTS = mf.frequencies("count")


def assert_same(first, second):
    np.testing.assert_allclose(first.params, second.params, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(first.bse, second.bse, rtol=1e-4)


@EACH
def test_row_order_empty_rows_and_table_type_change_nothing(fitter):
    data = mixed()
    before, fit = data.copy(), fitter(data)
    padded = data.reindex(range(155)).sample(frac=1, random_state=0)
    stored = data.convert_dtypes(), pl.from_pandas(data), pa.Table.from_pandas(data)

    for other in (padded, *stored):
        assert_same(fitter(other), fit)
    assert fitter(padded).nobs == fit.nobs
    assert "set aside as empty" in fitter(padded).notes[0]
    pd.testing.assert_frame_equal(data, before)


@EACH
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_rescale_the_estimates_alone(fitter, unit):
    data = mixed()
    fit, scaled = fitter(data), fitter(data.assign(x=data.x * unit))
    own = fit.params.index.str.match(r"(mean|sigma|scale)\(x\)|x~")
    factors = np.where(own, unit, 1)

    np.testing.assert_allclose(scaled.params / factors, fit.params, rtol=1e-5)
    np.testing.assert_allclose(scaled.bse / factors, fit.bse, rtol=1e-4)
    shift = data.x.count() * np.log(unit) * own.any()
    assert scaled.llf + shift == pytest.approx(fit.llf, nan_ok=True)


@EACH
def test_frequencies_equal_repeated_rows(fitter):
    data = mixed().assign(count=lambda d: d.index % 3)
    repeated = data.loc[data.index.repeat(data["count"])]
    for cov in (None, "robust"):
        counted, plain = (
            fitter(data, weights=COUNTS, cov=cov),
            fitter(repeated, cov=cov),
        )

        assert_same(counted, plain)
        assert (counted.nobs, *counted.df) == (plain.nobs, *plain.df)
        assert counted.llf == pytest.approx(plain.llf, nan_ok=True)


@EACH
def test_a_result_prints_plots_and_survives_pickling(fitter):
    fit = fitter(mixed())
    copy = pickle.loads(pickle.dumps(fit))

    assert isinstance(fit, mf.Estimates)
    assert str(copy) == str(fit)
    assert len(fit.plot().get_yticklabels()) == len(fit.params)
    low, high = fit.conf_int().to_numpy().T
    assert ((low <= fit.params) & (fit.params <= high)).all()


def test_level_names_and_unused_levels_change_nothing():
    data = mixed()
    renamed = data.assign(b=pd.Categorical(data.b, ["r", "unused", "q", "p"]))
    for name in ("pairs", "additive"):
        fit, other = FITTERS[name](data), FITTERS[name](renamed)

        assert list(other.probabilities.index.unique("b")) == ["r", "q", "p"]
        np.testing.assert_allclose(
            other.params[fit.params.index], fit.params, rtol=1e-5
        )


def test_odd_names_come_back_unchanged():
    labels = ["blood pressure", 0, "a:b"]
    data = mixed().rename(columns=dict(zip("xyz", labels, strict=True)))
    fit = mv.normal(data, labels)

    assert list(fit.mean.index) == list(fit.cov.columns) == labels
    assert "0~a:b" in mv.normal(data, labels[:2], covariates="a:b").params
    data = data.rename(columns={"a": "class", "b": "größe (m)"})
    table = mv.loglinear(data, model="class + `größe (m)`")
    assert table.probabilities.index.names == ["class", "größe (m)"]


def test_identifiers_dates_and_the_design_are_left_out():
    data = mixed()[["x", "y"]].assign(
        id=np.arange(150), when=pd.date_range("2024", periods=150), w=2.0, site="A"
    )
    fit = mv.normal(data, weights="w", subset="site == 'A'")

    assert list(fit.mean.index) == ["x", "y"]
    assert "'id' is an identifier, so it was left out." in fit.notes
    assert "'when' holds dates, so it was left out." in fit.notes


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"w": 3.0}, mf.DataError, "'w' has no variation"),
        ({"w": np.nan}, mf.DataError, "'w' has no observed value"),
        ({"w": ["p", "q"] * 75}, mf.DataError, "'w' holds text.*general_location"),
        ({"w": [np.inf, *range(149)]}, mf.DataError, "'w' is infinite in row 1"),
        ({"w": ["<5", *map(str, range(149))]}, mf.DataError, "'w' mixes numbers"),
        ({"w": lambda d: d.x / 2.54}, mf.NotIdentifiedError, "'x'.* 'w' are collinear"),
        ({"w": lambda d: d.x + d.y}, mf.NotIdentifiedError, "'x', 'y'.* 'w' are coll"),
        (
            {"w": lambda d: (d.z**2).where(d.x.isna())},
            mf.NotIdentifiedError,
            "'x' and 'w' are never observed in the same row",
        ),
    ],
)
@pytest.mark.parametrize("verb", [mv.normal, mv.student_t])
def test_an_unusable_column_is_named(verb, change, error, message):
    with pytest.raises(error, match=message):
        verb(mixed()[["x", "y", "z"]].assign(**change))


def test_a_correlation_near_one_is_kept():
    data = mixed()[["x", "z"]].assign(w=lambda d: d.z + 1e-3 * np.sin(d.index))
    data.loc[:30, "w"] = np.nan
    fit = mv.normal(data)

    assert fit.converged
    assert fit.bse["mean(w)"] == pytest.approx(fit.bse["mean(z)"], rel=1e-3)


def test_a_ridge_fits_what_the_data_cannot():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.standard_normal((15, 20))).mask(rng.random((15, 20)) < 0.1)
    with pytest.raises(mf.NotIdentifiedError, match="15 rows for 20 variables"):
        mv.normal(wide)
    fit = mv.normal(wide, ridge=2)

    assert np.linalg.eigvalsh(fit.corr)[0] > 0.05
    with pytest.raises(mf.NotIdentifiedError, match="ridge=6 or more"):
        fit.impute(2)
    assert fit.impute(2, ridge=6, seed=1)[0].notna().all(axis=None)
    whole = wide.dropna(axis=1)
    expected = (15 * whole.corr() + 2 * np.eye(whole.shape[1])) / 17
    np.testing.assert_allclose(mv.normal(whole, ridge=2).corr, expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_a_maximum_at_a_singular_matrix_is_no_success(seed):
    # Any three rows lie on a plane, and the pairs around them agree with it.
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((300, 2)) @ [[1, 0, 1], [0, 1, 1]]
    for j in range(3):
        values[3 + j :: 3, j] = np.nan
    with pytest.raises(mf.NotIdentifiedError, match=r"too few rows in common.*ridge"):
        mv.normal(pd.DataFrame(values))


def test_no_complete_row_is_needed():
    data = mixed(600, share=0)[["x", "y", "z"]]
    gappy = data.mask(np.arange(600)[:, None] % 3 == np.arange(3))
    fit = mv.normal(gappy, cov="robust")

    assert ((fit.params - mv.normal(data).params) / fit.bse).abs().max() < 3
    with pytest.raises(mf.DataError, match="No row has all"):
        mv.normal(gappy, cases="complete")


def test_codes_are_suspected_and_what_does_not_apply_is_not_modelled():
    data = mixed()[["x", "z"]]
    with pytest.warns(mf.CodeWarning, match="-99"):
        mv.normal(data.fillna(-99))
    skipped = data.assign(x__reason=np.where(data.x.isna(), "not applicable", None))
    with pytest.raises(mf.DataError, match="'x' is not applicable in row"):
        mv.normal(skipped)


def test_running_out_of_iterations_is_a_failure():
    with pytest.warns(mf.ConvergenceWarning, match="in 2 iterations"):
        fit = FITTERS["normal"](mixed(), control={"max_iterations": 2})

    assert not fit.converged
    assert str(fit).startswith("WARNING")
    assert str(fit.correlations).startswith("WARNING")
    with pytest.warns(mf.ConvergenceWarning, match="failed fit"):
        assert not fit.impute(2).converged


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("normal", {"method": "ecme"}, "method must be one of"),
        ("normal", {"covs": "sem"}, "Did you mean 'cov'"),
        ("normal", {"ridge": -1}, "ridge must be"),
        ("normal", {"covariates": "x"}, "both in columns"),
        ("normal", {"covariates": "x ~ c"}, "left side"),
        ("normal", {"covariates": "b"}, "'b' has gaps"),
        ("normal", {"control": {"start": {"corr(x,y)": 1}}}, "must lie between"),
        ("t", {"df": 0}, "df must be above 0"),
        ("t", {"covariates": "c"}, "'c' has gaps"),
        ("saturated", {"model": "a*x"}, "'x', which is not one of the categorical"),
        ("saturated", {"structural_zeros": [("no", "p")]}, "must list the levels"),
        ("saturated", {"structural_zeros": {"a": "No"}}, "the level 'No'"),
        ("saturated", {"structural_zeros": {"a": "no", "b": "p"}}, r"in row \d+"),
        ("location", {"categorical": "x"}, "'x' has .* different values"),
        ("pairwise", {"cov": "sem"}, "cov must be one of"),
    ],
)
def test_a_bad_option_is_refused(name, options, message):
    with pytest.raises(mf.MissfitError, match=message):
        FITTERS[name](mixed(), **options)


def test_covariates_are_those_of_least_squares():
    data = mixed(share=0)
    for terms in ("z * b", "0 + b + z", "bs(z, df=4)"):
        fit, line = (
            mv.normal(data, list("xy"), covariates=terms),
            mf.fit(f"y ~ {terms}", data),
        )

        assert fit.coefficients["y"].to_dict() == pytest.approx(line.params.to_dict())
        assert fit.mean["y"] == pytest.approx(data.y.mean())
    with pytest.raises(mf.NotIdentifiedError, match=r"b\[T.r\].* rows that have 'y'"):
        mv.normal(data.assign(y=data.y.mask(data.b == "r")), list("xy"), covariates="b")


def counts(*rows, names="ab"):
    return pd.DataFrame(rows, columns=[*names, "count"])


def test_a_column_of_counts_is_never_taken_for_a_variable():
    data = counts(("m", 0, 5), ("m", 1, 7), ("f", 0, 7), ("f", 1, 5))
    for options in ({}, {"model": "a + b"}):
        with pytest.raises(mf.DataError, match=r"mf.frequencies\('count'\)"):
            mv.loglinear(data, **options)
    assert mv.loglinear(data, weights=COUNTS).probabilities["m", 1] == pytest.approx(
        7 / 24
    )


def test_every_spelling_of_a_model_is_one_model():
    data = mixed()[list("abc")]
    fit = mv.loglinear(data, model="a*b + c")
    for model in ("a:b + c", [["a", "b"], "c"], "C(a)*b + ."):
        assert_same(mv.loglinear(data, model=model), fit)
    assert_same(mv.loglinear(data, list("abc"), model="b*a"), fit)


def test_structural_zeros_give_quasi_independence():
    # Off its diagonal this table is (1, 2, 3) times (2, 1, 4).
    cells = [(i, j, 10 * (i + 1) * [2, 1, 4][j]) for i in range(3) for j in range(3)]
    data = counts(*(cell for cell in cells if cell[0] != cell[1]), (0, None, 0))
    zeros = [{"a": k, "b": k} for k in range(3)]
    fit = mv.loglinear(data, model="a + b", structural_zeros=zeros, weights=COUNTS)
    test = fit.fit_test()

    expected = [0 if i == j else n / 260 for i, j, n in cells]
    assert fit.probabilities.tolist() == pytest.approx(expected, abs=1e-7)
    assert (test.statistic, test.df, len(fit.params)) == (
        pytest.approx(0, abs=1e-8),
        1,
        6,
    )


def test_a_structural_zero_is_never_imputed():
    sex = ["m"] * 50 + ["f"] * 50
    pregnant = [0] * 40 + [None] * 10 + [0, 1] * 25
    zeros = {"sex": "m", "pregnant": 1}
    fit = mv.loglinear({"sex": sex, "pregnant": pregnant}, structural_zeros=zeros)

    assert all(own.pregnant[:50].eq(0).all() for own in fit.impute(20, seed=1))


def test_a_value_may_be_one_of_several_levels():
    data = counts(("p", 10), ("q", 30), ("r", 20), ("p|q", 40), (None, 9), names="a")
    fit = mv.loglinear(data, weights=COUNTS)

    assert fit.probabilities.tolist() == pytest.approx([0.2, 0.6, 0.2])
    rows = data.loc[data.index.repeat(data["count"]), ["a"]]
    drawn = mv.loglinear(rows).impute(3, seed=1).long(original=False)
    assert set(drawn.a[np.tile(rows.a == "p|q", 3)]) == {"p", "q"}
    with pytest.raises(mf.DataError, match="no row has 's' alone"):
        mv.loglinear(data.replace("p|q", "p|s"), weights=COUNTS)


def test_an_empty_cell_is_a_boundary_with_no_error():
    data = counts((0, 0, 20), (0, 1, 10), (1, 1, 15), (1, None, 5), (None, 0, 5))
    fit = mv.loglinear(data, weights=COUNTS)

    assert fit.converged
    assert fit.params["pi@1,0"] == 0
    assert fit.bse.isna().tolist() == [False, False, True, False]
    assert "'1,0' have an estimate of 0" in fit.notes[0]
    assert fit.sample(seed=1).conf_int().loc["pi@1,0"].between(1e-9, 0.2).all()


def test_a_cell_that_only_partial_rows_reach_is_not_taken_for_empty():
    data = counts((0, 0, 2), (0, 1, 2), (1, 1, 2), (1, None, 50), (None, 0, 50))

    assert mv.loglinear(data, weights=COUNTS).probabilities[1, 0] > 0.8


def test_a_model_with_no_finite_coefficients_converges():
    cells = [(i, j, k, 5 + i + 2 * j) for i in (0, 1) for j in (0, 1) for k in (0, 1)]
    data = counts(*cells[1:-1], names="abc")
    fit = mv.loglinear(data, model="(a + b + c)**2", weights=COUNTS)

    assert fit.converged
    expected = [0, *data["count"] / data["count"].sum(), 0]
    assert fit.probabilities.tolist() == pytest.approx(expected, abs=1e-6)


def test_what_the_rows_do_not_determine_is_named():
    data = counts((0, 0, 20), (0, 1, 10), (1, None, 15))
    fit = mv.loglinear(data, weights=COUNTS)

    assert "do not determine 'pi@1,0', 'pi@1,1'" in " ".join(fit.notes).replace(
        " and", ","
    )
    assert fit.bse.isna().tolist() == [False, False, True, True]
    assert fit.margin("a").bse.notna().all()
    apart = counts((0, None, 5), (1, None, 6), (None, 0, 7), (None, 1, 8))
    with pytest.raises(mf.NotIdentifiedError, match="never all observed"):
        mv.loglinear(apart, weights=COUNTS)


def test_the_test_of_fit_counts_only_what_the_gaps_can_show():
    data = mixed(600, share=0)[list("abc")]
    pairs = data.mask(np.arange(600)[:, None] % 3 == np.arange(3))
    small, large = (mv.loglinear(pairs, model=m) for m in ("a + b + c", ".**2"))

    assert small.fit_test().df == large.lr_test(small).df == 5
    assert mv.loglinear(data, model="a + b + c").fit_test().df == 7
    with pytest.raises(mf.ModelError, match="saturated"):
        large.fit_test()


def test_likelihood_ratios_need_nested_models_of_one_sample():
    data = mixed()
    full, additive = mv.general_location(data, list("abxy")), FITTERS["additive"](data)
    test = additive.fit_test()

    assert (test.statistic, test.df) == (
        pytest.approx(2 * (full.llf - additive.llf)),
        6,
    )
    assert full.lr_test(additive).pvalue == pytest.approx(test.pvalue)
    assert FITTERS["t"](data).lr_test(FITTERS["normal"](data)).pvalue < 0.01
    with pytest.raises(mf.ModelError, match="differ in their"):
        full.lr_test(FITTERS["additive"](data[1:]))
    first, second = (mv.loglinear(data, list("abc"), model=m) for m in ("a*b", "a*c"))
    with pytest.raises(mf.ModelError, match="Neither"):
        first.lr_test(second)


def test_a_cell_with_no_value_has_no_mean_and_can_be_imputed():
    data = mixed(share=0)[["b", "x", "z"]]
    data.loc[data.b == "r", "x"] = np.nan
    fit = mv.general_location(data)

    assert fit.mean.isna().to_numpy().tolist() == [[0, 0], [0, 0], [1, 0]]
    assert "have no observed value" in fit.notes[0]
    imputed = fit.impute(2, seed=1)
    assert "sparse cells 'r'" in imputed.notes[0]
    assert imputed[0].x.between(-10, 20).all()


def test_an_indefinite_matrix_is_reported_and_left():
    line, gap = np.arange(10.0), np.full(10, np.nan)
    found = mv.pairwise(
        {
            "u": [*line, *line, *gap],
            "v": [*line + line % 2, *gap, *line],
            "w": [*gap, *line + line % 3, *-line + line % 2],
        }
    )

    assert not found.positive_definite
    assert np.linalg.eigvalsh(found.corr)[0] < -0.9
    assert "not positive definite" in found.notes[-1]


def test_a_pair_with_no_rows_spoils_no_other():
    data = mixed()[["x", "z"]].assign(w=lambda d: (d.z**2).where(d.x.isna()))
    for cov in (None, "bootstrap"):
        found = mv.pairwise(data, cov=cov, seed=1)

        assert list(found.bse.index[found.bse.isna()]) == ["corr(x,w)"]
        assert "'corr(x,w)'" in found.notes[1]


def test_sizes_past_the_limits_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(mf.LimitError, match="limit is 300"):
        mv.normal(pd.DataFrame(rng.random((400, 301))))
    with pytest.raises(mf.LimitError, match="1,048,576 cells"):
        mv.loglinear(pd.DataFrame(rng.integers(0, 2, (100, 20))))
    wide = mv.normal(pd.DataFrame(rng.random((300, 110))))
    assert wide.bse.isna().all()
    assert "too large for standard errors" in wide.notes[0]
    with pytest.raises(mf.LimitError, match="cov='bootstrap'"):
        wide.cov_params()


@pytest.mark.parametrize("name", fitters())
def test_imputations_keep_the_table_and_recover_the_fit(name):
    data = mixed(600).set_axis(np.arange(600) // 2)
    data = data.assign(b=pd.Categorical(data.b, list("rqp")), c=data.c.astype("Int8"))
    fit = FITTERS[name](data)
    imputed = fit.impute(10, seed=1)
    first = imputed[0]

    assert isinstance(imputed, mf.Imputations)
    assert first[list(imputed.methods)].notna().all(axis=None)
    pd.testing.assert_frame_equal(first.mask(data.isna()), data)
    refits = pd.DataFrame([FITTERS[name](own).params for own in imputed])
    assert ((refits.mean() - fit.params).abs() <= 0.75 * fit.bse).all()
    assert fit.impute(2, seed=1, n_jobs=2)[1].equals(imputed[1])


def test_imputations_are_pooled_saved_and_applied_to_new_rows(tmp_path):
    data = mf.datasets.load("airquality")
    fit = mv.normal(data, AIR)
    data.loc[0, "Wind"] = 1e6  # after the fit
    imputed = fit.impute(seed=1)
    pooled, direct = (
        x("Ozone ~ Wind + Temp")
        for x in (imputed.fit, lambda f: mf.fit(f, imputed.data))
    )

    assert imputed.m == 28
    assert ((pooled.params - direct.params) / direct.bse).abs().max() < 0.6
    assert (imputed[0].Ozone % 1 == 0).all()
    imputed.save(tmp_path / "air.missfit")
    assert mf.load(tmp_path / "air.missfit")[3].equals(imputed[3])
    assert imputed.transform(data[4:6])[0].notna().all(axis=None)
    with pytest.warns(mf.ImputationWarning, match="without 'Month'"):
        imputed.fit("Ozone ~ Month")


def test_an_analysis_beyond_the_imputation_model_draws_a_warning():
    imputed = mv.loglinear(mixed(), model="a*c + b").impute(3, seed=1)
    with pytest.warns(mf.ImputationWarning, match="without 'b'"):
        imputed.fit("c ~ a + b", family="binomial")


def test_a_two_valued_number_is_filled_with_its_values():
    data = mixed(2_000)[["c", "z"]].assign(c=lambda d: 1 + d.c * 4)
    filled = mv.normal(data).impute(2, seed=1)[0].c

    assert set(filled) == {1, 5}
    assert filled[data.c.isna()].mean() == pytest.approx(data.c.mean(), abs=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": COUNTS}, "Repeat each row"),
        ({"weights": "count"}, "survey design"),
        ({"subset": "z > 0"}, "left out some rows"),
    ],
)
def test_what_cannot_be_imputed_is_refused(options, message):
    fit = FITTERS["normal"](mixed().assign(count=2), **options)
    with pytest.raises(mf.ModelError, match=message):
        fit.impute(2)


def test_a_mean_with_covariates_is_over_all_rows():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [2, 3, 5, 6, None, None]}
    fit = mv.normal(data, "y", covariates="x")

    assert fit.mean["y"] == fit.means.params["mean(y)"] == pytest.approx(5.4)


def test_the_overall_mean_of_general_location_has_the_error_of_a_mean():
    data = mixed(share=0)[["b", "x"]]
    means = mv.general_location(data).means

    assert means.params["mean(x)"] == pytest.approx(data.x.mean())
    assert means.bse["mean(x)"] == pytest.approx(data.x.sem(ddof=0))


def test_likelihood_ratios_refuse_what_is_not_the_question():
    data = mixed()
    both, one = (mv.normal(data, "y", covariates=terms) for terms in ("x + z", "x"))
    with pytest.raises(mf.ModelError, match="Use wald_test"):
        both.lr_test(one)
    table = counts((0, 1, 5), (0, 2, 6), (1, 0, 7), (1, 2, 8), (2, 0, 9), (2, 1, 3))
    first, second = (
        mv.loglinear(table, model=m, structural_zeros={"a": k, "b": k}, weights=COUNTS)
        for k, m in enumerate(["a + b", "a*b"])
    )
    with pytest.raises(mf.ModelError, match="Neither"):
        first.lr_test(second)


@pytest.mark.parametrize("cov", ["robust", "bootstrap"])
def test_a_ridge_is_not_taken_for_certain(cov):
    data = mixed(600, share=0).assign(c=lambda d: d.c.mask(d.a == "yes"))
    options = {"ridge": 1, "seed": 1, "control": {"replicates": 50}}
    usual, found = (
        mv.loglinear(data, ["a", "c"], cov=own, **options).margin("c").bse
        for own in (None, cov)
    )

    np.testing.assert_allclose(found, usual, rtol=0.05)


@pytest.mark.parametrize(
    ("fitter", "name"),
    [
        (lambda d, **k: mv.normal(d, "x", covariates="0 + g", **k), "x~g[c]"),
        (lambda d, **k: mv.general_location(d, ["g", "x"], **k), "mean(x)@c"),
    ],
)
def test_a_level_with_one_row_has_no_error_by_resampling(fitter, name):
    data = mixed(share=0).assign(g=["c", *"ab" * 74, "a"])
    with pytest.warns(mf.ConvergenceWarning, match="replicates failed"):
        assert not fitter(
            data, cov="bootstrap", seed=1, control={"replicates": 60}
        ).converged
    robust = fitter(data, cov="robust")

    assert list(robust.bse.index[robust.bse.isna()]) == [name]
    assert "a single row" in robust.notes[-1]


def test_undetermined_cells_of_a_large_table_are_named_at_once():
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 20, (20_000, 2)))
    data[1] = data[1].mask(data[0] == 1)
    fit = mv.loglinear(data)

    assert "do not determine 'pi@1,0'" in fit.notes[0]


def test_a_table_of_counts_is_known_by_its_shape():
    data = mixed().groupby(["a", "b"], dropna=False, as_index=False).size()
    for options in ({}, {"model": "a*b"}, {"columns": list("ab")}, {"weights": "size"}):
        with pytest.raises(mf.DataError, match=r"mf.frequencies\('size'\)"):
            mv.loglinear(data, **options)


def test_an_identifier_is_left_out_beside_frequencies():
    data = mixed()[["x", "z"]].assign(id=np.arange(150), count=2)

    assert list(mv.normal(data, weights=COUNTS).mean.index) == ["x", "z"]


def test_cells_that_the_model_leaves_empty_have_no_degrees_of_freedom():
    cells = [
        (i, j, k, 5 + i + 2 * j * k) for i in (0, 1) for j in (0, 1) for k in (0, 1)
    ]
    for kept in (cells[2:], cells[1:-1]):
        fit = mv.loglinear(counts(*kept, names="abc"), model=".**2", weights=COUNTS)

        assert (fit.probabilities == 0).sum() == 2
        assert "have an estimate of 0" in fit.notes[0]
        with pytest.raises(mf.ModelError, match="saturated"):
            fit.fit_test()


def test_rounding_to_two_values_keeps_the_adjustment_for_gaps():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(20_000)
    b = np.where(
        rng.logistic(size=len(x)) < x, np.nan, rng.logistic(size=len(x)) < x - 3
    )
    fit = mv.normal({"x": x, "b": b})
    shares = [own.b.mean() for own in fit.impute(20, seed=1)]

    assert fit.mean["b"] - np.nanmean(b) > 4 * fit.bse["mean(b)"]
    assert np.mean(shares) == pytest.approx(fit.mean["b"], abs=0.7 * fit.bse["mean(b)"])


def test_each_cell_may_have_its_own_prior():
    fit = mv.loglinear(
        counts((0, 0, 5), (0, 1, 5), (1, 0, 5), (1, 1, 5)), weights=COUNTS
    )
    prior = {"cell": pd.Series([1, 5, 9, 25], fit.probabilities.index)[::-1]}
    found = fit.sample(prior=prior, seed=1).probabilities

    assert found.tolist() == pytest.approx(
        [6 / 60, 10 / 60, 14 / 60, 30 / 60], abs=0.004
    )


def test_a_margin_that_the_strata_fix_has_no_variance():
    fit = mv.loglinear(mixed(share=0), ["a", "b"], strata="a")

    assert (fit.margin("a").bse < 1e-7).all()
    assert (fit.margin("b").bse > 0.03).all()


def test_a_few_people_are_not_taken_for_a_table_of_counts():
    data = mixed(20, share=0)[["a", "x"]].assign(age=np.arange(20) * 7 % 31 + 20)

    assert list(mv.general_location(data).mean) == ["x", "age"]
