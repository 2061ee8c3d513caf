"""A function's graph for each size of padding, which `graph/padding.py` masks and the reference tries."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.ragged import Inputs, Ragged, lengths_in, lengths_name
from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.leaves import Constant, State, named_leaves
from netsharp.graph.node import batch_axes, rewrite
from netsharp.graph.padding import Masked, masked, padded_size
from netsharp.graph.random import ROW_NUMBERS
from netsharp.wording import quoted

_TRIAL_SIZES = 16, 64
_TRIAL_ROWS = 3
_TOLERANCE = 1e-7
"""The trial runs in float64, so any larger difference is not rounding."""


class AnyLength:
    """The graphs of one function for any size, masked so that each row's result is that of the row unpadded.

    `build` takes the inputs and their lengths by name, and gives the roots. `state` gives the arrays of all
    that has been built. Whatever `graph.padding.masked` cannot mend shows in a trial, and is refused.
    """

    def __init__(
        self,
        build: Callable[[dict[str, Node]], Sequence[Node]],
        example: Inputs,
        state: Callable[[], Mapping[str, Array]],
    ) -> None:
        self._build, self._state = build, state
        rows = np.arange(_TRIAL_ROWS + 1) % len(next(iter(example.values())))
        self._example = {name: x[rows] for name, x in example.items()}
        self._lengths = {name: g.batch_input(name, (), "int32") for name in lengths_in(example)}
        self._given_lengths = lengths_in(example)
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
        # A single step broadcasts against any number of them, so it is no proof that others would do.
        enough = min(2, size - len(self._lengths))
        if not any(min(sizes.values()) >= enough for sizes, _ in others):
            raise NetsharpError(self._why_inflexible(size))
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

    def _why_inflexible(self, size: int) -> str:
        """Explains why a network that can be built for one size cannot be for others."""
        tied = []
        for name, lengths in self._given_lengths.items():
            try:
                self._built(dict.fromkeys(self._lengths, size) | {name: size - 1})
            except NetsharpError:
                tied.append((quoted(name.removesuffix(lengths_name(""))), lengths))
        for (first, ours), (second, theirs) in pairwise(tied):
            for row in np.flatnonzero(ours != theirs)[:1]:
                return (
                    f"the network takes {first} and {second} step by step together, but in row {row + 1:,} "
                    f"they have {ours[row]:,} and {theirs[row]:,} steps; give them the same number"
                )
        return (
            "the rows differ in length, but the network takes only one number of steps, as a Linear layer "
            "after a flatten does; take a mean, a maximum or the last step in its place. If another input or "
            "the target has the same steps, give it as a list of rows too, without padding"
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
