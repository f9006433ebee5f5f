"""The language of the kernels: values of one element, and the steps that compute them.

Each device writes these operations in its own way, on 32-bit floats and conditions:
add, sub, mul, div, fma, neg, abs, copysign, floor, sqrt, exp, log, erf, sin, cos,
power_of_two, lt, le, eq, and, or, not, where, and sum, which adds up a channel.
"""

from collections.abc import Callable, Mapping, Sequence
from ctypes import c_float
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

Operand = Any  # a Value or a plain number
# A function of x, of a tensor for each row of parameters, and of a call's numbers.
Plain = Callable[[Tensor, Sequence[Tensor], Sequence[Any]], Tensor]


def _operator(operation: str, swapped: bool = False) -> Callable[..., "Value"]:
    if swapped:
        return lambda self, other: Value(operation, other, self)
    return lambda *operands: Value(operation, *operands)


class Value:
    """An operation on its operands or, with none, the name of an input."""

    def __init__(self, operation: str, *operands: Operand) -> None:
        self.operation, self.operands = operation, operands

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__, __invert__ = _operator("and"), _operator("or"), _operator("not")
    __neg__, __abs__ = _operator("neg"), _operator("abs")


where, equal, fma = _operator("where"), _operator("eq"), _operator("fma")
copysign, floor, sqrt = _operator("copysign"), _operator("floor"), _operator("sqrt")
exp, erf, sin, cos = (_operator(name) for name in ("exp", "erf", "sin", "cos"))
log = _operator("log")  # of what is not negative
power_of_two = _operator("power_of_two")  # 2^n, if the operand's last bits are n + 127
total = _operator("sum")

X, G = Value("x"), Value("g")  # the input, and the gradient of the result


def inputs(letter: str, count: int) -> list[Value]:
    """p0, p1... are a channel's parameters, and n0, n1... the numbers of a call."""
    return [Value(f"{letter}{j}") for j in range(count)]


@dataclass(frozen=True, eq=False)
class Program:
    """An activation, as values for the kernels and as a function of tensors."""

    value: Value
    gradients: Sequence[Operand]  # that of x, then that of each row of parameters
    plain: Plain
    numbers: int
    # A fused multiply-add rounds once where torch rounds twice, and so can move an
    # input across a kink. Gradients may always use one.
    exact: bool = True

    @property
    def parameters(self) -> int:
        return len(self.gradients) - 1


class Step(NamedTuple):
    result: str
    operation: str
    operands: tuple[str | float, ...]
    exact: bool


class Schedule(NamedTuple):
    before: list[Step]  # the same for all of a channel's elements
    each: list[Step]  # a `sum` among these adds its operand to its result
    after: list[Step]  # linear in the sums, so it may run on parts of them
    results: list[str | float]

    @property
    def sums(self) -> list[str]:
        return [step.result for step in self.each if step.operation == "sum"]


def schedule(
    program: Program, backward: bool, spelt_out: Mapping[str, Callable[..., Value]]
) -> Schedule:
    """The steps of one kernel, each needed and none twice.

    `spelt_out` has a function for each operation that the device lacks.
    """
    scheduler = _Scheduler(program.exact, spelt_out)
    wanted = program.gradients if backward else [program.value]
    results = [scheduler.name(value) for value in wanted]
    before, each, after = scheduler.stages
    return Schedule(before, each, after, results)


_BEFORE, _EACH, _AFTER = range(3)


class _Scheduler:
    def __init__(
        self, exact: bool, spelt_out: Mapping[str, Callable[..., Value]]
    ) -> None:
        self.exact, self.spelt_out = exact, spelt_out
        self.stages: list[list[Step]] = [[], [], []]
        self.stage_of: dict[str | float, int] = {"x": _EACH, "g": _EACH}
        self.scaled_by_g: set[str | float] = {"g"}
        self.names: dict[Value, str | float] = {}
        self.computed: dict[str, str] = {}

    def name(self, wanted: Operand) -> str | float:
        """Schedules what `wanted` needs. A chain can be too long for recursion."""
        if not isinstance(wanted, Value):
            return c_float(wanted).value
        pending = [wanted]
        while wanted not in self.names:
            value = pending[-1]
            needed = [v for v in value.operands if isinstance(v, Value)]
            if missing := [v for v in needed if v not in self.names]:
                pending += reversed(missing)
            elif pending.pop() not in self.names:
                self.names[value] = self._add(value)
        return self.names[wanted]

    def _add(self, value: Value) -> str | float:
        operation = value.operation
        if not value.operands:
            return operation
        if operation in self.spelt_out:
            return self.name(self.spelt_out[operation](*value.operands))
        operands = tuple(map(self.name, value.operands))
        key = f"{operation}{operands}"  # as text, in which -0.0 is not 0.0
        if key not in self.computed:
            result = self.computed[key] = f"v{len(self.computed)}"
            stage = max(self.stage_of.get(each, _BEFORE) for each in operands)
            self.stage_of[result] = _AFTER if operation == "sum" else stage
            if self.scaled_by_g.intersection(operands):
                self.scaled_by_g.add(result)
            exact = self.exact and result not in self.scaled_by_g
            step = Step(result, operation, operands, exact)
            self.stages[_EACH if operation == "sum" else stage].append(step)
        return self.computed[key]
