"""The ELM members on ResNet18's features of four sets, with all labels and a few.

python scripts/elm_images.py FOLDER [--sets NAME...] [--draws 20] [--cache DIR]

FOLDER holds the catalogue sets cho, lymphoma, laryngeal and kather2016, or receives
their downloads.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import PredefinedSplit, StratifiedKFold, train_test_split

from melu_lib import Recipe, load_dataset
from melu_lib.members.elm import fit_last_layer, last_layer
from melu_lib.members.material import Material
from melu_lib.training.hardware import pick_device

SETS = {
    "cho": "cho",
    "lymphoma": "lymphoma",
    "laryngeal": "laryngeal",
    "kather2016": "kather, 1,000-tile subset",
}


class Features(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    folds: np.ndarray  # the publisher's, which part the patients; or empty


def features_of(name: str, cache: Path) -> Features:
    stored = cache / f"{name}.npz"
    if not stored.exists():
        data = load_dataset(name, size=96, groups="none")
        rows = np.argsort(data.paths)
        if name == "kather2016":
            rows = rows[::5]  # the defaults were chosen on other tiles, rows[2::5]
        X = last_layer(
            Material(data, Recipe(preset="laptop"), pick_device()), data.images[rows]
        )
        folds = np.empty(0) if data.given_folds is None else data.given_folds[rows]
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(stored, X=X, y=data.labels[rows], folds=folds)
    with np.load(stored) as arrays:
        return Features(**arrays)


def all_labels(data: Features) -> dict[tuple[str, str], float]:
    """Cross-validated accuracy and mean confidence in %, which should be alike."""
    X, y, folds = data
    splitter = (
        PredefinedSplit(folds)
        if folds.size
        else StratifiedKFold(5, shuffle=True, random_state=0)
    )
    row = {}
    for member in ("elm_raf", "elm_rbf"):
        P = np.zeros((len(y), y.max() + 1))
        for train, test in splitter.split(X, y):
            head = fit_last_layer(
                member,
                X[train],
                y[train],
                P.shape[1],
                groups=folds[train] if folds.size else None,
            )
            P[test] = head.probabilities(X[test])
        row[member, "accuracy"] = 100 * np.mean(P.argmax(axis=1) == y)
        row[member, "confidence"] = 100 * P.max(axis=1).mean()
    return row


def pool_and_test(data: Features, draw: int) -> tuple[np.ndarray, np.ndarray]:
    """A shuffled pool of rows, and the test rows: a given fold, or a random 30 %."""
    rows = np.random.default_rng(draw).permutation(len(data.y))
    if not data.folds.size:
        return train_test_split(
            np.sort(rows), test_size=0.3, stratify=data.y, random_state=draw
        )
    names = np.unique(data.folds)
    tested = data.folds[rows] == names[draw % len(names)]
    return rows[~tested], rows[tested]


def few_labels(
    data: Features, per_class: int, draws: int
) -> dict[tuple[str, str], str]:
    """Each draw labels a few rows of the pool, and gives the others unlabelled."""
    X, y, _ = data
    n_classes, records = y.max() + 1, []
    for draw in range(draws):
        pool, test = pool_and_test(data, draw)
        known = np.concatenate(
            [pool[y[pool] == label][:per_class] for label in range(n_classes)]
        )
        unlabelled, record = X[np.setdiff1d(pool, known)], {}
        for member in ("elm_raf", "skelm_raf", "elm_rbf", "skelm_rbf"):
            head = fit_last_layer(
                member, X[known], y[known], n_classes, unlabelled=unlabelled
            )
            record[member] = 100 * np.mean(
                head.probabilities(X[test]).argmax(axis=1) == y[test]
            )
        records.append(record)

    accuracy, row = pd.DataFrame(records), {}
    for kernel in ("raf", "rbf"):
        plain, graph = accuracy[f"elm_{kernel}"], accuracy[f"skelm_{kernel}"]
        low, high = stats.ttest_rel(graph, plain).confidence_interval()
        row[kernel, "kernel ELM"] = f"{plain.mean():.1f}"
        row[kernel, "SK-ELM"] = f"{graph.mean():.1f}"
        row[kernel, "gain (95 %)"] = (
            f"{(graph - plain).mean():+.1f} ({low:+.1f}, {high:+.1f})"
        )
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument(
        "--cache", type=Path, default=Path(tempfile.gettempdir()) / "melu-elm-features"
    )
    arguments = parser.parse_args()
    os.environ["MELU_DATA"] = str(arguments.folder.resolve())
    sets = {SETS[name]: features_of(name, arguments.cache) for name in arguments.sets}

    full = {title: all_labels(data) for title, data in sets.items()}
    print(pd.DataFrame(full).T.round(1).to_string(), end="\n\n")
    few = {
        (title, n): few_labels(data, n, arguments.draws)
        for title, data in sets.items()
        for n in (2, 5, 10)
    }
    print(pd.DataFrame(few).T.rename_axis(["", "labels a class"]).to_string())
