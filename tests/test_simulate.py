import numpy as np
import pandas as pd
import polars as pl
import pytest

import missfit as mf

MODEL = mf.Model(
    ["y ~ x * b + g + o + z", "x ~ b", "b ~ z", "g ~ 1", "o ~ x", "phi(y) ~ z"],
    family={
        "b": "binomial:probit",
        "g": mf.families.Multinomial(levels=["a", "b", "c"]),
        "o": "ordinal",
    },
)
PARAMS = {
    "y~Intercept": 1,
    "y~x": 0.5,
    "y~b": -0.5,
    "y~g[T.b]": 0.2,
    "y~g[T.c]": 0.4,
    "y~o[T.2]": 0.1,
    "y~o[T.3]": 0.6,
    "y~z": 0.3,
    "y~x:b": 0.3,
    "phi(y)~Intercept": -1,
    "phi(y)~z": 0.4,
    "x~Intercept": 2,
    "x~b": 1,
    "sigma(x)": 2,
    "b~Intercept": 0,
    "b~z": 1,
    "g[b]~Intercept": 0.5,
    "g[c]~Intercept": -0.5,
    "o~x": 0.5,
    "cut(o,1)": 0,
    "cut(o,2)": 2,
}
DESIGN = pd.DataFrame({"z": np.linspace(-1, 1, 5)})


def test_a_fit_recovers_the_parameters():
    fit = mf.fit(MODEL, mf.simulate(MODEL, PARAMS, 20_000, DESIGN, seed=1)).joint

    assert ((fit.params - pd.Series(PARAMS)) / fit.bse).abs().max(skipna=False) < 4


def test_draws_are_seeded_and_come_back_as_the_designs_kind():
    first = mf.simulate(MODEL, PARAMS, DESIGN, seed=1)
    polars = mf.simulate(MODEL, PARAMS, design=pl.from_pandas(DESIGN), seed=1)

    assert polars["y"].to_list() == list(first.y)
    assert not first.equals(mf.simulate(MODEL, PARAMS, DESIGN, seed=2))


def test_a_count_has_the_stated_mean_and_variance():
    params = {"k~Intercept": np.log(4), "phi(k)": 2}
    k = mf.simulate("k ~ 1", params, n=100_000, family="negbin", seed=1).k

    assert (k.mean(), k.var()) == pytest.approx((4, 4 + 16 / 2), rel=0.03)


@pytest.mark.parametrize(
    ("change", "design", "message"),
    [
        ({"y~q": 1}, DESIGN, "'y~q' in params is not a parameter"),
        ({"y~x": None}, DESIGN, r"no value for 'y~x'"),
        ({"sigma(x)": -1}, DESIGN, "must be above 0"),
        ({"cut(o,2)": -1}, DESIGN, "must increase"),
        ({}, None, "'z' has no equation"),
        ({}, DESIGN.shift(), "'z' is missing in row 1"),
    ],
)
def test_a_wrong_specification_is_named(change, design, message):
    params = {name: x for name, x in (PARAMS | change).items() if x is not None}
    with pytest.raises(mf.MissfitError, match=message):
        mf.simulate(MODEL, params, 10, design)


def test_a_flexible_variable_has_its_samples_shape():
    sample = np.random.default_rng(0).gamma(2, size=5_000)
    x = mf.simulate(
        "x ~ 1", {}, 50_000, family=mf.families.Flexible(values=sample), seed=1
    ).x

    shares = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(x.quantile(shares), np.quantile(sample, shares), 0.04)
