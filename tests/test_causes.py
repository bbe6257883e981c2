"""Causes of gaps: their likelihoods, what may be left out, and their labels."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from brute import check_maximum, line, linear
from conftest import make_table, with_gaps
from scipy import stats
from scipy.special import expit, ndtr

import missfit as mf

HAZARDS = {"moved": "z", "refused": "y", "ill": "y + z", "lost": "1"}
TRUTH = {"y~Intercept": 0, "y~x": 1, "sigma(y)": 1}
TRUTH |= {f"missing(y,{cause})~Intercept": -1.8 for cause in HAZARDS}
TRUTH |= {"missing(y,moved)~z": 1.5, "missing(y,refused)~y": 1.2}
TRUTH |= {"missing(y,ill)~y": -1, "missing(y,ill)~z": -1}


def model(**changed):
    hazards = HAZARDS | changed
    return ["y ~ x", *(f"missing(y, '{c}') ~ {t}" for c, t in hazards.items())]


def survey(causes="ordered", **relabelled):
    design = make_table(1200)[["x", "z"]]
    table = mf.simulate(model(), TRUTH, design, causes=causes, seed=1)
    vague = table["y__reason"].map(lambda label: relabelled.get(label, label))
    return table.assign(y__reason=vague.where(table.index % 2 == 0, table["y__reason"]))


def by_hand(table, competing, link=expit):
    grid, weights = line(-10, 10, 100)
    seen = table["y"].notna().to_numpy()[:, None]
    y = np.where(seen, table[["y"]], grid)
    x, z = table[["x"]].to_numpy(), table[["z"]].to_numpy()
    labels = table["y__reason"].fillna("|".join(HAZARDS))

    def log_likelihood(p):
        slots = [
            linear(
                p,
                f"missing(y,{cause})",
                **{n: v for n, v in (("y", y), ("z", z)) if n in terms},
            )
            for cause, terms in HAZARDS.items()
        ]
        left, chance = 1, 0
        for cause, slot in zip(HAZARDS, slots, strict=True):
            hazard = link(slot) if cause == "refused" else expit(slot)
            own = (
                np.exp(slot) / (1 + sum(map(np.exp, slots)))
                if competing
                else left * hazard
            )
            chance = chance + own * labels.str.contains(cause).to_numpy()[:, None]
            left = left - own
        density = stats.norm.pdf(y, linear(p, "y", x=x), p["sigma(y)"])
        return np.log(
            (density * np.where(seen, left / 100, chance * weights)).sum(1)
        ).sum()

    return log_likelihood


@pytest.mark.parametrize("causes", ["ordered", "competing"])
@pytest.mark.parametrize(
    "vague",
    [
        {},
        {"refused": "refused|ill", "ill": "refused|ill"},
        {"moved": "lost|moved", "ill": None},
    ],
)
def test_known_partly_known_and_unknown_causes(causes, vague):
    table = survey(causes, **vague)
    fit = mf.fit(model(), table, causes=causes, cov="observed")

    check_maximum(fit, by_hand(table, causes == "competing"))
    if not vague:
        assert (abs(fit.joint.params - pd.Series(TRUTH)) / fit.joint.bse).max() < 4


def test_each_cause_has_its_own_link():
    table = survey(refused="refused|ill")
    fit = mf.fit(
        model(),
        table,
        family={"missing(y, 'refused')": "binomial:probit"},
        cov="observed",
    )

    check_maximum(fit, by_hand(table, False, ndtr))
    assert list(fit.equations["missing(y, 'refused')"].params.index) == [
        "Intercept",
        "y",
    ]


@pytest.mark.parametrize("terms", ["z", "1", "x + I(x**2)"])
def test_full_is_semi_direct_plus_a_binary_regression(terms):
    table = survey()
    full = mf.fit(model(moved=terms), table, cov="observed")
    semi = mf.fit(model(moved="mar()"), table, cov="observed")
    binary = mf.fit(
        f"moved ~ {terms}", table.assign(moved=table["y__reason"] == "moved")
    )
    shared = semi.joint.params.index

    assert full.llf == pytest.approx(semi.llf + binary.llf, abs=1e-6)
    assert full.joint.params[shared].to_numpy() == pytest.approx(
        semi.joint.params.to_numpy(), abs=1e-6
    )
    assert full.joint.bse[shared].to_numpy() == pytest.approx(
        semi.joint.bse.to_numpy(), rel=1e-5
    )


def test_the_report_says_what_may_be_left_out_and_why():
    report = mf.fit(model(moved="mar()"), survey()).ignorability.set_index("cause")

    assert list(report["mechanism"]) == ["MAR", "NMAR", "NMAR", "MCAR"]
    assert list(report["ignorable"]) == [True, False, False, True]
    assert list(report["modelled"]) == [False, True, True, True]
    assert "'y'" in report.loc["refused", "why"]
    assert report["rows"].to_dict() == survey()["y__reason"].value_counts().to_dict()
    pd.testing.assert_frame_equal(
        mf.ignorability(model(moved="mar()"), survey()).set_index("cause"), report
    )


@pytest.mark.parametrize(
    ("vague", "causes", "reason"),
    [
        ({"moved": "moved|refused"}, "ordered", "not recorded well enough.*'refused'"),
        ({"ill": None}, "ordered", "not recorded well enough"),
        ({}, "competing", "competes with 'refused'"),
    ],
)
def test_a_mar_that_would_bias_the_fit_is_refused(vague, causes, reason):
    with pytest.raises(mf.ModelError, match=f"would bias the fit.*{reason}"):
        mf.fit(model(moved="mar()"), survey(**vague), causes=causes)


def test_the_report_prints_in_full():
    report = mf.ignorability(model(moved="mar()"), survey())
    text = " ".join(str(report).split())

    assert all(why in text for why in report["why"])
    assert "y moved" in text


def test_a_mar_inside_a_recorded_set_of_other_causes_is_refused():
    equations = ["y ~ x", *(model()[2:3]), "missing(y, 'moved') ~ mar()", *model()[3:]]

    with pytest.raises(mf.ModelError, match="would bias"):
        mf.fit(equations, survey(ill="refused|ill"))


def test_a_run_of_causes_at_random_is_dropped_together():
    table = survey(moved="moved|lost")
    run = ["missing(y, 'lost') ~ 1", "missing(y, 'moved') ~ mar()"]
    fit = mf.fit(["y ~ x", *run, *model()[2:4]], table)
    full = mf.fit(["y ~ x", run[0], *model()[1:4]], table)

    assert fit.params.to_numpy() == pytest.approx(full.params.to_numpy(), abs=1e-6)
    assert any("missing(y, 'lost') was left out" in note for note in fit.notes)


@pytest.mark.parametrize("causes", ["ordered", "competing"])
def test_all_at_random_is_the_direct_likelihood(causes):
    table = survey().drop(columns="y__reason")
    fit = mf.fit(model(**dict.fromkeys(HAZARDS, "mar()")), table, causes=causes)

    assert fit.llf == pytest.approx(mf.fit("y ~ x", table).llf)


def test_a_hazard_tied_to_one_that_is_needed_is_needed():
    equal = [["missing(y,moved)~z", "missing(y,ill)~z"]]

    assert not mf.ignorability(model(), survey(), equal=equal)["ignorable"][0]


def test_two_constant_causes_cannot_be_separated():
    equations = ["y ~ x", "missing(y, 'a') ~ 1", "missing(y, 'b') ~ 1"]

    with pytest.raises(mf.NotIdentifiedError, match="record the causes"):
        mf.fit(equations, survey().drop(columns="y__reason"))


def test_fits_that_keep_different_factors_are_not_compared():
    table = survey()

    with pytest.raises(mf.ModelError, match="cannot be compared"):
        mf.fit(model(), table).lr_test(mf.fit(model(moved="mar()"), table))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_labels_compare_as_text(kind):
    table, codes = survey(), dict(zip(HAZARDS, (1, 2, 3, 4), strict=True))
    fit = mf.fit(model(), table)
    numbered = [
        "y ~ x",
        *(f"missing(y, {codes[c]}.0) ~ {t}" for c, t in HAZARDS.items()),
    ]
    coded = table.assign(why=table.pop("y__reason").map(codes).fillna(0))
    typed = survey(moved=" Moved", ill="ILL ").astype({"y__reason": "category"})

    assert mf.fit(numbered, kind(coded), reasons={"y": "why"}).llf == pytest.approx(
        fit.llf
    )
    assert mf.fit(model(), kind(typed)).llf == pytest.approx(fit.llf)


def test_an_undeclared_label_is_refused():
    with pytest.raises(
        mf.DataError, match=r"'lost' in row.*missing\(y, 'lost'\) ~ mar"
    ):
        mf.fit(model()[:-1], survey())


def test_a_cause_with_no_rows_is_left_out_and_said():
    fit = mf.fit(model(died="y"), survey(), fixed={"missing(y,died)~y": 1})

    assert fit.llf == pytest.approx(mf.fit(model(), survey()).llf)
    assert any("missing(y, 'died') was left out" in note for note in fit.notes)


def test_a_cause_recorded_only_beside_values_is_refused():
    table = survey()
    table.loc[table["y__reason"] == "lost", "y"] = 1.5

    with pytest.raises(mf.DataError, match="has a value wherever its reason is 'lost'"):
        mf.fit(model(), table)


def test_an_odd_label():
    table = survey().replace({"y__reason": {"moved": "~5 km, (abroad)"}})
    equations = [text.replace("moved", "~5 km, (abroad)") for text in model()]

    assert mf.fit(equations, table).llf == pytest.approx(mf.fit(model(), survey()).llf)


def test_a_dot_leaves_out_the_reasons():
    assert list(mf.fit("y ~ .", survey()).params.index) == ["Intercept", "x", "z"]


def test_declared_codes_become_causes_and_undeclared_ones_draw_a_warning():
    table = pd.DataFrame({"age": [34, 41, -99, 45]})
    declared = mf.fit("age ~ 1", mf.decode(table, {"age": {-99: "refused"}}))
    with pytest.warns(mf.CodeWarning, match="'age' holds -99"):
        undeclared = mf.fit("age ~ 1", table)

    assert declared.params["Intercept"] == pytest.approx(40)
    assert undeclared.params["Intercept"] == pytest.approx(5.25)
    assert any("-99" in note for note in undeclared.notes)


def smokers(label="not applicable"):
    table = with_gaps(make_table(), "y", "x")
    none = make_table()["x"] < -0.3
    table.loc[none, "y"] = np.nan
    return table.assign(y__reason=np.where(none, label, None)), ~none


@pytest.mark.parametrize("equations", [["y ~ x + z"], ["y ~ x + z", "missing(y) ~ y"]])
def test_a_response_that_is_not_applicable_is_not_hidden(equations):
    table, applies = smokers("Not Applicable")
    fit, part = mf.fit(equations, table), mf.fit(equations, table[applies])

    assert fit.llf == pytest.approx(part.llf)
    assert fit.mean().params.to_numpy() == pytest.approx(part.mean().params.to_numpy())
    assert any(f"not applicable: {(~applies).sum()}" in note for note in fit.notes)


def test_such_a_row_stays_in_the_other_equations():
    table, applies = smokers()
    fit = mf.fit(["y ~ z", "w ~ z"], table, auxiliary="heavy")
    alone = mf.fit(["y ~ z", "w ~ z"], table)
    filled = table["y"].fillna(alone.predict())[applies]

    assert fit.nobs == 300
    assert alone.equations["w"].params.to_numpy() == pytest.approx(
        mf.fit("w ~ z", table).params.to_numpy()
    )
    assert alone.mean("y").params.iloc[0] == pytest.approx(filled.mean())
    assert alone.simulate(seed=1)["y"].isna().equals(~applies)
    assert (~applies).sum() in list(alone.ignorability["rows"])


def test_a_predictor_that_is_not_applicable_is_refused():
    table, applies = smokers()
    fit = mf.fit("w ~ y", table, subset=applies)

    for call in (lambda: mf.fit("w ~ y", table), lambda: fit.predict(table)):
        with pytest.raises(
            mf.DataError, match=r"'y' is not applicable in row.*subset="
        ):
            call()
    assert mf.fit("w ~ observed(y) + observed(y):y", table).converged


def test_death_ends_the_later_waves():
    table, applies = smokers()
    table = table.assign(
        later=table["heavy"].where(table["y"].notna()), first=table["z"]
    )
    equations = ["first ~ 1", "y ~ first", "later ~ y", "missing(y) ~ y"]
    fit = mf.fit(equations, table, waves=["first", "y", "later"])
    alive = mf.fit(equations[1:], table[applies], waves=["first", "y", "later"])

    assert fit.equations["y"].params.to_numpy() == pytest.approx(
        alive.params.to_numpy(), rel=1e-5
    )
    assert fit.mean("later").params.iloc[0] == pytest.approx(
        alive.mean("later").params.iloc[0], rel=1e-4
    )


@pytest.mark.parametrize(
    "label",
    ["NAP", "Inapplicable", "Legitimate skip", "N/A", "Schedule not-applicable", "NA"],
)
def test_look_alikes_of_not_applicable_are_asked_about(label):
    table, applies = smokers(label)

    with pytest.raises(mf.DataError, match=r"'y'.*not_applicable="):
        mf.fit("y ~ x", table)
    assert mf.fit(
        "y ~ x", mf.decode(table, not_applicable=[label])
    ).llf == pytest.approx(mf.fit("y ~ x", table[applies]).llf)
    assert mf.fit("y ~ x", mf.decode(table, applicable=[label])).llf == pytest.approx(
        mf.fit("y ~ x", table[["y", "x"]]).llf
    )


def test_an_arrow_dictionary_keeps_its_gaps_and_its_order():
    table = with_gaps(make_table(), "g")
    table["g"] = pd.Categorical(table["g"], ["c", "a", "b"], ordered=True)
    arrow = mf.fit("y ~ g", pa.Table.from_pandas(table))

    pd.testing.assert_frame_equal(
        arrow.joint.tidy(), mf.fit("y ~ g", table).joint.tidy()
    )
