"""Every setting that changes a result, and the presets."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from melu_lib.support.messages import unknown

DEFAULT_PRESET = "tuned"
_LAPTOP = {
    "backbone": "resnet18",
    "weights": "auto",
    "size": 96,
    "oversample": 2,
    "epochs": 12,
    "max_steps": 400,
    "optimiser": "adamw",
    "schedule": "one_cycle",
    "learning_rate": 1e-3,
    "head_rate": 1,
    "weight_decay": 1e-2,
    "decay": "weights",
    "shift": True,
    "views": (1.25, 1.6),
    "precision": "auto",
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "laptop": _LAPTOP,
    "quick": _LAPTOP
    | {"backbone": "timm/convnext_atto.d2_in1k", "size": 224, "oversample": 1},
    "tuned": _LAPTOP
    | {
        "weights": "timm/resnet18.tv_in1k",
        "learning_rate": 3e-4,
        "activation_rate": 100,
        "min_steps": 100,
    },
    "demo": {
        "backbone": "small",
        "weights": "auto",
        "size": 32,
        "epochs": 12,
        "optimiser": "adamw",
        "schedule": "one_cycle",
        "learning_rate": 1e-2,
        "head_rate": 1,
        "weight_decay": 1e-2,
        "decay": "weights",
        "zoom": 1.3,
        "views": (1.15,),
    },
    "scratch": {
        "backbone": "small5",
        "weights": "none",
        "size": 28,
        "min_steps": 300,
        "max_steps": 300,
        "batch_size": 64,
        "optimiser": "adamw",
        "schedule": "one_cycle",
        "learning_rate": 5e-3,
        "head_rate": 1,
        "weight_decay": 1e-2,
        "decay": "weights",
        "flip": False,
        "zoom": 1,
    },
}
DEFAULT_CAP = PRESETS[DEFAULT_PRESET]["max_steps"]
_LIST_ITEM = re.compile(r"""[^\s,\[\]()'"]+""")


def as_list(value: Any) -> list[Any]:
    """Flags and papermill give a list as one string, or as one number."""
    if isinstance(value, str):
        return [] if value.lower() == "none" else _LIST_ITEM.findall(value)
    return list(value) if hasattr(value, "__iter__") else [value]


_Listed = BeforeValidator(as_list)


class Recipe(BaseModel):
    """How images are read, split and trained on.

    A field that is left out or None takes the preset's value.

    >>> recipe = Recipe(epochs=5)
    >>> recipe.preset, recipe.backbone, recipe.replace(seed=1).epochs
    ('tuned', 'resnet18', 5)
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    # The defaults are the paper's protocol. Stored recipes are named by how they differ
    # from these, so a default never changes, and a new field defaults to the behaviour
    # without it. No preset sets a field whose default is None.
    preset: Literal["paper", "laptop", "quick", "tuned", "demo", "scratch"] = Field(
        "tuned",
        description="the starting values (default: tuned, with no cap on the steps)",
    )
    backbone: str = Field(
        "resnet50",
        description="small, small5, resnet18, resnet50, vgg16, timm/NAME, hf-hub:NAME",
    )
    weights: str = Field(
        "torchvision",
        description="auto, torchvision, none, a Hugging Face name or a file",
    )
    plugin: str | None = Field(
        None, description="a Python file that registers activations"
    )

    path_column: str | None = Field(
        None, description="the column of a table that names the images"
    )
    label_column: str | None = Field(
        None, description="the column of a table that holds the classes"
    )
    images: str | None = Field(
        None, description="the folder in which a table's images lie"
    )

    size: int = Field(
        224, ge=8, le=2048, description="side of the network's input, in pixels"
    )
    oversample: int = Field(
        1, ge=1, le=4, description="keep images this much larger, for sharp zooms"
    )
    crop: int = Field(
        0, ge=0, description="side of a central square to cut out first; 0 keeps all"
    )
    channels: Annotated[tuple[Annotated[int, Field(ge=0)], ...], _Listed] = Field(
        (), max_length=3, description="one to three channels to use, counted from 0"
    )
    projection: Literal["max", "mean", "middle"] | None = Field(
        None, description="how a Z stack is flattened"
    )

    folds: int = Field(5, ge=2, description="number of cross-validation folds")
    given_folds: bool = Field(
        True, description="use a set's own folds or split where it has them"
    )
    groups: str | None = Field(
        None,
        description="a column, a pattern in the file name, 'folder', 'dicom', 'copies' "
        "or 'none' (default: found where plain, else asked for)",
    )
    seed: int = Field(0, ge=0, description="seed of the folds and of every member")

    epochs: int = Field(30, ge=1, description="passes over the training images")
    max_steps: int = Field(
        0, ge=0, description="cap on the steps of one training; 0 for no cap"
    )
    min_steps: int = Field(
        0,
        ge=0,
        description="floor on the steps, reached by more epochs; the cap outranks it",
    )
    batch_size: int = Field(30, ge=2, description="images in a step")
    optimiser: Literal["sgd", "adamw"] = Field(
        "sgd", description="SGD has momentum 0.9"
    )
    schedule: Literal["constant", "one_cycle"] = Field(
        "constant", description="course of the learning rate"
    )
    learning_rate: float = Field(
        1e-4, gt=0, description="the rate, or the peak of its cycle"
    )
    head_rate: float = Field(
        20, gt=0, description="factor on the rate of the new last layer"
    )
    activation_rate: float = Field(
        1, gt=0, description="factor on the rate of the activations' parameters"
    )
    trainable: Literal["all", "activations"] = Field(
        "all",
        description="'activations' trains only them, the normalisation layers and the "
        "last layer",
    )
    weight_decay: float = Field(
        1e-4, ge=0, description="strength of the decay; biases have none"
    )
    decay: Literal["all", "weights"] = Field(
        "all", description="'weights' spares activations and batch norm"
    )
    class_weights: bool = Field(
        False, description="weight each class by the inverse of its size"
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "fp32", description="auto is bf16 where it is native"
    )

    read_layers: Literal["all", "last"] = Field(
        "all", description="the layers that read-outs pool"
    )

    flip: bool = Field(True, description="mirror each axis at random")
    zoom: float = Field(
        2, ge=1, description="zoom each axis by a random factor from 1 to this"
    )
    shift: bool = Field(False, description="zoom on a random point, not on the centre")
    views: Annotated[tuple[Annotated[float, Field(ge=1, le=8)], ...], _Listed] = Field(
        (), description="zooms of the test views, or 'none'"
    )

    def __init__(self, **fields: Any) -> None:
        for name in fields:
            if name not in Recipe.model_fields:
                raise unknown("setting", name, Recipe.model_fields)
        given = {name: value for name, value in fields.items() if value is not None}
        for name in given.keys() & {"weights", "plugin", "images"}:
            given[name] = str(given[name])
        preset = str(given.get("preset", DEFAULT_PRESET))
        try:
            super().__init__(**_starting_values(preset, given.get("backbone")) | given)
        except ValidationError as error:
            faults = "; ".join(map(_fault, error.errors()))
            raise ValueError(f"Invalid setting. {faults}") from None
        self.model_fields_set.intersection_update(given)  # not the preset's values

    @model_validator(mode="after")
    def _fits_backbone(self) -> "Recipe":
        # Imported late, so that `melu --help` does without torch.
        from melu_lib.networks.backbones import check_backbone

        check_backbone(self.backbone, self.size)
        return self

    def replace(self, **fields: Any) -> "Recipe":
        """A copy with some fields changed."""
        kept = self.model_dump() if "preset" in fields else self.choices()
        copy = Recipe(**kept | fields)
        copy.model_fields_set.intersection_update({*self.model_fields_set, *fields})
        return copy

    def choices(self) -> dict[str, Any]:
        """The settings, but for a size and weights that are still the preset's.

        Those may yet be fitted to another backbone.
        """
        settings = self.model_dump()
        usual = preset_settings(self.preset, self.backbone)
        for name in ("size", "weights"):
            if settings[name] == usual[name]:
                del settings[name]
        return settings


# These reach a result only through the loop that trains a network.
TRAINING_SETTINGS = (
    *("epochs", "max_steps", "min_steps", "optimiser", "schedule", "learning_rate"),
    *("head_rate", "activation_rate", "trainable", "weight_decay", "decay"),
)
NUMERIC = tuple(
    name
    for name, field in Recipe.model_fields.items()
    if field.annotation in (int, float)
)


def preset_settings(preset: str, backbone: str) -> dict[str, Any]:
    """All of a preset's settings, with the weights that it gives to `backbone`."""
    defaults = {name: field.default for name, field in Recipe.model_fields.items()}
    settings = defaults | _starting_values(preset, backbone) | {"preset": preset}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in settings.items()
    }


def _starting_values(preset: str, backbone: Any) -> dict[str, Any]:
    values = PRESETS.get(preset, {})
    if preset == "tuned" and backbone is not None:
        from melu_lib.networks.backbones import suited_weights

        return values | {"weights": suited_weights(str(backbone))}
    return values


def _fault(error: Mapping[str, Any]) -> str:
    if not error["loc"]:
        return str(error["ctx"]["error"])
    return f"{error['loc'][0]} = {error['input']!r}: {error['msg']}"


def stored_recipe(settings: Mapping[str, Any]) -> Recipe:
    """A field that it lacks takes the field's default, not the preset's value."""
    defaults = {name: field.default for name, field in Recipe.model_fields.items()}
    return Recipe(**defaults | dict(settings))


def count_steps(recipe: Recipe, images: int) -> tuple[int, int]:
    """Steps in an epoch, which drops a last partial batch, and in all."""
    in_epoch = max(1, images // recipe.batch_size)
    steps = max(recipe.epochs * in_epoch, recipe.min_steps)
    return in_epoch, min(steps, recipe.max_steps or steps)


def is_cut_short(recipe: Recipe, images: int) -> bool:
    """Whether the cap ends a training on so many images before its last epoch does."""
    in_epoch, steps = count_steps(recipe, images)
    return steps < recipe.epochs * in_epoch
