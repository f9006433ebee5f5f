"""Time and memory of `melu predict --tile` on a simulated slide.

    python benchmarks/slide.py MODEL [SIDE [TISSUE]]

The slide is an SVS file of SIDE pixels a side (50,000). It shows glass, and a disc of
TISSUE of its area (0.01) that is paved with the shipped sample of Kather's tiles.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from math import ceil, pi
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from melu_lib import load_dataset, predict

PIECE, TILE = 256, 150


def pieces(side: int, tissue: float) -> Iterator[bytes]:
    """Each picture is compressed once, so the slide takes seconds to write."""
    sample = load_dataset("kather_sample", TILE).images[:300:10]
    pictures = (255 * sample).byte().permute(0, 2, 3, 1).numpy()
    paved = [np.tile(each, (2, 2, 1))[:PIECE, :PIECE].copy() for each in pictures]
    stained = [imagecodecs.jpeg8_encode(each, 80) for each in paved]
    shades = np.random.default_rng(0).integers(236, 244, (PIECE, PIECE, 3), np.uint8)
    glass = imagecodecs.jpeg8_encode(shades, 80)
    count = ceil(side / PIECE)
    for row, column in np.ndindex(count, count):
        distance = np.hypot(row / count - 0.5, column / count - 0.5)
        inside = pi * distance**2 < tissue
        yield stained[row % len(stained)] if inside else glass


def write_slide(path: Path, side: int, tissue: float) -> None:
    options = {"description": "Aperio Image Library, simulated", "metadata": None}
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for length in (side, side // 16):
            tiff.write(
                pieces(length, tissue),
                shape=(length, length, 3),
                dtype=np.uint8,
                tile=(PIECE, PIECE),
                compression="jpeg",
                **options,
            )
            if length == side:
                tiff.write(np.full((64, 64, 3), 240, np.uint8), **options)  # thumbnail


def main(model: str, side: str = "50000", tissue: str = "0.01") -> None:
    with tempfile.TemporaryDirectory() as folder:
        slide = Path(folder, "simulated.svs")
        write_slide(slide, int(side), float(tissue))
        started = time.process_time()
        table = predict(model, slide, "slide.csv", tile=TILE)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # KiB on Linux
    seconds = time.process_time() - started
    print(f"{len(table):,} tiles in {seconds:.0f} core-seconds, at most {peak:.2f} GiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
