"""`melu run`: plans what a study lacks, and drives `train.ipynb` over it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from melu_lib.datasets.load import Dataset
from melu_lib.members.names import Name
from melu_lib.reports.page import is_current, write_report
from melu_lib.runs.jobs import Job, deal, refuse_unreachable_code
from melu_lib.runs.parameters import (
    absolute,
    overridden,
    source_and_recipe,
    whole_number,
)
from melu_lib.runs.plan import Plan
from melu_lib.runs.workers import run_locally, run_on_slurm
from melu_lib.study.reader import Study
from melu_lib.study.results import load_result
from melu_lib.support.messages import bullets
from melu_lib.support.tables import write_csv
from melu_lib.training.hardware import pick_device, survey_gpus
from melu_lib.training.inputs import load_for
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
    """Trains what the study `out` lacks, prints the scores and returns the study. A dry run only plans.

    `settings` are fields of `Recipe`, and override `recipe`. `backbone`, `batch_size` and `learning_rate`
    may be lists, and every combination is trained. If a job fails the others go on, and RuntimeError
    names it at the end.

    >>> study = run("my-images", "study", activations="relu,melu4", epochs=5)  # doctest: +SKIP
    """
    gpus = (
        survey_gpus()[0] if slurm is None and device in (None, "auto", "cuda") else []
    )
    if slurm is None and pick_device(device).type == "cpu":
        device = "cpu"  # Or each worker would repeat the warning about an unusable GPU.
    slots = (
        max(1, len(gpus)) if workers is None else whole_number("workers", workers, 1)
    )
    options: dict[str, Any] = {
        "only_fold": only_fold,
        "unlabelled": absolute(unlabelled) if unlabelled else None,
        "device": device,
    }
    listed = [sources] if isinstance(sources, str | Path) else list(sources or [None])  # type: ignore[list-item]

    # Every source is read and checked before anything trains.
    jobs: dict[Path, list[Job]] = {}
    here: dict[str, Any] = options | {"activations": activations, "repeats": repeats}
    here |= {"device": "cpu"} if slurm is not None else {}  # A login node has no GPU.
    for each in listed:
        data: Dataset | None = None
        for combination in _combinations(overridden(recipe, settings)):
            source, chosen = source_and_recipe(each, combination)
            plan = Plan(source, out, chosen, **here, load=partial(_reloaded, data))
            if data is None:
                print(bullets(repr(plan.data), plan.notes))
            data, out = plan.data, plan.out
            if not dry_run:
                refuse_unreachable_code(plan)
                plan.register()
            _announce(plan, dry_run)
            jobs[plan.folder] = deal(
                plan, options, len(plan.tasks()) if slurm is not None else slots
            )
    if dry_run:
        return None

    folder = plan.out
    del plan, data  # The jobs decode the images for themselves, and need the memory.
    queued, causes = [job for same in jobs.values() for job in same], []
    if queued and slurm is not None:
        causes = run_on_slurm(queued, workers, slurm, folder / "executed" / "slurm")
    elif queued:
        causes = run_locally(queued, slots, gpus)
    failures = [
        f"{job.notebook}\n    {cause or 'it ended without its results'}"
        for job, cause in zip(queued, causes, strict=True)
        if not all(map(load_result, job.results))
    ]
    study = Study.open(folder)
    try:
        _conclude(study, list(jobs), report)
    finally:  # A full disk fails the summary as well, and the jobs' causes say more.
        if failures:
            raise RuntimeError(
                bullets(f"{len(failures)} of {len(queued)} jobs failed:", failures)
            )
    return study


def _combinations(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    swept = {
        name: as_list(settings[name]) or [settings[name]]
        for name in SWEPT
        if name in settings
    }
    for values in itertools.product(*swept.values()):
        yield settings | dict(zip(swept, values, strict=True))


def _reloaded(last: Dataset | None, source: str, recipe: Recipe) -> Dataset:
    """Nothing that is swept changes how images are read, except a backbone that has a size of its own."""
    fits = last is not None and last.images.shape[-1] == recipe.size * recipe.oversample
    return last if last and fits else load_for(source, recipe)


def _announce(plan: Plan, in_full: bool) -> None:
    table = plan.table()
    done = table["done"].sum()
    print(
        f"{', '.join(plan.folder.parts[-3:])}: {len(table) - done} to train, {done} done",
        flush=True,
    )
    if in_full:
        states = table.assign(done=table["done"].map({True: "done", False: "to train"}))
        print(
            states.pivot(index="member", columns="fold", values="done")
            .loc[table["member"].unique()]
            .to_string()
        )


def _conclude(study: Study, asked_for: list[Path], report: bool) -> None:
    folders = {folder.resolve() for folder in asked_for}
    shown = [
        experiment
        for experiment in study.experiments
        if experiment.stored.folder.resolve() in folders
    ]
    for experiment in shown:
        print(f"\n{experiment!r}\n{_table(experiment.summary())}")
    if others := len(study.experiments) - len(shown):
        print(f"\nOther experiments of this study, in summary.csv: {others}")
    print(f"\nStudy: {study.folder}", flush=True)
    write_csv(study.summary(), study.folder / "summary.csv")
    if report and is_current(study):
        print(f"Report: {study.folder / 'report.html'}")
    elif report and study.experiments:
        write_report(study.folder)


def _table(summary: pd.DataFrame) -> str:
    shown = summary.assign(
        method=[
            str(Name(row.method, repeat=row.repeat)) for row in summary.itertuples()
        ]
    )
    shown = shown[
        ["kind", "method", "accuracy", "accuracy_plain", "members", "folds", "status"]
    ]
    shown = shown.rename(
        columns={"accuracy": "accuracy %", "accuracy_plain": "without views %"}
    )
    return shown.to_string(
        index=False, float_format=lambda share: f"{100 * share:.2f}", na_rep="-"
    )
