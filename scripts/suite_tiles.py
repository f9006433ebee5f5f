"""Makes data/suite/kather.webp from the 5,000 tiles of `kather2016`.

python scripts/suite_tiles.py FOLDER
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from melu_lib import resource
from melu_lib.datasets.suite import SIDE

TILES_IN_A_ROW = 40


def shuffled(folder: Path) -> list[Path]:
    def key(file: Path) -> str:
        return hashlib.sha256(file.stem.encode()).hexdigest()

    return sorted(folder.glob("*CRC-Prim*"), key=key)


def small(file: Path) -> np.ndarray:
    """With 64 levels a colour, so that all fit in 5 MB with no further loss."""
    with Image.open(file) as tile:
        resized = tile.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BOX)
    return np.asarray(resized) // 4


if __name__ == "__main__":
    classes = [shuffled(each) for each in sorted(Path(sys.argv[1]).rglob("0[1-8]_*/"))]
    in_turn = [file for turn in zip(*classes, strict=True) for file in turn]
    tiles = np.stack([small(file) for file in in_turn])
    rows = tiles.reshape(-1, TILES_IN_A_ROW, SIDE, SIDE, 3).swapaxes(1, 2)
    sheet = rows.reshape(-1, TILES_IN_A_ROW * SIDE, 3)
    Image.fromarray(sheet).save(resource("data/suite") / "kather.webp", lossless=True)
