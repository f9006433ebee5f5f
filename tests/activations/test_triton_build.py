"""The GPU kernels build for an H100, which takes no card."""

import os

import pytest

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from melu_lib.activations.kernels import elementwise, gpu  # noqa: E402


@pytest.mark.skipif(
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
def test_builds_for_sm_90_without_atomics(
    family, parameters, dtype, channels_last, index, backward
):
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
        "fp32",
        *["i32"] * 4,
        *["constexpr"] * 4,
    ]
    kernel = gpu.kernel(elementwise.program(family, parameters), backward)
    source = ASTSource(
        kernel, dict(zip(kernel.arg_names, types, strict=True)), constants
    )
    built = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert built.asm["cubin"]
    assert "atomic_" not in built.asm["ttir"]
