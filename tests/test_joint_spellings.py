"""Names and options of joint models, as people write them."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import make_table, with_gaps

import missfit as mf

LAKE = mf.datasets.load("arctic_lake")
WHOLE = "sand + silt + clay"


def test_a_family_takes_its_options_as_text_and_on_the_command_line(run, tmp_path):
    percent = LAKE.assign(**{n: 100 * LAKE[n] for n in ("sand", "silt", "clay")})
    percent.to_csv(tmp_path / "lake.csv", index=False)
    family = "dirichlet:log(bounds=(0, 100))"
    done = run(
        "fit", tmp_path / "lake.csv", f"{WHOLE} ~ depth", "--family", family, "--json"
    )

    shares = mf.fit(f"{WHOLE} ~ depth", LAKE, family="dirichlet:log")
    assert json.loads(done.out)["params"] == pytest.approx(shares.params.to_dict())
    assert mf.families.as_family(
        "beta(boundary=censor, resolution=0.01)"
    ) == mf.families.Beta(boundary="censor", resolution=0.01)


@pytest.mark.parametrize(
    "text",
    ["beta(1)", "beta(link=probit)", "beta(bounds=f(1))", "gamma(bounds=1)", "beta("],
)
def test_options_that_are_not_plain_values_are_refused(text):
    with pytest.raises(mf.ModelError, match="cannot be read"):
        mf.families.as_family(text)


def test_a_dot_leaves_out_the_other_parts_and_the_whole_is_spelt_freely():
    fit = mf.fit([f"{WHOLE} ~ 1", "part(sand) ~ ."], LAKE)

    assert list(fit.params.index) == ["sand~Intercept", "sand~depth", "silt~Intercept"]
    assert fit.mean(WHOLE).params.sum() == pytest.approx(1)


def test_a_part_that_alone_is_not_applicable_is_refused():
    table = LAKE.assign(
        sand=LAKE.sand.mask(LAKE.depth > 70), sand__reason="not applicable"
    )
    with pytest.raises(mf.DataError, match=r"'sand' is not applicable.*subset="):
        mf.fit(f"{WHOLE} ~ depth", table)


def test_an_at_sign_in_a_name_is_not_a_cell():
    table = make_table().rename(columns={"y": "y@1", "grade": "z@2", "x": "pi@x"})
    model = ["`y@1` ~ `pi@x` + u", "`z@2` ~ u", "heavy ~ u"]
    fit = mf.fit(
        model, table, family={"z@2": "ordinal"}, latent="u", fixed={"sigma( u )": 2}
    )
    again = mf.simulate(fit.model, fit.joint.params, design=table[["pi@x"]], seed=1)

    assert fit.params["u"] > 0
    assert again["z@2"].nunique() == 4


def test_cells_whose_names_differ_by_a_space_keep_their_own_values():
    params = {"y~Intercept@1 2": 0, "y~Intercept@12": 50, "sigma(y)": 1}
    params |= {"pi@1 2": 0.5, "pi@12": 0.5}
    table = mf.simulate("y ~ 1", params, n=200, cells="g", seed=1)

    assert ((table["y"] > 25) == (table["g"] == "12")).all()


def test_cells_made_by_cutting_survive_a_round_trip():
    table = make_table()
    table["band"] = pd.cut(table["z"], [-9, 0, 9]).astype(str)
    fit = mf.fit("y ~ x", table, cells=["band", "b"])
    again = mf.simulate(fit.model, fit.joint.params, design=table[["x"]], seed=1)

    assert set(again["band"]) == set(table["band"])


def test_every_correlation_by_cell_survives_the_loss_of_the_hazard():
    table = with_gaps(make_table(600), "y")
    options = {"correlated": True, "cells": "b", "per_cell": "corr"}
    model = ["y ~ x", "observed(y) ~ x + w"]
    found = mf.sensitivity(model, table, "y", slope=[0], **options)

    at_random = mf.fit("y ~ x", table, cells="b")
    np.testing.assert_allclose(found.table["estimate"], at_random.params, atol=1e-5)


def test_a_beta_with_one_mass_is_simulated_from_its_own_parameters():
    params = {"p~Intercept": 0, "phi(p)": 5, "zero(p)": 0.25}
    drawn = mf.simulate(
        "p ~ 1", params, n=4000, family="beta(boundary=inflate)", seed=1
    )

    assert (drawn["p"] == 0).mean() == pytest.approx(0.2, abs=0.025)
    assert drawn["p"].max() < 1
