"""What the network is shown: random views in training, and fixed ones in testing."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from melu_lib.networks.timm_models import IMAGENET_MEAN, IMAGENET_STD
from melu_lib.training.recipe import Recipe


class View(NamedTuple):
    """Each field is (N, 2) or (1, 2), across then down."""

    zoom: Tensor  # negative mirrors the axis
    offset: Tensor  # -1 to 1 over the room that the zoom leaves


def _fixed(
    zoom: float, signs: tuple[int, int] = (1, 1), offset: tuple[int, int] = (0, 0)
) -> View:
    return View(
        zoom * torch.tensor([signs], dtype=torch.float32),
        torch.tensor([offset], dtype=torch.float32),
    )


PLAIN = _fixed(1)
IMAGENET = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[:, :, None, None]


def random_view(count: int, recipe: Recipe, generator: torch.Generator) -> View:
    zoom, mirror, offset = torch.rand(3, count, 2, generator=generator)
    signs = torch.where((mirror < 0.5) & recipe.flip, -1.0, 1.0)
    return View((1 + zoom * (recipe.zoom - 1)) * signs, (2 * offset - 1) * recipe.shift)


def scoring_views(recipe: Recipe) -> list[View]:
    """At each zoom the centre, then the corners if training shifts, else its mirror."""
    views = []
    for zoom in recipe.views:
        views.append(_fixed(zoom))
        if recipe.shift:
            corners = ((1, 1), (1, -1), (-1, 1), (-1, -1))
            views += [
                _fixed(zoom, corner if recipe.flip else (1, 1), corner)
                for corner in corners
            ]
        elif recipe.flip:
            views.append(_fixed(zoom, (-1, 1)))
    return views or [PLAIN]


def render(images: Tensor, view: View, size: int) -> Tensor:
    """`images` as seen through `view`, still on their own scale."""
    scale = 1 / view.zoom
    centre = view.offset * (1 - scale.abs())
    affine = torch.cat([torch.diag_embed(scale), centre[:, :, None]], dim=2).to(
        images.device
    )
    grid = F.affine_grid(affine, [len(affine), 1, size, size], align_corners=False)
    grid = grid.expand(images.shape[0], -1, -1, -1)
    # The two agree inside the image, and mps lacks "border" before torch 2.13.
    padding = "reflection" if images.device.type == "mps" else "border"
    return F.grid_sample(
        images.float(), grid, padding_mode=padding, align_corners=False
    )


def network_input(
    images: Tensor,
    view: View,
    size: int,
    device: torch.device,
    statistics: Tensor = IMAGENET,
) -> Tensor:
    """Whatever is not on `device` yet is copied there, which makes a GPU wait."""
    # In a small network, resampling an image to itself would take a tenth of a step.
    as_it_is = view is PLAIN and not torch.compiler.is_exporting()
    if as_it_is and images.shape[2:] == (size, size):
        batch = images.to(device).float()
    else:
        batch = render(images.to(device), view, size)
    mean, std = statistics.to(device)
    normalised = (batch - mean) / std  # Grey broadcasts to RGB.
    return normalised.contiguous(memory_format=torch.channels_last)
