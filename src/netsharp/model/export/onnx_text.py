"""A model's text layer as ONNX operators. ONNX can't hash text, so it takes the hashes of the n-grams."""

from collections.abc import Sequence

import numpy as np

from netsharp.backends.onnx.functions import elementwise
from netsharp.backends.onnx.layout import concat
from netsharp.backends.onnx.values import Value, apply, constant, integers
from netsharp.data.texts import Texts
from netsharp.graph import BATCH, Array
from netsharp.model.text.layer import ColumnModel, TextLayer
from netsharp.model.text.ngrams import LEAST_SQUARE, find_ngrams

HOW_TO_HASH = "A text goes in as the distinct hashes of its n-grams, padded with 0; see docs/text.md"


def text_scores(layer: TextLayer, inputs: Sequence[Value]) -> Value:
    parts = [_scores(column, inputs[at]) for column, at in zip(layer.columns, layer.positions, strict=True)]
    return concat(parts, 1)


def _scores(column: ColumnModel, hashes: Value) -> Value:
    count = len(column.keys)
    table = {"keys_int64s": column.keys.tolist(), "values_int64s": list(range(count))}
    numbers = apply("LabelEncoder", hashes, default_int64=count, **table)

    def summed(rows: Array, name: str) -> Value:
        with_unknown = constant(np.vstack([rows, 0 * rows[:1]]), name=f"{hashes.name}/{name}")
        each = apply("Gather", with_unknown, numbers, shape=(*hashes.shape, rows.shape[1]))
        return apply("ReduceSum", each, integers([1]), shape=(BATCH, rows.shape[1]), keepdims=0)

    squares = elementwise("Add", summed(np.square(column.strengths)[:, None], "squares"), LEAST_SQUARE)
    return elementwise("Div", summed(column.weights, "weights"), elementwise("Sqrt", squares))


def hashes_of(texts: Texts, letters: Array) -> Array:
    """What the export takes for these texts, less the empty one that ends them."""
    keys, numbers, starts, _ = find_ngrams(texts, np.arange(len(texts) - 1), letters)
    counts = np.diff(starts)
    hashes = np.zeros((len(counts), max(1, counts.max())), np.int64)
    hashes[np.arange(hashes.shape[1]) < counts[:, None]] = keys[numbers]
    return hashes
