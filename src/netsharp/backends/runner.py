"""The protocol that every back end's runner follows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from netsharp.errors import ShapeError
from netsharp.graph import Array

MOST_ROWS = 2**31 - 1


class Runner(Protocol):
    """A program that is ready to run, together with its state. State that was not given starts at zero."""

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """Copies of the named state, or of all of it."""

    def write(self, values: Mapping[str, Array | float]) -> None:
        """Sets state. Names that the program doesn't use are ignored."""

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        """Runs the program on successive batches, of which the last may be short.

        `inputs` holds whole data sets, and `order` lists the rows to take from them (by default, all).
        An output with a batch axis has a row for each row taken; any other is that of the last batch.
        `progress` hears the number of rows done, about ten times a second and at the end.
        A program without updates may run on several threads at once.
        """


def checked_order(order: Array | None, rows: int) -> Array:
    """Checks that an order stays inside the rows, and gives it as contiguous int32."""
    if rows > MOST_ROWS:
        raise ShapeError(f"{rows:,} rows are more than the limit of {MOST_ROWS:,}")
    if order is None:
        return np.arange(rows, dtype=np.int32)
    if order.ndim != 1 or (len(order) and not 0 <= order.min() <= order.max() < rows):
        raise ShapeError(f"the order must be a list of row numbers below {rows}")
    return np.require(order, np.int32, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def joined(pieces: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Joins the outputs of runs on successive rows into those of one run."""
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
