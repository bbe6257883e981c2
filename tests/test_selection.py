"""Selection equations and waves, against likelihoods written out by hand."""

import numpy as np
import pandas as pd
import pytest
from brute import check_maximum, line, linear
from conftest import hidden_by_value, make_table, with_gaps
from scipy import stats
from scipy.special import expit, ndtr

import missfit as mf

GRID, WEIGHTS = line(-12, 12)


def column(table, name):
    return table[name].to_numpy(float)[:, None]


def selection_likelihood(y, density, chance, grid, weights):
    """`density` and `chance` take values of y with a row for each case."""
    seen = ~np.isnan(y[:, 0])
    filled = np.where(seen[:, None], y, np.nanmin(y))
    return (
        np.log(density(filled) * (1 - chance(filled)))[seen].sum()
        + np.log((density(grid) * chance(grid)) @ weights)[~seen].sum()
    )


def gamma_density(p, eta, y):
    return stats.gamma.pdf(
        y, p["phi(positive)"], scale=np.exp(eta) / p["phi(positive)"]
    )


def ordinal_density(p, eta, y):
    cuts = np.array([-np.inf, *(p[f"cut(grade,{k})"] for k in (1, 2, 3)), np.inf])
    return expit(cuts[y.astype(int) + 1] - eta) - expit(cuts[y.astype(int)] - eta)


def negbin_density(p, eta, y):
    return stats.nbinom.pmf(y, p["phi(count)"], 1 / (1 + np.exp(eta) / p["phi(count)"]))


def beta_density(p, eta, y):
    return stats.beta.pdf(
        y, expit(eta) * p["phi(share)"], expit(-eta) * p["phi(share)"]
    )


LOGS, LOG_WEIGHTS = line(-25, 6)
LOGITS, LOGIT_WEIGHTS = line(-35, 35, 800)
OUTCOMES = {
    "y": (
        "normal",
        lambda p, eta, y: stats.norm.pdf(y, eta, p["sigma(y)"]),
        GRID,
        WEIGHTS,
    ),
    "event": (
        "binomial",
        lambda p, eta, y: expit((2 * y - 1) * eta),
        np.arange(2.0),
        np.ones(2),
    ),
    "grade": ("ordinal", ordinal_density, np.arange(4.0), np.ones(4)),
    "count": ("negbin", negbin_density, np.arange(400.0), np.ones(400)),
    "positive": ("gamma", gamma_density, np.exp(LOGS), LOG_WEIGHTS * np.exp(LOGS)),
    "share": (
        "beta",
        beta_density,
        expit(LOGITS),
        LOGIT_WEIGHTS * expit(LOGITS) * expit(-LOGITS),
    ),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_selection_on_an_outcome_of_each_family(name):
    family, density, grid, weights = OUTCOMES[name]
    table = hidden_by_value(make_table(3000 if name == "event" else 600), name)
    fit = mf.fit(
        [f"{name} ~ x + z", f"missing({name}) ~ {name}"],
        table,
        family=family,
        cov="observed",
    )

    def log_likelihood(p):
        eta = linear(p, name, x=column(table, "x"), z=column(table, "z"))
        return selection_likelihood(
            column(table, name),
            lambda y: density(p, eta, y),
            lambda y: expit(linear(p, f"missing({name})", **{name: y})),
            grid,
            weights,
        )

    check_maximum(fit, log_likelihood, 1e-4)


@pytest.mark.parametrize("steepness", [3, 10, 25])
def test_a_steep_hazard_is_integrated_accurately(steepness):
    table = hidden_by_value(make_table(400), "y", steepness)
    slope = steepness / make_table(400)["y"].std()
    fine = np.linspace(-9, 9, 1801), np.full(1801, 0.01)
    fit = mf.fit(
        ["y ~ x", "missing(y) ~ y"],
        table,
        fixed={"missing(y)~y": slope},
        cov="observed",
    )

    def log_likelihood(p):
        eta = linear(p, "y", x=column(table, "x"))
        return selection_likelihood(
            column(table, "y"),
            lambda y: stats.norm.pdf(y, eta, p["sigma(y)"]),
            lambda y: expit(linear(p, "missing(y)", y=y)),
            *fine,
        )

    check_maximum(fit, log_likelihood)


def test_a_covariate_and_the_outcome_at_once_with_an_earlier_indicator():
    table = hidden_by_value(hidden_by_value(make_table(400), "x"), "y", -1, seed=3)
    model = ["y ~ x + z", "observed(x) ~ x", "missing(y) ~ y + observed(x)"]
    family = {"observed(x)": "binomial:probit"}
    fit = mf.fit(model, table, family=family, covariates="normal", cov="observed")
    grid, weights = line(-8, 8, 60)
    has_x, has_y = (table[name].notna().to_numpy()[:, None, None] for name in "xy")
    x = np.where(has_x, column(table, "x")[..., None], grid[:, None])
    y = np.where(has_y, column(table, "y")[..., None], grid)
    area = np.where(has_x, 1 / 60, weights[:, None]) * np.where(has_y, 1 / 60, weights)
    z = column(table, "z")[..., None]

    def log_likelihood(p):
        lost = linear(p, "missing(y)", y=y, **{"observed(x)": has_x})
        terms = stats.norm.pdf(y, linear(p, "y", x=x, z=z), p["sigma(y)"])
        terms *= stats.norm.pdf(x, linear(p, "x", z=z), p["sigma(x)"])
        terms *= ndtr((2 * has_x - 1) * linear(p, "observed(x)", x=x))
        return np.log((terms * expit((1 - 2 * has_y) * lost) * area).sum((1, 2))).sum()

    check_maximum(fit, log_likelihood)


def test_a_masked_term_is_zero_where_its_variable_is_missing():
    table = with_gaps(make_table(), "positive", "g", "y")
    by_hand = table.assign(
        lost=table["y"].isna(),
        has=table["positive"].notna(),
        part=np.log(table["positive"]).fillna(0),
        b=table["g"].eq("b"),
        c=table["g"].eq("c"),
        has_g=table["g"].notna(),
    )
    terms = "observed(positive) + observed(g)"
    terms += " + observed(positive):log(positive) + observed(g):g"
    fit = mf.fit(f"missing(y) ~ {terms}", table)
    plain = mf.fit("lost ~ has + has_g + part + b + c", by_hand)

    assert len(fit.equations) == 1
    assert fit.llf == pytest.approx(plain.llf)
    assert fit.params.to_numpy() == pytest.approx(plain.params.to_numpy())
    assert fit.predict(table).to_numpy() == pytest.approx(plain.predict().to_numpy())


def test_observed_models_the_complement():
    table = hidden_by_value(make_table(), "y")
    lost, kept = (
        mf.fit(["y ~ x", f"{word}(y) ~ y"], table) for word in ("missing", "observed")
    )

    assert kept.llf == pytest.approx(lost.llf)
    assert kept.joint.params["observed(y)~y"] == pytest.approx(
        -lost.joint.params["missing(y)~y"], rel=1e-5
    )


def test_slope_zero_is_the_ignorable_fit_plus_a_binary_regression(gappy):
    plain = mf.fit("y ~ x + g + z", gappy)
    held = mf.fit(
        ["y ~ x + g + z", "missing(y) ~ y + z"], gappy, fixed={"missing(y) ~ y": 0}
    )

    assert held.params.to_numpy() == pytest.approx(plain.params.to_numpy(), rel=1e-6)
    assert held.bse.to_numpy() == pytest.approx(plain.bse.to_numpy(), rel=1e-5)
    assert held.llf == pytest.approx(plain.llf + mf.fit("missing(y) ~ z", gappy).llf)


def test_a_transformed_response_is_one_variable_in_its_hazard():
    table = make_table()
    table = hidden_by_value(table, "positive", of=np.log(table["positive"]))
    fit = mf.fit(["log(positive) ~ x", "missing(positive) ~ log(positive)"], table)
    plain = mf.fit(
        ["v ~ x", "missing(v) ~ v"], table.assign(v=np.log(table["positive"]))
    )

    assert fit.joint.params.to_numpy() == pytest.approx(plain.joint.params.to_numpy())


def test_rows_that_show_only_their_gap_are_used_and_blank_rows_are_not():
    table = hidden_by_value(make_table(), "y")
    model, fixed = ["y ~ 1", "missing(y) ~ y"], {"missing(y)~y": 1}
    padded = table.reindex(range(305))

    assert mf.fit(model, table[["y"]], fixed=fixed).nobs == 300
    assert mf.fit(model, padded, fixed=fixed).nobs == 300
    assert mf.fit(["y ~ x", "missing(y) ~ y"], padded[["y", "x"]]).nobs == 300


@pytest.mark.parametrize("method", ["em", "mcem"])
def test_em_reaches_the_same_maximum(method):
    table, model = (
        hidden_by_value(make_table(200), "y"),
        ["y ~ x + z", "missing(y) ~ y"],
    )
    direct = mf.fit(model, table)
    fit = mf.fit(
        model, table, method=method, seed=1, control={"start": {"missing(y)~y": 0.1}}
    )

    assert fit.converged
    assert (abs(fit.params - direct.params) / direct.bse).max() < 0.05


def test_units_and_row_order_make_no_difference():
    table, model = hidden_by_value(make_table(6000), "y"), ["y ~ x", "missing(y) ~ y"]
    fit = mf.fit(model, table)
    other = mf.fit(
        model,
        table.sample(frac=1, random_state=1).assign(y=lambda t: 1e-4 * t["y"] + 7),
    )

    assert other.params["x"] == pytest.approx(1e-4 * fit.params["x"], rel=1e-6)
    assert other.joint.pvalues["missing(y)~y"] == pytest.approx(
        fit.joint.pvalues["missing(y)~y"], rel=1e-3
    )


WAVES = ["y1", "y2", "y3"]
DROPOUT = ["y3 ~ y2", "y2 ~ y1", "missing(y2) ~ y2 + y1", "missing(y3) ~ y3 + y2"]
TIED = [
    ["missing(y2)~y2", "missing(y3)~y3"],
    ["missing(y2)~y1", "missing(y3)~y2"],
    ["missing(y2)~Intercept", "missing(y3)~Intercept"],
]


def trial(rows=500):
    truth = {"y2~y1": 0.7, "y3~y2": 0.7, "missing(y2)~y2": 1, "missing(y2)~y1": -0.3}
    truth |= {"missing(y2)~Intercept": -1.5}
    truth |= {f"{y}~Intercept": 0 for y in WAVES} | {f"sigma({y})": 1 for y in WAVES}
    return mf.simulate(
        mf.Model([*DROPOUT, "y1 ~ 1"], waves=WAVES, equal=TIED), truth, rows, seed=4
    )


def test_diggle_kenward_with_tied_coefficients():
    table = trial()
    fit = mf.fit(DROPOUT, table, waves=WAVES, equal=TIED, cov="observed")

    def log_likelihood(p):
        total = 0
        for before, now in [("y1", "y2"), ("y2", "y3")]:
            risk = table[table[before].notna()]
            last = {before: column(risk, before)}
            total += selection_likelihood(
                column(risk, now),
                lambda y, now=now, last=last: stats.norm.pdf(
                    y, linear(p, now, **last), p[f"sigma({now})"]
                ),
                lambda y, now=now, last=last: expit(
                    linear(p, f"missing({now})", **last, **{now: y})
                ),
                GRID,
                WEIGHTS,
            )
        return total

    assert not (table["y2"].isna() & table["y3"].notna()).any()
    assert fit.joint.params["missing(y2)~y2"] == pytest.approx(
        fit.joint.params["missing(y3)~y3"]
    )
    check_maximum(fit, log_likelihood)


def test_a_hazard_on_the_last_wave_seen_is_at_random():
    model = ["y3 ~ y2", "y2 ~ y1", "missing(y3) ~ y2"]

    def mechanism(**keywords):
        return mf.ignorability(model, trial(), **keywords)["mechanism"][0]

    assert mechanism(waves=WAVES) == "MAR"
    assert mechanism() == "NMAR"


def test_intermittent_gaps_are_refused_as_waves():
    table = trial().assign(y3=lambda t: t["y3"].fillna(0.5))

    with pytest.raises(
        mf.DataError, match=r"'y3' is seen after 'y2'.*row \d+.*monotone"
    ):
        mf.fit(DROPOUT, table, waves=WAVES)


def test_a_fit_simulates_its_own_gaps():
    fit = mf.fit(DROPOUT, trial(3000), waves=WAVES, equal=TIED)
    again = mf.fit(fit.model, fit.simulate(seed=1))

    assert (abs(again.joint.params - fit.joint.params) / fit.joint.bse).max() < 4


def test_the_slope_has_a_profile_and_a_likelihood_ratio_test():
    table = hidden_by_value(make_table(500), "y")
    fit, null = (mf.fit(["y ~ x + z", f"missing(y) ~ {t}"], table) for t in ("y", "1"))
    limit = fit.profile("missing(y)~y").lower
    held = mf.fit(fit.model.equations, table, fixed={"missing(y)~y": limit})

    assert fit.lr_test(null).statistic == pytest.approx(
        2 * (fit.llf - null.llf), abs=1e-5
    )
    assert 2 * (fit.llf - held.llf) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_frequencies_equal_repeated_rows():
    table = hidden_by_value(make_table(150), "y").assign(n=np.arange(150) % 3 + 1)
    model = ["y ~ x", "missing(y) ~ y"]
    counted = mf.fit(model, table, weights=mf.frequencies("n"))
    repeated = mf.fit(model, table.loc[table.index.repeat(table["n"])])

    pd.testing.assert_frame_equal(
        counted.joint.tidy(), repeated.joint.tidy(), rtol=1e-4
    )


def test_a_term_beside_its_own_offset(gappy):
    plain, offset = (
        mf.fit(f"event ~ x + w{more}", gappy) for more in ("", " + offset(x)")
    )

    assert offset.params["x"] == pytest.approx(plain.params["x"] - 1)


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (["y ~ x", "missing(y) ~ y"], {"cases": "response"}, "cases='all'"),
        (
            ["y ~ x", "missing(y) ~ observed(x)", "missing(x) ~ observed(y)"],
            {},
            "cycle",
        ),
        (["y ~ x", "missing(y) ~ y", "observed(y) ~ x"], {}, "twice"),
        (["y ~ x", "missing(y) ~ y + mar()"], {}, "whole right side"),
        (["y ~ mar()"], {}, "whole right side"),
        (["missing(y) ~ mar()"], {}, "analysis"),
        (
            ["y ~ x", "missing(y) ~ y"],
            {"family": {"missing(y)": "poisson"}},
            "binomial",
        ),
        (["y ~ x", "observed(y, 'a') ~ y"], {}, r"observed\(y\)"),
        (["y ~ x", "missing(why) ~ x"], {}, "no column 'why'"),
        (["y ~ x"], {"waves": ["y", "y9"]}, "no column 'y9'"),
    ],
)
def test_bad_models_are_refused(gappy, model, keywords, message):
    with pytest.raises(mf.MissfitError, match=message):
        mf.fit(model, gappy, **keywords)
