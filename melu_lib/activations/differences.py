"""Compares a layer's gradients with finite differences."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .trying import gradients_of, learnable, output_of, repeatably

# The long step suits a layer that computes in float32, the short one a sharp bend.
_STEPS = (1e-3, 1e-6)
_INPUTS_TRIED, _PARAMETERS_TRIED = 100, 20


class Disagreement(NamedTuple):
    """Where the gradient of `name` is not the slope of the layer's values."""

    name: str
    value: float
    is_flat: bool  # The values have no slope there, as between a quantiser's steps.


def disagreements(layer: nn.Module, x: Tensor) -> Iterator[Disagreement]:
    """Those of the input first. The layer is left in float64, with moved parameters."""
    x = x.double().requires_grad_()
    layer.double()
    with torch.no_grad():  # At a start of zero, a wrong term would not show.
        for parameter in learnable(layer).values():
            scale = torch.where(parameter == 0, 1, parameter)
            parameter.add_(scale * (0.05 + 0.1 * torch.rand_like(parameter)))
    mixture = torch.randn_like(x)
    starts = {name: buffer.clone() for name, buffer in layer.named_buffers()}

    def terms() -> Tensor:
        # A layer may draw random numbers, or keep running statistics.
        for name, start in starts.items():
            layer.get_buffer(name).data = start.clone()
        with repeatably():
            return output_of(layer, x) * mixture

    if not torch.equal(terms().nan_to_num(), terms().nan_to_num()):
        raise ValueError("It gives other values each time.")
    tensors: dict[str, Tensor] = {"x": x, **learnable(layer)}
    gradients = gradients_of(terms().sum(), list(tensors.values()))
    for (name, tensor), gradient in zip(tensors.items(), gradients, strict=True):
        tried = _INPUTS_TRIED if tensor is x else _PARAMETERS_TRIED
        for flat_index in torch.randperm(tensor.numel())[:tried]:
            index = torch.unravel_index(flat_index, tensor.shape)
            slopes = _other_slopes(terms, tensor, index, gradient[index].item())
            if slopes:
                yield Disagreement(name, tensor[index].item(), not any(slopes))


@torch.no_grad()
def _other_slopes(
    terms: Callable[[], Tensor],
    tensor: Tensor,
    index: tuple[Tensor, ...],
    gradient: float,
) -> list[float]:
    """The slopes on both sides, unless the gradient lies between them, as at a kink."""
    here, start = terms(), tensor[index].item()

    def slope(step: float) -> float:
        step *= max(1, abs(start))
        tensor[index] = start + step
        there = terms()
        tensor[index] = start
        # Term by term, or one huge value would drown the change in the others.
        return (there - here).sum().item() / step

    for step in _STEPS:
        low, high = sorted([slope(-step), slope(step)])
        slack = 2e-3 * (1 + max(abs(low), abs(high)))
        if not (gradient < low - slack or gradient > high + slack):  # NaN is neither.
            return []
    return [low, high]
