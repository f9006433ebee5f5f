"""Puts another activation at each site of a model."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from melu_lib.activations import canonical_name, make_activation
from melu_lib.activations.adapter import adapted
from melu_lib.activations.factories import Factory, build
from melu_lib.networks.calls import cloned, seeded, trials
from melu_lib.networks.copies import copy_of, in_place_of
from melu_lib.networks.examples import Example, as_inputs
from melu_lib.networks.routing import routes_in
from melu_lib.networks.sites import Site, Where, find_sites


def replace_activations(
    model: nn.Module,
    activation: str | Factory,
    example: Example = None,
    where: Where = None,
    *,
    replacing: str | Iterable[str] = "relu",
    axis: int | None = None,
) -> nn.Module:
    """A copy of `model` with a new activation for each call of a ReLU.

    `activation` is a name, or anything that `register_activation` takes. `example` is
    an input or a tuple of inputs; an ordinary image model needs none, except that
    `@auto` measures it. `where` picks sites by their path: prefixes or glob patterns
    such as ``"features"``, or a function from the path to a bool. `replacing` is
    ``"all"``, or a list such as ``["gelu", "silu"]``. `axis` is the axis of the
    channels, for a model in which it cannot be found.

    MeLU and its kin start as the function that they replace, so the copy gives the
    model's outputs.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
    >>> replace_activations(model, "melu4", torch.ones(1, 5, 4), replacing="all")[1]
    MeLU(8, k=4, max_input=1, axis=-1, base='gelu')
    """
    if isinstance(activation, str):
        activation = canonical_name(activation)
    is_measured = isinstance(activation, str) and activation.endswith("@auto")
    if is_measured and example is None:
        raise ValueError(
            f"{activation!r} measures its maxInput on your data. "
            "Pass one batch as `example`."
        )
    inputs = as_inputs(model, example)
    model, sites = find_sites(model, inputs, where, replacing, axis)
    if is_measured:
        layers = _measured_layers(model, sites, str(activation), inputs)
    else:
        layers = {site.name: activation_for(activation, site) for site in sites}
    _install(model, layers, inputs)
    # For torch.compile, note the order of the functions' calls, the new layers' too.
    if shared := [routes for routes in routes_in(model) if routes.functions]:
        trials(copy_of(model, shared), inputs)
    return model


def activation_for(activation: str | Factory, site: Site) -> nn.Module:
    """A new layer for a site, with its parameters along `site.axis`.

    If it is learnable and would start as ReLU, it starts as `site.function`. Any other
    stays what it is, so `relu` is ReLU at a GELU site too.
    """
    if isinstance(activation, str):
        layer = make_activation(activation, site.channels)
    else:
        layer = build(activation, site.channels)
    return adapted(layer, site.channels, site.axis, site.function)


def _install(
    model: nn.Module, layers: dict[str, nn.Module], inputs: tuple[Any, ...]
) -> None:
    """Each layer takes over the old one's mode and hooks, and the device before it."""
    is_wide = any(each.dtype == torch.float64 for each in model.parameters())
    dtype = torch.float64 if is_wide else None
    device = next((each.device for each in inputs if isinstance(each, Tensor)), None)
    for name, old in list(model.named_modules()):
        for parameter in old.parameters(recurse=False):
            device = parameter.device
        if name not in layers:
            continue
        new = layers[name].to(device, dtype).train(old.training)
        model.set_submodule(name, in_place_of(old, new))
        owner = model.get_submodule(name.rpartition(".")[0])
        if isinstance(owner, nn.TransformerDecoderLayer):
            # Without this, torch gives the owner's copies F.relu.
            vars(owner).setdefault("activation", owner.activation)


def measured_name(name: str, inputs: Tensor) -> str:
    """`name` with a number for its `auto`: hats cover 99 % of the positive `inputs`."""
    positive = inputs[inputs > 0].float().cpu().numpy()
    reach = max(float(np.quantile(positive, 0.99)), 1e-2) if len(positive) else 4.0
    return f"{name.removesuffix('auto')}{reach / 4:.3g}"  # Hats span 4 maxInput.


def _measured_layers(
    model: nn.Module, sites: list[Site], name: str, inputs: tuple[Any, ...]
) -> dict[str, nn.Module]:
    """Measured in the model's present mode, so batch norm acts as it will later."""
    names = {site: measured_name(name, torch.zeros(0)) for site in sites}

    def measure(site: Site, _layer: nn.Module, args: tuple[Tensor]) -> None:
        names[site] = measured_name(name, args[0])

    scratch = copy_of(model)
    for site in sites:
        layer = scratch.get_submodule(site.name)
        layer.register_forward_pre_hook(partial(measure, site))
    with torch.no_grad(), seeded(scratch, 0):
        scratch(*cloned(inputs))
    layers = {site.name: activation_for(names[site], site) for site in sites}
    for layer in layers.values():
        _save_max_input(layer)
    return layers


def _save_max_input(layer: nn.Module) -> None:
    """Puts a measured maxInput in the state_dict: another batch would give another."""
    for part in layer.modules():
        if hasattr(part, "max_input") and not isinstance(part.max_input, Tensor):
            part.register_buffer("measured_max_input", torch.tensor(part.max_input))
            part.register_load_state_dict_post_hook(_load_max_input)


def _load_max_input(layer: Any, _keys: Any) -> None:
    layer.max_input = float(f"{layer.measured_max_input.item():.3g}")
