"""`melu check`: what a set of images holds, and what would go wrong with it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from melu_lib.datasets.catalogue import catalogue
from melu_lib.datasets.cautions import cautions, image_sizes
from melu_lib.datasets.decode import decode
from melu_lib.datasets.folds import duplicate_notes, fold_sizes
from melu_lib.datasets.load import Dataset, assemble, list_source
from melu_lib.datasets.manifest import source_name
from melu_lib.datasets.splits import TRAIN_ONLY, VALIDATION
from melu_lib.plots.report import plot_images
from melu_lib.runs.job import source_and_recipe
from melu_lib.support.messages import bullets, some
from melu_lib.support.outputs import settle_file, writing
from melu_lib.training.inputs import layout_of, reading_of, with_folds
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import PLAIN, random_view, render

_SHEET_CLASSES, _SHEET_IMAGES = 30, 4
_SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg", ".tif", ".tiff", ".webp")


def check(source: str, out: str | None = None, **settings: Any) -> None:
    """Prints all that it finds, then raises if the set cannot be trained on."""
    source, recipe = source_and_recipe(source, settings)
    listing = list_source(source, recipe.groups, layout=layout_of(recipe))
    inputs = [Path(source), *(listing.root / path for path in listing.paths)]
    sheet = settle_file(_sheet_path(source, out), inputs)
    decoded = decode(listing, *reading_of(recipe))
    faults = [decoded.complaint] if decoded.broken else []
    try:
        data = assemble(source, listing, decoded, by_image=recipe.groups == "none")
    except ValueError as error:
        raise ValueError("\n".join(faults) or str(error)) from None

    print(bullets(repr(data), _describe(data, undecided=bool(listing.doubt))))
    try:
        if listing.doubt:
            raise ValueError(str(listing.doubt))
        data = with_folds(data, recipe)
        remarks = data.remarks
        table = fold_sizes(data, data.folds).rename(
            columns={TRAIN_ONLY: "training", VALIDATION: "validation"}
        )
        print(f"\n{table.assign(all=table.sum(axis=1)).to_string()}")
    except ValueError as error:
        risks = cautions(data, recipe.size, recipe.crop)
        remarks = [*data.remarks, *duplicate_notes(data), *risks]
        faults.append(f"The folds cannot be made. {error}")
        print(f"\n{pd.Series(np.bincount(data.labels), data.classes).to_string()}")
    notes = [str(remark) for remark in remarks]
    if any(each.kind == "unbalanced" for each in remarks) and not recipe.class_weights:
        notes.append("--class-weights makes a small class count as much in training.")
    if notes:
        print(bullets("\nNotes and warnings:", notes))
    _draw_sheet(data, recipe, sheet)
    print(f"\nContact sheet: {sheet}", flush=True)
    if faults:
        raise ValueError("\n".join(faults))
    print("The set can be trained on.")


def _sheet_path(source: str, out: str | None) -> Path:
    """`--out study`, kept from a `melu run`, must not take the study's name."""
    if out is None:
        return Path(f"{source_name(source)}-check.png")
    if Path(out).suffix.lower() not in _SHEET_SUFFIXES:
        raise ValueError(
            f"Here --out names the contact sheet, such as sheet.png, and not {out}."
        )
    return Path(out)


def _describe(data: Dataset, undecided: bool) -> list[str]:
    files = data.files
    ranges = [
        f"{low:g} to {high:g} ({depth})" for depth, (low, high) in data.scaling.items()
    ]
    lines = [
        f"Sizes: {_tally(image_sizes(files))}",
        f"Depths: {_tally(files['depth'])}; channels: {_tally(files['channels'])}",
        f"Formats: {_tally(files['format'])}",
        f"Black to white: {'; '.join(ranges)}",
    ]
    if data.grouping and data.groups is not None:
        count = len(set(data.groups))
        lines.append(f"Groups: {count}: {_tally(pd.Series(data.groups))}")
        lines.append(data.grouping.sentence(count))
        if data.grouping.automatic:
            lines.append(f"That is {data.grouping.flag}, which you can override.")
    else:
        lines.append("Groups: not decided" if undecided else "Groups: none")
    if entry := catalogue().get(data.source):
        lines += [f"Cite: {entry.citation}", f"Licence: {entry.licence}"]
    return lines


def _tally(values: pd.Series) -> str:
    return some(f"{value} ({count})" for value, count in values.value_counts().items())


def _draw_sheet(data: Dataset, recipe: Recipe, path: Path) -> None:
    generator, pictures, captions = torch.Generator().manual_seed(0), [], []
    for label, name in enumerate(data.classes[:_SHEET_CLASSES]):
        rows = np.flatnonzero(data.labels == label)
        spread = np.linspace(0, len(rows) - 1, _SHEET_IMAGES).astype(int)
        images = data.images[rows[spread]]
        for view in (PLAIN, random_view(len(images), recipe, generator)):
            pictures.append(render(images, view, recipe.size))
        captions += [name] * len(images) + ["in training"] * len(images)
    title = (
        f"{data.name} at {recipe.size} pixels: each class, whole and as training "
        "varies it"
    )
    shown = torch.cat(pictures).numpy()
    figure = plot_images(shown, captions, title, 2 * _SHEET_IMAGES)
    with writing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())
