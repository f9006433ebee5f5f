"""Unpacks zip and tar archives, whole or not at all, and never outside their folder."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from melu_lib.support.files import atomic

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
MAX_UNPACKED_BYTES = 100 * 2**30
MAX_ENTRIES = 2_000_000


def unpack(archive: Path, folder: Path) -> Path:
    with atomic(folder) as scratch:
        scratch.mkdir()
        room = shutil.disk_usage(scratch).free
        count = total = 0

        def admit(name: str, size: int) -> None:
            nonlocal count, total
            count, total = count + 1, total + size
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise ValueError(
                    f"{archive.name} is refused: {name!r} would lie outside its folder."
                )
            if count > MAX_ENTRIES or total > MAX_UNPACKED_BYTES:
                limits = f"{MAX_UNPACKED_BYTES >> 30} GiB or {MAX_ENTRIES:,} files"
                raise ValueError(
                    f"{archive.name} unpacks to more than the limit of {limits}."
                )
            if total > room:
                raise OSError(
                    f"{archive.name} unpacks to more than the {room / 2**30:.1f} GiB free in {folder.parent}."
                )

        try:
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
                    for entry in zipped.infolist():
                        entry.filename = entry.filename.replace(
                            "\\", "/"
                        )  # As PowerShell writes them.
                        admit(entry.filename, entry.file_size)
                    zipped.extractall(scratch, zipped.infolist())
            else:
                _untar(archive, scratch.resolve(), admit)
        except UnicodeDecodeError:
            raise ValueError(
                f"The names in {archive.name} are not UTF-8. Unpack it yourself."
            ) from None
        except (
            zipfile.BadZipFile,
            tarfile.TarError,
            EOFError,
            zlib.error,
            RuntimeError,
        ) as error:
            raise ValueError(f"Cannot unpack {archive.name}: {error}") from error
    return folder


def _untar(archive: Path, folder: Path, admit: Callable[[str, int], None]) -> None:
    """Writes only plain files and folders. tarfile's own filter is not in Python before 3.11.4."""
    links = []
    with tarfile.open(archive) as tarred:
        for member in tarred:
            admit(member.name, member.size)
            path = folder / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym() or member.islnk():
                links.append(
                    (
                        member.name,
                        (path.parent if member.issym() else folder) / member.linkname,
                    )
                )
            elif content := tarred.extractfile(member):
                with open(path, "wb") as file:
                    shutil.copyfileobj(content, file)
    for name, target in links:
        if not (target.resolve().is_relative_to(folder) and target.is_file()):
            raise tarfile.TarError(
                f"{name!r} is a link to a folder or to the outside. Unpack it yourself."
            )
        admit(name, target.stat().st_size)
        shutil.copyfile(target, folder / name)
