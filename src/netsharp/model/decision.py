"""From probabilities to a class. It is the likeliest one, unless the schema has a threshold or factors."""

from collections.abc import Mapping

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.graph import BATCH, Array, Node
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.model.schema import Schema

_THRESHOLD, _FACTORS = "decision/threshold", "decision/class factors"
_CLEARLY_RARER = 0.4


def positive_class(truth: Array) -> int:
    """Of two classes, the one to find: the second, as in "no" and "yes", unless the first is the rarer."""
    first, second = (np.count_nonzero(truth == position) for position in (0, 1))
    return 0 if 0 < first < _CLEARLY_RARER * (first + second) else 1


def decision_arrays(schema: Schema) -> dict[str, Array]:
    if schema.threshold:
        return {_THRESHOLD: np.array(schema.threshold, np.float32)}
    return {_FACTORS: np.array(schema.class_factors, np.float32)} if schema.class_factors else {}


def with_decision(outputs: Mapping[str, Node], schema: Schema) -> dict[str, Node]:
    """A model's outputs, with the prediction that the schema asks for. It reads the `decision_arrays`."""
    if not decision_arrays(schema):
        return dict(outputs)
    chances = outputs[PROBABILITIES]
    if schema.class_factors:
        return {**outputs, PREDICTION: g.argmax(chances * g.state(_FACTORS, chances.shape[1:]))}
    assert schema.positive is not None
    chance = g.reshape(g.slice_axis(chances, 1, schema.positive, schema.positive + 1), (BATCH,))
    is_second = chance >= g.state(_THRESHOLD) if schema.positive else chance < g.state(_THRESHOLD)
    return {**outputs, PREDICTION: g.cast(is_second, "int32")}


def decided(outputs: Mapping[str, Array], schema: Schema) -> dict[str, Array]:
    """The same for outputs that are already computed."""
    if not (arrays := decision_arrays(schema)):
        return dict(outputs)
    given = {PROBABILITIES: g.batch_input(PROBABILITIES, (len(schema.classes),))}
    (prediction,) = evaluate([with_decision(given, schema)[PREDICTION]], {**outputs, **arrays})
    return {**outputs, PREDICTION: prediction}
