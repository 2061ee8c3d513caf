"""What the binary formats share: arrays whose headers can't be trusted."""

import io
from math import prod
from typing import IO, Any

import numpy as np

from netsharp.data.columns import Columns
from netsharp.data.dataset import Dataset, narrowed
from netsharp.data.spooling import spooled
from netsharp.errors import NetsharpError, Option, Place
from netsharp.graph.node import Array

# A file may always unpack to this much, and beyond it to a multiple of its size. MNIST's is 5.
FREE_BYTES = 256_000_000
LARGEST_EXPANSION = 100
CHUNK_BYTES = 1_000_000
FORMATS = "CSV, JSON Lines, Parquet, xlsx, IDX, NPZ and CNTK Text Format"


def read_array(
    stream: IO[bytes] | io.BufferedIOBase,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    stored: int,
    origin: str,
) -> Array:
    """The rest of a stream, flat. Its header promised `shape`, and its file takes `stored` bytes."""
    promise = f"its header promises {' x '.join(f'{size:,}' for size in shape)} values"
    if not shape or min(shape) <= 0 or not dtype.itemsize:
        raise NetsharpError(f"{origin} holds no rows of data: its shape is {shape}")
    size = prod(shape) * dtype.itemsize
    if size > max(FREE_BYTES, LARGEST_EXPANSION * stored):
        raise NetsharpError(
            f"{origin}: {promise}, or {size:,} bytes, in a file of {stored:,} bytes. The limit is "
            f"{FREE_BYTES // 1_000_000} MB or {LARGEST_EXPANSION} times the file's size, whichever is more; "
            "if the file is sound, store it uncompressed"
        )
    # Grown as the bytes arrive, so a header that lies costs no memory.
    content = bytearray()
    while len(content) < size and (chunk := stream.read(min(CHUNK_BYTES, size - len(content)))):
        content += chunk
    if len(content) < size:
        raise NetsharpError(
            f"{origin} is cut short: {promise}, but {len(content) // dtype.itemsize:,} follow; "
            "copy or download it again"
        )
    if stream.read(1):  # also makes a compressed stream verify its checksum
        raise NetsharpError(f"{origin} is damaged: {promise}, but more follow; copy or download it again")
    return np.frombuffer(content, dtype)


def refuse_column_options(wanted: Columns, origin: str) -> None:
    given = [name for name in ("ignore", "label", "keep", "split_by") if getattr(wanted, name)]
    for name in (*given, *(kind for _, kind in wanted.kinds)):
        raise NetsharpError(
            f"{origin} has no named columns, so ", Option(name), " doesn't apply; leave it out"
        )


def from_arrays(examples: Array, labels: Array | None, origin: str, labels_origin: str) -> Dataset:
    """Examples of any shape become rows."""
    features = examples.reshape(len(examples), -1)
    if features.dtype != np.uint8:
        with np.errstate(over="ignore"):
            values = features.astype(np.float32, order="C", copy=False)
        _refuse(np.isinf(values), features, origin)
        features = narrowed(values)
    if labels is not None:
        if labels.size != len(labels):
            raise NetsharpError(
                f"{labels_origin} has shape {labels.shape}, but each row takes one label; "
                "turn one-hot rows into class numbers with argmax"
            )
        if len(labels) != len(features):
            raise NetsharpError(
                f"{origin} has {len(features):,} rows, but {labels_origin} has {len(labels):,} labels"
            )
        labels = labels.reshape(-1).astype(labels.dtype.newbyteorder("="))
        if labels.dtype.kind == "f":
            _refuse(~np.isfinite(labels[:, None]), labels[:, None], labels_origin)
    return Dataset(spooled(np.ascontiguousarray(features)), labels, origin=origin)


def _refuse(unusable: Array, originals: Array, origin: str) -> None:
    if unusable.any():
        row, column = divmod(int(unusable.argmax()), unusable.shape[1])
        raise NetsharpError(
            Place(origin, row + 1, position=column, value=str(originals[row, column]), unit="row"),
            ": expected a finite number between -3.4e38 and "
            f"3.4e38, found {originals[row, column]}; replace it, or delete the row",
        )
