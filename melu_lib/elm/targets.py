"""From labels to what an ELM is fitted to: targets of +1 and -1, and rows' weights."""

import numpy as np


def encode(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """+1 in a row's own class and -1 elsewhere. Two classes get the second's alone."""
    T = np.where(codes[:, None] == np.arange(n_classes), 1.0, -1.0)
    return T[:, 1:] if n_classes == 2 else T


def class_scores(scores: np.ndarray) -> np.ndarray:
    """A column for each class, from scores shaped like `encode`'s targets."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def row_weights(codes: np.ndarray, balanced: bool) -> np.ndarray:
    """Weights with a mean of 1. Balanced ones give every class the same total."""
    if not balanced:
        return np.ones(len(codes))
    counts = np.bincount(codes)
    return len(codes) / (np.count_nonzero(counts) * counts[codes])
