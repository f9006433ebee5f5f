"""The shipped results of many activations on the suite, from `scripts/league.py`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from melu_lib.analysis.contests import Contest, Entry, against, standings
from melu_lib.datasets.suite import KATHER, TASKS
from melu_lib.networks.learned import Layer
from melu_lib.study.records import Record
from melu_lib.support.messages import unknown
from melu_lib.support.resources import resource

SEEDS_ENSEMBLE, MIXED_ENSEMBLE = "8 seeds of relu", "8 activations"


class TaskRecord(Record):
    """`TASK.json`. Beside it, `TASK.npz` says where each seed was right."""

    fingerprint: str
    commonest: float
    # Of each method and ensemble, the fields of its `Entry` but `right`.
    activations: dict[str, dict[str, Any]]
    ensembles: dict[str, dict[str, Any]]
    sites: list[tuple[str, int]]  # the name and channels of each activation layer


def league(baseline: str | None = None) -> pd.DataFrame:
    """The shipped activations on the suite, in the form of `Study.compare`.

    >>> table = league()
    >>> table.index[0], len(table) >= 20, table["seeds"].unique().tolist()
    ('relu', True, [6])
    """
    contests = []
    for contest in map(league_contest, TASKS):
        # ReLU has further seeds, for the bench and the ensembles.
        seeds = min(len(e.right) for e in contest.entries.values() if not e.diverged)
        entries = {
            method: replace(entry, right=entry.right[:seeds])
            for method, entry in contest.entries.items()
        }
        contests.append(replace(contest, entries=entries))
    return standings(against(contests, baseline))


def league_ensembles() -> pd.DataFrame:
    """The paper's eight activations summed, against eight seeds of ReLU, on the suite.

    >>> list(league_ensembles().index)
    ['8 seeds of relu', '8 activations']
    """
    return standings([_contest(task, "ensembles", SEEDS_ENSEMBLE) for task in TASKS])


def league_layers(method: str, task: str = KATHER) -> list[Layer]:
    """The activations of the league's first network of a method, as it learned them.

    >>> [layer.channels for layer in league_layers("pau")]
    [16, 16, 32, 32, 64]
    """
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    (contest,) = against([league_contest(task)], method)
    method, layers = str(contest.baseline), []
    with np.load(_path(task, ".npz")) as file:
        for site, channels in TaskRecord.read(_path(task, ".json")).sites:
            prefix = f"{method}/{site}/"
            arrays = {
                n.removeprefix(prefix): file[n] for n in file if n.startswith(prefix)
            }
            if arrays:  # A method that diverged left none.
                counts = arrays.pop("input_counts")
                low, high = arrays.pop("input_range")
                edges = np.linspace(low, high, len(counts) + 1)
                layers.append(Layer(site, method, channels, edges, counts, arrays))
    return layers


def league_contest(task: str) -> Contest:
    return _contest(task, "activations", "relu")


def league_fingerprint(task: str) -> str:
    return TaskRecord.read(_path(task, ".json")).fingerprint


def save_task(
    contest: Contest,
    ensembles: Mapping[str, Entry],
    layers: Mapping[str, list[Layer]],
    fingerprint: str,
) -> None:
    arrays: dict[str, Any] = {
        name: np.packbits(entry.right, axis=1)
        for name, entry in {**contest.entries, **ensembles}.items()
    }
    for method, its_layers in layers.items():
        for layer in its_layers:
            inputs = {"input_range": layer.edges[[0, -1]], "input_counts": layer.counts}
            for name, array in (layer.parameters | inputs).items():
                arrays[f"{method}/{layer.name}/{name}"] = array
    np.savez_compressed(_path(contest.dataset, ".npz"), **arrays)
    TaskRecord(
        fingerprint=fingerprint,
        commonest=contest.commonest,
        activations=_facts(contest.entries),
        ensembles=_facts(ensembles),
        sites=[(layer.name, layer.channels) for layer in layers["relu"]],
    ).write(_path(contest.dataset, ".json"))


def _facts(entries: Mapping[str, Entry]) -> dict[str, dict[str, Any]]:
    """Without what is unknown, since JSON has no NaN."""
    return {
        name: {k: v for k, v in vars(entry).items() if k != "right" and pd.notna(v)}
        for name, entry in entries.items()
    }


def _contest(task: str, kind: str, baseline: str) -> Contest:
    record, entries = TaskRecord.read(_path(task, ".json")), {}
    with np.load(_path(task, ".npz")) as file:
        for name, facts in getattr(record, kind).items():
            right = np.unpackbits(file[name], axis=1, count=TASKS[task][-1])
            entries[name] = Entry(right.astype(bool), **facts)
    return Contest(task, entries, baseline, record.commonest)


def _path(task: str, suffix: str) -> Path:
    return resource("data/league") / f"{task}{suffix}"
