"""The RAF paper's experiments, with our reconstructions of RAF and SK-ELM.

python scripts/elm_paper.py FOLDER [conditioning] [g50c] [table]

FOLDER holds g50c.mat, Yale.mat and COIL20.mat.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.model_selection import ParameterGrid
from sklearn.preprocessing import minmax_scale

from melu_lib.elm import (
    ELMClassifier,
    KernelELMClassifier,
    SemiSupervisedELM,
    SemiSupervisedKernelELM,
)

# Labelled, validation and unlabelled rows in each class; the rest are for testing.
SHARES = {"Yale": (3, 2, 3), "COIL20": (2, 2, 50)}


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    labelled: np.ndarray
    validation: np.ndarray
    unlabelled: np.ndarray
    test: np.ndarray


def g50c_splits(folder: Path, seed: int = 0) -> Iterator[Split]:
    data, random = loadmat(folder / "g50c.mat"), np.random.default_rng(seed)
    y = (data["y"].ravel() > 0).astype(int)  # its class -1 would read as unlabelled
    for labelled, others in zip(
        data["idxLabs"].astype(int) - 1, data["idxUnls"].astype(int) - 1, strict=True
    ):
        validation = np.concatenate(
            [others[y[others] == label][:25] for label in (0, 1)]
        )
        rest = random.permutation(np.setdiff1d(others, validation))
        yield Split(data["X"], y, labelled, validation, rest[:313], rest[313:])


def image_splits(folder: Path, name: str) -> Iterator[Split]:
    data, random = loadmat(folder / f"{name}.mat"), np.random.default_rng(0)
    # PCA sees every row but no label.
    X = PCA(100, random_state=0).fit_transform(data["X"].astype(float))
    y = data["Y"].ravel().astype(int)
    for _ in range(10):
        by_class = np.stack(
            [random.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
        )
        yield Split(
            X,
            y,
            *(part.ravel() for part in np.hsplit(by_class, np.cumsum(SHARES[name]))),
        )


def tuned_error(
    model: BaseEstimator, grid: dict, Cs: np.ndarray, split: Split
) -> float:
    """Test error in %, at the first settings that do best on the validation rows."""
    X, y, labelled, validation, unlabelled, test = split
    train = (
        np.concatenate([labelled, unlabelled]) if hasattr(model, "lam") else labelled
    )
    labels = np.where(np.isin(train, labelled), y[train], -1)
    new = np.concatenate([validation, test])
    wrong = np.vstack(
        [
            clone(model).set_params(**settings).sweep(X[train], labels, X[new], Cs)
            != y[new]
            for settings in ParameterGrid(grid)
        ]
    )
    best = wrong[:, : len(validation)].sum(axis=1).argmin()
    return 100 * wrong[best, len(validation) :].mean()


def summary(errors: list[float]) -> str:
    return f"{np.mean(errors):.1f} ± {np.std(errors, ddof=1):.1f}"


def conditioning(folder: Path, n_seeds: int = 20) -> pd.DataFrame:
    """cond(H) on Yale: 100 principal components scaled to [-1, 1], and 60 units."""
    data = loadmat(folder / "Yale.mat")
    X = minmax_scale(
        PCA(100, svd_solver="full").fit_transform(data["X"].astype(float)), (-1, 1)
    )
    numbers: dict[str, list[float]] = {"sigmoid": [], "rbf": [], "raf": []}
    for activation, found in numbers.items():
        for seed in range(n_seeds):
            model = ELMClassifier(60, activation=activation, random_state=seed)
            model.fit(X, data["Y"].ravel())
            found.append(np.linalg.cond(model.hidden_outputs(X)))
    return pd.DataFrame(numbers).agg(["min", "median", "max"]).T


def g50c_errors(folder: Path, lams: np.ndarray, seed: int = 0) -> list[float]:
    """SS-ELM with Huang's settings. `seed` draws the units and the test rows."""
    model = SemiSupervisedELM(
        2000,
        gamma=1.0,
        n_neighbors=50,
        power=5,
        edges="binary",
        laplacian="normalized",
        random_state=seed,
    )
    return [
        tuned_error(model, {"lam": lams}, np.logspace(-6, 6, 13), s)
        for s in g50c_splits(folder, seed)
    ]


def g50c(folder: Path) -> pd.DataFrame:
    """Test error in % on G50C: mean ± standard deviation over its ten splits."""
    grids = {"SS-ELM": np.logspace(-6, 6, 13), "lam = 0": np.zeros(1)}
    return pd.DataFrame(
        {
            f"seed {seed}": {
                name: summary(g50c_errors(folder, lams, seed))
                for name, lams in grids.items()
            }
            for seed in range(3)
        }
    )


def table(folder: Path) -> pd.DataFrame:
    """Test error in %: mean ± SD of ten splits, each tuned on its validation rows."""
    sets = {"G50C": list(g50c_splits(folder))} | {
        name: list(image_splits(folder, name)) for name in SHARES
    }
    Cs, gammas = np.logspace(-2, 8, 6), [0.01, 0.1, 1, 10]
    cells: dict[str, dict[tuple[str, str], str]] = {name: {} for name in sets}
    for name, splits in sets.items():
        # One factor for all features, so that neighbours are kept.
        X = splits[0].X / np.abs(splits[0].X).max()
        for kind in ("rbf", "raf"):
            mean_distance = 1.0 if kind == "raf" else 2 * X.var(axis=0).sum()
            widths = np.array([0.25, 1, 4]) / mean_distance
            elm = ELMClassifier(500, activation=kind, random_state=0)
            methods = {
                "ELM, gamma = 1": (elm, {}, Cs),
                "ELM": (elm, {"gamma": gammas}, Cs),
                "Kernel ELM": (KernelELMClassifier(kind), {"gamma": widths}, Cs),
                "SS-ELM": (
                    SemiSupervisedELM(500, activation=kind, random_state=0),
                    {"gamma": gammas, "lam": [1e1, 1e3, 1e5, 1e7]},
                    Cs,
                ),
                "SK-ELM": (
                    SemiSupervisedKernelELM(kind),
                    {"gamma": widths, "lam": [0.01, 0.1, 1]},
                    np.logspace(2, 6, 3),
                ),
            }
            for method, search in methods.items():
                errors = [tuned_error(*search, split._replace(X=X)) for split in splits]
                cells[name][method, kind.upper()] = summary(errors)
    return pd.DataFrame(cells).unstack(sort=False)


if __name__ == "__main__":
    experiments = {run.__name__: run for run in (conditioning, g50c, table)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("experiments", nargs="*", default=list(experiments))
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(experiments):
        parser.error(f"no such experiment: {', '.join(sorted(unknown))}")
    for name in arguments.experiments:
        result = experiments[name](arguments.folder)
        print(
            experiments[name].__doc__,
            result.to_string(float_format="{:.2g}".format),
            sep="\n",
            end="\n\n",
        )
