"""Refusals that name their cause: bad settings, and problems too large for memory."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import psutil

CGROUP = Path("/sys/fs/cgroup")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")


def check_positive(name: str, value: Any, also: Collection[float | str] = ()) -> None:
    """Require a finite number above 0, or one of `also`."""
    positive = isinstance(value, Real) and 0 < float(value) < inf
    if not positive and not (isinstance(value, Real | str) and value in also):
        allowed = " or ".join(["a finite positive number", *map(repr, also)])
        raise ValueError(f"{name} must be {allowed}; got {value!r}.")


def resolve(name: str, value: float | str, **rules: float) -> float:
    """The positive number given, or the value of the rule named."""
    check_positive(name, value, also=rules)
    return rules[value] if isinstance(value, str) else float(value)


def free_memory() -> int:
    """Bytes that can still be allocated, within a container's limit if there is one."""
    free = psutil.virtual_memory().available
    try:
        limit = int((CGROUP / "memory.max").read_text())
    except (OSError, ValueError):  # no such file, or "max"
        return free
    return min(free, max(limit - psutil.Process().memory_info().rss, 0))


def check_memory(n_floats: int, what: str, way_out: str) -> None:
    """Refuse before allocating, because the system would rather kill the process than raise."""
    needed, free = 8 * n_floats, free_memory()
    if needed > free:
        raise MemoryError(
            f"{what} needs {needed / 2**30:,.1f} GiB of memory and {free / 2**30:,.1f} GiB is free. {way_out}"
        )
