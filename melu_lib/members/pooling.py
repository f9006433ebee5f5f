"""One pass through a frozen network that serves every read-out and every fold.

Any piecewise linear function is a sum of hinges, max(x - knot, 0). So the pass stores
each hinge's mean over an image, on a grid of knots that no real image has a say in, and
hats are put together from those later.
"""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import IO

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.activations.kernels.fused import hinge_means
from melu_lib.training.layers import network_with_sites, site_of
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import PLAIN, network_input

GRID = torch.linspace(-3, 3, 15)  # in spreads about a channel's centre
_POOLED_VALUES = 2 + len(GRID)
_PROBE_IMAGES = 24
# Few enough that a layer's input is still in the cache when it is pooled.
_BATCH_PIXELS = 200_000
_HALF_RANGE = 6e4
_USE_ANOTHER_DISK = "Set TMPDIR to a folder on a larger disk."


class Pooling(nn.Module):
    """From images to (images, channels of all layers, 2 + knots).

    The last axis has the means of the input, of its ReLU, and of its hinge at each
    knot, all in units of the channel's spread.
    """

    centres: Tensor
    spreads: Tensor
    grid: Tensor

    def __init__(self, recipe: Recipe, weights: dict[str, Tensor] | None) -> None:
        super().__init__()
        network, layers = network_with_sites(recipe, 0, weights)
        if recipe.read_layers == "last":
            layers = layers[-1:]
        self.network = network.eval().to(memory_format=torch.channels_last)
        self.sites = [site_of(layer) for layer in layers]
        self.widths = [site.channels for site in self.sites]
        self.size, self.flip = recipe.size, recipe.flip
        self.register_buffer("centres", torch.zeros(sum(self.widths)))
        self.register_buffer("spreads", torch.ones(sum(self.widths)))
        self.register_buffer("grid", GRID.clone())

    @torch.no_grad()
    def lay_grid(self) -> "Pooling":
        """Takes each channel's centre and spread from synthetic textures."""

        def spread_and_centre(_site: int, x: Tensor) -> Tensor:
            return torch.stack(torch.std_mean(x.flatten(0, -2), 0))

        probe = _probe(self.size).to(self.centres.device)
        spreads, self.centres = torch.cat(self.at_sites(probe, spread_and_centre), 1)
        # Some channels are dead.
        self.spreads = spreads.clamp(min=1e-3 * spreads.median().item() + 1e-12)
        return self

    def forward(self, images: Tensor) -> Tensor:
        knots = self.knots().split(self.widths, 1)

        views = self.views(images)
        # As one batch, so that an exported graph holds the network once.
        batch = torch.cat(views)

        def pool(site: int, x: Tensor) -> Tensor:
            by_image = x.reshape(batch.shape[0], -1, self.widths[site])
            return hinge_means(by_image, knots[site])

        pooled = torch.cat(self.at_sites(batch, pool), 2).unflatten(0, (len(views), -1))
        return (pooled.mean(0) / self.spreads).transpose(1, 2)

    def knots(self) -> Tensor:
        """(1 + knots, channels). The first is ReLU's."""
        placed = self.centres + self.spreads * self.grid[:, None]
        return torch.cat([torch.zeros_like(placed[:1]), placed])

    def views(self, images: Tensor) -> list[Tensor]:
        """A texture has no upright, and only the diagonal mirror swaps its axes."""
        return [images, images.transpose(2, 3)] if self.flip else [images]

    def at_sites(
        self, images: Tensor, measure: Callable[[int, Tensor], Tensor]
    ) -> list[Tensor]:
        """`measure` gets a site's number, and its input with the channels last."""
        found = {}

        def record(index: int, _module: nn.Module, inputs: tuple[Tensor]) -> None:
            found[index] = measure(index, inputs[0].movedim(self.sites[index].axis, -1))

        with ExitStack() as hooks:
            for index, site in enumerate(self.sites):
                module = self.network.get_submodule(site.name)
                hook = module.register_forward_pre_hook(partial(record, index))
                hooks.enter_context(hook)
            self.network(network_input(images, PLAIN, self.size, images.device))
        return [found[index] for index in range(len(self.sites))]


class Pooled:
    """The pooled rows of many images. They outweigh the images, so a file has them."""

    @torch.no_grad()
    def __init__(
        self, pooling: Pooling, sets: list[Tensor], on_share: Callable[[float], None]
    ) -> None:
        count, self.widths = sum(map(len, sets)), pooling.widths
        self._shape = (count, sum(self.widths), _POOLED_VALUES)
        check_temporary_disk(count, sum(self.widths))
        self._file = _nameless_file()
        done = 0
        for images in sets:
            for batch in images.split(1 + _BATCH_PIXELS // pooling.size**2):
                self._append(pooling(batch.to(pooling.centres.device)))
                done += len(batch)
                on_share(done / count)

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        stored = np.memmap(self._file, np.float16, "r", shape=self._shape)
        return torch.from_numpy(stored[rows]).float()

    def _append(self, rows: Tensor) -> None:
        halved = rows.clamp(-_HALF_RANGE, _HALF_RANGE).half()
        try:
            self._file.write(halved.cpu().numpy().tobytes())
            self._file.flush()
        except OSError as error:
            raise OSError(
                "The read-outs cannot write their temporary file in "
                f"{tempfile.gettempdir()}: {error.strerror}. {_USE_ANOTHER_DISK}"
            ) from error


def check_temporary_disk(images: int, channels: int) -> None:
    needed = np.dtype(np.float16).itemsize * images * channels * _POOLED_VALUES
    folder = tempfile.gettempdir()
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The read-outs need {needed / 2**30:.1f} GiB in {folder}, which has "
            f"{free / 2**30:.1f} GiB free. {_USE_ANOTHER_DISK}"
        )


def _nameless_file() -> IO[bytes]:
    """It goes with its last reference, and even if the process is killed."""
    return tempfile.TemporaryFile()


def _probe(size: int) -> Tensor:
    """Coloured noise at five scales, of all brightnesses and contrasts."""
    count, generator = _PROBE_IMAGES, torch.Generator().manual_seed(0)

    def noise(side: int) -> Tensor:
        grey = torch.randn(count, 1, side, side, generator=generator)
        colour = torch.randn(count, 3, side, side, generator=generator)
        return F.interpolate(grey + 0.4 * colour, size, mode="bilinear")

    scales = [noise(max(1, size * side // 112)) for side in (4, 8, 16, 32, 64)]
    brightness = noise(1)
    contrast = 0.1 + 0.6 * torch.rand(count, 1, 1, 1, generator=generator)
    return (brightness + torch.stack(scales).sum(0) * contrast).sigmoid()
