"""The EM variants, their stopping, and the standard errors against brute force."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from multivariate_tools import (
    densities,
    fits_cell,
    fitters,
    jacobian,
    mixed,
    mv,
    numerical_covariances,
    parts,
)
from scipy.special import logsumexp

import missfit as mf

FITTERS = fitters()
VARIANTS = [
    (name, method)
    for name in FITTERS
    for method in (
        "auto",
        "em",
        "ecm",
        *("ecme", "aecm", "px-em") * name.startswith("t"),
    )
]


@pytest.mark.parametrize(("name", "method"), VARIANTS)
def test_each_variant_never_descends_and_reaches_the_same_maximum(name, method):
    fit, usual = FITTERS[name](mixed(), method=method), FITTERS[name](mixed())

    assert fit.converged
    assert fit.iterations > 2
    assert fit.trace["llf"].diff().min() > -1e-10
    assert fit.trace["llf"].iloc[-1] == pytest.approx(usual.llf, abs=1e-9)
    assert fit.trace["score"].iloc[-1] < 1e-5
    assert ((fit.params - usual.params).abs() <= 1e-5 * usual.bse).all()


def test_the_variants_differ_as_they_should():
    methods = ("em", "ecm", "px-em", "ecme", "aecm", "auto")
    steps = {m: FITTERS["t"](mixed(), method=m).iterations for m in methods}

    assert steps["em"] > steps["ecm"] > steps["ecme"] > steps["aecm"] > steps["auto"]
    assert steps["em"] > steps["px-em"] > steps["aecm"]


@pytest.mark.parametrize("name", ["normal", "t4", "saturated", "pairs", "location"])
def test_the_worst_fraction_of_missing_information_is_the_rate_of_em(name):
    fit = FITTERS[name](mixed(share=0.3), method="em", control={"tolerance": 1e-18})
    score = fit.trace["score"].to_numpy()

    assert score[-1] / score[-2] == pytest.approx(fit.worst_fmi, rel=0.02)


def test_complete_data_lack_no_information():
    for name in ("normal", "saturated", "location"):
        assert FITTERS[name](mixed(share=0)).worst_fmi < 1e-12


def test_small_steps_are_not_taken_for_convergence():
    data = mixed(4_000, share=0)[["z", "x"]]
    data["x"] = data["x"].where(data["z"] < data["z"].quantile(0.03))
    slow, exact = mv.normal(data, method="em"), mv.normal(data)

    assert slow.worst_fmi > 0.99
    assert ((slow.params - exact.params) / exact.bse).abs().max() < 1e-4


def saddle(corner=1.0, copies=1):
    whole = [(corner, corner), (1, -1), (-1, 1), (-1, -1)]
    parts = [(2, None), (-2, None), (None, 2), (None, -2)] * 2
    return pd.DataFrame((whole + parts) * copies, columns=["u", "v"], dtype=float)


@pytest.mark.parametrize("copies", [1, 5_000])
@pytest.mark.parametrize("method", ["auto", "em", "ecm"])
def test_the_saddle_is_escaped(method, copies):
    fit = mv.normal(saddle(copies=copies), method=method)

    assert fit.converged
    assert abs(fit.corr.loc["u", "v"]) == pytest.approx(0.5)
    assert np.diag(fit.cov) == pytest.approx(8 / 3)
    assert fit.trace["llf"].diff().min() > -1e-9 * copies
    assert "saddle point" in fit.notes[0]
    assert copies > 1 or "other maxima" in fit.notes[1]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_higher_of_two_maxima_is_found(sign):
    data = saddle(1.1) * [1, sign]
    fit = mv.normal(data)
    start = {"corr(u,v)": -0.5 * sign}
    lower = mv.normal(data, method="em", control={"start": start})

    assert fit.params["corr(u,v)"] == pytest.approx(0.5177 * sign, abs=5e-5)
    assert lower.params["corr(u,v)"] == pytest.approx(-0.3685 * sign, abs=5e-5)
    assert "other maxima" in fit.notes[-1]


@pytest.mark.parametrize("name", ["normal", "t", "pairs", "additive"])
def test_a_start_at_the_maximum_stays_there(name):
    fit = FITTERS[name](mixed())
    again = FITTERS[name](mixed(), control={"start": fit.params, "tolerance": 1e-6})

    assert again.iterations == 0
    assert again.llf == pytest.approx(fit.llf)


def numbers_by_hand(name, data, fit):
    """Row log-likelihoods of the free parameters, where they are, and all from them."""
    names, heavy = list(fit.mean.index), name.startswith("t")
    free = fit.params[fit.bse > 0]

    def row_llfs(at):
        params = {**fit.params, **dict(zip(free.index, at, strict=True))}
        if "x~z" in params:
            lines = [
                params[f"{y}~Intercept"] + params[f"{y}~z"] * data.z for y in names
            ]
            means = np.column_stack(lines)
        else:
            means = np.array([params[f"mean({y})"] for y in names])
        matrix = parts(params, names, "scale" if heavy else "sigma")
        return densities(data[names].to_numpy(), means, matrix, params.get("df"))

    return row_llfs, free.to_numpy(), lambda at: np.append(at, fit.params[fit.bse == 0])


def cells_by_hand(name, data, fit):
    cells, has_numbers = fit.probabilities.index, name in ("location", "additive")
    table, right = cells.to_frame().astype(str), " * ".join(cells.names)
    right = {"pairs": "(a + b + c)**2", "additive": "a + b"}.get(name, right)
    design = np.asarray(model_matrix(right, table), float)
    fits = np.array([fits_cell(data, cells.names, cell) for cell in cells])
    count, width = design.shape
    at = np.linalg.lstsq(design, np.log(fit.probabilities))[0][1:]
    if has_numbers:
        names = list(fit.mean.columns)
        coefficients = np.linalg.lstsq(design, fit.mean)[0].T.ravel()
        at = np.concatenate([at, coefficients, fit.params[3 * count :]])

    def reported(at):
        logs = design[:, 1:] @ at[: width - 1]
        shares = np.exp(logs - logsumexp(logs))
        if not has_numbers:
            return shares
        means = at[width - 1 : -3].reshape(2, width) @ design.T
        return np.concatenate([shares, means.ravel(), at[-3:]])

    def row_llfs(at):
        params = reported(at)
        logs = np.log(params[:count, None]) + np.where(fits, 0, -np.inf)
        if has_numbers:
            matrix = parts(dict(zip(fit.params.index, params, strict=True)), names)
            means, values = params[count:-3].reshape(2, count).T, data[names].to_numpy()
            logs += [densities(values, mean, matrix) for mean in means]
        return logsumexp(logs, axis=0)

    return row_llfs, at, reported


@pytest.mark.parametrize("name", FITTERS)
def test_louis_sem_and_the_sandwich_agree_with_numerical_derivatives(name):
    data = mixed()
    fit = FITTERS[name](data)
    by_hand = cells_by_hand if hasattr(fit, "probabilities") else numbers_by_hand
    row_llfs, at, reported = by_hand(name, data, fit)
    steps = 2e-4 * np.maximum(np.abs(at), 1)
    observed, sandwich, score = numerical_covariances(row_llfs, at, steps)
    slopes, scale = jacobian(reported, at, steps), np.outer(*[fit.bse + 1e-9] * 2)

    assert row_llfs(at).sum() == pytest.approx(fit.llf)
    assert score @ observed @ score < 1e-8
    expected = dict.fromkeys(["observed", "louis", "sem"], observed) | {
        "robust": sandwich
    }
    for cov, matrix in expected.items():
        found = FITTERS[name](data, cov=cov).cov_params().to_numpy()
        np.testing.assert_allclose(
            found / scale, slopes @ matrix @ slopes.T / scale, atol=1e-4
        )


def test_large_blocks_of_one_pattern_and_of_many_give_the_same_fit():
    rng = np.random.default_rng(3)
    values = rng.standard_normal((60, 1)) + rng.standard_normal((60, 5))
    few = pd.DataFrame(values).mask(rng.random(values.shape) < 0.25)
    counted = mv.student_t(few.assign(n=2_000), weights=mf.frequencies("n"), df=5)
    repeated = mv.student_t(pd.concat([few] * 2_000), df=5)

    np.testing.assert_allclose(repeated.params, counted.params, atol=1e-7)
    np.testing.assert_allclose(repeated.bse, counted.bse, rtol=1e-6)


def test_forty_columns_with_many_gaps_have_the_right_likelihood():
    rng = np.random.default_rng(4)
    values = rng.standard_normal((700, 1)) + rng.standard_normal((700, 40))
    values[rng.random(values.shape) < np.linspace(0, 0.6, 700)[:, None] ** 2 * 1.8] = (
        np.nan
    )
    fit = mv.normal(pd.DataFrame(values))
    by_row = densities(values, fit.mean.to_numpy(), fit.cov.to_numpy())

    assert fit.converged
    assert fit.llf == pytest.approx(by_row.sum())


@pytest.mark.parametrize("name", ["normal", "t4", "pairs", "location"])
def test_the_bootstrap_agrees_with_the_sandwich(name):
    data, control = mixed(1_000, share=0.15), {"replicates": 200}
    fit = FITTERS[name](data, cov="bootstrap", seed=1, control=control)
    robust = FITTERS[name](data, cov="robust")

    # Each has a Monte Carlo error of 5%.
    ratios = (fit.bse / robust.bse).dropna()
    assert ratios.between(0.8, 1.2).all()
    assert ratios.mean() == pytest.approx(1, abs=0.07)


def test_the_bootstrap_counts_failed_fits():
    data = mixed(30, share=0)[["x", "z"]]
    data.loc[4:, "x"] = np.nan
    with pytest.warns(mf.ConvergenceWarning, match="of 40 bootstrap replicates failed"):
        fit = mv.normal(data, cov="bootstrap", seed=1, control={"replicates": 40})

    assert not fit.converged
    assert "singular" in fit.notes[-1]


def test_one_seed_gives_one_bootstrap_on_any_number_of_workers():
    options = {"cov": "bootstrap", "seed": 2, "control": {"replicates": 20}}
    one, two = (FITTERS["additive"](mixed(), **options, n_jobs=n) for n in (1, 2))

    assert one.bse.equals(two.bse)


@pytest.mark.parametrize("name", [*FITTERS, "pairwise"])
def test_copies_within_a_cluster_add_nothing(name):
    fitter = FITTERS.get(name, lambda d, **k: mv.pairwise(d, list("xyz"), **k))
    data = mixed(300).assign(unit=np.arange(300), w=lambda d: 1 + d.unit % 4)
    once = fitter(data, weights="w")
    thrice = fitter(pd.concat([data] * 3), weights="w", cluster="unit")

    # Available cases correct for the number of rows, which the copies change.
    close = 0.02 if name == "pairwise" else 1e-5
    np.testing.assert_allclose(thrice.params, once.params, rtol=close)
    np.testing.assert_allclose(thrice.bse, once.bse, rtol=close)
    assert thrice.df.equals(once.df)
    counted = fitter(data, weights=mf.frequencies("w"))
    np.testing.assert_allclose(once.params, counted.params, rtol=close)


def test_available_cases_have_the_errors_of_the_jackknife():
    data = mixed(250, share=0.25)[["x", "y", "z"]]
    data = np.tanh((data - data.mean()) / data.std())
    found = mv.pairwise(data)

    def moments(rows):
        first, second = np.triu_indices(3, 1)
        covariances = rows.cov().to_numpy()[np.triu_indices(3)]
        return [
            *rows.mean(),
            *rows.std(),
            *rows.corr().to_numpy()[first, second],
            *covariances,
        ]

    jackknife = (
        np.cov([moments(data.drop(k)) for k in data.index], rowvar=False) * 249**2 / 250
    )
    errors = np.sqrt(np.diag(jackknife))
    np.testing.assert_allclose([*found.bse, *found.covariances.bse], errors, rtol=0.02)
    scale = np.outer(errors[:9], errors[:9])
    np.testing.assert_allclose(
        found.cov_params() / scale, jackknife[:9, :9] / scale, atol=0.03
    )
    resampled = mv.pairwise(data, cov="bootstrap", seed=1)
    np.testing.assert_allclose(resampled.bse, errors[:9], rtol=0.13)
