"""Index maps: where the element of a view, or of a window, lies in the value that it is taken from."""

from collections.abc import Sequence
from math import prod

from netsharp.backends.native.ir.index import Axis, Index, flattened, unflattened
from netsharp.backends.native.ir.nests import Apply, Expr, Indices, Inside, Number, subexpressions
from netsharp.graph import DType, Node, Shape, Slide
from netsharp.graph.layout import Broadcast, Reshape, Slice, Transpose
from netsharp.llvm.target import ceil_div


def viewed(node: Node, at: Indices) -> Indices:
    """The indices in a view's operand of the view's element at these indices."""
    (x,) = node.operands
    match node.op:
        case Transpose(axes):
            return tuple(at[axes.index(axis)] for axis in range(len(axes)))
        case Broadcast():
            return tuple(Index() if size == 1 else index for size, index in zip(x.shape, at, strict=True))
        case Slice(axis, start):
            return shifted(at, axis, start)
        case Reshape():
            return reshaped(at, node.shape, x.shape)
    raise AssertionError(f"the native back end has no rule for {node}")


def reshaped(at: Indices, shape: Shape, source: Shape) -> Indices:
    """Maps indices in `shape` to those in `source`. Only axes that merge or split go through a flat index."""
    pending = [(index, size) for index, size in zip(at, shape, strict=True) if size != 1]
    sizes = [size for size in source if size != 1]
    found: list[Index] = []
    while pending:
        own, theirs = [pending.pop(0)], [sizes.pop(0)]
        while difference := prod(size for _, size in own) - prod(theirs):
            if difference < 0:
                own.append(pending.pop(0))
            else:
                theirs.append(sizes.pop(0))
        found += unflattened(flattened([index for index, _ in own], [size for _, size in own]), theirs)
    return tuple(Index() if size == 1 else found.pop(0) for size in source)


def shifted(at: Indices, axis: int, distance: Index | int) -> Indices:
    return (*at[:axis], at[axis] + distance, *at[axis + 1 :])


def places(slides: Sequence[Slide], windows: Sequence[Index], cells: Sequence[Index]) -> Indices:
    return tuple(
        window * slide.stride + cell * slide.dilation + slide.first
        for slide, window, cell in zip(slides, windows, cells, strict=True)
    )


def with_margins(slides: Sequence[Slide], sizes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The padding before each axis, and the sizes that hold both the axes and all that windows reach."""
    margins = [max(-slide.first, 0) for slide in slides]
    return margins, [m + max(s.stop, size) for m, s, size in zip(margins, slides, sizes, strict=True)]


def covering(slide: Slide, place: Index, name: str) -> tuple[Axis, Index, Index, Index]:
    """Finds the windows on a place: an axis that tries them, the window, its cell, and what must be 0."""
    if slide.dilation == 1:
        tries = Axis(name, ceil_div(slide.kernel, slide.stride))
        last, cell = divmod(place - slide.first, slide.stride)
        return tries, last - Index.of(tries), cell + Index.of(tries) * slide.stride, Index()
    tries = Axis(name, slide.kernel)
    window, misfit = divmod(place - slide.first + Index.of(tries) * -slide.dilation, slide.stride)
    return tries, window, Index.of(tries), misfit


def padded(value: Expr, at: Sequence[Index], sizes: Sequence[int], padding: float = 0) -> Expr:
    """The value where every index is within its size, and the padding elsewhere.

    The value is computed anyway: reading past a buffer's end is made safe by the memory plan.
    """
    doubtful = [(index, size) for index, size in zip(at, sizes, strict=True) if not index.within(size)]
    outside = Number(value.dtype, padding)
    if any(index.highest < 0 or index.lowest >= size for index, size in doubtful):
        return outside
    if not doubtful:
        return value
    inside = Inside(DType.BOOL, tuple(index for index, _ in doubtful), tuple(size for _, size in doubtful))
    return Apply(value.dtype, "select", (inside, value, outside))


def joined(index: Index, parts: Sequence[tuple[int, Expr]], worth_a_branch: int) -> Expr:
    """The part of a concatenation that the index falls in, given where each part starts."""
    if len(parts) == 1:
        return parts[0][1]
    half = len(parts) // 2
    middle = parts[half][0]
    if index.highest < middle or index.lowest >= middle:
        return joined(index, parts[:half] if index.highest < middle else parts[half:], worth_a_branch)
    sides = joined(index, parts[:half], worth_a_branch), joined(index, parts[half:], worth_a_branch)
    function = "branch" if len(subexpressions(sides)) >= worth_a_branch else "select"
    return Apply(sides[0].dtype, function, (Inside(DType.BOOL, (index,), (middle,)), *sides))
