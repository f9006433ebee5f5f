"""`melu check`: what a set of images holds, and what would go wrong with it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from melu_lib.datasets.catalogue import catalogue
from melu_lib.datasets.cautions import cautions
from melu_lib.datasets.decode import decode
from melu_lib.datasets.folds import duplicate_notes, fold_sizes, make_folds
from melu_lib.datasets.load import Dataset, assemble, list_source
from melu_lib.plots.report import plot_images
from melu_lib.runs.parameters import source_and_recipe
from melu_lib.support.files import atomic
from melu_lib.support.messages import bullets, some
from melu_lib.training.inputs import reading_of
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import PLAIN, random_view, render

_SHEET_CLASSES, _SHEET_IMAGES = 30, 4


def check(source: str, out: str | None = None, **settings: Any) -> None:
    """Prints all that it finds, then raises if the set cannot be trained on."""
    source, recipe = source_and_recipe(source, settings)
    listing = list_source(source, recipe.groups)
    decoded = decode(listing, *reading_of(recipe))
    faults = [decoded.complaint] if decoded.broken else []
    try:
        data = assemble(source, listing, decoded)
    except ValueError as error:
        raise ValueError("\n".join(faults) or str(error)) from None

    print(bullets(repr(data), _describe(data)))
    try:
        folds, notes = make_folds(data, recipe.folds, recipe.seed, recipe.given_folds)
        table = fold_sizes(data, folds).rename(columns={-1: "training"})
        print(f"\n{table.assign(all=table.sum(axis=1)).to_string()}")
    except ValueError as error:
        notes = duplicate_notes(data)
        faults.append(f"The folds cannot be made. {error}")
        print(f"\n{pd.Series(np.bincount(data.labels), data.classes).to_string()}")
    if (
        notes := data.notes
        + notes
        + cautions(data, recipe.size, recipe.crop, recipe.class_weights)
    ):
        print(bullets("\nNotes and warnings:", notes))
    sheet = Path(out or f"{data.name}-check.png")
    _draw_sheet(data, recipe, sheet)
    print(f"\nContact sheet: {sheet}", flush=True)
    if faults:
        raise ValueError("\n".join(faults))
    print("The set can be trained on.")


def _describe(data: Dataset) -> list[str]:
    def tally(values: pd.Series) -> str:
        return some(
            f"{value} ({count})" for value, count in values.value_counts().items()
        )

    files = data.files
    lines = [
        f"Sizes: {tally(files['width'].astype(str) + ' x ' + files['height'].astype(str))}",
        f"Depths: {tally(files['depth'])}; channels: {tally(files['channels'])}",
        f"Formats: {tally(files['format'])}",
        "Black to white: "
        + "; ".join(
            f"{low:g} to {high:g} ({depth})"
            for depth, (low, high) in data.scaling.items()
        ),
        "Groups: "
        + (
            "none"
            if data.groups is None
            else f"{len(set(data.groups))}: {tally(pd.Series(data.groups))}"
        ),
    ]
    if entry := catalogue().get(data.source):
        lines += [f"Cite: {entry.citation}", f"Licence: {entry.licence}"]
    return lines


def _draw_sheet(data: Dataset, recipe: Recipe, path: Path) -> None:
    generator, pictures, captions = torch.Generator().manual_seed(0), [], []
    for label, name in enumerate(data.classes[:_SHEET_CLASSES]):
        rows = np.flatnonzero(data.labels == label)
        images = data.images[
            rows[np.linspace(0, len(rows) - 1, _SHEET_IMAGES).astype(int)]
        ]
        pictures += [
            render(images, view, recipe.size)
            for view in (PLAIN, random_view(len(images), recipe, generator))
        ]
        captions += [name] * len(images) + ["in training"] * len(images)
    title = f"{data.name} at {recipe.size} pixels: each class, whole and as training varies it"
    figure = plot_images(
        torch.cat(pictures).numpy(), captions, title, 2 * _SHEET_IMAGES
    )
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:] or "png")
