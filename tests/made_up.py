"""Studies of made-up scores."""

import numpy as np

from melu_lib import Recipe, Study
from melu_lib.members.names import Name
from melu_lib.members.protocol import Result
from melu_lib.study.records import DatasetRecord, Marker, RecipeRecord, SplitRecord
from melu_lib.study.results import result_path, save_result

LABELS, FOLDS = np.arange(600) % 2, np.arange(600) // 300
DIVERGES = None
RELU = {f"relu#{seed}": 0.8 for seed in range(5)}


def store(study, accuracies, function="relu", folds=FOLDS, dataset="made", **settings):
    """Adds an experiment whose members are right by chance, and returns it."""
    recipe = Recipe(preset="demo", **settings)
    name = f"demo-{len(list(study.glob('datasets/*/demo-*')))}"
    folder = study / "datasets" / dataset / name / "small"
    Marker().write(study / "study.json")
    DatasetRecord(
        fingerprint="",
        sources=["made"],
        simulated=True,
        classes=["a", "b"],
        paths=[f"{index}.png" for index in range(600)],
        labels=LABELS.tolist(),
    ).write(folder.parents[1] / "dataset.json")
    RecipeRecord(settings=recipe.model_dump(mode="json"), hashes={}, scaling={}).write(
        folder.parent / "recipe.json"
    )
    SplitRecord(
        fingerprint="", given=False, notes=[], folds=folds.tolist(), groups=None
    ).write(folder.parent / "split.json")

    random = np.random.default_rng(list(name.encode()))
    site = {"name": "act", "activation": "relu", "channels": 1, "function": function}
    for member, accuracy in accuracies.items():
        right = random.random(600) < (0 if accuracy is DIVERGES else accuracy)
        scores = np.eye(2)[np.where(right, LABELS, 1 - LABELS)]
        about = {"diverged": accuracy is DIVERGES, "layers": [site]}
        for fold in set(folds[folds >= 0]):
            arrays = dict.fromkeys(["scores", "scores_plain"], scores[folds == fold])
            arrays["scores_validation"] = scores[folds == -2]
            path = result_path(folder, Name.parse(member), "", fold)
            save_result(Result(about, arrays), path)
    return Study.open(study).experiment(recipe=name)
