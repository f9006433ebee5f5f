import shlex

import openpyxl
import pytest
from support import write_images

from melu_lib import load_dataset
from melu_lib.datasets.table import list_table

ROWS = [
    ["img/1.png", "NA", "p1"],
    ["img/2.png", "007", "p1"],
    ["img/10.png", "1.50", "p2"],
]
CLEAN = "path,label,group\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path, [row[0] for row in ROWS])


def load(folder, text, name="labels.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_dataset(folder / name, 8, **options)


def rows_of(data):
    return [
        [p, data.classes[label], g]
        for p, label, g in zip(data.paths, data.labels, data.groups, strict=True)
    ]


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case": CLEAN.replace("path,label,group", " File Name ,LABEL,Group"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Labels, second round\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\study\\img\\"),
    "spaces and quotes": CLEAN.replace(",p", ', "p')
    .replace("1\n", '1"\n')
    .replace("2\n", '2"\n'),
    "spare columns": CLEAN.replace("group\n", "group,fold,\n"),
    "sorted otherwise": "path,label,group\n"
    + "".join(",".join(row) + "\n" for row in ROWS[::-1]),
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(folder, form):
    assert rows_of(load(folder, SAVED[form])) == ROWS


def test_xlsx_cells_read_as_they_show(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this workbook"])
    sheet = book.create_sheet()
    for row in (
        ["A title"],
        [],
        ["Path", "Label", "Group"],
        ROWS[0],
        ["img/2.png", 7, "p1"],
        ["img/10.png", 1.5, "p2"],
    ):
        sheet.append(row)
    sheet["B5"].number_format, sheet["B6"].number_format = "000", "0.00"
    book.save(folder / "labels.xlsx")
    assert rows_of(load_dataset(folder / "labels.xlsx", 8)) == ROWS
    book.copy_worksheet(sheet)
    book.save(folder / "labels.xlsx")
    with pytest.raises(ValueError, match="2 sheets"):
        load_dataset(folder / "labels.xlsx", 8)


def test_any_column_can_be_the_group_and_folds_are_read(folder):
    text = (
        "path,label,Patient ID,fold\n"
        "img/1.png,a,x,1\nimg/2.png,b,y,2\nimg/10.png,a,x,train\n"
    )
    data = load(folder, text, groups="patient id")
    assert (data.groups.tolist(), data.given_folds.tolist()) == (
        ["x", "y", "x"],
        [0, 1, -1],
    )


def test_classes_that_differ_only_in_capitals_are_pointed_out(folder):
    assert "NA, na" in load(folder, CLEAN.replace("007", "na")).notes[0]


@pytest.mark.parametrize("spelling", ["P1", "p01"])
def test_a_patient_spelt_in_two_ways_is_one_group(folder, spelling):
    text = CLEAN.replace("007,p1", f"007,{spelling}")
    assert load(folder, text).groups.tolist() == ["p1", "p1", "p2"]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "notes", [('"blurry', "", ""), ('"blurry', 'a 5" dish', ""), ("", '"blurry', "")]
)
def test_a_stray_quote_does_not_swallow_rows(folder, notes, separator):
    rows = [
        ["path", "label", "group", "note"],
        *([*row, note] for row, note in zip(ROWS, notes, strict=True)),
    ]
    with pytest.raises(
        ValueError, match=rf"Row {2 if notes[0] else 3} .* opens a quote"
    ):
        load(folder, "".join(separator.join(row) + "\n" for row in rows))


def test_a_note_may_run_over_two_lines(folder):
    text = CLEAN.replace("group\n", "group,note\n").replace(
        "NA,p1", 'NA,p1,"blurry,\nlike img/2.png"'
    )
    assert rows_of(load(folder, text)) == ROWS


def test_paths_found_by_their_endings_are_pointed_out(folder):
    assert (
        "study\\img\\1.png as img/1.png"
        in load(folder, SAVED["another machine"]).notes[0]
    )
    assert not load(folder, CLEAN.replace("img/", f"{folder}/img/")).notes


def test_images_to_classify_need_no_valid_split(folder):
    (folder / "new.csv").write_text("path,split\nimg/1.png,external\nimg/2.png,\n")
    assert list_table(folder / "new.csv", needs_labels=False).paths == [
        "img/1.png",
        "img/2.png",
    ]


def test_every_faulty_row_is_named(folder):
    with pytest.raises(
        ValueError,
        match=r"(?s)row 5: there is no file x\.png.*row 6 has no label.*row 7 has more",
    ):
        load(folder, CLEAN + "x.png,a,p\nimg/1.png,,p\nimg/1.png,a,b,p\n")


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (CLEAN.replace("NA", "é").encode("cp1252"), "t.csv", "not UTF-8"),
        ("a,b\n1,2\n", "t.csv", "columns of t.csv are: a, b"),
        ("path,label\n", "t.csv", "no rows"),
        ("path,label,label\n", "t.csv", "two columns"),
        ("path,label,fold\nimg/1.png,a,1\nimg/2.png,b,#N/A\n", "t.csv", "not '#N/A'"),
        (
            "path,label\nD:/a/img/1.png,a\nD:/b/img/1.png,b\n",
            "t.csv",
            "both lead to img/1.png",
        ),
        (CLEAN, "t.xlsx", "Cannot read"),
    ],
)
def test_refusals_give_the_reason(folder, text, name, cause):
    with pytest.raises(ValueError, match=cause):
        load(folder, text, name)


@pytest.fixture
def contest(tmp_path):
    names = [f"train_images/IM_{number}.jpg" for number in range(4)]
    return write_images(tmp_path, [*names, "test_images/IM_0.jpg"])


def published(header, row):
    rows = [
        row.format(n=n, dx=("MEL", "NV")[n % 2], nv=n % 2, mel=1 - n % 2)
        for n in range(4)
    ]
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    "text",
    [
        published("lesion_id,image_id,dx,age", "L{n},IM_{n},{dx},5{nv}"),
        published(",image_name,target", "{n},IM_{n}.jpg,{dx}"),
        published("image,MEL,NV,UNK", "train_images/IM_{n},{mel}.0,{nv}.0,0.0"),
        "Second round\n\n" + published("Bild;Befund", "IM_{n};{dx}"),
    ],
)
def test_tables_as_competitions_publish_them(contest, text):
    data = load(contest, text)
    assert data.paths == [f"train_images/IM_{number}.jpg" for number in range(4)]
    assert (data.classes, data.labels.tolist()) == (["MEL", "NV"], [0, 1, 0, 1])


def offered(contest, text):
    """The options of each command that the refusal prints."""
    with pytest.raises(ValueError) as refusal:
        load(contest, text)
    for line in str(refusal.value).splitlines()[1:]:
        melu, check, table, *flags = shlex.split(line)
        assert (melu, check, table) == ("melu", "check", str(contest / "labels.csv"))
        names = [flag[2:].replace("-", "_") for flag in flags[::2]]
        yield dict(zip(names, flags[1::2], strict=True))


def test_two_columns_of_classes_get_a_command_each(contest):
    text = published("id,diagnosis,target", "IM_{n},{dx},{nv}")
    found = [load(contest, text, **options) for options in offered(contest, text)]
    assert [data.classes for data in found] == [["MEL", "NV"], ["0", "1"]]


def test_two_folders_of_images_get_a_command_each(contest):
    write_images(contest, [f"small/IM_{number}.jpg" for number in range(4)])
    text = published("id,dx", "IM_{n},{dx}")
    found = [load(contest, text, **options) for options in offered(contest, text)]
    assert [data.paths[0] for data in found] == [
        "small/IM_0.jpg",
        "train_images/IM_0.jpg",
    ]


def test_images_may_lie_apart_from_their_table(contest):
    (contest / "tables").mkdir()
    text = published("id,dx", "IM_{n},{dx}")
    with pytest.raises(ValueError, match="--images FOLDER"):
        load(contest / "tables", text)
    data = load(contest / "tables", text, images=contest / "train_images")
    assert data.paths[0] == "IM_0.jpg"


def test_a_namesake_elsewhere_does_not_stand_in_for_a_missing_file(contest):
    (contest / "train_images/IM_0.jpg").unlink()
    (contest / "test_images").rename(contest / "train_images/old")
    with pytest.raises(ValueError, match=r"row 2: there is no file IM_0\.jpg"):
        load(contest / "train_images", published("file,label", "IM_{n}.jpg,{dx}"))


def test_a_table_without_a_header_does_not_lose_its_first_row(contest):
    with pytest.raises(ValueError, match="has no header"):
        load(contest, published("", "IM_{n},{dx}"))


def test_one_and_one_point_zero_are_one_class_and_one_group(folder):
    text = "path,label,group\nimg/1.png,1,7\nimg/2.png,1.0,7.0\nimg/10.png,2.0,8\n"
    assert [row[1:] for row in rows_of(load(folder, text))] == [
        ["1", "7"],
        ["1", "7"],
        ["2", "8"],
    ]
