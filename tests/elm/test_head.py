"""The self-tuning ELM: its search, its probabilities and its storage, on simulated features."""

import json

import numpy as np
import pytest
import torch

from melu_lib.elm import KernelELMClassifier, SemiSupervisedKernelELM, raf_kernel
from melu_lib.elm.base import encode
from melu_lib.elm.graph import Laplacian
from melu_lib.elm.head import ELM_MEMBERS, Head, fit_head
from melu_lib.elm.selection import Trial, choose, graph_kernel, held_out_scores
from melu_lib.members.elm import KernelHead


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
    default, noise = Trial({}, 1, np.ones(100)), np.resize([-0.5, 0.5], 100)
    lucky, better = Trial({}, 1, 0.95 + noise), Trial({}, 1, 0.8 + noise)
    assert choose(default, [default, lucky]) is default
    assert choose(default, [lucky, better]) is better


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ELM_MEMBERS)
def test_probabilities_are_calibrated_and_survive_storage(name, n_classes, tmp_path):
    head = fit_head(
        name,
        *simulate(240, n_classes),
        n_classes,
        unlabelled=simulate(60, n_classes, seed=2)[0],
    )
    X, y = simulate(3000, n_classes, seed=1)
    P = head.probabilities(X)
    np.testing.assert_allclose(P.sum(axis=1), 1)
    assert accuracy(head, X, y) > 0.78
    assert P.max(axis=1).mean() == pytest.approx(accuracy(head, X, y), abs=0.06)
    assert head.settings["unlabelled_rows"] == (60 if name.startswith("sk") else 0)

    np.savez(tmp_path / "head.npz", **head.arrays)
    with np.load(tmp_path / "head.npz", allow_pickle=False) as arrays:
        rebuilt = Head(
            json.loads(json.dumps(head.settings, allow_nan=False)), dict(arrays)
        )
    np.testing.assert_array_equal(rebuilt.probabilities(X), P)
    in_torch = KernelHead(
        {"elm": head.settings}, {key: torch.tensor(a) for key, a in head.arrays.items()}
    )
    np.testing.assert_allclose(in_torch(torch.tensor(X)), P, atol=1e-4)


def test_groups_keep_near_copies_from_flattering_the_head():
    X, y = simulate(
        60, gap=0
    )  # nothing to learn, but a row's copy gives its label away
    groups = np.repeat(np.arange(60), 3)
    leaky, honest = (
        fit_head("elm_raf", X[groups], y[groups], 3, groups=given).probabilities(
            simulate(300, seed=1)[0]
        )
        for given in (None, [f"patient {group}" for group in groups])
    )
    assert honest.max(axis=1).mean() < 0.45 < 0.7 < leaky.max(axis=1).mean()


def test_unlabelled_rows_help_at_two_labels_a_class():
    gains = []
    for seed in range(4):
        (X, y), test = simulate(306, gap=3, seed=seed), simulate(500, gap=3, seed=9)
        plain, graph = (
            fit_head(name, X[:6], y[:6], 3, unlabelled=X[6:])
            for name in ("elm_raf", "skelm_raf")
        )
        gains.append(accuracy(graph, *test) - accuracy(plain, *test))
    assert np.mean(gains) > 0.04


def test_balanced_favours_a_rare_class():
    X, y = simulate(400, 2)
    kept, (X_test, y_test) = (y == 0) | (np.arange(400) < 24), simulate(600, 2, seed=1)
    plain, balanced = (
        fit_head("elm_rbf", X[kept], y[kept], 2, balanced=flag)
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
    P = fit_head(name, X, labels, 4, groups=groups).probabilities(X)
    assert P.argmax(axis=1).tolist() == labels
    assert not np.delete(P, labels, axis=1).any()


def test_a_large_set_is_searched_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr("melu_lib.elm.head.SEARCH_ROWS", 90)
    X, y = simulate(300)
    y[:2] = 3
    head = fit_head("elm_raf", X, y, 4, seed=1)
    assert 85 < head.settings["held_out_rows"] < 95
    whole = KernelELMClassifier(
        "raf", C=head.settings["C"], gamma=head.settings["gamma"]
    ).fit(X, y)
    np.testing.assert_allclose(head.arrays["coef"], whole.coef_)
    assert head.settings == fit_head("elm_raf", X, y, 4, seed=1).settings
    assert head.settings != fit_head("elm_raf", X, y, 4, seed=2).settings
    assert (
        fit_head("skelm_raf", X[:100], y[:100], 4, unlabelled=X[100:]).settings[
            "unlabelled_rows"
        ]
        == 200
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"member": "elm"}, "member must be one of"),
        ({"features": np.full((6, 30), np.nan)}, "features contains NaN"),
        ({"labels": [0, 1]}, "labels must have one entry for each of the 6 rows"),
        ({"labels": [0, 1, 2, 3, 0, 1]}, "from 0 to 2"),
        ({"groups": [0, 1]}, "groups must have one entry"),
        ({"unlabelled": np.ones((4, 5))}, "unlabelled has 5 columns"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    X, y = simulate(6)
    with pytest.raises(ValueError, match=message):
        fit_head(
            **{"member": "skelm_raf", "features": X, "labels": y, "n_classes": 3}
            | change
        )


def test_too_many_rows_are_refused_before_the_search():
    with pytest.raises(MemoryError, match="2,000,002 rows"):
        fit_head(
            "skelm_rbf", [[0], [1]], [0, 1], 2, unlabelled=np.zeros((2_000_000, 1))
        )
