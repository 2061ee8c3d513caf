"""The filters of `where` bundles, which decide the pairs of nodes that are joined."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import combinations
from math import prod
from typing import Any, TypeAlias

import numpy as np

from netsharp.forking import cached_property
from netsharp.frontends.diagnostics import Code, Mistake, Report, Span
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.limits import MAX_FILTER_STEPS, MAX_PAIRS
from netsharp.frontends.netsharp.syntax import Expression
from netsharp.frontends.netsharp.values import (
    MIXED_TUPLE,
    ORDERINGS,
    Value,
    arithmetic,
    bit_test,
    in_range,
    item_at,
)
from netsharp.graph import Array, Shape
from netsharp.wording import counted

_BLOCK_PAIRS = 1 << 16  # a block's intermediate values stay in the processor's cache
_LEAST_PAIRS = 2_000  # a step costs as much as this many pairs, however few there are

Guards: TypeAlias = tuple[Array, ...]
"""The conditions under which an expression is reached."""

_BOOLEAN, _INTEGER, _NUMBER, _ANY = "b", "i", "if", "bif"  # NumPy's kinds
_KIND_NAMES = {
    _BOOLEAN: "`true` or `false`",
    _INTEGER: "an integer",
    "f": "a real",
    _NUMBER: "a number",
    _ANY: "a number or a Boolean",
}
_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod, "^": np.power}


@dataclass(frozen=True, eq=False)
class Edges:
    """The pairs of nodes that a filter keeps."""

    sources: int
    bits: Array
    """A matrix of [destinations, sources], packed eight to a byte."""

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
        """Returns each edge's source, with the edges ordered by destination and then by source."""
        blocks = _runs(len(self.bits), max(1, _BLOCK_PAIRS // self.sources))
        return np.concatenate([self.matrix(block).nonzero()[1].astype(np.int32) for block in blocks])


@dataclass(frozen=True, eq=False)
class Filter:
    predicate: syntax.Predicate
    condition: syntax.Expression
    """The predicate's condition, with its constant parts folded."""
    constants: Mapping[str, Value]
    """The constants that the written condition names."""
    _found: dict[tuple[Shape, Shape], Edges] = field(default_factory=dict)
    """The edges for each pair of shapes so far, since a script is lowered many times with the same ones."""

    def edges(self, source: Shape, destination: Shape, report: Report) -> Edges | None:
        """Returns the edges between layers of these shapes, or None after reporting an error."""
        if (source, destination) not in self._found:
            try:
                self._found[source, destination] = self._test_every_pair(source, destination)
            except _BadCondition as bad:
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
    """Makes a filter of a predicate, or returns None after reporting an error."""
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
    """Refuses filters that would take too long to test. It runs first, so that a refusal comes at once."""
    total_pairs = total_steps = 0
    for filter_, source, destination in filters:
        pairs = prod(source) * prod(destination)
        total_pairs += pairs
        total_steps += max(pairs, _LEAST_PAIRS) * _steps_in(filter_.condition)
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


class _BadCondition(Exception):
    def __init__(self, problem: Mistake, span: Span, notes: Sequence[str] = ()) -> None:
        super().__init__(problem.message)
        self.problem, self.span, self.notes = problem, span, notes


def holds(condition: Expression, indices: Mapping[str, Sequence[Array]]) -> Array:
    """Evaluates a folded condition. `indices` has the coordinates of each of its parameters, by dimension."""
    with np.errstate(all="ignore"):
        return _VectorEvaluator(indices).value(condition, _BOOLEAN, ())


def _steps_in(expression: Expression) -> int:
    """Estimates how many operations it takes to test one pair."""
    parts = expression.parts
    compares_all = isinstance(expression, syntax.Chain) and expression.operators[0] == "!="
    own = len(parts) * (len(parts) - 1) // 2 if compares_all else 1
    return own + sum(map(_steps_in, parts))


class _VectorEvaluator:
    """Evaluates a condition for many pairs of nodes at once.

    A value is an array that broadcasts to [destinations, sources]. Every branch is computed for every pair,
    so types are static as in C#. A fault counts only for the pairs that would have reached it one at a time.
    """

    def __init__(self, indices: Mapping[str, Sequence[Array]]) -> None:
        self._indices = indices

    def value(self, expression: Expression, kinds: str, guards: Guards) -> Array:
        result = self._unchecked(expression, guards)
        if result is None:
            help = None
            if isinstance(expression, syntax.Name):
                name = expression.text
                dimensions = counted(len(self._indices[name]), "dimension")
                help = f"`{name}` stands for a node of a layer with {dimensions}; pick one, as in `{name}[0]`"
            raise _wrong_type(_KIND_NAMES[kinds], "a tuple", expression, help)
        if result.dtype.kind not in kinds:
            found = "a Boolean" if result.dtype == bool else _KIND_NAMES[result.dtype.kind]
            raise _wrong_type(_KIND_NAMES[kinds], found, expression)
        return result

    def _unchecked(self, expression: Expression, guards: Guards) -> Array | None:
        """Returns the value, of whatever type, or None for a tuple."""
        match expression:
            case syntax.Folded(value=value) if not isinstance(value, np.ndarray):
                return np.asarray(value)
            case syntax.Name(text=name) if len(self._indices[name]) == 1:
                return self._indices[name][0]
            case syntax.Index(operands=(items, index)):
                return self._item(items, self.value(index, _INTEGER, guards), expression, guards)
            case syntax.Conditional():
                return self._choice(expression, lambda branch, g: self.value(branch, _ANY, g), guards)
            case syntax.Prefix(operator="!", operands=(operand,)):
                return ~self.value(operand, _BOOLEAN, guards)
            case syntax.Prefix(operands=(operand,)):
                number = self.value(operand, _NUMBER, guards)
                return self._arithmetic("*", np.asarray(-1), number, expression, guards)
            case syntax.Chain():
                return self._chain(expression, guards)
            case syntax.Call():
                return self._call(expression, guards)
        return None

    def _choice(
        self, choice: Expression, evaluate: Callable[[Expression, Guards], Array], guards: Guards
    ) -> Array:
        condition, if_true, if_false = choice.parts
        chosen = self.value(condition, _BOOLEAN, guards)
        first, second = evaluate(if_true, (*guards, chosen)), evaluate(if_false, (*guards, ~chosen))
        _check_alike([first, second], "the branches of `? :` must be both Booleans or both numbers", choice)
        return np.where(chosen, first, second)

    def _item(self, items: Expression, index: Array, whole: Expression, guards: Guards) -> Array:
        runs: list[Array | list[Array]]  # a list is one item, which may differ from pair to pair
        match items:
            case syntax.Conditional():
                return self._choice(items, lambda branch, g: self._item(branch, index, whole, g), guards)
            case syntax.Folded(value=np.ndarray() as value):
                runs = [value]
            case syntax.Name(text=name):
                runs = [[coordinate] for coordinate in self._indices[name]]
            case syntax.Tuple():
                runs = [
                    item.numbers if isinstance(item, syntax.NumberRun) else [self.value(item, _ANY, guards)]
                    for item in items.operands
                ]
            case _:
                raise _wrong_type("a tuple", "a single value", items)
        _check_alike([run[0] for run in runs], MIXED_TUPLE, items)
        length, dtype = sum(map(len, runs)), np.result_type(*{run[0].dtype for run in runs})
        stand_in = np.broadcast_to(np.zeros((), dtype), length)
        outside = (index < 0) | (index >= length)
        self._refuse(outside, partial(item_at, stand_in), [index], whole, guards)
        result, start = np.zeros((), dtype), 0
        for run in runs:
            inside = (start <= index) & (index < start + len(run))
            if inside.any():
                item = run[0] if isinstance(run, list) else run.take(index - start, mode="clip")
                result = np.where(inside, item, result)
            start += len(run)
        return result

    def _chain(self, chain: syntax.Chain, guards: Guards) -> Array:
        kind, (first, *others) = chain.operators[0], chain.operands
        if kind in ("&&", "||"):
            result = self.value(first, _BOOLEAN, guards)
            for operand in others:
                if kind == "&&":
                    result = result & self.value(operand, _BOOLEAN, (*guards, result))
                else:
                    result = result | self.value(operand, _BOOLEAN, (*guards, ~result))
            return result
        if kind in ("==", "!="):
            left = self.value(first, _ANY, guards)
            rest = (
                self.value(other, _BOOLEAN if left.dtype == bool else _NUMBER, guards) for other in others
            )
            if kind == "==":
                tests = (left == right for right in rest)
            else:
                tests = (one != other for one, other in combinations([left, *rest], 2))
            return np.asarray(reduce(np.logical_and, tests))
        left, ordered = self.value(first, _NUMBER, guards), np.asarray(True)
        for symbol, operand in zip(chain.operators, others, strict=True):
            right = self.value(operand, _NUMBER, (*guards, ordered))
            if kind in ORDERINGS:
                left, ordered = right, ordered & ORDERINGS[symbol](left, right)
            else:
                left = self._arithmetic(symbol, left, right, chain, guards)
        return ordered if kind in ORDERINGS else left

    def _call(self, call: syntax.Call, guards: Guards) -> Array:
        if call.function.text == "abs":
            number = self.value(call.operands[0], _NUMBER, guards)
            result = np.abs(number)
            self._refuse(result < 0, lambda x: in_range(abs(x)), [number], call, guards)
            return np.asarray(result)
        number, bit = (self.value(argument, _INTEGER, guards) for argument in call.operands)
        self._refuse((bit < 0) | (bit > 63), bit_test, [number, bit], call, guards)
        return np.asarray(number >> bit & 1 == 1)

    def _arithmetic(self, symbol: str, left: Array, right: Array, whole: Expression, guards: Guards) -> Array:
        if "f" in (left.dtype.kind, right.dtype.kind):
            result = _UFUNCS[symbol](left, right)
            faults = ~np.isfinite(result)
        else:
            result, faults = _integer_arithmetic(symbol, left, right)
        self._refuse(faults, partial(arithmetic, symbol), [left, right], whole, guards)
        return np.asarray(result)

    def _refuse(
        self,
        faults: Array,
        operation: Callable[..., Any],
        operands: Sequence[Array],
        whole: Expression,
        guards: Guards,
    ) -> None:
        """Repeats the operation on the first faulty pair that is reached, to get the error that it raises."""
        if not faults.any():
            return
        reached = np.atleast_2d(reduce(np.logical_and, guards, faults))
        if not reached.any():
            return
        pair = np.unravel_index(reached.argmax(), reached.shape)

        def at_pair(array: Array) -> Any:
            array = np.atleast_2d(array)
            return array[tuple(min(i, size - 1) for i, size in zip(pair, array.shape, strict=True))].item()

        try:
            operation(*map(at_pair, operands))
        except Mistake as problem:
            nodes = {name: [at_pair(axis) for axis in index] for name, index in self._indices.items()}
            shown = (f"`{name}` is {node if len(node) > 1 else node[0]}" for name, node in nodes.items())
            raise _BadCondition(problem, whole.span, [f"this happens when {' and '.join(shown)}"]) from None


def _integer_arithmetic(symbol: str, left: Array, right: Array) -> tuple[Array, Array]:
    """Returns the result, and a mask of where it is undefined or has overflowed."""
    faults = right == 0 if symbol in "/%" else right < 0 if symbol == "^" else np.asarray(False)
    if faults.any():
        right = np.where(faults, 1, right)
    # NumPy's // rounds down, so take away C#'s remainder first.
    result = (left - np.fmod(left, right)) // right if symbol == "/" else _UFUNCS[symbol](left, right)
    small = all(x.min() > -(2**31) and x.max() < 2**31 for x in (left, right))
    if symbol == "^" or not (small or symbol == "%"):
        # Wrapping round moves a result by 2^64, far more than rounding moves a real.
        faults = faults | ~(abs(_UFUNCS[symbol](left.astype(np.float64), right) - result) < 2.0**62)
    return result, faults


def _check_alike(arrays: Sequence[Array], message: str, whole: Expression) -> None:
    if len({array.dtype == bool for array in arrays}) > 1:
        raise _BadCondition(Mistake(Code.TYPE, message), whole.span)


def _wrong_type(wanted: str, found: str, expression: Expression, help: str | None = None) -> _BadCondition:
    return _BadCondition(Mistake(Code.TYPE, f"expected {wanted}, found {found}", help), expression.span)
