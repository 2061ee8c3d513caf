"""Turns whatever the user gives to train on into a data set and a network.

Data is a table's file, a folder or zip of photos, a frame that holds its labels, or X with y. Series
come as X or in a file.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netsharp import nn
from netsharp.api.interface import is_path, refuse_options_of_files
from netsharp.api.onnx_models import import_onnx
from netsharp.api.outputs import MODEL_SUFFIX
from netsharp.backends.ragged import is_ragged
from netsharp.data import Dataset, columns_for, read_dataset
from netsharp.data.formats import is_ts
from netsharp.data.formats.arrays import array_names, refuse_column_options
from netsharp.data.header import column_names
from netsharp.data.image_formats import are_photo_names, is_photo_name
from netsharp.data.photo_tables import photos_in_table
from netsharp.data.photos import Photos, as_photos, find_photos, holds_photos
from netsharp.data.schema import NUMBER
from netsharp.errors import NetsharpError, NoColumnsError, Option
from netsharp.frontends.netsharp import Script
from netsharp.frontends.networks import as_module
from netsharp.model import Model, Schema
from netsharp.model.file import is_onnx, read_model_file, tree_format
from netsharp.model.inputs import TEXT_NAME, as_column_of_texts, as_dataset, as_earlier, for_model
from netsharp.model.labels import as_number, distinct_labels, labels_of
from netsharp.model.script_file import script_text
from netsharp.model.series import as_series, read_series
from netsharp.model.sources import read_for, read_tensors
from netsharp.model.tensors import are_several
from netsharp.options import Reading, Task, given
from netsharp.parsing import ParsedNetwork
from netsharp.training.designers import PLAIN, Net, is_built_in, script_for
from netsharp.training.problem.preparation import schema_for
from netsharp.training.recipes.modules import dataset_for_module
from netsharp.training.recipes.photos.saved import SavedNetwork

_AS_FOUND = Reading()


def read_training_data(
    X: Any,
    y: Any,
    reading: Reading = _AS_FOUND,
    task: Task | None = None,
    earlier: Schema | None = None,
    net: object = None,
    finds_text: bool = False,
) -> Dataset | Photos:
    """Read the data to train on. `y` is the labels, the name of their column, or None for `reading.label`.

    `earlier` is the schema of a run that is being resumed. If `net` is a module, X may have any
    number of axes, hold integers that index, or be a tuple or dict of arrays. With `finds_text`, a column of
    sentences is read as text, and so is a list of strings that are no paths of photos.
    """
    if y is not None and reading.label:
        raise NetsharpError("give the labels as y or name their column with ", Option("label"), ", not both")
    if isinstance(y, str):
        reading, y = replace(reading, label=y), None
    options, net = given(vars(reading)), _as_module(net)
    if isinstance(net, nn.Module) and not options and (tensors := _tensors_in(X, y, earlier)) is not None:
        return dataset_for_module(net, tensors)
    if finds_text and y is not None and (rows := as_column_of_texts(X)) is not X and not _names_photos(rows):
        X, reading = rows, replace(reading, text=TEXT_NAME)
        options = given(vars(reading))
    if (photos := _photos_in(X, y, reading)) is not None:
        return photos
    if net is None and (series := _series_in(X, y, reading)) is not None:
        return series
    if not is_path(X):
        refuse_options_of_files(vars(reading))
        _refuse_several_inputs(X)
        if isinstance(X, Dataset) or (y is not None and not options):
            return as_dataset(X, y, for_training=True, earlier=earlier, finds_text=finds_text)
        if y is None and not (reading.label or column_names(X)):
            raise NetsharpError("X has no column names, so give the labels as y")
    wanted = replace(
        columns_for(vars(reading), y is None), label_names_classes=task == "classify", finds_text=finds_text
    )
    try:
        dataset = read_dataset(X, as_earlier(wanted, earlier))
    except NoColumnsError:
        if (photos := photos_in_table(X, wanted)) is None:
            raise
    else:  # paths that repeat pass for a category
        first, *others = dataset.columns or [NUMBER]
        if not (others or wanted.kinds) and are_photo_names(first.categories):
            photos = photos_in_table(X, wanted)
    if photos is not None:
        return photos if y is None else _photos_in(photos, y, _AS_FOUND) or photos
    return dataset if y is None else as_dataset(dataset, y, for_training=True)


def _names_photos(rows: list[dict[str, Any]]) -> bool:
    return is_photo_name(str(rows[0][TEXT_NAME]))


def read_held_out(
    option: str, data: Any, training: Dataset | Photos, reading: Reading = _AS_FOUND, task: Task | None = None
) -> Dataset | Photos:
    """Read the data of the option "test" or "validation" as the model will. It may be a pair (X, y)."""
    X, y = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    if isinstance(training, Photos):
        wanted = replace(columns_for(vars(reading)), ignore=(), split_by=None)
        return photos_in_table(X, wanted) or _held_out_photos(option, X, y, reading)
    if is_path(X) and holds_photos(X):
        kind = "is a folder" if Path(X).is_dir() else "holds photos"
        raise NetsharpError(Option(option), f" {X} {kind}, but the training data is a table")
    label, y = (y, None) if isinstance(y, str) else (None, y)
    # The columns that options name may be missing here. The training data's layout stands in for them.
    wanted = replace(columns_for(vars(reading), y is None), label=label, other_labels=())
    wanted = replace(wanted, ignore=(), kinds=(), split_by=None)
    if is_path(X):
        return as_dataset(read_for(_expected(training, task), Path(X), wanted), y)
    if isinstance(X, Dataset):
        return as_dataset(X, y, schema_for(training))
    if y is None and not (column_names(X) or (reading.label and not training.feature_names)):
        raise NetsharpError(Option(option), " has no column names, so give it as a pair (X, y)")
    try:
        if y is None:
            return replace(read_dataset(X, for_model(wanted, _expected(training, task))), origin=option)
        return replace(as_dataset(X, y, schema_for(training)), origin=option)
    except NetsharpError as error:  # its message calls all data in memory X
        raise NetsharpError("in ", Option(option), ", ", str(error)) from None


def network_for(net: Any) -> Net:
    """What the trainer takes, for anything that a user may give as `net`. A script is read at once."""
    if isinstance(net, ParsedNetwork):
        return net.script
    if isinstance(net, str) and (net == PLAIN or is_built_in(net)):
        return net
    net = _as_module(net)
    if is_path(net) and Path(net).suffix.lower() == MODEL_SUFFIX:
        net = Model(*read_model_file(Path(net)))
    if isinstance(net, Model):
        return _to_go_on_from(net)
    if is_path(net):
        return read_script(net)
    if isinstance(net, list) or (callable(net) and not isinstance(net, nn.Module)):
        from netsharp.cntk.networks import maker_for

        net = maker_for(net) or net
    known: Net = net
    return known


def _to_go_on_from(model: Model) -> Net:
    if saved := SavedNetwork.of(model):
        return saved
    if model.source and model.schema.is_plain:
        return script_for(script_text(model.schema, model.predictor, model.source))
    raise NetsharpError(
        "training can go on from a model of photos, or from a Net# network of plain numbers, and this is "
        "neither; leave out ",
        Option("net"),
        ", and train on the old rows and the new ones together",
    )


def _as_module(net: Any) -> Any:
    """A module of PyTorch's, an ONNX file or its model as one of our modules. Anything else stays."""
    if is_path(net) and is_onnx(Path(net)):
        net = import_onnx(Path(net), None, {})
    return net.as_net() if hasattr(net, "as_net") else as_module(net)


def read_script(net: str | os.PathLike[str]) -> Script:
    if Path(net).suffix.lower() == MODEL_SUFFIX:
        raise NetsharpError(f"{net} names a model, not a script; `netsharp export` writes it as one")
    if tree_format(Path(net)):
        raise NetsharpError(f"{net} holds trees, which cannot be trained further; it can only predict")
    return script_for(net)


def _tensors_in(X: Any, y: Any, earlier: Schema | None) -> Dataset | None:
    """The data as a module takes it, if it is arrays: in memory with y, or in a file that has labels."""
    origin, are_classes = "X", False
    if y is None and is_path(X) and os.path.isfile(X) and (is_ts(Path(X)) or "y" in array_names(Path(X))):  # noqa: PTH113
        stored = read_tensors(Path(X))
        first, *others = stored.tensors.values()
        X, y, origin = stored.tensors if others else first, stored.labels, stored.origin
        are_classes = stored.labels_are_classes
    if y is None or not _are_tensors(X):
        return None
    dataset = as_dataset(X, y, for_training=True, earlier=earlier, tensors=True)
    return replace(dataset, origin=origin, labels_are_classes=are_classes)


def _series_in(X: Any, y: Any, reading: Reading) -> Dataset | None:
    series = read_series(Path(X), labelled=y is None) if is_path(X) else as_series(X)
    if series is None:
        return None
    for option in given(vars(reading)):
        raise NetsharpError(
            f"{series.origin} holds series, so ", Option(option.name), " doesn't apply; leave it out"
        )
    if y is None and series.labels is None:
        raise NetsharpError("X holds series, so give the labels as y")
    return as_dataset(series, y, for_training=True)


def _are_tensors(X: Any) -> bool:
    """Whether a module is to get X as it is. Paths, images and the contents of files may be photos."""
    if isinstance(X, np.ndarray) and not is_ragged(X):
        return X.dtype.kind in "biuf"
    return are_several(X) or not (is_path(X) or as_photos(X, labelled=False))


def _refuse_several_inputs(X: Any) -> None:
    parts = X.values() if isinstance(X, Mapping) else X
    if are_several(X) and any(len(getattr(part, "shape", ())) > 1 for part in parts):
        raise NetsharpError(
            "X holds several arrays, which only a module of netsharp.nn can take, as ",
            Option("net"),
            " with the labels as y; otherwise give one table as X, and its labels as y",
        )


def _photos_in(X: Any, y: Any, reading: Reading) -> Photos | None:
    if is_path(X) and not holds_photos(X):
        return None
    is_folder = is_path(X) and y is None
    photos = find_photos(X, labelled=True, encoding=reading.encoding) if is_folder else as_photos(X, y)
    if photos is None:
        return None
    refuse_column_options(columns_for(vars(reading)), "a set of photos")
    if y is None:
        return photos
    return replace(photos, labels=as_dataset(np.zeros((photos.rows, 1), np.uint8), y).labels)


def _held_out_photos(option: str, X: Any, y: Any, reading: Reading) -> Photos:
    is_missing = is_path(X) and not os.path.exists(X)  # noqa: PTH110
    photos = find_photos(X, labelled=True) if is_missing else _photos_in(X, y, reading)
    if photos is None:
        which = f" {X}" if is_path(X) else ""
        raise NetsharpError(Option(option), f"{which} is no folder or zip of photos, as the training data is")
    if option == "test":
        return photos.for_scoring()
    # The photos of a test folder must never choose the epoch, since their score would then be flattered.
    if photos.splits and "validation" not in photos.splits:
        raise NetsharpError(
            Option(option), f" {X} has no validation folder among its splits; name the one to use"
        )
    return replace(photos.splits.get("validation", photos), notes=photos.notes)


def _expected(training: Dataset, task: Task | None) -> Schema:
    """The schema that a model of this data will have, as far as reading more rows depends on it."""
    labels = labels_of(training)
    are_words = labels.dtype.kind in "OU" and task != "regress"
    spellings = distinct_labels(labels)[0] if are_words or training.labels_are_classes else []
    are_classes = training.labels_are_classes or any(as_number(label) is None for label in spellings)
    classes = tuple(spellings) if are_classes else ()
    return replace(schema_for(training), task="classify" if spellings else "regress", classes=classes)
