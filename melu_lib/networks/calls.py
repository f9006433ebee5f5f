"""Runs a model on an example, and notes each call of an activation."""

import copy
import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from melu_lib.activations.bases import Fixed
from melu_lib.networks.axes import CHANNEL_AXES, ChannelAxes
from melu_lib.networks.routing import Lines, called_function, lines_since

# The layers of torch and timm, by the lower-case name of their class.
_LAYERS = {
    **{name: name for name in ("relu", "relu6", "gelu", "silu", "hardswish", "mish")},
    **{
        name: name
        for name in ("elu", "selu", "celu", "prelu", "rrelu", "softplus", "hardmish")
    },
    **{
        "swish": "silu",
        "gelutanh": "gelu-tanh",
        "quickgelu": "gelu-quick",
        "leakyrelu": "leaky_relu",
    },
}
_TRAINING_PASSES = 4  # several, to meet branches that are taken at random


class Call(NamedTuple):
    owner: str  # the module that holds the layer, or whose code calls the function
    layer: (
        str | None
    )  # the layer's name in its owner; None for a function such as F.relu
    function: str
    lines: Lines
    turn: int  # how often these lines have made the call before, as in a loop
    shape: tuple[int, ...]
    axis: int | None  # of the channels, if it is known


class Trial(NamedTuple):
    calls: list[Call]
    outputs: list[Tensor]
    is_random: bool


def layer_function(module: nn.Module) -> str | None:
    """The activation that a stock layer computes. A user's own layer is known by the calls inside it."""
    if isinstance(module, Fixed):
        return module.base
    author = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    if not author.__module__.startswith(("torch.nn.", "timm.layers.")):
        return None
    name = "ReLU6" if isinstance(module, nn.ReLU6) else author.__name__
    function = _LAYERS.get(name.removesuffix("Me").lower())
    if function == "leaky_relu":
        return f"leaky_relu-{module.negative_slope}"
    return "gelu-tanh" if getattr(module, "approximate", None) == "tanh" else function


def copy_of(model: nn.Module, shared: Any = ()) -> nn.Module:
    """A deep copy that shares only the objects in `shared`."""
    twin = copy.deepcopy(model, {id(item): item for item in shared})
    for old, new in zip(model.modules(), twin.modules(), strict=True):
        # torch gives a copied decoder layer F.relu, which hides the activation layer that it had.
        if isinstance(old, nn.TransformerDecoderLayer) and isinstance(
            old.activation, nn.Module
        ):
            vars(new).pop("activation", None)
    return twin


class _Running(NamedTuple):
    name: str
    module: nn.Module
    frame: int
    turns: Counter[Any]


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.running: list[_Running] = []
        self.calls: list[Call] = []
        self.axes = ChannelAxes()

    def enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        if name and (function := layer_function(module)):
            owner, _, layer = name.rpartition(".")
            self.note(owner, layer, function, [*args, *kwargs.values()][0])
        self.running.append(_Running(name, module, id(sys._getframe(1)), Counter()))

    def leave(self, *_: Any) -> None:
        self.running.pop()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        function = called_function(func, args, kwargs)
        if function and not any(_is_opaque(running.module) for running in self.running):
            self.note(
                self.running[-1].name,
                None,
                function,
                args[0] if args else kwargs["input"],
            )
        if (
            func in CHANNEL_AXES and self.calls and args
        ):  # the next layer may tell what the last did not
            last = self.calls[-1]
            if last.axis is None and last.shape == args[0].shape:
                self.calls[-1] = last._replace(axis=CHANNEL_AXES[func])
        result = func(*args, **kwargs)
        self.axes.follow(func, args, result)
        return result

    def note(self, owner: str, layer: str | None, function: str, x: Tensor) -> None:
        lines: Lines = ()
        turn = 0
        for running in self.running:
            if running.name == owner:
                lines = lines_since(running.frame)[0]
                turn = running.turns[layer, function, lines]
                running.turns[layer, function, lines] += 1
        self.calls.append(
            Call(owner, layer, function, lines, turn, tuple(x.shape), self.axes.of(x))
        )


def _is_opaque(module: nn.Module) -> bool:
    """An activation, or a gate such as a hard sigmoid, whose inner call of ReLU is not a site."""
    kind = type(module)
    is_gate = "sigmoid" in kind.__name__.lower() and not list(module.parameters())
    return (
        is_gate
        or bool(layer_function(module))
        or kind.__module__.startswith("melu_lib.activations")
    )


@contextmanager
def seeded(model: nn.Module, seed: int) -> Iterator[None]:
    """The same random numbers every time, and none taken from the caller."""
    devices = list(
        {part.device for part in model.parameters() if part.device.type != "cpu"}
    )
    with ExitStack() as undo:
        undo.enter_context(
            torch.random.fork_rng(
                devices, device_type=devices[0].type if devices else "cpu"
            )
        )
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for seed_with in (
            torch.default_generator.manual_seed,
            random.seed,
            np.random.seed,
        ):
            seed_with(seed)
        yield


def run(
    model: nn.Module, inputs: tuple[Any, ...], training: bool = False, seed: int = 0
) -> Trial:
    """One pass, which may change the model as any pass may."""
    recorder = _Recorder()
    model.train(training)
    with ExitStack() as undo, seeded(model, seed), torch.set_grad_enabled(training):
        for name, module in model.named_modules():
            undo.enter_context(
                module.register_forward_pre_hook(
                    partial(recorder.enter, name), with_kwargs=True
                )
            )
            undo.enter_context(module.register_forward_hook(recorder.leave))
            if getattr(module, "running_mean", None) is not None:
                module.training = (
                    False  # batch norm cannot train on an example of one image
                )
        with recorder:
            output = model(
                *(
                    value.clone() if isinstance(value, Tensor) else value
                    for value in inputs
                )
            )
        drawn = _draw()
    with seeded(model, seed):
        is_random = drawn != _draw()
    outputs = [
        leaf.detach() for leaf in tree_leaves(output) if isinstance(leaf, Tensor)
    ]
    return Trial(recorder.calls, outputs, is_random)


def _draw() -> tuple[float, ...]:
    return torch.rand(()).item(), random.random(), np.random.rand()


def trials(
    model: nn.Module, inputs: tuple[Any, ...]
) -> tuple[list[Trial], Exception | None]:
    """A pass in evaluation, then passes in training, and the error if the example does not do for those."""
    done = [run(model, inputs)]
    try:
        for seed in range(_TRAINING_PASSES):
            done.append(run(model, inputs, True, seed))
            if not done[-1].is_random:
                break
    except (
        Exception
    ) as error:  # The user's code may raise anything: a detector wants its targets.
        return done, error
    return done, None


def functions_of(outline: nn.Module, shape: tuple[int, ...]) -> set[str]:
    """The activations that a model on the meta device calls for an input of a shape."""
    recorder = _Recorder()
    with ExitStack() as undo, torch.device("meta"), torch.no_grad():
        for name, module in outline.named_modules():
            enter = partial(recorder.enter, name)
            undo.enter_context(
                module.register_forward_pre_hook(enter, with_kwargs=True)
            )
            undo.enter_context(module.register_forward_hook(recorder.leave))
        with recorder:
            outline(torch.empty(shape))
    return {call.function for call in recorder.calls}
