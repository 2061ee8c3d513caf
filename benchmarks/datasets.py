"""The data: MNIST from the folder that NETSHARP_DATA names, and a made-up regression."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from netsharp.data import read_dataset
from netsharp.graph import Array

REPOSITORY = Path(__file__).resolve().parent.parent
MNIST_FOLDER = Path(os.environ.get("NETSHARP_DATA", REPOSITORY.parent / "shared" / "data")) / "mnist"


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
    """float32 features, with int32 classes or float32 targets."""
    if name == "regression":
        rng = np.random.default_rng(0)
        features: Array = rng.standard_normal((65_536, 20), np.float32)
        targets = np.tanh(features @ rng.normal(0, 0.3, (20, 8))) @ rng.normal(size=8)
        return features, (targets / targets.std()).astype(np.float32)
    pixels, labels = mnist("train")
    features = pixels / np.float32(255)
    if name == "dense":
        # One mean for all pixels: each one's own mean would leave the blank corners at zero.
        features = (features - features.mean()) / features.std()
    return features, labels


def density(name: str) -> float:
    features, _ = training_data(name)
    return np.count_nonzero(features) / features.size
