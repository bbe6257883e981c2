"""A titled table with facts above and notes below, as plain text and as HTML."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from missfit.display.text import printable, width

LINE_WIDTH = 88
_GAP = "  "
_BEFORE_POINT = re.compile(r"[-<]?\d+")


@dataclass(frozen=True, repr=False)
class Summary:
    """`columns` maps headings to formatted cells; the first column labels the rows."""

    title: str
    columns: Mapping[str, Sequence[str]]
    facts: Sequence[tuple[str, str]] = ()
    sections: Sequence[tuple[str, Sequence[str]]] = ()
    warning: str | None = None

    def __repr__(self) -> str:
        label_width = max((width(printable(k)) for k, _ in self.facts), default=0)
        facts = [
            line
            for label, value in self.facts
            for line in _wrap(value, _pad(printable(label), label_width) + _GAP)
        ]
        blocks = [
            _wrap(self.warning, "WARNING: ") if self.warning else [],
            _wrap(self.title) if self.title else [],
            facts,
            self._text_table(),
        ]
        for heading, items in self.sections:
            if items:
                lines = [line for item in items for line in _wrap(item, "  - ")]
                blocks.append([printable(heading), *lines])
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _repr_html_(self) -> str:
        parts = []
        if self.warning:
            style = "border-left:4px solid #d55e00;padding-left:0.6em"
            text = _escape(self.warning)
            parts.append(f'<p style="{style}"><strong>Warning: {text}</strong></p>')
        if self.title:
            parts.append(f"<p><strong>{_escape(self.title)}</strong></p>")
        if self.facts:
            facts = "".join(_html_row(fact, "td", "left") for fact in self.facts)
            parts.append(f"<table>{facts}</table>")
        head = _html_row(list(self.columns), "th", "right")
        rows = zip(*self.columns.values(), strict=True)
        body = "".join(_html_row(row, "td", "right") for row in rows)
        parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
        for heading, items in self.sections:
            if items:
                bullets = "".join(f"<li>{_escape(item)}</li>" for item in items)
                parts.append(f"<p><strong>{_escape(heading)}</strong></p>")
                parts.append(f"<ul>{bullets}</ul>")
        # The classes stop notebooks from reading $x$ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _text_table(self) -> list[str]:
        if not self.columns:
            return []
        (corner, names), *rest = self.columns.items()
        labels = [printable(label) for label in (corner, *names)]
        columns = [_aligned(heading, cells) for heading, cells in rest]
        cells = ["".join(_GAP + c[k] for c in columns) for k in range(len(labels))]
        room = max(LINE_WIDTH - width(cells[0]), 12)
        label_width = min(max(map(width, labels)), room)
        lines = []
        for label, row in zip(labels, cells, strict=True):
            if width(label) > label_width:
                # A long name gets its own line: cutting it could make two alike.
                lines.append(label)
                label = ""
            lines.append((_pad(label, label_width) + row).rstrip())
        rule = "-" * (label_width + width(cells[0]))
        return [lines[0], rule, *lines[1:], rule]


def _aligned(heading: str, cells: Sequence[str]) -> list[str]:
    """A heading and its cells at one width, with the decimal points in line."""
    cells = [printable(cell) for cell in cells]
    tails = [
        len(cell) - whole.end() if (whole := _BEFORE_POINT.match(cell)) else None
        for cell in cells
    ]
    longest = max((tail or 0 for tail in tails), default=0)
    column = [printable(heading)] + [
        cell if tail is None else cell + " " * (longest - tail)
        for cell, tail in zip(cells, tails, strict=True)
    ]
    size = max(map(width, column))
    return [" " * (size - width(cell)) + cell for cell in column]


def _pad(text: str, size: int) -> str:
    return text + " " * (size - width(text))


def _wrap(text: str, prefix: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        LINE_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * width(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    ) or [prefix.rstrip()]


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _html_row(cells: Sequence[str], tag: str, align: str) -> str:
    label, *rest = map(_escape, cells)
    values = "".join(f'<{tag} style="text-align:{align}">{c}</{tag}>' for c in rest)
    return f'<tr><th style="text-align:left">{label}</th>{values}</tr>'
