"""Runs the compiled CPU kernels on PyTorch's own threads."""

import ctypes
import struct
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import ceil, gcd
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .cpu_codegen import FIELDS, TILE_ROWS, Variant, compile_kernel, host
from .steps import Program

DTYPES = (torch.float32, torch.bfloat16)

_GRAIN = 1 << 15  # elements that are worth a thread
# A result this large would be out of the cache before anyone reads it.
_STREAMING_BYTES = 1 << 24
_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_kernels: dict[Variant, tuple[Callable[..., None], Any]] = {}
_compiling = threading.Lock()


def launch(
    program: Program,
    numbers: tuple[float, ...],
    table: Tensor,
    x: Tensor,
    g: Tensor | None,
    out: Tensor,
    inner: int,
    rows: int = 0,
) -> Tensor | None:
    """Fills `out` with the value, or, given `g`, with the gradient of `x`.

    Given `g` it returns the table's gradient. With `rows`, and channels last, that is
    left apart for each run of so many rows.
    """
    parameters, channels = table.shape
    elements = x.numel()
    outer = elements // (channels * inner)
    threads = min(torch.get_num_threads(), ceil(elements / _GRAIN))
    apart = rows > 0
    if inner == 1:
        rows = rows or TILE_ROWS * ceil(outer / (2 * threads * TILE_ROWS))
        tasks = chunks = ceil(outer / rows)
    else:
        rows = ceil(_GRAIN / inner)
        chunks = ceil(outer / rows)
        tasks = chunks * channels
    backward = g is not None
    # Each chunk has its own sums, so the result does not depend on which thread takes
    # it. They are NumPy's: PyTorch would wake its threads to clear and to add them.
    sums = np.zeros((chunks, parameters, channels), np.float32) if backward else None
    record = (ctypes.c_uint64 * (len(FIELDS) + len(numbers)))()
    struct.pack_into(
        f"{len(FIELDS)}Q{len(numbers)}d",
        record,
        0,
        *(0, tasks, ceil(tasks / (8 * threads)), rows, outer, channels, inner),
        *(x.data_ptr(), 0 if g is None else g.data_ptr(), out.data_ptr()),
        *(table.data_ptr(), 0 if sums is None else sums.ctypes.data),
        *numbers,
    )
    bfloat16 = x.dtype == torch.bfloat16
    streaming = not bfloat16 and _pays_to_stream(out, channels, inner)
    variant = Variant(program, backward, bfloat16, inner == 1, streaming)
    _run(_kernel(variant), record, threads)
    if sums is None:
        return None
    with np.errstate(all="ignore"):  # Divergence is the training loop's to report.
        return torch.from_numpy(sums if apart else sums.sum(0))


def _pays_to_stream(out: Tensor, channels: int, inner: int) -> bool:
    """Only if whole cache lines, of 16 floats, are written at once.

    Narrower vectors down the columns of a channels-last tensor leave each line half
    written, which doubles the time.
    """
    if out.nbytes < _STREAMING_BYTES:
        return False
    in_a_run = inner if inner > 1 else gcd(channels, host().lanes)
    return in_a_run % 16 == 0 and out.data_ptr() % 64 == 0


def _kernel(variant: Variant) -> Callable[..., None]:
    with _compiling:
        if variant not in _kernels:
            address, owner = compile_kernel(variant, host())
            _kernels[variant] = _Kernel(address), owner
        return _kernels[variant][0]


def _run(kernel: Callable[..., None], record: ctypes.Array, threads: int) -> None:
    if threads == 1:
        kernel(record)
    elif parallel := _openmp_parallel():
        # The whole team, even for a few tasks: OpenMP ends the threads left out.
        parallel(kernel, record, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(kernel, record)
            kernel(record)


@cache
def _openmp_parallel() -> Callable[..., None] | None:
    """PyTorch's OpenMP pool. Its idle threads spin, so a second pool would be slow."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [_Kernel, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel
