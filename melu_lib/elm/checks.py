"""Refusals that name their cause: a setting and what it may be."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import Any

from melu_lib.support.memory import check_memory


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}."
        )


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


def check_kernel_memory(shape: tuple[int, ...], n_matrices: int, advice: str) -> None:
    n_rows, n_features = shape
    check_memory(
        8 * n_rows * (n_matrices * n_rows + 6 * n_features),
        f"A kernel ELM on {n_rows:,} rows",
        f"The need grows with the square of the rows. {advice}",
    )
