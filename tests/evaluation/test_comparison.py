import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from kmae.evaluation.comparison import compare, holm

from .synthetic import BINARY, GRADES, predictions_of, simulate


def right_on(correct, groups=None):
    groups = np.arange(len(correct)) if groups is None else groups
    labels = groups % 2
    decisions = np.where(correct, labels, 1 - labels)
    return predictions_of(BINARY, labels, np.eye(2)[decisions], decisions, groups)


@pytest.mark.parametrize(("only_first", "only_second"), [(1, 0), (4, 0), (9, 2), (12, 25)])
def test_on_independent_images_the_permutation_test_is_mcnemars(only_first, only_second):
    first, second = np.ones((2, 400), dtype=bool)
    second[:only_first] = first[100 : 100 + only_second] = False
    comparison = compare([right_on(first)], [right_on(second)], "accuracy")
    expected = mcnemar([[0, only_first], [only_second, 0]], exact=True).pvalue
    assert comparison.difference.value == pytest.approx((only_first - only_second) / 400)
    assert comparison.permutation_p == pytest.approx(expected, abs=0.01)
    assert comparison.p >= comparison.permutation_p


def test_the_permutation_test_swaps_whole_patients_as_scipys_does():
    first, second = simulate(GRADES, 9, skill=2.5), simulate(GRADES, 9, skill=0.5, seed=1)
    choices = np.stack([first.decisions, second.decisions])

    def difference(one, other):
        decisions = (choices[choice[first.groups], np.arange(len(first))] for choice in (one, other))
        kappas = [cohen_kappa_score(first.labels, each, labels=range(5), weights="quadratic") for each in decisions]
        return kappas[0] - kappas[1]

    expected = stats.permutation_test((np.zeros(9, int), np.ones(9, int)), difference, permutation_type="samples")
    comparison = compare([first], [second], "quadratic_kappa")
    assert comparison.difference.value == pytest.approx(expected.statistic)
    assert comparison.permutation_p == pytest.approx(expected.pvalue, abs=0.01)


def test_with_one_seed_the_t_test_is_statsmodels_clustered_one():
    groups = np.repeat(np.arange(30), 4)
    first, second = np.random.default_rng(0).random((2, 120)) < [[0.85], [0.7]]
    model = sm.OLS(first.astype(float) - second, np.ones(120))
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True).pvalues[0]
    assert compare([right_on(first, groups)], [right_on(second, groups)], "accuracy").t_test_p == pytest.approx(
        expected
    )


def test_where_only_seeds_vary_the_t_test_is_scipys_paired_one():
    groups = np.repeat(np.arange(50), 10)
    first, second = [9, 6, 8], [5, 6, 7]
    runs = [[right_on(np.arange(500) % 10 < right, groups) for right in method] for method in (first, second)]
    comparison = compare(*runs, "accuracy")
    assert comparison.permutation_p < 0.001
    assert comparison.p == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_methods_that_always_agree_are_not_shown_to_be_equal():
    run = right_on(np.ones(100, dtype=bool))
    comparison = compare([run], [run], "balanced_accuracy")
    assert comparison.p == 1
    assert comparison.difference.low < -0.02 < 0.02 < comparison.difference.high


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
@pytest.mark.lengthy
def test_holm_equals_statsmodels(p_values):
    np.testing.assert_allclose(holm(p_values), multipletests(p_values, method="holm")[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed_spread", "advantage", "low", "high"), [(0, 0, 0, 0.06), (0.3, 0, 0, 0.06), (0, 0.5, 0.8, 1)]
)
def test_equal_methods_are_seldom_told_apart_and_unequal_ones_often(seed_spread, advantage, low, high):
    random = np.random.default_rng(0)
    p_values = []
    for cohort in range(200):
        skills = 1.3 + np.array([[advantage], [0]]) + seed_spread * random.normal(size=(2, 3))
        runs = [simulate(BINARY, 100, skill, cohort, seed) for seed, skill in enumerate(skills.ravel())]
        p_values.append(compare(runs[:3], runs[3:], "balanced_accuracy").p)
    rate = np.mean(np.array(p_values) < 0.05)
    print(f"\nseed spread {seed_spread}, advantage {advantage}: told apart in {rate:.1%}")
    assert low <= rate <= high
