"""The runner for a program that searches for neighbours: the graph before, the index, and the graph after."""

from collections.abc import Callable, Iterable, Mapping
from weakref import WeakValueDictionary

import numpy as np

from netsharp.backends.native.neighbours.index import Index
from netsharp.backends.native.runtime.runner import NativeRunner
from netsharp.backends.runner import joined
from netsharp.graph import Array, name_of
from netsharp.graph.neighbours import DISTANCES, POSITIONS, ROWS, Metric, Search
from netsharp.llvm.pool import thread_limit

_VALUES_AT_ONCE = 1 << 23

_indexes: WeakValueDictionary[tuple[int, Metric], Index] = WeakValueDictionary()
"""Indexes by the identity of their points, which they keep alive. Programs that differ in k share one."""


class SearchingRunner:
    """A `Runner` with a search. The points are not copied, and are indexed when they are first searched."""

    def __init__(
        self, search: Search, state: Mapping[str, Array | float], batch_size: int, threads: int | None
    ) -> None:
        self._search, self._threads = search, thread_limit(threads)
        self._before, self._after = (
            NativeRunner(part, {}, batch_size, threads) for part in (search.before, search.after)
        )
        self._name, self._points = name_of(search.points), np.zeros(search.points.shape, search.points.dtype)
        self._index: Index | None = None
        self.write(state)

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        state = {**self._before.read(), **self._after.read(), self._name: self._points.copy()}
        return state if names is None else {name: state[name] for name in names}

    def write(self, values: Mapping[str, Array | float]) -> None:
        self._before.write(values)
        self._after.write(values)
        if self._name in values:
            points = np.require(values[self._name], self._points.dtype, ["C_CONTIGUOUS", "ALIGNED"])
            assert points.shape == self._points.shape
            self._points, self._index = points, None

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        search, pieces = self._search, []
        if (index := self._index) is None:
            key = id(self._points), search.metric
            index = self._index = _indexes[key] = _indexes.get(key) or Index(
                self._points, search.metric, self._threads
            )
        rows = min(map(len, inputs.values())) if order is None else len(order)
        size = 1 + _VALUES_AT_ONCE // (self._points.shape[1] + 2 * search.k + 16)
        for start in range(0, rows or 1, size):
            chosen = slice(start, start + size) if order is None else order[start : start + size]
            some = {name: array[chosen] for name, array in inputs.items()}
            some[DISTANCES], some[POSITIONS] = index.search(
                self._before.run(some)[ROWS], search.k, self._threads
            )
            pieces.append(self._after.run(some))
            if progress:
                progress(min(rows, start + size))
        return joined(pieces)
