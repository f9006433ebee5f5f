"""The solver's search and probabilities, through ELM members on simulated rows."""

import json

import numpy as np
import pytest
import torch

from melu_lib.elm import KernelELMClassifier, SemiSupervisedKernelELM, raf_kernel
from melu_lib.elm.graph import Laplacian
from melu_lib.elm.selection import Trial, choose, graph_kernel, held_out_scores
from melu_lib.elm.targets import encode
from melu_lib.members.elm import ELM_MEMBERS, fit_last_layer
from melu_lib.members.head import LastLayerHead


def simulate(n_rows, n_classes=3, gap=2.0, seed=0):
    labels = np.arange(n_rows) % n_classes
    noise = np.random.default_rng(seed).normal(size=(n_rows, 30))
    return (noise + gap * np.eye(30)[labels]).astype(np.float32), labels


def accuracy(head, X, y):
    return np.mean(head.probabilities(X).argmax(axis=1) == y)


@pytest.mark.parametrize(
    "groups", [np.arange(24), np.arange(24) ** 2 // 80], ids=["rows", "groups"]
)
def test_held_out_scores_equal_refitting(groups):
    X, y = simulate(24)
    K, T, weights = raf_kernel(X), encode(y, 3), np.linspace(0.5, 2, 24)
    (scores,) = held_out_scores(K, T, weights, groups, [7])
    for group in np.unique(groups):
        kept = groups != group
        alpha = np.linalg.solve(
            K[kept][:, kept] + np.diag(1 / (7 * weights[kept])), T[kept]
        )
        np.testing.assert_allclose(scores[~kept], K[~kept][:, kept] @ alpha, atol=1e-10)


def test_the_graph_kernel_gives_sk_elm_with_a_label_hidden():
    X, y = simulate(40)
    K = raf_kernel(X)
    deformed = graph_kernel(
        K, Laplacian(X.astype(float), "raf", 7, 4) @ K, strength=6, n_labelled=12
    )
    (scores,) = held_out_scores(
        deformed, encode(y[:12], 3), np.ones(12), np.arange(12), [3]
    )
    partial = np.r_[-1, y[1:12], [-1] * 28]
    model = SemiSupervisedKernelELM("raf", C=3, lam=2, gamma=1).fit(X, partial)
    np.testing.assert_allclose(scores[0], model.decision_function(X[:1])[0], atol=1e-10)


def test_the_default_yields_only_to_a_clear_gain():
    noise = np.resize([-0.5, 0.5], 100)
    default, lucky, better = (
        Trial(gamma=1, C=1, strength=0, temperature=1, losses=losses)
        for losses in (np.ones(100), 0.95 + noise, 0.8 + noise)
    )
    assert choose([default, lucky]) is default
    assert choose([default, lucky, better]) is better


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ELM_MEMBERS)
def test_probabilities_are_calibrated_and_survive_storage(name, n_classes):
    head = fit_last_layer(
        name,
        *simulate(240, n_classes),
        n_classes,
        unlabelled=simulate(60, n_classes, seed=2)[0],
    )
    X, y = simulate(3000, n_classes, seed=1)
    P = head.probabilities(X)
    np.testing.assert_allclose(P.sum(axis=1), 1, atol=1e-6)
    assert accuracy(head, X, y) > 0.78
    assert P.max(axis=1).mean() == pytest.approx(accuracy(head, X, y), abs=0.06)
    assert head.settings["unlabelled_rows"] == (60 if name.startswith("sk") else 0)

    settings = json.loads(json.dumps(head.settings, allow_nan=False))
    stored = LastLayerHead(settings, head.stored).float()
    np.testing.assert_allclose(stored(torch.tensor(X)), P, atol=1e-4)


@pytest.mark.parametrize("name", ELM_MEMBERS)
def test_a_member_is_the_classifier_of_its_name(name):
    (X, y), new = simulate(60), simulate(20, seed=1)[0]
    head = fit_last_layer(name, X[:12], y[:12], 3, unlabelled=X[12:], balanced=True)
    chosen = {key: head.settings[key] for key in ("kernel", "C", "gamma", "balanced")}
    if name.startswith("skelm"):
        graph = {"lam": head.settings["lam"], "n_neighbors": 10, "power": 4}
        model = SemiSupervisedKernelELM(**chosen, **graph).fit(X, [*y[:12], *[-1] * 48])
    else:
        model = KernelELMClassifier(**chosen).fit(X[:12], y[:12])
    scores = head.scores(torch.tensor(new).double())
    np.testing.assert_allclose(scores, model.decision_function(new), atol=1e-9)


def test_groups_keep_near_copies_from_flattering_the_head():
    X, y = simulate(
        60, gap=0
    )  # nothing to learn, but a row's copy gives its label away
    groups = np.repeat(np.arange(60), 3)
    leaky, honest = (
        fit_last_layer("elm_raf", X[groups], y[groups], 3, groups=given).probabilities(
            simulate(300, seed=1)[0]
        )
        for given in (None, groups.astype(str))
    )
    assert honest.max(axis=1).mean() < 0.45 < 0.7 < leaky.max(axis=1).mean()


def test_unlabelled_rows_help_at_two_labels_a_class():
    gains = []
    for seed in range(4):
        (X, y), test = simulate(306, gap=3, seed=seed), simulate(500, gap=3, seed=9)
        plain, graph = (
            fit_last_layer(name, X[:6], y[:6], 3, unlabelled=X[6:])
            for name in ("elm_raf", "skelm_raf")
        )
        gains.append(accuracy(graph, *test) - accuracy(plain, *test))
    assert np.mean(gains) > 0.04


def test_balanced_favours_a_rare_class():
    X, y = simulate(400, 2)
    kept, (X_test, y_test) = (y == 0) | (np.arange(400) < 24), simulate(600, 2, seed=1)
    plain, balanced = (
        fit_last_layer("elm_rbf", X[kept], y[kept], 2, balanced=flag)
        for flag in (False, True)
    )
    assert accuracy(balanced, X_test, y_test) > accuracy(plain, X_test, y_test) + 0.03


@pytest.mark.parametrize("name", ["elm_rbf", "skelm_raf"])
@pytest.mark.parametrize(
    ("labels", "groups"),
    [
        ([0, 0, 3, 3], None),
        ([0, 1, 3], None),
        ([0, 0, 3, 3], [1] * 4),
        ([0, 0, 3, 3], [1, 1, 2, 2]),
        ([2, 2], None),
    ],
    ids=["two a class", "one a class", "one group", "a group a class", "one class"],
)
def test_tiny_training_sets_with_absent_classes(name, labels, groups):
    X = simulate(len(labels), gap=0)[0] + 12 * np.eye(30)[labels]
    groups = groups and np.array(groups)
    P = fit_last_layer(name, X, labels, 4, groups=groups).probabilities(X)
    assert P.argmax(axis=1).tolist() == labels
    assert not np.delete(P, labels, axis=1).any()


def test_a_large_set_is_searched_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr("melu_lib.elm.solver.SEARCH_ROWS", 90)
    X, y = simulate(300)
    y[:2] = 3
    head = fit_last_layer("elm_raf", X, y, 4, seed=1)
    assert 85 < head.settings["held_out_rows"] < 95
    whole = KernelELMClassifier(
        "raf", C=head.settings["C"], gamma=head.settings["gamma"]
    ).fit(X, y)
    np.testing.assert_allclose(head.coef, whole.coef_)
    assert head.settings == fit_last_layer("elm_raf", X, y, 4, seed=1).settings
    assert head.settings != fit_last_layer("elm_raf", X, y, 4, seed=2).settings
    assert (
        fit_last_layer("skelm_raf", X[:100], y[:100], 4, unlabelled=X[100:]).settings[
            "unlabelled_rows"
        ]
        == 200
    )


def test_features_that_are_not_numbers_are_named():
    with pytest.raises(ValueError, match="features hold NaN"):
        fit_last_layer("elm_rbf", np.full((6, 30), np.nan), np.arange(6) % 3, 3)
