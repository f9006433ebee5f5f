"""Features of a frozen backbone, which the ELM members learn from."""

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.networks.backbones import build_backbone, fetch_weights
from melu_lib.training.hardware import pick_device, seeded
from melu_lib.training.loop import outputs
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import PLAIN


def frozen_backbone(recipe: Recipe, device: torch.device) -> nn.Module:
    with seeded(recipe.seed, device):
        return build_backbone(recipe.backbone, 0, fetch_weights(recipe.backbone, recipe.weights)).to(device)


def frozen_features(images: Tensor, recipe: Recipe, backbone: nn.Module | None = None) -> np.ndarray:
    """(N, width) features of the plain view, in fp32 so that they are the same on any machine."""
    backbone = frozen_backbone(recipe, pick_device()) if backbone is None else backbone
    return outputs(backbone, images, PLAIN, recipe.replace(precision="fp32")).numpy()
