"""A first meeting with a GPU: its tests, the paper's Table 8 and a short training.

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
from pathlib import Path

import numpy as np
import pytest
import table8
import torch

from melu_lib import Training, activation_path
from melu_lib.training.hardware import (
    describe_hardware,
    exact_convolutions,
    pick_device,
)

Row = tuple[str, str, bool]  # what was checked, its result, and whether that is sound
TESTS = Path(__file__).parent.parent / "tests"
CUDA_TESTS = [
    "activations/test_kernels.py",
    "activations/test_modules.py",
    "activations/test_on_a_card.py",
    "activations/test_operations.py",
    "networks/test_replace.py",
    "training/test_loop.py",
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
    tally = Tally()
    code = pytest.main(
        ["-q", "-k", chosen, *(str(TESTS / file) for file in files)], [tally]
    )
    yield (
        "Tests",
        f"{tally.passed} passed, exit code {int(code)}",
        code == 0 and tally.passed > 0,
    )


def speed(device: str) -> Iterator[Row]:
    options = argparse.Namespace(device=device, modes=["training", "inference"])
    if device == "cuda":
        options.activations = ["melu4", "melu8", "srelu", "aplu"]
        options.backbones, options.dtypes = ["resnet50", "vgg16"], ["fp32", "bf16"]
        options.batch, options.size, options.rounds = 30, 224, 9
    else:
        options.activations = ["melu8"]
        options.backbones, options.dtypes = ["resnet18"], ["fp32"]
        options.batch, options.size, options.rounds = 2, 32, 1
    if device == "cuda" and torch.cuda.get_device_capability()[0] < 8:
        options.dtypes = ["fp32"]
    with exact_convolutions():
        for labels, jobs in table8.network_jobs(options):
            seconds, ratios = table8.race(jobs, options.rounds, device)
            others = ", ".join(
                f"`{name}` {x:.2f}"
                for name, x in zip(options.activations, ratios, strict=True)
            )
            step = (
                f"{', '.join(labels)}, {options.batch} images of {options.size} pixels"
            )
            yield step, f"ReLU {1000 * seconds:.1f} ms; over that: {others}", True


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
