"""Deals the folds that an experiment lacks into jobs, each one execution of `train.ipynb`."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from melu_lib.members.names import Name
from melu_lib.members.network import BUILT_IN
from melu_lib.runs.crossvalidation import DEALT
from melu_lib.runs.plan import Plan, Task
from melu_lib.runs.progress import PROGRESS_FILE


@dataclass
class Job:
    parameters: dict[str, Any]
    notebook: Path
    dealt: str
    results: list[Path]
    steps: int
    share: float = 0.0

    @property
    def progress_file(self) -> Path:
        return self.notebook.with_suffix(".progress")

    @property
    def said_file(self) -> Path:
        return Path(f"{self.progress_file}.said")

    @property
    def environment(self) -> dict[str, str]:
        return {PROGRESS_FILE: str(self.progress_file), DEALT: self.dealt}

    def read_progress(self) -> float:
        with suppress(
            OSError, ValueError
        ):  # Not started, or caught while it is written.
            self.share = float(self.progress_file.read_text())
        return self.share

    def read_said(self) -> list[str]:
        with suppress(OSError, ValueError):
            return self.said_file.read_text(encoding="utf-8").split("\n")[
                :-1
            ]  # Whole lines only.
        return []


def refuse_unreachable_code(plan: Plan) -> None:
    """A job runs in a new process, which knows the plugin but not what this one has registered."""
    for task in plan.missing():
        if plan.codes[task.member.name.base] not in (
            "",
            BUILT_IN,
            plan.plugin and plan.plugin.code,
        ):
            raise ValueError(
                f"{task.member.name.base} is registered in this process only, and run() trains in others. "
                "Train it here with Training(...).run(), or save its code in a file and pass that as plugin=."
            )


def deal(plan: Plan, options: Mapping[str, Any], most: int) -> list[Job]:
    """At most `most` jobs, since each pays for its start and for decoding. They take the folds in turn."""
    missing = plan.missing()
    together = [task for task in missing if task.member.closed_form]
    lots = [together] * bool(together) + [
        [task] for task in missing if not task.member.closed_form
    ]
    hands = (
        [task for lot in lots[first::most] for task in lot]
        for first in range(min(most, len(lots)))
    )
    return [_job(plan, hand, options) for hand in hands]


def _job(plan: Plan, hand: list[Task], options: Mapping[str, Any]) -> Job:
    members = dict.fromkeys(task.member for task in hand)
    parameters = {"dataset": plan.data.source, "out": str(plan.out), **options}
    parameters |= plan.recipe.model_dump(mode="json")
    parameters["activations"] = [
        str(Name(member.name.base, repeat=member.name.repeat)) for member in members
    ]
    if not any(member.takes_unlabelled for member in members):
        parameters["unlabelled"] = None
    stem = "_".join(
        [
            *plan.folder.parts[-3:],
            f"{datetime.now():%Y%m%d-%H%M%S}",
            uuid.uuid4().hex[:6],
        ]
    )
    return Job(
        parameters,
        plan.out / "executed" / f"{stem}.ipynb",
        " ".join(f"{task.member.name}:{task.fold}" for task in hand),
        [task.path for task in hand],
        sum(task.steps for task in hand),
    )
