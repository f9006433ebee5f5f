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
from torch.torch_version import TorchVersion

from .elementary import SPELT_OUT
from .steps import Program, Step, schedule

DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_TILE = 512  # elements; backward holds a tile of sums in registers for each parameter
_PROGRAMS = 2048  # enough to fill a large card, and few enough for their sums

# Triton's own loses a digit for each tenfold growth of x.
_NOT_TRITONS = {"exp": SPELT_OUT["exp"]}

_BITS = "{}.to(tl.int32, bitcast=True)"
_OPERATIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "tl.div_rn({}, {})",  # The operator is an approximation.
    "fma": "tl.fma({}, {}, {})",
    "neg": "{} * -1.0",  # The operator subtracts from 0, and so never gives -0.
    "abs": "tl.abs({})",
    "copysign": f"tl.abs({{}}) * tl.where({_BITS} < 0, -1.0, 1.0)",
    "floor": "tl.floor({})",
    "sqrt": "tl.sqrt_rn({})",
    **{name: f"tl.{name}({{}})" for name in ("log", "erf", "sin", "cos")},
    "power_of_two": f"({_BITS} << 23).to(tl.float32, bitcast=True)",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "{} == 0",
    "where": "tl.where({}, {}, {})",
}

_TEMPLATE = """\
def kernel(x_ptr, g_ptr, out_ptr, table_ptr, sums_ptr, {numbers}
           pixels, channels, inner, run,
           CHANNELS_LAST: tl.constexpr, INDEX: tl.constexpr,
           PIXELS: tl.constexpr, CHANNELS: tl.constexpr):
    blocks = tl.cdiv(channels, CHANNELS)
    chunk = (tl.program_id(0) // blocks).to(INDEX)
    first = (tl.program_id(0) % blocks).to(INDEX) * CHANNELS
    channel = (first + tl.arange(0, CHANNELS))[None, :]
    exists = channel < channels
    {before}
    for start in range(0, run, PIXELS):
        pixel = (chunk * run + start + tl.arange(0, PIXELS))[:, None]
        if CHANNELS_LAST:
            index = pixel * channels + channel
        else:
            index = (pixel // inner * channels + channel) * inner + pixel % inner
        mask = (pixel < pixels) & exists
        {each}
        tl.store(out_ptr + index, {out}, mask)
    {after}
"""


def launch(
    program: Program,
    numbers: tuple[float, ...],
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
        kernel(program, g is not None)[(chunks * blocks,)](
            *tensors,
            *(*map(float, numbers), pixels, channels, inner, run),
            CHANNELS_LAST=inner == 1,
            INDEX=tl.int32 if x.numel() < 2**30 else tl.int64,
            PIXELS=tile_pixels,
            CHANNELS=tile_channels,
            **compiler_options(program),
        )
    return None if g is None else sums.sum(0)


@cache
def compiler_options(program: Program) -> dict[str, bool]:
    options = {"enable_fp_fusion": not program.exact}
    if TorchVersion(triton.__version__) >= "3.6":
        # Or floor and log take a subnormal number for 0, which torch does not.
        options["enable_reflect_ftz"] = False
    return options


@cache
def kernel(program: Program, backward: bool) -> Any:
    source = _source(program, backward)
    # Triton reads the source through `inspect`, which finds it in the line cache.
    name = f"<melu_lib kernel {id(program)} {backward}>"
    linecache.cache[name] = (0, None, source.splitlines(keepends=True), name)
    namespace: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source, name, "exec"), namespace)
    return triton.jit(namespace["kernel"])


def _source(program: Program, backward: bool) -> str:
    steps = schedule(program, backward, _NOT_TRITONS)
    out, *gradients = map(_operand, steps.results)
    numbers = [f"n{j}" for j in range(program.numbers)]
    before = [f"{n} = tl.full((1, 1), {n}, tl.float32)" for n in numbers]
    for j in range(program.parameters):
        before += [f"p{j} = tl.load(table_ptr + {j} * channels + channel, exists, 0.0)"]
    before += map(_line, steps.before)
    before += [f"{s} = tl.zeros((PIXELS, CHANNELS), tl.float32)" for s in steps.sums]

    each = [
        f"{name} = tl.load({name}_ptr + index, mask, 0.0).to(tl.float32)"
        for name in (["x", "g"] if backward else ["x"])
    ]
    each += map(_line, steps.each)

    after = [f"{s} = tl.sum({s}, 0)[None, :]" for s in steps.sums]
    after += map(_line, steps.after)
    for j, gradient in enumerate(gradients):
        cell = f"sums_ptr + (chunk * {len(gradients)} + {j}) * channels + channel"
        after += [f"tl.store({cell}, {gradient}, exists)"]
    return _TEMPLATE.format(
        numbers="".join(f"{n}, " for n in numbers),
        before="\n    ".join(before),
        each="\n        ".join(each),
        out=out,
        after="\n    ".join(after),
    )


def _line(step: Step) -> str:
    operands = [_operand(each) for each in step.operands]
    if step.operation == "sum":
        return f"{step.result} += tl.where(mask, {operands[0]}, 0.0)"
    return f"{step.result} = {_OPERATIONS[step.operation].format(*operands)}"


def _operand(operand: str | float) -> str:
    if isinstance(operand, str):
        return operand
    return f'tl.full((1, 1), float("{operand}"), tl.float32)'
