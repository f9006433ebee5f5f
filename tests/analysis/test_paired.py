import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from melu_lib.analysis import accuracy_interval, paired_test


@pytest.mark.parametrize(("right", "n"), [(0, 7), (7, 7), (300, 374), (1, 1)])
def test_the_interval_is_wilsons(right, n):
    expected = proportion_confint(right, n, method="wilson")
    assert accuracy_interval(np.arange(n) < right) == pytest.approx(expected)


@pytest.mark.parametrize("n", [12, 374, 50_000])
def test_without_groups_the_test_is_mcnemars(n):
    a, b = np.random.default_rng(n).random((2, n)) < [[0.81], [0.8]]
    table = [[0, (a & ~b).sum()], [(b & ~a).sum(), 0]]
    test, mirrored = paired_test(a, b), paired_test(b, a)
    assert test.pvalue == pytest.approx(mcnemar(table, exact=True).pvalue)
    assert test.low < test.difference == pytest.approx(a.mean() - b.mean())
    assert (mirrored.low, mirrored.high, mirrored.pvalue) == pytest.approx(
        (-test.high, -test.low, test.pvalue)
    )


def test_with_groups_every_swap_of_whole_groups_is_counted():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 10, 300)
    a, b = rng.random((2, 300)) < [[0.8], [0.7]]
    sums = np.bincount(groups, a.astype(int) - b)
    expected = stats.permutation_test(
        [sums], np.sum, permutation_type="samples", n_resamples=np.inf
    ).pvalue
    assert paired_test(a, b, [f"patient {g}" for g in groups]).pvalue == pytest.approx(
        expected
    )


@pytest.mark.parametrize("sizes", [[40] * 10, [150, 80, 50, 30, 30, 20, 20, 10, 5, 5]])
def test_ten_groups_keep_the_error_rates_that_ignoring_them_loses(sizes):
    rng, groups, trials = np.random.default_rng(0), np.repeat(range(10), sizes), 300
    errors = np.zeros(4)
    for _ in range(trials):
        a, b = rng.random((2, len(groups))) < rng.beta(6, 2, (2, 10))[:, groups]
        low, high = accuracy_interval(a, groups)
        test = paired_test(a, b, groups)
        naive = paired_test(a, b).pvalue < 0.05
        errors += [
            not low < 0.75 < high,
            not test.low < 0 < test.high,
            test.pvalue < 0.05,
            naive,
        ]
    assert errors[:3].max() / trials < 0.08
    assert errors[3] / trials > 0.2


def test_a_real_gain_is_found_with_ten_groups():
    a, b = np.random.default_rng(0).random((2, 1000)) < [[0.9], [0.7]]
    test = paired_test(a, b, np.arange(1000) % 10)
    assert test.pvalue < 0.01
    assert 0.1 < test.low < 0.2 < test.high < 0.3


def test_no_evidence_claims_nothing():
    hits = np.arange(20) % 3 > 0
    same = paired_test(hits, hits)
    assert same.pvalue == 1
    assert same.low < 0 < same.high
    assert paired_test(hits, ~hits, np.zeros(20)).pvalue == 1
    assert accuracy_interval(hits, np.zeros(20)) == (0, 1)
    assert accuracy_interval(np.ones(1000), np.arange(1000) % 10)[0] < 0.75


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, 2], [0, 1]), "correct_a must hold"),
        (([], []), "correct_a must hold"),
        (([0, 1], [0, 1, 1]), "same images"),
        (([0, 1], [0, 1], ["a"]), "a group for each"),
        (([0, 1], [0, 1], ["a", None]), "missing for 1"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        paired_test(*arguments)
