"""A model's scores on an outside set, stored as a study of one fold for the report."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from melu_lib.datasets.manifest import Manifest
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Result
from melu_lib.study.records import Marker, RecipeRecord
from melu_lib.study.results import backbone_folder, result_path, save_result
from melu_lib.study.storage import dataset_record, split_record
from melu_lib.support.outputs import filling


def store_outside(
    study: Path,
    manifest: Manifest,
    recipe: RecipeRecord,
    scores: Mapping[str, np.ndarray],
    *,
    name: str,
    trained_on: str,
) -> None:
    """`scores` are each member's, and `name` is that of the recipe's folder."""
    with filling(study) as scratch:
        Marker().write(scratch / "study.json")
        folder = scratch / "datasets" / manifest.name / name
        dataset_record(manifest, study).write(folder.parent / "dataset.json")
        recipe.write(folder / "recipe.json")
        split_record(manifest, True, trained_on).write(folder / "split.json")
        results = backbone_folder(folder, recipe.settings["backbone"])
        for member, own in scores.items():
            path = result_path(results, Name.parse(member), "", 0)
            save_result(Result(About(diverged=False), {"scores": own}), path)
