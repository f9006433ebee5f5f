"""Follows the channel axis of each tensor in a pass, from the layer that made it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

# The functions that say where the channels of their input and their result are.
CHANNEL_AXES: dict[Any, int] = {
    **dict.fromkeys((F.conv1d, F.conv2d, F.conv3d), 1),
    **dict.fromkeys((F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d), 1),
    **dict.fromkeys((F.batch_norm, F.group_norm, F.instance_norm), 1),
    **dict.fromkeys((F.linear, F.embedding), -1),
}
# After these, any axis may be anywhere.
_MIXING = ("einsum", "matmul", "__matmul__", "bmm", "tensordot")


class ChannelAxes:
    def __init__(self) -> None:
        self.known = WeakIdKeyDictionary()

    def of(self, x: Tensor) -> int | None:
        """None if unknown. The last is -1, so that a perceptron takes tokens too."""
        return self.known.get(x, None if x.ndim > 2 else -1)

    def follow(self, func: Any, args: Any, result: Any) -> None:
        if func in CHANNEL_AXES or (func is F.layer_norm and len(args[1]) == 1):
            for y in _tensors(result):
                self.known[y] = CHANNEL_AXES.get(func, -1)
            return
        sources = [x for x in _tensors(args) if x in self.known]
        if not sources or getattr(func, "__name__", "") in _MIXING:
            return
        source = max(sources, key=Tensor.numel)
        for y in _tensors(result):
            axis = _axis_after(source, self.known[source], y)
            if y not in self.known and axis is not None and axis < y.ndim:
                self.known[y] = -1 if axis == y.ndim - 1 else axis


def _axis_after(x: Tensor, axis: int, y: Tensor) -> int | None:
    if x.ndim == 2 < y.ndim and x.shape[1] not in y.shape[1:]:
        return None  # features, folded into a picture
    if y.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
        # A view keeps the stride of the channels.
        long_axes = [i for i in range(1, y.ndim) if y.shape[i] > 1]
        fitting = [i for i in long_axes if y.stride(i) == x.stride(axis)]
        if len(fitting) == 1:
            return fitting[0]
    return axis if y.ndim == x.ndim or axis in (1, -1) else None


def _tensors(tree: Any) -> list[Tensor]:
    tensors = [x for x in tree_leaves(tree) if isinstance(x, Tensor)]
    return [x for x in tensors if x.layout == torch.strided and x.ndim > 1]
