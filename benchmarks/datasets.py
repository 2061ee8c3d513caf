"""The data: MNIST and photos from the folder that NETSHARP_DATA names, and two made-up sets."""

import os
import zipfile
from functools import lru_cache
from pathlib import Path

import numpy as np

from benchmarks.networks import PHOTO, SIGNAL
from netsharp.data import read_dataset
from netsharp.graph import Array

REPOSITORY = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("NETSHARP_DATA", REPOSITORY.parent / "shared" / "data"))
MNIST_FOLDER, PHOTO_ARCHIVE = FOLDER / "mnist", FOLDER / "cats-dogs.zip"

TITLES = {
    "mnist": "MNIST",
    "dense": "dense MNIST",
    "regression": "regression",
    "photos": "cats and dogs",
    "signals": "signals",
}
SOURCES = {"mnist": MNIST_FOLDER, "dense": MNIST_FOLDER, "photos": PHOTO_ARCHIVE}
PHOTO_COUNT = 4096
"""Every worker decodes them, and more would change no speed."""


def mnist(part: str) -> tuple[Array, Array]:
    """The uint8 pixels and int32 labels of "train" or "t10k"."""
    digits = read_dataset(MNIST_FOLDER / f"{part}-images-idx3-ubyte.gz")
    return digits.features, np.asarray(digits.labels, np.int32)


def write_mnist_csv(part: str, path: str) -> None:
    """In Kaggle's layout: `label`, then 784 pixels of 0..255."""
    import polars as pl

    pixels, labels = mnist(part)
    table = pl.from_numpy(pixels, [f"pixel{index}" for index in range(pixels.shape[1])], orient="row")
    table.insert_column(0, pl.Series("label", labels)).write_csv(path)


@lru_cache(maxsize=1)
def training_data(name: str) -> tuple[Array, Array]:
    """Rows of float32 features in no special order, with int32 classes or float32 targets."""
    rng = np.random.default_rng(0)
    if name.startswith("random"):
        return _random(rng, *map(int, name.split()[1:]))
    if name not in ("mnist", "dense"):
        return {"regression": _regression, "photos": _photos, "signals": _signals}[name](rng)
    pixels, labels = mnist("train")
    return _standardised(pixels) if name == "dense" else pixels / np.float32(255), labels


def _standardised(values: Array) -> Array:
    """With one mean for all columns: each pixel's own mean would leave a digit's blank corners at zero."""
    features = values.reshape(len(values), -1).astype(np.float32)
    features -= features.mean()
    features /= features.std()
    return features


def _regression(rng: np.random.Generator) -> tuple[Array, Array]:
    features: Array = rng.standard_normal((65_536, 20), np.float32)
    targets = np.tanh(features @ rng.normal(0, 0.3, (20, 8))) @ rng.normal(size=8)
    return features, (targets / targets.std()).astype(np.float32)


def random_name(features: int, percent: int, outputs: int) -> str:
    """Of made-up data in which this share of the values is not zero. One output is a regression."""
    return f"random {features} {percent} {outputs}"


def _random(rng: np.random.Generator, width: int, percent: int, outputs: int) -> tuple[Array, Array]:
    shape = min(65_536, max(4096, (1 << 24) // width)), width
    features = rng.standard_normal(shape, np.float32)
    if percent < 100:
        features = abs(features) * (rng.random(shape, np.float32) * 100 < percent)
    scores = features @ rng.standard_normal((width, outputs), np.float32)
    scores = (scores - scores.mean(0)) / scores.std(0)
    labels = scores.argmax(1).astype(np.int32)
    labels[:outputs] = range(outputs)  # or few features might leave a class out
    return features, scores[:, 0] if outputs == 1 else labels


def _photos(rng: np.random.Generator) -> tuple[Array, Array]:
    from PIL import Image

    with zipfile.ZipFile(PHOTO_ARCHIVE) as archive:
        listed = [name for name in archive.namelist() if name.startswith("train/") and name.endswith(".jpg")]
        names = rng.permutation(listed)[:PHOTO_COUNT]
        images = [Image.open(archive.open(name)).convert("RGB").resize(PHOTO[1:]) for name in names]
    labels = np.array(["/dog/" in name for name in names], np.int32)
    return _standardised(np.stack(images).transpose(0, 3, 1, 2)), labels


def _signals(rng: np.random.Generator) -> tuple[Array, Array]:
    """Noisy waves from six motion sensors. Each of six classes has its own frequency."""
    rows, (sensors, length) = 16_384, SIGNAL
    labels = rng.integers(6, size=rows, dtype=np.int32)
    phases = rng.uniform(0, 2 * np.pi, (rows, sensors, 1)).astype(np.float32)
    angles = np.outer(0.3 * (labels + 1), range(length)).astype(np.float32)
    noise = rng.standard_normal((rows, *SIGNAL), np.float32)
    return _standardised(np.sin(angles[:, None] + phases) + noise / 2), labels


def density(name: str) -> float:
    features, _ = training_data(name)
    return np.count_nonzero(features) / features.size
