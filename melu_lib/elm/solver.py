"""The kernel ELM of every ELM member and read-out: search, calibrate, then solve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from melu_lib.elm.graph import Laplacian
from melu_lib.elm.kernels import mean_distance
from melu_lib.elm.ridge import solve_kernel, solve_with_graph
from melu_lib.elm.selection import (
    Labels,
    Trial,
    choose,
    graph_kernel,
    sample_rows,
    try_each_C,
)
from melu_lib.elm.targets import class_scores

SEARCH_ROWS = 1500  # The search is cubic in its rows, so it sees a sample.
STRENGTHS = (100.0, 10.0, 1.0)
N_NEIGHBORS, POWER = 10, 4
_NYSTROEM_BATCH = 500


class Grid(NamedTuple):
    """What to try. The first of each is kept unless the rows clearly favour another."""

    gammas: tuple[float, ...]
    Cs: tuple[float, ...]
    graph_Cs: tuple[float, ...]  # tried with each of STRENGTHS
    relative: bool  # whether gammas are over the mean distance between rows


@dataclass(frozen=True)
class Centres:
    """The rows on which the kernel is centred: training rows, then any unlabelled.

    A similarity is cos(x, y) - 1 for the kernel "raf", -|x - y|^2 for "rbf", and x.y
    for "linear". The caller computes them, since it knows how wide its features are.
    """

    kernel: str
    features: np.ndarray
    similarities: np.ndarray  # among the centres; fitting overwrites them
    training_rows: np.ndarray  # which of them the first centres are
    # From training rows to the centres. Needed only if some of them are no centres.
    compare: Callable[[np.ndarray], np.ndarray] | None = None


def fit_elm(
    centres: Centres,
    labels: Labels,
    grid: Grid,
    semi_supervised: bool,
    random: np.random.Generator,
) -> tuple[Trial, np.ndarray]:
    """The settings chosen, and the coefficients: (centres, classes)."""
    if not np.isfinite(centres.similarities).all():
        raise ValueError("The features hold NaN or infinity.")
    if not labels.codes.any():  # One class has probability 1, whatever its score.
        untried = Trial(grid.gammas[0], grid.Cs[0], 0.0, 1.0, np.empty(0))
        return untried, np.zeros((len(centres.features), 1))
    chosen = _search(centres, labels, grid, semi_supervised, random)
    return chosen, _solve(centres, labels, chosen)


def _search(
    centres: Centres,
    labels: Labels,
    grid: Grid,
    semi_supervised: bool,
    random: np.random.Generator,
) -> Trial:
    labels = labels.subset(centres.training_rows)
    sample = sample_rows(labels.codes, len(centres.features), random, SEARCH_ROWS)
    labelled = sample[sample < len(labels.codes)]
    labels = labels.subset(labelled)

    def kernel_among(rows: np.ndarray, gamma: float) -> np.ndarray:
        similarities = centres.similarities[np.ix_(rows, rows)]
        return _into_kernel(centres.kernel, similarities, gamma)

    unit = 1.0
    if grid.relative:
        unit /= mean_distance(centres.kernel, centres.features[sample])
    trials = []
    for factor in grid.gammas:
        gamma = factor * unit
        trials += try_each_C(kernel_among(labelled, gamma), labels, grid.Cs, gamma)
    plain = choose(trials)
    if not semi_supervised:
        return plain

    K = kernel_among(sample, plain.gamma)
    LK = _laplacian(centres.kernel, centres.features[sample]) @ K
    trials = []
    for strength in STRENGTHS:
        smoothed = graph_kernel(K, LK, strength, len(labelled))
        trials += try_each_C(smoothed, labels, grid.graph_Cs, plain.gamma, strength)
    return choose([*trials, plain])


def _solve(centres: Centres, labels: Labels, chosen: Trial) -> np.ndarray:
    K = _into_kernel(centres.kernel, centres.similarities, chosen.gamma)
    T, weights, n = class_scores(labels.targets), labels.weights, len(labels.codes)
    if len(centres.training_rows) < n:
        return _solve_nystroem(centres, K, labels, chosen)

    unlabelled = (0, len(K) - n)
    if not chosen.strength:
        (coef,) = solve_kernel(K[:n, :n], T, weights, [chosen.C])
        return np.pad(coef, [unlabelled, (0, 0)])
    T, weights = np.pad(T, [unlabelled, (0, 0)]), np.pad(weights, unlabelled)
    L, lam = _laplacian(centres.kernel, centres.features), chosen.strength / chosen.C
    return solve_with_graph(K, T, weights, L, lam, [chosen.C])[0]


def _solve_nystroem(
    centres: Centres, K: np.ndarray, labels: Labels, chosen: Trial
) -> np.ndarray:
    """Fits every training row with a kernel on some of them, in bounded memory."""
    assert centres.compare is not None
    rows, root = np.arange(len(labels.codes)), np.sqrt(labels.weights)[:, None]
    T = root * class_scores(labels.targets)
    normal = K / chosen.C + 1e-6 * np.eye(len(K))
    right = np.zeros((len(K), T.shape[1]))
    for batch in np.array_split(rows, len(rows) // _NYSTROEM_BATCH + 1):
        similarities = centres.compare(batch)
        H = root[batch] * _into_kernel(centres.kernel, similarities, chosen.gamma)
        normal += H.T @ H
        right += H.T @ T[batch]
    return linalg.lu_solve(linalg.lu_factor(normal), right)


def _into_kernel(kernel: str, similarities: np.ndarray, gamma: float) -> np.ndarray:
    """In place, since a second matrix may not fit in memory."""
    similarities *= gamma
    if kernel == "linear":
        return np.add(similarities, 1, out=similarities)
    return np.exp(similarities, out=similarities)


def _laplacian(kernel: str, features: np.ndarray) -> Laplacian:
    distance = "rbf" if kernel == "rbf" else "raf"
    return Laplacian(features, distance, N_NEIGHBORS, POWER)
