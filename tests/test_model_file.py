import dataclasses
import inspect
import json
import subprocess
import sys

import pandas as pd
import pytest
from conftest import make_table, trial, with_gaps

import missfit as mf
from missfit import families
from missfit.analysis.model_file import keys
from missfit.analysis.model_file.syntax import MAX_CHARACTERS
from missfit.families.stored import stated_options

AIR = "example:airquality"
EQUATIONS = ["Ozone ~ Solar_R + Wind", "Solar_R ~ Wind"]
MODEL = f"""\
equations = {json.dumps(EQUATIONS)}
auxiliary = ["Temp"]

[fixed]
"Ozone~Wind" = -5
"""
SAME = [*EQUATIONS, "--auxiliary", "Temp", "--fixed", "Ozone~Wind=-5"]
Y = 'equations = "y ~ x"\n'


@pytest.fixture
def write(tmp_path):
    def written(text, name="model.toml"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return written


def record(result):
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_the_file_has_a_key_for_every_keyword_of_a_model():
    assert set(keys.MODEL) == set(inspect.signature(mf.Model).parameters)


@pytest.mark.parametrize(
    "kind", [n for n in families.__all__ if n not in ("Family", "as_family")]
)
def test_the_file_has_a_key_for_every_option_of_a_family(kind):
    kind = getattr(families, kind)
    own = {field.name for field in dataclasses.fields(kind) if field.repr}

    assert own - {"learnt"} <= set(stated_options(kind.name)) <= set(keys.FAMILY)


def test_keys_become_keywords(write):
    equations = ["y1 ~ x + offset(b)", "y2 ~ x + offset(b)", "missing(y2) ~ y1"]
    path = write(f"""
        equations = {json.dumps(equations)}
        auxiliary = "a"
        covariates = "normal"
        causes = "competing"
        waves = ["y1", "y2"]
        cells = ["g"]
        per_cell = ["sigma(y1)"]
        latent = ["b"]
        equal = [["y1~x", "y2~x"]]
        reasons = {{ y2 = "why" }}
        fixed = {{ "missing(y2)~y1" = 1 }}
        family = {{ x = "gamma" }}
        [bounds]
        x = [0, "limit"]
        y1 = [-inf, 3]
        y2 = [1.5, inf]
        """)
    expected = mf.Model(
        equations,
        auxiliary="a",
        covariates="normal",
        causes="competing",
        waves=["y1", "y2"],
        cells="g",
        per_cell="sigma(y1)",
        latent="b",
        equal=[["y1~x", "y2~x"]],
        reasons={"y2": "why"},
        fixed={"missing(y2)~y1": 1},
        family={"x": "gamma"},
        bounds={"x": (0, "limit"), "y1": (None, 3), "y2": (1.5, None)},
    )

    assert repr(mf.read_model(path)) == repr(expected)
    pair = 'equations = ["y ~ x", "z ~ x"]\ncorrelated = true'
    assert mf.read_model(write(pair)).correlated


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ('"binomial:probit"', families.Binomial("probit")),
        ('{ name = "poisson", link = "log" }', families.Poisson()),
        ('{ name = "normal", weights = "w" }', families.Normal("w")),
        ('{ name = "student_t", df = 4 }', families.StudentT(4)),
        ('{ name = "binomial", trials = "n" }', families.Binomial(trials="n")),
        (
            '{ name = "ordinal", link = "probit", levels = ["lo", "hi"] }',
            families.Ordinal("probit", levels=("lo", "hi")),
        ),
        (
            '{ name = "beta", bounds = [0, 9], boundary = "censor", resolution = 1 }',
            families.Beta(bounds=(0, 9), boundary="censor", resolution=1),
        ),
        (
            '{ name = "beta", boundary = "inflate", masses = ["one"] }',
            families.Beta(boundary="inflate", masses=("one",)),
        ),
        (
            '{ name = "flexible", skew = 0.2, discrete = true, values = [1, 2.5] }',
            families.Flexible(0.2, True, (1, 2.5)),
        ),
    ],
)
def test_a_family_is_a_name_or_a_table_of_options(write, text, family):
    first = mf.read_model(write(f"{Y}family = {text}"))
    named = mf.read_model(write(f"{Y}[family]\nx = {text}"))

    assert (first.family, named.family) == ({"y": family}, {"x": family})


def test_a_column_may_have_the_name_of_a_key(write):
    text = 'equations = "y ~ name + cells"\n[family]\nname = "gamma"\ncells = "poisson"'

    assert mf.read_model(write(text)).family == {
        "name": families.Gamma(),
        "cells": families.Poisson(),
    }


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_byte_order_mark_and_any_line_ends_are_read(write, mark, end):
    model = mf.read_model(write(mark + MODEL.replace("\n", end)))

    assert (model.auxiliary, model.fixed) == (("Temp",), {"Ozone~Wind": -5})


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", ["no equations"]),
        ('equatoins = "y ~ x"', ["'equatoins'", "Did you mean 'equations'?"]),
        ('formula = "y ~ x"', ["Did you mean 'equations'?"]),
        (f"[model]\n{Y}", ["Remove the line [model]"]),
        (f'{Y}cluster = "id"', ["'cluster'", "command line"]),
        (f'{Y}weights = "w"', ["--weights"]),
        (f'{Y}[family]\ny = "gamma"\n\nauxiliary = ["a"]', ["'auxiliary'", "above"]),
        (f'{Y}[family]\ny = "gamma"\ncauses = "ordered"', ["'causes'", "above"]),
        (f'{Y}[family]\nname = "gamma"\ncorrelated = true', ["'correlated'", "above"]),
        (f'[reasons]\ny = "why"\n{Y}', ["'equations'", "under [reasons]"]),
        ('equations = "trials(k, n) ~ x"\n[params]\nn = 9', ["'n'", "above"]),
        (f'{Y}[[patterns]]\nobserved = "y"\nn = 9', ["'n'", "[[patterns]] number 1"]),
        (f'{Y}[two_phase]\nsecond = "x"', ["no 'fraction'"]),
        (f'{Y}correlated = "yes"', ["'correlated'", "true or false"]),
        (f"{Y}auxiliary = [1]", ["'auxiliary'", "list of texts"]),
        (f'{Y}equal = ["y~x", "y~z"]', ["list of lists"]),
        (f'{Y}fixed = {{ "y~x" = "0.5" }}', ["'y~x' in [fixed]", "a number"]),
        (f'{Y}fixed = {{ "y~x" = true }}', ["a number"]),
        (f'{Y}fixed = {{ "y~x" = 1{"0" * 400} }}', ["a number"]),
        (f"{Y}bounds = {{ x = [nan, 1] }}", ["'x' in [bounds]", "inf"]),
        (f'{Y}bounds = {{ x = ["lo", -inf] }}', ["'x' in [bounds]"]),
        (f'{Y}[reasons]\nSolar.R = "why"', ["key with a dot"]),
        (f'{Y}family = "poison"', ["'poison' is not a family"]),
        (f'{Y}family = {{ name = "gamma", df = 3 }}', ["'df'", "gamma family"]),
        (f'{Y}family = {{ name = "beta", bound = [0, 9] }}', ["mean 'bounds'?"]),
        (f'{Y}family = {{ name = "student_t", df = -1 }}', ["positive"]),
        (f"{Y}[fixed]\ny~x = 0.5", ["Line 3", "key in quotes"]),
        (f"{Y}family = poisson", ["Line 2", "text in quotes"]),
        (f"{Y}correlated = True", ["Line 2", "small letters"]),
        (f"{Y}bounds = {{ x = [0, None] }}", ["Line 2", "-inf or inf"]),
        (f'{Y}design = "C:\\data\\d.csv"', ["Line 2", "single quotes"]),
        (f'{Y}[fixed]\n"y~x" = 0,5', ["Line 3", "0.5"]),
        ("equations = “y ~ x”", ["Line 1", "straight quotes"]),
        ('equations = ["y ~ x",\n\n', ["Line 1", "brackets"]),
        (Y + Y, ["Line 2", "twice"]),
        (f'{Y}"\\u001b[2J" = 1', ["'\\x1b[2J'"]),
        (Y.encode("utf-16"), ["save it as UTF-8"]),
        pytest.param("a = " + "[" * 5000, ["nested too deeply"], id="deep"),
        pytest.param("#" * (MAX_CHARACTERS + 1), ["1,000,000"], id="large"),
    ],
)
def test_a_slip_gets_one_line_in_the_library_and_the_command(run, write, text, parts):
    path = write(text)
    with pytest.raises(mf.MissfitError) as caught:
        mf.read_model(path)
    result = run("fit", AIR, path)

    assert (result.status, result.out) == (2, "")
    assert result.err == f"missfit: {caught.value}\n"
    assert [part for part in [path.name, *parts] if part not in result.err] == []


def test_a_formula_in_the_file_runs_no_code(run, write, tmp_path):
    target = tmp_path / "made"
    formula = f"Ozone ~ I(open('{target.as_posix()}', 'w'))"
    result = run("fit", AIR, write(f"equations = {json.dumps(formula)}"))

    assert (result.status, target.exists()) == (2, False)


def test_a_file_that_is_absent_misnamed_or_one_too_many_is_refused(run, write):
    assert "Cannot read 'absent.toml'" in run("fit", AIR, "absent.toml").err
    assert "in .toml" in run("fit", AIR, write(MODEL, "model.toml.txt")).err
    assert "only one" in run("fit", AIR, write(MODEL), "--model", "other.toml").err


@pytest.mark.parametrize(
    ("command", "further"),
    [
        ("fit", []),
        ("compare", ["--methods", "all,complete", "--seed", 1]),
        ("sensitivity", ["--variable", "Ozone", "--shift", "0,5"]),
        ("impute", ["--m", 2, "--seed", 1, "--iterations", 1]),
    ],
)
def test_a_command_takes_the_file_where_it_takes_formulas(run, write, command, further):
    expected = run(command, AIR, *SAME, *further, "--json")

    assert json.loads(expected.out)
    assert run(command, AIR, write(MODEL), *further, "--json") == expected
    assert run(command, AIR, "--model", write(MODEL), *further, "--json") == expected


def test_the_variable_of_a_sensitivity_analysis_may_follow_the_file(run, write):
    found = record(
        run("sensitivity", AIR, write(MODEL), "Ozone", "--shift=0,5", "--json")
    )

    assert {row["shift"] for row in found["table"]} == {0, 5}


def test_impute_draws_as_the_library_does_from_the_file(run, write, tmp_path):
    path, out = write(f"{MODEL}[bounds]\nOzone = [0, 200]"), tmp_path / "air.missfit"
    run("impute", AIR, path, "--m", 2, "--seed", 1, "--out", out)
    air = mf.datasets.load("airquality")
    expected = mf.impute(air, model=mf.read_model(path), m=2, seed=1)

    pd.testing.assert_frame_equal(mf.load(out)[1], expected[1])


def test_describe_takes_the_models_variables_and_reasons(run, write, tmp_path):
    data = tmp_path / "trial.csv"
    trial(80).rename(columns={"y__reason": "why"}).to_csv(data, index=False)
    path = write("""
        equations = ["y ~ x + offset(u)", "log(skewed) ~ offset(u)", "missing(y) ~ z"]
        latent = "u"
        auxiliary = "w"
        reasons = { y = "why" }
        """)
    found = record(run("describe", data, path, "--json"))
    narrowed = record(run("describe", data, "--model", path, "--columns=y", "--json"))

    assert list(found["columns"]) == ["y", "x", "skewed", "z", "w"]
    assert {row["reason"] for row in found["reasons"]} == {"moved", "refused"}
    assert (list(narrowed["columns"]), narrowed["reasons"]) == (["y"], found["reasons"])


def test_an_option_wins_over_the_file_and_says_so(run, write):
    text = MODEL.replace("\n\n", '\ncovariates = "saturated"\nfamily = "gamma"\n')
    options = ["--covariates", "auto", "--family", "normal"]
    options += ["--fixed", "Ozone ~ Wind=-4"]
    path = write(f'{text}"Ozone~Solar_R" = 0.1')
    found = record(run("fit", AIR, path, *options, "--json"))
    fixed = {"Ozone~Wind": -4, "Ozone~Solar_R": 0.1}
    air = mf.datasets.load("airquality")

    assert found["llf"] == pytest.approx(
        mf.fit(EQUATIONS, air, auxiliary="Temp", fixed=fixed).llf
    )
    assert [note for note in found["notes"] if "model file" in note] == [
        f"The command line replaces {what} of the model file."
        for what in ("'Ozone' in [family]", "'covariates'", "'Ozone~Wind' in [fixed]")
    ]


def test_formulas_follow_the_file_and_planning_keys_are_noted(run, write):
    path = write(f"equations = {json.dumps(EQUATIONS[0])}\nn = 50")
    found = record(run("fit", AIR, "Solar_R ~ Temp", path, "--json"))
    plain = record(run("fit", AIR, EQUATIONS[0], "Solar_R ~ Temp", "--json"))

    assert found["params"] == plain["params"]
    assert f"the analysis is {EQUATIONS[0]!r}" in found["notes"][0]
    assert "only for planning: n " in found["notes"][1]


@pytest.mark.parametrize(
    ("formulas", "option", "given", "expected"),
    [
        (["y ~ x"], "cells", "b, then", ("b, then",)),
        (["y ~ x"], "cells", "`b, then`,g", ("b, then", "g")),
        (["y ~ x"], "waves", "w,late", ("w,late",)),
        (["y ~ x"], "waves", "y, `w,late`", ("y", "w,late")),
        (["y ~ offset(`u,v`)", "x ~ offset(`u,v`)"], "latent", "u,v", ("u,v",)),
    ],
)
def test_a_name_in_a_list_may_hold_a_comma(
    run, tmp_path, monkeypatch, formulas, option, given, expected
):
    data, seen = tmp_path / "commas.csv", []
    table = with_gaps(make_table(20), "y")
    table.rename(columns={"b": "b, then", "w": "w,late"}).to_csv(data, index=False)

    def fit(model, data, **keywords):
        seen.append(tuple(keywords[option]))
        raise KeyboardInterrupt

    monkeypatch.setattr("missfit.analysis.fit.fit", fit)
    run("fit", data, *formulas, f"--{option}", given)

    assert seen == [expected]


def test_help_does_not_import_pandas():
    code = (
        "import sys; from missfit.cli import main; main(['--help']); "
        "sys.exit('pandas' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True)

    assert (result.returncode, result.stderr) == (0, b"")


def test_levels_that_a_fit_does_not_use_are_noted(run, write):
    path = write(
        'equations = "diabetes ~ glu"\n'
        'family = { name = "binomial", levels = ["Yes", "No"] }'
    )

    notes = record(run("fit", "example:pima_tr2", path, "--json"))["notes"]

    assert any("levels of 'diabetes'" in x and "--levels" in x for x in notes)


def test_an_option_can_undo_correlated(run, write):
    equations = ["Ozone ~ Wind", "Temp ~ Wind"]
    path = write(f"equations = {json.dumps(equations)}\ncorrelated = true")

    undone = record(run("fit", AIR, path, "--correlated=false", "--json"))

    assert undone["params"] == record(run("fit", AIR, *equations, "--json"))["params"]
    assert "replaces 'correlated'" in undone["notes"][0]


def test_a_default_that_is_spelt_out_needs_no_model(run):
    defaults = "--covariates", "auto", "--causes", "ordered"

    assert run("impute", AIR, "--m", "2", "--seed", "1", *defaults).status == 0


def test_a_listed_column_may_have_an_open_bracket(run, write):
    path = write("t (F,y,z\n1,2,3\n2,,1\n4,1,2\n", "data.csv")

    found = record(run("describe", path, "--columns", "t (F,y", "--json"))

    assert list(found["columns"]) == ["t (F", "y"]


def test_a_path_that_starts_with_a_tilde_need_not_be_a_home(run, write):
    with pytest.raises(mf.DataError, match="Cannot read"):
        mf.read_model("~no_such_user/model.toml")
    write("x\n0\n1\n", "~design.csv")
    params = 'params = { "y~Intercept" = 0, "y~x" = 1, "sigma(y)" = 1 }'
    path = write(f'{Y}n = 50\ndesign = "~design.csv"\n{params}')

    assert run("plan", path).status == 0
    assert run("impute", AIR, "--out", "~no_such_user/out.csv").status == 2
