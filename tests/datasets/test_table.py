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
    text = "path,label,Patient ID,fold\nimg/1.png,a,x,1\nimg/2.png,b,y,2\nimg/10.png,a,x,train\n"
    data = load(folder, text, groups="patient id")
    assert (data.groups.tolist(), data.given_folds.tolist()) == (
        ["x", "y", "x"],
        [0, 1, -1],
    )


def test_names_that_differ_only_in_capitals_are_pointed_out(folder):
    assert "P1, p1" in load(folder, CLEAN.replace("p2", "P1")).notes[0]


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
