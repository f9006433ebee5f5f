"""An ELM's hidden outputs, and the boundary that a classifier draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from melu_lib.plots.style import BLUE, GREY, INK, ORANGE, figure_of, new_figure, styled

_DECADES = 12
_REGIONS = ListedColormap(["#D4E7F2", "#FBEED1"])


def hidden_output_figure(count: int) -> tuple[Figure, Sequence[Axes]]:
    """Panels for `plot_hidden_outputs`, with their shared colour scale."""
    figure, (axes,) = new_figure(1, count, size=(9, 3), squeeze=False)
    # An inset is not one of the figure's axes, so an explorer does not empty it.
    scale = axes[-1].inset_axes((1.05, 0, 0.05, 1))
    bar = figure.colorbar(
        ScalarMappable(Normalize(-_DECADES, 0), "magma"), cax=scale, label="output"
    )
    bar.set_ticks(
        [0, -4, -8, -_DECADES], labels=["1", "1e-4", "1e-8", f"≤ 1e-{_DECADES}"]
    )
    return figure, axes


@styled()
def plot_hidden_outputs(
    outputs: Mapping[str, np.ndarray], axes: Sequence[Axes] = ()
) -> Figure:
    """Named results of `hidden_outputs`, on a scale where a dead unit is black.

    >>> figure = plot_hidden_outputs({"a dying unit": np.array([[1, 1e-3, 1e-15]])})
    """
    axes = axes if len(axes) else hidden_output_figure(len(outputs))[1]
    for ax, (name, H) in zip(axes, outputs.items(), strict=True):
        decades = np.log10(np.maximum(H, 10.0**-_DECADES))
        ax.imshow(
            decades,
            "magma",
            vmin=-_DECADES,
            vmax=0,
            aspect="auto",
            interpolation="nearest",
        )
        ax.set(title=name, xlabel="hidden units", xticks=[], yticks=[])
    axes[0].set_ylabel("rows")
    return figure_of(axes[0])


@styled()
def plot_boundaries(
    models: Mapping[str, Any],
    points: ArrayLike,
    labels: ArrayLike,
    extent: float = 2.0,
    axes: Sequence[Axes] = (),
) -> Figure:
    """The regions of each named, fitted classifier of the classes 0 and 1.

    They are drawn within `extent` of the origin. Points labelled -1 are unlabelled.

    >>> from melu_lib.elm import KernelELMClassifier
    >>> points, labels = [[-1, 0], [1, 0]], [0, 1]
    >>> model = KernelELMClassifier().fit(points, labels)
    >>> figure = plot_boundaries({"ELM": model}, points, labels)
    """
    X, y = np.asarray(points), np.asarray(labels)
    in_a_plane = X.ndim == 2 and X.shape[1] == 2 and y.shape == (len(X),)
    if not in_a_plane or not np.isin(y, (-1, 0, 1)).all():
        raise ValueError(
            "plot_boundaries needs points of two features, "
            "each with the label 0, 1 or -1."
        )
    if not len(axes):
        _, (axes,) = new_figure(1, len(models), (3 * len(models), 3.2), squeeze=False)
    side, limits = np.linspace(-extent, extent, 48), (-extent, extent)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    size, rim = (8, 1) if np.count_nonzero(y >= 0) <= 40 else (3.5, 0)
    for ax, (name, model) in zip(axes, models.items(), strict=True):
        margin = _margin(model, grid).reshape(len(side), len(side))
        # Only the sign is drawn; clipping puts every score within the two bands.
        ax.contourf(side, side, margin.clip(-9, 9), [-10, 0, 10], cmap=_REGIONS)
        ax.plot(*X[y < 0].T, "o", color=GREY, ms=2.5, mew=0, label="unlabelled")
        for label, marker, tint in ((0, "o", BLUE), (1, "^", ORANGE)):
            ax.plot(
                *X[y == label].T,
                marker,
                color=tint,
                ms=size,
                mew=rim,
                mec=INK,
                label=f"class {label}",
            )
        ax.set(title=name, xlim=limits, ylim=limits, xticks=[], yticks=[])
    return figure_of(axes[0])


def _margin(model: Any, X: np.ndarray) -> np.ndarray:
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return model.predict_proba(X)[:, 1] - 0.5
