"""timm's models as backbones: `timm/NAME`, or `hf-hub:OWNER/NAME` from Hugging Face.

timm takes seconds to import, so each function imports it.
"""

import shutil
from collections import OrderedDict
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from melu_lib.networks.hub import HUB, hub_file
from melu_lib.networks.states import State, check_whole
from melu_lib.support.messages import unknown

TIMM = "timm/"
FOLDER = "local-dir:"  # timm's name for a model that is described in a folder
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DESCRIPTION = "config.json"
_SEARCHED_PIXELS = 64  # to either side of a size that fails


class Renormalise(nn.Module):
    """From ImageNet's normalisation, which every image gets, to a model's own."""

    mean: Tensor
    std: Tensor
    given: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        given = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        self.register_buffer("mean", torch.tensor(mean).float().view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().view(-1, 1, 1))
        self.register_buffer("given", given, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.given[1] + self.given[0] - self.mean) / self.std


def full_name(backbone: str) -> str:
    """The current name, with its tag: default tags change between timm's releases."""
    import timm

    name = backbone.removeprefix(TIMM)
    if name.startswith(HUB):
        listed = name.removeprefix(HUB + TIMM)
        if not timm.models.is_model_pretrained(listed):
            return name
        name = listed
    architecture, _, tag = name.partition(".")
    if current := timm.models.get_deprecated_models().get(architecture):
        architecture, _, current_tag = current.partition(".")
        tag = tag or current_tag
    if not timm.is_model(architecture):
        raise unknown("timm model", architecture, timm.list_models())
    if not tag:
        default = timm.models.get_pretrained_cfg(architecture)
        tag = (default and default.tag) or ""
    if not tag:
        return TIMM + architecture
    name = f"{architecture}.{tag}"
    tagged = timm.list_models(f"{architecture}.*", include_tags=True)
    if name not in tagged:
        raise unknown("timm model", name, tagged or [architecture])
    return TIMM + name


def _name_for_timm(backbone: str) -> str:
    if backbone.startswith(FOLDER):
        return backbone
    name = full_name(backbone)
    if name.startswith(HUB):  # timm itself would ask the hub before the cache
        return f"{FOLDER}{hub_file(name, _DESCRIPTION).parent}"
    return name.removeprefix(TIMM)


def save_description(backbone: str, folder: Path) -> None:
    """Puts what timm needs to build a hub's model in a fitted model's folder."""
    if backbone.startswith(HUB):
        shutil.copyfile(hub_file(backbone, _DESCRIPTION), folder / _DESCRIPTION)


def described_in(backbone: str, folder: Path) -> str:
    """The name by which a fitted model's backbone is built without the hub."""
    return f"{FOLDER}{folder}" if backbone.startswith(HUB) else backbone


def configuration(backbone: str) -> Any:
    """timm's `PretrainedCfg`: the published size, normalisation and weights."""
    import timm

    name = _name_for_timm(backbone)
    if not name.startswith(FOLDER):
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    try:
        with torch.device("meta"):
            model: Any = timm.create_model(name)
        return timm.models.PretrainedCfg(**model.pretrained_cfg)
    except (KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"The {_DESCRIPTION} of {backbone} does not describe a model that timm "
            f"{timm.__version__} can build: {error!r}"
        ) from error


def outline(backbone: str, size: int | None = None) -> Any:
    """The model with shapes but no numbers, which is quick to build and to run."""
    with torch.device("meta"):
        return _create(backbone, size or published_size(backbone)).eval()


def published_size(backbone: str) -> int:
    return configuration(backbone).input_size[-1]


@cache
def nearest_size(backbone: str, size: int) -> int:
    """`size`, or else the nearest that the model takes without dropping pixels."""
    own = published_size(backbone)
    if size == own:
        return size
    model = outline(backbone)
    step = _step_of_sizes(model, configuration(backbone).fixed_input_size)
    near = range(max(8, size - _SEARCHED_PIXELS), size + _SEARCHED_PIXELS + 1)
    for side in sorted(near, key=lambda side: (abs(side - size), -side)):
        if side == own or (side % step == 0 and _runs_at(backbone, side, model)):
            return side
    return own


def _step_of_sizes(model: nn.Module, fixed_size: bool) -> int:
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    if patch is None:
        # A model of fixed size is built anew for each trial, so fewer are tried.
        return 8 if fixed_size else 1
    return patch if isinstance(patch, int) else patch[-1]


def _runs_at(backbone: str, size: int, model: nn.Module) -> bool:
    try:
        if configuration(backbone).fixed_input_size:
            model = outline(backbone, size)
        with torch.device("meta"), torch.no_grad():
            model(torch.empty(2, 3, size, size))
    except Exception:  # Each architecture objects in its own way.
        return False
    return True


@cache
def has_other_shapes_at(backbone: str, size: int) -> bool:
    """Whether its published weights would have to be resized."""
    if not configuration(backbone).fixed_input_size:
        return False
    return _shapes(outline(backbone, size)) != _shapes(outline(backbone))


def stand_in_weights(backbone: str) -> State:
    """Zeros in the shapes of the published weights, which spare their download."""
    tensors = outline(backbone).state_dict()
    return {key: torch.zeros_like(x, device="cpu") for key, x in tensors.items()}


def weights_fit(backbone: str, size: int, state: State) -> bool:
    try:
        with torch.random.fork_rng([]):
            _loaded(backbone, size, state)
    except ValueError:
        return False
    return True


def _shapes(model: nn.Module) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in model.state_dict().items()}


def build_timm(backbone: str, size: int, state: State | None) -> tuple[nn.Module, int]:
    """The model without a classifier, and the width of its features."""
    if state is None:
        model = _create(backbone, size)
        model.reset_classifier(0)
    else:
        model = _loaded(backbone, size, state)
    published = configuration(backbone)
    parts = OrderedDict(
        normalise=Renormalise(published.mean, published.std),
        body=model,
        fc=nn.Identity(),
    )
    return nn.Sequential(parts), getattr(model, "head_hidden_size", model.num_features)


def _loaded(backbone: str, size: int, state: State) -> Any:
    """timm does the loading, since it renames and resizes tensors for each family."""
    # Told of another number of classes in the weights, timm drops their classifiers.
    source = {"state_dict": dict(state), "source": "", "num_classes": -1}
    options = {
        "pretrained": True,
        "pretrained_cfg_overlay": source,
        "num_classes": configuration(backbone).num_classes,
    }
    missing: list[str] = []
    unexpected: list[str] = []

    def note(_module: nn.Module, left_out: Any) -> None:
        missing.extend(left_out.missing_keys)
        unexpected.extend(left_out.unexpected_keys)
        left_out.missing_keys.clear()
        left_out.unexpected_keys.clear()

    def watch(parent: nn.Module, _name: str, _child: nn.Module) -> None:
        # timm does not return what it left out, so the modules report it themselves.
        hooks.enter_context(parent.register_load_state_dict_post_hook(note))

    try:
        with ExitStack() as hooks, register_module_module_registration_hook(watch):
            model = _create(backbone, size, **options)
    except Exception as error:  # Each family's renaming fails in its own way.
        raise ValueError(" ".join(str(error).split())[:300] or repr(error)) from error
    model.reset_classifier(0)
    model.pretrained_cfg.pop("state_dict", None)  # or each copy would carry it
    check_whole(model, missing, unexpected)
    return model


def _create(backbone: str, size: int, **options: Any) -> Any:
    import timm

    published = configuration(backbone)
    if published.fixed_input_size and (size, size) != tuple(published.input_size[1:]):
        options["img_size"] = size
    return timm.create_model(_name_for_timm(backbone), **options)
