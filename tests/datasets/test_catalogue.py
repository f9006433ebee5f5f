import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, class_folders, write_images

from melu_lib import load_dataset
from melu_lib.analysis import paper_accuracy
from melu_lib.datasets import archives
from melu_lib.datasets.catalogue import catalogue, needs_download
from melu_lib.support.files import file_hash


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MELU_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Points `cho` at an archive on a loopback server, and returns that archive."""
    archive = Path(
        shutil.make_archive(
            tmp_path / "site/cho", "gztar", class_folders(tmp_path / "images")
        )
    )
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=archive.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/cho.tar.gz"
        entry = replace(
            catalogue()["cho"], url=url, checksum=f"sha256:{file_hash(archive)}"
        )
        monkeypatch.setitem(catalogue(), "cho", entry)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield archive
        server.shutdown()


def test_the_catalogue_has_each_set_of_the_paper():
    codes = {entry.code for entry in catalogue().values() if not entry.shipped}
    assert len(codes) == 13 and codes <= set(paper_accuracy().reset_index().stack())


def test_the_shipped_sample_is_small_spread_over_the_slides_and_called_a_subset():
    data = load_dataset("kather_sample", 8, groups=r"CRC-Prim-HE-(\d+)")
    assert np.bincount(data.labels).tolist() == [50] * 8 and len(set(data.groups)) == 10
    assert "a subset" in data.notes[0] and "CC BY 4.0" in data.notes[0]
    assert (
        sum(
            path.stat().st_size for path in (ROOT / "data/kather_sample").rglob("*.jpg")
        )
        < 4e6
    )
    assert not needs_download("kather_sample") and needs_download("kather2016")


def test_a_set_is_downloaded_once(served):
    assert len(load_dataset("cho", 8)) == 16
    served.unlink()
    assert len(load_dataset("cho", 8)) == 16


@pytest.mark.parametrize("fault", ["changed", "gone"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(served, home, fault):
    served.write_bytes(b"other") if fault == "changed" else served.unlink()
    with pytest.raises(OSError, match=r"(?s)Cannot download cho.*Put the folder at"):
        load_dataset("cho")
    assert not list(home.glob("cho*"))


def test_an_archive_placed_by_hand_is_checked_and_never_replaced(served, home):
    (home / "cho.tar.gz").write_bytes(b"mine")
    with pytest.raises(ValueError, match="checksum"):
        load_dataset("cho")
    assert (home / "cho.tar.gz").read_bytes() == b"mine"
    served.replace(home / "cho.tar.gz")
    assert len(load_dataset("cho", 8)) == 16


def test_locate_labels_come_from_file_names(home):
    names = [
        f"000001_0{i}_NOMX_{c}_{stain}.tif"
        for i, c in enumerate(("ER", "Golgi"))
        for stain in ("dapi", "myc")
    ]
    write_images(home / "locate_endogenous/SubCellLoc/Endogenous", names)
    data = load_dataset("locate_endogenous", 8)
    assert (data.classes, data.paths) == (["ER", "Golgi"], names[1::2])


def test_unknown_and_unobtainable_names():
    with pytest.raises(ValueError, match="Did you mean 'lymphoma'"):
        load_dataset("limphoma")
    with pytest.raises(FileNotFoundError, match="No download address"):
        load_dataset("liver_aging")


def test_a_zip_reads_like_its_folder(tmp_path):
    archive = shutil.make_archive(
        tmp_path / "set", "zip", class_folders(tmp_path / "images")
    )
    assert (
        load_dataset(archive, 8).fingerprint
        == load_dataset(tmp_path / "images", 8).fingerprint
    )


def test_a_zip_with_backslashes_reads_like_its_folder(tmp_path):
    images = class_folders(tmp_path / "images")
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as zipped:
        zipped.writestr("dark\\", "")
        for path in images.glob("*/*"):
            zipped.writestr(f"{path.parent.name}\\{path.name}", path.read_bytes())
    assert (
        load_dataset(tmp_path / "set.zip", 8).fingerprint
        == load_dataset(images, 8).fingerprint
    )


def test_a_tar_with_linked_files_reads_like_its_folder(tmp_path):
    images = class_folders(tmp_path / "images")
    (images / "dark/soft.png").symlink_to("../light/0.png")
    (images / "light/hard.png").hardlink_to(images / "dark/0.png")
    archive = shutil.make_archive(tmp_path / "set", "gztar", images)
    assert load_dataset(archive, 8).fingerprint == load_dataset(images, 8).fingerprint


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_archives_cannot_write_outside_their_folder(tmp_path, kind):
    archive = tmp_path / ("a.zip" if kind == "zip" else "a.tar")
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("../escaped", "")
    else:
        with tarfile.open(archive, "w") as tarred:
            if kind == "link":
                link = tarfile.TarInfo("up")
                link.type, link.linkname = tarfile.SYMTYPE, ".."
                tarred.addfile(link)
            tarred.addfile(
                tarfile.TarInfo("up/escaped" if kind == "link" else "../escaped"),
                io.BytesIO(),
            )
    with pytest.raises(ValueError, match="outside"):
        archives.unpack(archive, tmp_path / "into/folder")
    assert not list((tmp_path / "into").iterdir())


def test_an_archive_past_the_limit_is_refused_from_its_header(tmp_path):
    entry = tarfile.TarInfo("huge.tif")
    entry.size = archives.MAX_UNPACKED_BYTES + 1
    (tmp_path / "a.tar").write_bytes(entry.tobuf())
    with pytest.raises(ValueError, match="limit of 100 GiB"):
        archives.unpack(tmp_path / "a.tar", tmp_path / "folder")
