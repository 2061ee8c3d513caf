"""Sparsity analysis: which values of a graph are mostly zeros, so that loops may skip those."""

from collections.abc import Collection, Iterable
from math import prod

from netsharp.backends.native.heuristics import MOST_DENSITY_FOR_SKIPPING
from netsharp.graph import Node, walk
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.layout import Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Input
from netsharp.graph.simplify import number_in
from netsharp.graph.windows import Fold

_KEEP_ZEROS = (Cast, Reshape, Transpose, Slice, Pad)


def mostly_zero_nodes(roots: Iterable[Node], sparse_inputs: Collection[str]) -> set[Node]:
    """The values that keep the zeros of the sparse inputs, or those of max pooling's gradient."""
    density: dict[Node, float] = {}
    for node in walk(roots):
        known = [density[x] for x in node.operands if x in density]
        match node.op, node.operands:
            case Input(name), _ if name in sparse_inputs:
                density[node] = MOST_DENSITY_FOR_SKIPPING
            case Fold(slides), [cells] if _is_gate(cells):  # one winner to a window
                density[node] = 1 / prod(slide.stride for slide in slides)
            case Elementwise("multiply"), _ if known:
                density[node] = min(known)
            case Elementwise("select"), [_, x, _] if x in density and _is_gate(node):
                density[node] = density[x] / 2
            case Elementwise("select"), [test, x, _] if x in density and _is_not_nan(test, x):
                density[node] = density[x]
            case op, [x, *_] if x in density and (isinstance(op, _KEEP_ZEROS) or op == Elementwise("divide")):
                density[node] = density[x]
    return {node for node, share in density.items() if share <= MOST_DENSITY_FOR_SKIPPING}


def _is_gate(node: Node) -> bool:
    """Whether it either lets a value through or gives zero, as ReLU's gradient does."""
    return node.op == Elementwise("select") and number_in(node.operands[2]) == 0


def _is_not_nan(test: Node, x: Node) -> bool:
    return test.op == Elementwise("equal") and test.operands == (x, x)
