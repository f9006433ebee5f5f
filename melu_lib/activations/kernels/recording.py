"""Runs a formula as a fused kernel, without ever trusting it to stay the same.

The formula's Python runs at every call, on stand-ins that note what is done to them
and compute nothing. The notes choose the kernel. So a branch, an annealed global or a
random number is followed as it would be on real tensors.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from . import fused
from .operations import OPERATIONS, Unfusable
from .steps import Program
from .tracing import traced

# A function of x and of its parameters: a tensor for each, or a tuple of them.
Function = Callable[..., Tensor]

_MOST_CALLS = 1000  # The time to compile grows with each.
_MOST_KERNELS = 6  # for one layer, beyond which compiling costs more than it saves

# A number that is given to one of these reaches the kernel at each call, and so may
# change for nothing. Any other, such as an exponent, is compiled in.
_OPERATORS = "add radd sub rsub mul rmul truediv rtruediv lt le gt ge"
_TAKE_ANY_NUMBER = {*_OPERATORS.split(), "div", "rdiv", "where"}
# What Python calls the operations that torch spells with those of OPERATIONS.
_OTHER_NAMES = """
    absolute and arccos arcsin arcsinh arctan arctanh bool clip contiguous divide
    expand_as float greater iadd idiv imul int invert ipow isub itruediv less
    log_sigmoid long max min multiply negative new_tensor or positive relu6 rpow selu
    softsign special_erf special_erfc special_expit special_expm1 special_log1p
    special_ndtr square subtract tanhshrink to true_divide type type_as
"""
_ELEMENTWISE = {*OPERATIONS, *_TAKE_ANY_NUMBER, *_OTHER_NAMES.split()}
_ELEMENTWISE -= {"sum", "view", "expand"}
_PLAIN_SETTINGS = bool | str | torch.dtype | None
_NO_DATA = torch.empty((), dtype=torch.float32, device="meta")


class Fuser:
    """Runs one layer's formula: fused until something is in the way, then plainly."""

    def __init__(self) -> None:
        self.obstacle: str | None = None
        self._kernels: set[int] = set()

    def __call__(
        self, function: Function, x: Tensor, parameters: Sequence[Tensor]
    ) -> Tensor | None:
        """The result, or None if the caller is to run `function` on real tensors."""
        # A compiler fuses the plain formula by itself.
        if fused.is_watched() or self.obstacle or not fused.applies_to(x):
            return None
        if not fused.has_kernel(x) or any(p.dtype == torch.float64 for p in parameters):
            return None
        # A formula that is given up halfway runs again, and must draw the same numbers.
        rewind = (lambda: None) if self._kernels else _rewinder(x.device)
        recording = _Recording(x)
        try:
            recording.run(function, parameters)
            program = self._program(recording)
        except (_Stop, Unfusable) as stop:
            self.obstacle = str(stop)
        except Exception as error:  # A real mistake comes up again on real tensors.
            said = str(error).partition("\n")[0]
            self.obstacle = f"tracing it raised {type(error).__name__}: {said}"
        result = recording.fill_those_kept(parameters)
        if result is not None and not self.obstacle:
            self.obstacle = "it keeps a tensor for later"
            return result.to(x.dtype)
        if self.obstacle:
            rewind()
            return None
        return fused.run(program, x, parameters, tuple(recording.numbers))

    def _program(self, recording: "_Recording") -> Program:
        calls = tuple(recording.calls)
        self._kernels.add(hash(calls))
        if len(self._kernels) > _MOST_KERNELS:
            raise Unfusable("its operations, or a setting of one, keep changing")
        return _program(calls, recording.rows, len(recording.numbers))


def _rewinder(device: torch.device) -> Callable[[], None]:
    on_cpu = torch.get_rng_state()
    on_card = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def rewind() -> None:
        torch.set_rng_state(on_cpu)
        if on_card is not None:
            torch.cuda.set_rng_state(on_card, device)

    return rewind


class _Stop(BaseException):
    """Ends a recording. No `except Exception` in a formula can catch it."""


# An argument is noted as one of these kinds, and an index or the argument itself.
_TENSOR, _NUMBER, _SETTING, _DEVICE = range(4)
_Noted = tuple[int, Any]
_Call = tuple[Callable[..., Any], tuple[_Noted, ...], tuple[tuple[str, _Noted], ...]]


@lru_cache(maxsize=1024)
def _program(calls: tuple[_Call, ...], rows: int, numbers: int) -> Program:
    return traced(lambda *given: _replay(calls, *given)[-1], rows, numbers)


def _replay(
    calls: Sequence[_Call], x: Tensor, rows: Sequence[Tensor], numbers: Sequence[Any]
) -> list[Tensor]:
    """The tensor that each stand-in stood for."""
    tensors = [x, *rows]
    numbers = [torch.as_tensor(n, dtype=x.dtype, device=x.device) for n in numbers]

    def real(kind: int, noted: Any) -> Any:
        if kind in (_SETTING, _DEVICE):
            return noted if kind == _SETTING else x.device
        return (tensors if kind == _TENSOR else numbers)[noted]

    for function, arguments, named in calls:
        keywords = {key: real(*noted) for key, noted in named}
        tensors.append(function(*(real(*noted) for noted in arguments), **keywords))
    return tensors


class _Recording:
    def __init__(self, x: Tensor) -> None:
        self.x, self.rows = x, 0
        self.calls: list[_Call] = []
        self.numbers: dict[float, int] = {}  # Equal ones are one, as are their results.
        self.stand_ins: list[weakref.ref[_StandIn]] = []
        self.grad_enabled = torch.is_grad_enabled()

    def run(self, function: Function, parameters: Sequence[Tensor]) -> None:
        x = self.stand_in()
        learned = [
            self.stand_in()
            if p.ndim == 1
            else tuple(self.stand_in() for _ in range(len(p)))
            for p in parameters
        ]
        self.rows = len(self.stand_ins) - 1
        self.note(Tensor.float, False, (function(x, *learned),), {})

    def stand_in(self) -> "_StandIn":
        stand_in = Tensor._make_subclass(_StandIn, _NO_DATA)
        stand_in.noted, stand_in.recording = (_TENSOR, len(self.stand_ins)), self
        self.stand_ins.append(weakref.ref(stand_in))
        return stand_in

    def note(
        self,
        function: Callable[..., Any],
        any_number: bool,
        arguments: Sequence[Any],
        named: dict[str, Any],
    ) -> "_StandIn":
        if torch.is_grad_enabled() != self.grad_enabled:
            raise _Stop("it uses no_grad, or an autograd.Function")
        if len(self.calls) > _MOST_CALLS:
            raise _Stop(f"it has more than {_MOST_CALLS} operations")
        noted = tuple([self.noted(each, any_number) for each in arguments])
        keywords = tuple([(k, self.noted(v, False)) for k, v in named.items()])
        self.calls.append((function, noted, keywords))
        return self.stand_in()

    def noted(self, argument: Any, any_number: bool) -> _Noted:
        if type(argument) is _StandIn and argument.recording is self:
            return argument.noted
        if any_number and type(argument) in (float, int):
            return self.number(argument)
        if isinstance(argument, Tensor):
            return self.number(self.only_number_of(argument))
        if isinstance(argument, _PLAIN_SETTINGS):
            return _SETTING, argument
        if isinstance(argument, Real):
            return self.number(argument) if any_number else (_SETTING, argument)
        if isinstance(argument, torch.device) and argument == self.x.device:
            return _DEVICE, None
        raise _Stop(f"it gives an operation a {type(argument).__name__}")

    def number(self, number: Any) -> _Noted:
        return _NUMBER, self.numbers.setdefault(float(number), len(self.numbers))

    def only_number_of(self, tensor: Tensor) -> float:
        is_a_number = tensor.numel() == 1 and tensor.ndim <= self.x.ndim
        is_float = tensor.dtype == torch.float32 or tensor.ndim == 0
        if not (is_a_number and is_float and tensor.is_cpu) or tensor.requires_grad:
            raise _Stop("it uses a tensor that is not one of its arguments")
        return tensor.item()

    def fill_those_kept(self, parameters: Sequence[Tensor]) -> Tensor | None:
        """If stand-ins outlive the formula, makes them real and gives its result."""
        kept = [each for ref in self.stand_ins if (each := ref()) is not None]
        self.stand_ins.clear()
        if not kept:
            return None
        x = self.x.float()
        rows = fused.rows_of(fused.table_of(parameters, x), x)
        tensors = _replay(self.calls, x.clone(), rows, list(self.numbers))
        for stand_in in kept:
            torch.utils.swap_tensors(stand_in, tensors[stand_in.noted[1]].clone())
        return tensors[-1]


class _StandIn(Tensor):
    """A Tensor, so that a formula which asks takes the branch that it always takes."""

    noted: _Noted
    recording: _Recording

    @classmethod
    def __torch_function__(
        cls,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = func.__name__
        if name == "__get__":  # an attribute, such as x.data
            name = func.__self__.__name__
        if (name := name.strip("_")) not in _ELEMENTWISE:
            raise _Stop(f"it uses {name}")
        kwargs = kwargs or {}
        for each in (*args, *kwargs.values()):
            if type(each) is cls:
                return each.recording.note(func, name in _TAKE_ANY_NUMBER, args, kwargs)
        raise _Stop(f"it gives {name} a list")

    def _read(self) -> Any:
        raise _Stop("it reads a tensor's value in Python")

    __bool__ = __float__ = __int__ = __index__ = item = _read

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        self.recording.note(_require_float, False, (self,), {})
        return torch.float32

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.recording.x.device

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        if self.noted[1]:
            raise _Stop("it asks for the shape of another tensor than x")
        return self.recording.x.shape

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


def _require_float(tensor: Tensor) -> Tensor:
    if tensor.dtype != torch.float32:
        raise Unfusable("it asks for the dtype of a condition")
    return tensor


def _shortcut(function: Callable[..., Any]) -> Callable[..., _StandIn]:
    return lambda self, other: self.recording.note(function, True, (self, other), {})


# Twice as fast as the way through __torch_function__.
for _name in _OPERATORS.split():
    setattr(_StandIn, f"__{_name}__", _shortcut(getattr(Tensor, f"__{_name}__")))
