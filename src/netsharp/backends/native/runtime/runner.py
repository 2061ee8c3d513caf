"""The native back end's `Runner`, which checks NumPy arrays and hands them to compiled code."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from netsharp.backends.native.heuristics import MOST_DENSITY_FOR_SKIPPING, Heuristics
from netsharp.backends.native.request import Request
from netsharp.backends.native.runtime.executable import Executable
from netsharp.backends.runner import MOST_ROWS, checked_order
from netsharp.errors import ShapeError
from netsharp.graph import BATCH, Array, Program
from netsharp.graph.node import show_shape
from netsharp.llvm.pool import thread_limit
from netsharp.llvm.sizes import ceil_div
from netsharp.llvm.target import Target, host

LEAST_WIDTH_FOR_SKIPPING = 64
SAMPLED_ROWS = 256
_FEW_ROWS, _UNKNOWN = 4096, MOST_ROWS + 1
_FIRST_ROWS = np.arange(_FEW_ROWS, dtype=np.int32)


class NativeRunner:
    """Runs a program as machine code. See `Runner`.

    `threads` is an upper bound. `sample` holds some or all rows of the inputs, and the zeros of those that
    are mostly zeros are then skipped. Results depend on both only through rounding. Tests pass
    `heuristics` to try other schedules.

    A program without updates is compiled when it first runs, and a single row gets code of its own.
    """

    def __init__(
        self,
        program: Program,
        state: Mapping[str, Array | float],
        batch_size: int,
        threads: int | None = None,
        sample: Mapping[str, Array] | None = None,
        target: Target | None = None,
        heuristics: Heuristics | None = None,
    ) -> None:
        sparse = tuple(name for name in program.inputs if sample and _is_sparse(sample.get(name)))
        heuristics = heuristics or Heuristics()
        parts = threads if threads and heuristics.uses_every_thread else thread_limit(threads)
        self._request = Request(program, batch_size, parts, sparse, target or host(), True, heuristics)
        self._inputs = [(name, np.dtype(x.dtype), x.shape[1:]) for name, x in program.inputs.items()]
        self._outputs = [
            (name, np.dtype(y.dtype), BATCH in y.shape, y.shape[BATCH in y.shape :])
            for name, y in program.outputs.items()
        ]
        self._batch_size, self._capacity_for_one_row = batch_size, batch_size if program.updates else 1
        self._executables = {batch_size: Executable(self._request)} if program.updates else {}
        in_place = self._executables[batch_size].manifest.slots if program.updates else {}
        self._fixed = {
            name: np.zeros(leaf.shape, leaf.dtype)
            for name, leaf in program.state.items()
            if name not in in_place
        }
        self.write(state)

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        leaves = self._request.program.state
        chosen = leaves if names is None else names
        values = {name: np.empty(leaves[name].shape, leaves[name].dtype) for name in chosen}
        self.read_into(values)
        return values

    def read_into(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            if name in self._fixed:
                array[...] = self._fixed[name]
            else:
                self._executables[self._batch_size].read_into(name, array)

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name, value in values.items():
            if name in self._fixed:
                self._fixed[name][...] = value
        for executable in self._executables.values():
            executable.write(values)

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        # A one-row call spends most of its time here, so this makes few calls and objects.
        arrays, rows = [_FIRST_ROWS], _UNKNOWN
        for name, dtype, row_shape in self._inputs:
            array = inputs[name]
            # `carray` means contiguous and aligned. It also means writable, which `_plain` doesn't need.
            if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.carray:
                array = _plain(array, dtype)
            shape = array.shape
            if not shape or shape[1:] != row_shape:
                wanted = show_shape((BATCH, *row_shape))
                raise ShapeError(f"the input {name!r} is {wanted}, not {list(shape)}")
            if shape[0] < rows:
                rows = shape[0]
            arrays.append(array)
        if len(inputs) >= len(arrays):  # those that the program doesn't read have rows too
            rows = min(map(len, inputs.values()))
        if order is not None or rows > _FEW_ROWS:
            arrays[0] = order = checked_order(order, rows)
            rows = len(order)
        results = {}
        for name, dtype, has_rows, shape in self._outputs:
            results[name] = array = np.zeros((rows, *shape) if has_rows else shape, dtype)
            arrays.append(array)
        if rows:
            capacity = self._capacity_for_one_row if rows == 1 else self._batch_size
            (self._executables.get(capacity) or self._compile(capacity)).run(rows, arrays, progress)
        return results

    def _compile(self, capacity: int) -> Executable:
        """Compiles for a capacity. Threads that race here share the code, and the last one's weights stay."""
        executable = Executable(replace(self._request, capacity=capacity))
        executable.write(self._fixed)
        self._executables = {**self._executables, capacity: executable}
        return executable


def _plain(array: Array, dtype: np.dtype) -> Array:
    plain = np.asarray(array, dtype, "C")
    return plain if plain.flags.aligned else plain.copy()


def _is_sparse(data: Array | None) -> bool:
    if data is None or len(data) == 0 or data[0].size < LEAST_WIDTH_FOR_SKIPPING:
        return False
    rows = data[:: ceil_div(len(data), SAMPLED_ROWS)]
    return bool(np.count_nonzero(rows) <= MOST_DENSITY_FOR_SKIPPING * rows.size)
