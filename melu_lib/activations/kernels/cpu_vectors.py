"""Writes the kernels' steps as LLVM's operations on vectors."""

from collections.abc import Callable, Sequence
from math import pi
from typing import Any

from llvmlite import ir

from .steps import Step

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_INTRINSICS = {
    "fma": "fmuladd",
    "abs": "fabs",
    **{name: name for name in ("copysign", "floor", "sqrt")},
}
_ROOT_OF_HALF = 0x3F3504F3  # the bits of that float
_LARGEST_ANGLE = 8192.0  # that `elementary.py` reduces exactly
# 1 / (2 pi) in parts of 29 bits, so that a float times each is exact as a double.
_TURNS_IN_A_RADIAN = (
    0.15915494225919247,
    8.327028684640414e-10,
    5.69002511952534e-19,
    6.317065083361892e-27,
    5.595982707708916e-36,
    6.551007945072098e-45,
)


class Vectors:
    # These allow fused multiply-adds and masked adds, and keep NaN and infinity.
    LOOSE = ("contract", "nsz")

    def __init__(self, function: ir.Function, lanes: int) -> None:
        self.module, self.lanes = function.module, lanes
        self.b = b = ir.IRBuilder(function.append_basic_block())
        self.zero = self.constant(F32, 0.0)
        self.others: dict[str, Callable[..., ir.Value]] = {
            "neg": b.fneg,
            "and": b.and_,
            "or": b.or_,
            "not": b.not_,
            "where": b.select,
            "power_of_two": self.power_of_two,
            "exponent": self.exponent,
            "mantissa": self.mantissa,
            "negated_if_odd": self.negated_if_odd,
            "small_angle": self.small_angle,
        }

    def perform(self, step: Step, vectors: Sequence[dict[str, ir.Value]]) -> None:
        """Adds the step's result to what is known of each vector."""
        for values in vectors:
            operands = [self.operand(each, values) for each in step.operands]
            values[step.result] = self.operation(step, operands)

    def operation(self, step: Step, operands: list[ir.Value]) -> ir.Value:
        name = step.operation
        if name in _ARITHMETIC:
            flags = () if step.exact else self.LOOSE
            return getattr(self.b, _ARITHMETIC[name])(*operands, flags=flags)
        if name in _COMPARISONS:
            return self.b.fcmp_ordered(_COMPARISONS[name], *operands)
        if name in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[name], *operands)
        return self.others[name](*operands)

    def operand(self, name: str | float, values: dict[str, ir.Value]) -> ir.Value:
        return values[name] if isinstance(name, str) else self.constant(F32, name)

    def power_of_two(self, x: ir.Value) -> ir.Value:
        return self.floats(self.b.shl(self.bits(x), self.constant(I32, 23)))

    def exponent(self, x: ir.Value) -> ir.Value:
        """The n for which x / 2^n lies between the square roots of 1/2 and of 2."""
        shifted = self.b.sub(self.bits(x), self.constant(I32, _ROOT_OF_HALF))
        return self.b.sitofp(self.b.ashr(shifted, self.constant(I32, 23)), x.type)

    def mantissa(self, x: ir.Value) -> ir.Value:
        """That x / 2^n."""
        b, root = self.b, self.constant(I32, _ROOT_OF_HALF)
        fraction = b.and_(b.sub(self.bits(x), root), self.constant(I32, 2**23 - 1))
        return self.floats(b.add(fraction, root))

    def negated_if_odd(self, x: ir.Value, last_bit: ir.Value) -> ir.Value:
        sign = self.b.shl(self.bits(last_bit), self.constant(I32, 31))
        return self.floats(self.b.xor(self.bits(x), sign))

    def small_angle(self, x: ir.Value) -> ir.Value:
        """x less whole turns, if it is large. That is rare, and so has a branch."""
        b, before = self.b, self.b.block
        size = self.intrinsic("fabs", x)
        is_large = b.fcmp_ordered(">", size, self.constant(F32, _LARGEST_ANGLE))
        lanes = b.bitcast(is_large, ir.IntType(self.lanes))
        with b.if_then(b.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
            wide, turns = b.fpext(x, self.vector(F64)), self.constant(F64, 0.0)
            for part in _TURNS_IN_A_RADIAN:
                more = self.fraction(b.fmul(wide, self.constant(F64, part)))
                turns = b.fadd(turns, more)
            angle = b.fmul(self.fraction(turns), self.constant(F64, 2 * pi))
            reduced, rare = b.select(is_large, b.fptrunc(angle, x.type), x), b.block
        result = b.phi(x.type)
        result.add_incoming(x, before)
        result.add_incoming(reduced, rare)
        return result

    def fraction(self, x: ir.Value) -> ir.Value:
        return self.b.fsub(x, self.intrinsic("rint", x))

    def across(self, x: ir.Value) -> ir.Value:
        """The sum of the lanes, in each of them."""
        name = f"llvm.vector.reduce.fadd.v{self.lanes}f32"
        return self.splat(self.call(name, F32, F32(0.0), x, fastmath=["reassoc"]))

    def bits(self, x: ir.Value) -> ir.Value:
        return self.b.bitcast(x, self.vector(I32))

    def floats(self, bits: ir.Value) -> ir.Value:
        return self.b.bitcast(bits, self.vector(F32))

    def intrinsic(self, name: str, *operands: ir.Value) -> ir.Value:
        kind = operands[0].type
        full_name = f"llvm.{name}.v{self.lanes}{kind.element.intrinsic_name}"
        return self.call(full_name, kind, *operands)

    def call(
        self, name: str, returns: ir.Type, *operands: ir.Value, **options: Any
    ) -> ir.Value:
        if name not in self.module.globals:
            ir.Function(
                self.module,
                ir.FunctionType(returns, [operand.type for operand in operands]),
                name,
            )
        return self.b.call(self.module.globals[name], operands, **options)

    def vector(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.lanes)

    def constant(self, element: ir.Type, value: float) -> ir.Constant:
        return ir.Constant(self.vector(element), [value] * self.lanes)

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.b.insert_element(
            ir.Constant(self.vector(scalar.type), None), scalar, I32(0)
        )
        return self.b.shuffle_vector(first, first, self.constant(I32, 0))
