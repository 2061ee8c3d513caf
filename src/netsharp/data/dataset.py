"""Examples in memory, as every reader delivers them and every learner takes them."""

from dataclasses import dataclass

import numpy as np

from netsharp.graph.node import Array


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Array
    """[rows, n], finite and C-contiguous: uint8 when every value is an integer in 0..255, else float32."""
    labels: Array | None = None
    """One for each row: strings as a text file spelled them, or the numbers of a binary one."""
    feature_names: tuple[str, ...] | None = None
    """None when the source doesn't name its columns."""
    label_name: str | None = None
    origin: str = "X"
    """What messages call the source: a file's name, or "X" for an array."""
    notes: tuple[str, ...] = ()
    """What the reader decided or noticed that the user should hear of."""

    @property
    def rows(self) -> int:
        return len(self.features)


def narrowed(values: Array) -> Array:
    """Finite float32 values as uint8, where that loses nothing."""
    if values.size and values.min() >= 0 and values.max() <= 255:
        narrow = values.astype(np.uint8)
        if np.array_equal(narrow, values):
            return narrow
    return values
