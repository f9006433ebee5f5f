"""A first meeting with a GPU: its tests, its speed and a short training.

It prints one Markdown table, downloads nothing, and needs neither Jupyter nor
papermill. `--device cpu` runs the same code on tiny sizes, which checks this script
and measures nothing.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import gpu_step
import numpy as np
import pytest
import table8
import torch

from melu_lib import Training, activation_path
from melu_lib.training.hardware import describe_hardware, pick_device

Row = tuple[str, str, bool]  # what was checked, its result, and whether that is sound
TESTS = Path(__file__).parent.parent / "tests"
CUDA_TESTS = [
    "activations/test_kernels.py",
    "activations/test_modules.py",
    "activations/test_on_a_card.py",
    "activations/test_operations.py",
    "networks/test_replace.py",
    "training/test_loop.py",
    "training/test_replay.py",
    "runs/test_training.py",
]
LEAST_ACCURACY = 0.5  # Guessing among the simulated classes gets a sixth.


class Tally:
    passed = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.passed += report.when == "call" and report.passed


def kernels(device: str) -> Iterator[Row]:
    path = activation_path(device)
    yield "Activation path", path, path in ("triton", "llvm")


def tests(device: str) -> Iterator[Row]:
    files, chosen = CUDA_TESTS, "cuda"
    if device == "cpu":
        files, chosen = CUDA_TESTS[:1], "llvm and at_the_start"
    tally, flags = Tally(), ["-q", "-k", chosen]
    if device == "cuda" and find_spec("xdist"):  # Most of the time goes on compiling.
        flags += ["-n", "auto", "--maxprocesses", "8"]
    code = pytest.main([*flags, *(str(TESTS / file) for file in files)], [tally])
    yield (
        "Tests",
        f"{tally.passed} passed, exit code {int(code)}",
        code == 0 and tally.passed > 0,
    )


def speed(device: str) -> Iterator[Row]:
    backbones, names = ["resnet50", "vgg16"], ["relu", "melu8"]
    if device == "cpu":
        backbones = ["resnet18"]
    recipes = gpu_step.recipes_for(backbones, ["auto"], device)
    _, *rows = gpu_step.table(recipes, names, torch.device(device), rounds=3)
    for network, name, replayed, *_ in rows:
        yield (
            f"A step of {network} with `{name}`",
            f"ms (over ReLU's): {replayed}",
            True,
        )


def training(device: str) -> Iterator[Row]:
    members = "relu,melu8@auto,aplu,elm_raf" if device == "cuda" else "melu8"
    settings = {
        "activations": members,
        "only_fold": 0,
        "precision": "auto",
        "device": device,
    }
    if device == "cpu":
        settings |= {"epochs": 4, "size": 16}
    with tempfile.TemporaryDirectory() as folder:
        first, second = (
            Training(None, Path(folder, name), **settings).run() for name in "ab"
        )
        scores = first.scores()
        for member, state in first.status().items():
            accuracy = 0
            if state == "ok":
                accuracy = np.mean(scores[member].argmax(1) == first.labels)
            yield (
                f"Demo on simulated images, `{member}`",
                f"{accuracy:.1%} right",
                accuracy > LEAST_ACCURACY,
            )
        same = all(
            np.array_equal(scores[member], second.scores().get(member))
            for member in scores
        )
    yield "The demo again", "the same scores" if same else "other scores", same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device, started = parser.parse_args().device, time.monotonic()
    try:
        hardware = describe_hardware(pick_device(device), "auto")
    except ValueError as error:
        sys.exit(str(error))
    rows: list[Row] = [("Machine", f"{hardware} torch {torch.__version__}", True)]
    with redirect_stdout(sys.stderr):  # The table alone goes to stdout.
        for check in (kernels, tests, speed, training):
            try:
                rows.extend(check(device))
            except Exception as error:  # Time on a card is scarce: the others go on.
                traceback.print_exc()
                rows.append((check.__name__.capitalize(), type(error).__name__, False))
    rows.append(("Time for all this", f"{time.monotonic() - started:.0f} s", True))
    lines = [[name, text if ok else f"**FAILED:** {text}"] for name, text, ok in rows]
    table8.show([["Check", "Result"], *lines])
    return 0 if all(ok for *_, ok in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
