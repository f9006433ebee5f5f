import errno
import os
from unittest.mock import Mock

import pytest

from melu_lib.support import ledger
from melu_lib.support.files import file_hash
from melu_lib.support.ledger import LEDGER, own_files
from melu_lib.support.outputs import (
    Run,
    filling,
    renew,
    settle_file,
    settle_files,
    settle_folder,
    writing,
)


def write(path, text):
    with writing(settle_file(path)) as scratch:
        scratch.write_text(text)


def test_an_output_is_replaced_until_the_user_changes_it(tmp_path):
    table = tmp_path / "out/p.csv"
    write(table, "first")
    write(table, "second")
    assert table.read_text() == "second" and own_files([table]) == {table}
    table.write_text("second,my notes")
    with pytest.raises(FileExistsError, match="changed since"):
        write(table, "third")
    assert table.read_text() == "second,my notes"


def test_a_file_saved_while_the_command_works_is_kept(tmp_path):
    table = settle_file(tmp_path / "p.csv")
    with pytest.raises(FileExistsError), writing(table) as scratch:
        scratch.write_text("ours")
        table.write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_an_input_is_refused_under_any_name_even_if_melu_wrote_it(tmp_path):
    write(tmp_path / "p.csv", "rows")
    (tmp_path / "link.csv").symlink_to("p.csv")
    with pytest.raises(FileExistsError, match="is an input"):
        settle_file(tmp_path / "link.csv", inputs=[tmp_path / "p.csv"])
    write(tmp_path / "link.csv", "new rows")
    assert (tmp_path / "p.csv").read_text() == "new rows"


def test_a_place_that_cannot_take_the_output_is_named(tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(NotADirectoryError, match="notes is a file"):
        settle_file(tmp_path / "notes/a/p.csv")
    with pytest.raises(IsADirectoryError):
        settle_file(tmp_path)
    with pytest.raises(ValueError, match=r"must end in \.png"):
        settle_file(tmp_path / "study", suffix=".png")
    with pytest.raises(ValueError, match="Two outputs"):
        settle_files([tmp_path / "a.png", tmp_path / "A.png"])
    with pytest.raises(FileExistsError, match="not empty"):
        settle_folder(tmp_path, empty=True)
    monkeypatch.setattr(os, "mkdir", Mock(side_effect=OSError(errno.EROFS, "")))
    with pytest.raises(PermissionError, match="read-only"):
        settle_folder(tmp_path / "new/deeper")


@pytest.mark.parametrize("is_there", [False, True])
def test_a_folder_is_filled_whole_or_not_at_all(tmp_path, is_there):
    folder = tmp_path / "model"
    if is_there:
        folder.mkdir()
    with pytest.raises(KeyError), filling(folder) as scratch:
        (scratch / "half").touch()
        raise KeyError
    assert not list(folder.glob("*"))
    with filling(folder) as scratch:
        (scratch / "model.json").touch()
    assert os.listdir(folder) == ["model.json"]


def test_of_two_commands_that_fill_one_folder_the_later_never_starts(tmp_path):
    folder = tmp_path / "model"
    with filling(folder) as scratch:
        with pytest.raises(FileExistsError, match="is filling"), filling(folder):
            pytest.fail("it worked")
        (scratch / "model.json").write_text("first")
    with pytest.raises(FileExistsError, match="no longer empty"), filling(folder):
        pytest.fail("it worked")
    assert shown(folder) == {"model.json": "first"}


def test_filling_replaces_no_file_that_appeared_meanwhile(tmp_path):
    with pytest.raises(FileExistsError), filling(tmp_path) as scratch:
        (scratch / "README.md").write_text("ours")
        (tmp_path / "README.md").write_text("theirs")
    assert shown(tmp_path) == {"README.md": "theirs"}


def shown(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def run(folder, text, main, *others, fails=False):
    paths = [folder / name for name in others]
    with Run(folder / main, paths, [folder / "maps"]) as outputs:
        for path in (folder / main, *paths):
            (outputs.draft(path.parent) / path.name).write_text(text)
        if fails:
            raise KeyboardInterrupt


def test_a_run_takes_the_place_of_the_last_one_wholly_or_not_at_all(tmp_path):
    run(tmp_path, "1", "p.csv", "p-groups.csv", "maps/a.png")
    first = shown(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "2", "p.csv", "maps/b.png", fails=True)
    assert shown(tmp_path) == first and not list(tmp_path.rglob("*.part"))
    (tmp_path / "my copy.csv").write_text("1")
    run(tmp_path, "3", "p.csv")
    assert shown(tmp_path) == {"p.csv": "3", "my copy.csv": "1"}
    assert not (tmp_path / "maps").exists()


@pytest.mark.parametrize("renamed", [False, True])
def test_a_run_neither_removes_nor_replaces_anothers_table(tmp_path, renamed):
    run(tmp_path, "1", "q.csv" if renamed else "p-groups.csv")
    if renamed:
        (tmp_path / "q.csv").rename(tmp_path / "p-groups.csv")
    run(tmp_path, "2", "p.csv")
    with pytest.raises(FileExistsError, match="belongs to another run"):
        run(tmp_path, "3", "p.csv", "p-groups.csv")
    assert shown(tmp_path) == {"p-groups.csv": "1", "p.csv": "2"}


def test_an_edited_file_of_the_last_run_stops_the_next(tmp_path):
    run(tmp_path, "1", "p.csv", "p-groups.csv")
    (tmp_path / "p-groups.csv").write_text("notes")
    with pytest.raises(FileExistsError, match="changed since"):
        Run(tmp_path / "p.csv")


def test_files_in_a_ledger_of_hashes_alone_are_replaced_and_never_removed(tmp_path):
    for name in ("p.csv", "p-groups.csv", "other.csv"):
        (tmp_path / name).write_text("1")
    (tmp_path / LEDGER).write_text(file_hash(tmp_path / "p.csv") + "\n")
    run(tmp_path, "2", "p.csv", "p-groups.csv")
    assert shown(tmp_path) == {"p.csv": "2", "p-groups.csv": "2", "other.csv": "1"}


def test_a_write_protected_file_is_left_alone(tmp_path):
    write(tmp_path / "p.csv", "final")
    (tmp_path / "p.csv").chmod(0o444)
    with pytest.raises(PermissionError, match="write-protected"):
        settle_file(tmp_path / "p.csv")
    with pytest.raises(PermissionError, match="write-protected"):
        renew(tmp_path / "p.csv", b"new")


def test_a_colleagues_ledger_stops_nobody(tmp_path, monkeypatch):
    def as_a_colleague(path, *mode, **options):
        if path.name == LEDGER:
            raise PermissionError
        return open(path, *mode, **options)

    write(tmp_path / "theirs.csv", "1")
    monkeypatch.setattr(ledger, "open", as_a_colleague, raising=False)
    write(tmp_path / "mine.csv", "2")
    write(tmp_path / "mine.csv", "3")
    assert shown(tmp_path) == {"theirs.csv": "1", "mine.csv": "3"}


def test_a_file_that_is_renewed_is_kept_only_if_it_was_changed(tmp_path, capsys):
    page = tmp_path / "report.html"
    renew(page, b"1")
    renew(page, b"2")
    assert shown(tmp_path) == {"report.html": "2"}
    page.write_text("2, and a note")
    renew(page, b"3")
    (kept,) = tmp_path.glob("report-kept-*.html")
    assert shown(tmp_path) == {"report.html": "3", kept.name: "2, and a note"}
    assert kept.name in capsys.readouterr().out
