import nbformat
import pytest
from papermill.translators import translate_parameters

from melu_lib import check_parameters, resource

PARAMETRISED = [
    path
    for path in sorted(resource("notebooks").glob("*.ipynb"))
    if "check_parameters" in path.read_text("utf-8") or path.stem == "train"
]


def injected(**parameters):
    return translate_parameters("python3", "python", parameters, "Parameters")


def test_the_users_own_names_and_the_text_of_a_value_are_no_parameters():
    cells = ["epoch = 1", injected(dataset="a\nlr = 1", epochs=list(range(99)))]
    with pytest.raises(ValueError, match="Unknown parameter 'epochs'"):
        check_parameters({"In": cells}, ["dataset"])


@pytest.mark.parametrize("path", PARAMETRISED, ids=lambda path: path.stem)
def test_a_shipped_notebook_passes_until_a_parameter_is_misspelt(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    (parameters,) = [c for c in cells if "parameters" in c.metadata.get("tags", ())]
    exec(parameters.source, {}, known := {})
    history, name = [cell.source for cell in cells], max(known, key=len)
    check_parameters({"In": [*history, injected(**{name: 1})]}, known)
    with pytest.raises(ValueError, match=f"Did you mean '{name}'"):
        check_parameters({"In": [*history, injected(**{f"{name}x": 1})]}, known)
