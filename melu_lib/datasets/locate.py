"""Finds the files that a table names."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from natsort import natsorted

from melu_lib.datasets.masks import find_masks
from melu_lib.datasets.walk import find_images


class SeveralFolders(Exception):
    """The names of a table fit the images of more than one folder."""

    def __init__(self, folders: list[Path]) -> None:
        self.folders = folders


class Finder:
    """Turns a table's cells into paths from `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def as_written(self, cell: str) -> str | None:
        """An absolute path from another machine is found by its ending."""
        endings = [cell.replace("\\", "/")]
        if PureWindowsPath(cell).anchor:
            parts = PureWindowsPath(cell).parts
            endings += ["/".join(parts[start:]) for start in range(1, len(parts))]
        # macOS splits accents off.
        for ending in endings + [normalize("NFD", ending) for ending in endings]:
            file = self.folder / ending
            if os.path.isfile(file):
                if file.drive == self.folder.drive:
                    return Path(os.path.relpath(file, self.folder)).as_posix()
                return Path(ending).as_posix()
        return None

    def matches(self, cell: str) -> list[str]:
        """The images anywhere below that end so, with or without their extension."""
        written = cell.replace("\\", "/").removeprefix("./")
        named = self._by_name.get(written.rpartition("/")[2], [])
        return [path for path in named if _ends_in(path, written)]

    def locate(self, cells: Sequence[str]) -> list[str | None]:
        """Searches only if no path is right as written: else a namesake could stand in
        for a missing file."""
        written = [self.as_written(cell) for cell in cells]
        if any(written):
            return written
        found = [self.matches(cell) for cell in cells]
        if any(len(paths) > 1 for paths in found):
            found = self._in_one_folder(found)
        return [paths[0] if len(paths) == 1 else None for paths in found]

    def _in_one_folder(self, found: list[list[str]]) -> list[list[str]]:
        """That which has every image, as `train` has beside a shorter `test`."""
        folders = [set(map(os.path.dirname, paths)) for paths in found if paths]
        complete = set.intersection(*folders)
        if len(complete) != 1:
            choices = natsorted(complete or set.union(*folders))
            raise SeveralFolders([self.folder / name for name in choices])
        return [[p for p in paths if os.path.dirname(p) in complete] for paths in found]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        images = find_images(self.folder)[0]
        masks = find_masks(self.folder, images)
        index = defaultdict(list)
        for path in images:
            if path not in masks:
                name = normalize("NFC", path.rpartition("/")[2])
                for key in {name, os.path.splitext(name)[0]}:
                    index[key].append(path)
        return index


def _ends_in(path: str, written: str) -> bool:
    whole = "/" + normalize("NFC", path)
    return any(p.endswith("/" + written) for p in (whole, os.path.splitext(whole)[0]))
