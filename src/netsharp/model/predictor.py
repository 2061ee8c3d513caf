"""An inference graph with its arrays, compiled when it first runs."""

from collections.abc import Mapping
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.data.dataset import Features, is_sparse
from netsharp.graph import BATCH, Array, Node, Program
from netsharp.graph.windows import window_views
from netsharp.model.running import FEATURES as FEATURES
from netsharp.model.running import runner_for

PREDICTION = "prediction"
"""An output, [batch]: the int32 number of a class, or a float32 in the label's own units.

Several targets are [batch, targets].
"""
PROBABILITIES = "probabilities"
"""A classifier's other output: float32 [batch, classes]."""

_LARGEST_BATCH = 256
_VALUES_PER_BATCH = 1 << 22
"""Very wide layers get smaller batches, to bound the scratch memory."""


def features_input(count: int) -> Node:
    return g.batch_input(FEATURES, (count,))


class Predictor:
    """Safe to run from several threads. Pickles leave the machine code out."""

    def __init__(
        self, outputs: Mapping[str, Node], arrays: Mapping[str, Array], threads: int | None = None
    ) -> None:
        self.program = Program(outputs)
        self.arrays = {name: arrays[name] for name in self.program.state}
        self.threads = threads
        self._runners: dict[tuple[str, bool, int | None], Runner] = {}

    def run(self, features: Features, rows: Array | None = None) -> dict[str, Array]:
        """Every output, for the listed rows or for all."""
        key = (features.dtype.char, is_sparse(features), self.threads)
        # No lock, which a fork could inherit closed: threads that race here each make a runner.
        if key not in self._runners:
            self._runners[key] = self._compile(features)
        return self._runners[key].run({FEATURES: features}, rows)

    def write(self, arrays: Mapping[str, Array]) -> None:
        """Change weights and keep the code."""
        self.arrays = {name: arrays.get(name, old) for name, old in self.arrays.items()}
        for runner in self._runners.values():
            runner.write(arrays)

    def _compile(self, features: Features) -> Runner:
        held = set(g.walk(self.program.roots)) - window_views(self.program.roots)
        widest = max(-prod(node.shape) for node in held if BATCH in node.shape)
        batch_size = max(1, min(_LARGEST_BATCH, _VALUES_PER_BATCH // max(widest, 1)))
        return runner_for(self.program, self.arrays, batch_size, self.threads, {FEATURES: features})

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat list, because pickle would recurse once for each node of a deep graph.
        outputs = self.program.outputs
        return _unpickle, (list(outputs), g.graph_to_json(list(outputs.values())), self.arrays, self.threads)


def _unpickle(names: list[str], graph: Any, arrays: dict[str, Array], threads: int | None) -> Predictor:
    return Predictor(dict(zip(names, g.graph_from_json(graph), strict=True)), arrays, threads)
