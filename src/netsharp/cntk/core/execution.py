"""Running a lowered program: compiling it, and keeping its copies of the weights current."""

from collections.abc import Callable, Container, Mapping

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner
from netsharp.cntk.cntk_py import SETTINGS
from netsharp.cntk.core.feeder import Feeder, can_stay_sparse
from netsharp.cntk.core.lowering import CARRIED, FAULT, LENGTHS, STARTS, Lowering
from netsharp.cntk.errors import call_error
from netsharp.cntk.variables import Stored, Variable
from netsharp.errors import ShapeError
from netsharp.graph import Array, Program
from netsharp.graph.random import ROW_NUMBERS
from netsharp.model.predictor import is_row_wise, rows_at_a_time

_LEAST_GROWN_CAPACITY = 64


class Executable:
    """A program with the variables that it reads and changes. It is compiled when it first runs.

    Values are copied in only after something else has changed them, and out only when they are asked for.
    """

    def __init__(
        self,
        program: Program,
        stored: Mapping[str, Stored],
        arguments: Mapping[str, Variable],
        expected_rows: int = 0,
    ) -> None:
        self.program, self._expected_rows = program, expected_rows
        self.feed = Feeder(arguments)
        self._unbatched = [name for name, x in arguments.items() if not x.has_batch_axis]
        self.is_random = ROW_NUMBERS in program.inputs
        self._needs_row_numbers = self.is_random or len(self._unbatched) == len(arguments)
        self._names = {x: name for name, x in stored.items() if name in program.state}
        self._updated = [stored[g.name_of(old)] for old in program.updates]
        self._has_released = bool(self._updated)
        self.stale: set[Stored] = set()
        for x in self._names:
            x.users.add(self)
        self._runner: Runner
        self._most_rows = 0
        self._settings: dict[str, Array | float] = {}

    def write(self, settings: Mapping[str, Array | float]) -> None:
        """Set state that belongs to no variable, such as a learning rate."""
        self._settings.update(settings)
        if self._most_rows:
            self._runner.write(settings)

    def run(self, arrays: dict[str, Array], rows: int, position: int = 0) -> dict[str, Array]:
        """Run one batch. Random numbers depend on `position`, the number of rows that came before it."""
        if self._needs_row_numbers:
            arrays[ROW_NUMBERS] = np.arange(position, position + rows).astype(np.int32)
        if self._unbatched:
            self.write({name: arrays.pop(name) for name in self._unbatched})
        return self.runner(arrays, rows).run(arrays)

    def runner(self, sample: Mapping[str, Array], rows: int) -> Runner:
        """A runner with current values, for batches of this many rows. Ask for it again before each run."""
        if rows > self._most_rows:
            self._compile(sample, rows)
        if self.stale:
            stale = list(self.stale)
            self._runner.write({self._names[x]: x.current() for x in stale})
            self.stale.difference_update(stale)
        if self._has_released:
            for x in self._updated:
                x.changed(holder=self)
            self._has_released = False
        return self._runner

    def release(self, x: Stored) -> Array:
        """Hand a variable its newest value, which it then keeps itself until the next run."""
        name = self._names[x]
        value = self._runner.read([name])[name]
        x.holder, self._has_released = None, True
        return value

    def _compile(self, sample: Mapping[str, Array], rows: int) -> None:
        if is_row_wise(self.program):
            capacity, most_rows = rows_at_a_time(self.program, SETTINGS.device), 2**63
        else:
            # Most programs keep to their first size. For the others, doubling bounds the compilations.
            grown = max(_LEAST_GROWN_CAPACITY, 1 << (rows - 1).bit_length())
            capacity = most_rows = grown if self._most_rows else max(rows, self._expected_rows)
        state = self._settings | {name: x.current() for x, name in self._names.items()}
        self._runner = runner_on(SETTINGS.device, self.program, state, capacity, SETTINGS.threads, sample)
        self._most_rows = most_rows
        self.stale.clear()


class SizedExecutable:
    """Runs like an `Executable`, and has one for each size that its data has been padded to."""

    def __init__(
        self, lowered: Lowering, build: Callable[[Lowering], Program], sparse: Container[Variable]
    ) -> None:
        self._lowered, self._build = lowered, build
        self.feed = Feeder(lowered.arguments, lowered.exact_axes, sparse)
        self.is_random = ROW_NUMBERS in build(lowered).inputs
        self._by_size: dict[tuple[object, ...], Executable] = {}
        self._settings: dict[str, Array | float] = {}
        self._informed: set[Executable] = set()
        self._carried: dict[str, Array] = {}

    def write(self, settings: Mapping[str, Array | float]) -> None:
        self._settings.update(settings)
        self._informed.clear()

    def run(self, arrays: dict[str, Array], rows: int, position: int = 0) -> dict[str, Array]:
        key = tuple(array.shape[1:] for array in arrays.values())
        if (executable := self._by_size.get(key)) is None:
            executable = self._by_size[key] = self._sized(arrays, rows)
        if executable not in self._informed:
            executable.write(self._settings)
            self._informed.add(executable)
        if STARTS in arrays:
            arrays |= self._continued(arrays[STARTS], executable.program)
        results = executable.run(arrays, rows, position)
        if FAULT in results and (faults := results[FAULT]).any():
            x = self._lowered.checked[faults.max() - 1]
            raise call_error(
                f"{x.op_name} (made at {x.origin}) cannot take sequence {faults.argmax()}: "
                "it would have no steps or too many, or its operands' lengths differ",
                ShapeError,
            )
        self._carried = {name: value for name, value in results.items() if name.endswith(CARRIED)}
        return results

    def _continued(self, starts: Array, program: Program) -> dict[str, Array]:
        """What each delay held at the end of the last minibatch, for the sequences that go on."""
        shapes = {name: x.shape[1:] for name, x in program.inputs.items() if name.endswith(CARRIED)}
        before = [self._carried.get(name, np.zeros(0, np.float32)) for name in shapes]
        if before and not starts[len(before[0]) :].all():
            raise call_error("a sequence cannot go on, as the call before had no seq_starts for it")
        return {
            name: np.resize(old, (len(starts), *shapes[name]))
            for name, old in zip(shapes, before, strict=True)
        }

    def _sized(self, arrays: Mapping[str, Array], rows: int) -> Executable:
        lowered = self._lowered.sized(arrays)
        program = self._build(lowered)
        self.feed.sizes.estimate_costs(program)
        # A source fills a minibatch with steps, so where lengths differ, so does the number of sequences.
        is_ragged = any(x.min() < x.max() for name, x in arrays.items() if name.endswith(LENGTHS))
        return Executable(program, lowered.stored, lowered.arguments, 2 * rows + 2 if is_ragged else rows)


def executable_for(
    lowered: Lowering, build: Callable[[Lowering], Program], dense: Container[Variable] = ()
) -> Executable | SizedExecutable:
    """The program that `build` makes of a lowering, ready for any data. It may add to `lowered.stored`.

    The `dense` inputs, whose gradients it needs, have all their values as leaves even for sparse data.
    """
    sparse = {x for x in lowered.arguments.values() if can_stay_sparse(x) and x not in dense}
    if lowered.sequences or sparse:
        return SizedExecutable(lowered, build, sparse)
    return Executable(build(lowered), lowered.stored, lowered.arguments)
