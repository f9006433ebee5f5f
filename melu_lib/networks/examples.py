"""The input on which a model is run to find its activations."""

from typing import Any

import torch
from torch import Tensor, fx, nn

from melu_lib.networks.calls import run
from melu_lib.networks.copies import copy_of

Example = Tensor | tuple[Any, ...] | None
_USUAL_IMAGE_SIZES = (64, 224, 32, 28, 96, 128, 256)


def as_inputs(model: nn.Module, example: Example) -> tuple[Any, ...]:
    """The model's arguments. Refuses a model whose own code is not what runs."""
    for name, module in model.named_modules():
        if tool := _tool_that_took_over(module):
            raise ValueError(
                f"Cannot replace the activations of {name or 'this model'}: it went "
                f"through {tool}. Replace them in the plain model, and do that after."
            )
    given = _guess_example(model) if example is None else example
    return given if isinstance(given, tuple) else (given,)


def _tool_that_took_over(module: nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "TorchScript"
    if isinstance(module, fx.GraphModule):
        return "torch.fx (symbolic_trace, create_feature_extractor or torch.export)"
    is_wrapped = hasattr(module.forward, "_torchdynamo_orig_callable")
    if is_wrapped and not hasattr(module.forward, "_torchdynamo_disable"):
        return "torch.compile"
    return None


def _guess_example(model: nn.Module) -> Tensor:
    cause = None
    scratch = copy_of(model)
    for example in _likely_examples(model):
        try:
            run(scratch, (example,))
            return example
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            cause = error
    raise ValueError(
        "Cannot guess this model's input. Pass one batch as `example`."
    ) from cause


def _likely_examples(model: nn.Module) -> list[Tensor]:
    """Inputs that fit the model's first layer."""
    for layer in model.modules():
        shapes: list[tuple[int, ...]]
        if isinstance(layer, nn.Conv2d):
            shapes = [(1, layer.in_channels, n, n) for n in _USUAL_IMAGE_SIZES]
        elif isinstance(layer, nn.Linear):
            shapes = [(1, layer.in_features)]
        else:
            continue
        generator = torch.Generator().manual_seed(0)
        examples = [torch.randn(shape, generator=generator) for shape in shapes]
        return [example.to(layer.weight) for example in examples]
    return []
