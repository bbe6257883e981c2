"""Apply the column types and levels that a user declares when reading a file."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from missfit.errors import DataError

TYPES = ("numeric", "text", "categorical", "ordered")


def check_declared_columns(
    option: str, declared: Iterable[str], columns: Sequence[str]
) -> None:
    for name in declared:
        if name not in columns:
            close = get_close_matches(str(name), list(map(str, columns)), n=1)
            remedy = f"did you mean {close[0]!r}?" if close else "check its spelling."
            raise DataError(
                f"The {option} option names {name!r}, which is not a column of the "
                f"data; {remedy}"
            )


def apply_declarations(
    frame: pd.DataFrame,
    types: Mapping[str, str],
    levels: Mapping[str, Sequence[object]],
) -> None:
    """Convert the declared columns of `frame` in place."""
    check_declared_columns("types", types, list(frame.columns))
    check_declared_columns("levels", levels, list(frame.columns))
    for name in {**types, **levels}:
        kind = types.get(name, "ordered")
        if kind not in TYPES:
            raise DataError(
                f"{name!r} is declared {kind!r}, which is not a type; "
                f"use one of {', '.join(TYPES)}."
            )
        if kind in ("categorical", "ordered"):
            frame[name] = _categories(frame[name], levels.get(name), kind == "ordered")
        elif name in levels:
            raise DataError(
                f"{name!r} is declared {kind} and also given levels; drop one of them."
            )
        elif kind == "numeric":
            frame[name] = _numbers(frame[name])
        else:
            frame[name] = frame[name].astype(str).where(frame[name].notna())


def _numbers(column: pd.Series) -> pd.Series:
    if is_numeric_dtype(column):
        return column
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    _refuse(column, numbers.isna(), "is not a number; correct it, or drop the type")
    return numbers


def _categories(
    column: pd.Series, levels: Sequence[object] | None, ordered: bool
) -> pd.Categorical:
    if is_float_dtype(column):
        # Gaps made whole numbers floats, and a level should be 2, not 2.0.
        column = column.convert_dtypes()
    if levels is None:
        in_order = is_numeric_dtype(column) or getattr(column.dtype, "ordered", False)
        if ordered and not in_order:
            raise DataError(
                f"{column.name!r} is text, whose order cannot be guessed; "
                "list its levels, lowest first, in the levels option."
            )
        return pd.Categorical(column, ordered=ordered)

    keys = [_key(level) for level in levels]
    if isinstance(levels, str) or len(set(keys)) < len(keys):
        raise DataError(
            f"The levels of {column.name!r} are {levels!r}; give a list that names "
            "each level once."
        )
    position = {key: code for code, key in enumerate(keys)}
    # The reader may have merged Yes into yes; the declared spelling then wins.
    folded = [key.casefold() for key in keys]
    if len(set(folded)) == len(keys):
        position = {key: code for code, key in enumerate(folded)} | position
    codes, values = pd.factorize(column)
    found = [_key(value) for value in values]
    recode = [position.get(key, position.get(key.casefold(), -1)) for key in found]
    declared = pd.Series([*recode, -1]).to_numpy()[codes]
    _refuse(
        column,
        pd.Series(declared < 0, index=column.index),
        "is not among its declared levels; add it to them, or correct it",
    )
    dtype = pd.CategoricalDtype(list(levels), ordered=ordered)
    return pd.Categorical.from_codes(declared, dtype=dtype)


def _key(level: object) -> str:
    """One spelling for 2, 2.0 and "2", as a command line gives every level as text."""
    text = str(level)
    return text.removesuffix(".0") if text.removesuffix(".0").isdecimal() else text


def _refuse(column: pd.Series, lost: pd.Series, complaint: str) -> None:
    wrong = (lost & column.notna()).to_numpy()
    if wrong.any():
        row = int(wrong.argmax())
        raise DataError(
            f"In {column.name!r}, {str(column.iloc[row])!r} in row {row + 1} "
            f"{complaint}."
        )
