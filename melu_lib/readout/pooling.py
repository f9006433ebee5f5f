"""One pass through a frozen network that serves every read-out and every fold.

Any piecewise linear function is a sum of hinges, max(x - knot, 0). So the pass stores each hinge's mean over
an image, on a grid of knots that no real image has a say in, and hats are put together from those later.
"""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.activations.kernels.fused import hinge_means
from melu_lib.training.layers import network_with_sites, site_of
from melu_lib.training.recipe import Recipe
from melu_lib.training.views import PLAIN, network_input

GRID = torch.linspace(-3, 3, 15)  # in spreads about a channel's centre
_PROBE_IMAGES = 24
_BATCH_PIXELS = (
    400_000  # few enough that a layer's input is still in the cache when it is pooled
)


class Pooling(nn.Module):
    """From images to (images, channels of all layers, 2 + knots), in units of each channel's spread.

    The last axis has the means of the input, of its ReLU, and of its hinge at each knot.
    """

    centres: Tensor
    spreads: Tensor
    grid: Tensor

    def __init__(self, recipe: Recipe, weights: dict[str, Tensor] | None) -> None:
        super().__init__()
        network, layers = network_with_sites(recipe, 0, weights)
        self.network = network.eval().to(memory_format=torch.channels_last)
        self.sites = [
            site_of(layer)
            for layer in (layers if recipe.read_layers == "all" else layers[-1:])
        ]
        self.widths, self.size, self.flip = (
            [site.channels for site in self.sites],
            recipe.size,
            recipe.flip,
        )
        self.register_buffer("centres", torch.zeros(sum(self.widths)))
        self.register_buffer("spreads", torch.ones(sum(self.widths)))
        self.register_buffer("grid", GRID.clone())

    @torch.no_grad()
    def lay_grid(self) -> "Pooling":
        """Takes each channel's mean and standard deviation on synthetic textures as its centre and spread."""
        probe = _probe(self.size).to(self.centres.device)
        found = self._at_sites(
            probe, lambda _, x: torch.stack(torch.std_mean(x, (0, 1)))
        )
        spreads, self.centres = torch.cat(found, 1).unbind()
        self.spreads = spreads.clamp(
            min=1e-3 * spreads.median().item() + 1e-12
        )  # Some channels are dead.
        return self

    def forward(self, images: Tensor) -> Tensor:
        knots = torch.cat(
            [0 * self.centres[None], self.centres + self.spreads * self.grid[:, None]]
        )
        by_site = knots.split(self.widths, 1)
        # A texture has no upright. Mirroring in the diagonal swaps across and down, as no other mirror does.
        views = [images, images.transpose(2, 3)] if self.flip else [images]
        pooled = [
            torch.cat(self._at_sites(view, lambda i, x: hinge_means(x, by_site[i])), 2)
            for view in views
        ]
        return (torch.stack(pooled).mean(0) / self.spreads).transpose(1, 2)

    def _at_sites(
        self, images: Tensor, measure: Callable[[int, Tensor], Tensor]
    ) -> list[Tensor]:
        """`measure` gets a site's number and its input as (images, positions, channels)."""
        found = {}

        def record(index: int, _module: nn.Module, inputs: tuple[Tensor]) -> None:
            site = self.sites[index]
            found[index] = measure(
                index,
                inputs[0]
                .movedim(site.axis, -1)
                .reshape(images.shape[0], -1, site.channels),
            )

        with ExitStack() as hooks:
            for index, site in enumerate(self.sites):
                module = self.network.get_submodule(site.name)
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(record, index))
                )
            self.network(network_input(images, PLAIN, self.size, images.device))
        return [found[index] for index in range(len(self.sites))]


class Pooled:
    """The pooled rows of many images. They outweigh the images, so they lie in a temporary file."""

    @torch.no_grad()
    def __init__(
        self, pooling: Pooling, sets: list[Tensor], on_share: Callable[[float], None]
    ) -> None:
        self.widths, self._shape = (
            pooling.widths,
            (sum(map(len, sets)), sum(pooling.widths), 2 + len(GRID)),
        )
        if (needed := 2 * np.prod(self._shape)) > shutil.disk_usage(
            folder := tempfile.gettempdir()
        ).free:
            raise OSError(
                f"The read-outs need {needed / 2**30:.1f} GiB in {folder}. Set TMPDIR to a larger disk."
            )
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it goes when this object does
        for batch in (
            part
            for images in sets
            for part in images.split(1 + _BATCH_PIXELS // pooling.size**2)
        ):
            rows = (
                pooling(batch.to(pooling.centres.device)).clamp(-6e4, 6e4).half()
            )  # half's range
            self._file.write(rows.cpu().numpy().tobytes())
            on_share(self._file.tell() / needed)
        self._file.flush()

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(
            np.memmap(self._file, np.float16, "r", shape=self._shape)[rows]
        ).float()


def _probe(size: int) -> Tensor:
    """Coloured noise at five scales, of all brightnesses and contrasts."""
    count, generator = _PROBE_IMAGES, torch.Generator().manual_seed(0)

    def noise(side: int) -> Tensor:
        grey, colour = (
            torch.randn(count, channels, side, side, generator=generator)
            for channels in (1, 3)
        )
        return F.interpolate(grey + 0.4 * colour, size, mode="bilinear")

    texture = torch.stack(
        [noise(max(1, size * side // 112)) for side in (4, 8, 16, 32, 64)]
    ).sum(0)
    return (
        noise(1)
        + texture * (0.1 + 0.6 * torch.rand(count, 1, 1, 1, generator=generator))
    ).sigmoid()
