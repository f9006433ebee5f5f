"""The facts of the methods paragraph. Its words are in `templates/methods.jinja`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from melu_lib.datasets.catalogue import catalogue
from melu_lib.datasets.splits import TRAIN_ONLY, VALIDATION, trained_on
from melu_lib.members import kind_of
from melu_lib.members.elm import ElmMember
from melu_lib.members.names import Name
from melu_lib.members.network import NetworkMember
from melu_lib.members.protocol import About, Member
from melu_lib.members.readout import ReadoutMember
from melu_lib.networks.backbones import is_weights_file, resolve_weights
from melu_lib.networks.hub import HUB
from melu_lib.networks.timm_models import TIMM
from melu_lib.reports.templates import render
from melu_lib.study.experiment import Experiment
from melu_lib.training.recipe import Recipe, count_steps
from melu_lib.training.views import scoring_views


def methods_paragraph(experiment: Experiment, members: list[str]) -> str:
    """How the images were read and split, and how these members were trained."""
    stored, methods = experiment.stored, experiment.methods()
    entry = catalogue().get(stored.dataset.sources[0])
    text = render(
        "methods.jinja",
        experiment=experiment,
        recipe=stored.recipe,
        citation=entry and entry.citation,
        scaling=stored.record.scaling,
        split=stored.split,
        groups=len(set(stored.split.groups or ())),
        training_images=stored.split.folds.count(TRAIN_ONLY),
        validation_images=stored.split.folds.count(VALIDATION),
        planned_folds=stored.planned_folds,
        scored_folds=len(np.unique(experiment.folds)),
        **_length(experiment),
        network=_network(stored.recipe),
        members=members,
        compared=len(methods) > 1,
        repeated={name: len(seeds) for name, seeds in methods.items() if seeds[1:]},
        weights=_weights(stored.recipe),
        views=len(scoring_views(stored.recipe)),
        versions=_versions(_abouts(experiment, members)),
        **_by_kind(experiment, members),
    )
    return " ".join(text.split())


def _length(experiment: Experiment) -> dict[str, str]:
    """What the trainings came to, between the recipe's floor and cap on the steps."""
    recipe, folds = experiment.stored.recipe, experiment.stored.manifest.folds
    sizes = [int(trained_on(folds, fold).sum()) for fold in np.unique(experiment.folds)]
    counts = [count_steps(recipe, size) for size in sizes]
    return {
        "epochs": _span(
            [float(f"{steps / in_epoch:.3g}") for in_epoch, steps in counts]
        ),
        "steps": _span([steps for _, steps in counts]),
        "batch": _span([min(size, recipe.batch_size) for size in sizes]),
    }


def _span(values: Sequence[float]) -> str:
    return " to ".join(f"{value:,g}" for value in sorted({min(values), max(values)}))


def _by_kind(experiment: Experiment, members: list[str]) -> dict[str, Any]:
    def of_kind(kind: type[Member]) -> list[str]:
        if experiment.outside:  # Its results do not say how the model was trained.
            return []
        return [member for member in members if kind_of(Name.parse(member)) is kind]

    networks = of_kind(NetworkMember)
    readouts = of_kind(ReadoutMember)
    elms = of_kind(ElmMember)
    trainings = _abouts(experiment, networks)
    layers = [layer for about in trainings for layer in about["layers"]]
    own_functions = {layer["function"] for layer in layers if "function" in layer}
    solutions = [about["readout"] for about in _abouts(experiment, readouts)]
    return {
        "networks": networks,
        "learned_mish": any(Name.parse(member).stem == "mish" for member in networks),
        "precisions": sorted(Counter(each["precision"] for each in trainings).items()),
        "own_functions": sorted(own_functions),
        "readouts": readouts,
        "kernels": {solution["kernel"] for solution in solutions},
        "approximated": not all(solution["exact"] for solution in solutions),
        "elms": elms,
        "others": [name for name in members if name not in networks + readouts + elms],
    }


def _abouts(experiment: Experiment, members: list[str]) -> list[About]:
    """One for each fold of each member."""
    results = experiment.stored.results
    return [fold.about for member in members for fold in results[member].values()]


def _versions(abouts: list[About]) -> dict[str, list[str]]:
    """A study that was carried on after an upgrade has several of a library."""
    versions: dict[str, list[str]] = {}
    for about in abouts:
        for library, version in about["versions"].items():
            if version not in versions.setdefault(library, []):
                versions[library].append(version)
    return versions


def _network(recipe: Recipe) -> str:
    """Its name without the tag of timm's weights."""
    if recipe.backbone.startswith(TIMM):
        return recipe.backbone.removeprefix(TIMM).partition(".")[0]
    return recipe.backbone.removeprefix(HUB)


def _weights(recipe: Recipe) -> str:
    """Of a file only the name, since a report is made to be shared."""
    weights = resolve_weights(recipe.backbone, recipe.weights)
    return PureWindowsPath(weights).name if is_weights_file(weights) else weights
