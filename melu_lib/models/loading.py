"""Opens a fitted model."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.datasets.decode import HEADROOM
from melu_lib.members import member_named
from melu_lib.members.plugins import run_checked_plugin
from melu_lib.members.protocol import Saved
from melu_lib.models.record import ModelRecord
from melu_lib.support.files import file_hash
from melu_lib.training.inputs import reading_of
from melu_lib.training.recipe import stored_recipe


def load_model(
    folder: str | Path, *, plugin: str | Path | None = None, depth: str | None = None
) -> "Model":
    """A fitted model as an `nn.Module` in eval mode: pixels in, probabilities of its `classes` out.

    Pixels are (N, C, H, W), of any size and in the images' own values, such as 0 to 255. `depth` says which
    values those are ("8-bit", "16-bit" or "float") if the model was trained on several.

    >>> probabilities = load_model("model")(torch.zeros(1, 3, 150, 150))  # doctest: +SKIP
    """
    return Model(Members(folder, plugin), depth).eval()


class Members(nn.Module):
    """A model's members: from decoded images to probabilities, (images, members, classes)."""

    def __init__(
        self, folder: str | Path, plugin: str | Path | None = None, views: bool = True
    ) -> None:
        super().__init__()
        self.folder = Path(folder).expanduser()
        self.record = ModelRecord.read(self.folder / "model.json")
        # In fp32, so that a model gives the same answer on every machine and once exported.
        self.recipe = stored_recipe(
            self.record.settings
            | {"precision": "fp32"}
            | ({} if views else {"views": ()})
        )
        run_checked_plugin(plugin, self.record.hashes.get("plugin"), "model")
        saved = Saved(self.recipe, len(self.record.classes), self._read)
        self.members = nn.ModuleList(
            member_named(name).load(about, saved)
            for name, about in self.record.members.items()
        )

    def forward(self, images: Tensor) -> Tensor:
        features: dict[nn.Module, Tensor] = {}
        scores = []
        for extract, classify in (member.children() for member in self.members):
            if extract not in features:
                features[extract] = extract(images)
            scores.append(classify(features[extract]))
        return torch.stack(scores, 1)

    def _read(self, name: str) -> dict[str, Tensor]:
        path = self.folder / f"{name}.safetensors"
        if self.record.checksums and file_hash(path) != self.record.checksums.get(
            path.name
        ):
            raise ValueError(
                f"{path} is damaged: its checksum is not that in model.json. Copy it again."
            )
        try:
            return load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged: {error}") from error


class Model(nn.Module):
    """What `decode` does to a file's pixels, in operations that export, and then the sum of the members."""

    picks: Tensor

    def __init__(self, members: Members, depth: str | None) -> None:
        super().__init__()
        scaling = members.record.scaling
        self.depth = depth or next(iter(scaling))
        if self.depth not in scaling or (depth is None and len(scaling) > 1):
            raise ValueError(
                f"The model was trained on {' and '.join(scaling)} images. Choose with --depth."
            )
        self.members, self.classes = members, members.record.classes
        self.black, self.white = scaling[self.depth]
        self.size, self.reading = reading_of(members.recipe)
        # By the number of channels: grey is repeated, and two get an empty third.
        self.register_buffer(
            "picks", torch.tensor([[0, 0, 0], [0, 1, 2], [0, 1, 2]]), persistent=False
        )

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.ndim == 4 and self.reading.channels:
            pixels = pixels.index_select(
                1, self.picks.new_tensor(self.reading.channels)
            )
        if pixels.ndim != 4 or pixels.shape[1] > 3:
            raise ValueError(
                f"Pixels must be (N, C, H, W) with up to 3 channels, not {tuple(pixels.shape)}."
            )
        for axis in (2, 3) if self.reading.crop else ():
            side = torch.sym_min(pixels.shape[axis], self.reading.crop)
            kept = (
                torch.arange(side, device=pixels.device)
                + (pixels.shape[axis] - side) // 2
            )
            pixels = pixels.index_select(axis, kept)
        resized = F.interpolate(
            pixels.float().nan_to_num(),
            (self.size, self.size),
            mode="bilinear",
            antialias=True,
        )
        images = F.pad(resized, (0, 0, 0, 0, 0, 1)).index_select(
            1, self.picks[pixels.shape[1] - 1]
        )
        images = ((images - self.black) / (self.white - self.black)).clamp(-1, HEADROOM)
        return self.members(images.half().float()).mean(
            1
        )  # Training held its images in half precision.
