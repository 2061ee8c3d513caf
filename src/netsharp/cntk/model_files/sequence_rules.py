"""The saved operations on sequences.

CNTK picks steps by their places in its packed minibatch, in three nodes. `unpacked` makes one of those.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from netsharp.cntk import ops
from netsharp.cntk.model_files.saved_graph import ALIAS, Fields, SavedGraph, SavedNode, unsupported
from netsharp.cntk.ops import sequence
from netsharp.cntk.variables import Variable
from netsharp.graph.node import require

_EDGES = {"PastValue": "SequenceFirst", "FutureValue": "SequenceLast"}
_MOST_DEPTH = 100


def unpacked(saved: SavedGraph) -> SavedGraph:
    """The graph in which each gather and scatter takes its condition directly."""
    nodes = dict(saved.nodes)
    for uid, node in saved.nodes.items():
        if node.op in ("GatherPacked", "ScatterPacked") and len(node.operands) > 1:
            index = _operand(saved.nodes, node, 1)
            where = _operand(saved.nodes, index, 1)
            if (index.op, where.op, len(where.operands)) != ("PackedIndex", "Where", 1):
                continue
            x, condition = node.operands[0], _operand(saved.nodes, where, 0)
            if node.op == "ScatterPacked":
                nodes[uid] = replace(node, op="SequenceScatter", operands=[x, *where.operands])
            elif _marks_edge(saved.nodes, condition) and not where.attributes.get("keeps_sequence"):
                nodes[uid] = replace(node, op=_EDGES[condition.op], operands=[x])
            else:
                op = "SequenceGather" if where.attributes.get("keeps_sequence", True) else "SequenceGatherOne"
                nodes[uid] = replace(node, op=op, operands=[x, *where.operands])
    return replace(saved, nodes=nodes)


def _operand(nodes: Mapping[str, SavedNode], node: SavedNode, position: int) -> SavedNode:
    """The operation that gives an operand, through aliases and blocks. A missing one is of no kind."""
    uids = node.operands[position : position + 1]
    for _ in range(_MOST_DEPTH):
        found = nodes[uids[-1]] if uids else SavedNode("")
        if found.op not in (ALIAS, "Block"):
            break
        uids = found.operands
    return found


def _marks_edge(nodes: Mapping[str, SavedNode], node: SavedNode) -> bool:
    """Whether it is zeros, delayed by one step after a 1. Python and BrainScript each have their zeros."""
    if node.op not in _EDGES or node.attributes.get("offset") != 1:
        return False
    zeros = _operand(nodes, node, 0)
    if zeros.op == "ReduceElements" and (product := _operand(nodes, zeros, 0)).op == "ElementTimes":
        is_zero = _is_constant(_operand(nodes, product, 1), 0)
    else:
        is_zero = zeros.op == "ReconcileDynamicAxis" and _is_constant(_operand(nodes, zeros, 0), 0)
    starts_at_one = (
        _is_constant(_operand(nodes, node, 1), 1)
        if node.operands[1:]
        else node.attributes.get("initial") == 1
    )
    return is_zero and starts_at_one


def _is_constant(node: SavedNode, number: float) -> bool:
    value = node.attributes.get("value")
    return node.op == "Constant" and isinstance(value, np.ndarray) and bool((value == number).all())


def _delay(delay: Callable[..., Variable]) -> Callable[..., Variable]:
    def rule(attributes: Fields, x: Variable, initial: Variable | None = None) -> Variable:
        return delay(x, initial or attributes.one("initial", float), attributes.one("offset", int))

    return rule


def _unpack(attributes: Fields, x: Variable) -> Variable:
    outputs = sequence.unpack(x, attributes.one("sequenceUnpackPaddingValue", float)).outputs
    output: int = attributes.one("output", int, default=0)
    require(output < len(outputs), f"it has no output {output}")
    return outputs[output]


def _rnn_stack(attributes: Fields, x: Variable, weights: Variable) -> Variable:
    if attributes.one("axis", int, default=-1) != -1:
        unsupported("an OptimizedRNNStack along an axis of the sample")
    sizes = attributes.one("hiddenSize", int), attributes.one("numLayers", int)
    return ops.optimized_rnnstack(
        x, weights, *sizes, attributes.one("bidirectional", bool), attributes.one("recurrentOp", str)
    )


RULES: dict[str, Callable[..., Variable]] = {
    "PastValue": _delay(sequence.past_value),
    "FutureValue": _delay(sequence.future_value),
    "SequenceFirst": lambda attributes, x: sequence.first(x),
    "SequenceLast": lambda attributes, x: sequence.last(x),
    "SequenceGather": lambda attributes, x, condition: sequence.gather(x, condition),
    "SequenceGatherOne": lambda attributes, x, condition: sequence.first(sequence.gather(x, condition)),
    "SequenceScatter": lambda attributes, x, condition: sequence.scatter(x, condition),
    "Where": lambda attributes, condition: sequence.where(condition),
    "UnpackSequence": _unpack,
    "ToSequence": lambda attributes, x, lengths=None: ops.to_sequence(x, lengths),
    "ToSequenceLike": lambda attributes, x, like: ops.to_sequence_like(x, like),
    "OptimizedRNNStack": _rnn_stack,
}
