"""A model's answers as a table, and as the CSV and JSON that `netsharp predict` writes."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from json import dumps
from math import prod
from typing import IO, Any

import numpy as np
import polars as pl

from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.graph.padding import STEPS
from netsharp.model import Schema
from netsharp.model.labels import as_number
from netsharp.model.predictor import PREDICTION, numbers_among
from netsharp.model.reasons import Reasons
from netsharp.wording import printable, quoted, show_some

_COPIED_BYTES = 1 << 20
# Some spreadsheets start a new cell after a semicolon, a tab or a line break, whatever the quotes say.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-+=@])")
_MAY_BE_A_FORMULA = r"(?:^|[;\t\r\n])[\s\x1c-\x1f\"]*[-+=@]"


@dataclass(frozen=True, eq=False)
class Answers:
    """The answers for a block of rows."""

    schema: Schema
    outputs: Mapping[str, Any]
    """What `Model.run` gave."""
    kept: Mapping[str, Array]
    """The columns of text that stand before the answers. Photos have `file`."""
    top: int | None = None
    """How many of the likeliest classes to give, in the place of all classes."""
    broken: Sequence[int] = ()
    """The rows of photos that could not be read. Their answers are left empty."""
    reasons: Reasons | None = None
    reasons_wanted: int = 0

    @property
    def rows(self) -> int:
        return len(next(iter(self.outputs.values())))

    def table(self) -> pl.DataFrame:
        columns = [
            pl.Series(name, values)
            for name, values in chain(self._columns(), self._alarms.items(), self._reasons())
        ]
        names = {column.name for column in columns}
        if len(names) < len(columns):
            raise NetsharpError("two outputs would have the same heading; use `netsharp predict --json`")
        if self.broken:
            columns = [column.scatter(self.broken, None) for column in columns]
        for name in names.intersection(self.kept):
            raise NetsharpError(f"cannot keep the column {quoted(name)}: the output has one so named")
        kept = [pl.Series(name, x.tolist(), pl.String).replace("", None) for name, x in self.kept.items()]
        return pl.DataFrame(kept + columns)

    def lists(self) -> dict[str, Any]:
        """The entries of the JSON that have an item for each row. Each is an array, or a dict of arrays."""
        schema, outputs = self.schema, self.outputs
        if not schema.task:  # JSON has no NaN
            return {"outputs": {name: _with_nulls(y) for name, y in outputs.items()}}
        lists = {"predictions": outputs[PREDICTION], **{name: outputs[name] for name in schema.bound_names}}
        if self.top:
            lists["top_classes"], lists[f"top_{schema.per_class}"] = self._likeliest()
        elif schema.classes:
            lists[schema.per_class] = outputs[schema.per_class]
        lists |= self._alarms
        for name, items in self.reasons.lists(self.reasons_wanted).items() if self.reasons else ():
            lists[name] = np.fromiter(items, object, len(items))
        if not schema.image:
            return lists | ({"kept": self.kept} if self.kept else {})
        lists = {name: np.fromiter(values.tolist(), object) for name, values in lists.items()}
        for values in lists.values():
            values[list(self.broken)] = None
        return {"files": self.kept["file"], **lists}

    @property
    def _alarms(self) -> dict[str, Array]:
        return {y.name: self.outputs[y.name] for y in self.schema.alarms}

    def _columns(self) -> Iterator[tuple[str, Array]]:
        schema, outputs = self.schema, self.outputs
        if not schema.task:
            for name, y in (
                _by_step(schema, outputs) if any(y.lengths for y in schema.outputs) else outputs
            ).items():
                for at, column in enumerate(y.reshape(len(y), prod(y.shape[1:])).T):
                    yield name if y.ndim == 1 else f"{name}_{at}", column
        elif self.top:
            classes, probabilities = self._likeliest()
            for place in range(classes.shape[1]):
                suffix = f"_{place + 1}" if place else ""
                yield f"prediction{suffix}", classes[:, place]
                yield f"{schema.class_heading}{suffix}", probabilities[:, place]
        elif outputs[PREDICTION].ndim > 1:
            for name in (PREDICTION, *schema.bound_names):
                yield from zip((f"{name}_{x}" for x in schema.target_names), outputs[name].T, strict=True)
        else:
            yield from ((name, outputs[name]) for name in (PREDICTION, *schema.bound_names))
            for at, label in enumerate(schema.classes):
                yield f"{schema.class_heading}_{label}", outputs[schema.per_class][:, at]

    def _reasons(self) -> Iterator[tuple[str, Array]]:
        if not self.reasons:
            return
        (names, effects, others), dtype = self.reasons.strongest(self.reasons_wanted), self._dtype
        yield "baseline", self.reasons.baselines.astype(dtype)
        for place in range(names.shape[1]):
            yield f"reason_{place + 1}", names[:, place].astype(str)
            yield f"effect_{place + 1}", effects[:, place].astype(dtype)
        if names.shape[1] < len(self.reasons.columns) or self.reasons.words:
            yield "other_effects", others.astype(dtype)

    @property
    def _dtype(self) -> Any:
        return self.outputs[numbers_among(self.outputs)].dtype

    def _likeliest(self) -> tuple[Array, Array]:
        """The `top` classes and their probabilities, each [rows, top]. The prediction comes first."""
        probabilities, classes = self.outputs[self.schema.per_class], np.array(self.schema.classes)
        is_chosen = self.outputs[PREDICTION][:, None] == classes
        if self.top == 1:
            numbers = is_chosen.argmax(1, keepdims=True)
        else:
            numbers = np.argsort(np.where(is_chosen, -np.inf, -probabilities), axis=1, kind="stable")[
                :, : self.top
            ]
        return classes[numbers], np.take_along_axis(probabilities, numbers, 1)


def what_is_explained(schema: Schema) -> str:
    if len(schema.classes) == 2:
        return f"the {schema.class_heading} of {show_some([schema.classes[schema.positive_or_last]])}"
    return f"the {schema.class_heading} of the class predicted" if schema.classes else "the prediction"


def _with_nulls(y: Array | list[Array]) -> Array:
    if isinstance(y, list):
        return np.fromiter((_with_nulls(row).tolist() for row in y), object, len(y))
    return np.where(np.isfinite(y), y, np.array(None))


def _by_step(schema: Schema, outputs: Mapping[str, Any]) -> dict[str, Array]:
    """The outputs with a line for each step, after the numbers of its row and of the step, from 1."""
    stepwise = [y for y in schema.outputs if y.lengths]
    are_plain = all(y.shape[0] == STEPS not in y.shape[1:] for y in stepwise)
    if not are_plain or len({y.lengths for y in stepwise}) > 1 or {"row", "step"} & outputs.keys():
        raise NetsharpError(
            "these outputs don't fit a table with a line for each step; use `netsharp predict --json`"
        )
    lengths = np.array(list(map(len, outputs[stepwise[0].name])), int)
    rows = np.arange(len(lengths)).repeat(lengths)
    lines = {"row": rows + 1, "step": np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows] + 1}
    return lines | {
        name: np.concatenate(y or [[]]) if isinstance(y, list) else y[rows] for name, y in outputs.items()
    }


def as_csv(blocks: Iterable[Answers], to_terminal: bool = False) -> Iterator[bytes]:
    for number, block in enumerate(blocks):
        table = block.table()
        if not number:
            headings = [_as_cell(name, to_terminal) for name in table.columns]
            yield pl.DataFrame([headings], orient="row").write_csv(include_header=False).encode()
        cells = pl.DataFrame(_as_cells(column, to_terminal) for column in table)
        yield cells.write_csv(include_header=False).encode()


def _as_cell(text: str, to_terminal: bool) -> str:
    """A user's text as a cell that is never a formula, and never a terminal's escape.

    An apostrophe makes a spreadsheet show what it would otherwise run. -1 is a number and stays as it is.
    """
    text = text if as_number(text) is not None else _FORMULA_START.sub("'", text)
    return printable(text) if to_terminal else text


def _as_cells(column: pl.Series, to_terminal: bool) -> pl.Series:
    if column.dtype == pl.Boolean:  # as Python spells these classes
        return column.replace_strict({False: "False", True: "True"})
    if column.dtype != pl.String:
        return column
    risky = column.filter(column.str.contains("" if to_terminal else _MAY_BE_A_FORMULA)).unique()
    return column.replace(risky, [_as_cell(x, to_terminal) for x in risky]) if len(risky) else column


def as_json(blocks: Iterable[Answers], classes: Sequence[object]) -> Iterator[bytes]:
    """One object. Its lists wait in temporary files, since each must be whole before the next begins."""
    with ExitStack() as stack:

        def append(lists: Mapping[str, Any], files: dict[str, Any]) -> None:
            for name, values in lists.items():
                if isinstance(values, Mapping):
                    append(values, files.setdefault(name, {}))
                elif name in files:
                    files[name].write(b"," + _json_items(values))
                else:
                    files[name] = stack.enter_context(tempfile.TemporaryFile())
                    files[name].write(_json_items(values))

        rows, files = 0, dict[str, Any]()
        for block in blocks:
            append(block.lists(), files)
            rows += block.rows
        yield dumps({"rows": rows, **({"classes": classes} if classes else {})})[:-1].encode()
        yield from _json_entries(files, ", ")
        yield b"}\n"


def _json_entries(files: Mapping[str, IO[bytes] | dict[str, Any]], separator: str = "") -> Iterator[bytes]:
    for name, entry in files.items():
        yield f"{separator}{dumps(name)}: ".encode()
        separator = ", "
        if isinstance(entry, dict):
            yield from chain([b"{"], _json_entries(entry), [b"}"])
        else:
            entry.seek(0)
            yield from chain([b"["], iter(partial(entry.read, _COPIED_BYTES), b""), [b"]"])


def _json_items(values: Array) -> bytes:
    """A list without its brackets. Polars writes numbers ten times as fast as the json module."""
    if values.dtype != np.float32:
        return dumps(values.tolist(), separators=(",", ":"))[1:-1].encode()
    rows = pl.from_numpy(values.reshape(len(values), -1), orient="row")
    if values.ndim == 1:
        return rows.write_csv(include_header=False, line_terminator=",")[:-1].encode()
    return ("[" + rows.write_csv(include_header=False).replace("\n", "],[")[:-2]).encode()
