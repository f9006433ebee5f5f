"""Choosing a kernel ELM's settings and softmax temperature from exact held-out scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from melu_lib.elm.base import class_scores, encode, row_weights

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
    K: np.ndarray,
    T: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    Cs: Sequence[float],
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
            residuals[rows] = np.linalg.solve(
                (V[rows] * spectrum) @ V[rows].T, alpha[rows]
            )
        yield T - residuals / root


def ridge_trials(
    K: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    balanced: bool,
    Cs: Sequence[float],
    **settings: float,
) -> list[Trial]:
    """A trial of each C, in which every group is left out in turn."""
    T, weights = encode(codes, codes.max() + 1), row_weights(codes, balanced)
    # A class that lies in one group cannot be predicted without that group, whatever the settings.
    fair = (
        np.bincount(np.unique(np.column_stack([codes, groups]), axis=0)[:, 0])[codes]
        > 1
    )
    return [
        Trial(
            settings | {"C": C},
            *calibrate(class_scores(scores)[fair], codes[fair], weights[fair]),
        )
        for C, scores in zip(
            Cs, held_out_scores(K, T, weights, groups, Cs), strict=True
        )
    ]


def search_rows(
    codes: np.ndarray, n_rows: int, random: np.random.Generator, most: int
) -> np.ndarray:
    """Sorted row numbers: a sample of the labelled rows, class by class, and of the unlabelled after them."""
    n_unlabelled = n_rows - len(codes)
    room = most - min(n_unlabelled, most // 3)
    sample = []
    for code, count in enumerate(np.bincount(codes)):
        share = max(count * room // len(codes), 5)  # a rare class must not vanish
        sample += random.permutation(np.flatnonzero(codes == code))[:share].tolist()
    sample += (
        len(codes) + random.permutation(n_unlabelled)[: max(most - len(sample), 0)]
    ).tolist()
    return np.sort(sample)


def graph_kernel(
    K: np.ndarray, LK: np.ndarray, strength: float, n_labelled: int
) -> np.ndarray:
    """K (I + strength LK)^-1 among the labelled rows, which come first.

    Kernel ELM with this kernel is SK-ELM with lam = strength / C, so `held_out_scores` serves both.
    """
    identity = np.eye(len(K))
    return K[:n_labelled] @ linalg.lu_solve(
        linalg.lu_factor(identity + strength * LK), identity[:, :n_labelled]
    )


def calibrate(
    scores: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The most probable softmax temperature, and each row's weighted log loss at it."""

    def losses(log_temperature: float) -> np.ndarray:
        return (
            -weights
            * log_softmax(scores / np.exp(log_temperature), axis=1)[
                np.arange(len(codes)), codes
            ]
        )

    def objective(log_temperature: float) -> float:
        prior = (
            (log_temperature - np.log(USUAL_TEMPERATURE)) / LOG_TEMPERATURE_SD
        ) ** 2 / 2
        return losses(log_temperature).sum() + prior

    best = minimize_scalar(
        objective, bounds=(-8, 4), method="bounded", options={"xatol": 1e-3}
    ).x
    return float(np.exp(best)), losses(best)


def choose(default: Trial, trials: Sequence[Trial]) -> Trial:
    """The best trial of those that beat the default by two standard errors, or else the default.

    On a handful of labels the plain winner is mostly luck.
    """

    def convincing(trial: Trial) -> bool:
        gains = default.losses - trial.losses
        return len(gains) >= 30 and gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(
            len(gains)
        )

    return min(
        filter(convincing, trials),
        key=lambda trial: trial.losses.sum(),
        default=default,
    )
