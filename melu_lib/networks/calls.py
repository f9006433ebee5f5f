"""Runs a model on an example, and notes each call of an activation."""

import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from melu_lib.activations.bases import Fixed, plain_name
from melu_lib.activations.trying import repeatably
from melu_lib.networks.axes import CHANNEL_AXES, ChannelAxes
from melu_lib.networks.routing import called_function
from melu_lib.networks.trails import Trail, trail_since

# The layers of torch and timm, by the name of their class.
_LAYERS = {
    "ReLU": "relu",
    "ReLU6": "relu6",
    "LeakyReLU": "leaky_relu",
    "GELU": "gelu",
    "GELUTanh": "gelu-tanh",
    "QuickGELU": "gelu-quick",
    "SiLU": "silu",
    "Swish": "silu",
    "Hardswish": "hardswish",
    "HardSwish": "hardswish",
    "Mish": "mish",
    "HardMish": "hardmish",
    "ELU": "elu",
    "SELU": "selu",
    "CELU": "celu",
    "PReLU": "prelu",
    "RReLU": "rrelu",
    "Softplus": "softplus",
}
_TRAINING_PASSES = 4  # several, to meet branches that are taken at random


class Call(NamedTuple):
    """A call of an activation, as it is known again in every pass."""

    owner: str  # the module that holds the layer, or whose code calls the function
    layer: str | None  # its name in the owner; None for a function such as F.relu
    function: str
    trail: Trail
    turn: int  # how often this trail has led to the call before, as in a loop

    def path(self, child: str | None = None) -> str:
        child = child or self.layer or plain_name(self.function)
        return f"{self.owner}.{child}".lstrip(".")


class Sighting(NamedTuple):
    """A call, and what one pass showed of it."""

    call: Call
    shape: tuple[int, ...]
    axis: int | None  # of the channels, if it is known
    after: str | None  # the child of the owner that ran last before it


class Trial(NamedTuple):
    sightings: list[Sighting]
    outputs: list[Tensor]
    is_random: bool

    @property
    def calls(self) -> list[Call]:
        return [sighting.call for sighting in self.sightings]


def layer_function(module: nn.Module) -> str | None:
    """What a stock layer computes. A user's own is known by the calls inside it."""
    if isinstance(module, Fixed):
        return module.base
    author = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    if not author.__module__.startswith(("torch.nn.", "timm.layers.")):
        return None
    name = "ReLU6" if isinstance(module, nn.ReLU6) else author.__name__
    function = _LAYERS.get(name.removesuffix("Me"))  # timm's memory-efficient variants
    if function == "leaky_relu":
        return f"leaky_relu-{module.negative_slope}"
    return "gelu-tanh" if getattr(module, "approximate", None) == "tanh" else function


@dataclass
class _Running:
    name: str
    module: nn.Module
    frame: int
    turns: Counter[Any] = field(default_factory=Counter)
    last_child: str | None = None


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.running: list[_Running] = []
        self.sightings: list[Sighting] = []
        self.axes = ChannelAxes()

    def enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        if name and (function := layer_function(module)):
            owner, _, layer = name.rpartition(".")
            self.note(owner, layer, function, [*args, *kwargs.values()][0])
        elif self.running:
            caller = self.running[-1]
            caller.last_child = name.removeprefix(f"{caller.name}.").partition(".")[0]
        self.running.append(_Running(name, module, id(sys._getframe(1))))

    def leave(self, *_: Any) -> None:
        self.running.pop()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        function = called_function(func, args, kwargs)
        if function and not any(is_opaque(each.module) for each in self.running):
            x = args[0] if args else kwargs["input"]
            self.note(self.running[-1].name, None, function, x)
        if func in CHANNEL_AXES and self.sightings and args:
            # The layer after an activation may tell what the one before it did not.
            last = self.sightings[-1]
            if last.axis is None and last.shape == args[0].shape:
                self.sightings[-1] = last._replace(axis=CHANNEL_AXES[func])
        result = func(*args, **kwargs)
        self.axes.follow(func, args, result)
        return result

    def note(self, owner: str, layer: str | None, function: str, x: Tensor) -> None:
        trail: Trail = ()
        turn, after = 0, None
        for running in self.running:
            if running.name == owner:
                trail, after = trail_since(running.frame)[0], running.last_child
                turn = running.turns[layer, function, trail]
                running.turns[layer, function, trail] += 1
        call = Call(owner, layer, function, trail, turn)
        self.sightings.append(Sighting(call, tuple(x.shape), self.axes.of(x), after))


def is_opaque(module: nn.Module) -> bool:
    """An activation, or a gate such as a hard sigmoid: a ReLU inside it is no site."""
    kind = type(module)
    is_gate = "sigmoid" in kind.__name__.lower() and not list(module.parameters())
    is_ours = kind.__module__.startswith("melu_lib.activations")
    return is_gate or is_ours or layer_function(module) is not None


@contextmanager
def _recording(model: nn.Module) -> Iterator[_Recorder]:
    recorder = _Recorder()
    with ExitStack() as hooks, recorder:
        for name, module in model.named_modules():
            enter = partial(recorder.enter, name)
            hooks.enter_context(
                module.register_forward_pre_hook(enter, with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(recorder.leave))
        yield recorder


@contextmanager
def seeded(model: nn.Module, seed: int) -> Iterator[None]:
    """`repeatably`, and with no random numbers taken from the model's cards."""
    cards = list({part.device for part in model.parameters() if not part.is_cpu})
    kind = cards[0].type if cards else "cpu"
    with torch.random.fork_rng(cards, device_type=kind), repeatably(seed):
        yield


def cloned(inputs: tuple[Any, ...]) -> list[Any]:
    """For a model that may change its inputs in place."""
    return [each.clone() if isinstance(each, Tensor) else each for each in inputs]


def run(
    model: nn.Module, inputs: tuple[Any, ...], training: bool = False, seed: int = 0
) -> Trial:
    """One pass, which may change the model as any pass may."""
    model.train(training)
    for module in model.modules():
        if getattr(module, "running_mean", None) is not None:
            module.training = False  # Batch norm cannot train on one image.
    with seeded(model, seed):
        untouched = _draw()
    with seeded(model, seed), torch.set_grad_enabled(training):
        with _recording(model) as recorder:
            output = model(*cloned(inputs))
        is_random = _draw() != untouched
    tensors = [leaf.detach() for leaf in tree_leaves(output) if torch.is_tensor(leaf)]
    return Trial(recorder.sightings, tensors, is_random)


def _draw() -> tuple[float, ...]:
    return torch.rand(()).item(), random.random(), np.random.rand()


def trials(
    model: nn.Module, inputs: tuple[Any, ...]
) -> tuple[list[Trial], Exception | None]:
    """A pass in evaluation, then passes in training, and the error if those fail."""
    done = [run(model, inputs)]
    try:
        for seed in range(_TRAINING_PASSES):
            done.append(run(model, inputs, training=True, seed=seed))
            if not done[-1].is_random:
                break
    except Exception as error:  # It may be anything: a detector wants its targets.
        return done, error
    return done, None


def functions_of(outline: nn.Module, shape: tuple[int, ...]) -> set[str]:
    """The activations that a model on the meta device calls on an input of a shape."""
    with torch.device("meta"), torch.no_grad(), _recording(outline) as recorder:
        outline(torch.empty(shape))
    return {sighting.call.function for sighting in recorder.sightings}
