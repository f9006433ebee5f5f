"""A member that is a kernel ELM on the last layer of the frozen backbone."""

from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.elm.head import ELM_MEMBERS, fit_head
from melu_lib.members.material import Material
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Member, Result, Saved, Tensors
from melu_lib.networks.backbones import build_backbone
from melu_lib.support.messages import unknown
from melu_lib.training.hardware import seeded
from melu_lib.training.recipe import Recipe
from melu_lib.training.scoring import Viewed, in_batches


class ElmMember(Member):
    prefixes = ELM_MEMBERS

    def __init__(self, name: Name) -> None:
        if name.stem not in ELM_MEMBERS:
            raise unknown("member", name.stem, ELM_MEMBERS)
        super().__init__(name)
        self.takes_unlabelled = name.stem.startswith("skelm")

    def fit(
        self,
        material: Material,
        rows: np.ndarray,
        fold: int | None,
        on_step: Callable[[], None],
    ) -> None:
        self._head = fit_head(
            self.name.stem,
            material.once(last_layer)[rows],
            material.data.labels[rows],
            len(material.data.classes),
            groups=material.groups[rows],
            unlabelled=material.once(_unlabelled_last_layer)
            if self.name.unlabelled
            else None,
            balanced=material.recipe.class_weights,
            seed=self.seed(material.recipe, fold),
        )
        on_step()

    def score(self, material: Material, rows: np.ndarray) -> Result:
        scores = self._head.probabilities(material.once(last_layer)[rows]).astype(
            np.float32
        )
        return Result(
            About(elm=self._head.settings), {"scores": scores, "scores_plain": scores}
        )

    def save(self, material: Material) -> tuple[About, dict[str, Tensors]]:
        backbone = material.once(frozen_backbone).state_dict()
        return About(elm=self._head.settings), {
            str(self.name): self._head.arrays,
            "backbone": backbone,
        }

    def load(self, about: About, saved: Saved) -> nn.Sequential:
        if "last layer" not in saved.shared:
            backbone = build_backbone(saved.recipe.backbone, 0, None, saved.recipe.size)
            backbone.load_state_dict(saved.read("backbone"))
            saved.shared["last layer"] = _extractor(backbone, saved.recipe)
        return nn.Sequential(
            saved.shared["last layer"], KernelHead(about, saved.read(str(self.name)))
        )

    @classmethod
    def describe(cls, results: Mapping[str, list[About]], recipe: Recipe) -> list[str]:
        return [
            f"Kernel extreme learning machines ({', '.join(results)}) were fitted to the frozen network's "
            "features, with settings chosen within each training fold; RAF and SK-ELM are reconstructions "
            "of Liu et al. (2014)."
        ]


class KernelHead(nn.Module):
    """`Head.probabilities` in torch, so that a model is one module from pixels to probabilities."""

    centres: Tensor
    coef: Tensor
    columns: Tensor

    def __init__(self, about: About, arrays: dict[str, Tensor]) -> None:
        super().__init__()
        self.settings = about["elm"]
        self.register_buffer("centres", arrays["centres"].float())
        self.register_buffer("coef", arrays["coef"].float())
        self.register_buffer(
            "columns", F.one_hot(arrays["classes"], self.settings["n_classes"]).float()
        )

    def forward(self, features: Tensor) -> Tensor:
        if self.settings["kernel"] == "raf":
            distances = 1 - F.normalize(features) @ F.normalize(self.centres).T
        else:
            middle = self.centres.mean(
                0
            )  # Far from the origin the three terms would cancel to noise.
            x, y = features - middle, self.centres - middle
            distances = (
                x.square().sum(1, keepdim=True) + y.square().sum(1) - 2 * x @ y.T
            )
        scores = (-self.settings["gamma"] * distances).exp() @ self.coef
        return (scores / self.settings["temperature"]).softmax(1) @ self.columns


def frozen_backbone(material: Material) -> nn.Module:
    recipe = material.recipe
    with seeded(recipe.seed, material.device):
        return build_backbone(recipe.backbone, 0, material.weights, recipe.size).to(
            material.device
        )


def last_layer(material: Material, images: Tensor | None = None) -> np.ndarray:
    """(N, width) features of the material's images, or of others."""
    extractor = _extractor(material.once(frozen_backbone), material.recipe)
    return in_batches(
        extractor, material.images if images is None else images, material.recipe
    ).numpy()


def _unlabelled_last_layer(material: Material) -> np.ndarray:
    return last_layer(material, material.unlabelled.images)


def _extractor(backbone: nn.Module, recipe: Recipe) -> nn.Module:
    """Of the whole image, and in fp32, so that the features are the same on any machine."""
    return nn.Sequential(
        Viewed(backbone, recipe.replace(precision="fp32", views=())), nn.Flatten()
    )
