"""Trains one network."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.activations import activation_penalty, parameter_groups
from melu_lib.networks.backbones import head_of
from melu_lib.training.hardware import autocast
from melu_lib.training.recipe import Recipe, count_steps
from melu_lib.training.views import IMAGENET, PLAIN, View, network_input, random_view


def recipe_groups(
    network: nn.Module, recipe: Recipe, sites: Iterable[str] = ()
) -> list[dict[str, Any]]:
    """`sites` names the activations. What the recipe does not train is frozen."""
    rates = {network.get_submodule(site): recipe.activation_rate for site in sites}
    rates[network.get_submodule(head_of(recipe.backbone))] = recipe.head_rate
    if recipe.trainable == "activations":
        norms = nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm
        kept = [m for m in network.modules() if m in rates or isinstance(m, norms)]
        spared = {parameter for module in kept for parameter in module.parameters()}
        for parameter in set(network.parameters()) - spared:
            parameter.requires_grad_(False)
    return parameter_groups(
        network,
        recipe.learning_rate,
        recipe.weight_decay,
        rates=rates,
        decay_all=recipe.decay == "all",
    )


def rate_factor(step: int, steps: int, schedule: str) -> float:
    """One cycle climbs in a line for a quarter of the steps and falls as a cosine."""
    if schedule == "constant":
        return 1.0
    done = (step + 0.5) / steps
    if done < 0.25:
        return done / 0.25
    return (1 + math.cos(math.pi * (done - 0.25) / 0.75)) / 2


def train(
    network: nn.Module,
    images: Tensor,
    labels: np.ndarray,
    rows: np.ndarray,
    classes: int,
    recipe: Recipe,
    on_step: Callable[[], None],
    sites: Iterable[str] = (),
) -> np.ndarray:
    """Trains on `rows`, from torch's random state. Returns each epoch's mean loss."""
    device = next(network.parameters()).device
    generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
    groups = recipe_groups(network, recipe, sites)
    optimiser: torch.optim.Optimizer
    if recipe.optimiser == "sgd":
        optimiser = torch.optim.SGD(groups, momentum=0.9, fused=True)
    else:
        optimiser = torch.optim.AdamW(groups, fused=True)
    in_epoch, steps = count_steps(recipe, len(rows))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: rate_factor(step, steps, recipe.schedule)
    )
    targets, statistics = torch.tensor(labels), IMAGENET.to(device)
    counts = targets[rows].bincount(minlength=classes).clamp(min=1)
    weights = (1 / counts).to(device) if recipe.class_weights else None

    network.train()
    curve: list[float] = []
    for start in range(0, steps, in_epoch):
        # A copy to a GPU waits for it, so a whole epoch's choices are copied at once.
        shuffled = torch.tensor(rows)[torch.randperm(len(rows), generator=generator)]
        batches = torch.stack(
            shuffled.split(recipe.batch_size)[: min(in_epoch, steps - start)]
        )
        views = [random_view(len(batch), recipe, generator) for batch in batches]
        zooms, offsets = (
            torch.stack(part).to(device) for part in zip(*views, strict=True)
        )
        epoch = zip(
            batches.to(images.device),
            targets[batches].to(device),
            zooms,
            offsets,
            strict=True,
        )
        losses = []
        for batch, wanted, zoom, offset in epoch:
            view = View(zoom, offset) if recipe.flip or recipe.zoom > 1 else PLAIN
            inputs = network_input(images[batch], view, recipe.size, device, statistics)
            with autocast(recipe.precision, device):
                loss = F.cross_entropy(network(inputs).float(), wanted, weights)
            (loss + activation_penalty(network)).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            losses.append(loss.detach())
            on_step()
        curve.append(torch.stack(losses).mean().item())  # The epoch's one wait.
        if not math.isfinite(curve[-1]):
            break
    return np.array(curve, dtype=np.float32)


def has_diverged(curve: np.ndarray, classes: int) -> bool:
    """The loss is not a number, or ends ten times above that of guessing."""
    return not curve[-1] <= 10 * math.log(classes)
