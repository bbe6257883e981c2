"""Single imputation: each method against a closed form, brute force or R."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import make_table, with_gaps
from pandas.testing import assert_frame_equal
from scipy.special import expit, logit

import missfit as mf
from missfit.analysis.fill_request import METHODS, RANDOM
from missfit.imputation.single import donors

every_method = pytest.mark.parametrize("method", METHODS)
AIR = mf.datasets.load("airquality")[["Ozone", "Wind", "Temp"]].astype(float)
GAPS = AIR.Ozone.isna().to_numpy()
N, R = 153, 116
X = np.c_[np.ones(N), AIR.Wind, AIR.Temp]
BETA, RSS = np.linalg.lstsq(X[~GAPS], AIR.Ozone[~GAPS])[:2]
MIXED = with_gaps(make_table(150)[["z", "w", "x", "y", "b", "g"]], "x", "y", "b", "g")


def test_the_mean_shrinks_the_variance_by_its_known_factor():
    filled = mf.fill(AIR, "mean").Ozone
    assert filled.var() == pytest.approx(AIR.Ozone.var() * (R - 1) / (N - 1))
    assert mf.filled_mean(AIR, "Ozone", "mean").bse.item() == pytest.approx(
        AIR.Ozone.sem()
    )
    assert mf.fill({"x": [1, None, 3]}, "mean").x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("method", ["regression", "buck", "stochastic"])
def test_regressions_give_the_likelihood_mean_and_the_textbook_variance(method):
    s2, centre = RSS.item() / (R - 3), X.mean(axis=0)
    inverse = np.linalg.inv(X[~GAPS].T @ X[~GAPS])
    variance = s2 * centre @ inverse @ centre + (X @ BETA).var() / N
    found = mf.filled_mean(AIR, "Ozone", method, seed=1)
    if method == "stochastic":
        variance += (N - R) * s2 / N**2
    else:
        likelihood = mf.fit("Ozone ~ Wind + Temp", AIR).mean("Ozone").params.item()
        assert found.params.item() == pytest.approx(likelihood)
    assert found.bse.item() ** 2 == pytest.approx(variance)


def test_cell_means_have_the_variance_of_weighting_cells():
    data = AIR.assign(band=AIR.Temp // 15)
    cells = data.groupby("band").Ozone
    share, means = cells.size() / N, cells.mean()
    within = (share**2 * cells.var() / cells.count()).sum()
    between = (share * (means - share @ means) ** 2).sum() / N
    found = mf.filled_mean(data, "Ozone", "cell_mean", by="band")
    assert found.params.item() == pytest.approx(share @ means)
    assert found.bse.item() ** 2 == pytest.approx(within + between)


def test_buck_corrects_the_covariance_to_that_of_maximum_likelihood():
    found = mf.fill(AIR, "buck", details=True)
    joint = np.cov(np.c_[X @ BETA, X[:, 1:]].T, bias=True)
    joint[0, 0] += RSS.item() / R
    np.testing.assert_allclose(found.covariance.loc[AIR.columns, AIR.columns], joint)


def test_buck_regresses_each_pattern_on_the_complete_rows():
    data = MIXED[["z", "x", "y"]]
    whole, filled = data.dropna(), mf.fill(data, "buck")
    for index, row in data[data.isna().any(axis=1)].iterrows():
        has = row.notna()
        design = np.c_[np.ones(len(whole)), whole.loc[:, has]]
        slopes = np.linalg.lstsq(design, whole.loc[:, ~has])[0]
        np.testing.assert_allclose(filled.loc[index, ~has], np.r_[1, row[has]] @ slopes)


@pytest.mark.parametrize(
    ("method", "mean", "between", "within"),
    [("stochastic", 40.997, 3.539, 31.444), ("pmm", 40.304, 4.088, 29.675)],
)
def test_draws_agree_with_mice_in_distribution(method, mean, between, within):
    # mice 3.19.0, with f as mice.impute.norm.nob and as mice.impute.pmm:
    #   v = replicate(5000, f(d$Ozone, !is.na(d$Ozone), as.matrix(d[-1])))
    #   c(mean(v), sd(colMeans(v)), mean(apply(v, 2, sd)))
    draws = np.array([mf.fill(AIR, method, seed=k).Ozone[GAPS] for k in range(400)])
    # Each tolerance is about four Monte Carlo errors.
    assert draws.mean() == pytest.approx(mean, abs=0.8)
    assert draws.mean(axis=1).std() == pytest.approx(between, rel=0.15)
    assert draws.std(axis=1, ddof=1).mean() == pytest.approx(within, abs=1)


def test_sampled_residuals_are_those_of_respondents():
    filled = mf.fill(AIR, "stochastic", residuals="sampled", seed=0)
    residuals = (filled.Ozone - X @ BETA).to_numpy()
    assert np.abs(residuals[GAPS, None] - residuals[~GAPS]).min(axis=1).max() < 1e-9


@pytest.mark.parametrize("method", ["stochastic", "pmm"])
def test_several_variables_are_drawn_jointly(method):
    rng = np.random.default_rng(0)
    pairs = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 4000)
    data = with_gaps(pd.DataFrame(pairs, columns=["a", "b"]), "a", "b", share=0.4)
    filled = mf.fill(data, method, seed=0)
    for _, rows in filled.groupby([data.a.isna(), data.b.isna()]):
        assert rows.a.corr(rows.b) == pytest.approx(0.8, abs=0.06)  # 4 SEs


def test_the_hot_deck_variance_for_one_cell_is_right_on_average():
    one, s2 = AIR[["Ozone"]], AIR.Ozone.var()
    found = [mf.filled_mean(one, "Ozone", "hot_deck", seed=k) for k in range(300)]
    expected = s2 * (1 / R + (N - R) * (R - 1) / (R * N**2))
    # The jackknife is right to terms in 1 / r.
    assert np.mean([f.bse**2 for f in found]) == pytest.approx(expected, rel=2 / R)


def test_the_rao_shao_jackknife_matches_deleting_each_row():
    data = AIR.assign(band=AIR.Temp // 15)
    options = {"by": "band", "seed": 3}
    filled = mf.fill(data, "hot_deck", **options).Ozone
    before, means = data.groupby("band").Ozone.transform("mean"), []
    for row in data.index:
        after = data.drop(row).groupby("band").Ozone.transform("mean")
        means.append((filled + GAPS * (after - before)).drop(row).mean())
    found = mf.filled_mean(data, "Ozone", "hot_deck", **options)
    assert found.bse.item() ** 2 == pytest.approx((N - 1) * np.var(means))


@pytest.mark.parametrize("method", ["nearest", "pmm"])
def test_matching_variances_agree_with_the_spread_over_samples(method):
    rng, found = np.random.default_rng(0), []
    for seed in range(400):
        x, error = rng.standard_normal((2, 120))
        y = np.where(rng.random(120) < expit(x / 2), np.nan, x + 2 * error)
        mean = mf.filled_mean({"x": x, "y": y}, "y", method, seed=seed)
        found.append((mean.params.item(), mean.bse.item()))
    estimates, errors = np.array(found).T
    # Four Monte Carlo errors; the complete-data formula gives about 0.6.
    assert np.sqrt((errors**2).mean()) / estimates.std() == pytest.approx(1, abs=0.14)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("method", ["hot_deck", "nearest"])
def test_one_recorded_donor_gives_a_row_all_its_items(method, merged, monkeypatch):
    if merged:
        for name in ("_MOST_WORK", "_COMMON_PATTERNS", "_ENOUGH_DONORS"):
            monkeypatch.setattr(donors, name, 2)
    found = mf.fill(MIXED, method, seed=0, details=True)
    record = found.donors
    assert ("rarest" in " ".join(found.notes)) == merged
    assert len(record) == MIXED.isna().sum().sum()
    assert (record.groupby("row").donor.nunique() == 1).all()
    assert (record.uses == record.groupby(["column", "donor"]).row.transform(len)).all()
    for column, row, donor, *_ in record.itertuples(index=False):
        assert found.data[column][row] == MIXED[column][donor]


def test_the_nearest_donor_is_nearest_and_ties_go_at_random():
    record = mf.fill(AIR, "nearest", seed=0, details=True).donors
    points = X[:, 1:] / X[:, 1:].std(axis=0)
    apart = np.linalg.norm(points[GAPS, None] - points, axis=2)
    chosen = apart[np.arange(N - R), record.donor]
    np.testing.assert_allclose(chosen, apart[:, ~GAPS].min(axis=1))
    tied = {"x": [0, 2, 2] + [1] * 900, "y": [0.5, 1.5, 2.5] + [None] * 900}
    assert mf.fill(tied, "nearest", seed=0).y.value_counts().min() > 150


def test_cells_are_coarsened_in_the_declared_order():
    y = [1.5, 2.5, 4.5, None, None, None]
    data = {"a": [*"ppqpqr"], "b": [*"uvuuvv"], "y": y}
    for method in ("hot_deck", "cell_mean"):
        found = mf.fill(data, method, by=["a", "b"], details=True)
        assert found.data.y[3:5].tolist() == [1.5, 4.5]
        assert "used all rows: 1" in " ".join(found.notes)
    found = mf.fill(data, "hot_deck", by=[["a", "b"], ["b"]], details=True)
    assert found.data.y[3:].tolist() == [1.5, 2.5, 2.5]
    assert found.donors.level.tolist() == [0, 1, 1]
    with pytest.raises(mf.DataError, match="Row 6 has no donor"):
        mf.fill(data, "hot_deck", by=[["a"]])


@pytest.mark.parametrize("method", METHODS[1:])
def test_the_defaults_remove_the_bias_of_gaps_at_random(method):
    rng = np.random.default_rng(0)
    x, z, error, luck = rng.standard_normal((4, 5000))
    data = pd.DataFrame({"x": x, "z": z, "y": x + z + error / 2})
    gappy = data.assign(y=data.y.mask(2 * luck < x + z))
    assert gappy.y.mean() < -0.6
    assert mf.fill(gappy, method, seed=0).y.mean() == pytest.approx(
        data.y.mean(), abs=0.04
    )


@every_method
def test_a_shift_moves_the_mean_by_its_share_and_nothing_else(method):
    plain = mf.fill(MIXED, method, seed=2)
    assert_frame_equal(mf.fill(MIXED, method, seed=2, shift={"y": 0}), plain)
    moved = mf.fill(MIXED, method, seed=2, shift={"y": -2, "x": "z"}, scale={"x": 3})
    expected = plain.assign(
        y=plain.y - 2 * MIXED.y.isna(), x=MIXED.x.fillna(3 * plain.x + MIXED.z)
    )
    assert_frame_equal(moved, expected)
    grid = mf.filled_mean(MIXED, "y", method, seed=2, shift=[0, -2]).params
    alone = mf.fill(MIXED, method, columns="y", seed=2)
    assert alone.x.isna().any()
    assert grid["shift=0"] == pytest.approx(alone.y.mean())
    assert grid.diff().iloc[1] == pytest.approx(2 * MIXED.y.isna().mean())


def test_a_shift_adds_the_variance_of_the_share_missing_and_has_a_tipping_point():
    grid = mf.filled_mean(AIR, "Ozone", "mean", shift=[-40, 0, 10])
    variance = AIR.Ozone.sem() ** 2 + 40**2 * GAPS.var() / N
    assert grid.bse["shift=-40"] ** 2 == pytest.approx(variance)
    at = mf.filled_mean(AIR, "Ozone", "mean", shift=grid.tipping_point(30))
    assert at.conf_int()[0].item() == pytest.approx(30)
    assert grid.tipping_point(0) is None


@pytest.mark.parametrize("method", RANDOM)
def test_a_binary_variable_shifts_in_log_odds(method):
    group = np.repeat(["a", "b"], 5000)
    chance = np.where(group == "a", 0.2, 0.6)
    event = np.random.default_rng(0).random(10_000) < chance
    data = with_gaps(pd.DataFrame({"g": group, "e": 1.0 * event}), "e", share=0.5)
    filled = mf.fill(data, method, shift=1, seed=0)[data.e.isna()]
    expected = expit(logit(data.groupby("g").e.mean()) + 1)
    np.testing.assert_allclose(filled.groupby("g").e.mean(), expected, atol=0.04)


def test_the_mean_of_a_binary_variable_is_a_proportion():
    data = {"s": ["no", "yes", "yes", "yes", None, None]}
    assert mf.filled_mean(data, "s", "mean").params.to_dict() == {"s[yes]": 0.75}


@every_method
def test_units_names_and_table_types_change_nothing(method):
    plain = mf.fill(MIXED, method, seed=5)
    assert not plain.isna().any().any()
    assert_frame_equal(plain.mask(MIXED.isna()), MIXED)
    assert set(plain.b) == {0, 1}
    if method in ("hot_deck", "nearest", "pmm"):
        assert set(plain.y) == set(MIXED.y.dropna())

    def changed(table):
        renamed = table.assign(y=table.y * 1e-9, z=table.z * 1e12, g="the " + table.g)
        return renamed.set_axis([3] * len(table)).rename(columns={"w": 0, "z": "a:b"})

    assert_frame_equal(mf.fill(changed(MIXED), method, seed=5), changed(plain), atol=0)
    for native in (pl.from_pandas(MIXED), pa.table(MIXED)):
        found = mf.fill(native, method, seed=5, details=True).data
        assert found.schema == native.schema
        assert_frame_equal(found.to_pandas(), plain)


@pytest.mark.parametrize("method", METHODS[:4])
def test_row_order_does_not_change_a_prediction(method):
    shuffled = mf.fill(MIXED.sample(frac=1, random_state=0), method)
    assert_frame_equal(shuffled.sort_index(), mf.fill(MIXED, method))


def test_an_unseeded_run_records_its_seed():
    first = mf.fill(MIXED, "pmm", details=True)
    assert_frame_equal(mf.fill(MIXED, "pmm", seed=first.seed), first.data)
    assert f"The seed was {first.seed}." in first.data.attrs["notes"]
    assert not MIXED.attrs


@every_method
def test_awkward_columns_are_filled_or_reported(method):
    data = MIXED.assign(
        constant=MIXED.y * 0 + 0.1,
        twice=MIXED.x * 2,
        whole=(MIXED.y * 10).round().astype("Int16"),
        id=np.arange(150),
        blank=np.nan,
    )
    data.loc[0] = data.loc[1].mask(data.columns != "id")
    data = data.astype({"whole": "Int16"})
    with pytest.warns(mf.ImputationWarning, match="'blank' has no observed value"):
        filled = mf.fill(data, method, seed=0)
    assert filled.dtypes.equals(data.dtypes)
    assert filled.columns[filled.isna().any()].tolist() == ["blank"]
    assert (filled.constant == 0.1).all()
    assert_frame_equal(mf.fill(AIR.dropna(), method), AIR.dropna())
    complete = mf.filled_mean(AIR, "Wind", method)
    assert complete.bse.item() == pytest.approx(AIR.Wind.sem())


@every_method
def test_wide_data_and_data_with_no_complete_row(method):
    values = np.random.default_rng(0).standard_normal((15, 50))
    values[np.arange(15), np.arange(15) % 3] = values[0, :3] = np.nan
    data = pd.DataFrame(values)
    if method == "buck":
        with pytest.raises(mf.NotIdentifiedError, match="too few"):
            mf.fill(data, method)
    else:
        assert np.abs(mf.fill(data, method, seed=0).to_numpy()).max() < 10


@every_method
def test_values_that_do_not_apply_stay_blank_and_do_not_spread(method):
    absent = MIXED.z > 0.5
    reasons = np.where(absent, "not applicable", "refused")
    data = MIXED.assign(x=MIXED.x.mask(absent), x__reason=reasons)
    filled = mf.fill(data, method, seed=0)
    assert filled.x.isna().equals(absent.rename("x"))
    assert not filled.drop(columns="x").isna().any().any()
    mean = mf.filled_mean(data, "x", method, seed=0)
    alone = mf.fill(data, method, columns="x", seed=0)
    assert mean.params.item() == pytest.approx(alone.x.mean())
    with pytest.raises(mf.DataError, match="'NAP'"):
        mf.fill(data.replace("not applicable", "NAP"), method)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_fit_to_filled_data_is_labelled_invalid(kind):
    with warnings.catch_warnings(record=True, action="always") as caught:
        filled = mf.fill(kind(AIR), "mean")
    assert bool(caught) == (kind is not pd.DataFrame)
    assert "invalid for inference" in mf.fit("Ozone ~ Wind", filled).notes[0]
    assert "invalid" not in str(mf.fit("Ozone ~ Wind", kind(AIR)).notes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.fill(MIXED, "median"), "must be one of"),
        (lambda: mf.fill(MIXED, "mean", by="g"), "takes no by="),
        (lambda: mf.fill(MIXED, "pmm", columns="yy"), "no column 'yy'"),
        (lambda: mf.fill(MIXED, "pmm", shift=1), "must say which"),
        (lambda: mf.fill(MIXED, "pmm", shift={"g": 1}), "'g' holds categories"),
        (lambda: mf.fill(MIXED, "pmm", shift={"y": "x"}), "has no value in row"),
        (lambda: mf.fill(MIXED, "pmm", scale={"y": np.nan}), "finite number"),
        (lambda: mf.fill({"w": [None, 1]}, "mean", columns="w"), "only one observed"),
        (lambda: mf.filled_mean(MIXED, "g", "mean"), "no mean"),
        (lambda: mf.filled_mean(MIXED, "y", "pmm", predictors="x"), "'x' has gaps"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(mf.MissfitError, match=message):
        call()


def test_resampled_donors_give_proper_imputations():
    rng = np.random.default_rng(0)
    cell = np.arange(200) % 2
    y = np.where(np.arange(200) < 80, 100 * cell + rng.standard_normal(200), np.nan)
    data = pd.DataFrame({"cell": cell, "y": y})
    options = {"by": "cell", "resample": True}
    filled = np.array(
        [mf.fill(data, "hot_deck", **options, seed=k).y for k in range(400)]
    )

    assert (np.abs(filled - 100 * cell) < 6).all()
    # The variance of 60 draws from a Pólya urn of 40 values, for a mean of 100.
    urn = np.var(y[:80:2]) * 60 * (60 + 40) / 41 / 100**2
    assert filled[:, ::2].mean(axis=1).var() == pytest.approx(urn, rel=0.21)
    with pytest.raises(mf.ModelError, match="takes no resample"):
        mf.fill(data, "mean", resample=True)
