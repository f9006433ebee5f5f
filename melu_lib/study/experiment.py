"""The stored results of one dataset, recipe and backbone."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from melu_lib.activations import make_activation
from melu_lib.datasets.listing import TRAIN_ONLY
from melu_lib.files import read_json
from melu_lib.members import member_order, named_ensembles, split_repeat, with_repeat
from melu_lib.messages import unknown
from melu_lib.study.storage import Result, load_result
from melu_lib.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Layer:
    """One place in a trained network: its activation, and a histogram of the inputs that it saw."""

    name: str
    activation: str
    channels: int
    edges: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)
    parameters: dict[str, np.ndarray] = field(repr=False)

    def module(self) -> nn.Module:
        """The activation as it was learned. One from a plugin must have been registered first."""
        module = make_activation(self.activation, self.channels)
        module.load_state_dict({name: torch.tensor(value) for name, value in self.parameters.items()})
        return module


class Experiment:
    """Members that share images and folds. Arrays have a row for each image of the folds trained so far."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.dataset, self.recipe, self.backbone = folder.parts[-3:]
        self._described = read_json(folder.parent.parent / "dataset.json")
        self._recipe = read_json(folder.parent / "recipe.json")
        self._split = read_json(folder.parent / "split.json")
        self.settings: dict[str, Any] = self._recipe["settings"] | {"backbone": self.backbone}
        self.classes: list[str] = self._described["classes"]
        self.simulated: bool = self._described["simulated"]
        self.notes: list[str] = self._split["notes"]
        self.title = self.dataset + (" images" if self.simulated else "")
        self._all_folds = np.array(self._split["folds"])

    def __repr__(self) -> str:
        overrides = f" ({self._overrides})" if self._overrides else ""
        return f"{self.title}, {self.backbone}, recipe {self.recipe}{overrides}"

    @cached_property
    def _overrides(self) -> str:
        """How the recipe differs from its preset, which its hash does not say."""
        preset = Recipe(preset=self.settings["preset"], backbone=self.backbone).model_dump(mode="json")
        shown = self.settings | {
            key: PureWindowsPath(self.settings[key]).name for key in self._recipe["hashes"]
        }
        return " ".join(f"{key}={value}" for key, value in shown.items() if value != preset[key])

    @cached_property
    def _results(self) -> dict[str, dict[int, Result]]:
        found: dict[str, dict[int, Result]] = {}
        for path in sorted(self._folder.glob("*/*.npz")):
            if (match := re.fullmatch(r"repeat(\d+)-fold(\d+)", path.stem)) and (result := load_result(path)):
                found.setdefault(with_repeat(path.parent.name, int(match[1])), {})[int(match[2])] = result
        return {member: found[member] for member in sorted(found, key=member_order)}

    @cached_property
    def _planned_folds(self) -> int:
        return len(set(self._all_folds) - {TRAIN_ONLY})

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(
            np.isin(self._all_folds, [fold for done in self._results.values() for fold in done])
        )

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array(self._described["labels"])[self._rows]

    @cached_property
    def paths(self) -> list[str]:
        return [self._described["paths"][row] for row in self._rows]

    @cached_property
    def folds(self) -> np.ndarray:
        return self._all_folds[self._rows]

    @cached_property
    def groups(self) -> np.ndarray | None:
        return None if self._split["groups"] is None else np.array(self._split["groups"])[self._rows]

    def status(self) -> dict[str, str]:
        """For each member: "ok", "diverged" or "incomplete". Only those that are ok have scores."""
        wanted = len(np.unique(self.folds))
        return {
            member: "diverged"
            if any(result.about["diverged"] for result in done.values())
            else ("ok" if len(done) == wanted else "incomplete")
            for member, done in self._results.items()
        }

    def scores(self, views: bool = True) -> dict[str, np.ndarray]:
        """Each member's out-of-fold probabilities, (images, classes), with or without the test views."""
        scores = {}
        for member in self._sound():
            scores[member] = np.empty((len(self._rows), len(self.classes)), np.float32)
            for fold, result in self._results[member].items():
                scores[member][self.folds == fold] = result.arrays["scores" if views else "scores_plain"]
        return scores

    def ensembles(self) -> dict[str, list[str]]:
        """The members of `all`, and of each other named ensemble that is complete."""
        return named_ensembles(self._sound())

    def losses(self, member: str) -> dict[int, np.ndarray]:
        """The training loss by epoch, for each fold. An ELM has none."""
        return {
            fold: r.arrays["losses"] for fold, r in self._folds_of(member).items() if "losses" in r.arrays
        }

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
        for place, (low, high), counts in zip(result.about["layers"], *histograms, strict=True):
            prefix = f"{place['name']}:"
            learned = {k.removeprefix(prefix): v for k, v in result.arrays.items() if k.startswith(prefix)}
            edges = np.linspace(low, high, len(counts) + 1)
            layers.append(Layer(**place, edges=edges, counts=counts, parameters=learned))
        return layers

    def summary(self) -> pd.DataFrame:
        """A row for each member and each named ensemble. Accuracy is over all scored images, from 0 to 1."""
        status = self.status()
        scores = {"accuracy": self.scores(), "accuracy_plain": self.scores(views=False)}
        left_out = ", ".join(f"{member} ({state})" for member, state in status.items() if state != "ok")
        entries = [("member", member, [member], state) for member, state in status.items()]
        for name, members in self.ensembles().items():
            entries.append(
                ("ensemble", name, members, f"without {left_out}" if left_out and name == "all" else "ok")
            )
        rows = []
        for kind, name, members, state in entries:
            method, repeat = split_repeat(name)
            row: dict[str, Any] = {"dataset": self.dataset, "recipe": self.recipe, "backbone": self.backbone}
            row |= {"kind": kind, "method": method, "repeat": repeat}
            for column, stored in scores.items():
                summed = [stored[member] for member in members if member in stored]
                row[column] = np.mean(np.mean(summed, 0).argmax(1) == self.labels) if summed else np.nan
            folds = f"{len(self._results[members[0]])} of {self._planned_folds}"
            rows.append(row | {"members": len(members), "folds": folds, "status": state})
        return pd.DataFrame(rows).assign(overrides=self._overrides)

    def _sound(self) -> list[str]:
        return [member for member, state in self.status().items() if state == "ok"]

    def _stored_name(self, member: str) -> str:
        """`melu4` is stored as `melu4@1`."""
        at_one = re.sub(r"(#|$)", r"@1\1", member, count=1)
        return at_one if at_one in self._results else member

    def _folds_of(self, member: str) -> dict[int, Result]:
        if (name := self._stored_name(member)) not in self._results:
            raise unknown("member", member, self._results)
        return self._results[name]
