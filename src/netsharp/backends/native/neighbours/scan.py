"""The plain scan of every point, which exports use, and the distance and heap that the index shares."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from netsharp.graph.neighbours import Metric, Search
from netsharp.llvm.builder import BYTE, DOUBLE, INT, REAL, Function
from netsharp.llvm.routines import Code, Memory, Term
from netsharp.llvm.routines.tiles import TERMS
from netsharp.llvm.target import Target

_NOBODY = 2**31 - 1


def scan(search: Search, target: Target) -> Function:
    """Emits a function of the points, the row, and the places for the distances and the positions."""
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


def distance(code: Code, a: Memory, b: Memory, width: Term, metric: Metric) -> Term:
    """The distance of two rows, in float64 as `Nearest` asks. Processors without vectors use float32."""
    with code.scope():
        total = code.variable(0, DOUBLE if code.lanes > 1 else REAL, code.lanes)

        def add(at: Term, read: Callable[[Memory], Term]) -> None:
            total.add(TERMS[metric](total.like(read(a)), read(b)))

        code.along(width, total.lanes, add)
    return total.sum().to(REAL)


@dataclass(frozen=True)
class Heap:
    """The `size` nearest rows so far, with the furthest at the root. Of two as near, the later is further."""

    code: Code
    distances: Memory
    positions: Memory
    size: Term

    def clear(self) -> None:
        with self.code.loop(self.size) as place:
            self.distances[place], self.positions[place] = inf, _NOBODY

    def offer(self, distance: Term, position: Term) -> None:
        with self.code.when(_is_nearer((distance, position), self._at(0))):
            self._replace_root((distance, position), self.size)

    def sort(self) -> None:
        """Sorts the rows, the nearest first. It is then no longer a heap."""
        with self.code.loop(self.size, start=1) as done:
            last = self.size - done
            moved = self._at(last)
            self.distances[last], self.positions[last] = self._at(0)
            self._replace_root(moved, last)

    def _at(self, place: Term | int) -> tuple[Term, Term]:
        return self.distances[place], self.positions[place]

    def _replace_root(self, entry: tuple[Term, Term], size: Term) -> None:
        code = self.code
        with code.scope():
            place, child = code.variable(0), code.variable(1)
            with code.while_(lambda: child < size):
                sibling = (child + 1).at_most(size - 1)
                child.set(_is_nearer(self._at(child), self._at(sibling)).choose(sibling, child))
                further, next_child = self._at(child), code.variable(size)
                with code.when(_is_nearer(entry, further)):
                    self.distances[place], self.positions[place] = further
                    place.set(child)
                    next_child.set(2 * child + 1)
                child.set(next_child)
            self.distances[place], self.positions[place] = entry


def _is_nearer(a: tuple[Term, Term], b: tuple[Term, Term]) -> Term:
    return (a[0] < b[0]) | (a[0].equals(b[0]) & (a[1] < b[1]))
