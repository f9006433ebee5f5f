"""Fitting time beside scikit-learn's KernelRidge and hpelm, on simulated rows.

python benchmarks/elm_speed.py [rivals] [sweeps] [members] [--rows 1000 10000]

Each rival is given the same model, so the accuracies should be equal. hpelm is in the
`benchmark` extra.
"""

import argparse
import contextlib
import io
from collections.abc import Callable
from time import perf_counter
from typing import Any

import hpelm
import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import minmax_scale

from melu_lib.elm import (
    ELMClassifier,
    KernelELMClassifier,
    SemiSupervisedELM,
    SemiSupervisedKernelELM,
)
from melu_lib.members.elm import fit_last_layer

N_CLASSES, N_TEST = 10, 2000
PARTS = ("rivals", "sweeps", "members")


def simulate(n_rows: int, n_features: int = 100) -> tuple[np.ndarray, ...]:
    X, y = make_classification(
        n_rows + N_TEST,
        n_features,
        n_informative=30,
        n_classes=N_CLASSES,
        class_sep=2.5,
        random_state=0,
    )
    X = minmax_scale(X, (-1, 1))
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def race(repeats: int, *fits: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Each one's median seconds and result. In turns, so a busy spell hits them all."""
    seconds, results = np.empty((repeats, len(fits))), [None] * len(fits)
    for repeat, place in np.ndindex(seconds.shape):
        start = perf_counter()
        results[place] = fits[place]()
        seconds[repeat, place] = perf_counter() - start
    return list(zip(np.median(seconds, axis=0), results, strict=True))


def against_rivals(n_rows: int) -> None:
    X, y, X_test, y_test = simulate(n_rows)
    T = 2 * np.eye(N_CLASSES)[y] - 1
    elm = ELMClassifier(1000, random_state=0).fit(X, y)
    kernel_elm = KernelELMClassifier(gamma=0.1)

    def fit_hpelm() -> hpelm.ELM:
        model = hpelm.ELM(X.shape[1], N_CLASSES, norm=1 / elm.C)
        # Its sigmoid falls.
        model.add_neurons(elm.n_hidden, "sigm", -elm.input_weights_.T, -elm.biases_)
        with contextlib.redirect_stdout(io.StringIO()):
            model.train(X, T, "r")
        return model

    pairs = [
        ("hpelm", elm, fit_hpelm, 5),
        (
            "KernelRidge",
            kernel_elm,
            lambda: KernelRidge(1 / kernel_elm.C, kernel="rbf", gamma=0.1).fit(X, T),
            1,
        ),
    ]
    for name, model, fit_rival, repeats in pairs:
        (ours, fitted), (theirs, rival) = race(
            repeats if n_rows > 2000 else 21,
            lambda model=model: model.fit(X, y),
            fit_rival,
        )
        accuracy = fitted.score(X_test, y_test)
        rivals = np.mean(rival.predict(X_test).argmax(axis=1) == y_test)
        print(
            f"{n_rows:>6} rows  {type(model).__name__:<20}{ours:7.3f} s {accuracy:.2%}",
            f"  {name:<12}{theirs:7.3f} s {rivals:.2%}",
        )


def sweep_against_refits(model: Any) -> None:
    X, y, X_test, _ = simulate(1000)
    if hasattr(model, "lam"):
        y[100:] = -1
    Cs = np.logspace(-3, 6, 30)
    (swept, _), (refitted, _) = race(
        1,
        lambda: model.sweep(X, y, X_test, Cs),
        lambda: [clone(model).set_params(C=C).fit(X, y).predict(X_test) for C in Cs],
    )
    print(
        f"30 values of C, 1000 rows  {type(model).__name__:<24} "
        f"sweep {swept:.2f} s, refits {refitted:.2f} s"
    )


def study_members() -> None:
    X, y, unlabelled, _ = simulate(4000, 512)
    (plain, _), (graph, _) = race(
        1,
        lambda: fit_last_layer("elm_raf", X, y, N_CLASSES),
        lambda: fit_last_layer(
            "skelm_raf", X, y, N_CLASSES, unlabelled=unlabelled[:1000]
        ),
    )
    print(
        f"4000 x 512 with the search  elm_raf {plain:.1f} s, "
        f"skelm_raf and 1000 unlabelled {graph:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10000])
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if "rivals" in arguments.parts:
        for rows in arguments.rows:
            against_rivals(rows)
    if "sweeps" in arguments.parts:
        for kind in (
            ELMClassifier,
            KernelELMClassifier,
            SemiSupervisedELM,
            SemiSupervisedKernelELM,
        ):
            sweep_against_refits(kind())
    if "members" in arguments.parts:
        study_members()
