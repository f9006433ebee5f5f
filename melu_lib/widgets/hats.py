"""What MeLU's hats can do: fit a function, and change it in one place only."""

from collections.abc import Callable

import ipywidgets as widgets
import numpy as np
import torch

from melu_lib.activations import APLU, hats
from melu_lib.analysis.shapes import build_melu, fit_melu
from melu_lib.plots.activations import draw_change, draw_fit
from melu_lib.plots.style import new_figure
from melu_lib.widgets.base import Explorer, slider

Function = Callable[[np.ndarray], np.ndarray]

_TARGETS: dict[str, Function] = {
    "wave": lambda x: np.where(x > 0, x + np.sin(np.pi * x), 0),
    "parabola": lambda x: np.maximum(x, 0) ** 2 / 4,
    "square root": lambda x: 2 * np.sqrt(np.maximum(x, 0)),
    "staircase": lambda x: np.round(np.maximum(x, 0)),
    "absolute value": np.abs,
    "tanh": np.tanh,
}


def fit_explorer(target: Function | None = None) -> Explorer:
    """The MeLU nearest to a function as k grows. `target` adds a function of yours.

    >>> fit_explorer(np.abs).caption.value
    'With k = 8 the root mean square error is 0.0000.'
    """
    targets = _TARGETS if target is None else {"yours": target} | _TARGETS
    figure, axes = new_figure(1, 2)

    def draw(target: str, k: int) -> str:
        error = draw_fit(axes, fit_melu(targets[target], k), targets[target])
        return f"With k = {k} the root mean square error is {error:.4f}."

    controls = {
        "target": widgets.Dropdown(options=list(targets), description="target"),
        "k": widgets.IntSlider(8, min=1, max=64, description="k"),
    }
    return Explorer(figure, controls, draw)


def locality_explorer() -> Explorer:
    """Raise the curve at one place by one MeLU coefficient, and by one APLU slope.

    >>> locality_explorer().controls["lift"].value = -0.5
    """
    centres, half_widths = hats(8)
    figure, axes = new_figure(1, 2)

    def draw(place: float, lift: float) -> str:
        j = centres.index(place)
        half = half_widths[j]
        start, end = place - half, place + half
        slope = lift / half
        melu = build_melu(slope * np.eye(8)[j + 1], max_input=1)
        aplu = APLU(1, hinges=1)
        aplu.load_state_dict(
            {"slopes": torch.tensor([[slope]]), "locations": torch.tensor([[end]])}
        )
        draw_change(axes[0], "melu", melu, title="MeLU: one coefficient")
        draw_change(axes[1], "aplu", aplu, title="APLU: one hinge")
        for ax in axes:
            ax.plot(place, place + lift, "ko")
        return (
            "Both pass through the dot. "
            f"MeLU changes only between {start:g} and {end:g}. "
            f"APLU changes everywhere left of {end:g}, "
            f"and by {slope * (end + 4):+.1f} at x = -4."
        )

    places = [(f"{centre:g}", centre) for centre in sorted(centres[3:])]
    controls = {
        "place": widgets.SelectionSlider(options=places, value=2.5, description="at x"),
        "lift": slider("lift by", 0.3, -1, 1),
    }
    return Explorer(figure, controls, draw)
