"""The networks of a study, and where their starting weights come from."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from melu_lib.networks.timm_models import TIMM, build_timm, configuration
from melu_lib.support.messages import some


def small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 16, 2), (16, 16, 1), (16, 32, 2), (32, 64, 2)):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(OrderedDict(features=features, fc=nn.Linear(64, 1000)))


def _from_torchvision(name: str) -> nn.Module:
    from torchvision.models import (
        get_model,  # Takes seconds, which opening a study should not.
    )

    return get_model(name)


class Backbone(NamedTuple):
    build: Callable[[], nn.Module]
    head: str
    replaced: str | None  # VGG16 keeps the ReLUs of its two fully connected layers.
    default_weights: str


BACKBONES = {
    "small": Backbone(small_cnn, "fc", None, "none"),
    "resnet18": Backbone(
        partial(_from_torchvision, "resnet18"), "fc", None, "timm/resnet18.a1_in1k"
    ),
    "resnet50": Backbone(
        partial(_from_torchvision, "resnet50"), "fc", None, "timm/resnet50.a1_in1k"
    ),
    "vgg16": Backbone(
        partial(_from_torchvision, "vgg16"), "classifier.6", "features", "torchvision"
    ),
}


def head_of(backbone: str) -> str:
    return BACKBONES[backbone].head if backbone in BACKBONES else "fc"


def is_weights_file(weights: str) -> bool:
    return (
        Path(weights).suffix in (".safetensors", ".pth", ".pt", ".bin")
        or Path(weights).is_file()
    )


def resolve_weights(backbone: str, weights: str) -> str:
    if backbone.startswith(TIMM):
        return backbone if weights in ("auto", "torchvision") else weights
    default = BACKBONES[backbone].default_weights
    return (
        default
        if weights == "auto" or (weights == "torchvision" and default == "none")
        else weights
    )


def fetch_weights(backbone: str, weights: str) -> dict[str, Tensor] | None:
    """The tensors named by `weights`, from a cache where there is one. None means random weights."""
    weights = resolve_weights(backbone, weights)
    if weights == "none":
        return None
    try:
        if weights == "torchvision":
            from torchvision.models import get_model_weights

            # V1 is the original training, the nearest to the paper's MATLAB networks.
            return get_model_weights(backbone)["IMAGENET1K_V1"].get_state_dict(
                progress=False
            )
        own = backbone.startswith(TIMM) and weights == backbone
        if not (name := configuration(backbone).hf_hub_id if own else weights):
            raise LookupError("timm has none for it on Hugging Face")
        path = name if is_weights_file(name) else _from_hub(name)
        if path.endswith(".safetensors"):
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # Three libraries, each with errors of its own.
        raise OSError(
            f"Cannot load the weights {weights!r} for {backbone}: {str(error).partition(chr(10))[0]}\n"
            "Give --weights a local file or a Hugging Face name such as timm/resnet50.a1_in1k, "
            "or 'none' to train from scratch."
        ) from error


def _from_hub(name: str) -> str:
    from huggingface_hub import hf_hub_download

    try:  # The cache comes first: a compute node would wait long for a network that it lacks.
        return hf_hub_download(name, "model.safetensors", local_files_only=True)
    except FileNotFoundError:
        return hf_hub_download(name, "model.safetensors")


def build_backbone(
    backbone: str, classes: int, state: dict[str, Tensor] | None, size: int = 224
) -> nn.Module:
    """The network with the weights in `state` and a new head. With no classes it returns features."""
    model, width = (
        build_timm(backbone, size, state)
        if backbone.startswith(TIMM)
        else _build(backbone, state)
    )
    if classes:
        model.set_submodule(head_of(backbone), nn.Linear(width, classes))
    return model


def _build(backbone: str, state: dict[str, Tensor] | None) -> tuple[nn.Module, int]:
    spec = BACKBONES[backbone]
    model = spec.build()
    width = model.get_parameter(f"{spec.head}.weight").shape[1]
    model.set_submodule(spec.head, nn.Identity())
    if state is not None:
        state = _from_timms_vgg(state) if "pre_logits.fc1.weight" in state else state
        needed = {
            key: value
            for key, value in model.state_dict().items()
            if "num_batches" not in key
        }
        if wrong := [
            key
            for key in needed
            if getattr(state.get(key), "shape", None) != needed[key].shape
        ]:
            raise ValueError(
                f"The weights do not fit {backbone}: missing or misshapen are {some(wrong)}."
            )
        model.load_state_dict({key: state[key] for key in needed}, strict=False)
    return model, width


def _from_timms_vgg(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm keeps VGG's two fully connected layers as convolutions."""
    state = dict(state)
    for theirs, ours in (
        ("pre_logits.fc1", "classifier.0"),
        ("pre_logits.fc2", "classifier.3"),
    ):
        state[f"{ours}.weight"] = state[f"{theirs}.weight"].flatten(1)
        state[f"{ours}.bias"] = state[f"{theirs}.bias"]
    return state
