"""A network small enough to watch: two inputs, a hidden layer, simulated points."""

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
    """The training points; and from epoch 0, each network, loss and test accuracy."""

    activation: str
    problem: str
    points: np.ndarray
    labels: np.ndarray
    networks: list[nn.Sequential]
    losses: np.ndarray
    accuracies: np.ndarray


class Units(nn.Linear):
    """Gives images of one pixel, since a user's activation may take nothing else."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1))[:, :, None, None]


def simulate(problem: str, count: int) -> tuple[Tensor, Tensor]:
    """Random points of the plane, and their classes."""
    if problem not in PROBLEMS:
        raise ValueError(
            f"Unknown toy problem {problem!r}. Known: {', '.join(PROBLEMS)}."
        )
    points = EXTENT * (2 * torch.rand(count, 2) - 1)
    return points, PROBLEMS[problem](*points.T) > 0


def train_toy(
    activation: str = "melu8",
    problem: str = "wave",
    width: int = 4,
    epochs: int = 200,
    seed: int = 0,
) -> ToyRun:
    """Train on 400 simulated points, one step an epoch.

    One seed gives every activation the same points and the same starting weights.

    >>> run = train_toy("melu8", "stripes", epochs=20)
    >>> bool(run.losses[-1] < run.losses[0])
    True
    """
    if width < 1 or epochs < 1:
        raise ValueError(
            f"width and epochs must be at least 1, not {width} and {epochs}."
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        points, labels = simulate(problem, 400)
        unseen, unseen_labels = simulate(problem, 1000)
        hidden, output = Units(2, width), Units(width, 1)
        network = nn.Sequential(
            hidden, make_activation(activation, width), output, nn.Flatten(0)
        )
    # MeLU's hats lie right of zero, so start the inputs among them.
    nn.init.constant_(hidden.bias, 1.0)

    optimiser = torch.optim.Adam(network.parameters(), lr=0.04)
    networks, losses, accuracies = [], [], []
    with reference_path(), torch.enable_grad():
        for _ in range(epochs + 1):
            networks.append(copy.deepcopy(network).requires_grad_(False))
            right = (networks[-1](unseen) > 0) == unseen_labels
            accuracies.append(right.float().mean().item())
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
