"""Trying an export in ONNX Runtime beside the model, on made-up rows, before it is written."""

import numpy as np
import onnxruntime

from netsharp.backends.onnx import Value
from netsharp.data.cells.categories import matcher
from netsharp.data.dataset import TensorSpec
from netsharp.data.photos import as_photos
from netsharp.data.schema import Column, ImageFormat
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model.export.onnx_tables import columns_of, is_matrix, is_text
from netsharp.model.predictor import DOUBTFUL, Predictor, numbers_among
from netsharp.model.schema import Schema

_ROWS, _PHOTOS = 32, 4
_GAP_SHARE = 0.1
_TOLERANCE = 1e-3
_MOST_STRAYS = 0.25
"""Made-up rows can lie far from the training data, where rounding may decide a few."""
_ONLY_ERRORS = 3


def check_answers(content: bytes, inputs: list[Value], schema: Schema, predictor: Predictor) -> None:
    rng = np.random.default_rng(0)
    if schema.takes_tensors:
        given = [_made_up(x, rng) for x in schema.inputs]
        outputs = predictor.run({x.name: array for x, array in zip(schema.inputs, given, strict=True)})
    else:
        given, features = _photos(schema.image, rng) if schema.image else _rows(inputs, schema, rng)
        outputs = predictor.run(features)
    names = [y.name for y in schema.outputs] or [numbers_among(outputs)]
    expected = [outputs[name].reshape(len(given[0]), -1).astype(np.float64) for name in names]
    is_answered = np.isfinite(np.hstack(expected)).all(1)  # the export refuses the other rows
    if schema.takes_tensors and DOUBTFUL in outputs:
        is_answered &= ~outputs[DOUBTFUL]
    given, expected = ([array[is_answered] for array in arrays] for arrays in (given, expected))
    if not (rows := int(is_answered.sum())):
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_ERRORS
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        actual = session.run(names, {x.name: array for x, array in zip(inputs, given, strict=True)})
    except Exception as error:  # its errors have no base class of their own
        raise NetsharpError(f"ONNX Runtime cannot run the export, so nothing was written: {error}") from error
    agrees = [
        np.isclose(found.reshape(rows, -1), wanted, rtol=0, atol=_TOLERANCE * np.abs(wanted).max())
        for found, wanted in zip(actual, expected, strict=True)
    ]
    if (strays := (~np.hstack(agrees)).any(1).sum()) > _MOST_STRAYS * rows:
        raise NetsharpError(
            f"in ONNX Runtime {onnxruntime.__version__} the export answers {strays} of {rows} trial "
            "rows differently from the model, so nothing was written; try a newer onnxruntime"
        )


def _made_up(spec: TensorSpec, rng: np.random.Generator) -> Array:
    """Rows of an input. Integers reach further from row to row, so that some rows suit any table."""
    if spec.dtype == "float32":
        return rng.standard_normal((_ROWS, *spec.shape), np.float32)
    limits = np.arange(1, 1 + _ROWS).reshape(-1, *[1] * len(spec.shape))
    return rng.integers(limits, size=(_ROWS, *spec.shape)).astype(spec.dtype)


def _photos(image: ImageFormat, rng: np.random.Generator) -> tuple[list[Array], Array]:
    pixels = rng.integers(256, size=(_PHOTOS, image.height + 3, image.width + 5, 3), dtype=np.uint8)
    photos = as_photos(pixels)
    assert photos is not None
    return [pixels], photos.decoded(image, 1).features


def _rows(inputs: list[Value], schema: Schema, rng: np.random.Generator) -> tuple[list[Array], Array]:
    """Made-up rows of a table, as the export takes them and as features."""
    columns = columns_of(schema)
    features = rng.standard_normal((_ROWS, len(columns)), np.float32)
    for position, column in schema.percentages.items():
        features[:, position] = rng.uniform(0, column.limit / 2, _ROWS) - column.origin
    if schema.takes_gaps:
        features[rng.random(features.shape) < _GAP_SHARE] = np.nan
    numbers = features + np.array([column.origin for column in columns])
    if is_matrix(schema):
        return [numbers.astype(inputs[0].dtype)], features
    given = []
    for position, (x, column) in enumerate(zip(inputs, columns, strict=True)):
        cells = _words(column, rng) if is_text(column) else numbers[:, position]
        if is_text(column):
            features[:, position] = list(map(matcher(column), cells))
        given.append(cells.astype(x.dtype).reshape(_ROWS, 1))
    return given, features


def _words(column: Column, rng: np.random.Generator) -> Array:
    words = ["yes", "no"] if column.kind == "boolean" else [*column.categories, "never seen"]
    return rng.choice(np.array([*words, ""], object), _ROWS)
