"""The methods paragraph of a report, from stored settings alone."""

import numpy as np

from melu_lib.datasets.catalogue import catalogue
from melu_lib.members import is_elm
from melu_lib.networks.backbones import is_weights_file, resolve_weights
from melu_lib.study.experiment import Experiment
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import scoring_views

_NETWORKS = {"small": "a four-layer CNN", "resnet18": "ResNet18", "resnet50": "ResNet50", "vgg16": "VGG16"}


def methods_paragraph(experiment: Experiment, ensemble: str | None) -> str:
    recipe = Recipe(**experiment.settings)
    members = experiment.ensembles().get(ensemble or "", list(experiment.status()))
    networks = [member for member in members if not is_elm(member)]
    about = next(iter(experiment._results[(networks or members)[0]].values())).about
    sentences = [*_images(experiment, recipe), *_split(experiment, recipe), _backbone(recipe)]
    if networks:
        sentences += _training(recipe, networks, about["precision"])
    if elms := [member for member in members if is_elm(member)]:
        sentences.append(
            f"Kernel extreme learning machines ({', '.join(elms)}) were fitted to the frozen network's "
            "features, with settings chosen within each training fold; RAF and SK-ELM are reconstructions "
            "of Liu et al. (2014)."
        )
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    unit = "image" if experiment.groups is None else "group"
    sentences += [
        "An ensemble predicts the class with the highest mean probability over its members (Maguolo, Nanni "
        "and Ghidoni). Intervals of accuracy are Wilson's at 95%, and paired tests are exact sign-flip "
        f"tests, both with the {unit} as the independent unit.",
        f"Software: {versions}.",
    ]
    return " ".join(sentences)


def _images(experiment: Experiment, recipe: Recipe) -> list[str]:
    entry = catalogue().get(experiment._described["sources"][0])
    credit = f" ({entry.citation})" if entry else ""
    steps = [f"reduced to channels {', '.join(map(str, recipe.channels))} (counted from 0)"] * bool(
        recipe.channels
    )
    steps += [f"projected over their planes ({recipe.projection})"] * bool(recipe.projection)
    steps += [f"cropped to the central {recipe.crop} pixels"] * bool(recipe.crop)
    ranges = (
        f"{low:g} to {high:g} ({depth})" for depth, (low, high) in experiment._recipe["scaling"].items()
    )
    steps.append(f"scaled from {' or '.join(ranges)} to the range 0 to 1")
    return [
        f"The set {experiment.dataset}{credit} has {len(experiment._all_folds):,} "
        f"{'simulated ' * experiment.simulated}images in {len(experiment.classes)} classes.",
        f"Images were {', '.join(steps)} and shown to the networks at {recipe.size} x {recipe.size} pixels.",
    ]


def missing_folds(experiment: Experiment) -> list[str]:
    planned, scored = experiment._planned_folds, len(np.unique(experiment.folds))
    return [f"Only {scored} of the {planned} folds were trained and scored."] * (scored < planned)


def _split(experiment: Experiment, recipe: Recipe) -> list[str]:
    planned = experiment._planned_folds
    if experiment._split["given"]:
        sentences = [f"The set's own {f'{planned} folds were' if planned > 1 else 'test split was'} used."]
    else:
        groups = experiment._split["groups"]
        unit = "image" if groups is None else f"group ({len(set(groups))} groups)"
        sentences = [
            f"Accuracy was measured by stratified {planned}-fold cross-validation (seed {recipe.seed}); "
            f"the unit of the split was the {unit}, and duplicates shared a fold."
        ]
    return sentences + missing_folds(experiment)


def _backbone(recipe: Recipe) -> str:
    weights = resolve_weights(recipe.backbone, recipe.weights)
    start = {"none": "random weights", "torchvision": "torchvision's ImageNet weights"}.get(weights)
    name = weights.replace("\\", "/").rpartition("/")[2] if is_weights_file(weights) else weights
    return f"The network was {_NETWORKS[recipe.backbone]}, starting from {start or f'the weights {name}'}."


def _training(recipe: Recipe, networks: list[str], precision: str) -> list[str]:
    optimiser = {"sgd": "SGD with momentum 0.9", "adamw": "AdamW"}[recipe.optimiser]
    rate = {"constant": "a constant learning rate of", "one_cycle": "one cycle of the learning rate up to"}
    varied = ["mirrored at random"] * recipe.flip
    if recipe.zoom > 1:
        place = "a random place" if recipe.shift else "the centre"
        varied.append(f"zoomed by 1 to {recipe.zoom:g} on each axis about {place}")
    views, zooms = len(scoring_views(recipe)), " and ".join(f"{zoom:g}" for zoom in recipe.views)
    cap = f" (at most {recipe.max_steps} steps)" if recipe.max_steps else ""
    head = f" ({recipe.head_rate:g} times that for the last layer)" if recipe.head_rate != 1 else ""
    return [
        f"One copy was trained for each of these activations: {', '.join(networks)}.",
        f"Training took {recipe.epochs} epochs{cap} of batches of {recipe.batch_size} in {precision}, with "
        f"{optimiser}, {rate[recipe.schedule]} {recipe.learning_rate:g}{head} and weight decay "
        f"{recipe.weight_decay:g}.",
        *["Classes were weighted by the inverse of their size."] * recipe.class_weights,
        f"Training images were {' and '.join(varied) or 'not augmented'}.",
        f"Test scores are the mean over {views} views at zoom {zooms}."
        if views
        else "Test images were scored whole.",
    ]
