"""`melu predict`: the table of predictions, and the maps, metrics and report that go with it."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from melu_lib.analysis.metrics import METRICS, class_metrics, overall_metrics
from melu_lib.datasets.listing import Listing
from melu_lib.datasets.load import resolve_source
from melu_lib.models.loading import Members
from melu_lib.models.outside import store_outside
from melu_lib.models.prediction import classify, list_images
from melu_lib.models.record import ModelRecord
from melu_lib.reports.maps import explained, in_tiles
from melu_lib.reports.page import write_report
from melu_lib.runs.parameters import whole_number
from melu_lib.runs.progress import Progress
from melu_lib.support.messages import bullets, some
from melu_lib.support.tables import write_csv
from melu_lib.training.hardware import pick_device


def predict(
    model: str | Path,
    images: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    plugin: str | Path | None = None,
    device: str | None = None,
    tile: int | None = None,
    stride: int | None = None,
    explain: str | Path | None = None,
    groups: str | None = None,
    report: str | Path | None = None,
) -> pd.DataFrame:
    """A row for each image: its path, prediction, confidence, disagreement and class probabilities.

    `images` are files, folders or labelled sets; for labelled ones the metrics are printed. Disagreement
    is the share of members that would name another class. An image that cannot be read has only an `error`.
    With `tile` there is a row for each tile. `explain` and `report` are folders to write.

    >>> table = predict("model", ["new/a.png", "more-images"], "predictions.csv")  # doctest: +SKIP
    """
    members = Members(model, plugin).to(pick_device(device))
    classes = members.record.classes
    table_file, study = (
        None if path is None else Path(path).expanduser().resolve()
        for path in (out, report)
    )
    listings = list_images(images, classes, groups)
    _check(listings, classes, table_file, tile, stride, groups, study)
    for note in (note for listing in listings for note in listing.notes):
        print(note)
    progress = Progress("Predicting", sum(len(listing.paths) for listing in listings))
    classified = (
        in_tiles(members, listings, tile, stride or tile, table_file)
        if tile
        else classify(members, listings)
    )
    if (
        explain
    ):  # Without the test views, which would multiply the cost and blur the place.
        plain = Members(model, plugin, views=False).to(pick_device(device))
        classified = explained(classified, plain, Path(explain).expanduser())
    parts, scores = [], []
    for part in classified:
        parts.append(part.table)
        scores += [part.scores] if report else []
        progress.show(
            progress.done + (part.table["share"].sum() if tile else len(part.table))
        )
    progress.close()

    shown = [
        "path",
        *["x", "y"] * bool(tile),
        "prediction",
        "confidence",
        "disagreement",
    ]
    shown += [
        *(f"p_{name}" for name in classes),
        "label",
        *["group"] * bool(groups),
        "unusual",
        "error",
    ]
    table = pd.concat(parts, ignore_index=True)
    table = table.reindex(
        columns=table.columns.union([*shown, "seen", "width", "height"])
    ).fillna({"unusual": ""})
    if table_file:
        write_csv(table[shown].round(6), table_file)
    read = table[table["error"] == ""]
    known = read["label"].isin(classes).to_numpy()
    notes = _notes(table, members.record)
    _print_metrics(read[known], classes, "tiles" if tile else "images")
    for note in notes:
        print(note)
    for warning in (faults := _faults(table, members.record, bool(tile))):
        warnings.warn(warning, stacklevel=2)
    if study and known.any():
        source = resolve_source(images if isinstance(images, str | Path) else images[0])
        notes += [
            fault.partition(":")[0] + "." for fault in faults
        ]  # The rest holds this machine's paths.
        store_outside(
            study,
            members,
            source,
            read[known],
            np.concatenate(scores, 1)[:, known],
            notes,
        )
        write_report(study, model=model, plugin=plugin)
    return table[shown]


def predict_command(out: str, **options: Any) -> None:
    table = predict(out=out, **options)
    print(
        f"Predictions for {table['prediction'].count():,} {'tiles' if 'tile' in options else 'images'}: {out}"
    )
    if (table["error"] != "").any():
        raise ValueError(
            "Some images were not classified; the column 'error' says why."
        )


def _check(
    listings: list[Listing],
    classes: list[str],
    out: Path | None,
    tile: int | None,
    stride: int | None,
    groups: str | None,
    report: Path | None,
) -> None:
    """Before the work, so that neither it nor another file is lost."""
    if tile is not None or stride is not None:
        if tile is None:
            raise ValueError("--stride is the step between tiles, and needs --tile.")
        side = whole_number("--tile", tile, 1)
        if stride is not None and whole_number("--stride", stride, 1) > side:
            raise ValueError(
                f"--stride {stride} would leave gaps between tiles of {side} pixels."
            )
    if (groups or report) and not any(
        set(classes) & set(listing.labels) for listing in listings
    ):
        raise ValueError(
            f"--groups and --report need images that are labelled with classes: {some(classes)}."
        )
    if report and (tile or len(listings) > 1):
        raise ValueError(
            "--report takes one labelled set of whole images, without --tile."
        )
    if report and report.exists():
        raise FileExistsError(
            f"{report} already exists. Choose a new folder for the report."
        )
    if out and out.suffix.lower() != ".csv":
        raise ValueError(
            f"Predictions are written as CSV, so {out.name} must end in .csv."
        )
    if out and out.exists():
        with open(
            out, "rb+"
        ) as file:  # For writing, which fails while a spreadsheet holds it.
            if (start := file.read(24)) and not re.search(
                b"path,(x,y,)?prediction", start
            ):
                raise FileExistsError(
                    f"{out} exists and does not hold predictions. Name a new file."
                )


def _print_metrics(known: pd.DataFrame, classes: list[str], things: str) -> None:
    if known.empty:
        return
    scored = (
        known[[f"p_{name}" for name in classes]].to_numpy(float),
        pd.Index(classes).get_indexer(known["label"]),
    )
    groups = known["group"] if known["group"].notna().all() else None
    metrics = overall_metrics(*scored, groups).rename(METRICS)
    (accuracy, low, high), balanced = (
        metrics.iloc[0],
        metrics["value"]["balanced accuracy"],
    )
    unit = (
        "if they are independent"
        if groups is None
        else f"over {groups.nunique()} groups"
    )
    print(
        f"Accuracy {accuracy:.1%} on {len(known):,} labelled {things} (95% interval {low:.1%} to "
        f"{high:.1%}, {unit}); balanced accuracy {balanced:.1%}."
    )
    for table in (metrics, class_metrics(*scored, classes)):
        print(table.to_string(float_format="{:.3f}".format, na_rep="-"))


def _notes(table: pd.DataFrame, model: ModelRecord) -> list[str]:
    notes = ["This model was trained on simulated images."] * model.simulated
    if strangers := sorted(set(table["label"]) - {"", *model.classes}):
        notes.append(
            f"Left out of the metrics, as the model has no such class: {some(strangers)}."
        )
    if seen := table["seen"][table["label"].isin(model.classes)].sum():
        notes.append(
            f"The model was trained on {seen:,.0f} of these images, so these figures are too high."
        )
    return notes


def _faults(table: pd.DataFrame, model: ModelRecord, tiled: bool) -> list[str]:
    faults, things = [], "tiles" if tiled else "images"
    if len(odd := table[table["unusual"] != ""]):
        causes = some((odd["path"] + " (" + odd["unusual"] + ")").unique())
        faults.append(
            f"{len(odd)} {things} are unlike any in training, so distrust them: {causes}."
        )
        side = min(model.traits["width"][1], model.traits["height"][1])
        if (odd[["width", "height"]].min(axis=1) > side).any() and odd[
            "unusual"
        ].str.contains("width|height").any():
            faults[0] += (
                f" If they show a larger area at the same magnification, use --tile {side:.0f}."
            )
    if len(broken := table[table["error"] != ""]):
        causes = (broken["path"] + ": " + broken["error"]).unique()
        faults.append(
            bullets(
                f"{len(broken)} of {len(table)} {things} were not classified:", causes
            )
        )
    return faults
