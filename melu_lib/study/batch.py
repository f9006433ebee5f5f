"""`melu run`: plans what a study lacks, and drives `train.ipynb` over it."""

import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from melu_lib.members import with_repeat
from melu_lib.messages import bullets
from melu_lib.study import storage
from melu_lib.study.parameters import whole_number
from melu_lib.study.reader import Study
from melu_lib.study.report import write_report
from melu_lib.study.training import Training, absolute
from melu_lib.study.workers import Job, run_locally, run_on_slurm
from melu_lib.tables import write_csv
from melu_lib.training.recipe import Recipe, as_list

SWEPT = ("backbone", "batch_size", "learning_rate")


def run(
    sources: str | Path | Sequence[str | Path] | None = None,
    out: str | Path | None = None,
    *,
    recipe: Recipe | None = None,
    activations: str | Sequence[str] | None = None,
    repeats: int | None = None,
    only_fold: int | None = None,
    unlabelled: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    report: bool = True,
    **settings: Any,
) -> Study | None:
    """Trains what the study `out` lacks, prints its table and returns it. A dry run only prints the plan.

    `settings` are fields of `Recipe`, and override `recipe`. `backbone`, `batch_size` and `learning_rate`
    may be lists, and every combination is trained. If a job fails the others go on, and RuntimeError
    names it at the end.
    """
    gpus = torch.cuda.device_count() if device in (None, "auto", "cuda") else 0
    slots = max(1, gpus) if workers is None else whole_number("workers", workers, 1)
    settings = (recipe.model_dump() if recipe else {}) | {k: v for k, v in settings.items() if v is not None}
    shared = {
        "only_fold": only_fold,
        "unlabelled": absolute(unlabelled) if unlabelled else None,
        "device": device,
    }
    listed = [sources] if isinstance(sources, str | Path) else list(sources or [None])  # type: ignore[list-item]

    # Every source is read and checked before anything trains.
    jobs: dict[Path, list[Job]] = {}
    told: set[str] = set()
    for source, combination in itertools.product(listed, _combinations(settings)):
        here = shared | {"device": "cpu"} if slurm is not None else shared  # A login node has no GPU.
        training = Training(source, out, activations=activations, repeats=repeats, **here, **combination)  # type: ignore[arg-type]
        out = training.out
        if not dry_run:
            training._register()
        plan = training.plan()
        _announce(training, plan, told, dry_run)
        jobs[training._folder] = _jobs(training, plan, shared, len(plan) if slurm is not None else slots)
    if dry_run:
        return None

    queued, causes = [job for same in jobs.values() for job in same], []
    if queued and slurm is not None:
        causes = run_on_slurm(queued, workers, slurm, training.out / "executed" / "slurm")
    elif queued:
        causes = run_locally(queued, slots, gpus)
    failures = [
        f"{job.notebook}\n    {cause or 'it ended without its results'}"
        for job, cause in zip(queued, causes, strict=True)
        if not all(map(storage.load_result, job.results))
    ]
    study = Study.open(training.out)
    try:
        _conclude(study, report)
    finally:  # A full disk fails the summary as well, and the jobs' causes say more.
        if failures:
            raise RuntimeError(bullets(f"{len(failures)} of {len(queued)} jobs failed:", failures))
    return study


def _combinations(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    swept = {name: as_list(settings[name]) or [settings[name]] for name in SWEPT if name in settings}
    for values in itertools.product(*swept.values()):
        yield settings | dict(zip(swept, values, strict=True))


def _announce(training: Training, plan: pd.DataFrame, told: set[str], in_full: bool) -> None:
    if training.data.source not in told:
        told.add(training.data.source)
        print(bullets(repr(training.data), training.notes))
    done = plan["done"].sum()
    print(f"{', '.join(training._folder.parts[-3:])}: {len(plan) - done} to train, {done} done", flush=True)
    if in_full:
        states = plan.assign(done=plan["done"].map({True: "done", False: "to train"}))
        print(states.pivot(index="member", columns="fold", values="done").loc[training.members].to_string())


def _jobs(training: Training, plan: pd.DataFrame, shared: dict[str, Any], most: int) -> list[Job]:
    """Members are dealt into at most `most` jobs, since each job pays for a kernel and for decoding."""
    missing = plan[~plan["done"]]
    members = list(missing["member"].unique())
    requested = dict(zip(training.members, training._requested, strict=True))
    parameters = {"dataset": training.data.source, "out": str(training.out)} | shared
    parameters |= training.recipe.model_dump(mode="json")
    stem = "_".join([*training._folder.parts[-3:], f"{datetime.now():%Y%m%d-%H%M%S}"])
    jobs = []
    for hand in (members[first::most] for first in range(min(most, len(members)))):
        rows = missing[missing["member"].isin(hand)]
        own: dict[str, Any] = {"activations": [requested[member] for member in hand]}
        if not any(member.startswith("skelm") for member in hand):
            own["unlabelled"] = None
        job = Job(
            parameters | own,
            training.out / "executed" / f"{stem}_{uuid.uuid4().hex[:6]}.ipynb",
            [storage.result_path(training._folder, row.member, row.fold) for row in rows.itertuples()],
            int(rows["steps"].sum()),
        )
        jobs.append(job)
    return jobs


def _conclude(study: Study, report: bool) -> None:
    for experiment in study.experiments:
        print(f"\n{experiment!r}\n{_table(experiment.summary())}")
    print(f"\nStudy: {study.folder}", flush=True)
    if report and study.experiments:
        write_report(study.folder)
    else:
        write_csv(study.summary(), study.folder / "summary.csv")


def _table(summary: pd.DataFrame) -> str:
    shown = summary.assign(method=[with_repeat(row.method, row.repeat) for row in summary.itertuples()])
    shown = shown[["kind", "method", "accuracy", "accuracy_plain", "members", "folds", "status"]]
    shown = shown.rename(columns={"accuracy": "accuracy %", "accuracy_plain": "without views %"})
    return shown.to_string(index=False, float_format=lambda share: f"{100 * share:.2f}", na_rep="-")
