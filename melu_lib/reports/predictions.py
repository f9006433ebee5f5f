"""What `melu predict` says of its images, its answers and how good they are."""

from typing import NamedTuple

import pandas as pd
from natsort import natsorted

from melu_lib.analysis import group_metrics
from melu_lib.analysis.metrics import METRICS, class_metrics, overall_metrics
from melu_lib.models.classifying import probabilities
from melu_lib.models.inputs import NewImages
from melu_lib.models.prediction import Predictions
from melu_lib.support.messages import bullets, printable, some

_MOST_ROWS = 20


class Caution(NamedTuple):
    """Only `summary` goes into a report, since `in_full` names this machine's files."""

    summary: str
    in_full: str


def describe_inputs(new: NewImages) -> list[str]:
    lines = [str(note) for listing in new.listings for note in listing.notes]
    for listing in new.listings:
        if listing.doubt:
            lines.append(f"No groups were read. {listing.doubt}")
    if new.grouping:
        lines.append(
            f"The groups are read from {new.grouping.origin}: {new.grouping.example}."
        )
    return lines


def describe_areas(shares: pd.DataFrame, background: int) -> str:
    heading = "Share of the area:"
    if background:
        heading = f"Share of the area, without {background:,} tiles of background:"
    table = shares.to_string(float_format="{:.1%}".format, max_rows=_MOST_ROWS)
    return printable(f"{heading}\n{table}")


def describe_groups(groups: pd.DataFrame) -> str:
    """The first columns of a `group_table`."""
    shown = groups.loc[:, :"agree"]
    options = {"float_format": "{:.1%}".format, "na_rep": "-", "max_rows": _MOST_ROWS}
    return printable(shown.to_string(index=False, **options))


def describe_metrics(predictions: Predictions) -> list[str]:
    """Of the labelled images that are new to the model, if there are any."""
    rows, classes = predictions.unseen, predictions.model.classes
    if rows.empty:
        return []
    scores = probabilities(rows, classes)
    labels = pd.Index(classes).get_indexer(rows["label"])
    grouped = rows["group"].notna().all()
    if grouped:
        units, basis = rows["group"], f"over {_count(rows['group'], 'group')}"
    elif predictions.tiled:  # The tiles of one image are not independent.
        units, basis = rows["path"], f"over {_count(rows['path'], 'image')}"
    else:
        units, basis = None, "if they are independent"

    metrics = overall_metrics(scores, labels, units)
    accuracy, low, high = metrics.loc["accuracy"]
    lines = [
        f"Accuracy {accuracy:.1%} on {len(rows):,} labelled {_things(predictions)} "
        f"(95% interval {low:.1%} to {high:.1%}, {basis}); "
        f"balanced accuracy {metrics['value']['balanced_accuracy']:.1%}."
    ]
    for table in (metrics.rename(METRICS), class_metrics(scores, labels, classes)):
        lines.append(table.to_string(float_format="{:.3f}".format, na_rep="-"))
    by_group = group_metrics(scores, labels, units) if grouped else None
    if by_group is not None:
        accuracy, low, high = by_group.loc["accuracy"]
        lines.append(
            f"The answer for a whole group is right for {accuracy:.1%} of "
            f"{_count(rows['group'], 'group')} "
            f"(95% interval {low:.1%} to {high:.1%})."
        )
    return lines


def notes(predictions: Predictions) -> list[str]:
    """What the metrics leave out, and why."""
    model, labelled = predictions.model, predictions.labelled
    things, found = _things(predictions), []
    if model.simulated:
        found.append("This model was trained on simulated images.")
    if strangers := sorted(set(predictions.table["label"]) - {"", *model.classes}):
        found.append(
            "Left out of the metrics, as the model has no such class: "
            f"{some(strangers)}."
        )
    if seen := (labelled["trained_on"] == "image").sum():
        found.append(
            f"Left out of the metrics: {seen:,} {things} that the model was trained "
            "on, or copies of them."
        )
    related = labelled[labelled["trained_on"] == "group"]
    if len(related):
        groups = natsorted(related["group"].dropna().unique())
        named = f" ({some(groups)})" if groups else ""
        found.append(
            f"Left out of the metrics: {len(related):,} {things} from groups that the "
            f"model was trained on{named}. If these are other patients or slides "
            "with the same names, add --new-groups."
        )
    if len(labelled) and predictions.unseen.empty:
        found.append("No labelled image is new to the model, so there is no accuracy.")
    return found


def cautions(predictions: Predictions) -> list[Caution]:
    table, things, found = predictions.table, _things(predictions), []
    odd = table[table["unusual"] != ""]
    if len(odd):
        summary = f"{len(odd)} {things} are unlike any in training, so distrust them"
        causes = some((odd["path"] + " (" + odd["unusual"] + ")").unique())
        advice = _tile_advice(predictions, odd)
        found.append(Caution(f"{summary}.", f"{summary}: {causes}.{advice}"))
    broken = table[table["error"] != ""]
    if len(broken):
        summary = f"{len(broken)} of {len(table)} {things} were not classified"
        lines = (broken["path"] + ": " + broken["error"]).unique()
        found.append(Caution(f"{summary}.", bullets(f"{summary}:", lines)))
    return found


def _tile_advice(predictions: Predictions, odd: pd.DataFrame) -> str:
    side = predictions.model.side_seen
    too_large = odd["unusual"].str.contains("width|height") & (odd["side"] > side)
    if not too_large.any():
        return ""
    return f" If they show a larger area at the same magnification, use --tile {side}."


def _count(names: pd.Series, noun: str) -> str:
    distinct = names.nunique()
    return f"1 {noun}" if distinct == 1 else f"{distinct:,} {noun}s"


def _things(predictions: Predictions) -> str:
    return "tiles" if predictions.tiled else "images"
