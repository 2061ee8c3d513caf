"""A model's text layer, and the predictor that runs it before the graph.

The layer turns each cell of text into a few *scores*, one for each class or number, by a linear model of its
n-grams and perhaps of its sentence vector. The graph takes those as a second input.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import FEATURES
from netsharp.data.texts import TEXTS, Texts
from netsharp.errors import ShapeError
from netsharp.forking import cached_property
from netsharp.graph import Array, Node
from netsharp.graph.node import require
from netsharp.llvm.pool import thread_limit
from netsharp.model.predictor import Predictor
from netsharp.model.schema import TEXT_SCORES, Schema
from netsharp.model.text.encoder import SentenceEncoder
from netsharp.model.text.ngrams import TABLE_ROOM, Vocabulary, Weights, score_texts
from netsharp.options import CPU

PREFIX = "text/"
"""The start of the names of the layer's arrays. A model file has each as an output too."""
LETTERS, ENCODER = f"{PREFIX}letters", f"{PREFIX}encoder/"
_BYTES_WORTH_A_THREAD = 20_000
_NONE = Texts.of([])


class ColumnModel:
    """The linear model of one column."""

    def __init__(self, arrays: Mapping[str, Array], number: int, width: int) -> None:
        def part(name: str, dtype: str, *shape: int | None) -> Array:
            array = arrays.get(f"{PREFIX}{number}/{name}", np.zeros(()))
            fits = array.dtype == dtype and len(shape) == array.ndim
            require(
                fits and all(a in (None, b) for a, b in zip(shape, array.shape, strict=True)),
                f"its text layer's {name} are wrong",
            )
            return array

        self.letters, self.keys = arrays[LETTERS], part("keys", "int32", None)
        self.strengths = part("strengths", "float32", len(self.keys))
        self.weights = part("weights", "float32", len(self.keys), width)
        has_vectors = any(name.startswith(ENCODER) for name in arrays)
        self.of_vectors = part("vector weights", "float32", None, width) if has_vectors else None

    @cached_property
    def tables(self) -> tuple[Vocabulary, Weights]:
        table = np.concatenate([self.weights.ravel(), np.zeros(TABLE_ROOM, np.float32)])
        return Vocabulary.of(self.letters, self.keys), Weights(
            table, np.square(self.strengths), len(self.keys)
        )


class TextLayer:
    def __init__(self, schema: Schema, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays = {name: x for name, x in arrays.items() if name.startswith(PREFIX)}
        self.positions, letters = schema.text_positions, arrays.get(LETTERS, np.zeros(0))
        require(
            (letters.dtype.name, letters.ndim) == ("int32", 1) and letters.size > 0 and not letters[0],
            "its text layer has no letters",
        )
        self.width = schema.scores_a_text
        self.columns = [ColumnModel(arrays, number, self.width) for number in range(len(self.positions))]
        self.encoder = None
        if own := {name.removeprefix(ENCODER): x for name, x in arrays.items() if name.startswith(ENCODER)}:
            try:
                self.encoder = SentenceEncoder(own)
            except msgspec.DecodeError as error:
                raise ShapeError("its sentence encoder's settings are wrong") from error
            widths = {np.shape(column.of_vectors)[0] for column in self.columns}  # type: ignore[arg-type]
            require(widths == {self.encoder.width}, "its text layer doesn't suit its sentence encoder")

    def scores(self, features: Array, texts: Texts, threads: int | None) -> Array:
        """As [rows, columns of text * scores]."""
        parts = []
        for column, position in zip(self.columns, self.positions, strict=True):
            numbers = texts.numbers(features[:, position])
            parts.append(
                self._of(column, texts, numbers, threads) if texts.scores is None else texts.scores[numbers]
            )
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def scored(self, features: Array, texts: Texts, threads: int | None) -> Texts:
        """The texts with the scores of those in these rows, for a caller that asks for them many times."""
        if texts.scores is not None:
            return texts
        scores = np.zeros((len(texts), self.width), np.float32)
        for column, position in zip(self.columns, self.positions, strict=True):
            numbers = np.unique(texts.numbers(features[:, position]))
            scores[numbers] = self._of(column, texts, numbers, threads)
        return replace(texts, scores=scores)

    def _of(self, column: ColumnModel, texts: Texts, numbers: Array, threads: int | None) -> Array:
        scores, is_small = (
            np.zeros((len(numbers), self.width), np.float32),
            len(texts.content) < _BYTES_WORTH_A_THREAD,
        )
        score_texts(texts, numbers, *column.tables, scores, 1 if is_small else thread_limit(threads))
        if self.encoder and column.of_vectors is not None:
            distinct, places = np.unique(numbers, return_inverse=True)
            vectors = vectors_of(self.encoder, texts, distinct, threads)
            scores += np.einsum("tv,vs->ts", vectors, column.of_vectors)[places]
        return scores


def vectors_of(encoder: SentenceEncoder, texts: Texts, numbers: Array, threads: int | None) -> Array:
    """The empty text has zeros."""
    vectors, is_filled = np.zeros((len(numbers), encoder.width), np.float32), numbers < len(texts) - 1
    vectors[is_filled] = encoder.encode(texts.spelled(numbers[is_filled]), threads)
    return vectors


class TextPredictor(Predictor):
    """Its inputs are a data set's, which has the texts beside the features."""

    def __init__(
        self,
        schema: Schema,
        outputs: Mapping[str, Node],
        arrays: Mapping[str, Array],
        threads: int | None = None,
        device: str = CPU,
    ) -> None:
        super().__init__(
            {name: y for name, y in outputs.items() if not name.startswith(PREFIX)}, arrays, threads, device
        )
        self._schema, self.layer = schema, TextLayer(schema, arrays)
        self.arrays |= self.layer.arrays

    @property
    def roots(self) -> Mapping[str, Node]:
        stored = {name: g.state(name, x.shape, x.dtype.name) for name, x in self.layer.arrays.items()}
        return {**self.program.outputs, **stored}

    def fed(self, inputs: Any, rows: Array | None) -> dict[str, Array]:
        features = inputs[FEATURES] if rows is None else inputs[FEATURES][rows]
        features = features.astype(np.float32, copy=False)
        return {
            FEATURES: features,
            TEXT_SCORES: self.layer.scores(features, inputs.get(TEXTS, _NONE), self.threads),
        }

    def run(self, inputs: Any, rows: Array | None = None) -> dict[str, Array]:
        inputs = inputs if isinstance(inputs, Mapping) else {FEATURES: inputs}
        return super().run(inputs, rows) if TEXT_SCORES in inputs else super().run(self.fed(inputs, rows))

    def among(self, inputs: Mapping[str, Any]) -> Callable[[Array], dict[str, Array]]:
        texts = self.layer.scored(inputs[FEATURES], inputs.get(TEXTS, _NONE), self.threads)
        return lambda features: self.run({FEATURES: features, TEXTS: texts})

    def __reduce__(self) -> tuple[Any, ...]:
        outputs = self.program.outputs
        return _unpickle, (
            self._schema,
            list(outputs),
            g.graph_to_json(list(outputs.values())),
            self.arrays,
            self.threads,
        )


def layer_of(predictor: Predictor) -> TextLayer | None:
    return predictor.layer if isinstance(predictor, TextPredictor) else None


def _unpickle(
    schema: Schema, names: list[str], graph: Any, arrays: dict[str, Array], threads: int | None
) -> Predictor:
    return TextPredictor(schema, dict(zip(names, g.graph_from_json(graph), strict=True)), arrays, threads)
