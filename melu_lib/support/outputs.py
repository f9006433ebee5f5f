"""The one check of where a command may write, made before it does any work.

A command replaces only what it, or another `melu` command, wrote and nobody has changed
since. To know those files, each folder that gets one keeps their hashes in `LEDGER`.
"""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from melu_lib.support.files import atomic, file_hash, scratch_in

LEDGER = ".melu-outputs"


def settle_file(
    path: str | Path, inputs: Iterable[str | Path] = (), suffix: str = ""
) -> Path:
    """Where the file will really lie. `inputs` are what the command reads."""
    return settle_files([path], inputs, suffix)[0]


def settle_files(
    paths: Iterable[str | Path], inputs: Iterable[str | Path] = (), suffix: str = ""
) -> list[Path]:
    """As `settle_file`, for all the files of one command."""
    settled = [_real(path) for path in paths]
    _refuse_clashes(settled)
    for folder in {path.parent for path in settled}:
        settle_folder(folder)
    for path in settled:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
        if suffix and path.suffix.lower() != suffix:
            raise ValueError(f"The name of {path} must end in {suffix}.")
    present = [path for path in settled if path.exists()]
    if present:
        _refuse_inputs(present, inputs)
        _refuse_foreign(present)
    return settled


def settle_folder(path: str | Path, empty: bool = False) -> Path:
    """Where the folder will really lie. It can be made, or is there and writable."""
    folder = _real(path)
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file, and a folder is needed there.")
    probe = scratch_in(nearest)  # On Windows, os.access says yes to any folder.
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise PermissionError(f"Cannot write in {nearest}: it is read-only.") from None
    # A hidden file, or what a killed command left, is in nobody's way.
    if empty and any(folder.glob("[!.]*")):
        raise FileExistsError(f"{folder} is not empty. Name a new folder.")
    return folder


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a scratch file, which then becomes the settled `path` and is recorded."""
    with atomic(path) as scratch:
        yield scratch
        if path.exists():  # The user may have saved it while the command worked.
            _refuse_foreign([path])
        # Appended, so that two commands at once cannot lose each other's lines.
        with open(path.parent / LEDGER, "a", encoding="ascii") as ledger:
            ledger.write(file_hash(scratch) + "\n")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder, whose contents become those of the settled `folder`."""
    # Its files are moved, since renaming a folder fails on Windows while a scanner
    # reads one of them, and anywhere onto a mount point.
    is_new = not folder.exists()
    scratch = scratch_in(folder)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        # The record that marks a study or a model as whole goes last.
        for path in sorted(scratch.iterdir(), key=lambda path: path.suffix == ".json"):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def own_files(paths: Iterable[Path]) -> set[Path]:
    """Those of the files that a command wrote, and that are still as it left them."""
    ledgers: dict[Path, set[str]] = {}
    own = set()
    for path in paths:
        if path.parent not in ledgers:
            ledgers[path.parent] = _read_ledger(path.parent)
        hashes = ledgers[path.parent]
        if hashes and path.is_file() and file_hash(path) in hashes:
            own.add(path)
    return own


def _read_ledger(folder: Path) -> set[str]:
    ledger = folder / LEDGER
    if not ledger.is_file():
        return set()
    return set(ledger.read_text(encoding="ascii", errors="replace").split())


def _real(path: str | Path) -> Path:
    """A link is followed, since replacing it would leave its target as it was."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _refuse_clashes(paths: list[Path]) -> None:
    """Capitals do not count, as on Windows and macOS."""
    seen: set[str] = set()
    for path in paths:
        if str(path).casefold() in seen:
            raise ValueError(f"Two outputs would both be written to {path}.")
        seen.add(str(path).casefold())


def _refuse_inputs(present: list[Path], inputs: Iterable[str | Path]) -> None:
    read = {_identity(each) for each in map(_real, inputs) if each.exists()}
    for path in present:
        if _identity(path) in read:
            raise FileExistsError(
                f"{path} is an input of this command, and would be replaced. "
                "Write the output elsewhere."
            )


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _refuse_foreign(present: list[Path]) -> None:
    own = own_files(present)
    for path in present:
        if path not in own:
            raise FileExistsError(
                f"{path} would be replaced, but melu did not write it or it has been "
                "changed since. Move it away, or write the output elsewhere."
            )
