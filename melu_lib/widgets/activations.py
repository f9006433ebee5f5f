"""Any activation's curve and derivative, with a slider for each of its numbers."""

import inspect
from functools import cached_property

import ipywidgets as widgets
import numpy as np
from torch import Tensor, nn

from melu_lib.activations import APLU, SReLU, canonical_name
from melu_lib.analysis.shapes import curve_of, response
from melu_lib.plots.activations import plot_activations
from melu_lib.plots.style import new_figure
from melu_lib.widgets.base import (
    Explorer,
    activation_menu,
    nothing_to_show,
    row,
    show_only,
    slider,
)

_MOST_SLIDERS = 64  # an activation may hold a whole small network
_Limits = tuple[float, float]


class _SELU(nn.Module):
    """torch's own SELU keeps its constants where no slider can reach them."""

    def __init__(self, alpha: float = 1.6733, scale: float = 1.0507) -> None:
        super().__init__()
        self.alpha, self.scale = alpha, scale

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * nn.functional.elu(x, self.alpha)


class _Adjustable:
    """One channel of an activation, and the sliders that set its numbers."""

    def __init__(self, name: str) -> None:
        self.name = name
        module = curve_of(name)
        self.module = _SELU() if type(module) is nn.SELU else module
        self.scale = getattr(module, "max_input", 1)
        self.span = (-4 * self.scale, 5 * self.scale)
        self.learned = _learned_numbers(self.module)
        self.constants = _constants(self.module)
        starts = {label: entry.item() for label, entry in self.learned.items()}
        starts |= {
            label: getattr(self.module, field)
            for label, field in self.constants.items()
        }
        self.sliders = {
            label: self._slider(label, starts[label])
            for label in list(starts)[:_MOST_SLIDERS]
        }

    def _slider(self, label: str, start: float) -> widgets.FloatSlider:
        is_a_place = "threshold" in label or "location" in label
        reach = 4 * self.scale if is_a_place else 2
        reach = max(reach, int(abs(start)) + 1)
        # Far enough for Swish to become ReLU.
        highest = max(reach, 20) if label == "beta" else reach
        return slider(label, start, -reach, highest, step=0.01)

    @cached_property
    def limits(self) -> tuple[_Limits, _Limits]:
        """Of the value and the derivative. They fit the start, and then hold still."""
        x = np.linspace(*self.span, 181)
        values = response(self.module, x)
        slopes = response(self.module, x, derivative=True)
        return (
            _covering(values, -3 * self.scale, 6 * self.scale),
            _covering(slopes, -2.2, 3.2),
        )

    def follow_sliders(self) -> None:
        for label, control in self.sliders.items():
            if label in self.learned:
                self.learned[label].fill_(control.value)
            else:
                setattr(self.module, self.constants[label], control.value)

    def describe(self) -> str:
        if not self.sliders:
            return f"{self.name} has no parameters."
        if not self.learned:
            return f"{self.name} learns nothing: these are chosen before training."
        sentences = [f"{self.name} learns {len(self.learned)} of these numbers."]
        if len(self.learned) > len(self.sliders):
            sentences.append(f"The first {len(self.sliders)} have sliders.")
        if isinstance(self.module, APLU | SReLU):
            sentences.append(
                "A threshold or a location shows only once its slope has moved."
            )
        return " ".join(sentences)


def _learned_numbers(module: nn.Module) -> dict[str, Tensor]:
    """A view of each entry of each parameter, by its label."""
    entries = {}
    for field, parameter in module.named_parameters():
        label = field.replace("_", " ")
        if parameter.numel() == 1:
            entries[label] = parameter.detach()
            continue
        for number, entry in enumerate(parameter.detach().view(-1), start=1):
            entries[f"{label.removesuffix('s')} {number}"] = entry
    return entries


def _constants(module: nn.Module) -> dict[str, str]:
    """The constructor's real arguments that the layer keeps, by their labels."""
    return {
        field.replace("_", " "): field
        for field in inspect.signature(type(module)).parameters
        if field != "max_input" and isinstance(getattr(module, field, None), float)
    }


def _covering(values: np.ndarray, low: float, high: float) -> _Limits:
    finite = 1.05 * values[np.isfinite(values)]
    return float(finite.min(initial=low)), float(finite.max(initial=high))


def activation_explorer(name: str = "melu4", menu: bool = True) -> Explorer:
    """An activation's value and derivative beside ReLU's, with sliders for its numbers.

    The menu offers every other activation, among them those that you registered.
    For one that cannot be drawn, the caption says why.

    >>> activation_explorer("prelu").controls["prelu slope"].value = -1
    """
    # With no network there is nothing from which to measure a maxInput.
    name = canonical_name(name).replace("@auto", "@1")
    choice = activation_menu(name)
    if not menu:
        choice = widgets.Dropdown(options=[name], description="activation")
    activations, why_not = {}, {}
    for each in choice.options:
        try:
            activations[each] = _Adjustable(each)
        except ValueError as error:
            why_not[each] = str(error)
    if why_not and not menu:
        return nothing_to_show(why_not[name])
    sliders = {
        f"{each.name} {label}": control
        for each in activations.values()
        for label, control in each.sliders.items()
    }
    figure, axes = new_figure(1, 2)

    def draw(activation: str, **_: float) -> str:
        if activation in why_not:
            show_only(sliders, [])
            return why_not[activation]
        chosen = activations[activation]
        show_only(sliders, [f"{activation} {label}" for label in chosen.sliders])
        for ax, limits in zip(axes, chosen.limits, strict=True):
            ax.set_ylim(limits)
        chosen.follow_sliders()
        plot_activations({activation: chosen.module}, chosen.span, axes)
        return chosen.describe()

    panel = [row(list(sliders.values()))]
    if menu:
        panel.insert(0, choice)
    return Explorer(figure, {"activation": choice, **sliders}, draw, panel)
