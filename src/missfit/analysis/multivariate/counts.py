"""Spots a table of counts, which would otherwise be fitted as one case a row."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from missfit.analysis.multivariate.request import Request
from missfit.analysis.sampling import Frequencies
from missfit.data.identifiers import has_identifying_name, is_whole
from missfit.data.table import Table
from missfit.errors import DataError
from missfit.likelihood.multivariate.candidates import distinct_rows

_NAMES = re.compile(r"counts?|freq(uency)?|n", re.IGNORECASE)


def check_not_counts(request: Request, names: Sequence[str], chosen: bool) -> None:
    """`names` are the model's columns, and `chosen` whether the user named them."""
    table, weights = request.table, request.keywords.get("weights")
    if isinstance(weights, Frequencies):
        return
    if not chosen:
        check_names_no_counts(request, names)
    suspects = [name for name in table.names if not (chosen and name in names)]
    if weights is not None:
        suspects = [n for n in suspects if isinstance(weights, str) and n == weights]
    for name in suspects:
        others = [other for other in names if other != name]
        if _may_count(table, name) and _lists_cells(table, others, name):
            raise _counts_error(name, name in names)


def check_names_no_counts(request: Request, names: Sequence[str]) -> None:
    """Of columns that are in the model only by default."""
    for name in names if request.keywords.get("weights") is None else ():
        if _NAMES.fullmatch(name) and _may_count(request.table, name):
            raise _counts_error(name, modelled=True)


def _counts_error(name: str, modelled: bool) -> DataError:
    remedy = "name the variables in columns=" if modelled else "drop it"
    return DataError(
        f"{name!r} looks like a column of frequencies. If it is, give "
        f"weights=mf.frequencies({name!r}); if not, {remedy}."
    )


def _may_count(table: Table, name: str) -> bool:
    series = table.series(name)
    if series.dtype.kind not in "iuf" or has_identifying_name(name):
        return False
    values = series.to_numpy(float, na_value=np.nan)
    return bool(values.min() >= 0 and values.max() > 2 and is_whole(values))


def _lists_cells(table: Table, names: Sequence[str], counts: str) -> bool:
    """Whether no two rows agree, and they fill half the cells or `counts` says so."""
    columns = [table.column(name, categorical=True) for name in names]
    if not columns or any(not own.has_at_most(100) for own in columns):
        return False
    sizes = [len(own.distinct) for own in columns]
    least = 0 if _NAMES.fullmatch(counts) else math.prod(sizes) / 2
    if not least <= table.rows <= math.prod(size + 1 for size in sizes):
        return False
    codes = np.array([own.distinct.searchsorted(own.values) for own in columns])
    return len(distinct_rows(codes, [size + 1 for size in sizes])[0]) == table.rows
