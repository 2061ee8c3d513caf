"""IDX and NPZ files, sound and unsound."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest

from netsharp.data import ReadOptions, read_dataset
from netsharp.data.formats import file
from netsharp.data.formats.arrays import array_names, read_arrays
from netsharp.errors import NetsharpError

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([3, 1, 4, 1], np.uint8)


def idx(array, shape=None, code=0x08):
    shape = shape or array.shape
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape) + array.tobytes()


def write_idx(folder, images, labels=LABELS):
    (folder / "a-labels-idx1-ubyte").write_bytes(idx(labels))
    (folder / "a-images-idx3-ubyte").write_bytes(images)
    return folder / "a-images-idx3-ubyte"


def write_npz(folder, **arrays):
    np.savez_compressed(folder / "a.npz", **arrays)
    return folder / "a.npz"


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("a-images-idx3-ubyte", "a-labels-idx1-ubyte"),
        ("a-images.idx3-ubyte", "a-labels.idx1-ubyte"),
        ("a-images-idx3-ubyte.gz", "a-labels-idx1-ubyte.gz"),
        ("a-images.idx3-ubyte", "a-labels-idx1-ubyte.gz"),
        ("images-A-IMAGES-IDX3-UBYTE.GZ", "images-a-labels-idx1-ubyte"),
        ("images.idx", "labels.idx"),
    ],
)
def test_idx_labels_are_found_beside_the_images(tmp_path, images, labels):
    for name, array in ((images, IMAGES), (labels, LABELS)):
        (tmp_path / name).write_bytes(
            gzip.compress(idx(array)) if name.lower().endswith("gz") else idx(array)
        )
    dataset = read_dataset(tmp_path / images)
    assert dataset.features.dtype == np.uint8 and dataset.features.tolist() == IMAGES.reshape(4, 6).tolist()
    assert dataset.labels.tolist() == LABELS.tolist()


def test_idx_is_big_endian(tmp_path):
    path = write_idx(tmp_path, idx((IMAGES / 2).astype(">f4"), code=0x0D))
    assert read_dataset(path).features[0].tolist() == [0, 0.5, 1, 1.5, 2, 2.5]


def test_only_prediction_does_without_the_labels_file(tmp_path):
    path = write_idx(tmp_path, idx(IMAGES))
    (tmp_path / "a-labels-idx1-ubyte").unlink()
    assert read_dataset(path, ReadOptions(labelled=False)).rows == 4
    with pytest.raises(NetsharpError, match="put a-labels-idx1-ubyte beside it"):
        read_dataset(path)


def test_real_mnist(mnist_dir):
    dataset = read_dataset(next(mnist_dir.glob("t10k-images*")))
    assert dataset.features.shape == (10_000, 784)
    assert dataset.labels[:5].tolist() == [7, 2, 1, 0, 4]


BAD_IMAGES = {
    "cut in the header": (idx(IMAGES)[:9], "cut short"),
    "cut in the data": (idx(IMAGES)[:-1], "promises 4 x 2 x 3 values, but 23 follow"),
    "too long": (idx(IMAGES) + b"\0", "more follow"),
    "huge promise": (idx(IMAGES, (2**32 - 1,) * 3), "limit is 256 MB or 100 times"),
    "no rows": (idx(IMAGES[:0]), "holds no rows"),
    "cut gzip": (gzip.compress(idx(IMAGES))[:-6], "cut short or damaged"),
    "unknown type": (idx(IMAGES, code=0x77), "not an IDX file"),
    "labels": (idx(LABELS), "name the images file"),
    "other count": (idx(IMAGES[:3]), "3 rows, but a-labels-idx1-ubyte has 4 labels"),
}


@pytest.mark.parametrize(("images", "message"), BAD_IMAGES.values(), ids=BAD_IMAGES)
def test_bad_idx(tmp_path, images, message):
    with pytest.raises(NetsharpError, match=message):
        read_dataset(write_idx(tmp_path, images))


def test_decompression_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "FREE_BYTES", 1_000_000)
    zeros = np.zeros((4, 1_000_000), np.uint8)
    for path in (write_idx(tmp_path, gzip.compress(idx(zeros))), write_npz(tmp_path, X=zeros, y=LABELS)):
        with pytest.raises(NetsharpError, match="store it uncompressed"):
            read_dataset(path)
    assert read_dataset(write_idx(tmp_path, idx(zeros))).rows == 4


@pytest.mark.parametrize(
    ("examples", "dtype"),
    [
        (IMAGES, "uint8"),
        (IMAGES.astype(">i8"), "uint8"),
        (np.asfortranarray(IMAGES), "uint8"),
        (IMAGES > 5, "uint8"),
        (np.asfortranarray(IMAGES / 4), "float32"),
        (np.array([1, 2, 3, 256]), "float32"),
    ],
)
def test_npz_examples_become_rows(tmp_path, examples, dtype):
    features = read_dataset(write_npz(tmp_path, X=examples, y=LABELS)).features
    assert features.dtype == dtype and features.flags.c_contiguous
    assert np.array_equal(features, examples.reshape(4, -1))


@pytest.mark.parametrize(
    "labels", [list("abéd"), [b"a", b"b", "é".encode(), b"d"], [["a"], ["b"], ["é"], ["d"]]]
)
def test_npz_labels_may_be_text(tmp_path, labels):
    assert read_dataset(write_npz(tmp_path, x=IMAGES, Y=labels)).labels.tolist() == list("abéd")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": IMAGES}, 'no array named X, only "x_train"'),
        ({"X": IMAGES}, "no array named y"),
        ({}, "a zip archive with no CSV file"),
        ({"X": IMAGES, "y": LABELS.astype(object)}, "Python objects, which are unsafe"),
        ({"X": IMAGES.astype(str), "y": LABELS}, "convert it with X.astype"),
        ({"X": IMAGES, "y": np.eye(4)}, "argmax"),
        ({"X": np.array([[1, 2], [3, np.inf]]), "y": [0, 1]}, "row 2, column 2: .* found inf"),
        ({"X": np.array([[1e300]]), "y": [0]}, r"found 1e\+300"),
        ({"X": IMAGES, "y": [0, 1, np.inf, 2]}, "y row 3"),
        ({"X": 5, "y": 1}, "holds no rows"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    with pytest.raises(NetsharpError, match=message):
        read_dataset(write_npz(tmp_path, **arrays))


@pytest.mark.parametrize(("shape", "message"), [((5, 6), "cut short"), ((10**9, 10**9), "The limit is")])
def test_an_npz_header_that_lies(tmp_path, shape, message):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", member.getvalue() + IMAGES.tobytes())
    with pytest.raises(NetsharpError, match=message):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_never_misread(tmp_path, save):
    path = tmp_path / "a.npz"
    save(path, X=IMAGES, y=LABELS)
    sound = path.read_bytes()
    for at in range(4, len(sound)):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert read_dataset(path).features.tolist() == IMAGES.reshape(4, 6).tolist()
            except NetsharpError as error:
                assert "a.npz" in str(error)


def test_options_that_name_columns_are_refused(tmp_path):
    with pytest.raises(NetsharpError, match="label doesn't apply"):
        read_dataset(write_npz(tmp_path, X=IMAGES, y=LABELS), ReadOptions(label="y"))


def test_arrays_keep_their_names_shapes_and_types(tmp_path):
    tokens, mask = np.arange(24, dtype=np.int16).reshape(2, 3, 4), np.array([True, False])
    np.savez_compressed(tmp_path / "t.npz", tokens=np.asfortranarray(tokens), mask=mask)
    np.save(tmp_path / "t.npy", tokens)
    found = {}
    for path in (tmp_path / "t.npz", tmp_path / "t.npy"):
        found |= read_arrays(path, array_names(path))
    assert list(found) == ["tokens", "mask", "X"]
    for array, expected in zip(found.values(), (tokens, mask, tokens), strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)


def test_only_plain_numpy_arrays_are_read_by_name(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for name, message in (
        ("t.csv", "no array named X"),
        ("objects.npy", "unsafe"),
        ("none.npz", "cannot read"),
    ):
        with pytest.raises(NetsharpError, match=message):
            read_arrays(tmp_path / name, ["X"])


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_archive_is_named_as_one(tmp_path, mode, kind):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n")
    with tarfile.open(tmp_path / "photos.tar", mode, format=kind) as archive:
        archive.add(tmp_path / "a.png", "cat/a.png")
    with pytest.raises(NetsharpError, match=r"photos\.tar is a tar archive; unpack it"):
        read_dataset(tmp_path / "photos.tar")
