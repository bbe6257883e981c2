"""`read_model`, and what `plan` makes of the same file."""

from __future__ import annotations

from typing import Any

from missfit.analysis.model_file.contents import Location, ModelFile
from missfit.analysis.model_file.plans import keywords_of, planning
from missfit.model.spec import Model


def read_model(path: Location) -> Model:
    """The `Model` that a TOML file states. Reading it runs no code.

    Its keys are `equations` and the keywords of `Model`. Those for planning are left
    to `plan`, which takes the same path.
    """
    file = ModelFile(path)
    file.check_for_fitting()
    return Model(file.equations, **file.options)


def plan_keywords(path: Location) -> dict[str, Any]:
    """`model`, a `Model` or a pilot's `Fit`, and the file's keywords of `plan`."""
    file = ModelFile(path)
    if "pilot" not in file.document:
        file.check_has_equations()
    return keywords_of(file.equations, file.options, planning(file))
