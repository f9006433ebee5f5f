"""A solved kernel ELM in torch, which scores both a study's folds and a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.members.features import Features, chunks
from melu_lib.members.pooling import Pooled

READOUT_GAMMA = 0.5


class Head(nn.Module):
    """From features to probabilities. The two subclasses are its two stored layouts."""

    centres: Tensor  # of length 1 under "raf"; one for each class under "linear"
    coef: Tensor
    bias: Tensor  # only the linear kernel has a constant term
    columns: Tensor  # A class with no training image has probability 0.

    def __init__(
        self, settings: dict[str, Any], gamma: float, buffers: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.settings, self.kernel, self.gamma = settings, settings["kernel"], gamma
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scores(features) / self.settings["temperature"]
        return scores.softmax(1) @ self.columns

    def scores(self, features: Tensor) -> Tensor:
        if self.kernel == "linear":
            return features @ self.centres.T @ self.coef + self.bias
        if self.kernel == "raf":
            distances = 1 - F.normalize(features) @ self.centres.T
        else:
            # Far from the origin the three terms would cancel to noise.
            middle = self.centres.mean(0)
            x, y = features - middle, self.centres - middle
            squares = x.square().sum(1, keepdim=True) + y.square().sum(1)
            distances = squares - 2 * x @ y.T
        return (-self.gamma * distances).exp() @ self.coef


class LastLayerHead(Head):
    """Of an ELM member, in double precision. `settings` and `stored` are its state."""

    def __init__(self, settings: dict[str, Any], stored: dict[str, Tensor]) -> None:
        centres = stored["centres"].double()
        buffers = {
            "centres": F.normalize(centres) if settings["kernel"] == "raf" else centres,
            "coef": stored["coef"],
            "columns": F.one_hot(stored["classes"], settings["n_classes"]).double(),
        }
        super().__init__(settings, settings["gamma"], buffers)
        self.stored = stored

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        parts = [self(torch.tensor(part).double()) for part in chunks(features)]
        return torch.cat(parts).float().numpy()


class Readout(Head):
    """Of a read-out, on pooled rows. `settings` and `state_dict` are its state."""

    def __init__(self, settings: dict[str, Any], state: dict[str, Tensor]) -> None:
        names = ("centres", "coef", "bias", "columns")
        buffers = {name: state[name].float() for name in names}
        super().__init__(settings, READOUT_GAMMA, buffers)
        self.features = Features(
            **{name.removeprefix("features."): value for name, value in state.items()}
        )

    def scores(self, features: Tensor) -> Tensor:
        return super().scores(self.features(features))

    def probabilities(self, pooled: Pooled, rows: np.ndarray) -> np.ndarray:
        return torch.cat([self(pooled[part]) for part in chunks(rows)]).numpy()
