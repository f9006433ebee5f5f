"""What a worker tells `melu run`, through a file, since nobody watches its notebook."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

Kind = Literal["line", "warning"]


class Relay:
    """A line of JSON for each message. Losing one must never stop the training."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.share = 0.0  # of the worker's steps, as last received
        self._read = 0

    def send(self, kind: Kind | Literal["share"], value: str | float) -> None:
        with suppress(OSError), open(self.path, "a", encoding="ascii") as file:
            file.write(json.dumps([kind, value]) + "\n")

    def receive(self) -> list[tuple[Kind, str]]:
        """The lines and warnings that have come since the last call."""
        messages = []
        with suppress(OSError, ValueError), open(self.path, "rb") as file:
            file.seek(self._read)
            for line in file:
                if not line.endswith(b"\n"):  # The worker is still writing it.
                    break
                self._read += len(line)
                kind, value = json.loads(line)
                if kind == "share":
                    self.share = value
                else:
                    messages.append((kind, value))
        return messages
