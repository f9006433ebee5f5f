"""A network small enough to watch: two inputs, one hidden layer, two classes, simulated points."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import make_activation, reference_path

EXTENT = 2.0
# A point's class is the sign of one of these.
PROBLEMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "rings": lambda x, y: torch.cos(3.0 * torch.hypot(x, y) + 0.2),
    "stripes": lambda x, y: torch.sin(2.2 * x + 1.1 * y),
    "wave": lambda x, y: y - torch.sin(2.5 * x),
    "corners": lambda x, y: x * y,
}


@dataclass(frozen=True)
class ToyRun:
    """The training points, and for each epoch from 0 the network, its loss and its accuracy on new ones."""

    activation: str
    problem: str
    points: np.ndarray
    labels: np.ndarray
    networks: list[nn.Sequential]
    losses: np.ndarray
    accuracies: np.ndarray


def train_toy(
    activation: str = "melu8",
    problem: str = "wave",
    width: int = 4,
    epochs: int = 200,
    seed: int = 0,
) -> ToyRun:
    """Train on 400 simulated points, one step an epoch. A seed gives every activation the same start.

    >>> run = train_toy("melu8", "stripes", epochs=20)
    >>> bool(run.losses[-1] < run.losses[0])
    True
    """
    if problem not in PROBLEMS:
        raise ValueError(
            f"Unknown toy problem {problem!r}. Known: {', '.join(PROBLEMS)}."
        )
    if width < 1 or epochs < 1:
        raise ValueError(
            f"width and epochs must be at least 1, not {width} and {epochs}."
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        points, unseen = (EXTENT * (2 * torch.rand(n, 2) - 1) for n in (400, 1000))
        hidden, output = nn.Linear(2, width), nn.Linear(width, 1)
        network = nn.Sequential(
            hidden, make_activation(activation, width), output, nn.Flatten(0)
        )
    nn.init.constant_(
        hidden.bias, 1.0
    )  # MeLU's hats lie right of zero, so start the inputs among them
    labels, unseen_labels = (PROBLEMS[problem](*p.T) > 0 for p in (points, unseen))

    optimiser = torch.optim.Adam(network.parameters(), lr=0.04)
    networks, losses, accuracies = [], [], []
    with reference_path(), torch.enable_grad():
        for _ in range(epochs + 1):
            networks.append(copy.deepcopy(network).requires_grad_(False))
            accuracies.append(
                ((networks[-1](unseen) > 0) == unseen_labels).float().mean().item()
            )
            loss = nn.functional.binary_cross_entropy_with_logits(
                network(points), labels.float()
            )
            losses.append(loss.item())
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    return ToyRun(
        activation,
        problem,
        points.numpy(),
        labels.numpy(),
        networks,
        np.array(losses),
        np.array(accuracies),
    )
