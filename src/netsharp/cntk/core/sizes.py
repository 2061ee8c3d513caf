"""Choosing the sizes that a minibatch's sequences are padded to, and the entries of its sparse samples.

Every combination of sizes is a program of its own, which takes time to compile and has its own copy of the
weights. So a larger one serves until its padding has cost as much as the change would.
"""

from collections import Counter
from collections.abc import Container, Hashable, Mapping
from math import prod

from netsharp import graph as g
from netsharp.graph import Array, Program
from netsharp.graph.node import batch_axes
from netsharp.graph.padding import padded_size
from netsharp.graph.products import MatMul

# Costs are estimates in cycles and not timings, so that a program rounds alike in every run.
_COMPILING = 1_000_000_000
_MOVING_A_WEIGHT = 4
"""To another program, and back."""
_WEIGHTS_IN_A_CYCLE = 20
_REST_OF_A_STEP = 100
_FEWEST_ROWS = 8
"""With fewer rows, a step takes no less time: it still has to read the weights."""

Sizes = tuple[int, ...]


class SizeChooser:
    """Along the `exact` axes the padding shows, so their size is always that of the longest sequence."""

    def __init__(self, exact: Container[Hashable] = ()) -> None:
        self._exact = exact
        self._usual: dict[Hashable, int] = {}
        """The length that all the first minibatch's sequences had, which then needs no padding."""
        self._compiled: set[Sizes] = set()
        self._current: Sizes = ()
        self._lost_without: Counter[Sizes] = Counter()
        """The cycles that each program which doesn't exist yet would have saved."""
        self._lost_by_staying = 0
        self._step_cycles, self._moving_cycles = _REST_OF_A_STEP, 0

    def estimate_costs(self, program: Program) -> None:
        nodes = g.walk([*program.outputs.values(), *program.updates.values()])
        factors = [node.operands[1].shape for node in nodes if isinstance(node.op, MatMul)]
        weights = sum(prod(shape) for shape in factors if not batch_axes(shape))
        self._step_cycles = _REST_OF_A_STEP + weights // _WEIGHTS_IN_A_CYCLE
        self._moving_cycles = _MOVING_A_WEIGHT * sum(prod(x.shape) for x in program.updates)

    def __call__(self, lengths: Mapping[Hashable, Array]) -> dict[Hashable, int]:
        """Give a size for each axis of steps or of entries, from the lengths along it."""
        least = tuple(self._least(axis, own) for axis, own in lengths.items())
        chosen = least if least == self._current else self._chosen(least, lengths)
        if chosen != self._current:
            self._current, self._lost_by_staying = chosen, 0
            self._compiled.add(chosen)
        return dict(zip(lengths, chosen, strict=True))

    def _least(self, axis: Hashable, lengths: Array) -> int:
        longest = max(1, int(lengths.max()))
        if axis not in self._usual:
            self._usual[axis] = longest if lengths.min() == longest else 1
        return longest if longest in (1, self._usual[axis]) or axis in self._exact else padded_size(longest)

    def _chosen(self, least: Sizes, lengths: Mapping[Hashable, Array]) -> Sizes:
        def raised_to(sizes: Sizes) -> Sizes:
            along = zip(lengths, least, sizes, strict=True)
            return tuple(need if axis in self._exact else max(need, size) for axis, need, size in along)

        def cycles(sizes: Sizes) -> int:
            along = zip(lengths.values(), sizes, strict=True)
            return self._step_cycles * sum(max(_FEWEST_ROWS, len(own)) * size for own, size in along)

        fitting = sorted(sizes for sizes in self._compiled if raised_to(sizes) == sizes)
        if not fitting:  # no axis shrinks meanwhile, or there would be a program for every pair of sizes
            return raised_to(self._current or least)
        best = min(fitting, key=cycles)
        self._lost_without[least] += cycles(best) - cycles(least)
        if self._lost_without[least] > _COMPILING:
            best = least
        if self._current not in fitting:
            return best
        self._lost_by_staying += cycles(self._current) - cycles(best)
        return best if self._lost_by_staying > self._moving_cycles else self._current
