"""Runners for a program whose features may be bytes or a sparse matrix, which back ends don't take."""

from collections.abc import Mapping, Sequence

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner
from netsharp.data.dataset import FEATURES, Features, is_sparse
from netsharp.graph import Array, Node, Program
from netsharp.model.sparse import DENSE_VALUES, ProductRunner, SpreadingRunner, find_product
from netsharp.options import CPU


def runner_for(
    program: Program,
    state: Mapping[str, Array | float],
    batch_size: int,
    threads: int | None,
    sample: Mapping[str, Features],
    device: str = CPU,
    is_lasting: bool = False,
    is_ragged: bool = False,
) -> Runner:
    """Make a runner for inputs like the sample. Bytes are read as bytes, for a quarter of the traffic.

    See `runner_on` for the last two.
    """
    features = sample.get(FEATURES)
    if features is not None and is_sparse(features):
        first = features[: 1 + DENSE_VALUES // features.shape[1]]

        def spreading(state: Mapping[str, Array | float]) -> Runner:
            some = {FEATURES: first.toarray()}
            runner = runner_on(device, program, state, batch_size, threads, some, False, is_ragged)
            return SpreadingRunner(runner, batch_size)

        if not (product := find_product(program)):
            return spreading(state)
        rest = runner_on(device, product.rest, state, batch_size, threads, {})
        return ProductRunner(product, state, threads, rest, spreading)
    if features is not None and features.dtype == np.uint8:
        program = program.transformed(reading_bytes)
    return runner_on(device, program, state, batch_size, threads, sample, is_lasting, is_ragged)


def reading_bytes(roots: Sequence[Node]) -> list[Node]:
    def is_features(node: Node) -> bool:
        return isinstance(node.op, g.leaves.Input) and node.op.name == FEATURES and node.dtype == "float32"

    leaves = list(filter(is_features, g.walk(roots)))
    if not leaves:
        return list(roots)
    source = g.cast(g.batch_input(FEATURES, leaves[0].shape[1:], "uint8"), "float32")
    return g.substitute(roots, dict.fromkeys(leaves, source))
