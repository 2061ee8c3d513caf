"""The bounds of a prediction interval, which a model of numbers keeps as a second, small graph.

That graph takes the prediction and perhaps the features, and is joined to the model only when bounds are
asked for. `learners/conformal.py` makes it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError, Option
from netsharp.graph import Array, Node, Program
from netsharp.graph.leaves import Input
from netsharp.graph.node import require, rewrite
from netsharp.model.predictor import BOUNDS, PREDICTION, Predictor, is_row_wise
from netsharp.model.schema import Schema

PREFIX = "bounds of "
"""The start of these graphs' names in a model file."""
OFFSETS, PLACE = "interval/offsets", "interval/place"
"""The arrays of [levels, 2, targets], which has the bounds of each level, and of the place to read in it."""
STEPS_OF_LEVEL = 200


@dataclass(frozen=True, eq=False)
class Bounds:
    roots: Mapping[str, Node]
    """By the names in BOUNDS. They and the prediction that they take are less any `label_origin`."""
    arrays: Mapping[str, Array]

    @property
    def highest_level(self) -> float:
        return len(self.arrays[OFFSETS]) / STEPS_OF_LEVEL

    def arrays_at(self, level: float) -> dict[str, Array]:
        if level > self.highest_level:
            is_short = len(self.arrays[OFFSETS]) < STEPS_OF_LEVEL - 1
            reason = ", since few rows were held out in training" * is_short
            raise NetsharpError(Option("interval"), f" may be up to {self.highest_level:g}{reason}")
        place = max(0, math.ceil(level * STEPS_OF_LEVEL - 1e-6) - 1)
        return {**self.arrays, PLACE: np.array(place, np.int32)}

    def joined_to(self, predictor: Predictor) -> dict[str, Node]:
        """A model's outputs and their bounds."""
        outputs = predictor.program.outputs
        given = {**predictor.program.inputs, PREDICTION: predictor.less_origin.outputs[PREDICTION]}
        bounds = rewrite(
            [self.roots[name] for name in BOUNDS],
            lambda x: given.get(x.op.name, x) if isinstance(x.op, Input) else x,
        )
        if predictor.label_origin is not None:
            bounds = [outputs[PREDICTION] + (x - given[PREDICTION]) for x in bounds]
        return {**outputs, **dict(zip(BOUNDS, bounds, strict=True))}

    def around(
        self, predicted: Array, fed: Mapping[str, Any], level: float, origin: Array | None
    ) -> list[Array]:
        """The bounds of predictions that are already made."""
        shift = np.zeros((), np.float32) if origin is None else origin
        inputs = {PREDICTION: (predicted - shift).astype(np.float32), **fed}
        found = Predictor(self.roots, self.arrays_at(level)).run_once(inputs, np.arange(len(predicted)))
        return [found[name] + shift for name in BOUNDS]

    def check(self, schema: Schema) -> None:
        """Require that what a file holds suits its schema."""
        answer, program = schema.graph_outputs[0].node(), Program(self.roots)
        allowed = {answer.op, *(x.node().op for x in schema.graph_inputs if not schema.takes_tensors)}
        is_sound = (
            schema.task == "regress"
            and self.roots.keys() == set(BOUNDS)
            and all((y.shape, y.dtype) == (answer.shape, "float32") for y in self.roots.values())
            and {x.op for x in program.inputs.values()} <= allowed
            and is_row_wise(program)
            and [self.arrays[x].ndim for x in (OFFSETS, PLACE) if x in program.state] == [3, 0]
        )
        require(is_sound, "its intervals don't suit its task")

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat list, because pickle would recurse once for each node of a deep graph.
        return _unpickle, (g.graph_to_json([self.roots[name] for name in BOUNDS]), self.arrays)


def _unpickle(graph: Any, arrays: Mapping[str, Array]) -> Bounds:
    return Bounds(dict(zip(BOUNDS, g.graph_from_json(graph), strict=True)), arrays)
