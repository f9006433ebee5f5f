"""Refuses the arguments that no activation can have."""

import math
from numbers import Integral, Real


def checked_count(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def checked_max_input(value: float) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 < value < math.inf
    ):
        raise ValueError(f"max_input must be a finite number above 0, got {value!r}")
    return float(value)
