import pytest
import torch
from torch import nn

from melu_lib.activations import (
    activation_names,
    check_activation,
    reference_path,
    register_activation,
)


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 - ctx.saved_tensors[0].tanh())


class OnTheLastAxis(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(channels))

    def forward(self, x):
        return self.gain * x.relu()


def levels(name):
    return {topic: level for topic, level, _ in check_activation(name).findings}


@pytest.mark.parametrize("name", [*activation_names(), "melu8@255", "srelu@auto"])
def test_every_built_in_activation_passes(name):
    assert check_activation(name).faults == []


@pytest.mark.parametrize(
    "factory",
    [
        nn.RReLU,
        lambda channels: nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU()),
        lambda x: torch.nn.functional.gelu(x.float()),
        lambda x, height=0.0, width=1.0: x.relu() + height * (-x * x / width).exp(),
    ],
    ids=["random", "statistics", "float32 inside", "learns later"],
)
def test_an_unusual_but_sound_activation_passes(factory):
    register_activation("mine", factory)
    assert check_activation("mine").faults == []


@pytest.mark.parametrize(
    ("factory", "topics", "words"),
    [
        (lambda x: WrongBackward.apply(x), ["gradients"], "gradient of x"),
        (lambda x: x * x.sigmoid().detach(), ["gradients"], "gradient of x"),
        (lambda x, a=0.0: x.relu() + a * a.detach() + a, ["gradients"], "of a"),
        (lambda x: x.sign(), ["gradients"], "zero everywhere"),
        (lambda x: torch.log(1 + x.exp()), ["fp32", "bf16"], "x = 88.75"),
        (lambda x: x.abs().sqrt(), ["fp32", "bf16"], "x = 0."),
        (lambda x: x.relu_(), ["input"], "in place"),
        (lambda x, spare=1.0: x.relu(), ["parameters"], "reaches spare"),
        (lambda x, a=0.0, b=0.0: x.relu() + a * b, ["parameters"], "reaches a, b"),
        (lambda x: x.chunk(2, 1)[0], ["shape"], "comes out as (2, 2, 4, 5)"),
        (lambda x: x.rellu(), ["shape"], "AttributeError"),
        (OnTheLastAxis, ["shape"], "RuntimeError"),
    ],
)
def test_a_broken_activation_is_caught_for_its_own_cause(factory, topics, words):
    register_activation("mine", factory)
    check = check_activation("mine")
    assert [fault.topic for fault in check.faults] == topics
    assert words in check.faults[0].text and not check.passed


def test_notes_say_where_it_starts_and_whether_it_is_fused():
    assert set(levels("melu4").values()) == {"ok"}
    assert levels("elu")["start"] == levels("swish")["code"] == "note"
    with reference_path():
        assert levels("melu4")["code"] == "note"


def test_it_prints_an_error_as_text_and_takes_no_random_numbers():
    def raises(x):
        raise ValueError("<b>")

    register_activation("mine", raises)
    state = torch.get_rng_state()
    check = check_activation("mine")
    assert torch.equal(state, torch.get_rng_state())
    assert "ValueError: <b>" in repr(check)
    assert "ValueError: &lt;b&gt;" in check._repr_html_()
