"""Progress with the time left: a bar in a terminal or notebook, a few plain lines in a log."""

import os
import sys
import time
import warnings
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

PROGRESS_FILE = (
    "MELU_PROGRESS_FILE"  # Through this a worker tells `melu run` how far it is.
)
_LOGGED_SHARES = (0.02, *(tenth / 10 for tenth in range(1, 11)))


def say(line: str) -> None:
    """Prints a line. A worker also passes it to `melu run`, since nobody is watching its notebook."""
    print(line, flush=True)
    if relay := os.environ.get(PROGRESS_FILE):
        with suppress(OSError), open(f"{relay}.said", "a", encoding="utf-8") as file:
            print(line, file=file)


@contextmanager
def saying_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        if PROGRESS_FILE in os.environ:
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        yield


class Progress:
    def __init__(self, label: str, total: float) -> None:
        self.done, self._total = 0.0, total
        self._label, self._started = label, time.monotonic()
        self._shown_at, self._lines, self._handle = self._started, 0, None
        self._in_notebook = "ipykernel" in sys.modules and hasattr(
            sys.stdout, "pub_thread"
        )

    def step(self) -> None:
        self.show(self.done + 1)

    def show(self, done: float) -> None:
        """Work that ends within a second shows nothing."""
        self.done, share, now = done, done / self._total, time.monotonic()
        if now - self._shown_at < 1 and (share < 1 or self._shown_at == self._started):
            return
        self._shown_at = now
        if relay := os.environ.get(PROGRESS_FILE):
            with suppress(OSError):
                Path(relay).write_text(str(share))
        elif self._in_notebook:
            self._display(self._meter(share, "|{bar:30}|"))
        elif sys.stderr.isatty():
            print(
                "\r" + self._meter(share, "|{bar:30}|"),
                end="\x1b[K",
                file=sys.stderr,
                flush=True,
            )
        elif (due := bisect(_LOGGED_SHARES, share)) > self._lines:
            self._lines = due
            print(self._meter(share, ","), file=sys.stderr, flush=True)

    def close(self) -> None:
        if sys.stderr.isatty() and self._shown_at != self._started:
            print(file=sys.stderr)

    def _meter(self, share: float, bar: str) -> str:
        layout = (
            "{desc}: {percentage:3.0f}%" + bar + " {elapsed} so far, {remaining} left"
        )
        elapsed = self._shown_at - self._started
        return tqdm.format_meter(
            share, 1, elapsed, prefix=self._label, bar_format=layout
        )

    def _display(self, text: str) -> None:
        # Updated in place with no widget, so that a batch notebook keeps one line and no state.
        from IPython.display import Pretty, display

        handle: Any = self._handle
        if handle is None:
            self._handle = display(Pretty(text), display_id=True)
        else:
            handle.update(Pretty(text))
