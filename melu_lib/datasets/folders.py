"""Lists a folder of class folders. The rule is stated in docs/your-data.md."""

import os
from collections import Counter
from pathlib import Path
from unicodedata import normalize

from natsort import natsorted

from melu_lib.datasets.images import IMAGE_SUFFIXES, VENDOR_SUFFIXES
from melu_lib.datasets.listing import Listing, is_split_name, number_folds
from melu_lib.support.messages import printable, some


def find_images(root: Path) -> tuple[list[str], list[str]]:
    """The images below `root` in natural order, and what was passed over, as relative paths."""
    images: list[str] = []
    skipped: list[str] = []

    def visit(folder: Path, prefix: str, above: set[Path]) -> None:
        entries = list(os.scandir(folder))
        names = {entry.name for entry in entries}
        if prefix and (not names or names & {"study.json", "model.json"}):
            skipped.append(prefix)
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                skipped.append(prefix + entry.name)
            elif os.path.isdir(
                entry
            ):  # Unlike entry.is_dir(), it bears a link to itself.
                if (
                    real := Path(entry.path).resolve()
                ) not in above:  # A link may lead back up.
                    visit(real, f"{prefix}{entry.name}/", above | {real})
            elif (
                os.path.splitext(entry.name)[1].lower()
                in IMAGE_SUFFIXES | VENDOR_SUFFIXES
            ):
                images.append(prefix + entry.name)
            else:
                skipped.append(prefix + entry.name)

    visit(root, "", {root.resolve(), *root.resolve().parents})
    return natsorted(sorted(images)), natsorted(skipped)


def list_folder(root: Path, groups: str | None = None) -> Listing:
    images, skipped = find_images(root)
    if not images:
        others = f" Skipped: {some(skipped)}." if skipped else ""
        raise ValueError(f"{root} holds no PNG, JPEG, BMP or TIFF images.{others}")
    rows = [path.split("/") for path in images]
    while True:
        loose = [row[0] for row in rows if len(row) == 1]
        skipped += [f"{name} (in no class folder)" for name in loose]
        rows = [row for row in rows if len(row) > 1]
        tops = {row[0] for row in rows}
        if len(tops) != 1 or all(len(row) == 2 for row in rows):
            break
        root, rows = root / tops.pop(), [row[1:] for row in rows]
    if not rows:
        raise ValueError(
            f"{root} holds images but no class folders. Sort them into folders, or give a table."
        )

    paths, folds = ["/".join(row) for row in rows], None
    splits = {top for top in tops if is_split_name(top)}
    if len(splits) > 1:
        if splits != tops:
            raise ValueError(
                f"{root} mixes splits ({some(natsorted(splits))}) with {some(natsorted(tops - splits))}."
            )
        if loose := ["/".join(row) for row in rows if len(row) == 2]:
            raise ValueError(
                f"These images lie in a split but in no class folder: {some(loose)}."
            )
        folds, rows = number_folds([row[0] for row in rows]), [row[1:] for row in rows]

    listing = Listing(
        root, paths, [normalize("NFC", printable(row[0])) for row in rows], folds=folds
    )
    if len(splits) > 1 and folds is None:
        listing.notes.append(
            "There is no test folder, so train and val are joined and cross-validated."
        )
    if len(splits) < 2 and any(top.lower().startswith("train") for top in tops):
        listing.notes.append(
            f"The folders {some(natsorted(tops))} are read as classes. If they are a split, name them "
            "train, val and test, or give the training folder alone."
        )
    if skipped:
        listing.notes.append(
            f"Skipped {len(skipped)} that are not images of a class: {some(skipped, 12)}."
        )
    if groups in (None, "folder"):
        _group_by_subfolder(listing, rows, required=groups == "folder")
    return listing


def check_not_among_images(out: Path, source: str) -> None:
    """A folder that holds a study is no longer read for images, so a study must not take theirs."""
    inside = os.path.isabs(source) and out.resolve().is_relative_to(source)
    if (
        inside
        and out.is_dir()
        and not (out / "study.json").exists()
        and find_images(out)[0]
    ):
        raise ValueError(
            f"{out} holds images of the set. Give --out a folder of its own."
        )


def _group_by_subfolder(
    listing: Listing, rows: list[list[str]], required: bool
) -> None:
    direct = [
        path for path, row in zip(listing.paths, rows, strict=True) if len(row) == 2
    ]
    subfolders = Counter(
        label for label, _ in {(row[0], row[1]) for row in rows if len(row) > 2}
    )
    if required and direct:
        raise ValueError(
            f"--groups folder needs class/group/image, but these lie in no subfolder: {some(direct)}."
        )
    if required or (not direct and max(subfolders.values()) > 1):
        listing.groups = [row[1] for row in rows]
        listing.notes.append(
            "Subfolders inside the classes are the groups. --groups none turns that off."
        )
    elif subfolders:
        listing.notes.append(
            "Subfolders inside the classes were read, but do not divide the set into groups."
        )
