"""An answer for each patient, slide or other group, from those for its images."""

import numpy as np
import pandas as pd
from natsort import natsorted

from melu_lib.analysis import pool_groups
from melu_lib.models.classifying import probabilities, probability_columns
from melu_lib.models.prediction import Predictions


def group_table(predictions: Predictions) -> pd.DataFrame:
    """A row for each group, even if none of its images could be read."""
    table, read, classes = (
        predictions.table,
        predictions.read,
        predictions.model.classes,
    )
    by_group = table.groupby("group")
    names = pd.Index(natsorted(by_group.groups), name="group")
    pooled = _pooled(read, classes).reindex(names)

    answers = pooled[["prediction", "confidence"]].copy()
    counts = {"images": read.drop_duplicates("path")["group"].value_counts()}
    if predictions.tiled:
        counts["tiles"] = read["group"].value_counts()
    for column, count in (counts | {"agree": pooled["agree"]}).items():
        answers[column] = count.reindex(names).fillna(0).astype(int)
    answers = answers.join(pooled[probability_columns(classes)])
    if predictions.areas is not None:
        groups = read.drop_duplicates("path").set_index("path")["group"]
        areas = predictions.areas.groupby(groups).sum()
        answers = answers.join(shares(areas).add_prefix("area_"))
    answers["label"] = by_group["label"].agg(_shared)
    answers["errors"] = table["error"].ne("").groupby(table["group"]).sum()
    answers["trained_on"] = by_group["trained_on"].max()  # "image" before "group"
    return answers.reset_index()


def shares(areas: pd.DataFrame) -> pd.DataFrame:
    return areas.div(areas.sum(axis=1), axis=0)


def _pooled(read: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    columns = probability_columns(classes)
    if read.empty:
        return pd.DataFrame(columns=["prediction", "confidence", "agree", *columns])
    pooled = pool_groups(probabilities(read, classes), read["group"].to_numpy())
    return pd.DataFrame(pooled.scores, pooled.names, columns).assign(
        prediction=np.array(classes)[pooled.scores.argmax(1)],
        confidence=pooled.scores.max(1),
        agree=pooled.agreeing,
    )


def _shared(labels: pd.Series) -> str:
    return labels.iloc[0] if labels.nunique() == 1 else ""
