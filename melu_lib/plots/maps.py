"""What a model makes of the parts of an image, drawn over it."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from melu_lib.plots.labels import wrapped
from melu_lib.plots.report import draw_image
from melu_lib.plots.style import GREY, PALETTE, new_figure, styled

_OPACITY = 0.75
_LEGEND_COLUMNS = 3


@styled()
def plot_evidence(
    images: Sequence[np.ndarray], maps: Sequence[np.ndarray], captions: Sequence[str]
) -> Figure:
    """Each (1 or 3, H, W) image beside its map, in which red speaks for the class.

    >>> figure = plot_evidence([np.ones((1, 16, 16))], [np.eye(8)], ["tumour"])
    """
    columns, side = (1, 3.2) if len(images) == 1 else (2, 1.75)
    rows = math.ceil(len(images) / columns)
    size = (2 * columns * side, rows * (side + 0.4) + 0.3)
    figure, axes = new_figure(rows, 2 * columns, size, squeeze=False)
    for ax in axes.flat:
        ax.axis("off")
    for (left, right), image, found, caption in zip(
        axes.reshape(-1, 2), images, maps, captions, strict=False
    ):
        draw_image(left, image)
        draw_image(right, image.mean(0, keepdims=True))
        reach = np.abs(found).max() or 1
        right.imshow(
            found,
            "RdBu_r",
            vmin=-reach,
            vmax=reach,
            alpha=0.65,
            extent=right.images[0].get_extent(),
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
    """A large image beside its classes. `shares` has each class's share of the area.

    `classes` has a class's number, or -1, for each cell of a grid. Its index and
    columns are the cells' spans in pixels.
    """
    down, across = (np.r_[0, spans.right] for spans in classes.axes)
    colours, legend = _class_colours(shares)
    legend_rows = math.ceil(len(legend) / _LEGEND_COLUMNS)
    height = np.clip(4.6 * down[-1] / across[-1], 2, 8) + 0.9 + 0.22 * legend_rows
    figure, axes = new_figure(1, 2, (10, height), sharey=True)
    for ax, shown in zip(axes, (image, image.mean(0, keepdims=True)), strict=True):
        draw_image(ax, shown, extent=(0, across[-1], down[-1], 0))
        ax.grid(False)
    axes[1].pcolormesh(
        across,
        down,
        np.ma.masked_less(classes.to_numpy(), 0),
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=len(shares) - 0.5,
        alpha=_OPACITY,
    )
    figure.legend(
        [Patch(color=colour, alpha=_OPACITY) for colour in legend],
        [wrapped(text, 40) for text in legend.values()],
        loc="outside lower center",
        ncols=_LEGEND_COLUMNS,
        title="share of the classified area",
    )
    figure.suptitle(wrapped(title, 100), size=11)
    return figure


def _class_colours(shares: pd.Series) -> tuple[list[str], dict[str, str]]:
    """A colour for each class, and the legend's text for each colour.

    More colours than the palette's cannot be told apart, so the least classes share
    a grey.
    """
    if len(shares) > len(PALETTE):
        named = shares[shares > 0].nlargest(len(PALETTE))
    else:
        named = shares
    own = dict(zip(named.index, PALETTE, strict=False))
    legend = {own[name]: f"{name}: {share:.1%}" for name, share in named.items()}
    others = shares.drop(named.index)
    if len(others):
        legend[GREY] = f"the other {len(others)} together: {others.sum():.1%}"
    return [own.get(name, GREY) for name in shares.index], legend
