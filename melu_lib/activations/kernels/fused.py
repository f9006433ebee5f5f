"""An activation as one operation that keeps only its input and its parameters.

`table` is (parameters, channels): the rows that a Program calls p0, p1 and so on.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from . import elementwise, paths
from .steps import Program

Numbers = tuple[float, ...]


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
        or forward_ad._current_level >= 0
    )


def is_watched() -> bool:
    """Whether a compiler or a tracer is following torch's operators."""
    return torch.compiler.is_compiling() or is_in_torch_dispatch_mode()


def has_kernel(x: Tensor) -> bool:
    return _kernels_for(x) is not None


def activate(
    x: Tensor, parameters: Sequence[Tensor], family: str, max_input: float = 1.0
) -> Tensor:
    """One of the families of `elementwise.py`."""
    table = table_of(parameters, x)
    if is_watched():
        return _value_op(x, table, family, max_input)
    program = elementwise.program(family, len(table))
    return _Activation.apply(x, table, program, (max_input,))


def run(
    program: Program, x: Tensor, parameters: Sequence[Tensor], numbers: Numbers
) -> Tensor:
    return _Activation.apply(x, table_of(parameters, x), program, numbers)


def table_of(parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    """Each parameter is one row or several, for all channels or shared among them."""
    channels = x.shape[1]
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    rows = []
    for parameter in parameters:
        if parameter.device != x.device:
            raise RuntimeError(
                f"The activation's parameters are on {parameter.device} "
                f"but its input is on {x.device}"
            )
        if parameter.shape[-1] not in (1, channels):  # the kernels trust this
            raise ValueError(
                f"The parameters are for {parameter.shape[-1]} channels "
                f"but the input has {channels}"
            )
        if parameter.ndim == 1 or parameter.shape[1] != channels:
            parameter = parameter.expand(1 if parameter.ndim == 1 else -1, channels)
        rows.append(parameter)
    if not rows:
        return x.new_empty(0, channels, dtype=dtype)
    table = rows[0] if len(rows) == 1 else torch.cat(rows)
    return table if table.dtype == dtype else table.to(dtype)


def rows_of(table: Tensor, x: Tensor) -> Sequence[Tensor]:
    return table.reshape(*table.shape, *[1] * (x.ndim - 2)).unbind()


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
    program = elementwise.program("hinges", len(table))
    return kernels.launch(program, (1.0,), table, x, x, x, 1, positions) / positions


def _value(x: Tensor, table: Tensor, program: Program, numbers: Numbers) -> Tensor:
    x, inner = _dense(x)
    y = torch.empty_like(x)
    if kernels := _kernels_for(x):
        kernels.launch(program, numbers, table.contiguous(), x, None, y, inner)
        return y
    return y.copy_(program.plain(x.to(table.dtype), rows_of(table, x), numbers))


def _gradients(
    g: Tensor, x: Tensor, table: Tensor, program: Program, numbers: Numbers
) -> tuple[Tensor, Tensor]:
    x, inner = _dense(x)
    kernels = _kernels_for(x)
    # With gradients on, a second derivative follows, which needs ordinary operations.
    if not kernels or torch.is_grad_enabled() or not _has_memory(g):
        return _plain_gradients(g, x, table, program, numbers)
    grad_x = torch.empty_like(x)
    if g.stride() != x.stride():
        # Safe to share: an element is read before its gradient is written.
        g = grad_x.copy_(g)
    return grad_x, kernels.launch(
        program, numbers, table.contiguous(), x, g, grad_x, inner
    )


def _has_memory(g: Tensor) -> bool:
    """A batch of gradients, as in a vectorised Jacobian, only wraps a tensor."""
    return torch._C._has_storage(g) and type(g) is Tensor


def _plain_gradients(
    g: Tensor, x: Tensor, table: Tensor, program: Program, numbers: Numbers
) -> tuple[Tensor, Tensor]:
    """Runs the formula again, for autograd."""
    is_second = torch.is_grad_enabled()
    with torch.enable_grad():
        x, table = (
            each.view_as(each) if each.requires_grad else each.detach().requires_grad_()
            for each in (x, table)
        )
        y = program.plain(x.to(table.dtype), rows_of(table, x), numbers).to(x.dtype)
    grad_x, grad_table = torch.autograd.grad(
        y, (x, table), g, create_graph=is_second, materialize_grads=True
    )
    return grad_x, grad_table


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


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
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
@torch.library.custom_op("melu_lib::value", mutates_args=())
def _value_op(x: Tensor, table: Tensor, family: str, max_input: float) -> Tensor:
    return _value(x, table, elementwise.program(family, len(table)), (max_input,))


@torch.library.custom_op("melu_lib::gradients", mutates_args=())
def _gradients_op(
    g: Tensor, x: Tensor, table: Tensor, family: str, max_input: float
) -> tuple[Tensor, Tensor]:
    program = elementwise.program(family, len(table))
    if has_kernel(x):
        return _gradients(g, x, table, program, (max_input,))
    # Inside an operator autograd is off, but torch.func brings its own.
    _, pull_back = torch.func.vjp(
        lambda x, table: program.plain(x, rows_of(table, x), (max_input,)),
        x.to(table.dtype),
        table,
    )[:2]
    grad_x, grad_table = pull_back(g.to(table.dtype))
    return torch.empty_like(_dense(x)[0]).copy_(grad_x), grad_table.contiguous()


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
