"""A model's answers as the JSON of a reply."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np
import orjson

from netsharp.backends.runner import joined
from netsharp.data import Dataset
from netsharp.errors import NetsharpError, as_flag, reword
from netsharp.graph import Array
from netsharp.model import Model
from netsharp.model.far_values import FarValues
from netsharp.model.predictor import PREDICTION
from netsharp.web.refusals import Refusal

MOST_ROWS = 100_000
MOST_NUMBERS = 5_000_000
"""In a reply, which a thousand classes make far larger than the request."""
_QUICK_SECONDS = 0.001
_SECONDS_TO_WRITE_A_NUMBER = 1e-7


class Answerer:
    """Writes replies. It compiles the model as it is made, so that no request waits for that."""

    def __init__(self, model: Model) -> None:
        schema = model.schema
        numbers = schema.answer_size
        self.most_rows = max(1, min(MOST_ROWS, MOST_NUMBERS // numbers))
        self._model, self._dtype = model, np.dtype(np.uint8 if schema.image else np.float32)
        self._classes = f'"classes":{json.dumps(schema.classes)},'.encode() if schema.classes else b""
        self._per_class = f',"{schema.per_class}":'.encode()
        seconds = min(self._time(rows) for rows in (2, 1, 1, 1))
        self.quick_rows = int(_QUICK_SECONDS / (seconds + numbers * _SECONDS_TO_WRITE_A_NUMBER))
        """The most rows that are answered too quickly to be worth another thread."""

    def reply(self, blocks: Iterable[Dataset], field: str, files: Sequence[str] = ()) -> bytes:
        """Answer the blocks of rows, which are read from the part of the request that `field` names."""
        schema, pieces, notes, rows = self._model.schema, [], [*self._model.notes], 0
        far = FarValues(schema)
        try:
            for block in blocks:
                if (rows := rows + block.rows) > self.most_rows:
                    detail = f"{field}: more than the limit of {self.most_rows:,} rows; send fewer at a time"
                    raise Refusal(422, field, detail)
                notes += block.notes
                far.add(block.features)
                if block.features.dtype != self._dtype:  # each type has machine code of its own
                    block = replace(block, features=block.features.astype(self._dtype))
                pieces.append(self._model.run(block))
        except NetsharpError as error:
            if field == "rows" and error.place and error.place.row is not None:
                place = f"rows[{error.place.row}]"
                raise Refusal(422, place, f"{place}: " + error.fault) from None
            raise Refusal(422, field, str(error)) from None
        outputs = joined(pieces)
        if not schema.task:
            named = [json.dumps(name).encode() + b":" + _numbers(array) for name, array in outputs.items()]
            parts = [b'{"outputs":{', b",".join(named), b"},"]
        elif schema.classes:
            labels, per_class = json.dumps(outputs[PREDICTION].tolist()).encode(), outputs[schema.per_class]
            parts = [b'{"predictions":', labels, self._per_class, _numbers(per_class), b",", self._classes]
        else:
            parts = [b'{"predictions":', _numbers(outputs[PREDICTION]), b","]
        if files:
            parts += [b'"files":', json.dumps(files).encode(), b","]
        notes = [reword(note, as_flag) for note in (*notes, *far.notes)]
        return b"".join([*parts, b'"notes":', json.dumps(notes).encode(), b"}"])

    def _time(self, rows: int) -> float:
        # Zeros would get the code for sparse rows.
        types = {"float32": self._dtype}
        specs = self._model.schema.graph_inputs
        inputs = {x.name: np.ones((rows, *x.shape), types.get(x.dtype, x.dtype)) for x in specs}
        started = perf_counter()
        self._model.predictor.run(inputs)
        return perf_counter() - started


def _numbers(array: Array) -> bytes:
    return orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
