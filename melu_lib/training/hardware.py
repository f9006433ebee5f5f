"""The device, its precision, and leaving it as it was found."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def pick_device(name: str | None = None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise ValueError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"There is no device {name!r}: torch sees {torch.cuda.device_count()} GPUs.")
    return torch.device(str(name))


def precision_on(device: torch.device, precision: str) -> str:
    """What `auto` comes to: bf16 only where it is native, since emulating it is slower than fp32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision_on(device, precision) == "bf16")


def move_if_room(images: Tensor, device: torch.device) -> Tensor:
    """A set too large for the GPU stays in main memory and crosses a batch at a time."""
    if device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] / 3:
        return images.to(device)
    return images


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable inside; the caller's random state is untouched outside."""
    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else ()
    with torch.random.fork_rng(gpus), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        torch.manual_seed(seed)
        yield


@contextmanager
def releasing_memory() -> Iterator[None]:
    """A notebook keeps the last traceback, and with it every tensor in its frames."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        gc.collect()
        torch.cuda.empty_cache()
        raise
