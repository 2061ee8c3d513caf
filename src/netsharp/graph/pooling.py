"""Pooling and response normalisation over the last axes. Padding is skipped, not read as zero."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from netsharp.graph.composite import Composed
from netsharp.graph.elementwise import equal, exp, log, select
from netsharp.graph.layout import broadcast, reshape
from netsharp.graph.leaves import constant, iota
from netsharp.graph.node import Gradients, Node
from netsharp.graph.reductions import reduce_max, reduce_min, reduce_sum
from netsharp.graph.windows import Fold, Slide, Slides, kernels, unfold


def _cell_axes(slides: Sequence[Slide]) -> range:
    return range(-len(slides), 0)


@dataclass(frozen=True)
class MaxPool(Composed):
    slides: Slides

    def body(self, *operands: Node) -> Node:
        return reduce_max(unfold(operands[0], self.slides, -math.inf), _cell_axes(self.slides))

    def gradient(self, node: Node, dy: Node) -> Gradients:
        """A window's whole gradient goes to the first of its largest cells."""
        (x,), kernel = node.operands, kernels(self.slides)
        per_window = (*node.shape, *[1] * len(kernel))
        cells = reshape(iota(math.prod(kernel)), kernel)
        largest = equal(unfold(x, self.slides, -math.inf), reshape(node, per_window))
        winner = reduce_min(select(largest, cells, math.prod(kernel)), _cell_axes(self.slides), keepdims=True)
        routed = select(equal(cells, winner), reshape(dy, per_window), 0)
        return [Fold(self.slides, x.shape[-len(kernel) :])(routed)]


def max_pool(x: Node, slides: Sequence[Slide]) -> Node:
    return MaxPool(tuple(slides))(x)


def sum_pool(x: Node, slides: Sequence[Slide]) -> Node:
    return reduce_sum(unfold(x, slides), _cell_axes(slides))


def _real_cells(x: Node, slides: Sequence[Slide]) -> Node:
    """How many cells of each window are not padding. Only padded axes make it vary."""
    count = constant(1)
    for after, (slide, size) in enumerate(zip(reversed(slides), reversed(x.shape), strict=False)):
        if slide.first < 0 or slide.stop > size:
            along = sum_pool(broadcast(constant(1), (size,)), [slide])
            count = count * reshape(along, (slide.count, *[1] * after))
        else:
            count = count * slide.kernel
    return count


def mean_pool(x: Node, slides: Sequence[Slide]) -> Node:
    return sum_pool(x, slides) * (1 / _real_cells(x, slides))


def response_norm(
    x: Node, slides: Sequence[Slide], alpha: float, beta: float, offset: float, over_full_kernel: bool = True
) -> Node:
    """Each window's centre times (offset + alpha * its mean square) ** -beta."""
    cells = constant(math.prod(kernels(slides))) if over_full_kernel else _real_cells(x, slides)
    energy = offset + sum_pool(x * x, slides) * (alpha / cells)
    centres = [Slide(1, s.count, s.stride, s.first + (s.kernel - 1) // 2 * s.dilation) for s in slides]
    if centres != [Slide(1, size) for size in x.shape[-len(slides) :]]:
        x = sum_pool(x, centres)
    return x * exp(-beta * log(energy))
