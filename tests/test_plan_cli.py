import inspect
import json

import matplotlib.pyplot
import pandas as pd
import pytest

import missfit as mf
from missfit.analysis.model_file import keys
from missfit.cli.planning import Planning

EQUATIONS = ["y ~ x + arm", "x ~ 1"]
PARAMS = {"y~Intercept": 0, "y~x": 0.5, "y~arm": 0.4, "sigma(y)": 1}
PARAMS |= {"x~Intercept": 0, "sigma(x)": 1}
COUNTS = {("x", "y"): 50, ("y",): 200, (): 10}
ARMS = pd.DataFrame({"arm": [0, 1], "share": [3, 1]})

STATED = [*EQUATIONS, *(f"--param={name}={x}" for name, x in PARAMS.items())]
PATTERNS = ["--pattern", "x,y=50", "--pattern", "y=200", "--pattern", "=10"]
WHOLE = [*STATED, *PATTERNS, "--design", "arms.csv"]
TOP = f"""
equations = {json.dumps(EQUATIONS)}
params = {{ {", ".join(f'"{name}" = {x}' for name, x in PARAMS.items())} }}
"""
TABLE = 'patterns = { "x, y" = 50, y = 200, "" = 10 }\n'
DESIGN = 'design = "arms.csv"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ARMS.to_csv("arms.csv", index=False)
    ARMS.iloc[[0, 0, 1]].to_csv("uneven.csv", index=False)
    return tmp_path


@pytest.fixture
def study(folder):
    def written(text):
        (folder / "study.toml").write_text(text)
        return "study.toml"

    return written


@pytest.fixture
def planned(run):
    def record(*arguments):
        result = run("plan", *arguments, "--json")
        assert (result.status, result.err) == (0, "")
        return json.loads(result.out, parse_constant=pytest.fail)

    return record


def library(**given):
    usual = {"params": PARAMS, "patterns": COUNTS, "design": ARMS}
    return mf.plan(EQUATIONS, **(usual | given))


def assert_same(table, expected):
    found = pd.DataFrame(table, dtype=float).T
    pd.testing.assert_frame_equal(found, expected.astype(float), rtol=1e-9)


def test_the_file_and_the_command_can_say_every_keyword_of_plan():
    def keywords(function):
        return set(inspect.signature(function).parameters)

    wanted = keywords(mf.plan) - {"model", "keywords"}
    forms = keywords(mf.two_phase), keywords(mf.split_form)

    assert wanted <= set(keys.PLANNING)
    assert wanted <= keywords(Planning) | {"params", "patterns"}
    assert forms == (set(keys.TWO_PHASE), set(keys.SPLIT_FORM))


@pytest.mark.parametrize(
    ("text", "options", "given"),
    [
        (TABLE + DESIGN, PATTERNS, {}),
        (TABLE + "design = { arm = [0, 1] }\nn = 99", [*PATTERNS, "--n=99"], {"n": 99}),
        (
            TABLE + DESIGN + 'weights = "share"\nknown = "variances"',
            [*PATTERNS, "--weights", "share", "--known", "variances"],
            {"weights": "share", "known": "variances"},
        ),
        (
            DESIGN + 'n = 99\n[two_phase]\nsecond = "x"\nfraction = 0.3',
            ["--n", 99, "--two-phase", "x", "--fraction", 0.3],
            {"n": 99, "patterns": mf.two_phase("x", 0.3)},
        ),
        (
            DESIGN + 'n = 9\ntwo_phase = { second = "x", fraction = "0.2 + arm / 2" }',
            ["--n", 9, "--two-phase", "x", "--fraction", "0.2 + arm / 2"],
            {"n": 9, "patterns": mf.two_phase("x", "0.2 + arm / 2")},
        ),
        (
            DESIGN + 'n = 99\n[split_form]\nblocks = [["x"], ["y"]]\nper_form = 2',
            ["--n", 99, "--split-form", "x", "--split-form", "y", "--per-form", 2],
            {"n": 99, "patterns": mf.split_form([["x"], ["y"]], 2)},
        ),
    ],
)
def test_the_file_and_the_options_give_the_librarys_plan(
    planned, study, text, options, given
):
    expected = library(**given).variance
    path = study(TOP + text)

    assert_same(planned(path)["variance"], expected)
    assert_same(planned(*STATED, *options, "--design=arms.csv")["variance"], expected)
    pd.testing.assert_frame_equal(mf.plan(path).variance, expected)


def test_each_pattern_may_have_a_design(planned, study):
    designs = {("x", "y"): ARMS.iloc[[0, 0, 1]], ("y",): ARMS}
    expected = library(patterns={("x", "y"): 50, ("y",): 200}, design=designs).variance
    path = study(f"""{TOP}{DESIGN}
        [[patterns]]
        observed = ["x", "y"]
        count = 50
        design = {{ arm = [0, 0, 1] }}
        [[patterns]]
        observed = "y"
        count = 200
        """)
    options = [*PATTERNS[:4], "--design", "x,y=uneven.csv", "--design", "y=arms.csv"]

    assert_same(planned(path)["variance"], expected)
    assert_same(planned(*STATED, *options)["variance"], expected)


def test_paths_are_taken_from_the_files_folder(planned, study, folder, monkeypatch):
    path = folder / study(TOP + TABLE + DESIGN)
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")

    assert_same(planned(path)["variance"], library().variance)


def test_the_summary_and_the_json_are_the_librarys(run, planned):
    plan, asked = library(), ["--term", "arm", "--power", 0.9, "--alpha", 0.01]
    found = planned(*WHOLE, *asked)

    assert run("plan", *WHOLE, *asked).out == f"{plan.summary('arm', 0.9, 0.01)}\n"
    assert found["power"] == {"arm": plan.power("arm", 0.01).to_dict()}
    assert found["sample_size"] == {"arm": plan.sample_size("arm", 0.9, 0.01).to_dict()}
    assert found["patterns"][-1] == {"observed": [], "count": pytest.approx(10)}
    assert planned(*WHOLE)["sample_size"]["y~Intercept"]["all"] is None


def test_options_replace_the_files_keys_and_say_so(planned, study):
    path = study(f'{TOP}design = "absent.csv"\nn = 50\n{TABLE}')
    options = ["--param", "y ~ x=1", "--design", "arms.csv", "--n", 80]
    found = planned(path, *options, "--two-phase", "x", "--fraction", 0.5)
    expected = library(
        params=PARAMS | {"y~x": 1}, n=80, patterns=mf.two_phase("x", 0.5)
    )

    assert_same(found["variance"], expected.variance)
    assert found["notes"][:4] == [
        f"The command line replaces {what} of the model file."
        for what in ("'patterns'", "'y~x' in [params]", "'n'", "'design'")
    ]


def test_a_fraction_alone_changes_the_files_two_phase_design(planned, study):
    path = study(f'{TOP}{DESIGN}n = 80\ntwo_phase = {{ second = "x", fraction = 1 }}')
    expected = library(n=80, patterns=mf.two_phase("x", 0.5))

    assert_same(planned(path, "--fraction", 0.5)["variance"], expected.variance)


def test_a_pilot_is_data_or_a_saved_fit(run, planned, study):
    air, formula = mf.datasets.load("airquality"), "Ozone ~ Solar_R + Wind"
    air.fillna(-9).to_csv("coded.csv", index=False)
    air.to_csv("air.csv", index=False)
    pilot = mf.fit(formula, air)
    pilot.save("pilot.missfit", data=True)
    expected = mf.plan(pilot, n=400).variance

    for arguments in (
        [formula, "--pilot", "example:airquality"],
        [formula, "--pilot", "coded.csv", "--missing=-9.0"],
        ["pilot.missfit"],
        ["--pilot", "pilot.missfit"],
    ):
        assert_same(planned(*arguments, "--n", 400)["variance"], expected)
    for text in (
        f'equations = "{formula}"\npilot = "air.csv"',
        'pilot = "pilot.missfit"',
    ):
        assert_same(planned(study(f"{text}\nn = 400"))["variance"], expected)
    assert "its own model" in run("plan", "pilot.missfit", "--family", "gamma").err
    assert "its own model" in run("plan", "Ozone ~ 1", "--pilot", "pilot.missfit").err


@pytest.mark.parametrize(
    ("against", "meant"),
    [("n", "n"), ("y", ("y",)), ("x,y", ("x", "y")), ("", ()), ("y~x", "y~x")],
)
def test_a_curve_is_the_librarys(planned, against, meant):
    options = ["--against", against, "--values", "1,2", "--what", "sample_size"]
    found = planned(*WHOLE, *options, "--term", "arm", "--power", 0.9)["curve"]
    expected = library().curve(meant, [1, 2], "arm", "sample_size", power=0.9)

    assert (found["against"], found["values"]) == (expected.index.name, [1, 2])
    assert found["analyses"] == expected.to_dict("list")


def test_a_curve_is_listed_or_drawn(run, folder):
    listed = run("plan", *WHOLE, "--against", "y~x", "--values", "-1:1:3")
    drawn = run("plan", *WHOLE, "--plot", "power.svg")
    matplotlib.pyplot.close("all")

    assert listed.out.splitlines()[-2].split() == ["0", "0.05", "0.05", "0.05"]
    assert drawn.out == f"{library().summary()}\n"
    assert "Rows in the study" in (folder / "power.svg").read_text()


def assert_refused(result, cause):
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs equations"),
        (EQUATIONS, "params"),
        ([*WHOLE, "--param", "y~z"], "y~x=0.5"),
        ([*WHOLE, "--param", "y~z=big"], "give a number"),
        ([*WHOLE, "--pattern", "x"], "x,y=50"),
        ([*WHOLE, "--pattern", "x=many"], "'many'"),
        ([*WHOLE, "--pattern", "y,x=5"], "twice"),
        ([*WHOLE, "--pattern", "xx=5"], "'xx'"),
        ([*WHOLE, "--n", 0], "above 0"),
        ([*WHOLE, "--two-phase", "x", "--fraction", 0.5], "Keep one"),
        ([*STATED, "--two-phase", "x"], "go together"),
        ([*STATED, "--two-phase", "x", "--fraction", 0], "above 0"),
        ([*STATED, "--per-form", 2], "--split-form"),
        ([*STATED, "--design", "absent.csv"], "absent.csv"),
        ([*STATED, "--sep", ";"], "--design or --pilot"),
        ([*WHOLE, "--design", "uneven.csv"], "x,y=first.csv"),
        ([*WHOLE, "--term", "arn"], "'arm'"),
        ([*WHOLE, "--power", 80], "0.8"),
        ([*WHOLE, "--what", "powre"], "'power'"),
        ([*WHOLE, "--values", "few"], "FROM:TO:COUNT"),
        ([*WHOLE, "--plot", "power.txt"], ".png"),
        (["a.missfit", "--pilot", "b.csv"], "only one"),
    ],
)
def test_bad_options_exit_with_2_and_one_line(run, arguments, cause):
    assert_refused(run("plan", *arguments), cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("design = { arm = [0, 1], z = [1] }", "'arm' has 2 values and 'z' has 1"),
        ('design = { arm = [0, "a"] }', "'arm' in [design]"),
        ("[design]\narm = [0, 1]\nn = 50", "'n' is written under [design]"),
        ('[patterns]\ny = 5\nknown = "variances"', "'known' is written under"),
        ('patterns = { "x,y" = 5, "y,x" = 5 }', "twice"),
        ('[[patterns]]\nobserved = "y"', "no 'count'"),
        (TABLE + 'split_form = { blocks = [["x"], ["y"]] }', "Keep one"),
        ('n = "200"', "a number"),
    ],
)
def test_a_bad_file_exits_with_2_and_is_named(run, study, text, cause):
    result = run("plan", study(TOP + text))

    assert_refused(result, cause)
    assert "study.toml" in result.err
