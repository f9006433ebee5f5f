"""A model knows its training pictures and patients again, and shows neither."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import TINY, noise, save

from melu_lib import Training, fit, predict, resource
from melu_lib.datasets.ties import sketch
from melu_lib.models.memory import are_resaved, as_signs, likenesses

OPTIONS = TINY | {"activations": "elm_rbf"}
SURNAMES = ["Alder", "Birch", "Cedar", "Hazel", "Juniper", "Larch"]


def write(root, names):
    for seed, name in enumerate(names):
        save(root / name, noise([5, seed]))
    return root


def fitted(images, **options):
    study = images.with_name("study")
    Training(images, study, **OPTIONS, **options).run()
    return fit(study, images.with_name("model"))


@pytest.mark.parametrize(
    "name",
    ["P0{}_x{}.png", "Patient {}/{}.png", "scan_p-{}_x{}.png", "patient00{}_{}.png"],
)
def test_a_training_patient_is_known_under_another_spelling(clinic, tmp_path, name):
    write(tmp_path, [name.format(patient, 1) for patient in (3, 33)])
    assert predict(clinic / "model", tmp_path)["trained_on"].tolist() == ["group", ""]


def test_other_numbers_in_a_name_are_no_patients(clinic, tmp_path):
    write(tmp_path, ["slide3_1.png", "day2/img4.png", "5.png"])
    assert set(predict(clinic / "model", tmp_path)["trained_on"]) == {""}


@pytest.mark.parametrize("given", ["folders", "parent", "files", "tables"])
def test_two_hospitals_patients_get_an_answer_each(clinic, tmp_path, given, capsys):
    names = [
        f"{place}/patient101_{n}.png" for place in ("north", "south") for n in "12"
    ]
    root = write(tmp_path / "new", [*names, "south/patient102_1.png"])
    sources = {"parent": root, "files": sorted(root.rglob("*.png"))}
    sources["folders"] = [root / "north", root / "south"]
    sources["tables"] = [root / "north.csv", root / "south.csv"]
    for table in sources["tables"] if given == "tables" else ():
        paths = [path.relative_to(root) for path in (root / table.stem).iterdir()]
        pd.DataFrame({"path": paths}).to_csv(table, index=False)
    predict(clinic / "model", sources[given], tmp_path / "p.csv")
    groups = pd.read_csv(tmp_path / "p-groups.csv").set_index("group")["images"]
    groups.index = groups.index.str.replace(".csv", "")
    assert groups.to_dict() == {"102": 1, "north/101": 2, "south/101": 2}
    assert "occur in several places" in capsys.readouterr().out


def test_classes_do_not_part_a_patient_and_nor_does_a_rule_that_is_named(
    clinic, tmp_path
):
    model = clinic / "model"
    new = write(tmp_path / "new", ["dark/patient9_1.png", "light/patient09_2.png"])
    assert set(predict(model, [new / "dark", new / "light"])["group"]) == {"9"}
    visits = write(tmp_path / "visits", ["may/patient9_1.png", "june/patient9_2.png"])
    assert set(predict(model, visits, groups=r"patient(\d+)")["group"]) == {"9"}


def test_a_jpeg_copy_of_a_training_picture_is_not_new(tmp_path):
    classes = sorted(resource("data/kather_sample").rglob("0[12]_*/"))
    for folder in classes:
        for number, tile in enumerate(sorted(folder.iterdir())[:16]):
            picture, name = Image.open(tile), f"{folder.name}/{number}"
            if number < 8:
                save(tmp_path / f"tiles/{name}.png", picture)
            save(tmp_path / f"new/{name}.jpg", picture.rotate(90 * number), quality=75)
    table = predict(fitted(tmp_path / "tiles"), tmp_path / "new")
    assert table["trained_on"].tolist() == (["image"] * 8 + [""] * 8) * 2


def test_pictures_of_one_pattern_are_not_taken_for_copies():
    squares = 200 * (np.indices((64, 64)).sum(0) // 8 % 2)
    pictures = [
        (squares + noise(n, (64, 64), high=40)).astype(np.uint8) for n in range(20)
    ]
    sketches = pd.Series([sketch(picture[..., None]) for picture in pictures])
    known = as_signs(likenesses(pd.DataFrame({"sketch": sketches[:10]})))
    assert are_resaved(sketches, known).tolist() == [True] * 10 + [False] * 10


@pytest.mark.parametrize(
    ("name", "groups"),
    [("{}_Rosalind_1970/{}.png", "folder"), ("{}_{}.png", f"({'|'.join(SURNAMES)})")],
)
def test_nothing_in_a_model_spells_a_patients_name(tmp_path, name, groups):
    names = [
        f"{'ab'[number % 2]}/{name.format(surname, view)}"
        for number, surname in enumerate(SURNAMES)
        for view in range(2)
    ]
    model = fitted(write(tmp_path / "cells", names), groups=groups)
    content = b"".join(file.read_bytes() for file in model.iterdir()).lower()
    assert not [
        word for word in [*SURNAMES, "Rosalind"] if word.lower().encode() in content
    ]

    shutil.rmtree(tmp_path / "cells")
    for seed, surname in enumerate(["BIRCH", "Willow"]):
        save(tmp_path / "new" / name.format(surname, 0), noise(seed))
    assert predict(model, tmp_path / "new")["trained_on"].tolist() == ["group", ""]


def test_a_patient_of_the_file_names_is_known_in_a_table(tmp_path):
    names = [f"{'ab'[n % 2]}/H0{n}_{view}.png" for n in range(6) for view in "12"]
    model = fitted(write(tmp_path / "cells", names), groups=r"H(\d+)")
    for seed in range(2):
        save(tmp_path / f"{seed}.png", noise(seed))
    (tmp_path / "new.csv").write_text("path,patient\n0.png,H3\n1.png,H33\n")
    assert predict(model, tmp_path / "new.csv")["trained_on"].tolist() == ["group", ""]
