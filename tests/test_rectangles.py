"""Normal rectangle probabilities, and the correlated family that is built on them."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.special import log_ndtr, logsumexp, ndtr

from missfit.families.correlated import Correlated
from missfit.numerics.rectangles.box import EXACT_DIMENSIONS, Box
from missfit.numerics.rectangles.logs import log_probability
from missfit.numerics.rectangles.sequential import Points, sampled_expansion

KINDS = {"n": "normal", "b": "binomial", "o": "ordinal"}


def log_rectangle(lower, upper, correlation):
    """log P(lower < X <= upper), by the rule that a fit uses for so many dimensions."""
    limits = np.array(np.broadcast_arrays(lower, upper), dtype=float)
    size = limits.shape[1]
    low, high = limits.reshape(2, size, -1)
    box = Box(low, high, np.asarray(correlation, dtype=float))
    if size <= EXACT_DIMENSIONS:
        value = log_probability(box)
    else:
        points = Points(np.zeros(low.shape[1]), power=12, seed=0)
        value = sampled_expansion(box, (1,) * size, points, 0).value
    return value.reshape(limits.shape[2:])


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def one_factor(loadings):
    matrix = np.outer(loadings, loadings)
    np.fill_diagonal(matrix, 1)
    return matrix


def log_one_factor(lower, upper, loadings):
    """Given the factor the variables are independent: a trapezoid rule, in logs."""
    loadings = np.asarray(loadings)[:, None]
    scale = np.sqrt(1 - loadings**2)

    def integrand(t):
        low, high = ((x[:, None] - loadings * t) / scale for x in (lower, upper))
        low, high = log_ndtr(np.minimum(low, -high)), log_ndtr(np.minimum(high, -low))
        return (high + np.log(-np.expm1(low - high))).sum(0) + stats.norm.logpdf(t)

    t = np.linspace(-400, 400, 401)
    for size in (401, 401, 4001):
        values = integrand(t)
        kept = np.flatnonzero(values > values.max() - 45)
        t = np.linspace(t[kept[0] - 1], t[kept[-1] + 1], size)
    return logsumexp(integrand(t)) + np.log((t[-1] - t[0]) / (len(t) - 1))


def random_limits(rng, size, count, spread):
    lower = rng.normal(size=(size, count)) * spread - 0.5
    upper = lower + rng.uniform(0.05, 2, lower.shape)
    side = rng.integers(3, size=lower.shape)
    return np.where(side == 0, -np.inf, lower), np.where(side == 1, np.inf, upper)


def random_correlation(rng, size, least):
    """A matrix with the given least eigenvalue."""
    factors = rng.normal(size=(size, max(size - 1, 1)))
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)
    return (1 - least) * factors @ factors.T + least * np.eye(size)


@pytest.mark.parametrize("least", [0.7, 0.1, 1e-3, 1e-4])
@pytest.mark.parametrize("size", [2, 3])
def test_central_orthants_have_closed_forms(size, least):
    matrix = random_correlation(np.random.default_rng(size), size, least)
    angles = np.arcsin(matrix[np.triu_indices(size, 1)]).sum()
    expected = 2.0**-size + angles / (2 ** (size - 1) * np.pi)
    found = log_rectangle(-np.inf, np.zeros(size), matrix)
    assert found == pytest.approx(np.log(expected), abs=1e-10)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6])
def test_orthant_with_correlations_of_a_half(size):
    found = log_rectangle(np.zeros(size), np.inf, (np.eye(size) + 1) / 2)
    assert found == pytest.approx(-np.log(size + 1), abs=1e-12 if size < 5 else 3e-4)


def test_tail_where_the_sum_of_orthants_cancels():
    def integrand(x):
        return stats.norm.pdf(x) * ndtr((-3 + 0.8 * x) / 0.6)

    found = np.exp(log_rectangle(-np.inf, [-3, -3], [[1, -0.8], [-0.8, 1]]))
    assert_allclose(found, 3.3e-23, rtol=0.02)
    assert_allclose(found, quad(integrand, -9, -3, epsabs=0)[0], rtol=1e-8)


@pytest.mark.parametrize("spread", [1, 4, 25])
@pytest.mark.parametrize(
    "loadings",
    [
        [0.5],
        [0.7, -0.6],
        [0.99995, 0.99995],
        [0.8, -0.7, 0.5],
        [0.9995, -0.9995, 0.6],
        [0.8, 0.7, -0.6, 0.3],
        [0.999, 0.9995, -0.999, 0.9],
    ],
    ids=str,
)
def test_one_factor_rectangles_from_the_centre_to_the_far_tails(loadings, spread):
    lower, upper = random_limits(
        np.random.default_rng(spread), len(loadings), 8, spread
    )
    expected = [
        log_one_factor(*x, loadings) for x in zip(lower.T, upper.T, strict=True)
    ]
    found = log_rectangle(lower, upper, one_factor(loadings))
    assert_allclose(found, expected, atol=1e-8 if spread == 1 else 1e-6, rtol=1e-10)


@pytest.mark.parametrize("least", [0.3, 1e-3])
@pytest.mark.parametrize("size", [2, 3, 4])
def test_splitting_a_variable_keeps_the_probability_of_the_others(size, least):
    rng = np.random.default_rng(size)
    matrix = random_correlation(rng, size, least)
    lower, upper = random_limits(rng, size, 10, 3)
    parts = []
    for lower[0], upper[0] in [(-np.inf, -1), (-1, 0.5), (0.5, np.inf)]:
        parts.append(log_rectangle(lower, upper, matrix))
    expected = log_rectangle(lower[1:], upper[1:], matrix[1:, 1:])
    assert_allclose(logsumexp(parts, axis=0), expected, atol=1e-7, rtol=1e-10)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_empty_whole_and_unknown_rectangles(size):
    lower = np.tile([1, 1, np.inf, -np.inf, np.nan], (size, 1))
    upper = np.tile([1, 0, np.inf, np.inf, 1], (size, 1))
    found = log_rectangle(lower, upper, (np.eye(size) + 1) / 2)
    assert_allclose(found, [-np.inf, -np.inf, -np.inf, 0, np.nan], atol=1e-14)


def problem(code, count=12, missing=0.2, cells=1, nodes=(), spread=1.0, level=0):
    """A family from its members' initials, with values, their arrangement and slots."""
    rng = np.random.default_rng(len(code))
    values, eta = np.empty((len(code), count)), []
    for a, kind in enumerate(code):
        eta.append(rng.normal(size=(*nodes, count) if a % 2 == 0 else count) * spread)
        if kind == "n":
            values[a] = rng.normal(size=count)
            eta.append(rng.normal(size=count if a else 1) * 0.3)
        elif kind == "b":
            values[a] = rng.integers(2, size=count)
        else:
            values[a] = rng.integers(-1, 2, size=count)
            eta.append(rng.uniform(0.2, 1, count) * (values[a] < 1))
            eta.append(rng.uniform(-1, -0.2, count) * (values[a] > -1))
    values[rng.random(values.shape) < missing] = np.nan
    cell = rng.integers(cells, size=count)
    matrices = np.array([random_correlation(rng, len(code), 0.4) for _ in range(cells)])
    for a, b in zip(*np.triu_indices(len(code), 1), strict=True):
        eta.append(np.arctanh(matrices[cell if cells > 1 else [0], a, b]))
    family = Correlated(tuple(KINDS[kind] for kind in code))
    response = family.arranged(values, 7 * cell, rng.random(count), level)
    return family, values, response, eta


def test_value_is_a_density_times_a_conditional_rectangle():
    family, values, response, eta = problem("bnon", count=40, missing=0.5, cells=2)
    found = family.derivatives(response, eta, 0).value
    assert np.isnan(values).all(axis=0).any()
    for y, slots, value in zip(values.T, np.transpose(eta), found, strict=True):
        matrix = np.zeros((4, 4))
        matrix[np.triu_indices(4, 1)] = np.tanh(slots[8:])
        scale = np.exp([0, -slots[2] / 2, 0, -slots[7] / 2])
        full = (matrix + matrix.T + np.eye(4)) * np.outer(scale, scale)
        mean = slots[[0, 1, 3, 6]]
        lower = np.where([y[0] == 1, 0, y[2] > -1, 0], [0, 0, slots[5], 0], -np.inf)
        upper = np.where([y[0] == 0, 0, y[2] < 1, 0], [0, 0, slots[4], 0], np.inf)
        o, v = ([a for a in part if not np.isnan(y[a])] for part in ([1, 3], [0, 2]))
        slopes = full[np.ix_(v, o)] @ np.linalg.inv(full[np.ix_(o, o)])
        expected = 1.0
        if o:
            expected *= stats.multivariate_normal.pdf(y[o], mean[o], full[np.ix_(o, o)])
        if v:
            centre = mean[v] + slopes @ (y - mean)[o]
            rest = full[np.ix_(v, v)] - slopes @ full[np.ix_(o, v)]
            expected *= stats.multivariate_normal.cdf(
                upper[v], centre, rest, lower_limit=lower[v]
            )
        assert np.exp(value) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("code", ["o", "bo", "obb", "oobo", "obobo"])
def test_categories_sum_to_one(code):
    rng = np.random.default_rng(0)
    levels = [(0, 1) if kind == "b" else (-1, 0, 1) for kind in code]
    values, eta = np.array(list(product(*levels)), dtype=float).T, []
    for kind, y in zip(code, values, strict=True):
        eta.append(rng.normal(size=1))
        if kind == "o":
            eta += [np.where(y == 0, 0.7, -0.4), np.where(y == 0, -0.4, 0.7)]
    matrix = random_correlation(rng, len(code), 0.2)
    eta += list(np.arctanh(matrix[np.triu_indices(len(code), 1)])[:, None])
    family, count = Correlated(tuple(KINDS[kind] for kind in code)), values.shape[1]
    response = family.arranged(values, np.zeros(count, int), rng.random(count), 4)
    total = np.exp(family.derivatives(response, eta, 0).value).sum()
    assert total == pytest.approx(1, abs=1e-12 if len(code) < 5 else 1e-3)


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("n", {}),
        ("o", {}),
        ("nb", {"nodes": (3,)}),
        ("nnn", {"cells": 2}),
        ("bnon", {"cells": 2, "nodes": (2,)}),
        ("nobb", {}),
        ("oobo", {"missing": 0}),
        ("bnbonb", {"missing": 0}),
        ("nob", {"missing": 0, "spread": 12}),
        ("obo", {"missing": 0, "spread": 5, "count": 4}),
        ("obnobo", {"missing": 0.05, "nodes": (2,), "count": 6}),
        ("bobbb", {"missing": 0, "spread": 25, "count": 6}),
    ],
    ids=str,
)
def test_derivatives_match_differences(code, options):
    family, _, response, eta = problem(code, **options)
    found, step = family.derivatives(response, eta, 2), 1e-5
    assert_allclose(family.derivatives(response, eta, 0).value, found.value)
    assert_allclose(family.derivatives(response, eta, 1).first, found.first)
    assert all(j <= k for j, k in found.second)
    for j in range(len(eta)):
        up, down = (
            family.derivatives(response, [*eta[:j], eta[j] + h, *eta[j + 1 :]], 1)
            for h in (step, -step)
        )
        slope = (up.value - down.value) / (2 * step)
        assert_allclose(found.first[j], slope, rtol=1e-5, atol=1e-4)
        curves = np.subtract(up.first, down.first) / (2 * step)
        second = [found.pair(j, k) + 0 * slope for k in range(len(eta))]
        assert_allclose(second, curves, rtol=1e-4, atol=1e-4 * options.get("spread", 1))


def test_sobol_error_shrinks_with_the_level():
    rng, loadings = np.random.default_rng(1), [0.8, 0.7, -0.6, 0.5, 0.7, 0.4]
    means, values = rng.normal(size=(6, 30)) / 2, rng.integers(2, size=(6, 30)) * 1.0
    lower, upper = np.where(values, -means, -np.inf), np.where(values, np.inf, -means)
    expected = [
        log_one_factor(*x, loadings) for x in zip(lower.T, upper.T, strict=True)
    ]
    eta = [*means, *np.arctanh(one_factor(loadings)[np.triu_indices(6, 1)])[:, None]]
    family, keys, errors = Correlated(("binomial",) * 6), rng.random(30), []
    for level in (-1, 1, 4):
        response = family.arranged(values, np.zeros(30, int), keys, level)
        errors.append(np.std(family.derivatives(response, eta, 0).value - expected))
    assert errors[2] < errors[1] / 3 < errors[0] / 6 < 0.005


def test_twenty_members_keep_their_patterns_apart():
    family, values, response, eta = problem("n" * 20, count=30, missing=0.1)
    eta[40:] = [np.zeros(1)] * 190
    each = [
        stats.norm.logpdf(y, eta[2 * a], np.exp(-eta[2 * a + 1] / 2))
        for a, y in enumerate(values)
    ]
    assert_allclose(family.derivatives(response, eta, 0).value, np.nansum(each, axis=0))


def test_an_indefinite_matrix_has_no_likelihood():
    family, _, response, eta = problem("nbo", missing=0.6)
    eta[-3:] = np.array([[2.0], [2.0], [-2.0]])
    found = family.derivatives(response, eta, 2)
    assert (found.value == -np.inf).all()
    assert not np.any([*found.first, *found.second.values()])


@pytest.mark.parametrize("code", ["nb", "nobb", "obob", "obobb"])
def test_wild_slots_do_not_raise(code):
    family, _, response, eta = problem(code, count=3, missing=0)
    for j, wild in product([0, 1, 2, -1], [np.nan, np.inf, -1e200, 1e9, -1e3, 13]):
        moved = list(eta)
        moved[j] = np.full_like(eta[j], wild)
        assert not (family.derivatives(response, moved, 2).value == np.inf).any()
