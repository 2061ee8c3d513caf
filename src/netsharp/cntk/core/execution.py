"""Running a lowered program: compiling it, and keeping its copies of the weights current."""

from collections.abc import Mapping

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner
from netsharp.cntk.cntk_py import SETTINGS
from netsharp.cntk.core.feeder import Feeder
from netsharp.cntk.variables import Stored, Variable
from netsharp.graph import Array, Program
from netsharp.graph.random import ROW_NUMBERS
from netsharp.model.predictor import is_row_wise, rows_at_a_time

_LEAST_GROWN_CAPACITY = 64


class Executable:
    """A program with the variables that it reads and changes. It is compiled when it first runs.

    Values are copied in only after something else has changed them, and out only when they are asked for.
    """

    def __init__(
        self, program: Program, stored: Mapping[str, Stored], arguments: Mapping[str, Variable]
    ) -> None:
        self._program = program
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
        if is_row_wise(self._program):
            capacity, most_rows = rows_at_a_time(self._program, SETTINGS.device), 2**63
        else:
            # Most programs keep to their first size. For the others, doubling bounds the compilations.
            grown = max(_LEAST_GROWN_CAPACITY, 1 << (rows - 1).bit_length())
            capacity = most_rows = grown if self._most_rows else rows
        state = self._settings | {name: x.current() for x, name in self._names.items()}
        self._runner = runner_on(SETTINGS.device, self._program, state, capacity, SETTINGS.threads, sample)
        self._most_rows = most_rows
        self.stale.clear()
