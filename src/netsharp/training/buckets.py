"""Training on rows of different lengths: a few sizes of step, batches that suit them, and their runner."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import groupby
from math import ceil, prod

import numpy as np

from netsharp import graph as g
from netsharp.backends.ragged import Inputs, Ragged, padded_batch, steps_needed
from netsharp.backends.runner import Runner
from netsharp.graph import Array, Program

_MOST_SIZES = 6
LEAST_SIZE = 4
_LEAST_SAVING = 0.08
_STEPS_WORTH_COMPILING = 400_000
"""So many steps of single rows take about as long as a compilation, in a small recurrent network."""
_COPIED_FOR_A_STEP = 100
"""Copying so many values of state takes about a tenth of the time that one step of a row does."""
_LONGEST_RUN = 8
_VALUES_AT_ONCE = 1 << 22


def bucket_sizes(lengths: Array, epochs: int) -> list[int]:
    """The sizes to compile. Each is added where it saves the most padding, if that is enough."""
    candidates, counts = np.unique(np.maximum(lengths, LEAST_SIZE), return_counts=True)
    below, sizes = counts.cumsum(), candidates[-1:]
    while len(sizes) < _MOST_SIZES:
        buckets = sizes.searchsorted(candidates)
        in_smaller = np.append(0, below[candidates.searchsorted(sizes)])[buckets]
        savings = (sizes[buckets] - candidates) * (below - in_smaller)
        if savings.max() < max(_LEAST_SAVING * (sizes[buckets] @ counts), _STEPS_WORTH_COMPILING / epochs):
            break
        sizes = np.sort(np.append(sizes, candidates[savings.argmax()]))
    return list(map(int, sizes))


class BucketRunner:
    """Runs each batch in the smallest step that holds its rows. See `Runner`.

    A step is compiled when it is first needed. The state that changes lies in the step that ran last, and is
    copied to the next. More `programs` may be added at any time.
    """

    def __init__(
        self,
        programs: dict[int, Program],
        state: Mapping[str, Array | float],
        batch_size: int,
        make: Callable[[Program, Mapping[str, Array | float]], Runner],
    ) -> None:
        self.programs, self._batch_size, self._make = programs, batch_size, make
        self._changing = {g.name_of(x): x for x in programs[max(programs)].updates}
        self._fixed = {name: value for name, value in state.items() if name not in self._changing}
        self._current = make(programs[max(programs)], state)
        self._runners = {max(programs): self._current}

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        names = [*self._changing, *self._fixed] if names is None else list(names)
        fixed = {name: np.array(self._fixed[name]) for name in names if name in self._fixed}
        return self._current.read(name for name in names if name not in fixed) | fixed

    def write(self, values: Mapping[str, Array | float]) -> None:
        fixed = {name: value for name, value in values.items() if name not in self._changing}
        self._fixed |= fixed
        for runner in self._runners.values():
            runner.write(values if runner is self._current else fixed)

    def run(
        self, inputs: Inputs, order: Array | None = None, progress: Callable[[int], None] | None = None
    ) -> dict[str, Array]:
        needed, sizes, batch = steps_needed(inputs), np.array(sorted(self.programs)), self._batch_size
        order = np.arange(len(needed)) if order is None else order
        longest = np.maximum.reduceat(needed[order], np.arange(0, len(order), batch))
        width = sum(prod(x.shape[2:]) for x in inputs.values() if isinstance(x, Ragged))
        done, outputs = 0, dict[str, Array]()
        for size, run in groupby(sizes[sizes.searchsorted(longest)].tolist()):
            self._switch(size)
            stop = min(len(order), done + batch * len(list(run)))
            while done < stop:
                rows = order[done:stop][: batch * (1 + _VALUES_AT_ONCE // (batch * size * width))]
                report = progress and partial(_report, progress, done)
                outputs = self._current.run(padded_batch(inputs, size, rows), None, report)
                done += len(rows)
        return outputs

    def batched(self, inputs: Inputs, order: Array) -> Array:
        """Rearranges shuffled rows into batches of one size each, with the sizes evenly interleaved.

        Length often goes with the label, so one size runs for long only where switching would cost too much.
        """
        needed, batch = steps_needed(inputs)[order], self._batch_size
        whole = len(order) // batch * batch
        buckets = np.searchsorted(sorted(self.programs), needed[:whole])
        batches = buckets.argsort(kind="stable").reshape(-1, batch)
        state = sum(prod(x.shape) for x in self._changing.values())
        run = min(_LONGEST_RUN, ceil(state / (_COPIED_FOR_A_STEP * batch * needed.mean())))
        turns = batches[np.arange(len(batches)) // run * run, 0]
        return np.concatenate([order[batches[turns.argsort(kind="stable")].ravel()], order[whole:]])

    def _runner(self, size: int) -> Runner:
        if size not in self._runners:
            self._runners[size] = self._make(self.programs[size], self._fixed)
        return self._runners[size]

    def _switch(self, size: int) -> None:
        if (runner := self._runner(size)) is not self._current:
            runner.write(self._current.read(self._changing))
            self._current = runner


def _report(progress: Callable[[int], None], before: int, count: int) -> None:
    progress(before + count)


def in_buckets(runner: Runner, inputs: Inputs, order: Array, is_shuffled: bool) -> Array:
    """An epoch's order. It stays as it is if all rows have one shape, or the user wants no shuffling."""
    return runner.batched(inputs, order) if is_shuffled and isinstance(runner, BucketRunner) else order
