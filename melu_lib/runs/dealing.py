"""Deals the folds that an experiment lacks among workers."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from melu_lib.runs.job import Job
from melu_lib.runs.plan import Plan, Task


@dataclass
class Hand:
    """One execution of `train.ipynb`: its job, and what it should leave behind."""

    job: Job
    notebook: Path
    results: list[Path]
    steps: int


def refuse_unreachable_code(plan: Plan) -> None:
    """A worker is a new process. It runs the plugin, and knows nothing of this one."""
    for member in dict.fromkeys(task.member for task in plan.missing()):
        factory = member.own_factory()
        if factory and not (plan.plugin and factory in plan.plugin.factories):
            raise ValueError(
                f"{member.name.stem} is registered in this process only, and "
                "run() trains in others. Train it here with Training(...).run(), or "
                "save its code in a file and pass that as plugin=."
            )


def deal(plan: Plan, workers: int | None, device: str | None) -> list[Hand]:
    """One hand for each worker, since each pays for decoding the images.

    With no number of workers, as on a cluster, each training is a hand of its own.
    """
    lots = _lots(plan.missing())
    workers = workers or len(lots)
    hands: list[list[Task]] = [[] for _ in range(min(workers, len(lots)))]
    for turn, lot in enumerate(lots):
        hands[turn % workers] += lot
    return [_hand(plan, tasks, device) for tasks in hands]


def _lots(tasks: list[Task]) -> list[list[Task]]:
    """Members that share a pass over the images stay together."""
    together = [task for task in tasks if task.member.shares_pass]
    singles = [[task] for task in tasks if not task.member.shares_pass]
    return [together, *singles] if together else singles


def _hand(plan: Plan, tasks: list[Task], device: str | None) -> Hand:
    members: dict[str, list[int]] = {}
    for task in tasks:
        members.setdefault(task.member.name.as_asked, []).append(task.fold)
    when = f"{datetime.now():%Y%m%d-%H%M%S}"
    stem = "_".join([*plan.folder.parts[-3:], when, uuid.uuid4().hex[:6]])
    notebook = plan.job.out / "executed" / f"{stem}.ipynb"
    relay = notebook.with_suffix(".progress")
    changes = {"members": members, "device": device, "relay": relay}
    job = plan.job.model_copy(update=changes | {"experiment": plan.folder})
    if not any(task.member.takes_unlabelled for task in tasks):
        job.unlabelled = None
    steps = sum(task.steps for task in tasks)
    return Hand(job, notebook, [task.path for task in tasks], steps)
