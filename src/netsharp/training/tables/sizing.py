"""Sharing a fit's arithmetic among width, members and epochs."""

import math
from dataclasses import dataclass

DEPTH = 3
_BUDGET = 2e12
"""Floating-point operations for a fit, unless the table is small or very large."""
_BUDGET_A_ROW = 1.5e8


@dataclass(frozen=True)
class Size:
    members: int
    width: int
    epochs: int
    batch_size: int


def choose_size(rows: int, inputs: int, outputs: int) -> Size:
    width = 64 if rows < 400 else 128
    batch_size = 32 if rows < 400 else 64 if rows < 2000 else 128 if rows < 8000 else 256
    a_pass = rows * width * (4 * inputs + 6 * (DEPTH - 1) * width + 6 * outputs)
    passes = min(_BUDGET, _BUDGET_A_ROW * rows) / a_pass
    members = 8 if passes >= 256 else 4 if passes >= 32 else 2
    return Size(members, width, max(4, min(64, math.floor(passes / members))), batch_size)
