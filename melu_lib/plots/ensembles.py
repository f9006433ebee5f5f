"""Members, their sum, and how both change with the size of the ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any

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
    >>> pool = Pool({"right": np.eye(2), "unsure": np.full((2, 2), 0.5)}, labels=np.array([0, 1]))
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
    bands = " or ".join(
        sorted(
            {curve.attrs["band"] for curve in curves.values() if "band" in curve.attrs}
        )
    )
    ax.set(
        title=title,
        xlabel="members" + (f"\nband: {bands}" if bands else ""),
        ylabel="accuracy (%)",
    )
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
            f"{percent[row, column]:.0f}",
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
    """Members' accuracies against their sum's, and how the sum fares by how many members are right.

    `members` has a column for each member, and `ensemble` an entry for each image: True where it is right.
    """
    left, right = axes
    accuracy = 100 * members.mean()
    tints = [colour(name) if name in ticked else PALE for name in members]
    left.scatter(accuracy, range(len(accuracy)), c=tints, s=50, zorder=3)
    label_rows(left, list(members))
    # Leave room for any likely sum, so that the limits seldom move.
    low, high = accuracy.min() - 2, min(accuracy.max() + 10, 100.2)
    summed = 100 * ensemble.mean() if ticked else low
    left.set(
        xlabel="accuracy (%)",
        xlim=(
            summed - 1 if summed < low else low,
            summed + 1 if summed > high else high,
        ),
    )
    right.set(
        xlabel="share of ticked members that are right (%)",
        ylabel="images (%)",
        ylim=(0, 100),
        xlim=(-8, 108),
    )
    if not ticked:
        return
    above: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "ncols": 2,
        "borderpad": 0,
    }
    left.axvline(summed, color=INK, label="their sum")
    left.axvline(
        accuracy[ticked].mean(), color=INK, lw=1, ls="--", label="their average"
    )
    left.legend(**above)
    votes, edges = members[ticked].sum(axis=1), np.arange(len(ticked) + 2)
    won, lost = (
        100 * np.histogram(votes[hit], edges)[0] / len(votes)
        for hit in (ensemble, ~ensemble)
    )
    x, width = np.linspace(0, 100, len(ticked) + 1), min(12, 85 / len(ticked))
    # Two filled outlines draw several times faster than a rectangle for each bar.
    steps = np.add.outer(x, [-width / 2, width / 2]).ravel()
    for height, tint, label in (
        (won + lost, ORANGE, "the sum is wrong"),
        (won, BLUE, "the sum is right"),
    ):
        heights = np.column_stack([height, 0 * height]).ravel()
        right.fill_between(steps, heights, step="post", color=tint, lw=0, label=label)
    right.legend(**above)
