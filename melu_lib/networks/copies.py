"""Copies of a model, and of a layer's hooks."""

import copy
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_HOOKS = (
    "_forward_pre_hooks",
    "_forward_hooks",
    "_backward_pre_hooks",
    "_backward_hooks",
)
_HOOK_OPTIONS = (
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)


class _CopyingResults(TorchFunctionMode):
    """torch refuses to copy what a pass computed: a kept map, or a pruned weight."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_of(model: nn.Module, shared: Iterable[object] = ()) -> nn.Module:
    """A deep copy that shares only the objects in `shared`."""
    with _CopyingResults():
        twin = copy.deepcopy(model, {id(item): item for item in shared})
    for old, new in zip(model.modules(), twin.modules(), strict=True):
        # torch gives a copied decoder layer F.relu, which hides the layer that it had.
        is_decoder = isinstance(old, nn.TransformerDecoderLayer)
        if is_decoder and isinstance(old.activation, nn.Module):
            vars(new).pop("activation", None)
    return twin


def hooks_of(layer: nn.Module) -> list[object]:
    return [hook for kind in _HOOKS for hook in getattr(layer, kind).values()]


def with_hooks_of(old: nn.Module, new: nn.Module) -> nn.Module:
    """`new`, with the hooks of `old` outside its own."""
    for kind in (*_HOOKS, *_HOOK_OPTIONS):
        getattr(new, kind).update(getattr(old, kind))
    for key in reversed(old._forward_pre_hooks):
        new._forward_pre_hooks.move_to_end(key, last=False)  # type: ignore[attr-defined]
    if old._backward_hooks:
        new._is_full_backward_hook = old._is_full_backward_hook
    return new


def in_place_of(old: nn.Module, new: nn.Module) -> nn.Module:
    """`with_hooks_of`, in the very tables of `old`, to which the hooks' handles refer.

    A model that keeps a handle to a table that is gone cannot be copied or saved.
    """
    with_hooks_of(old, new)
    for kind in (*_HOOKS, *_HOOK_OPTIONS):
        table = getattr(old, kind)
        table.clear()
        table.update(getattr(new, kind))
        setattr(new, kind, table)
    return new
