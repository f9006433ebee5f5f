"""Opens a fitted model."""

from hashlib import sha256
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.activations.identity import missing_code, other_code
from melu_lib.datasets.decode import HEADROOM, WINDOWED
from melu_lib.members import member_named
from melu_lib.members.plugins import run_checked_plugin
from melu_lib.members.protocol import Saved
from melu_lib.models.record import ModelRecord
from melu_lib.networks.timm_models import described_in
from melu_lib.training.inputs import reading_of
from melu_lib.training.recipe import stored_recipe


def load_model(
    folder: str | Path, *, plugin: str | Path | None = None, depth: str | None = None
) -> "Model":
    """A fitted model as an `nn.Module`: pixels in, probabilities of its `classes` out.

    It is in eval mode. Pixels are (N, C, H, W), of any size and in the images' own
    values, such as 0 to 255, or Hounsfield units. `depth` says which values those are
    (such as "8-bit", "float" or "DICOM") if the model was trained on several.

    >>> scores = load_model("model")(torch.zeros(1, 3, 150, 150))  # doctest: +SKIP
    """
    return Model(Members(folder, plugin), depth).eval()


class Members(nn.Module):
    """From decoded images to probabilities, as (images, members, classes)."""

    def __init__(
        self, folder: str | Path, plugin: str | Path | None = None, views: bool = True
    ) -> None:
        super().__init__()
        self.folder = Path(folder).expanduser()
        self.record = ModelRecord.read(self.folder / "model.json")
        # In fp32 a model gives the same answer on every machine, and once exported.
        settings = self.record.settings | {"precision": "fp32"}
        if not views:
            settings["views"] = ()
        self.recipe = stored_recipe(settings)
        run_checked_plugin(plugin, self.record.hashes.get("plugin"), "model")
        for name in self.record.members:
            self._check_code(name, has_plugin=bool(plugin))
        backbone = described_in(self.recipe.backbone, self.folder)
        offline = self.recipe.replace(backbone=backbone)
        saved = Saved(offline, len(self.record.classes), self._read)
        self.members = nn.ModuleList(
            self._load(name, saved) for name in self.record.members
        )

    def forward(self, images: Tensor) -> Tensor:
        features: dict[nn.Module, Tensor] = {}
        scores = []
        for extract, classify in (member.children() for member in self.members):
            if extract not in features:
                features[extract] = extract(images)
            scores.append(classify(features[extract]))
            if scores[-1].shape[1] != len(self.record.classes):
                raise self._damaged("its classes are not those of the weights")
        return torch.stack(scores, 1)

    def _check_code(self, name: str, has_plugin: bool) -> None:
        """A user's activation must compute here what it did when it was fitted."""
        try:
            present = member_named(name).identity(None)
        except ValueError:
            raise missing_code(name) from None
        if not self.record.was_fitted_with(name, present, has_plugin):
            raise other_code(name)

    def _load(self, name: str, saved: Saved) -> nn.Module:
        member = member_named(name)
        try:
            return member.load(self.record.members[name], saved)
        except (KeyError, IndexError, TypeError, RuntimeError) as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            raise self._damaged(f"it does not describe {name} ({cause})") from error

    def _read(self, name: str) -> dict[str, Tensor]:
        path, checksums = self.folder / f"{name}.safetensors", self.record.checksums
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing. Copy the whole folder again.")
        # Not load_file, whose mapping would lock the folder on Windows.
        content = path.read_bytes()
        if checksums and sha256(content).hexdigest() != checksums.get(path.name):
            raise ValueError(
                f"{path} is damaged: its checksum is not that in model.json. "
                "Copy it again."
            )
        try:
            return safetensors.torch.load(content)
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged: {error}") from error

    def _damaged(self, fault: str) -> ValueError:
        return ValueError(f"{self.folder / 'model.json'} is damaged: {fault}.")


class Model(nn.Module):
    """What `decode` does to pixels, in operations that export, and then the members."""

    picks: Tensor

    def __init__(self, members: Members, depth: str | None) -> None:
        super().__init__()
        scaling = members.record.scaling
        self.depth = depth or next(iter(scaling))
        if self.depth not in scaling or (depth is None and len(scaling) > 1):
            raise ValueError(
                f"The model was trained on {' and '.join(scaling)} images. "
                "Choose with --depth."
            )
        self.members, self.classes = members, members.record.classes
        self.black, self.white = scaling[self.depth]
        self.size, self.reading = reading_of(members.recipe)
        # By the number of channels: grey is repeated, and two get an empty third.
        picks = torch.tensor([[0, 0, 0], [0, 1, 2], [0, 1, 2]])
        self.register_buffer("picks", picks, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.ndim == 4 and self.reading.channels:
            chosen = self.picks.new_tensor(self.reading.channels)
            pixels = pixels.index_select(1, chosen)
        if pixels.ndim != 4 or pixels.shape[1] > 3:
            raise ValueError(
                "Pixels must be (N, C, H, W) with up to 3 channels, "
                f"not {tuple(pixels.shape)}."
            )
        if self.reading.crop:
            pixels = _middle(
                _middle(pixels, 2, self.reading.crop), 3, self.reading.crop
            )
        pixels = pixels.float().nan_to_num()
        if WINDOWED in self.depth:
            pixels = pixels.clamp(self.black, self.white)
        resized = F.interpolate(
            pixels, (self.size, self.size), mode="bilinear", antialias=True
        )
        with_empty = F.pad(resized, (0, 0, 0, 0, 0, 1))
        images = with_empty.index_select(1, self.picks[pixels.shape[1] - 1])
        images = ((images - self.black) / (self.white - self.black)).clamp(-1, HEADROOM)
        # Training held its images in half precision.
        return self.members(images.half().float()).mean(1)


def _middle(pixels: Tensor, axis: int, most: int) -> Tensor:
    """By indices, since a slice would fix the size of an exported model's input."""
    length = torch.sym_min(pixels.shape[axis], most)
    start = (pixels.shape[axis] - length) // 2
    return pixels.index_select(axis, torch.arange(length, device=pixels.device) + start)
