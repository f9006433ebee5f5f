"""What a model makes of the parts of an image, drawn over it."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from melu_lib.plots.report import draw_image, wrapped
from melu_lib.plots.style import PALETTE, new_figure, styled


@styled()
def plot_evidence(
    images: Sequence[np.ndarray], maps: Sequence[np.ndarray], captions: Sequence[str]
) -> Figure:
    """Each (1 or 3, H, W) image beside its evidence map, which is red where it speaks for the class.

    >>> figure = plot_evidence([np.ones((1, 16, 16))], [np.eye(8)], ["tumour"])
    """
    columns, side = (1, 3.2) if len(images) == 1 else (2, 1.75)
    rows = math.ceil(len(images) / columns)
    figure, axes = new_figure(
        rows,
        2 * columns,
        (2 * columns * side, rows * (side + 0.4) + 0.3),
        squeeze=False,
    )
    for ax in axes.flat:
        ax.axis("off")
    for (left, right), image, found, caption in zip(
        axes.reshape(-1, 2), images, maps, captions, strict=False
    ):
        draw_image(left, image)
        draw_image(right, image.mean(0, keepdims=True))
        reach, extent = np.abs(found).max() or 1, right.images[0].get_extent()
        right.imshow(
            found,
            "RdBu_r",
            vmin=-reach,
            vmax=reach,
            alpha=0.65,
            extent=extent,
            interpolation="bilinear",
        )
        left.set_title(wrapped(caption, int(15 * side)), size=8)
        right.set_title(f"darkest: {reach:.2g} in log odds", size=8)
    figure.suptitle(
        "Red speaks for the class that was named, and blue against it", size=10
    )
    return figure


@styled()
def plot_class_map(
    image: np.ndarray, classes: pd.DataFrame, shares: pd.Series, title: str
) -> Figure:
    """`classes` has a number for each piece, and the pieces' spans in pixels as its index and columns."""
    down, across = (np.r_[0, spans.right] for spans in classes.axes)
    height = (
        np.clip(4.6 * down[-1] / across[-1], 2, 8)
        + 0.9
        + 0.22 * math.ceil(len(shares) / 3)
    )
    figure, axes = new_figure(1, 2, (10, height), sharey=True)
    for ax, shown in zip(axes, (image, image.mean(0, keepdims=True)), strict=True):
        draw_image(ax, shown, extent=(0, across[-1], down[-1], 0))
        ax.grid(False)
    colours = (
        PALETTE[: len(shares)]
        if len(shares) <= len(PALETTE)
        else sns.color_palette("husl", len(shares))
    )
    paint = {
        "cmap": ListedColormap(colours),
        "vmin": -0.5,
        "vmax": len(shares) - 0.5,
        "alpha": 0.75,
    }
    axes[1].pcolormesh(across, down, np.ma.masked_less(classes.to_numpy(), 0), **paint)
    names = [
        textwrap.fill(f"{name}: {share:.1%}", 40) for name, share in shares.items()
    ]
    patches = [Patch(color=each, alpha=0.75) for each in colours]
    figure.legend(
        patches, names, loc="outside lower center", ncols=3, title="share of the area"
    )
    figure.suptitle(title, size=11)
    return figure
