"""How `tuned` was chosen: python scripts/tuned_recipe.py LYMPHOMA_FOLDER WORK_FOLDER

Each candidate trains on two of four inner folds. Those are cut from the images that
fold 0 of the study trains on, or from 100 of them.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from melu_lib import Training, load_dataset
from melu_lib.datasets.folds import make_folds

SHARED = {
    "preset": "laptop",
    "weights": "timm/resnet18.tv_in1k",
    "folds": 4,
    "precision": "fp32",
}
CANDIDATES = [
    ("inner", "melu8@1", {"learning_rate": 1e-3, "activation_rate": 30}),
    ("inner", "melu8@1", {"learning_rate": 3e-4, "activation_rate": 100}),
    ("inner", "relu", {"learning_rate": 1e-3}),
    ("inner", "relu", {"learning_rate": 3e-4}),
    ("hundred", "relu", {"learning_rate": 3e-4}),
    ("hundred", "relu", {"learning_rate": 3e-4, "min_steps": 100}),
]


def inner_table(source: Path, table: Path, most: int | None = None) -> Path:
    """Writes a table of the images that fold 0 trains on, or of `most` of them."""
    data = load_dataset(source, size=1)
    folds, _ = make_folds(data, 5, seed=0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(folds != 0))[:most]
    listed = [
        (source.resolve() / data.paths[row], data.classes[data.labels[row]])
        for row in sorted(rows)
    ]
    table.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(listed, columns=["path", "label"]).to_csv(table, index=False)
    return table


def main(source: Path, work: Path) -> None:
    tables = {
        "inner": inner_table(source, work / "inner.csv"),
        "hundred": inner_table(source, work / "hundred.csv", 100),
    }
    for table, member, settings in CANDIDATES:
        for fold in (0, 1):
            training = Training(
                tables[table],
                work / "study",
                activations=member,
                only_fold=fold,
                **SHARED,
                **settings,
            )
            experiment = training.run()
        scores, labels = experiment.scores()[member], experiment.labels
        hats = [
            layer.parameters.get("coefficients", [0])
            for layer in experiment.layers(member)
        ]
        print(
            f"{table} {member} {settings}: "
            f"accuracy {np.mean(scores.argmax(1) == labels):.1%} of {len(labels)}, "
            f"log loss {log_loss(labels, scores):.3f}, "
            f"median hat {np.median(np.abs(np.concatenate(hats, axis=None))):.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
