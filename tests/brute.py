"""Plain numerical tools, for likelihoods written out by hand in the tests."""

import numpy as np
import pytest


def line(low, high, size=400):
    """Gauss-Legendre points and weights, a row of them for each pair of ends."""
    points, weights = np.polynomial.legendre.leggauss(size)
    low, high = (np.asarray(end, dtype=float)[..., None] for end in (low, high))
    return low + (high - low) * (points + 1) / 2, weights * (high - low) / 2


def check_maximum(fit, log_likelihood, tolerance=1e-5):
    """The fit has this function's value, zero gradient and curvature."""
    joint = fit.joint
    free = [name for name, error in joint.bse.items() if error > 0]

    def at(step):
        moved = joint.params.copy()
        moved[free] += root @ step
        return log_likelihood(moved)

    values, vectors = np.linalg.eigh(joint.cov_params().loc[free, free])
    keep = values > 1e-12 * values.max()
    root = vectors[:, keep] * np.sqrt(values[keep])
    top, rng = at(np.zeros(keep.sum())), np.random.default_rng(0)
    assert fit.converged
    assert fit.llf == pytest.approx(top, abs=tolerance)
    # In standard units the Hessian is minus the identity, in any direction.
    for step in rng.standard_normal((6, keep.sum())):
        step *= 0.02 / np.linalg.norm(step)
        up, down = at(step), at(-step)
        assert (up - down) / 0.04 == pytest.approx(0, abs=100 * tolerance)
        assert (up + down - 2 * top) / 0.02**2 == pytest.approx(-1, abs=300 * tolerance)


def linear(params, left, **columns):
    """An equation's linear predictor, from its parameters' joint names."""
    total = params.get(f"{left}~Intercept", 0)
    for name, values in columns.items():
        total = total + params[f"{left}~{name}"] * values
    return total
