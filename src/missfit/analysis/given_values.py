"""Parameters that the user states, by their joint names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from missfit.errors import ModelError
from missfit.model.expression import squeezed, suggestion
from missfit.model.parameters import spellings
from missfit.model.spec import Model


class GivenValues:
    """The user's parameters, each of which must be asked for."""

    def __init__(self, model: Model, params: Any) -> None:
        try:
            given = {
                str(name): float(x) for name, x in dict(params).items()
            } | model.fixed
        except TypeError, ValueError:
            raise ModelError(
                "params must map names to numbers, as in {'y~x': 0.5}."
            ) from None
        self.names, self._exact = list(given), given
        self._given = {squeezed(name): x for name, x in given.items()}
        self._used: dict[str, str] = {}
        for group in ([squeezed(name) for name in own] for own in model.equal):
            shared = {self._given[name] for name in group if name in self._given}
            if len(shared) > 1:
                raise ModelError(
                    f"params gives {' and '.join(group)}, held equal, two values."
                )
            self._given |= {name: x for name in group for x in shared}

    def __getitem__(self, name: str) -> float:
        key = next((s for s in spellings(name) if s in self._given), None)
        if key is None:
            raise ModelError(f"params has no value for {name!r}. Add one.")
        self._used[key] = name
        return self._exact.get(name, self._given[key])

    def __contains__(self, name: str) -> bool:
        """A coefficient that the formula fixes is never the user's to give."""
        return False

    def offer(self, defaults: Iterable[tuple[str, float]]) -> None:
        new = {
            name: x
            for name, x in defaults
            if self._given.keys().isdisjoint(spellings(name))
        }
        self._exact = self._exact | new
        self._given |= {squeezed(name): x for name, x in new.items()}

    def check_all_used(self) -> None:
        for name in self.names:
            if squeezed(name) not in self._used:
                raise ModelError(
                    f"{name!r} in params is not a parameter of the model."
                    + suggestion(name, self._used.values())
                )
