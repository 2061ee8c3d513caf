"""The order of the rows in each epoch."""

from collections.abc import Iterator

import numpy as np

from netsharp.graph import Array

_MANY_ROWS = 4096


def shuffled_epochs(rows: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Of many rows, each order is the last one put through a random permutation that is rotated at random.

    That is several times quicker than shuffling afresh, which would take a tenth of a small network's time.
    Few rows have too few rotations for it.
    """
    while len(rows) < _MANY_ROWS:
        yield rng.permutation(rows)
    mixer = np.tile(rng.permutation(len(rows)), 2)
    while True:
        turn = rng.integers(len(rows))
        rows = rows.take(mixer[turn : turn + len(rows)], mode="clip")
        yield rows
