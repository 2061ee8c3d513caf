"""`netsharp predict`, which writes a model's answers as CSV or JSON, to a file or to standard output."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from netsharp.api.prediction import Prediction
from netsharp.cli.printer import Printer
from netsharp.cli.terminal import show_notes
from netsharp.views.answers import as_csv, as_json

_MOST_CLASSES_SHOWN, _LIKELIEST_SHOWN = 20, 3


def run_predict(model: Path, data: Sequence[Path], options: Mapping[str, Any], json: bool) -> None:
    prediction = Prediction(model, data, options, Printer())
    schema, to_terminal = prediction.model.schema, not (prediction.output or json) and sys.stdout.isatty()
    if to_terminal and schema.image and len(schema.classes) > _MOST_CLASSES_SHOWN and not prediction.top:
        prediction.top = _LIKELIEST_SHOWN
        show_notes([f"showing the likeliest {prediction.top} of {len(schema.classes):,} classes; see --top"])
    blocks = prediction.blocks()
    pieces = (
        as_json(blocks, () if prediction.top else schema.classes) if json else as_csv(blocks, to_terminal)
    )
    if prediction.output:
        prediction.write(pieces)
    else:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
