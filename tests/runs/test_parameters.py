import nbformat
import pytest

from melu_lib import check_parameters, resource

PARAMETRISED = [
    path
    for path in sorted(resource("notebooks").glob("*.ipynb"))
    if "check_parameters" in path.read_text("utf-8") or path.stem == "train"
]
KNOWN = ["dataset", "groups", "epochs"]
CELL = "dataset = None\ngroups = None\nepochs = None\n"


@pytest.mark.parametrize(
    "cells",
    [[CELL + "group = 'x'"], [CELL, "epoch = 1"], [CELL, "# Parameters\nlr = 1"]],
)
def test_a_misspelt_parameter_stops_the_notebook(cells):
    with pytest.raises(ValueError, match="Unknown parameter"):
        check_parameters({"In": ["", *cells, "check()"]}, KNOWN)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cells",
    [
        [CELL + "epoch = 1", "check()", CELL],
        [
            "from pathlib import Path\ndatasets = Path('d')\n"
            + CELL
            + "dataset = datasets / 'a'"
        ],
        ["a = = 1", "title = 'mine'", CELL, "for epoch in range(3): pass"],
    ],
)
def test_a_mended_cell_and_the_users_own_names_pass(cells):
    check_parameters({"In": cells}, KNOWN)


def test_a_name_like_no_parameter_brings_a_warning():
    with pytest.warns(UserWarning, match="lr is not a parameter"):
        check_parameters({"In": [CELL + "lr = 0.1"]}, KNOWN)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", PARAMETRISED, ids=lambda path: path.stem)
def test_a_shipped_notebook_passes_until_a_parameter_is_misspelt(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    (parameters,) = [c for c in cells if "parameters" in c.metadata.get("tags", ())]
    exec(parameters.source, {}, known := {})
    history = [cell.source for cell in cells]
    check_parameters({"In": history}, known)
    with pytest.raises(ValueError, match="Unknown parameter"):
        check_parameters({"In": [*history, f"{max(known, key=len)}x = 1"]}, known)
