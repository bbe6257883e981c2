"""Values known within bounds, against likelihoods written out by hand."""

import numpy as np
import pandas as pd
import pytest
from brute import check_maximum, line, linear
from conftest import make_table, with_gaps
from scipy import stats
from scipy.special import expit

import missfit as mf


def grouped(table, name, edges, share=0.6):
    """Some values are known only by their bracket."""
    edges = np.array([-np.inf, *edges, np.inf])
    bracket = edges.searchsorted(table[name], "right")
    coarse = np.random.default_rng(3).random(len(table)) < share
    return table.assign(
        lo=edges[bracket - 1], hi=edges[bracket], **{name: table[name].mask(coarse)}
    )


DISTRIBUTIONS = {
    "y": ("normal", lambda p, m: stats.norm(m, p["sigma(y)"]), [-1, 0, 1]),
    "heavy": (
        "student_t",
        lambda p, m: stats.t(p["df(heavy)"], m, p["sigma(heavy)"]),
        [-1, 0, 1],
    ),
    "skewed": (
        "lognormal",
        lambda p, m: stats.lognorm(p["sigma(skewed)"], 0, np.exp(m)),
        [0.5, 1, 2],
    ),
    "positive": (
        "gamma",
        lambda p, m: stats.gamma(p["phi(positive)"], 0, np.exp(m) / p["phi(positive)"]),
        [0.5, 1, 2],
    ),
    "share": (
        "beta",
        lambda p, m: stats.beta(*(expit(s * m) * p["phi(share)"] for s in (1, -1))),
        [0.3, 0.7],
    ),
    "count": ("poisson", lambda p, m: stats.poisson(np.exp(m)), [0.5, 2.5, 4.5]),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_grouped_outcome_of_each_family(name):
    family, distribution, edges = DISTRIBUTIONS[name]
    table = grouped(make_table(), name, edges)
    fit = mf.fit(
        f"{name} ~ x", table, family=family, bounds={name: ("lo", "hi")}, cov="observed"
    )

    def log_likelihood(p):
        own = distribution(p, linear(p, name, x=table["x"]))
        exact = (own.pmf if name == "count" else own.pdf)(table[name])
        return np.log(
            np.where(
                table[name].isna(), own.cdf(table["hi"]) - own.cdf(table["lo"]), exact
            )
        ).sum()

    check_maximum(fit, log_likelihood, 1e-4)


def test_an_ordinal_outcome_known_within_levels():
    table = grouped(make_table(), "grade", [1.5])
    fit = mf.fit(
        "grade ~ x",
        table,
        family="ordinal",
        bounds={"grade": ("lo", "hi")},
        cov="observed",
    )
    first = table["grade"].fillna(2.0 * (table["lo"] > 0)).astype(int)
    last = first + table["grade"].isna()

    def log_likelihood(p):
        cuts = np.array([-np.inf, *p.filter(like="cut"), np.inf])
        eta = p["grade~x"] * table["x"]
        return np.log(expit(cuts[last + 1] - eta) - expit(cuts[first] - eta)).sum()

    check_maximum(fit, log_likelihood)


def below_detection(rows=300):
    table = make_table(rows).assign(limit=np.resize([0.5, 0.8, 1.1], rows))
    table["event"] = 1.0 * (
        np.random.default_rng(7).random(rows) < expit(table["skewed"] - 1)
    )
    return table.assign(skewed=table["skewed"].mask(table["skewed"] < table["limit"]))


def test_a_covariate_below_each_rows_detection_limit():
    table = below_detection()
    fit = mf.fit(
        "event ~ skewed + z", table, bounds={"skewed": (0, "limit")}, cov="observed"
    )
    logs, weights = line(-9 + 0 * table["limit"], np.log(table["limit"]), 80)
    seen = table[["skewed"]].notna().to_numpy()
    x, z = np.where(seen, table[["skewed"]], np.exp(logs)), table[["z"]].to_numpy()

    def log_likelihood(p):
        density = stats.lognorm.pdf(
            x, p["sigma(skewed)"], 0, np.exp(linear(p, "skewed", z=z))
        )
        density *= expit(
            (2 * table[["event"]].to_numpy() - 1) * linear(p, "event", skewed=x, z=z)
        )
        return np.log((density * np.where(seen, 1 / 80, weights * x)).sum(1)).sum()

    assert any("'skewed' (lognormal)" in note for note in fit.notes)
    check_maximum(fit, log_likelihood)


def test_two_censored_values_in_one_row():
    table = make_table(200)
    table = table.assign(
        y=table["y"].mask(table["y"] < 0), x=table["x"].mask(table["x"] > 0.5)
    )
    bounds = {"y": (None, 0), "x": (0.5, np.inf)}
    fits = [
        mf.fit("y ~ x", table, bounds=bounds, cov="observed", control={"general": g})
        for g in (False, True)
    ]
    grid, weights = line(0.5, 10, 80)
    seen, y = table[["x"]].notna().to_numpy(), table[["y"]].to_numpy()
    x = np.where(seen, table[["x"]], grid)

    def log_likelihood(p):
        own = stats.norm(linear(p, "y", x=x), p["sigma(y)"])
        terms = np.where(np.isnan(y), own.cdf(0), own.pdf(y)) * stats.norm.pdf(
            x, p["x~Intercept"], p["sigma(x)"]
        )
        return np.log((terms * np.where(seen, 1 / 80, weights)).sum(1)).sum()

    for fit in fits:
        check_maximum(fit, log_likelihood, 1e-4)


@pytest.mark.parametrize(
    "equations",
    [["y ~ x + w + b"], ["y ~ x + b", "phi(y) ~ z"], ["y ~ x", "missing(x) ~ x"]],
)
def test_the_closed_form_agrees_with_the_general_integrator(equations):
    table = grouped(with_gaps(make_table(120), "x", "w", "b", share=0.15), "y", [0, 1])
    keywords = {"bounds": {"y": ("lo", "hi")}, "covariates": "normal"}
    fast, general = (
        mf.fit(equations, table, control={"general": g}, **keywords)
        for g in (False, True)
    )

    assert fast.llf == pytest.approx(general.llf, abs=1e-3)
    assert fast.bse.to_numpy() == pytest.approx(general.bse.to_numpy(), rel=1e-3)


def test_coarsening_that_is_not_at_random():
    table = grouped(make_table(500), "y", [-1, 0, 1], share=0)
    table["y"] = table["y"].mask(
        np.random.default_rng(1).random(500) < expit(table["y"] - 1)
    )
    fit = mf.fit(
        ["y ~ x", "missing(y) ~ y"], table, bounds={"y": ("lo", "hi")}, cov="observed"
    )
    grid, weights = line(table["lo"].clip(-10), table["hi"].clip(upper=10), 60)
    seen = table[["y"]].notna().to_numpy()
    y = np.where(seen, table[["y"]], grid)

    def log_likelihood(p):
        lost = expit(linear(p, "missing(y)", y=y))
        density = stats.norm.pdf(
            y, linear(p, "y", x=table[["x"]].to_numpy()), p["sigma(y)"]
        )
        return np.log(
            (density * np.where(seen, (1 - lost) / 60, lost * weights)).sum(1)
        ).sum()

    check_maximum(fit, log_likelihood)


def test_a_covariate_known_only_by_bracket():
    table = grouped(make_table(), "x", [-1, 0, 1], share=1)
    fit = mf.fit("y ~ interval(lo, hi) + z", table)
    named = mf.fit(
        "y ~ x + z", table.drop(columns="x"), bounds={"x": ("lo", "hi")}, cov="observed"
    )
    exact = mf.fit("y ~ x + z", make_table())
    x, weights = line(table["lo"].clip(-9), table["hi"].clip(upper=9), 60)
    y, z = table[["y"]].to_numpy(), table[["z"]].to_numpy()

    def log_likelihood(p):
        terms = stats.norm.pdf(y, linear(p, "y", x=x, z=z), p["sigma(y)"])
        terms *= stats.norm.pdf(x, linear(p, "x", z=z), p["sigma(x)"])
        return np.log((terms * weights).sum(axis=1)).sum()

    assert fit.params.to_numpy() == pytest.approx(named.params.to_numpy())
    check_maximum(named, log_likelihood)
    assert fit.predict(table).to_numpy() == pytest.approx(named.predict().to_numpy())
    assert fit.predict().corr(exact.predict()) > 0.95
    assert named.mean("x").params.iloc[0] == pytest.approx(
        make_table()["x"].mean(), abs=0.05
    )


def test_a_flexible_variable_keeps_within_its_bounds():
    table = grouped(make_table(400), "skewed", [1, 2], share=0.3)
    bounded = mf.fit(
        "y ~ skewed",
        table,
        bounds={"skewed": ("lo", "hi")},
        family={"skewed": "flexible"},
    )
    exact, blind = mf.fit("y ~ skewed", make_table(400)), mf.fit("y ~ skewed", table)

    assert exact.bse["skewed"] * 0.95 < bounded.bse["skewed"] < blind.bse["skewed"]
    assert bounded.predict()[table["hi"] == 1].max() < bounded.params.sum()


def test_far_tails_do_not_cancel():
    table = make_table().assign(lo=lambda t: t["y"], hi=lambda t: t["y"])
    table.loc[0, ["lo", "hi"]] = 40, 41
    fit = mf.fit("interval(lo, hi) ~ x", table, fixed={"sigma(interval(lo, hi))": 1})
    mean = fit.params["Intercept"] + fit.params["x"] * table["x"]

    assert fit.llf == pytest.approx(
        stats.norm.logpdf(table["y"] - mean)[1:].sum() + stats.norm.logsf(40 - mean[0])
    )


def test_units_and_transformed_ends():
    table = grouped(make_table(), "skewed", [0.5, 1, 2], share=1).assign(
        lo=lambda t: t["lo"].clip(0)
    )
    logs = mf.fit("interval(log(lo), log(hi)) ~ x", table)
    large = table.assign(lo=1e6 * table["lo"], hi=1e6 * table["hi"])
    raw = mf.fit("interval(lo, hi) ~ x", large, family="lognormal")

    assert raw.llf == pytest.approx(logs.llf)
    assert raw.params["x"] == pytest.approx(logs.params["x"])


def test_a_censored_response_counts_as_seen_and_costs_information():
    table = make_table().assign(y=lambda t: t["y"].mask(t["y"] < 0))
    fit = mf.fit("y ~ x", table, bounds={"y": (None, 0)}, cases="complete")

    assert fit.nobs == 300
    assert 0.02 < fit.fmi["x"] < table["y"].isna().mean()
    assert fit.mean().params.iloc[0] == pytest.approx(make_table()["y"].mean(), abs=0.1)
    assert mf.fit(
        "y ~ x", table, bounds={"y": (None, 0)}, method="em"
    ).llf == pytest.approx(fit.llf)


def score(**changes):
    return pd.DataFrame(
        {"y": [12, 55, np.nan, 80, 43, 67], "x": [1, 3, 2, 5, 2, 6]} | changes
    )


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (
            score(y=[12, 55, np.nan, 105, 43, 67]),
            {"bounds": {"y": (0, 100)}},
            "'y' is 105 in row 4",
        ),
        (
            score(lo=9, hi=3),
            {"bounds": {"y": ("lo", "hi")}},
            "wrong way round in row 3",
        ),
        (score(lo="<5"), {"bounds": {"y": ("lo", None)}}, "'lo' gives bounds"),
        (score(), {"bounds": {"y": (0, "top")}}, "no column 'top'"),
        (score(), {"bounds": {"w": (0, 1)}}, "names 'w'"),
        (score(), {"bounds": {"y": 5}}, "lower, upper"),
        (score(), {"bounds": {"y": (5, 1)}}, "must increase"),
        (score(), {"bounds": {"y": (None, -1)}, "family": "gamma"}, "hold no value"),
        (score(), {"bounds": {"y": (0, 5)}, "family": "flexible"}, "hold no value"),
        (score(y=list("ababab")), {"bounds": {"y": (0, 1)}}, "need numbers"),
    ],
)
def test_bad_bounds_are_refused(table, keywords, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.fit("y ~ x", table, **keywords)


def test_a_row_censored_at_the_least_value_counts():
    table = pd.DataFrame({"lo": [1, 1, 1, 2, 3, 4, 5], "hi": [None] * 3 + [2, 3, 4, 5]})

    for formula, bounds in (("interval(lo, hi)", None), ("y", {"y": ("lo", "hi")})):
        fit = mf.fit(f"{formula} ~ 1", table, bounds=bounds)
        normal = stats.norm(*fit.joint.params)
        assert fit.llf == pytest.approx(
            3 * normal.logsf(1) + normal.logpdf([2, 3, 4, 5]).sum()
        )
