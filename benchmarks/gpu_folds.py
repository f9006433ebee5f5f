"""Folds a minute on one GPU: launched step by step, replayed, and with more workers.

A fold is the default recipe for 400 steps on `kather_sample`, from random weights, and
its scoring. Each worker first trains a fold that is not timed. `--device cpu` runs the
same code on tiny sizes, which checks this script and measures nothing.
"""

import argparse
import io
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from table8 import show

from melu_lib import Study, Training
from melu_lib.members import network

MEMBERS = ["relu", "prelu", "melu8@1", "aplu@1"]
WORKERS = 4
# Whether steps are replayed, and by how many workers. Each has a fold of its own.
WAYS = {"launched": (False, 1), "replayed": (True, 1), "4 workers": (True, WORKERS)}


def work(fold: int, folder: Path, device: str, together: Any) -> dict[str, float]:
    """The seconds that each way takes, until all its workers have ended."""
    torch.set_num_threads(1)
    steps, size = (400, 96) if device == "cuda" else (1, 32)
    settings = {"preset": "tuned", "weights": "none", "size": size, "groups": "none"}
    settings |= {"activations": MEMBERS, "repeats": 1, "only_fold": fold}

    def training(study: str, steps: int) -> Training:
        length = {"min_steps": steps, "max_steps": steps}
        return Training(
            "kather_sample", folder / study, device=device, **settings, **length
        )

    seconds = {}
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        training("warm-up", min(steps, 4)).run()
        trainings = {way: training(way, steps) for way in WAYS}
        for way, (replays, workers) in WAYS.items():
            never = patch.object(network, "may_replay", lambda *_: False)
            together.wait()
            started = time.perf_counter()
            if fold < workers:
                with nullcontext() if replays else never:
                    trainings[way].run()
            together.wait()
            seconds[way] = time.perf_counter() - started
    return seconds


def first_fold(study: Path) -> np.ndarray:
    results = Study.open(study).experiment().stored.results
    return np.stack([results[member][0].arrays["scores"] for member in MEMBERS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device, processes = parser.parse_args().device, get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.Manager() as manager,
        ProcessPoolExecutor(WORKERS, processes) as pool,
    ):
        shared = Path(folder), device, manager.Barrier(WORKERS, timeout=900)
        workers = [pool.submit(work, fold, *shared) for fold in range(WORKERS)]
        seconds = workers[0].result()
        scores = {way: first_fold(Path(folder, way)) for way in WAYS}
    rows = [["steps", "folds a minute", "scores"]]
    for way, (_, workers) in WAYS.items():
        is_same = np.array_equal(scores[way], scores["launched"])
        rate = 60 * workers * len(MEMBERS) / seconds[way]
        rows.append([way, f"{rate:.1f}", "the same" if is_same else "others"])
    show(rows)


if __name__ == "__main__":
    main()
