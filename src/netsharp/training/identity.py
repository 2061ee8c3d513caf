"""What tells one training run from another: the data, the network and the settings, as the user gave them.

Nothing that a release or a library chooses is part of it: no default, no split, no decoded photo.
"""

import os
import zlib
from collections.abc import Iterator
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.columns.codes import apply_codes
from netsharp.data.dataset import is_sparse
from netsharp.data.photos import Photos
from netsharp.data.photos.folders import Member
from netsharp.graph import Array
from netsharp.options import CIRCUMSTANCES, Settings
from netsharp.training.checkpointer import DATA, NETWORK
from netsharp.training.designers import PLAIN, Net, is_built_in
from netsharp.training.digests import VALUES_AT_ONCE, digest, size_and_checksum, spelled
from netsharp.training.job import Job
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.design import Design


def identity_of(job: Job, problem: Problem, design: Design) -> dict[str, str]:
    """The settings that the user gave, with digests of the network and of all the data."""
    settings = problem.settings
    chosen = {
        field.name: spelled(getattr(settings, field.name))
        for field in fields(Settings)
        if field.name not in CIRCUMSTANCES and getattr(settings, field.name) != field.default
    }
    data = chain(_parts(job.data), _parts(job.validation), [problem.targets.values, problem.row_weights])
    return {NETWORK: _network_digest(job.net, design), **chosen, DATA: digest(data)}


def _network_digest(net: Net, design: Design) -> str:
    if net is None or is_built_in(net) or (isinstance(net, str) and net == PLAIN):
        return str(net or "default")
    source = design.network.source
    return digest(["".join(source.split())] if source else design.as_written)


def _parts(data: Dataset | Photos | None) -> Iterator[Any]:
    if isinstance(data, Photos):
        yield from map(_photo_part, data.sources)
        yield from _parts(data.splits.get("validation"))
    elif data is not None and data.tensors:
        yield from chain.from_iterable(data.tensors.items())
    elif data is not None:
        features = data.features
        yield from (
            (features.data, features.indices, features.indptr) if is_sparse(features) else _blocks(data)
        )
        # A resumed run keeps its categories, among which a renamed one would be unseen.
        yield from (sorted(map(str.lower, x.categories)) for x in data.columns or () if x.kind == "category")
        yield data.split_key and data.split_key.values


def _blocks(dataset: Dataset) -> Iterator[Array]:
    """The features in blocks of rows, with each column's categories numbered in the order of their names."""
    ranks = {
        position: np.array(column.categories, object).argsort().argsort().astype(np.float32)
        for position, column in enumerate(dataset.columns or ())
        if column.kind == "category"
    }
    step = 1 + VALUES_AT_ONCE // dataset.features.shape[1]
    for start in range(0, dataset.rows, step):
        block = dataset.features[start : start + step]
        if ranks:
            apply_codes(block := block.astype(np.float32), ranks)
        yield block


def _photo_part(source: Any) -> Array | tuple[int, int] | None:
    """A file is known by its bytes, since its pixels vary with the decoder."""
    match source:
        case Member():
            return source.info.file_size, source.info.CRC
        case bytes():
            return len(source), zlib.crc32(source)
        case str() | os.PathLike():
            try:  # a few broken photos are left out of training, and opening a pipe would wait for ever
                return size_and_checksum(Path(source)) if Path(source).is_file() else None
            except OSError:
                return None
    return np.asarray(source)
