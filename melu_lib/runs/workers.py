"""Spreads jobs over local workers and GPUs, or over Slurm."""

import os
import queue
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch

from melu_lib.runs.execution import Executor
from melu_lib.runs.jobs import Job
from melu_lib.runs.progress import Progress

_SLURM_DEFAULTS = {"time": 720, "cpus_per_task": 2, "job_name": "melu"}


def execute(
    job: Job, executor: Executor | None = None, slot: Mapping[str, str] | None = None
) -> str | None:
    environment = {**job.environment, **(slot or {})}
    return (executor or Executor()).execute(
        "train.ipynb", job.notebook, job.parameters, environment
    )


def run_locally(
    jobs: Sequence[Job], workers: int, gpus: Sequence[int]
) -> list[str | None]:
    """The cause of each job's failure, or None."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[index] if visible else str(index) for index in gpus]
    slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for slot in range(workers):
        # The same share however few jobs are left: another number of threads rounds differently.
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // workers))}
        slots.put(
            threads
            | ({"CUDA_VISIBLE_DEVICES": names[slot % len(names)]} if names else {})
        )
    executor = Executor()

    def work(job: Job) -> str | None:
        slot = slots.get()
        try:
            return execute(job, executor, slot)
        finally:
            slots.put(slot)

    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(work, job) for job in jobs]
            _watch(jobs, lambda: not wait(futures, timeout=1).not_done)
        finally:
            executor.stop()
    return [future.result() for future in futures]


def run_on_slurm(
    jobs: Sequence[Job], workers: int | None, options: Mapping[str, Any], logs: Path
) -> list[str | None]:
    try:
        import submitit
    except ImportError:
        raise RuntimeError(
            '--slurm needs submitit: pip install ".[slurm]" in the checkout.'
        ) from None
    executor = submitit.SlurmExecutor(logs)
    options = {**_SLURM_DEFAULTS, "array_parallelism": workers or len(jobs), **options}
    # submitit would take a string in place of one of these lists a letter at a time.
    for key, split in (
        ("setup", str.splitlines),
        ("teardown", str.splitlines),
        ("srun_args", shlex.split),
    ):
        if isinstance(options.get(key), str):
            options[key] = split(options[key])
    executor.update_parameters(**options)
    submitted = executor.map_array(execute, jobs)
    array = submitted[0].job_id.partition("_")[0]

    def finished() -> bool:
        # squeue, because submitit asks sacct, which a cluster without accounting does not answer.
        for _ in range(10):
            if all(job.paths.result_pickle.exists() for job in submitted):
                return True
            time.sleep(1)
        listed = subprocess.run(
            ["squeue", "--noheader", "--jobs", array], capture_output=True, text=True
        )
        return not listed.stdout.strip() and (
            listed.returncode == 0 or "Invalid job id" in listed.stderr
        )

    try:
        _watch(jobs, finished)
    except BaseException:
        subprocess.run(["scancel", array])
        raise
    causes = []
    for job in submitted:
        try:
            causes.append(
                job.result()
                if job.paths.result_pickle.exists()
                else f"Slurm ended it; see {job.paths.stderr}"
            )
        except submitit.core.utils.FailedJobError:
            causes.append(f"it failed on its node; see {job.paths.stderr}")
    return causes


def _watch(jobs: Sequence[Job], finished: Callable[[], bool]) -> None:
    total = sum(job.steps for job in jobs)
    progress = Progress("Training", total)
    said: set[str] = set()
    try:
        done = False
        while not done:
            done = finished()
            for line in (
                line for job in jobs for line in job.read_said() if line not in said
            ):
                said.add(line)
                if sys.stderr.isatty():
                    print(
                        "\r\x1b[K", end="", file=sys.stderr, flush=True
                    )  # Clears the bar.
                print(
                    line,
                    file=sys.stderr if line.startswith("Warning") else sys.stdout,
                    flush=True,
                )
            if not done:
                progress.show(
                    min(
                        0.99 * total,
                        sum(job.steps * job.read_progress() for job in jobs),
                    )
                )
        progress.show(total)
    finally:
        progress.close()
        for job in jobs:
            job.progress_file.unlink(missing_ok=True)
            job.said_file.unlink(missing_ok=True)
