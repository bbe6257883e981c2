"""How a command reports: warnings as sentences, and a summary or JSON."""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from missfit.cli.terminal import complain, show

NOT_CONVERGED = 1


@contextmanager
def plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for sentence in dict.fromkeys(str(warning.message) for warning in caught):
        complain(sentence)


def show_summary(summary: object, reader_notes: Sequence[str]) -> None:
    show(str(summary))
    if reader_notes:
        show("\n".join(["", "Reading the file", *(f"- {n}" for n in reader_notes)]))


def show_json(record: dict[str, Any]) -> None:
    print(json.dumps(_finite(record), indent=2, allow_nan=False))


def _finite(item: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(item, dict):
        return {str(key): _finite(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(_finite, item))
    return None if isinstance(item, float) and not math.isfinite(item) else item
