"""The one style of every figure. Importing it changes nothing in matplotlib."""

import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter, LogFormatterMathtext

from melu_lib.plots.fonts import fonts_for

# Okabe and Ito's colours, then some of Paul Tol's. Both allow for colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
SKY, PINK, INDIGO, WINE, OLIVE = "#56B4E9", "#CC79A7", "#332288", "#882255", "#999933"
INK, GREY, PALE = "#222222", "#777777", "#DDDDDD"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, SKY, PINK, INDIGO, WINE, OLIVE)

_COLOURS = {
    "relu": GREY,
    "leakyrelu": SKY,
    "elu": GREEN,
    "selu": "#661100",
    "prelu": BLUE,
    "srelu": PINK,
    "aplu": INDIGO,
    "melu4": ORANGE,
    "melu": VERMILION,
    "galu": WINE,
    "swish": OLIVE,
    "mish": "#44AA99",
    "sigmoid": "#AA4499",
    "tanh": "#117733",
    "gelu": "#6699CC",
    "all": INK,
    "firstseeds": INK,
    "ens": INK,
    "eens": INK,
    "actens": VERMILION,
    "reluens": GREY,
    "reluseeds": GREY,
}

_RC: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.facecolor": "white",
    "axes.formatter.use_mathtext": False,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # a fixed height spares matplotlib a search on every redraw
    "figure.dpi": 100,
    "figure.facecolor": "white",
    "font.size": 10,
    "grid.color": "#EEEEEE",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "text.parse_math": False,  # a class called "$x_$" is a name, not a formula
    "text.usetex": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK
    ),
}


def colour(member: str) -> str:
    """The colour of an activation or ensemble, whatever its maxInput or spelling.

    >>> colour("melu4@255") == colour("MeLU (k=4)")
    True
    """
    stem = re.split("[@#]", member)[0].lower()
    name = re.sub(r"^readout_|_linear|_sk| seeds$|[\s_()]|k=", "", stem)
    family = name.rstrip("0123456789")
    any_colour = PALETTE[zlib.crc32(name.encode()) % len(PALETTE)]
    return _COLOURS.get(name) or _COLOURS.get(family) or any_colour


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the project's style, as `with styled():` or as the decorator `@styled()`.

    >>> with styled():
    ...     figure, ax = new_figure()
    ...     lines = ax.plot([0, 1], color=colour("relu"))
    """
    with mpl.rc_context(_RC):
        yield


def _label_plainly(axis: Axis) -> None:
    """A logarithmic axis writes its labels as formulas, which this style prints raw."""
    if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
        axis.set_major_formatter("{x:g}")
    if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
        axis.set_minor_formatter(LogFormatter())


class _StyledFigure(Figure):
    """Shows itself in a notebook without pyplot, which keeps every figure alive."""

    def draw(self, renderer: Any) -> None:
        for ax in self.axes:
            _label_plainly(ax.xaxis)
            _label_plainly(ax.yaxis)
        with styled():  # ticks are made when they are first drawn
            super().draw(renderer)

    def suptitle(self, t: str, **options: Any) -> Text:
        with styled():  # or a dataset's name could be read as a formula
            return super().suptitle(t, **{"x": 0.01, "ha": "left"} | options)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        for text in self.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily(
                    [*text.get_fontfamily(), *fonts_for(text.get_text())]
                )
        # Journals refuse the default, Type 3.
        with mpl.rc_context({"pdf.fonttype": 42}):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


@styled()
def new_figure(
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (9, 3.4),
    **options: Any,
) -> tuple[Figure, Any]:
    """Like `pyplot.subplots`, in the project's style. `size` is in inches.

    >>> figure, (left, right) = new_figure(1, 2, size=(8, 3))
    """
    figure = _StyledFigure(figsize=size, layout="constrained")
    FigureCanvasAgg(figure)
    return figure, figure.subplots(rows, columns, **options)


def figure_of(ax: Axes) -> Figure:
    return cast(Figure, ax.figure.figure)  # twice, in case the axes lie in a subfigure


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
