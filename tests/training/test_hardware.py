"""GPUs as mocks of torch.cuda and the meta device show them. None has run on a card."""

import errno
import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import TINY, class_folders
from torch.utils._python_dispatch import TorchDispatchMode

from melu_lib import Recipe, Training, batch
from melu_lib.activations.kernels import paths
from melu_lib.cli import _parser
from melu_lib.runs import workers
from melu_lib.runs.job import Job
from melu_lib.support.relay import Relay
from melu_lib.training import loop, views
from melu_lib.training.hardware import (
    describe_hardware,
    pick_device,
    precision_on,
    seeded,
)
from melu_lib.training.layers import install, network_with_sites

CPU, CUDA, META = map(torch.device, ("cpu", "cuda", "meta"))
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def cards(monkeypatch):
    def plug_in(*capabilities, built_for=CUDA_13, starts=True):
        def capability(device):
            return capabilities[
                device if isinstance(device, int) else device.index or 0
            ]

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Mock")
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)

    return plug_in


@pytest.mark.parametrize(
    ("card", "options", "cause"),
    [
        ((7, 0), {}, r"no code for GPU 0, Mock \(sm_70\).*cu126"),
        ((12, 0), {"built_for": ["sm_50", "sm_90"]}, "sm_120.*newer CUDA"),
        ((8, 0), {"starts": False}, "driver is probably too old.*cu126"),
    ],
)
def test_an_unusable_gpu_is_explained_and_refused_if_asked_for(
    cards, card, options, cause
):
    cards(card, **options)
    with pytest.warns(UserWarning, match=f"{cause}.*The CPU is used"):
        assert pick_device("auto") == CPU
    for name in ("cuda", "cuda:0"):
        with pytest.raises(ValueError, match=cause):
            pick_device(name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("card", "built_for"), [((8, 9), CUDA_13), ((13, 0), CUDA_13), ((9, 4), ["gfx942"])]
)
def test_a_card_that_runs_its_generations_code_or_ptx_is_used(cards, card, built_for):
    cards(card, built_for=built_for)
    assert pick_device() == CUDA


def test_a_torch_without_cuda_beside_a_driver_says_so(cards, monkeypatch):
    cards(starts=False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.warns(UserWarning, match="built without CUDA"):
        assert pick_device() == CPU


def test_only_usable_gpus_get_a_worker(cards, monkeypatch, tmp_path):
    cards((6, 1), (8, 6))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    slots = []
    monkeypatch.setattr(
        workers,
        "execute",
        lambda job, _, slot: slots.append(slot["CUDA_VISIBLE_DEVICES"]),
    )
    with (
        pytest.warns(UserWarning, match="GPU 0"),
        pytest.raises(RuntimeError, match="1 of 1 jobs"),
    ):
        assert pick_device() == torch.device("cuda:1")
        batch.run(
            class_folders(tmp_path / "cells"), tmp_path / "study", report=False, **TINY
        )
    assert slots == ["5"]


def test_mps_is_allowed_and_called_untested(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "mps (untested) in fp32" in describe_hardware(pick_device("mps"), "auto")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(ValueError, match="needs a Mac"):
        pick_device("mps")


def test_the_padding_on_mps_gives_the_same_picture(monkeypatch):
    images, sample = torch.rand(50, 1, 5, 5), torch.nn.functional.grid_sample
    view = views.random_view(50, Recipe(), torch.Generator().manual_seed(0))
    expected = views.render(images, view, 16)
    monkeypatch.setattr(
        views.F,
        "grid_sample",
        lambda x, grid, **_: sample(x, grid, "bilinear", "reflection", False),
    )
    torch.testing.assert_close(views.render(images, view, 16), expected)


def test_precision_follows_the_card_in_use_and_the_users_wish_for_tf32(
    cards, monkeypatch
):
    cards((7, 5), (8, 0))
    assert [precision_on(torch.device("cuda", index), "auto") for index in (0, 1)] == [
        "fp32",
        "bf16",
    ]
    assert precision_on(torch.device("cuda:1"), "fp32") == "fp32"
    monkeypatch.setattr(
        torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32")
    )
    assert precision_on(torch.device("cuda:1"), "fp32") == "tf32"


SETTINGS = """
import torch
from torch import backends
from melu_lib.training.hardware import seeded

def state():
    now = backends.cudnn
    precisions = now.fp32_precision, now.conv.fp32_precision
    return *precisions, now.deterministic, now.benchmark, now.enabled

for setting in (
    "backends.cudnn.benchmark = True",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.cudnn.allow_tf32 = backends.cudnn.enabled = False",
    "backends.cudnn.allow_tf32 = True; torch.set_float32_matmul_precision('high')",
):
    exec(setting)
    before = state()
    with seeded(0, torch.device("cpu")):
        assert state()[2:] == (True, False, before[-1])
        print(state()[1] == "tf32")
    assert state() == before
"""


def test_fp32_is_not_tf32_unless_asked_for_and_the_users_settings_survive():
    # In another process, since torch has no way back to the defaults of these settings.
    shown = subprocess.run(
        [sys.executable, "-c", SETTINGS], capture_output=True, text=True
    )
    assert shown.stdout.split() == ["False", "False", "False", "True"], shown.stderr


def test_seeding_repeats_inside_and_leaves_the_callers_state():
    before, drawn = torch.get_rng_state(), []
    for _ in range(2):
        with seeded(3, CPU):
            drawn.append(torch.rand(2))
    assert torch.equal(*drawn) and torch.equal(torch.get_rng_state(), before)


class Crossings(TorchDispatchMode):
    """Notes each copy of a tensor, but a CPU scalar, to or from the meta device."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = [
            x
            for x in torch.utils._pytree.tree_leaves((args, kwargs))
            if isinstance(x, torch.Tensor)
        ]
        if operation is torch.ops.aten._local_scalar_dense.default and given[0].is_meta:
            self.seen.append(operation)
            return 1.0
        result = operation(*args, **kwargs or {})
        if (
            isinstance(result, torch.Tensor)
            and result.is_meta
            and any(x.is_cpu and x.ndim for x in given)
        ):
            self.seen.append(operation)
        return result


@pytest.mark.parametrize(("held_on", "copies"), [(META, 0), (CPU, 1)])
def test_a_step_copies_nothing_but_images_that_do_not_fit(monkeypatch, held_on, copies):
    recipe = Recipe(
        preset="paper",
        backbone="small",
        size=8,
        epochs=1,
        batch_size=4,
        class_weights=True,
    )
    network, layers = network_with_sites(recipe, 2, None)
    install(network, [layer | {"activation": "aplu"} for layer in layers], META)
    unfused = torch.optim.SGD
    monkeypatch.setattr(
        torch.optim, "SGD", lambda groups, **_: unfused(groups)
    )  # meta has no fused kernels
    images, rows, counts = torch.empty(12, 3, 8, 8, device=held_on), np.arange(12), []
    with Crossings() as crossings:
        # torch.tensor(..., device=) copies without a word to the dispatcher.
        monkeypatch.setattr(torch.Tensor, "new_tensor", None)
        loop.train(
            network,
            images,
            rows % 2,
            rows,
            2,
            recipe,
            lambda: counts.append(len(crossings.seen)),
        )
    assert counts[0] > 0 and np.diff(counts).tolist() == [copies] * 2


def test_a_worker_tells_the_command_its_hardware_and_the_slow_path(
    monkeypatch, images, study, tmp_path
):
    monkeypatch.setitem(paths.KERNELS, "cpu", ("llvm", "missing"))
    monkeypatch.setattr(paths, "kernels", cache(paths.kernels.__wrapped__))
    job = Job(
        source=str(images),
        out=study,
        recipe=Recipe(**TINY),
        members={"relu": None},
        device="cpu",
        relay=tmp_path / "relay",
    )
    Training.from_notebook({"job": job.model_dump()}).run()
    said = dict(Relay(job.relay).receive())
    assert "in fp32, on the activation path fallback" in said["line"]
    assert "slower fallback" in said["warning"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
@pytest.mark.parametrize(
    "code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EIO]
)
def test_a_file_system_without_flock_trains_with_a_warning(monkeypatch, tmp_path, code):
    def refuse(*_):
        raise OSError(code, "no")

    training = Training(
        class_folders(tmp_path / "cells"),
        tmp_path / "study",
        activations="relu",
        **TINY,
    )
    monkeypatch.setattr("fcntl.flock", refuse)
    with (
        pytest.raises(OSError)
        if code == errno.EIO
        else pytest.warns(UserWarning, match="cannot lock files")
    ):
        training.run()
    assert training.plan()["done"].all() == (code != errno.EIO)


def test_slurm_options_are_quoted_as_in_a_shell(capsys):
    text = "time=5 setup='module load cuda' setup='export A=1'"
    text += " additional-parameters='nice=9 requeue=true'"
    assert _parser().parse_args(["run", "--slurm", text]).slurm == {
        "time": 5,
        "setup": ["module load cuda", "export A=1"],
        "additional_parameters": {"nice": 9, "requeue": True},
    }
    for wrong in ("setup=module load cuda", "setup='module"):
        with pytest.raises(SystemExit):
            _parser().parse_args(["run", "--slurm", wrong])
        assert "expected options such as" in capsys.readouterr().err
