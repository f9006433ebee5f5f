"""Every fused activation on a GPU, in each dtype and layout, against float64."""

import pytest
import torch
from support import expected, needs_cuda, results
from torch.testing import assert_close

from melu_lib.activations import make_activation

pytestmark = needs_cuda
FUSED = """
    prelu melu4 melu8 melu8@255 galu2 galu4 galu8 srelu aplu swish mish mish_fixed
    sigmoid tanh softplus hardswish squared_relu snake aconc pau spline
"""


def check(name, shape, dtype, layout):
    torch.manual_seed(0)
    layer = make_activation(name, shape[1]).cuda()
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    x, g = torch.randn(2, *shape, device="cuda")
    x = (1 + 2 * x) * getattr(layer, "max_input", 1)
    x, g = (each.to(dtype).contiguous(memory_format=layout) for each in (x, g))
    got = results(layer, x, g)
    assert "_Activation" in got[0].grad_fn.name()
    assert (got[0].dtype, got[0].stride()) == (dtype, x.stride())
    for each, want in zip(got, expected(layer, x, g), strict=True):
        # One rounding to the result's dtype, and the error of float32.
        rtol, atol = torch.finfo(each.dtype).eps, 1e-5 * want.abs().max().item()
        assert_close(each.double(), want, rtol=rtol, atol=atol)
    assert all(map(torch.equal, got, results(layer, x, g)))


@pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=str
)
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str
)
@pytest.mark.parametrize("name", FUSED.split())
def test_values_and_gradients_on_cuda(name, dtype, layout):
    check(name, (3, 80, 13, 9), dtype, layout)


@pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=str
)
@pytest.mark.parametrize("shape", [(30, 64, 56, 56), (30, 2048, 7, 7)], ids=str)
def test_layers_of_resnet50s_size_on_cuda(shape, layout):
    """Here each program goes through many tiles."""
    check("melu8", shape, torch.bfloat16, layout)
