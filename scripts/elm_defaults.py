"""The four classifiers' defaults at two labels a class, beside LabelSpreading.

python scripts/elm_defaults.py [FOLDER]

FOLDER, if given, holds g50c.mat, Yale.mat and COIL20.mat.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.datasets import make_circles, make_moons
from sklearn.model_selection import train_test_split
from sklearn.semi_supervised import LabelSpreading

from melu_lib.elm import (
    ELMClassifier,
    KernelELMClassifier,
    SemiSupervisedELM,
    SemiSupervisedKernelELM,
)

PER_CLASS, DRAWS = 2, 20


def accuracies(X: np.ndarray, y: np.ndarray, draw: int) -> dict[str, float]:
    """In %, on 30 % of the rows that no model saw, with or without a label."""
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.3, stratify=y, random_state=draw
    )
    known = np.concatenate(
        [np.flatnonzero(y == label)[:PER_CLASS] for label in np.unique(y)]
    )
    partial = np.full(len(y), -1)
    partial[known] = y[known]
    models = {
        "ELM": ELMClassifier(random_state=draw).fit(X[known], y[known]),
        "SS-ELM": SemiSupervisedELM(random_state=draw).fit(X, partial),
        "Kernel ELM": KernelELMClassifier().fit(X[known], y[known]),
        "SK-ELM": SemiSupervisedKernelELM().fit(X, partial),
        "LabelSpreading": LabelSpreading(
            "knn", n_neighbors=10, alpha=0.99, max_iter=2000
        ).fit(X, partial),
    }
    return {name: 100 * model.score(X_test, y_test) for name, model in models.items()}


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    data = loadmat(path)
    X = data["X"] - data["X"].mean(axis=0)
    labels = data["Y" if "Y" in data else "y"].ravel()
    return X / np.abs(X).max(), np.unique(labels, return_inverse=True)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    # It warns of rows that its labels never reach.
    warnings.filterwarnings("ignore", module="sklearn.semi_supervised")
    sets = {
        "moons (simulated)": make_moons(500, noise=0.1, random_state=100),
        "circles (simulated)": make_circles(
            500, noise=0.07, factor=0.4, random_state=100
        ),
    }
    if folder:
        sets |= {
            name: read(folder / f"{name}.mat") for name in ("g50c", "Yale", "COIL20")
        }
    rows = {}
    for name, (X, y) in sets.items():
        draws = pd.DataFrame([accuracies(X, y, draw) for draw in range(DRAWS)])
        rows[name] = draws.apply(
            lambda column: f"{column.mean():.1f} ± {column.sem():.1f}"
        )
    print(
        f"Accuracy in %: mean ± standard error over {DRAWS} draws",
        pd.DataFrame(rows).T.to_string(),
        sep="\n",
    )
