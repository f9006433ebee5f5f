"""The pictures of `melu predict`: where a model looks, and the classes across a large image."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from melu_lib.datasets.listing import Listing
from melu_lib.models.evidence import evidence
from melu_lib.models.loading import Members
from melu_lib.models.prediction import Classified, classify
from melu_lib.models.tiles import area_shares, cut
from melu_lib.plots.maps import plot_class_map, plot_evidence
from melu_lib.support.files import atomic
from melu_lib.support.messages import printable
from melu_lib.support.tables import write_csv


def explained(
    parts: Iterator[Classified], members: Members, folder: Path
) -> Iterator[Classified]:
    """Draws each image's evidence for its predicted class, as it passes."""
    used = Counter[str]()
    for part in parts:
        for row, image in zip(
            part.table[part.table["error"] == ""].itertuples(), part.images, strict=True
        ):
            found = evidence(
                members, image, members.record.classes.index(row.prediction)
            )
            figure = plot_evidence(
                [image.numpy()], [found], [f"{row.prediction}, {row.confidence:.0%}"]
            )
            _save(figure, folder, row.name, used)
        yield part
    print(f"Evidence maps: {folder}")


def in_tiles(
    members: Members, listings: list[Listing], side: int, stride: int, out: Path | None
) -> Iterator[Classified]:
    """Once an image's tiles are classified, draws its map. Once all are, gives each class's area."""
    classes, shares, used = members.record.classes, {}, Counter[str]()
    folder = out and out.with_name(f"{out.stem}-maps")
    for image in (
        listing.subset([row])
        for listing in listings
        for row in range(len(listing.paths))
    ):
        path = (image.root / image.paths[0]).as_posix()
        try:
            tiles = cut(members, image, side, stride)
        except Exception as error:  # Every codec has errors of its own.
            row = {
                "path": path,
                "label": image.labels[0],
                "error": str(error) or repr(error),
                "share": 1,
            }
            yield Classified(pd.DataFrame([row]), torch.empty(0), np.empty(0))
            continue
        scores = np.empty((0, len(classes)))
        for part in classify(members, [tiles.listing]):
            down, across = np.divmod(
                len(scores) + np.arange(len(part.table)), len(tiles.lefts)
            )
            places = {
                "x": pd.array(np.take(tiles.lefts, across)),
                "y": pd.array(np.take(tiles.tops, down)),
            }
            group = (image.groups or [path])[
                0
            ]  # The tiles of one image are not independent.
            table = part.table.assign(
                path=path, **places, group=group, share=1 / len(tiles.listing.paths)
            )
            scores = np.r_[
                scores, table.reindex(columns=[f"p_{name}" for name in classes])
            ]
            yield part._replace(table=table)
        found = tiles.class_map(scores)
        shares[path] = area_shares(found, classes)
        if folder and len(tiles.overview):
            figure = plot_class_map(
                tiles.overview[0], found, shares[path], printable(Path(path).name)
            )
            _save(figure, folder, image.paths[0], used)
        del tiles  # Its pixels go before the next image's arrive.
    if len(areas := pd.DataFrame(shares).T):
        print(
            printable(
                f"Share of the area:\n{areas.to_string(float_format='{:.1%}'.format, max_rows=20)}"
            )
        )
        if folder:
            write_csv(
                areas.round(6).reset_index(names="path", allow_duplicates=True),
                folder / "areas.csv",
            )
            print(f"Class maps and areas.csv: {folder}")


def _save(figure: Figure, folder: Path, image: str, used: Counter[str]) -> None:
    """Under a name that tells its image, and that is no image's own."""
    stem = re.sub(r"[^\w.-]+", "_", "_".join(PurePosixPath(image).parts[-2:]))[
        -60:
    ].strip("._")
    used[stem.casefold()] += 1
    twin = f"-{count}" if (count := used[stem.casefold()]) > 1 else ""
    with atomic(folder / f"{stem}{twin}.map.png") as scratch:
        figure.savefig(scratch, format="png")
