"""What the fused kernels compute for one element, written once for every device.

Each family has a `value` and its `gradients`, arranged for few operations rather than
for reading beside the paper (`formulas.py` is for that). `p` lists the channel's
parameters and `m` is maxInput. On tensors these functions are the fallback. Traced by
`trace`, they become the body of the CPU and GPU kernels.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import erf, exp, fx, where

Value = Any  # a tensor, a traced stand-in for one, or a plain number


def melu_value(x: Value, p: Sequence[Value], m: Value) -> Value:
    y = where(x > 0, 1, p[0]) * x
    for count, height in _levels(x, len(p), m):
        y = y + _select(x, _coefficients(p, count), m) * height
    return y


def melu_gradients(g: Value, x: Value, p: Sequence[Value], m: Value) -> Iterator[Value]:
    slopes: list[Value] = [1]
    # Each level of hats splits every piece into a rising and a falling half.
    while len(slopes) < len(p):
        pieces = zip(slopes, _coefficients(p, len(slopes)), strict=True)
        slopes = [half for slope, c in pieces for half in (slope + c, slope - c)]
    yield g * where(x > 0, where(x > 4 * m, 1, _select(x, slopes, m)), p[0])
    yield g * where(x > 0, 0, x)
    for count, height in _levels(x, len(p), m):
        weighted = g * height
        for i in range(min(count, len(p) - count)):
            term = weighted if i == 0 else where(x > 4 * i / count * m, weighted, 0)
            if i < count - 1:
                term = where(x <= 4 * (i + 1) / count * m, term, 0)
            yield term


def _levels(x: Value, k: int, m: Value) -> Iterator[tuple[int, Value]]:
    """For each level of hats, their number and the height of the one above x.

    Folding a level at half its height gives the next, so k hats cost log k steps and
    nothing cancels.
    """
    height = _minimum(x, 4 * m - x)
    height = where(height > 0, height, 0)
    count = 1
    while count < k:
        yield count, height
        height = _minimum(height, 2 / count * m - height)
        count *= 2


def _coefficients(p: Sequence[Value], count: int) -> list[Value]:
    """Those of the level that has `count` hats. The last may be partly filled."""
    return [p[j] if j < len(p) else 0 for j in range(count, 2 * count)]


def _select(x: Value, options: Sequence[Value], m: Value) -> Value:
    """The option for the piece in which x lies, of equal pieces of [0, 4 m]."""
    chosen = options[0]
    for i in range(1, len(options)):
        chosen = where(x > 4 * i / len(options) * m, options[i], chosen)
    return chosen


def _minimum(a: Value, b: Value) -> Value:
    return where(b > a, a, b)


def galu_value(x: Value, p: Sequence[Value], m: Value) -> Value:
    return melu_value(x, _as_melu(p), m)


def galu_gradients(g: Value, x: Value, p: Sequence[Value], m: Value) -> Iterator[Value]:
    terms = melu_gradients(g, x, _as_melu(p), m)
    grad_x, grad_slope, _ = next(terms), next(terms), next(terms)
    yield from (grad_x, grad_slope)
    for up, down in zip(terms, terms, strict=True):
        yield up - down


def _as_melu(p: Sequence[Value]) -> list[Value]:
    """A wave is two neighbouring hats of the next level, with opposite signs."""
    return [p[0], 0, *(weight for c in p[1:] for weight in (c, 0 - c))]


def srelu_value(x: Value, p: Sequence[Value], m: Value) -> Value:
    t_l, a_l, t_r, a_r = p
    offset = where(x > t_l, where(x > t_r, (1 - a_r) * t_r, 0), (1 - a_l) * t_l)
    return where(x > t_l, where(x > t_r, a_r, 1), a_l) * x + offset


def srelu_gradients(
    g: Value, x: Value, p: Sequence[Value], m: Value
) -> Iterator[Value]:
    t_l, a_l, t_r, a_r = p
    yield g * where(x > t_l, where(x > t_r, a_r, 1), a_l)
    yield where(x > t_l, 0, g * (1 - a_l))
    yield where(x > t_l, 0, g * (x - t_l))
    yield where(x > t_l, where(x > t_r, g * (1 - a_r), 0), 0)
    yield where(x > t_l, where(x > t_r, g * (x - t_r), 0), 0)


def aplu_value(x: Value, p: Sequence[Value], m: Value) -> Value:
    y = where(x <= 0, 0, x)
    for a, b in _hinges(p):
        y = y + a * where(x > b, 0, b - x)
    return y


def aplu_gradients(g: Value, x: Value, p: Sequence[Value], m: Value) -> Iterator[Value]:
    grad_x = where(x <= 0, 0, g)
    for a, b in _hinges(p):
        grad_x = grad_x - where(x > b, 0, g * a)
    yield grad_x
    yield from (where(x > b, 0, g * (b - x)) for _, b in _hinges(p))
    yield from (where(x > b, 0, g * a) for a, b in _hinges(p))


def _hinges(p: Sequence[Value]) -> Iterator[tuple[Value, Value]]:
    return zip(p[: len(p) // 2], p[len(p) // 2 :], strict=True)


def hinge_terms(g: Value, x: Value, p: Sequence[Value], m: Value) -> Iterator[Value]:
    """Borrows the gradients' sums to add up x, and max(x - b, 0) for each later b."""
    yield from (x, x)
    yield from (where(x < b, 0, x - b) for b in p[1:])


class Family(NamedTuple):
    value: Callable[..., Value]
    # That of x, then each parameter's term in the sum over elements.
    gradients: Callable[..., Iterator[Value]]


_FAMILIES = {
    "melu": Family(melu_value, melu_gradients),
    "galu": Family(galu_value, galu_gradients),
    "srelu": Family(srelu_value, srelu_gradients),
    "aplu": Family(aplu_value, aplu_gradients),
    "hinges": Family(lambda x, p, m: x, hinge_terms),
}


def _gate(x: Value, base: str) -> tuple[Value, Value]:
    """A smooth base is x times a gate. This is the gate, and its slope."""
    if base == "gelu":
        z = 0.7071067811865476 * x
        return 0.5 + 0.5 * erf(z), 0.3989422804014327 * exp(0 - z * z)
    if base == "hardswish":
        rising = where(x > -3, x * (1 / 6) + 0.5, 0)
        return where(x < 3, rising, 1), where(x > -3, where(x < 3, x * 0 + 1 / 6, 0), 0)
    if base == "mish":
        # tanh(log(1 + e)) is n / (n + 2), and is 1 long before e overflows.
        e = exp(where(x < 20, x, 20))
        n = e * (e + 2)
        inverse = 1 / (n + 2)
        return n * inverse, 4 * e * inverse * (e + 1) * inverse
    if base == "gelu-tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u)
        linear, cubic = 1.5957691216057308, 0.07135481627260025
        z, slope = x * (linear + cubic * x * x), linear + 3 * cubic * x * x
    else:
        slope = 1.702 if base == "gelu-quick" else 1
        z = slope * x
    sigmoid = 1 / (1 + exp(0 - z))
    return sigmoid, sigmoid * (1 - sigmoid) * slope


def _base(g: Value, x: Value, base: str) -> tuple[Value, Value]:
    """The value of a function in `bases.py`, and g times its slope."""
    if base == "relu6":
        return where(x > 0, where(x < 6, x, 6), 0), where(x > 0, where(x < 6, g, 0), 0)
    if base.startswith("leaky_relu"):
        leak = float(base.partition("-")[2] or 0.01)
        return where(x > 0, x, leak * x), where(x > 0, g, leak * g)
    gate, slope = _gate(x, base)
    return x * gate, g * (gate + x * slope)


def _rebased_value(
    plain: Family, base: str, x: Value, p: Sequence[Value], m: Value
) -> Value:
    return _base(x, x, base)[0] + (plain.value(x, p, m) - where(x > 0, x, 0))


def _rebased_gradients(
    plain: Family, base: str, g: Value, x: Value, *settings: Any
) -> Iterator[Value]:
    terms = plain.gradients(g, x, *settings)
    yield _base(g, x, base)[1] + (next(terms) - where(x > 0, g, 0))
    yield from terms


def functions(family: str) -> Family:
    """`melu` is the paper's, and `melu on gelu` has GELU where that has ReLU."""
    name, _, base = family.partition(" on ")
    plain = _FAMILIES[name]
    if base in ("", "relu"):
        return plain
    return Family(
        partial(_rebased_value, plain, base), partial(_rebased_gradients, plain, base)
    )


class Step(NamedTuple):
    result: str
    operation: str  # add, sub, mul, truediv, exp, erf, gt, lt, le or where
    operands: tuple[str | float, ...]


def trace(family: str, parameters: int, backward: bool) -> tuple[list[Step], list[str]]:
    """The value or gradients as steps over g, x, m, p0, p1..., and their results."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    names = ["g", "x", "m", *(f"p{j}" for j in range(parameters))]
    g, x, m, *p = (fx.Proxy(graph.placeholder(name), tracer) for name in names)
    value, gradients = functions(family)
    results = list(gradients(g, x, p, m)) if backward else [value(x, p, m)]
    steps = []
    for node in graph.nodes:
        if node.op == "call_function":
            operands = tuple(map(_operand, node.args))
            steps.append(Step(node.name, node.target.__name__, operands))
    return steps, [result.node.name for result in results]


def _operand(argument: Any) -> str | float:
    return argument.name if isinstance(argument, fx.Node) else float(argument)
