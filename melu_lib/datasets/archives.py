"""Unpacks zip and tar archives, whole or not at all, and only inside their folder."""

import os
import re
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from melu_lib.support.files import atomic

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
MAX_UNPACKED_BYTES = 100 * 2**30
MAX_ENTRIES = 2_000_000
# Windows would take these for a hidden stream or a device.
_NOT_ON_WINDOWS = re.compile(
    r'(?i)[<>:"|?*]|(^|/)(con|prn|aux|nul|com\d|lpt\d)([./]|$)'
)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, RuntimeError)


class _Gate:
    """Refuses an entry before it is written."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self.name, self.place = archive.name, folder.parent
        self.room = shutil.disk_usage(folder).free
        self.count = self.total = 0
        self.ignores_case = folder.with_name(folder.name.swapcase()).exists()
        self.spellings: dict[str, str] = {}

    def admit(self, name: str, size: int) -> None:
        self.count += 1
        self.total += size
        self._check_name(name)
        if self.count > MAX_ENTRIES or self.total > MAX_UNPACKED_BYTES:
            limits = f"{MAX_UNPACKED_BYTES >> 30} GiB or {MAX_ENTRIES:,} files"
            raise ValueError(f"{self.name} unpacks to more than the limit of {limits}.")
        if self.total > self.room:
            free = f"{self.room / 2**30:.1f} GiB free in {self.place}"
            raise OSError(f"{self.name} unpacks to more than the {free}.")

    def _check_name(self, name: str) -> None:
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise ValueError(
                f"{self.name} is refused: {name!r} would lie outside its folder."
            )
        if os.name == "nt" and _NOT_ON_WINDOWS.search(name):
            raise ValueError(
                f"{self.name} holds {name!r}, a name that Windows forbids."
            )
        if self.ignores_case:
            first = self.spellings.setdefault(name.casefold(), name)
            if first != name:
                raise ValueError(
                    f"{self.name} holds {first} and {name}, which this disk cannot "
                    "tell apart. Rename one."
                )


def unpack(archive: Path, folder: Path) -> Path:
    extract = _unzip if archive.suffix.lower() == ".zip" else _untar
    with atomic(folder) as scratch:
        scratch.mkdir()
        try:
            extract(archive, scratch.resolve(), _Gate(archive, scratch))
        except UnicodeDecodeError:
            raise ValueError(
                f"The names in {archive.name} are not UTF-8. Unpack it yourself."
            ) from None
        except _DAMAGE as error:
            raise ValueError(f"Cannot unpack {archive.name}: {error}") from error
    return folder


def _unzip(archive: Path, folder: Path, gate: _Gate) -> None:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
        for entry in zipped.infolist():
            # PowerShell writes backslashes.
            entry.filename = entry.filename.replace("\\", "/")
            gate.admit(entry.filename, entry.file_size)
        zipped.extractall(folder, zipped.infolist())


def _untar(archive: Path, folder: Path, gate: _Gate) -> None:
    """Writes only plain files and folders. tarfile's filter came with Python 3.11.4."""
    links = []
    with tarfile.open(archive) as tarred:
        for member in tarred:
            gate.admit(member.name, member.size)
            path = folder / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym() or member.islnk():
                start = path.parent if member.issym() else folder
                links.append((member.name, start / member.linkname))
            elif content := tarred.extractfile(member):
                with open(path, "wb") as file:
                    shutil.copyfileobj(content, file)
    for name, target in links:
        if not (target.resolve().is_relative_to(folder) and target.is_file()):
            raise tarfile.TarError(
                f"{name!r} is a link to a folder or to the outside. Unpack it yourself."
            )
        gate.admit(name, target.stat().st_size)
        shutil.copyfile(target, folder / name)
