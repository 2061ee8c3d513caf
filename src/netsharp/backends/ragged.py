"""Rows of different lengths: their arrays, and a graph for each size that no padding changes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self, TypeAlias

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError
from netsharp.forking import cached_property, to_numpy
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.leaves import Constant, State, named_leaves
from netsharp.graph.node import batch_axes, rewrite
from netsharp.graph.padding import STEPS, Masked, masked, padded_size
from netsharp.graph.random import ROW_NUMBERS
from netsharp.wording import quoted

_TRIAL_SIZES = 16, 64
_TRIAL_ROWS = 3
_TOLERANCE = 1e-7
"""The trial runs in float64, so any larger difference is not rounding."""


@dataclass(frozen=True, eq=False)
class Ragged:
    """An array of [rows, steps, ...] whose rows have their own numbers of steps, at least one."""

    values: Array
    """The steps of all the rows, one after another."""
    lengths: Array
    lengths_name: str
    """The graph's input for the lengths. Arrays that name the same one have the same lengths."""

    @classmethod
    def of(cls, rows: Sequence[Array] | Array, lengths_name: str) -> Self:
        if isinstance(rows, np.ndarray):
            lengths = np.full(len(rows), rows.shape[1], np.int32)
            return cls(rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:]), lengths, lengths_name)
        return cls(np.concatenate(rows), np.fromiter(map(len, rows), np.int32, len(rows)), lengths_name)

    @property
    def shape(self) -> Shape:
        return (len(self), STEPS, *self.values.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @cached_property
    def starts(self) -> Array:
        return np.asarray(self.lengths.cumsum(dtype=np.int64) - self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Array]:
        return (self.values[at : at + n] for at, n in zip(self.starts, self.lengths, strict=True))

    def __getitem__(self, rows: Array | slice) -> "Ragged":
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (lengths.cumsum() - lengths)
        return Ragged(
            self.values[shifts.repeat(lengths) + np.arange(lengths.sum())], lengths, self.lengths_name
        )

    def astype(self, dtype: Any) -> "Ragged":
        return Ragged(self.values.astype(dtype), self.lengths, self.lengths_name)

    def padded(self, size: int, rows: Array | slice = slice(None)) -> Array:
        """The rows as [rows, size, ...], cut short or with their last steps repeated.

        Zeros might be no valid index, or have no logarithm, whose NaN would reach the gradients.
        """
        steps = np.minimum(np.arange(size), self.lengths[rows, None] - 1)
        return np.asarray(self.values.take(self.starts[rows, None] + steps, 0))


Inputs: TypeAlias = Mapping[str, Any]
"""Arrays by name, some of which may be `Ragged`."""


def is_ragged(rows: Any) -> bool:
    """Whether it is a list, or an array or a column of objects, whose rows differ in length."""
    if not isinstance(rows := rows_as_list(rows), list):
        return isinstance(rows, Ragged)
    are_rows = all(isinstance(row, list | tuple) or getattr(row, "shape", ()) for row in rows)
    return are_rows and len(set(map(len, rows))) > 1


def rows_as_list(rows: Any) -> Any:
    """A column of objects, or Polars' column of lists, as a list. Anything else stays as it is."""
    dtype = getattr(rows, "dtype", None)
    if type(dtype).__name__ == "List":
        return rows.to_list()
    return rows.tolist() if isinstance(dtype, np.dtype) and dtype.kind == "O" and rows.ndim == 1 else rows


def as_ragged(given: Any, lengths_name: str, what: str) -> Ragged:
    """Converts a user's rows, whatever their lengths. `what` is their name in an error."""
    if isinstance(given, Ragged):
        return replace(given, lengths_name=lengths_name)
    if getattr(given, "ndim", 0) > 1 and given.shape[1] and not np.ma.is_masked(given):
        return Ragged.of(to_numpy(given), lengths_name)
    if isinstance(given, str | Mapping) or not hasattr(given, "__len__"):
        raise NetsharpError(f"{what} must be a list with a sequence for each row, not {given!r:.60}")
    rows: list[Array] = []
    for at, item in enumerate(rows_as_list(given)):
        if np.ma.is_masked(item):
            raise NetsharpError(f"{what}[{at}] has masked values; fill them, as `filled` does")
        try:
            row = np.asarray(item) if isinstance(item, list | tuple) else to_numpy(item)
        except ValueError:
            raise NetsharpError(
                f"{what}[{at}] has steps of different shapes; give each the same values"
            ) from None
        if not row.ndim or row.dtype.kind not in "fiub":
            advice = "; for a single row, pass [x]" * (row.dtype.kind in "fiub")
            raise NetsharpError(f"{what}[{at}] must be a sequence of numbers, not {item!r:.60}{advice}")
        if not len(row):
            raise NetsharpError(f"{what}[{at}] is empty; a sequence needs at least one step")
        if rows and row.shape[1:] != rows[0].shape[1:]:
            raise NetsharpError(
                f"{what}[{at}] is of shape {list(row.shape)} and {what}[0] of {list(rows[0].shape)}, but "
                "rows may differ only in their first axis, the steps; transpose [channels, steps]"
            )
        rows.append(row)
    return Ragged.of(rows, lengths_name)


def concatenated(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several ragged ones, in turn."""
    if not isinstance(parts[0], Ragged):
        return np.concatenate(parts)
    values, lengths = np.concatenate([x.values for x in parts]), np.concatenate([x.lengths for x in parts])
    return Ragged(values, lengths, parts[0].lengths_name)


def lengths_name(name: str) -> str:
    return f"{name}/lengths"


def sharing_lengths(inputs: Inputs) -> dict[str, Any]:
    """The arrays, of which those that have the same lengths share the input for them."""
    firsts: dict[bytes, str] = {}
    return {
        name: replace(x, lengths_name=firsts.setdefault(x.lengths.tobytes(), lengths_name(name)))
        if isinstance(x, Ragged)
        else x
        for name, x in inputs.items()
    }


def lengths_in(inputs: Inputs) -> dict[str, Array]:
    """The ragged arrays' lengths, by their names as inputs."""
    return {x.lengths_name: x.lengths for x in inputs.values() if isinstance(x, Ragged)}


def steps_needed(inputs: Inputs) -> Array:
    """The length of each row's longest sequence."""
    return np.asarray(np.maximum.reduce(list(lengths_in(inputs).values())))


def padded_batch(inputs: Inputs, size: int, rows: Array | slice = slice(None)) -> dict[str, Array]:
    """Some rows as the graph of this size takes them."""
    arrays = {name: x.padded(size, rows) if isinstance(x, Ragged) else x[rows] for name, x in inputs.items()}
    return arrays | {name: lengths[rows] for name, lengths in lengths_in(inputs).items()}


def unpadded(padded: Array, lengths: Array, axes: Container[int]) -> Array:
    """The rows as an array of arrays, each cut to its length along these axes of the whole."""
    rows = np.empty(len(padded), object)
    for at, length in enumerate(lengths.clip(0).tolist()):
        cut = tuple(slice(length if axis in axes else None) for axis in range(1, padded.ndim))
        rows[at] = padded[at][cut].copy()
    return rows


class AnyLength:
    """The graphs of one function for any size, masked so that each row's result is that of the row unpadded.

    `build` takes the inputs and their lengths by name, and gives the roots. `state` gives the arrays of all
    that has been built. Whatever `graph.padding.masked` cannot mend shows in a trial, and is refused.
    """

    def __init__(
        self,
        build: Callable[[dict[str, Node]], Sequence[Node]],
        example: Inputs,
        state: Callable[[], Mapping[str, Array]] = dict,
    ) -> None:
        self._build, self._state = build, state
        rows = np.arange(_TRIAL_ROWS + 1) % len(next(iter(example.values())))
        self._example = {name: x[rows] for name, x in example.items()}
        self._lengths = {name: g.batch_input(name, (), "int32") for name in lengths_in(example)}
        self._why_inflexible = _why_inflexible(example)
        self._graphs: dict[int, Masked] = {}
        self._tried: list[Counter[object]] = []
        """What is in the graphs that have passed a trial. Others like them need none."""

    def at(self, size: int) -> Masked:
        if size not in self._graphs:
            roots = self._built(dict.fromkeys(self._lengths, size))
            for other in (n for n in _TRIAL_SIZES if n < size):  # a trial is quicker on few steps
                if not self._tried:
                    self.fits(other)
            graph = self._masked(roots, size)
            if (kinds := Counter(map(_kind, g.walk(graph.roots)))) not in self._tried:
                self._try(graph, size)
                self._tried.append(kinds)
            self._graphs[size] = graph
        return self._graphs[size]

    def fits(self, size: int) -> bool:
        """Whether this size has a graph. A table of positions may be too short, or a kernel too long."""
        try:
            self.at(size)
        except NetsharpError:
            return False
        return True

    def size_for(self, length: int) -> int:
        """The `padded_size`, or as near to it as the network can go."""
        sizes = range(length, padded_size(length) + 1)
        if self.fits(sizes[-1]):
            return sizes[-1]
        return sizes[max(0, bisect_left(sizes, True, key=lambda size: not self.fits(size)) - 1)]

    def _built(self, sizes: Mapping[str, int]) -> Sequence[Node]:
        def leaf(name: str, x: Any) -> Node:
            shape = (sizes[x.lengths_name], *x.shape[2:]) if isinstance(x, Ragged) else x.shape[1:]
            return g.batch_input(name, shape, str(x.dtype))

        return self._build({name: leaf(name, x) for name, x in self._example.items()} | self._lengths)

    def _others(self, firsts: Iterable[int]) -> Iterator[tuple[dict[str, int], Sequence[Node]]]:
        """The graphs that can be built at these sizes, in which each further input of lengths is one less."""
        for first in firsts:
            sizes = {name: first - at for at, name in enumerate(self._lengths)}
            with suppress(NetsharpError):
                if min(sizes.values()) > 0:
                    yield sizes, self._built(sizes)

    def _masked(self, roots: Sequence[Node], size: int) -> Masked:
        def beside(twin_sizes: Iterable[int]) -> Masked:
            """Masks by the first of these sizes at which the graph has the same operations."""
            graph = Masked(list(roots), [{} for _ in roots], False)
            for sizes, twins in self._others(twin_sizes):
                graph = masked(roots, twins, {(size, sizes[name]): x for name, x in self._lengths.items()})
                if graph.is_rewritten:
                    break
            return graph

        more = len(self._lengths)
        graph = beside([size // 2, 2 * size + more, size - 1, size + more])
        shorter = beside(n for cut in graph.cuts for n in ((cut + 1) // 2, cut - 1))
        return shorter if shorter.is_rewritten else graph

    def _try(self, graph: Masked, size: int) -> None:
        """Compares the graph on padded rows with those of the rows' own lengths, on random weights."""
        padded, rng = _settled(graph.roots), np.random.default_rng(0)
        is_by_row = not any(map(_sums_rows, g.walk(padded)))
        shorter = sorted(n for n in {1, 2, 3, size // 2 + 1, size - 2, size - 1} if n < size)
        ranks = [len(y.shape) for y in graph.roots]
        others = [
            (sizes, roots)
            for sizes, roots in self._others(shorter)
            # `squeeze()` drops the axis of a single step, which nobody means it to.
            if 1 not in sizes.values() or [len(y.shape) for y in roots] == ranks
        ]
        if not others:
            raise NetsharpError(self._why_inflexible)
        exacts = [_settled(roots) for _, roots in others]
        arrays = _trial_state([*padded, *chain(*exacts)], self._state(), rng)
        for (sizes, _), exact in zip(others, exacts, strict=True):
            # A longer row beside them shows a length that is taken from the wrong row.
            lengths = {name: np.array([n] * _TRIAL_ROWS + [size] * is_by_row) for name, n in sizes.items()}
            found = evaluate(padded, arrays | self._rows(lengths, size), np.float64)
            lengths = {name: x[:_TRIAL_ROWS] for name, x in lengths.items()}
            wanted = evaluate(exact, arrays | self._rows(lengths, None), np.float64)
            if len(found) != len(wanted) or not all(map(_agree, found, wanted, padded)):
                raise NetsharpError(
                    "rows of different lengths are padded alike, and the padding would change this network's "
                    "results. It uses the number of steps in a way that cannot be masked for it, such as a "
                    "Python loop over the steps or a flip. Give `forward` an argument `lengths`, and leave "
                    "out each row's steps from its length on; or give all rows one length"
                )

    def _rows(self, lengths: Mapping[str, Array], size: int | None) -> dict[str, Array]:
        count = len(next(iter(lengths.values())))

        def made(x: Any) -> Any:
            if not isinstance(x, Ragged):
                return x[:count]
            own = lengths[x.lengths_name]
            rows = [np.resize(row, (n, *row.shape[1:])) for row, n in zip(x, own, strict=False)]
            return Ragged.of(rows, x.lengths_name).padded(size or own[0])

        return {name: made(x) for name, x in self._example.items()} | {
            **lengths,
            ROW_NUMBERS: np.arange(count),
        }


def _kind(node: Node) -> object:
    """What a node has in common with its like at other sizes, if the masks have replaced every count."""
    return node.op if isinstance(node.op, Constant) and node.dtype == "float32" else type(node.op)


def _why_inflexible(inputs: Inputs) -> str:
    """Explains why a network that can be built for one size might not be for others."""
    first, *others = (x for x in inputs.values() if isinstance(x, Ragged))
    for other in others:
        for row in np.flatnonzero(first.lengths != other.lengths)[:1]:
            names = (quoted(x.lengths_name.removesuffix(lengths_name(""))) for x in (first, other))
            return (
                f"the network takes {' and '.join(names)} step by step together, but in row {row + 1:,} they "
                f"have {first.lengths[row]:,} and {other.lengths[row]:,} steps; give them the same number"
            )
    return (
        "the rows differ in length, but the network takes only one number of steps, as a Linear layer after "
        "a flatten does; take a mean, a maximum or the last step in its place"
    )


def _settled(roots: Sequence[Node]) -> list[Node]:
    """The results in training and in prediction, and the updates, with dropout that keeps everything."""

    def steady(node: Node) -> Node:
        return g.broadcast(g.constant(-1, "int32"), node.shape) if node.op == Elementwise("xor") else node

    training, updates = g.for_training(roots)
    return rewrite([*training, *updates.values(), *g.for_prediction(roots)], steady)


def _sums_rows(node: Node) -> bool:
    return not batch_axes(node.shape) and any(batch_axes(x.shape) for x in node.operands)


def _trial_state(
    roots: Sequence[Node], given: Mapping[str, Array], rng: np.random.Generator
) -> dict[str, Array]:
    """The weights get noise, since those that start at zero would hide a difference."""
    arrays = {}
    for name, leaf in named_leaves(roots, State).items():
        array = given[name] if name in given else np.ones(leaf.shape, leaf.dtype)
        is_weight = isinstance(leaf.op, State) and leaf.op.trainable
        noise = rng.random(leaf.shape, np.float32) - 0.5 if is_weight else 0
        arrays[name] = array + noise * max(leaf.shape[1:], default=1) ** -0.5 if is_weight else array
    return arrays


def _agree(found: Array, wanted: Array, node: Node) -> bool:
    if found.ndim != wanted.ndim or any(size < BATCH for size in node.shape):
        return False
    found = found[tuple(map(slice, wanted.shape))]
    scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
    if found.shape != wanted.shape:
        return False
    # Any answer will do where the row alone has none, as for the variance of one step.
    return bool((np.isclose(found, wanted, 0, _TOLERANCE * scale) | np.isnan(wanted)).all())
