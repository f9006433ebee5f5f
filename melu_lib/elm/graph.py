"""The nearest-neighbour graph, and the penalty f'Lf on scores that change along its edges."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from melu_lib.elm.checks import check_choice, check_count
from melu_lib.elm.kernels import unit_rows

LAPLACIANS = ("random_walk", "normalized")


class Laplacian:
    """A symmetric, iterated graph Laplacian, applied as ``L @ matrix``.

    W joins two rows when either is among the other's nearest, and D holds the degrees. With
    N = I - D^-1/2 W D^-1/2, "normalized" is N^power, and "random_walk" is D^1/2 N^power D^1/2 over the mean
    degree. Only the second leaves a score that is constant on a cluster unpunished.
    """

    def __init__(self, X: np.ndarray, *, cosine: bool, n_neighbors: int, power: int, kind: str) -> None:
        check_count("n_neighbors", n_neighbors)
        check_count("power", power)
        check_choice("laplacian", kind, LAPLACIANS)
        search = NearestNeighbors(
            n_neighbors=min(n_neighbors, len(X) - 1), metric="cosine" if cosine else "euclidean"
        )
        edges = sparse.csr_array(search.fit(unit_rows(X) if cosine else X).kneighbors_graph(mode="distance"))
        # In the units of kernels.distances.
        self.neighbour_distance = float(np.mean(edges.data if cosine else edges.data**2))

        edges.data[:] = 1
        edges = edges.maximum(edges.T)
        degrees = edges.sum(axis=1)
        shrink = sparse.diags_array(degrees**-0.5)
        self._step = (sparse.eye_array(len(X)) - shrink @ edges @ shrink).tocsr()
        self._scale = np.sqrt(degrees / degrees.mean())[:, None] if kind == "random_walk" else 1.0
        self._power = power

    def __matmul__(self, matrix: np.ndarray) -> np.ndarray:
        result = np.empty_like(matrix)
        # One sparse step at a time, since the power itself is nearly dense; a few columns at a time, so that
        # they stay in the cache.
        for start in range(0, matrix.shape[1], 64):
            block = self._scale * matrix[:, start : start + 64]
            for _ in range(self._power):
                block = self._step @ block
            result[:, start : start + 64] = self._scale * block
        return result
