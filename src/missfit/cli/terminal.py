"""Print text that may hold users' names and values, without obeying it."""

import re
import sys

# Control characters but the line feed, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: str) -> None:
    """Write a result to standard output."""
    print(_escape(text))


def complain(sentence: str) -> None:
    """Write one line to standard error."""
    line = " ".join(sentence.strip().split("\n"))
    print(f"missfit: {_escape(line)}", file=sys.stderr)


def _escape(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)
