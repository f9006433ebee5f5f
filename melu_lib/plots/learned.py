"""Learned activations, over the inputs that they saw."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import nn

from melu_lib.activations import MeLU, hats
from melu_lib.activations.bases import Fixed
from melu_lib.analysis.layers import input_quantiles
from melu_lib.analysis.shapes import response
from melu_lib.networks.learned import Layer
from melu_lib.plots.activations import draw_relu
from melu_lib.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    colour,
    figure_of,
    label_rows,
    new_figure,
    styled,
)

_OTHERS = 24


@styled()
def plot_learned(
    layer: Layer, channel: int | None = None, axes: Sequence[Axes] = ()
) -> Figure:
    """One channel's activation and its difference from ReLU, over the layer's inputs.

    Some other channels are drawn faintly. The default channel is the one furthest from
    ReLU. Where the backbone had another function, such as GELU, that stands for ReLU.

    >>> experiment = Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    >>> figure = plot_learned(experiment.layers("melu8@1")[-1], channel=3)
    """
    module = layer.curve()
    x, peaks = _points_and_peaks(layer, module)
    values = np.broadcast_to(response(module, x), (len(x), layer.channels))
    change = values - response(Fixed(layer.function), x)
    if channel is None:
        channel = int(np.abs(change).max(axis=0).argmax())
    if channel not in range(values.shape[1]):
        raise ValueError(
            f"{layer.name} has channels 0 to {values.shape[1] - 1}, not {channel}."
        )

    left, right = axes if len(axes) else new_figure(1, 2)[1]
    tint = colour(layer.activation)
    for ax in (left, right):
        _draw_inputs(ax, layer)
        ax.set(xlabel="input x", xlim=(x[0], x[-1]))
        ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    left.plot(
        x,
        values[:, channel],
        color=tint,
        label=f"{layer.activation}, channel {channel}",
    )
    own = _draw_own(left, x, layer)
    if peaks:
        right.vlines(
            peaks,
            0,
            1,
            transform=right.get_xaxis_transform(),
            color=GREY,
            lw=0.6,
            alpha=0.6,
            zorder=1,
        )
    others = change.T[:: max(1, change.shape[1] // _OTHERS)]
    right.add_collection(
        LineCollection([np.c_[x, y] for y in others], color=tint, lw=0.6, alpha=0.35)
    )
    right.plot(x, change[:, channel], color=tint, lw=2.5)
    reach = 1.1 * np.abs(change).max() or 1
    span = x[-1] - x[0]
    left.set(
        title="The activation",
        ylim=(min(values.min(), 0) - 0.1 * span, values.max() + 0.1 * span),
    )
    right.set(title=f"Its difference from {own}", ylim=(-reach, reach))
    left.legend(loc="upper left")
    return figure_of(left)


def _points_and_peaks(
    layer: Layer, module: nn.Module
) -> tuple[np.ndarray, list[float]]:
    """Points that span the layer's inputs and meet each sharp bend, and hats' peaks."""
    # Less of the left tail, where little bends.
    low, high = input_quantiles(layer, [0.01, 0.9995])
    x = np.union1d(np.linspace(low, high, 60), 0)
    centres = hats(module.k, module.max_input)[0] if isinstance(module, MeLU) else ()
    peaks = [centre for centre in centres if x[0] < centre < x[-1]]
    end_of_hats = np.clip(4 * getattr(module, "max_input", 0), x[0], x[-1])
    return np.union1d(x, [*peaks, end_of_hats]), peaks


@styled()
def plot_gallery(layers: Sequence[Layer], title: str = "") -> Figure:
    """Each layer's activation at true scale, over its inputs. A band spans channels.

    >>> experiment = Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    >>> len(plot_gallery(experiment.layers("melu8@1")[:3]).axes)
    3
    """
    if not layers:
        raise ValueError(
            "plot_gallery needs at least one layer; a read-out or an ELM has none."
        )
    curves = [layer.curve() for layer in layers]
    rows, columns = math.ceil(len(layers) / 6), min(len(layers), 6)
    figure, axes = new_figure(
        rows, columns, (1.6 * columns, 0.5 + 1.75 * rows), squeeze=False
    )
    for ax, layer, curve in zip(axes.flat, layers, curves, strict=False):
        # Less of the left tail, where little bends.
        low, high = input_quantiles(layer, [0.05, 0.999])
        limits = min(low, -high / 4), max(high, -low / 4)
        x, tint = np.linspace(*limits, 201), colour(layer.activation)
        values = response(curve, x)
        _draw_inputs(ax, layer)
        ax.fill_between(
            x, values.min(axis=1), values.max(axis=1), color=tint, alpha=0.4, lw=0
        )
        ax.plot(x, np.median(values, axis=1), color=tint, lw=1.2)
        _draw_own(ax, x, layer)
        ax.set(xlim=limits, ylim=limits, aspect="equal")
        ax.set_title(layer.name, size=9)
        ax.locator_params(nbins=3)
    for ax in axes.flat[len(layers) :]:
        ax.remove()
    figure.suptitle(title)
    return figure


def _draw_own(ax: Axes, x: np.ndarray, layer: Layer) -> str:
    """Draws the function that the backbone had at this site, and returns its name."""
    if layer.function == "relu":
        draw_relu(ax, x)
        return "ReLU"
    ax.plot(
        x,
        response(Fixed(layer.function), x),
        ":",
        color=GREY,
        lw=1.2,
        label=layer.function,
    )
    return layer.function


def _draw_inputs(ax: Axes, layer: Layer) -> None:
    heights = np.append(0.68 * layer.counts / layer.counts.max(), 0)
    ax.fill_between(
        layer.edges,
        heights,
        step="post",
        transform=ax.get_xaxis_transform(),
        color="#DCE7EE",
        lw=0,
        label="inputs",
    )


@styled()
def plot_input_ranges(
    layers: pd.DataFrame, title: str = "", ax: Axes | None = None
) -> Figure:
    """Each layer's inputs, from `describe_layers`, against where MeLU can bend.

    >>> from melu_lib.analysis import describe_layers
    >>> experiment = Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    >>> figure = plot_input_ranges(describe_layers(experiment.layers("melu8@1")[:3]))
    """
    ax = ax or new_figure(size=(9, 1.8 + 0.17 * len(layers)))[1]
    for max_input, tint in ((1, ORANGE), (255, BLUE)):
        label = f"MeLU's bends, k = 8, maxInput {max_input}"
        ax.axvspan(
            max_input / 2, 4 * max_input, color=tint, alpha=0.2, lw=0, label=label
        )
    rows = range(len(layers))
    ax.hlines(
        rows, layers["0.1%"], layers["99.9%"], color=INK, lw=1, label="99.8 % of inputs"
    )
    ax.hlines(rows, layers["25%"], layers["75%"], color=INK, lw=5, label="half of them")
    ax.plot(layers["largest"], rows, "x", color=INK, ms=4, label="the largest")
    ax.set_xscale("symlog", linthresh=1)
    ticks = [-10, -1, 0, 1, 10, 100, 1000]
    ax.set_xticks(ticks, map(str, ticks))
    label_rows(ax, list(layers.index))
    ax.set(title=title, xlabel="input x (logarithmic beyond 1)")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure_of(ax)
