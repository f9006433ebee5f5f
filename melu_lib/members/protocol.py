"""What a study and a model ask of a member, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypedDict

import numpy as np
from torch import Tensor, nn

from melu_lib.activations.factories import Factory
from melu_lib.activations.identity import Identity
from melu_lib.members.material import Material
from melu_lib.members.names import Name
from melu_lib.members.plugins import Plugin
from melu_lib.members.sources import source_hash
from melu_lib.support.files import json_hash
from melu_lib.training.layers import Layers
from melu_lib.training.recipe import Recipe

Tensors = Mapping[str, Tensor | np.ndarray]


class About(TypedDict, total=False):
    """What is stored of a member beside its arrays. docs/format.md explains it."""

    layers: Layers
    elm: dict[str, Any]
    readout: dict[str, Any]
    diverged: bool
    device: str
    threads: int
    precision: str
    activation_path: str
    parameters: int
    train_seconds: float
    test_seconds: float
    versions: dict[str, str]


@dataclass(frozen=True)
class Result:
    """One member on one fold. `arrays` has at least `scores` and `scores_plain`."""

    about: About
    arrays: dict[str, np.ndarray]


@dataclass
class Saved:
    """A stored model, as its members see it while they load."""

    recipe: Recipe
    classes: int
    read: Callable[[str], dict[str, Tensor]]  # what `Member.save` gave under this name
    shared: dict[str, nn.Module] = field(default_factory=dict)  # between members


class Member(ABC):
    """One classifier of an ensemble.

    The constructor checks the name, and puts it in its stored form.
    """

    prefixes: ClassVar[tuple[str, ...]] = ()  # of the names of this kind
    has_seeds: ClassVar[bool] = True  # Its result depends on luck, so it is repeated.
    # Members that share a pass over the images stay in one job. The first of them to be
    # fitted takes its `shared_steps`.
    shares_pass: ClassVar[bool] = False
    shared_steps: ClassVar[int] = 0
    takes_unlabelled = False

    def __init__(self, name: Name) -> None:
        self.name = name

    def seed(self, recipe: Recipe, fold: int | None = None) -> int:
        digest = json_hash([recipe.seed, self.name.method, self.name.repeat, fold])
        return int(digest[:15], 16)

    def steps(self, recipe: Recipe, images: int) -> int:
        """How often `fit` calls `on_step`, at most."""
        return 1

    def counting_settings(self, recipe: Recipe, images: int) -> dict[str, Any]:
        """What its result depends on, of `TRAINING_SETTINGS` and `read_layers`."""
        return {"read_layers": recipe.read_layers}

    def own_factory(self) -> Factory | None:
        """The user's activation that it runs, if any."""
        return None

    def identity(self, plugin: Plugin | None) -> Identity | None:
        """What that activation computes in this process."""
        factory = self.own_factory()
        if factory is None:
            return None
        return Identity.of(self.name.stem, source_hash(factory, plugin))

    def check_limits(self, material: Material, images: int) -> None:
        """Before any work: refuses to learn from this many images, if it cannot."""
        return None

    @abstractmethod
    def fit(
        self,
        material: Material,
        rows: np.ndarray,
        fold: int | None,
        on_step: Callable[[], None],
    ) -> None:
        """Learns from these rows alone. `fold` is None for a final model."""

    @abstractmethod
    def score(self, material: Material, rows: np.ndarray) -> Result:
        """After `fit`: the probabilities of held-out rows, and what else to store."""

    @abstractmethod
    def save(self, material: Material) -> tuple[About, dict[str, Tensors]]:
        """After `fit`: its entry in `model.json`, and its files of tensors by name."""

    @abstractmethod
    def load(self, about: About, saved: Saved) -> nn.Sequential:
        """Two stages, from images to features and from those to probabilities."""
