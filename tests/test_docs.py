"""Every `python` and `bash` example in the manual runs. `sh` marks the slow ones."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot
import pytest

from missfit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(read(p))], ids=lambda p: p.name
)
@pytest.mark.filterwarnings("error::missfit.errors.ConvergenceWarning")
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in EXAMPLE.findall(read(page)):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                assert main(shlex.split(line)[1:]) == 0

    matplotlib.pyplot.close("all")
    assert capsys.readouterr().out


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)(?:#.*?)?\)", read(page)):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
