"""Notes on inputs that lie far outside the range of the training data."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from netsharp.data.dataset import Features, column_name, is_sparse
from netsharp.graph import Array
from netsharp.model.predictor import UNFAMILIAR
from netsharp.model.schema import Schema
from netsharp.wording import counted

_MOST_SHOWN = 3
_CACHED_VALUES = 1 << 18


class FarValues:
    """Collects such values over any number of blocks of rows."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._found: dict[int, tuple[int, float]] = {}
        """For each column that has far values, how many rows have one, and the first of them."""

    def add(self, features: Features) -> "FarValues":
        if (bounds := self._schema.bounds) is None or is_sparse(features):
            return self
        step = 1 + _CACHED_VALUES // features.shape[1]
        for start in range(0, len(features), step):
            part = features[start : start + step]
            if (is_far := (part < bounds[0]) | (part > bounds[1])).any():
                counts = is_far.sum(0)
                for at in np.flatnonzero(counts).tolist():
                    rows, first = self._found.get(at) or (0, float(part[is_far[:, at].argmax(), at]))
                    self._found[at] = rows + int(counts[at]), first
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        if not self._found:
            return ()
        positions = sorted(self._found, key=lambda at: -self._found[at][0])
        columns = list(map(self._described, positions[:_MOST_SHOWN]))
        if others := len(positions) - len(columns):
            columns.append(f"and {counted(others, 'more column')}")
        start = "values far outside the range of the training data make these answers unreliable"
        return (f"{start}: {'; '.join(columns)}",)

    def _described(self, at: int) -> str:
        schema, (rows, first) = self._schema, self._found[at]
        assert schema.ranges
        column, name = schema.all_columns[at], column_name(schema, at)
        value, low, high = (
            column.spelled(x, partial(_digits, 10 if column.origin else 6))
            for x in (first + column.origin, schema.ranges.low[at], schema.ranges.high[at])
        )
        more = f" and the like in {counted(rows, 'row')}" if rows > 1 else ""
        return f"column {name} has {value}{more}, where training had {low} to {high}"


def _digits(count: int, value: float) -> str:
    return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:,.{count}g}"


def unfamiliar_notes(schema: Schema, outputs: Mapping[str, Array]) -> list[str]:
    """A note, if more photos are unfamiliar than false alarms explain."""
    if not schema.false_alarms:
        return []
    count, rows = np.count_nonzero(outputs[UNFAMILIAR]), len(outputs[UNFAMILIAR])
    if count <= (expected := rows * schema.false_alarms) + 2 * expected**0.5:
        return []
    which = (
        "the photo is" if rows == 1 else f"{count:,} of the {rows:,} photos {'are' if count > 1 else 'is'}"
    )
    return [
        f"{which} unlike those of training, so don't rely on the answer; this is said of about 1 ordinary "
        f"photo in {1 / schema.false_alarms:.0f}"
    ]
