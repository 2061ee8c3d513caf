"""The files that a command reads and writes."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from netsharp.cli.photos import refuse_photos
from netsharp.cli.terminal import messages, plain, show_notes
from netsharp.data import Columns, Dataset, read_dataset
from netsharp.data.idx_file import labels_beside
from netsharp.errors import NetsharpError
from netsharp.files import check_replaceable, check_writable, write_whole
from netsharp.frontends.netsharp import Script
from netsharp.model.file import first_bytes

_SNIFFED_BYTES = 64
_MODEL_SUFFIX = ".netsharp"
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_BINARY_SUFFIXES = (".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".npz", *_PACKED_SUFFIXES)
_DATA_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".txt", ".ctf", *_BINARY_SUFFIXES)
# For each output: what marks a file as one that we wrote, and what shows that any other is someone's work.
_PREDICTIONS = rb'\A(?:[^\n]*\bprediction(?:_1)?\b|\{"rows": )', rb"\n\s*\S|\0|\A\s*[\[{]"
_EXTRAS = {
    "--report": (rb">netsharp report</p>", rb"<\w"),
    "--diagram": (rb'\A<svg [^>]*color="#1b1c22"', rb"<\w"),
    "--log": (rb'\A\{"event": "\w+", "seconds": ', rb"[\[{]"),
}


def read_and_report(path: Path, wanted: Columns) -> Dataset:
    refuse_photos(path)
    with messages().status(plain(f"Reading {path.name}"), spinner="line"):
        dataset = read_dataset(path, wanted)
    show_notes(dataset.notes, dataset.origin)
    return replace(dataset, notes=())


def read_net(path: Path) -> Script:
    if path.suffix.lower() == _MODEL_SUFFIX:
        raise NetsharpError(f"{path} names a model, not a script; `netsharp export` writes it as one")
    from netsharp.training.recipes.scripts import script_at  # predicting needs none of training

    return script_at(path)


def checked_output(path: Path, inputs: Iterable[Path | None], option: str = "-o") -> Path:
    """Refuse now what would fail, or destroy an input, after the work. Returns the file behind any link."""
    try:
        if path.exists():
            found = [source for source in inputs if source and os.path.exists(source)]  # noqa: PTH110
            _check_existing(path, found, option)
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        if not target.parent.is_dir():
            raise NetsharpError(f"cannot write {path}: there is no folder {target.parent}; create it first")
        check_writable(target)
    except OSError as error:
        raise NetsharpError(f"cannot write {path}: {error.strerror}; give {option} another place") from None
    if option in _EXTRAS:
        check_replaceable(target, *_EXTRAS[option])
    return target


def checked_model_output(path: Path, inputs: Iterable[Path | None]) -> Path:
    """A slip after -o must not put a model in the place of a script or of data."""
    target, suffix = checked_output(path, inputs), path.suffix.lower()
    if suffix == ".nn":
        raise NetsharpError(
            f"{path} would be taken for a script; save a model file, then `netsharp export` it"
        )
    if suffix in _DATA_SUFFIXES:
        raise NetsharpError(f"{path} would be taken for data; give -o a name such as {path.stem}.netsharp")
    if suffix != _MODEL_SUFFIX and target.exists() and _holds_something_else(target):
        raise NetsharpError(f"{path} exists and is not a netsharp model; delete it, or give -o another name")
    return target


def _holds_something_else(path: Path) -> bool:
    """A model file starts with its header's length in 8 bytes, and then that header."""
    start = first_bytes(path, _SNIFFED_BYTES)
    return bool(start) and not start[8:].startswith(b'{"__metadata__":{"netsharp"')


def checked_table_output(path: Path, inputs: Iterable[Path | None]) -> Path:
    """A slip after -o must not put a table in the place of a model or of a script."""
    target = checked_output(path, inputs)
    if path.suffix.lower() in (_MODEL_SUFFIX, ".nn"):
        raise NetsharpError(f"{path} would be taken for a model; give -o a name such as predictions.csv")
    if path.suffix.lower() in _BINARY_SUFFIXES:
        raise NetsharpError(f"predictions are plain text, which {path} would not be; name it predictions.csv")
    return target


def write_predictions(target: Path, pieces: Iterable[bytes]) -> None:
    """Never over a table of something else. A fault in the first rows of the input is told first."""
    pieces = iter(pieces)
    first = next(pieces, b"")
    check_replaceable(target, *_PREDICTIONS)
    write_whole(target, chain([first], pieces))


def _check_existing(path: Path, inputs: list[Path], option: str) -> None:
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise NetsharpError(f"cannot write {path}: it is {kind}; give {option} the name of a file")
    for source in (*inputs, *filter(None, map(labels_beside, inputs))):
        if path.samefile(source):
            raise NetsharpError(
                f"the output {path} would overwrite the input {source}; give {option} another name"
            )
    if not os.access(path, os.W_OK):
        raise NetsharpError(f"cannot write {path}: it is read-only; give {option} another name")
