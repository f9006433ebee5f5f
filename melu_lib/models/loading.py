"""Opens a fitted model."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from melu_lib.members import member_named
from melu_lib.members.plugins import run_checked_plugin
from melu_lib.members.protocol import Saved
from melu_lib.models.record import ModelRecord
from melu_lib.training.recipe import stored_recipe


class Members(nn.Module):
    """A model's members: from decoded images to probabilities, (images, members, classes)."""

    def __init__(self, folder: Path, plugin: str | Path | None = None) -> None:
        super().__init__()
        self.record = ModelRecord.read(folder / "model.json")
        self.recipe = stored_recipe(self.record.settings)
        run_checked_plugin(plugin, self.record.hashes.get("plugin"), "model")
        saved = Saved(
            self.recipe, len(self.record.classes), lambda name: _read(folder / f"{name}.safetensors")
        )
        self.members = nn.ModuleList(
            member_named(name).load(about, saved) for name, about in self.record.members.items()
        )

    def forward(self, images: Tensor) -> Tensor:
        features: dict[nn.Module, Tensor] = {}
        scores = []
        for extract, classify in (member.children() for member in self.members):
            if extract not in features:
                features[extract] = extract(images)
            scores.append(classify(features[extract]))
        return torch.stack(scores, 1)


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
