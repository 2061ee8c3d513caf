"""The scores of a model in training, on rows of its own data set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from netsharp.data.dataset import Features
from netsharp.graph import Array
from netsharp.model import Evaluation
from netsharp.model.evaluation import evaluate_classes, evaluate_numbers
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.ranks import ALONE, Ranks
from netsharp.training.problem.targets import Targets


@dataclass(frozen=True, eq=False)
class Scorer:
    predictor: Predictor
    inputs: Features
    """A data set's `inputs`, or its matrix of features."""
    targets: Targets
    weights: Array | None

    def loss_and_score(self, rows: Array, ranks: Ranks = ALONE) -> tuple[float, float]:
        """The validation loss and score of an `Epoch`. Each rank passes its own rows, and gets those of all.

        The loss is squared error (Brier's score). It is less noisy than accuracy, and follows it better than
        log loss, which a few confident mistakes push up while the model is still improving.
        """
        errors, weight, marks, count = ranks.added_up(self._totals(rows) if len(rows) else np.zeros(4))
        return float(errors / weight), float(
            marks / count if self.targets.classes else np.sqrt(marks / count)
        )

    def _totals(self, rows: Array) -> Array:
        outputs, truth = self.predictor.run(self.inputs, rows), self.targets.values[rows]
        if self.targets.classes:
            misses = outputs[PROBABILITIES]
            misses[np.arange(len(rows)), truth] -= 1
            errors, marks = np.einsum("ij,ij->i", misses, misses), outputs[PREDICTION] == truth
        else:
            errors = marks = np.square(outputs[PREDICTION] - truth).reshape(len(rows), -1).mean(1)
        weights = np.ones(len(rows), np.float32) if self.weights is None else self.weights[rows]
        return np.array([x.sum(dtype=np.float64) for x in (errors * weights, weights, marks)] + [len(rows)])

    def on(self, rows: Array, inputs: Features) -> "Scorer":
        """A scorer for only these rows, whose inputs are given."""
        targets = replace(self.targets, values=self.targets.values[rows])
        return Scorer(self.predictor, inputs, targets, None if self.weights is None else self.weights[rows])

    def evaluate(self, rows: Array) -> Evaluation:
        return scores_of(self.predictor.run(self.inputs, rows), self.targets, rows)


def scores_of(outputs: Mapping[str, Array], targets: Targets, rows: Array) -> Evaluation:
    if targets.classes:
        return evaluate_classes(outputs, targets.values[rows], targets.classes, {})
    return evaluate_numbers(outputs[PREDICTION], targets.values[rows])
