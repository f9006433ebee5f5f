"""A set without its first test fold, on which a recipe can be chosen."""

from pathlib import Path

import numpy as np
import pandas as pd

from melu_lib import load_dataset
from melu_lib.datasets.folds import make_folds


def inner_table(source: Path, table: Path, most: int | None = None) -> Path:
    """Writes a table of the images that fold 0 trains on, or of `most` of them, and returns its path."""
    data = load_dataset(source, size=1)
    rows = np.random.default_rng(0).permutation(
        np.flatnonzero(make_folds(data, 5, seed=0)[0] != 0)
    )[:most]
    listed = [
        (source.resolve() / data.paths[row], data.classes[data.labels[row]])
        for row in sorted(rows)
    ]
    table.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(listed, columns=["path", "label"]).to_csv(table, index=False)
    return table
