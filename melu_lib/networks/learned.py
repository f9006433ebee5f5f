"""What one activation of a network learned, as a study keeps it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from melu_lib.activations.identity import Identity, other_code
from melu_lib.activations.trying import NO_CURVE, is_pointwise
from melu_lib.networks.replace import activation_for
from melu_lib.networks.sites import Site


@dataclass(frozen=True, eq=False)
class Layer:
    """One activation of a trained network, and a histogram of the inputs that it saw.

    Its channels lie along `axis`, and `function` is what the backbone had in its place.

    >>> study = Study.open(resource("data/study"))
    >>> layer = study.experiment("lymphoma", "laptop").layers("melu4")[0]
    >>> layer.activation, layer.channels, layer.module().k
    ('melu4@1', 64, 4)
    """

    name: str
    activation: str
    channels: int
    edges: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)
    parameters: dict[str, np.ndarray] = field(repr=False)
    axis: int = 1
    function: str = "relu"
    identity: Identity | None = field(default=None, repr=False)  # of a user's own

    def module(self) -> nn.Module:
        """The activation as it was learned. A plugin's must be registered first."""
        site = Site(self.name, self.channels, self.axis, self.function)
        module = activation_for(self.activation, site)
        names = list(self.parameters)
        if self.identity:
            if not Identity.of(self.identity.name).predicts_as(self.identity):
                raise other_code(self.activation)
            names = list(module.state_dict())  # They may have been renamed.
        values = map(torch.tensor, self.parameters.values())
        try:
            module.load_state_dict(dict(zip(names, values, strict=True)))
        except (RuntimeError, ValueError) as error:
            raise other_code(self.activation) from error
        return module

    def curve(self) -> nn.Module:
        """`module` for drawing. ValueError says why it cannot be drawn."""
        module = self.module().eval()
        vars(module)["site_channels"] = self.channels
        shape = [2, 4, 4]
        shape.insert(self.axis % 4, self.channels)
        if not is_pointwise(module, tuple(shape)):
            raise ValueError(f"{self.activation} {NO_CURVE}")
        return module
