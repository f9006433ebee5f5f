"""Gaussians of two distances, Euclidean (RBF) and cosine (RAF), as kernels and as hidden units."""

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
    """The RAF kernel exp(-gamma (1 - cos(x, y))) between the rows of X and Y: our reconstruction.

    It is positive semi-definite and never under exp(-2 gamma). A zero vector has cosine 0 with everything.
    Use it as ``SVC(kernel=raf_kernel)``, or set gamma with ``functools.partial``.

    >>> raf_kernel([[1, 0]], [[5, 0], [0, 1], [-1, 0]]).round(2).tolist()  # only the angle counts
    [[1.0, 0.37, 0.14]]
    """
    check_positive("gamma", gamma)
    rows, columns = check_pairwise_arrays(X, Y, dtype=np.float64, accept_sparse=False)
    return kernel_matrix("raf", rows, columns, gamma)


def inner_products(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """X @ Y.T by SciPy's BLAS, which also factorises the result. NumPy's has rival threads of its own."""
    return dgemm(1.0, Y.T, X.T, trans_a=True).T


def unit_rows(X: np.ndarray) -> np.ndarray:
    """Each row at length 1; zero rows stay zero."""
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    largest = np.abs(X).max(axis=1, keepdims=True)
    X = X / np.where(largest > 0, largest, 1)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)
    return X


def distances(kind: str, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """1 - cosine for "raf", and otherwise the squared Euclidean distance."""
    # Extra columns fold the constant terms into the product, which saves passes over the large result.
    ones_x, ones_y = np.ones(len(X)), np.ones(len(Y))
    if kind == "raf":
        left, right = [unit_rows(X), ones_x], [-unit_rows(Y), ones_y]
    else:
        centre = Y.mean(
            axis=0
        )  # far from the origin, |x|^2 + |y|^2 - 2 x.y would cancel to noise
        X, Y = X - centre, Y - centre
        left, right = (
            [X, (X**2).sum(axis=1), ones_x],
            [-2 * Y, ones_y, (Y**2).sum(axis=1)],
        )
    result = inner_products(np.column_stack(left), np.column_stack(right))
    return np.maximum(result, 0, out=result)


def mean_distance(kind: str, X: np.ndarray) -> float:
    """The mean of `distances` over all pairs of rows, without forming them; 1 if the rows are all alike."""
    mean = unit_rows(X).var(axis=0).sum() if kind == "raf" else 2 * X.var(axis=0).sum()
    return float(mean) if mean > (1e-12 if kind == "raf" else 0) else 1.0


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
    # In place and through exp, which NumPy vectorises: several times faster than scipy.special.expit.
    result = inner_products(
        np.column_stack([X, np.ones(len(X))]), -gamma * np.column_stack([a, b])
    )
    with np.errstate(over="ignore"):
        np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)
