"""The `.ts` files of aeon and sktime: some `@` lines, and then a line for each row.

A row is its channels and then its label, joined by colons. A channel's values are joined by commas, with `?`
for a gap.
"""

from pathlib import Path

import numpy as np

from netsharp.data.formats.file import DataFile, reading
from netsharp.errors import NetsharpError, Place
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted


def is_ts(path: Path) -> bool:
    return path.name.lower().endswith((".ts", ".ts.gz"))


def read_ts(path: Path, labelled: bool) -> tuple[list[Array], Array | None, bool]:
    """Gives each row as [steps, channels], the labels if asked to, and whether those are classes."""
    with reading(path), DataFile(path, path.name).open() as stream:
        lines = enumerate(stream.read().decode("utf-8-sig", "replace").splitlines(), 1)
    used = ((number, text) for number, line in lines if (text := line.strip()) and text[0] not in "#%")
    stated: set[str] = set()
    for number, text in used:
        tag, *values = text.lower().split()
        if tag == "@data":
            break
        if tag[0] != "@":
            raise NetsharpError(Place(path.name, number), f": expected @data before {quoted(text[:20])}")
        stated.update([tag] * (values[:1] == ["true"]))
    if "@timestamps" in stated:
        raise NetsharpError(f"{path.name} has time stamps; resample it to even steps, and save it without")

    has_labels = bool(stated & {"@classlabel", "@targetlabel"})
    if labelled and not has_labels:
        raise NetsharpError(
            f"{path.name} has no labels, which need the line @classLabel or @targetLabel true"
        )

    rows: list[Array] = []
    labels: list[str] = []
    for number, text in used:
        channels, place = text.split(":"), Place(path.name, number)
        if has_labels:
            labels.append(channels.pop().strip())
            if labelled and labels[-1] in ("", "?"):
                raise NetsharpError(place, ": the label is missing; add it, or delete the line")
        if not channels or (rows and len(channels) != rows[0].shape[1]):
            wanted = counted(rows[0].shape[1] if rows else 1, "channel") + " and a label" * has_labels
            raise NetsharpError(place, f": expected {wanted}, joined by colons")
        rows.append(_row(channels, place))
    if not rows:
        raise NetsharpError(f"{path.name} has no rows after a line @data")
    return rows, np.array(labels) if labelled else None, "@classlabel" in stated


def _row(channels: list[str], place: Place) -> Array:
    """A channel that is shorter than the others ends in gaps."""
    cells = [channel.replace("?", "nan").split(",") for channel in channels]
    row = np.full((max(map(len, cells)), len(cells)), np.nan)
    for at, values in enumerate(cells):
        try:
            row[: len(values), at] = values
        except ValueError as error:
            found = str(error).partition(": ")[2][:40]
            raise NetsharpError(place, f": expected a number or ? for a gap, found {found}") from None
    return row
