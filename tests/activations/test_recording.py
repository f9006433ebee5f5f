"""A formula does what its Python says at each call, whether or not it is fused."""

import random
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.nn.parallel import replicate
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from melu_lib.activations import make_activation, published, reference_path
from melu_lib.activations.factories import Formula
from melu_lib.activations.kernels import cpu

X = torch.linspace(-3, 3, 48).reshape(2, 8, 3)


def step(layer, x=X):
    torch.manual_seed(0)
    random.seed(0)
    x = x.clone().requires_grad_()
    y = layer(x * 1)
    return [y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])]


def assert_as_plain(layer, x=X):
    got = step(layer, x)
    with reference_path():
        assert_close(got, step(layer, x), rtol=1e-5, atol=1e-4)
    return "_Activation" in got[0].grad_fn.name()


@pytest.mark.parametrize(
    "name", ["swish", "mish", "snake", "aconc", "pau", "spline", "squared_relu"]
)
def test_published_formulas_are_fused_and_keep_only_their_input(name):
    layer, kept = make_activation(name, 8), []
    for parameter in layer.parameters():
        parameter.data += torch.linspace(0.1, 0.3, 8)
    assert assert_as_plain(layer) and layer.why_unfused() is None
    x = X.clone().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        layer(x)
    assert kept[0] is x
    assert [t.numel() for t in kept[1:]] == [sum(p.numel() for p in layer.parameters())]


def test_an_annealed_number_is_followed_with_no_new_kernel():
    settings = SimpleNamespace(gain=0.5, shift=torch.tensor(7.0))
    layer = Formula(lambda x, a=1.0: settings.gain * a * (x + settings.shift), 8)
    assert assert_as_plain(layer)
    kernels = len(cpu._kernels)
    for _ in range(20):
        settings.gain *= 0.9
        settings.shift.add_(1)
        assert assert_as_plain(layer)
    assert len(cpu._kernels) == kernels


def test_a_branch_is_followed_and_backward_is_for_its_own_forward():
    settings = SimpleNamespace(gain=2.0)
    layer = Formula(lambda x: settings.gain * x if settings.gain else x * x, 8)
    x = X.clone().requires_grad_()
    first = layer(x)
    settings.gain = 0
    assert assert_as_plain(layer)
    assert (torch.autograd.grad(first.sum(), x)[0] == 2).all()


def test_a_setting_that_keeps_changing_stops_the_compiling():
    settings = SimpleNamespace(top=0.0)
    layer = Formula(lambda x: x.clamp(max=settings.top), 8)
    for settings.top in range(9):
        was_fused = assert_as_plain(layer)
    assert not was_fused and "keep changing" in layer.why_unfused()


def test_it_runs_once_for_each_call_and_sees_tensors():
    seen = []

    def counted(x, a=1.0):
        seen.append((isinstance(a, torch.Tensor), x.shape, x.dtype, x.device.type))
        return len(seen) * x * a

    layer = Formula(counted, 8)
    assert [(layer(X) / X).mean().item() for _ in range(3)] == pytest.approx([1, 2, 3])
    assert seen == [(True, X.shape, X.dtype, "cpu")] * 3


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x)
    backward = staticmethod(lambda _, g: -g)


class Rounded(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, g: g)


def swallowing(x):
    try:
        return x - x.mean()
    except Exception:
        return x


@pytest.mark.parametrize(
    ("formula", "obstacle"),
    [
        (lambda x: x * random.random(), None),
        (lambda x: x * torch.rand(()), None),
        (lambda x: x + (x.round() - x).detach(), None),
        (lambda x: x / x.shape[1] + x.new_tensor(2.0).sqrt(), None),
        (lambda x, a=2.0: x * (a.sqrt() if torch.is_tensor(a) else 0), None),
        (lambda x: x + torch.randn_like(x), "it uses randn_like"),
        (lambda x: x * torch.rand(x.shape), "not one of its arguments"),
        (lambda x: F.dropout(x), "it uses dropout"),
        (lambda x: x - x.mean(1, keepdim=True), "it uses mean"),
        (lambda x: x / x.max(), "it uses max"),
        (lambda x: x * x.data, "it uses data"),
        (lambda x: x.exp().lgamma(), "it uses lgamma"),
        (lambda x: x.double().sin(), "it uses double"),
        (lambda x: x.to(torch.float16) * x, "computes in torch.float16"),
        (lambda x: x.relu_(), "in place"),
        (lambda x: x * (x > 0).to((x > 1).dtype), "dtype of a condition"),
        (lambda x: Rounded.apply(x) * x, "autograd.Function"),
        (lambda x: Reversed.apply(x) + 2 * x, "it uses"),
        (swallowing, "it uses mean"),
    ],
)
def test_what_is_in_the_way_is_named_and_runs_as_before(formula, obstacle):
    layer = Formula(formula, 8)
    assert assert_as_plain(layer) == (obstacle is None)
    assert obstacle in layer.why_unfused() if obstacle else not layer.why_unfused()


def test_a_value_that_python_reads_is_real():
    layer = Formula(lambda x, a=1.0: x if a > 0 else -x, 1)
    assert torch.equal(layer(X), X) and "value in Python" in layer.why_unfused()


def test_a_tensor_that_the_formula_keeps_is_real_and_has_its_gradient():
    kept = []

    def watched(x, a=2.0):
        kept.append(a * x)
        return x.relu()

    layer = Formula(watched, 8)
    assert torch.equal(layer(X), X.relu())
    (first,) = kept
    assert type(first) is torch.Tensor and torch.equal(first, 2 * X)
    assert_close(torch.autograd.grad(first.sum(), layer.a)[0], X.sum((0, 2)))
    assert layer.why_unfused() == "it keeps a tensor for later"


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_the_first_call_may_come_in_any_mode():
    def fresh(edge):
        return Formula(lambda x, a=1.0: a * x.clamp(min=edge), 8)

    for edge, mode in enumerate([torch.inference_mode, torch.autograd.detect_anomaly]):
        layer = fresh(edge / 7)
        with mode():
            layer(X)
        assert assert_as_plain(layer)
    layer, x = fresh(0.9), X.clone().requires_grad_()
    checkpoint(layer, x, use_reentrant=False).sum().backward()
    assert torch.equal(x.grad, (x > 0.9).float()) and layer.why_unfused() is None


@pytest.mark.parametrize("name", ["snake", "melu4"])
def test_second_forward_and_batched_derivatives(name):
    def derivatives(layer):
        x = X.clone().requires_grad_()
        (slope,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        with forward_ad.dual_level():
            dual = layer(forward_ad.make_dual(X, torch.ones_like(X)))
            tangent = forward_ad.unpack_dual(dual).tangent
        return [
            *torch.autograd.grad(slope.sum(), [x, *layer.parameters()]),
            tangent,
            torch.autograd.functional.jacobian(layer, X, vectorize=True),
        ]

    layer = make_activation(name, 8)
    with reference_path():
        want = derivatives(layer)
    assert_close(derivatives(layer), want, rtol=1e-5, atol=1e-5)


def test_a_formula_on_another_base_and_axis_in_bfloat16():
    layer = Formula(published.spline, 3)
    layer.axis, layer.base = -1, "gelu"
    assert_close(layer(X.bfloat16()), F.gelu(X.bfloat16()), atol=1e-5, rtol=0.01)
    assert_as_plain(layer)
    assert layer.why_unfused() is None


def test_a_replica_of_data_parallel_has_the_learned_numbers():
    def copies(tensors, devices, detach=False):
        return [[tensor.clone() for tensor in tensors] for _ in devices]

    layer = make_activation("pau", 8)
    layer.numerator.data += 0.5
    with mock.patch.dict(replicate.__globals__, _broadcast_coalesced_reshape=copies):
        y = replicate(nn.Sequential(layer), [0, 1])[0](X)
    y.sum().backward()
    assert torch.equal(y, layer(X)) and layer.numerator.grad.all()
