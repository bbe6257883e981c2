"""`read_model`: a model from a TOML file."""

from __future__ import annotations

from missfit.analysis.model_file.contents import Location, ModelFile
from missfit.model.spec import Model


def read_model(path: Location) -> Model:
    """The `Model` that a TOML file states. Reading it runs no code.

    Its keys are `equations` and the keywords of `Model`. Those for planning are left
    to `plan`, which takes the same path.
    """
    file = ModelFile(path)
    file.check_for_fitting()
    return Model(file.equations, **file.options)
