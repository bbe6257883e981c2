"""The names in a study's truth, and what a method's result gives for each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from missfit.analysis.repeated import numbers_of
from missfit.errors import ModelError
from missfit.inference.estimates import Estimates, critical_value
from missfit.model.expression import squeezed
from missfit.model.parameters import spellings
from missfit.numerics.arrays import Array, Index, Mask

FIGURES = ("estimate", "se", "low", "high")


class UnreadableError(ModelError):
    """A method gave something that is not a result, and would do so every time."""


@dataclass(frozen=True)
class Reading:
    figures: Array  # (terms, FIGURES)
    given: Mask  # the terms that the result has
    names: tuple[str, ...]  # all that it has, if it lacks a term


def read(result: Any, terms: tuple[str, ...], alpha: float) -> Reading:
    figures = np.full((len(terms), len(FIGURES)), np.nan)
    given, seen = np.zeros(len(terms), dtype=bool), list[str]()
    for names, own in _tables(result, terms, alpha):
        places = _places(names, terms)
        new = (places >= 0) & ~given
        figures[new], given = own[places[new]], given | new
        if given.all():
            return Reading(figures, given, ())
        seen += names
    return Reading(figures, given, tuple(seen))


def is_unmodelled(term: str, names: Collection[str], columns: Collection[str]) -> bool:
    """Whether this is a parameter of an equation that none of `names` belongs to.

    Data are drawn with equations for the gaps and the complete predictors, which an
    analysis seldom has. The `columns`, where known, tell those from misspellings.
    """
    modelled = {left for name in names if "~" in name for left in _equations(name)}
    others = [left for left in _equations(term) if left not in modelled]
    words = {word for left in others for word in re.split(r"[(),+]", left)}
    return bool(words & set(map(squeezed, columns)) if columns else words)


def _equations(name: str) -> list[str]:
    """The left sides that a joint name belongs to: y, for `y~x` and `sigma(y)`."""
    left, tilde, _ = squeezed(name).partition("@")[0].partition("~")
    if tilde:
        return [left.partition("[")[0]]
    inner = re.fullmatch(r"\w+\((.*)\)", left)
    return [x for x in inner[1].split(",") if not x.isdigit()] if inner else []


@lru_cache(256)
def _places(names: tuple[str, ...], terms: tuple[str, ...]) -> Index:
    """Of each term among the names, or -1."""
    known = {squeezed(name): k for k, name in enumerate(names)}
    exact = {name: k for k, name in enumerate(names)}
    loose = (next((known[s] for s in spellings(t) if s in known), -1) for t in terms)
    return np.array([exact.get(t, k) for t, k in zip(terms, loose, strict=True)])


def _tables(
    result: Any, terms: Sequence[str], alpha: float
) -> Iterator[tuple[tuple[str, ...], Array]]:
    """The result's names and figures; then, if still wanted, its joint ones."""
    if isinstance(result, Estimates):
        yield _of_estimates(result, alpha)
        if isinstance(joint := getattr(result, "joint", None), Estimates):
            yield _of_estimates(joint, alpha)
        return
    names, figures = _of_anything(result, alpha)
    model = getattr(result, "model", None)  # statsmodels keeps its names there
    columns = getattr(model, "exog_names", None) or ()
    if names[0] == "value[0]" and len(columns) == len(names):
        names = list(columns)
    yield tuple(terms if names == ["value"] and len(terms) == 1 else names), figures
    if isinstance(response := getattr(model, "endog_names", None), str):
        yield tuple(f"{response}~{name}" for name in names), figures


def _of_estimates(result: Estimates, alpha: float) -> tuple[tuple[str, ...], Array]:
    """Without pandas, which would add a tenth to the time of a small fit."""
    estimate, low, high = result._intervals(alpha)
    return result._names, np.array([estimate, result._errors(), low, high]).T


def _of_anything(result: Any, alpha: float) -> tuple[list[str], Array]:
    try:
        names, estimate = numbers_of(result)
    except ModelError as error:
        raise UnreadableError(str(error)) from None
    figures = np.full((len(names), len(FIGURES)), np.nan)
    figures[:, 0] = estimate
    if not hasattr(result, "params"):
        return names, figures
    if (errors := getattr(result, "bse", None)) is not None:
        figures[:, 1:2] = _aligned(errors, names, 1)
    if hasattr(result, "conf_int"):
        figures[:, 2:] = _aligned(result.conf_int(alpha), names, 2)
    else:
        margin = critical_value(alpha, np.inf) * figures[:, 1]
        figures[:, 2:] = np.array([estimate - margin, estimate + margin]).T
    return names, figures


def _aligned(given: Any, names: list[str], width: int) -> Array:
    """By label where the labels are those of the estimates, and else by position."""
    labels = getattr(given, "index", None)
    if isinstance(given, dict):
        labels, given = given, list(given.values())
    labels = [] if labels is None or callable(labels) else list(map(str, labels))
    try:
        values = np.array(given, dtype=float).reshape(len(names), width)
    except TypeError, ValueError:
        raise UnreadableError(
            "The result's bse must have one number for each of its params, and its "
            "conf_int(alpha) two."
        ) from None
    if labels != names and set(labels) == set(names):
        return values[[labels.index(name) for name in names]]
    return values
