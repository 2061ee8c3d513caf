"""Choosing the sizes that a minibatch's sequences are padded to, one for each of their axes.

Every combination of sizes is a program of its own, which takes time to compile and has its own copy of the
weights. So a larger one serves until its padding has cost as much as the change would.
"""

from collections import Counter
from collections.abc import Container, Mapping
from math import prod

from netsharp import graph as g
from netsharp.cntk.axis import Axis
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

    def __init__(self, exact: Container[Axis] = ()) -> None:
        self._exact = exact
        self._usual: dict[Axis, int] = {}
        """The length that all the first minibatch's sequences had, which then needs no padding."""
        self._compiled: list[Sizes] = []
        self._current: Sizes = ()
        self._lost_without: Counter[Sizes] = Counter()
        """The padded steps that each program which doesn't exist yet would have saved."""
        self._lost_by_staying = 0
        self._step_cycles, self._moving_cycles = _REST_OF_A_STEP, 0

    def estimate_costs(self, program: Program) -> None:
        nodes = g.walk([*program.outputs.values(), *program.updates.values()])
        factors = [node.operands[1].shape for node in nodes if isinstance(node.op, MatMul)]
        weights = sum(prod(shape) for shape in factors if not batch_axes(shape))
        self._step_cycles = _REST_OF_A_STEP + weights // _WEIGHTS_IN_A_CYCLE
        self._moving_cycles = _MOVING_A_WEIGHT * sum(prod(x.shape) for x in program.updates)

    def __call__(self, lengths: Mapping[Axis, Array]) -> dict[Axis, int]:
        least = tuple(self._least(axis, own) for axis, own in lengths.items())
        chosen = least
        if least != self._current:
            rows = max(_FEWEST_ROWS, *map(len, lengths.values()))
            chosen = self._chosen(least, [axis in self._exact for axis in lengths], rows)
        if chosen != self._current:
            self._current, self._lost_by_staying = chosen, 0
            self._compiled += [chosen] * (chosen not in self._compiled)
        return dict(zip(lengths, chosen, strict=True))

    def _least(self, axis: Axis, lengths: Array) -> int:
        longest = int(lengths.max())
        if axis not in self._usual:
            self._usual[axis] = longest if lengths.min() == longest else 0
        return longest if longest == self._usual[axis] or axis in self._exact else padded_size(longest)

    def _chosen(self, least: Sizes, are_exact: list[bool], rows: int) -> Sizes:
        def raised_to(sizes: Sizes) -> Sizes:
            return tuple(
                a if exact else max(a, b) for a, b, exact in zip(least, sizes, are_exact, strict=True)
            )

        fitting = [sizes for sizes in self._compiled if raised_to(sizes) == sizes]
        if not fitting:  # no axis shrinks meanwhile, or there would be a program for every pair of sizes
            return raised_to(self._current or least)
        best = min(fitting, key=sum)
        self._lost_without[least] += rows * (sum(best) - sum(least))
        if self._lost_without[least] * self._step_cycles > _COMPILING:
            best = least
        if self._current not in fitting:
            return best
        self._lost_by_staying += rows * (sum(self._current) - sum(best))
        return best if self._lost_by_staying * self._step_cycles > self._moving_cycles else self._current
