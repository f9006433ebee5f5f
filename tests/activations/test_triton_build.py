"""The GPU kernels build for an H100, which takes no card."""

import os

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from melu_lib.activations.kernels import elementwise, gpu, steps, tracing  # noqa: E402

pytestmark = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") == "1", reason="the interpreter builds nothing"
)


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize(
    ("family", "parameters", "dtype", "channels_last", "index"),
    [
        ("melu", 8, "bf16", True, "int32"),
        ("galu on gelu", 2, "fp16", False, "int32"),
        ("srelu on hardswish", 4, "fp32", True, "int64"),
        ("aplu on silu", 6, "bf16", False, "int64"),
    ],
)
def test_the_piecewise_families_build(
    family, parameters, dtype, channels_last, index, backward
):
    build(
        elementwise.program(family, parameters), dtype, channels_last, index, backward
    )


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_a_formula_with_every_step_builds(backward):
    def formula(x, p, n):
        smooth = (x * p[0]).sin().erf() + x.tanh() ** p[1].exp() + (x / n[0]).sqrt()
        return torch.where((x > n[1]) | ~(x <= 0), smooth, x.floor() * x.abs())

    program = tracing.traced(formula, parameters=2, numbers=2)
    both = [steps.schedule(program, each, gpu._NOT_TRITONS) for each in (False, True)]
    used = {step.operation for each in both for step in each.before + each.each}
    assert used == {*gpu._OPERATIONS, "sum"}
    build(program, "bf16", True, "int32", backward)


def test_a_formula_with_no_parameters_builds():
    build(tracing.traced(lambda x, p, n: x.tanh(), 0, 0), "fp32", False, "int32", True)


def test_the_machine_code_keeps_subnormal_numbers_and_has_no_rough_exp():
    pytest.importorskip("triton", minversion="3.6")
    program = tracing.traced(lambda x, p, n: x.floor() + x.log() + x.exp(), 0, 0)
    code = build(program, "fp32", True, "int32", False)
    assert ".ftz" not in code and "ex2.approx" not in code


def build(program, dtype, channels_last, index, backward):
    """For an H100, and with no atomics."""
    constants = {
        "CHANNELS_LAST": channels_last,
        "INDEX": getattr(triton.language, index),
        "PIXELS": gpu._TILE // 64 if channels_last else gpu._TILE,
        "CHANNELS": 64 if channels_last else 1,
    }
    types = [
        *[f"*{dtype}"] * 3,
        "*fp32",
        "*fp32",
        *["fp32"] * program.numbers,
        *["i32"] * 4,
        *["constexpr"] * 4,
    ]
    kernel = gpu.kernel(program, backward)
    source = ASTSource(
        kernel, dict(zip(kernel.arg_names, types, strict=True)), constants
    )
    options = gpu.compiler_options(program)
    built = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
    assert built.asm["cubin"]
    assert "atomic_" not in built.asm["ttir"]
    return built.asm["ptx"]
