"""The columns of a table as lines, and many tests as dots."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from melu_lib.analysis.paired import PairedTest
from melu_lib.plots.style import INK, figure_of, new_figure, styled

_MOST_MARKERS = 30


@styled()
def plot_lines(
    table: pd.DataFrame,
    title: str = "",
    ylabel: str = "",
    log: str = "",
    ax: Axes | None = None,
) -> Figure:
    """A line for each column, against the index, whose name labels the x axis.

    `log` names the logarithmic axes: "x", "y" or "xy".

    >>> import pandas as pd
    >>> table = pd.DataFrame({"square": [1, 4, 16]}, index=[1, 2, 4]).rename_axis("n")
    >>> figure = plot_lines(table, log="xy")
    """
    ax = ax or new_figure(size=(7, 3.2))[1]
    marked = len(table) <= _MOST_MARKERS
    styles = ["o-", "s-", "^-", "x--"] if marked else ["-", "--", ":", "-."]
    for (name, column), style in zip(table.items(), cycle(styles)):
        ax.plot(column, style, ms=5, label=name)
    ax.set(title=title, xlabel=table.index.name or "", ylabel=ylabel)
    if "y" in log:
        ax.set_yscale("log")
    if "x" in log:
        ax.set_xscale("log")
        ax.set_xticks(table.index, map(str, table.index))
    elif pd.api.types.is_integer_dtype(table.index):
        ax.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    ax.minorticks_off()
    ax.legend(handles=ax.get_lines())
    return figure_of(ax)


@styled()
def plot_tests(tests: Mapping[str, Sequence[PairedTest]], title: str = "") -> Figure:
    """A dot for each test of each named list: its p-value against its difference.

    >>> from melu_lib.analysis import paired_test
    >>> figure = plot_tests({"over images": [paired_test([1, 1, 1], [1, 0, 0])]})
    """
    figure, ax = new_figure(size=(7, 3.4))
    ax.axhline(0.05, color=INK, lw=1, ls="--", label="p = 0.05")
    for (name, own), marker in zip(tests.items(), cycle("o^s")):
        gaps = [100 * abs(test.difference) for test in own]
        ax.plot(gaps, [test.pvalue for test in own], marker, alpha=0.7, label=name)
    ax.set(title=title, xlabel="gap in accuracy, in points", ylabel="p-value")
    ax.set_yscale("log")
    ax.set_ylim(min(ax.get_ylim()[0], 0.008), 1.3)
    ax.minorticks_off()
    ax.legend(handles=ax.get_lines(), loc="lower left")
    return figure
