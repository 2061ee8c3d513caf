"""netsharp predict"""

import re
import sys
from collections.abc import Iterator
from json import dumps
from pathlib import Path

import polars as pl

from netsharp.cli.paths import checked_table_output, for_model, read_and_report
from netsharp.cli.terminal import messages, plain, show_notes
from netsharp.data import Columns, Dataset
from netsharp.files import write_whole
from netsharp.model import Label, Model, load
from netsharp.model.labels import as_number
from netsharp.wording import counted, printable

ROWS_AT_ONCE = 50_000
# Some spreadsheets start a new cell after a semicolon, a tab or a line break, whatever the quotes say.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-+=@])")


def run_predict(
    model_path: Path,
    data: Path,
    output: Path | None,
    wanted: Columns,
    decimal_mark: str | None,
    threads: int | None,
    json: bool,
) -> None:
    target = checked_table_output(output, [model_path, data]) if output else None
    model = load(model_path, threads)
    show_notes(model.notes, model_path.name)
    dataset = read_and_report(data, for_model(wanted, model.schema), decimal_mark)
    to_terminal = target is None and sys.stdout.isatty()
    pieces = [_as_json(model, dataset)] if json else _as_csv(model, dataset, to_terminal)
    if target:
        write_whole(target, map(str.encode, pieces))
        messages().print(plain(f"Wrote {counted(dataset.rows, 'prediction')} to {output}"))
    else:
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        sys.stdout.buffer.flush()


def _as_json(model: Model, dataset: Dataset) -> str:
    content = {"rows": dataset.rows, "predictions": model.predict(dataset).tolist()}
    if model.schema.classes:
        content |= {"classes": model.schema.classes, "probabilities": model.predict_proba(dataset).tolist()}
    return f"{dumps(content)}\n"


def _as_csv(model: Model, dataset: Dataset, to_terminal: bool) -> Iterator[str]:
    predictions = model.predict(dataset)
    if classes := model.schema.classes:
        cells = {label: _as_cell(label, to_terminal) for label in classes}
        headings = [_as_cell(f"probability_{label}", to_terminal) for label in classes]
        table = pl.from_numpy(model.predict_proba(dataset), headings, orient="row")
        table.insert_column(0, pl.Series("prediction", [cells[label] for label in predictions.tolist()]))
    else:
        table = pl.DataFrame({"prediction": predictions})
    for index, rows in enumerate(table.iter_slices(ROWS_AT_ONCE)):
        yield rows.write_csv(include_header=index == 0)


def _as_cell(label: Label, to_terminal: bool) -> str:
    """An apostrophe makes a spreadsheet show what it would otherwise run. -1 is a number and stays."""
    text = str(label) if as_number(label) is not None else _FORMULA_START.sub("'", str(label))
    return printable(text) if to_terminal else text
