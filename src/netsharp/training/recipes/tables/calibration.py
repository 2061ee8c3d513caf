"""Making the probabilities as confident as the validation rows bear out."""

import numpy as np

from netsharp.model.predictor import PROBABILITIES, Predictor
from netsharp.training.problem.problem import Problem

SHARPNESS = "calibration/sharpness"
"""The power that the probabilities are raised to, before they are made to sum to 1 again."""
_CANDIDATES = np.linspace(-1, 1, 41)
"""Logarithms of the sharpness."""
_USUAL_DISTANCE = 0.2
"""Of that logarithm from 0. It takes evidence to go further, which a few rows can't give."""
_MOST_VALUES = 1 << 17


def calibrate(problem: Problem, predictor: Predictor) -> None:
    rows = problem.validation_rows
    rows = rows[:: 1 + len(rows) * len(problem.targets.classes) // _MOST_VALUES]
    probabilities = predictor.run(problem.dataset.features, rows)[PROBABILITIES].astype(np.float64)
    logits = np.log(np.maximum(probabilities, 1e-30))
    of_truth = logits[np.arange(len(rows)), problem.targets.values[rows]]
    weights = np.ones(len(rows)) if problem.row_weights is None else problem.row_weights[rows]

    def surprise(candidate: float) -> float:
        sharpness = np.exp(candidate)
        losses = np.log(np.exp(logits * sharpness).sum(1)) - of_truth * sharpness
        return float(losses @ weights + (candidate / _USUAL_DISTANCE) ** 2 / 2)

    predictor.write({SHARPNESS: np.array(np.exp(min(_CANDIDATES, key=surprise)), np.float32)})
