"""Every implementation against the formulas in float64, with random parameters."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import expected, results
from torch.testing import assert_close

from melu_lib.activations import APLU, MeLU, PReLU, make_activation, reference_path
from melu_lib.activations.bases import Fixed
from melu_lib.activations.kernels import cpu

FAMILIES = ["melu8@255", "galu4", "srelu", "aplu"]
NAMES = [
    *FAMILIES,
    "prelu",
    "melu4",
    "melu6@0.75",
    "melu8",
    "galu3@255",
    "srelu@255",
    "aplu@255",
]
LAYOUTS = pytest.mark.parametrize(
    "channels_last", [False, True], ids=["contiguous", "channels_last"]
)
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"


def randomised(name, channels, device):
    layer = make_activation(name, channels) if isinstance(name, str) else name
    with torch.no_grad():
        for key, parameter in layer.named_parameters():
            parameter.normal_(
                std=1 if "slope" in key or key == "coefficients" else layer.max_input
            )
    return layer.to(device)


def spread(layer, shape, channels_last=False, dtype=torch.float32):
    x = (1 + 2 * torch.randn(shape)) * getattr(layer, "max_input", 1)
    x = x.to(next(layer.parameters()).device, dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


def assert_near(got, want):
    """Up to one rounding to the result's dtype, and the error of float32."""
    size = want.nan_to_num(0, 0, 0).abs().max().item() if want.numel() else 0
    assert_close(
        got.double(),
        want,
        rtol=torch.finfo(got.dtype).eps,
        atol=5e-6 * size,
        equal_nan=True,
    )


def compare(layer, x, g=None):
    g = torch.randn_like(x) if g is None else g
    got = results(layer, x, g)
    assert got[0].dtype == x.dtype
    for pair in zip(got, expected(layer, x, g), strict=True):
        assert_near(*pair)
    return got


@LAYOUTS
@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients(device, name, channels_last):
    layer = randomised(name, 19, device)
    x = spread(layer, (2, 19, 5, 7), channels_last)
    y, grad_x, *_ = compare(layer, x)
    assert y.stride() == grad_x.stride() == x.stride()


@LAYOUTS
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str
)
def test_other_dtypes(device, dtype, channels_last):
    layer = randomised("melu8", 19, device)
    compare(layer, spread(layer, (2, 19, 5, 7), channels_last, dtype))


@LAYOUTS
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        (7, 3),
        (3, 70, 1, 1),
        (3, 1, 17),
        (2, 16, 4, 4),
        (2, 3, 3, 2, 5),
        (0, 3, 2),
        (2, 3, 0),
    ],
    ids=str,
)
def test_odd_and_empty_shapes(device, shape, channels_last):
    layer = randomised("melu4", shape[1], device)
    compare(layer, spread(layer, shape, channels_last))


@LAYOUTS
@pytest.mark.parametrize("size", [32, 19])
def test_results_that_are_written_past_the_cache(
    device, size, channels_last, monkeypatch
):
    monkeypatch.setattr(cpu, "_STREAMING_BYTES", 0)
    layer = randomised("melu4", size, device)
    compare(layer, spread(layer, (2, size, size), channels_last))


@pytest.mark.parametrize(
    ("family", "base"),
    [
        *(
            (PReLU, base)
            for base in (
                "relu6",
                "leaky_relu-0.2",
                "gelu-tanh",
                "gelu-quick",
                "hardswish",
                "mish",
            )
        ),
        (MeLU, "gelu"),
        (APLU, "silu"),
    ],
)
def test_other_bases(device, family, base):
    x = torch.cat(
        [torch.linspace(-12, 12, 187), torch.tensor([-1e4, -100, 0, 100, 1e4])]
    ).to(device)
    x = x.reshape(-1, 3)
    fresh, g = family(3, base=base).to(device), torch.randn_like(x)
    for got, want in zip(
        results(fresh, x, g), expected(Fixed(base), x, g), strict=False
    ):
        assert_close(got.double(), want, rtol=2e-6, atol=5e-6)
    compare(randomised(fresh, 3, device), x[:-2])
    assert fresh(x * torch.nan).isnan().all()


@pytest.mark.parametrize(("channels", "axis"), [(5, -1), (5, 2), (1, 1), (1, -1)])
def test_channels_on_another_axis_or_shared(device, channels, axis):
    layer = randomised(MeLU(channels, k=4, axis=axis), channels, device)
    x = spread(layer, (2, 5, 5, 5))
    y, *_ = compare(layer, x)
    assert y.is_contiguous() or axis == 2
    one = MeLU(1, k=4).to(device)
    one.load_state_dict(
        {key: value[..., -1:] for key, value in layer.state_dict().items()}
    )
    assert_close(y.select(axis, -1), one(x.select(axis, -1)))


def test_unusual_sizes_of_activation(device):
    for name in ("melu2", "melu19", APLU(3, hinges=1), APLU(3, hinges=5)):
        layer = randomised(name, 3, device)
        compare(layer, spread(layer, (200, 3)))


def test_strided_inputs_and_gradients(device):
    layer = randomised("melu8", 6, device)
    x = spread(layer, (2, 6, 6, 6))
    views = [
        x,
        x[1:],
        x[..., ::2],
        x.transpose(2, 3),
        x.transpose(1, 3),
        x[:1].expand(3, -1, -1, -1),
    ]
    for view in views:
        compare(layer, view, torch.ones((), device=device).expand(view.shape))
    g = spread(layer, x.shape, channels_last=True)
    untouched = g.clone()
    compare(layer, x, g)
    assert torch.equal(g, untouched)


@LAYOUTS
@pytest.mark.parametrize("name", FAMILIES)
def test_inputs_on_the_kinks(device, name, channels_last):
    layer = randomised(name, 3, device)
    grid = (
        torch.arange(-1, 5, 0.25, device=device)[:, None].expand(-1, 3)
        * layer.max_input
    )
    x = torch.vstack([grid, *layer.parameters()]).detach()
    compare(layer, x if channels_last else x.T[None].contiguous())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_nan_and_infinity_come_through_and_stay_in_their_channel(device, name, dtype):
    layer = randomised(name, 5, device)
    x = spread(layer, (40, 5), dtype=dtype)
    x[7, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    g = torch.randn_like(x)
    got, want = results(layer, x, g), expected(layer, x, g)
    assert not got[0][7, :3].isfinite().any()
    for i, pair in enumerate(zip(got, want, strict=True)):
        assert_near(*(pair if i < 2 else (gradient[..., 3:] for gradient in pair)))


@pytest.mark.parametrize("name", FAMILIES)
def test_at_the_start_it_is_relu_to_the_last_bit(device, name):
    layer = make_activation(name, 19).to(device)
    x = spread(layer, (50, 19)) * torch.logspace(-9, 9, 50, device=device)[:, None]
    x[0] = 0
    g = torch.randn_like(x)
    for got, want in zip(
        results(layer, x, g), results(torch.nn.ReLU(), x, g), strict=False
    ):
        assert torch.equal(got, want)


@pytest.mark.skipif(INTERPRETING, reason="the interpreter truncates")
def test_bfloat16_is_rounded_as_torch_rounds(device):
    layer = randomised("prelu", 19, device)
    layer.slope.data[0] = 1.5  # makes ties
    x = spread(layer, (500, 19), dtype=torch.bfloat16)
    assert torch.equal(layer(x), layer(x.float()).bfloat16())


@LAYOUTS
def test_a_tensor_that_is_split_among_threads(device, channels_last):
    layer = randomised("melu8", 3, device)
    x = spread(layer, (5, 3, 23 if INTERPRETING else 151, 97), channels_last)
    g = torch.randn_like(x)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        first = compare(layer, x, g)
        with ThreadPoolExecutor(1 if INTERPRETING else 2) as callers:
            for again in callers.map(lambda _: results(layer, x, g), range(2)):
                assert all(map(torch.equal, first, again))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("name", FAMILIES)
def test_only_the_input_and_the_parameters_are_kept(device, name):
    layer = randomised(name, 4, device)
    x = spread(layer, (3, 4, 9)).requires_grad_()
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        layer(x)
    others = [tensor for tensor in kept if tensor.data_ptr() != x.data_ptr()]
    assert sum(tensor.numel() for tensor in others) == sum(
        p.numel() for p in layer.parameters()
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_second_derivatives(device, name):
    def penalty_gradients(layer, x):
        inputs = [x.requires_grad_(), *layer.parameters()]
        first = torch.autograd.grad(layer(x).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(
            sum(gradient.square().sum() for gradient in first), inputs
        )

    layer = randomised(name, 3, device)
    x = spread(layer, (30, 3))
    with reference_path():
        want = penalty_gradients(copy.deepcopy(layer).double(), x.double())
    for pair in zip(penalty_gradients(layer, x), want, strict=True):
        assert_near(*pair)


@pytest.mark.skipif(INTERPRETING, reason="this is that run")
def test_the_triton_kernels_pass_these_tests_in_the_interpreter():
    pytest.importorskip("triton")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        __file__,
        __file__.replace("test_kernels", "test_operations"),
    ]
    run = subprocess.run(
        command,
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
