"""Knows a call by the calls that led to it, which no comment or reformatting shifts."""

import dis
import sys
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import NamedTuple

# Their frames come and go with hooks and modes.
_PLUMBING = {
    "torch.nn.modules.module",
    "torch.nn.functional",
    "torch.overrides",
    "torch._dynamo.eval_frame",
    __name__,
    f"{__package__}.calls",
    f"{__package__}.routing",
}
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}


class Step(NamedTuple):
    """A Python function, in the midst of one of its calls."""

    caller: str  # such as "torchvision.models.resnet.BasicBlock.forward"
    version: int  # a checksum of the caller's code
    position: int  # the number of calls that stand before this one in that code

    @property
    def short_name(self) -> str:
        return self.caller.rpartition(".")[2]


Trail = tuple[Step, ...]  # innermost first


def trail_since(start: int) -> tuple[Trail, bool]:
    """The steps below the frame with this id, and whether one called another module."""
    steps, nested = [], False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame) != start:
        code, home = frame.f_code, frame.f_globals.get("__name__")
        nested |= code.co_name == "_call_impl"
        if home not in _PLUMBING:
            version, call_ends = _outline(code)
            position = bisect_right(call_ends, frame.f_lasti)
            steps.append(Step(f"{home}.{code.co_qualname}", version, position))
        frame = frame.f_back
    return tuple(steps), nested


@lru_cache(maxsize=1024)
def _outline(code: CodeType) -> tuple[int, list[int]]:
    """A checksum of the names and calls in some code, and where each call ends."""
    words, call_ends = [], []
    for instruction, following in pairwise(dis.get_instructions(code)):
        if instruction.opname.startswith("CALL"):
            words.append("()")
            call_ends.append(following.offset)
        elif instruction.opcode in _NAMING:
            words.append(str(instruction.argval))
        elif isinstance(instruction.argval, CodeType):  # a lambda or a comprehension
            words.append(str(_outline(instruction.argval)[0]))
    return zlib.crc32(" ".join(words).encode()), call_ends


def edited_caller(trail: Trail, known: Iterable[Trail]) -> str | None:
    """A function on `trail` whose code is not what it was on the known trails."""
    versions = {step.caller: step.version for each in known for step in each}
    for step in trail:
        has_own_name = step.short_name.isidentifier()  # unlike a lambda
        if has_own_name and versions.get(step.caller, step.version) != step.version:
            return step.caller
    return None
