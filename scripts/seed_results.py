"""The table of docs/results.md that sets different activations against different seeds of ReLU."""

from itertools import combinations

import numpy as np
from scored import Column, Scored, gain, gain_over_seeds, percent

from melu_lib.analysis import disagreement
from melu_lib.members.names import PAPER_MEMBERS

DRAWS = 2000


def lead_over_networks(s: Scored) -> str:
    """A bootstrap of both pools' networks. They are first cut to one size, so that both repeat as many."""
    random, size = np.random.default_rng(0), len(s.seeds)
    leads = []
    for _ in range(DRAWS):
        pools = random.choice(PAPER_MEMBERS, size, replace=False), s.seeds
        activations, seeds = (
            s.summed(random.choice(pool, size)).mean() for pool in pools
        )
        leads.append(100 * (activations - seeds))
    low, high = np.percentile(leads, [2.5, 97.5])
    return f"{low:+.1f} to {high:+.1f}"


def activations_or_seeds(s: Scored) -> Column:
    """With fewer seeds than activations, the activations' figure is the mean of every pool of that size."""
    size = len(s.seeds)
    if not 1 < size <= len(PAPER_MEMBERS):
        return {}
    sums = [s.summed(pool) for pool in combinations(PAPER_MEMBERS, size)]
    activations, control = (
        sums[0] if len(sums) == 1 else np.mean(sums, axis=0),
        s.summed(s.seeds),
    )
    others, seeds = (
        [member for member in PAPER_MEMBERS if member != "relu"],
        s.each(s.seeds),
    )
    column = {
        "Networks in each sum": str(size),
        "Activations, summed": percent(activations),
        "ReLU seeds, summed": percent(control),
        "The lead, over images": gain(activations, control),
        "Its interval over networks": lead_over_networks(s),
        "One ReLU seed: mean ± SD": f"{100 * seeds.mean():.1f} ± {100 * seeds.std(ddof=1):.1f}",
        "Another activation minus a seed, over networks": gain_over_seeds(
            s.each(others), seeds
        ),
        "`elu` minus a seed, over networks": gain_over_seeds(s.each(["elu"]), seeds),
    }
    for name, pool in {"activations": PAPER_MEMBERS, "ReLU seeds": s.seeds}.items():
        pairs = disagreement(
            {member: s.scores[True][member] for member in pool}
        ).to_numpy()
        column[f"Images on which two {name} disagree, %"] = percent(
            pairs[np.triu_indices(len(pool), 1)]
        )
    return column
