"""Which files of a folder `melu` wrote, and in which run.

A line of the hidden file `LEDGER` has three hashes: of a file, of its name, and of the
path to its run's main file. Release 1.2 wrote the first alone.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from melu_lib.support.files import file_hash, json_hash, relative_path

LEDGER = ".melu-outputs"


class Ledger:
    def __init__(self, folder: Path) -> None:
        lines: list[list[str]] = []
        for file in sorted(folder.glob(f"{LEDGER}*")):
            with suppress(PermissionError):  # A colleague's files count as foreign.
                text = file.read_text(encoding="ascii", errors="replace")
                lines += filter(None, map(str.split, text.splitlines()))
        self.hashes = {line[0] for line in lines}
        self._folder = folder
        self._runs = {line[1]: line[2] for line in lines if len(line) == 3}
        self._of_no_run = {line[0] for line in lines if len(line) == 1}

    def of_run(self, main: Path) -> list[Path]:
        """The files whose names this run was the last to write, changed or not."""
        run, files = _run_key(main, self._folder), self._folder.iterdir()
        return [file for file in files if self._runs.get(_key(file.name)) == run]

    def may_be_of_run(self, file: Path, main: Path) -> bool:
        if run := self._runs.get(_key(file.name)):
            return run == _run_key(main, self._folder)
        return file_hash(file) in self._of_no_run


def record(path: Path, content: Path, main: Path) -> None:
    """Enters the file `content`, which is about to become `path`."""
    line = f"{file_hash(content)} {_key(path.name)} {_run_key(main, path.parent)}\n"
    for number in count(1):
        ledger = path.with_name(LEDGER if number == 1 else f"{LEDGER}-{number}")
        try:
            # Appended, so that two commands at once cannot lose each other's lines.
            with open(ledger, "a", encoding="ascii") as file:
                file.write(line)
            return
        except PermissionError:  # It is a colleague's, so the next one is tried.
            if not ledger.exists():
                raise


def own_files(paths: Iterable[Path]) -> set[Path]:
    """Those of the files that a command wrote, and that are still as it left them."""
    ledgers: dict[Path, Ledger] = {}
    own = set()
    for path in paths:
        if path.parent not in ledgers:
            ledgers[path.parent] = Ledger(path.parent)
        hashes = ledgers[path.parent].hashes
        if hashes and path.is_file() and file_hash(path) in hashes:
            own.add(path)
    return own


def _key(name: str) -> str:
    """A name may be a patient's, and the ledger outlives the file."""
    return json_hash(name)[:16]


def _run_key(main: Path, folder: Path) -> str:
    return _key(relative_path(str(main), folder))
