"""`melu run`: plans what a study lacks, and drives `train.ipynb` over it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from melu_lib.analysis.comparison import ENOUGH_SEEDS
from melu_lib.analysis.contests import standings
from melu_lib.datasets.simulated import SIMULATED
from melu_lib.datasets.suite import available_tasks, is_suite
from melu_lib.members.names import Name
from melu_lib.reporting import is_current, write_report, write_summary
from melu_lib.reports.comparison import comparison_text, recipes_text, study_text
from melu_lib.runs.dealing import Hand, deal, refuse_unreachable_code
from melu_lib.runs.forecast import say_forecast
from melu_lib.runs.job import Job, make_job, names_no_cap, overridden
from melu_lib.runs.other_results import warn_of_other_results
from melu_lib.runs.plan import Plan
from melu_lib.runs.slurm import run_on_slurm
from melu_lib.runs.twins import copy_results
from melu_lib.runs.workers import run_locally
from melu_lib.study.commands import changed_settings, flag_text
from melu_lib.study.experiment import Experiment
from melu_lib.study.reader import Study
from melu_lib.study.results import load_result
from melu_lib.study.sweeps import tuned_contests
from melu_lib.support.arguments import whole_number
from melu_lib.support.messages import bullets, some
from melu_lib.training.hardware import pick_device, survey_gpus
from melu_lib.training.inputs import LastImages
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

    `settings` are fields of `Recipe`, and override `recipe`. The backbone, its weights
    and any number may be a list, and every combination is trained. If a job fails the
    others go on, and RuntimeError names it at the end. A dry run only plans.

    >>> study = run("cells", "study", activations="relu,melu4")  # doctest: +SKIP
    """
    if workers is not None:
        workers = whole_number("workers", workers, 1)
    gpus: list[int] = []
    if slurm is None:
        device, gpus = _local_hardware(device)
        workers = workers or max(1, len(gpus))
    job_for = partial(
        make_job,
        activations=activations,
        repeats=repeats,
        only_fold=only_fold,
        unlabelled=unlabelled,
        device=device if slurm is None else "cpu",  # A login node has no GPU.
        may_lift_cap=names_no_cap(recipe, settings),
    )
    settings = overridden(recipe, settings)
    batch = _Batch(workers, gpus, slurm, device, dry_run)

    # Every source is read and checked before anything trains.
    for plan in _plans(sources, out, settings, job_for):
        batch.add(plan)
    folder, plugin = plan.job.out, plan.job.recipe.plugin
    del plan  # The workers decode the images for themselves, and need the memory.
    if dry_run:
        print(f"\nIn all: {batch.size()}")
        return None

    batch.train(folder)
    if activations is None and repeats is None:
        for job in _further_seeds(batch):
            batch.add(Plan(job))
        batch.train(folder)
    study = Study.open(folder)
    try:
        _conclude(study, list(batch.jobs), report, plugin)
    finally:  # A full disk fails the summary as well, and the jobs' causes say more.
        batch.raise_failures()
    return study


@dataclass
class _Batch:
    """The plans of one run, and the workers that carry them out."""

    workers: int | None
    gpus: list[int]
    slurm: Mapping[str, Any] | None
    device: str | None
    dry_run: bool
    jobs: dict[Path, Job] = field(default_factory=dict)  # by the experiment's folder
    _waiting: dict[Path, list[Hand]] = field(default_factory=dict)
    _twins: dict[Path, Path] = field(default_factory=dict)
    _ended: list[tuple[Hand, str | None]] = field(default_factory=list)

    def add(self, plan: Plan) -> None:
        queued = {path for hand in self._hands() for path in hand.results}
        plan.find_twins([job.recipe for job in self.jobs.values()], queued)
        if self.slurm is None:  # A cluster's node has other limits, and checks its own.
            plan.check_limits()
        if not self.dry_run:
            refuse_unreachable_code(plan)
            plan.register()
        _announce(plan, in_full=self.dry_run)
        workers = self.workers if self.slurm is None else None
        say_forecast(plan, workers, len(self.gpus))
        self._waiting[plan.folder] = deal(plan, workers, self.device)
        self._twins |= plan.twins
        self.jobs[plan.folder] = plan.job

    def size(self) -> str:
        trainings = sum(len(hand.results) for hand in self._hands())
        steps = sum(hand.steps for hand in self._hands())
        return f"{trainings:,} trainings, {steps:,} steps, {len(self.jobs):,} recipes."

    def train(self, study: Path) -> None:
        hands = self._hands()
        if not hands:
            causes = []
        elif self.slurm is None:
            causes = run_locally(hands, self.workers or 1, self.gpus)
        else:
            logs = study / "executed" / "slurm"
            causes = run_on_slurm(hands, self.workers, self.slurm, logs)
        self._ended += zip(hands, causes, strict=True)
        copy_results(self._twins)
        self._waiting, self._twins = {}, {}

    def failures(self) -> list[str]:
        return [
            f"{hand.notebook}\n    {cause or 'it ended without its results'}"
            for hand, cause in self._ended
            if not all(map(load_result, hand.results))
        ]

    def raise_failures(self) -> None:
        if failures := self.failures():
            heading = f"{len(failures)} of {len(self._ended)} jobs failed:"
            raise RuntimeError(bullets(heading, failures))

    def _hands(self) -> list[Hand]:
        return list(itertools.chain(*self._waiting.values()))


def _further_seeds(batch: _Batch) -> list[Job]:
    """One seed can show that a member stands out, and cannot settle it."""
    if batch.failures():
        return []
    jobs = []
    for folder, job in batch.jobs.items():
        standing_out = Experiment(folder).contest.standing_out()
        if names := [name for name in standing_out if name in job.members]:
            print(f"These stand out, and get {ENOUGH_SEEDS} seeds: {some(names, 12)}.")
            members = {
                str(Name(name, repeat=repeat)): job.members[name]
                for name in names
                for repeat in range(ENOUGH_SEEDS)
            }
            jobs.append(job.model_copy(update={"members": members}))
    return jobs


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
    images = LastImages()
    for source in _each_set(sources or [SIMULATED]):
        for number, combination in enumerate(combinations):
            plan = Plan(job_for(source, out, combination), images.load)
            out = plan.job.out
            if number == 0:
                print(bullets(repr(plan.data), plan.remarks), flush=True)
                warn_of_other_results(plan, combination, own_study)
            yield plan


def _each_set(sources: Sequence[str | Path]) -> Iterator[str | Path]:
    for source in sources:
        yield from available_tasks() if is_suite(source) else [source]


def _combinations(settings: dict[str, Any]) -> list[dict[str, Any]]:
    swept = {
        name: as_list(value) or [value]
        for name, value in settings.items()
        if name in ("backbone", *NUMERIC)
    }
    weights = str(settings.get("weights", ""))
    if "," in weights and not Path(weights).expanduser().is_file():
        swept["weights"] = [name.strip() for name in weights.split(",")]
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
    shared = f", {len(plan.twins)} shared with another recipe" if plan.twins else ""
    counts = f"{len(table) - done} to train, {done - len(plan.twins)} done{shared}"
    print(f"{where}: {counts}", flush=True)
    if in_full:
        settings = plan.job.recipe.model_dump(mode="json")
        flags = {"preset": settings["preset"]} | changed_settings(settings)
        print(flag_text(flags))
        table["state"] = table["done"].map({True: "done", False: "to train"})
        table.loc[[task.path in plan.twins for task in plan.tasks()], "state"] = (
            "shared"
        )
        states = table.pivot(index="member", columns="fold", values="state")
        print(states.loc[table["member"].unique()].to_string())


def _conclude(
    study: Study, asked_for: list[Path], report: bool, plugin: str | None
) -> None:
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
    if len(shown) > 1 and len(table := standings(tuned_contests(shown))) > 1:
        print(f"\nAll sets and recipes together:\n{study_text(table)}")
    if others := len(study.experiments) - len(shown):
        print(f"\nOther experiments of this study, in summary.csv: {others}")
    print(f"\nStudy: {study.folder}", flush=True)
    write_summary(study)
    if report and is_current(study):
        print(f"Report: {study.folder / 'report.html'}")
    elif report and study.experiments:
        write_report(study.folder, plugin=plugin)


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
