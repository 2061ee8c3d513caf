"""Scoring the model in training on rows of its own data set."""

from dataclasses import dataclass

import numpy as np

from netsharp.data.dataset import Features
from netsharp.graph import Array
from netsharp.model import Evaluation
from netsharp.model.evaluation import evaluate_classes, evaluate_numbers
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.training.targets import Targets


@dataclass(frozen=True, eq=False)
class Scorer:
    predictor: Predictor
    features: Features
    targets: Targets
    weights: Array | None

    def loss_and_score(self, rows: Array) -> tuple[float, float]:
        """See `Epoch`. Squared error (Brier's score) follows accuracy better than log loss does, which a few
        confident mistakes push up while the model is still improving; and it is less noisy than accuracy."""
        outputs, truth = self.predictor.run(self.features, rows), self.targets.values[rows]
        if self.targets.classes:
            misses = outputs[PROBABILITIES]
            misses[np.arange(len(rows)), truth] -= 1
            errors, score = np.einsum("ij,ij->i", misses, misses), (outputs[PREDICTION] == truth).mean()
        else:
            errors = np.square(outputs[PREDICTION] - truth).reshape(len(rows), -1).mean(1)
            score = np.sqrt(errors.mean())
        return float(np.average(errors, weights=None if self.weights is None else self.weights[rows])), float(
            score
        )

    def evaluate(self, rows: Array) -> Evaluation:
        outputs, truth = self.predictor.run(self.features, rows), self.targets.values[rows]
        if self.targets.classes:
            return evaluate_classes(outputs, truth, self.targets.classes, {})
        return evaluate_numbers(outputs[PREDICTION], truth)
