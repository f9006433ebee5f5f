"""What one experiment shows, in sentences and tables. `notebooks/report.ipynb` lays them out."""

from dataclasses import astuple
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from melu_lib.analysis.ensembles import sum_rule
from melu_lib.analysis.metrics import calibration, confusion
from melu_lib.analysis.paired import PairedTest, paired_test
from melu_lib.analysis.ranks import holm
from melu_lib.datasets.decode import decode
from melu_lib.members import kind_of
from melu_lib.members.names import Name, headline_ensemble
from melu_lib.models.evidence import evidence
from melu_lib.models.loading import Members
from melu_lib.models.outside import find_listing
from melu_lib.reports.advice import Step, next_steps
from melu_lib.reports.legend import explain_names
from melu_lib.reports.methods import methods_paragraph
from melu_lib.reports.tables import points
from melu_lib.study.experiment import METRIC_COLUMNS, Experiment
from melu_lib.support.messages import some
from melu_lib.training.hardware import pick_device
from melu_lib.training.inputs import reading_of

_BASELINES = {
    "relu": "one ReLU network",
    "unchanged": "the unchanged network",
    "readout_relu": "the ReLU read-out",
}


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
            name: sum_rule([members[m] for m in pool])
            for name, pool in ensembles.items()
        }
        self.ensemble = (
            "all" if experiment.outside else headline_ensemble(ensembles)
        )  # A model is all of it.
        self._members = ensembles.get(self.ensemble or "", [])
        self.baseline = next((name for name in _BASELINES if name in members), None)

    @property
    def scores(self) -> np.ndarray:
        """The headline ensemble's probabilities."""
        return self._scores[str(self.ensemble)]

    def headline(self) -> str:
        if self.ensemble is None:
            return "No member finished soundly, so there is no result."
        experiment, row = self.experiment, self.metrics().loc[self.ensemble]
        who = (
            f"An ensemble of {len(self._members)} members"
            if len(self._members) > 1
            else self._members[0]
        )
        unit = (
            "that it had not seen"
            if experiment.groups is None
            else "from groups that it had not seen"
        )
        unit, count = (
            "of an outside set" if experiment.outside else unit,
            len(experiment.labels),
        )
        images = "simulated images" if experiment.simulated else "images"
        return (
            f"{who} gave the right class for {row.accuracy:.1%} of {count:,} "
            f"{images} {unit} (95% interval {row.accuracy_low:.1%} to "
            f"{row.accuracy_high:.1%}). Counting every class equally, its balanced accuracy is "
            f"{row.balanced_accuracy:.1%}. Always naming the commonest class would be right for "
            f"{np.bincount(experiment.labels).max() / count:.1%}."
        )

    def caveats(self) -> list[str]:
        """What weakens the finding. `next_steps` says what to do about it."""
        experiment = self.experiment
        unsound = {
            member: state
            for member, state in experiment.status().items()
            if state != "ok"
        }
        found = [
            f"{member} is left out of every figure: {state}."
            for member, state in unsound.items()
        ]
        if self._never_named:
            found.append(f"The ensemble never named {some(self._never_named)}.")
        if (
            experiment.groups is None
            and not experiment.stored.split.given
            and not experiment.simulated
        ):
            found.append(
                "The folds were split by image. If several images come from one patient, slide or well, "
                "these figures are too high."
            )
        planned, scored = experiment.stored.planned_folds, len(set(experiment.folds))
        if scored < planned:
            found.insert(
                0, f"Only {scored} of the {planned} folds were trained and scored."
            )
        return found + experiment.notes

    def metrics(self) -> pd.DataFrame:
        """The metrics of `summary.csv`, with their 95% intervals, for each sound member and ensemble."""
        table = self.experiment.summary()
        table.index = [
            str(Name(row.method, repeat=row.repeat)) for row in table.itertuples()
        ]
        return table.loc[list(self._scores), METRIC_COLUMNS]

    def accuracies(self) -> pd.DataFrame:
        """Each member and ensemble, with its 95% interval and balanced accuracy."""
        table = self.metrics().iloc[:, :4].round(10)
        return table.set_axis(["accuracy", "low", "high", "balanced"], axis=1)

    def names(self) -> list[str]:
        """A sentence on each kind of name in `metrics`."""
        return explain_names(
            list(self.experiment.scores()), list(self.experiment.ensembles())
        )

    def against_relu(self) -> list[str]:
        """Whether the ensemble beats the `baseline`, and an ensemble of ReLU seeds."""
        if self.baseline is None or self._members == [self.baseline]:
            return ["This needs relu and at least one other member."]
        sentences = [self._verdict(_BASELINES[self.baseline], self.baseline)]
        seeds = self.experiment.ensembles().get("relu seeds", [])
        closed = [
            member
            for member in self._members
            if kind_of(Name.parse(member)).closed_form
        ]
        if seeds and seeds != self._members:
            sentences.append(
                self._verdict(f"an ensemble of {len(seeds)} ReLU seeds", "relu seeds")
            )
        elif not seeds and closed != self._members:
            sentences.append(
                "Networks that differ only by seed also gain from being summed."
            )
        if closed and self.baseline not in closed:
            sentences.append(
                "The ensemble has an ELM, so a gain may be that method's and not the activations'."
            )
        return sentences

    def against_baseline(self) -> pd.DataFrame:
        """Each other member's accuracy less the baseline's, its 95% interval, and p before and after Holm."""
        others = [
            name
            for name in self.experiment.scores()
            if self.baseline not in (name, None)
        ]
        rows = [astuple(self._test(name, str(self.baseline))) for name in others]
        table = pd.DataFrame(
            rows,
            others,
            ["difference", "difference_low", "difference_high", "p"],
            float,
        )
        return table.assign(p_holm=holm(table["p"]))

    def confidence(self) -> str:
        bins = calibration(self.scores, self.experiment.labels)
        sure, right = (
            bins["images"] @ bins[["confidence", "accuracy"]] / bins["images"].sum()
        )
        gap = (
            (bins["confidence"] - bins["accuracy"]).abs()
            @ bins["images"]
            / bins["images"].sum()
        )
        leaning = ""
        if abs(sure - right) >= 0.02:
            leaning = (
                ", so it is too sure of itself"
                if sure > right
                else ", so it is too modest"
            )
        return (
            f"On average the ensemble is {sure:.1%} confident and {right:.1%} right"
            f"{leaning}. Its expected calibration error, "
            f"the mean gap between the two in ten bins of confidence, is {100 * gap:.1f} points."
        )

    def predictions(self) -> pd.DataFrame:
        """For each image, what the ensemble and each member said of it when it was held out."""
        experiment, classes = self.experiment, np.array(self.experiment.classes)
        columns = {"path": experiment.paths, "label": classes[experiment.labels]}
        columns |= {
            "prediction": classes[self.scores.argmax(1)],
            "confidence": self.scores.max(1),
        }
        columns |= {"fold": experiment.folds, "group": experiment.groups}
        columns |= {
            f"p_{name}": scores
            for name, scores in zip(classes, self.scores.T, strict=True)
        }
        columns |= {
            f"by_{name}": classes[scores.argmax(1)]
            for name, scores in experiment.scores().items()
        }
        return pd.DataFrame(columns)

    def confusions(self) -> pd.DataFrame:
        """Each kind of error that was made, the commonest first."""
        errors = (
            self._errors.value_counts(["label", "prediction"])
            .rename("images")
            .reset_index()
        )
        images = self.predictions()["label"].value_counts()
        return errors.assign(
            share=errors["images"] / images[errors["label"]].to_numpy()
        )

    def confident_errors(
        self, source: str | Path | None = None, count: int = 12
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """The pictures, and a row for each. Raises FileNotFoundError if the images cannot be found."""
        stored, table = self.experiment.stored, self._errors[:count]
        listing = find_listing(self.experiment, source).subset(table.index)
        pictures = decode(
            listing, 160, reading_of(stored.recipe)[1], stored.record.scaling
        ).images
        return pictures.numpy(), table.reset_index(drop=True)

    def evidence(
        self,
        model: str | Path,
        source: str | Path | None = None,
        plugin: str | Path | None = None,
    ) -> tuple[np.ndarray, list[np.ndarray], pd.DataFrame]:
        """Pictures, a fitted model's maps and a row for each: up to 4 errors, then right answers."""
        members = Members(model, plugin, views=False).to(pick_device())
        if members.record.classes != self.experiment.classes:
            raise LookupError("The model has other classes.")
        right = (
            self.predictions()
            .query("label == prediction")
            .sort_values("confidence", ascending=False)
        )
        table = pd.concat(
            [self._errors[:4], right.drop_duplicates("label")], join="inner"
        )[:8]
        listing = find_listing(self.experiment, source).subset(table.index)
        decoded = decode(listing, *reading_of(members.recipe), members.record.scaling)
        decoded.refuse_broken()
        named = self.scores[table.index].argmax(1)
        maps = [
            evidence(members, image, label)
            for image, label in zip(decoded.images, named, strict=True)
        ]
        return decoded.images.numpy(), maps, table.reset_index(drop=True)

    def methods(self) -> str:
        return methods_paragraph(
            self.experiment, self._members or list(self.experiment.status())
        )

    def next_steps(self, fitted: bool = False) -> list[tuple[str, str]]:
        """Reasons, each with its command, for the folder that holds the study. `fitted`: a model exists."""
        return [(str(reason), command) for reason, command in self.steps(fitted)]

    def steps(self, fitted: bool = False) -> list[Step]:
        return next_steps(self.experiment, self._members, self._never_named, fitted)

    @cached_property
    def _never_named(self) -> list[str]:
        if self.ensemble is None:
            return []
        counts = confusion(self.scores, self.experiment.labels, self.experiment.classes)
        return list(counts.index[(counts.sum() == 0) & (counts.sum(axis=1) > 0)])

    @cached_property
    def _errors(self) -> pd.DataFrame:
        """The most confident of each kind, then the second of each kind, and so on."""
        errors = self.predictions().iloc[:, :4].query("label != prediction")
        errors = errors.sort_values("confidence", ascending=False, kind="stable")
        return errors.iloc[
            np.argsort(
                errors.groupby(["label", "prediction"]).cumcount().to_numpy(),
                kind="stable",
            )
        ]

    def _test(self, name: str, rival: str) -> PairedTest:
        right = (
            self._scores[each].argmax(axis=1) == self.experiment.labels
            for each in (name, rival)
        )
        return paired_test(next(right), next(right), self.experiment.groups)

    def _verdict(self, words: str, rival: str) -> str:
        test, groups = self._test(str(self.ensemble), rival), self.experiment.groups
        if test.pvalue >= 0.05:
            verdict = f"These images do not show a difference between the ensemble and {words}"
        else:
            verdict = f"The ensemble is {'better' if test.difference > 0 else 'worse'} than {words}"
        gain, low, high = map(points, astuple(test)[:3])
        verdict += (
            f": {gain} points (95% interval {low} to {high}, p = {test.pvalue:.2g})."
        )
        if groups is not None and len(set(groups)) < 6:
            return f"{verdict} With fewer than six groups no difference can reach p < 0.05."
        if (test.pvalue < 0.05) == (test.low <= 0 <= test.high):
            return f"{verdict} This is borderline: the exact p and the approximate interval disagree."
        return verdict
