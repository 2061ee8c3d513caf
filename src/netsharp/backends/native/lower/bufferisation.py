"""Bufferisation: which values of a graph get a buffer.

Every other value is recomputed inside the nests that use it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import accumulate
from operator import mul

from netsharp.backends.native.lower.legalisation import is_stack
from netsharp.backends.native.lower.sparse_updates import SetRows, SumsAt
from netsharp.graph import Node, Program, walk
from netsharp.graph.convolution import ConvolutionOp
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Input, State
from netsharp.graph.loops import Carry, Result, Step, varying
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold, Unfold

MAX_INLINED_DEPTH = 24
_MANY = 16
"""The count of evaluations that stands for any number from this one on."""
_SHIFTS_AND_SCALES = [Elementwise(name) for name in ("add", "subtract", "multiply")]


def bufferise(program: Program, capacity: int, reordered: Set[Node]) -> set[Node]:
    """The values to store: results of sums, operands of products, and whatever would be computed twice."""
    stored = {new.operands[2] if isinstance(new.op, SetRows) else new for new in program.updates.values()}
    evaluations = Counter(program.outputs.values())
    depth: Counter[Node] = Counter()
    in_loops = varying(nodes := walk(program.roots))
    users = Counter(x for node in nodes for x in set(node.operands))
    for node in reversed(nodes):
        if isinstance(node.op, Result):
            stored.update(in_loops.intersection(node.operands))
            evaluations.update(x for x in node.operands if not evaluations[x])
        if isinstance(node.op, Result | Carry):  # the loop has buffers for these
            continue
        computes = isinstance(node.op, Elementwise | Cast | Input | Pad | Concat)
        transposes = _transposes(node, capacity, reordered)
        # A bound on depth bounds the recursion of everything that walks expressions.
        too_deep = node.operands and depth[node] > MAX_INLINED_DEPTH
        always = isinstance(node.op, Reduce | MatMul | ScatterAdd | SumsAt | Fold | ConvolutionOp)
        most = _MANY - 1 if _is_rematerialised(node, users) else 1
        if always or too_deep or ((computes or transposes) and evaluations[node] > most):
            stored.add(node)
        if isinstance(node.op, MatMul):
            stored.update(_in_memory(_behind_views(x, is_stack(node)) for x in node.operands))
        elif isinstance(node.op, ConvolutionOp):
            stored.update(_in_memory(node.operands))
        repeats = isinstance(node.op, Broadcast | Gather | Unfold) and _grows(node, capacity)
        for operand in dict.fromkeys(node.operands):
            if isinstance(node.op, MatMul) and isinstance(operand.op, Transpose):
                continue  # what lies behind it is stored
            is_positions = isinstance(node.op, ScatterAdd | SumsAt | SetRows) and operand.dtype == "int32"
            twice = not isinstance(node.op, Elementwise) and node.operands.count(operand) > 1
            once = 1 if node in stored else evaluations[node]
            every_step = node in in_loops and operand not in in_loops and not isinstance(node.op, Step)
            evaluations[operand] += _MANY if repeats or is_positions or twice or every_step else once
            depth[operand] = max(depth[operand], 1 if node in stored else depth[node] + 1)
    return stored


def _is_rematerialised(node: Node, users: Mapping[Node, int]) -> bool:
    """Whether it only shifts or scales a value that others read too, which is quicker than a second array."""
    whole = [x for x in node.operands if not isinstance(x.op, Broadcast)]
    return node.op in _SHIFTS_AND_SCALES and len(whole) == 1 and users[whole[0]] > 1


def _transposes(view: Node, capacity: int, reordered: Set[Node]) -> bool:
    """Whether reading through the view would gather, where a copy of it could be read in vectors."""
    if view in reordered:
        return isinstance(view.op, Reshape) and view.operands[0] not in reordered
    return _strides_last_axis(view, capacity)


def _in_memory(operands: Iterable[Node]) -> Iterator[Node]:
    """Yields what must be stored for a product to read these operands, many times over, with plain loads."""
    for x in operands:
        while isinstance(x.op, Reshape) and _squeezed(x) == _squeezed(x.operands[0]):
            (x,) = x.operands
        if not isinstance(x.op, State):
            yield x


def _squeezed(x: Node) -> list[int]:
    return [size for size in x.shape if size != 1]


def _grows(node: Node, capacity: int) -> bool:
    return with_rows(node.shape, capacity) != with_rows(node.operands[0].shape, capacity)


def _behind_views(matrix: Node, in_stack: bool) -> Node:
    """The value behind transpositions and repetitions, which a product reads through or packs for itself.

    The matrices of a stack are small and soon used up, so they are also read where they were cut from.
    """
    while isinstance(matrix.op, Transpose) or (in_stack and _only_cuts(matrix)):
        (matrix,) = matrix.operands
    is_repeated = isinstance(matrix.op, Broadcast) and matrix.shape[-2:] == matrix.operands[0].shape[-2:]
    return matrix.operands[0] if is_repeated else matrix


def _only_cuts(view: Node) -> bool:
    """Whether it takes a slice or splits axes, so that its source's indices need no division."""
    if isinstance(view.op, Reshape):
        own, source = (set(accumulate(x.shape, mul, initial=1)) for x in (view, *view.operands))
        return own >= source
    return isinstance(view.op, Slice)


def _strides_last_axis(x: Node, capacity: int) -> bool:
    if not (isinstance(x.op, Transpose) and x.shape):
        return False
    source = with_rows(x.operands[0].shape, capacity)
    last = x.op.axes[-1]
    return source[last] > 1 and any(size > 1 for size in source[last + 1 :])
