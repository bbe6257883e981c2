import numpy as np
import pytest

from missfit.errors import DataError
from missfit.inference.survey import SurveyDesign

H = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2])
C = np.array([7, 7, 3, 3, 9, 7, 3, 3, 7, 1, 2, 2])
W = np.array([2, 2, 3, 1, 4, 5, 1, 2, 2, 3, 1, 6])
X = np.array([1, 4, 2, 8, 5, 7, 3, 0, 6, 9, 2, 4])
Y = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8])
ALL = np.arange(12)
DOMAIN = np.flatnonzero((X > 1) & (X < 7) & (H < 2) & (C != 9))


def design(cluster, strata):
    return SurveyDesign(cluster, strata, ["north", "south", "west"], "region", ALL)


# In R, with ~1 for no clusters and NULL for no strata:
#   s <- survey::svydesign(~c, strata = ~h, weights = ~w, data = d, nest = TRUE)
#   u <- subset(s, x > 1 & x < 7 & h < 2 & c != 9)   # or s, for all rows
#   vcov(svytotal(~x + y, u)); degf(u)
@pytest.mark.parametrize(
    ("cluster", "strata", "rows", "variance", "df"),
    [
        (C, H, ALL, [2013, 1851, 3726], 4),
        (C, H, DOMAIN, [133, 106, 188], 2),
        (C, None, ALL, [1276.5, 1267.75, 2589], 4),
        (C, None, DOMAIN, [391, 269, 256], 1),
        (None, H, ALL, [1789, 1766.5, 3447.66666667], 9),
        (None, H, DOMAIN, [205, 169, 226.666666667], 2),
        (None, None, ALL, [1586.45454545, 1644, 3057.45454545], 11),
        (None, None, DOMAIN, [199.545454545, 164.909090909, 213.454545455], 3),
    ],
)
def test_variance_and_df_match_r_survey(cluster, strata, rows, variance, df):
    survey = design(cluster, strata)
    rows = rows[::-1]
    result = survey.variance_of_total([((W * np.array([X, Y]))[:, rows], rows)])

    assert result[np.triu_indices(2)] == pytest.approx(variance, rel=1e-10)
    assert survey.degrees_of_freedom(rows) == df


def test_a_stratum_with_one_cluster_is_named():
    with pytest.raises(DataError, match=r"stratum 'west' of 'region'.*Merge"):
        design(np.where(H == 2, 1, C), H).check()


def test_a_single_cluster_in_all_is_refused():
    with pytest.raises(DataError, match="single cluster"):
        design(np.zeros(12, int), None).check()


def test_an_unused_stratum_label_is_ignored():
    result = design(None, 2 * (ALL % 2)).variance_of_total([(X[None], ALL)])

    expected = 6 * (X[::2].var(ddof=1) + X[1::2].var(ddof=1))
    assert result[0, 0] == pytest.approx(expected)
