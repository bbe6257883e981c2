"""Numbers and users' text, made fit to read."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable

_LAYOUT_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_MARKS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """Spell out the characters that would move the cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in _LAYOUT_CATEGORIES or c in _DIRECTION_MARKS
        else c
        for c in text
    )


def listed(names: Iterable[object], most: int = 8) -> str:
    """The first names, quoted, and a count of the rest."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def width(text: str) -> int:
    """The number of terminal columns that printable text takes."""
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if not unicodedata.combining(c)
    )


def number(value: float, error: float = 0.0) -> str:
    """Four significant digits, or more if needed to show two digits of `error`."""
    if math.isnan(value):
        return "n/a"
    if value == 0 or math.isinf(value):
        return f"{value + 0.0:g}"
    # Rounding comes first, so that 9.9999 is laid out as 10.00 is.
    magnitude = int(f"{value:.3e}".partition("e")[2])
    digits = 4
    if 0 < error < math.inf:
        digits = min(max(digits, magnitude - math.floor(math.log10(error)) + 2), 12)
    if -4 <= magnitude < max(7, digits):
        return f"{value:.{max(digits - 1 - magnitude, 0)}f}"
    return f"{value:.{digits - 1}e}"


def p_value(value: float) -> str:
    """Three decimals, as journals print them; blank where there is no test."""
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def p_statement(value: float) -> str:
    text = p_value(value) or "n/a"
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def interval_label(alpha: float) -> str:
    return f"{100 * (1 - alpha):.10g}% CI"


def percent(share: float) -> str:
    """One decimal, but never none or all when it is only nearly so."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{min(share, 0.999) if share < 1 else share:.1%}"
