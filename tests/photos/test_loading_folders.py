"""Folders and zips as people really make them."""

import io
import os
import shutil
import struct
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from netsharp.data.photos import as_photos, find_photos, holds_photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.model.sources import photo_dataset

DOT = ImageFormat(1, 1, 1)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def png(shade=0):
    file = io.BytesIO()
    Image.new("L", (6, 4), shade).save(file, "PNG")
    return file.getvalue()


def folder_of(names):
    """Each file is a photo whose shade is its place in `names`. A final slash makes an empty folder."""
    for shade, name in enumerate(names.split()):
        path = Path("set", name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(png(shade))
    return Path("set")


@pytest.fixture(params=["folder", "zip"])
def make(request):
    if request.param == "folder":
        return folder_of
    return lambda names: Path(shutil.make_archive("set", "zip", folder_of(names)))


def layout(photos):
    return {role: dict(Counter(part.labels.tolist())) for role, part in {"": photos, **photos.splits}.items()}


AB = {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("names", "expected", "note"),
    [
        ("a/1.png b/1.JPG", {"": AB}, None),
        ("one/two/a/1.png one/two/b/1.png", {"": AB}, None),
        ("a/x/1.png a/y/z/1.png b/1.png", {"": {"a": 2, "b": 1}}, None),
        ("train/a/1.png train/b/1.png", {"": AB}, None),
        (
            "w/Train/a/1.png w/Train/b/1.png w/VAL/A/1.png w/test/b/1.png",
            {"": AB, "validation": {"a": 1}, "test": {"b": 1}},
            None,
        ),
        (
            "training_set/x/a/1.png training_set/x/b/1.png test_set/x/a/1.png",
            {"": AB, "test": {"a": 1}},
            None,
        ),
        ("bus/1.png train/1.png", {"": {"bus": 1, "train": 1}}, None),
        ("valid/1.png invalid/1.png", {"": {"valid": 1, "invalid": 1}}, None),
        ("test/a/1.png test/b/1.png val/a/1.png", {"": {}, "test": AB, "validation": {"a": 1}}, None),
        ("a/1.png b/1.png cover.png", {"": AB}, 'left out 1 photo of no known class: "cover.png"'),
        ("w/a/1.png w/b/1.png cover.png", {"": AB}, "cover.png"),
        ("a/1.png b/1.png c/", {"": AB}, 'no photos are in "c"'),
        ("train/a/1.png train/b/1.png test/1.png", {"": AB}, "test/1.png"),
        ("train/a/1.png train/b/1.png test/unknown/1.png", {"": AB}, '"unknown"'),
        ("train/a/1.png train/b/1.png test/a/1.png more/1.png", {"": AB, "test": {"a": 1}}, "more/1.png"),
        (
            "train/a/1.png train/b/1.png val/a/1.png val/c/1.png",
            {"": AB, "validation": {"a": 1}},
            'lack: "c"',
        ),
        ("train/a/1.png test/a/1.png test/b/1.png", {"": {"a": 1}, "test": AB}, 'lack: "b"'),
        ("train/e\u0301/1.png test/\xe9/1.png", {"": {"\xe9": 1}, "test": {"\xe9": 1}}, None),
        (
            "a/1.png a/._1.png a/Thumbs.db b/1.png .DS_Store notes.txt __MACOSX/1.png .git/1.png .git/2.png",
            {"": AB},
            "skipped 6 stray files",
        ),
    ],
)
def test_layouts(make, names, expected, note):
    photos = find_photos(make(names), labelled=True)
    assert layout(photos) == expected
    assert note.replace("/", os.sep) in " ".join(photos.notes) if note else not photos.notes


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1.png 2.png", "2 photos outside any class's folder"),
        ("train/cat.1.png test/1.png", "train has 1 photo outside"),
        ("train/steam/1.png bus/1.png", "could be a class or the training photos"),
        ("a/notes.txt", 'holds no photos .*only "a.notes.txt"'),
    ],
)
def test_layouts_that_are_refused(make, names, message):
    with pytest.raises(NetsharpError, match=message):
        find_photos(make(names), labelled=True)


def test_the_order_is_by_name_and_labels_stay_with_their_photos(make):
    path = make("b/2.png a-b/1.png b/1/9.png a/1.png b/10.png")
    dataset = find_photos(path, labelled=True).decoded(DOT)
    assert dataset.features[:, 0].tolist() == [3, 1, 2, 4, 0]
    assert dataset.labels.tolist() == ["a", "a-b", "b", "b", "b"]
    assert dataset.kept["file"][0] == str(path / "a" / "1.png")
    assert find_photos(path, labelled=False)[1:3].decoded(DOT).features[:, 0].tolist() == [1, 2]


def test_files_keep_the_order_they_were_given_in():
    folder_of("z.png a/1.png a/2.png no-suffix")
    photos = as_photos(["set/z.png", Path("set/a"), "set/no-suffix"], [5, 6, 7, 8])
    assert photos.decoded(DOT).features[:, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(NetsharpError, match="each of the 2 photos"):
        as_photos("set/a", [1])
    with pytest.raises(NetsharpError, match=r"cannot read gone\.png: "):
        as_photos(["set/z.png", "gone.png"])


@pytest.mark.posix("making a link takes a privilege")
def test_links_are_followed_but_never_in_circles():
    root = folder_of("a/1.png b/1.png ../elsewhere/1.png")
    for link, target in {"a/up": "../..", "a/self": "self", "b/back": "..", "c": "../elsewhere"}.items():
        (root / link).symlink_to(target)
    photos = find_photos(root, labelled=True)
    assert layout(photos) == {"": {"a": 1, "b": 1, "c": 1}}
    assert "skipped 3" in photos.notes[0]


def test_a_few_broken_photos_are_left_out_of_training_but_never_out_of_prediction():
    root = folder_of(" ".join(f"{label}/{number}.png" for label in "ab" for number in range(10)))
    (root / "a/3.png").write_bytes(png()[:45])
    getattr(os, "mkfifo", Path.touch)(root / "b/pipe.png")
    dataset = find_photos(root, labelled=True).decoded(DOT)
    assert dataset.features[:, 0].tolist() == [0, 1, 2, *range(4, 20)]
    assert dataset.labels.tolist() == ["a"] * 9 + ["b"] * 10
    assert f"left out 2 of 21 photos: {root / 'a/3.png'} (damaged" in dataset.notes[0]
    for X in (root, find_photos(root, labelled=True)):
        with pytest.raises(NetsharpError, match=r"set.a.3\.png"):
            photo_dataset(X, None, DOT, 1)
    (root / "a/4.png").write_bytes(b"")
    with pytest.raises(NetsharpError, match="cannot read 3 of 21 photos"):
        find_photos(root, labelled=True).decoded(DOT)


def test_scoring_takes_the_test_split_and_says_so(make):
    path = make("train/a/1.png val/a/1.png test/a/1.png")
    dataset = photo_dataset(path, None, DOT, 1, labelled=True)
    assert (dataset.features.tolist(), dataset.notes) == ([[2]], ("scored the 1 test photo only",))
    assert photo_dataset(path, None, DOT, 1).rows == 3


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("set.zip", "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("set.zip")


@pytest.mark.parametrize(
    ("names", "expected", "note"),
    [
        ("Cat/1.png cat/1.png cat/2.png NA/1.png", {"NA": 1, "cat": 3}, "so they are one class"),
        ("a/1.png A/1.png", {"A": 1, "a": 1}, "differ only in letter case"),
    ],
)
def test_classes_that_differ_only_in_case(names, expected, note):
    """In a zip, since Windows and macOS can't hold such folders."""
    photos = find_photos(zip_of(dict.fromkeys(names.split(), png())), labelled=True)
    assert layout(photos) == {"": expected} and note in photos.notes[0]


def test_names_in_other_encodings():
    path = zip_of({"XX/1.png": png(), "caf#Y/1.png": png(), "w\\1.png": png()}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"XX/", "ü/".encode()).replace(b"#Y/", b"\x82s/"))
    photos = find_photos(path, labelled=True)
    assert photos.decoded(DOT).labels.tolist() == ["cafés", "w", "ü"]


@pytest.mark.linux("elsewhere a file's name is always Unicode")
def test_a_folder_whose_name_is_not_text():
    folder = folder_of(os.fsdecode(b"caf\xe9/1.png b/1.png"))
    assert find_photos(folder, labelled=True).decoded(DOT).labels.tolist() == ["b", "caf\\xe9"]


def test_a_zip_from_japanese_windows():
    """The second byte of 表 is a backslash's."""
    path = zip_of({"AAa/1.png": png(), "AAb/1.png": png(), "CC/1.png": png()}, zipfile.ZIP_STORED)
    content = path.read_bytes().replace(b"AA", "表".encode("cp932")).replace(b"CC/", "猫/".encode("cp932"))
    path.write_bytes(content)
    named = find_photos(path, labelled=True, encoding="cp932")
    assert (named.decoded(DOT).labels.tolist(), named.notes) == (["猫", "表a", "表b"], ())
    unnamed = find_photos(path, labelled=True)
    assert len(set(unnamed.labels)) == 3 and 'encoding="cp932"' in unnamed.notes[0]
    with pytest.raises(NetsharpError, match='names that are not in "utf-8"'):
        find_photos(path, labelled=True, encoding="utf-8")


def test_a_name_that_the_archiver_repeats_in_unicode():
    stored, meant = "кот/1.png".encode("cp866"), "кот/1.png".encode()
    member = zipfile.ZipInfo("XXX/1.png")
    member.extra = struct.pack("<HHBI", 0x7075, 5 + len(meant), 1, zlib.crc32(stored)) + meant
    path = zip_of({member: png()})
    path.write_bytes(path.read_bytes().replace(b"XXX/1.png", stored))
    photos = find_photos(path, labelled=True)
    assert (photos.decoded(DOT).labels.tolist(), photos.notes) == (["кот"], ())


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (8, b"\1", "protected by a password"),
        (10, b"\x09", "unusual method"),
        (27, b"\x7f", "would unpack to"),
    ],
)
def test_zips_that_are_refused_before_unpacking(offset, value, message):
    path = zip_of({"a/1.png": png()})
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\1\2") + offset] = value[0]
    path.write_bytes(content)
    with pytest.raises(NetsharpError, match=message):
        find_photos(path, labelled=True)


def test_a_zip_nested_without_end_is_refused():
    with pytest.raises(NetsharpError, match="limit is 1,024"):
        find_photos(zip_of({"a/" * 30_000 + "1.png": png()}), labelled=True)


def test_what_holds_photos():
    assert holds_photos(folder_of("no-suffix")) and holds_photos("set/no-suffix")
    assert holds_photos(zip_of({"a/1.png": png(), "a/2.png": png(), "list.csv": ""}))
    assert not holds_photos(zip_of({"logo.png": png(), "table.csv": "a,b"}))
    assert not holds_photos(zip_of({"[Content_Types].xml": "", "xl/media/1.png": png()}))
    np.savez("arrays.npz", x=np.zeros(3))
    Path("table").write_text("BMI,age,label\n21,30,a\n")
    getattr(os, "mkfifo", Path.touch)(Path("pipe"))
    assert not any(map(holds_photos, ["arrays.npz", "table", "pipe", "missing"]))


def test_a_file_without_a_suffix_is_a_photo_if_it_starts_like_one(make):
    folder_of("a/ b/")
    Path("set/a/README").write_text("taken in May")
    path = make("a/0f3c b/download b/download.bak")
    photos = find_photos(path, labelled=True)
    assert holds_photos(path) and layout(photos) == {"": AB}
    assert "skipped 2 stray files" in photos.notes[0]


def test_one_photo_in_colour_makes_the_set_coloured():
    folder = folder_of(" ".join(f"a/{number:03}.png" for number in range(200)))
    (folder / "a/002.png").write_bytes(b"broken")
    assert find_photos(folder, labelled=False).is_grey
    Image.new("RGB", (6, 4), "red").save(folder / "a/001.png")
    assert not find_photos(folder, labelled=False).is_grey


def test_a_mistyped_folder_is_named():
    with pytest.raises(NetsharpError, match="cannot read fotos"):
        as_photos("fotos")
