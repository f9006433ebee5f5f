"""`melu export`: a fitted model as one ONNX file, which is checked against `melu predict`."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from melu_lib.datasets.decode import decode
from melu_lib.datasets.listing import Listing
from melu_lib.models.loading import Model, load_model
from melu_lib.support.files import atomic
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
    if (path := Path(out).expanduser()).suffix.lower() != ".onnx" or path.is_dir():
        raise ValueError(f"--out must name a file that ends in .onnx, not {out}.")
    module = load_model(model, plugin=plugin, depth=depth)
    size = sum(
        file.stat().st_size for file in module.members.folder.glob("*.safetensors")
    )
    if size > _MOST_BYTES:
        raise ValueError(
            f"The model has {size / 1e9:.1f} GB, and an ONNX file holds 2. Fit a smaller --ensemble."
        )
    print(
        f"Exporting {len(module.members.members)} members. A large ensemble takes minutes.",
        flush=True,
    )
    channels = max(2, *module.reading.channels, 0) + 1
    free = {axis: torch.export.Dim(name) for axis, name in enumerate("NCHW")}
    for talker in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talker).setLevel(logging.ERROR)
    with atomic(path) as scratch:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            side = module.reading.crop + 20
            program = torch.onnx.export(
                module,
                (torch.zeros(5, channels, side, side + 1),),
                input_names=["pixels"],
                output_names=["probabilities"],
                dynamic_shapes=(free,),
                optimize=False,  # It takes far longer than all the rest, and runtimes do it too.
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # They hold stack traces, with the paths of this machine.
        program.model.metadata_props["classes"] = json.dumps(module.classes)
        program.model.metadata_props["pixels"] = (
            f"{module.depth}, {module.black:g} to {module.white:g}"
        )
        scratch.write_bytes(program.model_proto.SerializeToString())
        if not (gap := _largest_gap(module, scratch)) <= _TOLERANCE:
            raise RuntimeError(
                f"The export differs from melu predict by {gap:.2g}, so it was not kept."
            )
    print(
        f"Model: {path}. Under onnxruntime it gave melu predict's probabilities to within {gap:.1e}."
    )


def _largest_gap(module: Model, path: Path) -> float:
    """On random pictures, grey and coloured, both smaller and larger than those that the members take."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    kinds = {
        "8-bit": np.int8,
        "16-bit": np.int16,
        "32-bit": np.int32,
        "64-bit": np.int64,
    }
    dtype = np.dtype(kinds.get(module.depth, np.float32))
    dtype = (
        np.dtype(f"u{dtype.itemsize}")
        if dtype.kind == "i" and module.black >= 0
        else dtype
    )
    generator, gaps, size = torch.Generator().manual_seed(0), [], module.size
    for count, channels, *sides in (
        (1, 1, size - 3, size),
        (3, 3, 2 * size + 1, size + module.reading.crop + 9),
    ):
        channels = max(module.reading.channels, default=channels - 1) + 1
        blotches = F.interpolate(
            torch.rand(count, channels, 5, 5, generator=generator), sides
        )
        pixels = (
            module.black + blotches.numpy() * (module.white - module.black)
        ).astype(dtype)
        listing = Listing(
            Path(), [""] * count, [""] * count, arrays=list(np.moveaxis(pixels, 1, -1))
        )
        images = decode(
            listing, size, module.reading, module.members.record.scaling
        ).images
        expected = (
            in_batches(module.members, images, module.members.recipe).mean(1).numpy()
        )
        gaps.append(
            np.abs(
                session.run(None, {"pixels": pixels.astype(np.float32)})[0] - expected
            ).max()
        )
    return float(np.max(gaps))
