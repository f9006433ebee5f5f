"""The stored results of one dataset, recipe and backbone."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from melu_lib.analysis.comparison import Comparison
from melu_lib.analysis.contests import Contest, Entry, comparison_table
from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.metrics import METRICS, overall_metrics
from melu_lib.datasets.splits import VALIDATION, trained_on
from melu_lib.members import kind_of
from melu_lib.members.names import (
    STOCHASTIC,
    UNCHANGED,
    Name,
    baseline_among,
    named_ensembles,
)
from melu_lib.members.protocol import Result
from melu_lib.networks.learned import Layer
from melu_lib.study.commands import changed_settings
from melu_lib.study.results import Stored
from melu_lib.support.messages import unknown
from melu_lib.training.recipe import count_steps

METRIC_COLUMNS = [
    f"{metric}{end}" for metric in METRICS for end in ("", "_low", "_high")
]
SUMMARY_COLUMNS = [
    *("dataset", "recipe", "backbone", "kind", "method", "repeat"),
    *("accuracy", "accuracy_plain", "members", "folds", "status", "overrides"),
    *METRIC_COLUMNS[1:],
]


class Experiment:
    """Members that share images and folds. Arrays have a row for each scored image.

    >>> experiment = Study.open(resource("data/study")).experiment("lymphoma", "laptop")
    >>> experiment.scores()["relu"].shape, len(experiment.ensembles()["eENS"])
    ((374, 3), 12)
    >>> print(experiment.compare()["verdict"]["melu8@1"])
    cannot be told apart
    """

    def __init__(self, folder: Path) -> None:
        self.stored = stored = Stored(folder)
        self.dataset, self.recipe = folder.parts[-3:-1]
        self.backbone = stored.recipe.backbone
        self.settings: dict[str, Any] = stored.recipe.model_dump(mode="json")
        self.classes, self.simulated = stored.dataset.classes, stored.dataset.simulated
        self.notes, self.grouping = stored.manifest.notes, stored.manifest.grouping
        # Scored by a finished model, and not cross-validated.
        self.outside = bool(stored.split.model_dataset)
        self.title = f"{self.dataset} images" if self.simulated else self.dataset

    def __repr__(self) -> str:
        overrides = f" ({self.overrides})" if self.overrides else ""
        return f"{self.title}, {self.backbone}, recipe {self.recipe}{overrides}"

    @cached_property
    def shown_settings(self) -> dict[str, Any]:
        """The settings with files by their bare names, fit for a shared page."""
        files = self.stored.record.hashes
        names = {key: PureWindowsPath(self.settings[key]).name for key in files}
        return self.settings | names

    @cached_property
    def overrides(self) -> str:
        """How the recipe differs from its preset, which its hash does not say."""
        changed = changed_settings(self.shown_settings)
        changed.pop("backbone", None)
        return " ".join(f"{key}={value}" for key, value in changed.items())

    @cached_property
    def labels(self) -> np.ndarray:
        return self.stored.manifest.labels[self.stored.rows]

    @cached_property
    def paths(self) -> list[str]:
        return [self.stored.manifest.paths[row] for row in self.stored.rows]

    @cached_property
    def folds(self) -> np.ndarray:
        return self.stored.manifest.folds[self.stored.rows]

    @cached_property
    def groups(self) -> np.ndarray | None:
        if self.stored.manifest.groups is None:
            return None
        return self.stored.manifest.groups[self.stored.rows]

    def status(self) -> dict[str, str]:
        """Each member as "ok", "diverged" or "incomplete". Only "ok" has scores."""
        folds, status = len(np.unique(self.folds)), {}
        for member, done in self.stored.results.items():
            if any(result.about["diverged"] for result in done.values()):
                status[member] = "diverged"
            else:
                status[member] = "ok" if len(done) == folds else "incomplete"
        return status

    def scores(self, views: bool = True) -> dict[str, np.ndarray]:
        """Each member's out-of-fold probabilities, as (images, classes)."""
        return {member: self._scores_of(member, views) for member in self._sound}

    def ensembles(self) -> dict[str, list[str]]:
        """The members of `all`, and of each other named ensemble that is complete."""
        return named_ensembles(self._sound)

    def methods(self) -> dict[str, list[str]]:
        """The members that have scores, by method: `relu` has `relu`, `relu#1`, ..."""
        methods: dict[str, list[str]] = {}
        for member in self._sound:
            methods.setdefault(Name.parse(member).method, []).append(member)
        return methods

    def diverged(self) -> list[str]:
        """The methods of which any seed diverged."""
        members = [m for m, state in self.status().items() if state == "diverged"]
        return list(dict.fromkeys(Name.parse(member).method for member in members))

    def activation_members(self) -> list[str]:
        """One network for each activation, leaving out code that has been replaced."""
        members = []
        for method, seeds in self.methods().items():
            name = Name.parse(method)
            if _is_network(method) and name.stem != STOCHASTIC and not name.code:
                members.append(seeds[0])
        return members

    @cached_property
    def baseline(self) -> str:
        """The method with which the others are compared. It may not be trained yet."""
        with_relu = all(
            site.get("function", "relu") == "relu"
            for done in self.stored.results.values()
            for result in done.values()
            for site in result.about.get("layers", [])
        )
        if trained := baseline_among(self._sound, with_relu):
            return trained
        if not any(map(_is_network, self.stored.results)):
            return "readout_relu"
        return "relu" if with_relu else UNCHANGED

    def right(self, name: str) -> np.ndarray:
        """Where a method or a named ensemble is right, as (seeds, images)."""
        rows = [self._right[seed] for seed in self._seeds_of(name)]
        return np.array(rows, dtype=bool).reshape(len(rows), len(self.labels))

    def entry(self, name: str) -> Entry:
        """What a comparison needs of a method or a named ensemble."""
        seeds = self._seeds_of(name)
        summed = self._sums[seeds[0]] if seeds else [self._full_name(name)]
        networks = [member for member in summed if _is_network(member)]
        methods = {Name.parse(member).method for member in summed}
        entry = Entry(
            self.right(name), len(networks), not methods.isdisjoint(self.diverged())
        )
        if networks != seeds[:1] or not seeds:
            return entry
        results = [each for seed in seeds for each in self._folds_of(seed).items()]
        return replace(
            entry,
            parameters=_learned_numbers(results[0][1]),
            # The fastest training is the one that other work disturbed least.
            step_seconds=min(
                result.about.get("train_seconds", np.nan) / self._steps(fold)
                for fold, result in results
            ),
        )

    @cached_property
    def has_validation(self) -> bool:
        return VALIDATION in self.stored.split.folds

    def right_on_validation(self, method: str) -> np.ndarray:
        """As `right`, on the images that the suite keeps for choosing settings."""
        rows = self.stored.manifest.folds == VALIDATION
        said = [
            result.arrays["scores_validation"].argmax(axis=1)
            for seed in self._seeds_of(method)
            for result in self._folds_of(seed).values()
        ]
        return np.array(said) == self.stored.manifest.labels[rows]

    @cached_property
    def contest(self) -> Contest:
        """An entry for each method that has scores or diverged."""
        methods = [*self.methods(), *self.diverged()]
        return Contest(
            self.dataset,
            {method: self.entry(method) for method in methods},
            self.baseline,
            commonest=np.bincount(self.labels).max() / len(self.labels),
            groups=self.groups,
        )

    def difference(self, name: str, rival: str | None = None) -> Comparison:
        """One method or named ensemble against another, by default the baseline."""
        rival = rival or self.baseline
        for each in (name, rival):
            if not self._seeds_of(each):
                raise ValueError(f"{each} has no scores: it diverged or is unfinished.")
        return self.contest.test(self.entry(name), self.entry(rival))

    def compare(self, baseline: str | None = None) -> pd.DataFrame:
        """A row for each method, with its accuracy over seeds against the baseline's.

        `low` and `high` bound the `difference` at 95 %. The `verdict` goes by `p_holm`,
        and `detectable` is the true difference that would get one four times in five.
        """
        contest = self.contest
        if baseline is not None:
            baseline = self._full_name(baseline)
            if not self._seeds_of(baseline):
                raise ValueError(
                    f"{baseline} cannot be the baseline: it diverged or is unfinished."
                )
            entries = {baseline: self.entry(baseline), **contest.entries}
            contest = replace(contest, entries=entries, baseline=baseline)
        return comparison_table([contest]).rename_axis("method")

    def losses(self, member: str) -> dict[int, np.ndarray]:
        """The training loss by epoch, for each fold. A read-out or ELM has none."""
        return {
            fold: result.arrays["losses"]
            for fold, result in self._folds_of(member).items()
            if "losses" in result.arrays
        }

    def held_out_losses(self, member: str) -> pd.DataFrame:
        """The `loss` on up to 60 images of each `fold`, at four values of `step`."""
        rows = []
        for fold, result in self._folds_of(member).items():
            for step, loss in result.arrays.get("held_out_losses", ()):
                rows.append((fold, int(step), loss))
        return pd.DataFrame(rows, columns=["fold", "step", "loss"])

    def layers(self, member: str, fold: int | None = None) -> list[Layer]:
        """The activations that `member` learned on one fold, by default its first."""
        done = self._folds_of(member)
        if fold is not None and fold not in done:
            raise ValueError(f"{member} has no fold {fold}; it has {sorted(done)}.")
        result = done[min(done) if fold is None else fold]
        identity = self.stored.code.identity_behind(Name.parse(self._full_name(member)))
        return [replace(layer, identity=identity) for layer in layers_of(result)]

    def summary(self) -> pd.DataFrame:
        """A row for each member and named ensemble. Metrics run from 0 to 1."""
        return self._summary.copy()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        status = self.status()
        rows = [self._row("member", m, [m], state) for m, state in status.items()]
        unsound = [f"{m} ({state})" for m, state in status.items() if state != "ok"]
        for name, members in self.ensembles().items():
            state = "ok"
            if name == "all" and unsound:
                state = f"without {', '.join(unsound)}"
            rows.append(self._row("ensemble", name, members, state))
        return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)

    def _row(
        self, kind: str, name: str, members: list[str], status: str
    ) -> dict[str, Any]:
        done = len(self.stored.results[members[0]])
        row = {
            "dataset": self.dataset,
            "recipe": self.recipe,
            "backbone": self.backbone,
            "kind": kind,
            "method": Name.parse(name).method,
            "repeat": Name.parse(name).repeat,
            "members": len(members),
            "folds": f"{done} of {self.stored.planned_folds}",
            "status": status,
            "overrides": self.overrides,
        }
        if members[0] not in self._sound:
            return row
        scores = sum_rule([self._scores_of(member) for member in members])
        metrics = overall_metrics(scores, self.labels, self.groups)
        for metric, (value, low, high) in metrics.iterrows():
            row |= {metric: value, f"{metric}_low": low, f"{metric}_high": high}
        if not self.outside:
            plain = sum_rule([self._scores_of(m, views=False) for m in members])
            row["accuracy_plain"] = np.mean(plain.argmax(axis=1) == self.labels)
        return row

    @cached_property
    def _sound(self) -> list[str]:
        return [member for member, state in self.status().items() if state == "ok"]

    def _scores_of(self, member: str, views: bool = True) -> np.ndarray:
        scores = np.empty((len(self.labels), len(self.classes)), np.float32)
        array = "scores" if views else "scores_plain"
        for fold, result in self.stored.results[member].items():
            scores[self.folds == fold] = result.arrays[array]
        return scores

    @cached_property
    def _sums(self) -> dict[str, list[str]]:
        """All that has scores, with the members that are summed for it."""
        return {member: [member] for member in self._sound} | self.ensembles()

    @cached_property
    def _right(self) -> dict[str, np.ndarray]:
        scores, right = self.scores(), {}
        for name, members in self._sums.items():
            summed = sum_rule([scores[member] for member in members])
            right[name] = summed.argmax(axis=1) == self.labels
        return right

    def _steps(self, fold: int) -> int:
        images = trained_on(self.stored.manifest.folds, fold).sum()
        return count_steps(self.stored.recipe, int(images))[1]

    def _seeds_of(self, name: str) -> list[str]:
        """The seeds of a method or ensemble, or the one that `relu#3` names."""
        name = self._full_name(name)
        return [each for each in self._sums if name in (each, Name.parse(each).method)]

    def _full_name(self, name: str) -> str:
        members = list(self.stored.results)
        methods = [Name.parse(member).method for member in members]
        known = dict.fromkeys([*methods, *self._sums])
        full = self.stored.full_name(name)
        if full not in known and full not in members:
            raise unknown("method", name, known)
        return full

    def _folds_of(self, member: str) -> dict[int, Result]:
        if (name := self.stored.full_name(member)) not in self.stored.results:
            raise unknown("member", member, self.stored.results)
        return self.stored.results[name]


def layers_of(result: Result) -> list[Layer]:
    arrays = result.arrays
    if "input_counts" not in arrays:
        return []
    layers = []
    for site, (low, high), counts in zip(
        result.about["layers"],
        arrays["input_ranges"],
        arrays["input_counts"],
        strict=True,
    ):
        prefix = f"{site['name']}:"
        learned = {
            key.removeprefix(prefix): value
            for key, value in arrays.items()
            if key.startswith(prefix)
        }
        edges = np.linspace(low, high, len(counts) + 1)
        layers.append(Layer(**site, edges=edges, counts=counts, parameters=learned))
    return layers


def _learned_numbers(result: Result) -> int:
    """In its activations. A result that does not state it holds them."""
    stored = sum(array.size for name, array in result.arrays.items() if ":" in name)
    return result.about.get("parameters", stored)


def _is_network(member: str) -> bool:
    return kind_of(Name.parse(member)).has_seeds
