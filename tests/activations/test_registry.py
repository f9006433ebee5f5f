import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from melu_lib.activations import (
    GaLU,
    activation_names,
    canonical_name,
    make_activation,
    register_activation,
    registered_factory,
)


class Plain(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.channels = channels


class Scaled(Plain):
    def __init__(self, channels, max_input):
        super().__init__(channels)
        self.max_input = max_input


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("relu", "relu"),
        ("swish", "swish"),
        ("melu4", "melu4@1"),
        (" MeLU8@255.0", "melu8@255"),
        ("melu13@0.734", "melu13@0.734"),
        ("aplu@1234567.25", "aplu@1234567.25"),
        ("galu2@1e2", "galu2@100"),
        ("srelu@auto", "srelu@auto"),
        ("gelu", "gelu"),
        ("gelu-approximate=tanh", "gelu-approximate=tanh"),
        ("leaky_relu-negative_slope=0.010", "leaky_relu"),
        ("elu-inplace=True-alpha=-2.0", "elu-alpha=-2-inplace=true"),
        ("elu-alpha=1e-7", "elu-alpha=1e-07"),
        ("elu-alpha=1e20", "elu-alpha=1e20"),
        ("aplu-hinges=5.0@auto", "aplu-hinges=5@auto"),
        ("melu4-shared=slope-frozen=slope", "melu4-frozen=slope-shared=slope@1"),
        ("aconc-frozen=p2-frozen=P1-beta=2", "aconc-beta=2-frozen=p1-frozen=p2"),
        ("pau-shared=numerator-shared=denominator", "pau-shared=all"),
        ("swish-frozen=all", "swish-frozen=beta"),
    ],
)
def test_canonical_names(name, stored):
    assert canonical_name(name) == canonical_name(stored) == stored


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("relu@255", "has no maxInput"),
        ("prelu@auto", "has no maxInput"),
        ("leakyrelu", "Did you mean 'leaky_relu'"),
        ("melu", "Did you mean 'melu4' or 'melu8'"),
        ("elu-beta=2", "no argument 'beta'. It has: alpha, inplace"),
        ("melu4-k=8", "no argument 'k'"),
        ("melu4-frozen=slop", "no parameter 'slop'. Choose from: coefficients, slope"),
        ("gelu-shared=all", "learns nothing"),
        ("spline-heights=1", "is no value for heights"),
        *(
            (f"elu-alpha={value}", "is no value for alpha")
            for value in ("", "big", "nan", "../x", "1,2")
        ),
        ("melu1000000", "from 1 to 256"),
        ("aplu-hinges=1e6", "from 1 to 256"),
        ("aplu-hinges=2.5", "from 1 to 256"),
        ("melu0", "Unknown activation"),
        ("", "Unknown activation"),
        *(
            (f"melu4@{m}", "number above 0")
            for m in ("", "0", "-1", "nan", "inf", "big", "1@2")
        ),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(ValueError, match=message):
        canonical_name(name)


def test_a_name_sets_the_family_k_and_max_input():
    layer = make_activation("galu5@0.734", 6)
    assert (type(layer), layer.channels, layer.k, layer.max_input) == (
        GaLU,
        6,
        5,
        0.734,
    )
    with pytest.raises(ValueError, match="training measures one"):
        make_activation("melu8@auto", 6)


def test_a_stock_module_works_as_it_is_and_takes_its_arguments_from_the_name():
    for stock in (nn.Softplus, nn.Tanh, nn.Hardtanh, nn.CELU, nn.Mish, nn.RReLU):
        register_activation("stock", stock)
        assert repr(make_activation("stock", 64)) == repr(stock())
    register_activation("softplus", nn.Softplus)
    layer = make_activation("softplus-beta=2-threshold=5", 64)
    assert (layer.beta, layer.threshold) == (2, 5)
    assert registered_factory("softplus-beta=2") is nn.Softplus


def test_a_factory_gets_the_channels_if_its_first_argument_is_for_them():
    for factory in (
        nn.PReLU,
        lambda c: nn.PReLU(c),
        lambda width=8: nn.PReLU(width),
        lambda *a: nn.PReLU(*a),
    ):
        register_activation("mine", factory)
        assert make_activation("mine", 5).num_parameters == 5


def bump(x, height=0.0, width=1, *, centre=0.5, max_input=1.0):
    return x.relu() + height * torch.exp(-(((x / max_input - centre) / width) ** 2))


def test_a_formula_learns_its_numbers_for_each_channel():
    register_activation("bump", bump)
    assert canonical_name("bump-width=2-centre=0.5") == "bump-width=2@1"
    layer = make_activation("bump-width=2-centre=0@4", 2)
    assert {name: p.tolist() for name, p in layer.state_dict().items()} == {
        "height": [0, 0],
        "width": [2, 2],
    }
    layer.height.data = torch.tensor([1.0, 3.0])
    y = layer(torch.full((1, 2, 5), -8.0, dtype=torch.bfloat16))
    assert y.dtype == torch.bfloat16
    assert y[0, :, 0].tolist() == pytest.approx([1 / math.e, 3 / math.e], rel=0.01)
    assert registered_factory("bump") is bump


def test_a_function_of_torchs_is_a_formula():
    x = torch.linspace(-2, 2, 6).reshape(2, 3)
    for function in (torch.tanh, F.softsign, F.hardswish):
        register_activation("stock", function)
        layer = make_activation("stock", 3)
        # A fused kernel may round the last bits otherwise.
        torch.testing.assert_close(layer(x), function(x), rtol=5e-7, atol=0)
        assert not hasattr(layer, "max_input")


def test_a_formula_of_another_letter_is_told_to_use_x():
    register_activation("mine", lambda t: t * 2)
    with pytest.raises(TypeError, match="first argument x"):
        make_activation("mine", 3)


def test_registering_in_both_forms_and_again():
    assert register_activation("mine")(Plain) is Plain
    assert activation_names()[-1] == canonical_name("mine") == "mine"
    assert make_activation("mine", 3).channels == 3
    register_activation("mine", Scaled)
    assert canonical_name("mine") == "mine@1"
    assert make_activation("mine@255", 3).max_input == 255


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("relu", Plain), "built-in"),
        (("melu16", Plain), "built-in"),
        (("gelu", Plain), "built-in"),
        (("mine", lambda x, height: x), "height needs a default"),
        (("mine", lambda x, half=0.5: x), "another name for half"),
        (("My-Unit", Plain), "lower-case"),
        ((Plain,), "name first"),
        (("mine", Plain(3)), "not an instance"),
        (("mine", lambda channels, other: nn.ReLU()), "number of channels"),
    ],
)
def test_bad_registrations(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        register_activation(*arguments)
    assert "mine" not in activation_names()


@pytest.mark.parametrize(
    "name",
    [
        "stochastic",
        "all",
        "eens",
        "none",
        "backbone",
        "unchanged",
        "elm_raf",
        "skelm_rbf2",
    ],
)
def test_a_name_that_a_study_reads_otherwise_cannot_be_registered(name):
    with pytest.raises(ValueError, match="means something else in a study"):
        register_activation(name, lambda channels: nn.Tanh())
