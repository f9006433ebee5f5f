"""A toy network's training: a moment as a figure, or all of it for a browser."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from contourpy import FillType, contour_generator
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.special import expit
from torch import nn

from melu_lib.activations import reference_path
from melu_lib.analysis.shapes import response
from melu_lib.plots.activations import draw_relu
from melu_lib.plots.style import (
    BLUE,
    GREEN,
    INDIGO,
    INK,
    OLIVE,
    ORANGE,
    PINK,
    SKY,
    WINE,
    colour,
)
from melu_lib.training.toy import EXTENT, ToyRun

_SHADES = LinearSegmentedColormap.from_list("classes", ["#B3D5E8", "white", "#F8E2B3"])
_UNITS = (GREEN, PINK, INDIGO, OLIVE, SKY, WINE)
_SIDE = np.linspace(-EXTENT, EXTENT, 64, dtype=np.float32)
_X = np.linspace(-3, 6, 73)
_FRAMES = 201


def draw_epoch(axes: Sequence[Axes], run: ToyRun, epoch: int) -> None:
    """The decision boundary, each hidden unit's activation, and the loss so far."""
    plane, shapes, curve = axes
    logits, limits = _logits(run.networks[epoch]), (-EXTENT, EXTENT)
    plane.imshow(
        expit(logits),
        _SHADES,
        vmin=0,
        vmax=1,
        extent=(*limits, *limits),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    if logits.min() < 0 < logits.max():
        plane.contour(_SIDE, _SIDE, logits, [0], colors=INK, linewidths=1.5)
    for label, marker, tint in ((False, "o", BLUE), (True, "^", ORANGE)):
        plane.plot(
            *run.points[run.labels == label].T, marker, color=tint, ms=3.5, mew=0
        )
    plane.set(
        title="Boundary on simulated points",
        xlim=limits,
        ylim=limits,
        xticks=[],
        yticks=[],
    )

    draw_relu(shapes, _X)
    for unit, (low, high, y) in enumerate(_units(run, epoch)):
        tint = _UNITS[unit % len(_UNITS)]
        shapes.plot(_X, y, color=tint, lw=0.8, alpha=0.4)
        shapes.plot(_X, np.where((low <= _X) & (high >= _X), y, np.nan), color=tint)
    shapes.set(xlim=(_X[0], _X[-1]), ylim=_heights(run))
    shapes.set(title="Each unit's activation", xlabel="input, bold where points fall")

    tint = colour(run.activation)
    curve.plot(run.losses, color=tint, lw=0.8, alpha=0.4)
    curve.plot(run.losses[: epoch + 1], "o-", color=tint, markevery=[epoch])
    curve.set(
        title="Training loss",
        xlabel="epoch",
        xlim=(0, len(run.losses) - 1),
        ylim=(0, 0.9),
    )


def film(run: ToyRun) -> dict[str, Any]:
    """What `draw_epoch` shows, as plain numbers, for every epoch or for 201 of them."""
    epochs = np.linspace(0, len(run.losses) - 1, _FRAMES).round().astype(int)
    return {
        "frames": [_frame(run, epoch) for epoch in np.unique(epochs).tolist()],
        "points": short(np.c_[run.points, run.labels]),
        "losses": short(run.losses, 4),
        "x": _X.tolist(),
        "relu": np.maximum(_X, 0).tolist(),
        "ylim": _heights(run),
        "extent": EXTENT,
        "tints": _UNITS,
        "classes": (BLUE, ORANGE),
        "colour": colour(run.activation),
    }


def _frame(run: ToyRun, epoch: int) -> dict[str, Any]:
    logits = _logits(run.networks[epoch])
    plane = contour_generator(_SIDE, _SIDE, logits, fill_type=FillType.OuterOffset)
    rings = []
    for points, starts in zip(*plane.filled(0, np.inf), strict=True):
        rings += np.split(points, starts[1:-1])
    return {
        "epoch": epoch,
        "accuracy": run.accuracies[epoch],
        "outline": [short(ring.T) for ring in rings],
        "units": [list(map(short, unit)) for unit in _units(run, epoch)],
    }


def short(values: Any, decimals: int = 2) -> Any:
    """Rounded, finite, and in lists: fit for JSON."""
    return np.nan_to_num(np.asarray(values, dtype=float)).round(decimals).tolist()


@reference_path()
def _logits(network: nn.Module) -> np.ndarray:
    side = torch.from_numpy(_SIDE)
    return network(torch.cartesian_prod(side, side)).reshape(len(side), -1).T.numpy()


def _units(run: ToyRun, epoch: int) -> list[tuple[float, float, np.ndarray]]:
    """For each hidden unit: its least and greatest input, and its activation."""
    hidden, activation, *_ = run.networks[epoch]
    inputs = hidden(torch.from_numpy(run.points)).flatten(1).numpy()
    values = np.broadcast_to(response(activation, _X), (len(_X), inputs.shape[1]))
    return list(zip(inputs.min(axis=0), inputs.max(axis=0), values.T, strict=True))


def _heights(run: ToyRun) -> tuple[float, float]:
    """The last epoch sets the limits, so that they hold still during play."""
    reached = np.concatenate(
        [y[(low <= _X) & (high >= _X)] for low, high, y in _units(run, -1)]
    )
    return float(reached.min(initial=-1)) - 1, float(reached.max(initial=5)) + 1
