"""Counts, patterns, predictors and plots, against references and direct counting."""

import itertools
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import make_table, with_gaps
from scipy import stats
from scipy.stats.contingency import association
from statsmodels.stats.multitest import multipletests

import missfit as mf

DATA = Path(__file__).parent / "data"
CASES = {case["id"]: case for case in json.loads((DATA / "describe.json").read_text())}
SEEDS = range(6)


def reference(name):
    case = CASES[name]
    path = DATA / case["data"]
    table = pd.read_csv(path) if path.exists() else mf.datasets.load(path.stem)
    return table[case["values"]["variables"]], case["values"]


def mixed(seed, rows=150):
    table = make_table(rows, seed)[["z", "x", "b", "g", "grade", "skewed"]]
    table = with_gaps(table, "b", "g", "skewed", seed=seed)
    return table.assign(x=table["x"].mask(table["z"] > 0.7))


def skipping(seed, rows=80):
    """With the state of each cell: 1 seen, 0 missing, -1 not applicable."""
    rng = np.random.default_rng(seed)
    state = pd.DataFrame(rng.choice([1, 1, 0, -1], (rows, 4)), columns=list("abcd"))
    state["d"] = state["d"].abs()
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=state.columns)
    why = state.map({-1: "not applicable", 0: "refused"}.get).add_suffix("__reason")
    return table.where(state == 1).join(why), state


def by_pair(result):
    return result.predictors.set_index(["column", "predictor"]).sort_index()


def assert_same(first, second, ignore=()):
    for name in ("patterns", "pairs", "reasons"):
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name))
    for tables in ([r.columns for r in (first, second)], map(by_pair, (first, second))):
        kept = (table.drop(columns=list(ignore), errors="ignore") for table in tables)
        pd.testing.assert_frame_equal(*kept, rtol=1e-7)
    for name in ("nobs", "n_complete", "monotone", "monotone_order", "monotone_share"):
        assert getattr(first, name) == getattr(second, name)
    tests = first.mcar_test(), second.mcar_test()
    assert tests[0].df == tests[1].df
    assert tests[0].statistic == pytest.approx(tests[1].statistic, rel=1e-5)
    logs = [np.log(test.pvalue_robust) for test in tests]
    assert logs[0] == pytest.approx(logs[1], rel=1e-4)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", ["patterns_boys", "patterns_nhanes"])
def test_patterns_and_flux_match_mice(name):
    table, expected = reference(name)
    result = mf.describe(table)
    keys = result.patterns[list(table)].astype(str).agg("".join, axis=1)

    assert (
        dict(zip(keys, result.patterns["count"], strict=True)) == expected["patterns"]
    )
    assert result.patterns["count"].is_monotonic_decreasing
    for figure in ("n_missing", "influx", "outflux", "fico"):
        found = result.columns[figure].to_dict()
        assert found == pytest.approx(expected[figure], abs=1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_pairs_and_patterns_equal_direct_counts(seed):
    table, state = skipping(seed)
    result = mf.describe(table)

    for a, b in itertools.product(state, repeat=2):
        counts = [
            ((state[a] == x) & (state[b] == y)).sum()
            for x, y in [(1, 1), (1, 0), (0, 1), (0, 0)]
        ]
        assert result.pairs.loc[a, b].tolist() == counts
    patterns = result.patterns.fillna(-1).set_index(list(state))["count"]
    assert patterns.to_dict() == state.value_counts().to_dict()
    assert result.columns["n_not_applicable"].tolist() == (state == -1).sum().tolist()
    assert result.n_complete == (state != 0).all(axis=1).sum()


def test_patterns_that_differ_in_one_of_many_columns_stay_apart():
    table = pd.DataFrame(np.where(np.eye(200), np.nan, 1.5))
    patterns = mf.describe(pd.concat([table, table.iloc[[70]]])).patterns

    assert patterns["count"].tolist() == [2] + [1] * 199
    assert patterns.loc[0, 70] == 0


@pytest.mark.parametrize("seed", range(40))
def test_monotone_is_whether_any_order_of_the_columns_is(seed):
    table, state = skipping(seed, rows=4)
    result = mf.describe(table)

    def rows_that_fit(order):
        cells = state[list(order)]
        return ~((cells == 0).cummax(axis=1) & (cells == 1)).any(axis=1)

    orders = itertools.permutations(state)
    assert result.monotone is any(rows_that_fit(order).all() for order in orders)
    assert result.monotone_share == rows_that_fit(result.monotone_order).mean()


def test_dropout_is_monotone_until_one_row_returns():
    visits = pd.DataFrame({"y3": [1, None, None, None], "y1": [1, 2, 3, 4.0]})
    visits["y2"] = [1, 2, 3, None]
    result = mf.describe(visits)
    assert (result.monotone, result.monotone_order) == (True, ["y1", "y2", "y3"])

    visits.loc[4] = [1, 2, None]
    result = mf.describe(visits)
    assert (result.monotone, result.monotone_share) == (False, 0.8)


def test_reasons_are_counted_and_are_not_variables():
    table = pd.DataFrame(
        {
            "y": [1, None, None, None, None, None, 2],
            "why": ["moved", "Refused", "refused", "moved", None, "refused", None],
            "x": [None, None, 1, 2, 3, 4, 5],
            "x__reason": [1.0, 1, None, None, None, None, None],
            "gone__reason": "moved",
        }
    )
    result = mf.describe(table, reasons={"y": "why"})

    assert list(result.columns.index) == ["y", "x"]
    assert result.reasons.to_numpy().tolist() == [
        ["y", "Refused", 3],
        ["y", "moved", 1],
        ["y", "(not recorded)", 1],
        ["x", "1", 2],
    ]
    assert "'gone__reason'" in result.notes[0]


def test_strengths_are_rank_correlations_and_cramers_v():
    table = mixed(0, 600)
    found = by_pair(mf.describe(table))
    lost = table["x"].isna()

    for name in ("z", "skewed"):
        seen = table[name].notna()
        rho = stats.spearmanr(table[name][seen], lost[seen]).statistic
        row = found.loc["x", name]
        assert row["strength"] == pytest.approx(rho)
        assert (row["missing_when"], row["n"]) == ("high", seen.sum())
    for name in ("g", "b"):
        v = association(pd.crosstab(table[name], lost))
        assert found.loc[("x", name), "strength"] == pytest.approx(v)
    holm = multipletests(found["p_value"], method="holm")[1]
    np.testing.assert_allclose(found["p_adjusted"], holm)


def test_rows_where_a_value_does_not_apply_leave_its_predictors():
    table, state = skipping(0, 300)
    table["g"] = np.random.default_rng(0).choice(list("uvw"), 300)
    applies = table[state["a"] != -1]
    whole, part = (by_pair(mf.describe(t)).loc["a"] for t in (table, applies))

    assert whole["n"].tolist() == part["n"].tolist()
    assert whole.loc["g", "p_value"] == pytest.approx(part.loc["g", "p_value"])
    # Ranks are taken among all rows, so they differ a little.
    np.testing.assert_allclose(whole["strength"], part["strength"], atol=0.02)


def test_gaps_in_both_tails_or_in_one_month_are_found():
    table = make_table(400)[["z", "w"]]
    table["w"] = table["w"].mask(table["z"].abs() > 1.3)
    assert "'w' is missing more where 'z' is extreme" in repr(mf.describe(table))
    air = mf.describe(mf.datasets.load("airquality"))
    assert "'Ozone' is missing more where 'Month' is 6" in repr(air)


@pytest.mark.parametrize("share", [0.01, 0.2])
def test_random_gaps_are_seldom_called_out_despite_rare_levels(share):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        table = pd.DataFrame(
            {
                "skewed": np.exp(2 * rng.normal(size=300)),
                "mostly_zero": rng.exponential(size=300) * (rng.random(300) < 0.03),
                "rare": 1.0 * (rng.random(300) < 0.02),
                "level": pd.Categorical(rng.geometric(0.4, 300)),
            }
        )
        found = mf.describe(table.mask(rng.random(table.shape) < share)).predictors
        alarms += (found["p_adjusted"] < 0.05).any()
    # 5% is the most allowed; 9 of 100 is two standard errors above it.
    assert alarms <= 9


@pytest.mark.parametrize("seed", SEEDS)
def test_units_row_order_and_level_names_change_nothing(seed):
    table = mixed(seed)
    result = mf.describe(table)
    scaled = table.assign(z=table["z"] * 1e12 + 3e12, x=table["x"] * 1e-9)
    renamed = table.assign(g=table["g"].map({"a": "z", "b": "m", "c": "a"}))

    assert_same(result, mf.describe(scaled), ignore=["kind"])
    assert_same(result, mf.describe(table.sample(frac=1, random_state=seed)))
    assert_same(result, mf.describe(renamed), ignore=["missing_when"])


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes]
)
def test_the_kind_of_table_changes_nothing(convert):
    table = mixed(0).join(skipping(0, 150)[0][["a", "a__reason"]])
    assert_same(mf.describe(table), mf.describe(convert(table)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_of_counts_equals_its_rows_repeated(seed):
    table = mixed(seed).join(skipping(seed, 150)[0][["a", "a__reason"]])
    counts = np.random.default_rng(seed).integers(0, 4, len(table))
    counted = mf.describe(table.assign(n=counts), weights=mf.frequencies("n"))
    repeated = mf.describe(table.loc[table.index.repeat(counts)])

    assert_same(counted, repeated)
    images = [r.plot().axes[0].images[0].get_array() for r in (counted, repeated)]
    np.testing.assert_allclose(*images)


def test_the_labels_of_a_table_of_counts_are_not_identifiers():
    table = pd.DataFrame({"region": list("abcdef"), "y": [1, 0, 1, 0, None, None]})
    result = mf.describe(table.assign(n=10**10), weights=mf.frequencies("n"))

    assert result.columns["kind"].tolist() == ["nominal", "binary"]
    assert result.patterns["count"].tolist() == [4 * 10**10, 2 * 10**10]
    assert result.predictors.loc[0, "strength"] == pytest.approx(1)


def test_a_wide_table_prints_briefly_and_says_what_it_cut():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(20, 60, (300, 500))).add_prefix("<v>")
    table = table.mask(rng.random(table.shape) < 0.1)
    table.iloc[0] = -99
    result = mf.describe(table)
    lines = repr(result).splitlines()

    assert len(lines) < 120
    assert max(map(len, lines)) <= 88
    assert "the 40 columns with most gaps" in repr(result)
    assert "488 more are in notes" in repr(result)
    assert str(result.summary(None)).count("holds '-99'") == 500
    assert "<v>" not in result._repr_html_()
    for kind in ("matrix", "patterns"):
        assert len(result.plot(kind).axes[0].get_xticklabels()) <= 60


def test_the_matrix_shows_every_gap_even_one_in_many_rows():
    small = pd.DataFrame({"a": [1, None, 3], "b": [None, None, 2]})
    long = pd.DataFrame({"a": np.r_[np.ones(99_999), np.nan]})

    def marked(table, **options):
        image = mf.describe(table).plot(**options).axes[0].images[0].get_array()
        return np.asarray(image[..., 2] < 0.8)

    assert (marked(small) == small.isna()).all(axis=None)
    assert marked(small, sort=True).sum(axis=1).tolist() == [0, 1, 2]
    assert marked(long).sum() == marked(long)[-1, 0] == 1


def test_pattern_bars_and_distributions_show_the_counts():
    air = mf.datasets.load("airquality")
    result = mf.describe(air)
    bars = result.plot("patterns").axes[1].patches
    assert [bar.get_width() for bar in bars] == [111, 35, 5, 2]

    month, wind = result.plot("distributions", "Ozone", ["Month", "Wind"]).axes
    shares = air["Month"][air["Ozone"].isna()].value_counts(normalize=True).sort_index()
    assert [bar.get_width() for bar in month.patches[5:]] == pytest.approx(list(shares))
    assert [p.get_data().values.sum() for p in wind.patches] == pytest.approx([1, 1])
    assert result.plot("distributions").axes[0].get_title() == "Month"
    (solar,) = result.plot("distributions", "Ozone", "Solar_R").axes
    assert solar.get_xlabel() == "Rows: 111 observed, 35 missing"


def test_long_names_that_begin_alike_stay_apart():
    table = mixed(0).add_prefix("How satisfied are you with your ")
    labels = mf.describe(table).plot().axes[0].get_xticklabels()
    assert [label.get_text().split()[-1] for label in labels] == list(mixed(0))


@pytest.mark.parametrize("kind", ["matrix", "patterns", "distributions"])
def test_plots_keep_names_as_text(kind):
    table = mixed(0).rename(columns={"x": r"$\bad{$", "g": "$x_1$"})
    table["$x_1$"] = table["$x_1$"].replace("a", r"$\worse{$")
    figure = mf.describe(table).plot(kind)
    figure.canvas.draw()

    texts = [t for t in figure.findobj(plt.Text) if "$" in t.get_text()]
    assert len(texts) >= 2
    assert not any(text.get_parse_math() for text in texts)
