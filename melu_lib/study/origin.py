"""Finds again the images that an experiment was trained on."""

import os
from pathlib import Path

from melu_lib.datasets.catalogue import needs_download
from melu_lib.datasets.load import Dataset, load_dataset
from melu_lib.study.experiment import Experiment
from melu_lib.study.trainer import reading_of
from melu_lib.training.recipe import Recipe


def find_dataset(
    experiment: Experiment, size: int | None = None, source: str | Path | None = None
) -> Dataset:
    """The very same images, at `source` or where the study last saw them. Nothing is downloaded."""
    recipe = Recipe(**experiment.settings)
    kept, reading = reading_of(recipe)
    study, fault = experiment._folder.parents[3], "are not there"
    hints = [str(source)] if source else experiment._described["sources"]
    for hint in hints:
        place = os.path.normpath(study / hint) if hint.startswith("./") and not source else hint
        if needs_download(place):
            continue
        try:
            data = load_dataset(place, size or kept, groups=recipe.groups, **vars(reading))
        except FileNotFoundError:
            continue
        except ValueError as error:
            fault = f"cannot be read ({error})"
            continue
        if data.fingerprint == experiment._described["fingerprint"]:
            return data
        fault = "have changed"
    raise FileNotFoundError(
        f"The images of {experiment.dataset} at {hints[0]} {fault}. Name their source with --data."
    )
