"""Hashing files, and writing them so that a reader sees the whole or nothing."""

import errno
import hashlib
import json
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_ENOTSUPP = 524  # Linux has no name for it.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, _ENOTSUPP)


def file_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def relative_path(path: str, start: Path) -> str:
    """As `./a/b`. One on another drive of Windows stays as it is."""
    try:
        return "./" + Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path


def path_from(start: str | Path, path: str) -> str:
    """Undoes `relative_path`. Any other path or name stays as it is."""
    if not path.startswith("./"):
        return path
    return Path(os.path.normpath(os.path.join(start, path))).as_posix()


def scratch_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex[:12]}.part"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch file or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_in(path.parent)
    try:
        yield scratch
        if scratch.is_file():
            with open(scratch, "rb+") as file:
                os.fsync(file.fileno())
        _rename(scratch, path)
    except OSError as error:
        if error.errno not in DISK_FULL or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, f"The disk of {path.parent} is full") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)


def _rename(scratch: Path, path: Path) -> None:
    try:
        os.replace(scratch, path)
    except PermissionError:
        raise PermissionError(
            f"Cannot replace {path}. If it is open in another program, close it."
        ) from None


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Held by the operating system, so a killed run leaves nothing to clear.

    Without `wait` it raises Timeout if the lock is taken. A file system without locks
    gets none: a marker file would outlive a kill, and writes are atomic anyway.
    """
    with ExitStack() as held:
        try:
            held.enter_context(
                FileLock(path, fallback_to_soft=False).acquire(blocking=wait)
            )
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warnings.warn(
                f"The file system of {path.parent} cannot lock files, so runs at the "
                "same time may repeat each other's work.",
                stacklevel=1,
            )
        yield


def write_json(value: Any, path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
