"""Small made-up files under the names that the manual uses."""

import gzip
import re
import shutil
import struct

import numpy as np
import polars as pl
from cntk_files.recording import recorded
from cntk_files.recording_sequences import ARCHIVE
from decisions.tables import payments, prices
from manual.pages import ROOT
from onnx_files.writing import TAGGER, written
from PIL import Image
from text.messages import tickets
from trees.files import LIGHTGBM

import netsharp as ns

_MAKERS = {}
_TINY = "input X auto; hidden H [4] from X all; output Y auto from H all;"
_PHOTO_NET = "input X [3, 8, 8]; output Y auto from X all;"


def provide(text, folder):
    """Make the files that a command or a snippet reads, unless an earlier one has written them."""
    read = re.sub(r"(?<= )-o \S+", "", text)
    for name in {word.rstrip(".") for word in re.findall(r"[\w.-]+", read)} & _MAKERS.keys():
        if not (folder / name).exists():
            _MAKERS[name](folder / name)


def _makes(*names):
    def register(maker):
        _MAKERS.update(dict.fromkeys(names, maker))
        return maker

    return register


def _random():
    return np.random.default_rng(0)


def _fitted(X, y, net=_TINY):
    return ns.NeuralNetClassifier(net, epochs=20, validation_fraction=0, random_state=0).fit(X, y)


@_makes("examples")
def _examples(path):
    shutil.copytree(ROOT / "examples", path)


@_makes("script.nn")
def _script(path):
    path.write_text(_TINY)


# Tables


def _customers():
    ages = _random().integers(18, 80, 120)
    return pl.DataFrame(
        {
            "id": [f"A{n}" for n in range(120)],
            "age": ages,
            "plan": ["basic", "plus", "family"] * 40,
            "member": [True, False] * 60,
            "joined": np.datetime64("2023-01-01") + _random().permutation(120),
            "Churn": np.where(ages > 40, "stayed", "left"),
        }
    )


@_makes("churn.csv", "new.csv", "customers.csv")
def _churn_table(path):
    _customers().write_csv(path)


@_makes("payments.csv", "later.csv")
def _payments_table(path):
    payments(400, len(path.name)).write_csv(path)


@_makes("homes.csv", "offers.csv")
def _prices_table(path):
    prices(200, len(path.name)).write_csv(path)


@_makes("tickets.csv")
def _tickets_table(path):
    tickets(90).write_csv(path)


@_makes("big.csv", "data.csv")
def _table_with_another_label(path):
    _customers().rename({"Churn": "label" if path.stem == "big" else "Class"}).write_csv(path)


@_makes("churn.netsharp")
def _churn_model(path):
    _fitted(_customers().drop("id", "Churn"), _customers()["Churn"]).save(path)


@_makes("titanic.netsharp")
def _titanic_model(path):
    rows = [{"Pclass": n % 3, "Sex": ["male", "female"][n % 2], "Age": n, "Fare": n % 7} for n in range(40)]
    _fitted(rows, ["died", "survived"] * 20).save(path)


# Digits


def _digits(side=28):
    """A bar whose height tells the class, among specks."""
    labels = np.arange(120, dtype=np.uint8) % 10
    images = (_random().random((120, side, side)) < 0.1) * np.uint8(100)
    images[np.arange(120), labels * side // 10] = 255
    return images.reshape(120, -1), labels


@_makes("mnist_train.csv", "mnist_test.csv")
def _digits_table(path):
    pixels, labels = _digits()
    pl.from_numpy(pixels).with_columns(label=labels).write_csv(path)


def _digits_idx(path):
    pixels, labels = _digits()
    path.write_bytes(gzip.compress(struct.pack(">4i", 0x803, 120, 28, 28) + pixels.tobytes()))
    beside = path.with_name(path.name.replace("images-idx3", "labels-idx1"))
    beside.write_bytes(gzip.compress(struct.pack(">2i", 0x801, 120) + labels.tobytes()))


@_makes("digits.wasm")
def _digits_module(path):
    _fitted(*_digits(side=8)).export(path)


# Photos


@_makes("photo.jpg", "a.jpg", "cat.jpg")
def _photo(path, colour=(200, 40, 40)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16), colour).save(path)


@_makes("b.heic", "dog.heic")
def _heic_photo(path):
    shutil.copy(ROOT / "tests" / "photos" / "sideways.heic", path)


@_makes("photos", "more-photos", "folder")
def _photo_folders(path):
    for n in range(12):
        _photo(path / "cat" / f"{n}.jpg", (200, 40, 9 * n))
        _photo(path / "dog" / f"{n}.jpg", (40, 200, 9 * n))


@_makes("pets.netsharp")
def _photo_model(path):
    photos = _random().integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    _fitted(photos, ["cat", "dog"] * 10, _PHOTO_NET).save(path)


@_makes("churn.txt")
def _lightgbm_model(path):
    path.write_text(LIGHTGBM)


# ONNX files


@_makes("net.onnx")
def _onnx_network(path):
    written("(float[1,4] input) => (float[1,3] output) { output = Gemm(input, w_4x3, b_3) }", path)


@_makes("tagger.onnx")
def _onnx_tagger(path):
    written(TAGGER, path)


@_makes("measurements.csv", "measured.csv")
def _measurements(path):
    table = pl.from_numpy(_random().random((60, 4)))
    (table.with_columns(kind=np.arange(60) % 3) if path.stem == "measured" else table).write_csv(path)


# CNTK's files


def _write_ctf(path, features, labels):
    rows = zip(labels.astype(str), features.astype(str), strict=True)
    path.write_text("".join(f"|labels {' '.join(y)} |features {' '.join(x)}\n" for y, x in rows))


def _digits_ctf(path):
    pixels, labels = _digits()
    _write_ctf(path, pixels, np.eye(10, dtype=int)[labels])


@_makes("Train-3Classes_cntk_text.txt", "Test-3Classes_cntk_text.txt")
def _points_ctf(path):
    labels = np.eye(3, dtype=int)[np.arange(100) % 3]
    _write_ctf(
        path, 3 * labels[:, :2] + _random().normal(size=(100, 2)), labels[:, : 3 if "3" in path.name else 1]
    )


@_makes("tutorial")
def _tutorial_folder(path):
    path.mkdir()
    for name in ("Train", "Test", "Train-3Classes", "Test-3Classes"):
        _points_ctf(path / f"{name}_cntk_text.txt")


@_makes("mnist")
def _mnist_folder(path):
    path.mkdir()
    for part, name in ("train", "Train"), ("t10k", "Test"):
        _digits_idx(path / f"{part}-images-idx3-ubyte.gz")
        _digits_ctf(path / f"{name}-28x28_cntk_text.txt")


@_makes("02_OneConv.cntk")
def _config(path):
    """Our example, with CNTK's name for the block that trains."""
    for ours, name in ("02_one_conv.cntk", path.name), ("mnist.cntk", "mnist.cntk"):
        text = (ROOT / "examples" / "brainscript" / ours).read_text("utf-8")
        path.with_name(name).write_text(re.sub(r"Train\b(?!-)", "trainNetwork", text), "utf-8")


@_makes("old.model")
def _cntk_model(path):
    """CNTK itself saved it. It takes photos of 3 x 6 x 7, and has three classes."""
    path.write_bytes(recorded()["L.Dense(3)(photo)"]["v2"])


@_makes("tagger.model")
def _recurrent_cntk_model(path):
    path.write_bytes(recorded(ARCHIVE)["by_hand(s)"]["v2"])


@_makes("sentences.ctf")
def _sentences(path):
    path.write_text("0 |words 2:1 |tags 0:1\n0 |words 0:1 |tags 1:1\n1 |words 1:1 |tags 0:1\n")


@_makes("rows.csv")
def _rows_for_the_cntk_model(path):
    np.savetxt(path, _random().random((5, 3 * 6 * 7)), delimiter=",")


@_makes("classes.txt")
def _classes_of_the_cntk_model(path):
    path.write_text("cat\ndog\neel\n")
