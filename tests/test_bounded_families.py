"""The beta and the Dirichlet: values on a bound, missing parts, and selection."""

import json
import math
import re
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from scipy import integrate, special, stats

import missfit as mf
from missfit.data.table import Column
from missfit.families import Beta, Dirichlet, as_family
from missfit.families.selected import MAX_SELECTED_PARTS, Selected
from missfit.families.stored import family_from, family_record
from missfit.numerics.special import log_gamma

pytestmark = pytest.mark.usefixtures("kernels")

NAN, NO_CUTS, ABC = np.nan, np.zeros(0), ("a", "b", "c")
ERRORS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
BETAS = [
    *(Beta(link) for link in ERRORS),
    Beta("probit", (10, 30), "censor", 0.4),
    Beta("logit", (0, 100), "squeeze").squeezed(50),
    Beta("cloglog", (-1, 1), "inflate"),
    Beta(boundary="inflate", masses=("one",)),
    Beta(boundary="inflate", masses=()),
]
DIRICHLETS = [
    Dirichlet(parts=("a", "b")),
    Dirichlet(parts=ABC),
    Dirichlet("log", (0, 100), parts=ABC),
    Dirichlet("logit", (0, 100), "censor", 0.5, ABC),
    Dirichlet("log", boundary="censor", resolution=0.01, parts=ABC),
    Dirichlet(bounds=(1, 5), boundary="squeeze", parts=(*ABC, "d")).squeezed(50),
]
every_family = pytest.mark.parametrize(
    "family", BETAS + DIRICHLETS, ids=lambda f: f.label
)


def n_slots(family):
    return len(family.mean_labels) + len(family.shapes)


def slots(*values):
    return [np.atleast_1d(np.asarray(x, dtype=float)) for x in values]


def beta_slots(a, b):
    return slots(np.log(a / b), np.log(a + b))


def every_pattern(family):
    """Rows with each set of gaps, and with values on a bound where they may be."""
    low, high = family.original or family.bounds
    if isinstance(family, Beta):
        y = low + (high - low) * np.array([0.2, 0.7, NAN, 0, 1, NAN, NAN])
        return y[None, ~family.invalid(y, None)]
    count = len(family.parts)
    rows = [np.arange(1.0, count + 1)]
    if family.original or family.boundary == "censor":
        rows += [np.arange(count), np.eye(count)[0]]
    gaps = list(product([0, NAN], repeat=count))
    shares = np.array([row / row.sum() + gap for row in rows for gap in gaps]).T
    return low + (high - low) * shares


def check_derivatives(family, response, eta, step=1e-5, tolerance=2e-6):
    found = family.derivatives(response, eta, 2)
    assert np.isfinite(found.value).all()
    np.testing.assert_allclose(family.derivatives(response, eta, 0).value, found.value)

    def close(x, y):
        np.testing.assert_allclose(x + 0 * y, y + 0 * x, tolerance, tolerance)

    for j in range(len(eta)):
        up, down = (
            family.derivatives(
                response, [e + h * (k == j) for k, e in enumerate(eta)], 1
            )
            for h in (step, -step)
        )
        close(found.first[j], (up.value - down.value) / (2 * step))
        for k in range(len(eta)):
            close(found.pair(j, k), (up.first[k] - down.first[k]) / (2 * step))


def random_slots(count, rows, layout, rng):
    shapes = [{"1": (1,), "N": (rows,), "K": (2, rows)}[code] for code in layout]
    return [rng.normal(0.3, 0.7, shapes[j % len(shapes)]) for j in range(count)]


def value_of(family, y, eta, events=None):
    y = np.array(y, dtype=float)
    if events is None:
        return family.derivatives(family.prepare(y, None), eta, 0).value
    response = family.arranged(y, np.array(events, dtype=float))
    return family.derivatives(response, eta, 0).value


def chance(link, event, line):
    if link == "cloglog":
        return -np.expm1(-np.exp(line)) if event else np.exp(-np.exp(line))
    return {"logit": special.expit, "probit": special.ndtr}[link](
        (2 * event - 1) * line
    )


def beta_mean_of(g, a, b):
    """E g(Y), in pieces, with the end points' singularities as algebraic weights."""
    mean, spread = stats.beta.mean(a, b), stats.beta.std(a, b)
    cuts = np.r_[np.linspace(0, 1, 21), mean + spread * np.array([-9, -3, 0, 3, 9, 27])]
    cuts, total = np.unique(cuts[(cuts >= 0) & (cuts <= 1)]), 0.0
    for low, high in pairwise(cuts):
        p, q = min(a - 1, 0) * (low == 0), min(b - 1, 0) * (high == 1)

        def integrand(y, p=p, q=q):
            logs = special.xlogy(a - 1 - p, y) + special.xlog1py(b - 1 - q, -y)
            return g(y) * np.exp(logs - special.betaln(a, b))

        weight = {"weight": "alg", "wvar": (p, q)} if p or q else {}
        options = {"epsabs": 0, "epsrel": 1e-11, "full_output": True}
        total += integrate.quad(integrand, low, high, **options, **weight)[0]
    return total


def test_log_gamma_matches_scipy():
    x = np.r_[np.geomspace(1e-100, 1e65, 300), np.linspace(0.01, 20, 300)]
    usual = special.gammaln(x), special.digamma(x), special.polygamma(1, x)
    np.testing.assert_allclose(log_gamma(x, 2), usual, rtol=1e-12, atol=1e-12)


@every_family
@pytest.mark.parametrize("layout", ["1", "N", "K1", "1KN"])
def test_derivatives_match_differences(family, layout):
    y = every_pattern(family)
    y = y[~np.isnan(y)] if isinstance(family, Beta) else y
    eta = random_slots(n_slots(family), y.shape[-1], layout, np.random.default_rng(0))
    check_derivatives(family, family.prepare(y, None), eta)


@every_family
@pytest.mark.parametrize(("own", "lines"), [("1", "1"), ("K1", "N"), ("N", "K1")])
def test_derivatives_with_hazards_match_differences(family, own, lines):
    rng, y = np.random.default_rng(1), every_pattern(family)
    parts = [0, len(y) - 1, 0 if len(y) > 3 else len(y) // 2]
    selected = Selected(family, tuple(zip(parts, ERRORS, strict=True)))
    events = rng.choice([0, 1, NAN], (3, y.shape[1]), p=[0.45, 0.45, 0.1])
    eta = random_slots(n_slots(family), y.shape[1], own, rng)
    eta += [x - 0.5 for x in random_slots(6, y.shape[1], lines, rng)]
    check_derivatives(selected, selected.arranged(y, events), eta)


@every_family
@pytest.mark.parametrize("wild", [NAN, np.inf, -np.inf, 1e6, -800, 40])
def test_wild_slots_do_not_raise(family, wild):
    y = every_pattern(family)[:, -8:]
    selected = Selected(family, ((0, "cloglog"),))
    response = selected.arranged(y, np.zeros((1, y.shape[1])))
    for j in range(n_slots(family) + 2):
        eta = slots(*(wild if k == j else 0.5 for k in range(n_slots(family) + 2)))
        assert selected.derivatives(response, eta, 2).value.shape == y.shape[1:]
        family.completed(y, eta[:-2], np.full(y.shape, 0.3))


@pytest.mark.parametrize(("a", "b"), list(product([0.005, 0.7, 30, 5_000], repeat=2)))
@pytest.mark.parametrize("eps", [1e-6, 0.01, 0.4])
def test_a_censored_beta_has_the_probability_of_the_end(a, b, eps):
    family = Beta("logit", (0, 10), "censor", 10 * eps)
    found = value_of(family, [0, 10, 3], beta_slots(a, b))
    tails = special.betainc([a, b], [b, a], eps)

    np.testing.assert_allclose(np.exp(found[:2]), tails, rtol=1e-10, atol=1e-280)
    assert found[2] == pytest.approx(stats.beta.logpdf(3, a, b, 0, 10), abs=1e-9)
    response = family.prepare(np.array([0.0, 10]), None)
    check_derivatives(family, response, beta_slots(a, b), 1e-4, 1e-5)


def test_an_inflated_beta_learns_its_masses(table):
    family = Beta(bounds=(0, 10), boundary="inflate")
    found = value_of(family, [0, 10, 3], beta_slots(2, 3) + slots(*np.log([0.5, 2])))
    usual = np.array([0.5, 2, stats.beta.pdf(3, 2, 3, 0, 10)]) / 3.5
    np.testing.assert_allclose(np.exp(found), usual)

    bound = family.bind(Column("y", np.array([10, 3, NAN, 4])), None)
    assert [shape.name for shape in bound.shapes] == ["phi", "one"]
    assert bound.invalid(np.array([0, 5, 10, 11]), None).tolist() == [1, 0, 0, 1]
    assert bound.label.endswith("inflated at 10")
    with pytest.raises(mf.DataError, match="binomial"):
        family.bind(Column("y", np.array([0.0, 10])), None)

    table.loc[:49, "share"] = 0
    fit = mf.fit("share ~ x", table, family=Beta(boundary="inflate"))
    inside = mf.fit("share ~ x", table[50:], family="beta")
    np.testing.assert_allclose(fit.params, inside.params, 1e-5)
    assert fit.joint.params["zero(share)"] == pytest.approx(50 / 250, 1e-5)


def test_a_beta_names_its_policies():
    assert all(word in Beta().domain for word in ("censor", "inflate", "squeeze"))
    bound = Beta(boundary="squeeze").bind(Column("y", np.array([0, 0.5, 1])), None)
    assert bound.label == "beta, logit link, squeezed off the bounds"
    assert "censored within 0.4" in BETAS[3].label


@pytest.mark.parametrize("link", ["logit", "log"])
def test_a_dirichlet_pools_its_missing_parts(link):
    a, shares = np.array([0.4, 2, 3, 1.5]), np.array([0.1, 0.2, 0.3, 0.4])
    family = Dirichlet(link, (0, 100), parts=(*ABC, "d"))
    eta = slots(*np.log(a if link == "log" else [*a[:3] / a[3], a.sum()]))
    for gaps in map(np.array, product([False, True], repeat=4)):
        cells = [
            np.r_[x[~gaps], [x[gaps].sum()] * int(gaps.any())] for x in (shares, a)
        ]
        usual = 0 if gaps.all() else stats.dirichlet.logpdf(*cells)
        found = value_of(family, np.where(gaps, NAN, 100 * shares)[:, None], eta)
        assert found == pytest.approx(usual - (len(cells[0]) - 1) * np.log(100))


def test_tiny_rounded_censored_and_squeezed_parts():
    a, family = np.array([0.4, 2, 3]), Dirichlet("log", parts=ABC)
    eta, y = slots(*np.log(a)), np.array([[1e-200, 1e-30, 1], [0.202, 0.303, 0.505]]).T
    assert family.problem(y) is None
    usual = stats.dirichlet.logpdf(y / y.sum(axis=0), a)
    np.testing.assert_allclose(value_of(family, y, eta), usual)

    censored = Dirichlet("log", (0, 100), "censor", 1e-5, ABC)
    found = value_of(censored, [[0, NAN], [40, NAN], [60, 100]], eta)
    zero = stats.beta.logcdf(1e-7, 0.4, 5) + stats.beta.logpdf(40, 2, 3, 0, 100)
    np.testing.assert_allclose(
        found, [zero, stats.beta.logcdf(1e-7, 2.4, 3)], atol=1e-6
    )

    squeezed = replace(family, boundary="squeeze").squeezed(10)
    y = np.array([[0, 0.4, 0.6], [1, NAN, NAN]]).T
    by_hand = value_of(family, (9 * y + 1 / 3) / 10, eta) + np.log(0.9) * np.r_[2, 1]
    np.testing.assert_allclose(value_of(squeezed, y, eta), by_hand)
    assert "squeezed" in squeezed.label
    assert family.squeezed(10) is family


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ([-0.1, 0.5, 0.6], "include -0.1 .*between 0 and 1. Correct"),
        ([20, 30, 50], r"add up to 100.*bounds=\(0, 100\)"),
        ([0.2, 0.3, 0.1], "add up to 0.6, not 1. Add a column"),
        ([0.5, 0.3, 0.3], "add up to 1.1, not 1. Correct"),
        ([0.7, 0.6, NAN], "exceed the whole.*1.3"),
        ([0, 0.4, 0.6], "include 0.*censor.*squeeze"),
        ([0.7, 0.3, NAN], "no room.*censor.*squeeze"),
    ],
)
def test_a_dirichlet_says_what_is_wrong_with_a_row(row, words):
    y = np.array([[0.33, 0.33, 0.33], row, [NAN] * 3]).T
    rows, clause = Dirichlet(parts=ABC).problem(y)
    assert rows.tolist() == [False, True, False]
    assert re.search(words, clause)
    lenient = Dirichlet(boundary="squeeze", parts=ABC)
    for family in (lenient, lenient.squeezed(3)):
        assert (family.problem(y) is None) == ("squeeze" in words)


@pytest.mark.parametrize("link", ["logit", "log"])
def test_a_dirichlet_starts_near_the_truth_without_complete_rows(link):
    rng, family = np.random.default_rng(0), Dirichlet(link, parts=ABC)
    y = family.draw([np.full(6_000, x) for x in (0.5, 1, 2)], NO_CUTS, None, rng)
    y[np.arange(6_000) % 3 != np.arange(3)[:, None]] = NAN
    np.testing.assert_allclose(family.start(y, None), [0.5, 1, 2], atol=0.1)
    for few in (y[:, :1], y[:, ::3], y * NAN):
        assert np.isfinite(family.start(few, None)).all()


@every_family
def test_draws_and_completions_have_the_mean_and_are_valid(family):
    rng, rows = np.random.default_rng(0), 4_000
    gaps = np.full((len(every_pattern(family)), rows), NAN)
    for level in (0.8, -5):  # the second gives tiny shapes
        eta = [np.full(rows, level + 0.2 * j) for j in range(n_slots(family))]
        mean = np.array(family.mean(eta, NO_CUTS))[:, 0]
        drawn = np.atleast_2d(family.draw(eta, NO_CUTS, None, rng))
        for y in (drawn, family.completed(gaps, eta, rng.random(gaps.shape))):
            np.testing.assert_allclose(y.mean(axis=1), mean, atol=0.03 * family.width)
            if isinstance(family, Beta):
                assert not family.invalid(y[0], None).any()
            else:
                assert family.problem(y) is None
            assert np.isfinite(value_of(family, y.squeeze(), eta)).all()
        if family.boundary == "censor":
            above = drawn - family.bounds[0]
            assert (above == 0).any() or level > 0
            assert (above[above > 0] >= family.resolution).all()


@every_family
def test_a_completion_keeps_what_was_seen(family):
    y, rng = every_pattern(family), np.random.default_rng(0)
    eta = random_slots(n_slots(family), y.shape[1], "N1", rng)
    filled = family.completed(y, eta, rng.random((max(len(y) - 1, 1), y.shape[1])))

    assert (filled == y)[~np.isnan(y)].all()
    assert np.isfinite(value_of(family, filled.squeeze(), eta)).all()
    if isinstance(family, Dirichlet):
        np.testing.assert_allclose(family.share(filled).sum(axis=0), 1)


def test_completions_are_the_conditional_quantiles():
    u = np.array([[0.01, 0.3, 0.6, 0.95], [0.5] * 4, [0.5] * 4])
    y = np.tile([[NAN], [0.1], [NAN], [0.3]], 4)
    family = Dirichlet("log", parts=(*ABC, "d"))
    filled = family.completed(y, slots(*np.log([0.5, 1, 2, 3])), u)
    np.testing.assert_allclose(filled[0], 0.6 * stats.beta.ppf(u[0], 0.5, 2))

    eta = beta_slots(2, 3) + slots(*np.log([0.25, 0.125]) + np.log(1.6))
    filled = Beta(boundary="inflate").completed(y[:1], eta, u[:1])
    between = stats.beta.ppf((u[0, 1:3] - 0.25) / 0.625, 2, 3)
    np.testing.assert_allclose(filled[0], [0, *between, 1])


@pytest.mark.parametrize("link", ERRORS)
@pytest.mark.parametrize(("low", "rise"), [(-1, 2.5), (3, -8), (-30, 2), (-4, 300)])
def test_a_missing_beta_matches_quadrature(link, low, rise):
    shapes = [(0.005, 0.005), (0.005, 40), (2, 0.3), (5_000, 5_000), (30, 5_000)]
    family, eta = Selected(Beta(), ((0, link),)), beta_slots(*np.array(shapes).T)
    for event in (0, 1):
        found = value_of(family, [[NAN] * 5], eta + slots(low, rise), [[event] * 5])
        for value, (a, b) in zip(found, shapes, strict=True):
            usual = beta_mean_of(
                lambda y, e=event: chance(link, e, low + rise * y), a, b
            )
            assert np.exp(value) == pytest.approx(usual, rel=2e-9, abs=1e-200)


@pytest.mark.parametrize("base", [Beta(), Dirichlet(parts=("a", "b"))], ids=str)
def test_a_tiny_expectation_keeps_its_derivatives(base):
    last = isinstance(base, Dirichlet)  # its last part is what the break leaves
    family = Selected(base, ((int(last), "logit"),))
    a, b = np.array([[0.005, 500], [3, 200], [0.5, 2]]).T
    eta = beta_slots(*((b, a) if last else (a, b))) + slots(-60, 80)
    response = family.arranged(np.full((1 + last, 3), NAN), np.ones((1, 3)))

    usual = beta_mean_of(lambda y: chance("logit", 1, 80 * y - 60), 3, 200)
    assert family.derivatives(response, eta, 0).value[1] == pytest.approx(np.log(usual))
    check_derivatives(family, response, eta)


def test_a_result_out_of_reach_is_minus_infinity():
    family = Selected(Dirichlet("log", parts=ABC), ((0, "logit"), (1, "logit")))
    response = family.arranged(np.full((3, 3), NAN), np.ones((2, 3)))
    eta = slots(0, 0, 7, -60, [1, 60, 1e6], -1, 1)
    found = family.derivatives(response, eta, 2)

    assert np.isneginf(found.value).tolist() == [False, True, True]
    assert np.isfinite([*found.first, *found.second.values()]).all()


def test_seen_values_masses_and_absent_terms():
    base = Beta(bounds=(0, 10), boundary="inflate")
    family = Selected(base, ((0, "logit"), (0, "probit")))
    eta = beta_slots(0.5, 3) + slots(*np.log([0.5, 2]), -1, 3, 0.5, -2)
    events = [[1, 0, 1, NAN], [0, NAN, 0, NAN]]
    found = np.exp(value_of(family, [[4, 10, NAN, NAN]], eta, events))

    def g(y):
        return chance("logit", 1, 3 * y - 1) * chance("probit", 0, 0.5 - 2 * y)

    seen = np.exp(value_of(base, [4, 10], eta[:4])) * [g(0.4), chance("logit", 0, 2)]
    unseen = (beta_mean_of(g, 0.5, 3) + 0.5 * g(0) + 2 * g(1)) / 3.5
    np.testing.assert_allclose(found, [*seen, unseen, 1], rtol=1e-9)


@every_family
def test_without_hazards_it_is_the_base(family):
    y = every_pattern(family)
    eta, seen = slots(*[0.4] * n_slots(family)), ~np.isnan(y).all(axis=0)
    found = value_of(Selected(family, ()), y, eta, np.zeros((0, y.shape[1])))
    np.testing.assert_allclose(found[seen], value_of(family, y[:, seen].squeeze(), eta))
    assert (found[~seen] == 0).all()


@pytest.mark.parametrize("a", [[0.4, 2, 0.7, 1.5], [0.005, 0.3, 0.01, 0.02]])
@pytest.mark.parametrize("parts", [(0, 2), (0, 1, 2), (1,)])
def test_missing_parts_match_quadrature(a, parts):
    lines = {0: (-1, 4), 1: (0.5, -3), 2: (1, -6)}
    base = Dirichlet("log", parts=(*ABC, "d"))
    family = Selected(base, tuple((part, "logit") for part in parts))
    eta = slots(*np.log(a), *(x for part in parts for x in lines[part]))
    y = [[NAN, 0.1], [NAN, NAN], [NAN, 0.3], [0.2, 0.2]]
    found = value_of(family, y, eta, np.ones((len(parts), 2))) - value_of(
        base, y, eta[:4]
    )

    def g(*shares):
        return math.prod(
            special.expit(lines[m][0] + lines[m][1] * shares[m]) for m in parts
        )

    def mean_of(f, a, b):
        total = integrate.quad(f, 0, 1, weight="alg", wvar=(a - 1, b - 1), epsabs=1e-12)
        return total[0] / special.beta(a, b)

    def given(v):
        left = 0.8 * (1 - v)
        return mean_of(lambda w: g(0.8 * v, left * w, left * (1 - w)), a[1], a[2])

    usual = [mean_of(given, a[0], a[1] + a[2]), g(0.1, 0.4, 0.3)]
    np.testing.assert_allclose(found, np.log(usual), atol=1e-9)


def test_the_order_of_the_most_parts_does_not_matter():
    count = MAX_SELECTED_PARTS
    base = Dirichlet("log", parts=tuple("abcdefg"[: count + 1]))
    family = Selected(base, tuple((m, "logit") for m in range(count)))
    rng, gaps = np.random.default_rng(0), np.full((count + 1, 1), NAN)
    a, lines = rng.normal(0, 2, count), rng.normal(0, 1.5, (count, 2))
    found = [
        value_of(
            family, gaps, slots(*a[::s], 0, *lines[::s].ravel()), np.ones((count, 1))
        )
        for s in (1, -1)
    ]
    assert np.isfinite(found).all()
    assert found[0] == pytest.approx(found[1], abs=1e-9)


@every_family
def test_a_family_is_saved_whole(family):
    assert family_from(json.loads(json.dumps(family_record(family)))) == family


def test_names_and_the_plain_record():
    assert as_family("dirichlet") == Dirichlet()
    assert as_family("dirichlet:log") == Dirichlet("log")
    assert list(family_record(Beta())) == ["name", "link", "bounds", "boundary"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *product(
            [Beta, Dirichlet],
            [
                {"link": "identity"},
                {"bounds": (1, 0)},
                {"bounds": 100},
                {"bounds": (0, "1")},
                {"boundary": "drop"},
                {"boundary": "censor"},
                {"boundary": "censor", "resolution": 0},
                {"boundary": "censor", "resolution": 0.5},
                {"boundary": "censor", "resolution": "small"},
                {"resolution": 0.01},
            ],
        ),
        (Beta, {"masses": ("zero",)}),
        (Beta, {"boundary": "inflate", "masses": "zero"}),
        (Dirichlet, {"boundary": "inflate"}),
        (Dirichlet, {"parts": ("a",)}),
        (Dirichlet, {"parts": ("a", "b", "a")}),
        (Selected, {"base": Beta(), "hazards": ((0, "log"),)}),
    ],
)
def test_bad_options_are_refused(kind, options):
    with pytest.raises(mf.ModelError):
        kind(**options)
