"""Opens a study. Reading never trains, writes or runs a plugin."""

from pathlib import Path

import pandas as pd
from natsort import natsorted

from melu_lib.analysis.contests import against, standings
from melu_lib.study.experiment import SUMMARY_COLUMNS, Experiment
from melu_lib.study.records import Marker
from melu_lib.study.sweeps import tuned_contests
from melu_lib.support.messages import bullets

_CHOOSE = "Choose one by its dataset, recipe and backbone:"


def matching(
    experiments: list[Experiment],
    dataset: str | None,
    recipe: str | None,
    backbone: str | None,
) -> list[Experiment]:
    """None matches anything, and the start of a recipe's name is enough."""
    found = experiments
    for field, wanted, matches in (
        ("dataset", dataset, str.__eq__),
        ("recipe", recipe, str.startswith),
        ("backbone", backbone, _is_backbone),
    ):
        if wanted is None:
            continue
        left = [each for each in found if matches(getattr(each, field), str(wanted))]
        if not left:
            fault = f"No experiment matches: the study has no {field} {wanted!r}."
            raise ValueError(bullets(f"{fault} {_CHOOSE}", map(repr, found)))
        found = left
    return found


def _is_backbone(name: str, wanted: str) -> bool:
    """A timm model is stored with the tag of its weights, which may be left out."""
    return wanted in (name, name.partition(".")[0])


class Study:
    """The results in one folder, as they were when it was opened.

    >>> study = Study.open(resource("data/study"))
    >>> study.experiment("lymphoma", "laptop").backbone
    'resnet18'
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().resolve()
        Marker.read(self.folder / "study.json")
        trained = {
            path.parent.parent
            for path in self.folder.glob("datasets/*/*/*/*/repeat*.npz")
        }
        opened = (Experiment(path) for path in natsorted(trained, key=str))
        self.experiments: list[Experiment] = [
            experiment for experiment in opened if experiment.status()
        ]

    @classmethod
    def open(cls, folder: str | Path) -> "Study":
        return cls(folder)

    def __repr__(self) -> str:
        return "\n  ".join([f"Study {self.folder.name}:", *map(repr, self.experiments)])

    def experiment(
        self,
        dataset: str | None = None,
        recipe: str | None = None,
        backbone: str | None = None,
    ) -> Experiment:
        """The one experiment that matches. The start of a recipe's name is enough."""
        if not self.experiments:
            raise ValueError(f"{self.folder} has no results yet.")
        found = matching(self.experiments, dataset, recipe, backbone)
        if len(found) > 1:
            raise ValueError(
                bullets(f"Several experiments match. {_CHOOSE}", map(repr, found))
            )
        return found[0]

    def compare(
        self,
        baseline: str | None = None,
        *,
        recipe: str | None = None,
        backbone: str | None = None,
    ) -> pd.DataFrame:
        """A row for each method, with its mean gain over the study's datasets.

        To the columns of `Experiment.compare` it adds one for each set's accuracy. In a
        sweep each method has its own `setting`, chosen on other images than it is
        scored on. `recipe` and `backbone` limit it to some of the experiments.
        """
        if not self.experiments:
            raise ValueError(f"{self.folder} has no results yet.")
        experiments = matching(self.experiments, None, recipe, backbone)
        return standings(against(tuned_contests(experiments), baseline))

    def summary(self) -> pd.DataFrame:
        """A row for each member and ensemble of each experiment."""
        tables = [experiment.summary() for experiment in self.experiments]
        if not tables:
            return pd.DataFrame(columns=SUMMARY_COLUMNS)
        return pd.concat(tables, ignore_index=True)
