"""Refuses work that cannot fit in memory, before the system kills the process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
# For cgroup v2 and v1, by controller: the limit, the use, and memory.stat's prefix.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def check_memory(needed: float, task: str, advice: str = "") -> None:
    """`needed` is in bytes."""
    if needed > (free := free_memory()):
        amounts = (
            f"{needed / 2**30:,.1f} GiB of memory and {free / 2**30:,.1f} GiB is free"
        )
        raise MemoryError(f"{task} needs {amounts}. {advice}".strip())


def free_memory() -> int:
    """The bytes left to this process by the machine, a container and Slurm."""
    return max(
        0,
        min([psutil.virtual_memory().available, *_left_in_cgroups(), *_left_in_job()]),
    )


def _left_in_cgroups() -> Iterator[int]:
    """A limit may be set on any group above the process's own, as Slurm's is."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit, use, prefix = _FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (CGROUPS / controller / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # No such file, or the limit "max".
                left = int((folder / limit).read_text()) - int(
                    (folder / use).read_text()
                )
                stat = dict(
                    row.split()
                    for row in (folder / "memory.stat").read_text().splitlines()
                )
                # Cached files count as used, but give way.
                yield left + sum(
                    int(stat.get(f"{prefix}{age}_file", 0))
                    for age in ("active", "inactive")
                )


def _left_in_job() -> Iterator[int]:
    """Some clusters enforce a job's limit without cgroups."""
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cpus
    if mebibytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu:
        yield (mebibytes << 20) - psutil.Process().memory_info().rss
