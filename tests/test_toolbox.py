"""Every call in the tables of docs/toolbox.md runs, and gives what its row names."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import missfit as mf

pytestmark = pytest.mark.filterwarnings("error::missfit.errors.ConvergenceWarning")

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "toolbox.md").read_text(encoding="utf-8")
TABLE = re.compile(r"^\| Method \| Call \| Manual page \|\n.*\n((?:\|.*\n)+)", re.M)
ROW = re.compile(r"\| (.+?) \| `(.+)` \| \[.+\]\(([\w.-]+)#?(.*)\) \|")
LINES = [line for table in TABLE.findall(PAGE) for line in table.splitlines()]
ROWS = [found.groups() for found in map(ROW.fullmatch, LINES) if found]
CALLS = {method: call for method, call, _, _ in ROWS}

AIR = mf.datasets.load("airquality")[["Ozone", "Solar_R", "Wind", "Temp", "Month"]]
GAPS = AIR["Ozone"].isna()


@cache
def namespace():
    names = {}
    exec(re.search(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1], names)
    return names


@cache
def result(method):
    return eval(CALLS[method], dict(namespace()))


def check_by_type(found):
    assert np.all(getattr(found, "converged", True))
    if isinstance(found, mf.Estimates):
        assert len(found.params)
        assert np.isfinite(found.params).all()
        assert np.isfinite(found.bse).all()
        assert (found.bse > 0).any()
    elif isinstance(found, mf.Imputations):
        assert not any(table.isna().any(axis=None) for table in found)
        assert not found[0].equals(found[1])
    elif isinstance(found, mf.Weights):
        assert np.array_equal(found.values > 0, ~GAPS)
        assert found.values.sum() == pytest.approx(len(AIR), rel=0.02)
    elif hasattr(found, "pvalue"):
        assert found.statistic > 0
        assert 0 < found.pvalue < 1
    elif isinstance(found, pd.DataFrame | pd.Series):
        assert len(found)
        assert not found.isna().any(axis=None)
    else:
        assert np.isfinite(found)


def same_as(method, member="params", rel=1e-3):
    def claim(found):
        other = np.asarray(getattr(result(method), member))
        return np.asarray(getattr(found, member)) == pytest.approx(other, rel=rel)

    return claim


def filled(method):
    return result(method)["Ozone"][GAPS].to_numpy()


def from_donors(table):
    return table["Ozone"].isin(AIR["Ozone"].dropna()).all()


def within_cells(table):
    donors = AIR.groupby("Month")["Ozone"].agg(set)
    pairs = zip(table["Ozone"], table["Month"], strict=True)
    return all(value in donors[month] for value, month in pairs)


def left_undefined(table):
    return table["hours"].isna().tolist() == (namespace()["psid"]["lfp"] == 0).tolist()


def recomputed(imputations):
    table = imputations[0][namespace()["boys"]["bmi"].isna()]
    return np.allclose(table["bmi"], table["wgt"] / (table["hgt"] / 100) ** 2)


def near_the_whole_form(fit):
    whole = mf.fit("albumin ~ age + log_bili", namespace()["pbc"])
    return ((fit.params - whole.params).abs() < 2 * fit.bse).all()


def has(name):
    return lambda fit: fit.joint.bse[name] > 0


def mean_near(column, value, by):
    return lambda fit: fit.mean().params[column] == pytest.approx(value, abs=by)


# What a row must show besides the checks for its type of result.
CLAIMS = {
    "Patterns: unit, item, univariate, general": lambda r: (
        r["count"].tolist() == [111, 35, 5, 2]
    ),
    "Monotone pattern": bool,
    "Pairs seen together": lambda r: r.loc[("Ozone", "Solar_R"), "both"] == 111,
    "Little's MCAR test": lambda r: (
        (r.statistic, r.df) == pytest.approx((14.94, 8), abs=1e-3)
    ),
    "MCAR, MAR, NMAR and ignorability": lambda r: (
        r["mechanism"].tolist() == ["NMAR", "MAR"]
    ),
    "Undefined values, never imputed": left_undefined,
    "Complete cases": lambda r: r.nobs == 111,
    "Available cases": lambda r: np.allclose(r.mean, AIR.mean()),
    "Weighting cells": lambda r: (
        r.params["Ozone"] == pytest.approx(result("Cell mean")["Ozone"].mean())
    ),
    "Propensity strata": lambda r: 1 < len(set(r.values[~GAPS])) <= 5,
    "Trimmed weights": lambda r: np.isclose(r.values, r.largest).sum() > 2,
    "Mean": lambda r: r["Ozone"].var() == pytest.approx(AIR["Ozone"].var() * 115 / 152),
    "Buck's corrected covariance": lambda r: (
        r.loc["Ozone", "Ozone"] > result("Buck's method")["Ozone"].var()
    ),
    "Hot deck in cells": within_cells,
    "Hot deck, coarsening cells with no donor": lambda r: set(r["level"]) == {0, 1},
    "Nearest-neighbour hot deck": from_donors,
    "Predictive mean matching": from_donors,
    "NMAR shift by a covariate": lambda r: np.allclose(
        r["Ozone"][GAPS] - filled("Regression"), -10 * (AIR["Month"][GAPS] == 6)
    ),
    "Grid of shifts, and tipping point": lambda r: -40 < r < 0,
    "Type-1 matching": lambda r: all(map(from_donors, r)),
    "Hot deck, with donors resampled first (Bayesian bootstrap)": lambda r: (
        r.fmi.iloc[0] > 0
    ),
    "Rubin's rules": lambda r: np.allclose(
        r.cov_params(), r.within + (1 + 1 / r.m) * r.between
    ),
    "Barnard–Rubin degrees of freedom": lambda r: r.item() == pytest.approx(7.27222),
    "Fraction of missing information": lambda r: r.between(0.05, 0.6).all(),
    "Monte Carlo error": lambda r: r.between(0, result("Rubin's rules").bse).all(),
    "D1, large-sample": lambda r: (
        r.df_denom > result("D1, with Reiter's degrees of freedom").df_denom
    ),
    "D2": lambda r: (
        (r.fvalue, r.df_denom) == pytest.approx((1.95074, 37.3537), rel=1e-5)
    ),
    "EM for a regression": same_as("Newton's method, with incomplete covariates"),
    "Normal EM": lambda r: r.mean["Ozone"] == pytest.approx(41.871, abs=1e-2),
    "ECME": same_as("ECM", "llf", rel=1e-6),
    "AECM": same_as("ECM", "llf", rel=1e-6),
    "PX-EM": same_as("Multivariate t", "llf", rel=1e-6),
    "Louis's formula": same_as("Observed information", "bse"),
    "Supplemented EM (SEM)": same_as("Observed information", "bse", rel=1e-2),
    "Worst fraction of missing information": lambda r: 0.1 < r < 0.6,
    "Selection model": has("missing(Ozone)~log(Ozone)"),
    "Diggle–Kenward": has("missing(skin)~skin"),
    "Sensitivity analysis": lambda r: r["estimate"].is_unique,
    "Interval censoring and grouping": mean_near("interval(lo, hi)", 78.4, 0.5),
    "Coarsening not at random": has("missing(bp)~bp"),
    "Imputation within bounds": lambda r: all(
        table["Ozone"].between(1, 200).all() for table in r
    ),
    "Index from imputed items": recomputed,
    "Two-phase sample, known weights": mean_near("albumin", 3.497, 0.02),
    "Split forms": near_the_whole_form,
    "R-hat and effective sizes, also of EM's slowest direction": lambda r: (
        r.select_dtypes("number") > 0.9
    ).all(axis=None),
}
KEEPS_GAPS = {"Undefined values, never imputed"}


@pytest.mark.parametrize("method", CALLS)
def test_call(method):
    found = result(method)
    if method not in KEEPS_GAPS:
        check_by_type(found)
    if method in CLAIMS:
        assert CLAIMS[method](found)


def test_no_row_or_claim_is_passed_over():
    assert [line for line in LINES if not ROW.fullmatch(line)] == []
    assert len(CALLS) == len(LINES) == PAGE.count("` | [")
    assert CLAIMS.keys() <= CALLS.keys()


def test_links_lead_to_headings():
    for _, _, page, anchor in ROWS:
        if anchor:
            text = (DOCS / page).read_text(encoding="utf-8").lower()
            headings = re.findall(r"^#+ (.+)", text, re.M)
            slugs = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{page}#{anchor}"
