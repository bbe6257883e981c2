"""`describe`: what is missing, and with what."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from missfit.analysis.describe.gaps import read_gaps
from missfit.analysis.describe.result import Description
from missfit.numerics.parallel import numerical_work


def describe(
    data: Any,
    columns: Iterable[Any] | None = None,
    *,
    reasons: Mapping[str, str] | None = None,
    types: Mapping[Any, Any] | None = None,
    weights: Any = None,
) -> Description:
    """Count a table's gaps, and show how they lie.

    Any column can be described. What a model would refuse is in the result's `notes`.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow table.
    columns
        Those to describe. The default is all but the reasons and the frequencies.
    reasons
        Variable to the column of its reasons, if that is not `<variable>__reason`.
    types
        Column to kind, where the kind inferred is wrong, as in `mf.impute`.
    weights
        `mf.frequencies("count")`, if each row stands for several cases.
    """
    with numerical_work():
        return Description(read_gaps(data, columns, reasons, types, weights))
