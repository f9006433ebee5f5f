"""`melu predict`, from a model and files to the tables, maps and report."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from melu_lib.datasets.listing import Layout
from melu_lib.datasets.manifest import make_manifest
from melu_lib.datasets.notes import Note
from melu_lib.models.classifying import Classified, probability_columns
from melu_lib.models.inputs import NewImages, list_images
from melu_lib.models.loading import Members
from melu_lib.models.prediction import Predictions, predict_tiles, predict_whole
from melu_lib.models.tiles import TiledImage, Tiling, choose_tiling
from melu_lib.reporting import write_report
from melu_lib.reports.groups import group_table, shares
from melu_lib.reports.maps import class_map_files, save_class_map, save_evidence
from melu_lib.reports.predictions import (
    cautions,
    describe_areas,
    describe_groups,
    describe_inputs,
    describe_metrics,
    notes,
)
from melu_lib.study.outside import store_outside
from melu_lib.study.records import RecipeRecord
from melu_lib.support.arguments import absolute
from melu_lib.support.files import file_hash
from melu_lib.support.messages import some
from melu_lib.support.outputs import Run, settle_file, settle_folder
from melu_lib.support.tables import csv_bytes
from melu_lib.training.hardware import pick_device


@dataclass
class _Outputs:
    """Where each thing goes, or None if it is not written."""

    run: Run | None = None
    table: Path | None = None
    groups: Path | None = None
    areas: Path | None = None
    class_maps: Sequence[Path] = ()
    evidence: Path | None = None
    report: Path | None = None

    def draft(self, file: Path) -> Path:
        """Where a file lies until the run has all of them."""
        return self.run.draft(file.parent) / file.name if self.run else file

    def write(self, table: pd.DataFrame, file: Path | None) -> None:
        if file:
            self.draft(file).write_bytes(csv_bytes(table.round(6)))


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
    new_groups: bool = False,
    report: str | Path | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    image_folder: str | Path | None = None,
) -> pd.DataFrame:
    """A row for each image, or each tile: its class, and every class's probability.

    `images` are files, folders or labelled sets; for labelled ones the metrics are
    printed. An image that cannot be read has only an `error`. The keywords are the
    flags of `melu predict`, with `image_folder` for `--images`.

    >>> table = predict("model", ["a.png", "more"], "predictions.csv")  # doctest: +SKIP
    """
    members = Members(model, plugin).to(pick_device(device))
    tiling = choose_tiling(tile, stride, members.recipe.crop)
    layout = Layout(path_column, label_column, image_folder and absolute(image_folder))
    given = [images] if isinstance(images, str | Path) else list(images)
    new = list_images(given, members.record, layout, groups, new_groups)
    if report:
        _check_reportable(new, members.record.classes, tiling)
    outputs = _settle(new, tiling, out, explain, report)
    for line in describe_inputs(new):
        print(line)

    plain = None
    if explain:  # The test views would multiply a map's cost and blur its places.
        plain = Members(model, plugin, views=False).to(pick_device(device))
    with outputs.run or nullcontext():
        predictions = _classify_and_draw(members, plain, new, tiling, outputs)
        table = _shown(predictions, bool(new.grouping), bool(explain))
        outputs.write(table, outputs.table)
        _give_areas(predictions, outputs)
        if new.grouping:
            _give_groups(predictions, outputs)
    remarks, troubles = notes(predictions), cautions(predictions)
    for line in describe_metrics(predictions) + remarks:
        print(line)
    for caution in troubles:
        warnings.warn(caution.in_full, stacklevel=2)
        remarks.append(caution.summary)
    if outputs.report:
        _store(outputs.report, members, new, predictions, remarks)
        write_report(outputs.report, model=model, plugin=plugin)
    return table


def predict_command(out: str, **options: Any) -> None:
    table = predict(out=out, **options)
    things = "tiles" if "tile" in options else "images"
    print(f"Predictions for {table['prediction'].count():,} {things}: {out}")
    if (table["error"] != "").any():
        raise ValueError(
            "Some images were not classified; the column 'error' says why."
        )


def _check_reportable(
    new: NewImages, classes: list[str], tiling: Tiling | None
) -> None:
    if not any(set(classes) & set(listing.labels) for listing in new.listings):
        raise ValueError(
            f"--report needs images that are labelled with classes: {some(classes)}."
        )
    if tiling or len(new.sources) > 1:
        raise ValueError(
            "--report takes one labelled set of whole images, without --tile."
        )


def _settle(
    new: NewImages,
    tiling: Tiling | None,
    out: str | Path | None,
    explain: str | Path | None,
    report: str | Path | None,
) -> _Outputs:
    """Before the work, so that neither it nor another file is lost."""
    outputs = _Outputs()
    if explain:
        outputs.evidence = settle_folder(explain)
    if report:
        outputs.report = settle_folder(report, empty=True)
    if not out:
        return outputs

    inputs = [*new.sources, *new.paths]
    outputs.table = table = settle_file(out, inputs, ".csv")
    maps = table.with_name(f"{table.stem}-maps")
    others = []
    if new.grouping:
        outputs.groups = table.with_name(f"{table.stem}-groups.csv")
        others.append(outputs.groups)
    if tiling:
        outputs.areas = maps / "areas.csv"
        outputs.class_maps = class_map_files(maps, new.names)
        others += [outputs.areas, *outputs.class_maps]
    if outputs.evidence:  # Any map that lies there would pass for one of this run.
        others += set(outputs.evidence.glob("*.map.png")).difference(others)
    outputs.run = Run(table, others, [maps], inputs)
    return outputs


def _classify_and_draw(
    members: Members,
    plain: Members | None,
    new: NewImages,
    tiling: Tiling | None,
    outputs: _Outputs,
) -> Predictions:
    """Each map is drawn as its image passes, so that no pixels need to be kept."""

    def draw_evidence(batch: Classified) -> None:
        if plain and outputs.evidence:
            run, folder = outputs.run, outputs.evidence
            draft = run.draft(folder) if run else folder
            batch.table["map"] = save_evidence(plain, batch, draft)

    def draw_classes(place: int, tiled: TiledImage) -> None:
        if outputs.class_maps:
            save_class_map(tiled, outputs.draft(outputs.class_maps[place]))

    if tiling:
        predictions = predict_tiles(members, new, tiling, draw_evidence, draw_classes)
    else:
        predictions = predict_whole(members, new, draw_evidence)
    if outputs.evidence:
        print(f"Evidence maps: {outputs.evidence}")
    return predictions


def _store(
    study: Path,
    members: Members,
    new: NewImages,
    predictions: Predictions,
    remarks: list[str],
) -> None:
    """The whole, labelled images of one source that are new to the model."""
    model, rows = members.record, predictions.unseen.index
    if rows.empty or predictions.scores is None:
        raise ValueError(
            "No labelled image is new to the model, so there is no report."
        )
    listing = replace(new.listings[0].subset(rows), folds=None)
    files = predictions.unseen.assign(path=listing.paths)
    manifest = make_manifest(
        new.sources[0],
        listing,
        files,
        model.scaling,
        by_image=True,
        classes=model.classes,
    )
    manifest.folds = np.zeros(len(rows), int)
    manifest.remarks = [Note.of("worded", text=remark) for remark in remarks]
    scores = predictions.scores[:, predictions.read.index.get_indexer(rows)]
    # The layout is the outside set's own, by which a report finds its images.
    settings = model.settings | vars(new.layout)
    store_outside(
        study,
        manifest,
        RecipeRecord(settings=settings, hashes={}, scaling=model.scaling),
        dict(zip(model.members, scores, strict=True)),
        name=f"model-{file_hash(members.folder / 'model.json')[:8]}",
        trained_on="simulated images" if model.simulated else model.dataset,
    )


def _shown(predictions: Predictions, grouped: bool, explained: bool) -> pd.DataFrame:
    columns = ["path", "x", "y"] if predictions.tiled else ["path"]
    columns += ["prediction", "confidence", "disagreement"]
    columns += [*probability_columns(predictions.model.classes), "label"]
    if grouped:
        columns.append("group")
    columns += ["unusual", "error", "trained_on"]
    if explained:
        columns.append("map")
    return predictions.table[columns]


def _give_areas(predictions: Predictions, outputs: _Outputs) -> None:
    if predictions.areas is None:
        return
    table = shares(predictions.areas)
    outputs.write(table.reset_index(names="path", allow_duplicates=True), outputs.areas)
    if len(table):
        print(describe_areas(table, predictions.background))
    if len(table) and outputs.areas:
        print(f"Class maps and areas.csv: {outputs.areas.parent}")


def _give_groups(predictions: Predictions, outputs: _Outputs) -> None:
    table = group_table(predictions)
    outputs.write(table, outputs.groups)
    print(describe_groups(table))
    if outputs.groups:
        print(f"An answer for each group: {outputs.groups}")
