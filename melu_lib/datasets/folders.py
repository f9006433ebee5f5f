"""Lists a folder of class folders. The rules are stated in docs/your-data.md."""

import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from natsort import natsorted

from melu_lib.datasets import words
from melu_lib.datasets.fields import FEW
from melu_lib.datasets.listing import Layout, Listing
from melu_lib.datasets.masks import find_masks, masks_note
from melu_lib.datasets.notes import Note
from melu_lib.datasets.splits import is_split_name, is_training, number_folds
from melu_lib.datasets.walk import find_images, is_clutter
from melu_lib.support.ledger import own_files
from melu_lib.support.messages import printable, some

# A folder of these is no class. Any other kind of file may be a picture.
_NOT_PICTURES = re.compile(
    r"(?i)(\.(txt|md|html?|docx?|log|[ct]sv|xlsx?|(geo)?json|xml|ya?ml|ini|db|zip|roi|"
    r"pyc?|ipynb|m|r|sh|pth?|ckpt|pkl|safetensors|onnx))?"
)
_CLASS_WORD = re.compile(r"(?i)class|label|grade|stage|type|score|day|week")


@dataclass
class _Tree:
    """The images below a folder, while its outer levels are taken off."""

    root: Path
    rows: list[list[str]]  # the parts of each path
    skipped: list[str]
    notes: list[Note]

    @property
    def tops(self) -> set[str]:
        return {row[0] for row in self.rows}


def list_folder(root: Path, layout: Layout | None = None) -> Listing:
    images, skipped = find_images(root)
    if not images:
        others = f" Skipped: {some(skipped)}." if skipped else ""
        raise ValueError(f"{root} holds no images that can be read.{others}")
    masks = find_masks(root, images)
    rows = [path.split("/") for path in images if path not in masks]
    tree = _Tree(root, rows, [*skipped], [masks_note(masks)] if masks else [])
    _unwrap(tree)
    paths = ["/".join(row) for row in tree.rows]
    folds, rows = _take_off_split(tree)

    found = _class_level(rows, layout.label_column if layout else None)
    level = found or 0
    labels = [normalize("NFC", printable(row[level])) for row in rows]
    subfolders = [row[1 - level] if len(row) > 2 else "" for row in rows]
    if level:
        tree.notes.append(Note.of("inner_classes"))
    depth = len(tree.rows[0]) - len(rows[0]) + level
    _refuse_lost_classes(root, tree.root, skipped, depth, {row[level] for row in rows})
    if tree.skipped:
        tree.notes.append(Note.of("skipped", tree.skipped, most=12))
    listing = Listing(tree.root, paths, labels, folds=folds, notes=tree.notes)
    doubt = _which_level(rows) if found is None else None
    return replace(listing, subfolders=subfolders, doubt=doubt)


def check_not_among_images(out: Path, source: str) -> None:
    """A study's folder is no longer read for images, so it must not be theirs."""
    inside = os.path.isabs(source) and out.resolve().is_relative_to(source)
    is_new = out.is_dir() and not (out / "study.json").exists()
    if inside and is_new and find_images(out)[0]:
        raise ValueError(
            f"{out} holds images of the set. Give --out a folder of its own."
        )


def _unwrap(tree: _Tree) -> None:
    """Goes down through folders that hold just one other."""
    while True:
        loose = [row[0] for row in tree.rows if len(row) == 1]
        tree.skipped += [f"{name} (in no class folder)" for name in loose]
        tree.rows = [row for row in tree.rows if len(row) > 1]
        _leave_out_unlabelled(tree)
        if len(tree.tops) != 1 or all(len(row) == 2 for row in tree.rows):
            break
        tree.root /= tree.rows[0][0]
        tree.rows = [row[1:] for row in tree.rows]
    if not tree.rows:
        raise ValueError(
            f"{tree.root} holds images but no class folders. Sort them into folders, "
            "or give a table."
        )


def _leave_out_unlabelled(tree: _Tree) -> None:
    """Competitions give `train/CLASS` beside a `test` whose classes are secret."""
    inner: dict[str, set[str]] = {top: set() for top in tree.tops}
    for row in tree.rows:
        inner[row[0]].add(row[1] if len(row) > 2 else "")
    classes = {name for top in inner if is_training(top) for name in inner[top]} - {""}
    for top in natsorted(inner) if classes else ():
        if is_split_name(top) and len(inner[top]) == 1 and not inner[top] & classes:
            labelled = [row for row in tree.rows if row[0] != top]
            images = len(tree.rows) - len(labelled)
            tree.notes.append(Note.of("unlabelled_folder", [top], images=images))
            tree.rows = labelled


def _take_off_split(tree: _Tree) -> tuple[list[int] | None, list[list[str]]]:
    """The set's own folds if it has any, and the paths inside them."""
    splits = set(filter(is_split_name, tree.tops))
    if len(splits) < 2:
        if any("train" in re.split(r"[\W_]|ing", top.lower()) for top in tree.tops):
            tree.notes.append(Note.of("split_as_classes", natsorted(tree.tops)))
        return None, tree.rows
    if splits != tree.tops:
        raise ValueError(
            f"{tree.root} mixes splits ({some(natsorted(splits))}) with "
            f"{some(natsorted(tree.tops - splits))}."
        )
    if loose := ["/".join(row) for row in tree.rows if len(row) == 2]:
        raise ValueError(
            f"These images lie in a split but in no class folder: {some(loose)}."
        )
    folds = number_folds([row[0] for row in tree.rows])
    if folds is None:
        tree.notes.append(Note.of("no_test_folder"))
    return folds, [row[1:] for row in tree.rows]


def _class_level(rows: list[list[str]], chosen: str | None) -> int | None:
    """0 for class/patient/image, 1 for patient/class/image, None if either may be."""
    if chosen not in (None, "1", "2"):
        raise ValueError(
            "For a folder, --label-column is the level of its class folders, 1 or 2, "
            f"and not {chosen!r}."
        )
    shallow = ["/".join(row) for row in rows if len(row) == 2]
    if chosen == "2" and shallow:
        raise ValueError(f"These lie in no second level of folders: {some(shallow)}.")
    if chosen or shallow:
        return int(chosen or 1) - 1
    outer, inner = {row[0] for row in rows}, {row[1] for row in rows}
    if not _may_be_classes(inner) or any(map(_CLASS_WORD.match, outer)):
        return 0
    numbered = words.are_numbered(outer) and not _are_words(outer)
    if numbered and (words.noun_of(outer) or all(map(words.PATIENT.fullmatch, outer))):
        return 1
    if len(outer) < 2 * len(inner):
        return None if numbered and len(outer) > len(inner) else 0
    if numbered:
        return None if words.count_up(outer) else 1
    return None if len(inner) < FEW <= len(outer) else 0


def _which_level(rows: list[list[str]]) -> Note:
    ways = [
        Note.of("way_level", natsorted({row[level] for row in rows}), level=level + 1)
        for level in (0, 1)
    ]
    return Note.of("which_classes", ways=ways)


def _may_be_classes(names: set[str]) -> bool:
    if (
        len(names) < 2
        or words.noun_of(names)
        or all(map(words.PATIENT.fullmatch, names))
    ):
        return False
    return not all(words.VIEW.fullmatch(name) or is_split_name(name) for name in names)


def _are_words(names: set[str]) -> bool:
    """As the classes "01_TUMOR" and "02_STROMA" are, which only begin with numbers."""
    longer = {tuple(re.findall(r"[^\W\d_]{3,}", name)) for name in names}
    return 2 * len(longer) > len(names)


def _refuse_lost_classes(
    top: Path, root: Path, skipped: list[str], depth: int, classes: set[str]
) -> None:
    """A folder beside the classes, with files of one kind that cannot be read."""
    files = [
        top / path for path in skipped if not any(map(is_clutter, path.split("/")))
    ]
    kinds: Counter[tuple[str, str]] = Counter()
    for file in set(files) - own_files(files):
        parts = file.relative_to(root).parts if file.is_relative_to(root) else ()
        beside = len(parts) > depth + 1 and parts[depth] not in classes
        if beside and not _NOT_PICTURES.fullmatch(file.suffix):
            kinds[parts[depth], file.suffix] += 1
    lost = [f"{name} ({n} {suffix})" for (name, suffix), n in kinds.items() if n > 1]
    if lost:
        raise ValueError(
            "These folders hold only files that cannot be read: "
            f"{some(natsorted(lost))}. If they are classes, convert the files to PNG "
            "or TIFF. If not, move them out."
        )
