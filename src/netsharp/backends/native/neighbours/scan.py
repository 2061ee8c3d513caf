"""The search for one row in an export, which has no index: every point in turn."""

from netsharp.backends.native.neighbours.heap import Heap, distance
from netsharp.graph.neighbours import Search
from netsharp.llvm.builder import BYTE, INT, REAL, Function
from netsharp.llvm.routines import Code
from netsharp.llvm.target import Target


def scan(search: Search, target: Target) -> Function:
    """A function of the points, the row, and the places for the distances and the positions."""
    code, (count, width) = Code(target), search.points.shape
    points, row = code.parameter(BYTE if search.points.dtype == "uint8" else REAL), code.parameter(REAL)
    heap = Heap(code, code.parameter(REAL), code.parameter(INT), code.constant(search.k))
    heap.clear()
    with code.loop(count) as position:
        heap.offer(
            distance(code, row, points + position * width, code.constant(width), search.metric), position
        )
    heap.sort()
    return code.f
