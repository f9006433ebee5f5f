"""The piecewise linear activations as programs for the kernels.

SReLU, APLU and the bases are traced from their formulas, as a user's are. MeLU and GaLU
are written by hand, since k hats then cost log k steps. `p` lists the channel's
parameters and `m` is maxInput.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from torch import Tensor

from .. import formulas
from ..bases import base_function, rebased
from .steps import G, Operand, Plain, Program, Value, X, inputs, total, where
from .tracing import traced


def melu_value(x: Value, p: Sequence[Value], m: Value) -> Value:
    y = where(x > 0, 1, p[0]) * x
    for count, height in _levels(x, len(p), m):
        y = y + _select(x, _coefficients(p, count), m) * height
    return y


def melu_gradients(g: Value, x: Value, p: Sequence[Value], m: Value) -> Iterator[Value]:
    slopes: list[Operand] = [1]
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


def _coefficients(p: Sequence[Value], count: int) -> list[Operand]:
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


def _as_melu(p: Sequence[Value]) -> list[Operand]:
    """A wave is two neighbouring hats of the next level, with opposite signs."""
    return [p[0], 0, *(weight for c in p[1:] for weight in (c, 0 - c))]


def hinge_terms(g: Value, x: Value, p: Sequence[Value], m: Value) -> Iterator[Value]:
    """Borrows the gradients' sums to add up x, and max(x - b, 0) for each later b."""
    yield from (x, x)
    yield from (where(x < b, 0, x - b) for b in p[1:])


_PLAIN: dict[str, Plain] = {
    "melu": lambda x, p, n: formulas.melu(x, p[0], p[1:], *n),
    "galu": lambda x, p, n: formulas.galu(x, p[0], p[1:], *n),
    "srelu": lambda x, p, n: formulas.srelu(x, *p),
    "aplu": lambda x, p, n: formulas.aplu(x, p[: len(p) // 2], p[len(p) // 2 :]),
    "hinges": lambda x, p, n: x,
}
# The value, and the gradient of x followed by each parameter's term in its sum.
_BY_HAND: dict[str, tuple[Callable[..., Value], Callable[..., Iterator[Value]]]] = {
    "melu": (melu_value, melu_gradients),
    "galu": (galu_value, galu_gradients),
    "hinges": (lambda x, p, m: x, hinge_terms),
}


@cache
def program(family: str, parameters: int) -> Program:
    """`melu` is the paper's, and `melu on gelu` has GELU where that has ReLU."""
    name, _, base = family.partition(" on ")
    if base:
        return _rebased(program(name, parameters), base)
    if name not in _BY_HAND:
        return replace(traced(_PLAIN[name], parameters, 1), exact=False)
    value, gradients = _BY_HAND[name]
    p, (m,) = inputs("p", parameters), inputs("n", 1)
    grad_x, *terms = gradients(G, X, p, m)
    sums = [total(term) for term in terms]
    return Program(value(X, p, m), [grad_x, *sums], _PLAIN[name], 1, exact=False)


def _rebased(on_relu: Program, base: str) -> Program:
    if base == "relu":
        return on_relu
    alone = traced(lambda x, p, n: base_function(base)(x), 0, 0)
    grad_x, *sums = on_relu.gradients

    def plain(x: Tensor, p: Sequence[Tensor], n: Sequence[float]) -> Tensor:
        return rebased(on_relu.plain(x, p, n), x, base)

    return replace(
        on_relu,
        value=alone.value + (on_relu.value - where(X > 0, X, 0)),
        gradients=[alone.gradients[0] + (grad_x - where(X > 0, G, 0)), *sums],
        plain=plain,
    )
