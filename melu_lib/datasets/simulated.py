"""Simulated fluorescence images of single cells. None is measured."""

from pathlib import Path

import numpy as np

from melu_lib.datasets.listing import Listing
from melu_lib.datasets.notes import Note

SIMULATED, SIMULATED_CELLS = "simulated", "simulated_cells"  # the demo's, the suite's
_PATTERNS = ("filaments", "golgi", "membrane", "nucleoli", "nucleus", "vesicles")
_CELLS_IN_CLASS = 60
_SIDE = 48


def list_simulated() -> Listing:
    random = np.random.RandomState(0)  # the one whose stream NumPy keeps fixed
    labels = [pattern for pattern in _PATTERNS for _ in range(_CELLS_IN_CLASS)]
    paths = [f"{label}/{index}" for index, label in enumerate(labels)]
    notes = [Note.of("simulated")]
    return Listing(
        Path(),
        paths,
        labels,
        notes=notes,
        arrays=[_cell(label, _SIDE, random) for label in labels],
    )


def simulate_cells(count: int, side: int) -> tuple[np.ndarray, list[str]]:
    """Always the same images and labels, with the classes taking turns."""
    random = np.random.RandomState(1)
    labels = [_PATTERNS[number % len(_PATTERNS)] for number in range(count)]
    return np.stack([_cell(label, side, random) for label in labels]), labels


def _cell(pattern: str, side: int, random: np.random.RandomState) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    grid = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    down, across = grid + random.normal(0, 0.06, (2, 1, 1))
    turned = (across + 1j * down) * np.exp(2j * np.pi * random.rand())
    length, breadth = random.uniform(0.7, 0.95), random.uniform(0.55, 0.8)
    position = turned.real / length + 1j * turned.imag / breadth
    cytoplasm = abs(position) < 1
    # A second pattern bleeds through, as with a real antibody. So members disagree.
    strength, other = random.uniform(0, 0.8), str(random.choice(_PATTERNS))
    bleed = strength * _stain(other, position, random)
    stained = (_stain(pattern, position, random) + bleed + 0.15) * cytoplasm
    light = gaussian_filter(stained, random.uniform(0.6, 1.3))
    photons = random.uniform(15, 60)
    counts = random.poisson(photons * (light + 0.05)) / photons
    return (counts * random.uniform(110, 200)).clip(0, 255).astype(np.uint8)[:, :, None]


def _stain(
    pattern: str, position: np.ndarray, random: np.random.RandomState
) -> np.ndarray:
    """`position` is complex. The cell ends at radius 1, and its nucleus at 0.4."""
    radius = abs(position)

    def spots(
        count: int, radii: tuple[float, float], turn: float, width: float
    ) -> np.ndarray:
        centres = random.uniform(*radii, count) * np.exp(
            2j * np.pi * (random.rand() + turn * random.rand(count))
        )
        return np.exp(-((abs(position[..., None] - centres) / width) ** 2)).max(-1)

    if pattern == "filaments":
        directions = np.exp(1j * random.normal(0, 0.7, 6))
        offsets = (position[..., None] * directions).imag - random.uniform(-0.8, 0.8, 6)
        return 0.6 * np.exp(-((offsets / 0.05) ** 2)).max(-1)
    if pattern == "golgi":
        return spots(7, (0.4, 0.6), 0.25, 0.11)
    if pattern == "membrane":
        return 0.6 * np.exp(-(((radius - 0.95) / 0.1) ** 2))
    if pattern == "nucleoli":
        return spots(3, (0.05, 0.3), 1, 0.12) + 0.2 * (radius < 0.4)
    if pattern == "nucleus":
        return 0.6 * (radius < 0.4)
    return spots(10, (0.4, 0.95), 1, 0.09)
