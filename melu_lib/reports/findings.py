"""What one experiment shows, in sentences and tables. `notebooks/report.ipynb` lays them out."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.metrics import class_metrics
from melu_lib.analysis.paired import PairedTest, accuracy_interval, paired_test
from melu_lib.datasets.decode import decode
from melu_lib.datasets.load import list_source
from melu_lib.members import kind_of
from melu_lib.messages import some
from melu_lib.names import Name, headline_ensemble
from melu_lib.reports.methods import methods_paragraph, missing_folds
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import find_dataset
from melu_lib.training.inputs import reading_of


class Findings:
    """The parts of a report on one experiment, centred on its headline ensemble.

    >>> findings = Findings(Study.open(resource("data/study")).experiment("cho", "laptop"))
    >>> findings.ensemble, findings.scores.shape
    ('eENS', (327, 5))
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        members, ensembles = experiment.scores(), experiment.ensembles()
        self._scores = members | {
            name: sum_rule([members[m] for m in pool]) for name, pool in ensembles.items()
        }
        self.ensemble = headline_ensemble(ensembles)
        self._members = ensembles.get(self.ensemble or "", [])

    @property
    def scores(self) -> np.ndarray:
        """The headline ensemble's probabilities."""
        return self._scores[str(self.ensemble)]

    def headline(self) -> str:
        if self.ensemble is None:
            return "No member finished soundly, so there is no result."
        experiment, right = self.experiment, self._right(self.ensemble)
        low, high = accuracy_interval(right, experiment.groups)
        balanced = class_metrics(self.scores, experiment.labels, experiment.classes)["recall"].mean()
        who = f"An ensemble of {len(self._members)} members" if len(self._members) > 1 else self._members[0]
        unit = "that it had not seen" if experiment.groups is None else "from groups that it had not seen"
        return (
            f"{who} gave the right class for {right.mean():.1%} of {len(right):,} "
            f"{'simulated ' * experiment.simulated}images {unit} (95% interval {low:.1%} to {high:.1%}). "
            f"Counting every class equally, its balanced accuracy is {balanced:.1%}. Always naming the "
            f"commonest class would be right for {np.bincount(experiment.labels).max() / len(right):.1%}."
        )

    def caveats(self) -> list[str]:
        experiment = self.experiment
        unsound = {member: state for member, state in experiment.status().items() if state != "ok"}
        found = [f"{member} is left out of every figure: {state}." for member, state in unsound.items()]
        guessing = entropy(np.bincount(experiment.labels))
        ends = {
            member: [curve[-1] for curve in experiment.losses(member).values()] for member in self._members
        }
        if raw := [member for member, losses in ends.items() if losses and np.mean(losses) > 0.8 * guessing]:
            found.append(
                f"{some(raw)} ended with a training loss near that of guessing. Train for more --epochs."
            )
        if experiment.groups is None and not experiment.stored.split.given and not experiment.simulated:
            found.append(
                "The folds were split by image. If several images come from one patient, slide or well, "
                "these figures are too high: run again with --groups."
            )
        return missing_folds(experiment) + found + experiment.notes

    def accuracies(self) -> pd.DataFrame:
        """Each member and ensemble, with its 95% interval and balanced accuracy."""
        rows = {}
        for name in self._scores:
            right = self._right(name)
            balanced = pd.Series(right).groupby(self.experiment.labels).mean().mean().round(10)
            rows[name] = (right.mean().round(10), *accuracy_interval(right, self.experiment.groups), balanced)
        return pd.DataFrame.from_dict(rows, "index", columns=["accuracy", "low", "high", "balanced"])

    def against_relu(self) -> list[str]:
        """Whether the ensemble beats one ReLU network, and one made of ReLU seeds."""
        if "relu" not in self._scores or self._members == ["relu"]:
            return ["This needs relu and at least one other member."]
        sentences = [self._verdict("one ReLU network", self._test("relu"))]
        seeds = self.experiment.ensembles().get("relu seeds", [])
        if seeds and seeds != self._members:
            sentences.append(
                self._verdict(f"an ensemble of {len(seeds)} ReLU seeds", self._test("relu seeds"))
            )
        elif not seeds:
            sentences.append(
                "Networks that differ only by seed also gain from being summed. To learn whether the "
                "activations matter, run the same command again with "
                f"--activations relu --repeats {len(self._members)}."
            )
        if any(kind_of(Name.parse(member)).closed_form for member in self._members):
            sentences.append(
                "The ensemble has an ELM, so a gain may be that method's and not the activations'."
            )
        return sentences

    def confident_errors(
        self, source: str | Path | None = None, count: int = 12
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """The pictures, and a row for each. Raises FileNotFoundError if the images cannot be found."""
        experiment, scores = self.experiment, self.scores
        wrong = np.flatnonzero(~self._right(str(self.ensemble)))
        wrong = wrong[np.argsort(-scores[wrong].max(axis=1), kind="stable")][:count]
        classes = np.array(experiment.classes)
        table = pd.DataFrame(
            {"path": np.array(experiment.paths)[wrong], "label": classes[experiment.labels[wrong]]}
        )
        table = table.assign(
            prediction=classes[scores[wrong].argmax(axis=1)], confidence=scores[wrong].max(axis=1)
        )
        data = find_dataset(experiment, size=1, source=source)
        listing = list_source(data.source, "none").subset(experiment.stored.rows[wrong])
        return decode(
            listing, 160, reading_of(experiment.stored.recipe)[1], data.scaling
        ).images.numpy(), table

    def methods(self) -> str:
        return methods_paragraph(self.experiment, self.ensemble)

    def _right(self, name: str) -> np.ndarray:
        return self._scores[name].argmax(axis=1) == self.experiment.labels

    def _test(self, rival: str) -> PairedTest:
        return paired_test(self._right(str(self.ensemble)), self._right(rival), self.experiment.groups)

    def _verdict(self, rival: str, test: PairedTest) -> str:
        if test.pvalue >= 0.05:
            verdict = f"These images do not show a difference between the ensemble and {rival}"
        else:
            verdict = f"The ensemble is {'better' if test.difference > 0 else 'worse'} than {rival}"
        groups = self.experiment.groups
        few = groups is not None and len(set(groups)) < 6
        return (
            f"{verdict}: {100 * test.difference:+.1f} points (95% interval {100 * test.low:+.1f} to "
            f"{100 * test.high:+.1f}, p = {test.pvalue:.2g})."
            + " With fewer than six groups no difference can reach p < 0.05."
            * few
        )
