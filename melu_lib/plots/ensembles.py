"""Members, their sum, and how both change with the size of the ensemble."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from melu_lib.plots.style import (
    BLUE,
    INK,
    ORANGE,
    PALE,
    colour,
    figure_of,
    label_rows,
    new_figure,
    styled,
)


@styled()
def plot_size_curves(
    curves: Mapping[str, pd.DataFrame], title: str = "", ax: Axes | None = None
) -> Figure:
    """The paper's Figure 2, from named results of `size_curve`.

    >>> from melu_lib.analysis import Pool, size_curve
    >>> pool = Pool({"right": np.eye(2), "unsure": np.full((2, 2), 0.5)}, labels=[0, 1])
    >>> figure = plot_size_curves({"two members": size_curve(pool)})
    """
    ax = ax or new_figure(size=(7, 3.8))[1]
    for index, (name, curve) in enumerate(curves.items()):
        accuracy, low, high = (
            100 * curve[column] for column in ("accuracy", "low", "high")
        )
        ax.fill_between(curve["size"], low, high, color=colour(name), alpha=0.15, lw=0)
        ax.plot(
            curve["size"],
            accuracy,
            marker="os^D"[index % 4],
            ms=4,
            color=colour(name),
            label=name,
        )
    ax.set(title=title, xlabel="members", ylabel="accuracy (%)")
    bands = {curve.attrs["band"] for curve in curves.values() if "band" in curve.attrs}
    if bands:
        ax.set_xlabel(f"members\nband: {' or '.join(sorted(bands))}")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.legend(handles=ax.get_lines(), loc="lower right")
    return figure_of(ax)


@styled()
def plot_disagreement(
    shares: pd.DataFrame, title: str = "", ax: Axes | None = None
) -> Figure:
    """The result of `disagreement` as a heat map.

    >>> from melu_lib.analysis import disagreement
    >>> figure = plot_disagreement(disagreement({"a": np.eye(2), "b": 1 - np.eye(2)}))
    """
    n = len(shares)
    ax = ax or new_figure(size=(4 + 0.28 * n, 2.2 + 0.25 * n))[1]
    percent = np.ma.masked_where(np.eye(n, dtype=bool), 100 * shares.to_numpy())
    mesh = ax.imshow(percent, cmap="Blues", vmin=0, aspect="auto")
    for row, column in np.argwhere(~np.eye(n, dtype=bool)):
        tint = "white" if percent[row, column] > 0.6 * percent.max() else INK
        ax.text(
            column,
            row,
            f"{percent[row, column]:.1f}",
            color=tint,
            ha="center",
            va="center",
            size=8,
        )
    ax.set_xticks(
        range(n), shares.columns, rotation=45, ha="right", rotation_mode="anchor"
    )
    label_rows(ax, list(shares.index))
    ax.set(title=title, frame_on=False)
    ax.grid(False)
    ax.figure.colorbar(mesh, label="images classed differently (%)")
    return figure_of(ax)


def draw_ensemble(
    axes: Sequence[Axes], members: pd.DataFrame, ticked: list[str], ensemble: np.ndarray
) -> None:
    """Members' accuracies against their sum's, and the sum by how many are right.

    `members` has a column for each member, and `ensemble` an entry for each image: True
    where it is right.
    """
    _draw_accuracies(axes[0], 100 * members.mean(), ticked, ensemble)
    _draw_votes(axes[1], members[ticked], ensemble)


def _draw_accuracies(
    ax: Axes, accuracy: pd.Series, ticked: list[str], ensemble: np.ndarray
) -> None:
    tints = [colour(name) if name in ticked else PALE for name in accuracy.index]
    ax.scatter(accuracy, range(len(accuracy)), c=tints, s=50, zorder=3)
    label_rows(ax, list(accuracy.index))
    # Leave room for any likely sum, so that the limits seldom move.
    low, high = accuracy.min() - 2, min(accuracy.max() + 10, 100.2)
    if ticked:
        summed, average = 100 * ensemble.mean(), accuracy[ticked].mean()
        if summed < low:
            low = summed - 1
        if summed > high:
            high = summed + 1
        ax.axvline(summed, color=INK, label="their sum")
        ax.axvline(average, color=INK, lw=1, ls="--", label="their average")
        _legend_above(ax)
    ax.set(xlabel="accuracy (%)", xlim=(low, high))


def _draw_votes(ax: Axes, ticked: pd.DataFrame, ensemble: np.ndarray) -> None:
    """Images that all get right are left out: their bar would dwarf the others."""
    ax.set(xlabel="share of ticked members that are right (%)", xlim=(-8, 108))
    ax.set(ylabel="images that some miss (%)", ylim=(0, 1))
    if ticked.empty:
        return
    count, votes = len(ticked.columns), ticked.sum(axis=1).to_numpy()
    in_bar = votes[:, None] == np.arange(count)  # (images, bars)
    missed = 100 * in_bar.sum(axis=0) / len(votes)
    mended = 100 * in_bar[ensemble].sum(axis=0) / len(votes)
    ax.set_ylim(top=max(1, 1.1 * missed.max()))
    # Two filled outlines draw several times faster than a rectangle for each bar.
    width = min(12, 85 / count)
    steps = np.add.outer(100 * np.arange(count) / count, [-width / 2, width / 2])
    for shares, tint, label in (
        (missed, ORANGE, "the sum is wrong"),
        (mended, BLUE, "the sum is right"),
    ):
        heights = np.column_stack([shares, np.zeros(count)]).ravel()
        ax.fill_between(
            steps.ravel(), heights, step="post", color=tint, lw=0, label=label
        )
    _legend_above(ax)


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderpad=0)
