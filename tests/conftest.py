from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from missfit.cli import main
from missfit.numerics.parallel import numerical_work

matplotlib.use("Agg")


def make_table(rows=300, seed=0):
    """One column of every kind, related to each other, with no gaps."""
    rng = np.random.default_rng(seed)
    z, e, f = rng.standard_normal((3, rows))
    b = 1.0 * (rng.random(rows) < expit(0.5 * z))
    g = (np.outer(z, [0, 0.4, -0.4]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    x = 0.4 * z + 0.4 * b + e
    w = 0.4 * x + 0.3 * (g == 1) + f
    eta = 0.2 + 0.5 * x - 0.3 * w + 0.3 * z + 0.3 * b
    mean, tries = expit(eta), rng.integers(1, 7, rows)
    return pd.DataFrame(
        {
            "z": z,
            "x": x,
            "w": w,
            "b": b,
            "g": np.array(list("abc"))[g],
            "skewed": np.exp(0.3 * x + 0.6 * rng.standard_normal(rows)),
            "y": eta + rng.standard_normal(rows),
            "heavy": eta + rng.standard_t(4, rows),
            "event": 1.0 * (rng.random(rows) < mean),
            "count": 1.0 * rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, rows)),
            "positive": rng.gamma(3, np.exp(eta) / 3),
            "share": rng.beta(8 * mean, 8 * (1 - mean)),
            "grade": 1.0 * np.digitize(eta + rng.logistic(size=rows), [-1, 0.3, 1.5]),
            "tries": tries,
            "wins": 1.0 * rng.binomial(tries, mean),
        }
    )


def with_gaps(table, *names, share=0.2, seed=1):
    rng = np.random.default_rng(seed)
    gaps = {name: rng.random(len(table)) < share for name in names}
    return table.assign(**{name: table[name].mask(gap) for name, gap in gaps.items()})


def hidden_by_value(table, name, slope=1.0, seed=2, of=None):
    value = table[name] if of is None else of
    chance = expit(-1 + slope * (value - value.mean()) / value.std())
    return table.assign(
        **{
            name: table[name].mask(
                np.random.default_rng(seed).random(len(table)) < chance
            )
        }
    )


def trial(size=400):
    table = make_table(size)
    rng = np.random.default_rng(4)
    lost = rng.random(size) < expit(table["x"] - 1)
    why = np.where(lost, rng.choice(["moved", "refused"], size), None)
    arm = np.where(table["b"] == 1, "drug", "placebo")
    return table.assign(
        y=table["y"].mask(lost), event=table["event"].mask(lost), y__reason=why, arm=arm
    )


@pytest.fixture
def table():
    return make_table()


@pytest.fixture
def gappy():
    return with_gaps(make_table(), "x", "w", "b", "g", "y", "event")


@pytest.fixture
def kernels():
    """The settings under which the public verbs call the numerical layers."""
    with numerical_work():
        yield


@pytest.fixture
def run(capsys):
    def run_main(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_main
