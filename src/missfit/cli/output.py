"""How a command reports: warnings as sentences, and a summary or JSON."""

import json
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path
from typing import Any

from missfit.cli.terminal import complain, show
from missfit.errors import DataError

NOT_CONVERGED = 1
PICTURES = (".png", ".pdf", ".svg")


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


def fit_record(result: Any) -> dict[str, Any]:
    return {
        "params": result.params.to_dict(),
        "bse": result.bse.to_dict(),
        **({"llf": float(result.llf)} if hasattr(result, "llf") else {}),
        "nobs": int(result.nobs),
        "converged": bool(result.converged),
        "notes": list(result.notes),
    }


def check_target(path: str | None, source: str, suffixes: Sequence[str]) -> None:
    """Before any work is done: a file that can be written, and is not the input."""
    if path is None:
        return
    target, given = Path(expanduser(path)), Path(expanduser(source))
    if target.exists() and given.exists() and target.samefile(given):
        raise DataError(
            f"{path!r} is the input file, which is never written over. Give another "
            "name."
        )
    if target.suffix.lower() not in suffixes:
        raise DataError(
            f"{path!r} is no kind of file that can be written. End it in "
            f"{', '.join(suffixes)}."
        )
    if not target.parent.is_dir():
        raise DataError(f"The folder of {path!r} does not exist. Create it first.")


def save_picture(draw: Callable[[], Any], path: str) -> None:
    import matplotlib

    from missfit.data.archive import atomic

    matplotlib.use("Agg")
    figure = draw().figure
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=150)


def show_json(record: dict[str, Any]) -> None:
    print(json.dumps(_finite(record), indent=2, allow_nan=False))


def _finite(item: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(item, dict):
        return {str(key): _finite(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(_finite, item))
    return None if isinstance(item, float) and not math.isfinite(item) else item
