"""Testing a batch's indices as machine code, since NumPy may take longer over that than the step does."""

from collections.abc import Mapping

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.graph import Array, Node, Program
from netsharp.nn.tracing import Range, Tracer
from netsharp.options import CPU

_OUTSIDE = "outside"


class RangeTest:
    """Tells whether `Tracer.check` would pass a batch of up to `capacity` rows."""

    def __init__(self, tracer: Tracer, capacity: int) -> None:
        counts = [
            _count_outside(entry, entry.formula[0])
            for entry in tracer.ranges
            if entry.formula and tracer.tensors.keys() >= set(entry.formula[1])
        ]
        program = Program({_OUTSIDE: sum(counts, g.constant(0.0))})
        self._tensors = {name: tracer.tensors[name] for name in program.state}
        self._written = {name: x.numpy() for name, x in self._tensors.items()}
        self._runner = runner_on(CPU, program, self._written, capacity, 1, {})

    def passes(self, inputs: Mapping[str, Array]) -> bool:
        for name, tensor in self._tensors.items():
            if (array := tensor.numpy()) is not self._written[name]:
                self._written[name] = array
                self._runner.write({name: array})
        return not self._runner.run(inputs)[_OUTSIDE]


def _count_outside(entry: Range, positions: Node) -> Node:
    is_outside = (positions < 0) | (positions >= entry.size)
    if entry.ignored is not None:
        is_outside &= ~g.equal(positions, entry.ignored)
    return g.reduce_sum(g.select(is_outside, 1.0, 0.0))
