"""Finding the inputs that a network uses as positions in a table, which scaling would ruin."""

from collections.abc import Iterator

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.graph import Array, Node
from netsharp.graph.composite import expand_composites
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.leaves import Iota, State, named_leaves
from netsharp.graph.network import Network

_INPUTS_AT_ONCE = 256


def used_as_indices(network: Network, low: Array, high: Array) -> Array:
    """For each input, whether moving it between these ends changes an index.

    Trained weights are taken as zero: an index that the network learns to compute needs no raw input.
    """
    found = np.zeros(len(low), bool)
    if not (indices := list(_indices(network))):
        return found
    arrays = {
        name: np.zeros(leaf.shape) if name in network.roles else np.asarray(network.starts[name])
        for name, leaf in named_leaves(indices, State).items()
    }
    high = np.maximum(high, low + 1)
    for start in range(0, len(low), _INPUTS_AT_ONCE):
        some = np.arange(start, min(len(low), start + _INPUTS_AT_ONCE))
        for usual, other in ((low, high), (high, low)):
            rows = np.tile(usual, (1 + len(some), 1))  # all but the first have one input changed
            rows[1 + np.arange(len(some)), some] = other[some]
            for values in evaluate(indices, {**arrays, g.name_of(network.features): rows}):
                values = np.nan_to_num(values).reshape(len(rows), -1)
                found[some] |= (values[1:] != values[0]).any(1)
    return found


def _indices(network: Network) -> Iterator[Node]:
    """The real values, made from the input, that become integers or are matched with a list of numbers."""
    from_input, from_list = {network.features}, set[Node]()
    for node in g.walk(expand_composites(g.for_prediction([network.output]))):
        if isinstance(node.op, State | Iota) or from_list.intersection(node.operands):
            from_list.add(node)
        if not (operands := [x for x in node.operands if x in from_input]):
            continue
        from_input.add(node)
        is_match = node.op == Elementwise("equal") and (set(node.operands) - from_input) & from_list
        if (node.op == Cast("int32") or is_match) and operands[0].dtype == "float32":
            yield from (x for x in operands if x.shape[:1] == (g.BATCH,))
