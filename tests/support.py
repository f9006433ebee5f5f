"""Small image sets and runs that many tests share."""

import copy
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from melu_lib.activations import reference_path

ROOT = Path(__file__).parent.parent
REAL_DATA = ROOT.parent / "shared" / "datasets"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the real image sets are not in ../shared"
)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]

TINY = {"preset": "demo", "size": 16, "epochs": 2, "folds": 2}
TINY_FLAGS = [
    word for name, value in TINY.items() for word in (f"--{name}", str(value))
]
MELU = [sys.executable, "-P", "-m", "melu_lib"]

PLUGIN = """
import torch
from melu_lib import register_activation

@register_activation("gain")
class Gain(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(channels))

    def forward(self, x):
        return x.relu() * self.gain.view(-1, *[1] * (x.ndim - 2))

@register_activation("explodes")
class Explodes(Gain):
    def forward(self, x):
        return super().forward(x) * float("nan")

@register_activation("raises")
class Raises(Gain):
    def forward(self, x):
        raise ArithmeticError("no such number")
"""


def results(layer, x, g, **options):
    """The value, and the gradients of the input and of each parameter."""
    x = x.detach().requires_grad_()
    y = layer(x)
    return [y, *torch.autograd.grad(y, [x, *layer.parameters()], g, **options)]


def expected(layer, x, g, dtype=torch.float64, **options):
    """The `results` of the plain formula."""
    with reference_path():
        return results(
            copy.deepcopy(layer).to(dtype), x.to(dtype), g.to(dtype), **options
        )


def noise(seed, shape=(16, 16), low=0, high=256):
    return np.random.default_rng(seed).integers(low, high, shape, dtype=np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
        path, **options
    )
    return path


def write_images(root, names):
    for seed, name in enumerate(names):
        save(root / name, noise(seed))
    return root


def class_folders(root, classes=("dark", "light"), count=8, seed=0):
    """Classes that differ in brightness, which any member learns in a few steps."""
    for level, name in enumerate(classes):
        for index in range(count):
            pixels = noise([seed, level, index], low=60 * level, high=60 * level + 60)
            save(root / name / f"{index}.png", pixels)
    return root


def melu(*arguments, **options):
    return subprocess.run(
        [*MELU, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )


def result_files(study):
    # Unlike rglob, os.walk passes over a scratch folder that has just gone.
    found = (Path(top, name) for top, _, names in os.walk(study) for name in names)
    return {
        path.relative_to(study): path.stat().st_mtime_ns
        for path in found
        if path.suffix == ".npz"
    }


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
