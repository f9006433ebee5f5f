"""Gaussians of the Euclidean (RBF) and cosine (RAF) distance: kernels and units."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dgemm
from sklearn.metrics.pairwise import check_pairwise_arrays

from melu_lib.elm.checks import check_positive

KERNELS = ("rbf", "raf", "linear")
ACTIVATIONS = ("sigmoid", "rbf", "raf")


def raf_kernel(
    X: ArrayLike, Y: ArrayLike | None = None, gamma: float = 1.0
) -> np.ndarray:
    """Our reconstruction of the RAF kernel, exp(-gamma (1 - cos(x, y))), between rows.

    It is positive semi-definite and never under exp(-2 gamma). A zero vector has
    cosine 0 with everything. Use it as ``SVC(kernel=raf_kernel)``, or set gamma with
    ``functools.partial``. Only the angle counts:

    >>> raf_kernel([[1, 0]], [[5, 0], [0, 1], [-1, 0]]).round(2).tolist()
    [[1.0, 0.37, 0.14]]
    """
    check_positive("gamma", gamma)
    rows, columns = check_pairwise_arrays(X, Y, dtype=np.float64, accept_sparse=False)
    return kernel_matrix("raf", rows, columns, gamma)


def inner_products(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """X @ Y.T by SciPy's BLAS, which factorises it too. NumPy's has rival threads."""
    return dgemm(1.0, Y.T, X.T, trans_a=True).T


def unit_rows(X: np.ndarray) -> np.ndarray:
    """Each row at length 1; zero rows stay zero."""
    # Dividing by the largest entry first keeps the squares within range.
    largest = np.abs(X).max(axis=1, keepdims=True)
    X = X / np.where(largest > 0, largest, 1)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)
    return X


def distances(kind: str, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """1 - cosine for "raf", and otherwise the squared Euclidean distance."""
    # Extra columns fold the constants into the product, which saves passes over it.
    ones_x, ones_y = np.ones(len(X)), np.ones(len(Y))
    if kind == "raf":
        left, right = [unit_rows(X), ones_x], [-unit_rows(Y), ones_y]
    else:
        # Far from the origin, |x|^2 + |y|^2 - 2 x.y would cancel to noise.
        centre = Y.mean(axis=0)
        X, Y = X - centre, Y - centre
        left = [X, (X**2).sum(axis=1), ones_x]
        right = [-2 * Y, ones_y, (Y**2).sum(axis=1)]
    result = inner_products(np.column_stack(left), np.column_stack(right))
    return np.maximum(result, 0, out=result)


def mean_distance(kind: str, X: np.ndarray) -> float:
    """The mean of `distances` over all pairs of rows, or 1 if they are all alike."""
    if kind == "raf":
        mean, round_off = unit_rows(X).var(axis=0).sum(), 1e-12
    else:
        mean, round_off = 2 * X.var(axis=0).sum(), 0
    return float(mean) if mean > round_off else 1.0


def gaussian(
    kind: str, X: np.ndarray, Y: np.ndarray, gamma: float | np.ndarray
) -> np.ndarray:
    result = distances(kind, X, Y)
    result *= -gamma
    return np.exp(result, out=result)


def kernel_matrix(kind: str, X: np.ndarray, Y: np.ndarray, gamma: float) -> np.ndarray:
    return inner_products(X, Y) if kind == "linear" else gaussian(kind, X, Y, gamma)


def hidden_layer(
    kind: str, X: np.ndarray, a: np.ndarray, b: np.ndarray, gamma: float
) -> np.ndarray:
    """H, with a column for each unit (a, b)."""
    if kind != "sigmoid":
        return gaussian(kind, X, a, gamma * b)
    # In place and by NumPy's vectorised exp: several times faster than SciPy's expit.
    result = inner_products(
        np.column_stack([X, np.ones(len(X))]), -gamma * np.column_stack([a, b])
    )
    with np.errstate(over="ignore"):
        np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)
