"""Judging a kernel ELM's settings, and calibrating it, from exact held-out scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from melu_lib.elm.targets import class_scores, encode, row_weights

# With few rows the likelihood would send the temperature to 0 or infinity, so it has
# a log-normal prior.
USUAL_TEMPERATURE = 0.25
LOG_TEMPERATURE_SD = 1.0
_FEWEST_TO_CONVINCE = 30
_FEWEST_OF_A_CLASS = 5


@dataclass(frozen=True)
class Labels:
    """What is known of the training rows."""

    codes: np.ndarray  # each row's class, counted from 0 with none left out
    groups: np.ndarray  # rows of one group are held out together
    balanced: bool = False

    def subset(self, rows: np.ndarray) -> "Labels":
        return Labels(self.codes[rows], self.groups[rows], self.balanced)

    @property
    def targets(self) -> np.ndarray:
        return encode(self.codes, self.codes.max() + 1)

    @property
    def weights(self) -> np.ndarray:
        return row_weights(self.codes, self.balanced)


class Trial(NamedTuple):
    """One choice of settings, with each held-out row's loss at the best temperature."""

    gamma: float
    C: float
    strength: float  # of SK-ELM's graph: lam times C. At 0 there is no graph.
    temperature: float
    losses: np.ndarray


def held_out_scores(
    K: np.ndarray,
    T: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    Cs: Sequence[float],
) -> Iterator[np.ndarray]:
    """For each C, every row's scores from the kernel ELM fitted without its group.

    Nothing is fitted twice: with G = (K + I/C)^-1, the held-out residuals of a group g
    are (G_gg)^-1 (G T)_g.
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
            G = (V[rows] * spectrum) @ V[rows].T
            residuals[rows] = np.linalg.solve(G, alpha[rows])
        yield T - residuals / root


def try_each_C(
    K: np.ndarray,
    labels: Labels,
    Cs: Sequence[float],
    gamma: float,
    strength: float = 0.0,
) -> list[Trial]:
    """Leaves out every group in turn. `gamma` and `strength` are those that made K."""
    codes, weights = labels.codes, labels.weights
    groups = np.unique(labels.groups, return_inverse=True)[1]
    # A class that lies in one group cannot be predicted without that group, whatever
    # the settings.
    class_in_group = np.unique(np.column_stack([codes, groups]), axis=0)
    fair = np.bincount(class_in_group[:, 0])[codes] > 1

    trials = []
    held_out = held_out_scores(K, labels.targets, weights, groups, Cs)
    for C, scores in zip(Cs, held_out, strict=True):
        calibrated = calibrate(class_scores(scores)[fair], codes[fair], weights[fair])
        trials.append(Trial(gamma, C, strength, *calibrated))
    return trials


def sample_rows(
    codes: np.ndarray, n_rows: int, random: np.random.Generator, most: int
) -> np.ndarray:
    """About `most` sorted row numbers: of each class, and of the unlabelled rows.

    The unlabelled rows are those past `len(codes)`.
    """
    n_unlabelled = n_rows - len(codes)
    room = most - min(n_unlabelled, most // 3)
    sample = []
    for code, count in enumerate(np.bincount(codes)):
        share = max(count * room // len(codes), _FEWEST_OF_A_CLASS)
        sample += random.permutation(np.flatnonzero(codes == code))[:share].tolist()
    unlabelled = len(codes) + random.permutation(n_unlabelled)
    sample += unlabelled[: max(most - len(sample), 0)].tolist()
    return np.sort(sample)


def graph_kernel(
    K: np.ndarray, LK: np.ndarray, strength: float, n_labelled: int
) -> np.ndarray:
    """K (I + strength LK)^-1 among the labelled rows, which come first.

    Kernel ELM with this kernel is SK-ELM with lam = strength / C, so `held_out_scores`
    serves both.
    """
    identity = np.eye(len(K))
    factor = linalg.lu_factor(identity + strength * LK)
    return K[:n_labelled] @ linalg.lu_solve(factor, identity[:, :n_labelled])


def calibrate(
    scores: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The likeliest softmax temperature, and each row's weighted log loss at it."""

    def losses(log_temperature: float) -> np.ndarray:
        logs = log_softmax(scores / np.exp(log_temperature), axis=1)
        return -weights * logs[np.arange(len(codes)), codes]

    def objective(log_temperature: float) -> float:
        surprise = (log_temperature - np.log(USUAL_TEMPERATURE)) / LOG_TEMPERATURE_SD
        return losses(log_temperature).sum() + surprise**2 / 2

    best = minimize_scalar(
        objective, bounds=(-8, 4), method="bounded", options={"xatol": 1e-3}
    ).x
    return float(np.exp(best)), losses(best)


def choose(trials: Sequence[Trial]) -> Trial:
    """The best of those that beat the first by two standard errors, or else the first.

    On a handful of labels the plain winner is mostly luck.
    """
    default = trials[0]

    def convincing(trial: Trial) -> bool:
        gains = default.losses - trial.losses
        if len(gains) < _FEWEST_TO_CONVINCE:
            return False
        return gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains))

    better = filter(convincing, trials)
    return min(better, key=lambda trial: trial.losses.sum(), default=default)
