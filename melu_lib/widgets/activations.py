"""Explorers of single activations: every parameter by hand, MeLU's fits and its locality."""

from collections.abc import Callable

import ipywidgets as widgets
import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import (
    APLU,
    SReLU,
    activation_names,
    canonical_name,
    hats,
    make_activation,
)
from melu_lib.analysis.shapes import build_melu, fit_melu
from melu_lib.plots.activations import draw_change, draw_fit, plot_activations
from melu_lib.plots.style import new_figure
from melu_lib.widgets.base import Explorer, row, show_only, slider

Function = Callable[[np.ndarray], np.ndarray]

_TARGETS: dict[str, Function] = {
    "wave": lambda x: np.where(x > 0, x + np.sin(np.pi * x), 0),
    "parabola": lambda x: np.maximum(x, 0) ** 2 / 4,
    "square root": lambda x: 2 * np.sqrt(np.maximum(x, 0)),
    "staircase": lambda x: np.round(np.maximum(x, 0)),
    "absolute value": np.abs,
    "tanh": np.tanh,
}


class _FixedShape(nn.Module):
    """Leaky ReLU, ELU or SELU, with its constants as parameters so that sliders can move them."""

    def __init__(self, exponential: bool, **constants: float) -> None:
        super().__init__()
        self.exponential = exponential
        for name, value in constants.items():
            self.register_parameter(name, nn.Parameter(torch.tensor([value])))

    def forward(self, x: Tensor) -> Tensor:
        left = x.clamp(max=0).expm1() if self.exponential else x
        return getattr(self, "s", 1) * torch.where(
            x > 0, x, self.get_parameter("a") * left
        )


def _adjustable(name: str) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # APLU's hinges start at random places
        torch.default_generator.manual_seed(0)
        module = make_activation(name, 1)
    if isinstance(module, nn.LeakyReLU):
        return _FixedShape(False, a=module.negative_slope)
    if isinstance(module, nn.ELU):
        return _FixedShape(True, a=module.alpha)
    return (
        _FixedShape(True, a=1.6733, s=1.0507) if isinstance(module, nn.SELU) else module
    )


def activation_explorer(name: str = "melu4") -> Explorer:
    """Any activation's value and derivative, with a slider for each parameter, at its starting value.

    >>> activation_explorer("prelu").controls["prelu slope"].value = -1
    """
    name = canonical_name(name)
    names = [*(canonical_name(known) for known in activation_names()), name]
    modules = {known: _adjustable(known) for known in names}
    choice = widgets.Dropdown(
        options=list(modules), value=name, description="activation"
    )
    cells: dict[str, Tensor] = {}  # each slider's own entry of a parameter
    sliders = {}
    for known, module in modules.items():
        for field, parameter in module.named_parameters():
            reach = (
                4 * getattr(module, "max_input", 1)
                if field.endswith(("threshold", "locations"))
                else 2
            )
            for j, cell in enumerate(parameter.detach().view(-1), start=1):
                label = (
                    field.replace("_", " ")
                    if parameter.numel() == 1
                    else f"{field.removesuffix('s')} {j}"
                )
                limit = max(reach, 2 * abs(cell.item()) // 2 + 1)
                highest = (
                    20 if field == "beta" else limit
                )  # far enough for Swish to become ReLU
                cells[f"{known} {label}"] = cell
                sliders[f"{known} {label}"] = slider(
                    label, cell.item(), -limit, highest, step=0.01
                )
    figure, axes = new_figure(1, 2)

    def draw(activation: str, **values: float) -> str:
        own = [key for key in sliders if key.startswith(f"{activation} ")]
        show_only(sliders, own)
        for key in own:
            cells[key].fill_(values[key])
        module = modules[activation]
        scale = getattr(module, "max_input", 1)
        axes[0].set_ylim(-3 * scale, 6 * scale)
        axes[1].set_ylim(-2.2, 3.2)
        plot_activations({activation: module}, (-4 * scale, 5 * scale), axes)
        if not own:
            return f"{activation} has no parameters."
        if isinstance(module, _FixedShape):
            return f"{activation} learns nothing: these constants are chosen before training."
        hint = " A threshold or a location shows only once its slope has moved."
        return (
            f"{activation} learns {len(own)} of these numbers for each channel of each layer."
            + (hint * isinstance(module, APLU | SReLU))
        )

    return Explorer(
        figure,
        {"activation": choice, **sliders},
        draw,
        [choice, row(list(sliders.values()))],
    )


def fit_explorer(target: Function | None = None) -> Explorer:
    """The MeLU nearest to a function as k grows. `target` adds your own, which takes an array.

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
    """Raise the activation at one place by one MeLU coefficient, and by one APLU slope.

    >>> locality_explorer().controls["lift"].value = -0.5
    """
    centres, half_widths = hats(8)
    figure, axes = new_figure(1, 2)

    def draw(place: float, lift: float) -> str:
        j = centres.index(place)
        half, end = half_widths[j], place + half_widths[j]
        parameters = np.eye(8)[j + 1] * lift / half
        aplu = APLU(1, hinges=1)
        aplu.load_state_dict(
            {
                "slopes": torch.tensor([[lift / half]]),
                "locations": torch.tensor([[end]]),
            }
        )
        draw_change(
            axes[0], "melu", build_melu(parameters, 1), title="MeLU: one coefficient"
        )
        draw_change(axes[1], "aplu", aplu, title="APLU: one hinge")
        for ax in axes:
            ax.plot(place, place + lift, "ko")
        return (
            f"Both pass through the dot. MeLU changes only between {place - half:g} and {end:g}. "
            f"APLU changes everywhere left of {end:g}, and by {lift / half * (end + 4):+.1f} at x = -4."
        )

    places = [(f"{centre:g}", centre) for centre in sorted(centres[3:])]
    controls = {
        "place": widgets.SelectionSlider(options=places, value=2.5, description="at x"),
        "lift": slider("lift by", 0.3, -1, 1),
    }
    return Explorer(figure, controls, draw)
