"""ELMs that learn from unlabelled rows too, by giving neighbours similar scores."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length, column_or_1d

from melu_lib.elm.base import BaseELM, KernelELM, RandomUnitsELM
from melu_lib.elm.checks import check_positive, resolve
from melu_lib.elm.graph import Laplacian
from melu_lib.elm.kernels import mean_distance
from melu_lib.elm.ridge import ridge, solve_with_graph
from melu_lib.elm.targets import encode, row_weights


class GraphELM(BaseELM):
    """Reads the label -1 as unlabelled, and builds the graph of all rows."""

    n_neighbors: int
    power: int
    edges: str
    laplacian: str

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Accuracy on the labelled rows, so that -1 never counts as a mistake."""
        check_consistent_length(X, y, sample_weight)
        labels = column_or_1d(y)
        known = self._labelled(labels)
        if not known.any():
            raise ValueError("There is no labelled row to score: every label is -1.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(
            accuracy_score(
                labels[known].tolist(), self.predict(X)[known], sample_weight=weights
            )
        )

    def _labelled(self, y: np.ndarray) -> np.ndarray:
        # NumPy turns the -1 in a list of class names into text.
        return y != ("-1" if y.dtype.kind == "U" else -1)

    def _graph(self, X: np.ndarray, kind: str) -> Laplacian:
        return Laplacian(
            X, kind, self.n_neighbors, self.power, self.edges, self.laplacian
        )


class SemiSupervisedELM(GraphELM, RandomUnitsELM):
    """SS-ELM of Huang, Song, Gupta and Wu (2014). Label the unlabelled rows -1.

    With f = H beta, it minimises |beta|^2 + C sum_i |f_i - T_i|^2 / n_i + lam tr(f'Lf),
    where i runs over the labelled rows and n_i counts the labels of row i's class.
    Scale the features to about [-1, 1].

    Parameters
    ----------
    n_hidden, activation, random_state : the hidden layer, as in `ELMClassifier`.
    C : the weight of the labels. "auto" is 1 over the median eigenvalue of H'H, at most
        1e7: as large as it can be while the ridge term still holds back the weaker half
        of H's directions.
    lam : the weight of smoothness along the graph; "auto" is three times C's "auto".
        At 0 the unlabelled rows add no penalty.
    gamma : the units' steepness. "neighbors" is 1 over the root of the mean distance
        between neighbours.
    n_neighbors : each row is joined to this many nearest, by cosine for "raf" and
        otherwise by distance. Keep it well under the number of rows in a class.
    power : L is the Laplacian to this power. Higher powers spread a few labels further.
    edges : "gaussian" weighs an edge by its length; "binary", as Huang's do, does not.
    laplacian : "random_walk", or "normalized" as in Huang's code.

    Attributes
    ----------
    classes_, coef_, input_weights_, biases_ : as in `ELMClassifier`.
    C_, lam_, gamma_ : the values in use.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(
    ...     100, centers=[[-1, 0], [1, 0]], cluster_std=0.2, shuffle=False,
    ...     random_state=0,
    ... )
    >>> labels = [0] + [-1] * 98 + [1]  # one labelled row in each cluster
    >>> SemiSupervisedELM(100, random_state=0).fit(X, labels).score(X, y)
    1.0
    """

    _special_Cs = ("auto",)

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        activation: str = "sigmoid",
        C: float | str = "auto",
        lam: float | str = "auto",
        gamma: float | str = "neighbors",
        n_neighbors: int = 7,
        power: int = 4,
        edges: str = "gaussian",
        laplacian: str = "random_walk",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.C = C
        self.lam = lam
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.power = power
        self.edges = edges
        self.laplacian = laplacian
        self.random_state = random_state

    def _solve(
        self, X: np.ndarray, codes: np.ndarray, Cs: list[float]
    ) -> list[np.ndarray]:
        self._draw_units(X)
        check_positive("lam", self.lam, also=(0, "auto"))
        L, labelled = self._graph(X, self.activation), codes >= 0
        self.gamma_ = resolve("gamma", self.gamma, neighbors=L.near**-0.5)
        H, span = self._training_outputs(X), None
        if len(H) < self.n_hidden:  # beta lies in the span of H's rows, so work there.
            span, triangle = linalg.qr(H.T, mode="economic")
            H = triangle.T

        # No constant would do: thin clusters in a plane need 1e6 or more, and in high
        # dimensions that fits noise as soon as there are about as many rows as units.
        auto = np.nan
        if "auto" in (*Cs, self.lam):
            auto = 1 / max(np.median(linalg.eigvalsh(H.T @ H)), 1e-7)
        Cs = [auto if C == "auto" else C for C in Cs]
        self.C_, self.lam_ = Cs[0], 3 * auto if self.lam == "auto" else float(self.lam)

        # With R'R = I + lam H'LH, both penalties together are |R beta|^2: plain ridge
        # on the features H R^-1.
        try:
            R = linalg.cholesky(np.eye(H.shape[1]) + self.lam_ * (H.T @ (L @ H)))
        except linalg.LinAlgError:
            raise ValueError(
                f"lam={self.lam_:g} swamps the ridge term in round-off. Lower lam."
            ) from None
        features = linalg.solve_triangular(R, H[labelled].T, trans="T").T
        known = codes[labelled]
        solutions = ridge(
            features,
            encode(known, len(self.classes_)),
            Cs,
            1 / np.bincount(known)[known],
        )
        betas = [linalg.solve_triangular(R, solution) for solution in solutions]
        return betas if span is None else [span @ beta for beta in betas]


class SemiSupervisedKernelELM(GraphELM, KernelELM):
    """SK-ELM, our reconstruction. Label the unlabelled rows -1.

    With f = K alpha, it minimises tr(alpha'K alpha) / C + sum_i |f_i - T_i|^2 +
    lam tr(f'Lf), where i runs over the labelled rows. If J marks those, that gives
    alpha = (I/C + JK + lam LK)^-1 JT.

    Parameters
    ----------
    kernel, C, balanced : as in `KernelELMClassifier`.
    lam : the weight of smoothness along the graph; at 0 this is kernel ELM on the
        labelled rows.
    gamma : a number; "scale", as in `KernelELMClassifier` on the labelled rows; or
        "neighbors", for 1 over the geometric mean of two mean distances, between
        neighbours and between all rows. That makes the kernel narrow enough to follow
        thin clusters, and leaves it wide in high dimensions.
    n_neighbors, power, edges, laplacian : the graph, as in `SemiSupervisedELM`.

    Attributes
    ----------
    classes_, coef_, X_fit_, gamma_ : as in `KernelELMClassifier`, over labelled and
        unlabelled rows.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(
    ...     100, centers=[[-1, 0], [1, 0]], cluster_std=0.2, shuffle=False,
    ...     random_state=0,
    ... )
    >>> labels = [0] + [-1] * 98 + [1]  # one labelled row in each cluster
    >>> SemiSupervisedKernelELM().fit(X, labels).score(X, y)
    1.0
    """

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        C: float = 1e6,
        lam: float = 1.0,
        gamma: float | str = "neighbors",
        balanced: bool = False,
        n_neighbors: int = 7,
        power: int = 4,
        edges: str = "gaussian",
        laplacian: str = "random_walk",
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.lam = lam
        self.gamma = gamma
        self.balanced = balanced
        self.n_neighbors = n_neighbors
        self.power = power
        self.edges = edges
        self.laplacian = laplacian

    def _solve(
        self, X: np.ndarray, codes: np.ndarray, Cs: list[float]
    ) -> list[np.ndarray]:
        self._place_kernels(X, n_matrices=2)
        check_positive("lam", self.lam, also=(0,))
        L, labelled = self._graph(X, self.kernel), codes >= 0
        self.gamma_ = resolve(
            "gamma",
            self.gamma,
            neighbors=(L.near * L.far) ** -0.5,
            scale=2 / mean_distance(self.kernel, X[labelled]),
        )

        weights = np.zeros(len(X))
        weights[labelled] = row_weights(codes[labelled], self.balanced)
        K, T = self._basis(X), encode(codes, len(self.classes_))
        return solve_with_graph(K, T, weights, L, self.lam, Cs)
