"""Fits a layer that was written for (N, C, ...) and ReLU to a site with another layout or function."""

import copy

import torch
from torch import Tensor, nn

from .bases import rebased
from .modules import Channelwise, Piecewise


class Adapter(nn.Module):
    """Shows `layer` its channels on axis 1, and adds `base` minus ReLU to its result."""

    def __init__(self, layer: nn.Module, channels: int, axis: int, base: str) -> None:
        super().__init__()
        self.layer, self.channels, self.axis, self.base = layer, channels, axis, base

    def forward(self, x: Tensor) -> Tensor:
        y = (
            self.layer(x[None])[0]
            if x.ndim == 1
            else self.layer(x.movedim(self.axis, 1)).movedim(1, self.axis)
        )
        return rebased(y, x, self.base)


def adapted(layer: nn.Module, channels: int, axis: int, base: str) -> nn.Module:
    """`layer` with its parameters along `axis`. If it learns, and starts as ReLU, it now starts as `base`."""
    if isinstance(layer, Channelwise) and type(layer).forward is Channelwise.forward:
        layer.axis = axis
        if isinstance(layer, Piecewise) and layer.base == "relu":
            layer.base = base
        return layer
    if not layer.state_dict():
        return layer
    base = base if base != "relu" and _learns_from_relu(layer, channels) else "relu"
    return layer if (axis, base) == (1, "relu") else Adapter(layer, channels, axis, base)


def _learns_from_relu(layer: nn.Module, channels: int) -> bool:
    x = torch.linspace(-8, 8, 33).reshape(-1, 1, 1, 1).repeat(1, channels, 1, 1)
    with torch.no_grad():
        y = copy.deepcopy(layer).to("cpu", torch.float32).eval()(x.clone())
    return bool(list(layer.parameters())) and torch.allclose(y, x.relu(), atol=1e-6)
