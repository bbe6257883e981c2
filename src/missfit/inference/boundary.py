"""The test that a latent variable has no variance, which is on a boundary."""

from __future__ import annotations

from dataclasses import replace

from missfit.display.text import listed
from missfit.errors import ModelError
from missfit.inference.fitted import Fitted
from missfit.inference.hypotheses import Test
from missfit.inference.profile import fall_test, signed_fall
from missfit.model.expression import suggestion
from missfit.model.latent import loadings

_ROUNDING = 1e-6


def latent_variance_test(fitted: Fitted, name: str | None) -> Test:
    model, parameters = fitted.model, fitted.model.parameters
    name = _chosen(model.latent_names, name)
    if fitted.design is not None:
        raise ModelError(
            "test_latent() needs independent, equally weighted rows, and this fit has "
            f"a survey design. Report sigma({name}) with its interval from joint."
        )
    variable = model.position[name]
    free = [
        parameters.names[k] for k in loadings(model, variable) if not parameters.held[k]
    ]
    if free:
        raise ModelError(
            f"The loadings {listed(free)} have no value when {name!r} vanishes, so the "
            f"statistic has no standard distribution. Write each as offset({name}) or "
            f"offset(-{name}), with its sign chosen in advance."
        )
    place = model.equation_of[variable].places[1]
    own = [k for k in range(place.start, place.stop) if not parameters.held[k]]
    if not own:
        raise ModelError(f"sigma({name}) is fixed. Refit with it free to test it.")
    held = parameters.holding({parameters.names[k]: 0.0 for k in own})
    lost = parameters.space.dimension - held.space.dimension
    if lost != 1 or (held.held & ~parameters.held).sum() != len(own):
        raise ModelError(
            f"sigma({name}) differs by cell or is tied to another parameter, so the "
            "half-and-half mixture does not hold. Refit with one free sigma."
        )
    statistic = 0.0
    if not fitted.curvature.boundary[own].all():
        statistic = signed_fall(fitted, held, fitted.theta)[0]
    title = f"Boundary test of sigma({name}) = 0 (even mixture of 0 and 1 df)"
    test = fall_test(fitted, title, statistic, 1)
    return replace(
        test, pvalue=1.0 if 0 <= test.statistic < _ROUNDING else test.pvalue / 2
    )


def _chosen(names: list[str], name: str | None) -> str:
    if not names:
        raise ModelError("The model has no latent variable to test. See latent=.")
    if name is None and len(names) > 1:
        raise ModelError(f"Say which latent variable to test: {listed(names)}.")
    if name is not None and name not in names:
        raise ModelError(
            f"{name!r} is not a latent variable." + suggestion(str(name), names)
        )
    return name or names[0]
