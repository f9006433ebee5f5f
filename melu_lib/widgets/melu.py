"""Drawing a MeLU by hand, and taking the drawing into a network."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
from traitlets import TraitError

from melu_lib.activations import MeLU, hats
from melu_lib.analysis.shapes import build_melu, response
from melu_lib.plots.activations import draw_parts, hat_colour
from melu_lib.plots.style import INK, colour, new_figure
from melu_lib.support.files import atomic
from melu_lib.widgets.base import show_only, slider
from melu_lib.widgets.drawn import DrawnExplorer, Scene

_NAMES = ["slope", *(f"c{j}" for j in range(1, 16))]
_SCALES = (0.25, 0.5, 1, 2, 4, 16, 64, 255)
_LIMIT = 40  # enough for the finest hat to span the picture
_EXAMPLE = {"k": 8, "max_input": 1} | dict.fromkeys(_NAMES, 0.0)
_EXAMPLE |= {"slope": 0.25, "c1": 0.5, "c2": -0.9, "c7": -1.0}
_PLUGIN = '''"""A MeLU drawn by hand. Every channel starts as the drawing."""

import torch

from melu_lib import MeLU, register_activation


@register_activation("{name}")
class Drawn(MeLU):
    def __init__(self, channels):
        super().__init__(channels, k={k}, max_input={max_input})
        self.slope.data[:] = {slope}
        self.coefficients.data[:] = torch.tensor({coefficients})[:, None]
'''


class MeLUExplorer(DrawnExplorer):
    """What `melu_explorer` returns: an explorer whose shape can go into a network.

    >>> drawing = melu_explorer()
    >>> drawing.module(channels=64)
    MeLU(64, k=8, max_input=1)
    """

    def module(self, channels: int = 1) -> MeLU:
        """A new layer, each of whose channels starts as the present shape."""
        drawn = _shape(**self._values())
        melu = MeLU(channels, drawn.k, drawn.max_input)
        melu.slope.data[:] = drawn.slope.data
        melu.coefficients.data[:] = drawn.coefficients.data
        return melu

    def describe(self) -> str:
        """Which shape `module` and `save_plugin` would give now, in words.

        >>> melu_explorer().describe()
        'the example shape, which you have not changed yet'
        """
        values = self._values()
        if values == _EXAMPLE:
            return "the example shape, which you have not changed yet"
        numbers = [f"{name} = {values[name]:.2f}" for name in _NAMES[: values["k"]]]
        return f"your drawing, with {', '.join(numbers)}"

    def save_plugin(self, name: str = "drawn", folder: str | Path = ".") -> Path:
        """Write `NAME.py` for `melu run --plugin NAME.py --activations NAME`.

        Returns its path. No file is overwritten: if one holds something else, the name
        becomes `NAME_2`, and so on.
        """
        if not re.fullmatch(r"[a-z0-9_]+", name):
            raise ValueError(
                "An activation's name is lower-case letters, digits and underscores: "
                f"{name!r}"
            )
        for number in itertools.count(1):
            free = name if number == 1 else f"{name}_{number}"
            path, code = Path(folder).expanduser() / f"{free}.py", self._plugin(free)
            if not path.exists() or path.read_bytes() == code:
                break
        path.write_bytes(code)
        return path

    def _plugin(self, name: str) -> bytes:
        values = self._values()
        numbers = [round(values[each], 6) for each in _NAMES[: values["k"]]]
        return _PLUGIN.format(
            name=name,
            k=values["k"],
            max_input=values["max_input"],
            slope=numbers[0],
            coefficients=numbers[1:],
        ).encode()


def melu_explorer(keep: str | Path | None = None) -> MeLUExplorer:
    """Drag the knots of a MeLU or the peaks of its hats, beside its derivative.

    Its controls are `k`, `max_input`, `slope`, and `c1` to `c15`. `keep` names a JSON
    file in which each change is kept, and from which the next call starts.

    >>> drawing = melu_explorer()
    >>> drawing.controls["slope"].value = -1
    >>> drawing.module().slope.item()
    -1.0
    """
    parameters = {
        name: slider(name, _EXAMPLE[name], -_LIMIT, _LIMIT) for name in _NAMES
    }
    controls = {
        "k": widgets.IntSlider(8, min=1, max=len(_NAMES), description="k"),
        "max_input": widgets.SelectionSlider(
            options=_SCALES, value=1, description="maxInput"
        ),
    }
    controls |= parameters
    if keep is not None:
        keep = Path(keep).expanduser().resolve()
        _restore(controls, keep)
    figure, axes = new_figure(1, 2)

    def draw(k: int, max_input: float, **values: float) -> str:
        if keep is not None:
            _keep({"k": k, "max_input": max_input} | values, keep)
        show_only(parameters, _NAMES[:k])
        draw_parts(axes, _shape(k, max_input, **values))
        return (
            f"k = {k} counts the slope and {k - 1} of the hats, "
            f"which lie between 0 and {4 * max_input:g}."
        )

    return MeLUExplorer(figure, controls, draw, Scene("melu.js", _basis()))


def _keep(values: dict[str, float], path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(values), encoding="utf-8")


def _restore(controls: dict[str, widgets.ValueWidget], path: Path) -> None:
    if not path.exists():
        return
    try:
        kept = json.loads(path.read_bytes())
        if set(kept) != set(controls):
            raise ValueError("it has other fields")
        for name, control in controls.items():
            control.value = kept[name]
    except (ValueError, TypeError, TraitError) as error:
        raise ValueError(
            f"{path} is not a drawing, and was left as it is. Name another file."
        ) from error


def _shape(k: int, max_input: float, **values: float) -> MeLU:
    return build_melu([values[name] for name in _NAMES[:k]], max_input)


def _basis() -> dict[str, Any]:
    """All that the browser knows of MeLU, read off the layer wherever it can bend."""
    k, x = len(_NAMES), np.linspace(-2, 5, 29)
    relu = np.maximum(x, 0)
    basis = np.array([response(build_melu(one, 1), x)[:, 0] for one in np.eye(k)])
    basis -= relu.astype(basis.dtype)
    peaks = np.searchsorted(x, [x[0], *hats(k)[0]])
    # No hat reaches a wider one's peak, so this inverse serves a smaller k too.
    pulls = np.linalg.inv(basis[:, peaks])
    tints = [INK, *map(hat_colour, range(1, k))]
    parts = [
        {
            "name": name,
            "basis": basis[j].tolist(),
            "peak": int(peaks[j]),
            "pull": pulls[j].tolist(),
            "tint": tints[j],
        }
        for j, name in enumerate(_NAMES)
    ]
    return {
        "x": x.tolist(),
        "relu": relu.tolist(),
        "parts": parts,
        "scales": _SCALES,
        "limit": _LIMIT,
        "colour": colour("melu"),
    }
