"""A replayed step trains the very same network, and a user's Python is not frozen."""

import numpy as np
import pytest
import torch
from support import TINY, needs_cuda

from melu_lib import Recipe, Training, register_activation
from melu_lib.members import network
from melu_lib.training import hardware
from melu_lib.training.layers import may_replay


@pytest.mark.parametrize(
    ("backbone", "activations", "wanted"),
    [
        ("resnet50", ["melu8@255", "pau", "relu"], True),
        ("resnet50", [], True),
        ("resnet50", ["relu", "tanh"], False),
        ("timm/convnext_atto", ["melu8@1"], False),
    ],
)
def test_only_the_librarys_own_code_is_replayed(backbone, activations, wanted):
    register_activation("tanh", lambda x: x.tanh())
    layers = [{"activation": name} for name in activations]
    assert may_replay(Recipe(backbone=backbone), layers) == wanted


def trained(images, study, member, **settings):
    settings = TINY | {"epochs": 6, "batch_size": 4, "device": "cuda"} | settings
    training = Training(images, study, activations=member, only_fold=0, **settings)
    training.run()
    (path,) = study.rglob("*.npz")
    return {key: array for key, array in np.load(path).items() if key != "about"}


@pytest.fixture
def replays(monkeypatch):
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda self: graphs.append(1) or replay(self)
    )
    return graphs


@needs_cuda
@pytest.mark.parametrize(
    ("member", "settings"),
    [
        ("melu8", {"precision": "bf16", "activation_rate": 10}),
        ("aplu@4", {"optimiser": "sgd", "class_weights": True}),
        ("pau", {"flip": False, "zoom": 1}),
        ("melu4@auto", {"flip": False, "zoom": 1, "oversample": 2}),
        ("stochastic", {"trainable": "activations"}),
        ("prelu", {"backbone": "resnet18", "weights": "none", "size": 64}),
        (
            "relu",
            {"backbone": "vgg16", "weights": "none", "size": 32},
        ),  # It has dropout.
    ],
)
def test_replays_on_cuda_give_the_same_bits(
    images, tmp_path, monkeypatch, replays, member, settings
):
    replayed = trained(images, tmp_path / "a", member, **settings)
    assert len(replays) == 10
    monkeypatch.setattr(network, "may_replay", lambda *_: False)
    launched = trained(images, tmp_path / "b", member, **settings)
    assert len(replays) == 10 and np.isfinite(launched["scores"]).all()
    np.testing.assert_equal(replayed, launched)


@needs_cuda
def test_images_that_do_not_fit_on_cuda_train_alike(images, tmp_path, monkeypatch):
    on_the_card = trained(images, tmp_path / "a", "melu4")
    monkeypatch.setattr(hardware.torch.cuda, "mem_get_info", lambda _: (0, 0))
    np.testing.assert_equal(trained(images, tmp_path / "b", "melu4"), on_the_card)


@needs_cuda
def test_a_users_formula_is_followed_at_every_step_on_cuda(images, study, replays):
    calls = []

    @register_activation("annealed")
    def annealed(x, gain=1.0):
        calls.append(x.device.type)
        return gain * x.relu()

    trained(images, study, "annealed")
    assert not replays and calls.count("cuda") >= 12 * 4


@needs_cuda
def test_folds_leave_no_memory_behind_on_cuda(images, tmp_path):
    held = []
    for name in "abc":
        trained(images, tmp_path / name, "melu4")
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1]
