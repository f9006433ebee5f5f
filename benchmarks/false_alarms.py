"""How often does the bench tell ReLU, under another name, from the league's ReLU?

    python benchmarks/false_alarms.py STUDY

It trains twelve seeds at every rate, and draws the bench's eight from them 1,000 times.
Those draws share seeds, and vary less than fresh races would. So it also deals the
twelve and the league's own to the two sides at random, which leaves out the tuning.
"""

import sys
from dataclasses import replace

import numpy as np

from melu_lib import Study, register_activation
from melu_lib.analysis.contests import Entry, standings
from melu_lib.datasets.suite import TASKS
from melu_lib.runs.races import SUITE_SEEDS
from melu_lib.runs.tuning import RATES, TRIAL_SEEDS, Tuner
from melu_lib.study.league import league_contest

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


def one_deal(contests, pools, random):
    dealt = []
    for contest in contests:
        _, right = max(pools[contest.dataset], key=lambda pair: pair[0].mean())
        seeds = random.permutation(np.vstack([contest.entries["relu"].right, right]))
        entries = {"relu": Entry(seeds[POOL:]), "twin": Entry(seeds[:SUITE_SEEDS])}
        dealt.append(replace(contest, entries=entries))
    return standings(dealt).loc["twin"]


if __name__ == "__main__":
    register_activation("twin", lambda x: x.clamp(min=0))
    for task in TASKS:
        for rate in RATES:
            Tuner(sys.argv[1], [rate]).tune(task, {"twin": POOL})

    pools = {task: [] for task in TASKS}
    for each in Study.open(sys.argv[1]).experiments:
        pair = each.right_on_validation("twin"), each.right("twin")
        pools[each.dataset].append(pair)
    contests, random = list(map(league_contest, TASKS)), np.random.default_rng(0)
    for draw in (one_race, one_deal):
        rows = [draw(contests, pools, random) for _ in range(DRAWS)]
        alarms = np.mean([row.p < 0.05 for row in rows])
        detectable = np.median([100 * row.detectable for row in rows])
        print(f"{draw.__name__}: told apart {alarms:.1%}, detectable {detectable:.2f}")
