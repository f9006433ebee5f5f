"""Progress with the time left: a bar in a terminal or notebook, some lines in a log."""

import sys
import time
from bisect import bisect
from typing import Any

from tqdm import tqdm

from melu_lib.support.relay import Relay

_LOGGED_SHARES = (0.02, *(tenth / 10 for tenth in range(1, 11)))
_BAR = "|{bar:30}|"
_WIDTH = 79  # Spaces erase a longer line on any console.


class Progress:
    """A worker's goes to its `relay`, and is not shown."""

    def __init__(self, label: str, total: float, relay: Relay | None = None) -> None:
        self.done = 0.0
        self._label, self._total, self._relay = label, total, relay
        self._started = self._shown_at = time.monotonic()
        self._lines = 0
        self._display: Any = None

    def step(self) -> None:
        self.show(self.done + 1)

    def show(self, done: float) -> None:
        """Once a second, and at the end. Work that ends within one shows nothing."""
        self.done, share, now = done, done / self._total, time.monotonic()
        if now - self._shown_at < 1 and not (share >= 1 and self._has_shown):
            return
        self._shown_at = now
        if self._relay:
            self._relay.send("share", round(share, 5))
        elif _in_notebook():
            self._update_display(self._meter(share, _BAR))
        elif sys.stderr.isatty():
            bar = "\r" + self._meter(share, _BAR).ljust(_WIDTH)
            print(bar, end="", file=sys.stderr, flush=True)
        elif (due := bisect(_LOGGED_SHARES, share)) > self._lines:
            self._lines = due
            print(self._meter(share, ","), file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Makes room for a line of text."""
        if sys.stderr.isatty():
            print("\r" + " " * _WIDTH + "\r", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if sys.stderr.isatty() and self._has_shown:
            print(file=sys.stderr)

    @property
    def _has_shown(self) -> bool:
        return self._shown_at != self._started

    def _meter(self, share: float, bar: str) -> str:
        times = " {elapsed} so far, {remaining} left"
        layout = "{desc}: {percentage:3.0f}%" + bar + times
        elapsed = self._shown_at - self._started
        return tqdm.format_meter(
            share, 1, elapsed, prefix=self._label, bar_format=layout
        )

    def _update_display(self, text: str) -> None:
        """With no widget, so that a saved notebook keeps one line and no state."""
        from IPython.display import Pretty, display

        if self._display is None:
            self._display = display(Pretty(text), display_id=True)
        else:
            self._display.update(Pretty(text))


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.stdout, "pub_thread")
