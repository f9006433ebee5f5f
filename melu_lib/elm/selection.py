"""Choosing a kernel ELM's settings and softmax temperature from exact held-out scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

# With few rows the likelihood would send the temperature to 0 or infinity, so it has a log-normal prior.
USUAL_TEMPERATURE = 0.25
LOG_TEMPERATURE_SD = 1.0


@dataclass(frozen=True)
class Trial:
    """One choice of settings, with the loss of each held-out row at its best temperature."""

    settings: dict[str, float]
    temperature: float
    losses: np.ndarray


def held_out_scores(
    K: np.ndarray, T: np.ndarray, weights: np.ndarray, groups: np.ndarray, Cs: Sequence[float]
) -> Iterator[np.ndarray]:
    """For each C, every row's scores from the kernel ELM fitted without that row's group.

    Nothing is fitted twice: with G = (K + I/C)^-1, a group g's held-out residuals are (G_gg)^-1 (G T)_g.
    """
    root = np.sqrt(weights)[:, None]
    values, V = linalg.eigh(root * K * root.T, driver="evd")
    rotated = V.T @ (root * T)
    names, sizes = np.unique(groups, return_counts=True)
    shared = [np.flatnonzero(groups == name) for name in names[sizes > 1]]
    for C in Cs:
        spectrum = 1 / (np.maximum(values, 0) + 1 / C)
        alpha = V @ (spectrum[:, None] * rotated)
        residuals = alpha / (V**2 @ spectrum)[:, None]
        for rows in shared:
            residuals[rows] = np.linalg.solve((V[rows] * spectrum) @ V[rows].T, alpha[rows])
        yield T - residuals / root


def graph_kernel(K: np.ndarray, LK: np.ndarray, strength: float, n_labelled: int) -> np.ndarray:
    """K (I + strength LK)^-1 among the labelled rows, which come first.

    Kernel ELM with this kernel is SK-ELM with lam = strength / C, so `held_out_scores` serves both.
    """
    identity = np.eye(len(K))
    return K[:n_labelled] @ linalg.lu_solve(
        linalg.lu_factor(identity + strength * LK), identity[:, :n_labelled]
    )


def calibrate(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The most probable softmax temperature, and each row's weighted log loss at it."""

    def losses(log_temperature: float) -> np.ndarray:
        return -weights * log_softmax(scores / np.exp(log_temperature), axis=1)[np.arange(len(codes)), codes]

    def objective(log_temperature: float) -> float:
        prior = ((log_temperature - np.log(USUAL_TEMPERATURE)) / LOG_TEMPERATURE_SD) ** 2 / 2
        return losses(log_temperature).sum() + prior

    best = minimize_scalar(objective, bounds=(-8, 4), method="bounded", options={"xatol": 1e-3}).x
    return float(np.exp(best)), losses(best)


def choose(default: Trial, trials: Sequence[Trial]) -> Trial:
    """The best trial of those that beat the default by two standard errors, or else the default.

    On a handful of labels the plain winner is mostly luck.
    """

    def convincing(trial: Trial) -> bool:
        gains = default.losses - trial.losses
        return len(gains) >= 30 and gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains))

    return min(filter(convincing, trials), key=lambda trial: trial.losses.sum(), default=default)
