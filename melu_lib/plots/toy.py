"""One moment of a toy network's training."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from melu_lib.activations import reference_path
from melu_lib.analysis.shapes import response
from melu_lib.plots.activations import draw_relu
from melu_lib.plots.style import BLUE, GREEN, INDIGO, INK, OLIVE, ORANGE, PINK, SKY, WINE, colour
from melu_lib.toy import EXTENT, ToyRun

_SHADES = LinearSegmentedColormap.from_list("classes", ["#B3D5E8", "white", "#F8E2B3"])
_UNITS = (GREEN, PINK, INDIGO, OLIVE, SKY, WINE)


def draw_epoch(axes: Sequence[Axes], run: ToyRun, epoch: int) -> None:
    """The decision boundary, each hidden unit's activation, and the loss so far."""
    plane, shapes, curve = axes
    network = run.networks[epoch]
    side = torch.linspace(-EXTENT, EXTENT, 64)
    with reference_path():
        logits = network(torch.cartesian_prod(side, side)).reshape(64, 64).T
    limits = (-EXTENT, EXTENT)
    plane.imshow(
        logits.sigmoid().numpy(),
        _SHADES,
        vmin=0,
        vmax=1,
        extent=(*limits, *limits),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    if logits.min() < 0 < logits.max():
        plane.contour(side.numpy(), side.numpy(), logits.numpy(), [0], colors=INK, linewidths=1.5)
    for label, marker, tint in ((False, "o", BLUE), (True, "^", ORANGE)):
        plane.plot(*run.points[run.labels == label].T, marker, color=tint, ms=3.5, mew=0)
    plane.set(title="Boundary on simulated points", xlim=limits, ylim=limits, xticks=[], yticks=[])

    x = np.linspace(-3, 6, 145)
    inputs = network[0](torch.from_numpy(run.points)).numpy()
    values = np.broadcast_to(response(network[1], x), (len(x), inputs.shape[1]))
    draw_relu(shapes, x)
    for unit, (y, seen) in enumerate(zip(values.T, inputs.T, strict=True)):
        tint = _UNITS[unit % len(_UNITS)]
        shapes.plot(x, y, color=tint, lw=0.8, alpha=0.4)
        shapes.plot(x, np.where((x >= seen.min()) & (x <= seen.max()), y, np.nan), color=tint)
    # The last epoch sets the limits, so that they hold still during play.
    final = run.networks[-1]
    with reference_path():
        reached = final[1](final[0](torch.from_numpy(run.points)).clamp(x[0], x[-1]))
    shapes.set(xlim=(x[0], x[-1]), ylim=(min(reached.min().item(), -1) - 1, max(reached.max().item(), 5) + 1))
    shapes.set(title="Each unit's activation", xlabel="input, bold where points fall")

    tint = colour(run.activation)
    curve.plot(run.losses, color=tint, lw=0.8, alpha=0.4)
    curve.plot(run.losses[: epoch + 1], "o-", color=tint, markevery=[epoch])
    curve.set(title="Training loss", xlabel="epoch", xlim=(0, len(run.losses) - 1), ylim=(0, 0.9))
