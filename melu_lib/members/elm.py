"""A member that is a kernel ELM on the last layer of the frozen backbone."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.elm.checks import check_kernel_memory
from melu_lib.elm.kernels import distances
from melu_lib.elm.selection import Labels
from melu_lib.elm.solver import Centres, Grid, fit_elm
from melu_lib.members.head import LastLayerHead
from melu_lib.members.material import Material
from melu_lib.members.names import Name
from melu_lib.members.protocol import About, Member, Result, Saved, Tensors
from melu_lib.networks.backbones import build_backbone
from melu_lib.support.messages import unknown
from melu_lib.training.hardware import seeded
from melu_lib.training.recipe import Recipe
from melu_lib.training.scoring import Viewed, in_batches

ELM_MEMBERS = ("elm_raf", "elm_rbf", "skelm_raf", "skelm_rbf")
_GRID = Grid(
    gammas=(0.5, 1.0, 2.0),
    Cs=(10.0, 1.0, 3.0, 30.0, 100.0, 1000.0),
    graph_Cs=(100.0, 3.0, 10.0, 30.0, 1000.0),
    relative=True,
)


class ElmMember(Member):
    prefixes = ELM_MEMBERS
    has_seeds = False
    shares_pass = True

    def __init__(self, name: Name) -> None:
        if name.stem not in ELM_MEMBERS:
            raise unknown("member", name.stem, ELM_MEMBERS)
        super().__init__(name)
        self.takes_unlabelled = name.stem.startswith("skelm")

    def check_limits(self, material: Material, images: int) -> None:
        if self.name.unlabelled:
            images += len(material.unlabelled.images)
        check_kernel_memory(
            (images, material.once(_last_layer_width)),
            n_matrices=2 if self.takes_unlabelled else 1,
            advice=f"Leave {self.name.stem} out: readout_melu8 takes any number.",
        )

    def fit(
        self,
        material: Material,
        rows: np.ndarray,
        fold: int | None,
        on_step: Callable[[], None],
    ) -> None:
        unlabelled = None
        if self.name.unlabelled:
            unlabelled = material.once(_unlabelled_last_layer)
        self._head = fit_last_layer(
            self.name.stem,
            material.once(last_layer)[rows],
            material.data.labels[rows],
            len(material.data.classes),
            groups=material.held_out_together(rows),
            unlabelled=unlabelled,
            balanced=material.recipe.class_weights,
            seed=self.seed(material.recipe, fold),
        )
        on_step()

    def score(self, material: Material, rows: np.ndarray) -> Result:
        scores = self._head.probabilities(material.once(last_layer)[rows])
        about = About(elm=self._head.settings)
        return Result(about, {"scores": scores, "scores_plain": scores})

    def save(self, material: Material) -> tuple[About, dict[str, Tensors]]:
        files: dict[str, Tensors] = {
            str(self.name): self._head.stored,
            "backbone": material.once(frozen_backbone).state_dict(),
        }
        return About(elm=self._head.settings), files

    def load(self, about: About, saved: Saved) -> nn.Sequential:
        if "last layer" not in saved.shared:
            backbone = build_backbone(saved.recipe.backbone, 0, None, saved.recipe.size)
            backbone.load_state_dict(saved.read("backbone"))
            saved.shared["last layer"] = _extractor(backbone, saved.recipe)
        head = LastLayerHead(about["elm"], saved.read(str(self.name)))
        return nn.Sequential(saved.shared["last layer"], head.float())


def fit_last_layer(
    member: str,
    features: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    groups: np.ndarray | None = None,
    unlabelled: np.ndarray | None = None,
    balanced: bool = False,
    seed: int = 0,
) -> LastLayerHead:
    """Fits one of ELM_MEMBERS. Only the semi-supervised ones use `unlabelled`."""
    semi_supervised, kernel = member.startswith("skelm"), member.partition("_")[2]
    if semi_supervised and unlabelled is not None:
        features = np.vstack([features, unlabelled])
    X, rows = features.astype(np.float64), np.arange(len(labels))
    similarities = distances(kernel, X, X)
    similarities *= -1
    classes, codes = np.unique(labels, return_inverse=True)
    chosen, coef = fit_elm(
        Centres(kernel, X, similarities, rows),
        Labels(codes, rows if groups is None else groups, balanced),
        _GRID,
        semi_supervised,
        np.random.default_rng(seed),
    )
    settings = {
        "member": member,
        "kernel": kernel,
        "n_classes": int(n_classes),
        "balanced": balanced,
        "gamma": chosen.gamma,
        "C": chosen.C,
        "temperature": chosen.temperature,
        "held_out_rows": len(chosen.losses),
        "unlabelled_rows": len(X) - len(rows),
    }
    if semi_supervised:
        settings["lam"] = chosen.strength / chosen.C
    arrays = {"centres": features, "coef": coef, "classes": classes.astype(np.int64)}
    stored = {name: torch.tensor(array) for name, array in arrays.items()}
    return LastLayerHead(settings, stored)


def frozen_backbone(material: Material) -> nn.Module:
    recipe = material.recipe
    with seeded(recipe.seed, material.device):
        backbone = build_backbone(recipe.backbone, 0, material.weights, recipe.size)
    return backbone.to(material.device)


def last_layer(material: Material, images: Tensor | None = None) -> np.ndarray:
    """(N, width) features of the material's images, or of others."""
    extractor = _extractor(material.once(frozen_backbone), material.recipe)
    images = material.images if images is None else images
    return in_batches(extractor, images, material.recipe).numpy()


def _unlabelled_last_layer(material: Material) -> np.ndarray:
    return last_layer(material, material.unlabelled.images)


def _last_layer_width(material: Material) -> int:
    """With random weights, so that planning downloads nothing."""
    recipe = material.recipe
    backbone = build_backbone(recipe.backbone, 0, None, recipe.size)
    blank = torch.zeros(1, 3, recipe.size, recipe.size)
    return in_batches(_extractor(backbone, recipe), blank, recipe).shape[1]


def _extractor(backbone: nn.Module, recipe: Recipe) -> nn.Module:
    """Of the whole image, in fp32, so that features are the same on any machine."""
    whole = recipe.replace(precision="fp32", views=())
    return nn.Sequential(Viewed(backbone, whole), nn.Flatten())
