"""Fits a layer that was written for (N, C, ...) and ReLU to another site."""

import copy
from functools import partial

import torch
from torch import Tensor, nn

from .bases import rebased
from .modules import Based, Channelwise, Piecewise


def adapted(layer: nn.Module, channels: int, axis: int, base: str) -> nn.Module:
    """`layer` with its parameters along `axis`.

    If it learns, and would start as ReLU, it now starts as `base`.
    """
    if not list(layer.parameters()):
        return layer
    if base != "relu" and not _starts_as_relu(layer, channels):
        base = "relu"
    if isinstance(layer, Channelwise) and type(layer).forward is Channelwise.forward:
        layer.axis = axis
        if isinstance(layer, Based) and base != "relu":
            layer.base = base
    elif (axis, base) != (1, "relu"):
        # Hooks leave a user's layer its class and the keys of its state_dict.
        vars(layer)["site_axis"] = axis  # for those who draw it
        layer.register_forward_pre_hook(partial(_before, axis))
        layer.register_forward_hook(partial(_after, axis, base))
    return layer


def _before(axis: int, _layer: nn.Module, args: tuple[Tensor]) -> Tensor:
    return args[0].movedim(axis, 1) if args[0].ndim > 2 else args[0]


def _after(
    axis: int, base: str, _layer: nn.Module, args: tuple[Tensor], y: Tensor
) -> Tensor:
    y = rebased(y, args[0], base)
    return y.movedim(1, axis) if y.ndim > 2 else y


def _starts_as_relu(layer: nn.Module, channels: int) -> bool:
    if isinstance(layer, Piecewise):
        return layer.base == "relu"
    x = torch.linspace(-8, 8, 33).reshape(-1, 1, 1, 1).repeat(1, channels, 1, 1)
    with torch.no_grad():
        y = copy.deepcopy(layer).to("cpu", torch.float32).eval()(x.clone())
    return torch.allclose(y, x.relu(), atol=1e-6)
