"""A family in a saved file: its name, its options, and what it learnt from data."""

from __future__ import annotations

from typing import Any

import numpy as np

from missfit import families
from missfit.errors import ModelError
from missfit.families.base import Family
from missfit.families.causes import Causes
from missfit.families.scores import ScoreMap

_LEVELS = ("levels", "codes")
_BOUNDED = ("link", "bounds", "boundary", "resolution", "original")
# Written only when set, since most models have no use for them.
_OPTIONAL = ("resolution", "original", "masses")
_LEARNT = ("codes", "original")
# The names in this table are part of the file format.
_FAMILIES: dict[str, tuple[type[Family], tuple[str, ...]]] = {
    "normal": (families.Normal, ("weights",)),
    "lognormal": (families.Lognormal, ()),
    "gamma": (families.Gamma, ()),
    "student_t": (families.StudentT, ("df",)),
    "beta": (families.Beta, (*_BOUNDED, "masses")),
    "dirichlet": (families.Dirichlet, (*_BOUNDED, "parts")),
    "poisson": (families.Poisson, ()),
    "negbin": (families.NegativeBinomial, ()),
    "binomial": (families.Binomial, ("link", "trials", *_LEVELS)),
    "multinomial": (families.Multinomial, _LEVELS),
    "ordinal": (families.Ordinal, ("link", *_LEVELS)),
    "flexible": (families.Flexible, ("skew", "discrete", "values")),
    "causes": (Causes, ("causes", "links", "competing")),
}
_MAP = ("scores", "values", "knots", "breaks", "atoms", "lower", "upper")


def family_record(family: Family) -> dict[str, Any]:
    kind, options = _FAMILIES.get(getattr(family, "name", ""), (None, ()))
    if type(family) is not kind:
        raise ModelError(
            f"The family {type(family).__name__} is not one of missfit's, and a saved "
            "file holds no code. Refit with a family from mf.families."
        )
    record = {"name": family.name}
    record |= {option: _plain(getattr(family, option)) for option in options}
    record = {k: x for k, x in record.items() if x is not None or k not in _OPTIONAL}
    if isinstance(family, families.Flexible) and family.learnt is not None:
        return record | {"values": None, "map": map_record(family.learnt)}
    return record


def family_from(record: dict[str, Any]) -> Family:
    given = family_options(record["name"], record)
    if "map" in record:
        given["learnt"] = map_from(record["map"])
    return _FAMILIES[record["name"]][0](**given)


def family_options(name: str, record: dict[str, Any]) -> dict[str, Any]:
    """Those in the record, as the family's class takes them."""
    given = {key: record[key] for key in _FAMILIES[name][1] if key in record}
    return {k: tuple(x) if isinstance(x, list) else x for k, x in given.items()}


def stated_options(name: str) -> list[str]:
    """The options of a family that a user may set."""
    return [option for option in _FAMILIES[name][1] if option not in _LEARNT]


def map_record(shape: ScoreMap) -> dict[str, list[float]]:
    return {name: getattr(shape, name).tolist() for name in _MAP}


def map_from(record: dict[str, list[float]]) -> ScoreMap:
    return ScoreMap(**{name: np.array(record[name], dtype=float) for name in _MAP})


def _plain(option: Any) -> Any:
    is_list = np.iterable(option) and not isinstance(option, str)
    return list(option) if is_list else option
