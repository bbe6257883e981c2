"""What a study's replicates have given so far, and the checks that stop it early."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from missfit.analysis.study.replicate import Experiment, Outcome
from missfit.analysis.study.terms import FIGURES, is_unmodelled
from missfit.display.text import listed
from missfit.errors import ModelError, NotIdentifiedError
from missfit.model.expression import suggestion

SAME_ERRORS = 20  # in a row from the start, which is no longer bad luck
NAMES_AFTER = 5  # results of each method, since one sample may lack a level


class Record:
    """Arrays are (replicates, methods, ...), of which the first `count` are filled."""

    def __init__(self, experiment: Experiment, replicates: int) -> None:
        self.methods, self.terms = list(experiment.methods), list(experiment.terms)
        shape = replicates, len(self.methods), len(self.terms)
        self.figures = np.full((*shape, len(FIGURES)), np.nan)
        self.given = np.zeros(shape, dtype=bool)
        self.seconds = np.zeros(shape[:2])
        self.kept = np.full(shape[:2], None, dtype=object)
        self.failures: dict[tuple[int, int], tuple[str, str]] = {}
        self.warnings = Counter[tuple[str, str]]()  # by source and text
        self.count = 0
        self._answers = [0] * len(self.methods)
        self._names: list[dict[str, None]] = [{} for _ in self.methods]
        self._columns: Sequence[str] = ()
        self._patient, self._checked = experiment.errors != "auto", False

    def add(self, outcome: Outcome) -> None:
        k, self._columns = self.count, self._columns or outcome.columns
        for text in outcome.warnings:
            self.warnings["generate", text] += 1
        for j, attempt in enumerate(outcome.attempts):
            self.seconds[k, j], self.kept[k, j] = attempt.seconds, attempt.kept
            for text in attempt.warnings:
                self.warnings[self.methods[j], text] += 1
            if attempt.failure:
                self.failures[k, j] = attempt.failure
            if reading := attempt.reading:
                self.figures[k, j], self.given[k, j] = reading.figures, reading.given
                self._answers[j] += 1
                if not self._checked:
                    self._names[j] |= dict.fromkeys(reading.names)
        self.count += 1
        if self.count == SAME_ERRORS and not self._patient:
            self._check_errors()
        least = 1 if self.count == len(self.given) else NAMES_AFTER
        if not self._checked and min(self._answers) >= least:
            self._checked = True
            self._check_names()

    def _check_errors(self) -> None:
        """A method that the design cannot identify is a finding, and no mistake."""
        for j in (j for j, count in enumerate(self._answers) if not count):
            (kind, reason), *others = {self.failures[k, j] for k in range(self.count)}
            if not others and kind != NotIdentifiedError.__name__:
                raise ModelError(
                    f"Method {self.methods[j]!r} raised the same {kind} in each of the "
                    f"first {self.count} replicates: {reason.rstrip('.')}. Pass "
                    "errors='raise' to see where, or errors='count' to go on."
                )

    def _check_names(self) -> None:
        has = np.asarray(self.given[: self.count].any(axis=0))
        names = [name for own in self._names for name in own]
        for term, found in zip(self.terms, has.T, strict=True):
            if not (found.any() or is_unmodelled(term, names, self._columns)):
                raise ModelError(
                    f"No method estimates {term!r}, so correct it in truth or leave it "
                    f"out.{suggestion(term, dict.fromkeys(names))}"
                )
        for method, own, found in zip(self.methods, self._names, has, strict=True):
            if not found.any():
                raise ModelError(
                    f"Method {method!r} estimates nothing that is in truth. It gives "
                    f"{listed(own)}: add one of those, or rename what it returns."
                )
