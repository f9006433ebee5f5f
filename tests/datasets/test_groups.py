"""Which part of a path is the group. These read names alone, so they need no files."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from melu_lib.datasets.dicom import DicomIds
from melu_lib.datasets.grouping import spelling
from melu_lib.datasets.groups import grouping_in_paths, with_groups, with_groups_like
from melu_lib.datasets.listing import Listing

SUBJECTS, IMAGES = 12, 6
PEOPLE = [
    "ann",
    "bob",
    "cat",
    "dan",
    "eve",
    "fay",
    "gus",
    "hal",
    "ian",
    "joy",
    "kim",
    "lee",
]
STAINS = ["red", "green", "blue"]


def named(name, classes=("benign", "malignant")):
    """Each class has six subjects of six images. `name` is a format or a function."""
    paths, labels, subjects = [], [], []
    for s in range(SUBJECTS):
        label = classes[2 * s // SUBJECTS]
        for i in range(IMAGES):
            fields = {"label": label, "s": s + 1, "i": i, "n": IMAGES * s + i}
            text = name(**fields) if callable(name) else name.format(**fields)
            paths.append(f"{label}/{text}")
            labels.append(label)
            subjects.append(s)
    folders = [path.split("/")[1] if path.count("/") > 1 else "" for path in paths]
    return Listing(Path(), paths, labels, subfolders=folders), subjects


def code(seed):
    return np.random.default_rng(seed).bytes(16).hex()


def same_partition(one, other):
    return len(set(one)) == len(set(other)) == len(set(zip(one, other, strict=True)))


def offered(doubt):
    ways = re.findall(r"--groups .*?(?=  )", str(doubt))
    return [shlex.split(way)[1] for way in ways]


FOUND = [
    ("patient{s}_{i}.png", "patient"),
    ("Slide {s}_tile{i}.png", "slide"),
    ("slide{s}_cell{i}.png", "slide"),
    ("scan2024_case-{s}-{n}.png", "case"),
    ("{label}-PatientID_{s}-{i}.png", "patient"),
    ("sub-{s:02}_slice-{i}.png", "subject"),
    ("wellB{s:02}_f{i}.tif", "well"),
    ("plate{s}_wellA0{i}.tif", "plate"),
    ("7{s:03}_{n}.png", "group"),
    ("S{s}7{s}/IMG_{i}.png", "group"),
    ("h{s}_{i}.tif", "group"),
    (lambda s, i, **_: f"{'BCD'[s % 3]}{s}_{i}_00d04h.tif", "group"),
    ("m{s}_x{i}_y0.png", "group"),
    ("m{s}_40x_{i}.png", "group"),
    ("sj-03-28{s:02}_00{i}.tif", "group"),
    ("{label}_P{s}_x{i}_y0.png", "group"),
    ("{label}-101{s:02}-{i}.jpeg", "group"),
    ("SOB_B_A-14-22{s:02}-40-{i:03}.png", "group"),
    ("S21-1{s:02} [x={i}00,y=0,w=512,h=512].png", "group"),
    ("image4{s:02}_tile{i}.png", "group"),
    ("2024031{i}_103{s:02}.png", "group"),
    ("104{s:02}_slide{i}.png", "group"),
    ("patient{s}/{i}.png", "patient"),
    ("p{s}/IMG_{i}.png", "group"),
    ("{i}00X/patient{s}_{i}.png", "patient"),
    ("{i}00X/10{s:02}_{i}00.png", "group"),
    (lambda s, i, **_: f"patient{s}_slide{i % 2}_{i}.png", "patient"),
    (lambda s, i, **_: f"patient{s}_slide{100 + 2 * s + i % 2}_{i}.png", "patient"),
    (lambda s, i, **_: f"patient{s}_age{40 + s // 2}_{i}.png", "patient"),
    (lambda s, i, **_: f"{('patient', 'Patient 0')[i % 2]}{s}_{i}.png", "patient"),
    (lambda s, i, **_: f"{('P', 'p', 'P0')[i % 3]}{s}_{i}.png", "group"),
    (lambda s, i, **_: f"{9000 + s}_{512 * (i // 3)}_{512 * (i % 3)}.png", "group"),
    (lambda s, i, **_: f"{300 + s}_{('left', 'right')[i % 2]}_{i // 2}.png", "group"),
]


@pytest.mark.parametrize(("name", "noun"), FOUND)
def test_the_subject_is_found_and_its_option_finds_it_again(name, noun):
    listing, subjects = named(name)
    found = with_groups(listing)
    assert not found.doubt and found.grouping, listing.paths[:2]
    assert same_partition(found.groups, subjects), found.grouping
    assert (found.grouping.noun, found.grouping.automatic) == (noun, True)
    assert with_groups(listing, found.grouping.option).groups == found.groups
    assert with_groups(listing, "none").groups is None


@pytest.mark.parametrize(
    "name",
    [
        "{n}.png",
        "img_{n:04}.png",
        "{label}{n}_40x.png",
        "{label} ({n}).png",
        "patient{n}.png",
        "2024_{n}.png",
        "lesion_{label}_{n}.png",
        "slide_tile{n}.png",
        "row{s}_col{i}.png",
        "IMG_202403{s:02}_10150{i}.jpg",
        "Screenshot 2024-03-{s:02} at 10.15.0{i}.png",
        "tile_x{s}00_y{i}00.png",
        "{s:02}-03-2024_{n}.png",
        lambda n, **_: f"{('IMG', 'DSC')[n % 2]}_{4000 + n}.jpg",
        "{i}0X/{s}.png",
        lambda n, **_: f"{n % 36}.png",
        lambda n, **_: f"sample_{n % 36}.png",
        lambda n, **_: f"{n // 3}_{STAINS[n % 3]}.png",
        lambda n, **_: f"{code(n)}.png",
    ],
)
def test_numbers_dates_and_positions_are_no_groups(name):
    found = with_groups(named(name)[0])
    assert (found.grouping, found.groups, found.doubt) == (None, None, None)


@pytest.mark.parametrize(
    "name",
    [
        "plate{i}_donor{s}_1.png",
        "slide{i}_patient{s}.png",
        lambda s, i, **_: f"A{s}_B{(s + i) % 7}_{i}.png",
        lambda s, i, **_: f"{500 + s}_{701 + (s + i) % 7}_{i}.png",
        lambda s, i, **_: f"{PEOPLE[s - 1]}_{i}.png",
        lambda s, i, **_: f"{PEOPLE[s - 1]}/img_{i // 2}_{i % 2}.png",
        "{i:03}_slide{s}.png",
        "{i}_h{s}.tif",
        "{s}_{i}.png",
        "day{i}/mouse{s}.png",
        "{s}{i}A_{s}.png",
        lambda s, i, **_: f"{s}{'abcdef'[i]}.png",
        lambda s, i, **_: f"{'ABC'[s % 3]}{s // 3:02}f{i}.tif",
        lambda s, i, **_: f"r0{s % 3}c0{s // 3}f0{i}p01-ch1sk1.tiff",
        lambda s, i, **_: f"row{s % 3}_col{s // 3}_site{i}.tif",
        lambda s, i, **_: f"site{s % 3}/{s // 3:02}/{i}.png",
        lambda s, i, **_: f"S2{s % 3}-{4100 + s}_{i}.png",
        lambda s, i, **_: f"{'patient' if s > 1 else 'control'}{s}_{i}.png",
        lambda s, i, **_: f"IMG_20240301_1015{s:02}_jpg.rf.{code(6 * s + i)}.jpg",
        lambda s, i, **_: f"{'brown-' * (s % 3)}leaf-{s}_png.rf.{code(6 * s + i)}.jpg",
    ],
)
def test_a_doubt_offers_each_way_on(name):
    listing, subjects = named(name)
    found = with_groups(listing)
    ways = offered(found.doubt)[:-2]
    assert found.groups is None and offered(found.doubt)[-2:] == ["copies", "none"]
    assert any(same_partition(with_groups(listing, w).groups, subjects) for w in ways)


def test_a_field_after_class_names_of_unequal_length_is_offered():
    listing, subjects = named("{label}_10{s:02}_{i}.png", ("high_grade", "normal"))
    ways = offered(with_groups(listing).doubt)[:-2]
    assert any(same_partition(with_groups(listing, w).groups, subjects) for w in ways)


@pytest.mark.parametrize(
    "name",
    [
        lambda n, **_: f"batch{n % 6}/{n}.png",
        lambda n, s, **_: f"batch{s}/{n}.png",
        lambda n, s, **_: f"202403{s:02}/{n}.png",
        lambda n, **_: f"{100 + n % 6}CANON/IMG_{n}.png",
        lambda n, **_: f"{('IMG', 'DSC')[n % 2]}_{n // 2}.png",
        lambda n, s, **_: f"img{n}_age{40 + s}.png",
    ],
)
def test_what_may_only_store_or_describe_the_images_is_not_taken(name):
    listing = named(name)[0]
    assert with_groups(listing).doubt
    answered = with_groups(listing, "copies")
    assert (answered.groups, answered.doubt) == (None, None)


def test_a_stray_name_is_a_group_of_its_own_and_is_named():
    listing, subjects = named("patient{s}_{i}.png")
    listing.paths[7], subjects[7] = "benign/rescan.png", -1
    found = with_groups(listing)
    assert same_partition(found.groups, subjects) and "rescan.png" in str(
        found.notes[0]
    )
    assert with_groups(listing, found.grouping.option).groups == found.groups


def with_columns(**columns):
    listing, subjects = named("{n}.png")
    for heading, cell in columns.items():
        listing.columns[heading] = [str(cell(n)) for n in range(len(subjects))]
    return listing, subjects


@pytest.mark.parametrize("heading", ["patient_id", "PatientID", "Case No", "lesion_id"])
def test_a_column_that_names_a_subject_is_the_group(heading):
    others = {"patient_age": lambda n: n % 7, "site": lambda n: n % 5}
    listing, subjects = with_columns(**others, **{heading: lambda n: n // IMAGES})
    found = with_groups(listing)
    assert found.grouping.option == heading and same_partition(found.groups, subjects)


def test_columns_that_cross_or_have_gaps_are_a_doubt():
    crossed = with_columns(donor=lambda n: n // IMAGES, plate=lambda n: n % 5)[0]
    assert offered(with_groups(crossed).doubt)[:-2] == ["donor", "plate"]
    gaps = with_columns(patient=lambda n: n // IMAGES if n else "")[0]
    assert "is empty for benign/0.png" in str(with_groups(gaps).doubt)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("eye_id", lambda n: n % 9),
        ("fish", lambda n: n // IMAGES),
        ("MRN", lambda n: 4000 + n % 9),
    ],
)
def test_another_column_of_ids_is_asked_about(heading, cell):
    listing = with_columns(age=lambda n: 30 + n % 7, **{heading: cell})[0]
    assert offered(with_groups(listing).doubt)[:-2] == [heading]


@pytest.mark.parametrize(
    ("patient", "noun", "count"),
    [
        (lambda s, i: f"X{s // 2}", "patient", 6),
        (lambda s, i: "", "examination", 12),
        (lambda s, i: "Anonymous", "examination", 12),
        (lambda s, i: f"X{s // 2}" if i else "", "patient", 6),
        (lambda s, i: f"X{s // 2}" if s > 1 else "", "patient", 7),
    ],
)
def test_dicom_without_a_patient_falls_back_on_its_examination(
    monkeypatch, patient, noun, count
):
    def ids(path):
        subject, image = divmod(int(path.stem[2:]), IMAGES)
        return DicomIds(patient(subject, image), study=f"1.2.{subject}")

    monkeypatch.setattr("melu_lib.datasets.fields.dicom_ids", ids)
    listing, subjects = named("IM{n}.dcm")
    found = with_groups(listing)
    assert (found.grouping.noun, len(set(found.groups))) == (noun, count)
    assert len(set(zip(subjects, found.groups, strict=True))) == SUBJECTS


def test_different_names_keep_different_spellings():
    names = ["7", "70", "7.5", "H7", "B7", "7a", "1-17", "11-7", "ann", "P"]
    assert len(set(map(spelling, names))) == len(names)


def bare(*paths):
    return Listing(Path(), list(paths), [""] * len(paths))


@pytest.mark.parametrize(
    ("name", "new", "groups"),
    [
        ("patient{s}_{i}.png", ["patient40_1.png", "patient40_2.png"], ["40", "40"]),
        ("patient{s}_{i}.png", ["scan_1.png"], None),
        ("10{s:02}_{i}.png", ["2001_1.png", "2002_1.png"], ["2001", "2002"]),
        ("10{s:02}_{i}.png", ["scan_1.png", "scan_2.png"], None),
        ("10{s:02}_{i}.png", ["1.png", "2.png"], None),
        ("p{s}/{i}.png", ["p20/1.png", "p21/1.png"], ["p20", "p21"]),
        ("p{s}/{i}.png", ["new/1.png", "new/2.png"], None),
    ],
)
def test_an_earlier_reading_is_used_where_new_names_fit(name, new, groups):
    earlier = with_groups(named(name)[0]).grouping
    assert with_groups_like(bare(*new), earlier).groups == groups


def test_stored_paths_alone_show_their_groups():
    listing = named("slide{s}_{i}.png")[0]
    found = grouping_in_paths(listing.paths, [0] * 36 + [1] * 36)
    assert found.sentence(12) == (
        "12 slides were found in the file names: benign/slide1_0.png is of slide 1."
    )
