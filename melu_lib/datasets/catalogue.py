"""The paper's 13 image sets and the shipped sample: whose they are, and where."""

import os
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pooch

from melu_lib.datasets.archives import unpack
from melu_lib.datasets.folders import list_folder
from melu_lib.datasets.groups import groups_from_pattern
from melu_lib.datasets.listing import Layout, Listing
from melu_lib.datasets.notes import Note
from melu_lib.datasets.walk import find_images
from melu_lib.support.files import json_hash, locked
from melu_lib.support.resources import resource


@dataclass(frozen=True)
class Entry:
    title: str
    citation: str
    licence: str
    layout: str
    code: str = ""  # the column in the paper's tables
    shipped: str | None = None  # the folder, for a set that comes with the library
    archive: str = ""
    url: str | None = None
    checksum: str | None = None
    subfolder: str | None = None  # a flat folder whose file names hold the label
    label_pattern: str = ""
    group_noun: str = ""  # what the groups are, where the file names do not say


@cache
def catalogue() -> dict[str, Entry]:
    entries = tomllib.loads(resource("data/catalogue.toml").read_text(encoding="utf-8"))
    return {name: Entry(**entry) for name, entry in entries.items()}


def data_home() -> Path:
    home = os.environ.get("MELU_DATA") or pooch.os_cache("melu")
    return Path(home).expanduser().absolute()


def needs_download(source: str) -> bool:
    entry = catalogue().get(source)
    if entry is None or entry.shipped:
        return False
    return not ((data_home() / source).exists() or os.path.exists(source))


def list_catalogued(name: str, layout: Layout) -> Listing:
    entry = catalogue()[name]
    if entry.shipped:
        listing = list_folder(resource(entry.shipped), layout)
        credit = Note.of("credit", citation=entry.citation, licence=entry.licence)
        listing.notes.append(credit)
        return listing
    folder = _obtain(name, entry)
    flat = next(folder.glob(f"**/{entry.subfolder}"), None) if entry.subfolder else None
    if flat is None:
        return list_folder(folder, layout)
    paths = [path for path in find_images(flat)[0] if path.lower().endswith("_myc.tif")]
    return Listing(flat, paths, groups_from_pattern(paths, entry.label_pattern))


def unpack_to_cache(archive: Path) -> Path:
    """A user's own archive is unpacked once, and again when it changes."""
    status = archive.stat()
    stamp = json_hash([str(archive.resolve()), status.st_size, status.st_mtime_ns])[:16]
    folder = Path(pooch.os_cache("melu")) / "unpacked" / stamp
    with locked(folder.with_suffix(".lock")):
        return folder if folder.is_dir() else unpack(archive, folder)


def _obtain(name: str, entry: Entry) -> Path:
    home = data_home()
    folder, archive = home / name, home / entry.archive
    if folder.is_dir():
        return folder
    by_hand = (
        f"Put the folder at {folder} or the archive at {archive}, or set MELU_DATA to "
        "where it is."
    )
    if not (entry.url or archive.exists()):
        raise FileNotFoundError(f"No download address is known for {name}. {by_hand}")
    with locked(home / f".{name}.lock"):
        if folder.is_dir():
            return folder
        if not archive.exists():
            try:
                pooch.retrieve(entry.url, entry.checksum, entry.archive, home)
            except (OSError, ValueError) as error:
                raise OSError(
                    f"Cannot download {name} from {entry.url}: {error}\n{by_hand}"
                ) from error
        elif entry.checksum:  # pooch would replace a file that the user put there.
            algorithm, _, expected = entry.checksum.partition(":")
            if pooch.file_hash(archive, algorithm) != expected:
                raise ValueError(
                    f"{archive} does not have the checksum of {name}. If you trust "
                    f"it, unpack it to {folder}."
                )
        return unpack(archive, folder)
