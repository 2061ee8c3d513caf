"""What ONNX Runtime is timed on: our export, less the check of each row, which would slow the peer down."""

from pathlib import Path

from netsharp.model import Model
from netsharp.model.export.onnx_file import onnx_model


def write_unchecked(model: Model, path: Path) -> None:
    path.write_bytes(onnx_model(model.schema, model.predictor, refuses=False)[1].SerializeToString())
