"""The `.ts` files of aeon and sktime: some `@` lines, and then a line for each row.

A row is its channels and then its label, joined by colons. A channel's values are joined by commas, with `?`
for a gap.
"""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netsharp.data.dataset import Dataset
from netsharp.data.formats.arrays import flat_dataset, refuse_column_options
from netsharp.data.formats.file import DataFile, reading
from netsharp.data.options import ReadOptions
from netsharp.errors import NetsharpError, Place
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted

_LARGEST = float(np.finfo(np.float32).max)


class Series(NamedTuple):
    rows: list[Array]
    """Each is float32 [steps, channels]."""
    labels: Array | None
    are_classes: bool


def read_ts(path: Path, labelled: bool) -> Series:
    with reading(path):
        return _series(DataFile(path, path.name), labelled)


def read_ts_as_table(file: DataFile, options: ReadOptions) -> Dataset:
    """Make each value a feature, for a network that knows nothing of steps."""
    refuse_column_options(options, file.origin)
    rows, labels, are_classes = _series(file, options.labelled)
    if len(set(map(len, rows))) > 1:
        raise NetsharpError(
            f"{file.origin} has series of different lengths, which are no table; give it to `netsharp train` "
            "or `ns.train`, with the default network or a module"
        )
    return replace(flat_dataset(np.array(rows), labels, options, file.origin), labels_are_classes=are_classes)


def _series(file: DataFile, labelled: bool) -> Series:
    lines = _lines(file)
    stated = _header(lines, file.origin)
    are_classes = stated.get("@classlabel") == "true"
    has_labels = are_classes or stated.get("@targetlabel") == "true"
    if labelled and not has_labels:
        raise NetsharpError(
            f"{file.origin} has no labels, which need `@classLabel true` or `@targetLabel true`"
        )
    length = stated.get("@serieslength") if stated.get("@equallength") == "true" else None

    rows: list[Array] = []
    labels: list[str] = []
    for place, text in lines:
        channels = text.split(":")
        labels.append(channels.pop().strip() if has_labels else "")
        if not channels or (rows and len(channels) != rows[0].shape[1]):
            wanted = counted(rows[0].shape[1] if rows else 1, "channel") + " and a label" * has_labels
            raise NetsharpError(place, f": expected {wanted}, joined by colons")
        if labelled and labels[-1] in ("", "?"):
            raise NetsharpError(place, ": the label is missing; add it, or delete the line")
        rows.append(_row(channels, length, place))
    if not rows:
        raise NetsharpError(f"{file.origin} has no rows after its line @data")
    return Series(rows, np.array(labels) if labelled else None, are_classes)


def _lines(file: DataFile) -> Iterator[tuple[Place, str]]:
    """Those that are neither blank nor comments. Published files have comments in any encoding."""
    with file.open() as stream:
        content = stream.read().removeprefix(codecs.BOM_UTF8)
    for number, line in enumerate(map(bytes.strip, content.splitlines()), 1):
        if line and not line.startswith((b"#", b"%")):
            place = Place(file.origin, number)
            try:
                text = line.decode().strip()
            except UnicodeDecodeError:
                raise NetsharpError(place, ": this is not UTF-8 text; save the file as that") from None
            if text:
                yield place, text


def _header(lines: Iterator[tuple[Place, str]], origin: str) -> dict[str, str]:
    """Takes the lines up to `@data`, and gives the first word after each tag."""
    stated = {}
    for place, text in lines:
        tag, *words = text.lower().split()
        if tag == "@data":
            break
        if tag[0] != "@":
            raise NetsharpError(place, f": expected @data before {quoted(text[:20])}")
        stated[tag] = words[0] if words else ""
    else:
        raise NetsharpError(f"{origin} has no line @data, so it is empty or no file of series")
    if stated.get("@timestamps") == "true":
        raise NetsharpError(f"{origin} has time stamps; resample it to even steps, and save it without them")
    return stated


def _row(channels: list[str], length: str | None, place: Place) -> Array:
    """A channel that is shorter than the others ends in gaps, unless the header states the `length`."""
    cells = [channel.replace("?", "nan").split(",") for channel in channels]
    row = np.full((max(map(len, cells)), len(cells)), np.nan)
    for at, values in enumerate(cells):
        if length and length.isdecimal() and str(len(values)) != length.lstrip("0"):
            found = counted(len(values), "value")
            raise NetsharpError(place, f": channel {at + 1} has {found}, but @seriesLength is {length[:20]}")
        try:
            row[: len(values), at] = values
        except ValueError as error:
            found = str(error).partition(": ")[2][:40]
            raise NetsharpError(place, f": expected a number or ? for a gap, found {found}") from None
    for value in row[np.abs(row) > _LARGEST][:1]:
        raise NetsharpError(place, f": {value:g} is too large for float32; correct it, or write ? for a gap")
    return row.astype(np.float32)
