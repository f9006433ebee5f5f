"""Finds again the images that an experiment was trained on."""

import os
from pathlib import Path

from melu_lib.datasets.catalogue import needs_download
from melu_lib.datasets.load import Dataset
from melu_lib.study.experiment import Experiment
from melu_lib.training.inputs import load_for


def find_dataset(
    experiment: Experiment, size: int | None = None, source: str | Path | None = None
) -> Dataset:
    """The very same images, at `source` or where the study last saw them. Nothing is downloaded."""
    stored, fault = experiment.stored, "are not there"
    hints = [str(source)] if source else stored.dataset.sources
    for hint in hints:
        location = (
            os.path.normpath(stored.study / hint)
            if hint.startswith("./") and not source
            else hint
        )
        if needs_download(location):
            continue
        try:
            data = load_for(location, stored.recipe, size)
        except FileNotFoundError:
            continue
        except ValueError as error:
            fault = f"cannot be read ({error})"
            continue
        if data.fingerprint == stored.dataset.fingerprint:
            return data
        fault = "have changed"
    raise FileNotFoundError(
        f"The images of {experiment.dataset} at {hints[0]} {fault}. Name their source with --data."
    )
