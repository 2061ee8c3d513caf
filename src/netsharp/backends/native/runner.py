"""Running compiled programs on NumPy arrays."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from netsharp.backends.native import cache
from netsharp.backends.native.calls import FLAG_SPACING, Call
from netsharp.backends.native.index import ceil_div, round_up
from netsharp.backends.native.pacing import Pace
from netsharp.backends.native.pool import POOL, thread_limit, waiting_functions
from netsharp.backends.native.request import MOST_DENSITY_FOR_SKIPPING, Request
from netsharp.backends.native.target import CACHE_LINE, Target, host
from netsharp.errors import ShapeError
from netsharp.graph import BATCH, Array, Program
from netsharp.graph.node import show_shape, with_rows

LEAST_WIDTH_FOR_SKIPPING = 64
SAMPLED_ROWS = 256
CYCLES_PER_SECOND = 2e9
CYCLES_WORTH_WAKING_A_THREAD = 500_000


class NativeRunner:
    """See `Runner`.

    `threads` is an upper bound. `sample` holds some or all rows of the inputs, and the zeros of those that
    are mostly zeros are then skipped. Results depend on both only through rounding.
    """

    def __init__(
        self,
        program: Program,
        state: Mapping[str, Array | float],
        batch_size: int,
        threads: int | None = None,
        sample: Mapping[str, Array] | None = None,
        target: Target | None = None,
    ) -> None:
        self._program, self._batch_size = program, batch_size
        self._threads = thread_limit(threads)
        # Batches that change nothing don't depend on each other, so each thread can take whole ones.
        self._independent = not program.updates and all(BATCH in y.shape for y in program.outputs.values())
        sparse = tuple(name for name in program.inputs if sample and _is_sparse(sample.get(name)))
        request = Request(
            program, batch_size, 1 if self._independent else self._threads, sparse, target or host()
        )
        self._manifest, self._code = cache.load(request)
        self._memory = allocate(self._manifest.state_bytes)
        self._unused = {
            name: np.zeros(leaf.shape, leaf.dtype)
            for name, leaf in program.state.items()
            if name not in self._manifest.slots
        }
        self._spare_scratch: list[Array] = []
        self._pace = Pace((self._manifest.cycles + 100) / CYCLES_PER_SECOND, self._manifest.parts > 1)
        self.write(state)

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        values = {}
        for name in self._program.state if names is None else names:
            leaf = self._program.state[name]
            if name in self._unused:
                values[name] = self._unused[name].copy()
            else:
                offset, layout = self._manifest.slots[name]
                memory = self._memory[offset:].view(leaf.dtype)
                values[name] = layout.unpack(leaf.shape, memory)
        return values

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name in values.keys() & self._program.state.keys():
            leaf = self._program.state[name]
            array = np.broadcast_to(values[name], leaf.shape)
            if name in self._unused:
                self._unused[name][...] = array
            else:
                offset, layout = self._manifest.slots[name]
                layout.pack(array, self._memory[offset:].view(leaf.dtype))

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        data, order = self._checked(inputs, order)
        results = {
            name: np.zeros(with_rows(output.shape, len(order)), output.dtype)
            for name, output in self._program.outputs.items()
        }
        done = 0
        while done < len(order):
            batches = round_up(self._pace.batches(), self._threads if self._independent else 1)
            stop = min(len(order), done + batches * self._batch_size)
            started = time.perf_counter()
            self._run_rows(done, stop, order, [*data, *results.values()])
            self._pace.record(ceil_div(stop - done, self._batch_size), time.perf_counter() - started)
            done = stop
            if progress:
                progress(done)
        return results

    def _checked(self, inputs: Mapping[str, Array], order: Array | None) -> tuple[list[Array], Array]:
        """Native code trusts these."""
        data = []
        for name, leaf in self._program.inputs.items():
            array = np.require(inputs[name], leaf.dtype, ["C_CONTIGUOUS", "ALIGNED"])
            if array.ndim == 0 or array.shape[1:] != leaf.shape[1:]:
                raise ShapeError(f"the input {name!r} is {show_shape(leaf.shape)}, not {list(array.shape)}")
            data.append(array)
        rows = min(len(array) for array in inputs.values())
        if rows >= 2**31:
            raise ShapeError(f"{rows:,} rows are more than the limit of {2**31 - 1:,}")
        if order is None:
            return data, np.arange(rows, dtype=np.int32)
        if order.ndim != 1 or (len(order) and not 0 <= order.min() <= order.max() < rows):
            raise ShapeError(f"the order must be a list of row numbers below {rows}")
        return data, np.require(order, np.int32, ["C_CONTIGUOUS", "ALIGNED"])

    def _run_rows(self, first: int, stop: int, order: Array, arrays: Sequence[Array]) -> None:
        batches = ceil_div(stop - first, self._batch_size)
        worthwhile = 1 + int(batches * self._manifest.cycles / CYCLES_WORTH_WAKING_A_THREAD)
        wanted = min(self._threads, batches) if self._independent else self._manifest.parts
        with POOL.team(min(wanted, worthwhile) if self._pace.together else 1) as workers:
            # A team shares one call. Independent workers each have their own, as its only worker.
            count, team = (workers, 1) if self._independent else (1, workers)
            share = round_up(ceil_div(stop - first, count), self._batch_size)
            scratches = [self._take_scratch() for _ in range(count)]
            flags = np.zeros((team, FLAG_SPACING), np.int64)
            calls = np.zeros((count, len(Call) + len(arrays)), np.uint64)
            calls[:, Call.FIRST] = [first + share * call for call in range(count)]
            calls[:, Call.STOP] = np.minimum(calls[:, Call.FIRST] + share, stop)
            calls[:, Call.SCRATCH] = [scratch.ctypes.data for scratch in scratches]
            calls[:, Call.ORDER], calls[:, Call.STATE] = order.ctypes.data, self._memory.ctypes.data
            calls[:, Call.WORKERS], calls[:, Call.FLAGS] = team, flags.ctypes.data
            calls[:, [Call.YIELD, Call.SLEEP]] = waiting_functions()
            calls[:, len(Call) :] = [array.ctypes.data for array in arrays]

            # The default keeps the memory alive for a worker that outlasts an interrupted caller.
            def work(worker: int, alive: object = (scratches, flags, order, arrays)) -> None:
                self._code(calls[worker // team].ctypes.data, worker % team)

            POOL.run(work, workers, abandon=lambda: calls[:, Call.ABANDONED].fill(1))
            self._spare_scratch += scratches

    def _take_scratch(self) -> Array:
        try:
            return self._spare_scratch.pop()
        except IndexError:
            return allocate(self._manifest.scratch_bytes)


def allocate(size: int) -> Array:
    """Zeroed bytes that start on a cache line."""
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def _is_sparse(data: Array | None) -> bool:
    if data is None or len(data) == 0 or data[0].size < LEAST_WIDTH_FOR_SKIPPING:
        return False
    rows = data[:: ceil_div(len(data), SAMPLED_ROWS)]
    return bool(np.count_nonzero(rows) <= MOST_DENSITY_FOR_SKIPPING * rows.size)
