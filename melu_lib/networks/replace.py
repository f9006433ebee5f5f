"""Puts another activation in the place of every ReLU of a model."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from melu_lib.activations import canonical_name, make_activation
from melu_lib.messages import some
from melu_lib.networks.rewrite import RELU_FUNCTIONS, separate_relu_calls

Where = str | Iterable[str] | Callable[[str], bool] | None
_USUAL_IMAGE_SIZES = (64, 224, 32, 28, 96, 128, 256)


class _Call(NamedTuple):
    caller: str
    relu: str | None  # None for a function such as F.relu
    shape: torch.Size
    device: torch.device


def replace_activations(
    model: nn.Module,
    activation: str | Callable[[int], nn.Module],
    example: Tensor | tuple[Any, ...] | None = None,
    where: Where = None,
) -> nn.Module:
    """A copy of `model` with one new activation for each call of a ReLU, in module or function form.

    `activation` is a name, or a callable from a number of channels to a module. Widths come from running
    `example`, which an ordinary image model does not need. `where` picks places by their module path:
    prefixes or glob patterns such as ``"features"``, or a function from the path to a bool.
    """
    build = (
        partial(make_activation, canonical_name(activation)) if isinstance(activation, str) else activation
    )
    chosen = _chooser(where)
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise ValueError("Cannot replace activations inside TorchScript. Pass the model before scripting.")
    model = copy.deepcopy(model)
    given = _guess_example(model) if example is None else example
    inputs = given if isinstance(given, tuple) else (given,)
    expected = _probe(model, inputs)[0]

    _unshare_relus(model)
    model = _separate_calls(model, _probe(model, inputs)[1], chosen)
    output, calls = _probe(model, inputs)
    for before, after in zip(expected, output, strict=True):
        if not torch.allclose(before, after, rtol=1e-3, atol=1e-5, equal_nan=True):
            raise ValueError(
                "Cannot replace the ReLUs: the model's output changes when they stop working in place. "
                "Use each ReLU's result, as in x = self.relu(x)."
            )

    places: dict[str, list[_Call]] = {}
    for call in calls:
        if call.relu and chosen(call.relu):
            places.setdefault(call.relu, []).append(call)
    if not places:
        found = some(call.relu for call in calls if call.relu)
        raise ValueError(
            f"`where` picks none of the ReLUs: {found}." if found else "The model calls no ReLU."
        )
    relus = [name for name, module in model.named_modules() if isinstance(module, nn.ReLU)]
    if idle := [name for name in relus if chosen(name) and name not in places]:
        warnings.warn(f"The example never reached {some(idle)}, left as ReLU.", stacklevel=2)

    wide = any(parameter.dtype == torch.float64 for parameter in model.parameters())
    for name, uses in places.items():
        new = build(_width(name, uses)).to(uses[0].device, torch.float64 if wide else None)
        model.set_submodule(name, new.train(model.get_submodule(name).training))
    return model


def _chooser(where: Where) -> Callable[[str], bool]:
    if callable(where):
        return where
    patterns = ["*"] if where is None else [where] if isinstance(where, str) else list(where)
    return lambda name: any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*") for p in patterns)


def _width(name: str, uses: list[_Call]) -> int:
    widths = {use.shape[1] if len(use.shape) > 1 else 0 for use in uses}
    if len(widths) > 1 or 0 in widths:
        shapes = some(tuple(use.shape) for use in uses)
        raise ValueError(f"Cannot replace {name}: it needs one number of channels, but sees {shapes}.")
    return widths.pop()


def _unshare_relus(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if isinstance(child, nn.ReLU):
                parent._modules[name] = nn.ReLU().train(child.training)


def _separate_calls(model: nn.Module, calls: list[_Call], chosen: Callable[[str], bool]) -> nn.Module:
    """Only modules that need it are traced, so the rest keep their class and their control flow."""
    counts = Counter(call.relu for call in calls)
    callers: dict[str, list[str]] = {}
    for call in calls:
        if call.relu is None or counts[call.relu] > 1:
            callers.setdefault(call.caller, []).append(call.relu or f"{call.caller}.relu".lstrip("."))
    for name in sorted(callers, key=len, reverse=True):
        module = model.get_submodule(name)
        try:
            rewritten = separate_relu_calls(module)
        except Exception as error:  # Tracing runs the user's code, which may raise anything.
            if not any(map(chosen, callers[name])):
                continue
            raise ValueError(
                f"Cannot replace the ReLUs of {name or 'the model'} ({type(module).__name__}): its forward "
                f"reuses a ReLU or calls one as a function, and cannot be traced ({error}). "
                "Give each call an nn.ReLU of its own, or leave the module out with `where`."
            ) from error
        if not name:
            return rewritten
        for path, other in list(model.named_modules(remove_duplicate=False)):
            if other is module:
                model.set_submodule(path, rewritten)
    return model


class _Recorder(TorchFunctionMode):
    """Notes each ReLU that runs, and the module whose `forward` called it."""

    def __init__(self) -> None:
        super().__init__()
        self.running: list[tuple[str, nn.Module]] = []
        self.calls: list[_Call] = []

    def enter(self, name: str, module: nn.Module, _inputs: Any) -> None:
        self.running.append((name, module))

    def leave(self, *_: Any) -> None:
        self.running.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in RELU_FUNCTIONS:
            name, module = self.running[-1]
            source = args[0] if args else kwargs["input"]
            if isinstance(module, nn.ReLU) and name:
                self.calls.append(_Call(self.running[-2][0], name, source.shape, source.device))
            elif not type(module).__module__.startswith("melu_lib.activations"):
                self.calls.append(_Call(name, None, source.shape, source.device))
        return func(*args, **(kwargs or {}))


def _probe(model: nn.Module, inputs: tuple[Any, ...]) -> tuple[list[Tensor], list[_Call]]:
    """Runs the model in evaluation mode, so that batch norm learns nothing from the example."""
    recorder = _Recorder()
    with ExitStack() as undo, torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for name, module in model.named_modules():
            undo.callback(setattr, module, "training", module.training)
            undo.enter_context(module.register_forward_pre_hook(partial(recorder.enter, name)))
            undo.enter_context(module.register_forward_hook(recorder.leave))
            module.training = False
        with recorder:
            output = model(*(value.clone() if isinstance(value, Tensor) else value for value in inputs))
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)], recorder.calls


def _guess_example(model: nn.Module) -> Tensor:
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d | nn.Linear)), None)
    cause = None
    if first is not None:
        if isinstance(first, nn.Conv2d):
            shapes: list[tuple[int, ...]] = [(1, first.in_channels, n, n) for n in _USUAL_IMAGE_SIZES]
        else:
            shapes = [(1, first.in_features)]
        for shape in shapes:
            example = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(first.weight)
            try:
                _probe(model, (example,))
                return example
            except (RuntimeError, ValueError, TypeError, AssertionError) as error:
                cause = error
    raise ValueError("Cannot guess this model's input. Pass one batch as `example`.") from cause
