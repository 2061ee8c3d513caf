"""A CNTK Text Format file as a Dataset: one stream is the label, and the others are the features.

For a model of sequences, each stream is an input of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from netsharp.backends.ragged import Ragged, lengths_name
from netsharp.data.dataset import Dataset, Features, is_sparse, narrowed
from netsharp.data.formats.arrays import refuse_column_options
from netsharp.data.formats.ctf.parser import Samples, parse
from netsharp.data.formats.file import LARGEST_EXPANSION, DataFile
from netsharp.data.options import ReadOptions
from netsharp.errors import Message, NetsharpError, Option, Place
from netsharp.graph import Array, Shape
from netsharp.graph.padding import STEPS
from netsharp.wording import counted, listed, quoted

_LABEL_NAMES = ("labels", "label")
_FREE_INDICES = 1 << 22
_MOST_VALUES_MADE_DENSE = 1 << 22
_MOST_VALUES_OF_STEPS = 500_000_000


def read_ctf(file: DataFile, options: ReadOptions) -> Dataset:
    origin = file.origin
    refuse_column_options(replace(options, label=None, ignore=()), origin)
    with file.open() as stream:
        content = parse(stream, origin)
    takes_sequences = any(STEPS in shape for _, shape in options.model_inputs)
    if not takes_sequences and (line := content.first_long_sequence) is not None:
        raise NetsharpError(
            Place(origin, line),
            " starts a sequence of several samples, which only a recurrent model, BrainScript and "
            "netsharp.cntk take; to take each line as a row, remove the numbers before the first |",
        )
    # Fields may come in any order, so their names decide that of the features.
    samples = dict(sorted((key.field, stream) for key, stream in content.streams.items()))
    streams = {name: stream.values for name, stream in samples.items()}
    label = _label(list(streams), options, origin)
    others = {label, *(_required(name, list(streams), Option("ignore"), origin) for name in options.ignore)}
    chosen = {name: values for name, values in streams.items() if name not in others}
    if takes_sequences:
        tensors, notes = _tensors({name: samples[name] for name in chosen}, options, content.lines, origin)
        dataset = Dataset.of_tensors(tensors, origin)
    else:
        are_named = len(options.model_inputs) > 1 or any(name in chosen for name, _ in options.model_inputs)
        features, notes = (
            _for_inputs(chosen, options.model_inputs, origin)
            if are_named
            else _joined(chosen, options.model_width, origin)
        )
        dataset = Dataset(features, origin=origin)
    dataset = replace(dataset, notes=(*content.notes, *notes))
    if label is None or not options.labelled:
        return dataset
    _check_single(samples[label], label, "has one label", content.lines, origin)
    labels, are_classes = _labels(streams[label], content.lines, options, f"stream {quoted(label)}", origin)
    return replace(dataset, labels=labels, label_name=label, labels_are_classes=are_classes)


def _found(name: str | None, names: list[str]) -> str | None:
    alike = (other for other in names if name and other.casefold() == name.casefold())
    return name if name in names else next(alike, None)


def _required(name: str, names: list[str], purpose: Option | str, origin: str) -> str:
    if (found := _found(name, names)) is None:
        raise NetsharpError(f"{origin} has no stream {quoted(name)} for ", purpose, f", only {listed(names)}")
    return found


def _label(names: list[str], options: ReadOptions, origin: str) -> str | None:
    if options.label is not None:
        return _required(options.label, names, Option("label"), origin)
    found = next(filter(None, (_found(name, names) for name in (options.model_label, *_LABEL_NAMES))), None)
    if found is None and options.labelled:
        raise NetsharpError(
            f'{origin} has no stream named "labels"; ',
            Option("label", lead="pass"),
            f" with the stream that holds the answers, one of {listed(names)}",
        )
    return found


def _joined(streams: dict[str, Features], width: int | None, origin: str) -> tuple[Features, list[str]]:
    if not sum(values.shape[1] for values in streams.values()):
        raise NetsharpError(f"{origin} has no stream of features beside its labels")
    sparse = [name for name, values in streams.items() if is_sparse(values)]
    if len(sparse) > 1:
        raise NetsharpError(
            f"{origin} has several sparse streams, {listed(sparse)}, but the file doesn't say where one "
            "ends and the next begins; leave all but one out ",
            Option("ignore", lead="with"),
        )
    for name in () if width else sparse:
        if (matrix := streams[name]).shape[1] > max(_FREE_INDICES, LARGEST_EXPANSION * matrix.nnz):
            raise NetsharpError(
                f"{origin}: stream {quoted(name)} has the index {matrix.shape[1] - 1:,}, and the limit is "
                f"{_FREE_INDICES:,} or {LARGEST_EXPANSION} times its count of values; number them from 0"
            )
    notes = []
    dense_width = sum(values.shape[1] for name, values in streams.items() if name not in sparse)
    if width and sparse and width > dense_width:
        matrix = streams[sparse[0]]
        if unknown := int((matrix.indices >= width - dense_width).sum()):
            notes.append(
                f"left out {counted(unknown, 'value')} of stream {quoted(sparse[0])}, "
                f"since the model knows only the indices below {width - dense_width:,}"
            )
        matrix.resize(matrix.shape[0], width - dense_width)
    elif width and (sparse or width != dense_width):
        sizes = ", ".join(f"{quoted(name)} has {values.shape[1]:,}" for name, values in streams.items())
        advice = (
            Message("; leave the other streams out ", Option("ignore", lead="with"))
            if len(streams) > 1
            else ""
        )
        raise NetsharpError(f"the model takes {counted(width, 'value')}, but in {origin} {sizes}", advice)
    return _joined_columns(list(streams.values())), notes


def _for_inputs(
    streams: dict[str, Features], inputs: Sequence[tuple[str, Shape]], origin: str
) -> tuple[Features, list[str]]:
    """Each input of the model takes the stream of its name."""
    parts, notes = [], []
    for name, shape in inputs:
        found = _required(name, list(streams), "the model's input of that name", origin)
        part, more = _joined({found: streams[found]}, prod(shape), origin)
        parts.append(part)
        notes += more
    return _joined_columns(parts), notes


def _tensors(
    streams: dict[str, Samples], options: ReadOptions, lines: Array, origin: str
) -> tuple[dict[str, Array | Ragged], list[str]]:
    """A row for each sequence. An input takes the stream of its name, or a lone input the lone stream."""
    tensors: dict[str, Array | Ragged] = {}
    notes, names = [], list(streams)
    for name, shape in options.model_inputs:
        is_lone = len(options.model_inputs) == 1
        if is_lone and len(names) > 1 and not _found(name, names):
            raise NetsharpError(
                f"{origin} has no stream {quoted(name)} for the model's input, but {listed(names)}; "
                "leave all but one out ",
                Option("ignore", lead="with"),
            )
        purpose = "the model's input of that name"
        found = names[0] if is_lone and len(names) == 1 else _required(name, names, purpose, origin)
        stream, sample = streams[found], tuple(size for size in shape if size != STEPS)
        if stream.values.shape[0] * prod(sample) > _MOST_VALUES_OF_STEPS and is_sparse(stream.values):
            raise NetsharpError(
                f"{origin}: stream {quoted(found)} would have more than {_MOST_VALUES_OF_STEPS:,} values "
                "with its zeros; split the file"
            )
        values, more = _joined({found: stream.values}, prod(sample), origin)
        values = (values.toarray() if is_sparse(values) else values).reshape(-1, *sample)
        notes += more
        if STEPS in shape:
            tensors[name] = Ragged(values, np.diff(stream.starts).astype(np.int32), lengths_name(name))
        else:
            _check_single(stream, found, "gives this input one sample", lines, origin)
            tensors[name] = values
    return tensors, notes


def _check_single(stream: Samples, name: str, rule: str, lines: Array, origin: str) -> None:
    if stream.has_sequences:
        counts = np.diff(stream.starts)
        raise NetsharpError(
            Place(origin, int(lines[(counts > 1).argmax()])),
            f", stream {quoted(name)}: a sequence {rule}, but this one has {counts[counts > 1][0]:,}",
        )


def _joined_columns(parts: list[Features]) -> Features:
    if not any(map(is_sparse, parts)):
        return parts[0] if len(parts) == 1 else np.hstack(parts)
    from scipy.sparse import csr_array, hstack

    whole = hstack([csr_array(part) for part in parts], "csr", np.float32)
    is_small = whole.shape[0] * whole.shape[1] <= _MOST_VALUES_MADE_DENSE
    return narrowed(whole.toarray()) if is_small else whole


def _labels(
    values: Features, lines: Array, options: ReadOptions, stream: str, origin: str
) -> tuple[Array, bool]:
    """Give the labels, and whether they are classes. Several values a row are one-hot, or else targets."""
    if not is_sparse(values) and values.shape[1] == 1:
        numbers = values[:, 0]
        is_whole = (numbers == numbers.round()).all() and abs(numbers).max() < 2**31
        return numbers.astype(np.int64) if is_whole else numbers, False
    is_one_hot = ((values != 0).sum(axis=1) == 1) & (values.sum(axis=1) == 1)
    if is_one_hot.all() and not (options.model_width and not options.model_classes and not is_sparse(values)):
        return np.asarray(values.argmax(axis=1), np.int64).reshape(-1), True
    # A few odd rows among one-hot ones are mistakes, and must not turn classes into numbers.
    if not is_one_hot.all() and (is_sparse(values) or options.model_classes or is_one_hot.mean() > 0.9):
        raise NetsharpError(
            Place(origin, int(lines[is_one_hot.argmin()])),
            f", {stream}: expected one class, as a single 1 among zeros; correct it, or delete the line",
        )
    if not values.shape[1]:
        raise NetsharpError(f"{origin}: {stream} has no values")
    return values.astype(np.float32), False
