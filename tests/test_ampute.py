"""`ampute`, against regressions on its indicators and against closed forms."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, ndtri, softmax

import missfit as mf
from missfit.analysis.ampute.intercepts import competing_intercepts, intercept
from missfit.families.links import LINKS

# Every check of a random figure allows this many standard errors.
ERRORS = 4.5
ROWS = 40_000
CAUSES = ["missing(y, 'moved') ~ x", "missing(y, 'refused') ~ y"]
WAVES = ["x", "y", "z"]


def make(rows, seed=0):
    rng = np.random.default_rng(seed)
    x, e, z = rng.standard_normal((3, rows))
    g = rng.choice(["a", "b", "c"], rows)
    return pd.DataFrame({"x": x, "y": x + e, "z": z, "g": g, "w": np.exp(z)})


@pytest.fixture(scope="module")
def big():
    return make(ROWS)


@pytest.fixture
def small():
    return make(60)


def assert_share(rows, wanted):
    error = np.sqrt(wanted * (1 - wanted) / len(rows))
    assert abs(np.mean(rows) - wanted) <= ERRORS * error


def assert_recovers(event, terms, truth, model=sm.Logit):
    """NaN in `truth` stands for an intercept that a rate has set."""
    design = np.column_stack([np.ones(len(event)), *terms]).astype(float)
    fit = model(np.asarray(event, int), design).fit(disp=0)
    assert np.nanmax(np.abs(fit.params - truth) / fit.bse) < ERRORS


def gaps(data):
    frame = data if isinstance(data, pd.DataFrame) else data.to_pandas()
    return frame.isna().to_numpy()


# Mechanisms


def test_logistic_regression_recovers_every_kind_of_term(big):
    truth = {"Intercept": -1, "x": 0.8, "log(w)": -0.5, "g[T.b]": 0.7, "g[T.c]": -0.4}
    truth |= {"x:y": 0.3}
    params = {f"missing(x)~{term}": value for term, value in truth.items()}
    out = mf.ampute(big, "missing(x) ~ x + log(w) + g + x:y", params, seed=1)

    terms = [big.x, big.z, big.g == "b", big.g == "c", big.x * big.y]
    assert_recovers(out.x.isna(), terms, list(truth.values()))


def test_a_probit_for_being_observed_has_its_closed_form_intercept(big):
    # For standard normal x, E Φ(a + bx) = Φ(a / sqrt(1 + b²)).
    out = mf.ampute(
        big,
        ["missing(z) ~ 1", "observed(y) ~ x"],
        {"observed(y)~x": 2},
        rate=0.3,
        family="binomial:probit",
        seed=2,
    )

    assert_share(out.y.isna(), 0.3)
    assert_recovers(out.y.notna(), [big.x], [ndtri(0.7) * np.sqrt(5), 2], sm.Probit)


def test_default_slopes_are_one_per_standard_deviation_or_between_two_values(big):
    data = big.assign(y=1e6 * big.y + 3e7, b=5 * (big.z > 1))
    out = mf.ampute(data, "missing(x) ~ y + b + g", rate=0.3, seed=3)

    assert_share(out.x.isna(), 0.3)
    terms = [big.y / big.y.std(), big.z > 1, big.g == "b", big.g == "c"]
    assert_recovers(out.x.isna(), terms, [np.nan, 1, 1, 1, 1])


def test_an_offset_keeps_its_coefficient_and_cells_have_their_own(big):
    out = mf.ampute(big, "missing(y) ~ offset(-x)", rate=0.2, seed=4)
    assert_recovers(out.y.isna(), [big.x], [np.nan, -1])

    shares = {"a": 0.1, "b": 0.5, "c": 0.8}
    params = {f"missing(y)~Intercept@{k}": logit(p) for k, p in shares.items()}
    out = mf.ampute(big, mf.Model("missing(y) ~ 1", cells="g"), params, seed=4)
    for level, share in shares.items():
        assert_share(out.y[big.g == level].isna(), share)


@pytest.mark.parametrize(
    ("first", "second", "limits"),
    [
        (None, None, [0, 1, 0]),
        ("x", "y", [0, 1, 0.4132]),
        ("y", "x", [0.4183, 0.8481, 0.3632]),
    ],
    ids=["5.1", "5.2", "5.3"],
)
def test_complete_cases_reach_the_limits_of_the_three_mechanisms(
    big, first, second, limits
):
    # The limits of the intercept, the slope and the mean of x are from quadrature.
    if first is None:
        out = mf.ampute(big, ["x", "y"], rate=0.5, seed=5)
    else:
        term = f"observed({first}):{first}"
        equations = [f"observed({second}) ~ 0 + {term}", f"observed({first}) ~ 1"]
        params = {f"observed({second})~{term}": 1}
        out = mf.ampute(big, equations, params, rate={first: 0.5}, seed=5)
        assert_share(out[second][out[first].isna()].isna(), 0.5)
    # The limits are for the rows that have both, which all follow one mechanism.
    cases = out.dropna()
    fit = sm.OLS(cases.y, sm.add_constant(cases.x)).fit()

    found, errors = [*fit.params, cases.x.mean()], [*fit.bse, cases.x.sem()]
    assert np.max(np.abs(np.subtract(found, limits)) / errors) < ERRORS


def test_ordered_causes_act_on_the_rows_that_earlier_ones_spared(big):
    params = {"missing(y,moved)~x": 1.5, "missing(y, 'refused') ~ y": -1}
    rate = {"Moved": 0.3, "missing(y, 'refused')": 0.4}
    out = mf.ampute(big, CAUSES, params, rate=rate, seed=6)
    moved, refused = out.y__reason == "moved", out.y__reason == "refused"

    assert (out.y.isna() == moved | refused).all()
    assert_share(moved, 0.3)
    assert_share(refused, 0.4)
    assert_recovers(moved, [big.x], [np.nan, 1.5])
    assert_recovers(refused[~moved], [big.y[~moved]], [np.nan, -1])


@pytest.mark.parametrize("rate", [0.5, {"refused": 0.25}])
def test_competing_causes_are_each_a_logit_against_being_observed(big, rate):
    params = {"missing(y,moved)~x": 1.5, "missing(y,refused)~y": 1}
    moved = np.nan if rate == 0.5 else -1
    params |= {} if rate == 0.5 else {"missing(y,moved)~Intercept": moved}
    out = mf.ampute(big, CAUSES, params, rate=rate, causes="competing", seed=7)

    assert_share(out.y__reason == "refused", 0.25)
    for cause, term, truth in (
        ("moved", "x", [moved, 1.5]),
        ("refused", "y", [np.nan, 1]),
    ):
        rows = out.y.notna() | (out.y__reason == cause)
        assert_recovers(out.y[rows].isna(), [big[term][rows]], truth)


@pytest.mark.parametrize("term", ["y", "observed(y):y"])
def test_each_wave_adds_its_rate_to_those_before(big, term):
    equations = [f"missing(z, 'left') ~ {term}", "missing(y, 'died') ~ y"]
    out = mf.ampute(
        big,
        equations,
        {f"missing(z,left)~{term}": 1, "missing(y,died)~y": 2},
        rate={"y": 0.3, "z": 0.2},
        waves=[*WAVES, "w"],
        reasons={"y": "why", "z": "why"},
        seed=8,
    )
    stayed = out.y.notna()

    assert out.x.notna().all()
    assert (out.why == "died").equals(~stayed)
    assert out.w.isna().equals(out.z.isna())
    assert out.why.notna().equals(out.z.isna())
    assert_share(~stayed, 0.3)
    assert_share(out.z.isna(), 0.5)
    assert_recovers(out.z[stayed].isna(), [big.y[stayed]], [np.nan, 1])


def test_luck_in_an_earlier_wave_never_puts_a_rate_out_of_reach():
    data = make(6)
    for seed in range(20):
        out = mf.ampute(data, rate={"y": 0.5, "z": 0.5}, waves=WAVES, seed=seed)
        assert out.z.isna().all()


def test_a_models_other_equations_and_their_parameters_are_passed_over(big):
    model = mf.Model(
        ["y ~ x", "missing(y) ~ y", "missing(z) ~ x"],
        fixed={"y~Intercept": 0, "missing(y)~y": 0.7},
        equal=[["missing(y)~y", "missing(z)~x"]],
    )
    out = mf.ampute(big, model, {"y~x": 1, "sigma(y)": 1}, rate=0.4, seed=9)

    assert_recovers(out.y.isna(), [big.y], [np.nan, 0.7])
    assert_recovers(out.z.isna(), [big.x], [np.nan, 0.7])
    with pytest.raises(mf.ModelError, match="not a parameter"):
        mf.ampute(big[:9], model, {"mising(y)~Intercept": 1}, rate=0.4)
    with pytest.raises(mf.ModelError, match="no value"):
        mf.ampute(big[:9], ["y ~ x", "missing(y) ~ x"], {"y~x": 1}, rate=0.4)


def test_tied_default_slopes_stay_tied(big):
    equal = [["missing(x)~y", "missing(w)~z"]]
    model = mf.Model(["missing(x) ~ y", "missing(w) ~ z"], equal=equal)
    out = mf.ampute(big, model, rate=0.4, seed=10)

    assert_recovers(out.w.isna(), [big.z], [np.nan, 1 / big.y.std()])


def test_a_fit_reads_the_gaps_and_reasons_as_they_were_meant():
    model = mf.Model(["y ~ x", "missing(y, 'a') ~ x", "missing(y, 'b') ~ z"])
    truth = {"missing(y,a)~Intercept": -1, "missing(y,a)~x": 1}
    truth |= {"missing(y,b)~Intercept": -0.5, "missing(y,b)~z": -1}
    data = make(3000)
    joint = mf.fit(model, mf.ampute(data, model, truth, seed=11)).joint

    for name, value in truth.items():
        assert abs(joint.params[name] - value) < ERRORS * joint.bse[name]
    assert mf.ampute(data, model, joint.params, seed=11).y.isna().any()


# Rates


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("slope", [0, 1e-9, 1, 1e4])
@pytest.mark.parametrize("share", [1e-6, 0.3, 0.999])
def test_an_intercept_gives_its_share(link, slope, share):
    cdf = {"logit": expit, "probit": lambda r: sm.families.links.Probit().inverse(r)}
    cdf["cloglog"] = lambda r: -np.expm1(-np.exp(np.minimum(r, 50)))
    rng = np.random.default_rng(0)
    eta, weights = slope * rng.standard_t(2, 300), rng.dirichlet(np.ones(300))
    a = intercept(LINKS[link], eta, weights, share)

    assert weights @ cdf[link](a + eta) == pytest.approx(share, rel=1e-8)


@pytest.mark.parametrize("slope", [0, 1, 30])
@pytest.mark.parametrize(
    "shares", [[0.1, 0.2, 0.3], [1e-4, 0.9, 0.05], [0.5, 0.3, 0.2]]
)
def test_competing_intercepts_give_their_shares(slope, shares):
    x, z = np.random.default_rng(0).standard_normal((2, 200))
    eta, weights = slope * np.array([x, x + z, -x]), np.full(200, 1 / 200)
    a = competing_intercepts(eta, np.zeros(200), weights, np.array(shares))

    chances = softmax(np.vstack([np.zeros(200), eta + a[:, None]]), axis=0)
    assert chances[1:] @ weights == pytest.approx(shares, abs=1e-8)


@pytest.mark.parametrize("causes", ["ordered", "competing"])
@pytest.mark.parametrize("equations", ["y", "observed(y) ~ x", CAUSES])
def test_rates_of_none_and_all_are_exact(small, equations, causes):
    for rate in (0, 1):
        out = mf.ampute(small, equations, rate=rate, causes=causes, seed=1)
        assert (out.y.isna() == rate).all()


def test_columns_with_a_rate_lose_values_independently(big):
    out = mf.ampute(big, rate={"x": 0.2, "g": 0.5}, seed=12)

    assert_share(out.x.isna() & out.g.isna(), 0.1)
    assert_recovers(out.x.isna(), [big.x, big.y], [logit(0.2), 0, 0])
    assert out[["y", "z", "w"]].equals(big[["y", "z", "w"]])
    assert mf.ampute(big[:50], rate=0.5, seed=12).isna().any().all()


# Existing gaps


def test_old_gaps_and_reasons_stay_and_the_rate_comes_on_top(big):
    first = mf.ampute(big, "missing(y, 'lost') ~ z", rate=0.2, seed=13)
    out = mf.ampute(first, "missing(y, 'refused') ~ y", rate=0.3, seed=13)

    assert (out.y__reason == "lost").equals(first.y.isna())
    assert_share(out.y__reason == "refused", 0.3)
    assert out.y__reason.notna().equals(out.y.isna())


def test_an_indicator_counts_old_gaps_and_new(big):
    first = mf.ampute(big, "missing(x, 'lost') ~ 1", rate=0.2, seed=14)
    terms = {"missing(x,lost)": 1, "observed(x)": -1, "observed(x):x": 0.5}
    equations = ["missing(x, 'new') ~ 1", f"missing(y) ~ {' + '.join(terms)}"]
    params = {f"missing(y)~{term}": value for term, value in terms.items()}
    out = mf.ampute(first, equations, params, rate=0.3, seed=14)

    assert_share(out.y.isna(), 0.3)
    found = [out.x__reason == "lost", out.x.notna(), out.x.fillna(0)]
    assert_recovers(out.y.isna(), found, [np.nan, *terms.values()])


def test_a_predictors_gap_matters_only_in_a_row_at_risk(small):
    small.loc[3, "x"] = np.nan
    with pytest.raises(
        mf.DataError, match=r"'x' is already missing in row 4.*observed"
    ):
        mf.ampute(small, "missing(y) ~ x", rate=0.3)

    small.loc[3, "y"] = np.nan
    assert mf.ampute(small, "missing(y) ~ x", rate=59 / 60).y.isna().all()


@pytest.mark.parametrize(
    "why",
    [
        pd.Series(["old", None, None], dtype="string"),
        pd.Categorical(["old", None, None], ["unused", "old"]),
        [7, None, None],
        [None, None, None],
    ],
)
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("cause", ["new", "2"])
def test_any_column_of_reasons_takes_new_labels(why, kind, cause):
    data = pd.DataFrame({"y": [np.nan, 1, 2], "why": why})
    equation = f"missing(y, '{cause}') ~ 1"
    out = mf.ampute(kind(data), equation, rate=2 / 3, reasons={"y": "why"})

    def labels(frame):
        frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
        return [str(x).removesuffix(".0") for x in frame["why"].dropna()]

    assert labels(out) == [*labels(data), cause, cause]


# Patterns


def test_stated_counts_and_shares_are_exact(small):
    counts = {("x", "y"): 30, ("y",): 18, "x": 9, (): 3}
    for patterns in counts, {key: n / 60 for key, n in counts.items()}:
        out = mf.ampute(small, patterns=patterns, seed=15)

        found = out[["x", "y"]].notna().value_counts().tolist()
        assert found == [30, 18, 9, 3]
        assert out.x.count() == 39
        assert out[["z", "g", "w"]].equals(small[["z", "g", "w"]])


def test_like_copies_whole_patterns_in_their_proportions():
    air = mf.datasets.load("airquality")
    data = air.dropna().sample(2 * len(air), replace=True, random_state=0)
    out = mf.ampute(data[data.columns[::-1]], like=pl.from_pandas(air), seed=16)

    assert out[air.columns].isna().value_counts().equals(2 * air.isna().value_counts())
    assert mf.ampute(data, like=data).equals(data)


def test_a_pattern_too_rare_for_one_row_is_right_on_average():
    data, patterns = make(4)[["x", "y"]], {("x", "y"): 0.9, ("x",): 0.1}
    lost = [gaps(mf.ampute(data, patterns=patterns, seed=k)).sum() for k in range(200)]

    assert set(lost) == {0, 1}
    assert_share(lost, 0.4)


def test_patterns_fall_on_rows_at_random(big):
    out = mf.ampute(big.sort_values("x"), patterns={("x", "y"): 0.7, "x": 0.3}, seed=17)

    assert_recovers(out.y.isna(), [out.x], [logit(0.3), 0])


# Tables


@settings(max_examples=15, deadline=None)
@given(
    scale=st.floats(-12, 12),
    shift=st.floats(-1e3, 1e3),
    levels=st.lists(st.text(min_size=1), min_size=3, max_size=3, unique=True),
    kind=st.sampled_from([pd.DataFrame, pa.table]),
    seed=st.integers(0, 2**32),
)
def test_gaps_depend_on_no_unit_label_or_kind_of_table(
    scale, shift, levels, kind, seed
):
    data = make(80).astype({"g": "category"})
    other = data.assign(
        y=10**scale * (data.y + shift),
        w=10**scale * data.w,
        g=data.g.cat.rename_categories(
            [f"{k}{x}" for k, x in zip("zay", levels, strict=True)]
        ),
    )
    equations = ["missing(x) ~ y + g + log(w)", "missing(g) ~ observed(x):w"]
    first, second = (
        gaps(mf.ampute(table, equations, rate=0.4, seed=seed))
        for table in (data, kind(other))
    )

    assert (first == second).all()


def test_one_seed_gives_every_kind_of_table_and_order_of_equations_the_same_gaps(small):
    equations = [*CAUSES, "missing(x) ~ g"]
    first = mf.ampute(small, equations, rate=0.5, seed=18)
    for kind in (pd.DataFrame, pl.from_pandas, pa.table):
        out = mf.ampute(kind(small), [equations[2], *CAUSES], rate=0.5, seed=18)

        assert type(out) is type(kind(small))
        assert (gaps(out) == gaps(first)).all()


def every_type(rows=12):
    k = np.arange(rows)
    return pd.DataFrame(
        {
            "big": 2**62 + 1 + k,
            "byte": k.astype("uint8"),
            "truth": k % 2 == 0,
            "single": k.astype("float32") / 3,
            "text": [f"P{i}" for i in k],
            "grade": pd.Categorical(
                np.where(k % 2, "lo", "hi"), ["lo", "mid", "hi"], True
            ),
            "when": pd.date_range("2024-01-05", periods=rows, tz="Europe/Oslo"),
            "day": [datetime.date(2024, 1, 1 + i) for i in range(rows)],
            "span": pd.to_timedelta(k, "D"),
            "money": [Decimal(i) / 4 for i in range(rows)],
            "list": [[i, i] for i in range(rows)],
        }
    )


def test_pandas_keeps_its_labels_types_and_values():
    data = every_type().assign(
        objects=lambda d: d.text.astype(object),
        sparse=lambda d: pd.arrays.SparseArray(d.big),
        arrow=lambda d: d.big.astype("int64[pyarrow]"),
    )
    data.index = pd.Index([7, 3, 3, 10] * 3, name="id")
    before = data.copy()
    out = mf.ampute(data, rate=0.5, seed=19)

    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_index_equal(out.index, data.index)
    nullable = {"big": "Int64", "byte": "UInt8", "truth": "boolean", "sparse": "Int64"}
    for name in data:
        kept = out[name].notna().to_numpy()
        assert 0 < kept.sum() < len(data)
        assert out[name].dtype == nullable.get(name, data[name].dtype)
        assert out[name][kept].tolist() == data[name][kept].tolist()
    assert out.grade.cat.categories.tolist() == ["lo", "mid", "hi"]


@pytest.mark.parametrize("kind", ["arrow", "polars", "exported"])
def test_polars_and_arrow_keep_their_schemas_and_values(kind):
    data = pa.table(every_type())
    if kind != "arrow":
        data = pl.from_arrow(data).cast({"grade": pl.Enum(["lo", "mid", "hi"])})
    data = pa.table(data) if kind == "exported" else data
    out = mf.ampute(data, rate=0.5, seed=20)

    assert out.schema == data.schema
    new, old = pa.table(out).to_pydict(), pa.table(data).to_pydict()
    for name, values in new.items():
        assert None in values
        assert all(x in (None, y) for x, y in zip(values, old[name], strict=True))


def test_the_copy_shares_nothing_that_can_be_changed(small):
    before = small.copy()
    out = mf.ampute(small, "x", rate=0.3)
    out.iloc[:, :3] = 0.0

    pd.testing.assert_frame_equal(small, before)


@pytest.mark.parametrize(
    "name", ["blood pressure", "age (y)", "a:b", "class", "C", "größe", 0, "a~b", "a.b"]
)
def test_odd_names_work_and_return_unchanged(small, name):
    data = small.rename(columns={"x": name})
    for how in (
        {"equations": name, "rate": 0.5},
        {"equations": f"missing(`{name}`) ~ `{name}`", "rate": {name: 0.5}},
        {"patterns": {(name,): 0.5, (): 0.5}},
    ):
        out = mf.ampute(data, **how, seed=21)

        assert out.columns.equals(data.columns)
        assert out.isna().any().tolist() == [True] + [False] * 4


def test_a_transformed_variable_loses_its_column(small):
    model = ["log(w) ~ x", "missing(log(w)) ~ log(w)"]
    out = mf.ampute(small, model, rate={"w": 0.5}, seed=22)
    plain = mf.ampute(small, "missing(w) ~ z", rate=0.5, seed=22)

    assert out.equals(plain)


# Seeds


def test_gaps_are_independent_of_data_and_gaps_made_with_the_same_seed():
    truth = {"b~Intercept": 0}
    data = mf.simulate("b ~ 1", truth, 5000, family="binomial", seed=23)
    data["u"] = np.random.default_rng(23).random(5000)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    out = mf.ampute(mf.ampute(data, "b", rate=0.5, seed=23), "u", rate=0.5, seed=23)

    assert_recovers(out.b.isna(), [data.b, data.u, out.u.isna()], [0, 0, 0, 0])
    assert_share(mf.ampute(out, "b", rate=0.25, seed=23).b.isna(), 0.75)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert not mf.ampute(data, "u", rate=0.5).equals(mf.ampute(data, "u", rate=0.5))


# Refusals

ON_Y = "missing(x) ~ y + z"
SLOPES = {"missing(x)~y": 1, "missing(x)~z": 1}


@pytest.mark.parametrize(
    ("equations", "keywords", "message"),
    [
        (None, {}, "Say how"),
        (ON_Y, {}, "how many gaps missing.x."),
        ("x ~ y", {"rate": 0.3}, "None of the equations"),
        ("missing(x)", {"rate": 0.3}, "not an equation"),
        ([], {"rate": 0.3}, "None of the equations"),
        ("xx", {"rate": 0.3}, "no column 'xx'. Did you mean 'x'"),
        ("missing(x) ~ yy", {"rate": 0.3}, "no column 'yy'"),
        (ON_Y, {"rate": 30}, "from 0 to 1"),
        (ON_Y, {"rate": np.nan}, "from 0 to 1"),
        (ON_Y, {"rate": [0.1]}, "from 0 to 1"),
        (ON_Y, {"rate": {"y": 0.1}}, "'y', which has no missingness equation"),
        (CAUSES, {"rate": {"y": 0.2, "moved": 0.1}}, "two rates"),
        (CAUSES, {"rate": {"moved": 0.1}}, "how many gaps missing.y,refused"),
        (CAUSES, {"rate": {"moved": 0.7, "refused": 0.4}}, "only 0.3 are left"),
        (
            CAUSES,
            {"rate": {"moved": 0.7, "refused": 0.4}, "causes": "competing"},
            "cannot remove 1.1",
        ),
        (["y", "z"], {"rate": 0.6, "waves": WAVES}, "missing.z. cannot remove"),
        (ON_Y, {"rate": 0.3, "params": {"missing(x)~y": 1}}, "no value for.*~z"),
        (ON_Y, {"rate": 0.3, "params": {"y": 1, "z": 1}}, "no value for.*~y"),
        (ON_Y, {"rate": 0.3, "params": SLOPES | {"missing(x)~w": 1}}, "not a param"),
        (ON_Y, {"params": SLOPES}, "no value for.*Intercept.*rate="),
        (ON_Y, {"rate": 0.3, "params": {"missing(x)~Intercept": 1}}, "set it too"),
        (ON_Y, {"rate": 0.3, "params": SLOPES | {"missing(x)~y": np.nan}}, "numbers"),
        (ON_Y, {"rate": 0.3, "params": SLOPES | {"missing(x)~y": 1e308}}, "overflows"),
        (ON_Y, {"params": 0.3}, "params must map"),
        ("missing(x) ~ 0 + y", {"rate": 0.3}, "no single intercept"),
        ("missing(x) ~ log(y)", {"rate": 0.3}, "'log.y.' is undefined in row"),
        ("missing(x) ~ I(0 * y)", {"rate": 0.3}, "does not vary"),
        (["z", "missing(x, 'a') ~ mar()"], {"rate": 0.3}, "how to draw"),
        (
            ["missing(x) ~ missing(y)", "missing(y) ~ missing(x)"],
            {"rate": 0.3},
            "cycle",
        ),
        (
            mf.Model(["y ~ x", "observed(y) ~ z"], correlated=True),
            {"rate": 0.3},
            "simulate",
        ),
        (
            mf.Model(
                ["missing(x) ~ 1", "missing(y) ~ 1"],
                equal=[["missing(x)~Intercept", "missing(y)~Intercept"]],
            ),
            {"rate": 0.3},
            "equal= ties",
        ),
        (CAUSES, {"rate": 0.3, "reasons": {"yy": "why"}}, "reasons= names 'yy'"),
        (CAUSES, {"rate": 0.3, "reasons": {"y": "y"}}, "another use"),
        (
            ["missing(x, 'a') ~ 1", *CAUSES],
            {"rate": 0.3, "reasons": {"x": "why", "y": "why"}},
            "another use",
        ),
        (ON_Y, {"rate": 0.3, "family": {"x": "binomial:probit"}}, "missing.x."),
        ("x", {"rate": 0.3, "seed": -1}, "seed"),
        ("x", {"patterns": {("x",): 1}}, "patterns= decides.*equations="),
        (None, {"like": make(3), "rate": 0.3}, "like= decides.*rate="),
        (None, {"like": pd.DataFrame({"xx": [1, None]})}, "gaps in 'xx'"),
        (None, {"patterns": {("x", "y"): 30, ("y",): 20}}, "add to 50.*60 rows"),
        (None, {"patterns": {("x",): 1.5, (): -0.5}}, "counts or shares"),
        (None, {"patterns": {("xx",): 1}}, "no column 'xx'"),
    ],
)
def test_a_request_that_is_unclear_or_impossible_is_refused(
    small, equations, keywords, message
):
    with pytest.raises(mf.MissfitError, match=message):
        mf.ampute(small, equations, **keywords)


def test_tables_that_cannot_take_the_gaps_are_refused(small):
    with pytest.raises(mf.DataError, match="no rows"):
        mf.ampute(small[:0], "x", rate=0.3)
    with pytest.raises(mf.DataError, match="2 columns are named 'x'"):
        mf.ampute(small.rename(columns={"y": "x"}), "x", rate=0.3)
    with pytest.raises(mf.DataError, match="monotone"):
        mf.ampute(small.assign(y=small.y.shift()), "z", rate=0.3, waves=WAVES)
    with pytest.raises(mf.ModelError, match="only 0 are left"):
        mf.ampute(small.assign(g=" "), "missing(g) ~ y", rate=0.3)


def test_a_mapping_is_not_taken_for_its_keys(small):
    with pytest.raises(mf.ModelError, match="not a mapping"):
        mf.ampute(small, {"y": "x"}, rate=0.3)


def test_a_complete_table_that_is_unlike_the_data_is_refused(small):
    mask = mf.ampute(small, "y", rate=0.5, seed=1).isna()

    with pytest.raises(mf.DataError, match="isna"):
        mf.ampute(small, like=mask)
    with pytest.raises(mf.DataError, match="none of the data's columns"):
        mf.ampute(small, like=pd.DataFrame({"other": [1, 2]}))
    assert mf.ampute(mask, like=mask).equals(mask)
