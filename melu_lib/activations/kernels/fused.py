"""The piecewise linear activations as one operation that keeps only its input.

`table` is (parameters, channels): the rows that `elementwise.py` calls `p`.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from . import paths
from .elementwise import functions


def applies_to(x: Tensor) -> bool:
    """False on request, and for tools that need the plain formula's operations."""
    if (
        paths.reference_forced()
        or torch.compiler.is_exporting()
        or x.device.type not in paths.KERNELS
    ):
        return False
    return torch.compiler.is_compiling() or not (
        type(x) not in (Tensor, torch.nn.Parameter)
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def activate(
    x: Tensor, parameters: Sequence[Tensor], family: str, max_input: float = 1.0
) -> Tensor:
    widest = max(parameter.shape[-1] for parameter in parameters)
    rows = [
        p.expand(*p.shape[:-1], widest) if p.shape[-1] == 1 else p for p in parameters
    ]
    table = torch.vstack(rows).to(
        torch.float64 if x.dtype == torch.float64 else torch.float32
    )
    if table.device != x.device:
        raise RuntimeError(
            f"The activation's parameters are on {table.device} "
            f"but its input is on {x.device}"
        )
    if table.shape[1] == 1:  # shared by all channels
        table = table.expand(-1, x.shape[1])
    if table.shape[1] != x.shape[1]:  # the kernels trust this
        raise ValueError(
            f"The parameters are for {table.shape[1]} channels "
            f"but the input has {x.shape[1]}"
        )
    if torch.compiler.is_compiling() or is_in_torch_dispatch_mode():
        return _value_op(x, table, family, max_input)
    return _Activation.apply(x, table, family, max_input)


def hinge_means(x: Tensor, knots: Tensor) -> Tensor:
    """The means over each image of x, and of max(x - knot, 0) for each knot.

    `x` is (images, positions, channels) and `knots` is (knots, channels). The result
    is (images, 1 + knots, channels).
    """
    if torch.compiler.is_exporting():
        # Four knots at a time: the exporter's time goes by the operation.
        hinges = [
            (x[:, None] - knots[i : i + 4, None]).relu().mean(2)
            for i in range(0, len(knots), 4)
        ]
        return torch.cat([x.mean(1, keepdim=True), *hinges], 1)
    plain = (
        x.requires_grad
        or torch.compiler.is_compiling()
        or x.device.type != "cpu"
        or not applies_to(x)
    )
    if plain or not (kernels := _kernels_for(x)):
        return torch.stack(
            [x.mean(1), *((x - knot).relu().mean(1) for knot in knots.unbind())], 1
        )
    if knots.shape[1] != x.shape[2]:  # the kernel trusts this
        raise ValueError(
            f"The knots are for {knots.shape[1]} channels "
            f"but the input has {x.shape[2]}"
        )
    x, table = x.contiguous(), torch.cat([knots[:1], knots]).float()
    # The kernel must store something. It stores x, so over x that needs no memory.
    positions = x.shape[1]
    return kernels.launch("hinges", 1.0, table, x, x, x, 1, positions) / positions


def _value(x: Tensor, table: Tensor, family: str, max_input: float) -> Tensor:
    x, inner = _dense(x)
    y = torch.empty_like(x)
    if kernels := _kernels_for(x):
        kernels.launch(family, max_input, table.contiguous(), x, None, y, inner)
        return y
    return y.copy_(
        functions(family).value(x.to(table.dtype), _rows(table, x), max_input)
    )


def _gradients(
    g: Tensor, x: Tensor, table: Tensor, family: str, max_input: float
) -> tuple[Tensor, Tensor]:
    x, inner = _dense(x)
    grad_x = torch.empty_like(x)
    # With gradients on, a second derivative follows, which needs ordinary operations.
    if not torch.is_grad_enabled() and (kernels := _kernels_for(x)):
        if g.stride() != x.stride():
            # Safe to share: an element is read before its gradient is written.
            g = grad_x.copy_(g)
        return grad_x, kernels.launch(
            family, max_input, table.contiguous(), x, g, grad_x, inner
        )
    terms = functions(family).gradients(
        g.to(table.dtype), x.to(table.dtype), _rows(table, x), max_input
    )
    return grad_x.copy_(next(terms)), torch.stack(
        [term.sum([0, *range(2, x.ndim)]) for term in terms]
    )


def _kernels_for(x: Tensor) -> ModuleType | None:
    kernels = paths.kernels(x.device)
    return kernels if kernels and x.dtype in kernels.DTYPES and x.numel() else None


def _dense(x: Tensor) -> tuple[Tensor, int]:
    """x without gaps, copied only if need be, and the distance between its channels."""
    if (
        x.ndim == 4
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.shape[1] > 1
    ):
        return x, 1
    if not x.is_contiguous() and x.movedim(1, -1).is_contiguous():
        return x, 1
    return x.contiguous(), x.shape[2:].numel()


def _rows(table: Tensor, x: Tensor) -> Sequence[Tensor]:
    return table.reshape(*table.shape, *[1] * (x.ndim - 2)).unbind()


def _save(
    ctx: Any, inputs: tuple[Tensor, Tensor, str, float], output: Tensor | None = None
) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]


class _Activation(torch.autograd.Function):
    """The eager route, which costs far less per call than a registered operator."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save(ctx, inputs)
        return _value(*inputs)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(g, *ctx.saved_tensors, *ctx.settings), None, None


# Tracers cannot follow a call into machine code, so they see two opaque operators.
_value_op = torch.library.custom_op("melu_lib::value", _value, mutates_args=())
_gradients_op = torch.library.custom_op(
    "melu_lib::gradients", _gradients, mutates_args=()
)
_value_op.register_fake(lambda x, *_: torch.empty_like(_dense(x)[0]))
_gradients_op.register_fake(
    lambda g, x, table, *_: (
        torch.empty_like(_dense(x)[0]),
        table.new_empty(table.shape),
    )
)
_value_op.register_autograd(
    lambda ctx, g: (*_gradients_op(g, *ctx.saved_tensors, *ctx.settings), None, None),
    setup_context=_save,
)
