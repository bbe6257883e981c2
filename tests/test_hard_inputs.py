"""Inputs that break missing-data software, in the library and on the command line."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import make_table, with_gaps

import missfit as mf
from missfit.cli import main
from missfit.display import progress
from missfit.inference import estimate

MODEL = "event ~ x + g + skewed + z"


@pytest.fixture
def mixed():
    return with_gaps(make_table(), "event", "x", "g", "skewed")


def assert_same(fit, other, rtol=1e-6):
    np.testing.assert_allclose([fit.params, fit.bse], [other.params, other.bse], rtol)


def gap(table, values):
    return pd.Series(values, table.index).mask(table.index % 5 == 0)


REFUSED = {
    "constant": (
        "y ~ x + c",
        lambda t: t.assign(c=gap(t, 3.0)),
        "'c' has no variation",
    ),
    "constant text": ("y ~ c", lambda t: t.assign(c="a"), "'c' has no variation"),
    "collinear": (
        "y ~ x + z + inches",
        lambda t: t.assign(inches=t.x / 2.54),
        "'x', 'inches' are collinear",
    ),
    "total": (
        "y ~ x + w + z + total",
        lambda t: t.assign(total=t.x + t.w),
        "'x', 'w', 'total' are collinear",
    ),
    "wholly missing": (
        "y ~ x + c",
        lambda t: t.assign(c=np.nan),
        "'c' has no observed value",
    ),
    "one value": ("y ~ c", lambda t: t.assign(c=t.z.head(1)), "'c' has only one"),
    "identifier": (
        "y ~ x + id",
        lambda t: t.assign(id=[f"P{k}" for k in t.index]),
        "'id'.*identifier",
    ),
    "dates": (
        "y ~ visit",
        lambda t: t.assign(visit=pd.date_range("2024", periods=300)),
        "'visit'.*number",
    ),
    "infinite": (
        "y ~ z",
        lambda t: t.assign(z=t.z.mask(t.index == 6, np.inf)),
        "'z' is infinite in row 7",
    ),
    "log of zero": (
        "y ~ log(c)",
        lambda t: t.assign(c=t.skewed.mask(t.index == 6, 0)),
        r"log\(c\).*row 7",
    ),
    "mixed": (
        "y ~ c",
        lambda t: t.assign(c=t.tries.astype(str).mask(t.index == 6, "<5")),
        "'c'.*<5",
    ),
    "wide": (
        "y ~ .",
        lambda t: (
            pd.DataFrame(np.random.default_rng(0).random((15, 50)))
            .add_prefix("v")
            .assign(y=t.z)
        ),
        "51 coefficients.*15 rows",
    ),
    "rare level without y": (
        "y ~ c",
        lambda t: t.assign(
            c=np.where(t.index == t.y.isna().argmax(), "rare", t.index % 2)
        ).replace({"0": "a", "1": "b"}),
        r"c\[T.rare\]",
    ),
    "never together": (
        "y ~ x + c",
        lambda t: t.assign(c=t.z.where(t.x.isna())),
        "never observed in the same row",
    ),
    "no rows": ("y ~ x", lambda t: t.head(0), "no rows"),
    "unknown column": ("y ~ X", lambda t: t, "Did you mean 'x'"),
    "cycle": (["y ~ x", "x ~ y"], lambda t: t, "cycle"),
    "code": ("y ~ I(open('f'))", lambda t: t, "not a term|not available"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_bad_input_names_the_column_and_the_cause(gappy, tmp_path, capsys, kind):
    model, change, message = REFUSED[kind]
    table = change(gappy)
    with pytest.raises(mf.MissfitError, match=message):
        mf.fit(model, table)

    table.to_csv(tmp_path / "data.csv", index=False)
    formulas = [model] if isinstance(model, str) else model
    assert main(["fit", str(tmp_path / "data.csv"), *formulas]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_useless_auxiliaries_are_dropped_and_reported_but_a_close_one_is_kept(gappy):
    gappy = gappy.assign(
        c=3,
        none=np.nan,
        inches=gappy.x / 2.54,
        close=make_table().x + 0.04 * gappy.heavy.clip(-1, 1),
    )
    fit = mf.fit(
        "y ~ x", gappy, auxiliary=["c", "none", "inches", "close"], covariates="normal"
    )

    assert sum("was left out" in note for note in fit.notes) == 3
    assert list(fit.equations) == ["y", "x", "close"]


@pytest.mark.parametrize("model", ["y ~ x * z + w", MODEL, "y ~ skewed + positive + x"])
def test_units_rescale_estimates_and_leave_p_values(mixed, model):
    mixed = with_gaps(mixed, "positive", seed=2)
    scales = {"y": 1e-3, "x": 1e12, "z": 1e-2, "skewed": 1e-9, "positive": 7.0}
    fit = mf.fit(model, mixed)
    scaled = mf.fit(model, mixed.assign(**{k: mixed[k] * s for k, s in scales.items()}))

    np.testing.assert_allclose(scaled.pvalues, fit.pvalues, 1e-5)
    unit = scales.get(model.split()[0], 1) / scales["x"]
    assert scaled.params["x"] == pytest.approx(fit.params["x"] * unit, rel=1e-6)


@pytest.mark.parametrize(
    "name",
    ["blood pressure", "age (y)", "a:b", "class", "C", "größe", 0, "z.old", "log", "1"],
)
def test_odd_names_work_and_come_back_unchanged(mixed, name):
    fit = mf.fit(
        f"event ~ x + g + `{name}` + z", mixed.rename(columns={"skewed": name})
    )

    assert str(name) in fit.params
    assert str(name) in str(fit.summary())
    assert_same(fit, mf.fit(MODEL, mixed))


def test_two_columns_of_one_name_are_refused(gappy):
    with pytest.raises(mf.DataError, match="2 columns are named 'x'"):
        mf.fit("y ~ x", gappy.rename(columns={"w": "x"}))


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.convert_dtypes(),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype(object).where(t.notna(), None),
        lambda t: t.astype({"g": "category", "event": "boolean"}),
        lambda t: t.assign(event=t.event.map({0: "no", 1: "yes"}), g=t.g.str.upper()),
        lambda t: t.sample(frac=1, random_state=0).set_axis([7, 3, 3, 10] * 75),
        lambda t: t.reindex(range(-5, 300)),
        pl.from_pandas,
        lambda t: pl.from_pandas(t).with_columns(
            pl.col("g").cast(pl.Categorical), pl.col("x").fill_null(np.nan)
        ),
        pa.Table.from_pandas,
    ],
)
def test_storage_level_names_row_order_and_empty_rows_change_nothing(mixed, convert):
    before = mixed.copy()
    fit, plain = mf.fit(MODEL, convert(mixed)), mf.fit(MODEL, mixed)

    assert_same(fit, plain)
    assert (fit.llf, fit.nobs) == pytest.approx((plain.llf, plain.nobs))
    assert mixed.equals(before)


def test_row_order_does_not_move_sobol_points():
    table = with_gaps(make_table(), "skewed", "positive")
    model = "y ~ skewed + positive"

    assert_same(mf.fit(model, table), mf.fit(model, table[::-1]))


def test_numbers_that_are_categories_are_modelled_as_such(gappy):
    gappy["stage"] = gap(gappy, gappy.grade)
    fit = mf.fit("y ~ b + C(stage)", gappy)

    assert "'b' (binomial), 'stage' (multinomial)" in " ".join(fit.notes)
    assert set(fit.simulate(seed=0).stage) == {0, 1, 2, 3}
    assert "'stage' (ordinal)" in " ".join(
        mf.fit("y ~ C(stage)", gappy, family={"stage": "ordinal"}).notes
    )


def test_an_unused_level_gets_no_coefficient(mixed):
    wider = mixed.assign(g=pd.Categorical(mixed.g, ["none", "a", "b", "c"]))
    fit = mf.fit(MODEL, wider)

    assert_same(fit, mf.fit(MODEL, mixed))
    assert any("'none'" in note for note in fit.notes)


def test_a_rare_level_with_a_response_is_estimated(gappy):
    gappy.loc[gappy.dropna().index[0], "g"] = "rare"
    fit = mf.fit("y ~ g + x", gappy)

    assert fit.converged
    assert np.isfinite(fit.bse).all()


def test_perfect_prediction_of_a_covariate_is_respected(table):
    table["male"] = 1.0 * (table.z > 0.8)
    table["pregnant"] = gap(table, table.b * (1 - table.male))
    fit = mf.fit("y ~ male + pregnant", table)

    assert fit.converged
    assert np.isfinite(fit.bse).all()
    assert fit.mean("pregnant", by="male").params.iloc[1] < 1e-4
    assert any("boundary" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("model", "family", "term"),
    [
        ("high ~ z + x", None, "'z'"),
        ("none ~ g + x", None, r"g\[T.c\]"),
        ("none ~ g", "poisson", r"g\[T.c\]"),
    ],
)
def test_separation_is_reported_by_term_and_is_not_convergence(
    table, model, family, term
):
    table = table.assign(high=1.0 * (table.z > 0), none=table.event * (table.g != "c"))
    with pytest.warns(mf.ConvergenceWarning, match=f"Separation.*{term}"):
        fit = mf.fit(model, with_gaps(table, "x"), family=family)

    assert not fit.converged
    assert str(fit).startswith("WARNING: Separation")


def test_an_incomplete_category_of_eighty_levels_is_fitted():
    table = make_table(1_500)
    jobs = np.random.default_rng(0).integers(80, size=1_500)
    fit = mf.fit(
        "y ~ job + z", with_gaps(table.assign(job=[f"j{k}" for k in jobs]), "job")
    )

    assert fit.converged
    assert len(fit.params) == 81


def test_no_complete_row_is_needed(table):
    for k, name in enumerate(["x", "w", "z"]):
        table.loc[k::3, name] = np.nan
    fit = mf.fit("y ~ x + w + z", table)

    assert fit.converged
    assert abs(fit.params.x - 0.5) < 3 * fit.bse.x
    with pytest.raises(mf.DataError, match="complete-case fit is unavailable"):
        mf.fit("y ~ x + w + z", table, cases="complete")


def test_with_only_the_response_missing_the_fits_agree_but_the_mean_moves():
    table = pd.DataFrame({"x": range(1, 7), "y": [2, 3, 5, 6, None, None]})
    fit = mf.fit("y ~ x", table)

    assert list(fit.params) == pytest.approx([0.5, 1.4])
    assert_same(fit, mf.fit("y ~ x", table, cases="complete"))
    assert fit.mean("y").params.iloc[0] == pytest.approx(5.4)
    assert any("complete-case fit" in note for note in fit.notes)


@pytest.mark.parametrize("method", ["auto", "em", "mcem"])
def test_running_out_of_iterations_shows_everywhere(table, tmp_path, capsys, method):
    table = with_gaps(table, "x", share=0.9)
    with pytest.warns(mf.ConvergenceWarning, match="did not converge"):
        fit = mf.fit(
            "event ~ x + z", table, method=method, seed=0, control={"max_iterations": 1}
        )
    assert not fit.converged
    assert "did not converge" in str(fit.summary()).splitlines()[0]

    table.to_csv(tmp_path / "data.csv", index=False)
    options = ["--max-iterations", "1", "--method", method, "--seed", "0", "--json"]
    assert main(["fit", str(tmp_path / "data.csv"), "event ~ x + z", *options]) == 1
    assert json.loads(capsys.readouterr().out)["converged"] is False


def test_results_keep_the_row_labels(gappy):
    gappy.index = [7, 3, 3, 10] * 75
    fit = mf.fit("y ~ x + z", gappy)

    assert fit.predict().index.equals(gappy.index)
    assert fit.simulate(seed=0).z.equals(gappy.z)


def test_many_rows_and_patterns_fit_with_progress(monkeypatch, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((100_000, 14))).add_prefix("x")
    table["y"] = table.sum(axis=1) + rng.standard_normal(100_000)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    fit = mf.fit("y ~ .", table.mask(rng.random(table.shape) < 0.25))

    assert ((fit.params[1:] - 1) / fit.bse[1:]).abs().max() < 4
    printed = capsys.readouterr()
    assert "Fitting 100,000 rows" in printed.err
    assert not printed.out


def test_an_interrupt_leaves_the_next_fit_unharmed(monkeypatch, mixed):
    before, errors = mf.fit(MODEL, mixed), np.geterr()

    def interrupt(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(estimate._Search, "report", interrupt)
        with pytest.raises(KeyboardInterrupt):
            mf.fit(MODEL, mixed)

    assert np.geterr() == errors
    assert mf.fit(MODEL, mixed).params.equals(before.params)


def test_level_order_is_named_and_never_guessed(gappy):
    gappy["smoker"] = 2 - gappy.event
    gappy["visit"] = gappy.g.map({"a": "week4", "b": "week12", "c": "week24"})
    text = str(mf.fit("smoker ~ visit", gappy).summary())

    assert "event '2'" in text
    assert "visit = week12" in text
    with pytest.raises(mf.DataError, match="order of the levels of 'visit'"):
        mf.fit("visit ~ z", gappy, family="ordinal")
    gappy["visit"] = pd.Categorical(gappy.visit, ["week4", "week12", "week24"], True)
    assert "week4 < week12 < week24" in str(mf.fit("visit ~ z", gappy))


@pytest.mark.parametrize("wild", [9_999, 1e6])
@pytest.mark.filterwarnings("ignore::missfit.errors.CodeWarning")
def test_one_wild_value_is_not_separation(table, wild):
    table.loc[table.event.argmax(), "x"] = wild
    fit = mf.fit("event ~ x", table)

    assert fit.converged
    assert_same(fit, mf.fit("event ~ x", table[table.x < wild]), rtol=1e-3)


def test_two_spellings_of_a_step_in_whole_numbers_agree(gappy):
    gappy["age"] = (55 + 8 * gappy.w).round()

    assert_same(*(mf.fit(f"y ~ I(age {step})", gappy) for step in (">= 60", "> 59")))
