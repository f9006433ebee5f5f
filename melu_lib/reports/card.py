"""The card in a model's folder, which tells whoever is handed it what it is."""

import re
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from melu_lib.analysis import accuracy_interval, sum_rule
from melu_lib.datasets.load import Dataset
from melu_lib.members.names import headline_ensemble
from melu_lib.models.record import ModelRecord
from melu_lib.networks.backbones import resolve_weights, weights_licence
from melu_lib.study.commands import command
from melu_lib.study.experiment import Experiment
from melu_lib.support.messages import printable
from melu_lib.training.recipe import stored_recipe

CARD = "README.md"


@dataclass(frozen=True)
class _Accuracy:
    """Of a model's members on the images that the study held out."""

    value: float
    low: float
    high: float
    images: int
    groups: int  # 0 if the split kept none together
    given: bool  # the split came with the set
    folds: int
    planned_folds: int


def card_text(
    record: ModelRecord, data: Dataset, experiment: Experiment, folder: Path
) -> str:
    """For the model that will lie in `folder`, trained on `data`."""
    recipe, members = stored_recipe(record.settings), list(record.members)
    counts = np.bincount(data.labels, minlength=len(data.classes))
    ensembles = experiment.ensembles()
    by_rule = ensembles[str(headline_ensemble(ensembles))]
    text = _template().render(
        record=record,
        recipe=recipe,
        data=data,
        members=members,
        classes=dict(zip(data.classes, counts, strict=True)),
        groups=0 if data.groups is None else len(set(data.groups)),
        noun=data.grouping.noun if data.grouping else "group",
        weights=resolve_weights(recipe.backbone, recipe.weights),
        licence=weights_licence(recipe.backbone, experiment.stored.recipe.weights),
        accuracy=_accuracy(experiment, members),
        recipes=experiment.stored.recipes_tried,
        picked_from=0 if set(members) == set(by_rule) else len(experiment.status()),
        other_images=data.fingerprint != experiment.stored.manifest.fingerprint,
        commands=_commands(record, folder.name),
    )
    return printable(text)


def _accuracy(experiment: Experiment, members: list[str]) -> _Accuracy | None:
    scores = experiment.scores()
    if not set(members) <= set(scores):
        return None
    summed = sum_rule([scores[member] for member in members])
    right, groups = summed.argmax(1) == experiment.labels, experiment.groups
    low, high = accuracy_interval(right, groups)
    return _Accuracy(
        value=right.mean(),
        low=low,
        high=high,
        images=len(right),
        groups=0 if groups is None else len(set(groups)),
        given=experiment.stored.manifest.given_folds is not None,
        folds=len(set(experiment.folds)),
        planned_folds=experiment.stored.planned_folds,
    )


def _commands(record: ModelRecord, model: str) -> list[str]:
    plugin = f"{model}/plugin.py" if "plugin" in record.hashes else None
    depth = min(record.scaling) if len(record.scaling) > 1 else None
    return [
        command("predict", model, "IMAGES", plugin=plugin),
        command("predict", model, "SLIDE", tile=record.side_seen, plugin=plugin),
        command("export", model, plugin=plugin, depth=depth),
    ]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("melu_lib.reports"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "code": _code,
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
        "span": _span,
    }
    return environment.get_template("card.md.jinja")


def _code(text: str) -> str:
    """Markdown's code span, in which a user's name stays text."""
    text = " ".join(text.splitlines())
    if "`" not in text:
        return f"`{text}`"
    fence = max(re.findall("`+", text), key=len) + "`"
    return f"{fence} {text} {fence}"


def _span(ends: tuple[float, float]) -> str:
    low, high = ends
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"
