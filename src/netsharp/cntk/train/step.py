"""The training step of a CNTK criterion, and the passes that run it over a source."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk.core.execution import Executable, SizedExecutable, executable_for
from netsharp.cntk.core.lowering import Lowering
from netsharp.cntk.errors import refuse
from netsharp.cntk.eval import counted_variable, sample_counter
from netsharp.cntk.io import MinibatchSource
from netsharp.cntk.learners.learner import Learner, Numbers
from netsharp.cntk.train.distributed import SharedStep
from netsharp.cntk.variables import Constant, Stored, Variable
from netsharp.data.dataset import is_sparse
from netsharp.graph import Array, Node, Program
from netsharp.graph.node import rewrite
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP
from netsharp.model.runners import reading_bytes
from netsharp.training.driver import Pass
from netsharp.training.step import DIVERGED_AT, running_sums, step_program

TOTALS = "totals"
"""The name of the output with two sums over the minibatch: the loss's, and the metric's or else 0."""
_VALUES_AT_ONCE = 1 << 22
"""The most values in one pass, for streams that must be made dense or transformed first."""
_STEPS_AT_ONCE = 1024
"""The most steps in one pass, after which the sums move to float64."""


class Step:
    """Trains on one minibatch at each call. The outputs after TOTALS are named by their places."""

    def __init__(
        self,
        loss: Variable,
        metric: Variable | None,
        outputs: Sequence[Variable],
        learners: Sequence[Learner],
    ) -> None:
        def build(lowered: Lowering) -> Program:
            totals = [
                g.reduce_sum(lowered[loss]),
                g.constant(0) if metric is None else g.reduce_sum(lowered[metric]),
            ]
            results = {**lowered.results(outputs), TOTALS: g.concat([g.reshape(x, (1,)) for x in totals], 0)}
            mean, *values = _at_step_zero([_loss(loss, lowered), *results.values()])
            program = _learning(mean, lowered, learners, dict(zip(results, values, strict=True)), {})
            lowered.stored = _with_counters(program, lowered)
            return program

        lowered, ranks = Lowering([loss, loss if metric is None else metric, *outputs]), learners[0].ranks
        if ranks.count > 1 and lowered.sequences:
            refuse("training on sequences with several ranks")
        self.executable: Executable | SizedExecutable | SharedStep = (
            executable_for(lowered, build)
            if ranks.count == 1
            else SharedStep(build(lowered), lowered.stored, lowered.arguments, [TOTALS], ranks)
        )
        counted = counted_variable(loss)
        leaf = lowered.lengths.get(counted.sequence_axis) if counted.sequence_axis else None
        self._lengths, self._counter = None if leaf is None else g.name_of(leaf), sample_counter(loss)
        self.settings: list[dict[str, float] | None] = [None] * len(learners)
        """The settings of each learner as they were last written."""

    def samples(self, arguments: Any, arrays: Mapping[str, Array], rows: int) -> int:
        """The number of samples in a minibatch: the loss's rows, or for sequences their steps."""
        if self._counter is None:
            return rows
        return int(arrays[self._lengths].sum() if self._lengths else self._counter.eval(arguments).sum())

    def write_settings(self, index: int, settings: dict[str, float]) -> None:
        self.settings[index] = settings
        _write_settings(self.executable, index, settings)


class Passes:
    """Gives the driver many minibatches of `size` samples at once, over which the step sums each value.

    Each input reads the stream of its name, whose sequences must be single samples. With learners, the first
    value is the loss that they train on.
    """

    def __init__(
        self, values: Sequence[Variable], source: MinibatchSource, size: int, learners: Sequence[Learner] = ()
    ) -> None:
        self._source, self._size, self._learners = source, size, learners
        lowered = Lowering(values)
        self._streams = {name: (source[x.name], x.shape) for name, x in lowered.arguments.items()}
        self._in_place = all(isinstance(stream.values, np.ndarray) for stream, _ in self._streams.values())
        sums = {f"sum {index}": g.reduce_sum(lowered[x], 0) for index, x in enumerate(values)}
        if learners:
            program = _learning(lowered[values[0]], lowered, learners, {}, sums)
        else:
            settled = g.for_prediction(list(sums.values()))
            program = Program({}, running_sums(dict(zip(sums, settled, strict=True))))
        self.sums = [*sums, DIVERGED_AT] if learners else list(sums)
        """The names of the state that the driver reads after each pass. The values' sums come first."""
        # Streams of bytes are read as they are, which is a quarter of the memory traffic.
        of_bytes = [
            name for name, (x, _) in self._streams.items() if getattr(x.values, "dtype", None) == np.uint8
        ]
        self.executable = _executable(program.transformed(partial(reading_bytes, names=of_bytes)), lowered)

    def over(self, samples: int) -> Iterator[Pass]:
        """The passes over the source's next samples. No learner's schedule may change among them."""
        for count in self._sizes(samples):
            start = self._source.position
            arrays, order = self._inputs(self._source.advance(count), start)
            for index, learner in enumerate(self._learners):
                _write_settings(self.executable, index, learner.settings(min(count, self._size)))
                learner.advance(count, False)
            # The position decides the dropout, so a resumed run draws the same.
            self.executable.write({SEED: (self._source.seed * 1_000_003 + start) % 2**31, STEP: 0})
            yield Pass(self.executable.runner(arrays, self._size), arrays, order)

    def hold_values(self) -> None:
        """Mark the step's own weights as the newest again, after a checkpoint read them during a pass."""
        self.executable.runner({}, 0)

    def _sizes(self, samples: int) -> Iterator[int]:
        """Split the samples into passes. A short last minibatch has its own, since its rate differs."""
        width = sum(prod(shape) for _, shape in self._streams.values())
        fitting = _STEPS_AT_ONCE if self._in_place else 1 + _VALUES_AT_ONCE // (width * self._size)
        most, short = min(fitting, _STEPS_AT_ONCE) * self._size, samples % self._size
        for start in range(0, samples - short, most):
            yield min(most, samples - short - start)
        if short:
            yield short

    def _inputs(self, rows: Array, start: int) -> tuple[dict[str, Array], Array]:
        arrays = {}
        for name, (stream, shape) in self._streams.items():
            values = stream.values if self._in_place else stream.take(rows, (self._source.seed, start))[0]
            arrays[name] = (values.toarray() if is_sparse(values) else values).reshape(-1, *shape)
        numbers = np.arange(self._source.samples_per_sweep if self._in_place else len(rows), dtype=np.int32)
        return arrays | {ROW_NUMBERS: numbers}, rows if self._in_place else numbers


def _loss(loss: Variable, lowered: Lowering) -> Node:
    """The loss as a step takes it: for each row, or where samples are steps of sequences as their mean."""
    steps = lowered.sequences.get(counted_variable(loss))
    if steps is None:
        return lowered[loss]
    return g.reduce_sum(lowered[loss]) / g.cast(g.reduce_sum(steps.lengths), "float32")


def _learning(
    loss: Node,
    lowered: Lowering,
    learners: Sequence[Learner],
    outputs: Mapping[str, Node],
    sums: Mapping[str, Node],
) -> Program:
    """The training step, in which each learner updates its own parameters."""

    def update(gradients: dict[Node, Node]) -> dict[Node, Node]:
        updates: dict[Node, Node] = {}
        for index, learner in enumerate(learners):
            updates |= learner.updates(gradients, lowered, Numbers(f"learner {index}"))
        return updates

    return step_program(loss, update, None, outputs, sums)


def _executable(program: Program, lowered: Lowering) -> Executable:
    return Executable(program, _with_counters(program, lowered), lowered.arguments)


def _with_counters(program: Program, lowered: Lowering) -> dict[str, Stored]:
    """The stored values. An executable updates only variables, so each of the step's counters gets one."""
    names = {g.name_of(old): old.shape for old in program.updates}
    counters = {name: Constant(0, shape) for name, shape in names.items() if name not in lowered.stored}
    return {**lowered.stored, **counters}


def _at_step_zero(roots: Sequence[Node]) -> list[Node]:
    """Make random numbers depend on the samples seen, which a checkpoint holds, and not on the steps."""
    step = g.state(STEP, dtype="int32").op
    return rewrite(roots, lambda node: g.constant(0, "int32") if node.op == step else node)


def _write_settings(
    executable: Executable | SizedExecutable | SharedStep, index: int, settings: dict[str, float]
) -> None:
    executable.write({f"learner {index}/{name}": value for name, value in settings.items()})
