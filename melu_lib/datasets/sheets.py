"""Reads the cells of a CSV, TSV or xlsx file as text, as a spreadsheet shows them."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize
from zipfile import BadZipFile

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}
MAX_TABLE_BYTES = 200 * 2**20
Sheet = list[list[str]]


def is_workbook(table: Path) -> bool:
    return table.suffix.lower() == ".xlsx"


def read_sheets(table: Path) -> list[Sheet]:
    """The sheets of a workbook, or a text as each usual separator would divide it."""
    if table.stat().st_size > MAX_TABLE_BYTES:
        limit = f"{MAX_TABLE_BYTES >> 20} MiB"
        raise ValueError(f"{table.name} is past the limit of {limit} for a table.")
    try:
        return _from_workbook(table) if is_workbook(table) else _from_text(table)
    except UnicodeDecodeError:
        raise ValueError(
            f"{table.name} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx."
        ) from None
    except csv.Error as error:
        raise ValueError(
            f'Cannot read {table.name}: {error}. Is a quote (") left open?'
        ) from error
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"Cannot read {table.name} as a table: {error}") from error


def _from_text(table: Path) -> list[Sheet]:
    text = table.read_text(encoding="utf-8-sig")
    separators = [each for each in ",;\t|" if each in text] or [","]
    return [
        _tidy(csv.reader(io.StringIO(text), delimiter=each, skipinitialspace=True))
        for each in separators
    ]


def _from_workbook(table: Path) -> list[Sheet]:
    import openpyxl

    content, sheets = io.BytesIO(table.read_bytes()), []
    for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True):
        sheet.reset_dimensions()
        rows = (
            [_as_shown(cell.value, cell.number_format) for cell in row]
            for row in sheet.iter_rows()
        )
        sheets.append(_tidy(rows))
    return sheets


def _tidy(rows: Iterable[list[str]]) -> Sheet:
    return [[normalize("NFC", cell.strip()) for cell in row] for row in rows]


def _as_shown(value: object, number_format: str | None) -> str:
    """7 in the format 000 is 007."""
    if isinstance(value, bool):
        return str(value).upper()
    only_zeros = number_format and set(number_format) <= set("0.")
    if isinstance(value, int | float) and number_format and only_zeros:
        decimals = len(number_format.partition(".")[2])
        return f"{value:0{len(number_format)}.{decimals}f}"
    return "" if value is None else str(value)
