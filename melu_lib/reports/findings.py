"""What one experiment shows, in sentences and tables. `report.ipynb` lays them out."""

from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from melu_lib.analysis import (
    activations_against_seeds,
    calibration_summary,
    confusion,
    group_accuracies,
    group_metrics,
    pool_groups,
    sum_rule,
)
from melu_lib.members import kind_of
from melu_lib.members.elm import ElmMember
from melu_lib.members.names import Name, headline_ensemble
from melu_lib.members.plugins import run_checked_plugin
from melu_lib.members.readout import ReadoutMember
from melu_lib.models.record import ModelRecord
from melu_lib.networks.learned import Layer
from melu_lib.reports import examples
from melu_lib.reports.advice import Step, ignored_grouping, next_steps
from melu_lib.reports.comparison import (
    difference_sentence,
    for_reading,
    settling_command,
    verdicts,
)
from melu_lib.reports.legend import explain_names
from melu_lib.reports.methods import methods_paragraph
from melu_lib.study.codes import member_as_in
from melu_lib.study.experiment import METRIC_COLUMNS, Experiment
from melu_lib.study.reader import Study, matching
from melu_lib.support.messages import some, unknown

_BASELINE_WORDS = {
    "relu": "one ReLU network",
    "unchanged": "the unchanged network",
    "readout_relu": "the ReLU read-out",
}


class Findings:
    """The parts of a report on one experiment, centred on its headline ensemble.

    Other methods are compared with `baseline`, by default the experiment's own.

    >>> study = Study.open(resource("data/study"))
    >>> findings = Findings(study.experiment("lymphoma", "laptop"))
    >>> findings.ensemble, findings.baseline, findings.scores.shape
    ('eENS', 'relu', (374, 3))
    """

    def __init__(self, experiment: Experiment, baseline: str | None = None) -> None:
        self.experiment = experiment
        ensembles = experiment.ensembles()
        # An outside set is scored by one whole model.
        self.ensemble = "all" if experiment.outside else headline_ensemble(ensembles)
        self.members = ensembles.get(self.ensemble or "", [])

        self._asked = baseline and experiment.stored.full_name(baseline)
        trained = experiment.methods()
        choices = [self._asked, experiment.baseline]
        self.baseline = next((name for name in choices if name in trained), None)

    @classmethod
    def of(
        cls,
        study: Study,
        baseline: str | None = None,
        dataset: str | None = None,
        recipe: str | None = None,
    ) -> list[Self]:
        """One for each experiment that matches. One must have the `baseline`."""
        if not study.experiments:
            raise ValueError(f"{study.folder} has no results yet.")
        experiments = matching(study.experiments, dataset, recipe, None)
        if baseline and not any(
            each.stored.full_name(baseline) in each.methods() for each in experiments
        ):
            methods = {name for each in experiments for name in each.methods()}
            raise unknown("baseline", baseline, sorted(methods))
        return [cls(experiment, baseline) for experiment in experiments]

    @cached_property
    def scores(self) -> np.ndarray:
        """The headline ensemble's probabilities."""
        scores = self.experiment.scores()
        return sum_rule([scores[member] for member in self.members])

    @property
    def name(self) -> str | None:
        """The headline's row in the tables. An ensemble of one goes by its member."""
        return self.members[0] if len(self.members) == 1 else self.ensemble

    # The finding

    def headline(self) -> str:
        if self.ensemble is None:
            return "No member finished soundly, so there is no result."
        experiment, row = self.experiment, self.metrics().loc[self.ensemble]
        who = self.name
        if len(self.members) > 1:
            who = f"An ensemble of {len(self.members)} members"
        images = "simulated images" if experiment.simulated else "images"
        if experiment.outside:
            images += " of an outside set"
        elif self._kept_apart:
            images += f" from {self._group}s that it had not seen"
        else:
            images += " that it had not seen"
        count, tried = len(experiment.labels), ""
        if (recipes := experiment.stored.recipes_tried) > 1:
            tried = (
                f" This is one of {recipes} recipes that were tried on these images, "
                "and the best of several scores too high."
            )
        return (
            f"{who} gave the right class for {row.accuracy:.1%} of {count:,} {images} "
            f"(95% interval {row.accuracy_low:.1%} to {row.accuracy_high:.1%}). "
            "Counting every class equally, its balanced accuracy is "
            f"{row.balanced_accuracy:.1%}. Always naming the commonest class would be "
            f"right for {np.bincount(experiment.labels).max() / count:.1%}.{tried}"
        )

    def grouping(self) -> list[str]:
        """Which groups there are and, where each has one label, how many were right."""
        experiment, manifest = self.experiment, self.experiment.stored.manifest
        if manifest.groups is None or manifest.grouping is None:
            return []
        origin = manifest.grouping.sentence(len(set(manifest.groups)))
        if self._kept_apart and not experiment.outside:
            origin += f" The images of one {self._group} were kept in one fold."
        metrics = self.group_metrics()
        if metrics is None:
            return [origin]
        right, low, high = metrics.loc["accuracy"]
        return [
            origin,
            f"Each {self._group} has one label. With the probabilities of its images "
            f"averaged, {right:.1%} of {len(self.groups()):,} {self._group}s "
            f"got the right class (95% interval {low:.1%} to {high:.1%}).",
        ]

    def caveats(self) -> list[str]:
        """What weakens the finding. `next_steps` says what to do about it."""
        experiment, stored, found = self.experiment, self.experiment.stored, []
        scored, planned = len(set(experiment.folds)), stored.planned_folds
        if scored < planned:
            found.append(
                f"Only {scored} of the {planned} folds were trained and scored."
            )
        for member, state in experiment.status().items():
            if state != "ok":
                found.append(f"{member} is left out of every figure: {state}.")
        if self._never_named:
            found.append(f"No image was called {some(self._never_named)}.")
        if self._asked and self._asked != self.baseline:
            found.append(f"{self._asked} has no results here, so is not the baseline.")
        if not (stored.split.groups or stored.split.given or experiment.simulated):
            found.append(self._split_by_image())
        return found + experiment.notes

    # Members and ensembles

    def metrics(self) -> pd.DataFrame:
        """The metrics of `summary.csv`, for each sound member and ensemble."""
        table = self.experiment.summary()
        names = [Name(row.method, repeat=row.repeat) for row in table.itertuples()]
        table.index = pd.Index(map(str, names))
        return table[METRIC_COLUMNS].dropna(subset="accuracy")

    def main_rows(self) -> list[str]:
        """The rows of `metrics` without further seeds, or an ensemble of one."""
        first_seeds = [seeds[0] for seeds in self.experiment.methods().values()]
        return first_seeds + self._ensembles

    def accuracies(self) -> pd.DataFrame:
        """Each member and ensemble, with its 95% interval and balanced accuracy."""
        table = self.metrics().iloc[:, :4].round(10)
        return table.set_axis(["accuracy", "low", "high", "balanced"], axis=1)

    def names(self) -> list[str]:
        """A sentence on each kind of name in `metrics`."""
        return explain_names(list(self.experiment.scores()), self._ensembles)

    # Comparisons

    def has_rivals(self) -> bool:
        return len(self.experiment.compare(self.baseline)) > 1

    def against_baseline(self) -> pd.DataFrame:
        """`experiment.compare()`: a row for each method, with the baseline first."""
        return for_reading(self.experiment.compare(self.baseline))

    def verdicts(self) -> list[str]:
        """What `against_baseline` shows, in words."""
        return verdicts(self.experiment, self.baseline)

    def settling_command(self) -> str | None:
        """The run that gives a verdict where `against_baseline` has none."""
        study = self.experiment.stored.study.name
        return settling_command(self.experiment, self.baseline, study)

    def against_relu(self) -> list[str]:
        """Whether the ensemble beats the baseline, and an ensemble of its seeds."""
        methods = {Name.parse(member).method for member in self.members}
        if self.baseline is None or len(methods) < 2:
            return []
        rival = _BASELINE_WORDS.get(self.baseline, self.baseline)
        test = self.experiment.difference(str(self.ensemble), self.baseline)
        sentences = [difference_sentence("The ensemble", rival, test)]
        elms = (ElmMember, ReadoutMember)
        solved = {name for name in methods if kind_of(Name.parse(name)) in elms}
        if solved and self.baseline not in solved:
            sentences.append(
                "The ensemble has an ELM, so a gain may be that method's and not the "
                "activations'."
            )
        if len(methods - solved) > 1:
            sentences.append(self._against_seeds())
        return sentences

    # Groups, classes and images

    def has_groups(self) -> bool:
        return self.experiment.groups is not None

    def groups(self) -> pd.DataFrame:
        """The images and accuracy of each group, the worst first.

        Where each has one `label`, its `prediction` is that of its images averaged.
        """
        experiment, groups = self.experiment, self.experiment.groups
        if groups is None:
            raise ValueError(f"The images of {experiment.title} have no groups.")
        table = group_accuracies(self.scores.argmax(1) == experiment.labels, groups)
        labels = self._answers["label"].groupby(groups)
        if labels.nunique().max() == 1:
            pooled = pool_groups(self.scores, groups)
            named = np.array(experiment.classes)[pooled.scores.argmax(1)]
            table["label"] = labels.first()
            table["prediction"] = pd.Series(named, pooled.names)
        return table.rename_axis(self._group)

    def worst_group(self) -> str:
        table = self.groups()
        worst, best = table.iloc[0], table.iloc[-1]
        text = f"Every {self._group} has an accuracy of {worst.accuracy:.1%}."
        if worst.accuracy < best.accuracy:
            text = (
                f"The worst {self._group} is {worst.name}, with {worst.accuracy:.1%} "
                f"of its {worst.images:,.0f} images right. The best has "
                f"{best.accuracy:.1%}."
            )
        if "label" in table and len(wrong := table.query("label != prediction")):
            who = self._group + ("s" if len(wrong) > 1 else "")
            text += f" The wrong class went to {who} {some(wrong.index, 10)}."
        return text

    def group_metrics(self) -> pd.DataFrame | None:
        """The metrics with one answer for each group, if each has one label."""
        if self.ensemble is None or self.experiment.groups is None:
            return None
        return group_metrics(
            self.scores, self.experiment.labels, self.experiment.groups
        )

    def confidence(self) -> str:
        found = calibration_summary(self.scores, self.experiment.labels)
        leaning = ""
        if found.confidence >= found.accuracy + 0.02:
            leaning = ", so it is too sure of itself"
        elif found.confidence <= found.accuracy - 0.02:
            leaning = ", so it is too modest"
        who = "the ensemble" if len(self.members) > 1 else self.name
        return (
            f"On average {who} is {found.confidence:.1%} confident and "
            f"{found.accuracy:.1%} right{leaning}. Its expected calibration error, the "
            "mean gap between the two in ten bins of confidence, is "
            f"{100 * found.error:.1f} points."
        )

    def predictions(self) -> pd.DataFrame:
        """What the ensemble and each member said of each image when it was held out."""
        experiment, classes = self.experiment, np.array(self.experiment.classes)
        columns = {"fold": experiment.folds, "group": experiment.groups}
        for name, probabilities in zip(classes, self.scores.T, strict=True):
            columns[f"p_{name}"] = probabilities
        for member, scores in experiment.scores().items():
            columns[f"by_{member}"] = classes[scores.argmax(1)]
        return self._answers.join(pd.DataFrame(columns))

    def confusions(self) -> pd.DataFrame:
        """Each kind of error that was made, the commonest first."""
        errors = examples.errors_among(self._answers)
        kinds = errors.value_counts(["label", "prediction"]).reset_index(name="images")
        sizes = self._answers["label"].value_counts()
        return kinds.assign(share=kinds["images"] / sizes[kinds["label"]].to_numpy())

    def confident_errors(
        self, source: str | Path | None = None, count: int = 12
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Pictures and a row for each, or FileNotFoundError if the images are gone."""
        table = examples.errors_among(self._answers)[:count]
        pictures = examples.pictures_of(self.experiment, table.index, source)
        return pictures, table.reset_index(drop=True)

    @cached_property
    def mapped_member(self) -> str | None:
        """The member of the ensemble whose evidence maps the study holds, if any."""
        for member in self.members:
            if examples.stored_maps(self.experiment, member):
                return member
        return None

    def evidence(
        self,
        model: str | Path | None = None,
        source: str | Path | None = None,
        plugin: str | Path | None = None,
    ) -> examples.Evidence:
        """Pictures, maps and a row for each: up to 4 errors, then right answers.

        The maps are a fitted `model`'s, or else those of `mapped_member`.
        """
        experiment = self.experiment
        if model is not None:
            return examples.model_evidence(
                experiment, self.scores, model, source, plugin
            )
        if self.mapped_member is None:
            raise LookupError("The study holds none, so they need a fitted model.")
        return examples.stored_evidence(experiment, self.mapped_member, source)

    def about_evidence(self, model: str | Path | None = None) -> str:
        """Whose maps `evidence` gives, and how they are made."""
        exact = "The score is a mean over the image, so these maps of it are exact."
        if model is None:
            return f"{self.mapped_member} had not been trained on these images. {exact}"
        if self.experiment.outside:
            whose = "The model had not been trained on these images."
        else:
            whose = (
                "The names are those given in cross-validation. The maps are the "
                "fitted model's, which has been trained on these images."
            )
        if ModelRecord.read(Path(model).expanduser() / "model.json").has_exact_maps:
            return f"{whose} {exact}"
        return (
            f"{whose} One part of an image after another is hidden, and the map shows "
            "how far the odds of the class fall (occlusion; Zeiler and Fergus, 2014)."
        )

    # Training

    def losses(self) -> dict[str, dict[int, np.ndarray]]:
        """Each trained network's loss by epoch, for each fold."""
        losses = {
            name: self.experiment.losses(name) for name in self.experiment.scores()
        }
        return {name: folds for name, folds in losses.items() if folds}

    def learned_layers(self, count: int = 4) -> dict[str, Layer]:
        """The middle layer of the members that learned a shape.

        Those are the user's own, and then `count` of the others, MeLU's first.
        """
        found = {}
        for member in self.experiment.scores():
            layers = [
                each for each in self.experiment.layers(member) if each.parameters
            ]
            name = Name.parse(member)
            if layers and not name.repeat and not name.code:
                found[member] = layers[len(layers) // 2]
        own = list(filter(self.experiment.stored.code.is_own, found))
        others = [member for member in found if member not in own]
        others.sort(key=lambda member: not member.startswith("melu"))
        return {member: found[member] for member in own + others[:count]}

    def load_code(self, member: str, plugin: str | Path | None) -> None:
        """Runs `plugin`, if given. ValueError says that `member` had other code."""
        stored = self.experiment.stored
        expected = stored.record.hashes.get("plugin")
        ran = run_checked_plugin(plugin, expected, "study") if plugin else None
        member_as_in(stored.folder, member, ran)

    # The end of the report

    def methods(self) -> str:
        members = self.members or list(self.experiment.status())
        return methods_paragraph(self.experiment, members)

    def next_steps(self, fitted: bool = False) -> list[tuple[str, str]]:
        """Reasons, each with its command. `fitted` says that a model exists."""
        return [(str(reason), command) for reason, command in self.steps(fitted)]

    def steps(self, fitted: bool = False) -> list[Step]:
        """`next_steps` before it is put into words."""
        steps = next_steps(
            self.experiment,
            self.baseline,
            self._never_named,
            self.members,
            fitted=fitted,
            mapped=self.mapped_member is not None,
        )
        return list(steps)

    @cached_property
    def _answers(self) -> pd.DataFrame:
        return examples.answers(self.experiment, self.scores)

    @cached_property
    def _never_named(self) -> list[str]:
        if self.ensemble is None:
            return []
        counts = confusion(self.scores, self.experiment.labels, self.experiment.classes)
        return list(counts.index[(counts.sum() == 0) & (counts.sum(axis=1) > 0)])

    @property
    def _ensembles(self) -> list[str]:
        """Those of several members."""
        pools = self.experiment.ensembles()
        return [name for name, members in pools.items() if len(members) > 1]

    @cached_property
    def _kept_apart(self) -> bool:
        """In a stored study, a set's own split may cut through its groups."""
        manifest = self.experiment.stored.manifest
        if manifest.groups is None:
            return False
        places = set(zip(manifest.groups, manifest.folds, strict=True))
        return len(places) == len(set(manifest.groups))

    @property
    def _group(self) -> str:
        """What one group is, such as a slide."""
        grouping = self.experiment.grouping
        return grouping.noun if grouping else "group"

    def _split_by_image(self) -> str:
        if grouping := ignored_grouping(self.experiment):
            return (
                f"The folds were split by image, though {grouping.origin} give "
                f"{grouping.noun}s: {grouping.example}. So these figures are likely to "
                f"be too high for a new {grouping.noun}."
            )
        return (
            "The folds were split by image. If several images come from one patient, "
            "slide or well, these figures are too high: say which with --groups."
        )

    def _against_seeds(self) -> str:
        control = activations_against_seeds(self.experiment)
        if control is None:
            return "Networks that differ only by seed also gain from being summed."
        size, baseline = control.size, self.experiment.baseline
        scores = (
            f"On average {size} different activations score {control.activations:.1%} "
            f"together, and {size} seeds of {baseline} score {control.seeds:.1%}."
        )
        verdict = difference_sentence(
            "Varying the activation", "varying the seed", control.test
        )
        return f"{scores} {verdict}"
