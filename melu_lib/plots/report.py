"""The figures of the report and of `melu check`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import auc, roc_curve

from melu_lib.plots.labels import shortened, width_of, wrapped
from melu_lib.plots.style import (
    BLUE,
    GREY,
    PALE,
    PALETTE,
    colour,
    label_rows,
    new_figure,
    styled,
)

_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}


@styled()
def plot_accuracies(
    table: pd.DataFrame, title: str = "", marked: str | None = None
) -> Figure:
    """A row for each of `table`, whose columns are accuracy, low and high.

    >>> table = pd.DataFrame({"accuracy": 0.9, "low": 0.8, "high": 0.95}, ["relu"])
    >>> figure = plot_accuracies(table, marked="relu")
    """
    figure, ax = new_figure(size=(7, 1.1 + 0.24 * len(table)))
    for row, (name, entry) in enumerate(table.iterrows()):
        points = 100 * entry[["low", "accuracy", "high"]].to_numpy(float)
        ax.plot(points, [row] * 3, "o-", markevery=[1], color=colour(str(name)))
        if name == marked:
            ax.axhspan(row - 0.5, row + 0.5, color=BLUE, alpha=0.12, lw=0)
    label_rows(ax, list(table.index))
    ax.set(title=title, xlabel="accuracy (%), with its 95% interval")
    return figure


@styled()
def plot_confusion(counts: pd.DataFrame, title: str = "") -> Figure:
    """The result of `confusion`, shaded by the share of each true class.

    >>> counts = pd.DataFrame([[9, 1], [2, 8]], ["a", "b"], ["a", "b"])
    >>> figure = plot_confusion(counts)
    """
    names, many = shortened(list(counts.index)), len(counts) > 15
    side = min(9.5, 2.2 + 0.42 * len(counts) + 0.05 * max(map(width_of, names)))
    figure, ax = new_figure(size=(side + 1.6, side))
    numbers = counts.astype(str)
    if many:
        numbers = numbers.mask(counts == 0, "")
    sns.heatmap(
        counts.div(counts.sum(axis=1).clip(lower=1), axis=0),
        cmap="Blues",
        vmin=0,
        vmax=1,
        annot=numbers if len(counts) <= 50 else False,
        fmt="",
        annot_kws={"size": 8 if many else 10},
        cbar_kws={
            "label": "share of the true class",
            "format": PercentFormatter(1),
            "shrink": 0.7,
        },
        linewidths=0.5,  # They lead the eye from a cell to its two names.
        linecolor=PALE,
        xticklabels=False,
        yticklabels=False,
        ax=ax,
    )
    places = np.arange(len(counts)) + 0.5
    slant = 60 if many else 40
    ax.set_xticks(places, names, rotation=slant, ha="right", rotation_mode="anchor")
    ax.set_yticks(places, names, rotation=0)
    ax.tick_params(labelsize=min(9, 330 / len(counts)))
    ax.set(title=title, xlabel="predicted class", ylabel="true class")
    ax.grid(False)
    return figure


@styled()
def plot_roc(
    scores: np.ndarray, labels: np.ndarray, classes: Sequence[str], title: str = ""
) -> Figure:
    """Each class against the rest. Of many, only those of lowest AUC are named.

    >>> figure = plot_roc(np.eye(2)[[0, 1, 1]], np.array([0, 0, 1]), ["a", "b"])
    """
    figure, ax = new_figure(size=(7, 4))
    present, names = np.unique(labels), shortened(classes)
    curves = {}
    if len(present) > 1:
        curves = {k: roc_curve(labels == k, scores[:, k])[:2] for k in present}
    areas = {k: auc(*curve) for k, curve in curves.items()}
    worst = sorted(areas, key=areas.__getitem__)[: len(PALETTE)]
    lines, entries = [], []
    for k, (false, found) in curves.items():
        if k in worst:
            lines += ax.plot(100 * false, 100 * found, lw=1.5)
            entries.append(f"{names[k]} ({areas[k]:.3f})")
        else:
            ax.plot(100 * false, 100 * found, lw=1.5, color=PALE, zorder=1)
    lines += ax.plot([0, 100], [0, 100], "--", color=GREY, lw=1)
    entries.append("guessing (0.5)")
    ax.set(
        title=title,
        xlabel="other images taken for the class (%)",
        ylabel="images of the class found (%)",
    )
    # Entries are passed by hand, since matplotlib hides a label that starts with "_".
    ax.legend(lines, entries, title="class (AUC)", **_BESIDE)
    return figure


@styled()
def plot_calibration(bins: pd.DataFrame, title: str = "") -> Figure:
    """The result of `calibration`.

    >>> bins = pd.DataFrame({"confidence": [0.9], "accuracy": [0.8], "images": [50]})
    >>> figure = plot_calibration(bins)
    """
    figure, ax = new_figure(size=(7, 4))
    x, y = 100 * bins["confidence"], 100 * bins["accuracy"]
    ax.plot(
        [0, 100], [0, 100], "--", color=GREY, lw=1, label="as often right as it is sure"
    )
    ax.scatter(
        x,
        y,
        15 + 250 * bins["images"] / bins["images"].max(),
        BLUE,
        label="images (number beside)",
    )
    for place, images in zip(zip(x, y, strict=True), bins["images"], strict=True):
        ax.annotate(str(images), place, (7, -13), textcoords="offset points", size=8)
    ax.set(
        title=title,
        xlabel="confidence (%)",
        ylabel="right (%)",
        xlim=(0, 108),
        ylim=(-8, 108),
    )
    ax.legend(markerscale=0.5, **_BESIDE)
    return figure


@styled()
def plot_losses(
    losses: Mapping[str, Mapping[int, np.ndarray]], title: str = ""
) -> Figure:
    """Each member's training loss by epoch, averaged over its folds.

    >>> figure = plot_losses({"relu": {0: np.array([1.0, 0.5, 0.3])}})
    """
    figure, ax = new_figure(size=(8, 3.8))
    for member, folds in losses.items():
        curve = pd.DataFrame(list(folds.values())).mean(skipna=False)
        style = {
            "ls": "--" if "@255" in member else "-",
            "marker": "." if len(curve) < 4 else None,
        }
        label = None if "#" in member else member
        ax.plot(
            curve.index + 1, curve, color=colour(member), lw=1.3, label=label, **style
        )
    ax.set(title=title, xlabel="epoch", ylabel="training loss", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**_BESIDE)
    return figure


@styled()
def plot_images(
    images: np.ndarray, captions: Sequence[str], title: str = "", columns: int = 6
) -> Figure:
    """(N, 1 or 3, H, W) images from 0 to 1, in a grid.

    >>> figure = plot_images(np.ones((2, 1, 8, 8)), ["one", "two"])
    """
    captions = [wrapped(caption, 22) for caption in captions]
    rows = math.ceil(len(images) / columns)
    lines = max(len(caption.split("\n")) for caption in captions)
    size = 1.5 * columns, 0.4 + rows * (1.5 + 0.14 * lines)
    figure, axes = new_figure(rows, columns, size, squeeze=False)
    for ax in axes.flat:
        ax.axis("off")
    for ax, image, caption in zip(axes.flat, images, captions, strict=False):
        draw_image(ax, image)
        ax.set_title(caption, size=7.5)
    figure.suptitle(wrapped(title, 14 * columns), size=11)
    return figure


def draw_image(ax: Axes, image: np.ndarray, **options: Any) -> None:
    ax.imshow(
        np.moveaxis(image, 0, -1).astype(np.float32).clip(0, 1),
        cmap="gray",
        vmin=0,
        vmax=1,
        **options,
    )
