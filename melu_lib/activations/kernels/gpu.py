"""Wraps a traced activation in a Triton kernel, and launches it.

The tensor is dense and is seen as pixels by channels. A program covers a block of
channels over a run of pixels, and stores its own sums for the parameters' gradients.
It needs no atomics, so results repeat exactly.
"""

import linecache
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .elementwise import trace

DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_TILE = 512  # elements; backward holds a tile of sums in registers for each parameter
_PROGRAMS = 2048  # enough to fill a large card, and few enough for their sums

_OPERATIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "truediv": "{} / {}",
    "exp": "tl.exp({})",
    "erf": "tl.erf({})",
    "gt": "{} > {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "where": "tl.where({}, {}, {})",
}

# A line with {j} is repeated for each parameter. One marked "backward" is left out of
# the forward kernel.
_TEMPLATE = """\
def kernel(x_ptr, g_ptr, out_ptr, table_ptr, sums_ptr, m, pixels, channels, inner, run,
           CHANNELS_LAST: tl.constexpr, INDEX: tl.constexpr,
           PIXELS: tl.constexpr, CHANNELS: tl.constexpr):
    blocks = tl.cdiv(channels, CHANNELS)
    chunk = (tl.program_id(0) // blocks).to(INDEX)
    channel = (tl.program_id(0) % blocks).to(INDEX) * CHANNELS + tl.arange(0, CHANNELS)
    exists = channel < channels
    m = tl.cast(m, tl.float32)
    p{j} = tl.load(table_ptr + {j} * channels + channel, exists, 0.0)[None, :]
    sum{j} = tl.zeros((PIXELS, CHANNELS), tl.float32)  # backward
    for start in range(0, run, PIXELS):
        pixel = (chunk * run + start + tl.arange(0, PIXELS))[:, None]
        if CHANNELS_LAST:
            index = pixel * channels + channel[None, :]
        else:
            plane = pixel // inner * channels + channel[None, :]
            index = plane * inner + pixel % inner
        mask = (pixel < pixels) & exists[None, :]
        x = tl.load(x_ptr + index, mask, 0.0).to(tl.float32)
        g = tl.load(g_ptr + index, mask, 0.0).to(tl.float32)  # backward
        {steps}
        tl.store(out_ptr + index, {out}, mask)
        sum{j} += {term}  # backward
    cell = sums_ptr + chunk * {parameters} * channels + channel  # backward
    tl.store(cell + {j} * channels, tl.sum(sum{j}, 0), exists)  # backward
"""


def launch(
    family: str,
    max_input: float,
    table: Tensor,
    x: Tensor,
    g: Tensor | None,
    out: Tensor,
    inner: int,
) -> Tensor | None:
    """As `cpu.launch`, without its `rows`."""
    parameters, channels = table.shape
    pixels = x.numel() // channels
    tile_channels = min(triton.next_power_of_2(channels), 64) if inner == 1 else 1
    tile_pixels = _TILE // tile_channels
    blocks = triton.cdiv(channels, tile_channels)
    run = tile_pixels * triton.cdiv(pixels * blocks, tile_pixels * _PROGRAMS)
    chunks = triton.cdiv(pixels, run)
    sums = table if g is None else table.new_empty(chunks, parameters, channels)
    tensors = (x, x if g is None else g, out, table, sums)
    with torch.cuda.device(x.get_device()):
        kernel(family, parameters, g is not None)[(chunks * blocks,)](
            *tensors,
            *(max_input, pixels, channels, inner, run),
            CHANNELS_LAST=inner == 1,
            INDEX=tl.int32 if x.numel() < 2**30 else tl.int64,
            PIXELS=tile_pixels,
            CHANNELS=tile_channels,
        )
    return None if g is None else sums.sum(0)


@cache
def kernel(family: str, parameters: int, backward: bool) -> Any:
    steps, (out, *terms) = trace(family, parameters, backward)
    code = [
        f"{result} = {_OPERATIONS[operation].format(*operands)}"
        for result, operation, operands in steps
    ]
    lines = []
    for line in _TEMPLATE.splitlines(keepends=True):
        if "{steps}" in line:
            lines += [line.format(steps=step) for step in code]
        elif backward or "# backward" not in line:
            for j in range(parameters if "{j}" in line else 1):
                lines.append(
                    line.format(
                        j=j, out=out, term=terms and terms[j], parameters=parameters
                    )
                )

    # Triton reads the source through `inspect`, which finds it in the line cache.
    name = f"<melu_lib {family} {parameters} {'backward' if backward else 'forward'}>"
    linecache.cache[name] = (0, None, lines, name)
    namespace: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile("".join(lines), name, "exec"), namespace)
    return triton.jit(namespace["kernel"])
