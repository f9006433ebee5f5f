import math

import numpy as np
import pytest
import torch
from torch import nn

from melu_lib.activations import (
    activation_names,
    check_activation,
    reference_path,
    register_activation,
)
from melu_lib.analysis.shapes import curve_of, response
from melu_lib.training.checking import check_under
from melu_lib.training.recipe import Recipe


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


class Grouped(nn.Module):
    def __init__(self, groups=8):
        super().__init__()
        self.slopes = nn.Parameter(torch.zeros(groups, 1, 1))

    def forward(self, x):
        groups = x.reshape(len(x), len(self.slopes), x.shape[1] // len(self.slopes), -1)
        return (groups.relu() + self.slopes * groups.clamp(max=0)).reshape(x.shape)


class Funnel(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.around = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)

    def forward(self, x):
        return torch.maximum(x, self.around(x))


class Masked(nn.Module):
    def forward(self, x):
        y = x.clone()
        y[x < 0] = torch.ones(1) * torch.expm1(x[x < 0])
        return y


class Unseen(nn.Module):
    def __init__(self, how):
        super().__init__()
        slope = nn.Parameter(torch.ones(1))
        self.slopes = {"list": [slope], "view": slope.view(1, 1), "late": None}[how]

    def forward(self, x):
        if self.slopes is None:
            self.slopes = nn.Parameter(torch.ones(1))
        return x.relu() * self.slopes[0]


class Forgetful(nn.Module):
    def forward(self, x):
        x.relu()


def adds_in_place(x, height=0.1):
    x += height * x.sin()
    return x


def levels(name, **how):
    check = check_activation(name, **how)
    return {topic: level for topic, level, _ in check.findings}


@pytest.mark.parametrize("name", [*activation_names(), "melu8@255", "srelu@auto"])
def test_every_built_in_activation_passes(name):
    with reference_path():  # which spares compiling each
        check = check_activation(name, [(4, 4, 4)])
    assert check.faults == [] and "could not be checked" not in repr(check)


@pytest.mark.parametrize(
    "factory",
    [
        nn.RReLU,
        lambda channels: nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU()),
        lambda x: torch.nn.functional.gelu(x.float()),
        lambda x, height=0.0, width=1.0: x.relu() + height * (-x * x / width).exp(),
        lambda: Grouped(),
        Funnel,
        lambda x: x / x.std((2, 3), keepdim=True),
    ],
)
def test_an_unusual_but_sound_activation_passes(factory):
    register_activation("mine", factory)
    check = check_activation("mine", [(8, 4, 4)])
    assert check.faults == [] and "could not be checked" not in repr(check)


@pytest.mark.parametrize(
    ("factory", "topic", "words"),
    [
        (lambda x: x + (x.round() - x).detach(), "gradients", "straight-through"),
        (lambda: nn.ReLU(inplace=True), "input", "in place"),
        (lambda x: torch.where(x > 0, x, x.exp() - 1), "fp32", "x = 88.75"),
        (lambda x, a=1.0, t=0.0: a * x * (x > t), "parameters", "reaches t"),
        (Funnel, "start", "no curve"),
    ],
)
def test_what_would_not_spoil_a_training_is_a_note(factory, topic, words):
    register_activation("mine", factory)
    check = check_activation("mine", [(8, 4, 4)])
    (found,) = [each for each in check.findings if each.topic == topic]
    assert check.passed and found.level == "note" and words in found.text


def test_bf16_counts_only_for_a_training_in_it():
    register_activation("mine", Masked)
    assert levels("mine", shapes=[(8, 4, 4)], precision="fp32")["bf16"] == "note"
    assert levels("mine", shapes=[(8, 4, 4)], precision="bf16")["bf16"] == "fault"


def test_the_widths_are_those_of_the_recipes_network():
    register_activation("mine", lambda: Grouped(32))
    assert check_activation("mine").passed
    check = check_under("mine", [Recipe(preset="demo", size=16)], torch.device("cpu"))
    assert "The input was (2, 16, 8, 8)" in check.faults[0].text


def test_a_curve_is_drawn_at_a_width_that_works_or_refused_in_one_line():
    register_activation("mine", lambda: Grouped())
    assert response(curve_of("mine"), [-1, 2]).tolist() == [[0] * 8, [2] * 8]
    for factory, words in {
        Funnel: "mine mixes channels or pixels",
        lambda x: x - x.mean(1, keepdim=True): "mine mixes channels or pixels",
        Forgetful: "mine cannot be drawn. It returns nothing",
    }.items():
        register_activation("mine", factory)
        with pytest.raises(ValueError, match=words):
            curve_of("mine")


@pytest.mark.parametrize(
    ("factory", "topics", "words"),
    [
        (lambda x: WrongBackward.apply(x), ["gradients"], "gradient of x"),
        (lambda x: x * x.sigmoid().detach(), ["gradients"], "gradient of x"),
        (lambda x, a=0.0: x.relu() + a * a.detach() + a, ["gradients"], "of a"),
        (lambda x: x.sign(), ["gradients"], "zero everywhere"),
        (lambda x: torch.log(1 + x.exp()), ["fp32", "bf16"], "x = 88.75"),
        (lambda x: x.abs().sqrt(), ["fp32", "bf16"], "x = 0."),
        (lambda x: torch.where(x > 0, (x + 1).sqrt(), x), ["fp32", "bf16"], "where"),
        (adds_in_place, ["shape"], "not x += y"),
        (lambda: Unseen("list"), ["parameters"], "no optimiser"),
        (lambda: Unseen("view"), ["parameters"], "no optimiser"),
        (lambda: Unseen("late"), ["parameters"], "no optimiser"),
        (lambda x: x.view(len(x), -1).relu().view(x.shape), ["shape"], "x.reshape()"),
        (lambda x: None, ["shape"], "`return` missing"),
        (Forgetful, ["shape"], "nothing. Is a `return` missing? The input"),
        (lambda x: np.maximum(x, 0), ["shape"], "NumPy carries no gradient"),
        (lambda x: math.tanh(x), ["shape"], "The math module"),
        (lambda x: x if x > 0 else 0, ["shape"], "torch.where(x > 0, a, b)"),
        (lambda: nn.LazyBatchNorm2d(), ["shape"], "Take the number of channels"),
        (lambda z: z.relu(), ["shape"], "call its first argument x"),
        (lambda x, spare=1.0: x.relu(), ["parameters"], "reaches spare"),
        (lambda x, a=0.0, b=0.0: x.relu() + a * b, ["parameters"], "reaches a, b"),
        (lambda x: x.chunk(2, 1)[0], ["shape"], "comes out as (2, 2, 6, 6)"),
        (lambda x: x.rellu(), ["shape"], "AttributeError"),
        (OnTheLastAxis, ["shape"], "(C, 1, 1)"),
    ],
)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_broken_activation_is_caught_for_its_own_cause(factory, topics, words):
    register_activation("mine", factory)
    check = check_activation("mine", [(4, 6, 6)])
    assert [fault.topic for fault in check.faults] == topics
    assert words in check.faults[0].text and not check.passed


def test_notes_say_where_it_starts_and_whether_it_is_fused():
    assert set(levels("melu4").values()) == {"ok"}
    assert levels("elu")["start"] == "note"
    register_activation("mine", lambda x: x - x.mean())
    assert "because it uses mean" in check_activation("mine").findings[-1].text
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
