"""`netsharp predict`, which writes a model's answers for a table or for photos as CSV or JSON."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from json import dumps
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from netsharp.api.models import load
from netsharp.api.outputs import checked_table_output, refuse_photo_name, write_predictions
from netsharp.cli.bars import DecodingBar
from netsharp.cli.terminal import messages, plain, show_diagnostic, show_notes
from netsharp.data import Dataset, ReadOptions, columns_for, read_blocks
from netsharp.data.formats.arrays import refuse_column_options
from netsharp.data.photos import Photos, find_photos
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Label, Model, Schema
from netsharp.model.far_values import FarValues
from netsharp.model.inputs import for_model
from netsharp.model.labels import as_number
from netsharp.model.sources import takes_photos
from netsharp.wording import counted, printable, quoted

_ANSWERS_AT_ONCE = 500_000
"""This counts numbers, since a thousand classes make each row's answer far larger than the row."""
_COPIED_BYTES = 1 << 20
_BYTES_AT_ONCE = 64_000_000
_MOST_CLASSES_SHOWN = 20
_LIKELIEST_SHOWN = 3
# Some spreadsheets start a new cell after a semicolon, a tab or a line break, whatever the quotes say.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-+=@])")
_MAY_BE_A_FORMULA = r"(?:^|[;\t\r\n])[\s\x1c-\x1f\"]*[-+=@]"


def run_predict(
    model_path: Path,
    data: Sequence[Path],
    output: Path | None,
    top: int | None,
    options: Mapping[str, Any],
    json: bool,
) -> None:
    target = checked_table_output(output, [model_path, *data]) if output else None
    model = load(model_path, options["threads"], weights=options["weights"], device=options["device"])
    show_notes(model.notes, model_path.name)
    wanted, to_terminal = columns_for(options, labelled=False), target is None and sys.stdout.isatty()
    if takes_photos(model.schema, data):
        refuse_column_options(wanted, "a set of photos")
        refuse_photo_name(output)
        answers = _predict_photos(model, data, top, to_terminal and not json, wanted.encoding)
        text = answers.as_json() if json else answers.as_csv(to_terminal)
        _write([text.encode()], target)
        rows = len(answers.files)
    elif top:
        raise NetsharpError("--top is for photos; for a table, every class has its column")
    elif not model.schema.task:
        dataset = model.read(data[0], wanted)
        _write([_named_outputs(model.run(dataset), dataset.rows, json, to_terminal)], target)
        rows = dataset.rows
    else:
        table = _Predictions(model, data[0], wanted)
        _write(table.as_json() if json else table.as_csv(to_terminal), target)
        rows = table.rows
    if target:
        messages().print(plain(f"Wrote {counted(rows, 'prediction')} to {output}"))


def _write(pieces: Iterable[bytes], target: Path | None) -> None:
    if target:
        write_predictions(target, pieces)
    else:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()


def _named_outputs(outputs: Mapping[str, Array], rows: int, json: bool, to_terminal: bool) -> bytes:
    """The answers of a model with no task. In CSV, each output's values follow one another in row order."""
    if json:
        content = {"rows": rows, "outputs": {name: y.tolist() for name, y in outputs.items()}}
        return f"{dumps(content)}\n".encode()
    columns = [
        pl.Series(as_cell(name if y.ndim == 1 else f"{name}_{at}", to_terminal), column)
        for name, y in outputs.items()
        for at, column in enumerate(y.reshape(rows, prod(y.shape[1:])).T)
    ]
    if len({column.name for column in columns}) < len(columns):
        raise NetsharpError("two of the model's outputs would have the same heading; pass --json")
    return pl.DataFrame(columns).write_csv().encode()


def _tabulator(schema: Schema, to_terminal: bool) -> Callable[[Array, Array | None], pl.DataFrame]:
    """A function that makes the table of some predictions and their probabilities or scores."""
    cells = {label: as_cell(label, to_terminal) for label in schema.classes}
    prefix, names = (schema.class_heading, schema.classes) if cells else ("prediction", schema.target_names)
    headings = [as_cell(f"{prefix}_{name}", to_terminal) for name in names]

    def tabulate(predictions: Array, per_class: Array | None) -> pl.DataFrame:
        if per_class is not None:
            chosen = pl.Series("prediction", list(map(cells.__getitem__, predictions.tolist())))
            return pl.from_numpy(per_class, headings, orient="row").insert_column(0, chosen)
        if predictions.ndim == 1:
            return pl.DataFrame({"prediction": predictions})
        return pl.from_numpy(predictions, headings, orient="row")

    return tabulate


class _Predictions:
    """The answers for a table. Each block of its file is read, answered and written before the next."""

    def __init__(self, model: Model, path: Path, wanted: ReadOptions) -> None:
        self._model, self._path, self._wanted = model, path, wanted
        self.rows = 0

    def as_csv(self, to_terminal: bool) -> Iterator[bytes]:
        tabulate = _tabulator(self._model.schema, to_terminal)
        for block in self._blocks():
            table = tabulate(*self._model.answers(block))
            for index, (name, texts) in enumerate(block.kept.items()):
                if (heading := as_cell(name, to_terminal)) in table.columns:
                    raise NetsharpError(f"cannot keep the column {quoted(name)}: the output has one so named")
                table.insert_column(index, as_cells(texts.tolist(), to_terminal).rename(heading))
            yield table.write_csv(include_header=not self.rows).encode()

    def as_json(self) -> Iterator[bytes]:
        """The lists wait in temporary files, since each must be whole before the next begins."""
        with ExitStack() as stack:
            lists: dict[tuple[bool, str], IO[bytes]] = {}
            for block in self._blocks():
                predictions, probabilities = self._model.answers(block)
                parts = {
                    (False, "predictions"): predictions,
                    (False, self._model.schema.per_class): probabilities,
                }
                for key, values in (
                    parts | {(True, name): texts for name, texts in block.kept.items()}
                ).items():
                    if values is not None:
                        if key not in lists:
                            lists[key] = stack.enter_context(tempfile.TemporaryFile())
                        lists[key].write(b"," * bool(self.rows) + _json_items(values))
            classes = self._model.schema.classes
            yield dumps({"rows": self.rows, **({"classes": classes} if classes else {})})[:-1].encode()
            kept = [(name, file) for (is_kept, name), file in lists.items() if is_kept]
            for (is_kept, name), file in lists.items():
                opening = ', "kept": {' if kept and file is kept[0][1] else ", "
                yield f"{opening}{dumps(name)}: [".encode()
                file.seek(0)
                yield from iter(partial(file.read, _COPIED_BYTES), b"")
                yield b"]}" if is_kept and file is kept[-1][1] else b"]"
            yield b"}\n"

    def _blocks(self) -> Iterator[Dataset]:
        schema = self._model.schema
        if schema.takes_tensors:  # their file is read whole
            yield (whole := self._model.read(self._path, self._wanted))
            self.rows = whole.rows
            return
        size = 1 + _ANSWERS_AT_ONCE // max(len(schema.classes), schema.target_count)
        far = FarValues(schema)
        for block in read_blocks(self._path, for_model(self._wanted, schema)):
            show_notes(block.notes, self._path.name)
            far.add(block.features)
            for start in range(0, block.rows, size):
                part = slice(start, start + size)
                after = f" after its first {counted(self.rows, 'row')}" if self.rows else ""
                kept = {name: texts[part] for name, texts in block.kept.items()}
                origin = f"{block.origin}{after}"
                yield Dataset(block.features[part], origin=origin, columns=block.columns, kept=kept)
                self.rows += len(block.features[part])
        show_notes(far.notes, self._path.name)


def _json_items(values: Any) -> bytes:
    """A list without its brackets. Polars writes numbers ten times as fast as the json module."""
    if values.dtype != np.float32:
        return dumps(values.tolist(), separators=(",", ":"))[1:-1].encode()
    rows = pl.from_numpy(values.reshape(len(values), -1), orient="row")
    if values.ndim == 1:
        return rows.write_csv(include_header=False, line_terminator=",")[:-1].encode()
    return ("[" + rows.write_csv(include_header=False).replace("\n", "],[")[:-2]).encode()


@dataclass(frozen=True)
class _PhotoAnswers:
    """The answers for photos, with a row for each file."""

    files: Sequence[str]
    is_sound: Array
    """A broken photo keeps its row, and its answers are left empty."""
    schema: Schema
    predictions: Array
    probabilities: Array | None
    top: int | None

    def as_json(self) -> str:
        content = {
            "rows": len(self.files),
            "files": self.files,
            "predictions": self._listed(self.predictions),
        }
        if self.probabilities is not None and self.top:
            numbers, probabilities = _likeliest(self.probabilities, self.top)
            content["top_classes"] = self._listed(np.array(self.schema.classes)[numbers])
            content[f"top_{self.schema.per_class}"] = self._listed(probabilities)
        elif self.probabilities is not None:
            content |= {
                "classes": self.schema.classes,
                self.schema.per_class: self._listed(self.probabilities),
            }
        return f"{dumps(content)}\n"

    def as_csv(self, to_terminal: bool) -> str:
        if self.probabilities is not None and self.top:
            answers = pl.DataFrame(self._top_columns(*_likeliest(self.probabilities, self.top), to_terminal))
        else:
            answers = _tabulator(self.schema, to_terminal)(self.predictions, self.probabilities)
        answers = answers.select(pl.when(pl.Series(self.is_sound)).then(pl.all()).name.keep())
        files = [as_cell(name, to_terminal) for name in self.files]
        return answers.insert_column(0, pl.Series("file", files)).write_csv()

    def _top_columns(self, numbers: Array, probabilities: Array, to_terminal: bool) -> dict[str, Any]:
        cells = pl.Series([as_cell(label, to_terminal) for label in self.schema.classes])
        columns: dict[str, Any] = {}
        for place in range(numbers.shape[1]):
            suffix = f"_{place + 1}" if place else ""
            columns[f"prediction{suffix}"] = cells[numbers[:, place]]
            columns[f"{self.schema.class_heading}{suffix}"] = probabilities[:, place]
        return columns

    def _listed(self, values: Array) -> list[Any]:
        return [
            row if is_sound else None for row, is_sound in zip(values.tolist(), self.is_sound, strict=True)
        ]


def _predict_photos(
    model: Model, paths: Sequence[Path], top: int | None, is_table_on_screen: bool, encoding: str | None
) -> _PhotoAnswers:
    classes = model.schema.classes
    if top and not classes:
        raise NetsharpError("this model predicts a number, so --top doesn't apply; leave it out")
    if not top and is_table_on_screen and len(classes) > _MOST_CLASSES_SHOWN:
        top = _LIKELIEST_SHOWN
        show_notes([f"showing the likeliest {top} of {len(classes):,} classes; see --top"])
    photos = find_photos(paths, labelled=False, encoding=encoding)
    show_notes(photos.notes, photos.origin)
    predictions, probabilities, faults = _answer_in_pieces(model, photos)
    if len(faults) == photos.rows:
        raise NetsharpError(f"cannot read {photos.describe_faults(faults)}")
    if faults:
        show_diagnostic(f"warning: no prediction for {photos.describe_faults(faults)}")
    is_sound = np.isin(np.arange(photos.rows), list(faults), invert=True)
    return _PhotoAnswers(photos.names, is_sound, model.schema, predictions, probabilities, top)


def _answer_in_pieces(model: Model, photos: Photos) -> tuple[Array, Array | None, dict[int, str]]:
    image = model.schema.image
    assert image
    step = max(1, _BYTES_AT_ONCE // prod(image.shape))
    pieces = []
    faults: dict[int, str] = {}
    with closing(DecodingBar()) as bar:
        for start in range(0, photos.rows, step):

            def progress(done: int, _: int, before: int = start) -> None:
                bar(before + done, photos.rows)

            dataset, broken = photos[start : start + step].decoded_with_faults(
                image, model.predictor.threads, progress
            )
            show_notes(dataset.notes[len(photos.notes) :], photos.origin)
            faults |= {start + row: fault for row, fault in broken.items()}
            pieces.append(model.answers(dataset))
    predictions, probabilities = zip(*pieces, strict=True)
    return (
        np.concatenate(predictions),
        np.concatenate(probabilities) if model.schema.classes else None,
        faults,
    )


def _likeliest(probabilities: Array, count: int) -> tuple[Array, Array]:
    """The classes' numbers and their probabilities, [rows, count]. Of equals, the first class wins."""
    if count == 1:
        numbers = probabilities.argmax(1, keepdims=True)
    else:
        numbers = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    return numbers, np.take_along_axis(probabilities, numbers, 1)


def as_cell(label: Label, to_terminal: bool) -> str:
    """A user's text as a cell that is never a formula, and never a terminal's escape.

    An apostrophe makes a spreadsheet show what it would otherwise run. -1 is a number and stays as it is.
    """
    text = str(label) if as_number(label) is not None else _FORMULA_START.sub("'", str(label))
    return printable(text) if to_terminal else text


def as_cells(texts: list[str], to_terminal: bool) -> pl.Series:
    cells = pl.Series(texts, dtype=pl.String)
    rows = cells.str.contains("" if to_terminal else _MAY_BE_A_FORMULA).arg_true()
    if len(rows):
        cells.scatter(rows, [as_cell(texts[row], to_terminal) for row in rows])
    return cells.set(cells == "", None)
