"""Reading expressions and linear hypotheses written with coefficient names."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from missfit.errors import ModelError
from missfit.model.expression import Expression, suggestion
from missfit.numerics.arrays import Array

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


class CoefficientReader:
    """Finds names such as `sex[T.male]` or `y~x` in text, bare or in backticks.

    Each is swapped for a plain alias before the text is parsed, since a name may
    hold brackets, commas and operators. The longest name that fits wins.
    """

    def __init__(self, names: Collection[str]) -> None:
        self.aliases = {name: f"_coefficient_{k}_" for k, name in enumerate(names)}
        self._squeezed = {_squeeze(name): name for name in names}
        spellings = [
            _spelling(name)
            for name in sorted(names, key=lambda name: -len(_squeeze(name)))
            if _squeeze(name) and not _NUMBER.fullmatch(name)
        ]
        self._pattern = re.compile("|".join([*spellings, "`[^`]*`"]))

    def find(self, text: str) -> str | None:
        """The name that the whole text spells, if any."""
        return text if text in self.aliases else self._squeezed.get(_squeeze(text))

    def alias(self, text: str) -> str:
        def swap(match: re.Match[str]) -> str:
            name = self.find(match[0].strip("`")) or self.find(match[0])
            return match[0] if name is None else self.aliases[name]

        whole = self.find(text)
        return self._pattern.sub(swap, text) if whole is None else self.aliases[whole]

    def parse(self, aliased: str, text: str) -> Expression:
        """An expression in the aliases, whose errors quote the user's own `text`."""
        try:
            expression = Expression(text, Expression(aliased).tree)
        except ModelError:
            raise ModelError(
                f"{text!r} cannot be read. Check its brackets, its operators and "
                "the coefficients' names." + suggestion(text, self.aliases)
            ) from None
        for name in expression.names:
            if name not in self.aliases.values():
                # In a mistyped stage[T.x], the part before the bracket is not at fault.
                whole = re.search(re.escape(name) + r"\[[^\]]*\]", text)
                name = whole[0] if whole else name
                raise ModelError(
                    f"{text!r} uses {name!r}, which is not a coefficient."
                    + suggestion(name, self.aliases)
                )
        return expression


def read_hypothesis(
    hypothesis: Any, names: Sequence[str], terms: Mapping[str, Sequence[str]]
) -> tuple[Array, Array, str]:
    """The hypothesis as R and q in R b = q, and in words."""
    if isinstance(hypothesis, str):
        hypothesis = [hypothesis]
    if not isinstance(hypothesis, Collection) or not len(hypothesis):
        raise ModelError(
            "There is nothing to test. Give a term, a constraint such as 'x = z', "
            "a list of those, or a matrix."
        )
    if hasattr(hypothesis, "columns") or not all(
        isinstance(h, str) for h in hypothesis
    ):
        return *_read_matrix(hypothesis, names), "R b = q"
    # With i times a unit vector for each coefficient, a linear expression gives its
    # multipliers as the imaginary part and its constant as the real part, exactly.
    units: dict[str, Any] = dict(zip(names, 1j * np.eye(len(names)), strict=True))
    groups = {term: np.array([units[n] for n in own]) for term, own in terms.items()}
    units |= {term: group for term, group in groups.items() if len(group)}
    reader = CoefficientReader(units)
    values = {reader.aliases[name]: unit for name, unit in units.items()}
    rows = np.vstack(
        [
            row + np.zeros(len(names), complex)
            for text in hypothesis
            for row in _read_text(text, reader, values)
        ]
    )
    return rows.imag, -rows.real[:, 0], ", ".join(hypothesis)


def _read_text(
    text: str, reader: CoefficientReader, values: Mapping[str, Any]
) -> list[Any]:
    """Left side minus right side for each constraint; a term gives several rows."""
    rows = []
    for constraint in re.split(r",(?![^()]*\))", reader.alias(text)):
        if re.search("[<>!]", constraint):
            raise ModelError(
                f"{text!r} is not an equality between coefficients. Write it with "
                "'=', as in 'x = 0': the test is two-sided."
            )
        sides = re.split("==?", constraint)
        for left, right in pairwise(sides if len(sides) > 1 else [*sides, "0"]):
            for side in (left, right):
                reader.parse(side, text)
            difference = reader.parse(f"({left}) - ({right})", text)
            if not difference.names or not difference.is_linear:
                raise ModelError(
                    f"{text!r} is not a linear constraint on the coefficients. Write "
                    "it as in 'x + 2*z = 1', or use derive() and test its result."
                )
            rows.append(difference.evaluate(values))
            if not np.isfinite(rows[-1]).all():
                raise ModelError(f"{text!r} is not finite. Check its numbers.")
    return rows


def _read_matrix(hypothesis: Any, names: Sequence[str]) -> tuple[Array, Array]:
    try:
        paired = isinstance(hypothesis, tuple) and np.ndim(hypothesis[0]) > 0
        given, target = hypothesis if paired else (hypothesis, 0.0)
        if set(getattr(given, "columns", ())) == set(names):
            given = given[list(names)]
        matrix = np.atleast_2d(np.asarray(given, dtype=float))
        q = np.broadcast_to(np.asarray(target, dtype=float).ravel(), len(matrix))
        if matrix.shape[1:] == (len(names),) and np.isfinite(np.c_[matrix, q]).all():
            return matrix, q
    except TypeError, ValueError:
        pass
    raise ModelError(
        f"The hypothesis is not a matrix of finite numbers with {len(names)} columns, "
        "one for each coefficient. Give such a matrix R, a tuple (R, q) with one q "
        "for each row, or text such as 'x = z'."
    )


def _squeeze(name: str) -> str:
    """A name without the backticks and spaces that make no difference to it."""
    return re.sub(r"(?<!\w)\s+|\s+(?!\w)", "", name.replace("`", ""))


def _spelling(name: str) -> str:
    """A pattern for the name with any spacing, but not inside a longer name."""
    tokens = re.findall(r"\w+|[^\w\s`]", name)
    plain = r"\s*".join(map(re.escape, tokens))
    exact = re.escape(name)
    return rf"`{exact}`|(?<![\w.])(?:{exact}|{plain})(?![\w.(\[])"
