"""A back end for a program whose features may be bytes, or a sparse matrix."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.graph import Array, Node, Program

FEATURES = "features"
"""A model's only input: float32 [batch, features], unscaled."""

_DENSE_VALUES = 1 << 21
"""How much of a sparse matrix is dense at a time, unless one batch is more."""


def runner_for(
    program: Program,
    state: Mapping[str, Array | float],
    batch_size: int,
    threads: int | None,
    sample: Mapping[str, Features],
) -> Runner:
    """For features of the sample's type. Bytes are read as bytes, which is a quarter of the traffic."""
    from netsharp.backends.native import NativeRunner

    features = sample[FEATURES]
    if is_sparse(features):
        some = np.arange(min(features.shape[0], 1 + _DENSE_VALUES // features.shape[1]))
        runner = NativeRunner(program, state, batch_size, threads, {FEATURES: dense_rows(features, some)})
        return _SparseRunner(runner, batch_size)
    if features.dtype == np.uint8:
        program = program.transformed(reading_bytes)
    return NativeRunner(program, state, batch_size, threads, sample)


def reading_bytes(roots: Sequence[Node]) -> list[Node]:
    def is_features(node: Node) -> bool:
        return isinstance(node.op, g.leaves.Input) and node.op.name == FEATURES

    leaves = list(filter(is_features, g.walk(roots)))
    if not leaves:
        return list(roots)
    source = g.cast(g.batch_input(FEATURES, leaves[0].shape[1:], "uint8"), "float32")
    return g.substitute(roots, dict.fromkeys(leaves, source))


class _SparseRunner:
    """Spreads a few batches at a time over one block of zeros, which the back end then skips."""

    def __init__(self, runner: Runner, batch_size: int) -> None:
        self._runner, self._batch_size = runner, batch_size

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        return self._runner.read(names)

    def write(self, values: Mapping[str, Array | float]) -> None:
        self._runner.write(values)

    def run(
        self,
        inputs: Mapping[str, Features],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        matrix = inputs[FEATURES]
        order = np.arange(matrix.shape[0]) if order is None else order
        size = self._batch_size * max(1, _DENSE_VALUES // (self._batch_size * matrix.shape[1]))
        block, pieces = np.zeros((min(size, len(order)), matrix.shape[1]), np.float32), []
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            entries = matrix[rows].tocoo()
            block[entries.coords] = entries.data
            others = {name: array[rows] for name, array in inputs.items() if name != FEATURES}
            pieces.append(self._runner.run({**others, FEATURES: block[: len(rows)]}))
            block[entries.coords] = 0
            if progress:
                progress(start + len(rows))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
