"""The device, its precision, and leaving it as it was found."""

import gc
import re
import shutil
import traceback
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from melu_lib.activations import activation_path
from melu_lib.activations.precision import has_native_bf16

_OLDER_BUILD = (
    "install torch's build for CUDA 12.6 (cu126), for which pytorch.org gives the "
    "command"
)


def survey_gpus() -> tuple[list[int], list[str]]:
    """The GPUs that torch can use, and what is wrong with the others."""
    count = torch.cuda.device_count()
    if not count and shutil.which("nvidia-smi") and not torch.backends.cuda.is_built():
        return [], [
            "This torch was built without CUDA. To use a GPU, install a CUDA build "
            "from pytorch.org."
        ]
    # Cards are counted without starting CUDA.
    if count and not torch.cuda.is_available():
        return [], [
            f"CUDA {torch.version.cuda}, which this torch was built for, does not "
            "start. The NVIDIA driver is probably too old: update it, or "
            f"{_OLDER_BUILD}."
        ]
    faults = [_missing_code(index) for index in range(count)]
    usable = [index for index, fault in enumerate(faults) if not fault]
    return usable, [fault for fault in faults if fault]


def _missing_code(index: int) -> str | None:
    """Machine code (sm) runs on later cards of its generation, PTX on any later one."""
    major, minor = torch.cuda.get_device_capability(index)
    card = 10 * major + minor
    targets = re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))
    built = [(kind, int(n)) for kind, n in targets]
    if not built or any(
        n <= card and (kind == "compute" or n // 10 == major) for kind, n in built
    ):
        return None
    advice = (
        _OLDER_BUILD
        if card < max(n for _, n in built)
        else "install a build for a newer CUDA"
    )
    name = torch.cuda.get_device_name(index)
    fault = f"This torch has no code for GPU {index}, {name} (sm_{card})."
    return f"{fault} To use it, {advice}."


def pick_device(name: str | None = None) -> torch.device:
    """`auto` warns of a GPU that it cannot use. Asking for that GPU is an error."""
    name = "auto" if name is None else str(name)
    if not re.fullmatch(r"auto|mps|(cpu|cuda)(:\d+)?", name):
        raise ValueError(
            f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps."
        )
    if name == "mps" and not torch.backends.mps.is_available():
        raise ValueError(
            "There is no device 'mps': it needs a Mac with a supported GPU."
        )
    if name.startswith(("cpu", "mps")):
        return torch.device(name)
    usable, faults = survey_gpus()
    index = name.partition(":")[2]
    if name != "auto" and not (int(index) in usable if index else usable):
        cause = " ".join(faults) or f"torch sees {len(usable)} GPUs."
        raise ValueError(f"There is no device {name!r} to use: {cause}")
    if index:
        return torch.device(name)
    for fault in faults:
        text = fault if usable else f"{fault} The CPU is used instead."
        warnings.warn(text, stacklevel=1)
    if not usable:
        return torch.device("cpu")
    return torch.device(f"cuda:{usable[0]}" if faults else "cuda")


def describe_hardware(device: torch.device, precision: str | None) -> str:
    """What a run says at its start. It has no precision if it trains no network."""
    details = {"cpu": f"threads: {torch.get_num_threads()}", "mps": "untested"}
    detail = details.get(device.type) or torch.cuda.get_device_name(device)
    where = f"Training on {device} ({detail})"
    if precision is None:
        return f"{where}."
    precision, path = precision_on(device, precision), activation_path(device)
    return f"{where} in {precision}, on the activation path {path}."


def precision_on(device: torch.device, precision: str) -> str:
    """`auto` is bf16 only where that is native."""
    is_native = has_native_bf16(device)
    if precision == "bf16" or (precision == "auto" and is_native):
        return "bf16"
    # TF32 came with the same generation of cards.
    has_tf32 = device.type == "cuda" and is_native
    return "tf32" if has_tf32 and _tf32_is_asked_for() else "fp32"


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    is_bf16 = precision_on(device, precision) == "bf16"
    return torch.autocast(device.type, torch.bfloat16) if is_bf16 else nullcontext()


def _tf32_is_asked_for() -> bool:
    """Convolutions use TF32 by default, so only matrix products show a user's wish."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """cuDNN repeats itself, and rounds fp32 to TF32 only if the user asked for it."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        # One by one, since cudnn.flags resets the user's other settings.
        def change(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        change(cudnn, "deterministic", True)
        change(cudnn, "benchmark", False)
        # The second follows the first only in newer releases of torch.
        for owner in (cudnn, cudnn.conv):
            if cudnn.conv.fp32_precision == "tf32" and not _tf32_is_asked_for():
                change(owner, "fp32_precision", "ieee")
        yield


def threads_of_each(workers: int) -> int:
    return max(1, torch.get_num_threads() // workers)


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def move_if_room(images: Tensor, device: torch.device) -> Tensor:
    """A set too large for the GPU crosses to it a batch at a time."""
    if device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] / 3:
        return images.to(device)
    return images


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable inside; the caller's random state is untouched outside."""
    gpus = [device] if device.type in ("cuda", "mps") else []
    with (
        torch.random.fork_rng(gpus, device_type=device.type if gpus else "cpu"),
        exact_convolutions(),
    ):
        # torch.manual_seed would reseed every other GPU too.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.get_device_module(gpu).set_rng_state(
                torch.Generator(gpu).manual_seed(seed).get_state(), gpu
            )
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
