"""Fused formulas against autograd: each operation alone, then random expressions.

MELU_THOROUGH=1 tries more expressions, and every operation in Triton's interpreter.
"""

import copy
import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from support import expected, results
from torch.testing import assert_close

from melu_lib.activations.factories import Formula
from melu_lib.activations.kernels import cpu_codegen

# NumPy warns of overflow and NaN in Triton's interpreter.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
THOROUGH = os.environ.get("MELU_THOROUGH") == "1"
EVERY = 5 if INTERPRETING and not THOROUGH else 1
KINKS = [0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 20]
EXTREMES = [1e-40, 1e-30, 1e-9, 1e-4, 30, 70, 88, 95, 120, 9e3, 1e7, 1e15, 3e30]
SIZES = torch.tensor([*KINKS, *EXTREMES, math.inf, math.nan])
POINTS = torch.cat([SIZES, -SIZES, torch.linspace(-9.1, 9.2, 208)])

OF_X = """
    x.abs(); x.sign() * x; x.floor() * x; x.ceil() * x; x.trunc() * x; x.round() * x
    x.frac(); 1 / x; x.sqrt(); x.rsqrt(); x**2; x**3; x**-2; x**5; x**1.5; x**-0.3; 2**x
    x.exp(); x.exp2(); x.expm1(); x.log(); x.log2(); x.log10(); x.log1p()
    x.sin(); x.cos(); x.tan(); x.asin(); x.acos(); x.atan(); x.sinh(); x.cosh()
    x.tanh(); x.asinh(); x.atanh(); x.erf(); x.erfc(); x.sigmoid(); x.relu()
    x.clamp(-1, 2); x.clamp(min=0.5); x.clip(max=1); x.masked_fill(x > 1, 0.25)
    torch.where((x >= 1) & ~(x == 3) | (x < -2), x, 0); (x != 2).to(x.dtype) * x
    (x > 0) * (x <= 2) * x; (x > 1).long() * x
    torch.max(x, torch.tensor(0.5)); torch.zeros_like(x).min(x)
    F.leaky_relu(x, 0.3); F.elu(x, 0.5); F.selu(x); F.celu(x, 2); F.elu(2 * x, 1, True)
    F.gelu(x); F.gelu(x, approximate='tanh'); F.silu(x); F.mish(x); F.softplus(x)
    F.softplus(x, 2, 5); F.softplus(x, 1, 100); F.logsigmoid(x); F.softsign(x)
    F.hardtanh(x); F.relu6(x); F.hardsigmoid(x); F.hardswish(x); F.hardshrink(x)
    F.softplus(x).tanh()
    F.softshrink(x); F.threshold(x, 1, -2); (x + 1).mul_(x).add(x, alpha=2)
"""
OF_X_AND_A = """
    x / a; a - x; x**a; torch.maximum(x, a); torch.minimum(a, x); x.clamp(-a, a)
    torch.logaddexp(x, a); torch.lerp(x, a, 0.75); x.addcmul(x, a); x.addcdiv(x, a)
"""


def listed(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


def layer_of(expression, channels, arguments="a=1.0"):
    formula = eval(f"lambda x, {arguments}: {expression}", {"torch": torch, "F": F})
    return Formula(formula, channels)


def fused(layer, x, g, device):
    there = copy.deepcopy(layer).to(device), x.clone().to(device), g.to(device)
    got = results(*there, materialize_grads=True)  # Not every formula uses `a`.
    assert "_Activation" in got[0].grad_fn.name(), layer.why_unfused()
    return [each.cpu() for each in got]


def plain(layer, x, g, dtype=torch.float32):
    # oneDNN's GELU has its own idea of infinity.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return expected(layer, x.clone(), g, dtype, materialize_grads=True)


def on(*backends):
    chosen = [b for b in backends if (b == "interpreter") == INTERPRETING]
    if torch.cuda.is_available() and not INTERPRETING:
        chosen.append("cuda")
    return pytest.mark.parametrize("device", chosen, indirect=True)


@on("llvm", "interpreter")
@pytest.mark.parametrize("expression", listed(OF_X + OF_X_AND_A)[::EVERY])
def test_each_operation_keeps_kinks_nan_and_infinity(device, expression, monkeypatch):
    monkeypatch.setattr(cpu_codegen, "_abreast", lambda _: 1)  # quicker to compile
    others = [-2, 0, 0.5, 1, 3, math.inf, math.nan, -0.3]
    others = torch.tensor(others if expression in listed(OF_X_AND_A) else [1.0])
    # Each pair of x and a has a channel of its own, so that no gradient is a sum.
    x, a = torch.cartesian_prod(POINTS, others).T.contiguous()
    layer = layer_of(expression, len(x))
    layer.a.data = a
    inputs = x[None], torch.full_like(x[None], -0.75)
    want = plain(layer, *inputs)
    assert_close(
        fused(layer, *inputs, device), want, rtol=4e-6, atol=1e-6, equal_nan=True
    )


@on("llvm", "portable")
@pytest.mark.parametrize(
    "name", listed("exp; expm1; log; log1p; sin; cos; atan; sinh; tanh; asinh; erf")
)
def test_functions_are_exact_to_a_few_last_places_at_every_size(device, name, request):
    sizes = torch.cat([torch.logspace(-37, 38, 8000), torch.linspace(0, 12, 8000)])
    x = torch.cat([sizes, -sizes]).reshape(-1, 16)
    layer = layer_of(f"x.{name}()", 16).to(device)
    want = getattr(x.double(), name)().float()
    # Without fused multiply-adds, exp loses a little as x grows.
    rtol = 5e-7 if "llvm" in request.node.name else 1e-5
    atol = 2e-7 if name in ("sin", "cos") else 1e-38
    with torch.no_grad():
        got = layer(x.to(device)).cpu()
    assert layer.why_unfused() is None
    assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


@on("llvm", "interpreter")
def test_arithmetic_rounds_as_torchs_does_and_so_finds_the_same_kinks(device):
    layer = layer_of("(a * x - b).relu() + (x / a).floor() * x", 64, "a=1.0, b=1.0")
    x = torch.randn(1, 64)
    layer.a.data = torch.randn(64)
    layer.b.data = layer.a.data * x[0]
    x = torch.cat([x, 3 * layer.a.data[None]])
    got, want = fused(layer, x, x, device), plain(layer, x, x)
    assert torch.equal(got[0], want[0])
    assert_close(got, want)


UNARY = """
    torch.tanh({}); torch.sigmoid({}); torch.sin({}); torch.cos({}); torch.erf({})
    torch.atan({}); torch.exp(-({}) ** 2); torch.log1p(abs({})); (1 + ({}) ** 2).sqrt()
    F.softplus({}); F.gelu({}); F.silu({}); F.mish({}); F.elu({}); F.hardswish({})
    torch.relu({}); ({}).clamp(-1, 2); abs({}); -({}); (1 - {}); (0.3 * {})
"""
BINARY = """
    ({} + {}); ({} - {}); ({} * {}); ({} / (1 + abs({}))); torch.maximum({}, {})
    torch.where(x > a, {}, {}); (1.5 + torch.sin({})) ** torch.tanh({})
"""


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["x", "x", "a", "c[0]", "c[1]"])
    form = rng.choice(listed(rng.choice([UNARY, BINARY])))
    return form.format(*(random_expression(rng, depth - 1) for _ in range(2)))


@on("llvm", "interpreter")
@pytest.mark.parametrize("seed", range(0, 150 if THOROUGH else 10, EVERY))
def test_random_expressions(device, seed):
    rng = random.Random(seed)
    expression = f"x * {random_expression(rng, 2)} + {random_expression(rng, 4)}"
    layer = layer_of(expression, 11, "a=1.0, c=(1.0, 1.0)")
    for parameter in layer.parameters():
        parameter.data.normal_()
    x, g = 2 * torch.randn(2, 3, 11, 5, 7)
    if seed % 2:
        x = x.contiguous(memory_format=torch.channels_last)
    exact = plain(layer, x, g, torch.float64)
    for got, torchs, want in zip(
        fused(layer, x, g, device), plain(layer, x, g), exact, strict=True
    ):
        allowed = 4 * (torchs - want).abs().max() + 3e-6 * (1 + want.abs().max())
        assert (got - want).abs().max() <= allowed, expression
