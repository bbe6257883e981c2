"""The distributions that an equation may have. Pass a name, or one of these objects."""

from missfit.errors import ModelError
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
    """The family that a name such as "poisson" or "binomial:probit" stands for."""
    if isinstance(family, Family):
        return family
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
