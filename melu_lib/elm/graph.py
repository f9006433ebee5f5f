"""The nearest-neighbour graph, and the penalty on scores that change along it."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from melu_lib.elm.checks import check_choice, check_count
from melu_lib.elm.kernels import mean_distance, unit_rows


class Laplacian:
    """A symmetric, iterated graph Laplacian, applied as ``L @ matrix``.

    W joins two rows when either is among the other's nearest, and D holds the degrees.
    With N = I - D^-1/2 W D^-1/2, "normalized" is N^power, and "random_walk" is
    D^1/2 N^power D^1/2 over the mean degree. Only the second leaves a score that is
    constant on a cluster unpunished.

    `near` and `far` are the mean distances between neighbours and between all rows.
    """

    def __init__(
        self,
        X: np.ndarray,
        kind: str,
        n_neighbors: int,
        power: int,
        edges: str = "gaussian",
        laplacian: str = "random_walk",
    ) -> None:
        check_count("n_neighbors", n_neighbors)
        check_count("power", power)
        check_choice("edges", edges, ("gaussian", "binary"))
        check_choice("laplacian", laplacian, ("random_walk", "normalized"))
        distances, neighbours = _nearest(X, kind, min(n_neighbors, len(X) - 1))
        self.far = mean_distance(kind, X)
        # Duplicate rows can make the mean 0.
        self.near = max(float(distances.mean()), 1e-4 * self.far)

        weights = np.ones_like(distances)
        if edges == "gaussian":
            # A row's furthest neighbour sets its width, so sparse regions stay joined.
            widths = np.maximum(distances[:, -1:], 1e-12 * self.far)
            weights = np.exp(-4 * distances / widths)
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        W = sparse.csr_array(
            (weights.ravel(), neighbours.ravel(), starts), shape=(len(X), len(X))
        )
        W = W + W.T if edges == "gaussian" else W.maximum(W.T)

        degrees = W.sum(axis=1)
        shrink = sparse.diags_array(degrees**-0.5)
        self._step = (sparse.eye_array(len(X)) - shrink @ W @ shrink).tocsr()
        self._scale = 1.0
        if laplacian == "random_walk":
            self._scale = np.sqrt(degrees / degrees.mean())[:, None]
        self._power = power

    def __matmul__(self, matrix: np.ndarray) -> np.ndarray:
        result = np.empty_like(matrix)
        # One sparse step at a time, since the power itself is nearly dense; a few
        # columns at a time, so that they stay in the cache.
        for start in range(0, matrix.shape[1], 64):
            block = self._scale * matrix[:, start : start + 64]
            for _ in range(self._power):
                block = self._step @ block
            result[:, start : start + 64] = self._scale * block
        return result


def _nearest(X: np.ndarray, kind: str, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each row's k nearest others, and their row numbers."""
    if kind == "raf":
        search = NearestNeighbors(n_neighbors=k, metric="cosine").fit(unit_rows(X))
        return search.kneighbors()
    search = NearestNeighbors(n_neighbors=k).fit(X - X.mean(axis=0))
    lengths, neighbours = search.kneighbors()
    return lengths**2, neighbours
