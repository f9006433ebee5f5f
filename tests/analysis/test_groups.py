import numpy as np
import pytest
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

from melu_lib.analysis import (
    accuracy_interval,
    group_accuracies,
    group_metrics,
    pool_groups,
)

# How the accuracy of a group is drawn.
DIFFICULTIES = {
    "alike": lambda random, count: random.beta(45, 5, count),
    "varied": lambda random, count: random.beta(4, 1, count),
    "skewed": lambda random, count: expit(random.normal(3, 2, count)),
    "one in ten fails": lambda random, count: random.choice(
        [0.3, 0.95], count, p=[0.1, 0.9]
    ),
    "all or nothing": lambda random, count: random.random(count) < 0.8,
}


def coverage(difficulty, count, trials):
    """The share of 95 % intervals that hold the truth, and their mean width."""
    random, draw = np.random.default_rng(count), DIFFICULTIES[difficulty]
    truth, covered, widths = draw(random, 200_000).mean(), [], []
    for _ in range(trials):
        sizes = np.ceil(random.lognormal(3.5, 0.8, count)).astype(int)
        groups = np.repeat(range(count), sizes)
        correct = random.random(len(groups)) < draw(random, count)[groups]
        low, high = accuracy_interval(correct, groups)
        covered.append(low <= truth <= high)
        widths.append(high - low)
    return np.mean(covered), np.mean(widths)


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_intervals_hold_for_5_to_30_groups_of_unequal_size_and_difficulty(difficulty):
    shares, widths = np.transpose([coverage(difficulty, n, 400) for n in (5, 10, 30)])
    assert shares.min() >= 0.92
    assert widths[0] > widths[1] > widths[2] and widths[2] < 0.4


def test_many_small_groups_cost_little_width():
    correct = np.random.default_rng(0).random(1000) < 0.9
    by_image = np.diff(accuracy_interval(correct))
    assert np.diff(accuracy_interval(correct, np.arange(1000) // 2)) < 1.1 * by_image


def test_a_group_is_named_by_its_mean_probability_and_not_by_a_vote():
    scores = [[0.45, 0.55], [0.1, 0.9], [0.45, 0.55], [0.9, 0.1]]
    pooled = pool_groups(scores, ["p10", "p2", "p10", "p10"])
    assert list(pooled.names) == ["p2", "p10"]
    assert pooled.scores == pytest.approx(np.array([[0.1, 0.9], [0.6, 0.4]]))
    assert (list(pooled.images), list(pooled.agreeing)) == ([1, 3], [1, 1])


def test_the_worst_group_comes_first():
    table = group_accuracies([1, 0, 1, 0, 1, 1], list("abbcac"))
    assert table.to_dict("index") == {
        "b": {"images": 2, "accuracy": 0.5},
        "c": {"images": 2, "accuracy": 0.5},
        "a": {"images": 2, "accuracy": 1.0},
    }
    assert list(table.index) == ["b", "c", "a"]


def test_groups_are_scored_only_if_each_has_one_label():
    groups = np.repeat([f"p{number}" for number in range(20, 0, -1)], 3)
    labels = np.repeat(np.arange(20) % 2, 3)
    said = np.where(np.arange(60) % 3 == 0, 1 - labels, labels)
    said[:6] = 1 - labels[:6]
    accuracy = group_metrics(np.eye(2)[said], labels, groups).loc["accuracy"]
    wilson = proportion_confint(18, 20, method="wilson")
    assert list(accuracy) == pytest.approx([0.9, *wilson])
    assert group_metrics(np.eye(2)[said], said, groups) is None
