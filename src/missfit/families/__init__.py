"""The distributions that an equation may have. Pass a name, or one of these objects."""

import ast
from dataclasses import replace
from typing import Any

from missfit.errors import MissfitError, ModelError
from missfit.families.base import Family
from missfit.families.beta import Beta
from missfit.families.categorical import Binomial, Multinomial, Ordinal
from missfit.families.continuous import Gamma, Lognormal, Normal, StudentT
from missfit.families.counts import NegativeBinomial, Poisson
from missfit.families.dirichlet import Dirichlet
from missfit.families.flexible import Flexible

__all__ = [
    "Beta",
    "Binomial",
    "Dirichlet",
    "Family",
    "Flexible",
    "Gamma",
    "Lognormal",
    "Multinomial",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "StudentT",
    "as_family",
]

_WITH_LINKS = {
    "binomial": Binomial,
    "beta": Beta,
    "dirichlet": Dirichlet,
    "ordinal": Ordinal,
}
_ONE_LINK = {
    "normal": (Normal, "identity"),
    "poisson": (Poisson, "log"),
    "negbin": (NegativeBinomial, "log"),
    "gamma": (Gamma, "log"),
    "lognormal": (Lognormal, "log"),
    "student_t": (StudentT, "identity"),
    "multinomial": (Multinomial, "logit"),
    "flexible": (Flexible, "probit"),
}


def as_family(family: str | Family) -> Family:
    """The family that a name such as "poisson" or "binomial:probit" stands for.

    A bounded family's options may follow, as in "beta(bounds=(0, 100))".
    """
    if isinstance(family, Family):
        return family
    if "(" in str(family):
        return _with_options(*str(family).split("(", 1))
    name, _, link = (part.strip() for part in str(family).lower().partition(":"))
    name = {"gaussian": "normal"}.get(name, name)
    if name in _WITH_LINKS:
        with_link: Family = _WITH_LINKS[name](link or "logit")
        return with_link
    if name not in _ONE_LINK:
        names = ", ".join(sorted([*_WITH_LINKS, *_ONE_LINK]))
        raise ModelError(f"{family!r} is not a family. Choose from {names}.")
    kind, own_link = _ONE_LINK[name]
    if link not in ("", own_link):
        raise ModelError(
            f"The {name} family has only the {own_link} link, not {link!r}."
        )
    found: Family = kind()
    return found


def _with_options(name: str, rest: str) -> Family:
    """The options are numbers, pairs and words; nothing is run."""
    family = as_family(name)
    try:
        call = ast.parse(f"f({rest[:200]}", mode="eval").body
        if not (isinstance(family, Beta | Dirichlet) and isinstance(call, ast.Call)):
            raise ValueError
        options: dict[str, Any] = {
            str(k.arg): k.value.id
            if isinstance(k.value, ast.Name)
            else ast.literal_eval(k.value)
            for k in call.keywords
        }
        if call.args or not set(options) <= {"bounds", "boundary", "resolution"}:
            raise ValueError
        return replace(family, **options)
    except MissfitError:
        raise
    except SyntaxError, ValueError, TypeError, IndexError:
        raise ModelError(
            f"The options in {name + '(' + rest!r} cannot be read. Only beta and "
            "dirichlet take them, as in 'beta(bounds=(0, 100), boundary=censor, "
            "resolution=0.5)'."
        ) from None
