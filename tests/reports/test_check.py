import numpy as np
from PIL import Image
from support import noise, save, write_images

from melu_lib.cli import main


def check(source, capsys, *flags, out="sheet.png"):
    arguments = [str(source), "--preset", "demo", "--out", str(source.parent / out)]
    code = main(["check", *arguments, *flags])
    printed = capsys.readouterr()
    return code, printed.out + printed.err


def test_a_clean_set_passes_and_is_drawn(images, capsys):
    code, printed = check(images, capsys)
    assert code == 0 and "16 x 16 (16)" in printed and "warnings" not in printed
    with Image.open(images.parent / "sheet.png") as sheet:
        assert np.std(sheet.convert("L")) > 30


def test_every_fault_is_reported_in_one_go(images, capsys):
    (images / "dark/bad.png").write_bytes(b"no")
    (images / "notes.txt").touch()
    save(images / "rare/1.png", noise(1))
    save(images / "rare/2.png", noise(1))
    code, printed = check(images, capsys)
    assert code == 1
    for part in (
        "dark/bad.png",
        "notes.txt",
        "rare/1.png = rare/2.png",
        "folds cannot be made",
        "--class-weights",
    ):
        assert part in printed


def test_shrinking_and_shortcuts_are_warned_of(tmp_path, capsys):
    root = tmp_path / "set"
    for index in range(12):
        save(root / f"a/{index}.png", noise(index, (200 + index, 200)))
        save(root / f"b/{index}.png", noise(index, (300 + index, 200)), format="JPEG")
    printed = check(root, capsys, "--size", "16")[1]
    for part in ("--crop 64", "Image size alone", "File format alone"):
        assert part in printed
    assert "shrunk" not in check(root, capsys, "--size", "16", "--crop", "64")[1]


def test_undecided_groups_fail_after_the_set_is_described(tmp_path, capsys):
    names = [f"{'ab'[d % 2]}/plate{p}_donor{d}.png" for p in range(5) for d in range(6)]
    root = write_images(tmp_path / "set", names)
    code, printed = check(root, capsys)
    assert code == 1 and "16 x 16 (30)" in printed
    assert r"--groups 'plate(\d+)'" in printed and r"--groups 'donor(\d+)'" in printed
    code, printed = check(root, capsys, "--groups", r"donor(\d+)")
    assert code == 0 and "6 donors were read from the file names" in printed


def test_the_sheet_takes_the_place_of_no_image_and_of_no_study(images, capsys):
    before = (images / "dark/0.png").read_bytes()
    code, printed = check(images, capsys, out="cells/dark/0.png")
    assert code == 1 and "is an input" in printed
    assert (images / "dark/0.png").read_bytes() == before
    assert check(images, capsys, out="study")[0] == 1
    assert not (images.parent / "study").exists()
