"""The options that describe a planned study, and the keywords of `plan` from them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from os.path import exists, expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from missfit.analysis.model_file.names import comma_names, names_among
from missfit.cli import assignments
from missfit.cli.modelling import Keywords, Modelling, Stated, gather
from missfit.cli.source import Reading, load
from missfit.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd


@Parameter(name="*", group="The study")
@dataclass(frozen=True)
class Planning:
    """The keywords of `plan`.

    Parameters
    ----------
    param
        A parameter's value, as in "y~x=0.5". Repeatable.
    pilot
        Data, to which the model is fitted for its parameters; or a saved fit.
    pattern
        A,B=COUNT: so many rows show just these variables. =COUNT is for rows that show
        none. Repeatable.
    two_phase
        A,B: the variables that are measured only in phase two.
    fraction
        A row's chance of phase two: a number, or an expression.
    split_form
        A,B: one block of a split form. Repeat it for each block.
    per_form
        The blocks on each form. The default is all but one.
    n
        The rows in the study.
    design
        A file of the complete predictors' values; or A,B=FILE, once for each pattern.
    weights
        The design's column of weights.
    known
        A parameter that will not be estimated, or variances. Repeatable.
    """

    param: list[str] = field(default_factory=list)
    pilot: str | None = None
    pattern: list[str] = field(default_factory=list)
    two_phase: list[str] = field(default_factory=list)
    fraction: str | None = None
    split_form: list[str] = field(default_factory=list)
    per_form: int | None = None
    n: Annotated[float | None, Parameter(name=["--n", "-n"])] = None
    design: list[str] = field(default_factory=list)
    weights: str | None = None
    known: list[str] = field(default_factory=list)

    def keywords(self, known: Container[str]) -> Keywords:
        """Those that were given, as `planning` has a model file's."""
        counts = _by_pattern("--pattern", self.pattern, "x,y=50", known)
        fraction = self.fraction and assignments.number_or_text(self.fraction)
        blocks = [comma_names([text], known) for text in self.split_form]
        return _given(
            params=assignments.numbers("--param", self.param),
            pilot=None if self.pilot is None else Path(self.pilot),
            patterns={k: assignments.number_or_text(x) for k, x in counts.items()},
            two_phase=_given(
                second=comma_names(self.two_phase, known), fraction=fraction
            ),
            split_form=_given(blocks=blocks, per_form=self.per_form),
            n=self.n,
            design=self._design(known),
            weights=self.weights,
            known=self.known,
        )

    def _design(self, known: Container[str]) -> Any:
        if len(self.design) == 1:
            (text,) = self.design
            if "=" not in text or exists(expanduser(text)):
                return Path(text)
        paths = _by_pattern("--design", self.design, "x,y=first.csv", known)
        return {pattern: Path(path) for pattern, path in paths.items()}


def study(
    arguments: Sequence[str], planning: Planning, modelling: Modelling, reading: Reading
) -> tuple[Keywords, list[str]]:
    """The keywords of `plan`, and the notes on reading them."""
    from missfit.analysis.model_file import plans

    saved = [text for text in arguments if plans.is_saved(text)]
    if len(saved) + (planning.pilot is not None) > 1:
        raise ModelError("More than one pilot was given; give only one.")
    stated = gather([text for text in arguments if text not in saved], modelling, ())
    planning = replace(planning, pilot=saved[0]) if saved else planning
    planned = _with_file(stated, planning.keywords(names_among(stated.equations)))

    pilot = planned.get("pilot")
    pilot_data = None if pilot is None or plans.is_saved(pilot) else pilot
    if reading != Reading() and not (pilot_data or _has_files(planned.get("design"))):
        raise ModelError(
            "The options for reading a file need one; add --design or --pilot, or "
            "leave them out."
        )

    def read_table(path: Path) -> pd.DataFrame:
        table = load(str(path), reading if pilot_data in (None, path) else Reading())
        stated.notes += [f"{path.name}: {x}" for x in table.attrs.pop("notes", [])]
        return table

    keywords = plans.keywords_of(stated.equations, stated.options, planned, read_table)
    return keywords, list(dict.fromkeys(stated.notes))


def _with_file(stated: Stated, given: Keywords) -> Keywords:
    from missfit.analysis.model_file import plans

    written = plans.planning(stated.file) if stated.file else {}
    if not given.keys().isdisjoint(plans.FORMS):
        for form in (written.keys() - given.keys()) & set(plans.FORMS):
            del written[form]
            stated.replaced(repr(form))
    planned = stated.joined(written, given)
    if len(planned.get("two_phase", ())) == 1:
        raise ModelError(
            "--two-phase and --fraction go together, as in --two-phase x --fraction "
            "0.3; add the other."
        )
    if "blocks" not in planned.get("split_form", ["blocks"]):
        raise ModelError("--per-form counts the blocks of --split-form; add them.")
    return planned


def _by_pattern(
    option: str, values: Sequence[str], example: str, known: Container[str]
) -> dict[tuple[str, ...], str]:
    from missfit.analysis.model_file.plans import by_pattern

    pairs = (assignments.pair(option, text, example, named=False) for text in values)
    return by_pattern((comma_names([names], known), value) for names, value in pairs)


def _has_files(design: Any) -> bool:
    sources = design.values() if isinstance(design, dict) else [design]
    return any(isinstance(source, Path) for source in sources)


def _given(**values: Any) -> Keywords:
    """A 0 was given, and is for the library to refuse."""
    return {name: x for name, x in values.items() if x not in (None, [], {})}
