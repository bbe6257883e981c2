"""A saved fit is the fit: every number is compared with the one before saving."""

import io
import json
import warnings
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import missfit as mf

ROWS = 160


def survey(seed=1):
    rng = np.random.default_rng(seed)
    x, z, e = rng.normal(size=(3, ROWS))
    dose = np.exp(0.4 * z + 0.7 * rng.normal(size=ROWS))
    g = rng.choice(["north", "south", "west"], ROWS)
    eta = 0.6 * x + 0.4 * z + 0.3 * np.log(dose) + 0.4 * (g == "west")
    y = eta + e
    table = pd.DataFrame(
        {
            "y": y,
            "x": x,
            "z": z,
            "dose": dose,
            "g": g,
            "visits": rng.poisson(np.exp(0.5 + 0.3 * z)).astype(float),
            "size": np.exp(y / 2),
            "count": rng.negative_binomial(2, 2 / (2 + np.exp(eta))).astype(float),
            "event": np.where(y > 0.3, "yes", "no"),
            "grade": pd.cut(y, [-9, -0.5, 0.8, 9], labels=["low", "mid", "high"]),
            "share": 100 * expit(y / 2),
            "n": rng.integers(3, 8, ROWS),
            "w": rng.uniform(0.5, 2, ROWS),
            "site": rng.integers(0, 20, ROWS),
            "region": np.arange(ROWS) % 2,
            "limit": rng.uniform(-1.2, -0.6, ROWS),
            "year": 1e9 + 50 * z,
        },
        index=pd.Index([f"person-{k // 2}" for k in range(ROWS)], name="who"),
    )
    table["k"] = rng.binomial(table["n"], expit(eta)).astype(float)
    table["low"] = np.where(x > table["limit"], x, np.nan)
    table["from"], table["to"] = np.floor(y), np.floor(y) + 1
    refused, moved = rng.random((2, ROWS)) < [expit(y - 1.5), expit(z - 2)]
    table["income"] = np.where(refused | moved, np.nan, y)
    table["income__reason"] = np.where(moved, "moved", "refused")
    table["unsure"] = table["income__reason"].mask(np.arange(ROWS) % 3 == 0)
    table["cigs"] = np.where(z > -0.5, dose, np.nan)
    table["cigs__reason"] = "not applicable"
    for name in ("x", "dose", "g", "visits", "k"):
        table[name] = table[name].mask(rng.random(ROWS) < 0.12)
    table["stage"] = np.digitize(eta + rng.normal(size=ROWS), [-0.5, 0.7])
    table["capped"] = np.minimum(table["share"], 70)
    parts = rng.gamma(4 * np.exp([0.4 * x, 0.3 * z, 0 * z]))
    table[["sand", "silt", "clay"]] = (parts / parts.sum(axis=0)).T
    table.loc[rng.random(ROWS) < table["sand"] / 2, ["sand", "clay"]] = np.nan
    return table


DATA = survey()
F = mf.families
CAUSES = ["income ~ x + z", "missing(income, 'moved') ~ z"]
CAUSES += ["missing(income, 'refused') ~ income"]
TOTALS = {"region": {0: 900, 1: 1100}, "event": {"no": 1000, "yes": 1000}}
RAKED = mf.weights("observed(income) ~ z", DATA, "strata", "w", TOTALS, trim=0.95)
CELLS = mf.weights("observed(income) ~ region", DATA, "cells", cluster="site")
MODELS = {
    "normal": ("y ~ x * g + year", {"auxiliary": "visits"}),
    "curves": ("y ~ bs(x, df=4) + ns(z, 3) + poly(w, 2) + cr(limit, df=3):n", {}),
    "centred": ("y ~ center(x) * scale(z) + normal_score(w) + C(n, ref=5)", {}),
    "flexible covariates": (
        "event ~ dose + x + z",
        {"family": {"dose": "flexible", "x": F.Flexible(0.3, values=DATA["z"])}},
    ),
    "many gaps": (
        ["event ~ visits + g + dose + k", "trials(k, n) ~ 1"],
        {
            "family": {"visits": "poisson", "dose": "gamma"},
            "bounds": {"visits": (None, "n")},
        },
    ),
    "flexible": ("size ~ x + z", {"family": "flexible"}),
    "lognormal": ("size ~ x + I(x**2) + offset(z)", {"family": "lognormal"}),
    "gamma": ("size ~ log(dose) + z", {"family": {"size": "gamma", "dose": "gamma"}}),
    "poisson": (
        "count ~ visits + x",
        {"family": {"count": "poisson", "visits": "poisson"}},
    ),
    "negbin": ("count ~ x + I(g == 'west')", {"family": "negbin"}),
    "student_t": (
        ["y ~ x + z", "x ~ z"],
        {"family": {"y": F.StudentT(5), "x": F.StudentT(9)}},
    ),
    "beta": (
        ["share ~ x", "phi(share) ~ z"],
        {"family": F.Beta("probit", (0, 100), "squeeze")},
    ),
    "trials": (
        ["y ~ k + z", "trials(k, n) ~ z"],
        {"family": {"k": "binomial:cloglog"}},
    ),
    "ordinal": ("grade ~ x + g", {"fixed": {"grade~x": 1.0}}),
    "multinomial": ("g ~ 0 + x + z", {"equal": [["g[south]~x", "g[west]~x"]]}),
    "precision weights": ("y ~ x", {"family": F.Normal("w"), "cov": "observed"}),
    "transformed": (["log(size) ~ log(dose)", "log(dose) ~ z"], {"cases": "response"}),
    "selection": (["income ~ x + z", "missing(income) ~ income"], {}),
    "hazard": (["observed(x) ~ z + dose"], {"covariates": "normal"}),
    "causes": (CAUSES, {"reasons": {"income": "unsure"}}),
    "competing": (CAUSES, {"causes": "competing"}),
    "bounds": ("event ~ low + z", {"bounds": {"low": (None, "limit")}}),
    "interval": ("interval(`from`, to) ~ x + z", {}),
    "not applicable": ("y ~ x + observed(cigs) + observed(cigs):cigs", {}),
    "survey": (
        "event ~ x + z",
        {"weights": "w", "cluster": "site", "strata": "region", "subset": "n > 3"},
    ),
    "frequencies": ("y ~ x + g", {"weights": mf.frequencies("n"), "cov": "robust"}),
    "bootstrap": (
        "y ~ x + z",
        {
            "cov": "bootstrap",
            "cluster": "site",
            "seed": 1,
            "control": {"replicates": 20},
        },
    ),
    "raked": ("income ~ x + z", {"weights": RAKED}),
    "cells, resampled": (
        "income ~ z",
        {
            "weights": CELLS,
            "cov": "bootstrap",
            "seed": 1,
            "control": {"replicates": 20},
        },
    ),
    "correlated": (
        ["income ~ x + z", "grade ~ z", "observed(income) ~ z + w"],
        {"correlated": True, "fixed": {"corr(grade,observed(income))": 0}},
    ),
    "by cell": (
        ["y ~ common(z) + x", "stage ~ z"],
        {
            "cells": "region",
            "per_cell": ["sigma(y)", "cut(stage)", "corr"],
            "correlated": True,
            "family": {"stage": "ordinal"},
        },
    ),
    "latent": (
        ["stage ~ x + offset(b)", "event ~ z + offset(b)"],
        {"latent": "b", "family": "ordinal", "fixed": {"sigma(b)": 0.8}},
    ),
    "parts": (
        ["sand + silt + clay ~ x", "part(silt) ~ z", "missing(sand) ~ sand"],
        {},
    ),
    "point masses": (
        "capped ~ x + z",
        {"family": F.Beta(bounds=(0, 70), boundary="inflate")},
    ),
    "mcem": ("event ~ x + z", {"method": "mcem", "seed": 1}),
    "separated": ("event ~ share", {}),
    "stopped": ("event ~ x + z", {"control": {"max_iterations": 1}}),
}


@cache
def fitted(name):
    model, options = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=mf.ConvergenceWarning):
        return mf.fit(model, DATA, **options)


def new_rows():
    """Reordered, with no response, and with one, two and three gaps in a row."""
    new = survey(2).iloc[:6, ::-1].drop(columns=["y", "size", "event", "income"])
    for k, name in enumerate(["x", "dose", "g", "visits", "k"]):
        new[name] = new[name].mask([True, False, k % 2 == 0, k == 1, False, k > 2])
    return new


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.missfit"


def reloaded(fit, path, data=False):
    fit.save(path, data=data)
    return mf.load(path)


def assert_same_report(loaded, fit):
    assert isinstance(loaded, mf.Fit)
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.model.options == fit.model.options
    for name in ("llf", "aic", "bic", "nobs", "converged", "notes", "boundary"):
        np.testing.assert_equal(getattr(loaded, name), getattr(fit, name))
    for name in ("params", "bse", "df", "fmi", "blocks", "trace", "maxima"):
        assert getattr(loaded, name).equals(getattr(fit, name)), name
    assert loaded.ignorability.equals(fit.ignorability)
    assert loaded.joint.cov_params().equals(fit.joint.cov_params())
    assert str(loaded.joint) == str(fit.joint)
    assert str(loaded.equations) == str(fit.equations)


def assert_close(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_without_rows_reports_and_predicts_as_before(path, name):
    fit, new = fitted(name), new_rows()
    loaded = reloaded(fit, path)
    assert_same_report(loaded, fit)
    expected = fit.predict(new, interval="confidence")
    assert expected["estimate"].notna().to_numpy().all()
    assert_close(loaded.predict(new, interval="confidence"), expected)
    before = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_with_rows_does_everything_as_before(path, name):
    fit = fitted(name)
    loaded = reloaded(fit, path, data=True)
    assert_same_report(loaded, fit)
    assert loaded.simulate(seed=1).equals(fit.simulate(seed=1))
    assert_close(loaded.mean().tidy(), fit.mean().tidy())
    if name in ("normal", "bounds", "survey", "frequencies", "bootstrap", "raked"):
        assert loaded.predict().equals(fit.predict())
        assert_close(loaded.margins().tidy(), fit.margins().tidy())


def test_tests_and_intervals_need_no_rows(path):
    fit, new = fitted("normal"), new_rows()
    loaded = reloaded(fit, path)
    assert loaded.wald_test("x:g") == fit.wald_test("x:g")
    assert loaded.derive("x / year").tidy().equals(fit.derive("x / year").tidy())
    assert loaded.plot().get_title() == fit.plot().get_title()
    assert_close(*(f.predict(new, interval="prediction") for f in (loaded, fit)))


def test_profiles_and_likelihood_ratios_survive_with_the_rows(path):
    fit, small = (
        fitted("selection"),
        mf.fit(["income ~ x + z", "missing(income) ~ 1"], DATA),
    )
    loaded = reloaded(fit, path, data=True)
    assert loaded.lr_test(small) == fit.lr_test(small)
    assert str(loaded.profile("z")) == str(fit.profile("z"))


def test_a_sensitivity_fit_keeps_its_departure(path):
    fit = mf.sensitivity("income ~ z", DATA, "income", slope=[0, 1.5]).at(1.5)
    loaded = reloaded(fit, path, data=True)
    assert_same_report(loaded, fit)
    assert_close(loaded.mean().tidy(), fit.mean().tidy())


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.predict(),
        lambda fit: fit.margins(),
        lambda fit: fit.mean(),
        lambda fit: fit.profile("x"),
        lambda fit: fit.lr_test(fitted("normal")),
        lambda fit: fitted("normal").lr_test(fit),
        lambda fit: mf.pool([fit, fit]).lr_test(mf.pool([fit, fit])),
        lambda fit: fit.simulate(),
        lambda fit: fit.impute(2),
        lambda fit: fit.save("unwritten", data=True),
    ],
)
@pytest.mark.filterwarnings("ignore::missfit.errors.ImputationWarning")
def test_what_needs_the_rows_gives_the_remedy(path, call):
    with pytest.raises(mf.DataError, match=r"needs the rows.*data=True"):
        call(reloaded(fitted("normal"), path))


def contents(path):
    """Every number and every text in the file, and its longest array."""
    found, longest = [], 0

    def visit(item):
        if isinstance(item, dict | list):
            for part in item.values() if isinstance(item, dict) else item:
                visit(part)
        else:
            found.append(item)

    with zipfile.ZipFile(path) as file:
        visit(json.loads(file.read("missfit.json")))
        for name in set(file.namelist()) - {"missfit.json"}:
            table = pq.read_table(io.BytesIO(file.read(name)))
            visit(table.to_pydict())
            longest = max(longest, len(table))
    return found, longest


@pytest.mark.parametrize(
    "name", ["normal", "survey", "selection", "bounds", "beta", "raked"]
)
def test_no_row_is_in_the_file_unless_asked_for(path, name):
    values = DATA[["y", "x", "z", "w", "year", "limit", "share"]].to_numpy()
    private = {*values[~np.isnan(values)].tolist(), *DATA.index}
    fitted(name).save(path)
    found, longest = contents(path)
    assert private.isdisjoint(found)
    assert longest < 50
    fitted(name).save(path, data=True)
    assert private <= set(contents(path)[0])


def test_a_sample_given_to_a_family_is_not_saved(path):
    fitted("flexible covariates").save(path)
    assert set(DATA["z"]).isdisjoint(contents(path)[0])


def test_odd_names_return_unchanged(path):
    names = {"y": "blood pressure", "x": 0, "z": "a:b", "g": "größe", "w": "class"}
    names |= {"dose": "log", "limit": "C", "year": "v0", "n": "score.old"}
    table = DATA[list(names)].rename(columns=names)
    formula = "`blood pressure` ~ center(`0`) + `a:b` + C(größe, ref='west') + class"
    formula += " + I(log(C + 2) * v0 / 1e9) + log + score.old"
    fit = mf.fit(formula, table, covariates="normal")
    assert_same_report(reloaded(fit, path), fit)
    assert_close(*(f.predict(table, interval=True) for f in (mf.load(path), fit)))
    assert reloaded(fit, path, data=True)._table.native.equals(table)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.convert_dtypes, pl.from_pandas, pa.Table.from_pandas]
)
def test_any_kind_of_table_is_saved_and_predicted_from(path, convert):
    table = convert(DATA[["y", "x", "g", "grade"]].reset_index(drop=True))
    fit = mf.fit("y ~ x + g + grade", table)
    assert reloaded(fit, path).predict(table).equals(fit.predict(table))
    assert reloaded(fit, path, data=True).simulate(1).equals(fit.simulate(1))


def test_new_rows_are_checked_against_the_stored_model(path):
    loaded = reloaded(mf.fit(["y ~ z + event", "z ~ 1"], DATA), path)
    row = pd.DataFrame({"event": ["yes"], "z": [None]})
    # z was complete, and has an equation: its gap takes its mean.
    expected = loaded.params @ [1, DATA["z"].mean(), 1]
    assert loaded.predict(row).item() == pytest.approx(expected)
    with pytest.raises(mf.DataError, match="'event' has the level 'maybe'"):
        loaded.predict(row.assign(event="maybe"))
    with pytest.raises(mf.DataError, match=r"'event' is missing.*no equation"):
        loaded.predict(row.assign(event=None))


def test_changing_the_table_after_the_fit_does_not_change_the_saved_fit(path):
    table = DATA.copy()
    fit = mf.fit("y ~ x + z", table)
    table["z"] = 0.0
    assert reloaded(fit, path, data=True).predict().equals(fit.predict())
    table.loc["another"] = table.iloc[0]
    with pytest.raises(mf.DataError, match="had 160 rows"):
        fit.save(path, data=True)


def test_a_name_in_the_file_is_never_imported_or_called(path, tmp_path):
    fitted("centred").save(path)
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    text = members["missfit.json"].decode()
    for old, new in [
        ('"name":"normal"', '"name":"os.getcwd"'),
        ("center(v0)", "os.getcwd()"),
    ]:
        assert old in text
        with zipfile.ZipFile(path, "w") as file:
            for name, content in (
                members | {"missfit.json": text.replace(old, new)}
            ).items():
                file.writestr(name, content)
        with pytest.raises(mf.MissfitError, match="getcwd"):
            mf.load(path).predict(new_rows())


def test_a_family_of_the_users_own_is_refused(path):
    class Own(F.Poisson):
        pass

    with pytest.raises(mf.ModelError, match="Own is not one of missfit's"):
        mf.fit("count ~ z", DATA, family=Own()).save(path)
    with pytest.raises(mf.ModelError, match="data must be True"):
        fitted("normal").save(path, DATA)
    assert not path.exists()
