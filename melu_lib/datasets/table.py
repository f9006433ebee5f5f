"""Lists the images named in a table: which column is what, and which rows fail."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from natsort import natsorted

from melu_lib.datasets.listing import Layout, Listing, without_masks
from melu_lib.datasets.locate import Finder, SeveralFolders
from melu_lib.datasets.notes import Note
from melu_lib.datasets.sheets import Sheet, is_workbook, read_sheets
from melu_lib.datasets.splits import number_folds
from melu_lib.datasets.words import noun_in, plain
from melu_lib.support.messages import bullets, shell_line, some

# Of each of these, the first heading that a table has is taken.
_PATH = ("path", "filepath", "imagepath", "file", "filename", "image")
_LABEL = ("label", "class")
_FOLD = ("fold", "split")
# These are taken if a table has only one of them.
_LIKELY_PATH = ("imageid", "imagename", "imgid", "img", "idcode", "id", "name")
_LIKELY_LABEL = ("labels", "classname", "dx", "diagnosis", "target", "category")
_HEADER_WITHIN = 50  # rows
_TRIED_CELLS = 20
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")


@dataclass
class _Table:
    file: Path
    headings: list[str]
    rows: dict[int, list[str]]  # by their numbers in a spreadsheet
    layout: Layout

    def column(self, heading: str) -> list[str]:
        index = self.headings.index(heading)
        return [row[index] if index < len(row) else "" for row in self.rows.values()]

    def find(self, names: Sequence[str]) -> list[str]:
        """The headings that are among the names, in the names' order."""
        found = []
        for name in map(plain, names):
            same = [heading for heading in self.headings if plain(heading) == name]
            if len(same) > 1:
                raise ValueError(f"{self.file.name} has two columns called {name!r}.")
            found += same
        return found

    def refusal(self, problem: str, *choices: Layout) -> ValueError:
        """With the whole command for each choice."""
        columns = some(filter(None, self.headings), 30)
        commands = [_command(self.file, self.layout, choice) for choice in choices]
        text = f"{problem} The columns of {self.file.name} are: {columns}."
        return ValueError(bullets(f"{text} Choose as in:", commands[:8]))


def list_table(
    file: Path, layout: Layout | None = None, needs_labels: bool = True
) -> Listing:
    layout = layout or Layout()
    finder = Finder(_image_folder(file, layout))
    table = _read(file, layout, finder)
    path_column = _path_column(table, finder)
    label_columns = _label_columns(table, path_column, needs_labels)
    # Images to be classified have no folds.
    fold_columns = table.find(_FOLD)[:1] if needs_labels else []
    fold_columns = [heading for heading in fold_columns if any(table.column(heading))]

    cells, labels = table.column(path_column), _labels(table, label_columns)
    paths = _locate(table, finder, path_column, label_columns)
    needed = {"path": cells}
    if fold_columns:
        needed["fold"] = table.column(fold_columns[0])
    if needs_labels:
        needed["label"] = labels
    _check_rows(table, needed, paths)

    root, found = _from_root(file, finder.folder, [path or "" for path in paths])
    used = {"", path_column, *label_columns, *fold_columns}
    listing = Listing(root, found, labels, notes=_found_by_endings(cells, found))
    listing.folds = number_folds(needed["fold"]) if fold_columns else None
    for heading in table.headings:
        if heading not in used:
            listing.columns[heading] = _one_spelling(table.column(heading))
    if needs_labels and not layout.label_column and not table.find(_LABEL):
        listing.notes.append(Note.of("label_columns", label_columns, most=12))
    # Sorting a sheet must not change the folds.
    order = natsorted(range(len(found)), key=found.__getitem__)
    return without_masks(listing.subset(order))


def _image_folder(file: Path, layout: Layout) -> Path:
    if not layout.images:
        return file.parent
    folder = Path(layout.images).expanduser().resolve()
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {layout.images} for --images.")
    return folder


def _from_root(file: Path, folder: Path, paths: list[str]) -> tuple[Path, list[str]]:
    """Images beside the table have the same paths with `--images` as without."""
    if folder == file.parent or not folder.is_relative_to(file.parent):
        return folder, paths
    inner = folder.relative_to(file.parent)
    return file.parent, [(inner / path).as_posix() for path in paths]


def _read(file: Path, layout: Layout, finder: Finder) -> _Table:
    """The sheet, or the separator, whose header is the most convincing."""
    found = [(*_header(sheet, layout), sheet) for sheet in read_sheets(file)]
    known, _, start, sheet = max(found, key=lambda each: each[:2])
    rivals = sum(each[0] == known for each in found)
    if is_workbook(file) and known and rivals > 1:
        raise ValueError(
            f"{file.name} lists images on {rivals} sheets. Put them on one."
        )
    if not is_workbook(file):
        _check_quotes(file, sheet, finder)
    headings = sheet[start] if sheet else []
    below = enumerate(sheet[start + 1 :], start + 2)
    rows = {number: row for number, row in below if any(row) and row != headings}
    table = _Table(file, headings, rows, layout)
    table.find(_PATH + _LABEL + _FOLD + ("group",))  # None may stand twice.
    if not rows:
        raise ValueError(f"Cannot use {file.name}: it has no rows below its header.")
    return table


def _header(sheet: Sheet, layout: Layout) -> tuple[int, int, int]:
    """How well known the likeliest row's headings are, its width, and its index."""
    paths = [layout.path_column] if layout.path_column else _PATH
    labels = [layout.label_column] if layout.label_column else _LABEL
    best = (0, 0, 0)
    for index, row in enumerate(sheet[:_HEADER_WITHIN]):
        known = _points(row, paths, _LIKELY_PATH) + _points(row, labels, _LIKELY_LABEL)
        width = sum(map(bool, row))
        # An unnamed index column makes a header one narrower than its rows.
        wider = width > best[1] + 1 or best[1] < min(2, width)
        if known > best[0] or (known == best[0] and wider):
            best = (known, width, index)
    return best


def _points(row: list[str], sure: Sequence[str], likely: Sequence[str]) -> int:
    headings = set(map(plain, row))
    if not headings.isdisjoint(map(plain, sure)):
        return 2
    return int(not headings.isdisjoint(likely))


def _check_quotes(file: Path, sheet: Sheet, finder: Finder) -> None:
    """A quoted cell may run over several lines, but not over other images' rows."""
    for number, row in enumerate(sheet, 1):
        later = "\n".join(cell.partition("\n")[2] for cell in row)
        parts = filter(None, map(str.strip, re.split(r'[,;|"\t\n]', later)))
        if any(finder.as_written(part) or finder.matches(part) for part in parts):
            raise ValueError(
                f'Row {number} of {file.name} opens a quote (") that swallows later '
                "rows. Close it."
            )


def _path_column(table: _Table, finder: Finder) -> str:
    chosen = table.layout.path_column
    if found := table.find([chosen] if chosen else _PATH):
        return found[0]
    fitting = [name for name in table.headings if _names_images(table, name, finder)]
    if any(finder.as_written(name) or finder.matches(name) for name in fitting):
        raise ValueError(
            f"{table.file.name} has no header. Add a first row that names its columns, "
            "such as path,label."
        )
    likely = [name for name in table.find(_LIKELY_PATH) if name in fitting]
    if not chosen and len(likely or fitting) == 1:
        return (likely or fitting)[0]

    choices = [Layout(name) for name in fitting]
    problem = "Several columns name images."
    if not fitting:
        guess = table.find(_LIKELY_PATH) or ["COLUMN"]
        choices = [Layout(guess[0], images="FOLDER")]
        problem = f"No column names images that lie in or below {finder.folder}."
    if chosen:
        problem = f"There is no column {chosen!r}."
    raise table.refusal(problem, *choices)


def _names_images(table: _Table, heading: str, finder: Finder) -> bool:
    """A column of classes 0 and 1 also leads to `0.png` and `1.png`, but repeats."""
    cells = table.column(heading)
    tried = cells[:: 1 + len(cells) // _TRIED_CELLS]
    hits = sum(bool(finder.as_written(cell) or finder.matches(cell)) for cell in tried)
    return bool(heading) and 2 * hits > len(tried) and 2 * len(set(cells)) > len(cells)


def _label_columns(table: _Table, path_column: str, needed: bool) -> list[str]:
    """One column of classes, or one column for each class."""
    chosen = table.layout.label_column
    if found := table.find([chosen] if chosen else _LABEL):
        return found[:1]
    listed = (chosen or "").split(",")
    if chosen and len(table.find(listed)) == len(listed):
        return table.find(listed)

    taken = {"", path_column, *table.find((*_FOLD, "group"))}
    others = [name for name in table.headings if name not in taken]
    ticked = [name for name in others if _ticks(table.column(name)) is not None]
    likely = [[name] for name in table.find(_LIKELY_LABEL)]
    if len(ticked) > 1 and all(_labels(table, ticked)):
        likely.append(ticked)
    if not likely and needed and len(others) == 1 and not noun_in(others[0]):
        likely.append(others)
    if not chosen and len(likely) == 1:
        return likely[0]
    if not needed:
        return []

    offered = table.find(_LIKELY_LABEL)
    if len(ticked) > 1:
        offered.append(",".join(ticked))
    offered += [name for name in others if _may_hold_classes(table.column(name))]
    choices = [
        Layout(path_column, name) for name in dict.fromkeys(offered or ["COLUMN"])
    ]
    problem = "Which column holds the classes?"
    if chosen:
        problem = f"There is no column {chosen!r}."
    raise table.refusal(problem, *choices)


def _may_hold_classes(cells: list[str]) -> bool:
    return all(cells) and 1 < len(set(cells)) <= len(cells) / 2


def _ticks(cells: list[str]) -> list[bool] | None:
    """For a column of nothing but 0 and 1, where it has 1."""
    if not all(re.fullmatch(r"(?i)[01]([.,]0+)?|true|false", c) for c in set(cells)):
        return None
    return [cell[0] in "1tT" for cell in cells]


def _labels(table: _Table, headings: list[str]) -> list[str]:
    """With a column for each class, a row that ticks none or several has no label."""
    if len(headings) == 1:
        return _one_spelling(table.column(headings[0]))
    ticked: list[list[str]] = [[] for _ in table.rows]
    for heading in headings:
        ticks = _ticks(table.column(heading))
        if ticks is None:
            raise ValueError(f"The column {heading!r} holds more than 0 and 1.")
        for names, tick in zip(ticked, ticks, strict=True):
            if tick:
                names.append(heading)
    return [names[0] if len(names) == 1 else "" for names in ticked]


def _one_spelling(cells: list[str]) -> list[str]:
    """Joining two tables often leaves 1 beside 1.0."""
    distinct = set(cells)
    decimals = filter(None, map(_WHOLE_NUMBER.fullmatch, distinct))
    whole = {found[0]: found[1] for found in decimals}
    if distinct.isdisjoint(whole.values()):
        return cells
    return [whole.get(cell, cell) for cell in cells]


def _locate(
    table: _Table, finder: Finder, path_column: str, label_columns: list[str]
) -> list[str | None]:
    label_column = ",".join(label_columns)
    try:
        paths = finder.locate(table.column(path_column))
    except SeveralFolders as error:
        choices = [Layout(path_column, label_column, each) for each in error.folders]
        raise table.refusal("Several folders have such images.", *choices) from None
    if not any(paths):
        example = table.column(path_column)[0]
        problem = f"There is no file {example} in or below {finder.folder}, nor others."
        raise table.refusal(problem, Layout(path_column, label_column, "FOLDER"))
    return paths


def _check_rows(
    table: _Table, needed: dict[str, list[str]], paths: list[str | None]
) -> None:
    """Names every faulty row at once."""
    faults, first_cells = [], dict[str, str]()
    for index, (number, row) in enumerate(table.rows.items()):
        cell, path = needed["path"][index], paths[index]
        if any(row[len(table.headings) :]) and not is_workbook(table.file):
            faults.append(
                f"row {number} has more cells than the header; put quotes around a "
                "cell with a separator"
            )
        elif empty := [role for role, cells in needed.items() if not cells[index]]:
            faults.append(f"row {number} has no {' and no '.join(empty)}")
        elif path is None:
            faults.append(f"row {number}: there is no file {cell}, or more than one")
        elif (other := first_cells.setdefault(path, cell)) != cell:
            faults.append(f"row {number}: {cell} and {other} both lead to {path}")
    if faults:
        raise ValueError(bullets(f"Cannot use {table.file.name}:", faults))


def _found_by_endings(cells: list[str], paths: list[str]) -> list[Note]:
    guessed = [
        f"{cell} as {path}"
        for cell, path in zip(cells, paths, strict=True)
        if PureWindowsPath(cell).anchor and not os.path.isfile(cell)
    ]
    return [Note.of("found_by_endings", guessed, most=2)] if guessed else []


def _command(file: Path, given: Layout, choice: Layout) -> str:
    arguments = ["melu", "check", str(file)]
    for name, value in vars(choice).items():
        if value := value or getattr(given, name):
            arguments += [f"--{name.replace('_', '-')}", str(value)]
    return shell_line(arguments)
