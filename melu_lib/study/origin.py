"""Finds again the images that an experiment was trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from melu_lib.datasets.catalogue import needs_download
from melu_lib.datasets.load import Dataset
from melu_lib.study.experiment import Experiment
from melu_lib.support.files import path_from
from melu_lib.training.inputs import load_for


def find_dataset(
    experiment: Experiment, size: int | None = None, source: str | Path | None = None
) -> Dataset:
    """The very same images, at `source` or where the study last saw them.

    They have the groups that the study stored. Nothing is downloaded.
    """
    stored, fault = experiment.stored, "are not there"
    last_seen = [path_from(stored.study, hint) for hint in stored.dataset.sources]
    for place in [str(source)] if source else last_seen:
        if needs_download(place):
            continue
        try:
            data = load_as_in(experiment, place, size)
        except FileNotFoundError:
            continue
        except ValueError as error:
            fault = f"cannot be read ({error})"
            continue
        if data.fingerprint == stored.dataset.fingerprint:
            return data
        fault = "have changed"
    named = source or stored.dataset.sources[0]
    raise FileNotFoundError(
        f"The images of {experiment.dataset} at {named} {fault}. "
        "Name their source with --data."
    )


def load_as_in(
    experiment: Experiment, source: str | Path, size: int | None = None
) -> Dataset:
    """Any images, read and grouped as the experiment's were."""
    recipe, split = experiment.stored.recipe, experiment.stored.split
    if recipe.groups is None and not split.looked_for_groups:
        recipe = recipe.replace(groups="none")
    data = load_for(source, recipe, size)
    if data.fingerprint != experiment.stored.dataset.fingerprint:
        return data
    if split.groups is None:
        return replace(data, groups=None, grouping=None)
    grouping = split.grouping or data.grouping
    return replace(data, groups=np.array(split.groups), grouping=grouping)
