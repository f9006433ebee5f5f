"""Opens a study. Reading never trains, writes or runs a plugin."""

from pathlib import Path

import pandas as pd
from natsort import natsorted

from melu_lib.messages import bullets
from melu_lib.study.experiment import Experiment
from melu_lib.study.storage import read_versioned

_COLUMNS = "dataset recipe backbone kind method repeat accuracy accuracy_plain members folds status overrides"


class Study:
    """The results in one folder, as they were when it was opened."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().resolve()
        read_versioned(self.folder / "study.json")
        trained = {path.parent.parent for path in self.folder.glob("datasets/*/*/*/*/repeat*.npz")}
        opened = (Experiment(path) for path in natsorted(trained, key=str))
        self.experiments: list[Experiment] = [experiment for experiment in opened if experiment.status()]

    @classmethod
    def open(cls, folder: str | Path) -> "Study":
        return cls(folder)

    def __repr__(self) -> str:
        return "\n  ".join([f"Study {self.folder.name}:", *map(repr, self.experiments)])

    def experiment(
        self, dataset: str | None = None, recipe: str | None = None, backbone: str | None = None
    ) -> Experiment:
        """The one experiment that matches. The start of a recipe's name is enough."""
        found = [
            each
            for each in self.experiments
            if (dataset is None or str(dataset) == each.dataset)
            and backbone in (None, each.backbone)
            and each.recipe.startswith(recipe or "")
        ]
        if not self.experiments:
            raise ValueError(f"{self.folder} has no results yet.")
        if len(found) != 1:
            fault = "Several experiments match" if found else "No experiment matches"
            choices = map(repr, found or self.experiments)
            raise ValueError(bullets(f"{fault}. Choose one by its dataset, recipe and backbone:", choices))
        return found[0]

    def summary(self) -> pd.DataFrame:
        """A row for each member and ensemble of each experiment."""
        tables = [experiment.summary() for experiment in self.experiments]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COLUMNS.split())
