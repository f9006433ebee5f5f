"""A trained network as a function of images, seen through the recipe's test views."""

import torch
from torch import Tensor, nn

from melu_lib.training.hardware import autocast, exact_convolutions
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import View, network_input, scoring_views


class Viewed(nn.Module):
    """From images of any size, 0 black and 1 white, to (images, views, outputs)."""

    def __init__(
        self, network: nn.Module, recipe: Recipe, views: list[View] | None = None
    ) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.views = views or scoring_views(recipe)

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            # As one batch, so that the graph holds the network once.
            seen = [
                network_input(images, view, self.recipe.size, images.device)
                for view in self.views
            ]
            return (
                self.network(torch.cat(seen))
                .unflatten(0, (len(seen), -1))
                .transpose(0, 1)
            )
        outputs = []
        for view in self.views:
            inputs = network_input(images, view, self.recipe.size, images.device)
            with autocast(self.recipe.precision, images.device):
                outputs.append(self.network(inputs).float())
        return torch.stack(outputs, 1)


class MeanSoftmax(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return torch.stack(
            [view.contiguous().softmax(1) for view in logits.unbind(1)]
        ).mean(0)


@torch.no_grad()
@exact_convolutions()
def in_batches(module: nn.Module, images: Tensor, recipe: Recipe) -> Tensor:
    device = next(module.parameters()).device
    module.eval()
    return torch.cat(
        [module(batch.to(device)) for batch in images.split(recipe.batch_size)]
    ).cpu()
