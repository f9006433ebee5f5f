"""The layers: initial values, bad input, and life among PyTorch's other tools."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from melu_lib.activations import (
    APLU,
    GaLU,
    MeLU,
    SReLU,
    hats,
    make_activation,
    reference_path,
)

LEARNABLE = ["prelu", "melu8", "galu4@0.5", "srelu", "aplu", "swish", "mish"]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA card")
    return request.param


@pytest.fixture
def chain():
    """Every learnable activation in a row, away from its initial values."""
    torch.manual_seed(0)
    layers = nn.Sequential(*(make_activation(name, 4) for name in LEARNABLE))
    for parameter in layers.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return layers


def output_and_gradients(function, model, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return [y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])]


def assert_same_step(function, model, x):
    with reference_path():
        want = output_and_gradients(model, model, x)
    assert_close(output_and_gradients(function, model, x), want, rtol=1e-4, atol=1e-4)


def test_initial_values_are_table_3():
    x = torch.linspace(-5, 5, 42).reshape(-1, 2)
    starts = {
        "leaky_relu": lambda x: F.leaky_relu(x, 0.01),
        "elu": F.elu,
        "selu": F.selu,
    }
    starts |= {"swish": F.silu, "mish": F.mish} | dict.fromkeys(
        ["relu", *LEARNABLE[:5]], F.relu
    )
    for name, function in starts.items():
        assert_close(make_activation(name, 2)(x), function(x))
    assert {name: p.item() for name, p in SReLU(1, 255).named_parameters()} == {
        "left_threshold": 0,
        "left_slope": 0,
        "right_threshold": 255,
        "right_slope": 1,
    }
    assert {name: p.shape for name, p in MeLU(64).named_parameters()} == {
        "slope": (64,),
        "coefficients": (7, 64),
    }


def test_aplu_has_seeded_hinges_a_penalty_and_a_slower_rate():
    torch.manual_seed(1)
    layer = APLU(500, max_input=255)
    torch.manual_seed(1)
    assert torch.equal(layer.locations, APLU(500, max_input=255).locations)
    assert 0 <= layer.locations.min() < 5 and 250 < layer.locations.max() <= 255
    assert layer.learning_rate_scales == {"slopes": 1 / 255}
    layer.slopes.data.fill_(2)
    assert layer.penalty().item() == pytest.approx(0.001 * 3 * 500 * 4)


def test_melu_with_no_hats_is_prelu():
    layer = MeLU(2, k=1)
    layer.slope.data = torch.tensor([0.5, -1.0])
    x = torch.linspace(-5, 5, 42).reshape(-1, 2)
    assert_close(layer(x), F.prelu(x, layer.slope))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MeLU(0), "channels must be"),
        (lambda: MeLU(4, k=2.5), "k must be"),
        (lambda: hats(0), "k must be"),
        (lambda: GaLU(4, max_input=0), "max_input must be"),
        (lambda: SReLU(4, max_input=float("nan")), "max_input must be"),
        (lambda: APLU(4, hinges=0), "hinges must be"),
        (lambda: MeLU(4)(torch.ones(2, 3, 4)), r"\(N, 4, \.\.\.\), got \(2, 3, 4\)"),
        (
            lambda: MeLU(4, axis=-1)(torch.ones(2, 4, 3)),
            r"\(\.\.\., 4\), got \(2, 4, 3\)",
        ),
        (lambda: MeLU(4, axis="last"), "axis must be"),
        (lambda: MeLU(4, base="tanh"), "base must be"),
        (lambda: MeLU(4)(torch.ones(4)), r"got \(4,\)"),
        (lambda: MeLU(4)(torch.ones(2, 4, dtype=torch.uint8)), "floating-point"),
        (lambda: MeLU(4).to("meta")(torch.ones(2, 4)), "parameters are on meta"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()


def test_parameters_of_the_wrong_size_never_reach_a_kernel():
    layer = make_activation("prelu", 4)
    layer.slope.data = torch.zeros(2)
    with pytest.raises(ValueError, match="for 2 channels"):
        layer(torch.ones(3, 4))


def test_copies_and_saved_models(chain):
    x = torch.randn(9, 4)
    assert list(chain.state_dict()) == [name for name, _ in chain.named_parameters()]
    fresh = nn.Sequential(*(make_activation(name, 4) for name in LEARNABLE))
    fresh.load_state_dict(chain.state_dict())
    file = io.BytesIO()
    torch.save(chain, file)
    for other in (
        fresh,
        copy.deepcopy(chain),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert torch.equal(other(x), chain(x))


def test_autocast_computes_in_float32_and_returns_the_dtype_of_the_input(chain, device):
    x = torch.randn(50, 4, device=device).bfloat16()
    for layer in chain.to(device):
        with torch.autocast(device, torch.bfloat16):
            y = layer(x)
            y.sum().backward()
        assert torch.equal(y, layer(x.float()).bfloat16())
        assert all(p.grad.dtype == torch.float32 for p in layer.parameters())


def test_half_precision_parameters_inference_mode_and_meta_tensors(chain):
    x = torch.randn(9, 4)
    with torch.inference_mode():
        y = chain(x.clone())
    assert torch.equal(y, chain(x))
    assert_close(chain.bfloat16()(x.bfloat16()).float(), y, atol=0.05, rtol=0.05)
    assert chain.to("meta")(x.to("meta")).shape == x.shape


def test_compiles_as_one_graph_for_any_shape(chain, device):
    compiled = torch.compile(
        chain.to(device), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for size in (5, 7):
        x = torch.randn(2, 4, size, 3, device=device)
        assert_same_step(
            compiled, chain, x.contiguous(memory_format=torch.channels_last)
        )


def test_the_operator_tells_the_compiler_the_truth_about_its_results():
    x = torch.randn(2, 4, 5, 6, requires_grad=True)
    for view in (x, x.contiguous(memory_format=torch.channels_last), x.transpose(2, 3)):
        table = torch.randn(4, 4)
        for operator, first in [("value", [view]), ("gradients", [view, view])]:
            arguments = (*(tensor.detach() for tensor in first), table, "melu", 1.0)
            with torch.no_grad():
                tests = ("test_schema", "test_faketensor")
                torch.library.opcheck(
                    getattr(torch.ops.melu_lib, operator), arguments, test_utils=tests
                )


def test_an_exported_model_needs_nothing_of_this_library(chain):
    program = torch.export.export(
        chain, (torch.randn(3, 4, 5),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    assert not any("melu_lib" in str(node.target) for node in program.graph.nodes)
    x = torch.randn(6, 4, 5)
    assert_close(program.module()(x), chain(x))


@pytest.mark.filterwarnings(
    "ignore"
)  # torch.jit is deprecated, and warns of every shape check
def test_tracers_record_the_work_and_not_its_result(chain):
    example, x = torch.randn(2, 9, 4)
    for traced in (make_fx(chain)(example), torch.jit.trace(chain, example)):
        assert_close(traced(x), chain(x))


def test_checkpointing_and_function_transforms(chain):
    x = torch.randn(9, 4)
    assert_same_step(lambda x: checkpoint(chain, x, use_reentrant=False), chain, x)
    per_sample = torch.vmap(
        torch.func.grad(lambda row: chain(row[None]).square().sum())
    )(x)
    assert_close(per_sample, output_and_gradients(chain, chain, x)[1])
