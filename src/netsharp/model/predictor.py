"""An inference graph with its arrays, compiled when it first runs."""

from collections.abc import Callable, Container, Mapping
from math import inf, prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.backends.runner import Runner
from netsharp.data.dataset import FEATURES, Dataset, Features, dense_rows
from netsharp.data.schema import LARGEST
from netsharp.graph import Array, Node, Program
from netsharp.graph.node import batch_axes
from netsharp.graph.normalisation import NormaliseByBatch
from netsharp.graph.windows import window_views
from netsharp.model.indices import bad_index_count, check_indices, row_sums
from netsharp.model.runners import runner_for
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, is_blurring
from netsharp.options import CPU

PREDICTION = "prediction"
"""The name of an output of [batch]: the int32 number of a class, or a float32 in the label's own units.

Several targets are [batch, targets]. With a `label_origin`, running gives float64.
"""
PROBABILITIES = "probabilities"
"""The name of a classifier's other output, which is float32 [batch, classes]."""
SCORES = "scores"
"""This takes its place where a classifier has no probabilities. Higher is likelier, on no fixed scale."""
BOUNDS = ("lower", "upper")
"""The further outputs of a model that gives a prediction interval."""
UNFAMILIAR = "unfamiliar"
"""A further output of some models of photos, true for one that is unlike those of training."""
TRAINING_ROWS = "training rows"
"""The name of an array that holds rows of the training data, as k-NN and kernel SVMs need."""
DOUBTFUL = "running/doubtful"
"""An output that running adds, true for a row that the model must look into.

Such a row has a gap, a feature out of bounds, an index outside its table, or no finite answer.
"""

_LARGEST_BATCH = 256
_VALUES_PER_BATCH = 1 << 22
"""Very wide layers get smaller batches, to bound the scratch memory."""
_MORE_ON_A_GPU = 8
_VALUES_WORTH_COMPILING = 1 << 25
_LOW, _HIGH = "bounds/low", "bounds/high"
_MOST_CHECKED_BYTES = 256
"""Wider rows of bytes are pixels, which can't be far off."""


def features_input(count: int) -> Node:
    return g.batch_input(FEATURES, (count,))


class Predictor:
    """A graph with its arrays. Several threads may run it. A pickle leaves out the code and the device."""

    def __init__(
        self,
        outputs: Mapping[str, Node],
        arrays: Mapping[str, Array],
        threads: int | None = None,
        device: str = CPU,
    ) -> None:
        self.program = Program(outputs)
        self.arrays = {name: arrays[name] for name in self.program.state}
        self.threads, self.device = threads, device
        self.label_origin = _label_origin(self.arrays)
        """The labels' offset, if adding it in float32 would blur them."""
        self._bounds: dict[str, Array] = {}
        self._runners: dict[tuple[object, ...], Runner] = {}

    @property
    def roots(self) -> Mapping[str, Node]:
        """The outputs that a file stores."""
        return self.program.outputs

    def run(self, inputs: dict[str, Features] | Features, rows: Array | None = None) -> dict[str, Array]:
        """Compute every output, for the listed rows or for all. A bare matrix is a table's features."""
        if type(inputs) is not dict:
            inputs = {FEATURES: inputs}
        features = inputs.get(FEATURES)
        key = (getattr(features, "dtype", None), type(features), self.threads, self.device)
        # A fork could inherit a lock closed, so there is none: threads that race here each make a runner.
        if (runner := self._runners.get(key)) is None:
            runner = self._runners[key] = self._compile(inputs)
        outputs = runner.run(inputs, rows)
        return outputs if self.label_origin is None else self._with_origin(outputs)

    def fed(self, inputs: Any, rows: Array | None) -> dict[str, Features]:
        """What the graph takes for these rows of a table's `inputs`."""
        return {FEATURES: inputs[FEATURES] if rows is None else inputs[FEATURES][rows]}

    def among(self, inputs: Mapping[str, Any]) -> Callable[[Array], dict[str, Array]]:
        """Gives a function that runs rows of features which are mixed from those of a data set's `inputs`."""
        return self.run

    def run_once(self, inputs: dict[str, Features], rows: Array) -> dict[str, Array]:
        """The same for a graph that won't run again. A little work is done sooner than it is compiled."""
        program = self.less_origin
        work = sum(-prod(x.shape) for x in g.walk(program.roots) if batch_axes(x.shape))
        if len(rows) * (work + np.size(self.arrays.get(TRAINING_ROWS, 0))) > _VALUES_WORTH_COMPILING:
            return self.run({name: inputs[name] for name in program.inputs}, rows)
        fed = {name: dense_rows(inputs[name], rows) for name in program.inputs}
        values = evaluate(list(program.outputs.values()), {**self.arrays, **fed}, rows=len(rows))
        return self._with_origin(dict(zip(program.outputs, values, strict=True)))

    def _with_origin(self, outputs: dict[str, Array]) -> dict[str, Array]:
        if self.label_origin is not None:
            outputs |= {x: outputs[x] + self.label_origin for x in (PREDICTION, *BOUNDS) if x in outputs}
        return outputs

    def check_indices(self, dataset: Dataset, rows: Array) -> None:
        """Raise an error for the first of these rows that indexes outside a table."""
        inputs = dataset.inputs
        fed = (
            self.fed(inputs, rows)
            if dataset.texts
            else {name: dense_rows(x, rows) for name, x in inputs.items()}
        )
        check_indices(self.program.roots, {**self.arrays, **fed}, dataset.origin, rows)

    def watch(self, bounds: Array) -> None:
        """Make a row DOUBTFUL if a feature is outside the bounds, [2, features]. The code stays."""
        self._bounds = {_LOW: bounds[0], _HIGH: bounds[1]}
        for runner in self._runners.values():
            runner.write(self._bounds)

    @property
    def less_origin(self) -> Program:
        """The program without the `label_origin`, for a caller that adds it in float64."""
        if self.label_origin is None:
            return self.program
        offset = self.program.state[TARGET_OFFSET]
        zeros = g.broadcast(g.constant(0.0), offset.shape)
        return self.program.transformed(lambda roots: g.substitute(roots, {offset: zeros}))

    def write(self, arrays: Mapping[str, Array]) -> None:
        """Change weights without compiling again."""
        self.arrays = {name: arrays.get(name, old) for name, old in self.arrays.items()}
        for runner in self._runners.values():
            runner.write(arrays)

    def _compile(self, inputs: Mapping[str, Features]) -> Runner:
        program = self.less_origin
        doubts = _doubts(program, inputs.get(FEATURES))
        if doubts:
            program = Program({**program.outputs, DOUBTFUL: ~(sum(doubts[1:], doubts[0]) < inf)})
        arrays = {**self.arrays, **self._bounds}
        if _LOW in program.state and not self._bounds:
            widest = np.full(program.state[_LOW].shape, LARGEST, np.float32)
            arrays |= {_LOW: -widest, _HIGH: widest}
        rows = rows_at_a_time(program, self.device)
        return runner_for(program, arrays, rows, self.threads, inputs, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat list, because pickle would recurse once for each node of a deep graph.
        outputs = self.program.outputs
        return _unpickle, (list(outputs), g.graph_to_json(list(outputs.values())), self.arrays, self.threads)


def numbers_among(outputs: Container[str]) -> str:
    """The name of the output that holds a model's real numbers."""
    return next(name for name in (PROBABILITIES, SCORES, PREDICTION) if name in outputs)


def is_row_wise(program: Program) -> bool:
    """Whether no result depends on which rows share a batch."""
    for node in g.walk(program.roots):
        if isinstance(node.op, NormaliseByBatch):
            return False
        axes = len(batch_axes(node.shape))
        pairs_rows, sums_rows = axes > 1, not axes and any(batch_axes(x.shape) for x in node.operands)
        if pairs_rows or sums_rows:
            return False
    return not program.updates


def rows_at_a_time(program: Program, device: str = CPU) -> int:
    """A batch size for a program whose rows don't depend on each other."""
    held = set(g.walk(program.roots)) - window_views(program.roots)
    widest = max((-prod(node.shape) for node in held if batch_axes(node.shape)), default=1)
    room = 1 if device == CPU else _MORE_ON_A_GPU
    return max(1, min(room * _LARGEST_BATCH, room * _VALUES_PER_BATCH // widest))


def _doubts(program: Program, features: Features | None) -> list[Node]:
    """Numbers for each row, of which one is not finite if the row is DOUBTFUL.

    The graph checks a row while it is in the cache, at a fraction of what NumPy would take.
    """
    doubts = []
    if (count := bad_index_count(program.roots)) is not None:
        doubts.append(g.select(count > 0, inf, 0.0))
    if PREDICTION not in program.outputs:
        return doubts
    if (answer := program.outputs[numbers_among(program.outputs)]).dtype == "float32":
        doubts.append(row_sums(abs(answer)))
    x = program.inputs.get(FEATURES)
    if x is None or (len(x.shape), x.dtype) != (2, "float32") or not isinstance(features, np.ndarray):
        return doubts
    if features.dtype.kind == "f" or x.shape[1] <= _MOST_CHECKED_BYTES:
        is_inside = (x >= g.state(_LOW, x.shape[1:])) & (x <= g.state(_HIGH, x.shape[1:]))
        doubts.append(row_sums(g.select(is_inside, 0.0, inf)))
    return doubts


def _label_origin(arrays: Mapping[str, Array]) -> Array | None:
    if {TARGET_OFFSET, TARGET_SPREAD} <= arrays.keys() and is_blurring(
        arrays[TARGET_OFFSET], arrays[TARGET_SPREAD]
    ):
        return np.asarray(arrays[TARGET_OFFSET], np.float64)
    return None


def _unpickle(names: list[str], graph: Any, arrays: dict[str, Array], threads: int | None) -> Predictor:
    return Predictor(dict(zip(names, g.graph_from_json(graph), strict=True)), arrays, threads)
