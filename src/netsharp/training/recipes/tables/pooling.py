"""Each member is trained by its own loss, and the model answers with their average."""

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.objectives import TARGETS, Objective, standardised_regression
from netsharp.training.recipes.tables.calibration import SHARPNESS

_LEAST_PROBABILITY = 1e-30
_DOUBT = "training/label smoothing"
_DOUBTFUL_ROWS = 2
"""As in Laplace's rule: rows that all agree still leave room for this many more that might be anything."""


def prior_of(problem: Problem) -> Array:
    """The outputs of a member that knows nothing. Of two classes, its one output is for the second."""
    classes, rows = len(problem.targets.classes), problem.training_rows
    if not classes:
        return np.zeros(problem.targets.count)
    weights = None if problem.row_weights is None else problem.row_weights[rows]
    logits = np.log(np.bincount(problem.targets.values[rows], weights, classes) + 1)
    return np.asarray(np.diff(logits) if classes == 2 else logits - logits.mean())


def pooled_objective(outputs: Node, prior: Array, problem: Problem) -> Objective:
    """`outputs` is [batch, members, outputs]."""
    count = outputs.shape[2]

    def for_each_member(wanted: Node) -> Node:
        return g.broadcast(g.reshape(wanted, (BATCH, 1, count)), outputs.shape)

    if not problem.targets.classes:
        errors = g.squared_error(outputs, for_each_member(g.batch_input(TARGETS, (count,))))
        answer = g.reshape(g.reduce_mean(outputs, 1), (BATCH, *problem.targets.values.shape[1:]))
        return standardised_regression(
            answer, g.reduce_mean(errors, 1), problem.targets.values, problem.training_rows
        )

    truth = g.batch_input(TARGETS, (), "int32")
    certain = g.cast(truth, "float32") if count == 1 else g.one_hot(truth, count)
    wanted = for_each_member(certain + (1 / max(2, count) - certain) * g.state(_DOUBT))
    if count == 1:
        losses = g.sigmoid_cross_entropy(outputs, wanted)
        each = g.sigmoid(g.concat([-outputs, outputs], 2))
    else:
        losses = g.softmax_cross_entropy(outputs, wanted)
        each = g.softmax(outputs)
    pooled = g.maximum(_LEAST_PROBABILITY, g.reduce_mean(each, 1))
    probabilities = g.softmax(g.log(pooled) * g.state(SHARPNESS))
    doubt = _DOUBTFUL_ROWS / (len(problem.training_rows) + _DOUBTFUL_ROWS)
    return Objective(
        g.reduce_mean(losses, 1),
        problem.targets.values,
        {PREDICTION: g.argmax(probabilities), PROBABILITIES: probabilities},
        _guessing_loss(prior, problem),
        {SHARPNESS: np.ones((), np.float32), _DOUBT: np.array(doubt, np.float32)},
    )


def _guessing_loss(prior: Array, problem: Problem) -> float:
    logits = np.append(0, prior) if len(prior) == 1 else prior
    surprises = np.logaddexp.reduce(logits) - logits
    return float(surprises[problem.targets.values[problem.training_rows]].mean())
