"""Every reference fit of two_causes.csv, and the censored regressions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import missfit as mf

DATA = Path(__file__).parent / "data"
FITS = json.loads((DATA / "causes.json").read_text())["fits"]
CENSORED = {c["id"]: c for c in json.loads((DATA / "censored.json").read_text())}
IMPLIED = {
    "mu2": "y2~Intercept + y2~y1 * y1~Intercept",
    "sigma2": "sqrt(sigma(y2)**2 + (y2~y1 * sigma(y1))**2)",
    "rho": "y2~y1 * sigma(y1) / sqrt(sigma(y2)**2 + (y2~y1 * sigma(y1))**2)",
}


def fit_case(case, **keywords):
    table = pd.read_csv(DATA / "two_causes.csv")
    if case["cause_sets"]:
        labels = {int(k): "|".join(map(str, s)) for k, s in case["cause_sets"].items()}
        table["cause"] = table["cause"].map(labels)
    equations = ["y2 ~ y1", "y1 ~ 1"]
    for cause in case["causes"]:
        terms = cause["predictors"]
        right = "mar()" if terms is None else " + ".join(terms) or "1"
        equations.append(f"missing(y2, '{cause['code']}') ~ {right}")
    causes = "competing" if case["structure"] == "multinomial" else "ordered"
    return mf.fit(
        equations,
        table,
        reasons={"y2": "cause"},
        causes=causes,
        cov="observed",
        **keywords,
    )


def joint_name(name):
    left, right = name.split(":")
    left = f"missing(y2,{left[-1]})" if left.startswith("cause") else left
    return (
        f"sigma({left})"
        if right == "sd"
        else f"{left}~{right.replace('inter', 'Inter')}"
    )


@pytest.mark.parametrize("name", [n for n in FITS if not FITS[n]["boundary"]])
def test_interior_fit(name):
    case = FITS[name]
    fit = fit_case(case)
    names = list(map(joint_name, case["estimate"]))
    errors = np.array(list(case["se"].values()))
    implied = fit.joint.derive(IMPLIED)

    assert fit.converged
    assert not fit.boundary
    assert fit.llf == pytest.approx(case["loglik"], abs=1e-4)
    assert sorted(fit.joint.params.index) == sorted(names)
    assert (
        abs(fit.joint.params[names] - list(case["estimate"].values())) / errors
    ).max() < 1e-3
    assert fit.joint.bse[names].to_numpy() == pytest.approx(errors, rel=1e-3)
    for key in IMPLIED:
        error = case["implied_se"][key]
        assert implied.params[key] == pytest.approx(
            case["implied"][key], abs=1e-3 * error
        )
        assert implied.bse[key] == pytest.approx(error, rel=1e-3)
    mean = fit.mean("y2")
    assert mean.params.iloc[0] == pytest.approx(implied.params["mu2"], rel=1e-7)
    assert mean.bse.iloc[0] == pytest.approx(implied.bse["mu2"], rel=1e-4)


@pytest.mark.parametrize("name", [n for n in FITS if FITS[n]["other_end_points"]])
def test_the_lower_maximum_is_reported(name):
    fit = fit_case(FITS[name])

    assert (
        abs(fit.maxima["llf"] - FITS[name]["other_end_points"][0]["loglik"]).min()
        < 2e-3
    )
    assert any("local maxima" in note for note in fit.notes)


def test_a_cause_of_probability_zero_is_a_boundary():
    case = FITS["unknown_cause_cause1_constant"]
    fit = fit_case(case)

    assert fit.llf == pytest.approx(case["loglik"], abs=2e-3)
    assert fit.boundary == ["missing(y2,1)~Intercept"]
    assert np.isnan(fit.joint.bse["missing(y2,1)~Intercept"])
    assert any("boundary" in note for note in fit.notes)
    assert fit.params["y1"] == pytest.approx(case["estimate"]["y2:y1"], abs=1e-3)


def censored_fits(name):
    case = CENSORED[name]
    table, right = pd.read_csv(DATA / case["data"]), case["formula"].split("~")[1]
    if name == "interval_brfss":
        table = table.rename(columns={"log_income_lo": "lo", "log_income_hi": "hi"})
    else:
        y, top = table["affairs"], 4 if name.endswith("limit") else np.inf
        table["lo"], table["hi"] = y.clip(upper=top).mask(y <= 0), y.mask(y >= top)
    yield mf.fit(f"interval(lo, hi) ~ {right}", table, cov="observed")
    for general in (False, True):
        yield mf.fit(
            f"y ~ {right}",
            table,
            bounds={"y": ("lo", "hi")},
            cov="observed",
            control={"general": general},
        )


@pytest.mark.parametrize("name", CENSORED)
def test_censored_regression(name):
    values = CENSORED[name]["values"]
    for fit in censored_fits(name):
        sigma = fit.joint.tidy().iloc[-1]

        assert fit.nobs == values["n"]
        assert fit.llf == pytest.approx(values["loglik"], abs=1e-5)
        assert fit.params.to_dict() == pytest.approx(values["coef"], rel=1e-4)
        assert fit.bse.to_dict() == pytest.approx(values["se"], rel=1e-4)
        assert sigma["estimate"] == pytest.approx(values["sigma"], rel=1e-4)
        assert sigma["std_error"] / sigma["estimate"] == pytest.approx(
            values["se_log_sigma"], rel=1e-4
        )
