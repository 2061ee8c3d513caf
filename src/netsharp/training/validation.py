"""The scores of a model in training, on rows of its own data set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from netsharp.data.dataset import Features
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.decision import decided
from netsharp.model.evaluation import evaluate_outputs
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.options import LOSSES
from netsharp.ranks import ALONE, Ranks
from netsharp.training.problem.targets import Targets
from netsharp.training.thresholds import with_best_decision


@dataclass(frozen=True, eq=False)
class Scorer:
    predictor: Predictor
    inputs: Features
    """A data set's `inputs`, or its matrix of features."""
    targets: Targets
    weights: Array | None
    schema: Schema

    def loss_and_score(self, rows: Array, ranks: Ranks = ALONE) -> tuple[float, float]:
        """The validation loss and score of an `Epoch`. Each rank passes its own rows, and gets those of all.

        Without a metric, the loss is squared error (Brier's score). It is less noisy than accuracy, and
        follows it better than log loss, which a few confident mistakes push up while the model improves.
        """
        errors, weight, marks, count = ranks.added_up(self._totals(rows) if len(rows) else np.zeros(4))
        return float(errors / weight), float(
            marks / count if self.targets.classes else np.sqrt(marks / count)
        )

    def _totals(self, rows: Array) -> Array:
        outputs, truth = self.predictor.run(self.inputs, rows), self.targets.values[rows]
        by_metric = self._loss_by_metric(outputs, truth)
        if self.targets.classes:
            misses = outputs[PROBABILITIES]
            misses[np.arange(len(rows)), truth] -= 1
            errors, marks = np.einsum("ij,ij->i", misses, misses), outputs[PREDICTION] == truth
        else:
            errors = marks = np.square(outputs[PREDICTION] - truth).reshape(len(rows), -1).mean(1)
        errors = errors if by_metric is None else by_metric
        weights = np.ones(len(rows), np.float32) if self.weights is None else self.weights[rows]
        return np.array([x.sum(dtype=np.float64) for x in (errors * weights, weights, marks)] + [len(rows)])

    def _loss_by_metric(self, outputs: Mapping[str, Array], truth: Array) -> float | None:
        """None if the usual loss will do, or if these rows don't give the metric."""
        schema, metric = self.schema, self.schema.metric
        if metric is None or metric == "rmse" or not all(np.isfinite(y).all() for y in outputs.values()):
            return None
        outputs = decided(outputs, with_best_decision(schema, outputs, truth))
        found = evaluate_outputs(outputs, truth, schema).estimate(metric)
        return None if found is None else found.value if metric in LOSSES else 1 - found.value

    def on(self, rows: Array, inputs: Features) -> "Scorer":
        """A scorer for only these rows, whose inputs are given."""
        targets = replace(self.targets, values=self.targets.values[rows])
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, inputs=inputs, targets=targets, weights=weights)
