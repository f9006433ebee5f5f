"""A member that is the backbone, trained with one activation, a mix, or its own."""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.activations import (
    activation_path,
    canonical_name,
    make_activation,
    registered_factory,
)
from melu_lib.activations.factories import Factory
from melu_lib.activations.trying import learnable
from melu_lib.members.material import Material
from melu_lib.members.names import PAPER_MEMBERS, STOCHASTIC, UNCHANGED, Name
from melu_lib.members.protocol import About, Member, Result, Saved, Tensors
from melu_lib.networks.backbones import build_backbone
from melu_lib.networks.copies import copy_of
from melu_lib.training.hardware import precision_on, seeded
from melu_lib.training.layers import (
    Layers,
    install,
    layer_arrays,
    measured_names,
    network_with_sites,
)
from melu_lib.training.loop import has_diverged, train
from melu_lib.training.recipe import TRAINING_SETTINGS, Recipe, count_steps
from melu_lib.training.scoring import MeanSoftmax, Viewed, in_batches
from melu_lib.training.views import scoring_views

_STOCHASTIC_POOL = (
    *PAPER_MEMBERS,
    "galu2@1",
    "galu4@1",
    "galu2@255",
    "galu4@255",
    "swish",
    "mish",
)
_SAMPLE_IMAGES = 60
_CHECKED_SHARES = (0.25, 0.5, 0.75, 1)


class NetworkMember(Member):
    def __init__(self, name: Name) -> None:
        self._is_activation = name.stem not in (STOCHASTIC, UNCHANGED)
        if self._is_activation:
            name = replace(name, stem=canonical_name(name.stem))
        super().__init__(name)

    def steps(self, recipe: Recipe, images: int) -> int:
        return count_steps(recipe, images)[1]

    def counting_settings(self, recipe: Recipe, images: int) -> dict[str, Any]:
        idle = {"epochs", "min_steps", "max_steps"}  # They count through the steps.
        if not self._may_learn_shapes:
            idle.add("activation_rate")
        settings = recipe.model_dump(include=set(TRAINING_SETTINGS) - idle)
        return settings | {"steps": self.steps(recipe, images)}

    @cached_property
    def _may_learn_shapes(self) -> bool:
        stem = self.name.stem
        if stem == STOCHASTIC or stem.endswith("@auto"):
            return True
        with seeded(0, torch.device("cpu")):  # A layer may start at random.
            return stem != UNCHANGED and bool(learnable(make_activation(stem, 64)))

    def own_factory(self) -> Factory | None:
        return registered_factory(self.name.stem) if self._is_activation else None

    def build(self, material: Material, sample: Tensor) -> tuple[nn.Module, Layers]:
        """The network before training. `@auto` measures each maxInput on `sample`."""
        recipe, stem = material.recipe, self.name.stem
        classes = len(material.data.classes)
        if stem == UNCHANGED:
            network = build_backbone(
                recipe.backbone, classes, material.weights, recipe.size
            )
            return install(network, [], material.device), []
        network, layers = network_with_sites(recipe, classes, material.weights)
        if stem == STOCHASTIC:
            # Seeded without the fold, so that every fold tests the same architecture.
            names = random.Random(self.seed(recipe)).choices(
                _STOCHASTIC_POOL, k=len(layers)
            )
        elif stem.endswith("@auto"):
            names = measured_names(
                stem, network.to(material.device), layers, sample, recipe
            )
        else:
            names = [stem] * len(layers)
        for layer, activation in zip(layers, names, strict=True):
            layer["activation"] = activation
        return install(network, layers, material.device), layers

    def fit(
        self,
        material: Material,
        rows: np.ndarray,
        fold: int | None,
        on_step: Callable[[], None],
    ) -> None:
        recipe, data = material.recipe, material.data
        self._sample = material.images[_sample(rows)]
        held_out = _sample(np.setdiff1d(np.arange(len(data)), rows))
        steps, taken = self.steps(recipe, len(rows)), count(1)
        checked = {math.ceil(steps * share) for share in _CHECKED_SHARES}
        self._checks: dict[int, float] = {}

        def after_step() -> None:
            if (step := next(taken)) in checked and len(held_out):
                self._checks[step] = _loss(self._network, material, held_out)
            on_step()

        with seeded(self.seed(recipe, fold), material.device):
            self._network, self._layers = self.build(material, self._sample)
            sites = [layer["name"] for layer in self._layers]
            self._losses = train(
                self._network,
                material.images,
                data.labels,
                rows,
                len(data.classes),
                recipe,
                after_step,
                sites,
            )
        self._diverged = has_diverged(self._losses, len(data.classes))

    def score(self, material: Material, rows: np.ndarray) -> Result:
        recipe, images = material.recipe, material.images[rows]
        whole = _classifier(self._network, recipe.replace(views=()))
        scores = plain = in_batches(whole, images, recipe).numpy()
        if recipe.views:
            viewed = _classifier(self._network, recipe)
            scores = in_batches(viewed, images, recipe).numpy()
        arrays = {"scores": scores, "scores_plain": plain, "losses": self._losses}
        arrays["held_out_losses"] = np.array(list(self._checks.items()), np.float32)
        diverged = self._diverged or not np.isfinite([scores, plain]).all()
        if self._layers and not diverged:
            arrays |= layer_arrays(self._network, self._layers, self._sample, recipe)
        sites = [self._network.get_submodule(layer["name"]) for layer in self._layers]
        about = About(
            diverged=diverged,
            layers=self._layers,
            parameters=sum(
                parameter.numel()
                for site in sites
                for parameter in learnable(site).values()
            ),
            activation_path=activation_path(material.device),
            precision=precision_on(material.device, recipe.precision),
        )
        return Result(about, arrays)

    def save(self, material: Material) -> tuple[About, dict[str, Tensors]]:
        if self._diverged:
            raise RuntimeError(
                f"{self.name} diverged on all the images. Leave it out with --ensemble."
            )
        return About(layers=self._layers), {str(self.name): self._network.state_dict()}

    def load(self, about: About, saved: Saved) -> nn.Sequential:
        if self.name.stem == UNCHANGED:
            network = build_backbone(
                saved.recipe.backbone, saved.classes, None, saved.recipe.size
            )
        else:
            if "sites" not in saved.shared:  # Finding them takes ten passes.
                saved.shared["sites"] = network_with_sites(
                    saved.recipe, saved.classes, None
                )[0]
            network = copy_of(saved.shared["sites"])
        install(network, about["layers"])
        network.load_state_dict(saved.read(str(self.name)))
        return _classifier(network, saved.recipe)


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:_SAMPLE_IMAGES]


def _loss(network: nn.Module, material: Material, rows: np.ndarray) -> float:
    """For diagnosis: nothing is chosen by it, and training goes on as it was."""
    viewed = Viewed(network, material.recipe, scoring_views(material.recipe)[:1])
    with seeded(0, material.device):  # An activation may draw random numbers.
        logits = in_batches(viewed, material.images[rows], material.recipe)[:, 0]
    network.train()
    return F.cross_entropy(logits, torch.tensor(material.data.labels[rows])).item()


def _classifier(network: nn.Module, recipe: Recipe) -> nn.Sequential:
    return nn.Sequential(Viewed(network, recipe), MeanSoftmax())
