"""Parse option values of the form NAME=VALUE."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from missfit.analysis.model_file.names import split_at
from missfit.errors import ModelError


def split_names(text: str) -> list[str]:
    return split_at("=", text)


def pair(option: str, text: str, example: str, named: bool = True) -> tuple[str, str]:
    """One NAME=VALUE. Unless it must be `named`, the name may be empty."""
    name, *rest = split_names(text)
    if not rest or (named and not name):
        raise ModelError(
            f"{option} was given {text!r}; write it as in {option} {example}."
        )
    return name, text[text.index(name) + len(name) :].partition("=")[2].strip()


def mapping(option: str, values: Iterable[str], example: str) -> dict[str, str]:
    """The repeated values of an option, each NAME=VALUE, as a mapping."""
    result: dict[str, str] = {}
    for text in values:
        name, value = pair(option, text, example)
        if name in result:
            raise ModelError(f"{option} names {name!r} twice; give it once.")
        result[name] = value
    return result


def lists(option: str, values: Iterable[str], example: str) -> dict[str, list[str]]:
    """The repeated values of an option, each NAME=A,B,C, as a mapping to lists."""
    return {
        name: items(text) for name, text in mapping(option, values, example).items()
    }


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def number_or_text(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return text or None


def bounds(values: Iterable[str]) -> dict[str, tuple[float | str | None, ...]]:
    found = lists("--bounds", values, "x=0,x_limit")
    return {name: tuple(map(number_or_text, ends)) for name, ends in found.items()}


def grids(option: str, values: Sequence[str]) -> Any:
    """One grid, or a mapping from NAME=GRID, each as A,B,C, FROM:TO:COUNT or auto."""

    def grid(text: str) -> list[float] | str:
        try:
            if ":" not in text:
                return text if text == "auto" else list(map(float, items(text)))
            first, last, count = map(float, text.split(":"))
            if not (count % 1 == 0 and 2 <= count <= 1e5):
                raise ValueError
        except ValueError:
            raise ModelError(
                f"{option} was given {text!r}; list numbers, as in {option}=-2,-1,0, "
                f"or give FROM:TO:COUNT, as in {option}=-2:2:21."
            ) from None
        steps = range(int(count))
        return [(first * (count - 1 - k) + last * k) / (count - 1) for k in steps]

    if len(values) == 1 and len(split_names(values[0])) == 1:
        return grid(values[0])
    named = mapping(option, values, "treated=-2:2:21")
    return {name: grid(text) for name, text in named.items()} or None


def families(values: Sequence[str], first_formula: str) -> str | dict[str, str] | None:
    """A bare name is the first equation's family; others name their equation."""
    if not values:
        return None
    if len(values) == 1 and len(split_names(values[0])) == 1:
        return values[0]
    response = first_formula.partition("~")[0].strip().strip("`")
    named = (
        text if len(split_names(text)) > 1 else f"{response}={text}" for text in values
    )
    return mapping("--family", named, "y=poisson")


def numbers(option: str, values: Iterable[str]) -> dict[str, float]:
    result = {}
    for name, text in mapping(option, values, '"y~x=0.5"').items():
        try:
            result[name] = float(text)
        except ValueError:
            result[name] = math.nan
        if not math.isfinite(result[name]):
            raise ModelError(f"{option} sets {name!r} to {text!r}; give a number.")
    return result


def equal_groups(values: Iterable[str]) -> list[list[str]]:
    groups = []
    for text in values:
        names = split_names(text)
        if len(names) < 2 or not all(names):
            raise ModelError(
                f"--equal was given {text!r}; join two or more parameter names, "
                'as in --equal "y~x=y~z".'
            )
        groups.append(names)
    return groups
