"""Data augmentation, against exact posteriors, R and simulation-based calibration."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from arviz_base import from_dict
from arviz_stats.base import array_stats
from scipy import linalg, signal, special, stats

import missfit as mf
from missfit.inference.multivariate.chains import Diagnostics
from missfit.likelihood.multivariate import Prior
from missfit.likelihood.multivariate.candidates import Candidates
from missfit.likelihood.multivariate.location import LocationModel
from missfit.likelihood.multivariate.loglinear import LoglinearModel
from missfit.likelihood.multivariate.multinomial import Multinomial
from missfit.likelihood.multivariate.normal import NormalModel
from missfit.likelihood.multivariate.student import StudentModel

HERE = Path(__file__).parent
R = {
    case["id"]: case["values"]
    for case in json.loads((HERE / "data" / "augmentation.json").read_text())
}
calibration = SimpleNamespace(
    **runpy.run_path(str(HERE.parent / "validation" / "calibration.py"))
)
mv = mf.multivariate
LEAST_P = 1e-4  # for each of about a hundred comparisons; or 4 Monte Carlo errors
SLOWEST = "slowest direction"
COV = np.array([[4.0, -30.0], [-30.0, 900.0]])


def numbers(rows=14):
    """In units far from the standardised ones that the sampler uses."""
    values = np.random.default_rng(0).multivariate_normal([10, -200], COV, rows)
    return pd.DataFrame(values, columns=["x", "y"])


def counts():
    levels = {"a": list("pppqqq"), "b": list("uvwuvw")}
    return pd.DataFrame({**levels, "n": [7, 1, 0, 2, 4, 3]})


def mixed(rows=60):
    rng = np.random.default_rng(1)
    table = numbers(rows).assign(a=rng.choice(["p", "q"], rows))
    table = table.assign(b=rng.choice(["u", "v"], rows))
    return table.mask(rng.random(table.shape) < 0.15)


FITS = {
    "normal": lambda: mv.normal(mixed(), ["x", "y"]),
    "student_t": lambda: mv.student_t(mixed(), ["x", "y"]),
    "loglinear": lambda: mv.loglinear(mixed(), ["a", "b"]),
    "general_location": lambda: mv.general_location(mixed()),
}


def sampled(fit, draws=1_000, **keywords):
    return fit.sample(draws, seed=0, n_jobs=1, **keywords)


def briefly(fit, **keywords):
    with pytest.warns(mf.ConvergenceWarning, match="did not converge"):
        return fit.sample(20, **{"seed": 0, "warmup": 5, "n_jobs": 1} | keywords)


def assert_follows(draws, distribution):
    """For independent draws, as those from complete data are."""
    assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > LEAST_P


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4 * draws.std() / np.sqrt(draws.size)


def assert_inverse_wishart(draws, freedom, squares):
    x, y = draws["sigma(x)"], draws["sigma(y)"]
    for j, sigma in enumerate([x, y]):
        assert_follows(
            sigma**2, stats.invgamma((freedom - 1) / 2, 0, squares[j, j] / 2)
        )
        assert_mean(sigma**2, squares[j, j] / (freedom - 3))
    assert_mean(draws["corr(x,y)"] * x * y, squares[0, 1] / (freedom - 3))


def centred_squares(table):
    return table.cov().to_numpy() * (len(table) - 1)


# Exact posteriors


def test_one_variable_has_students_posterior():
    seen = np.array([3.1, 4.7, 2.2, 5.9, 4.0])
    table = pd.DataFrame({"y": [*seen, np.nan, np.nan, np.nan]})
    posterior = sampled(mv.normal(table), 2_500)
    thinned = {name: own[:, ::2] for name, own in posterior.draws.items()}
    exact = stats.t(4, seen.mean(), seen.std(ddof=1) / np.sqrt(5))
    assert_follows(thinned["mean(y)"], exact)
    assert_follows(4 * seen.var(ddof=1) / thinned["sigma(y)"] ** 2, stats.chi2(4))
    tails = exact.cdf(posterior.conf_int().loc["mean(y)"])
    assert tails == pytest.approx([0.025, 0.975], abs=4 * np.sqrt(0.025 / 5_000))


def test_complete_data_have_the_inverse_wishart():
    table = numbers()
    posterior, squares = sampled(mv.normal(table)), centred_squares(table)
    assert_inverse_wishart(posterior.draws, 14 - 1, squares)
    apart = posterior.cov.to_numpy() - squares / (14 - 2 - 2)
    errors = posterior.covariances.bse.to_numpy() / np.sqrt(4_000)
    assert (np.abs(apart[np.triu_indices(2)]) < 4 * errors).all()


def test_covariates_take_their_degrees_of_freedom():
    table = numbers(9).assign(w=np.arange(9.0) ** 2)
    draws = sampled(mv.normal(table, ["y"], covariates=["x", "w"])).draws
    design = np.c_[np.ones(9), table[["x", "w"]]]
    coefficients, (squares,), *_ = np.linalg.lstsq(design, table["y"])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 6)
    for k, name in enumerate(["y~Intercept", "y~x", "y~w"]):
        assert_follows(draws[name], stats.t(6, coefficients[k], errors[k]))
    assert_follows(squares / draws["sigma(y)"] ** 2, stats.chi2(6))


@pytest.mark.parametrize(
    ("keywords", "cell"),
    [
        ({}, 0.5),
        ({"prior": {"cell": 3}}, 3),
        ({"ridge": 6}, 1.5),
        ({"prior": {"cell": 0}, "ridge": 12}, 2),
    ],
)
def test_a_complete_table_has_the_dirichlet(keywords, cell):
    table = counts()
    posterior = sampled(mv.loglinear(table, weights=mf.frequencies("n")), **keywords)
    shapes = table["n"] + cell
    for a, b, shape in zip(table["a"], table["b"], shapes, strict=True):
        exact = stats.beta(shape, shapes.sum() - shape)
        assert_follows(posterior.draws[f"pi@{a},{b}"], exact)
    assert f"Dirichlet, with {cell:g} cases in each cell" in posterior.notes[-1]


# The prior


def test_a_given_prior_is_conjugate_in_the_datas_units():
    table, mean, cov = numbers(), np.array([13.0, -150.0]), COV * [[3, -1], [-1, 0.5]]
    prior = {
        "mean": {"y": mean[1], "x": mean[0]},
        "mean_rows": 4,
        "cov": pd.DataFrame(cov, ["x", "y"], ["x", "y"]).iloc[::-1, ::-1],
        "cov_rows": 6,
    }
    posterior = sampled(mv.normal(table), prior=prior)
    apart = table.mean().to_numpy() - mean
    squares = centred_squares(table) + 6 * cov + np.outer(apart, apart) * 14 * 4 / 18
    assert_inverse_wishart(posterior.draws, 14 + 6, squares)
    for j, name in enumerate("xy"):
        scale = np.sqrt(squares[j, j] / 18 / 19)
        exact = stats.t(19, mean[j] + apart[j] * 14 / 18, scale)
        assert_follows(posterior.draws[f"mean({name})"], exact)
    assert "4 rows at the given means" in posterior.notes[-1]
    assert "6 rows with the given covariance" in posterior.notes[-1]


@pytest.mark.parametrize("means", [None, "a + b"])
def test_the_priors_mean_is_worth_its_rows_in_each_cell(means):
    table = mixed().dropna()
    fit = mv.general_location(table, ["a", "b", "x"], means=means)
    draws = sampled(fit, 500, prior={"mean": 14, "mean_rows": 3}).draws
    cells = pd.DataFrame({"a": list("ppqq"), "b": list("uvuv"), "x": 14.0})
    both = pd.concat([table, cells, cells, cells])
    a, b = both["a"] == "q", both["b"] == "v"
    design = np.column_stack([np.ones(len(both)), a, b, *[a & b] * (means is None)])
    coefficients, (squares,), *_ = np.linalg.lstsq(design, both["x"])
    inverse, rows = np.linalg.inv(design.T @ design), len(table)
    for row, cell in zip(design[-4:], ["p,u", "p,v", "q,u", "q,v"], strict=True):
        scale = np.sqrt(row @ inverse @ row * squares / rows)
        assert_follows(
            draws[f"mean(x)@{cell}"], stats.t(rows, row @ coefficients, scale)
        )


def test_a_ridge_is_uncorrelated_rows_with_the_observed_variances():
    table = numbers()
    posterior = sampled(mv.normal(table, ridge=5))
    squares = centred_squares(table) + 5 * np.diag(table.var(ddof=0))
    assert_inverse_wishart(posterior.draws, 14 - 1 + 5, squares)
    assert "5 uncorrelated rows with the observed variances" in posterior.notes[-1]


def test_the_ridge_of_sample_replaces_the_fits():
    table = numbers()
    posterior = sampled(mv.normal(table, ridge=5), ridge=0)
    assert_inverse_wishart(posterior.draws, 14 - 1, centred_squares(table))


def test_too_few_rows_are_told_a_ridge_that_is_enough():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 6))).add_prefix("x")
    fit = mv.normal(table, ridge=1)
    with pytest.raises(mf.NotIdentifiedError, match="Give ridge=3 or more"):
        fit.sample()
    assert np.isfinite(briefly(fit, ridge=3).params).all()


@pytest.mark.parametrize(
    ("verb", "keywords", "message"),
    [
        ("normal", {"prior": "flat"}, "prior must map some of mean, mean_rows"),
        ("normal", {"prior": {"cell": 1}}, "prior must map some of mean, mean_rows"),
        ("loglinear", {"prior": {"mean": 0}}, "prior must map some of cell to"),
        ("student_t", {"prior": {"df": 4}}, "prior must map"),
        ("loglinear", {"prior": {"cell": 0}}, "improper"),
        ("loglinear", {"prior": {"cell": -1}}, "prior's cell"),
        ("loglinear", {"prior": {"cell": [1, 2, 3, 4]}}, "prior's cell"),
        ("normal", {"prior": {"mean": 0}}, "mean_rows too"),
        ("normal", {"prior": {"cov": COV}}, "cov_rows too"),
        ("normal", {"prior": {"mean_rows": np.inf}}, "prior's mean_rows"),
        ("normal", {"prior": {"cov_rows": np.nan}}, "prior's cov_rows"),
        ("normal", {"prior": {"mean": [1, 2, 3], "mean_rows": 1}}, "for each of"),
        ("normal", {"prior": {"mean": {"x": 1}, "mean_rows": 1}}, "for each of"),
        ("normal", {"prior": {"mean": [1, np.nan], "mean_rows": 1}}, "for each of"),
        ("normal", {"prior": {"cov": np.eye(3), "cov_rows": 1}}, "row and column"),
        ("normal", {"prior": {"cov": [[1, 2], [2, 1]], "cov_rows": 1}}, "definite"),
        ("normal", {"prior": {"cov": np.tril(COV), "cov_rows": 1}}, "symmetric"),
        ("general_location", {"ridge": -1}, "ridge"),
    ],
)
def test_a_bad_prior_is_refused(verb, keywords, message):
    fit = FITS[verb]()
    for method in (fit.sample, fit.impute):
        with pytest.raises(mf.ModelError, match=message):
            method(**keywords)


def test_a_prior_mean_is_refused_with_covariates():
    fit = mv.normal(numbers(), ["y"], covariates=["x"])
    with pytest.raises(mf.ModelError, match="Drop mean_rows"):
        fit.sample(prior={"mean": 0, "mean_rows": 1})


# R


@pytest.fixture(scope="module")
def airquality():
    table = mf.datasets.load("airquality")
    return sampled(mv.normal(table, ["Ozone", "Solar_R", "Wind", "Temp"]), 2_500)


@pytest.mark.parametrize(("moment", "field"), [("mean", "params"), ("sd", "bse")])
def test_airquality_agrees_with_da_norm(airquality, moment, field):
    theirs, ours = pd.DataFrame(R["da_norm_airquality"]), getattr(airquality, field)
    assert list(ours.index) == list(theirs.index)
    draws = np.array(list(airquality.draws.values()))
    errors = np.hypot(array_stats.mcse(draws, method=moment), theirs[f"mcse_{moment}"])
    assert ((ours - theirs[moment]).abs() < 4 * errors).all()


@pytest.mark.parametrize("name", R["diagnostics"])
def test_diagnostics_equal_those_of_posterior(name):
    case = SimpleNamespace(**R["diagnostics"][name])
    chain = np.arange(1, case.chains + 1, dtype=np.int64)[:, None]
    t = np.arange(1, case.draws + 1) + 1_000 * chain
    errors = special.ndtri(((7_919 * t**2 + 104_729 * t) % 10_007 + 0.5) / 10_007)
    draws = signal.lfilter([1], [1, -case.rate], errors) * (1 + case.widen * chain)
    # Whole, or rounding would decide the tie of the two middle draws, once folded.
    draws = np.floor(2**20 * (draws + case.shift * chain))
    found = Diagnostics.of(np.dstack([draws, np.ones(t.shape)]))
    for field in ("r_hat", "ess_bulk", "ess_tail"):
        expected = [getattr(case, field), np.nan]
        assert getattr(found, field) == pytest.approx(expected, rel=1e-8, nan_ok=True)
    settled = case.r_hat < 1.01 and min(case.ess_bulk, case.ess_tail) > 400
    assert found.unsettled.tolist() == [not settled, False]


# Convergence


def test_arviz_reads_the_draws_and_finds_the_same_diagnostics(airquality):
    read = from_dict({"posterior": airquality.draws}).posterior
    assert dict(read.sizes) == {"chain": 4, "draw": 2_500}
    assert list(read.data_vars) == list(airquality.params.index)
    own = np.array([read[name].values for name in read.data_vars])
    assert own.mean(axis=(1, 2)) == pytest.approx(airquality.params.to_numpy())
    shown = airquality.diagnostics.drop(SLOWEST)
    assert shown["r_hat"].to_numpy() == pytest.approx(array_stats.rhat(own))
    assert shown["ess_bulk"].to_numpy() == pytest.approx(array_stats.ess(own))
    assert airquality.converged


def test_the_slowest_direction_mixes_at_ems_rate():
    """y is seen where x + z is low, so no one parameter is the worst known."""
    rng = np.random.default_rng(0)
    x, z, e = rng.standard_normal((3, 1_000))
    y = np.where(x + z < 0, 0.4 * x - 0.3 * z + e, np.nan)
    fit = mv.normal(pd.DataFrame({"x": x, "z": z, "y": y}))
    assert fit.worst_fmi > 0.85
    with pytest.warns(mf.ConvergenceWarning, match="did not converge"):
        posterior = sampled(fit, 1_000)
    sizes = posterior.diagnostics["ess_bulk"]
    assert sizes[SLOWEST] <= sizes.drop(SLOWEST).min()
    # That of an autoregression. It is estimated to within about a quarter.
    expected = 4_000 * (1 - fit.worst_fmi) / (1 + fit.worst_fmi)
    assert expected / 2 < sizes[SLOWEST] < 2 * expected


def test_chains_leave_a_maximum_on_the_boundary():
    rows = (
        "..1 ..1 ..2 ..2 .00 .00 .00 .1. .1. .1. .1. .1. .1. .10 .11 .11 .11 0.. 0.. "
        "0.1 0.1 00. 000 000 002 01. 01. 010 012 1.. 1.2 10. 10. 100 102 11. 11. 110 "
        "110 112"
    )
    table = pd.DataFrame(map(list, rows.split()), columns=["a", "b", "c"])
    fit = mv.loglinear(table.mask(table == "."), model="a*b + a*c + b*c")
    assert fit.probabilities.min() < 1e-12
    posterior = sampled(fit, 500, prior={"cell": 5})
    assert min(own.min() for own in posterior.draws.values()) > 1e-12


def test_too_few_draws_do_not_converge():
    posterior = briefly(FITS["normal"]())
    assert not posterior.converged
    assert posterior.draws["mean(x)"].shape == (4, 20)
    assert "did not converge" in str(posterior.summary())
    assert "did not converge" in str(posterior.correlations.summary())


@pytest.mark.parametrize("verb", FITS)
def test_a_seed_gives_the_same_draws_for_any_n_jobs(verb):
    fit = FITS[verb]()
    one, two, other = (
        np.array(list(briefly(fit, seed=seed, n_jobs=n_jobs).draws.values()))
        for seed, n_jobs in [(5, 1), (5, 2), (6, 1)]
    )
    assert np.array_equal(one, two)
    assert (one != other).all()
    assert (one[:, 0] != one[:, 1]).all()
    first, second = (fit.impute(3, seed=5, n_jobs=n_jobs) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(first.long(), second.long())


# Calibration. The samplers are called directly, for speed; validation/calibration.py
# calls `sample`. Few rows show a fault of one degree of freedom in the normal's step,
# which the others share. More rows show faults in the draws of weights and cells.

SAMPLES, KEPT, THIN = 300, 7, 4
Design, MAIN_EFFECTS = calibration.Design, calibration.MAIN_EFFECTS
CALIBRATED = {
    "normal": Design("normal", 6, 3),
    "student_t": Design("student_t", 60, 2),
    "loglinear": Design("loglinear", 40, 0, (2, 2, 2), calibration.PAIRS),
    "general_location": Design("general_location", 50, 2, (2, 2), (), MAIN_EFFECTS),
}


def sampler_of(design, table):
    """The model, its prior, and the design of its means."""
    values, weights = table[:, len(design.shape) :].T.copy(), np.ones(len(table))
    means = linalg.orth(design.projections[1]).T if design.shape else np.ones((1, 1))
    prior = Prior(
        calibration.CELL,
        np.outer(calibration.MEAN[: design.size], means.sum(axis=1)),
        calibration.MEAN_ROWS * np.eye(len(means)),
        calibration.COV_ROWS * calibration.COV[: design.size, : design.size],
        calibration.COV_ROWS + len(means),
    )
    if not design.shape:
        kind = StudentModel if design.verb == "student_t" else NormalModel
        return kind(values, None, weights), prior, means
    fits = design.fits(table)
    candidates = Candidates(np.append(0, fits.sum(axis=1).cumsum()), fits.nonzero()[1])
    cells = Multinomial(design.levels, design.model or [range(len(design.shape))])
    if design.size:
        return LocationModel(values, means, cells, candidates, weights), prior, means
    kinds = np.arange(len(table))
    return LoglinearModel(cells, candidates, kinds, weights), prior, means


def ranks_of(design, rng):
    truth = design.draw_truth(rng)
    table = design.draw_table(truth, design.rows, rng)
    model, prior, means = sampler_of(design, table)
    chain = [model.start()]
    for _ in range((KEPT + 2) * THIN):
        chain.append(model.draw(chain[-1], prior, rng))
    thetas, cells = np.array(chain[3 * THIN :: THIN]), means.shape[1]
    coefficients, cov = np.empty((KEPT, 0, len(means))), np.empty((KEPT, 0, 0))
    if design.size:
        coefficients, cov = model.regression.unpack(thetas)
    drawn = calibration.Parameters(
        special.softmax(thetas[:, -cells:], axis=1),
        coefficients @ means,
        cov,
        None if truth.df is None else np.exp(thetas[:, -1]),
    )
    return design.ranks(truth, drawn, table)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("name", CALIBRATED)
def test_the_truths_rank_among_the_draws_is_uniform(name):
    rng = np.random.default_rng(0)
    ranks = np.array([ranks_of(CALIBRATED[name], rng) for _ in range(SAMPLES)])
    assert calibration.uniformity(ranks, KEPT).min() > LEAST_P
