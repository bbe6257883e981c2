"""Fits against values from other programs; data/README.md names the sources."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import missfit as mf

DATA = Path(__file__).parent / "data"
CASES = {case["id"]: case for case in json.loads((DATA / "reference.json").read_text())}
FITS = [name for name in CASES if not name.startswith("weights")]
FAMILIES = {
    "beta": "beta",
    "clm": "ordinal",
    "ordinal": "ordinal",
    "logit": "binomial",
    "poisson": "poisson",
}


def load(case):
    path = DATA / case["data"]
    return pd.read_csv(path) if path.exists() else mf.datasets.load(path.stem)


def fit_case(name, **options):
    case = CASES[name]
    formula, _, precision = case["formula"].partition("|")
    response = formula.partition("~")[0].strip()
    equations = [formula, f"phi({response}) ~ {precision}"] if precision else [formula]
    family = FAMILIES.get(name.partition("_")[0], "normal")
    family += ":probit" * name.endswith("probit")
    data = load(case)
    for column in data.select_dtypes("category"):
        data[column] = data[column].cat.as_unordered()
    options = {"covariates": "normal", "cov": "observed"} | options
    return mf.fit(equations, data, family=family, **options), response


def assert_matches(estimates, values, errors):
    values, errors = pd.Series(values), pd.Series(errors)
    assert sorted(estimates.params.index) == sorted(values.index)
    assert ((estimates.params - values) / errors).abs().max() < 0.002
    assert (estimates.bse / errors - 1).abs().max() < 0.002


@pytest.mark.parametrize("name", FITS)
def test_fit_matches_the_reference(name):
    fit, response = fit_case(name)
    expected = CASES[name]["values"]

    assert fit.converged
    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-4)
    assert_matches(fit, expected["coef"], expected["se"])
    joint = fit.joint.params
    if "sigma2" in expected:
        assert joint[f"sigma({response})"] ** 2 == pytest.approx(
            expected["sigma2"], 1e-4
        )
    if "phi" in expected:
        assert joint[f"phi({response})"] == pytest.approx(expected["phi"], rel=1e-4)
    if "thresholds" in expected:
        cuts = fit.joint.tidy().query("term.str.startswith('cut')")
        assert list(cuts.estimate) == pytest.approx(expected["thresholds"], abs=1e-4)
        assert list(cuts.std_error) == pytest.approx(
            expected["se_thresholds"], rel=0.002
        )


@pytest.mark.parametrize(
    "name", [n for n in FITS if "se_sandwich" in CASES[n]["values"]]
)
def test_robust_errors_match_the_reference(name):
    expected = CASES[name]["values"]

    assert_matches(
        fit_case(name, cov="robust")[0], expected["coef"], expected["se_sandwich"]
    )


def test_a_precision_equation_matches_betareg():
    fit, response = fit_case("beta_reading")
    found = fit.equations[f"phi({response})"].params.to_dict()

    assert found == pytest.approx(
        CASES["beta_reading"]["values"]["precision_coef"], 1e-5
    )


@pytest.mark.parametrize(
    ("name", "cluster"), [("weights_apiclus1", "dnum"), ("weights_apisrs", None)]
)
def test_a_weighted_mean_matches_r_survey(name, cluster):
    data = load(CASES[name]).dropna(subset="avg_ed")
    expected = CASES[name]["values"]["base"]
    fit = mf.fit("avg_ed ~ 1", data, weights="pw", cluster=cluster)

    for found in (fit, fit.mean("avg_ed")):
        pair = found.params.iloc[0], found.bse.iloc[0]
        np.testing.assert_allclose(pair, [expected["mean"], expected["se"]], rtol=1e-6)
