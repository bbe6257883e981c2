"""Little's test: its references, its size, and which columns go in."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_describe import mixed, reference

import missfit as mf
from missfit.analysis.describe.kurtosis import excess_variance

AIR = mf.datasets.load("airquality")


def mcar(table, columns=None):
    return mf.describe(table).mcar_test(columns)


def assert_equal(first, second):
    assert first.df == second.df
    assert first.statistic == pytest.approx(second.statistic, rel=1e-6)


@pytest.mark.parametrize("name", ["little_airquality", "little_nhanes"])
def test_matches_naniar_with_em_converged(name):
    table, expected = reference(name)
    test = mcar(table)

    assert test.statistic == pytest.approx(expected["statistic"], rel=1e-5)
    assert test.pvalue == pytest.approx(expected["p_value"], rel=1e-3)
    assert (test.df, test.columns) == (expected["df"], expected["variables"])


def test_the_first_four_columns_of_airquality():
    test = mcar(AIR, ["Ozone", "Solar_R", "Wind", "Temp"])
    assert (round(test.statistic, 3), test.df) == (14.940, 8)
    assert "14.94 on 8 df" in repr(test)


def test_random_gaps_are_rejected_about_one_time_in_twenty():
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(200):
        table = pd.DataFrame(rng.normal(size=(200, 3)) + rng.normal(size=(200, 1)))
        rejected += mcar(table.mask(rng.random(table.shape) < 0.15)).pvalue < 0.05
    # The central 99% of a binomial count with mean 10.
    assert 3 <= rejected <= 19
    assert mcar(mixed(0)).pvalue < 1e-4


@pytest.mark.parametrize(
    "distort", [np.exp, lambda x: 1.0 * (x > 1.3)], ids=["skewed", "rare"]
)
def test_the_robust_p_value_keeps_its_size_where_the_plain_one_does_not(distort):
    rng, tests = np.random.default_rng(0), []
    for _ in range(200):
        normal = (rng.normal(size=(500, 10)) + rng.normal(size=(500, 1))) / 2**0.5
        table = pd.DataFrame(distort(normal))
        tests.append(mcar(table.mask(rng.random(table.shape) < 0.05)))
    doubtful = [test for test in tests if test.pvalue < 0.05 <= test.pvalue_robust]

    # Above 19 is beyond the central 99% of a binomial count with mean 10.
    assert sum(test.pvalue < 0.05 for test in tests) > 19
    assert sum(test.pvalue_robust < 0.05 for test in tests) <= 19
    assert "Rely on the second" in repr(doubtful[0])
    assert mcar(mixed(0)).pvalue_robust < 1e-4


def test_the_excess_variance_is_that_of_shuffling_the_rows():
    # x alone is in the sum: the between-pattern squares of a one-way layout.
    rng = np.random.default_rng(0)
    x = stats.zscore(np.exp(rng.normal(size=400)))
    sizes = np.array([1, 1, 2, 3, 5, 8, 30, 350])
    shuffled = rng.permuted(np.tile(x, (20_000, 1)), axis=1)
    sums = np.add.reduceat(shuffled, np.cumsum(sizes) - sizes, axis=1)
    variance = (sums**2 / sizes).sum(axis=1).var()

    bits = np.repeat(list(itertools.product([1, np.nan], repeat=3)), sizes, axis=0)
    others = bits.T * rng.choice([-1, 1], (3, 400))
    excess = excess_variance(np.vstack([x, others]), np.arange(4), np.ones(400))
    # The others, with no tails, add a few units; the chi-square alone would give 14.
    assert variance > 5 * 14
    assert 14 + excess == pytest.approx(variance, rel=0.2)


def test_codes_and_repeated_units_are_cautioned():
    table = AIR.assign(id=AIR.index // 3, Wind=AIR["Wind"].mask(AIR["Day"] == 1, -99))
    notes = " ".join(mcar(table).notes)
    assert "used as values, in 'Wind'" in notes
    assert "identifier 'id' repeats" in notes


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_change_nothing(unit):
    assert_equal(mcar(AIR.assign(Wind=AIR["Wind"] * unit)), mcar(AIR))


def test_categories_enter_as_indicators():
    table = mixed(0)
    coded = table.drop(columns="g").assign(
        **{f"is_{x}": table["g"].eq(x).where(table["g"].notna()) for x in "ab"}
    )
    test = mcar(table)

    assert_equal(test, mcar(coded))
    assert any("indicators" in note and "'g'" in note for note in test.notes)


def test_what_cannot_enter_is_left_out_and_named():
    rows = len(AIR)
    extra = {
        "id": (np.arange(rows), "identifier"),
        "day": (pd.date_range("1973-05-01", periods=rows), "dates"),
        "same": (3.0, "one value"),
        "none": (np.nan, "no observed value"),
        "dose": (np.r_[-np.inf, np.sqrt(np.arange(1, rows))], "infinite"),
        "job": (pd.Categorical(np.random.default_rng(0).choice(30, rows)), "levels"),
        "celsius": ((AIR["Temp"] - 32) / 1.8, "determined"),
        "total": (AIR["Ozone"] + AIR["Solar_R"], "determined"),
    }
    test = mcar(AIR.assign(**{name: own[0] for name, own in extra.items()}))

    assert_equal(test, mcar(AIR))
    assert test.columns == list(AIR)
    for name, (_, why) in extra.items():
        assert why in test.left_out[name]
        assert repr(name) in repr(test)


def test_a_named_column_is_used_or_refused():
    table = AIR.assign(id=np.arange(len(AIR)), same=1)
    assert mcar(table, ["Ozone", "id"]).columns == ["Ozone", "id"]
    with pytest.raises(mf.DataError, match="'same': one value only"):
        mcar(table, ["Ozone", "same"])
    with pytest.raises(mf.DataError, match="Did you mean 'Ozone'"):
        mcar(table, ["ozone"])


def test_empty_rows_change_nothing():
    test = mcar(AIR.reindex(range(len(AIR) + 5)))
    assert_equal(test, mcar(AIR))
    assert test.nobs == len(AIR)


def test_not_applicable_is_no_random_gap():
    hot = AIR["Temp"] > 75
    why = np.where(hot, None, "not applicable")
    table = AIR.assign(Solar_R=AIR["Solar_R"].where(hot), Solar_R__reason=why)

    assert_equal(mcar(table), mcar(AIR.drop(columns="Solar_R")))
    assert_equal(mcar(table, list(AIR)), mcar(AIR[hot]))
    # With no other gaps to test, the column stays and its rows go.
    alone = mcar(table.drop(columns="Ozone"))
    assert_equal(alone, mcar(AIR[hot].drop(columns="Ozone")))
    assert alone.nobs == hot.sum()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (AIR.dropna(), "no missing value"),
        (AIR[["Ozone"]], "no missing value"),
        (AIR[["Wind"]].assign(knots=AIR["Wind"].mask(AIR["Day"] < 5) * 0.87), "knots"),
        (AIR[["Wind", "Temp"]].assign(none=np.nan), "'none': no observed value"),
    ],
)
def test_nothing_to_compare_is_an_error(table, message):
    with pytest.raises(mf.DataError, match=message):
        mcar(table)


def test_more_columns_than_rows_is_an_error_with_both_counts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(15, 50))).mask(rng.random((15, 50)) < 0.1)
    with pytest.raises(mf.NotIdentifiedError, match="15 rows for 50 variables"):
        mcar(table)


def test_too_many_variables_is_an_error_with_the_limit():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 301)))
    with pytest.raises(mf.LimitError, match="limit of 300, and was given 301"):
        mcar(table.mask(table > 2))


@pytest.mark.parametrize("name", mf.datasets.names())
def test_every_bundled_table_with_gaps_can_be_tested(name):
    table = mf.datasets.load(name)
    if table.isna().any(axis=None):
        test = mcar(table)
        assert 0 <= test.pvalue <= 1
        assert {*test.columns, *test.left_out} == set(table)
    else:
        with pytest.raises(mf.DataError, match="no missing value"):
            mcar(table)
