"""A network's tensors by name: reading them, and seeing that they load whole."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from melu_lib.support.messages import some

State = dict[str, Tensor]
# Training scripts keep the weights under one of these, beside the optimiser's state.
_ENTRIES = ("state_dict", "model_state_dict", "model")
_WRAPPERS = ("module.", "_orig_mod.")  # of DataParallel and torch.compile


def read_state(path: Path) -> State:
    """The tensors of a state dict or a training checkpoint. No code in it is run."""
    state = load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
    for entry in _ENTRIES:
        if isinstance(state.get(entry), Mapping):
            state = state[entry]
    return {_unwrapped(key): value for key, value in state.items()}


def _unpickled(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            "The file is damaged, or holds Python objects, which could run code. "
            "Save the tensors alone, with torch.save(model.state_dict(), FILE)."
        ) from error


def _unwrapped(key: str) -> str:
    while key.startswith(_WRAPPERS):
        key = key.partition(".")[2]
    return key


def separate_tensors(state: Mapping[str, Tensor]) -> State:
    """Tensors as safetensors takes them: contiguous, and a copy for each name."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in state.items()
    }


def check_whole(model: nn.Module, missing: list[str], unexpected: list[str]) -> None:
    """Judges what `load_state_dict` left out, for a model without its classifier."""
    tensors, absent = model.state_dict(keep_vars=True), set(missing)
    # A tensor that several layers share needs only one of its names in the file.
    loaded = {id(value) for key, value in tensors.items() if key not in absent}
    lacking = [key for key, value in tensors.items() if id(value) not in loaded]
    if lacking:
        cause = f"{len(lacking)} of its {len(tensors)} tensors are missing"
        instead = f"; the weights have {unexpected[0]}" if unexpected else ""
        raise ValueError(f"{cause}: {some(lacking, 3)}{instead}")
    # A whole further part, such as a second classifier, does no harm. Further tensors
    # inside the network mean a deeper one, whose weights would not work here.
    parts = {key.partition(".")[0] for key in tensors}
    surplus = [
        key for key in unexpected if "." not in key or key.partition(".")[0] in parts
    ]
    if surplus:
        raise ValueError(f"it has no place for {some(surplus)}")
