"""An inference graph with its arrays, compiled when it first runs."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.graph import BATCH, Array, DType, Node, Program
from netsharp.graph.leaves import Input
from netsharp.graph.node import rewrite
from netsharp.graph.windows import window_views

FEATURES = "features"
"""The graph's only input: float32 [batch, features], unscaled."""
PREDICTION = "prediction"
"""An output, [batch]: the int32 number of a class, or a float32 in the label's own units."""
PROBABILITIES = "probabilities"
"""A classifier's other output: float32 [batch, classes]."""

_LARGEST_BATCH = 256
_VALUES_PER_BATCH = 1 << 22
"""Very wide layers get smaller batches, to bound the scratch memory."""


def features_input(count: int, features: Array | None = None) -> Node:
    """The features as float32. Bytes are read as bytes, which is a quarter of the memory traffic."""
    dtype: DType = "uint8" if features is not None and features.dtype.name == "uint8" else "float32"
    return g.cast(g.batch_input(FEATURES, (count,), dtype), "float32")


class Predictor:
    """Safe to run from several threads. Pickles leave the machine code out."""

    def __init__(
        self, outputs: Mapping[str, Node], arrays: Mapping[str, Array], threads: int | None = None
    ) -> None:
        self.program = Program(outputs)
        self.arrays = {name: arrays[name] for name in self.program.state}
        self.threads = threads
        self._runners: dict[tuple[str, int | None], Runner] = {}

    def run(self, features: Array, rows: Array | None = None) -> dict[str, Array]:
        """Every output, for the listed rows or for all."""
        key = (features.dtype.name, self.threads)
        # No lock, which a fork could inherit closed: threads that race here each make a runner.
        if key not in self._runners:
            self._runners[key] = self._compile(features)
        return self._runners[key].run({FEATURES: features}, rows)

    def write(self, arrays: Mapping[str, Array]) -> None:
        """Change weights and keep the code."""
        self.arrays = {name: arrays.get(name, old) for name, old in self.arrays.items()}
        for runner in self._runners.values():
            runner.write(arrays)

    def _compile(self, features: Array) -> Runner:
        from netsharp.backends.native import NativeRunner

        source = features_input(features.shape[1], features)

        def read_from_source(roots: Sequence[Node]) -> list[Node]:
            return rewrite(roots, lambda node: source if isinstance(node.op, Input) else node)

        held = set(g.walk(self.program.roots)) - window_views(self.program.roots)
        widest = max(-prod(node.shape) for node in held if BATCH in node.shape)
        batch_size = max(1, min(_LARGEST_BATCH, _VALUES_PER_BATCH // max(widest, 1)))
        program = self.program.transformed(read_from_source)
        return NativeRunner(program, self.arrays, batch_size, self.threads, sample={FEATURES: features})

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat list, because pickle would recurse once for each node of a deep graph.
        outputs = self.program.outputs
        return _unpickle, (list(outputs), g.graph_to_json(list(outputs.values())), self.arrays, self.threads)


def _unpickle(names: list[str], graph: Any, arrays: dict[str, Array], threads: int | None) -> Predictor:
    return Predictor(dict(zip(names, g.graph_from_json(graph), strict=True)), arrays, threads)
