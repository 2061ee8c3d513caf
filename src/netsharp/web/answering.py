"""A model's answers as the JSON of a reply."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np
import orjson

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Model
from netsharp.model.far_values import FarValues
from netsharp.web.refusals import Refusal

MOST_ROWS = 100_000
MOST_NUMBERS = 5_000_000
"""In a reply, which a thousand classes make far larger than the request."""
_QUICK_SECONDS = 0.001
_SECONDS_TO_WRITE_A_NUMBER = 1e-7


class Answerer:
    """Compiles the model as it is made, so that no request waits for that."""

    def __init__(self, model: Model) -> None:
        schema = model.schema
        numbers = max(len(schema.classes), schema.target_count)
        self.most_rows = max(1, min(MOST_ROWS, MOST_NUMBERS // numbers))
        self._model, self._dtype = model, np.dtype(np.uint8 if schema.image else np.float32)
        self._classes = f'"classes":{json.dumps(schema.classes)},'.encode() if schema.classes else b""
        self._per_class = f',"{schema.per_class}":'.encode()
        seconds = min(self._time(rows) for rows in (2, 1, 1, 1))
        self.quick_rows = int(_QUICK_SECONDS / (seconds + numbers * _SECONDS_TO_WRITE_A_NUMBER))
        """So many are answered too soon to be worth another thread."""

    def reply(self, blocks: Iterable[Dataset], field: str, files: Sequence[str] = ()) -> bytes:
        """`field` is the part of the request that the blocks are read from."""
        predictions, probabilities, notes, rows = [], [], [*self._model.notes], 0
        far = FarValues(self._model.schema)
        try:
            for block in blocks:
                if (rows := rows + block.rows) > self.most_rows:
                    detail = f"{field}: more than the limit of {self.most_rows:,} rows; send fewer at a time"
                    raise Refusal(422, field, detail)
                notes += block.notes
                far.add(block.features)
                if block.features.dtype != self._dtype:  # each type has machine code of its own
                    block = replace(block, features=block.features.astype(self._dtype))
                predicted, likelihoods = self._model.answers(block)
                predictions.append(predicted)
                probabilities += [] if likelihoods is None else [likelihoods]
        except NetsharpError as error:
            if field == "rows" and error.place and error.place.row is not None:
                place = f"rows[{error.place.row}]"
                raise Refusal(422, place, f"{place}: {error.fault}") from None
            raise Refusal(422, field, str(error)) from None
        parts = [b'{"predictions":']
        if probabilities:
            labels = json.dumps(_joined(predictions).tolist()).encode()
            parts += [labels, self._per_class, _numbers(probabilities), b",", self._classes]
        else:
            parts += [_numbers(predictions), b","]
        if files:
            parts += [b'"files":', json.dumps(files).encode(), b","]
        return b"".join([*parts, b'"notes":', json.dumps([*notes, *far.notes]).encode(), b"}"])

    def _time(self, rows: int) -> float:
        # Not zeros, which would get the code for sparse rows.
        features, started = np.ones((rows, self._model.schema.feature_count), self._dtype), perf_counter()
        self._model.predictor.run(features)
        return perf_counter() - started


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _numbers(arrays: list[Array]) -> bytes:
    return orjson.dumps(_joined(arrays), option=orjson.OPT_SERIALIZE_NUMPY)
