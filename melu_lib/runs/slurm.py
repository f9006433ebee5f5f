"""Runs hands as a job array on a Slurm cluster, through submitit."""

import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from melu_lib.runs.dealing import Hand
from melu_lib.runs.workers import execute, watch

_DEFAULTS = {"time": 720, "cpus_per_task": 2, "job_name": "melu"}
# submitit would take a string in place of one of these lists a letter at a time.
_LISTS = {
    "setup": str.splitlines,
    "teardown": str.splitlines,
    "srun_args": shlex.split,
}


def run_on_slurm(
    hands: Sequence[Hand], workers: int | None, options: Mapping[str, Any], logs: Path
) -> list[str | None]:
    """The cause of each hand's failure, or None."""
    try:
        import submitit
    except ImportError:
        raise RuntimeError(
            '--slurm needs submitit: pip install ".[slurm]" in the checkout.'
        ) from None
    options = {**_DEFAULTS, "array_parallelism": workers or len(hands), **options}
    for key, split in _LISTS.items():
        if isinstance(options.get(key), str):
            options[key] = split(options[key])  # type: ignore[operator]
    executor = submitit.SlurmExecutor(logs)
    executor.update_parameters(**options)
    submitted = executor.map_array(execute, hands)
    array = submitted[0].job_id.partition("_")[0]
    try:
        watch(hands, lambda: _have_ended(submitted, array))
    except BaseException:
        subprocess.run(["scancel", array])
        raise
    return [_cause(each) for each in submitted]


def _have_ended(submitted: Sequence[Any], array: str) -> bool:
    for _ in range(10):
        if all(each.paths.result_pickle.exists() for each in submitted):
            return True
        time.sleep(1)
    # submitit would ask sacct, which a cluster without accounting does not answer.
    listed = subprocess.run(
        ["squeue", "--noheader", "--jobs", array], capture_output=True, text=True
    )
    answered = listed.returncode == 0 or "Invalid job id" in listed.stderr
    return answered and not listed.stdout.strip()


def _cause(submitted: Any) -> str | None:
    from submitit.core.utils import FailedJobError

    if not submitted.paths.result_pickle.exists():
        return f"Slurm ended it; see {submitted.paths.stderr}"
    try:
        return submitted.result()
    except FailedJobError:
        return f"it failed on its node; see {submitted.paths.stderr}"
