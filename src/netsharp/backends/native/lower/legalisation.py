"""Legalisation: rewriting the graph into the forms that lowering has rules for.

A loop runs over the batch or over a fixed size, never over a multiple of the batch. So each merged axis, of
size `BATCH * time`, is split in two again, and no data moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from netsharp.backends.native.lower.sparsity import mostly_zero_nodes
from netsharp.backends.native.lower.winograd import cuts_for
from netsharp.backends.native.request import Request
from netsharp.graph import BATCH, Node, Shape, Slide, broadcast, pad, reshape, transpose, walk
from netsharp.graph.convolution import ConvolutionOp, Convolve, FilterGradient, ImageGradient
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose, unmerged
from netsharp.graph.loops import Loop, Stack, Step, in_order
from netsharp.graph.node import rewrite
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.simplify import eliminate_common_subexpressions


@dataclass(frozen=True)
class Contraction(MatMul, abstract=True):
    """Multiplies [..., *m, *k] by [..., *k, *n]: a matrix product whose sides may each have several axes."""

    ranks: tuple[int, int, int]
    """The numbers of axes in m, k and n."""

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (a, b), (_, k, n) = operands, self.ranks
        return a.shape[:-k] + b.shape[-n:], a.dtype


def is_stack(product: Node) -> bool:
    """Whether a matrix product is one of many, each with operands of its own, as attention's are."""
    rows, _, columns = product.op.ranks if isinstance(product.op, Contraction) else (1, 1, 1)
    return len(product.shape) > rows + columns


def split_merged_axes(roots: Sequence[Node]) -> list[Node]:
    """The same graph, with [batch, time] wherever it had an axis of `BATCH * time`."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        operands = tuple(new[x] for x in node.operands)
        if any(unmerged(x.shape) != x.shape for x in (node, *node.operands)):
            new[node] = reshape(_on_split_axes(node, operands), unmerged(node.shape))
        else:
            new[node] = node if operands == node.operands else node.op(*operands).labelled(node.label)
    return [new[root] for root in roots]


def _on_split_axes(node: Node, operands: Sequence[Node]) -> Node:
    """The node's value from its split operands, with the right shape but for axes of size 1."""
    x, source = operands[0], node.operands[0].shape

    def start(axis: int) -> int:
        return len(unmerged(source[:axis]))

    def split(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(new for axis in axes for new in range(start(axis), start(axis + 1)))

    match node.op:
        case Reshape():
            return x.operands[0] if isinstance(x.op, Reshape) else x
        case Transpose(axes):
            return transpose(x, split(axes))
        case Broadcast(shape):
            pairs = zip(source, shape, strict=True)
            sizes = [size if old != 1 else 1 for old, new in pairs for size in unmerged((new,))]
            return broadcast(reshape(x, sizes), unmerged(shape))
        case Slice(axis) | Pad(axis) | Concat(axis) | Step(axis):
            return replace(node.op, axis=start(axis))(*operands)
        case Stack(axis=axis):
            return replace(node.op, axis=len(unmerged(node.shape[:axis])))(*operands)
        case Reduce(reducer, axes):
            return Reduce(reducer, split(axes))(x)
        case Gather(stacked) | ScatterAdd(_, stacked):
            return replace(node.op, stacked=start(stacked))(*operands)
        case MatMul():
            m, k, n = (len(unmerged((size,))) for size in (*source[-2:], node.shape[-1]))
            return Contraction((m, k, n))(*operands)
        case ConvolutionOp():
            return _convolved_at_each_step(node.op, *operands)
    return node.op(*operands)


def _convolved_at_each_step(op: ConvolutionOp, a: Node, b: Node) -> Node:
    """Time becomes one more axis of the images, along which the kernel has a single cell."""
    steps, rest = a.shape[1], range(4, len(a.shape))
    assert a.shape[0] == BATCH
    slides, inwards = (Slide(1, steps), *op.slides), (0, 2, 3, 1, *rest)
    if isinstance(op, FilterGradient):
        return FilterGradient(slides)(transpose(a, inwards), transpose(b, inwards))
    wider = ImageGradient(slides, (steps, *op.sizes)) if isinstance(op, ImageGradient) else Convolve(slides)
    result = wider(transpose(a, inwards), reshape(b, (*b.shape[:3], 1, *b.shape[3:])))
    return transpose(result, (0, 3, 1, 2, *rest))


def pad_images(roots: Sequence[Node], request: Request) -> list[Node]:
    """Pads the images once, so that the products need test no bounds. Winograd's method pads for itself."""

    def rule(node: Node) -> Node:
        if not isinstance(node.op, Convolve | FilterGradient):
            return node
        has_zeros = isinstance(node.op, FilterGradient)
        zeros = mostly_zero_nodes(node.operands, request.sparse_inputs) if has_zeros else set()
        return node if cuts_for(node, request, zeros) else _padded_first(node)

    return eliminate_common_subexpressions(rewrite(roots, rule))


def _padded_first(node: Node) -> Node:
    assert isinstance(node.op, ConvolutionOp)
    (images, other), slides = node.operands, node.op.slides
    for axis, slide in enumerate(slides, 3):
        images = pad(images, axis, max(-slide.first, 0), max(slide.stop - images.shape[axis], 0))
    return type(node.op)(tuple(replace(slide, first=max(slide.first, 0)) for slide in slides))(images, other)


def separate_loops(roots: Sequence[Node]) -> list[Node]:
    """Gives each loop a body of its own, so that a node has one buffer and one layout."""
    new: dict[Node, Node] = {}
    for unit in in_order(roots):
        for node in (*unit.body, *unit.results) if isinstance(unit, Loop) else [unit]:
            new[node] = Node(
                node.op, tuple(new[x] for x in node.operands), node.shape, node.dtype, node.label
            )
    return [new[root] for root in roots]
