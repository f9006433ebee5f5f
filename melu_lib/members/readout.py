"""A member that reads every layer of the frozen backbone through MeLU's functions, in closed form."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from torch import nn

from melu_lib.members.material import Material
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Member, Result, Saved, Tensors
from melu_lib.readout.pooling import Pooled, Pooling
from melu_lib.readout.solver import Design, Readout, fit_readout
from melu_lib.training.hardware import seeded
from melu_lib.training.recipe import Recipe

_NAME = re.compile(r"readout_(?:(relu)|prelu|melu([2-9]|1[0-6]))(_linear)?(_sk)?")
_POOLING = "backbone-pooled"


class ReadoutMember(Member):
    prefixes = ("readout_relu", "readout_prelu", "readout_melu")
    shared_steps = 20

    def __init__(self, name: Name) -> None:
        if not (match := _NAME.fullmatch(name.stem)):
            raise ValueError(
                f"Unknown member {name.stem!r}. A read-out is readout_relu, readout_prelu or readout_melu2 "
                "to readout_melu16, and may end in _linear, _sk or _linear_sk."
            )
        super().__init__(name)
        self.takes_unlabelled = bool(match[4])
        k = 0 if match[1] else int(match[2] or 1)
        self._design = Design(k, "linear" if match[3] else "raf", self.takes_unlabelled)

    def fit(
        self,
        material: Material,
        rows: np.ndarray,
        fold: int | None,
        on_step: Callable[[], None],
    ) -> None:
        data, pooled = material.data, material.once(pooled_images, on_step)
        self._readout = fit_readout(
            replace(self._design, balanced=material.recipe.class_weights),
            pooled,
            rows,
            data.labels[rows],
            len(data.classes),
            _groups(material, rows),
            unlabelled=np.arange(len(data), len(pooled))
            if self.name.unlabelled
            else None,
            seed=self.seed(material.recipe, fold),
        )
        on_step()

    def score(self, material: Material, rows: np.ndarray) -> Result:
        scores = self._readout.probabilities(material.once(pooled_images), rows)
        about = About(
            readout=self._readout.settings, diverged=not np.isfinite(scores).all()
        )
        return Result(about, {"scores": scores, "scores_plain": scores})

    def save(self, material: Material) -> tuple[About, dict[str, Tensors]]:
        state = self._readout.state_dict()
        if self._design.kernel == "raf":
            state["centres"] = state[
                "centres"
            ].half()  # They are nearly all of the file.
        files: dict[str, Tensors] = {
            str(self.name): state,
            _POOLING: material.once(pooling_of).state_dict(),
        }
        return About(readout=self._readout.settings), files

    def load(self, about: About, saved: Saved) -> nn.Sequential:
        if _POOLING not in saved.shared:
            saved.shared[_POOLING] = Pooling(saved.recipe, None)
            saved.shared[_POOLING].load_state_dict(saved.read(_POOLING))
        return nn.Sequential(
            saved.shared[_POOLING],
            Readout(about["readout"], saved.read(str(self.name))),
        )

    @classmethod
    def describe(cls, results: Mapping[str, list[About]], recipe: Recipe) -> list[str]:
        layers = (
            "every activation layer"
            if recipe.read_layers == "all"
            else "its last activation layer"
        )
        exact = all(
            about["readout"]["exact"] for folds in results.values() for about in folds
        )
        return [
            f"For the read-outs ({', '.join(results)}) the network was frozen. The input of {layers} "
            "was passed through ReLU, PReLU's two halves or MeLU's hats as well, and averaged over the image"
            f"{' and its mirror image in the diagonal' * recipe.flip}.",
            "A kernel extreme learning machine was solved on these features"
            + " with Nystroem's approximation" * (not exact)
            + ", with a linear kernel where the name says so and otherwise a reconstruction of the RAF "
            "kernel of Liu et al. (2014). The hats' positions, the scaling, the ridge and the calibration "
            "came from each training fold alone.",
            *["Classes were weighted by the inverse of their size."]
            * recipe.class_weights,
        ]


def pooling_of(material: Material) -> Pooling:
    with seeded(material.recipe.seed, material.device):
        return Pooling(material.recipe, material.weights).to(material.device).lay_grid()


def pooled_images(material: Material, on_step: Callable[[], None]) -> Pooled:
    """The labelled images, and after them any unlabelled ones."""
    sets = [
        material.images,
        *([material.unlabelled.images] if material.unlabelled_folder else []),
    ]
    taken = 0

    def on_share(share: float) -> None:
        nonlocal taken
        while taken < int(share * ReadoutMember.shared_steps):
            taken += 1
            on_step()

    with seeded(material.recipe.seed, material.device):
        return Pooled(material.once(pooling_of), sets, on_share)


def _groups(material: Material, rows: np.ndarray) -> np.ndarray:
    """A set's own folds usually part its patients, so they stand in where it names no groups."""
    given = material.data.given_folds if material.recipe.given_folds else None
    if material.data.groups is None and given is not None and len(set(given[rows])) > 1:
        return given[rows]
    return material.groups[rows]
