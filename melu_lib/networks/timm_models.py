"""timm's models as backbones, named `timm/NAME`. timm takes seconds to import, so each function does so."""

from collections import OrderedDict
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from melu_lib.support.messages import unknown

TIMM = "timm/"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SEARCHED_PIXELS = 64  # to either side of a size that fails


class Renormalise(nn.Module):
    """From ImageNet's normalisation, in which every network gets its images, to a model's own."""

    mean: Tensor
    std: Tensor
    given: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).float().view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().view(-1, 1, 1))
        self.register_buffer(
            "given", torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None], False
        )

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.given[1] + self.given[0] - self.mean) / self.std


def configuration(backbone: str) -> Any:
    """timm's `PretrainedCfg`, which it ships: no download is needed."""
    import timm

    name = backbone.removeprefix(TIMM)
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise unknown("timm model", architecture, timm.list_models())
    if tag and name not in (
        tagged := timm.list_models(f"{architecture}.*", include_tags=True)
    ):
        raise unknown("timm model", name, tagged or [architecture])
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def with_tag(backbone: str) -> str:
    """Names the weights as well, since an architecture's default ones change between timm's releases."""
    tag = configuration(backbone).tag
    return f"{backbone.partition('.')[0]}.{tag}" if tag else backbone


@cache
def nearest_size(backbone: str, size: int) -> int:
    """`size`, or else the nearest side of the input that the model takes without dropping pixels."""
    published = configuration(backbone)
    if size == (own := published.input_size[-1]):
        return size
    with torch.device("meta"):
        model = _create(backbone, own)
    # A model of fixed size is built anew for each trial, so fewer are tried.
    patch = getattr(
        getattr(model, "patch_embed", None),
        "patch_size",
        8 if published.fixed_input_size else 1,
    )
    step = patch if isinstance(patch, int) else patch[-1]
    near = range(max(8, size - _SEARCHED_PIXELS), size + _SEARCHED_PIXELS + 1)
    for side in sorted({*near, own}, key=lambda side: (abs(side - size), -side)):
        if side == own or (side % step == 0 and _takes(backbone, side, model)):
            break
    return side


def _takes(backbone: str, size: int, model: nn.Module) -> bool:
    try:
        with torch.device("meta"), torch.no_grad():
            model = (
                _create(backbone, size)
                if configuration(backbone).fixed_input_size
                else model
            )
            model.eval()(torch.empty(2, 3, size, size))
    except Exception:  # Each architecture objects in its own way.
        return False
    return True


def build_timm(
    backbone: str, size: int, state: dict[str, Tensor] | None
) -> tuple[nn.Module, int]:
    """The model without a head, and the width of its features."""
    published = configuration(backbone)
    model = _create(backbone, size) if state is None else _loaded(backbone, size, state)
    model.reset_classifier(0)
    parts = OrderedDict(
        normalise=Renormalise(published.mean, published.std),
        body=model,
        fc=nn.Identity(),
    )
    return nn.Sequential(parts), getattr(model, "head_hidden_size", model.num_features)


def _loaded(backbone: str, size: int, state: dict[str, Tensor]) -> Any:
    """timm resizes position embeddings as it loads. It objects to missing tensors only if the head fits."""
    published = configuration(backbone)
    head = state.get(f"{published.classifier}.weight")
    for classes in dict.fromkeys(
        [published.num_classes, 0 if head is None else len(head)]
    ):
        source = {
            "state_dict": dict(state),
            "custom_load": False,
            "num_classes": classes,
        }
        try:
            return _create(
                backbone,
                size,
                pretrained=True,
                pretrained_cfg_overlay=source,
                num_classes=classes,
            )
        except (RuntimeError, KeyError, AssertionError) as error:
            cause = " ".join(str(error).split())[:300]
    raise ValueError(f"The weights do not fit {backbone} at {size} pixels: {cause}")


def _create(backbone: str, size: int, **options: Any) -> Any:
    import timm

    published = configuration(backbone)
    if published.fixed_input_size and (size, size) != published.input_size[1:]:
        options["img_size"] = size
    return timm.create_model(backbone.removeprefix(TIMM), **options)
