"""Planned studies of every kind of model, each as the arguments of `mf.plan`."""

import numpy as np
import pandas as pd

import missfit as mf

Z = pd.DataFrame({"z": np.linspace(-1, 1, 5)})
PATTERNS = {("x", "y"): 4, ("y",): 3, ("x",): 2, (): 1}
X = {"x~Intercept": 0.3, "x~z": 0.5}
NORMAL_X = X | {"sigma(x)": 1.2}
SLOPES = {"y~x": 0.6, "y~z": -0.4}
Y = {"y~Intercept": 0.2} | SLOPES
NORMAL = Y | {"sigma(y)": 0.8} | NORMAL_X
CHAIN = ["y ~ x + z", "x ~ z"]
CUTS = {"cut(y,1)": -0.5, "cut(y,2)": 1}


def counted(params, model=CHAIN, patterns=PATTERNS, **options):
    return mf.Model(model, **options), params, patterns


def caused(equations, params, base=NORMAL, model=CHAIN, **options):
    return mf.Model([*model, *equations], **options), base | params, None


def named(left, **values):
    return {f"{left}~{name}": x for name, x in values.items()}


DESIGNS = {
    "normal": counted(NORMAL),
    "logistic": counted(Y | NORMAL_X, family="binomial"),
    "poisson": counted(Y | NORMAL_X, family="poisson"),
    "negbin": counted(Y | NORMAL_X | {"phi(y)": 2}, family="negbin"),
    "gamma": counted(Y | NORMAL_X | {"phi(y)": 3}, family="gamma"),
    "beta": counted(Y | NORMAL_X | {"phi(y)": 9}, family="beta"),
    "student": counted(NORMAL | {"df(y)": 4}, family="student_t"),
    "ordinal": counted(SLOPES | CUTS | NORMAL_X, family="ordinal"),
    "count covariate": counted(Y | X | {"sigma(y)": 1}, family={"x": "poisson"}),
    "lognormal covariate": counted(
        NORMAL | {"sigma(x)": 0.5}, family={"x": "lognormal"}
    ),
    "flexible covariate": counted(
        Y | {"x~z": 0.5, "sigma(y)": 1},
        family={"x": mf.families.Flexible(0.0, values=np.repeat([0, 1, 2, 5], 9))},
    ),
    "category": counted(
        named("y", Intercept=0, z=1)
        | {"y~x[T.b]": 1, "y~x[T.c]": -1, "sigma(y)": 1}
        | named("x[b]", Intercept=0, z=1)
        | named("x[c]", Intercept=-1, z=0),
        family={"x": mf.families.Multinomial(levels=list("abc"))},
    ),
    "curve": counted(
        NORMAL | {"y~I(x ** 2)": 0.2, "y~x:z": 0.3},
        ["y ~ x * z + I(x ** 2)", "x ~ z"],
    ),
    "step": counted(NORMAL | {"y~I(x > 0)": 1}, ["y ~ x + z + I(x > 0)", "x ~ z"]),
    "varying precision": counted(
        Y | NORMAL_X | named("phi(y)", Intercept=0, z=0.7), [*CHAIN, "phi(y) ~ z"]
    ),
    "auxiliary": counted(
        NORMAL | named("a", Intercept=0, z=0, y=1, x=0.5) | {"sigma(a)": 1},
        ["y ~ x + z"],
        {(*key, "a"): count for key, count in PATTERNS.items()},
        auxiliary="a",
        covariates="normal",
    ),
    "detection limit": counted(
        NORMAL, patterns={("x", "y"): 4, ("x",): 1}, bounds={"x": (None, -0.3)}
    ),
    "latent": counted(
        named("y", Intercept=0, z=1)
        | named("x", Intercept=1, z=-1)
        | {"sigma(y)": 1, "sigma(x)": 0.8, "sigma(b)": 0.9},
        ["y ~ z + offset(b)", "x ~ z + offset(b)"],
        latent="b",
    ),
    "correlated": counted(
        named("y", Intercept=0, z=1) | X | {"sigma(y)": 2, "corr(y,x)": 0.5},
        ["y ~ z", "x ~ z"],
        family={"x": "binomial"},
        correlated=True,
    ),
    "cells": counted(
        {"y~Intercept@a": 0, "y~Intercept@b": 2, "y~z@a": 1, "y~z@b": -1}
        | {"sigma(y)": 1, "pi@a": 0.3, "pi@b": 0.7},
        ["y ~ z"],
        cells="x",
    ),
    "parts": counted(
        named("a", Intercept=0, z=1) | named("b", Intercept=1, z=0) | {"phi(a+b+c)": 9},
        ["a + b + c ~ z"],
        {("a", "b", "c"): 3, ("a",): 2},
    ),
    "logged response": counted(
        named("log(y)", Intercept=0, x=0.5, z=1) | {"sigma(log(y))": 1} | NORMAL_X,
        ["log(y) ~ x + z", "x ~ z"],
    ),
    "gaps by design": caused(
        ["missing(x) ~ z", "missing(y) ~ z"],
        named("missing(x)", Intercept=-1, z=2)
        | named("missing(y)", Intercept=-1, z=-2),
    ),
    "gaps by outcome": caused(
        ["missing(x) ~ y"], named("missing(x)", Intercept=-0.5, y=1.5)
    ),
    "selection": caused(["missing(y) ~ y"], named("missing(y)", Intercept=-1, y=1)),
    "two causes": caused(
        ["missing(y, 'moved') ~ x", "missing(y, 'refused') ~ y"],
        named("missing(y,moved)", Intercept=-1.5, x=0.5)
        | named("missing(y,refused)", Intercept=-1, y=1),
    ),
    "competing": caused(
        ["missing(y, 'moved') ~ x", "missing(y, 'refused') ~ y"],
        named("missing(y,moved)", Intercept=-1.5, x=0.5)
        | named("missing(y,refused)", Intercept=-1, y=1),
        causes="competing",
    ),
    "waves": caused(
        ["missing(x) ~ z", "missing(y) ~ y"],
        named("missing(x)", Intercept=-1.5, z=1)
        | named("missing(y)", Intercept=-1, y=1),
        waves=["x", "y"],
    ),
    "heckman": caused(
        ["observed(y) ~ z + I(z ** 2)"],
        {"observed(y)~I(z ** 2)": 1.5, "corr(y,observed(y))": 0.6}
        | named("observed(y)", Intercept=-0.3, z=0.5),
        named("y", Intercept=0, z=1) | {"sigma(y)": 1},
        ["y ~ z"],
        correlated=True,
    ),
}
