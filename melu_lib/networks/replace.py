"""Puts another activation at each site of a model."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import canonical_name, make_activation
from melu_lib.activations.adapter import adapted
from melu_lib.activations.factories import build
from melu_lib.networks.calls import copy_of, seeded, trials
from melu_lib.networks.routing import routes_in
from melu_lib.networks.sites import Example, Site, Where, as_inputs, find_sites


def replace_activations(
    model: nn.Module,
    activation: str | Callable[..., nn.Module],
    example: Example = None,
    where: Where = None,
    *,
    replacing: str | Iterable[str] = "relu",
    axis: int | None = None,
) -> nn.Module:
    """A copy of `model` with a new activation at each site: each call of a ReLU, as a layer or a function.

    `activation` is a name, or a callable that takes a number of channels. `example` is an input or a tuple
    of inputs; an ordinary image model needs none, except that `@auto` measures it. `where` picks sites by
    their path: prefixes or glob patterns such as ``"features"``, or a function from the path to a bool.
    `replacing` is ``"all"``, or a list such as ``["gelu", "silu"]``. `axis` is the axis of the channels,
    for a model in which it cannot be found.

    MeLU and its kin start as the function that they replace, so the copy gives the model's outputs.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
    >>> replace_activations(model, "melu4", torch.ones(1, 5, 4), replacing="all")[1]
    MeLU(8, k=4, max_input=1, axis=-1, base='gelu')
    """
    activation = (
        canonical_name(activation) if isinstance(activation, str) else activation
    )
    measured = isinstance(activation, str) and activation.endswith("@auto")
    if measured and example is None:
        raise ValueError(
            f"{activation!r} measures its maxInput on your data. Pass one batch as `example`."
        )
    inputs = as_inputs(model, example)
    model, sites = find_sites(model, inputs, where, replacing, axis)
    names = _measured_names(model, sites, str(activation), inputs) if measured else {}
    wide = any(parameter.dtype == torch.float64 for parameter in model.parameters())
    device = next((value.device for value in inputs if isinstance(value, Tensor)), None)
    by_name = {site.name: site for site in sites}
    for name, module in list(model.named_modules()):
        device = next(
            (part.device for part in module.parameters(recurse=False)), device
        )
        if name not in by_name:
            continue
        new = activation_for(names.get(name, activation), by_name[name])
        if measured:
            _save_max_input(new)
        model.set_submodule(
            name, new.to(device, torch.float64 if wide else None).train(module.training)
        )
        owner = model.get_submodule(name.rpartition(".")[0])
        if isinstance(owner, nn.TransformerDecoderLayer):
            vars(owner).setdefault(
                "activation", owner.activation
            )  # or torch gives its copies F.relu
    # For torch.compile, note the order of the functions' calls, which includes those of the new layers.
    if shared := [routes for routes in routes_in(model) if routes.functions]:
        trials(copy_of(model, shared), inputs)
    return model


def activation_for(activation: str | Callable[..., nn.Module], site: Site) -> nn.Module:
    """A new layer for a site, from a name such as `melu8@1` or a callable that takes a number of channels.

    Its parameters lie along `site.axis`. If it is learnable and would start as ReLU, it starts as
    `site.function`. Any other stays what it is, so `relu` is ReLU at a GELU site too.
    """
    make = (
        partial(make_activation, activation)
        if isinstance(activation, str)
        else partial(build, activation)
    )
    return adapted(make(site.channels), site.channels, site.axis, site.function)


def measured_name(name: str, inputs: Tensor) -> str:
    """`name` with a maxInput for its `auto`, such that the hats cover 99 % of the positive `inputs`."""
    positive = inputs[inputs > 0].float().cpu().numpy()
    reach = max(float(np.quantile(positive, 0.99)), 1e-2) if len(positive) else 4.0
    return f"{name.removesuffix('auto')}{reach / 4:.3g}"  # Hats span 4 maxInput.


def _measured_names(
    model: nn.Module, sites: list[Site], name: str, inputs: tuple[Any, ...]
) -> dict[str, str]:
    """In the model's present modes, so that batch norm uses the statistics that it will train with."""
    names = {site.name: measured_name(name, torch.zeros(0)) for site in sites}

    def measure(site: Site, _layer: nn.Module, args: tuple[Tensor]) -> None:
        names[site.name] = measured_name(name, args[0])

    scratch = copy_of(model)
    for site in sites:
        scratch.get_submodule(site.name).register_forward_pre_hook(
            partial(measure, site)
        )
    with torch.no_grad(), seeded(scratch, 0):
        scratch(
            *(value.clone() if isinstance(value, Tensor) else value for value in inputs)
        )
    return names


def _save_max_input(layer: nn.Module) -> None:
    """Puts a measured maxInput in the state_dict, since another batch would give another."""
    for part in layer.modules():
        if hasattr(part, "max_input") and not isinstance(part.max_input, Tensor):
            part.register_buffer("measured_max_input", torch.tensor(part.max_input))
            part.register_load_state_dict_post_hook(_load_max_input)


def _load_max_input(layer: Any, _keys: Any) -> None:
    layer.max_input = float(f"{layer.measured_max_input.item():.3g}")
