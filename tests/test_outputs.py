import errno
import os
from unittest.mock import Mock

import pytest

from melu_lib.support.outputs import (
    filling,
    own_files,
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
