"""The classifiers as users meet them: in scikit-learn, and on awkward input."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from melu_lib.elm import (
    ELMClassifier,
    KernelELMClassifier,
    SemiSupervisedELM,
    SemiSupervisedKernelELM,
)
from melu_lib.support import memory

SUPERVISED = [ELMClassifier(60, random_state=0), KernelELMClassifier()]
SEMI = [SemiSupervisedELM(60, random_state=0), SemiSupervisedKernelELM()]
RAF = [
    clone(m).set_params(**{"kernel" if hasattr(m, "kernel") else "activation": "raf"})
    for m in SUPERVISED + SEMI
]
X, Y = make_blobs(
    90, centers=[[1, 0], [-1, 1], [-1, -1]], cluster_std=0.1, random_state=0
)


def keep_labels(y, per_class):
    partial = np.full(len(y), -1)
    for label in np.unique(y):
        partial[np.flatnonzero(y == label)[:per_class]] = label
    return partial


def minus_one_as_a_class(model):
    return (
        {"check_classifiers_classes": "-1 means unlabelled"}
        if hasattr(model, "lam")
        else {}
    )


@parametrize_with_checks(
    [
        *SUPERVISED,
        *SEMI,
        ELMClassifier(60, activation="raf", robust=True),
        KernelELMClassifier("raf"),
    ],
    expected_failed_checks=minus_one_as_a_class,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_importing_needs_neither_torch_nor_matplotlib():
    code = (
        "import sys, melu_lib.elm.solver; "
        "sys.exit(bool({'torch', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("model", SEMI, ids=repr)
def test_grid_search_scores_only_the_labelled_rows(model):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {f"{type(model).__name__.lower()}__power": [2, 4]},
        cv=3,
    )
    assert search.fit(X, keep_labels(Y, 6)).best_score_ == 1
    with pytest.raises(ValueError, match="no labelled row"):
        search.score(X, np.full(len(X), -1))


@pytest.mark.parametrize("dtype", [object, str])
@pytest.mark.parametrize("model", SEMI, ids=repr)
def test_class_names_beside_minus_one(model, dtype):
    names = np.array(["ant", "bee", "cat", -1], dtype=dtype)
    fitted = clone(model).fit(X, names[keep_labels(Y, 1)])
    assert fitted.predict(X).tolist() == names[Y].tolist()
    assert fitted.score(X, names[keep_labels(Y, 3)]) == 1


@pytest.mark.parametrize("n_values", [3, 14], ids=["Cholesky", "eigenvalues"])
@pytest.mark.parametrize(
    "model",
    [*SUPERVISED, *SEMI, ELMClassifier(200, robust=True, random_state=0)],
    ids=repr,
)
def test_sweep_equals_separate_fits(model, n_values):
    rows, labels = make_moons(200, noise=0.3, random_state=0)
    y = keep_labels(labels[:100], 20) if hasattr(model, "lam") else labels[:100]
    Cs = np.logspace(-1, 4, n_values)
    expected = [
        clone(model).set_params(C=C).fit(rows[:100], y).predict(rows[100:]) for C in Cs
    ]
    np.testing.assert_array_equal(model.sweep(rows[:100], y, rows[100:], Cs), expected)
    assert (expected[0] != expected[-1]).any()
    assert not hasattr(model, "coef_")


def digits(n_rows):
    rows, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(1).permutation(len(rows))[:n_rows]
    return rows[order] / 8 - 1, labels[order]


@pytest.mark.parametrize(
    "data",
    [make_moons(800, noise=0.07, random_state=3), digits(800)],
    ids=["moons", "digits"],
)
@pytest.mark.parametrize(
    ("plain", "semi"),
    [
        # As many units as rows is where too weak a ridge term fits noise.
        (ELMClassifier(500, random_state=0), SemiSupervisedELM(500, random_state=0)),
        (KernelELMClassifier(), SemiSupervisedKernelELM()),
    ],
    ids=["units", "kernel"],
)
def test_defaults_gain_from_unlabelled_rows(plain, semi, data):
    (rows, labels), gains = data, []
    for draw in range(4):
        train, test = np.split(np.random.default_rng(draw).permutation(800), [500])
        partial = keep_labels(labels[train], 2)
        known = train[partial >= 0]
        gains.append(
            semi.fit(rows[train], partial).score(rows[test], labels[test])
            - plain.fit(rows[known], labels[known]).score(rows[test], labels[test])
        )
    assert np.mean(gains) > 0.04


@pytest.mark.parametrize("n_classes", [2, 3])
def test_reweighting_undoes_wrong_labels(n_classes):
    rows, labels = X[n_classes > Y], Y[n_classes > Y]
    wrong = np.where(np.arange(len(labels)) % 12 == 0, (labels + 1) % n_classes, labels)
    model = ELMClassifier(60, random_state=0)
    clean = model.fit(rows, labels).decision_function(rows)
    plain, robust = (
        np.abs(
            model.set_params(robust=robust).fit(rows, wrong).decision_function(rows)
            - clean
        ).mean()
        for robust in (False, True)
    )
    assert robust < plain / 4


@pytest.mark.parametrize("model", SUPERVISED + SEMI + RAF, ids=repr)
def test_zero_vectors_and_duplicate_rows(model):
    rows, labels = (
        np.repeat(X[:20], 12, axis=0),
        np.repeat(Y[:20], 12),
    )  # more copies than neighbours
    fitted = clone(model).fit(np.vstack([rows, np.zeros((2, 2))]), np.r_[labels, 0, 0])
    assert fitted.score(X[:20], Y[:20]) == 1
    assert np.isfinite(fitted.decision_function(np.zeros((1, 2)))).all()
    assert np.isfinite(
        clone(model).fit(np.zeros((6, 2)), [0, 1] * 3).decision_function(X)
    ).all()


@pytest.mark.parametrize("model", SEMI, ids=repr)
def test_a_component_without_labels_does_no_harm(model):
    island = np.random.default_rng(0).normal([3, 3], 0.1, (30, 2))
    fitted = clone(model).fit(
        np.vstack([X, island]), np.r_[keep_labels(Y, 1), [-1] * 30]
    )
    assert fitted.score(X, Y) == 1
    assert len(set(fitted.predict(island))) == 1


@pytest.mark.parametrize("model", SEMI, ids=repr)
def test_fewer_rows_than_neighbours(model):
    assert clone(model).fit([[-1, 0], [1, 0], [0.9, 0]], [0, 1, -1]).predict(
        [[-1, 0], [1, 0]]
    ).tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize("model", SUPERVISED + SEMI, ids=repr)
def test_one_class_is_refused(model):
    with pytest.raises(ValueError, match="got one class, 7"):
        clone(model).fit(X, np.full(len(X), 7))


@pytest.mark.parametrize(
    ("labels", "found"), [(np.where(Y, 1, -1), "one class"), (np.full(90, -1), "none")]
)
@pytest.mark.parametrize("model", SEMI, ids=repr)
def test_minus_one_as_a_class_is_explained(model, labels, found):
    with pytest.raises(ValueError, match=f"got {found}.*-1 marks an unlabelled row"):
        clone(model).fit(X, labels)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ELMClassifier(0), "n_hidden must be a whole number"),
        (ELMClassifier(activation="relu"), "activation must be one of 'sigmoid'"),
        (ELMClassifier(C=0), "C must be a finite positive number or inf"),
        (ELMClassifier(gamma=np.nan), "gamma must"),
        (KernelELMClassifier("poly"), "kernel must be one of"),
        (KernelELMClassifier(C=np.inf), "C must be a finite positive number;"),
        (
            KernelELMClassifier(gamma="auto"),
            "gamma must be a finite positive number or 'scale'",
        ),
        (KernelELMClassifier("linear", C=1e20), "singular.*Lower C"),
        (SemiSupervisedELM(lam=-1), "lam must"),
        (SemiSupervisedELM(lam=1e30), "Lower lam"),
        (SemiSupervisedELM(edges="heat"), "edges must"),
        (SemiSupervisedKernelELM(lam=-1), "lam must"),
        (SemiSupervisedKernelELM(power=1.5), "power must"),
        (SemiSupervisedKernelELM(n_neighbors=0), "n_neighbors must"),
        (SemiSupervisedKernelELM(laplacian="plain"), "laplacian must"),
        (SemiSupervisedKernelELM("linear", C=1e20), "singular.*Lower C"),
    ],
    ids=repr,
)
def test_bad_settings_name_their_cause(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


def test_a_dead_hidden_layer_is_refused():
    with pytest.raises(ValueError, match="Every rbf unit outputs 0"):
        ELMClassifier(20, activation="rbf", random_state=0).fit(1e4 * X, Y)


@pytest.mark.parametrize(
    "model",
    [KernelELMClassifier(), SemiSupervisedKernelELM(), ELMClassifier(10**7)],
    ids=repr,
)
def test_too_large_a_problem_is_refused(model):
    with pytest.raises(MemoryError, match=r"2,000,000 rows needs [\d,.]+ GiB"):
        model.fit(np.zeros((2_000_000, 1)), np.arange(2_000_000) % 2)


@pytest.mark.parametrize(
    "model", [KernelELMClassifier(balanced=True), SemiSupervisedKernelELM()], ids=repr
)
def test_the_memory_estimate_is_near_the_real_peak(model, monkeypatch):
    rows, labels = make_moons(1200, noise=0.1, random_state=0)
    tracemalloc.start()
    try:
        model.fit(rows, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(memory, "free_memory", lambda: 1.1 * peak)
    model.fit(rows, labels)
    monkeypatch.setattr(memory, "free_memory", lambda: 0.9 * peak)
    with pytest.raises(MemoryError):
        model.fit(rows, labels)
