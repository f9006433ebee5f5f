"""Each closed form against its objective, and against an independent implementation."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from melu_lib.elm import (
    ELMClassifier,
    KernelELMClassifier,
    SemiSupervisedELM,
    SemiSupervisedKernelELM,
    raf_kernel,
)
from melu_lib.elm.graph import Laplacian
from melu_lib.elm.kernels import mean_distance
from melu_lib.elm.ridge import outlier_weights

RANDOM = np.random.default_rng(0)
X, X_NEW = RANDOM.uniform(-1, 1, (30, 4)), RANDOM.uniform(-1, 1, (9, 4))
Y = RANDOM.permutation(np.repeat([0, 1, 2], [15, 9, 6]))
T = 2 * np.eye(3)[Y] - 1
KNOWN = np.arange(30) % 2 == 0
PARTIAL = np.where(KNOWN, Y, -1)
METRICS = {
    "rbf": "sqeuclidean",
    "raf": "cosine",
    "sigmoid": "sqeuclidean",
    "linear": "sqeuclidean",
}


def plain_kernel(kind, A, B, gamma):
    return A @ B.T if kind == "linear" else np.exp(-gamma * cdist(A, B, METRICS[kind]))


def plain_laplacian(kind, k, power, edges="gaussian", laplacian="random_walk"):
    distances, W = cdist(X, X, METRICS[kind]), np.zeros((len(X), len(X)))
    for row, d in enumerate(distances):
        nearest = np.argsort(d)[1 : k + 1]
        W[row, nearest] = np.exp(-4 * d[nearest] / d[nearest[-1]])
    W = W + W.T if edges == "gaussian" else (W + W.T > 0) * 1.0
    degrees, identity = W.sum(axis=1), np.eye(len(X))
    if laplacian == "normalized":
        return np.linalg.matrix_power(
            identity - W / np.sqrt(np.outer(degrees, degrees)), power
        )
    return np.diag(degrees / degrees.mean()) @ np.linalg.matrix_power(
        identity - W / degrees[:, None], power
    )


def root(matrix):
    """R with R'R = matrix, so that a quadratic form is a sum of squares."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))).T


def minimise(terms, shape):
    """The weights with the least sum of squared terms, by a numerical optimiser."""
    found = least_squares(
        lambda flat: np.concatenate(
            [term.ravel() for term in terms(flat.reshape(shape))]
        ),
        np.zeros(shape).ravel(),
        gtol=1e-12,
    )
    return found.x.reshape(shape)


@pytest.mark.parametrize("activation", ["sigmoid", "rbf", "raf"])
def test_hidden_units_follow_their_formulas(activation):
    model = ELMClassifier(7, activation=activation, gamma=1.7, random_state=0).fit(X, Y)
    a, b = model.input_weights_, model.biases_
    if activation == "sigmoid":
        expected = 1 / (1 + np.exp(-1.7 * (X_NEW @ a.T + b)))
    else:
        expected = plain_kernel(activation, X_NEW, a, 1.7 * b)
    np.testing.assert_allclose(model.hidden_outputs(X_NEW), expected)


@pytest.mark.parametrize("n_hidden", [12, 40], ids=["primal", "dual"])
def test_elm_minimises_its_objective(n_hidden):
    model = ELMClassifier(n_hidden, C=5, random_state=0).fit(X, Y)
    H = model.hidden_outputs(X)
    best = minimise(lambda beta: [beta / np.sqrt(5), H @ beta - T], model.coef_.shape)
    np.testing.assert_allclose(model.coef_, best, atol=1e-5)


@pytest.mark.parametrize("n_hidden", [12, 40])
def test_infinite_c_is_the_pseudo_inverse_even_with_duplicate_rows(n_hidden):
    rows = np.r_[:30, :5]
    model = ELMClassifier(n_hidden, C=np.inf, gamma=3, random_state=0).fit(
        X[rows], Y[rows]
    )
    expected = np.linalg.pinv(model.hidden_outputs(X[rows]), rtol=1e-12) @ T[rows]
    np.testing.assert_allclose(model.coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "raf", "linear"])
def test_kernel_elm_is_kernel_ridge_and_minimises_its_objective(kernel, balanced):
    model = KernelELMClassifier(kernel, C=5, gamma=0.7, balanced=balanced).fit(X, Y)
    K, weights = (
        plain_kernel(kernel, X, X, 0.7),
        compute_sample_weight("balanced" if balanced else None, Y),
    )
    reference = KernelRidge(1 / 5, kernel="precomputed").fit(
        K, T, sample_weight=weights
    )
    np.testing.assert_allclose(
        model.decision_function(X_NEW),
        reference.predict(plain_kernel(kernel, X_NEW, X, 0.7)),
        atol=1e-10,
    )
    R = root(K / 5)
    best = minimise(
        lambda alpha: [R @ alpha, np.sqrt(weights)[:, None] * (K @ alpha - T)], T.shape
    )
    np.testing.assert_allclose(model.decision_function(X), K @ best, atol=1e-4)


@pytest.mark.parametrize("n_hidden", [12, 40], ids=["primal", "dual"])
@pytest.mark.parametrize("activation", ["sigmoid", "raf"])
def test_ss_elm_minimises_its_objective(activation, n_hidden):
    model = SemiSupervisedELM(
        n_hidden,
        activation=activation,
        C=20,
        lam=3,
        n_neighbors=4,
        power=2,
        random_state=0,
    ).fit(X, PARTIAL)
    H, R = model.hidden_outputs(X), root(3 * plain_laplacian(activation, 4, 2))
    weights = np.sqrt(20 / np.bincount(Y[KNOWN])[Y[KNOWN]])[:, None]
    best = minimise(
        lambda beta: [beta, weights * (H @ beta - T)[KNOWN], R @ H @ beta],
        model.coef_.shape,
    )
    np.testing.assert_allclose(model.coef_, best, atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "raf", "linear"])
def test_sk_elm_minimises_its_objective_and_scores_unseen_rows(kernel):
    model = SemiSupervisedKernelELM(
        kernel, C=5, lam=0.8, gamma=2, n_neighbors=4, power=3
    ).fit(X, PARTIAL)
    K = plain_kernel(kernel, X, X, 2)
    norm, smooth = root(K / 5), root(0.8 * plain_laplacian(kernel, 4, 3))
    best = minimise(
        lambda alpha: [norm @ alpha, (K @ alpha - T)[KNOWN], smooth @ K @ alpha],
        T.shape,
    )
    np.testing.assert_allclose(
        model.decision_function(X_NEW),
        plain_kernel(kernel, X_NEW, X, 2) @ best,
        atol=1e-4,
    )


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "raf", "linear"])
def test_sk_elm_without_its_graph_is_kernel_elm_on_the_labelled_rows(kernel, balanced):
    shared = {"kernel": kernel, "C": 5, "gamma": "scale", "balanced": balanced}
    np.testing.assert_allclose(
        SemiSupervisedKernelELM(lam=0, **shared)
        .fit(X, PARTIAL)
        .decision_function(X_NEW),
        KernelELMClassifier(**shared).fit(X[KNOWN], Y[KNOWN]).decision_function(X_NEW),
        atol=1e-10,
    )


@pytest.mark.parametrize("laplacian", ["random_walk", "normalized"])
@pytest.mark.parametrize("edges", ["gaussian", "binary"])
@pytest.mark.parametrize("kind", ["rbf", "raf"])
def test_sparse_laplacian_equals_the_dense_definition(kind, edges, laplacian):
    matrix = np.random.default_rng(1).normal(
        size=(30, 150)
    )  # wider than one block of columns
    settings = (kind, 5, 3, edges, laplacian)
    np.testing.assert_allclose(
        Laplacian(X, *settings) @ matrix,
        plain_laplacian(*settings) @ matrix,
        atol=1e-10,
    )


@pytest.mark.parametrize("kind", ["rbf", "raf"])
def test_mean_distance(kind):
    assert mean_distance(kind, X) == pytest.approx(cdist(X, X, METRICS[kind]).mean())


def test_raf_kernel_is_bounded_positive_and_blind_to_length():
    rows = np.vstack([X, -X[:1], np.zeros((1, 4))])
    K = raf_kernel(rows, gamma=3)
    np.testing.assert_allclose(K, np.exp(-3 * (1 - cosine_similarity(rows))))
    assert K.min() == pytest.approx(np.exp(-6))
    assert np.linalg.eigvalsh(K).min() > -1e-12
    np.testing.assert_allclose(raf_kernel(1e200 * rows, 1e-200 * rows, gamma=3), K)


def test_svc_takes_the_raf_kernel():
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    np.testing.assert_allclose(
        SVC(kernel=raf_kernel, tol=1e-8).fit(X, Y).decision_function(X),
        SVC(gamma=0.5, tol=1e-8).fit(unit, Y).decision_function(unit),
        atol=1e-5,
    )


def test_rbf_kernel_keeps_its_precision_far_from_the_origin():
    near, far = (
        KernelELMClassifier().fit(X + s, Y).decision_function(X_NEW + s)
        for s in (0, 1e8)
    )
    np.testing.assert_allclose(far, near, atol=1e-5)


def test_outlier_weights_fall_between_two_and_a_half_and_three_deviations():
    residuals = np.r_[[-1.349 / 2, 1.349 / 2] * 20, 2.5, -2.75, 3, -50][
        :, None
    ]  # so that s = 1
    weights = outlier_weights(residuals, np.zeros_like(residuals))
    np.testing.assert_allclose(weights, np.r_[[1] * 41, 0.50005, 1e-4, 1e-4])
