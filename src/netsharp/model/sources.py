"""A file, a folder or photos as the data set that a model takes, for the commands and for Python."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.backends.ragged import Ragged
from netsharp.data import Dataset, ReadOptions, columns_for, read_blocks, read_dataset
from netsharp.data.dataset import TensorSpec, dense_rows
from netsharp.data.formats import is_ctf, is_ts
from netsharp.data.formats.arrays import (
    array_header,
    array_names,
    lengths_beside,
    read_arrays,
    refuse_column_options,
)
from netsharp.data.formats.file import DataFile, reading
from netsharp.data.formats.ts import read_ts
from netsharp.data.header import column_names
from netsharp.data.image_formats import FORMAT_NAMES
from netsharp.data.photo_tables import photos_in_table
from netsharp.data.photos import Photos, as_photos, find_photos, holds_photos
from netsharp.data.schema import NUMBER, ImageFormat
from netsharp.errors import NetsharpError, Option, Place
from netsharp.graph import Array, Shape
from netsharp.graph.padding import STEPS
from netsharp.model.inputs import as_dataset, for_model, for_schema
from netsharp.model.labels import checked_labels
from netsharp.model.schema import Schema
from netsharp.model.tensors import as_tensors
from netsharp.options import Reading, check_keywords, picked
from netsharp.wording import counted, listed, printable, quoted

_NO_PHOTOS = (
    "a CNTK model doesn't say how its pixels were ordered and scaled, so it takes photos only after "
    "`netsharp import OLD -o NEW.netsharp --channels rgb|bgr|grey --scale X`"
)
_ONLY_FOR_FILES = ("separator", "header", "sheet", "encoding")
_READING_OPTIONS = ("ignore", "decimal", "date_order", *_ONLY_FOR_FILES)
"""A model knows its columns' kinds, so these and `label` are all that a file can need."""
_PHOTOS = (
    "give the path of an image, a folder or a zip, a list of paths or of Pillow images, "
    "or uint8 arrays of [photos, height, width, 3]"
)


def dataset_for(
    schema: Schema, X: Any, y: Any, labelled: bool, threads: int | None, reading: Mapping[str, Any]
) -> Dataset:
    """Turn whatever was passed as X into a model's inputs.

    With `labelled`, the labels are y, or the column that y names, or else those that X itself holds.
    """
    if labelled and isinstance(y, str):
        y, reading = None, {**reading, "label": y}
    if reading:
        check_keywords(reading, (*_READING_OPTIONS, *["label"] * labelled), "reading a table")
    holds_labels = labelled and y is None
    is_path = isinstance(X, str) or hasattr(X, "__fspath__")  # far quicker than asking os.PathLike
    is_frame = hasattr(X, "iloc") or hasattr(X, "to_series")
    if is_frame and _takes_rows(schema) and (len(schema.inputs) > 1 or holds_labels or reading):
        dataset = _tensors_of_table(schema, X, columns_for(vars(picked(Reading, reading)), holds_labels))
        return dataset if y is None else as_dataset(dataset, y, schema)
    if is_frame and schema.image:
        wanted = columns_for(vars(picked(Reading, reading)), holds_labels)
        if photos := photos_listed_in(X, schema, wanted):
            return as_dataset(photos.decoded(schema.image, threads), y)
    is_table = (holds_labels or reading) and not (schema.image or schema.takes_tensors) and column_names(X)
    for name in () if is_path else reading:
        if name in _ONLY_FOR_FILES or not is_table:
            raise NetsharpError(Option(name), " says how to read a file, but X is not a path; leave it out")
    if is_path or is_table:
        wanted = columns_for(vars(picked(Reading, reading)), holds_labels)
        dataset = read_for(schema, Path(X), wanted, threads) if is_path else _read_table(schema, X, wanted)
        return dataset if y is None else as_dataset(dataset, y, None if schema.image else schema)
    if schema.image:
        return photo_dataset(X, y, schema.image, threads, labelled=labelled)
    if schema.is_imported and not isinstance(X, Mapping):
        are_samples = isinstance(X, np.ndarray) and [X.shape[1:]] == [x.shape for x in schema.inputs]
        if not are_samples and as_photos(X, labelled=False) is not None:
            raise NetsharpError(_NO_PHOTOS)
    return as_dataset(X, y, schema)


def read_for(
    schema: Schema,
    path: Path,
    wanted: ReadOptions,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Dataset:
    """Read a table, a file of arrays, or photos. `progress` hears the photos done and their total."""
    if schema.image and (listed_photos := photos_listed_in(path, schema, wanted)):
        return listed_photos.decoded(schema.image, threads, progress)
    if takes_photos(schema, [path]):
        assert schema.image
        refuse_column_options(wanted, "a set of photos")
        photos = find_photos(path, wanted.labelled, wanted.encoding)
        return (photos.for_scoring() if wanted.labelled else photos).decoded(schema.image, threads, progress)
    if schema.padded_sizes and _is_text_format(path):
        dataset = read_dataset(path, for_model(wanted, schema))
        return replace(dataset, tensors=as_tensors(dataset.tensors, schema.inputs, path.name))
    if _takes_rows(schema) and not (array_names(path) or is_ts(path)):
        return _tensors_of_table(schema, path, wanted)
    if schema.takes_tensors:
        refuse_column_options(wanted, path.name)
        return read_tensors(path, schema.inputs, wanted.labelled)
    return _read_table(schema, path, wanted)


def photos_listed_in(source: Any, schema: Schema, wanted: ReadOptions) -> Photos | None:
    return photos_in_table(source, replace(wanted, model_label=schema.label_name)) if schema.image else None


def _takes_rows(schema: Schema) -> bool:
    """Whether a model of tensors also takes a table: each input is a column, or its only input is a row."""
    shapes = [x.shape for x in schema.inputs] if schema.takes_tensors else []
    return bool(shapes) and (all(prod(x) == 1 for x in shapes) or (len(shapes) == 1 and prod(shapes[0]) > 0))


def _tensors_of_table(schema: Schema, source: Any, wanted: ReadOptions) -> Dataset:
    specs, widths = schema.inputs, [prod(x.shape) for x in schema.inputs]
    names = tuple(x.name for x in specs) if len(specs) > 1 else None
    columns = (NUMBER,) * sum(widths) if schema.takes_gaps else None
    as_table = replace(schema, feature_count=sum(widths), feature_names=names, columns=columns, inputs=())
    table, tensors = _read_table(as_table, source, wanted), {}
    features = dense_rows(table.features, np.arange(table.rows)).astype(np.float32, copy=False)
    for spec, x in zip(specs, np.split(features, len(specs), 1), strict=True):
        if spec.dtype != "float32":
            # A table's numbers are float32, which has every integer only so far.
            for row in np.flatnonzero(~((x == x.round()) & (abs(x) < 2**24)).all(1))[:1].tolist():
                fault = (
                    f"{quoted(spec.name)} takes whole numbers, and from a table only those below {2**24:,}"
                )
                raise NetsharpError(Place(table.origin, row=row), ": ", fault)
            x = x.astype(np.int32)
        tensors[spec.name] = x.reshape(len(x), *spec.shape)
    tensors = as_tensors(tensors, specs, table.origin)
    return replace(table, features=features[:, :0], feature_names=None, columns=None, tensors=tensors)


def _is_text_format(path: Path) -> bool:
    with reading(path):
        return is_ctf(DataFile(path, path.name).start)


def _read_table(schema: Schema, source: Any, wanted: ReadOptions) -> Dataset:
    # The readers of arrays know nothing of a model's columns, so their rows must still be fitted to it.
    return for_schema(read_dataset(source, for_model(wanted, schema)), schema)


def blocks_for(schema: Schema, source: Any, wanted: ReadOptions) -> Iterator[Dataset]:
    """Read a file or a table in memory in blocks, for a model to answer. A file of tensors is one block."""
    if schema.takes_tensors:
        yield read_for(schema, Path(source), wanted)
    else:
        yield from (for_schema(block, schema) for block in read_blocks(source, for_model(wanted, schema)))


def takes_photos(schema: Schema, paths: Sequence[Path]) -> bool:
    """Whether the model takes photos. Photos are refused for a model that doesn't, and the reverse."""
    present = [path for path in paths if os.path.exists(path)]  # noqa: PTH110  (pathlib raises for an odd name)
    if schema.image:
        if len(paths) == len(present) == 1 and not holds_photos(paths[0]):
            raise NetsharpError(
                f"this model takes photos, but {paths[0]} is neither an image ({FORMAT_NAMES}) "
                "nor a folder or a sound zip of them"
            )
        return True
    for path in filter(holds_photos, present):
        if schema.is_imported:
            raise NetsharpError(f"cannot use {path}: {_NO_PHOTOS}")
        kind = "is a folder" if path.is_dir() else "holds photos"
        wanted = schema.input_summary if schema.takes_tensors else "the rows of a table"
        raise NetsharpError(
            f"{path} {kind}, but this model takes {wanted}; give it a file of those, "
            "or use a model that was trained on photos"
        )
    if len(paths) > 1:
        raise NetsharpError(f"this model takes one table at a time, not {counted(len(paths), 'file')}")
    return False


def read_tensors(path: Path, specs: Sequence[TensorSpec] | None = None, labelled: bool = True) -> Dataset:
    """Read a NumPy file that holds each input under its name, and the labels as `y`. A lone input may be `X`.

    Without `specs`, every array but the labels is an input. With them, other arrays are left unread.
    An input `X` is a sequence if there is also `X_lengths`: see `_sequences`.
    """
    if is_ts(path):
        rows, labels, are_classes = read_ts(path, labelled)
        dataset = Dataset.of_tensors(as_tensors(rows, specs, path.name), path.name)
        return replace(dataset, labels=labels, labels_are_classes=are_classes)
    if not (present := array_names(path)):
        others = "a .ts file" + " or CNTK's Text Format" * any(x.lengths for x in specs or ())
        raise NetsharpError(f"{path.name} is not a NumPy .npz or .npy file, nor {others}")
    if specs:  # as for a table, they may be spelled x and Y
        present += [name for name in "Xy" if name.swapcase() in present and name not in present]
    spare = set(present) - {spec.name for spec in specs or ()}
    lengths = {name: found for name in present if (found := lengths_beside(name, spare))}
    names = (
        [spec.name for spec in specs]
        if specs
        else [x for x in present if x != "y" and x not in lengths.values()] or ["X"]
    )
    is_lone = len(names) == 1 and "X" in present and (not specs or names[0] not in present)
    needed = [*names, *["y"] * labelled]
    stored = ["X", *needed[1:]] if is_lone else needed
    if not set(stored) <= set(present):
        raise NetsharpError(
            f"{path.name} must have the arrays {listed(needed)}, but has {listed(present)}; "
            "save them with numpy.savez(file, **arrays)"
        )
    sequences = [name for name in stored if name in lengths]
    arrays: dict[str, Any] = read_arrays(path, [*stored, *map(lengths.__getitem__, sequences)])
    arrays |= {x: _sequences(arrays[x], arrays[lengths[x]], x, lengths[x], path) for x in sequences}
    for spec, name in zip(specs or (), stored, strict=False):
        if spec.lengths and name not in lengths and arrays[name].ndim == len(spec.shape):
            raise NetsharpError(
                f"{path.name} doesn't say where the rows of {printable(name)} end; add the array "
                f"{printable(name)}_lengths, with each row's number of steps"
            )
    inputs = arrays["X"] if is_lone else {name: arrays[name] for name in names}
    dataset = Dataset.of_tensors(as_tensors(inputs, specs, path.name), path.name)
    return replace(dataset, labels=checked_labels(arrays["y"], dataset.rows)) if labelled else dataset


def stored_row_shape(path: Path, name: str) -> Shape:
    """The shape of a row of an input in a NumPy file, without reading its values."""
    shape = array_header(path, name)[0]
    if not (found := lengths_beside(name, array_names(path))):
        return shape[1:]
    lengths = read_arrays(path, [found])[found]
    return (STEPS, *shape[1 if _are_joined(shape, lengths) else 2 :])


def _are_joined(shape: Shape, lengths: Array) -> bool:
    return lengths.dtype.kind in "iu" and shape[:1] == (lengths.sum(),)


def _sequences(values: Array, lengths: Array, name: str, lengths_name: str, path: Path) -> Ragged:
    """The values are the steps of all the rows in turn, or else the rows padded at their ends."""
    what = f"{path.name}'s {printable(lengths_name)}"
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise NetsharpError(f"{what} must be a list of integers, with each row's number of steps")
    is_padded = values.ndim > 1 and len(values) == len(lengths) and not _are_joined(values.shape, lengths)
    most = values.shape[int(is_padded)]
    for row in np.flatnonzero((lengths < 1) | (lengths > most))[:1]:
        raise NetsharpError(f"{what}[{row}] is {lengths[row]:,}, but a row must have 1 to {most:,} steps")
    if is_padded:
        values = values[np.arange(most) < lengths[:, None]]
    elif not _are_joined(values.shape, lengths):
        raise NetsharpError(
            f"{what} has {counted(len(lengths), 'row')} with {lengths.sum():,} steps in all, but "
            f"{printable(name)} is of shape {list(values.shape)}; concatenate or pad the rows"
        )
    return Ragged(values, lengths.astype(np.int32), "")


def photo_dataset(
    X: Any, y: Any, image: ImageFormat, threads: int | None, *, labelled: bool = False
) -> Dataset:
    """Convert X, which is photos of any kind, a Dataset, or flat rows of pixels in the format's order.

    `labelled` is for scoring: without y, a folder's labels are its class folders, and its test split is used.
    """
    photos = as_photos(X, labelled=labelled and y is None)
    if photos is not None:
        photos = photos.for_scoring() if labelled and y is None else photos
        return as_dataset(photos.decoded(image, threads), y)
    first = X[0] if isinstance(X, list | tuple) and X else None
    if getattr(X, "ndim", 0) > 2 or getattr(first, "ndim", 0) > 1:
        array = X if first is None else first
        raise NetsharpError(
            f"this model takes photos, but X holds {array.dtype} of shape {list(array.shape)}; {_PHOTOS}"
        )
    dataset = as_dataset(X, y)
    if dataset.features.shape[1] != prod(image.shape) or dataset.image not in (None, image):
        raise NetsharpError(
            f"this model takes photos, but {dataset.origin} has rows of {dataset.features.shape[1]:,} "
            f"features that are not pixels of {list(image.shape)}; {_PHOTOS}"
        )
    return dataset
