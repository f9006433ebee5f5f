"""PyTorch's elementwise operators in the kernels' steps, by their names in ATen.

Each takes the operator's arguments, and agrees with it at kinks too. Autograd writes
most gradients in these same operators, and the rest as those that end in `_backward`.
A truth value is 0 or 1 here, and a condition is accepted as a result.
"""

import operator
from collections.abc import Callable
from math import inf, log, pi, sqrt
from typing import Any

from . import elementary as el
from . import steps
from .elementary import at_least, at_most, clip, sigmoid
from .steps import Operand, Value, copysign, equal, erf, exp, floor, where


class Unfusable(Exception):
    """Its text finishes the sentence "The formula is not fused, because"."""


def is_true(value: Value) -> Value:
    match value.operation, value.operands:
        case "where", (condition, 1, 0):
            return condition
    return ~equal(value, 0)


def _scaled(value: Operand, factor: Operand) -> Operand:
    return value if factor == 1 else value * factor


def _add(a: Value, b: Operand, alpha: float = 1) -> Value:
    return a + b if alpha == 1 else steps.fma(b, alpha, a)


def _sub(a: Operand, b: Operand, alpha: float = 1) -> Value:
    return a - b if alpha == 1 else steps.fma(b, -alpha, a)


def _div(a: Value, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise Unfusable("it divides with a rounding_mode")
    return a / b


def _trunc(x: Value) -> Value:
    return copysign(floor(abs(x)), x)


def _round(x: Value, decimals: int = 0) -> Value:
    if decimals:
        raise Unfusable("it rounds to decimals")
    return el.nearest(x)


def _sign(x: Value) -> Value:
    return where(abs(x) > 0, copysign(1, x), 0)


def _maximum(a: Value, b: Operand) -> Value:
    return where(equal(b, b), at_least(a, b), b)


def _minimum(a: Value, b: Operand) -> Value:
    return where(equal(b, b), at_most(a, b), b)


def _clamp(x: Value, low: Operand = None, high: Operand = None) -> Value:
    x = x if low is None else _maximum(x, low)
    return x if high is None else _minimum(x, high)


def _lerp(a: Value, b: Value, weight: Operand) -> Value:
    is_near_a = Value("abs", weight) < 0.5
    share = where(is_near_a, weight, weight - 1)
    return steps.fma(share, b - a, where(is_near_a, a, b))


def _logaddexp(a: Value, b: Value) -> Value:
    both_infinite = equal(a, b) & equal(abs(a), inf)
    return where(both_infinite, a, el.plus_softplus_tail(_maximum(a, b), a - b))


def _elu(x: Value, alpha: float = 1, scale: float = 1, inner: float = 1) -> Value:
    below = _scaled(el.expm1(_scaled(x, inner)), alpha * scale)
    return where(x > 0, _scaled(x, scale), below)


def _elu_backward(
    g: Value, alpha: float, scale: float, inner: float, is_result: bool, x: Value
) -> Value:
    slope = x + alpha * scale if is_result else exp(_scaled(x, inner)) * (alpha * scale)
    return where(x > 0, g * scale, g * inner * slope)


_GELU_LINEAR, _GELU_CUBIC = sqrt(2 / pi), 0.044715


def _gelu_tanh(x: Value) -> Value:
    return el.tanh(_GELU_LINEAR * steps.fma(_GELU_CUBIC * x, x * x, x))


def _gelu(x: Value, approximate: str = "none") -> Value:
    wave = erf(x * sqrt(0.5)) if approximate == "none" else _gelu_tanh(x)
    return 0.5 * x * (1 + wave)


def _gelu_backward(g: Value, x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        z = x * sqrt(0.5)
        wave, density = erf(z), exp(-(z * z)) * sqrt(0.5 / pi)
    else:
        wave = _gelu_tanh(x)
        inner = steps.fma(1.5 * _GELU_CUBIC * _GELU_LINEAR, x * x, _GELU_LINEAR / 2)
        density = steps.fma(-wave, wave, 1) * inner
    return g * steps.fma(x, density, steps.fma(0.5, wave, 0.5))


def _mish_gate(x: Value) -> Value:
    """tanh(softplus(x)), which is a fraction in e^x = u / v."""
    u, v = where(x > 0, 1, exp(-abs(x))), where(x > 0, exp(-abs(x)), 1)
    n = u * steps.fma(v, 2, u)
    return n / steps.fma(v + v, v, n)


def _mish_backward(g: Value, x: Value) -> Value:
    gate = _mish_gate(x)
    return g * steps.fma(x * _logistic(x), steps.fma(-gate, gate, 1), gate)


class _Softplus(Value):
    """Remembers its input, since Mish is usually written out."""

    of: Value


def _tanh(x: Value) -> Value:
    return _mish_gate(x.of) if isinstance(x, _Softplus) else el.tanh(x)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    if (beta, threshold) == (1, 20):  # Beyond 20 the tail is too small to show.
        soft = el.plus_softplus_tail(at_least(x, 0), x)
        soft = _Softplus(soft.operation, *soft.operands)
        soft.of = x
        return soft
    z = x * beta
    if threshold < 88:
        return where(z > threshold, x, el.plus_softplus_tail(at_least(z, 0), z) / beta)
    return where(z > threshold, x, el.log1p(exp(z)) / beta)  # overflows, as torch does


def _softplus_backward(g: Value, x: Value, beta: float, threshold: float) -> Value:
    if (beta, threshold) == (1, 20):
        return g * _logistic(x)
    z = x * beta
    slope = _logistic(z) if threshold < 88 else exp(z) / (exp(z) + 1)
    return where(z > threshold, g, g * slope)


def _logistic(x: Value) -> Value:
    """The sigmoid, from the exponential that softplus has already."""
    small = exp(-abs(x))
    return where(x > 0, 1, small) / (1 + small)


def _same(x: Value, *_: Any, **__: Any) -> Value:
    return x


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": _sub,
    "rsub": lambda a, b, alpha=1: _sub(b, a, alpha),
    "mul": operator.mul,
    "div": _div,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a, value) / b,
    "lerp": _lerp,
    "abs": abs,
    "sign": _sign,
    "sgn": _sign,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": _trunc,
    "frac": lambda x: x - _trunc(x),
    "round": _round,
}
_CHOICES: dict[str, Callable[..., Any]] = {
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": equal,
    "ne": lambda a, b: ~equal(a, b),
    "isnan": lambda x: ~equal(x, x),
    "logical_and": lambda a, b: is_true(a) & is_true(b),
    "logical_or": lambda a, b: is_true(a) | is_true(b),
    "logical_not": lambda a: ~is_true(a),
    "where": lambda condition, a, b: where(is_true(condition), a, b),
    "masked_fill": lambda x, mask, fill: where(is_true(mask), fill, x),
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
}
_CHOICES |= {f"bitwise_{n}": _CHOICES[f"logical_{n}"] for n in ("and", "or", "not")}
_ELEMENTARY: dict[str, Callable[..., Any]] = {
    "sqrt": steps.sqrt,
    "rsqrt": lambda x: 1 / steps.sqrt(x),
    "pow": lambda x, y: el.power(x if isinstance(x, Value) else Value("add", x, 0), y),
    "exp": exp,
    "exp2": lambda x: exp(x * el.LN2),
    "expm1": el.expm1,
    "log": el.any_log,
    "log2": lambda x: el.any_log(x) / el.LN2,
    "log10": lambda x: el.any_log(x) / log(10),
    "log1p": el.log1p,
    "logaddexp": _logaddexp,
    "sin": steps.sin,
    "cos": steps.cos,
    "tan": lambda x: steps.sin(x) / steps.cos(x),
    "asin": lambda x: el.atan(x / steps.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * el.atan(steps.sqrt((1 - x) / (1 + x))),
    "atan": el.atan,
    "sinh": lambda x: el.tanh(x) * el.cosh(x),
    "cosh": el.cosh,
    "tanh": _tanh,
    "tanh_backward": lambda g, y: g * steps.fma(-y, y, 1),
    "asinh": el.asinh,
    "atanh": el.atanh,
    "erf": erf,
    "erfc": el.erfc,
}
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "relu": lambda x: at_least(x, 0),
    "threshold": lambda x, edge, fill: where(x <= edge, fill, x),
    "threshold_backward": lambda g, x, edge: where(x <= edge, 0, g),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda g, x, slope, _: where(x > 0, g, g * slope),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "elu_backward": _elu_backward,
    "gelu": _gelu,
    "gelu_backward": _gelu_backward,
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "silu": lambda x: x / (1 + exp(-x)),
    "silu_backward": lambda g, x: g * sigmoid(x) * steps.fma(x, 1 - sigmoid(x), 1),
    "mish": lambda x: x * _mish_gate(x),
    "mish_backward": _mish_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "log_sigmoid_forward": lambda x: -el.plus_softplus_tail(at_least(-x, 0), x),
    "log_sigmoid_backward": lambda g, x, _: g * _logistic(-x),
    "hardtanh": lambda x, low=-1, high=1: clip(x, low, high),
    "hardtanh_backward": lambda g, x, low, high: where((x > low) & (x < high), g, 0),
    "hardsigmoid": lambda x: clip(x + 3, 0, 6) / 6,
    "hardsigmoid_backward": lambda g, x: where(abs(x) < 3, g * (1 / 6), 0),
    "hardswish": lambda x: x * clip(x + 3, 0, 6) * (1 / 6),
    "hardswish_backward": lambda g, x: where(
        x <= -3, 0, where(x >= 3, g, g * (x * (1 / 3) + 0.5))
    ),
    "hardshrink": lambda x, edge=0.5: where(abs(x) <= edge, 0, x),
    "hardshrink_backward": lambda g, x, edge: where(abs(x) > edge, g, 0),
    "softshrink": lambda x, edge=0.5: x - clip(x, -edge, edge),
    "softshrink_backward": lambda g, x, edge: where(abs(x) > edge, g, 0),
}
_TENSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("clone", "_to_copy", "alias", "detach", "view", "expand"), _same),
    **dict.fromkeys(("zeros_like", "empty_like", "zeros", "zero"), lambda *_, **__: 0),
    "_efficientzerotensor": lambda *_, **__: 0,
    "ones_like": lambda *_, **__: 1,
    "full_like": lambda _, fill, **__: fill,
    "fill": lambda _, fill: fill,
    "scalar_tensor": _same,
    "lift_fresh": _same,
    # How autograd gathers the gradient of a parameter from its channel's elements.
    "sum": lambda x, *_, **__: steps.total(x),
}
OPERATIONS = _ARITHMETIC | _CHOICES | _ELEMENTARY | _ACTIVATIONS | _TENSORS
