"""The scripts in replications/ run, and the manual's pages are theirs."""

import importlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import missfit as mf

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "docs" / "replications"
SIMULATED = re.compile(r"replicates,\s+seed\s")


@pytest.fixture(scope="module")
def script():
    """Imports a script by its folder, since validation/ has some of the same names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        patch.syspath_prepend(ROOT / "replications")
        yield lambda name: importlib.import_module(f"replications.{name}")


def read(page):
    return page.read_text(encoding="utf-8")


def fixed_sections(page):
    """Of a section that rests on a simulation, only the heading is fixed."""
    return [
        section.splitlines()[0] if SIMULATED.search(section) else section
        for section in read(page).split("\n## ")
    ]


def run(script, name, folder, *options):
    arguments = ["--replicates", "2", "--out", str(folder), *options]
    script(name.replace("-", "_")).main(arguments)
    return folder / f"{name}.md"


@pytest.mark.parametrize("name", ["causes", "mixed-outcomes", "overview"])
@pytest.mark.filterwarnings("ignore::missfit.errors.ConvergenceWarning")
def test_a_page_is_what_its_script_writes(script, name, tmp_path):
    page = run(script, name, tmp_path)

    assert fixed_sections(page) == fixed_sections(PAGES / page.name)


def test_two_replicates_miss_only_the_simulations_allowances(script, tmp_path):
    with pytest.raises(SystemExit, match="Simulation II: SD") as caught:
        run(script, "regression", tmp_path)
    misses = str(caught.value).split(": ", 1)[1].split("; ")
    page = tmp_path / "regression.md"

    assert all(miss.startswith("Simulation I") for miss in misses)
    assert read(page).count("**no**") == len(misses)
    assert fixed_sections(page) == fixed_sections(PAGES / page.name)


def test_the_manual_shows_every_allowance_met():
    assert re.search(r"\*\*(\d+)\s+of\s+\1\s+checks", read(PAGES / "regression.md"))


def test_a_figure_that_is_not_a_number_misses(script):
    allowance = script("regression_designs").Allowance

    assert allowance.of("", [0.5, -0.9], 1, ".1f").met
    assert not allowance.of("", [0.5, -1.1], 1, ".1f").met
    assert not allowance.of("", [0.5, np.nan], 1, ".1f").met


def test_the_gains_for_a_draw_of_z_are_those_of_its_plan(script):
    theory, design = script("regression_theory"), script("regression_designs")
    z = np.random.default_rng(1).random(design.ROWS)
    sizes = {design.BLOCKS[block]: n for block, n in design.counts("n23").items()}
    parts = np.split(z, np.cumsum(list(sizes.values()))[:-1])
    plan = mf.plan(
        design.LINEAR,
        design.LINEAR_TRUTH | design.UNIT_SIGMAS,
        sizes,
        design={p: pd.DataFrame({"z": x}) for p, x in zip(sizes, parts, strict=True)},
        known="variances",
    )
    expected = plan.gains.loc[list(design.LINEAR_TERMS.values()), "all"]

    np.testing.assert_allclose(
        theory.given_z("n23 AC", z[None])[0], expected, atol=1e-10
    )


def test_a_cached_simulation_is_not_run_again(script, tmp_path, monkeypatch):
    cache = ["--cache", str(tmp_path / "cache")]
    first = read(run(script, "overview", tmp_path, *cache))
    monkeypatch.setattr(mf, "study", None)

    assert read(run(script, "overview", tmp_path, *cache)) == first


def test_links_lead_to_files():
    for page in PAGES.glob("*.md"):
        for target in re.findall(r"\]\(([\w./-]+)(?:#.*?)?\)", read(page)):
            assert (PAGES / target).exists(), f"{page.name}: {target}"
