"""How often does the bench tell ReLU, under another name, from the league's ReLU?

    python benchmarks/false_alarms.py STUDY

It trains twelve seeds at every rate, and draws the bench's eight from them 1,000 times.
The draws share seeds, so they are worth fewer than that many fresh races.
"""

import sys
from dataclasses import replace

import numpy as np

from melu_lib import Study, register_activation
from melu_lib.analysis.contests import Entry, standings
from melu_lib.datasets.suite import TASKS
from melu_lib.runs.races import SUITE_SEEDS
from melu_lib.runs.tuning import RATES, TRIAL_SEEDS, Tuner
from melu_lib.study.league import league_contests

POOL, DRAWS = 12, 1000


def one_race(contests, pools, random):
    raced = []
    seeds = random.permutation(POOL)[:SUITE_SEEDS]
    trials = seeds[:TRIAL_SEEDS]
    for contest in contests:
        _, right = max(pools[contest.dataset], key=lambda pair: pair[0][trials].mean())
        entries = {"relu": contest.entries["relu"], "twin": Entry(right[seeds])}
        raced.append(replace(contest, entries=entries))
    return standings(raced).loc["twin"]


if __name__ == "__main__":
    register_activation("twin", lambda x: x.clamp(min=0))
    for task in TASKS:
        for rate in RATES:
            Tuner(sys.argv[1], [rate]).tune(task, {"twin": POOL})

    pools = {task: [] for task in TASKS}
    for each in Study.open(sys.argv[1]).experiments:
        pair = each.right_on_validation("twin"), each.right("twin")
        pools[each.dataset].append(pair)
    contests, random = league_contests(), np.random.default_rng(0)
    rows = [one_race(contests, pools, random) for _ in range(DRAWS)]
    print(f"Told apart: {np.mean([row.p < 0.05 for row in rows]):.1%}")
    print(f"Detectable: {np.median([100 * row.detectable for row in rows]):.2f} points")
