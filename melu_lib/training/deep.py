"""The toy network made deep, with each layer measured while it trains."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from melu_lib.activations import make_activation, reference_path
from melu_lib.training.hardware import using_threads
from melu_lib.training.toy import Units, simulate

NORMALISATIONS: dict[str, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    # Every step sees all the points, so the last step's statistics are the true ones.
    "batch": lambda width: nn.BatchNorm2d(width, momentum=1.0),
    "layer": lambda width: nn.GroupNorm(1, width),
}
EDGES = np.linspace(-6, 6, 97)  # of the histogram of an activation's inputs
_FLAT = 1e-3  # a slope that passes nothing back; Leaky ReLU's is ten times as much
_MEASURE_EVERY = 5


class Moment(NamedTuple):
    """One epoch. The first three have an entry for each layer."""

    signal: np.ndarray
    gradient: np.ndarray
    dead: np.ndarray
    inputs: np.ndarray  # of the last activation: their share between each two EDGES
    slopes: np.ndarray  # of the last activation at the EDGES, as a mean of its units


@dataclass(frozen=True)
class DeepRun:
    """The loss at each epoch, a `Moment` at every fifth, and the last test accuracy."""

    activation: str
    losses: np.ndarray
    moments: dict[int, Moment]
    accuracy: float = np.nan  # until training has ended

    def layers(self, epoch: int = 0) -> pd.DataFrame:
        """Each layer's `signal`, `gradient` and share of `dead` units."""
        if epoch not in self.moments:
            raise ValueError(
                f"Layers are measured every {_MEASURE_EVERY} epochs and at the last, "
                f"{len(self.losses) - 1}, but not at {epoch}."
            )
        signal, gradient, dead, *_ = self.moments[epoch]
        columns = {"signal": signal, "gradient": gradient, "dead": dead}
        return pd.DataFrame(columns, pd.RangeIndex(1, len(dead) + 1, name="layer"))


def train_deep(
    activation: str = "sigmoid",
    depth: int = 12,
    width: int = 24,
    scale: float = 1.0,
    learning_rate: float = 0.05,
    normalisation: str = "none",
    problem: str = "wave",
    epochs: int = 100,
    seed: int = 0,
    watch: Callable[[DeepRun], None] | None = None,
) -> DeepRun:
    """Train `depth` layers on 200 simulated points, one step of SGD an epoch.

    A layer with n inputs starts with weights of deviation `scale` / sqrt(n). SGD has
    momentum 0.9, and a gradient longer than 1 is shortened to 1. `normalisation` is
    "none", "batch" or "layer", and comes before each activation. `watch` is given the
    run so far whenever the layers have been measured.

    A layer's signal is the deviation of its outputs from point to point, and its
    gradient is the size of the one at its activation's input, for one point's loss.
    A unit is dead if its slope is under 0.001 at every point.

    >>> gradient = train_deep("tanh", scale=0.25, epochs=0).layers().gradient
    >>> bool(gradient[1] < gradient[12] / 1000)
    True
    """
    if normalisation not in NORMALISATIONS:
        raise ValueError(
            f"normalisation must be one of {', '.join(NORMALISATIONS)}, "
            f"not {normalisation!r}."
        )
    if min(depth, width) < 1 or epochs < 0 or not min(scale, learning_rate) > 0:
        raise ValueError(
            "depth, width, scale and learning_rate must be above 0, "
            "and epochs 0 or more."
        )
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), ExitStack() as stack:
        # On a busy machine, threads wait for each other far longer than they compute.
        stack.enter_context(using_threads(1))
        torch.default_generator.manual_seed(seed)
        points, labels = simulate(problem, 200)
        unseen, unseen_labels = simulate(problem, 1000)
        network = _Network(activation, depth, width, scale, normalisation)
        if not list(network.activations.parameters()):
            # On so few numbers, a fused kernel slows a fixed shape down.
            stack.enter_context(reference_path())
        parameters = list(network.parameters())
        optimiser = torch.optim.SGD(parameters, learning_rate, 0.9, foreach=True)
        losses, moments = [], {}
        for epoch in range(epochs + 1):
            logits, inputs, outputs = network(points)
            loss = nn.functional.binary_cross_entropy_with_logits(
                logits, labels.float()
            )
            losses.append(loss.item())
            optimiser.zero_grad()
            loss.backward()
            if epoch % _MEASURE_EVERY == 0 or epoch == epochs:
                moments[epoch] = _measure(network, inputs, outputs)
                if watch:
                    watch(DeepRun(activation, np.array(losses), dict(moments)))
            if epoch < epochs:
                # Or too large a step would overflow before its harm could be seen.
                nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
                optimiser.step()
        right = (network.eval()(unseen)[0] > 0) == unseen_labels
    return DeepRun(activation, np.array(losses), moments, right.float().mean().item())


class _Network(nn.Module):
    def __init__(
        self, activation: str, depth: int, width: int, scale: float, normalisation: str
    ) -> None:
        super().__init__()
        # The weights come first, so that one seed gives every activation the same.
        self.output = _units(width, 1, scale=1.0)
        self.layers = nn.ModuleList(
            _units(width if index else 2, width, scale) for index in range(depth)
        )
        self.norms = nn.ModuleList(
            NORMALISATIONS[normalisation](width) for _ in range(depth)
        )
        self.activations = nn.ModuleList(
            make_activation(activation, width) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The logits, and each activation's inputs and outputs."""
        inputs, outputs = [], []
        for layer, norm, activation in zip(
            self.layers, self.norms, self.activations, strict=True
        ):
            inputs.append(norm(layer(x)))
            inputs[-1].retain_grad()
            x = activation(inputs[-1].clone())  # It may work in place.
            outputs.append(x)
        return self.output(x).flatten(), inputs, outputs


def _units(inputs: int, width: int, scale: float) -> Units:
    units = Units(inputs, width)
    nn.init.normal_(units.weight, std=scale / inputs**0.5)
    nn.init.zeros_(units.bias)
    return units


@np.errstate(invalid="ignore")  # A signal may have overflowed.
def _measure(network: _Network, inputs: list[Tensor], outputs: list[Tensor]) -> Moment:
    signals = _stack(outputs)
    _, points, width = signals.shape
    gradients = points * _stack([x.grad for x in inputs])
    slopes = _stack(list(map(_slopes, network.activations, inputs)))
    edges = torch.tensor(EDGES).float().view(-1, 1, 1, 1).repeat(1, width, 1, 1)
    last = _stack(inputs[-1:]).clip(EDGES[0], EDGES[-1])
    return Moment(
        signal=np.sqrt(signals.var(axis=1).mean(axis=1)),
        gradient=np.sqrt(np.square(gradients).mean(axis=(1, 2))),
        dead=(np.abs(slopes) < _FLAT).all(axis=1).mean(axis=1),
        inputs=np.histogram(last, EDGES)[0] / last.size,
        slopes=_slopes(network.activations[-1], edges).mean(dim=(1, 2, 3)).numpy(),
    )


def _stack(layers: Sequence[Any]) -> np.ndarray:
    """As (layers, points, units), in doubles, whose squares do not overflow."""
    return torch.stack(list(layers)).detach().flatten(2).double().numpy()


def _slopes(activation: nn.Module, x: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    return torch.autograd.grad(activation(x.clone()).sum(), x)[0]
