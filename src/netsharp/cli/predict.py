"""netsharp predict"""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from json import dumps
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from netsharp.cli.cells import as_cell, as_cells
from netsharp.cli.paths import checked_table_output, write_predictions
from netsharp.cli.photo_predictions import predict_photos
from netsharp.cli.photos import check_photo_options, takes_photos
from netsharp.cli.terminal import messages, plain, show_notes
from netsharp.data import Columns, Dataset, read_blocks
from netsharp.errors import NetsharpError
from netsharp.loading import load
from netsharp.model import Model
from netsharp.model.far_values import FarValues
from netsharp.model.inputs import for_model
from netsharp.options import CPU
from netsharp.wording import counted, quoted

_ANSWERS_AT_ONCE = 500_000
"""Numbers, since a thousand classes make each row's answer far larger than the row."""
_COPIED_BYTES = 1 << 20


def run_predict(
    model_path: Path,
    data: Sequence[Path],
    output: Path | None,
    wanted: Columns,
    top: int | None,
    weights: Path | None,
    threads: int | None,
    json: bool,
    device: str = CPU,
) -> None:
    target = checked_table_output(output, [model_path, *data]) if output else None
    model = load(model_path, threads, weights=weights, device=device)
    show_notes(model.notes, model_path.name)
    to_terminal = target is None and sys.stdout.isatty()
    if takes_photos(model, data):
        check_photo_options(wanted, output)
        answers = predict_photos(model, data, top, to_terminal and not json, wanted.encoding)
        text = answers.as_json() if json else answers.as_csv(partial(as_cell, to_terminal=to_terminal))
        _write([text.encode()], target)
        rows = len(answers.files)
    elif top:
        raise NetsharpError("--top is for photos; for a table, every class has its column")
    else:
        table = _Predictions(model, data[0], for_model(wanted, model.schema))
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


class _Predictions:
    """Each block of the file is read, answered and written before the next."""

    def __init__(self, model: Model, path: Path, wanted: Columns) -> None:
        self._model, self._path, self._wanted = model, path, wanted
        self.rows = 0

    def as_csv(self, to_terminal: bool) -> Iterator[bytes]:
        classes = self._model.schema.classes
        cells = {label: as_cell(label, to_terminal) for label in classes}
        headings = [as_cell(f"{self._model.schema.class_heading}_{label}", to_terminal) for label in classes]
        for block in self._blocks():
            predictions, probabilities = self._model.answers(block)
            if probabilities is not None:
                table = pl.from_numpy(probabilities, headings, orient="row")
                names = list(map(cells.__getitem__, predictions.tolist()))
                table.insert_column(0, pl.Series("prediction", names))
            elif predictions.ndim == 1:
                table = pl.DataFrame({"prediction": predictions})
            else:
                targets = [as_cell(f"prediction_{x}", to_terminal) for x in self._model.schema.target_names]
                table = pl.from_numpy(predictions, targets, orient="row")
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
        size = 1 + _ANSWERS_AT_ONCE // max(len(schema.classes), schema.target_count)
        far = FarValues(schema)
        for block in read_blocks(self._path, self._wanted):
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
