"""A kernel ELM on a read-out's features. Everything in it comes from the rows that it is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.elm.base import class_scores, encode, row_weights
from melu_lib.elm.graph import Laplacian
from melu_lib.elm.head import N_NEIGHBORS, POWER, STRENGTHS
from melu_lib.elm.ridge import solve_shifted
from melu_lib.elm.selection import (
    Trial,
    choose,
    graph_kernel,
    ridge_trials,
    search_rows,
)
from melu_lib.readout.features import Features, chunks, fit_features
from melu_lib.readout.pooling import Pooled
from melu_lib.support.memory import check_memory

CS = (
    100.0,
    10.0,
    30.0,
    300.0,
    1000.0,
)  # The first is kept unless the rows speak clearly for another.
GAMMA = 0.5
SEARCH_ROWS = 1500
EXACT_ROWS = 5000  # Past this, Nystroem's method keeps time linear and memory bounded,
LANDMARKS = 2500  # with a kernel on this many of the rows.


@dataclass(frozen=True)
class Design:
    k: int  # MeLU's: 1 is PReLU, and 0 ReLU alone
    kernel: str = "raf"
    semi_supervised: bool = False
    balanced: bool = False
    layers: Sequence[int] | None = None


class Readout(nn.Module):
    """From pooled rows to probabilities. `settings` and `state_dict` are all its state."""

    centres: Tensor  # rows of the training features; with a linear kernel, their sum for each class
    coef: Tensor
    bias: Tensor
    columns: Tensor  # A class with no training image has probability 0.

    def __init__(self, settings: dict[str, Any], state: dict[str, Tensor]) -> None:
        super().__init__()
        self.settings = settings
        self.features = Features(
            **{name.removeprefix("features."): value for name, value in state.items()}
        )
        for name in ("centres", "coef", "bias", "columns"):
            self.register_buffer(name, state[name].float())

    def forward(self, pooled: Tensor) -> Tensor:
        rows = self.features(pooled)
        if self.settings["kernel"] == "raf":
            scores = _kernel("raf", F.normalize(rows) @ self.centres.T) @ self.coef
        else:
            scores = rows @ self.centres.T @ self.coef + self.bias
        return (scores / self.settings["temperature"]).softmax(1) @ self.columns

    def probabilities(self, pooled: Pooled, rows: np.ndarray) -> np.ndarray:
        return torch.cat([self(pooled[part]) for part in chunks(rows)]).numpy()


def fit_readout(
    design: Design,
    pooled: Pooled,
    rows: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    groups: np.ndarray,
    unlabelled: np.ndarray | None = None,
    seed: int = 0,
) -> Readout:
    """`rows` and `unlabelled` index `pooled`. `labels` and `groups` have an entry for each of `rows`."""
    random, (classes, codes) = (
        np.random.default_rng(seed),
        np.unique(labels, return_inverse=True),
    )
    if design.semi_supervised and len(rows) >= EXACT_ROWS:
        raise ValueError(
            f"SK-ELM is for few labels: its read-out takes under {EXACT_ROWS:,} labelled images."
        )
    kept = (
        search_rows(codes, len(rows), random, LANDMARKS)
        if len(rows) > EXACT_ROWS
        else np.arange(len(rows))
    )
    extra = random.permutation(np.empty(0, int) if unlabelled is None else unlabelled)[
        : EXACT_ROWS - len(kept)
    ]
    count, width = len(kept) + len(extra), sum(pooled.widths) * (design.k + 1)
    check_memory(
        count * (6 * width + 24 * count),
        f"A read-out of {width:,} features",
        "Use fewer hats.",
    )
    features, centres = fit_features(
        pooled, np.append(rows[kept], extra), design.k, design.layers
    )
    if design.kernel == "raf":
        F.normalize(centres, out=centres)
    K = _kernel(design.kernel, _products(centres)).numpy()

    sample = search_rows(codes[kept], len(K), random, SEARCH_ROWS)
    known = kept[sample[sample < len(kept)]]
    graph_rows = centres[sample].numpy() if design.semi_supervised else None
    chosen = _search(
        K[np.ix_(sample, sample)],
        graph_rows,
        codes[known],
        groups[known],
        design.balanced,
    )
    C, strength = chosen.settings["C"], chosen.settings.get("strength")
    root = np.sqrt(row_weights(codes, design.balanced))[:, None]
    targets = (
        root * class_scores(encode(codes, len(classes))) if len(classes) > 1 else root
    )
    if len(kept) < len(rows):
        normal, right = K / C + 1e-6 * np.eye(len(K)), np.zeros((len(K), len(classes)))
        for part in np.array_split(np.arange(len(rows)), len(rows) // 500 + 1):
            block = torch.cat([features(pooled[each]) for each in chunks(rows[part])])
            block = F.normalize(block) if design.kernel == "raf" else block
            H = (
                root[part]
                * _kernel(design.kernel, (block @ centres.T).double()).numpy()
            )
            normal += H.T @ H
            right += H.T @ targets[part]
        coef = linalg.lu_solve(linalg.lu_factor(normal), right)
    else:
        n, spread = len(rows), None
        if strength:  # SK-ELM is a kernel ELM with the kernel K (I + strength L K)^-1.
            spread = linalg.solve(
                np.eye(len(K)) + strength * (_laplacian(centres.numpy()) @ K),
                np.eye(len(K), n),
            )
        gram = K[:n, :n] if spread is None else K[:n] @ spread
        coef = root * solve_shifted((root * gram * root.T).T, targets, [C])[0]
        coef = (
            np.pad(coef, [(0, len(K) - n), (0, 0)]) if spread is None else spread @ coef
        )

    weights = torch.from_numpy(coef)
    state = {"centres": centres, "coef": weights, "bias": weights.sum(0)}
    if design.kernel == "linear":
        state |= {
            "centres": GAMMA * weights.float().T @ centres,
            "coef": torch.eye(len(classes)),
        }
    settings = {
        "kernel": design.kernel,
        **chosen.settings,
        "temperature": chosen.temperature,
    }
    settings |= {
        "centres": len(K),
        "exact": len(kept) == len(rows),
        "unlabelled_rows": len(extra),
    }
    return Readout(
        settings,
        features.state_dict() | state | {"columns": torch.eye(n_classes)[classes]},
    )


def _products(rows: Tensor, block: int = 500) -> Tensor:
    """`rows @ rows.T` from its lower half alone, which is most of a read-out's time."""
    lower = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    for end in range(block, len(rows) + block, block):
        lower[end - block : end, :end] = rows[end - block : end] @ rows[:end].T
    return lower.tril() + lower.tril(-1).T


def _kernel(kind: str, products: Tensor) -> Tensor:
    return (GAMMA * (products - 1)).exp() if kind == "raf" else 1 + GAMMA * products


def _laplacian(features: np.ndarray) -> Laplacian:
    return Laplacian(features, "raf", N_NEIGHBORS, POWER)


def _search(
    K: np.ndarray,
    graph_rows: np.ndarray | None,
    codes: np.ndarray,
    groups: np.ndarray,
    balanced: bool,
) -> Trial:
    """The ridge, the graph's strength and the temperature, by leaving out each group in turn."""
    if not codes.any():  # One class: nothing to tell apart.
        return Trial({"C": CS[0]}, 1.0, np.empty(0))
    n, groups = len(codes), np.unique(groups, return_inverse=True)[1]
    found = ridge_trials(K[:n, :n], codes, groups, balanced, CS)
    if graph_rows is not None:
        plain, LK, found = choose(found[0], found), _laplacian(graph_rows) @ K, []
        for strength in STRENGTHS:
            found += ridge_trials(
                graph_kernel(K, LK, strength, n),
                codes,
                groups,
                balanced,
                CS,
                strength=strength,
            )
        found.append(plain)
    return choose(found[0], found)
