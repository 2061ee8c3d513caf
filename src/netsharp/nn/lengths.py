"""Tracing a module for rows of any length."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from netsharp.backends.any_length import AnyLength
from netsharp.backends.ragged import Inputs, Ragged, lengths_name, padded_batch, steps_needed
from netsharp.graph import Node
from netsharp.graph.leaves import Input, named_leaves
from netsharp.graph.padding import Masked
from netsharp.nn.tracing import Range, Tracer

LENGTHS = "lengths"
"""An argument of `forward` by this name, if the caller leaves it out, gets the first sequence's lengths."""
_ROWS_AT_ONCE = 256


class AnyLengthTrace(AnyLength):
    """One tracer's graphs at any size. They share its state, and draw from the same random streams."""

    def __init__(
        self, tracer: Tracer, trace: Callable[[dict[str, Node]], Sequence[Node]], example: Inputs
    ) -> None:
        ragged = [name for name, x in example.items() if isinstance(x, Ragged)]
        self._tracer, self._ranges = tracer, dict[int, list[Range]]()

        def build(leaves: dict[str, Node]) -> Sequence[Node]:
            tracer.restart()
            roots = trace(leaves)
            # Positions that need no data, such as those of the steps, limit the size.
            tracer.check({}, ranges=[x for x in tracer.ranges if not named_leaves([x.node], Input)])
            if len(sizes := {leaves[name].shape[1] for name in ragged}) == 1:
                self._ranges[sizes.pop()] = tracer.ranges
            return roots

        super().__init__(build, example, tracer.arrays)

    def check(self, inputs: Inputs) -> None:
        """Does as `Tracer.check`, for rows that fit a graph which has been built."""
        needed = steps_needed(inputs)
        for start in range(0, len(needed) * any(self._ranges.values()), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            longest = needed[rows].max()
            size = min(size for size in self._ranges if size >= longest)
            self._tracer.check(padded_batch(inputs, size, rows), start, self._ranges[size])


def open_lengths(module: Any, positional: int, keywords: Collection[str]) -> inspect.Parameter | None:
    """The argument LENGTHS of a module's `forward`, if it has one that these arguments don't fill."""
    code = getattr(forward := getattr(module, "forward", None), "__code__", None)
    if forward is None or (code and LENGTHS not in code.co_varnames):  # far quicker than a signature
        return None
    parameters = inspect.signature(forward).parameters
    is_filled = LENGTHS in (*list(parameters)[:positional], *keywords)
    return None if is_filled else parameters.get(LENGTHS)


def lengths_argument(
    module: Any, positional: int, keywords: Collection[str], inputs: Inputs, leaves: Mapping[str, Node]
) -> dict[str, Node]:
    """The keyword by which `forward` learns the lengths, if it wants them."""
    names = [x.lengths_name for x in inputs.values() if isinstance(x, Ragged)]
    return {LENGTHS: leaves[names[0]]} if names and open_lengths(module, positional, keywords) else {}


def needs_lengths(module: Any, positional: int, keywords: Collection[str]) -> bool:
    """Whether `forward` cannot do without lengths, so that even rows of one length are sequences to it."""
    argument = open_lengths(module, positional, keywords)
    return argument is not None and argument.default is argument.empty


def with_lengths(graph: Masked, names: Sequence[str]) -> dict[str, Node]:
    """The named roots, and for each that has steps a further output with their number in each row."""
    outputs = dict(zip(names, graph.roots, strict=True))
    for name, steps in zip(names, graph.steps, strict=True):
        if len(kinds := set(steps.values())) == 1 and (lengths := kinds.pop()) is not None:
            outputs[lengths_name(name)] = lengths
    return outputs
