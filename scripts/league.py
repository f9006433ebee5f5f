"""Remakes data/league: python scripts/league.py STUDY

It trains what the folder STUDY lacks. Start it once for each core: they share the work.
"""

import sys

import numpy as np

from melu_lib import Experiment, Study
from melu_lib.analysis import sum_rule
from melu_lib.analysis.contests import Entry
from melu_lib.datasets.suite import TASKS
from melu_lib.members.names import PAPER_ENSEMBLES
from melu_lib.runs.job import SCRATCH_SEEDS
from melu_lib.runs.tuning import Tuner
from melu_lib.study.league import MIXED_ENSEMBLE, SEEDS_ENSEMBLE, save_task
from melu_lib.study.sweeps import leader, tuned_contests

PAPERS = PAPER_ENSEMBLES["ENS@1"]
OTHERS = (
    *("gelu", "silu", "mish_fixed", "selu", "leaky_relu-negative_slope=0.3"),
    *(
        "tanh",
        "sigmoid",
        "softplus",
        "softsign",
        "hardtanh",
        "softshrink",
        "hardshrink",
    ),
    *("hardswish", "squared_relu", "snake", "aconc", "pau", "spline"),
)
RELU_SEEDS = 3 * len(PAPERS)  # Three ensembles that share no network.


def seeds_of(sweep: list[Experiment], method: str) -> list[np.ndarray]:
    """Their probabilities, at the method's own learning rate."""
    best = leader(sweep, method)
    scores = best.scores()
    return [scores[seed] for seed in best.methods()[method]]


def ensembles(sweep: list[Experiment]) -> dict[str, Entry]:
    relu, size = seeds_of(sweep, "relu"), len(PAPERS)
    members = {
        SEEDS_ENSEMBLE: [
            relu[first : first + size] for first in range(0, len(relu), size)
        ],
        MIXED_ENSEMBLE: list(zip(*(seeds_of(sweep, m) for m in PAPERS), strict=False)),
    }
    entries = {}
    for name, each in members.items():
        said = np.array([sum_rule(list(scores)).argmax(axis=1) for scores in each])
        entries[name] = Entry(said == sweep[0].labels, networks=size)
    return entries


def export(study: Study, task: str) -> None:
    sweep = [each for each in study.experiments if each.dataset == task]
    (contest,) = tuned_contests(sweep)
    leaders = {method: leader(sweep, method) for method in contest.entries}
    layers = {method: best.layers(method) for method, best in leaders.items() if best}
    save_task(contest, ensembles(sweep), layers, sweep[0].stored.dataset.fingerprint)


if __name__ == "__main__":
    seeds = dict.fromkeys([*PAPERS, *OTHERS], SCRATCH_SEEDS) | {"relu": RELU_SEEDS}
    for task in TASKS:
        Tuner(sys.argv[1]).tune(task, seeds)
        export(Study.open(sys.argv[1]), task)
