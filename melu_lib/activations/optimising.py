"""What a training loop must know of activations: their rates, decay and penalties."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .modules import APLU

_DECAYED_LAYERS = (
    nn.Linear,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
    nn.MultiheadAttention,
    nn.Embedding,
    nn.RNNBase,
)


def parameter_groups(
    model: nn.Module,
    lr: float,
    weight_decay: float = 0.0,
    *,
    rates: Mapping[nn.Module, float] | None = None,
    decay_all: bool = False,
) -> list[dict[str, Any]]:
    """Groups for an optimiser, in which activations, norms and biases have no decay.

    The usual rule, to spare what has one dimension, would decay MeLU's coefficients.
    `rates` maps a module to a factor on its learning rate, which multiplies an
    activation's own `learning_rate_scales`. `decay_all` spares the biases alone.

    >>> from melu_lib import MeLU
    >>> model = nn.Sequential(nn.Linear(3, 4), MeLU(4))
    >>> groups = parameter_groups(model, lr=0.01, weight_decay=0.1)
    >>> [(len(group["params"]), group["weight_decay"]) for group in groups]
    [(1, 0.1), (3, 0.0)]
    """
    factors = {}
    for module, rate in (rates or {}).items():
        factors.update(dict.fromkeys(module.parameters(), rate))
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for path, parameter in model.named_parameters():
        owner, _, name = path.rpartition(".")
        module = model.get_submodule(owner.partition(".parametrizations")[0])
        own_scales = getattr(module, "learning_rate_scales", {})
        scale = factors.get(parameter, 1) * own_scales.get(name, 1)
        if decay_all:
            decays = name != "bias"
        else:
            decays = isinstance(module, _DECAYED_LAYERS) and parameter.ndim > 1
        decay = weight_decay if decays else 0.0
        groups.setdefault((lr * scale, decay), []).append(parameter)
    return [
        {"params": params, "lr": rate, "weight_decay": decay}
        for (rate, decay), params in groups.items()
    ]


def activation_penalty(model: nn.Module) -> Tensor:
    """The sum of `penalty()` over the modules that have one, to add to the loss.

    >>> from melu_lib import APLU
    >>> layer = APLU(2, hinges=5)
    >>> _ = nn.init.ones_(layer.slopes)
    >>> round(activation_penalty(nn.Sequential(layer)).item(), 6)
    0.01
    """
    slopes, terms = [], []
    for module in model.modules():
        if type(module) is APLU:
            # Summed together, since each operation costs a GPU one launch.
            slopes.append(module.slopes.flatten())
        elif callable(penalty := getattr(module, "penalty", None)):
            terms.append(penalty())
    if slopes:
        terms.append(APLU.PENALTY * torch.cat(slopes).square().sum())
    return sum(terms, torch.zeros(()))
