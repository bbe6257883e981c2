"""`Study`: the result of `mf.study`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from missfit.analysis.study.measures import MEASURES, performance
from missfit.analysis.study.record import Record
from missfit.analysis.study.terms import FIGURES
from missfit.display.performance import performance_plot, with_error
from missfit.display.summary import Summary
from missfit.display.text import interval_label, listed
from missfit.errors import ModelError
from missfit.inference.resampling import MOST_FAILED
from missfit.model.spec import check_choice, read_names
from missfit.numerics.arrays import Mask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = {
    "bias": "Bias",
    "sd": "SD",
    "mean_se": "Mean SE",
    "rms_se": "RMS SE",
    "coverage": "Coverage, %",
    "mse": "MSE",
    "power": "Power, %",
}
_SHARES = ("coverage", "power")
_SHOWN = 3  # causes of failure, and warnings, for each method


class Study:
    """The performance of each method, and every estimate and failure behind it.

    Attributes
    ----------
    replicates, seed, alpha
        How many were run; the seed, even if none was given; one less the level.
    """

    def __init__(
        self,
        record: Record,
        truth: Mapping[str, float],
        values: Sequence[Any],
        alpha: float,
        seed: int,
    ) -> None:
        self.replicates, self.seed, self.alpha = record.count, seed, alpha
        self._record, self._truth, self._planned = record, truth, len(values)
        self._methods, self._terms = pd.Index(record.methods), pd.Index(record.terms)
        whole = all(isinstance(x, int) and abs(x) < 2**63 for x in values)
        self._seeds = np.fromiter(values, np.int64 if whole else object, record.count)
        self._figures = figures = record.figures[: record.count]
        self._given = record.given[: record.count]
        has = np.asarray(self._given.any(axis=0))
        # A method that never answered is shown, as having failed for every name.
        self._rows: Mask = has | ~has.any(axis=1, keepdims=True)
        sound = np.isfinite(figures)
        sound[..., 2:] = ~np.isnan(figures[..., 2:])  # a limit may be infinite
        wanted = (~np.isnan(figures)).any(axis=0)
        wanted[..., 0] = True
        self._used: Mask = np.asarray((sound | ~wanted).all(axis=3))
        for k, j in record.failures:
            self._used[k : k + 1, j] = False  # an interrupt may leave k uncounted

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each method and term, from the replicates that were `used`."""
        rows = {}
        for j, t in zip(*self._rows.nonzero(), strict=True):
            truth, used = self._truth[self._terms[t]], self._used[:, j, t]
            rows[self._methods[j], self._terms[t]] = {
                "truth": truth,
                **performance(self._figures[used, j, t], truth),
                "used": int(used.sum()),
                "failed": int((~used).sum()),
            }
        # Levels in the order given keep the index sorted, as lookups need.
        index = pd.MultiIndex(
            [self._record.methods, self._record.terms],
            [own.tolist() for own in self._rows.nonzero()],
            names=["method", "term"],
        )
        return pd.DataFrame(list(rows.values()), index)

    @cached_property
    def attempts(self) -> pd.DataFrame:
        """As `estimates`, with those that failed too, and a column `used`."""
        k, j, t = np.broadcast_to(self._rows, self._used.shape).nonzero()
        figures = dict(zip(FIGURES, self._figures[k, j, t].T, strict=True))
        return self._frame(
            k, j, term=self._terms[t], **figures, used=self._used[k, j, t]
        )

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each replicate, method and term that is used in `table`."""
        used = self.attempts[self.attempts["used"]]
        return used.drop(columns="used").reset_index(drop=True)

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each replicate in which a method failed, for any of its terms.

        `kind` is the type of an exception, "not converged", "not finite" or "absent".
        """
        k, j = np.nonzero((self._rows & ~self._used).any(axis=2))
        found = list(map(self._failure, k.tolist(), j.tolist(), strict=True))
        kinds, reasons = ([own[part] for own in found] for part in (0, 1))
        return self._frame(k, j, kind=kinds, reason=reasons)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each replicate and method: its seconds, and what was `kept`."""
        k, j = np.indices(self._used.shape[:2]).reshape(2, -1)
        record = self._record
        return self._frame(
            k, j, seconds=record.seconds[k, j], kept=record.kept[k, j]
        ).infer_objects()

    @property
    def seconds(self) -> pd.Series[float]:
        """Each method's mean time on one data set."""
        means = self._record.seconds[: self.replicates].mean(axis=0)
        return pd.Series(means, self._methods.rename("method"), name="seconds")

    @property
    def warnings(self) -> pd.DataFrame:
        """Each warning from a method or `generate`, and the replicates that gave it."""
        rows = [(*key, count) for key, count in self._record.warnings.most_common()]
        return pd.DataFrame(rows, columns=["method", "warning", "count"])

    @cached_property
    def notes(self) -> list[str]:
        """Everything that was decided for the user."""
        return list(self._notes())

    def summary(
        self,
        measures: str | Iterable[str] = ("bias", "sd", "mean_se", "coverage"),
    ) -> Summary:
        """Some `measures` from `table` and the notes, for a terminal or a notebook."""
        table, several = self.table, len(self._methods) > 1
        columns = {
            "": [
                f"{term}: {method}" if several else term for method, term in table.index
            ],
            "Truth": [f"{x:.4g}".replace("nan", "n/a") for x in table["truth"]],
        }
        for name in _read_measures(measures):
            columns[_HEADINGS[name]] = list(
                map(with_error, *self._measure(name), strict=True)
            )
        if table["failed"].any():
            columns["Failed"] = [f"{count:,}" for count in table["failed"]]
        # A term's methods are read side by side.
        order = np.argsort(self._rows.nonzero()[1], kind="stable")
        times = (f"{name} {x:.2g}" for name, x in self.seconds.items())
        facts = [
            ("Replicates", f"{self.replicates:,}, from seed {self.seed}"),
            ("Intervals", interval_label(self.alpha).removesuffix(" CI")),
            ("Seconds each", ", ".join(times)),
        ]
        failures = self.failures.assign(
            text=[f"{row.kind}: {row.reason}" for row in self.failures.itertuples()],
            count=1,
        )
        return Summary(
            "Simulation study, with Monte Carlo errors in brackets",
            {heading: [own[k] for k in order] for heading, own in columns.items()},
            facts,
            [
                ("Failures", _commonest(failures, "text")),
                ("Warnings", _commonest(self.warnings, "warning")),
                ("Notes", self.notes),
            ],
            self._warning(),
        )

    def plot(
        self, measures: str | Iterable[str] = ("bias", "sd", "coverage")
    ) -> Figure:
        """A panel for each term and measure, with 95% Monte Carlo intervals."""
        names, shown = _read_measures(measures), np.flatnonzero(self._rows.any(axis=0))
        found = np.full((*self._rows.shape, len(names), 2), np.nan)
        found[self._rows] = np.array(list(map(self._measure, names))).transpose(2, 0, 1)
        ideal = {"bias": 0, "coverage": 100 * (1 - self.alpha)}
        return performance_plot(
            list(self._methods),
            list(self._terms[shown]),
            {_HEADINGS[name]: ideal.get(name) for name in names},
            found[:, shown],
            self._warning(),
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _measure(self, name: str) -> Any:
        """Two rows, as shown: the values and their Monte Carlo errors."""
        own = self.table[[name, f"{name}_mcse"]].to_numpy().T
        return own * (100 if name in _SHARES else 1)

    def _frame(self, k: Any, j: Any, **columns: Any) -> pd.DataFrame:
        first = {"replicate": k, "seed": self._seeds[k], "method": self._methods[j]}
        return pd.DataFrame(first | columns)

    def _failure(self, k: int, j: int) -> tuple[str, str]:
        if (k, j) in self._record.failures:
            return self._record.failures[k, j]
        if (absent := self._rows[j] & ~self._given[k, j]).any():
            return "absent", f"The result had no {listed(self._terms[absent])}."
        names = listed(self._terms[self._rows[j] & ~self._used[k, j]])
        return "not finite", f"The estimate, error or interval of {names}."

    def _warning(self) -> str | None:
        counts = (self._rows & ~self._used).any(axis=2).sum(axis=0)
        many = [
            f"{method!r} in {count:,}"
            for method, count in zip(self._methods, counts, strict=True)
            if count > MOST_FAILED * self.replicates
        ]
        if not many:
            return None
        return (
            f"Methods failed often: {', '.join(many)} of {self.replicates:,} "
            "replicates. Their figures describe only the rest; see `failures`."
        )

    def _notes(self) -> Iterator[str]:
        if self.replicates < self._planned:
            yield f"The study of {self._planned:,} replicates was interrupted."
        if len(self.failures):
            yield (
                "A replicate that failed is left out of that method's figures, which "
                "may flatter it."
            )
        estimated = np.asarray(self._given.any(axis=(0, 1)))
        if not estimated.all():
            yield f"No method estimated {listed(self._terms[~estimated])}."
        for j, method in enumerate(self._methods):
            if (lacking := estimated & ~self._rows[j]).any():
                yield f"{method!r} does not estimate {listed(self._terms[lacking])}."
            own = self._figures[self._used[:, j].any(axis=1), j]
            if len(own) and np.isnan(own[..., 2:]).all():
                yield f"{method!r} gives no intervals, so it has no coverage or power."
            distinct = len(np.unique(np.nan_to_num(own[..., 0]), axis=0))
            if repeats := len(own) - distinct:
                yield (
                    f"{method!r} repeated an earlier replicate's estimates {repeats:,} "
                    "times. Unless they can take few values, check that generate draws "
                    "everything from its seed."
                )


def _read_measures(given: str | Iterable[str]) -> Sequence[str]:
    if not (names := read_names(given)):
        raise ModelError(f"Name a measure, from {listed(MEASURES)}.")
    for name in names:
        check_choice("measures", name, MEASURES)
    return names


def _commonest(table: pd.DataFrame, column: str) -> list[str]:
    """Lines on the commonest texts of each method, and a count of the others."""
    lines = []
    for method, own in table.groupby("method", sort=False):
        counts = own.groupby(column, sort=False)["count"].sum()
        counts = counts.sort_values(ascending=False, kind="stable")
        lines += [f"{method} ({n:,}): {text}" for text, n in counts[:_SHOWN].items()]
        if others := counts[_SHOWN:].sum():
            lines.append(f"{method} ({others:,}): others.")
    return lines
