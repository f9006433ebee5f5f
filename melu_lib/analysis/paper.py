"""The numbers that the MeLU paper prints."""

import pandas as pd

from melu_lib.support.resources import resource


def paper_table(number: int) -> pd.DataFrame:
    """One of the paper's Tables 4 to 8, with a row for each method and in percent.

    >>> float(paper_table(6).loc["relu", "melu4@255"])
    0.103
    """
    if number not in range(4, 9):
        raise ValueError(
            "The paper's results are in Tables 4 to 8; "
            f"there is none numbered {number!r}."
        )
    return pd.read_csv(resource(f"data/paper/table{number}.csv"), index_col="method")


def paper_accuracy() -> pd.DataFrame:
    """Tables 4 and 5, with a row for each (backbone, dataset), as the tests take them.

    >>> paper_accuracy().shape
    (26, 15)
    """
    tables = {"resnet50": paper_table(4), "vgg16": paper_table(5)}
    turned = {
        backbone: table.drop(columns="Avg").T for backbone, table in tables.items()
    }
    return pd.concat(turned, names=["backbone", "dataset"])
