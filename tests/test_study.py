"""`mf.study`: its measures, its seeds, its failures and its processes."""

import math
import os
import threading
import time
import warnings
from types import SimpleNamespace

import matplotlib.pyplot
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import missfit as mf
from missfit.numerics import processes
from missfit.numerics.parallel import parallel_map

MODEL = ["y ~ x + z", "x ~ z", "z ~ 1", "missing(x) ~ y"]
PARAMS = {
    "y~Intercept": 0.0,
    "y~x": 0.5,
    "y~z": 0.3,
    "sigma(y)": 1.0,
    "x~Intercept": 0.0,
    "x~z": 0.5,
    "sigma(x)": 1.0,
    "z~Intercept": 0.0,
    "sigma(z)": 1.0,
    "missing(x)~Intercept": -1.0,
    "missing(x)~y": 1.0,
}
FIGURES = ["estimate", "se", "low", "high"]
often_failing = pytest.mark.filterwarnings("ignore:Methods failed often")


def simulated(seed):
    return mf.simulate(MODEL, PARAMS, 60, seed=seed)


def same(value):
    return value


def result(estimate, se=1.0, **facts):
    return SimpleNamespace(params={"m": estimate}, bse={"m": se}, **facts)


def normal_mean(seed):
    return np.random.default_rng(seed).normal(0.5, 1, 16)


# Measures


def test_each_measure_and_its_error_match_hand_arithmetic():
    # Errors -1, 0, 1 and 4. Only the last interval omits 2; only the first holds 0.
    pairs = [(1, 1), (2, 1), (3, 1), (6, 2)]
    row = mf.study(same, lambda p: result(*p), {"m": 2}, pairs).table.iloc[0]

    sd, rms = math.sqrt(14 / 3), math.sqrt(7 / 4)
    assert row.to_dict() == pytest.approx(
        {
            "truth": 2,
            "bias": 1,
            "bias_mcse": sd / 2,
            "sd": sd,
            "sd_mcse": sd / math.sqrt(6),
            "mean_se": 1.25,
            "mean_se_mcse": 0.25,
            "rms_se": rms,
            "rms_se_mcse": 0.75 / (2 * rms),
            "coverage": 0.75,
            "coverage_mcse": math.sqrt(3) / 8,
            "mse": 4.5,
            "mse_mcse": math.sqrt(177 / 12),
            "power": 0.75,
            "power_mcse": math.sqrt(3) / 8,
            "used": 4,
            "failed": 0,
        }
    )


def test_a_normal_mean_has_its_exact_properties():
    def method(y):
        return result(y.mean(), y.std(ddof=1) / 4)

    row = mf.study(normal_mean, method, {"m": 0.5}, 3_000, seed=1).table.iloc[0]

    # Normal limits on an estimated variance, so the coverage is that of t(15).
    z = stats.norm.ppf(0.975)
    exact = {
        "bias": 0,
        "sd": 1 / 4,
        "mean_se": stats.chi(15).mean() / math.sqrt(15) / 4,
        "rms_se": 1 / 4,
        "coverage": 1 - 2 * stats.t(15).sf(z),
        "mse": 1 / 16,
        "power": stats.nct(15, 2).sf(z) + stats.nct(15, 2).cdf(-z),
    }
    for name, value in exact.items():
        assert abs(row[name] - value) < 3.5 * row[f"{name}_mcse"], name
    # A squared error is chi-squared(1) / 16; its SD is itself known to 3.4% here.
    assert row["mse_mcse"] == pytest.approx(math.sqrt(2 / 3_000) / 16, rel=0.12)


def test_plain_estimates_have_no_coverage_and_an_unknown_truth_no_bias():
    methods = {
        "mapping": lambda k: {"m": k, "other": 0},
        "series": lambda k: pd.Series({"m": k}),
        "number": float,
    }
    found = mf.study(same, methods, {"m": 1}, [1, 2, 3])
    unknown = mf.study(same, result, {"m": math.nan}, [1, 2, 3]).table.iloc[0]

    assert found.table["bias"].tolist() == [1, 1, 1]
    assert found.table[["mean_se", "coverage", "power"]].isna().all(axis=None)
    assert found.failures.empty
    assert "gives no intervals" in found.notes[0]
    assert unknown[["bias", "coverage", "mse"]].isna().all()
    assert (unknown["sd"], unknown["power"]) == (1, 2 / 3)


# Results and names


def test_the_results_own_intervals_are_used():
    methods = {"all": "y ~ x + z", "ols": lambda d: smf.ols("y ~ x + z", d).fit()}
    truth = {"x": 0.5, "y ~ z": 0.3, "sigma(y)": 1}
    found = mf.study(simulated, methods, truth, [3, 4], alpha=0.2)
    rows = found.estimates.query("seed == 4").set_index("method")[FIGURES]

    fit, ols = mf.fit("y ~ x + z", simulated(4)).joint, methods["ols"](simulated(4))
    for name, own, terms in (
        ("all", fit, ["y~x", "y~z", "sigma(y)"]),
        ("ols", ols, ["x", "z"]),
    ):
        expected = pd.concat([own.params, own.bse, own.conf_int(0.2)], axis=1)
        np.testing.assert_allclose(rows.loc[name], expected.loc[terms], rtol=1e-12)
    assert "'ols' does not estimate 'sigma(y)'." in found.notes


def test_errors_are_matched_to_estimates_by_name():
    def method(k):
        params, bse = pd.Series({"a": k, "b": 0}), pd.Series({"b": 2, "a": 1})
        return SimpleNamespace(params=params, bse=bse)

    found = mf.study(same, method, {"a": 0, "b": 0}, [1, 2])

    assert found.table["mean_se"].tolist() == [1, 2]


@pytest.mark.parametrize("model", ["y ~ x + z", ["y ~ x + z"], mf.Model("y ~ x + z")])
def test_the_parameters_of_simulate_serve_as_truth(model):
    found = mf.study(simulated, model, pd.Series(PARAMS), 2, seed=1)

    assert list(found.table.loc["fit"].index) == list(PARAMS)[:7]
    assert "'sigma(z)', 'missing(x)~Intercept'" in found.notes[0]


@pytest.mark.parametrize("name", ["xx", "y~w", "yy~x", "sigmaa(y)", "missing(w)~y"])
def test_a_name_that_no_method_has_stops_the_study_early(name):
    seeds = []

    def generate(seed):
        seeds.append(seed)
        return simulated(seed)

    with pytest.raises(mf.ModelError, match="No method estimates"):
        mf.study(generate, "y ~ x + z", {"x": 0.5, name: 1})
    assert len(seeds) <= 5


def test_a_method_with_no_name_in_the_truth_is_refused():
    with pytest.raises(mf.ModelError, match=r"'odd' estimates nothing.*'n'"):
        mf.study(same, {"good": result, "odd": lambda k: {"n": k}}, {"m": 0})


def test_no_method_can_alter_the_data_of_the_next():
    def vandal(data):
        data["table"].loc[:, "y"] = 0.0
        return mean(data)

    def mean(data):
        return data["table"]["y"].mean()

    def generate(k):
        return {"table": pd.DataFrame({"y": [k, k + 2.0]})}

    found = mf.study(generate, {"first": vandal, "second": mean}, {"m": 0}, [1])

    assert found.table["bias"].tolist() == [0, 2]


def test_tables_of_other_kinds_and_kept_values():
    def generate(seed):
        return pl.from_pandas(simulated(seed))

    methods = {"a": "y ~ x + z", "b": "y ~ x"}
    found = mf.study(generate, methods, PARAMS, [1], keep=lambda fit: fit.llf)

    assert found.runs["kept"].tolist() == [
        pytest.approx(mf.fit(model, simulated(1)).llf) for model in methods.values()
    ]
    assert list(found.seconds.index) == ["a", "b"]


# Seeds


def imputed(data):
    return mf.impute(data, m=2, iterations=2).fit("y ~ x + z")


def test_a_shorter_study_is_the_start_of_a_longer_one():
    short, long = (
        mf.study(normal_mean, np.mean, {"m": 0.5}, count, seed=3).estimates
        for count in (5, 2_000)
    )
    other = mf.study(normal_mean, np.mean, {"m": 0.5}, 5, seed=4).estimates

    pd.testing.assert_frame_equal(short, long[:5])
    assert long["seed"].is_unique
    assert not other["seed"].isin(long["seed"]).any()


def test_unseeded_methods_follow_the_recorded_seed_and_can_be_rerun_alone():
    methods = {
        "imputed": imputed,
        "resampled": lambda d: mf.bootstrap(lambda r: {"x": r["x"].mean()}, d, 3),
        "seeded": lambda d, seed: {"x": seed},
    }
    first = mf.study(simulated, methods, {"x": 0.5}, 2)
    seeds = first.estimates["seed"].unique()
    backwards = dict(reversed(methods.items()))
    again = mf.study(simulated, backwards, {"x": 0.5}, seeds[1:], seed=first.seed)

    np.testing.assert_array_equal(
        first.estimates[FIGURES][3:], again.estimates[FIGURES][::-1]
    )


def test_unseeded_draws_differ_between_replicates_and_seeded_ones_do_not():
    methods = {
        "free": imputed,
        "fixed": lambda d: mf.impute(d, m=2, iterations=2, seed=1).fit("y ~ x + z"),
    }
    found = mf.study(simulated, methods, {"x": 0.5}, [7, 7], seed=1)

    assert found.table.loc[("free", "x"), "sd"] > 0
    assert found.table.loc[("fixed", "x"), "sd"] == 0
    assert "'fixed' repeated an earlier replicate's estimates" in found.notes[0]


# Failures


def troubled(k):
    if k == 1:
        raise np.linalg.LinAlgError("Singular matrix")
    if k == 5:
        return SimpleNamespace(params={"n": 0.0}, bse=[1.0])
    params = {"m": math.inf if k == 3 else k, "n": 0.0}
    bse = [math.nan if k == 4 else 1.0, 1.0]
    return SimpleNamespace(params=params, bse=bse, converged=k != 2)


def test_failures_are_counted_explained_and_printed():
    with pytest.warns(mf.ConvergenceWarning, match="'troubled' in 5 of 8") as caught:
        found = mf.study(same, troubled, {"m": 0, "n": 0}, range(8))

    assert len(caught) == 1
    assert dict(found.failures[["seed", "kind"]].to_numpy()) == {
        1: "LinAlgError",
        2: "not converged",
        3: "not finite",
        4: "not finite",
        5: "absent",
    }
    assert found.table[["used", "failed"]].to_numpy().tolist() == [[3, 5], [6, 2]]
    assert found.table["bias"].iloc[0] == pytest.approx((0 + 6 + 7) / 3)
    assert (len(found.estimates), len(found.attempts)) == (9, 16)
    for text in (repr(found), found._repr_html_()):
        assert "LinAlgError: Singular matrix" in text
        assert "Failed" in text


@often_failing
def test_what_is_taken_from_an_unconverged_fit_has_failed():
    def fit(data):
        return mf.fit("y ~ x + z", data, method="em", control={"max_iterations": 1})

    methods = {
        "fit": fit,
        "joint": lambda d: fit(d).equations["y"],
        "params": lambda d: fit(d).params,
        "logit": lambda d: smf.logit("I(1 * (y > 0)) ~ x", d).fit(maxiter=1, disp=0),
    }
    found = mf.study(simulated, methods, {"x": 0.5}, [1])

    assert found.failures["kind"].tolist() == ["not converged"] * 4
    assert found.table["bias"].isna().all()


def test_warnings_are_counted_and_not_shown():
    def noisy(k):
        for _ in range(2 * (k % 2)):
            warnings.warn("odd", UserWarning, stacklevel=1)
        return k

    with warnings.catch_warnings(action="error"):
        found = mf.study(noisy, noisy, {"m": 0}, range(7))

    assert found.warnings.to_numpy().tolist() == [
        ["generate", "UserWarning: odd", 3],
        ["noisy", "UserWarning: odd", 3],
    ]
    assert "noisy (3): UserWarning: odd" in repr(found)


@pytest.mark.parametrize(
    ("generate", "method", "error", "where"),
    [
        (same, lambda k: k.nothing, AttributeError, "method 'method'"),
        (same, lambda: 0, TypeError, "method 'method'"),
        (same, lambda k: None, mf.ModelError, "method 'method'"),
        (lambda k: 1 / 0, result, ZeroDivisionError, "generate"),
    ],
)
def test_a_mistake_in_the_code_is_raised_at_once(generate, method, error, where):
    with pytest.raises(error) as caught:
        mf.study(generate, method, {"m": 0}, range(5, 1_000))

    assert caught.value.__notes__ == [f"In mf.study: {where}, replicate 0, seed 5."]


@often_failing
def test_one_error_in_every_early_replicate_stops_the_study_unless_told():
    def unidentified(k):
        raise mf.NotIdentifiedError("No row is complete.")

    def typo(k):
        return {}["x"]

    with pytest.raises(mf.ModelError, match="same KeyError in each of the first 20"):
        mf.study(same, typo, {"m": 0})
    with pytest.raises(KeyError):
        mf.study(same, typo, {"m": 0}, errors="raise")
    counted = mf.study(same, typo, {"m": 0}, 30, errors="count")
    finding = mf.study(same, {"a": result, "b": unidentified}, {"m": 0}, 30)

    assert counted.table["failed"].tolist() == [30]
    assert finding.table["failed"].tolist() == [0, 30]
    assert "WARNING" in repr(counted)
    matplotlib.pyplot.close(finding.plot())


@often_failing
def test_a_method_that_never_answers_does_not_hide_a_misspelt_name():
    def unidentified(k):
        raise mf.NotIdentifiedError("No row is complete.")

    found = mf.study(same, {"a": result, "b": unidentified}, {"m": 0, "mm": 0}, 30)

    assert "No method estimated 'mm'." in found.notes


def test_an_interrupt_is_raised_with_the_replicates_so_far(capsys):
    def method(k):
        if k == 3:
            raise KeyboardInterrupt
        return k

    with pytest.raises(KeyboardInterrupt) as caught:
        mf.study(same, method, {"m": 0}, range(10), progress=True)

    assert caught.value.study.table["used"].tolist() == [3]
    assert "interrupted" in repr(caught.value.study)
    assert "replicate 1 of 10" in capsys.readouterr().err


# Processes


def elsewhere(folder):
    """Holds the caller back until another process has taken some of the work."""
    caller, mark = os.getpid(), folder / "joined"

    def is_elsewhere():
        if os.getpid() != caller:
            mark.touch()
        for _ in range(6_000):
            if mark.exists():
                break
            time.sleep(0.01)
        return os.getpid() != caller

    return is_elsewhere


def test_processes_give_the_same_study(tmp_path):
    def run(**options):
        return mf.study(
            lambda seed: mf.simulate(model, params, 60, seed=seed),
            {
                "all": "y ~ x + z",
                "imputed": lambda d: mf.impute(d, m=2, iterations=2).fit("y ~ x + z"),
            },
            {"x": 0.5},
            6,
            seed=2,
            **options,
        )

    model, params, is_elsewhere = MODEL, PARAMS, elsewhere(tmp_path)
    shared = run(n_jobs=2, keep=lambda fit: is_elsewhere())

    assert set(shared.runs["kept"]) == {False, True}
    pd.testing.assert_frame_equal(shared.attempts, run().attempts, check_exact=True)


def test_an_error_in_another_process_reaches_the_caller(tmp_path):
    is_elsewhere = elsewhere(tmp_path)

    with pytest.raises(AttributeError, match="nothing") as caught:
        mf.study(abs, lambda k: k.nothing if is_elsewhere() else k, {"m": 0}, n_jobs=2)
    assert "In mf.study" in caught.value.__notes__[0]


def test_the_death_of_a_process_is_an_error(tmp_path):
    is_elsewhere = elsewhere(tmp_path)

    def work(k):
        return os._exit(1) if is_elsewhere() else k

    with pytest.raises(mf.LimitError, match="died"):
        list(parallel_map(work, range(9), 2, processes=True))


def test_work_that_cannot_be_sent_or_copied_is_refused():
    lock = threading.Lock()

    with pytest.raises(mf.ModelError, match="leave n_jobs out"):
        mf.study(lambda k: lock.locked(), float, {"m": 0}, n_jobs=2)
    with pytest.raises(mf.ModelError, match="cannot be copied"):
        mf.study(lambda k: lock, {"a": id, "b": id}, {"m": 0})


# Display and input


def test_summary_and_plot_show_the_chosen_measures():
    pairs = [(1, 1), (2, 1), (3, 1), (6, 2)]
    found = mf.study(same, {"<b>": lambda p: result(*p)}, {"m": 2}, pairs)
    figure = found.plot(["bias", "power"])

    assert found.summary(["mse", "power"]).columns == {
        "": ["m"],
        "Truth": ["2"],
        "MSE": ["4 (4)"],
        "Power, %": ["75 (22)"],
    }
    assert "<b>" not in found._repr_html_()
    assert [ax.lines[-1].get_xdata()[0] for ax in figure.axes] == [1, 75]
    matplotlib.pyplot.close(figure)
    with pytest.raises(mf.ModelError, match="bias"):
        found.summary("bais")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"generate": pd.DataFrame()}, "function of a seed"),
        ({"methods": {}}, "at least one"),
        ({"methods": [result, result]}, "by name"),
        ({"methods": {"a": 3}}, "not a method"),
        ({"methods": "y x"}, "~"),
        ({"methods": lambda k: SimpleNamespace(params=[1], bse=[1, 2])}, "bse must"),
        ({"truth": {}}, "truth must"),
        ({"truth": [0.5]}, "truth must"),
        ({"truth": {"m": "high"}}, "truth must"),
        ({"truth": {"m": math.inf}}, "truth must"),
        ({"replicates": 0}, "whole number"),
        ({"replicates": 2.5}, "whole number"),
        ({"replicates": "10"}, "whole number"),
        ({"replicates": []}, "empty"),
        ({"replicates": 10**7}, "limit"),
        ({"replicates": range(10**12)}, "limit"),
        ({"truth": dict.fromkeys(range(20_000), 0)}, "limit"),
        ({"alpha": 5}, "alpha"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"errors": "ignore"}, "errors"),
        ({"keep": "llf"}, "keep"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"generate": same, "methods": result, "truth": {"m": 0}}

    with pytest.raises(mf.MissfitError, match=message):
        mf.study(**arguments | change)


@pytest.mark.parametrize(
    "generate",
    [
        lambda n=3, seed=None: seed,
        lambda *, seed: seed,
        lambda seed, /: seed,
        lambda k, n=3: k,
    ],
)
def test_the_seed_reaches_the_argument_of_that_name(generate):
    found = mf.study(generate, float, {"m": 0}, 3, seed=1).estimates

    assert list(found["estimate"]) == list(found["seed"])


@pytest.mark.parametrize("generate", [lambda: 1, lambda n, seed=0: n, lambda a, b: a])
def test_a_generator_that_needs_more_than_a_seed_is_refused(generate):
    with pytest.raises(mf.ModelError, match="function of a seed"):
        mf.study(generate, float, {"m": 0}, 3)


def test_a_lone_method_cannot_change_the_data_of_later_replicates():
    shared = [1.0, 2.0]

    found = mf.study(lambda seed: shared, list.pop, {"m": 0}, 2).estimates

    assert list(found["estimate"]) == [2, 2]
    assert shared == [1, 2]


def test_gaps_made_in_a_method_follow_the_seed_of_the_study():
    full = pd.DataFrame({"x": np.arange(50.0) ** 2})

    def means():
        method = {"mean": lambda data: mf.ampute(data, rate=0.5)["x"].mean()}
        study = mf.study(lambda seed: full, method, {"m": 0}, 3, seed=1)
        return list(study.estimates["estimate"])

    assert means() == means()
    assert len(set(means())) == 3


def test_what_another_process_cannot_return_is_named():
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(first)

    def failing(item):
        raise Odd("its own words", item)

    def run(function):
        return processes._run(processes._packed(function), processes._packed([1]))

    with pytest.raises(RuntimeError, match="Odd: its own words"):
        run(failing)
    with pytest.raises(mf.ModelError, match="result cannot be sent"):
        run(lambda _: (x for x in ()))
