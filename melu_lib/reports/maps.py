"""The pictures that `melu predict` writes, and the names of their files."""

import io
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path, PurePosixPath

import pandas as pd
from matplotlib.figure import Figure

from melu_lib.models.classifying import Classified
from melu_lib.models.evidence import evidence
from melu_lib.models.loading import Members
from melu_lib.models.tiles import TiledImage
from melu_lib.plots.maps import plot_class_map, plot_evidence
from melu_lib.support.messages import printable
from melu_lib.support.outputs import writing

_LONGEST_STEM = 60  # letters of up to 4 bytes, within a file name's 255


def save_evidence(members: Members, batch: Classified, folder: Path) -> pd.Series:
    """Draws each image's evidence for its class. Returns the files' names, by row."""
    read = batch.table[batch.table["error"] == ""]
    names = []
    for row, image in zip(read.itertuples(), batch.images, strict=True):
        found = evidence(members, image, members.record.classes.index(row.prediction))
        caption = f"{row.prediction}, {row.confidence:.0%}"
        content = _png(plot_evidence([image.numpy()], [found], [caption]))
        names.append(_add(content, folder, row.name).name)
    return pd.Series(names, read.index, str)


def class_map_files(folder: Path, images: list[str]) -> list[Path]:
    """A file for each image. No two differ only in capitals."""
    taken: set[str] = set()
    files = []
    for image in images:
        name = next(name for name in _names(image) if name.casefold() not in taken)
        taken.add(name.casefold())
        files.append(folder / name)
    return files


def save_class_map(tiled: TiledImage, file: Path) -> None:
    if tiled.overview is None or tiled.areas is None:
        return
    title = printable(PurePosixPath(tiled.table["path"][0]).name)
    shares = tiled.areas / tiled.areas.sum()
    figure = plot_class_map(tiled.overview, tiled.class_map, shares, title)
    with writing(file) as scratch:
        scratch.write_bytes(_png(figure))


def _add(content: bytes, folder: Path, image: str) -> Path:
    """Under the first of the image's names that is free, or that has this very map."""
    for name in _names(image):
        path = folder / name
        if path.is_file() and path.read_bytes() == content:
            break
        if not (path.exists() or path.is_symlink()):
            with writing(path) as scratch:
                scratch.write_bytes(content)
            break
    return path


def _names(image: str) -> Iterator[str]:
    """Names that tell an image by its folder and file."""
    ending = "_".join(PurePosixPath(image).parts[-2:])
    stem = re.sub(r"[^\w.-]+", "_", ending)[-_LONGEST_STEM:].strip("._")
    yield f"{stem}.map.png"
    for number in count(2):
        yield f"{stem}-{number}.map.png"


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
