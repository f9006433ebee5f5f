"""Activations and their parts, as curves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from melu_lib.activations import MeLU, hats
from melu_lib.analysis.shapes import response
from melu_lib.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    PINK,
    SKY,
    WINE,
    colour,
    figure_of,
    new_figure,
    styled,
)

_LEVELS = (BLUE, GREEN, PINK, WINE, SKY)


@styled()
def plot_activations(
    activations: Mapping[str, nn.Module],
    span: tuple[float, float] = (-4, 5),
    axes: Sequence[Axes] = (),
) -> Figure:
    """The value and the derivative of each activation's first channel.

    >>> figure = plot_activations({"elu": make_activation("elu", 1)}, span=(-4, 3))
    """
    left, right = axes if len(axes) else new_figure(1, 2)[1]
    x = np.linspace(*span, 901)
    if "relu" not in activations:
        draw_relu(left, x)
        right.plot(x, x > 0, ":", color=GREY, lw=1.2)
    for name, activation in activations.items():
        values = response(activation, x)[:, 0]
        slopes = response(activation, x, derivative=True)[:, 0]
        left.plot(x, values, color=colour(name), label=name)
        right.plot(x, slopes, color=colour(name))
    left.set(title="Value", xlabel="input x", ylabel="f(x)", xlim=span)
    right.set(title="Derivative", xlabel="input x", ylabel="f'(x)", xlim=span)
    # Left to find the lines itself, matplotlib skips a name like "_mine".
    left.legend(handles=left.get_lines(), loc="upper left")
    return figure_of(left)


@styled()
def plot_hats(k: int = 8, max_input: float = 1.0) -> Figure:
    """The paper's Figure 1: MeLU's k - 1 hats, numbered as in its Table 1.

    >>> len(plot_hats(k=4).axes[0].lines)
    3
    """
    figure, ax = new_figure(size=(9, 3))
    for j, (centre, half) in enumerate(zip(*hats(k, max_input), strict=True), start=1):
        corners = [centre - half, centre, centre + half]
        _draw_triangle(ax, corners, half, hat_colour(j), str(j))
    ax.set(
        title=f"The hats of MeLU with k = {k} and maxInput = {max_input:g}",
        xlabel="input x",
        ylabel="height",
        xticks=np.linspace(0, 4 * max_input, 9),
        ylim=(0, 2.25 * max_input),
    )
    return figure


def draw_relu(ax: Axes, x: np.ndarray) -> None:
    """The dotted line with which every shape is compared."""
    corners = np.array([x[0], np.clip(0, x[0], x[-1]), x[-1]])
    ax.plot(corners, np.maximum(corners, 0), ":", color=GREY, lw=1.2, label="ReLU")


def draw_parts(axes: Sequence[Axes], melu: MeLU) -> None:
    """What the slope and each hat add to ReLU, beside the sum."""
    left, right = axes
    scale = melu.max_input
    # Every kink of k <= 16 falls on one of these points.
    x = np.linspace(-2, 5, 897) * scale
    if slope := melu.slope.item():
        _draw_triangle(left, [x[0], x[0], 0], slope * x[0], INK, " slope", align="left")
    for j, (centre, half) in enumerate(zip(*hats(melu.k, scale), strict=True), start=1):
        if height := melu.coefficients[j - 1].item() * half:
            corners = [centre - half, centre, centre + half]
            _draw_triangle(left, corners, height, hat_colour(j), f"c{j}")
    draw_relu(right, x)
    y = response(melu, x)[:, 0]
    right.plot(x, y, color=colour("melu"), label="MeLU")
    right.legend(loc="upper left")
    heights = [np.abs(line.get_ydata()).max() / scale for line in left.lines]
    reach = np.ceil(max([2, *heights])) + 0.5
    left.set(title="The parts", ylim=(-reach * scale, reach * scale))
    right.set(
        title="ReLU plus the parts",
        ylim=(min(-2.5 * scale, y.min()), max(5.5 * scale, y.max())),
    )
    for ax in axes:
        ax.set(xlabel="input x", xlim=(x[0], x[-1]), xticks=np.arange(-2, 5, 2) * scale)
        ax.locator_params("y", nbins=5)


def draw_fit(
    axes: Sequence[Axes], melu: MeLU, target: Callable[[np.ndarray], np.ndarray]
) -> float:
    """A fitted MeLU over its target, beside what is left. Returns the RMS error."""
    left, right = axes
    x = np.linspace(-2, 4, 769) * melu.max_input
    wanted, fitted = target(x), response(melu, x)[:, 0]
    left.plot(x, wanted, color=SKY, lw=5, alpha=0.6, label="target")
    left.plot(x, fitted, color=colour("melu"), label="MeLU")
    left.legend(loc="upper left")
    right.fill_between(x, fitted - wanted, color=colour("melu"), alpha=0.6, lw=0)
    # Limits follow the target alone, so that they hold still while k moves.
    reach = max(1.1 * np.abs(wanted - np.maximum(x, 0)).max(), 0.1)
    left.set(
        title="The fit",
        ylim=(min(wanted.min(), 0) - 0.5, max(wanted.max(), x[-1]) + 0.5),
    )
    right.set(title="MeLU minus the target", ylim=(-reach, reach))
    for ax in axes:
        ax.set(xlabel="input x", xlim=(x[0], x[-1]))
    return float(np.sqrt(np.mean((fitted - wanted) ** 2)))


def draw_change(ax: Axes, name: str, activation: nn.Module, **settings: Any) -> None:
    """An activation, with the area between it and ReLU filled."""
    x = np.linspace(-4, 5, 289)
    y = response(activation, x)[:, 0]
    ax.fill_between(x, np.maximum(x, 0), y, color=colour(name), alpha=0.25, lw=0)
    draw_relu(ax, x)
    ax.plot(x, y, color=colour(name))
    ax.set(xlabel="input x", xlim=(-4, 5), ylim=(-2, 5), **settings)


def _draw_triangle(
    ax: Axes,
    x: list[float],
    height: float,
    tint: str,
    label: str,
    align: str = "center",
) -> None:
    ax.fill(x, [0, height, 0], color=tint, alpha=0.13, lw=0)
    ax.plot(x, [0, height, 0], color=tint)
    offset = (0, np.copysign(9, height))
    ax.annotate(
        label, (x[1], height), offset, textcoords="offset points", ha=align, va="center"
    )


def hat_colour(j: int) -> str:
    """Hats of one width share a colour."""
    return _LEVELS[(j.bit_length() - 1) % len(_LEVELS)]
