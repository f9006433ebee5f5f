"""Choosing an ensemble of every size, and the parts that are left out of a choice.

`truth` is (images, members): the score that each member gives to the true class.
"""

import numpy as np

from melu_lib.analysis.intervals import Units

# The paper publishes neither its penalty's strength nor the weight that it drops.
DROPPED_BELOW = 1e-3
_GAMMAS, _STRENGTHS = (0.25, 0.5, 0.75), np.geomspace(1e-3, 2, 20)
_STEPS = 150
_PARTS = 5


def parts(
    images: int, folds: np.ndarray | None, groups: np.ndarray | None, seed: int = 0
) -> np.ndarray:
    """The folds; or, if only one was scored, a random split that keeps groups whole."""
    if folds is not None and len(np.unique(folds)) > 1:
        return np.asarray(folds)
    units = Units(images, groups)
    if len(units) < 2:
        raise ValueError(
            "Nothing can be chosen and scored on different images: "
            "all are in one group."
        )
    return np.random.default_rng(seed).permutation(len(units))[units.index] % _PARTS


def cross_entropy(
    truth: np.ndarray, importance: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The loss of each row of `weights`. `importance` sums to 1 over the images."""
    return -np.log(weights @ truth.T) @ importance


def penalised_weights(
    truth: np.ndarray, importance: np.ndarray, gamma: np.ndarray, strength: np.ndarray
) -> np.ndarray:
    """For each (gamma, strength), minimise cross-entropy + strength * sum(w ** gamma).

    Multiplicative steps, from equal weights, keep them positive and summing to 1. The
    penalty is concave, so the minimum is a local one.
    """
    gamma, strength = gamma[:, None], strength[:, None]

    def loss(weights: np.ndarray) -> np.ndarray:
        penalty = (strength * weights**gamma).sum(axis=1)
        return (cross_entropy(truth, importance, weights) + penalty)[:, None]

    weights = np.full((len(gamma), truth.shape[1]), 1 / truth.shape[1])
    least, step = loss(weights), np.ones_like(strength)
    for _ in range(_STEPS):
        pull = (importance / (weights @ truth.T)) @ truth
        push = strength * gamma * weights ** (gamma - 1)
        # At a minimum this ratio is 1 for every member that is kept.
        ratio = (pull + (weights * push).sum(axis=1, keepdims=True)) / (1 + push)
        trial = np.maximum(
            weights * np.exp(np.clip(step * np.log(ratio), -1, 1)), 1e-30
        )
        trial /= trial.sum(axis=1, keepdims=True)
        trial_loss = loss(trial)
        better = trial_loss < least
        weights = np.where(better, trial, weights)
        least = np.where(better, trial_loss, least)
        step = np.where(better, 1.5 * step, step / 2)
    return weights


def learned(truth: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """The paper's sparse ensembles: row n - 1 weights n members, chosen afresh.

    Of the penalties that leave n members, the one with the least cross-entropy wins.
    Where the sweep skips n, the next larger ensembles lose their lightest members.
    Sizes beyond what even no penalty uses repeat that ensemble, with negligible weights
    for the rest.
    """
    gamma, strength = (grid.ravel() for grid in np.meshgrid(_GAMMAS, _STRENGTHS))
    sweep = penalised_weights(
        truth, importance, np.append(gamma, 1), np.append(strength, 0)
    )
    # A lone member is a local minimum of every penalty.
    sweep = np.vstack([sweep, np.eye(truth.shape[1])])
    kept = (sweep >= DROPPED_BELOW).sum(axis=1)
    rows = []
    for size in range(1, truth.shape[1] + 1):
        candidates = sweep[kept == kept[kept >= size].min(initial=kept.max())]
        heaviest = (-candidates).argsort(axis=1).argsort(axis=1) < size
        candidates = np.where(heaviest, candidates, 0)
        candidates /= candidates.sum(axis=1, keepdims=True)
        rows.append(candidates[cross_entropy(truth, importance, candidates).argmin()])
    return np.array(rows)


def forward(truth: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Equal weights. Each row adds the member that lowers the cross-entropy most."""
    members = truth.shape[1]
    rows = [np.zeros(members)]
    for size in range(1, members + 1):
        chosen = rows[-1] > 0
        candidates = (chosen + np.eye(members)[~chosen]) / size
        rows.append(candidates[cross_entropy(truth, importance, candidates).argmin()])
    return np.array(rows[1:])
