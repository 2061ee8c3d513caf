"""An alarm for photos that are unlike those of training, for which any answer is a guess.

It measures how far the network's last features lie from the nearest class, in units of the classes' own
spread (Lee and others, 2018). Held-out photos set the limit, so the rate of false alarms is known.
"""

from dataclasses import replace

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.leaves import State
from netsharp.model import Model
from netsharp.model.predictor import UNFAMILIAR, Predictor
from netsharp.training.problem.problem import Problem, stream
from netsharp.training.recipes.photos.head import HEAD_WEIGHTS

_ONE_IN, _FEWEST_HELD_OUT = 50, 19
_MOST_PHOTOS, _MOST_AXES = 500, 64
_AXES, _SLOPES, _OFFSETS = (f"familiarity/{name}" for name in ("axes", "slopes", "offsets"))


def with_alarm(model: Model, problem: Problem) -> Model:
    """Only a built-in network gets one, and only if enough photos were held out."""
    old, held_out = model.predictor, problem.validation_rows
    if HEAD_WEIGHTS not in old.arrays or len(held_out) < _FEWEST_HELD_OUT:
        return model
    features = _head_input(old)
    directions = features / g.sqrt(g.reduce_sum(features * features, 1, keepdims=True) + 1e-12)
    rng, reader = stream(problem.settings, "summaries"), Predictor({"x": directions}, old.arrays, old.threads)
    learned, held_out = (rng.permutation(x)[:_MOST_PHOTOS] for x in (problem.training_rows, held_out))
    known, tried = (
        reader.run(problem.dataset.inputs, x)["x"].astype(np.float64) for x in (learned, held_out)
    )
    classes = problem.targets.values[learned] if model.schema.classes else np.zeros(len(learned))
    axes, slopes, offsets = _distance(known, np.unique(classes, return_inverse=True)[1])

    distances = np.sort((tried @ slopes + offsets).min(1) - np.square(tried @ axes).sum(1))
    allowed = max(1, (len(distances) + 1) // _ONE_IN)
    arrays = {_AXES: axes, _SLOPES: slopes, _OFFSETS: offsets[None] - distances[-allowed]}
    arrays = {name: x.astype(np.float32) for name, x in arrays.items()}
    state = {name: g.state(name, x.shape) for name, x in arrays.items()}
    along = directions @ state[_AXES]
    is_far = g.reduce_min(directions @ state[_SLOPES] + state[_OFFSETS], 1) > g.reduce_sum(along * along, 1)
    predictor = Predictor(
        {**old.program.outputs, UNFAMILIAR: is_far}, old.arrays | arrays, old.threads, old.device
    )
    schema = replace(model.schema, false_alarms=allowed / (len(distances) + 1))
    return replace(model, schema=schema, predictor=predictor)


def _head_input(predictor: Predictor) -> Node:
    """The features of one of the views that a prediction is the mean of."""
    for node in g.walk(predictor.program.roots):
        if len(node.operands) == 2 and node.operands[0].shape[:1] == (BATCH,) != node.operands[1].shape[:1]:
            leaves = (x.op for x in g.walk(node.operands[1:]))
            if any(isinstance(x, State) and x.name == HEAD_WEIGHTS for x in leaves):
                return node.operands[0]
    raise AssertionError("the head's weights are not used")


def _distance(rows: Array, classes: Array) -> tuple[Array, Array, Array]:
    """A unit row's square distance is the least of `row @ slopes + offsets`, less the square of `row @ axes`.

    The axes are those along which the classes spread most, and along which distance therefore counts less.
    """
    means = np.array([rows[classes == at].mean(0) for at in range(classes.max() + 1)])
    _, spreads, axes = np.linalg.svd(rows - means[classes], full_matrices=False)
    count, variances = min(_MOST_AXES, len(spreads) // 2), np.square(spreads) + 1e-12
    axes = axes[:count].T * np.sqrt(1 - variances[count] / variances[:count])
    along = means @ axes
    return axes, 2 * (axes @ along.T - means.T), 1 + np.square(means).sum(1) - np.square(along).sum(1)
