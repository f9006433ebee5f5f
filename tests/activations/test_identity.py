"""An activation is the same one exactly as long as it computes the same."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import ROOT
from torch import nn

from melu_lib import register_activation
from melu_lib.activations.identity import Identity

STORED = ROOT / "tests/activations/identities.json"
PORTABLE = """
import torch
import torch.nn.functional as F
from melu_lib import register_activation

class Gated(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.around = torch.nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.pace = torch.nn.Parameter(torch.randn(channels, 1, 1))

    def forward(self, x):
        return x * self.around(x).sigmoid() + torch.sin(self.pace * x)

register_activation("gated", Gated)
register_activation("single", lambda x, a=0.1: F.mish((a * x).float()))
"""


def identity(factory, source=""):
    register_activation("mine", factory)
    return Identity.of("mine", source)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


class Leaky(nn.Module):
    def __init__(self, channels, rate=1, weight=0.0, drop=0.0):
        super().__init__()
        self.slope = nn.Parameter(torch.full((channels,), 0.25))
        self.learning_rate_scales = {"slope": rate}
        self.weight, self.drop = weight, drop

    def forward(self, x):
        return F.dropout(F.prelu(x, self.slope), self.drop, self.training)

    def penalty(self):
        return self.weight * self.slope.square().sum()


class WarmingUp(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x.relu() if self.steps < 1000 else x.tanh()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: x * x.sigmoid(), nn.SiLU),
        (lambda x, a=0.5: a * x.tanh(), lambda x, b=0.5: torch.tanh(x) * b),
        (lambda x, s=0.25: torch.where(x > 0, x, s * x), Leaky),
        (nn.RReLU, lambda: nn.RReLU()),
    ],
)
def test_another_way_to_write_it_is_the_same(one, other):
    assert identity(one, "a file").trains_as(identity(other, "a cell"))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (nn.GELU, lambda: nn.GELU("tanh")),
        (lambda x: x * (1.702 * x).sigmoid(), lambda x: x * (1.7 * x).sigmoid()),
        (lambda x: x.relu(), lambda x: x.clamp(0, 1000)),
        (lambda x: x * (x < 6), lambda x: x * (x < 6.01)),
        (lambda x: (x * x + 1e-6).sqrt(), lambda x: (x * x + 1e-8).sqrt()),
        (lambda x, a=0.0: x + a * x.sin(), lambda x, a=0.0: x + a * x.cos()),
        (lambda x, a=0.0: x + a * x.sin(), lambda x, a=0.001: x + a * x.sin()),
        (lambda x, a=0.5: a * x, lambda x, a=0.5: a.clamp(max=2) * x),
        (lambda x: x.relu(), lambda x: Doubled.apply(x).relu()),
        (Leaky, lambda channels: Leaky(channels, rate=10)),
        (Leaky, lambda channels: Leaky(channels, weight=1e-4)),
        (Leaky, lambda channels: Leaky(channels, drop=0.1)),
    ],
)
def test_any_change_to_what_training_would_do_makes_another(one, other):
    assert not identity(one).trains_as(identity(other))


def test_an_edit_behind_an_object_makes_another():
    settings = SimpleNamespace(height=1.0)
    before = identity(lambda x: x.relu() + settings.height * x.sin())
    settings.height = 1.01
    assert not Identity.of("mine").trains_as(before)


@pytest.mark.parametrize(
    "factory",
    [WarmingUp, lambda x: x * np.random.default_rng().random(), lambda x: x.rellu()],
    ids=["counts its steps", "never repeats", "cannot run"],
)
def test_what_cannot_be_told_by_its_behaviour_goes_by_its_source_too(factory):
    assert identity(factory, "one").trains_as(identity(factory, "one"))
    assert not identity(factory, "one").trains_as(identity(factory, "other"))


def test_it_leaves_random_numbers_and_shared_layers_as_they_were():
    shared, state = nn.PReLU(), torch.get_rng_state()
    usual = identity(lambda: nn.Sequential(shared, nn.Dropout()))
    with torch.inference_mode(), torch.autocast("cpu"):
        assert Identity.of("mine").trains_as(usual) and usual.settled
    assert shared.weight.tolist() == [0.25] and shared.weight.dtype == torch.float32
    assert torch.equal(state, torch.get_rng_state())


def test_it_is_what_studies_have_stored_also_on_a_processor_without_vectors():
    """Never remake the stored file: a change here would retrain users' results."""
    script = f"""{PORTABLE}
import json
from melu_lib.activations.identity import Identity
print(json.dumps([Identity.of(name).model_dump() for name in ("gated", "single")]))
"""
    plain = os.environ | {"ATEN_CPU_CAPABILITY": "default", "PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=plain)
    exec(PORTABLE, {})
    stored = json.loads(STORED.read_text())
    for then, elsewhere in zip(stored, json.loads(printed), strict=True):
        assert Identity(**then).trains_as(Identity(**elsewhere))
        assert Identity(**then).trains_as(Identity.of(then["name"], "edited"))
