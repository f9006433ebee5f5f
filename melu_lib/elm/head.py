"""A kernel ELM that chooses its own settings and gives calibrated probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_array, gen_batches

from melu_lib.elm.base import BATCH, check_kernel_memory, class_scores
from melu_lib.elm.checks import check_choice
from melu_lib.elm.graph import Laplacian
from melu_lib.elm.kernels import kernel_matrix, mean_distance
from melu_lib.elm.selection import (
    Trial,
    choose,
    graph_kernel,
    ridge_trials,
    search_rows,
)
from melu_lib.elm.semi_supervised import SemiSupervisedKernelELM
from melu_lib.elm.supervised import KernelELMClassifier

ELM_MEMBERS = ("elm_raf", "elm_rbf", "skelm_raf", "skelm_rbf")

# In each grid the first value is the default, kept unless the training rows speak clearly for another.
GAMMAS = (0.5, 1.0, 2.0)  # over the mean distance between rows
CS = (10.0, 1.0, 3.0, 30.0, 100.0, 1000.0)
STRENGTHS = (100.0, 10.0, 1.0)  # of the graph: lam times C
GRAPH_CS = (100.0, 3.0, 10.0, 30.0, 1000.0)
N_NEIGHBORS, POWER = 10, 4
SEARCH_ROWS = 1500  # the search is cubic in its rows, so it sees a sample; the final fit sees them all


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted kernel ELM that gives probabilities. `settings` (JSON) and `arrays` are all its state."""

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def probabilities(self, features: ArrayLike) -> np.ndarray:
        """Shaped (N, n_classes). A class with no training row has probability 0."""
        settings, centres = self.settings, self.arrays["centres"].astype(np.float64)
        X = _check_features("features", features, width=centres.shape[1])
        result = np.zeros((len(X), settings["n_classes"]))
        for rows in gen_batches(len(X), BATCH) if len(X) else ():
            scores = (
                kernel_matrix(settings["kernel"], X[rows], centres, settings["gamma"])
                @ self.arrays["coef"]
            )
            result[rows, self.arrays["classes"]] = softmax(
                scores / settings["temperature"], axis=1
            )
        return result


def fit_head(
    member: str,
    features: ArrayLike,
    labels: ArrayLike,
    n_classes: int,
    groups: ArrayLike | None = None,
    unlabelled: ArrayLike | None = None,
    balanced: bool = False,
    seed: int = 0,
) -> Head:
    """Fit one of ELM_MEMBERS, choosing its settings and temperature by leaving out each group in turn.

    `labels` run from 0 to n_classes - 1. Only skelm_* members use `unlabelled`; without it their graph joins
    the training rows alone. `seed` picks the rows for the search when there are more than SEARCH_ROWS.
    """
    check_choice("member", member, ELM_MEMBERS)
    method, kernel = member.split("_")
    X = _check_features("features", features)
    classes, codes = np.unique(
        _check_labels(labels, len(X), n_classes), return_inverse=True
    )
    group_codes = (
        np.arange(len(X))
        if groups is None
        else np.unique(np.asarray(groups), return_inverse=True)[1]
    )
    if group_codes.shape != codes.shape:
        raise ValueError(
            f"groups must have one entry for each of the {len(X)} rows; got {group_codes.shape}."
        )
    with_graph = method == "skelm"
    if with_graph and unlabelled is not None:
        X = np.vstack([X, _check_features("unlabelled", unlabelled, width=X.shape[1])])
    check_kernel_memory(X.shape, n_matrices=2 if with_graph else 1)

    if (
        len(classes) == 1
    ):  # nothing to tell apart: one constant score, which softmax turns into 1
        chosen = Trial({"gamma": 1.0}, temperature=1.0, losses=np.empty(0))
        X, coef = X[:1], np.zeros((1, 1))
    else:
        rows = search_rows(codes, len(X), np.random.default_rng(seed), SEARCH_ROWS)
        known = rows[rows < len(codes)]
        chosen = _search(
            kernel, X[rows], codes[known], group_codes[known], balanced, with_graph
        )
        model = (
            SemiSupervisedKernelELM(kernel, n_neighbors=N_NEIGHBORS, power=POWER)
            if with_graph
            else KernelELMClassifier(kernel)
        )
        y = np.pad(codes, (0, len(X) - len(codes)), constant_values=-1)
        coef = class_scores(
            model.set_params(balanced=balanced, **chosen.settings).fit(X, y).coef_
        )

    settings = {
        "member": member,
        "kernel": kernel,
        "n_classes": int(n_classes),
        "balanced": bool(balanced),
        **chosen.settings,
        "temperature": chosen.temperature,
        "held_out_rows": len(chosen.losses),
        "unlabelled_rows": max(len(X) - len(codes), 0),
    }
    # A backbone's features are single precision, so this usually halves the stored head and loses nothing.
    compact = X.astype(np.float32)
    centres = compact if np.array_equal(compact, X) else X.copy()
    return Head(
        settings,
        {"centres": centres, "coef": np.ascontiguousarray(coef), "classes": classes},
    )


def _search(
    kernel: str,
    X: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    balanced: bool,
    with_graph: bool,
) -> Trial:
    """Choose among the grids. The rows of X beyond len(codes) are unlabelled."""
    n, unit = len(codes), 1 / mean_distance(kernel, X)

    def trials(
        K: np.ndarray, Cs: tuple[float, ...], gamma: float, strength: float = 0.0
    ) -> list[Trial]:
        found = ridge_trials(K, codes, groups, balanced, Cs, gamma=gamma)
        for trial in found if with_graph else ():
            trial.settings["lam"] = strength / trial.settings["C"]
        return found

    found = []
    for factor in GAMMAS:
        found += trials(
            kernel_matrix(kernel, X[:n], X[:n], factor * unit), CS, factor * unit
        )
    plain = choose(found[0], found)
    if not with_graph:
        return plain

    gamma = plain.settings["gamma"]
    K = kernel_matrix(kernel, X, X, gamma)
    LK = Laplacian(X, kernel, N_NEIGHBORS, POWER) @ K
    found = []
    for strength in STRENGTHS:
        found += trials(graph_kernel(K, LK, strength, n), GRAPH_CS, gamma, strength)
    return choose(found[0], [*found, plain])


def _check_features(
    name: str, features: ArrayLike, width: int | None = None
) -> np.ndarray:
    X = check_array(
        features,
        dtype=np.float64,
        ensure_min_samples=int(width is None),
        input_name=name,
    )
    if width is not None and X.shape[1] != width:
        raise ValueError(
            f"{name} has {X.shape[1]} columns, but the training features have {width}."
        )
    return X


def _check_labels(labels: ArrayLike, n_rows: int, n_classes: int) -> np.ndarray:
    y = np.asarray(labels)
    if y.shape != (n_rows,):
        raise ValueError(
            f"labels must have one entry for each of the {n_rows} rows; got {y.shape}."
        )
    if y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= n_classes:
        raise ValueError(f"labels must be whole numbers from 0 to {n_classes - 1}.")
    return y.astype(np.int64)
