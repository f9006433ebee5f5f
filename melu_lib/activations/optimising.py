"""What a training loop needs to know about activations: their rates, their decay and their penalties."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .modules import APLU

_WEIGHT_LAYERS = (
    *(
        nn.Linear,
        nn.Conv1d,
        nn.Conv2d,
        nn.Conv3d,
        nn.ConvTranspose1d,
        nn.ConvTranspose2d,
        nn.ConvTranspose3d,
    ),
    *(nn.MultiheadAttention, nn.Embedding, nn.RNNBase),
)


def parameter_groups(
    model: nn.Module,
    lr: float,
    weight_decay: float = 0.0,
    *,
    rates: Mapping[nn.Module, float] | None = None,
    decay_all: bool = False,
) -> list[dict[str, Any]]:
    """Groups for a `torch.optim` optimiser, in which activations, norms and biases have no weight decay.

    The usual rule, to spare what has one dimension, would decay MeLU's coefficients. `rates` maps a module
    to a factor on its learning rate, which multiplies an activation's own `learning_rate_scales`.
    `decay_all` spares the biases alone.

    >>> from melu_lib import MeLU
    >>> groups = parameter_groups(nn.Sequential(nn.Linear(3, 4), MeLU(4)), lr=0.01, weight_decay=0.1)
    >>> [(len(group["params"]), group["weight_decay"]) for group in groups]
    [(1, 0.1), (3, 0.0)]
    """
    factors = {
        part: rate
        for module, rate in (rates or {}).items()
        for part in module.parameters()
    }
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for path, parameter in model.named_parameters():
        owner, _, name = path.rpartition(".")
        module = model.get_submodule(owner.partition(".parametrizations")[0])
        scale = factors.get(parameter, 1) * getattr(
            module, "learning_rate_scales", {}
        ).get(name, 1)
        decays = (
            name != "bias"
            if decay_all
            else isinstance(module, _WEIGHT_LAYERS) and parameter.ndim > 1
        )
        groups.setdefault((lr * scale, weight_decay * decays), []).append(parameter)
    return [
        {"params": params, "lr": rate, "weight_decay": decay}
        for (rate, decay), params in groups.items()
    ]


def activation_penalty(model: nn.Module) -> Tensor:
    """The sum of `penalty()` over the modules of a model, to add to the loss. Zero if none has one.

    >>> from melu_lib import APLU
    >>> layer = APLU(2, hinges=5)
    >>> _ = nn.init.ones_(layer.slopes)
    >>> round(activation_penalty(nn.Sequential(layer)).item(), 6)
    0.01
    """
    slopes, terms = [], []
    for module in model.modules():
        if (
            type(module) is APLU
        ):  # summed together, since each operation costs a GPU one launch
            slopes.append(module.slopes.flatten())
        elif callable(penalty := getattr(module, "penalty", None)):
            terms.append(penalty())
    if slopes:
        terms.append(APLU.PENALTY * torch.cat(slopes).square().sum())
    return sum(terms, torch.zeros(()))
