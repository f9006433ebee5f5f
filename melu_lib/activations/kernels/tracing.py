"""Turns a function of tensors into a Program, by watching it and autograd at work."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .operations import OPERATIONS, Unfusable, is_true
from .steps import G, Operand, Plain, Program, Value, X, inputs, where

_CONDITIONS = ("lt", "le", "eq", "and", "or", "not")
_ROWS, _CHANNELS = 2, 3
_one_at_a_time = Lock()  # torch has one flag for the modes of all threads


def traced(plain: Plain, parameters: int, numbers: int) -> Program:
    """`plain` must be elementwise, and do the same at each call."""
    # A new thread is free of the caller's no_grad, autocast and checkpointing.
    with _one_at_a_time, ThreadPoolExecutor(1) as thread:
        value, *gradients = thread.submit(_watch, plain, parameters, numbers).result()
    return Program(value, gradients, plain, numbers)


def _watch(plain: Plain, parameters: int, numbers: int) -> list[Operand]:
    watcher = _Watcher()
    x, g = (watcher.tensor_for(value, _ROWS, _CHANNELS) for value in (X, G))
    rows = [watcher.tensor_for(p, _CHANNELS) for p in inputs("p", parameters)]
    given = [watcher.tensor_for(n) for n in inputs("n", numbers)]
    learned = [tensor.requires_grad_() for tensor in (x, *rows)]
    with torch.autograd.set_detect_anomaly(False), watcher:
        x, *rows = (tensor.clone() for tensor in learned)  # A leaf refuses too early.
        watcher.arguments = {tensor.data_ptr() for tensor in (x, *rows, *given)}
        y = plain(x, rows, given)
        if y.shape != x.shape or not y.requires_grad:
            raise Unfusable("its result has no gradient, or not the shape of x")
        gradients = torch.autograd.grad((y * g).sum(), learned, allow_unused=True)
    return [0 if each is None else watcher.value(each) for each in (y, *gradients)]


class _Watcher(TorchDispatchMode):
    """Knows what each tensor holds. It goes by memory, which views have in common."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[int, Value] = {}
        self.arguments: set[int] = set()
        self.kept: list[Tensor] = []  # so that no memory is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import it, which takes seconds.

    def tensor_for(self, value: Value, *shape: int) -> Tensor:
        tensor = torch.ones(shape, dtype=torch.float32)
        self.remember(tensor, value)
        return tensor

    def remember(self, tensor: Tensor, value: Operand) -> None:
        if not isinstance(value, Value):
            value = Value("mul", value, 1)
        if tensor.dtype == torch.bool and value.operation not in _CONDITIONS:
            value = is_true(value)
        if value.operation in _CONDITIONS:
            value = where(value, 1, 0)
        self.values[tensor.data_ptr()] = value
        self.kept.append(tensor)

    def value(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        if argument.data_ptr() not in self.values:  # a number that torch has wrapped
            self.remember(argument, argument.item())
        return self.values[argument.data_ptr()]

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name.endswith("_") and args[0].data_ptr() in self.arguments:
            raise Unfusable("it changes one of its arguments in place")
        if name == "_local_scalar_dense":
            raise Unfusable("it gives a tensor where an operation takes a number")
        if (name := name.removesuffix("_")) not in OPERATIONS:
            raise Unfusable(f"it uses {name.strip('_')}")
        value = OPERATIONS[name](*map(self.value, args), **kwargs)
        result = func(*args, **kwargs)
        first, *others = result if isinstance(result, tuple) else [result]
        is_a_mask = (
            name == "_to_copy" and args[0].dtype == torch.bool
        )  # 0 and 1 fit any
        if first.dtype not in (torch.float32, torch.bool) and not is_a_mask:
            raise Unfusable(f"it computes in {first.dtype}")
        self.remember(first, value)
        for other in others:  # such as logsigmoid's buffer, which no step reads
            self.remember(other, 0)
        return result
