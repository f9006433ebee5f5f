"""Checks what a flag or a notebook parameter says, which may arrive as any type."""

import os
from typing import Any


def absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(path)))


def whole_number(name: str, value: Any, least: int) -> int:
    if not str(value).isdecimal() or int(value) < least:
        raise ValueError(
            f"{name} must be a whole number of at least {least}, not {value!r}."
        )
    return int(value)
