"""A deep network's layers: a moment as a figure, or all its training for a browser."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from melu_lib.plots.style import GREY, PALE, colour
from melu_lib.plots.toy import short
from melu_lib.training.deep import EDGES, DeepRun, Moment

TITLES = {
    "signal": "Signal, going forward →",
    "gradient": "← Gradient, going back",
    "dead": "Dead units (%)",
    "slopes": "Last layer's derivative, over its inputs",
    "losses": "Training loss",
}
_FURTHEST_POWER = 15


def layer_film(run: DeepRun) -> dict[str, Any]:
    """Every frame as plain numbers, with limits that hold still during play.

    Signals and gradients are given as their powers of ten.
    """
    frames = [_frame(epoch, moment) for epoch, moment in run.moments.items()]
    slopes = np.array([frame["slopes"] for frame in frames])
    axes = {
        "signal": _power_axis([frame["signal"] for frame in frames], -3),
        "gradient": _power_axis([frame["gradient"] for frame in frames], -4),
        "dead": {"limits": (-3, 103), "ticks": [(n, str(n)) for n in (0, 50, 100)]},
        "slopes": {"limits": (min(slopes.min(), 0) - 0.05, max(slopes.max(), 1) + 0.1)},
        "losses": {"limits": (0, 1.5)},
    }
    return {
        "frames": frames,
        "losses": short(np.nan_to_num(run.losses, nan=99).clip(max=99), 3),
        "edges": EDGES.tolist(),
        "axes": {name: axis | {"title": TITLES[name]} for name, axis in axes.items()},
        "colour": colour(run.activation),
    }


def _frame(epoch: int, moment: Moment) -> dict[str, Any]:
    return {
        "epoch": epoch,
        "signal": _powers(moment.signal),
        "gradient": _powers(moment.gradient),
        "dead": short(100 * moment.dead, 0),
        "inputs": short(moment.inputs / (moment.inputs.max() or 1)),
        "slopes": short(moment.slopes.clip(-99, 99), 3),
    }


def _powers(sizes: np.ndarray) -> list[float]:
    """Zero lies at the bottom of the axis, and an overflow at its top."""
    most = 10.0**_FURTHEST_POWER
    return short(np.log10(np.nan_to_num(sizes, nan=most).clip(1 / most, most)))


def _power_axis(powers: list[list[float]], lowest: int) -> dict[str, Any]:
    low = min(int(np.floor(np.min(powers))), lowest)
    high = max(int(np.ceil(np.max(powers))), 1)
    step = (high - low) // 6 + 1
    ticks = [
        (power, _label(power)) for power in range(low, high + 1) if power % step == 0
    ]
    return {"limits": (low - 0.3, high + 0.3), "ticks": ticks}


def _label(power: int) -> str:
    if abs(power) == _FURTHEST_POWER:
        return f"{'≤' if power < 0 else '≥'}1e{power}"
    return f"{10.0**power:g}" if abs(power) < 4 else f"1e{power}"


def draw_layers(axes: Sequence[Axes], film: dict[str, Any], epoch: int) -> None:
    """The last frame of a `layer_film` up to `epoch`, with an axes for each title."""
    frames, tint = film["frames"], film["colour"]
    now = [frame for frame in frames if frame["epoch"] <= epoch][-1]
    *of_layers, shape, curve = axes
    layers = range(1, len(now["dead"]) + 1)
    for ax, name in zip(of_layers, ("signal", "gradient", "dead"), strict=True):
        ax.plot(layers, frames[0][name], "--", color=GREY, lw=1.2)
        ax.plot(layers, now[name], "o-", color=tint, ms=4)
        ax.set(xlabel="layer (dashed: at the start)", xlim=(0.5, len(layers) + 0.5))
        ax.set_xticks(layers[:: len(layers) // 7 + 1])
    shape.stairs(now["inputs"], film["edges"], fill=True, color=PALE)
    shape.plot(film["edges"], now["slopes"], color=tint)
    shape.set(xlabel="input (grey: where they fall)", xlim=EDGES[[0, -1]])
    losses = film["losses"]
    curve.plot(losses, color=tint, lw=0.8, alpha=0.4)
    curve.plot(losses[: now["epoch"] + 1], "o-", color=tint, markevery=[-1])
    curve.set(xlabel="epoch", xlim=(0, max(len(losses) - 1, 1)))
    for ax, axis in zip(axes, film["axes"].values(), strict=True):
        if "ticks" in axis:
            ax.set_yticks(*zip(*axis["ticks"], strict=True))
        ax.set(title=axis["title"], ylim=axis["limits"])
