"""Reading from a network's graph how it uses its inputs, to decide which of them training may scale.

An input that is a position in a table must stay as it is, and so must one that the network scales itself.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.graph import Array, Node
from netsharp.graph.composite import expand_composites
from netsharp.graph.convolution import Convolve
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Input, Iota, State, named_leaves
from netsharp.graph.loops import Step, at_all_steps
from netsharp.graph.network import Network
from netsharp.graph.pooling import MaxPool
from netsharp.graph.products import MatMul
from netsharp.training.problem.problem import Problem

_INPUTS_AT_ONCE = 256
_SAMPLE_ROWS = 64
"""These are enough to tell the size of a layer's input within the factor below."""
_CLEARLY_BETTER = 3


def is_measurement(x: Node, output: Node) -> bool:
    """Whether all that a network does with an integer input is combine it with weights, as layers do."""
    views, from_inputs, is_used = {x}, set[Node](), False
    for node in g.walk(g.for_prediction([output])):
        if isinstance(node.op, Input) or not from_inputs.isdisjoint(node.operands):
            from_inputs.add(node)
        if views.isdisjoint(node.operands):
            continue
        if isinstance(node.op, Reshape | Transpose | Slice | Concat | Pad | Cast | MaxPool | Step):
            views.add(node)
            continue
        others = [y for y in node.operands if y not in views]
        has_weights = from_inputs.isdisjoint(others) and bool(named_leaves(others, State))
        if isinstance(node.op, Gather) or node.dtype != "float32" or not has_weights:
            return False
        is_used = True
    return is_used


def sample_rows(problem: Problem) -> Array:
    """Returns a few evenly spaced training rows, for `scales_itself`."""
    return problem.training_rows[:: 1 + len(problem.training_rows) // _SAMPLE_ROWS]


def scales_itself(network: Network, x: Node, sample: Mapping[str, Array]) -> bool:
    """Whether the layers that the input `x` feeds get values of a far better size if it is left raw.

    That is so after `x / 255`, `(x - mean) / std` or `log(x)`. `sample` has some rows of every input.
    """
    reached, layer_inputs = {x}, list[Node]()
    for node in g.walk(roots := g.for_prediction([network.logits])):
        data = [y for y in node.operands if y in reached]
        others = [y for y in node.operands if y not in reached]
        if data and isinstance(node.op, MatMul | Convolve) and named_leaves(others, State):
            layer_inputs += data
        elif data and node.dtype != "int32":
            reached.add(node)
    layer_inputs = at_all_steps(layer_inputs, roots)

    def misfit(inputs: Mapping[str, Array]) -> float:
        """The largest factor by which a layer's input varies less than 1, or is larger."""
        factors = [1.0]
        for values in evaluate(layer_inputs, {**arrays, **inputs}, np.float64):
            spread, size = np.sqrt(values.var(0).mean()), np.sqrt(np.square(values).mean())
            factors.append(max(1 / spread, size) if np.isfinite(size) else np.inf)
        return max(factors)

    arrays = {name: np.asarray(network.starts[name]) for name in named_leaves(layer_inputs, State)}
    with np.errstate(all="ignore"):
        scaled = {
            name: np.nan_to_num((raw - raw.mean(0)) / raw.std(0)) if raw.dtype == np.float32 else raw
            for name, raw in sample.items()
        }
        return _CLEARLY_BETTER * misfit(scaled | {g.name_of(x): sample[g.name_of(x)]}) < misfit(scaled)


def used_as_indices(network: Network, low: Array, high: Array) -> Array:
    """Returns, for each input, whether moving it between these ends changes an index.

    Trained weights are taken as zero, since an index that the network learns to compute needs no raw input.
    """
    found = np.zeros(len(low), bool)
    if not (indices := list(indices_in(network))):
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


def indices_in(network: Network) -> Iterator[Node]:
    """Finds the real values, made from the input, that become integers or are matched with a list."""
    from_input, from_list = set(network.inputs.values()), set[Node]()
    for node in g.walk(roots := expand_composites(g.for_prediction([network.output]))):
        if isinstance(node.op, State | Iota) or from_list.intersection(node.operands):
            from_list.add(node)
        if not (operands := [x for x in node.operands if x in from_input]):
            continue
        from_input.add(node)
        is_match = node.op == Elementwise("equal") and (set(node.operands) - from_input) & from_list
        if (node.op == Cast("int32") or is_match) and operands[0].dtype == "float32":
            yield from at_all_steps([x for x in operands if x.shape[:1] == (g.BATCH,)], roots)
