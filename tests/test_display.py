import io
import math
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from missfit.display import progress
from missfit.display.plots import forest_plot
from missfit.display.summary import Summary
from missfit.display.text import number, p_value, printable, width


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.23456, 0, "1.235"),
        (9.99999, 0, "10.00"),
        (-0.0, 0, "0"),
        (123456.7, 0, "123457"),
        (0.00012341, 0, "0.0001234"),
        (1.2341e-12, 0, "1.234e-12"),
        (-3e15, 0, "-3.000e+15"),
        (2024.12341, 0.002, "2024.1234"),
        (math.inf, 0, "inf"),
        (math.nan, 0, "n/a"),
    ],
)
def test_numbers_are_readable_at_any_magnitude(value, error, text):
    assert number(value, error) == text


def test_p_values_are_printed_as_in_journals():
    assert list(map(p_value, [0, 0.0496, math.nan])) == ["<0.001", "0.050", ""]


def test_control_characters_become_visible_and_letters_stay():
    assert printable("größe\x1b[2J\n\u202e") == r"größe\x1b[2J\n\u202e"


def test_text_is_aligned_and_wrapped():
    columns = {"": ["年齢", "b", "long" * 21], "Estimate": ["1.5", "-20.25", "3.0"]}
    notes = [("Empty", []), ("Notes", ["word " * 60])]
    text = str(Summary("Title", columns, [("Rows", "12")], notes, "No convergence."))
    lines = text.splitlines()

    assert lines[0] == "WARNING: No convergence."
    assert max(map(width, lines)) <= 88
    assert len({width(line.split(".")[0]) for line in lines[1:] if "." in line}) == 1
    assert "long" * 21 in lines
    assert "Empty" not in text


def test_users_text_is_escaped_everywhere():
    odd = "<i>\x1b"
    summary = Summary(odd, {odd: [odd], "x": [odd]}, [(odd, odd)], [(odd, [odd])], odd)

    assert "<i>" not in summary._repr_html_()
    assert "\x1b" not in summary._repr_html_() + str(summary)


@pytest.mark.parametrize("ratios", [False, True])
def test_forest_plot_draws_odd_labels_and_limits(ratios):
    ax = Figure().subplots()
    labels = [r"$\nonsense{$", "b", "c"]
    values = np.array([[1.0, 2, 3], [0.5, np.nan, 0], [2, np.nan, np.inf]])
    odd = labels[0]
    forest_plot(labels, *values, axis_label=odd, title=odd, ratios=ratios, ax=ax)
    ax.figure.savefig(io.BytesIO())

    assert [label.get_text() for label in ax.get_yticklabels()] == labels


def report(monkeypatch, enabled, times):
    monkeypatch.setattr(progress, "monotonic", iter([0, *times]).__next__)
    with progress.Progress(enabled) as bar:
        for time in times:
            bar.update(f"step {time}")


@pytest.mark.parametrize(
    ("enabled", "steps"), [(False, []), (None, ["3", "9"]), (True, ["0", "6"])]
)
def test_progress_in_a_log_is_sparse(monkeypatch, capsys, enabled, steps):
    report(monkeypatch, enabled, [0, 1, 3, 6, 9])
    out, err = capsys.readouterr()

    assert out == ""
    assert [line.split()[-1] for line in err.splitlines()] == steps


def test_progress_on_a_terminal_rewrites_one_line_and_clears_it(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    report(monkeypatch, True, [1, 2])

    assert capsys.readouterr().err == f"\r[1 s] step 1\r[2 s] step 2\r{' ' * 12}\r"


def test_results_load_no_heavy_library():
    code = (
        "import sys, missfit.inference.estimates;"
        "assert not {'matplotlib', 'rich', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
