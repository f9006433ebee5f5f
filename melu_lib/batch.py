"""`melu run`: plans what a study lacks, and drives `train.ipynb` over it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from melu_lib.datasets.load import Dataset
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.members.names import Name
from melu_lib.reporting import is_current, write_report, write_summary
from melu_lib.reports.comparison import comparison_text, recipes_text
from melu_lib.runs.dealing import Hand, deal, refuse_unreachable_code
from melu_lib.runs.job import Job, make_job, overridden
from melu_lib.runs.other_results import warn_of_other_results
from melu_lib.runs.plan import Plan
from melu_lib.runs.slurm import run_on_slurm
from melu_lib.runs.workers import run_locally
from melu_lib.study.experiment import Experiment
from melu_lib.study.reader import Study
from melu_lib.study.results import load_result
from melu_lib.support.arguments import whole_number
from melu_lib.support.messages import bullets
from melu_lib.training.hardware import pick_device, survey_gpus
from melu_lib.training.inputs import load_for, reading_of
from melu_lib.training.recipe import NUMERIC, Recipe, as_list

MOST_RECIPES = 1000
_SHOWN = {
    "method": "",
    "accuracy": "accuracy %",
    "accuracy_low": "from",
    "accuracy_high": "to",
    "accuracy_plain": "without views %",
    "members": "members",
    "folds": "folds",
    "status": "status",
}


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
    """Trains what the study `out` lacks, prints the scores and returns the study.

    `settings` are fields of `Recipe`, and override `recipe`. The backbone and any
    number may be a list, and every combination is trained. If a job fails the others
    go on, and RuntimeError names it at the end. A dry run only plans.

    >>> study = run("cells", "study", activations="relu,melu4")  # doctest: +SKIP
    """
    if workers is not None:
        workers = whole_number("workers", workers, 1)
    gpus: list[int] = []
    if slurm is None:
        device, gpus = _local_hardware(device)
        workers = workers or max(1, len(gpus))
    settings = overridden(recipe, settings)
    job_for = partial(
        make_job,
        activations=activations,
        repeats=repeats,
        only_fold=only_fold,
        unlabelled=unlabelled,
        device=device if slurm is None else "cpu",  # A login node has no GPU.
    )

    # Every source is read and checked before anything trains.
    hands: dict[Path, list[Hand]] = {}
    for plan in _plans(sources, out, settings, job_for):
        folder = plan.job.out
        if slurm is None:  # A cluster's node has other limits, and checks its own.
            plan.check_limits()
        if not dry_run:
            refuse_unreachable_code(plan)
            plan.register()
        _announce(plan, in_full=dry_run)
        hands[plan.folder] = deal(plan, workers if slurm is None else None, device)
    if dry_run:
        return None
    del plan  # The workers decode the images for themselves, and need the memory.

    queued = list(itertools.chain(*hands.values()))
    if not queued:
        causes = []
    elif slurm is None:
        causes = run_locally(queued, workers or 1, gpus)
    else:
        causes = run_on_slurm(queued, workers, slurm, folder / "executed" / "slurm")
    study = Study.open(folder)
    try:
        _conclude(study, list(hands), report)
    finally:  # A full disk fails the summary as well, and the jobs' causes say more.
        _raise_failures(queued, causes)
    return study


def _local_hardware(device: str | None) -> tuple[str | None, list[int]]:
    """The device for the workers, and the GPUs to spread them over."""
    if pick_device(device).type == "cpu":
        return "cpu", []  # Or each worker would warn again of an unusable GPU.
    if device in (None, "auto", "cuda"):
        return device, survey_gpus()[0]
    return device, []


def _plans(
    sources: str | Path | Sequence[str | Path] | None,
    out: str | Path | None,
    settings: dict[str, Any],
    job_for: Callable[..., Job],
) -> Iterator[Plan]:
    """One for each source and recipe. All go into the study of the first."""
    if isinstance(sources, str | Path):
        sources = [sources]
    own_study = out is not None
    combinations = _combinations(settings)
    for source in sources or [SIMULATED]:
        images = _LastImages()
        for number, combination in enumerate(combinations):
            plan = Plan(job_for(source, out, combination), images.load)
            out = plan.job.out
            if number == 0:
                print(bullets(repr(plan.data), plan.remarks), flush=True)
                warn_of_other_results(plan, combination, own_study)
            yield plan


class _LastImages:
    """Most of what a sweep varies does not change how the images are read."""

    def __init__(self) -> None:
        self._kept: dict[str, Dataset] = {}

    def load(self, source: str, recipe: Recipe) -> Dataset:
        reading = repr(reading_of(recipe))
        if reading not in self._kept:
            self._kept = {reading: load_for(source, recipe)}
        return self._kept[reading]


def _combinations(settings: dict[str, Any]) -> list[dict[str, Any]]:
    swept = {
        name: as_list(value) or [value]
        for name, value in settings.items()
        if name in ("backbone", *NUMERIC)
    }
    count = math.prod(map(len, swept.values()))
    if count > MOST_RECIPES:
        raise ValueError(
            f"These lists make {count:,} recipes. The limit is {MOST_RECIPES:,}."
        )
    combinations = [
        settings | dict(zip(swept, values, strict=True))
        for values in itertools.product(*swept.values())
    ]
    for combination in combinations:  # A bad value stops the run before any is stored.
        Recipe(**combination)
    return combinations


def _announce(plan: Plan, in_full: bool) -> None:
    table = plan.table()
    done = table["done"].sum()
    where = ", ".join(plan.folder.parts[-3:])
    print(f"{where}: {len(table) - done} to train, {done} done", flush=True)
    if in_full:
        table["state"] = table["done"].map({True: "done", False: "to train"})
        states = table.pivot(index="member", columns="fold", values="state")
        print(states.loc[table["member"].unique()].to_string())


def _raise_failures(hands: list[Hand], causes: list[str | None]) -> None:
    failures = [
        f"{hand.notebook}\n    {cause or 'it ended without its results'}"
        for hand, cause in zip(hands, causes, strict=True)
        if not all(map(load_result, hand.results))
    ]
    if failures:
        heading = f"{len(failures)} of {len(hands)} jobs failed:"
        raise RuntimeError(bullets(heading, failures))


def _conclude(study: Study, asked_for: list[Path], report: bool) -> None:
    folders = [folder for folder in asked_for if folder.exists()]
    shown = [
        experiment
        for experiment in study.experiments
        if any(map(experiment.stored.folder.samefile, folders))
    ]
    for experiment in shown:
        print(f"\n{experiment!r}\n{_scores_text(experiment)}")
    if side_by_side := recipes_text(shown):
        print(f"\n{side_by_side}")
    if others := len(study.experiments) - len(shown):
        print(f"\nOther experiments of this study, in summary.csv: {others}")
    print(f"\nStudy: {study.folder}", flush=True)
    write_summary(study)
    if report and is_current(study):
        print(f"Report: {study.folder / 'report.html'}")
    elif report and study.experiments:
        write_report(study.folder)


def _scores_text(experiment: Experiment) -> str:
    """The ensembles' accuracies, and the methods against the baseline."""
    summary = experiment.summary()
    lone = len(experiment.status()) == 1
    if lone:
        rows = summary[summary["kind"] == "member"]
    else:
        rows = summary[(summary["kind"] == "ensemble") | (summary["status"] != "ok")]
    names = [str(Name(row.method, repeat=row.repeat)) for row in rows.itertuples()]
    table = rows.assign(method=names)[list(_SHOWN)].rename(columns=_SHOWN)
    text = table.to_string(
        index=False, float_format=lambda share: f"{100 * share:.2f}", na_rep="-"
    )
    if lone or not experiment.scores():
        return text
    return f"{text}\n\n{comparison_text(experiment)}"
