"""Checks on the files that are to be written, made before the work so that a slip loses nothing."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from netsharp.data.formats import BINARY_SUFFIXES, TEXT_SUFFIXES
from netsharp.data.formats.arrays import labels_beside
from netsharp.errors import NetsharpError, Option
from netsharp.files import check_replaceable, check_writable
from netsharp.model.file import first_bytes
from netsharp.options import FilePath

MODEL_SUFFIX = ".netsharp"
_SNIFFED_BYTES = 64
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_BINARY_SUFFIXES = (*BINARY_SUFFIXES, *_PACKED_SUFFIXES)
_DATA_SUFFIXES = (*TEXT_SUFFIXES, ".txt", *_BINARY_SUFFIXES)
_OUTPUT = Option("output")

# Each kind of file has two patterns: one marks it as ours, and one shows that any other is someone's work.
PREDICTIONS = rb'\A(?:[^\n]*\bprediction(?:_1)?\b|\{"rows": )', rb"\n\s*\S|\0|\A\s*[\[{]"
_EXTRAS = {
    "report": ((".html", ".htm"), (rb">netsharp report</p>", rb"<\w")),
    "diagram": ((".svg",), (rb'\A<svg [^>]*color="#1b1c22"', rb"<\w")),
    "log": ((".jsonl",), (rb'\A\{"event": "\w+", "seconds": ', rb"[\[{]")),
}


def checked_output(path: Path, inputs: Iterable[object], option: Option = _OUTPUT) -> Path:
    """Refuse an output that can't be written or would destroy an input, and return the file behind any link.

    Inputs that are not paths are passed over.
    """
    try:
        if path.exists():
            _check_existing(path, [x for x in _paths(inputs) if os.path.exists(x)], option)  # noqa: PTH110
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        if not target.parent.is_dir():
            raise NetsharpError(f"cannot write {path}: there is no folder {target.parent}; create it first")
        check_writable(target)
    except OSError as error:
        raise NetsharpError(
            f"cannot write {path}: {error.strerror}; give ", option, " another place"
        ) from None
    return target


def checked_model_output(path: Path, inputs: Iterable[object]) -> Path:
    """Check a model's output as `checked_output` does, and refuse the name of a script or of data."""
    target, suffix = checked_output(path, inputs), path.suffix.lower()
    if suffix == ".nn":
        raise NetsharpError(
            f"{path} would be taken for a script; save a model file, then `netsharp export` it"
        )
    if suffix == ".onnx":
        raise NetsharpError(f"{path} would not be ONNX; save a model file, then `netsharp export` it")
    if suffix in _DATA_SUFFIXES:
        raise NetsharpError(
            f"{path} would be taken for data; give ", _OUTPUT, f" a name such as {path.stem}.netsharp"
        )
    if suffix != MODEL_SUFFIX and target.exists() and _holds_something_else(target):
        raise NetsharpError(
            f"{path} exists and is not a netsharp model; delete it, or give ", _OUTPUT, " another name"
        )
    return target


def checked_table_output(path: Path, inputs: Iterable[object]) -> Path:
    """Check the output of predictions as `checked_output` does, and refuse a model's or a script's name."""
    target = checked_output(path, inputs)
    if path.suffix.lower() in (MODEL_SUFFIX, ".nn"):
        raise NetsharpError(
            f"{path} would be taken for a model; give ", _OUTPUT, " a name such as predictions.csv"
        )
    if path.suffix.lower() in _BINARY_SUFFIXES:
        raise NetsharpError(f"predictions are plain text, which {path} would not be; name it predictions.csv")
    return target


def checked_extra(kind: str, given: FilePath, others: Sequence[object]) -> Path:
    """Check a report, diagram or log. Its suffix is fixed, so that it can't replace data or a model."""
    path, (suffixes, patterns) = Path(given), _EXTRAS[kind]
    if path.suffix.lower() not in suffixes:
        raise NetsharpError(Option(kind), f" needs a name that ends in {suffixes[0]}, not {path}")
    refuse_shared_name(path, Option(kind), others)
    target = checked_output(path, others, Option(kind))
    check_replaceable(target, *patterns)
    return target


def refuse_shared_name(path: Path, option: Option, others: Iterable[object]) -> None:
    """Refuse an output that is also another of the run's files, which need not exist yet."""
    if os.path.realpath(path) in map(os.path.realpath, _paths(others)):
        raise NetsharpError(f"{path} is already in use; give ", option, " a name of its own")


def refuse_photo_name(output: Path | None) -> None:
    """Refuse an output that would be taken for one of the photos that are being read."""
    from netsharp.data.image_formats import is_photo_name

    if output and is_photo_name(output.name):
        raise NetsharpError(f"{output} would be taken for a photo; give ", _OUTPUT, " another name")


def _paths(inputs: Iterable[object]) -> list[Path]:
    return [Path(x) for x in inputs if isinstance(x, str | os.PathLike)]


def _check_existing(path: Path, inputs: list[Path], option: Option) -> None:
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise NetsharpError(f"cannot write {path}: it is {kind}; give ", option, " the name of a file")
    for source in (*inputs, *filter(None, map(labels_beside, inputs))):
        if path.samefile(source):
            raise NetsharpError(
                f"the output {path} would overwrite the input {source}; give ", option, " another name"
            )
    if not os.access(path, os.W_OK):
        raise NetsharpError(f"cannot write {path}: it is read-only; give ", option, " another name")


def _holds_something_else(path: Path) -> bool:
    """Whether the file holds anything but a model, which starts with 8 bytes of length and then a header."""
    start = first_bytes(path, _SNIFFED_BYTES)
    return bool(start) and not start[8:].startswith(b'{"__metadata__":{"netsharp"')
