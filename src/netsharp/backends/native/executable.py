"""One compiled program with its state in memory, and the shortest way from Python into it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from struct import Struct
from time import perf_counter

import numpy as np

from netsharp.backends.native import cache
from netsharp.backends.native.calls import ENTRY, PREPARE, Call, Job
from netsharp.backends.native.index import ceil_div, round_up
from netsharp.backends.native.pacing import Pace
from netsharp.backends.native.pool import allocate, shared_pool
from netsharp.backends.native.request import Request
from netsharp.backends.native.target import CACHE_LINE
from netsharp.graph import Array

CYCLES_PER_SECOND = 2e9
CYCLES_WORTH_WAKING_A_THREAD = 500_000
CYCLES_WORTH_A_HAND_OVER = 10_000
SECONDS_THREADS_STAY_AWAKE = 2e-4


class Executable:
    """It is ready to run after the first `write`."""

    def __init__(self, request: Request) -> None:
        self.manifest, self._code = manifest, code = cache.load(request)
        self._leaves, self._capacity, self._threads = (
            request.program.state,
            manifest.capacity,
            request.most_parts,
        )
        self._memory, self._pool = allocate(manifest.state_bytes), shared_pool()
        self._views = {
            name: layout.view(self._leaves[name].shape, self._stored(name))
            for name, (_, layout) in manifest.slots.items()
            if not layout.panels
        }
        self._prepared_from = set(manifest.prepared_from)
        self._scratch_bytes = round_up(manifest.scratch_bytes + 1, 2 * CACHE_LINE)
        self._spare_scratch: list[tuple[int, int, Array]] = []
        self._pace = Pace((manifest.cycles + 100) / CYCLES_PER_SECOND, manifest.parts > 1)
        self._last_finished = 0.0
        self._most_workers = self._threads if manifest.rows_apart else manifest.parts
        self._rows_for_one = self._capacity * CYCLES_WORTH_A_HAND_OVER / max(manifest.cycles, 1)
        """So few rows need no thought about threads or progress."""
        arrays = len(request.program.inputs) + len(request.program.outputs)
        self._job = self._job_packer(code.address(ENTRY), arrays)
        self._unprepared = True

    def _job_packer(self, entry: int, arrays: int) -> Callable[..., bytes]:
        """It takes the call's words from WORKERS on."""
        words, each = len(Call) + arrays, self._scratch_bytes * self.manifest.rows_apart
        fixed = (entry, words, each, self._pool.address, self._memory.ctypes.data, *self._pool.call_words)
        header = Struct(f"{len(fixed)}Q").pack(*fixed)
        return partial(Struct(f"{len(header)}s{len(Job) + words - len(fixed)}Q").pack, header)

    def _prepare(self) -> None:
        self._pool.launch(self._job_packer(self._code.address(PREPARE), 0)(1, 0, 0, 0, id(self._memory)))
        self._unprepared = False

    def _stored(self, name: str) -> Array:
        return self._memory[self.manifest.slots[name][0] :].view(self._leaves[name].dtype)

    def read(self, name: str) -> Array:
        if name in self._views:
            return self._views[name].copy()
        return self.manifest.slots[name][1].unpack(self._leaves[name].shape, self._stored(name))

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name, value in values.items():
            if name in self._views:
                self._views[name][...] = value
            elif name in self.manifest.slots:
                array = np.broadcast_to(value, self._leaves[name].shape)
                self.manifest.slots[name][1].pack(array, self._stored(name))
        if self._unprepared or not self._prepared_from.isdisjoint(values):
            self._prepare()

    def run(self, rows: int, arrays: Sequence[Array], progress: Callable[[int], None] | None) -> None:
        """`arrays` are the order, the inputs and the outputs. Native code trusts their shapes."""
        if rows <= self._rows_for_one and progress is None:
            self._launch(1, 0, rows, arrays)
            return
        done, pace, capacity = 0, self._pace, self._capacity
        while done < rows:
            started = perf_counter()
            stop = rows if rows - done <= capacity else min(rows, done + self._rows_in_a_call())
            self._launch(self._workers(stop - done, started) if pace.together else 1, done, stop, arrays)
            self._last_finished = finished = perf_counter()
            pace.record(ceil_div(stop - done, capacity), finished - started)
            done = stop
            if progress:
                progress(done)

    def _rows_in_a_call(self) -> int:
        return (
            round_up(self._pace.batches(), self._threads if self.manifest.rows_apart else 1) * self._capacity
        )

    def _workers(self, rows: int, now: float) -> int:
        awake = now - self._last_finished < SECONDS_THREADS_STAY_AWAKE
        least = CYCLES_WORTH_A_HAND_OVER if awake else CYCLES_WORTH_WAKING_A_THREAD
        worthwhile = 1 + int(rows * self.manifest.cycles / (self._capacity * least))
        return self._pool.team(
            min(self._most_workers, worthwhile, rows if self.manifest.rows_apart else worthwhile)
        )

    def _launch(self, workers: int, first: int, stop: int, arrays: Sequence[Array]) -> None:
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = self._new_scratch(workers)
        if scratch[0] < workers:
            scratch = self._new_scratch(workers)
        self._pool.launch(self._job(workers, first, stop, scratch[1], *map(id, arrays)))
        self._spare_scratch.append(scratch)

    def _new_scratch(self, workers: int) -> tuple[int, int, Array]:
        """The workers that it has room for, its address, and its memory."""
        memory = allocate(self._scratch_bytes * (workers if self.manifest.rows_apart else 1))
        return workers, memory.ctypes.data, memory
