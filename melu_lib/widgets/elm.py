"""Exploring extreme learning machines on simulated points."""

from functools import cache

import ipywidgets as widgets
import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.semi_supervised import LabelSpreading

from melu_lib.elm import ELMClassifier, KernelELMClassifier, SemiSupervisedKernelELM
from melu_lib.elm.checks import check_choice
from melu_lib.elm.kernels import hidden_layer
from melu_lib.plots.elm import (
    hidden_output_figure,
    plot_boundaries,
    plot_hidden_outputs,
)
from melu_lib.plots.style import new_figure
from melu_lib.widgets.base import Explorer, slider

_UNITS = {"Sigmoid": "sigmoid", "RBF": "rbf", "RAF (reconstructed)": "raf"}
_PROBLEMS = ("moons", "rings", "clouds", "halves")


def hidden_unit_explorer(dimensions: int = 100) -> Explorer:
    """The outputs of 40 random units on 100 points from U(-1, 1), by dimension.

    >>> hidden_unit_explorer(dimensions=2).controls["gamma"].value = 0.1
    """
    options = sorted({2, 5, 10, 20, 50, 100, 200, 500, 1000, dimensions})
    if options[0] < 1:
        raise ValueError(f"dimensions must be at least 1, not {dimensions}.")
    controls = {
        "dimensions": widgets.SelectionSlider(
            options=options, value=dimensions, description="dimensions"
        ),
        "gamma": widgets.FloatLogSlider(
            1, min=-3, max=1, step=0.25, description="gamma"
        ),
    }
    random = np.random.default_rng(0)
    X, a = np.split(random.uniform(-1, 1, (140, options[-1])), [100])
    b = np.sort(random.uniform(0, 1, len(a)))
    figure, axes = hidden_output_figure(len(_UNITS))

    def draw(dimensions: int, gamma: float) -> str:
        layer = X[:, :dimensions], a[:, :dimensions], b, gamma
        outputs = {name: hidden_layer(kind, *layer) for name, kind in _UNITS.items()}
        plot_hidden_outputs(outputs, axes)
        numbers = ", ".join(
            f"{name} {np.linalg.cond(H):.0e}" for name, H in outputs.items()
        )
        return f"Simulated points, units sorted by b. Condition number of H: {numbers}."

    return Explorer(figure, controls, draw)


def outlier_explorer(problem: str = "clouds", share: float = 0.2) -> Explorer:
    """RBF and RAF units, when a share of the points is stretched far outwards.

    >>> outlier_explorer("rings", share=0).caption.value
    'Right on 500 new simulated points: RBF ...'
    """
    controls = {
        "problem": _problem_menu(problem),
        "share": slider("outliers", share, 0, 0.5),
        "stretch": slider("stretch", 8, 1, 12, step=0.5),
    }
    figure, axes = new_figure(1, 2, size=(7.2, 3.7))

    def draw(problem: str, share: float, stretch: float) -> str:
        # With no outliers there is nothing to stretch.
        controls["stretch"].layout.display = None if share else "none"
        X, y = _simulate(problem, 200, seed=0)
        X_new, y_new = _simulate(problem, 500, seed=1)
        for points in (X, X_new):
            points[: round(share * len(points))] *= stretch
        models = {}
        for name, kind in _UNITS.items():
            if kind != "sigmoid":
                model = ELMClassifier(
                    60, activation=kind, C=100, gamma=4, random_state=0
                )
                models[name] = model.fit(X, y)
        plot_boundaries(models, X, y, extent=1.7 * (stretch if share else 1), axes=axes)
        return _accuracies(models, X_new, y_new)

    return Explorer(figure, controls, draw)


def few_labels_explorer(problem: str = "moons") -> Explorer:
    """Kernel ELM, SK-ELM and LabelSpreading on the same few labels among 300 points.

    >>> few_labels_explorer("moons").caption.value
    'Right on 500 new simulated points: Kernel ELM, ...'
    """
    lams = {"0": 0.0} | {f"1e{power}": 10.0**power for power in range(-7, 4)}
    controls = {
        "problem": _problem_menu(problem),
        "labels": widgets.IntSlider(2, min=1, max=20, description="labels a class"),
        "lam": widgets.SelectionSlider(options=lams, value=1.0, description="lambda"),
        "seed": widgets.IntSlider(0, min=0, max=20, description="which labels"),
    }
    figure, axes = new_figure(1, 3, size=(9, 3.2))

    @cache
    def spread(
        problem: str, labels: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray, LabelSpreading]:
        X, y = _simulate(problem, 300, seed=0)
        order = np.random.default_rng(seed).permutation(len(y))
        partial = np.full(len(y), -1)
        for label in (0, 1):
            partial[order[y[order] == label][:labels]] = label
        spreading = LabelSpreading(gamma=60, alpha=0.99, max_iter=1000)
        return X, partial, spreading.fit(X, partial)

    def draw(problem: str, labels: int, lam: float, seed: int) -> str:
        X, partial, spreading = spread(problem, labels, seed)
        graph = SemiSupervisedKernelELM(lam=lam).fit(X, partial)
        # The same C and gamma, so that only lambda sets the two apart.
        plain = KernelELMClassifier(C=graph.C, gamma=graph.gamma_)
        known = partial >= 0
        models = {
            "Kernel ELM, labels only": plain.fit(X[known], partial[known]),
            "SK-ELM (reconstructed)": graph,
            "LabelSpreading": spreading,
        }
        plot_boundaries(models, X, partial, extent=1.7, axes=axes)
        return _accuracies(models, *_simulate(problem, 500, seed=1))

    return Explorer(figure, controls, draw)


def _problem_menu(problem: str) -> widgets.Dropdown:
    check_choice("problem", problem, _PROBLEMS)
    return widgets.Dropdown(options=_PROBLEMS, value=problem, description="problem")


def _simulate(problem: str, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled points of two classes, around the origin."""
    if problem == "rings":
        return make_circles(n, noise=0.06, factor=0.45, random_state=seed)
    if problem == "clouds":
        return make_blobs(
            n, centers=[[-0.7, -0.3], [0.7, 0.3]], cluster_std=0.3, random_state=seed
        )
    X, y = make_moons(n, noise=0.08, random_state=seed)
    if problem == "halves":
        # This cuts across both moons, so the clusters say nothing about the classes.
        y = (X[:, 0] > 0.5).astype(int)
    return X - (0.5, 0.25), y


def _accuracies(models: dict, X: np.ndarray, y: np.ndarray) -> str:
    scores = "; ".join(
        f"{name} {np.mean(model.predict(X) == y):.1%}" for name, model in models.items()
    )
    return f"Right on {len(y)} new simulated points: {scores}."
