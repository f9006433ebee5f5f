"""`melu export`: a fitted model as one ONNX file, checked against `melu predict`."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from melu_lib.datasets.decode import WINDOWED, decode
from melu_lib.datasets.listing import Listing
from melu_lib.models.loading import Model, load_model
from melu_lib.support.outputs import settle_file, writing
from melu_lib.training.scoring import in_batches

_TOLERANCE = 0.005  # The two sides round an image to half precision at different steps.
_MOST_BYTES = 2 * 10**9  # Protocol buffers end at 2 GiB.


def export(
    model: str | Path,
    out: str | Path,
    plugin: str | None = None,
    depth: str | None = None,
) -> None:
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise RuntimeError(
            "Exporting needs ONNX's packages: pip install onnx onnxruntime onnxscript"
        )
    path = settle_file(out, suffix=".onnx")
    files = Path(model).expanduser().glob("*.safetensors")
    if (size := sum(file.stat().st_size for file in files)) > _MOST_BYTES:
        raise ValueError(
            f"The model has {size / 1e9:.1f} GB, and an ONNX file holds 2. "
            "Fit a smaller --ensemble."
        )
    module = load_model(model, plugin=plugin, depth=depth)
    if (count := len(module.members.members)) > 1:
        print(f"Exporting {count} members. A large ensemble takes minutes.", flush=True)
    with writing(path) as scratch:
        scratch.write_bytes(_as_onnx(module))
        gap = _largest_gap(module, scratch)
        if not gap <= _TOLERANCE:  # NaN too
            raise RuntimeError(
                f"The export differs from melu predict by {gap:.2g}, "
                "so it was not kept."
            )
    print(
        f"Model: {path}. Under onnxruntime it gave melu predict's probabilities "
        f"to within {gap:.1e}."
    )


def _as_onnx(module: Model) -> bytes:
    for talker in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talker).setLevel(logging.ERROR)
    channels, side = max(2, 0, *module.reading.channels) + 1, module.reading.crop + 20
    example = torch.zeros(5, channels, side, side + 1)
    free = {axis: torch.export.Dim(name) for axis, name in enumerate("NCHW")}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["pixels"],
            output_names=["probabilities"],
            dynamic_shapes=(free,),
            optimize=False,  # It takes longer than all the rest, and runtimes do it.
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # It has stack traces, with this machine's paths.
    about = program.model.metadata_props
    about["classes"] = json.dumps(module.classes)
    about["pixels"] = f"{module.depth}, {module.black:g} to {module.white:g}"
    return program.model_proto.SerializeToString()


def _largest_gap(module: Model, path: Path) -> float:
    """Between the file and `melu predict`, on small grey and large colour images."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors, not remarks on what it could not optimise
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    members, size = module.members, module.size
    generator, gaps = torch.Generator().manual_seed(0), []
    small = (1, 1, size - 3, size)
    large = (3, 3, 2 * size + 1, size + module.reading.crop + 9)
    for shape in (small, large):
        pixels = _blotches(module, shape, generator)
        arrays, blank = list(np.moveaxis(pixels, 1, -1)), [""] * len(pixels)
        listing = Listing(Path(), blank, blank, arrays=arrays)
        if "DICOM" in module.depth:
            listing.depth = module.depth.removeprefix(WINDOWED)
        images = decode(listing, size, module.reading, members.record.scaling).images
        expected = in_batches(members, images, members.recipe).mean(1).numpy()
        (found,) = session.run(None, {"pixels": pixels.astype(np.float32)})
        gaps.append(np.abs(found - expected).max())
    return float(np.max(gaps))


def _blotches(
    module: Model, shape: tuple[int, int, int, int], generator: torch.Generator
) -> np.ndarray:
    """Random images of the model's depth, with any further channels that it picks."""
    count, channels, height, width = shape
    if module.reading.channels:
        channels = max(module.reading.channels) + 1
    coarse = torch.rand(count, channels, 5, 5, generator=generator)
    shares = F.interpolate(coarse, (height, width)).numpy()
    pixels = module.black + shares * (module.white - module.black)
    if not module.depth.endswith("-bit"):
        return pixels
    bits = module.depth.removesuffix("-bit")
    return pixels.astype(f"int{bits}" if module.black < 0 else f"uint{bits}")
