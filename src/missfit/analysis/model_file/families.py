"""A family in a model file: its name, or a table of its name and options."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from missfit.analysis.model_file.keys import FAMILY, check_table, is_text
from missfit.errors import ModelError
from missfit.families import Family, as_family
from missfit.families.stored import family_options, stated_options


def read_family(where: str, given: Any) -> Family:
    if is_text(given):
        return as_family(given)
    check_table(where, given, FAMILY, ["name"])
    name, link = given["name"], given.get("link")
    if link is not None and {":", "("} & set(name):
        raise ModelError(
            f"{where} has a link, so its name must stand alone, as in "
            'name = "binomial".'
        )
    family = as_family(name if link is None else f"{name}:{link}")
    options = {key: x for key, x in given.items() if key not in ("name", "link")}
    own = stated_options(family.name)
    for key in (key for key in options if key not in own):
        choices = f"; it takes {', '.join(own)}" if own else ""
        raise ModelError(
            f"{where} gives {key!r}, which is no option of the {family.name} family"
            f"{choices}. Remove it."
        )
    return replace(family, **family_options(family.name, options))
