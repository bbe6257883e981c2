"""Joint models against values from other programs; data/README.md names the sources."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from joint_tools import DATA, row_values

import missfit as mf

MIXED = json.loads((DATA / "mixed-outcomes.json").read_text())
WITHIN = MIXED["conventions"]["suggested_tolerance"]
PEERS = {case["id"]: case for case in json.loads((DATA / "joint.json").read_text())}
MODELS = {
    "mixed_probit": {
        "model": [
            "y ~ x",
            "z ~ 0 + x",
            "observed(y) ~ x + w_y",
            "observed(z) ~ x + w_z",
        ],
        "family": {"z": "ordinal"},
        "correlated": True,
    },
    "mixed_bounded": {
        "model": [
            "y ~ x1 + offset(b)",
            "z ~ x2 + offset(-b)",
            "observed(y) ~ v + y",
            "observed(z) ~ v + z",
        ],
        "family": {"y": "beta", "z": "ordinal"},
        "latent": ["b"],
        "per_cell": ["cut(z)"],
    },
}
SIDES = {"y": "y", "z": "z", "ry": "observed(y)", "rz": "observed(z)"}
PLAIN = {"pi_1": "pi@1", "sigma": "sigma(y)", "phi": "phi(y)", "sigma_b": "sigma(b)"}


def joint_name(name):
    name = re.sub(r"\[(\d)]", r"@\1", PLAIN.get(name, name))
    name = re.sub(r"(?:z\.)?cut_(\d)", r"cut(z,\1)", name)
    name = re.sub(
        r"rho_(\w+)_(\w+)", lambda m: f"corr({SIDES[m[1]]},{SIDES[m[2]]})", name
    )
    return re.sub(r"(\w+)\.", lambda m: f"{SIDES[m[1]]}~", name).replace(
        "const", "Intercept"
    )


def translated(values):
    """The file's cumulative logit adds its slope, where clm and missfit subtract it."""
    return {joint_name(n): -x if n.startswith("z.x2") else x for n, x in values.items()}


def fit_mixed(name, **options):
    data = pd.read_csv(DATA / f"{name}.csv")
    return mf.fit(data=data, cells="cell", cov="observed", **MODELS[name], **options)


def assert_matches(fit, expected):
    errors = pd.Series(expected["se"]).rename(joint_name)
    values = pd.Series(translated(expected["estimate"]))
    moved = (fit.joint.params[errors.index] - values[errors.index]) / errors

    assert fit.converged
    assert fit.llf == pytest.approx(expected["loglik"], abs=WITHIN["loglik_abs"])
    assert set(fit.joint.params.index) == {*values.index, "pi@2"}
    assert moved.abs().max(skipna=False) < WITHIN["estimate_in_se"]
    np.testing.assert_allclose(
        fit.joint.bse[errors.index], errors, rtol=WITHIN["se_rel"]
    )
    assert fit.aic == pytest.approx(2 * len(errors) - 2 * fit.llf)


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return request.param, fit_mixed(request.param)


def test_the_mixed_fit_matches_the_reference_from_its_own_start(case):
    name, fit = case

    assert_matches(fit, MIXED[name])
    assert fit.nobs == MIXED[name]["n"]


def test_each_rows_log_likelihood_matches_the_reference(case):
    name, fit = case
    expected = MIXED[name]["row_loglik_first20"]

    np.testing.assert_allclose(
        row_values(fit)[:20], expected, atol=WITHIN["loglik_abs"]
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_log_likelihood_at_the_true_values_matches_the_reference(name):
    fit = fit_mixed(name, fixed=translated(MIXED[name]["true"]))

    assert fit.llf == pytest.approx(
        MIXED[name]["loglik_at_true"], abs=WITHIN["loglik_abs"]
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_fit_with_gaps_at_random_matches_the_reference(name):
    null = MIXED[name]["null"]
    fixed = dict.fromkeys(map(joint_name, null["fixed_at_zero"]), 0)

    assert_matches(fit_mixed(name, fixed=fixed), null)


@pytest.mark.parametrize(
    ("name", "file", "model", "options"),
    [
        ("heckman", "probit", ["y ~ x", "observed(y) ~ x + w_y"], {"correlated": True}),
        ("ordered_probit", "probit", "z ~ x", {"family": "ordinal:probit"}),
        (
            "ordered_probit",
            "probit",
            "z ~ x",
            {"family": "ordinal", "correlated": True},
        ),
        ("beta", "bounded", "y ~ x1", {"family": "beta"}),
        (
            "beta",
            "bounded",
            "y ~ x1 + offset(b)",
            {"family": "beta", "latent": "b", "fixed": {"sigma(b)": 0}},
        ),
    ],
)
def test_a_special_case_matches_its_r_package(name, file, model, options):
    expected = MIXED["special_cases"][name]
    data = pd.read_csv(DATA / f"mixed_{file}.csv").query("cell == 1")
    fit = mf.fit(model, data, cov="observed", **options)

    assert fit.converged
    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-5)
    for key, value in translated(expected["estimate"]).items():
        error = WITHIN["estimate_in_se"] * fit.joint.bse[key]
        assert fit.joint.params[key] == pytest.approx(value, abs=error)


def assert_close(found, expected):
    """To the tolerance that every case in joint.json states."""
    if isinstance(expected, dict):
        found, expected = found[list(expected)], list(expected.values())
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=1e-4)


def peer(name):
    source = PEERS[name]["data"].removesuffix(".csv")
    if source in mf.datasets.names():
        return PEERS[name]["values"], mf.datasets.load(source)
    return PEERS[name]["values"], pd.read_csv(DATA / f"{source}.csv")


@pytest.mark.parametrize("name", ["heckman_psid_ml", "heckprobit_psid_ml"])
@pytest.mark.parametrize("side", ["observed({})", "lfp", "missing({})"])
def test_selection_matches_sample_selection_however_it_is_written(name, side):
    expected, data = peer(name)
    outcome, selection = PEERS[name]["formula"].split("; selection: lfp")
    response = outcome.split()[0]
    side, sign = side.format(response), -1 if side.startswith("missing") else 1
    fit = mf.fit([outcome, side + selection], data, correlated=True, cov="observed")
    joint, rho = fit.joint, f"corr({response},{side})"

    assert fit.converged
    assert fit.nobs == len(data)
    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-5)
    assert_close(fit.params, expected["coef"])
    assert_close(fit.bse, expected["se"])
    assert_close(sign * fit.equations[side].params, expected["selection_coef"])
    assert_close(fit.equations[side].bse, expected["selection_se"])
    assert_close(sign * joint.params[rho], expected["rho"])
    assert_close(joint.bse[rho], expected["se_rho"])
    if "sigma" in expected:
        assert_close(joint.params[f"sigma({response})"], expected["sigma"])
        assert_close(joint.bse[f"sigma({response})"], expected["se_sigma"])


def by_part(values):
    return {
        f"{part}~{term}": x for part, own in values.items() for term, x in own.items()
    }


@pytest.mark.parametrize("name", ["dirichlet_arctic_common", "dirichlet_blood"])
def test_the_log_shape_dirichlet_matches_the_reference(name):
    expected, data = peer(name)
    fit = mf.fit(PEERS[name]["formula"], data, family="dirichlet:log", cov="observed")

    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-5)
    assert_close(fit.params, by_part(expected["coef"]))
    assert_close(fit.bse, by_part(expected["se"]))


def test_a_dirichlet_with_an_incomplete_factor_has_the_references_robust_errors():
    expected, data = peer("dirichlet_blood")
    formula = PEERS["dirichlet_blood"]["formula"]
    fit = mf.fit(formula, data, family="dirichlet:log", cov="robust")

    assert (fit.nobs, len(fit.joint.params)) == (36, expected["n_parameters"])
    assert_close(fit.bse, by_part(expected["se_sandwich"]))
    disease = expected["covariate_models"]["Disease"]
    assert_close(fit.equations["Disease"].params, disease["coef"])


def test_the_mean_dirichlet_with_a_precision_equation_matches_dirichletreg():
    expected, data = peer("dirichlet_arctic_mean")
    model = ["silt + clay + sand ~ depth", "phi(silt) ~ depth"]
    fit = mf.fit(model, data, cov="observed")
    joint = fit.joint

    def named(values):
        return values.rename(lambda name: re.sub(r"phi\(.*\)", "precision", name))

    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-5)
    assert_close(named(joint.params), by_part(expected["coef"]))
    assert_close(named(joint.bse), by_part(expected["se"]))


@pytest.mark.parametrize("rows", ["all_rows", "complete_pairs"])
def test_the_polychoric_correlation_matches_the_reference(rows):
    expected, data = peer("polychoric_walking")
    expected, family = expected[rows], {"YA": "ordinal", "YB": "ordinal"}
    fit = mf.fit(
        ["YA ~ 1", "YB ~ 1"],
        data,
        family=family,
        correlated=True,
        cov="observed",
        cases="all" if rows == "all_rows" else "complete",
    )
    joint = fit.joint

    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-5)
    assert_close(joint.params["corr(YA,YB)"], expected["rho"])
    assert_close(joint.bse["corr(YA,YB)"], expected["se_rho"])
    for name in family:
        cuts = joint.params.filter(like=f"cut({name}")
        assert_close(cuts, expected[f"thresholds_{name}"])


def test_the_polyserial_correlation_matches_the_reference():
    expected = PEERS["polyserial_pbc"]["values"]
    fit = mf.fit(
        ["log_copper ~ 1", "stage_number ~ 1"],
        mf.datasets.load("pbc"),
        family={"stage_number": "ordinal"},
        correlated=True,
        cov="observed",
    )
    joint, rho = fit.joint, "corr(log_copper,stage_number)"

    assert fit.llf == pytest.approx(expected["loglik"], abs=1e-5)
    assert_close(joint.params[rho], expected["rho"])
    assert_close(joint.bse[rho], expected["se_rho"])
    assert_close(fit.params["Intercept"], expected["mean"])
    assert_close(joint.params["sigma(log_copper)"], expected["sd"])
    assert_close(joint.params.filter(like="cut("), expected["thresholds"])
