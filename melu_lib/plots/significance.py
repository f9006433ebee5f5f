"""P-values, ranks and paired differences."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator

from melu_lib.analysis.comparison import Verdict
from melu_lib.analysis.contests import set_accuracies
from melu_lib.analysis.paired import PairedTest
from melu_lib.analysis.ranks import Friedman
from melu_lib.plots.style import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    colour,
    figure_of,
    label_rows,
    new_figure,
    styled,
)

_SET_MARKS = "s^Dvx+"
_VERDICT_COLOURS = {Verdict.BETTER: BLUE, Verdict.WORSE: VERMILION}
_FAR = 5  # points
_LEVELS = {
    "under 0.001": (0.001, BLUE),
    "under 0.01": (0.01, "#7FBFE5"),
    "under 0.05": (0.05, "#CFE6F5"),
    "0.05 or more": (np.inf, "#F3F3F3"),
}


@styled()
def plot_pvalues(
    pvalues: pd.DataFrame, title: str = "Wilcoxon p-values", ax: Axes | None = None
) -> Figure:
    """A square table of p-values as a triangular heat map, like the paper's Table 6.

    >>> from melu_lib.analysis import paper_table
    >>> figure = plot_pvalues(paper_table(6))
    """
    n = len(pvalues) - 1
    if n < 1 or list(pvalues.index) != list(pvalues.columns):
        raise ValueError(
            "pvalues must have the same methods, two or more, as its rows and columns."
        )
    ax = ax or new_figure(size=(2.5 + 0.62 * n, 1.6 + 0.33 * n))[1]
    cells = np.where(np.tri(n, k=-1), np.nan, pvalues.to_numpy(dtype=float)[:-1, 1:])
    bounds, tints = zip(*_LEVELS.values(), strict=True)
    level = np.ma.masked_where(np.isnan(cells), np.digitize(cells, bounds))
    ax.pcolormesh(
        level, cmap=ListedColormap(tints), vmin=0, vmax=3, edgecolors="white", lw=1
    )
    for row, column in np.argwhere(~np.isnan(cells)):
        p = cells[row, column]
        if p < 0.001:
            text, tint = "<.001", "white"
        else:
            text, tint = f"{p:.3f}".removeprefix("0"), INK
        ax.text(
            column + 0.5, row + 0.5, text, color=tint, ha="center", va="center", size=9
        )
    ax.set_xticks(
        np.arange(n) + 0.5,
        pvalues.columns[1:],
        rotation=35,
        ha="right",
        rotation_mode="anchor",
    )
    ax.set_yticks(np.arange(n) + 0.5, pvalues.index[:-1])
    ax.set(title=title, ylim=(n, 0), frame_on=False)
    ax.tick_params(length=0)
    ax.grid(False)
    if n > 4:  # a smaller table has no empty corner to put it in
        ax.legend(
            [Patch(color=tint) for tint in tints], list(_LEVELS), loc="lower left"
        )
    return figure_of(ax)


@styled()
def plot_critical_difference(result: Friedman, ax: Axes | None = None) -> Figure:
    """Mean ranks on a line. A bar joins methods that Nemenyi's test cannot tell apart.

    >>> from melu_lib.analysis import friedman, paper_accuracy
    >>> result = friedman(paper_accuracy()[["relu", "elu", "eENS"]])
    >>> figure = plot_critical_difference(result)
    """
    import scikit_posthocs  # slow to import, and only needed here

    ax = ax or new_figure(size=(9, 1.4 + 0.2 * len(result.ranks)))[1]
    scikit_posthocs.critical_difference_diagram(
        result.ranks,
        result.nemenyi,
        ax=ax,
        label_fmt_left="{label} ({rank:.1f}) ",
        label_fmt_right=" ({rank:.1f}) {label}",
        color_palette={name: colour(name) for name in result.ranks.index},
        crossbar_props={"color": INK, "linewidth": 3},
        elbow_props={"linewidth": 1.2},
    )
    for text in ax.texts:
        text.set_color(INK)  # the lighter colours are hard to read as text
    ax.grid(False)
    ax.set_title(
        "Mean rank, best on the left; "
        f"critical difference {result.critical_difference:.2f}",
        pad=26,
    )
    return figure_of(ax)


@styled()
def plot_differences(
    tests: Mapping[str, PairedTest], title: str = "", ax: Axes | None = None
) -> Figure:
    """Paired differences of accuracy with their 95 % intervals, one row each.

    >>> from melu_lib.analysis import paired_test
    >>> figure = plot_differences({"elu": paired_test([1, 1, 1, 0], [1, 0, 0, 0])})
    """
    ax = ax or new_figure(size=(8, 1.2 + 0.26 * len(tests)))[1]
    ax.axvline(0, color=GREY, lw=1)
    for row, (name, test) in enumerate(tests.items()):
        points = 100 * np.array([test.low, test.difference, test.high])
        ax.plot(points, [row] * 3, "o-", markevery=[1], color=colour(name))
    label_rows(ax, list(tests))
    ax.set_title(title)
    ax.set_xlabel("difference of accuracy in points, with its 95 % interval")
    return figure_of(ax)


@styled()
def plot_comparison(
    table: pd.DataFrame, title: str = "", ax: Axes | None = None
) -> Figure:
    """The table of `Experiment.compare`, with each verdict beside its difference.

    >>> experiment = Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    >>> figure = plot_comparison(experiment.compare())
    """
    ax = ax or new_figure(size=(8, 1.3 + 0.28 * len(table)))[1]
    tests = {}
    for key, row in table.iterrows():
        name = ": ".join(key) if isinstance(key, tuple) else str(key)
        difference = 0.0 if row.verdict == Verdict.BASELINE else row.difference
        tests[name] = PairedTest(difference, row.low, row.high, row.p)
    plot_differences(tests, title, ax)
    _name_verdicts(ax, table["verdict"])
    if table["p"].count() > 1:
        ax.set_xlabel(
            f"{ax.get_xlabel()}\n"
            f"the verdicts also allow for making {table['p'].count()} comparisons"
        )
    return figure_of(ax)


@styled()
def plot_standings(
    table: pd.DataFrame, title: str = "", marked: str | None = None
) -> Figure:
    """The table of `Study.compare`: each method's mean gain, and its gain on each set.

    >>> figure = plot_standings(league(), marked="gelu")
    """
    is_baseline = table["verdict"] == Verdict.BASELINE
    gains = 100 * table[["low", "difference", "high"]].mask(is_baseline, 0, axis=0)
    gains = gains.sort_values("difference", ascending=False, kind="stable")
    sets = set_accuracies(table)
    on_sets = 100 * (sets - sets[is_baseline].mean()).loc[gains.index]

    figure, ax = new_figure(size=(8, 1.7 + 0.24 * len(table)))
    ax.axvline(0, color=GREY, lw=1)
    if 1 < sets.shape[1] <= len(_SET_MARKS):
        for (name, points), mark in zip(on_sets.items(), _SET_MARKS, strict=False):
            ax.plot(points, range(len(points)), mark, c="#AAAAAA", ms=4, label=name)
        figure.legend(loc="outside lower center", ncols=3)
    for row, (method, points) in enumerate(gains.iterrows()):
        tint = _VERDICT_COLOURS.get(table["verdict"][method], INK)
        ax.plot(points, [row] * 3, "o-", markevery=[1], ms=5, color=tint)
        if method == marked:
            ax.axhspan(row - 0.5, row + 0.5, color="#FFF3C4", zorder=0)
    label_rows(ax, list(gains.index))
    if marked is None:  # A newcomer's own test, which is not among so many, decides.
        _name_verdicts(ax, table["verdict"][gains.index])

    label = "points of accuracy: the mean gain with its 95 % interval"
    if gains.abs().max(axis=None) > _FAR > gains["difference"].abs().median():
        ax.set_xscale("symlog", linthresh=2, linscale=0.7)
        ticks = [tick for tick in (1, 2, 5, 10, 20, 50) for tick in (-tick, tick)]
        ax.xaxis.set_major_locator(FixedLocator([0, *ticks]))
        ax.xaxis.set_major_formatter("{x:g}")
        label += "\nthe scale is squeezed beyond 2 points"
    ax.set(title=title, xlabel=label)
    return figure


def _name_verdicts(ax: Axes, verdicts: pd.Series) -> None:
    for position, verdict in enumerate(verdicts):
        is_found = verdict in (Verdict.BETTER, Verdict.WORSE, Verdict.DIVERGED)
        ax.text(
            1.02,
            position,
            str(verdict),
            transform=ax.get_yaxis_transform(),
            color=INK if is_found else GREY,
            weight="bold" if is_found else "normal",
            va="center",
            size=9,
        )
