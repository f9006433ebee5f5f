"""Finds the image files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted

from melu_lib.datasets.images import is_image_file
from melu_lib.support.ledger import LEDGER, own_files

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
_MAP_ENDING = ".map.png"  # of what `melu predict` draws, wherever it is copied to


def find_images(root: Path) -> tuple[list[str], list[str]]:
    """The images in natural order, and what was passed over, as relative paths."""
    found = dict(_visit(root, "", {root.resolve(), *root.resolve().parents}))
    images = [path for path, is_image in found.items() if is_image]
    skipped = [path for path, is_image in found.items() if not is_image]
    return natsorted(sorted(images)), natsorted(skipped)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS or name.endswith(_MAP_ENDING)


def _visit(folder: Path, prefix: str, above: set[Path]) -> Iterator[tuple[str, bool]]:
    names = set(os.listdir(folder))
    if prefix and (not names or names & {"study.json", "model.json"}):
        yield prefix, False
        return
    drawn = own_files(folder / name for name in names) if LEDGER in names else set()
    for name in names - {LEDGER}:
        path = os.path.join(folder, name)
        if is_clutter(name) or (drawn and Path(path) in drawn):
            yield prefix + name, False
        elif not os.path.isdir(path):
            yield prefix + name, is_image_file(path)
        elif (real := Path(path).resolve()) not in above:  # A link may lead back up.
            yield from _visit(real, f"{prefix}{name}/", above | {real})
