"""The figures of the report and of `melu check`."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from melu_lib.plots.style import BLUE, GREY, colour, label_rows, new_figure, styled


@styled()
def plot_accuracies(table: pd.DataFrame, title: str = "") -> Figure:
    """A row for each entry of `table`, whose columns are accuracy, low and high."""
    figure, ax = new_figure(size=(8, 1.1 + 0.24 * len(table)))
    for row, (name, entry) in enumerate(table.iterrows()):
        points = 100 * entry[["low", "accuracy", "high"]].to_numpy(float)
        ax.plot(points, [row] * 3, "o-", markevery=[1], color=colour(str(name)))
    label_rows(ax, list(table.index))
    ax.set(title=title, xlabel="accuracy (%), with its 95% interval")
    return figure


@styled()
def plot_confusion(counts: pd.DataFrame, title: str = "") -> Figure:
    """The result of `confusion`, shaded by the share of each true class."""
    side = min(12, 2.6 + 0.42 * len(counts))
    figure, ax = new_figure(size=(side + 0.8, side))
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    numbers = counts if len(counts) <= 25 else False
    sns.heatmap(shares, annot=numbers, fmt="d", cmap="Blues", vmin=0, vmax=1, cbar=False, ax=ax)
    places, names = np.arange(len(counts)) + 0.5, [_short(name, 28) for name in counts.index]
    ax.set_xticks(places, names, rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(places, names, rotation=0)
    ax.set(title=title, xlabel="predicted class", ylabel="true class")
    ax.grid(False)
    return figure


@styled()
def plot_calibration(bins: pd.DataFrame, title: str = "") -> Figure:
    """The result of `calibration`."""
    figure, ax = new_figure(size=(7, 4))
    x, y = 100 * bins["confidence"], 100 * bins["accuracy"]
    ax.plot([0, 100], [0, 100], "--", color=GREY, lw=1, label="as often right as it is sure")
    ax.scatter(x, y, 15 + 250 * bins["images"] / bins["images"].max(), BLUE, label="images (number beside)")
    for place, count in zip(zip(x, y, strict=True), bins["images"], strict=True):
        ax.annotate(str(count), place, (7, -13), textcoords="offset points", size=8)
    ax.set(title=title, xlabel="confidence (%)", ylabel="right (%)", xlim=(0, 108), ylim=(-8, 108))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=0.5)
    return figure


@styled()
def plot_losses(losses: Mapping[str, Mapping[int, np.ndarray]], title: str = "") -> Figure:
    """Each member's training loss by epoch, averaged over its folds."""
    figure, ax = new_figure(size=(8, 3.8))
    for member, folds in losses.items():
        curve = pd.DataFrame(list(folds.values())).mean(skipna=False)
        style = {"ls": "--" if "@255" in member else "-", "marker": "." if len(curve) < 4 else None}
        label = None if "#" in member else member
        ax.plot(curve.index + 1, curve, color=colour(member), lw=1.3, label=label, **style)
    ax.set(title=title, xlabel="epoch", ylabel="training loss", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


@styled()
def plot_images(images: np.ndarray, captions: Sequence[str], title: str = "", columns: int = 6) -> Figure:
    """(N, 1 or 3, H, W) images from 0 to 1, in a grid."""
    rows, lines = math.ceil(len(images) / columns), max(caption.count("\n") for caption in captions) + 1
    figure, axes = new_figure(
        rows, columns, (1.5 * columns, 0.4 + rows * (1.5 + 0.14 * lines)), squeeze=False
    )
    for ax in axes.flat:
        ax.axis("off")
    for ax, image, caption in zip(axes.flat, images, captions, strict=False):
        ax.imshow(np.moveaxis(image, 0, -1).astype(np.float32).clip(0, 1), cmap="gray", vmin=0, vmax=1)
        ax.set_title("\n".join(_short(line, 24) for line in caption.split("\n")), size=7.5)
    figure.suptitle(textwrap.fill(title, 14 * columns), size=11)
    return figure


def _short(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-(width // 2 - 1) :]}"
