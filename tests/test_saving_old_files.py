"""Files of every earlier format must open, whole.

Never rewrite those in tests/data/saved. For a new format, run this file as a script:
it adds a folder of the models that are new, with what each said before it was saved.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import missfit as mf
from missfit.data.archive import VERSION, read_archive, write_archive

SAVED = Path(__file__).parent / "data" / "saved"
WITH_ROWS = (
    "bounds",
    "not applicable",
    "survey",
    "raked",
    "cells, resampled",
    "causes",
    "correlated",
    "latent",
    "parts",
)


def numbers(fit, new, rows):
    found = {
        "joint": fit.joint.tidy().drop(columns="term"),
        "fmi": fit.fmi,
        "criteria": [fit.llf, fit.aic, fit.nobs, fit.converged],
        "predicted": fit.predict(new, interval="confidence"),
    }
    if rows:
        found |= {"mean": fit.mean().conf_int(), "margins": fit.margins().conf_int()}
    return {name: np.asarray(own, float).tolist() for name, own in found.items()}


def test_the_current_format_has_its_files():
    assert list((SAVED / f"v{VERSION}").glob("fit-*.missfit"))
    assert len(list(SAVED.glob("*/fit-*.missfit"))) > 25


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/fit-*.missfit")), ids=lambda path: path.stem
)
def test_an_old_fit_says_what_it_said_before_it_was_saved(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    fit, new = mf.load(path), pd.read_csv(path.parent / "new.csv")
    assert fit.joint.params.index.tolist() == expected.pop("names")
    assert fit.notes == expected.pop("notes")
    assert fit.params.index[0] in str(fit.summary())
    for name, found in numbers(fit, new, "mean" in expected).items():
        # A later release may lay its nodes otherwise.
        np.testing.assert_allclose(found, expected[name], 1e-6, 1e-9, err_msg=name)


def tables():
    from test_saving_archive import CELLS, COLUMNS, INDEXES

    frame = pd.DataFrame(COLUMNS).set_axis(INDEXES[4]).drop(columns="text")
    return {"types": frame, "cells": pd.DataFrame({"mixed": CELLS}, dtype=object)}


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/tables.missfit")))
def test_old_tables_come_back(path):
    found, expected = read_archive(path).tables, tables()
    labels = {"check_index_type": False}  # whose default differs between pandas 2 and 3
    pd.testing.assert_frame_equal(found["types"], expected["types"], **labels)
    assert list(map(repr, found["cells"]["mixed"])) == list(
        map(repr, expected["cells"]["mixed"])
    )


if __name__ == "__main__":
    from test_saving import MODELS, fitted, new_rows

    folder = SAVED / f"v{VERSION}"
    folder.mkdir()
    new_rows().to_csv(folder / "new.csv", index=False)
    write_archive(folder / "tables.missfit", "tables", {}, tables())
    said = {}
    for name in MODELS:
        stem = "fit-" + name.replace(",", "").replace(" ", "-")
        if any(SAVED.glob(f"*/{stem}.missfit")):
            continue
        fit, rows = fitted(name), name in WITH_ROWS
        fit.save(folder / f"{stem}.missfit", data=rows)
        said[stem] = numbers(fit, pd.read_csv(folder / "new.csv"), rows)
        said[stem] |= {"names": fit.joint.params.index.tolist(), "notes": fit.notes}
    (folder / "expected.json").write_text(json.dumps(said))
