"""A line on standard error that shows a long job is alive."""

from __future__ import annotations

import math
import shutil
import sys
from time import monotonic
from typing import Self

from missfit.display.text import printable, width

QUIET_SECONDS = 2.0
TERMINAL_INTERVAL = 0.1
LOG_INTERVAL = 5.0


class Progress:
    """Reports from the start (True), never (False) or once a job is slow (None)."""

    def __init__(self, enabled: bool | None = None) -> None:
        self._start = monotonic()
        delay = QUIET_SECONDS if enabled is None else 0.0 if enabled else math.inf
        self._due = self._start + delay
        self._shown = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._shown:
            self._write("\r" + " " * self._shown + "\r")
            self._shown = 0

    def update(self, message: str) -> None:
        now = monotonic()
        if now < self._due or sys.stderr is None or sys.stderr.closed:
            return
        line = f"[{now - self._start:.0f} s] {printable(message)}"
        if sys.stderr.isatty():
            self._due = now + TERMINAL_INTERVAL
            # A line that wraps cannot be rewritten.
            room = max(shutil.get_terminal_size().columns - 1, 1)
            while width(line := line[:room]) > room:
                line = line[:-1]
            self._write("\r" + line + " " * (self._shown - width(line)))
            self._shown = width(line)
        else:
            self._due = now + LOG_INTERVAL
            self._write(line + "\n")

    def _write(self, text: str) -> None:
        try:
            print(text, end="", file=sys.stderr, flush=True)
        except OSError, ValueError:
            # A closed pipe must not cost the user the fit.
            self._due = math.inf
