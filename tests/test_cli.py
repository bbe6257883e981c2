import json
import os
import subprocess
import sys
import warnings
from importlib import import_module
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from missfit import datasets, frequencies
from missfit.errors import ConvergenceWarning

AIR = ["fit", "example:airquality", "Ozone ~ Solar_R + Wind + Temp"]
COMMAND = [sys.executable, "-c", "from missfit.cli import main; exit(main())"]


@pytest.fixture
def library():
    return import_module("missfit.analysis.fit")


@pytest.fixture
def calls(monkeypatch, library):
    """Replace the fit by one that fails to converge, and record its arguments."""
    seen = []

    def fit(model, data, **keywords):
        seen.append({"model": model, "data": data, **keywords})
        warnings.warn("It did not converge.", ConvergenceWarning, stacklevel=1)
        return SimpleNamespace(
            params=pd.Series({"x": 1.0}),
            bse=pd.Series({"x": np.nan}),
            llf=-np.inf,
            nobs=np.int64(3),
            converged=np.False_,
            notes=[],
            summary=lambda exponentiate: f"[bold]x[/bold] \x1b[2J {exponentiate}",
        )

    monkeypatch.setattr(library, "fit", fit)
    return seen


def test_json_holds_the_librarys_fit(run, library):
    fit = library.fit(AIR[2], datasets.load("airquality"))
    result = run(*AIR, "--json")

    assert (result.status, result.err) == (0, "")
    assert json.loads(result.out) == {
        "params": pytest.approx(fit.params.to_dict()),
        "bse": pytest.approx(fit.bse.to_dict()),
        "llf": pytest.approx(fit.llf),
        "nobs": 151,
        "converged": True,
        "notes": list(fit.notes),
    }


def test_the_summary_is_the_librarys(run, library):
    fit = library.fit(AIR[2], datasets.load("airquality"))

    assert run(*AIR).out == f"{fit.summary()}\n"


def test_a_spreadsheets_export_gives_the_same_fit_and_says_how(run, tmp_path):
    path = tmp_path / "air.csv"
    text = datasets.load("airquality").to_csv(sep=";", decimal=",", na_rep="n/a")
    path.write_text("Air quality\n\n" + text)
    record = json.loads(run("fit", path, AIR[2], "--json").out)
    clean = json.loads(run(*AIR, "--json").out)

    note = "In 'Ozone', took 'n/a' (37 cells) as missing."
    assert record["params"] == pytest.approx(clean["params"])
    assert note in record["notes"]
    assert note in run("fit", path, AIR[2]).out


def test_running_out_of_iterations_exits_with_1(run):
    formula = "diabetes ~ glu + bp + skin"
    result = run("fit", "example:pima_tr2", formula, "--max-iterations", 1, "--json")

    assert result.status == 1
    assert json.loads(result.out)["converged"] is False
    assert "converge" in result.err


def test_options_become_keywords(run, calls, library):
    run(
        *AIR,
        "Solar_R ~ Wind",
        *("--family", "poisson", "--family", "Solar_R=gamma"),
        *("--auxiliary", "Day", "--auxiliary", "Month"),
        *("--fixed", 'y~C(g, ref="a")[T.b]=-0.5', "--equal", "cut(z,1)=cut(w,1)"),
        *("--subset", "Month >= 6", "--frequencies", "Day", "--cases", "response"),
        *("--max-iterations", 5, "--no-progress", "--seed", 7),
        *("--levels", "Month=9,8,7,6,5"),
    )
    (call,) = calls

    assert call["model"] == [AIR[2], "Solar_R ~ Wind"]
    assert call["family"] == {"Ozone": "poisson", "Solar_R": "gamma"}
    assert call["auxiliary"] == ["Day", "Month"]
    assert call["fixed"] == {'y~C(g, ref="a")[T.b]': -0.5}
    assert call["equal"] == [["cut(z,1)", "cut(w,1)"]]
    assert call["weights"] == frequencies("Day")
    assert call["control"] == {"max_iterations": 5, "progress": False}
    assert (call["subset"], call["cases"], call["seed"]) == (
        "Month >= 6",
        "response",
        7,
    )
    assert call["data"].Month.cat.codes[0] == 4


def test_json_is_strict_when_numbers_are_not_finite(run, calls):
    result = run(*AIR, "--json")
    record = json.loads(result.out, parse_constant=pytest.fail)

    assert (record["bse"], record["llf"]) == ({"x": None}, None)
    assert (result.status, result.err) == (1, "missfit: It did not converge.\n")


def test_markup_and_control_characters_are_shown_not_obeyed(run, calls):
    assert run(*AIR, "--exponentiate").out == "[bold]x[/bold] \\x1b[2J True\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "absent.csv", "y ~ x"], "absent.csv"),
        (["fit", "data.sav", "y ~ x"], ".sav"),
        (["fit", "example:air", "y ~ x"], "airquality"),
        (["fit", "example:airquality"], "FORMULA"),
        (["fit", "example:airquality", "Ozone ~ Rain"], "Rain"),
        (["fot"], "fot"),
        ([*AIR, "--colour"], "--colour"),
        ([*AIR, "--cases", "[red]some"], "[red]some"),
        ([*AIR, "--seed", "one"], "--seed"),
        ([*AIR, "--family", "gaussy"], "gaussy"),
        ([*AIR, "--family", "normal", "--family", "gamma"], "twice"),
        ([*AIR, "--fixed", "Ozone~Wind"], "y~x=0.5"),
        ([*AIR, "--fixed", "Ozone~Wind=big"], "give a number"),
        ([*AIR, "--equal", "Ozone~Wind"], "two or more"),
        ([*AIR, "--types", "Mnth=categorical"], "'Month'"),
        ([*AIR, "--sep", ";"], "--types and --levels"),
        ([*AIR, "--weights", "Day", "--frequencies", "Day"], "use one"),
        ([*AIR, "--json", "--exponentiate"], "leave one"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(run, arguments, cause):
    result = run(*arguments)

    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert result.err.count("\n") == 1


def test_an_interrupt_exits_with_130(run, monkeypatch, library):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr(library, "fit", interrupt)
    result = run(*AIR)

    assert (result.status, result.err) == (130, "missfit: Interrupted.\n")


@pytest.mark.skipif(os.name != "posix", reason="Windows reports closed pipes otherwise")
def test_a_closed_pipe_is_not_reported():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, *AIR], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert (result.returncode, result.stderr) == (141, b"")


def test_help_and_version(run):
    assert "--max-iterations" in run("fit", "--help").out
    assert run("--version").out.strip() == version("missfit")
