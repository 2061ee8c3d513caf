"""Passes of a network over a reader's data, for the driver. Sequences go one minibatch to a pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np

import netsharp.cntk as C
from netsharp.backends.runner import Runner
from netsharp.cntk.core.lowering import read_results
from netsharp.cntk.eval import counted_variable
from netsharp.cntk.io import MinibatchSource
from netsharp.cntk.ops.legacy import total
from netsharp.cntk.train.step import Passes, Step
from netsharp.cntk.variables import Variable, walk
from netsharp.graph import Array
from netsharp.graph.random import SEED
from netsharp.training.driver import Pass, Sums
from netsharp.training.step import DIVERGED_AT


def inputs_from(minibatch: Mapping[Variable, Any]) -> dict[Variable, Any]:
    """The data for each input. A network that never looks along sequences takes their steps as its rows."""
    return {
        x: data if x.sequence_axis else data.dense().reshape(-1, *x.shape) for x, data in minibatch.items()
    }


class SequencePasses:
    """Like `Passes`. Each value has its own count of samples, since it may be of steps or of sequences.

    Minibatches differ in shape, and so in their compiled step. To the driver, this stands for them all.
    """

    def __init__(
        self,
        values: Sequence[Variable],
        source: MinibatchSource,
        size: int,
        learners: Sequence[C.Learner] = (),
    ) -> None:
        self._source, self._size, self._learners = source, size, learners
        counts = [_count(counted_variable(x)) for x in values]
        self._outputs = C.combine([*map(_summed, values), *counts])
        self._streams = {x: source[x.name] for x in self._outputs.arguments}
        loss = values[0]
        self._is_summed = not loss.has_batch_axis
        """For a loss that is one sum, CNTK's momentum, clipping and decay go by the inputs' steps."""
        if self._is_summed:  # the step divides by the loss's own samples
            loss = loss * (counts[0] / reduce(C.element_max, map(_count, self._streams)))
        self._step = Step(loss, None, self._outputs.outputs, learners) if learners else None
        self.sums = [f"{kind} {index}" for kind in ("sum", "count") for index in range(len(values))]
        self.sums.append(DIVERGED_AT)
        self._latest: dict[str, Any] = {}
        self._start = self._most_steps = 0

    def over(self, samples: int) -> Iterator[Pass]:
        source, end = self._source, self._source.position + samples
        while (start := source.position) < end:
            self._start = start
            minibatch = source.next_minibatch(min(self._size, end - start), self._streams)
            self._most_steps, data = max(x.num_samples for x in minibatch.values()), inputs_from(minibatch)
            yield Pass(cast(Runner, self), cast(Any, data), np.arange(min(source.position, end) - start))

    def run(self, data: Any, order: Array, report: Callable[[int], None]) -> None:
        if step := self._step:
            arrays, rows = step.executable.feed(data)
            samples = self._most_steps if self._is_summed else step.samples(data, arrays, rows)
            for index, learner in enumerate(self._learners):
                if (settings := learner.settings(samples)) is not step.settings[index]:
                    step.write_settings(index, settings)
            # The position decides the dropout, so a resumed run draws the same.
            step.executable.write({SEED: self._source.seed % 2**31})
            results = read_results(step.executable.run(arrays, rows, self._start), self._outputs.outputs)
        else:
            results = self._outputs.eval(data)
        values = [results[x] for x in self._outputs.outputs]
        self._latest = dict(
            zip(self.sums, [*values, bool(step) and not np.isfinite(values[0]).all()], strict=True)
        )
        report(len(order))

    def write(self, sums: Mapping[str, Any]) -> None:
        self._latest = dict(sums)

    def read(self, names: Iterable[str]) -> dict[str, Array]:
        return {name: np.asarray(self._latest.get(name, 0)) for name in names}

    def hold_values(self) -> None:
        """Every minibatch does so by itself."""


def _count(x: Variable) -> Variable:
    return total(C.reconcile_dynamic_axes(1, x))


def _summed(x: Variable) -> Variable:
    x = C.sequence.reduce_sum(x) if x.sequence_axis else x
    return C.reduce_sum(x, C.Axis.default_batch_axis()) if x.has_batch_axis else C.alias(x)


AnyPasses = Passes | SequencePasses


def passes_of(
    values: Sequence[Variable], source: MinibatchSource, size: int, learners: Sequence[C.Learner] = ()
) -> AnyPasses:
    are_single = all(x.starts is None for x in source.streams.values())
    is_plain = are_single and not any(x.sequence_axis for x in walk(values))
    return (Passes if is_plain else SequencePasses)(values, source, size, learners)


def mean_at(index: int, sums: Sums, samples: int) -> Array:
    """The mean of one of the passes' values, over its own samples or else over so many."""
    return np.asarray(sums[f"sum {index}"] / np.sum(sums.get(f"count {index}", samples)))


def means_of(names: Iterable[str], sums: Sums, samples: int) -> dict[str, float]:
    return {name: float(mean_at(index, sums, samples).sum()) for index, name in enumerate(names)}
