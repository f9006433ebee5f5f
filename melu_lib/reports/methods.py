"""The methods paragraph of a report, from stored settings alone, and what its names mean."""

import re

import numpy as np
import pandas as pd

from melu_lib.datasets.catalogue import catalogue
from melu_lib.members import kind_of
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Member
from melu_lib.networks.backbones import is_weights_file, resolve_weights
from melu_lib.networks.timm_models import TIMM
from melu_lib.study.experiment import Experiment
from melu_lib.training.recipe import Recipe

_NETWORKS = {
    "small": "a four-layer CNN",
    "resnet18": "ResNet18",
    "resnet50": "ResNet50",
    "vgg16": "VGG16",
}
_NAMES = {
    r"^readout_": "A readout_ member is an extreme learning machine on every layer of a frozen network.",
    r"^(sk)?elm_": "An elm_ or skelm_ member is an extreme learning machine on a frozen last layer.",
    r"^unchanged": "“unchanged” is the network with the activations that it came with.",
    r"^(?!ENS).*@": "The number after @ is maxInput: the scale of an activation's bends.",
    r"#": "A number after # marks another seed.",
    r"^eENS": "eENS has the twelve members of the MeLU paper.",
    r"^ENS@": "ENS@1 and ENS@255 are the paper's smaller ensembles, one for each maxInput.",
    r"^first seeds": "“first seeds” has each member once, without its further seeds.",
    r"(?<!^first) seeds$": "“NAME seeds” has all the seeds of that one member.",
    r"^all$": "“all” has every member here.",
}


def explain_names(names: list[str]) -> list[str]:
    return [
        words
        for pattern, words in _NAMES.items()
        if any(re.search(pattern, name) for name in names)
    ]


def methods_paragraph(experiment: Experiment, ensemble: str | None) -> str:
    recipe = experiment.stored.recipe
    kinds: dict[type[Member], dict[str, list[About]]] = {}
    for member in experiment.ensembles().get(ensemble or "", list(experiment.status())):
        abouts = [result.about for result in experiment.stored.results[member].values()]
        kinds.setdefault(kind_of(Name.parse(member)), {})[member] = abouts
    sentences = [
        *_images(experiment, recipe),
        *_split(experiment, recipe),
        _backbone(recipe),
    ]
    if experiment.outside:
        sentences.append(f"The members were {', '.join(experiment.status())}.")
    else:
        sentences += [
            sentence
            for kind, results in kinds.items()
            for sentence in kind.describe(results, recipe)
        ]
    used = pd.DataFrame(
        about["versions"]
        for results in kinds.values()
        for folds in results.values()
        for about in folds
    )
    versions = ", ".join(
        f"{name} {' and '.join(used[name].dropna().unique())}" for name in used
    )
    unit = "image" if experiment.groups is None else "group"
    sentences += [
        "An ensemble predicts the class with the highest mean probability over its members (Maguolo, Nanni "
        "and Ghidoni). Intervals of accuracy are Wilson's at 95%, and paired tests are exact sign-flip "
        f"tests, both with the {unit} as the independent unit. Balanced accuracy, macro F1 and AUC "
        "(each class against the rest) are means over the classes, with Wilson's intervals scaled to a "
        f"jackknife over {unit}s. Tests of members against the baseline are adjusted by Holm's method.",
        f"Software: {versions}.",
    ]
    return " ".join(sentences)


def _images(experiment: Experiment, recipe: Recipe) -> list[str]:
    entry = catalogue().get(experiment.stored.dataset.sources[0])
    credit = f" ({entry.citation})" if entry else ""
    steps = [
        f"reduced to channels {', '.join(map(str, recipe.channels))} (counted from 0)"
    ] * bool(recipe.channels)
    steps += [f"projected over their planes ({recipe.projection})"] * bool(
        recipe.projection
    )
    steps += [f"cropped to the central {recipe.crop} pixels"] * bool(recipe.crop)
    ranges = (
        f"{low:g} to {high:g} ({depth})"
        for depth, (low, high) in experiment.stored.record.scaling.items()
    )
    steps.append(f"scaled from {' or '.join(ranges)} to the range 0 to 1")
    return [
        f"The set {experiment.dataset}{credit} has {len(experiment.stored.split.folds):,} "
        f"{'simulated ' * experiment.simulated}images in {len(experiment.classes)} classes.",
        f"Images were {', '.join(steps)} and shown to the networks at {recipe.size} x {recipe.size} pixels.",
    ]


def missing_folds(experiment: Experiment) -> list[str]:
    planned, scored = experiment.stored.planned_folds, len(np.unique(experiment.folds))
    return [f"Only {scored} of the {planned} folds were trained and scored."] * (
        scored < planned
    )


def _split(experiment: Experiment, recipe: Recipe) -> list[str]:
    planned = experiment.stored.planned_folds
    if experiment.outside:
        trained_on = experiment.stored.split.model_dataset
        sentences = [
            f"They were classified by a model that had been fitted on {trained_on}, with no further training."
        ]
    elif experiment.stored.split.given:
        sentences = [
            f"The set's own {f'{planned} folds were' if planned > 1 else 'test split was'} used."
        ]
    else:
        groups = experiment.stored.split.groups
        unit = "image" if groups is None else f"group ({len(set(groups))} groups)"
        sentences = [
            f"Accuracy was measured by stratified {planned}-fold cross-validation (seed {recipe.seed}); "
            f"the unit of the split was the {unit}, and duplicates shared a fold."
        ]
    return sentences + missing_folds(experiment)


def _backbone(recipe: Recipe) -> str:
    weights = resolve_weights(recipe.backbone, recipe.weights)
    start = {
        "none": "random weights",
        "torchvision": "torchvision's ImageNet weights",
    }.get(weights)
    name = (
        weights.replace("\\", "/").rpartition("/")[2]
        if is_weights_file(weights)
        else weights
    )
    network = _NETWORKS.get(
        recipe.backbone,
        f"timm's {recipe.backbone.removeprefix(TIMM).partition('.')[0]}",
    )
    return f"The network was {network}, starting from {start or f'the weights {name}'}."
