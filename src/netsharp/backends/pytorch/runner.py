"""The PyTorch back end's `Runner`, which moves NumPy arrays through a lowered program."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from math import prod
from time import monotonic

import numpy as np
import torch

from netsharp.backends.pytorch.engines import Engine
from netsharp.backends.pytorch.fx_builder import DTYPES
from netsharp.backends.pytorch.lowering import ROWS, lower_program
from netsharp.backends.runner import checked_order
from netsharp.graph import BATCH, Array, Node, Program, batch_input, walk
from netsharp.graph.loops import Result
from netsharp.graph.node import with_rows

_STEPS_IN_A_CHUNK = 32
_VALUES_IN_A_CHUNK = 1 << 24
SECONDS_BETWEEN_REPORTS = 0.1


class TorchRunner:
    """Runs a program on one of PyTorch's devices. See `Runner`.

    Rows go a chunk of batches at a time through buffers that never move, so that a GPU can replay a whole
    chunk as one CUDA graph. `lasting` holds inputs that will be run on many times and never change. They stay
    on the device if there is room, and any others are sent chunk by chunk. The results are the same.

    With `is_ragged`, few batches are full, so the fused step takes any number of rows and is never captured.
    """

    def __init__(
        self,
        program: Program,
        state: Mapping[str, Array | float],
        batch_size: int,
        engine: Engine,
        lasting: Mapping[str, Array] | None = None,
        is_ragged: bool = False,
    ) -> None:
        self._engine, self._batch_size, self._outputs = engine, batch_size, program.outputs
        self._inputs = program.inputs or {ROWS: batch_input(ROWS, (), "uint8")}
        self._is_replayed = bool(program.updates) and not is_ragged
        values = batch_size * sum(prod(x.shape[1:]) for x in self._inputs.values())
        # A CUDA graph holds every step of every loop.
        length = max((x.op.length for x in walk(program.roots) if isinstance(x.op, Result)), default=1)
        steps = max(1, min(_STEPS_IN_A_CHUNK // length, _VALUES_IN_A_CHUNK // values))
        self._chunk_size, self._lock = batch_size * (steps if self._is_replayed else 1), threading.RLock()
        with engine.working():
            module, self.tensors = lower_program(program, engine.device)
            """The state itself, for those who would rather not copy it from the device."""
            self._staged = {name: self._buffer(x) for name, x in self._inputs.items()}
            self._results = {name: self._buffer(y) for name, y in program.outputs.items()}
            self._resident = self._kept_on_device(lasting or {})
        self._full_step: Callable[..., list[torch.Tensor]] = module
        if engine.fuses and program.updates:
            from netsharp.backends.pytorch.compilation import can_fuse, fused

            if can_fuse(program):
                self._full_step = fused(module, is_ragged)
        self._short_step = self._full_step if is_ragged else module
        self.write(state)

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        names = self.tensors if names is None else names
        return {name: self.tensors[name].to("cpu", copy=True).numpy() for name in names}

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name in values.keys() & self.tensors.keys():
            self.tensors[name].copy_(torch.from_numpy(np.array(values[name])))

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        order = checked_order(order, min(map(len, inputs.values())))
        results = {
            name: np.zeros(with_rows(y.shape, len(order)), y.dtype) for name, y in self._outputs.items()
        }
        reported = monotonic()
        with self._lock, self._engine.working():
            for start, stop in self._staged_chunks(inputs, order):
                steps = partial(self._steps, stop - start)
                self._engine.repeat(stop - start, steps) if self._is_replayed else steps()
                for name, y in self._outputs.items():
                    rows, live = (slice(start, stop), slice(stop - start)) if BATCH in y.shape else (..., ...)
                    results[name][rows] = self._results[name][live].cpu().numpy()
                self._engine.keep_pace()
                if progress and (stop == len(order) or monotonic() - reported > SECONDS_BETWEEN_REPORTS):
                    progress(stop)
                    reported = monotonic()
        return results

    def _buffer(self, node: Node) -> torch.Tensor:
        shape = with_rows(node.shape, self._chunk_size)
        return torch.zeros(shape, dtype=DTYPES[node.dtype], device=self._engine.device)

    def _kept_on_device(self, lasting: Mapping[str, Array]) -> dict[str, tuple[Array, torch.Tensor]]:
        arrays = {name: lasting[name] for name in self._inputs if name in lasting}
        if not self._engine.has_room_for(sum(array.nbytes for array in arrays.values())):
            return {}
        device = self._engine.device
        return {name: (array, self._tensor(name, array).to(device)) for name, array in arrays.items()}

    def _tensor(self, name: str, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(array, self._inputs[name].dtype, ["C_CONTIGUOUS", "WRITEABLE"]))

    def _staged_chunks(self, inputs: Mapping[str, Array], order: Array) -> Iterator[tuple[int, int]]:
        """Puts each chunk's rows in the buffers, and then gives its start and stop in the order."""
        resident = {name: kept for name, (array, kept) in self._resident.items() if inputs[name] is array}
        sent = (self._staged.keys() & inputs.keys()) - resident.keys()
        positions = self._engine.uploaded(torch.tensor(order if resident else order[:0], device="cpu"))
        for start in range(0, len(order), self._chunk_size):
            stop = min(len(order), start + self._chunk_size)
            for name, kept in resident.items():
                torch.index_select(kept, 0, positions[start:stop], out=self._staged[name][: stop - start])
            for name in sent:
                rows = self._tensor(name, inputs[name][order[start:stop]])
                self._staged[name][: stop - start] = self._engine.uploaded(rows)
            yield start, stop

    def _steps(self, rows: int) -> None:
        for start in range(0, rows, self._batch_size):
            batch = slice(start, min(rows, start + self._batch_size))
            step = self._full_step if batch.stop - start == self._batch_size else self._short_step
            # Detached, or the compiler would tie the batch's size to that of the buffer.
            outputs = step(*(staged[batch].detach() for staged in self._staged.values()))
            for (name, y), output in zip(self._outputs.items(), outputs, strict=True):
                self._results[name][batch if BATCH in y.shape else ...] = output
