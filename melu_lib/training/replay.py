"""A training step as a CUDA graph: its launches are recorded once, and replayed.

On small batches a GPU finishes each kernel before Python has launched the next.
"""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

# These compile the kernels and make the optimiser's state, which a recording cannot.
STEPS_BEFORE_RECORDING = 2


class Replayed:
    """`step`, whose Python stops running after the first few calls.

    All that changes from call to call must be in a tensor on `device`.
    """

    def __init__(self, step: Callable[..., Tensor], device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= STEPS_BEFORE_RECORDING:
                return self._rehearse(inputs)
            if self._calls == STEPS_BEFORE_RECORDING + 1:
                self._record(inputs)
            for recorded, new in zip(self._inputs, inputs, strict=True):
                recorded.copy_(new)
            self._graph.replay()
            return self._result.clone()

    def _rehearse(self, inputs: tuple[Tensor, ...]) -> Tensor:
        stream = _stream_for_recording(torch.cuda.current_device())
        torch.cuda.synchronize()
        with torch.cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            result = self._step(*inputs)
        torch.cuda.synchronize()
        return result

    def _record(self, inputs: tuple[Tensor, ...]) -> None:
        self._inputs = [each.clone() for each in inputs]
        stream = _stream_for_recording(torch.cuda.current_device())
        # Or any other thread of a notebook that used the card would end the recording.
        mode = "thread_local"
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode=mode):
            self._result = self._step(*self._inputs)


@cache
def _stream_for_recording(card: int) -> torch.cuda.Stream:
    """One for all trainings, since cuBLAS keeps memory for each stream it meets."""
    return torch.cuda.Stream(card)
