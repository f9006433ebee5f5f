"""Time and peak memory of each command, by the number of generated 64-pixel PNGs.

python benchmarks/scale.py [--quick] [COUNT ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

COMMANDS = {
    "check": "check images --preset demo",
    "run": "run images --preset demo --activations melu4 --epochs 1 --folds 2 "
    "--no-report --out study",
    "report": "report study",
    "fit": "fit study --out model",
    "predict": "predict model images",
}
QUICK = {"quick": "run images --preset quick --only-fold 0 --no-report"}


def write_images(root: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for index in range(count):
        label = index % 4
        path = root / f"class{label}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 100, (64, 64, 3)) + random.integers(
            30 * label, 30 * label + 40
        )
        Image.fromarray(pixels.astype(np.uint8)).save(path, compress_level=0)


def measure(command: str, folder: Path) -> dict[str, float]:
    """Memory is the peak sum over the command's processes, read five times a second."""
    started, worked, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    process = psutil.Popen(
        [sys.executable, "-m", "melu_lib", *command.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"melu {command} failed")
    return {
        "seconds": time.perf_counter() - started,
        "core-seconds": sum(os.times()[2:4]) - worked,
        "MiB": peak / 2**20,
    }


def main(counts: list[int], commands: dict[str, str]) -> None:
    rows = {}
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder) / "images", count)
            rows |= {
                (name, count): measure(command, Path(folder))
                for name, command in commands.items()
            }
    print(pd.DataFrame(rows).T.unstack().loc[list(commands)].round().to_string())


if __name__ == "__main__":
    counts = [int(word) for word in sys.argv[1:] if word != "--quick"]
    main(counts or [5_000, 50_000], QUICK if "--quick" in sys.argv else COMMANDS)
