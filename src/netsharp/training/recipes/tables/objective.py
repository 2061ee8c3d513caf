"""The ensemble's loss and answers, their calibration, and the weight decay that follows the labels' noise.

Each member is trained by its own loss, and the model answers with their average. Noisy tables need dozens of
times the decay that exact ones can bear. The share of the loss that training has not removed tells them
apart, and needs no rows to be held out.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.modes import tracking
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.nn.update_rules import UpdateRule
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.objectives import TARGETS, Objective, error_of_numbers, scaled_regression
from netsharp.training.recipes.tables.target_scale import TargetScale
from netsharp.training.recipes.updates import Updates

UNEXPLAINED = "training/unexplained share"
_GUESSING_LOSS, _FORGETTING = "training/guessing loss", "training/forgetting"
_STRENGTH = "training/first decay"

_FOR_PURE_NOISE = {2: (8.33, 250), 4: (8.33, 250), 8: (0.18, 1800)}
"""The decay of the first and the last member, by their number, as multiples of the other layers' decay.

Some members keep to the trend, and others learn the details. Only among many is there room for extremes.
"""
_MOST_A_STEP = 0.3
_LONGEST_MEMORY = 100

_LEAST_PROBABILITY = 1e-30
_SMOOTHING = "training/label smoothing"
_PSEUDO_ROWS = 2
"""As in Laplace's rule, rows that all agree still leave room for this many more that might be anything."""

SHARPNESS = "calibration/sharpness"
"""The power that the probabilities are raised to, before they are made to sum to 1 again."""
_CANDIDATES = np.linspace(-1, 1, 41)
"""The logarithms of the sharpness that calibration tries."""
_USUAL_DISTANCE = 0.2
"""The prior's deviation for that logarithm. It takes evidence to go further, which a few rows can't give."""
_MOST_VALUES = 1 << 17


def prior_of(problem: Problem) -> Array:
    """Returns the outputs of a member that knows nothing. Two classes have one output, for the second."""
    classes, rows = len(problem.targets.classes), problem.training_rows
    if not classes:
        return np.zeros(problem.targets.count)
    weights = None if problem.row_weights is None else problem.row_weights[rows]
    logits = np.log(np.bincount(problem.targets.values[rows], weights, classes) + 1)
    return np.asarray(np.diff(logits) if classes == 2 else logits - logits.mean())


def pooled(outputs: Node, problem: Problem) -> Node:
    """The members' mean: of their numbers, or the logarithm of that of their probabilities."""
    if not problem.targets.classes:
        return g.reduce_mean(outputs, 1)
    each = g.sigmoid(g.concat([-outputs, outputs], 2)) if outputs.shape[2] == 1 else g.softmax(outputs)
    return g.log(g.maximum(_LEAST_PROBABILITY, g.reduce_mean(each, 1)))


def ensemble_objective(outputs: Node, prior: Array, problem: Problem, scale: TargetScale | None) -> Objective:
    """Makes the objective of `outputs`, which is [batch, members, outputs]."""
    count = outputs.shape[2]

    def for_each_member(wanted: Node) -> Node:
        return g.broadcast(g.reshape(wanted, (BATCH, 1, count)), outputs.shape)

    if scale:
        errors = error_of_numbers(
            outputs, for_each_member(scale.learned(g.batch_input(TARGETS, (count,)))), problem
        )
        answer, losses = scale.answers(pooled(outputs, problem)), g.reduce_mean(errors, 1)
        return scaled_regression(answer, losses, problem.targets.values, problem.training_rows, scale.arrays)

    truth = g.batch_input(TARGETS, (), "int32")
    certain = g.cast(truth, "float32") if count == 1 else g.one_hot(truth, count)
    wanted = for_each_member(certain + (1 / max(2, count) - certain) * g.state(_SMOOTHING))
    losses = (g.sigmoid_cross_entropy if count == 1 else g.softmax_cross_entropy)(outputs, wanted)
    probabilities = g.softmax(pooled(outputs, problem) * g.state(SHARPNESS))
    smoothing = _PSEUDO_ROWS / (len(problem.training_rows) + _PSEUDO_ROWS)
    return Objective(
        g.reduce_mean(losses, 1),
        problem.targets.values,
        {PREDICTION: g.argmax(probabilities), PROBABILITIES: probabilities},
        _guessing_loss(prior, problem),
        {SHARPNESS: np.ones((), np.float32), _SMOOTHING: np.array(smoothing, np.float32)},
    )


def _guessing_loss(prior: Array, problem: Problem) -> float:
    logits = np.append(0, prior) if len(prior) == 1 else prior
    losses = np.logaddexp.reduce(logits) - logits
    return float(losses[problem.targets.values[problem.training_rows]].mean())


def calibrate(problem: Problem, predictor: Predictor) -> None:
    predictor.write({SHARPNESS: best_sharpness(problem, predictor)})


def correct_mean(scale: TargetScale, predictor: Predictor) -> None:
    rows = scale.table.sampled_rows
    predictor.write(scale.smearing(predictor.run(scale.table.problem.dataset.inputs, rows)[PREDICTION], rows))


def best_sharpness(problem: Problem, predictor: Predictor) -> Array:
    """Temperature scaling, which makes the probabilities as confident as the validation rows bear out."""
    rows = problem.validation_rows
    rows = rows[:: 1 + len(rows) * len(problem.targets.classes) // _MOST_VALUES]
    probabilities = predictor.run(problem.dataset.inputs, rows)[PROBABILITIES].astype(np.float64)
    logits = np.log(np.maximum(probabilities, 1e-30))
    of_truth = logits[np.arange(len(rows)), problem.targets.values[rows]]
    weights = problem.weights_of(rows)

    def penalised_loss(candidate: float) -> float:
        sharpness = np.exp(candidate)
        losses = np.log(np.exp(logits * sharpness).sum(1)) - of_truth * sharpness
        return float(losses @ weights + (candidate / _USUAL_DISTANCE) ** 2 / 2)

    return np.array(np.exp(min(_CANDIDATES, key=penalised_loss)), np.float32)


def with_noise_estimate(objective: Objective, steps_an_epoch: int) -> Objective:
    """Makes the objective also keep a running mean of its loss, as a share of the loss of guessing."""
    old = g.state(UNEXPLAINED)
    share = g.reduce_mean(objective.row_losses) / g.state(_GUESSING_LOSS)
    new = old + (g.minimum(1, share) - old) * g.state(_FORGETTING)
    numbers = {
        UNEXPLAINED: 1,
        _GUESSING_LOSS: objective.guessing_loss,
        _FORGETTING: 1 / min(steps_an_epoch, _LONGEST_MEMORY),
    }
    arrays = {**objective.arrays, **{name: np.array(x, np.float32) for name, x in numbers.items()}}
    return replace(objective, row_losses=tracking(objective.row_losses, {old: new}), arrays=arrays)


def with_noise_decay(updates: Updates, name: str, weight_decay: float) -> Updates:
    """Adds the decay that follows that estimate to the updates of the named weights."""
    return replace(
        updates,
        optimisers={**updates.optimisers, name: _NoiseDecay(updates.optimisers[name])},
        settings={**updates.settings, _STRENGTH: weight_decay / updates.rate_factors[name]},
    )


@dataclass(frozen=True)
class _NoiseDecay:
    """Decays weights of [members, inputs, nodes] after another optimiser has updated them."""

    optimiser: UpdateRule

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        members = weight.shape[0]
        place = g.reshape(g.cast(g.iota(members), "float32"), (members, 1, 1)) * (1 / (members - 1))
        first, last = _FOR_PURE_NOISE[members]
        strengths = g.state(_STRENGTH) * first * g.exp(place * math.log(last / first))
        kept = 1 - g.minimum(_MOST_A_STEP, rate * strengths * g.state(UNEXPLAINED))
        updates = self.optimiser.update(weight, gradient, rate, step)
        return updates | {weight: updates[weight] * kept}
