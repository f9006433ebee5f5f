"""CSV files that are safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

from melu_lib.support.messages import printable

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.map(_as_text).rename(columns=_as_text)
    return printable(safe.to_csv(index=False, header=header, lineterminator="\n"))


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Excel needs a BOM to read anything but ASCII; others are happier without it."""
    text = csv_text(frame)
    return text.encode("ascii" if text.isascii() else "utf-8-sig")
