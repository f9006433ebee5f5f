"""The stored results of one dataset, recipe and backbone."""

from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.metrics import METRICS, overall_metrics
from melu_lib.members.names import Name, named_ensembles
from melu_lib.members.protocol import Result
from melu_lib.networks.learned import Layer
from melu_lib.study.commands import changed_settings
from melu_lib.study.results import Stored
from melu_lib.support.messages import unknown

METRIC_COLUMNS = [
    f"{metric}{end}" for metric in METRICS for end in ("", "_low", "_high")
]
_FIRST_COLUMNS = "dataset recipe backbone kind method repeat accuracy accuracy_plain members folds status overrides"
SUMMARY_COLUMNS = _FIRST_COLUMNS.split() + METRIC_COLUMNS[1:]


class Experiment:
    """Members that share images and folds. Arrays have a row for each image of the folds trained so far.

    >>> experiment = Study.open(resource("data/study")).experiment("cho", "laptop")
    >>> experiment.scores()["relu"].shape, len(experiment.ensembles()["eENS"])
    ((327, 5), 12)
    """

    def __init__(self, folder: Path) -> None:
        self.stored = stored = Stored(folder)
        self.dataset, self.recipe, self.backbone = (
            *folder.parts[-3:-1],
            stored.recipe.backbone,
        )
        self.settings: dict[str, Any] = stored.recipe.model_dump(mode="json")
        self.classes, self.simulated = stored.dataset.classes, stored.dataset.simulated
        self.notes = stored.split.notes
        self.outside = bool(
            stored.split.model_dataset
        )  # scored by a finished model, not cross-validated
        self.title = self.dataset + (" images" if self.simulated else "")

    def __repr__(self) -> str:
        overrides = f" ({self._overrides})" if self._overrides else ""
        return f"{self.title}, {self.backbone}, recipe {self.recipe}{overrides}"

    @cached_property
    def _overrides(self) -> str:
        """How the recipe differs from its preset, which its hash does not say."""
        files = {
            key: PureWindowsPath(self.settings[key]).name
            for key in self.stored.record.hashes
        }
        changed = changed_settings(self.settings | files)
        return " ".join(
            f"{key}={value}" for key, value in changed.items() if key != "backbone"
        )

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array(self.stored.dataset.labels)[self.stored.rows]

    @cached_property
    def paths(self) -> list[str]:
        return [self.stored.dataset.paths[row] for row in self.stored.rows]

    @cached_property
    def folds(self) -> np.ndarray:
        return np.array(self.stored.split.folds)[self.stored.rows]

    @cached_property
    def groups(self) -> np.ndarray | None:
        return (
            None
            if self.stored.split.groups is None
            else np.array(self.stored.split.groups)[self.stored.rows]
        )

    def status(self) -> dict[str, str]:
        """For each member: "ok", "diverged" or "incomplete". Only those that are ok have scores."""
        wanted = len(np.unique(self.folds))
        return {
            member: "diverged"
            if any(result.about["diverged"] for result in done.values())
            else ("ok" if len(done) == wanted else "incomplete")
            for member, done in self.stored.results.items()
        }

    def scores(self, views: bool = True) -> dict[str, np.ndarray]:
        """Each member's out-of-fold probabilities, (images, classes), with or without the test views."""
        scores = {}
        for member in self._sound():
            scores[member] = np.empty(
                (len(self.stored.rows), len(self.classes)), np.float32
            )
            for fold, result in self.stored.results[member].items():
                scores[member][self.folds == fold] = result.arrays[
                    "scores" if views else "scores_plain"
                ]
        return scores

    def ensembles(self) -> dict[str, list[str]]:
        """The members of `all`, and of each other named ensemble that is complete."""
        return named_ensembles(self._sound())

    def losses(self, member: str) -> dict[int, np.ndarray]:
        """The training loss by epoch, for each fold. A member in closed form has none."""
        return {
            fold: r.arrays["losses"]
            for fold, r in self._folds_of(member).items()
            if "losses" in r.arrays
        }

    def held_out_losses(self, member: str) -> pd.DataFrame:
        """The `loss` on up to 60 images of each `fold` at four `step`s of training, where it was stored."""
        stored = {
            fold: r.arrays.get("held_out_losses", ())
            for fold, r in self._folds_of(member).items()
        }
        rows = [
            (fold, int(step), loss)
            for fold, checks in stored.items()
            for step, loss in checks
        ]
        return pd.DataFrame(rows, columns=["fold", "step", "loss"])

    def layers(self, member: str, fold: int | None = None) -> list[Layer]:
        """The activations that `member` learned on one fold, by default its first, in the order they run."""
        done = self._folds_of(member)
        if fold is not None and fold not in done:
            raise ValueError(f"{member} has no fold {fold}; it has {sorted(done)}.")
        result = done[min(done) if fold is None else fold]
        if "input_counts" not in result.arrays:
            return []
        layers = []
        histograms = result.arrays["input_ranges"], result.arrays["input_counts"]
        for site, (low, high), counts in zip(
            result.about["layers"], *histograms, strict=True
        ):
            prefix = f"{site['name']}:"
            learned = {
                k.removeprefix(prefix): v
                for k, v in result.arrays.items()
                if k.startswith(prefix)
            }
            edges = np.linspace(low, high, len(counts) + 1)
            layers.append(Layer(**site, edges=edges, counts=counts, parameters=learned))
        return layers

    def summary(self) -> pd.DataFrame:
        """A row for each member and each named ensemble. Metrics are over all scored images, from 0 to 1."""
        return self._summary.copy()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        status, scores = self.status(), self.scores()
        plain = {} if self.outside else self.scores(views=False)
        left_out = ", ".join(
            f"{member} ({state})" for member, state in status.items() if state != "ok"
        )
        entries = [
            ("member", member, [member], state) for member, state in status.items()
        ]
        for name, members in self.ensembles().items():
            entries.append(
                (
                    "ensemble",
                    name,
                    members,
                    f"without {left_out}" if left_out and name == "all" else "ok",
                )
            )
        rows = []
        for kind, name, members, state in entries:
            parsed = Name.parse(name)
            row: dict[str, Any] = {
                "dataset": self.dataset,
                "recipe": self.recipe,
                "backbone": self.backbone,
            }
            row |= {"kind": kind, "method": parsed.method, "repeat": parsed.repeat}
            if members[0] in scores:
                metrics = overall_metrics(
                    sum_rule([scores[m] for m in members]), self.labels, self.groups
                )
                row |= zip(METRIC_COLUMNS, metrics.to_numpy().flat, strict=True)
            if members[0] in plain:
                row["accuracy_plain"] = np.mean(
                    sum_rule([plain[m] for m in members]).argmax(1) == self.labels
                )
            folds = (
                f"{len(self.stored.results[members[0]])} of {self.stored.planned_folds}"
            )
            rows.append(
                row | {"members": len(members), "folds": folds, "status": state}
            )
        return pd.DataFrame(rows, columns=SUMMARY_COLUMNS).assign(
            overrides=self._overrides
        )

    def _sound(self) -> list[str]:
        return [member for member, state in self.status().items() if state == "ok"]

    def _folds_of(self, member: str) -> dict[int, Result]:
        if (name := self.stored.full_name(member)) not in self.stored.results:
            raise unknown("member", member, self.stored.results)
        return self.stored.results[name]
