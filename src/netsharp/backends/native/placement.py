"""Which values of a graph get a buffer. All others are recomputed inside the nests that use them."""

from collections import Counter
from collections.abc import Collection

from netsharp.graph import Node, Program, walk
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Input, State
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce

MAX_INLINED_DEPTH = 24
ROWS_WORTH_PACKING_FOR = 4
_MANY = 2


def mostly_zero_nodes(program: Program, sparse_inputs: Collection[str]) -> set[Node]:
    """The values that keep the zeros of the sparse inputs."""
    found: set[Node] = set()
    for node in walk(program.roots):
        match node.op:
            case Input(name):
                sparse = name in sparse_inputs
            case Elementwise("multiply"):
                sparse = not found.isdisjoint(node.operands)
            case Elementwise("divide") | Cast() | Reshape() | Transpose() | Slice() | Pad():
                sparse = node.operands[0] in found
            case _:
                sparse = False
        if sparse:
            found.add(node)
    return found


def stored_nodes(program: Program, capacity: int, mostly_zeros: set[Node]) -> set[Node]:
    stored = set(program.updates.values())
    evaluations = Counter(program.outputs.values())
    depth: Counter[Node] = Counter()
    for node in reversed(walk(program.roots)):
        computes = isinstance(node.op, Elementwise | Cast | Input | Gather | Pad | Concat)
        if isinstance(node.op, Reduce | MatMul | ScatterAdd):
            stored.add(node)
        elif node.operands and depth[node] > MAX_INLINED_DEPTH:
            stored.add(node)  # bounds the recursion of everything that walks expressions
        elif computes and evaluations[node] > 1:
            stored.add(node)
        if isinstance(node.op, MatMul):
            stored.update(_product_operands(node, capacity, mostly_zeros))
        repeats = isinstance(node.op, Broadcast | Gather | ScatterAdd) and _grows(node, capacity)
        for operand in dict.fromkeys(node.operands):
            evaluations[operand] += _MANY if repeats else 1 if node in stored else evaluations[node]
            depth[operand] = max(depth[operand], 1 if node in stored else depth[node] + 1)
    return stored


def _grows(node: Node, capacity: int) -> bool:
    return with_rows(node.shape, capacity) != with_rows(node.operands[0].shape, capacity)


def _product_operands(product: Node, capacity: int, mostly_zeros: set[Node]) -> list[Node]:
    """A product reads its operands many times, so each is in memory, at most transposed.

    The transposition itself is stored when the product wants to read along its last axis.
    """
    a, b = product.operands
    rows = with_rows(a.shape, capacity)[-2]
    operands = []
    for x, wants_last_axis in ((a, a in mostly_zeros), (b, rows >= ROWS_WORTH_PACKING_FOR)):
        if not (wants_last_axis and _strides_last_axis(x, capacity)):
            while isinstance(x.op, Transpose):
                (x,) = x.operands
        if not isinstance(x.op, State):
            operands.append(x)
    return operands


def _strides_last_axis(x: Node, capacity: int) -> bool:
    if not isinstance(x.op, Transpose):
        return False
    source = with_rows(x.operands[0].shape, capacity)
    last = x.op.axes[-1]
    return source[last] > 1 and any(size > 1 for size in source[last + 1 :])
