"""The one check of where a command may write, made before it does any work.

A command replaces only what a `melu` command wrote and nobody has changed since, which
`ledger.py` knows.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import Timeout

from melu_lib.support.files import atomic, locked, scratch_in
from melu_lib.support.ledger import LEDGER, Ledger, own_files, record

_LOCK = ".melu-filling"
_WAY_OUT = "Move it away, or write the output elsewhere."


def settle_file(
    path: str | Path, inputs: Iterable[str | Path] = (), suffix: str = ""
) -> Path:
    """Where the file will really lie. `inputs` are what the command reads."""
    file = _real(path)
    if suffix and file.suffix.lower() != suffix and not file.is_dir():
        raise ValueError(f"The name of {file} must end in {suffix}.")
    return settle_files([file], inputs)[0]


def settle_files(
    paths: Iterable[str | Path], inputs: Iterable[str | Path] = ()
) -> list[Path]:
    """As `settle_file`, for several."""
    settled = [_real(path) for path in paths]
    _refuse_clashes(settled)
    for folder in {path.parent for path in settled}:
        settle_folder(folder)
    for path in settled:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    present = [path for path in settled if path.exists()]
    if present:
        _refuse_inputs(present, inputs)
        _refuse_foreign(present)
    return settled


def settle_folder(path: str | Path, empty: bool = False) -> Path:
    """Where the folder will really lie. It can be made, or is there and writable."""
    folder = _real(path)
    nearest = _nearest_folder(folder)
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


def is_marked(folder: Path, marker: str, names: Collection[str]) -> bool:
    """Whether it has `marker`, as a study has. If not, `names` must be free in it."""
    present = set(os.listdir(folder)) if _nearest_folder(folder) == folder else set()
    if marker not in present and (taken := present.intersection(names)):
        raise FileExistsError(
            f"{folder} is not a {Path(marker).stem}, and already holds {min(taken)}. "
            "Choose another --out."
        )
    return marker in present


@contextmanager
def writing(path: Path, main: Path | None = None) -> Iterator[Path]:
    """Yields a scratch file, which then becomes the settled `path` and is recorded.

    `main` is the main file of its run, if that is another.
    """
    with atomic(path) as scratch:
        yield scratch
        if path.exists():  # The user may have saved it while the command worked.
            _refuse_foreign([path])
        record(path, scratch, main or path)


def renew(path: Path, content: bytes) -> None:
    """Writes a file whose name the user cannot choose, such as a study's summary.

    A long run must not stop for it, so one that may hold their work is kept beside it.
    """
    refuse_protected(path)
    with suppress(FileNotFoundError):
        earlier = path.read_bytes()
        digest = hashlib.sha256(earlier).hexdigest()
        if earlier != content and digest not in Ledger(path.parent).hashes:
            # Named by its content, so that two runs that end together keep the same.
            kept = path.with_stem(f"{path.stem}-kept-{digest[:8]}")
            with atomic(kept) as scratch:
                scratch.write_bytes(earlier)
            print(f"The earlier {path.name} may have been edited, and is now {kept}")
    with atomic(path) as scratch:
        scratch.write_bytes(content)
        record(path, scratch, path)


class Run:
    """The files of one command, which together take the place of its last run's.

    A run is known by its `main` file, and may also write `others`. What the last run
    left in their folders, or in `folders`, goes. Nothing changes unless the `with`
    block succeeds.
    """

    def __init__(
        self,
        main: Path,
        others: Sequence[Path] = (),
        folders: Iterable[Path] = (),
        inputs: Iterable[str | Path] = (),
    ) -> None:
        self._main = main
        self._folders = {main.parent, *folders, *(path.parent for path in others)}
        self._drafts: dict[Path, Path] = {}
        left = self._left_by_last_run()
        settle_files([main, *others, *left - {main, *others}], inputs)
        ledgers = {folder: Ledger(folder) for folder in self._folders}
        for path in others:
            if path.exists() and not ledgers[path.parent].may_be_of_run(path, main):
                raise FileExistsError(f"{path} belongs to another run. {_WAY_OUT}")

    def draft(self, folder: Path) -> Path:
        """Where to write what shall lie in `folder`, or below it."""
        if folder not in self._drafts:
            self._drafts[folder] = scratch_in(_nearest_folder(folder))
            self._drafts[folder].mkdir()
        return self._drafts[folder]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if not failure:
                self._take_over()
        finally:
            for draft in self._drafts.values():
                shutil.rmtree(draft, ignore_errors=True)

    def _take_over(self) -> None:
        made = {
            folder / file.relative_to(draft): file
            for folder, draft in self._drafts.items()
            for file in draft.rglob("*")
            if file.is_file() and file.name != LEDGER
        }
        stale = self._left_by_last_run() - made.keys()
        # The user may have saved one while the command worked.
        _refuse_foreign([_real(path) for path in (*made, *stale) if path.exists()])
        # The main file goes first, since another program may have it open.
        for path in sorted(made, key=lambda path: path != self._main):
            with writing(_real(path), self._main) as scratch:
                shutil.move(made[path], scratch)
        for path in stale:
            path.unlink()
        for folder in {path.parent for path in stale}:
            if all(name.startswith(LEDGER) for name in os.listdir(folder)):
                shutil.rmtree(folder, ignore_errors=True)

    def _left_by_last_run(self) -> set[Path]:
        folders = filter(Path.is_dir, self._folders)
        return {path for each in folders for path in Ledger(each).of_run(self._main)}


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder, whose contents become those of the settled `folder`."""
    # Its files are moved, since renaming a folder fails on Windows while a scanner
    # reads one of them, and anywhere onto a mount point.
    is_new = not folder.exists()
    scratch = scratch_in(folder)
    scratch.mkdir(parents=True)
    try:
        with _reserved(folder):
            _refuse_filled(folder, folder.glob("[!.]*.json"))
            yield scratch
            # The record that marks a study or a model as whole goes last.
            made = sorted(scratch.iterdir(), key=lambda path: path.suffix == ".json")
            _refuse_filled(folder, (folder / path.name for path in made))
            for path in made:
                path.rename(folder / path.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def refuse_protected(path: Path) -> None:
    """Renaming onto a file would succeed whatever its permissions."""
    if path.exists() and not path.stat().st_mode & 0o222:
        raise PermissionError(f"{path} would be replaced, but is write-protected.")


@contextmanager
def _reserved(folder: Path) -> Iterator[None]:
    """So that the later of two commands stops before its work, and not after it."""
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder / _LOCK, wait=False))
        except Timeout:
            raise FileExistsError(
                f"Another command is filling {folder}. Name a new folder."
            ) from None
        try:
            yield
        finally:
            held.close()
            with suppress(OSError):  # On Windows, the next command may have it open.
                (folder / _LOCK).unlink()


def _refuse_filled(folder: Path, paths: Iterable[Path]) -> None:
    if any(map(Path.exists, paths)):
        raise FileExistsError(f"{folder} is no longer empty. Name a new folder.")


def _real(path: str | Path) -> Path:
    """A link is followed, since replacing it would leave its target as it was."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _nearest_folder(folder: Path) -> Path:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file, and a folder is needed there.")
    return nearest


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
                f"changed since. {_WAY_OUT}"
            )
        refuse_protected(path)
        if not os.access(path, os.W_OK):
            raise PermissionError(f"{path} is another user's. Choose another name.")
