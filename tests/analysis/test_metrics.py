import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from melu_lib.analysis import (
    accuracy_interval,
    calibration,
    calibration_summary,
    class_metrics,
    intervals,
    overall_metrics,
)


def by_scikit_learn(scores, labels):
    predicted = scores.argmax(1)
    return [
        metrics.accuracy_score(labels, predicted),
        metrics.balanced_accuracy_score(labels, predicted),
        metrics.f1_score(labels, predicted, average="macro"),
        np.mean(
            [
                metrics.roc_auc_score(labels == k, scores[:, k])
                for k in range(scores.shape[1])
            ]
        ),
    ]


def slides(random, count=10, size=30):
    """Three unequal classes, on slides of unequal ease. Rounding makes ties."""
    groups, labels = (
        np.repeat(range(count), size),
        random.choice(3, count * size, p=[0.6, 0.3, 0.1]),
    )
    ease = random.uniform(0, 3, count)[groups, None]
    return (
        (random.normal(size=(len(labels), 3)) + ease * np.eye(3)[labels]).round(1),
        labels,
        groups,
    )


def test_values_are_scikit_learns_and_intervals_those_of_leaving_out_each_group(
    monkeypatch,
):
    monkeypatch.setattr(intervals, "_limit_with_a_failed_group", lambda *_: 1)
    scores, labels, groups = slides(np.random.default_rng(0))
    table = overall_metrics(scores, labels, groups)
    values = np.array(by_scikit_learn(scores, labels))
    np.testing.assert_allclose(table["value"], values)
    variances = 9 * np.var(
        [by_scikit_learn(scores[groups != g], labels[groups != g]) for g in range(10)],
        0,
    )
    n, alpha = (
        values * (1 - values) / variances,
        2 * stats.norm.sf(stats.t.ppf(0.975, 9)),
    )
    np.testing.assert_allclose(
        table[["low", "high"]].T, proportion_confint(values * n, n, alpha, "wilson")
    )
    assert tuple(table.iloc[0, 1:]) == accuracy_interval(
        scores.argmax(1) == labels, groups
    )


def test_intervals_cover_the_truth_only_if_they_know_the_groups():
    random = np.random.default_rng(1)
    truth, misses = by_scikit_learn(*slides(random, 10_000, 3)[:2]), np.zeros((2, 4))
    for _ in range(150):
        scores, labels, groups = slides(random, size=60)
        for missed, units in zip(misses, (groups, None), strict=True):
            table = overall_metrics(scores, labels, units)
            missed += (table["low"].to_numpy() > truth) | (
                table["high"].to_numpy() < truth
            )
    assert misses[0].max() / 150 < 0.09 and misses[1].min() / 150 > 0.2


@pytest.mark.filterwarnings("error")
def test_perfect_scores_and_absent_or_lone_classes_claim_little():
    labels = np.repeat([0, 2], [95, 5])
    perfect = overall_metrics(np.eye(3)[labels], labels)
    assert (perfect["value"] == 1).all() and perfect["low"]["balanced_accuracy"] < 0.85
    assert (overall_metrics(np.eye(3)[labels], labels, labels)["low"] < 0.1).all()
    one_class = overall_metrics(np.eye(3)[labels], np.zeros(100, int))
    assert (
        one_class.loc["auc"].isna().all()
        and one_class["value"]["balanced_accuracy"] == 0.95
    )


def test_the_metrics_of_each_class_are_scikit_learns():
    scores, labels, _ = slides(np.random.default_rng(0))
    precision, recall, _, images = metrics.precision_recall_fscore_support(
        labels, scores.argmax(1)
    )
    auc = [metrics.roc_auc_score(labels == k, scores[:, k]) for k in range(3)]
    np.testing.assert_allclose(
        class_metrics(scores, labels, ["a", "b", "c"]),
        np.column_stack([images, precision, recall, auc]),
    )


def test_calibration_weights_each_bin_by_its_images():
    scores, labels = np.array([[1, 0], [0.94, 0.06], [0.45, 0.55]]), np.array([0, 1, 1])
    np.testing.assert_allclose(
        calibration(scores, labels), [[0.55, 1, 1], [0.97, 0.5, 2]]
    )
    summary = calibration_summary(scores, labels)
    assert (summary.confidence, summary.accuracy) == pytest.approx((0.83, 2 / 3))
    assert summary.error == pytest.approx((0.45 + 2 * 0.47) / 3)
