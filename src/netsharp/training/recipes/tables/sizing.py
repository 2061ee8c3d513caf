"""Sharing a fit's arithmetic among width, members and epochs."""

import math
from bisect import bisect
from dataclasses import dataclass

DEPTH = 2
_BUDGET = 2e12
"""Floating-point operations for a fit. Only a very large table takes more."""
_BUDGET_A_ROW = 2e8
_FEW_ROWS, _SOME_ROWS, _MANY_ROWS = 400, 2000, 8000
_FEWEST_EPOCHS, _ENOUGH_EPOCHS = 2, 32
_FEWEST_STEPS = 128
_MEMBERS = (8, 4, 2)
_BATCH_SIZES, _BATCH_THRESHOLDS = (32, 64, 128, 256, 512), (_FEW_ROWS, _SOME_ROWS, _MANY_ROWS, 100_000)


@dataclass(frozen=True)
class Size:
    members: int
    width: int
    epochs: int
    batch_size: int


def choose_size(rows: int, inputs: int, outputs: int) -> Size:
    """Shapes come in few steps, so that tables of about one size share their compiled code."""
    batch_size = _BATCH_SIZES[bisect(_BATCH_THRESHOLDS, rows)]
    most_epochs = 48 if rows < _SOME_ROWS else 96
    if rows < _FEW_ROWS:
        return Size(4, 64, max(most_epochs, _FEWEST_STEPS // math.ceil(rows / batch_size)), batch_size)

    def passes(width: int) -> int:
        """Over the rows, by one member. The inputs need no gradient, which saves a third of their layer."""
        a_row = width * (4 * inputs + 6 * (DEPTH - 1) * width + 6 * outputs)
        return int(min(_BUDGET / rows, _BUDGET_A_ROW) / a_row)

    width = 256 if rows >= _MANY_ROWS and passes(256) >= 4 * _ENOUGH_EPOCHS else 128
    members = next((count for count in _MEMBERS if passes(width) >= count * _ENOUGH_EPOCHS), _MEMBERS[-1])
    return Size(members, width, max(_FEWEST_EPOCHS, min(most_epochs, passes(width) // members)), batch_size)
