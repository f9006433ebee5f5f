"""Elementary functions in the kernels' steps, each to a few units in the last place.

Every coefficient is from a minimax fit on the range that is left after reduction.
NaN, infinity, overflow and subnormal numbers come out as they do in torch.
"""

from collections.abc import Sequence
from math import inf, nan, pi
from math import log as ln

from .steps import (
    Operand,
    Value,
    copysign,
    equal,
    exp,
    floor,
    fma,
    log,
    power_of_two,
    sqrt,
    where,
)

LN2 = ln(2)
# Beside this a float has no bits for a fraction, so adding it rounds to a whole number.
_ROUNDER = 1.5 * 2**23
# Those of e^r from r^2 on, for |r| up to ln(2) / 2.
_EXP_TERMS = (0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.001388251)


def at_least(x: Operand, low: Operand) -> Value:
    """Keeps a NaN in x. A processor has one instruction for exactly this."""
    return where(x < low, low, x)


def at_most(x: Operand, high: Operand) -> Value:
    return where(x > high, high, x)


def clip(x: Operand, low: Operand, high: Operand) -> Value:
    return at_most(at_least(x, low), high)


def nearest(x: Value) -> Value:
    """The nearest whole number, and of two the even one."""
    return where(abs(x) < 2**23, copysign(abs(x) + 2**23 - 2**23, x), x)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result: Operand = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _reduced(x: Value, unit: float, bias: int = 0) -> tuple[Value, Value]:
    """2^(n + bias) and r, where x is n units and a rest r of half a unit at most."""
    shift = _ROUNDER + 127 + bias
    shifted = fma(x, 1 / unit, shift)
    return power_of_two(shifted), fma(shifted - shift, -unit, x)


def expm1(x: Value) -> Value:
    half, r = _reduced(clip(x, -20, 89), LN2, bias=-1)
    return 2 * fma(half, fma(r * r, _polynomial(r, _EXP_TERMS), r), half - 0.5)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    """By the addition theorem, since tanh(n ln(2) / 2) is (2^n - 1) / (2^n + 1)."""
    power, r = _reduced(clip(x, -10, 10), LN2 / 2)
    near = fma(r * (r * r), _polynomial(r * r, [-0.3333127, 0.13110399]), r)
    return fma(power + 1, near, power - 1) / fma(power - 1, near, power + 1)


def cosh(x: Value) -> Value:
    root = exp(0.5 * abs(x))  # exp(x) would overflow before cosh(x) does
    return 0.5 * root * root + 0.5 / (root * root)


def any_log(x: Value) -> Value:
    return where(x < 0, nan, log(abs(x)))


def log1p(x: Value) -> Value:
    lost = x - ((1 + x) - 1)
    return any_log(1 + x) + where(abs(lost) > 0, lost / (1 + x), 0)


def plus_softplus_tail(start: Operand, x: Value) -> Value:
    """start + log(1 + exp(-|x|)). As 2 atanh(s), that needs no reduction."""
    small = exp(-abs(x))
    s = small / (2 + small)
    terms = [2, 0.6666641, 0.400217, 0.27999142, 0.2802446]
    return fma(s, _polynomial(s * s, terms), start)


def asinh(x: Value) -> Value:
    is_huge = abs(x) > 1e9  # where x^2 + 1 is x^2, and later overflows
    more = where(is_huge, 0, x * x / (1 + sqrt(fma(x, x, 1))))
    return copysign(log1p(abs(x) + more) + where(is_huge, LN2, 0), x)


def atanh(x: Value) -> Value:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


def atan(x: Value) -> Value:
    r = where(abs(x) > 1, 1 / abs(x), abs(x))
    terms = [-0.33333153, 0.19993773, -0.14211056, 0.106660046, -0.07552215]
    terms += [0.043211862, -0.016367929, 0.0029206926]
    angle = fma(r * (r * r), _polynomial(r * r, terms), r)
    return copysign(where(abs(x) > 1, pi / 2 - angle, angle), x)


def erfc(x: Value) -> Value:
    t = 2 / (2 + abs(x))
    terms = [-1.265228, 0.99364835, 0.43403503, -0.21405895, 0.79694986]
    terms += [-1.6966215, 1.3965751, -0.5154342, 0.070134096]
    tail = t * exp(fma(-x, x, _polynomial(t, terms)))
    return where(x < 0, 2 - tail, where(equal(x, 0), 1, tail))


def power(x: Value, y: Operand) -> Value:
    if not isinstance(y, Value):
        if abs(y) == 0.5:
            return sqrt(x) if y > 0 else 1 / sqrt(x)
        if abs(y) <= 16 and y == int(y):
            return _whole_power(x, int(y))
        y = Value("add", y, 0)
    is_one = equal(y, 0) | equal(abs(x), 1)
    size = where(is_one, 1, exp(y * log(abs(x))))
    is_whole = equal(floor(y), y)
    is_odd = is_whole & ~equal(floor(y / 2), y / 2)
    signed = copysign(size, where(is_odd, x, 1))
    return where((x < where(is_whole, -inf, 0)) & (x > -inf), nan, signed)


def _whole_power(x: Value, n: int) -> Operand:
    if n < 0:
        return 1 / _whole_power(x, -n)
    if n < 2:
        return x if n else 1.0
    half = _whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


# A card has these built in, though exp only roughly. On a CPU, LLVM would call libm
# once for each lane.


def _exp(x: Value) -> Value:
    """2^n e^r, where 2^n is split so that the product overflows or underflows."""
    if _is_never_positive(x):
        power, r = _reduced(at_least(x, -110), LN2, bias=64)
        return power * _polynomial(r, [c * 2**-64 for c in (1, 1, *_EXP_TERMS)])
    root, r = _reduced(clip(x, -110, 89), 2 * LN2)
    terms = [0.50000036, 0.16666614, 0.04166126, 0.008336109, 0.0014104677]
    return _polynomial(r, [1, 1, *terms, 0.00019611344]) * root * root


def _is_never_positive(x: Value) -> bool:
    """-|u| and -u^2, of which bells and tails are made."""
    if x.operation != "neg":
        return False
    size = x.operands[0]
    is_square = size.operation == "mul" and size.operands[0] is size.operands[1]
    return is_square or size.operation == "abs"


def _log(x: Value) -> Value:
    """n ln(2) + log(m), with m between the square roots of 1/2 and of 2."""
    is_subnormal = x < 2**-126
    normal = where(is_subnormal, x * 2**23, x)
    n = Value("exponent", normal) - where(is_subnormal, 23, 0)
    m = Value("mantissa", normal)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2, 0.66666776, 0.39977527, 0.29872152])
    return where(x < inf, where(x > 0, fma(n, LN2, series), -inf), x)


def _erf(x: Value) -> Value:
    square = at_most(x * x, 16)  # Beyond this the ratio passes 1.
    above = [1.1283791, 0.19040714, 0.052748818, 0.0037656475, 0.0002848837]
    below = [1, 0.5020767, 0.1141094, 0.014969277, 0.0011625434, 3.8091748e-05]
    ratio = (
        x * _polynomial(square, [*above, 2.0500856e-06]) / _polynomial(square, below)
    )
    return clip(ratio, -1, 1)


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns pi / 2), from the sine of a rest within pi / 2 of zero."""
    x = Value("small_angle", x)
    shifted = (
        fma(x, 1 / pi, 0.5) + _ROUNDER if quarter_turns else fma(x, 1 / pi, _ROUNDER)
    )
    n = shifted - _ROUNDER - 0.5 if quarter_turns else shifted - _ROUNDER
    # pi in parts, of which the first two are so short that their products are exact.
    for part in (3.140625, 0.0009679794311523438, -3.2584135910545403e-07):
        x = fma(n, -part, x)
    terms = [-0.1666666, 0.008333063, -0.00019809346, 2.605182e-06]
    sine = fma(x * (x * x), _polynomial(x * x, terms), x)
    return Value("negated_if_odd", clip(sine, -1, 1), shifted)


SPELT_OUT = {
    "exp": _exp,
    "log": _log,
    "erf": _erf,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
}
