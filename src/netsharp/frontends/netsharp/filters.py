"""Which pairs of nodes a `where` bundle joins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from netsharp.forking import cached_property
from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.conditions import BadCondition, holds, steps_in
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.limits import MAX_FILTER_STEPS, MAX_PAIRS
from netsharp.frontends.netsharp.values import Value
from netsharp.graph import Array, Shape
from netsharp.wording import counted

_BLOCK_PAIRS = 1 << 16  # a block's intermediate values stay in the processor's cache
_LEAST_PAIRS = 2_000  # a step costs as much as this many pairs, however few there are


@dataclass(frozen=True, eq=False)
class Edges:
    sources: int
    bits: Array
    """[destinations, sources], packed eight to a byte."""

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Edges)
            and self.sources == other.sources
            and np.array_equal(self.bits, other.bits)
        )

    @cached_property
    def degrees(self) -> Array:
        """The number of edges into each destination."""
        return np.asarray(np.bitwise_count(self.bits).sum(axis=1, dtype=np.int32))

    def matrix(self, destinations: slice = slice(None)) -> Array:
        return np.unpackbits(self.bits[destinations], axis=1, count=self.sources).view(bool)

    def source_of_each(self) -> Array:
        """Edges are ordered by destination and then by source."""
        blocks = _runs(len(self.bits), max(1, _BLOCK_PAIRS // self.sources))
        return np.concatenate([self.matrix(block).nonzero()[1].astype(np.int32) for block in blocks])


@dataclass(frozen=True, eq=False)
class Filter:
    predicate: syntax.Predicate
    condition: syntax.Expression
    """With its constant parts folded."""
    constants: Mapping[str, Value]
    """Those that the written condition names."""
    _found: dict[tuple[Shape, Shape], Edges] = field(default_factory=dict)
    """A script is checked once and lowered several times, mostly with the same shapes."""

    def edges(self, source: Shape, destination: Shape, report: Report) -> Edges | None:
        """None once an error has been reported."""
        if (source, destination) not in self._found:
            try:
                self._found[source, destination] = self._test_every_pair(source, destination)
            except BadCondition as bad:
                report.error(bad.problem.code, bad.problem.message, bad.span, bad.problem.help, bad.notes)
                return None
        edges = self._found[source, destination]
        if lonely := int((edges.degrees == 0).sum()):
            first = np.unravel_index(edges.degrees.argmin(), destination)
            message = f"this filter leaves {lonely:,} of {counted(len(edges.bits), 'node')} with no edge"
            help = f"the first is {[int(i) for i in first]}; such a node gets nothing from this bundle"
            report.warn(Code.NO_EDGES, message, self.predicate.span, help)
        return edges

    def _test_every_pair(self, source: Shape, destination: Shape) -> Edges:
        sources, destinations = prod(source), prod(destination)
        bits = np.empty((destinations, -(-sources // 8)), np.uint8)
        for columns in _runs(sources, _BLOCK_PAIRS):
            across = _coordinates(columns, source, (1, -1))
            for rows in _runs(destinations, _BLOCK_PAIRS // across[0].size):
                down = _coordinates(rows, destination, (-1, 1))
                indices = {self.predicate.source.text: across, self.predicate.destination.text: down}
                kept = np.broadcast_to(holds(self.condition, indices), (down[0].size, across[0].size))
                bits[rows, columns.start // 8 : -(-columns.stop // 8)] = np.packbits(kept, axis=1)
        return Edges(sources, bits)


def check_filter(predicate: syntax.Predicate, constants: Constants, report: Report) -> Filter | None:
    """None once an error has been reported."""
    parameters = {predicate.source.text, predicate.destination.text}
    if len(parameters) == 1:
        message = f"the source and the destination are both named `{predicate.source.text}`"
        report.error(Code.DUPLICATE, message, predicate.destination.span)
        return None
    condition = constants.fold(predicate.condition, parameters)
    if condition is None:
        return None
    named = (name.text for name in syntax.names_in(predicate.condition) if name.text not in parameters)
    return Filter(predicate, condition, constants.values_of(named))


def check_filter_limits(filters: Sequence[tuple[Filter, Shape, Shape]], report: Report) -> None:
    """Run before any pair is tested, so that a refusal comes at once."""
    total_pairs = total_steps = 0
    for filter_, source, destination in filters:
        pairs = prod(source) * prod(destination)
        total_pairs += pairs
        total_steps += max(pairs, _LEAST_PAIRS) * steps_in(filter_.condition)
        for what, total, limit in [
            ("pairs", total_pairs, MAX_PAIRS),
            ("steps", total_steps, MAX_FILTER_STEPS),
        ]:
            if total > limit:
                message = (
                    f"testing {prod(source):,} * {prod(destination):,} pairs of nodes brings the script's "
                    f"filters to {total:,} {what}, over the limit of {limit:,}"
                )
                help = "`convolve` with `Sharing = false` joins neighbourhoods without testing every pair"
                report.fatal(Code.LIMIT, message, filter_.predicate.span, help)


def _runs(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def _coordinates(nodes: slice, shape: Shape, orientation: Shape) -> list[Array]:
    numbers = np.arange(nodes.start, nodes.stop)
    return [axis.astype(np.int64).reshape(orientation) for axis in np.unravel_index(numbers, shape)]
