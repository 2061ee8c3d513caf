"""scikit-learn's multi-layer perceptron. It has no AdamW, so Adam without decay stands in."""

import numpy as np
import sklearn
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.layers import Array
from benchmarks.tasks import BETAS, EPSILON, Task

ROWS_PER_CALL = 16_384
"""Enough to hide each call's checks, and few enough to follow a schedule of rates."""


def _real(features: Array) -> Array:
    return features * np.float32(1 / 255) if features.dtype == np.uint8 else features


class Perceptron:
    stride = 1

    def __init__(self, task: Task, features: Array, labels: Array, switches: frozenset[str]) -> None:
        sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
        self.features, self.labels = features, labels
        widths = [width for (width,) in task.net.shapes]
        self.fit_options = {"classes": np.arange(widths[-1])} if task.classifies else {}
        self.model = (MLPClassifier if task.classifies else MLPRegressor)(
            hidden_layer_sizes=widths[1:-1],
            activation="logistic" if task.classifies else "relu",
            solver="sgd" if task.optimiser == "sgd" else "adam",
            batch_size=task.batch_size,
            shuffle=False,  # the batches come shuffled
            alpha=0,
            momentum=0,
            nesterovs_momentum=False,
            beta_1=BETAS[0],
            beta_2=BETAS[1],
            epsilon=EPSILON,
            random_state=0,
        )

    def train(self, batches: Array, rates: Array) -> None:
        calls = -(-batches.size // ROWS_PER_CALL)
        for rows, some_rates in zip(
            np.array_split(batches, calls), np.array_split(rates, calls), strict=True
        ):
            # There is no public way to change the rate once training has begun.
            getattr(self.model, "_optimizer", self.model).learning_rate_init = float(some_rates.mean())
            rows = rows.ravel()
            self.model.partial_fit(_real(self.features[rows]), self.labels[rows], **self.fit_options)

    def parameter_count(self) -> int:
        return sum(array.size for array in (*self.model.coefs_, *self.model.intercepts_))

    def predict(self, features: Array) -> Array:
        return np.asarray(self.model.predict(_real(features)))
