"""The networks of a study, and where their starting weights come from."""

import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from torch import nn

from melu_lib.networks import timm_models
from melu_lib.networks.calls import functions_of
from melu_lib.networks.hub import HUB, hub_file
from melu_lib.networks.states import State, check_whole, read_state
from melu_lib.networks.timm_models import FOLDER, TIMM

_WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_WORD = r"\w+([.-]\w+)*"  # never "--" or "..", so that a name makes a folder's name
_TIMM_NAME = re.compile(
    rf"{TIMM}\w+(\.[\w-]+)?|({TIMM})?{HUB}{_WORD}/{_WORD}(@{_WORD})?|{FOLDER}.+"
)


def small_cnn(widths: Sequence[int], strides: Sequence[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in zip((3, *widths), widths, strides, strict=False):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(OrderedDict(features=features, fc=nn.Linear(widths[-1], 1000)))


def _from_torchvision(name: str) -> nn.Module:
    # The import takes seconds, which opening a study should not.
    from torchvision.models import get_model

    return get_model(name)


class Backbone(NamedTuple):
    build: Callable[[], nn.Module]
    auto_weights: str  # what `auto` means in stored studies, so it never changes
    original_weights: str  # torchvision's first training, as Hugging Face holds it
    head: str = "fc"
    replaced: str | None = None  # the part whose activations a study varies
    smallest_size: int = 8


BACKBONES = {
    "small": Backbone(
        partial(small_cnn, widths=(16, 16, 32, 64), strides=(2, 1, 2, 2)),
        auto_weights="none",
        original_weights="none",
    ),
    "small5": Backbone(
        partial(small_cnn, widths=(16, 16, 32, 32, 64), strides=(2, 1, 2, 1, 2)),
        auto_weights="none",
        original_weights="none",
    ),
    "resnet18": Backbone(
        partial(_from_torchvision, "resnet18"),
        auto_weights="timm/resnet18.a1_in1k",
        original_weights="timm/resnet18.tv_in1k",
    ),
    "resnet50": Backbone(
        partial(_from_torchvision, "resnet50"),
        auto_weights="timm/resnet50.a1_in1k",
        original_weights="timm/resnet50.tv_in1k",
    ),
    "vgg16": Backbone(
        partial(_from_torchvision, "vgg16"),
        auto_weights="torchvision",
        original_weights="timm/vgg16.tv_in1k",
        head="classifier.6",
        replaced="features",
        smallest_size=32,
    ),
}


class Resolved(NamedTuple):
    backbone: str
    weights: str
    size: int


def check_backbone(backbone: str, size: int) -> None:
    """Refuses what can be seen to be wrong without importing timm."""
    if backbone in BACKBONES:
        if size < (smallest := BACKBONES[backbone].smallest_size):
            raise ValueError(
                f"size = {size}: {backbone} needs at least {smallest} pixels"
            )
    elif not _TIMM_NAME.fullmatch(backbone):
        raise ValueError(
            f"backbone = {backbone!r}: choose {', '.join(BACKBONES)}, a model of "
            f"timm's, such as timm/convnext_atto, or one on the hub, as {HUB}OWNER/NAME"
        )


def resolve_backbone(backbone: str, weights: str, size: int) -> Resolved:
    """The names as a study stores them, and the nearest size that works."""
    if backbone in BACKBONES:
        return Resolved(backbone, weights.removeprefix(HUB), size)
    if backbone.startswith(FOLDER):
        raise ValueError(
            f"A study cannot record the folder in {backbone}. Give its architecture as "
            "--backbone timm/NAME, and its file of weights as --weights."
        )
    name = timm_models.full_name(backbone)
    if weights in (backbone, name):
        weights = "auto"
    if weights.startswith((TIMM, HUB)) and not is_weights_file(weights):
        raise ValueError(
            f"Give {weights} as the backbone, not as weights: "
            "it has a normalisation of its own."
        )
    size = timm_models.nearest_size(name, size)
    return Resolved(name, weights, _size_that_fits(name, weights, size))


def _size_that_fits(backbone: str, weights: str, size: int) -> int:
    """The published size, for the families whose weights timm cannot resize."""
    if weights == "none" or not timm_models.has_other_shapes_at(backbone, size):
        return size
    if resolve_weights(backbone, weights) == backbone:
        state = timm_models.stand_in_weights(backbone)
    else:
        state = fetch_weights(backbone, weights) or {}
    for side in (size, timm_models.published_size(backbone)):
        if timm_models.weights_fit(backbone, side, state):
            return side
    return size  # No size helps, and loading them will say why.


def folder_name(backbone: str) -> str:
    """`timm-NAME` for `timm/NAME`, and `hub--OWNER--NAME` for `hf-hub:OWNER/NAME`."""
    if backbone.startswith(HUB):
        return backbone.replace(HUB, "hub--").replace("/", "--")
    return backbone.replace("/", "-")


def backbone_in(folder: str) -> str:
    """The backbone whose `folder_name` this is."""
    if folder.startswith("hub--"):
        return HUB + folder.removeprefix("hub--").replace("--", "/")
    return folder.replace("-", "/", 1)


def head_of(backbone: str) -> str:
    return BACKBONES[backbone].head if backbone in BACKBONES else "fc"


@cache
def is_relu_network(backbone: str) -> bool:
    """Whether ReLU is its only activation, so that `relu` leaves it intact."""
    if backbone in BACKBONES:
        return True
    size = timm_models.published_size(backbone)
    return functions_of(timm_models.outline(backbone), (2, 3, size, size)) == {"relu"}


def suited_weights(backbone: str) -> str:
    """The starting weights that the preset `tuned` gives a backbone."""
    return BACKBONES[backbone].original_weights if backbone in BACKBONES else "auto"


def is_weights_file(weights: str) -> bool:
    if Path(weights).is_file():
        return True
    # One of timm's tags is ".pt".
    return weights.endswith(_WEIGHTS_SUFFIXES) and not weights.startswith((TIMM, HUB))


def resolve_weights(backbone: str, weights: str) -> str:
    """What `auto` stands for. So does `torchvision`, where it has no such network."""
    if backbone not in BACKBONES:
        return backbone if weights in ("auto", "torchvision") else weights
    never_trained = BACKBONES[backbone].original_weights == "none"
    if weights == "auto" or (weights == "torchvision" and never_trained):
        return BACKBONES[backbone].auto_weights
    return weights


def weights_licence(backbone: str, weights: str) -> str | None:
    """The licence that timm lists for the starting weights, such as `apache-2.0`.

    None for random weights, a user's file, or others that timm does not list.
    """
    import timm

    weights = resolve_weights(backbone, weights)
    if weights == "torchvision":
        weights = BACKBONES[backbone].original_weights
    if weights == backbone:
        return timm_models.configuration(backbone).license
    if weights.startswith(TIMM) and timm.models.is_model_pretrained(
        weights.removeprefix(TIMM)
    ):
        return timm_models.configuration(weights).license
    return None


def fetch_weights(backbone: str, weights: str) -> State | None:
    """The tensors that `weights` names, from a cache if it can. None means random."""
    weights = resolve_weights(backbone, weights)
    if weights == "none":
        return None
    try:
        if weights == "torchvision":
            from torchvision.models import get_model_weights

            # V1 is the original training, the nearest to the paper's MATLAB networks.
            original = get_model_weights(backbone)["IMAGENET1K_V1"]
            return original.get_state_dict(progress=False)
        return read_state(_weights_path(backbone, weights))
    except Exception as error:  # Three libraries, each with errors of its own.
        raise OSError(
            f"Cannot load the weights {weights!r} for {backbone}. {error}\n"
            "Give --weights a local file or a Hugging Face name such as "
            "timm/resnet50.tv_in1k, or 'none' to train from scratch."
        ) from error


def _weights_path(backbone: str, weights: str) -> Path:
    if is_weights_file(weights):
        return Path(weights)
    if weights != backbone:
        return hub_file(weights, *_HUB_FILES)
    published = timm_models.configuration(backbone)
    repository = backbone if backbone.startswith(HUB) else published.hf_hub_id
    if not repository:
        raise LookupError("timm has none for it on Hugging Face.")
    if published.hf_hub_filename:
        return hub_file(repository, published.hf_hub_filename)
    return hub_file(repository, *_HUB_FILES)


def build_backbone(
    backbone: str, classes: int, state: State | None, size: int = 224
) -> nn.Module:
    """The network with the weights in `state`. With no classes it gives features."""
    try:
        if backbone in BACKBONES:
            model, width = _built_in(BACKBONES[backbone], state)
        else:
            model, width = timm_models.build_timm(backbone, size, state)
    except ValueError as error:
        if state is None:
            raise
        raise ValueError(f"The weights do not fit {backbone}: {error}.") from error
    if classes:
        model.set_submodule(head_of(backbone), nn.Linear(width, classes))
    return model


def _built_in(backbone: Backbone, state: State | None) -> tuple[nn.Module, int]:
    model = backbone.build()
    width = model.get_parameter(f"{backbone.head}.weight").shape[1]
    model.set_submodule(backbone.head, nn.Identity())
    if state is None:
        return model, width
    if "pre_logits.fc1.weight" in state:
        state = _from_timms_vgg(state)
    body = {
        key: value
        for key, value in state.items()
        if not key.startswith(f"{backbone.head}.") and "num_batches" not in key
    }
    try:
        left_out = model.load_state_dict(body, strict=False)
    except RuntimeError as error:  # for a tensor of another shape
        raise ValueError(str(error).splitlines()[1].strip(" \t.")) from error
    check_whole(model, left_out.missing_keys, left_out.unexpected_keys)
    return model, width


def _from_timms_vgg(state: State) -> State:
    """timm keeps VGG's two fully connected layers as convolutions."""
    state = dict(state)
    for theirs, ours in (
        ("pre_logits.fc1", "classifier.0"),
        ("pre_logits.fc2", "classifier.3"),
    ):
        state[f"{ours}.weight"] = state.pop(f"{theirs}.weight").flatten(1)
        state[f"{ours}.bias"] = state.pop(f"{theirs}.bias")
    return state
