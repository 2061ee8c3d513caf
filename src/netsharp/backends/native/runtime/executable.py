"""One compiled program with its state in memory, and the shortest way from Python into it."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

import numpy as np

from netsharp.backends.native.request import PREPARE, Request
from netsharp.backends.native.runtime import cache
from netsharp.forking import fork_safe_lock
from netsharp.graph import Array
from netsharp.llvm.abi import ENTRY, Call
from netsharp.llvm.pacing import Pace
from netsharp.llvm.pool import Launcher, allocate, shared_pool
from netsharp.llvm.sizes import round_up
from netsharp.llvm.target import CACHE_LINE

CYCLES_PER_SECOND = 2e9
CYCLES_WORTH_WAKING_A_THREAD = 500_000
CYCLES_WORTH_A_HAND_OVER = 10_000
SECONDS_THREADS_STAY_AWAKE = 2e-4

_WORKERS, _FIRST, _STOP = int(Call.WORKERS), int(Call.FIRST), int(Call.STOP)

# Threads that start together would each compile the program.
_loading = fork_safe_lock()


class Executable:
    """Loaded code and its state. It is ready to run after the first `write`."""

    def __init__(self, request: Request) -> None:
        with _loading:
            manifest, self._code = cache.load(request)
        self._pool = shared_pool()
        self.manifest, self._leaves = manifest, request.program.state
        self._memory = allocate(manifest.state_bytes)
        self._views = {
            name: layout.view(self._leaves[name].shape, self._stored(name))
            for name, (_, layout) in manifest.slots.items()
            if not layout.panels
        }
        self._blocks = {
            name: list(layout.blocks(self._leaves[name].shape, self._stored(name)))
            for name, (_, layout) in manifest.slots.items()
            if layout.panels
        }
        self._prepared_from = set(manifest.prepared_from)
        self._preparer: Launcher | None = None
        self._spare: list[tuple[int, Launcher]] = []
        """The idle launchers, each with the number of workers that its scratch has room for."""
        self._pace = Pace((manifest.cycles + 100) / CYCLES_PER_SECOND, manifest.parts > 1)
        self._last_finished = 0.0
        self._most_workers = request.most_parts if manifest.independent_rows else manifest.parts
        self._cycles_a_row = max(manifest.cycles, 1) / manifest.capacity
        self._uses_every_thread = request.heuristics.uses_every_thread
        self._few_rows = 0 if self._uses_every_thread else int(CYCLES_WORTH_A_HAND_OVER / self._cycles_a_row)
        """A call with up to this many rows runs on one thread, with no timing."""

    def _stored(self, name: str) -> Array:
        return self._memory[self.manifest.slots[name][0] :].view(self._leaves[name].dtype)

    def read_into(self, name: str, array: Array) -> None:
        if name in self._views:
            array[...] = self._views[name]
        else:
            permuted = self.manifest.slots[name][1].permuted(array)
            for columns, block in self._blocks[name]:
                permuted[columns] = block

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name, value in values.items():
            if name in self._views:
                self._views[name][...] = value
            elif name in self._blocks:
                array = np.broadcast_to(value, self._leaves[name].shape)
                permuted = self.manifest.slots[name][1].permuted(array)
                for columns, block in self._blocks[name]:
                    block[...] = permuted[columns]
        if self._preparer is None or not self._prepared_from.isdisjoint(values):
            self._prepare()

    def _prepare(self) -> None:
        if self._preparer is None:
            self._preparer = self._pool.launcher(self._code.address(PREPARE), self._memory, allocate(0), 0)
            self._preparer.call[_WORKERS] = 1
        self._preparer.launch()

    def run(self, rows: int, arrays: Sequence[Array], progress: Callable[[int], None] | None) -> None:
        """Runs on `arrays`: the order, the inputs and the outputs. Native code trusts their shapes."""
        if rows <= self._few_rows and progress is None:
            self._launch(1, 0, rows, arrays)
            return
        done, pace, capacity = 0, self._pace, self.manifest.capacity
        while done < rows:
            started = perf_counter()
            stop = rows if rows - done <= capacity else min(rows, done + self._batches_in_a_call() * capacity)
            self._launch(self._workers(stop - done, started) if pace.together else 1, done, stop, arrays)
            self._last_finished = finished = perf_counter()
            pace.record((stop - done) / capacity, finished - started)
            done = stop
            if progress:
                progress(done)

    def _batches_in_a_call(self) -> int:
        return round_up(self._pace.batches(), self._most_workers if self.manifest.independent_rows else 1)

    def _workers(self, rows: int, now: float) -> int:
        awake = now - self._last_finished < SECONDS_THREADS_STAY_AWAKE
        least = CYCLES_WORTH_A_HAND_OVER if awake else CYCLES_WORTH_WAKING_A_THREAD
        worthwhile = 1 + int(rows * self._cycles_a_row / least)
        wanted = self._most_workers if self._uses_every_thread else min(self._most_workers, worthwhile)
        return self._pool.team(min(wanted, rows) if self.manifest.independent_rows else wanted)

    def _launch(self, workers: int, first: int, stop: int, arrays: Sequence[Array]) -> None:
        try:
            spare = self._spare.pop()
        except IndexError:
            spare = self._new_launcher(workers)
        if spare[0] < workers:
            spare = self._new_launcher(workers)
        launcher = spare[1]
        call = launcher.call
        call[_WORKERS], call[_FIRST], call[_STOP] = workers, first, stop
        launcher.launch(*arrays)
        self._spare.append(spare)

    def _new_launcher(self, workers: int) -> tuple[int, Launcher]:
        size, independent_rows = self.manifest.scratch_bytes, self.manifest.independent_rows
        each = round_up(size + 1, 2 * CACHE_LINE) if independent_rows else 0
        scratch = allocate(each * (workers - 1) + size)
        launcher = self._pool.launcher(self._code.address(ENTRY), self._memory, scratch, each)
        return workers if independent_rows else self._most_workers, launcher
