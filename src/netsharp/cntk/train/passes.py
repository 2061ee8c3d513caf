"""Training and testing on a source, with many minibatches in each call of machine code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod

import numpy as np

from netsharp import graph as g
from netsharp.cntk.execution import Executable
from netsharp.cntk.io import MinibatchSource, StreamInformation
from netsharp.cntk.learners.learner import Learner
from netsharp.cntk.lowering import Lowering
from netsharp.cntk.stored import Constant
from netsharp.cntk.train.step import learning_updates, write_settings
from netsharp.cntk.variables import Variable
from netsharp.data.dataset import is_sparse
from netsharp.graph import Array, Node, Program
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP

_VALUES_AT_ONCE = 1 << 22
"""Of streams that are made dense, or transformed, for each run."""
_STEPS_AT_ONCE = 1024
"""After these the sums move to float64."""


class Passes:
    """Sums each value over the samples, in float64. With learners, the first is the loss that they train on.

    The streams' sequences must be single samples.
    """

    def __init__(
        self,
        values: Sequence[Variable],
        source: MinibatchSource,
        input_map: Mapping[Variable, StreamInformation],
        minibatch_size: int,
        learners: Sequence[Learner] = (),
    ) -> None:
        self._source, self._size, self._learners = source, minibatch_size, learners
        lowered = Lowering(values)
        self._streams = {name: (input_map[x], x.shape) for name, x in lowered.arguments.items()}
        self._in_place = all(isinstance(stream.values, np.ndarray) for stream, _ in self._streams.values())
        nodes = [lowered[x] for x in values]
        if learners:
            nodes, updates = learning_updates(nodes, lowered, learners)
        else:
            nodes, updates = g.for_prediction(nodes), {}
        self._sums = [f"sum {index}" for index in range(len(nodes))]
        for name, node in zip(self._sums, nodes, strict=True):
            total = g.state(name, node.shape[1:])
            updates[total] = total + g.reduce_sum(node, 0)
            lowered.stored[name] = Constant(0, total.shape)
        step = g.state(STEP, dtype="int32")
        updates[step], lowered.stored[STEP] = step + 1, Constant(0)
        program = Program({}, updates).transformed(self._reading_bytes)
        self._executable = Executable(program, lowered.stored, lowered.arguments)
        self._counters = [lowered.stored[name] for name in (*self._sums, STEP)]

    def _reading_bytes(self, roots: Sequence[Node]) -> list[Node]:
        """That is a quarter of the traffic."""
        byte_inputs = {
            node: g.cast(g.batch_input(node.op.name, node.shape[1:], "uint8"), "float32")
            for node in g.walk(roots)
            if isinstance(node.op, g.leaves.Input) and node.op.name in self._streams
            if getattr(self._streams[node.op.name][0].values, "dtype", None) == np.uint8
        }
        return g.substitute(roots, byte_inputs)

    def run(self, samples: int, progress: Callable[[int], None] | None = None) -> list[Array]:
        """The sums over the source's next samples. No learner's schedule may change among them."""
        sums: list[Array] = [np.zeros(1)] * len(self._sums)
        done = 0

        def report(rows: int) -> None:
            if progress:
                progress(done + rows)

        for count in self._runs(samples):
            start = self._source.position
            arrays, order = self._inputs(self._source.advance(count), start)
            for index, learner in enumerate(self._learners):
                write_settings(self._executable, index, learner.settings(min(count, self._size)))
                learner.advance(count, False)
            # The position decides the dropout, so a resumed run draws the same.
            seed = (self._source.seed * 1_000_003 + start) % 2**31
            self._executable.write({SEED: seed})
            for counter in self._counters:
                counter.value = 0
            self._executable.runner(arrays, self._size).run(arrays, order, report)
            sums = [a + counter.current() for a, counter in zip(sums, self._counters, strict=False)]
            done += count
        return sums

    def _runs(self, samples: int) -> Iterator[int]:
        """Their sizes. A short last minibatch has a run of its own, since its rate and momentum differ."""
        width = sum(prod(shape) for _, shape in self._streams.values())
        fitting = _STEPS_AT_ONCE if self._in_place else 1 + _VALUES_AT_ONCE // (width * self._size)
        most, short = min(fitting, _STEPS_AT_ONCE) * self._size, samples % self._size
        for start in range(0, samples - short, most):
            yield min(most, samples - short - start)
        if short:
            yield short

    def _inputs(self, rows: Array, start: int) -> tuple[dict[str, Array], Array | None]:
        arrays = {}
        for name, (stream, shape) in self._streams.items():
            values = stream.values if self._in_place else stream.take(rows, (self._source.seed, start))[0]
            arrays[name] = (values.toarray() if is_sparse(values) else values).reshape(-1, *shape)
        count = self._source.samples_per_sweep if self._in_place else len(rows)
        return arrays | {ROW_NUMBERS: np.arange(count, dtype=np.int32)}, rows if self._in_place else None
