"""Lists the images named in a CSV, TSV or xlsx table."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from unicodedata import normalize
from zipfile import BadZipFile

from natsort import natsorted

from melu_lib.datasets.listing import Listing, number_folds
from melu_lib.support.messages import bullets, some

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}
MAX_TABLE_BYTES = 200 * 2**20
_HEADER_WITHIN = 50
_NAMES = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class"),
    "group": ("group",),
    "fold": ("fold", "split"),
}


def list_table(
    table: Path, groups: str | None = None, needs_labels: bool = True
) -> Listing:
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(
            f"{table.name} is past the limit of {MAX_TABLE_BYTES >> 20} MiB for a table."
        )
    is_workbook = table.suffix.lower() == ".xlsx"
    found_tables = list(
        _tables(table, ("path", "label") if needs_labels else ("path",))
    )
    if not found_tables:
        raise ValueError(
            f"{table.name} needs a header row with the columns 'path' and 'label'."
        )
    if is_workbook and len(found_tables) > 1:
        raise ValueError(
            f"{table.name} lists images on {len(found_tables)} sheets. Put them on one."
        )
    rows, start = max(found_tables, key=lambda each: len(each[0][each[1]]))
    if not is_workbook:
        _check_quotes(table, rows)
    header = [_plain(cell) for cell in rows[start]]
    names = _NAMES | ({"group": (_plain(groups), "group")} if groups else {})
    if not needs_labels:  # Images to be classified have no folds.
        del names["fold"]
    columns = {}
    for role, options in names.items():
        if name := next((option for option in options if option in header), None):
            if header.count(name) > 1:
                raise ValueError(f"{table.name} has two columns called {name!r}.")
            columns[role] = header.index(name)
    if groups and (
        "group" not in columns or header[columns["group"]] != _plain(groups)
    ):
        columns.pop("group", None)

    body = [
        (line, row)
        for line, row in enumerate(rows[start + 1 :], start + 2)
        if any(row) and row != rows[start]
    ]
    for role in ("group", "fold"):
        if role in columns and not any(
            any(row[columns[role] :][:1]) for _, row in body
        ):
            del columns[role]
    records, faults, guessed = [], [], []
    written: dict[str, str] = {}
    for line, row in body:
        record = {
            role: row[index] if index < len(row) else ""
            for role, index in columns.items()
        }
        if any(row[len(header) :]) and not is_workbook:
            faults.append(
                f"row {line} has more cells than the header; put quotes around a cell with a separator"
            )
        elif empty := [
            role
            for role, cell in record.items()
            if not cell and (needs_labels or role != "label")
        ]:
            faults.append(f"row {line} has no {' and no '.join(empty)}")
        elif path := _locate(record["path"], table.parent):
            records.append({"label": ""} | record | {"path": path})
            if PureWindowsPath(record["path"]).anchor and not os.path.isfile(
                record["path"]
            ):
                guessed.append(f"{record['path']} as {path}")
            if (other := written.setdefault(path, record["path"])) != record["path"]:
                faults.append(
                    f"row {line}: {record['path']} and {other} both lead to {path}"
                )
        else:
            faults.append(f"row {line}: there is no file {record['path']}")
    if faults or not records:
        raise ValueError(
            bullets(
                f"Cannot use {table.name}:",
                faults or ["it has no rows below its header"],
            )
        )

    records = natsorted(
        records, key=lambda record: record["path"]
    )  # Sorting a sheet must not change the folds.
    found = {role: [record[role] for record in records] for role in records[0]}
    folds = number_folds(found["fold"]) if "fold" in found else None
    listing = Listing(
        table.parent, found["path"], found["label"], found.get("group"), folds
    )
    if guessed:
        listing.notes.append(
            f"{len(guessed)} paths do not exist here and were found by their endings. "
            f"Make sure that these are the same images: {some(guessed, 2)}."
        )
    unused = [
        name
        for index, name in enumerate(rows[start])
        if name and index not in columns.values()
    ]
    if unused and not groups and listing.groups is None:
        listing.notes.append(
            f"Columns not used: {some(unused)}. If one is the patient or slide, give it as --groups."
        )
    return listing


def _check_quotes(table: Path, rows: list[list[str]]) -> None:
    """A quoted cell may run over several lines, but not over the rows of other images."""
    for line, row in enumerate(rows, 1):
        later = "\n".join(cell.partition("\n")[2] for cell in row)
        if any(
            part and _locate(part.strip(), table.parent)
            for part in re.split(r'[,;|"\t\n]', later)
        ):
            raise ValueError(
                f'Row {line} of {table.name} opens a quote (") that swallows later rows. Close it.'
            )


def _plain(name: str) -> str:
    return "".join(letter for letter in name.lower() if letter.isalnum())


def _tables(
    table: Path, roles: tuple[str, ...]
) -> Iterator[tuple[list[list[str]], int]]:
    """Each reading of the file that has a header row, with that row's index."""
    for sheet in _sheets(table):
        rows = [[normalize("NFC", cell.strip()) for cell in row] for row in sheet]
        for index, row in enumerate(rows[:_HEADER_WITHIN]):
            if all(
                {_plain(cell) for cell in row} & set(_NAMES[role]) for role in roles
            ):
                yield rows, index
                break


def _sheets(table: Path) -> Iterator[list[list[str]]]:
    """Each way to read the file: the sheets of a workbook, or the text under each usual separator."""
    try:
        if table.suffix.lower() == ".xlsx":
            import openpyxl

            for sheet in openpyxl.load_workbook(
                io.BytesIO(table.read_bytes()), read_only=True, data_only=True
            ):
                sheet.reset_dimensions()
                yield [
                    [_typed(cell.value, cell.number_format) for cell in row]
                    for row in sheet.iter_rows()
                ]
        else:
            text = table.read_text(encoding="utf-8-sig")
            for separator in ",;\t|":
                yield list(
                    csv.reader(
                        io.StringIO(text), delimiter=separator, skipinitialspace=True
                    )
                )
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


def _typed(value: object, number_format: str | None) -> str:
    """A cell as the spreadsheet shows it: 7 in the format 000 is 007."""
    if isinstance(value, bool):
        return str(value).upper()
    if (
        isinstance(value, int | float)
        and number_format
        and set(number_format) <= set("0.")
    ):
        return f"{value:0{len(number_format)}.{len(number_format.partition('.')[2])}f}"
    return "" if value is None else str(value)


def _locate(cell: str, folder: Path) -> str | None:
    """The path from the table's folder. An absolute one from another machine is found by its ending."""
    written = cell.replace("\\", "/")
    endings = [written]
    if PureWindowsPath(cell).anchor:
        parts = PureWindowsPath(cell).parts
        endings += ["/".join(parts[start:]) for start in range(1, len(parts))]
    for ending in endings + [
        normalize("NFD", ending) for ending in endings
    ]:  # macOS splits accents off.
        if os.path.isfile(folder / ending):
            same_drive = (folder / ending).drive == folder.drive
            return Path(
                os.path.relpath(folder / ending, folder) if same_drive else ending
            ).as_posix()
    return None
