"""Saying in plain words what the training and validation scores show."""

import math
from dataclasses import dataclass
from typing import Literal

from netsharp.model import ClassificationEvaluation, Evaluation

_LEAST_GAIN = 0.02
"""The share of the baseline's error that a model must remove to have learned something."""
_ACCURACY_GAP = 0.05
_R2_GAP = 0.1
"""Nearly every good network does a little better on its own rows. Smaller gaps need no action."""


@dataclass(frozen=True)
class Verdict:
    kind: Literal["good", "overfitting", "not learning", "not validated"]
    message: str

    def __str__(self) -> str:
        return self.message


def judge(training: Evaluation, validation: Evaluation | None) -> Verdict:
    if validation is not None and _overfits(training, validation):
        return Verdict(
            "overfitting",
            "Overfitting: the model does clearly better on its training rows than on new ones. "
            "Expect the validation score; more rows or a simpler model would narrow the gap.",
        )
    if not _beats_baseline(training):
        answer = "the commonest class" if isinstance(training, ClassificationEvaluation) else "the mean"
        return Verdict(
            "not learning",
            f"The model does hardly better than always answering {answer}, even on its training rows. "
            "Check the labels, or try other settings, such as the learning rate or the learner.",
        )
    if validation is None:
        return Verdict("not validated", "No rows were held out, so overfitting would not show in this score.")
    if not _beats_baseline(validation):
        return Verdict(
            "not learning",
            "On new rows the model does no better than giving one answer to all of them. "
            "The features may say little about the label, or there may be too few rows.",
        )
    return Verdict("good", "The scores are close: no sign of harmful overfitting.")


def _beats_baseline(scores: Evaluation) -> bool:
    if isinstance(scores, ClassificationEvaluation):
        return 1 - scores.accuracy <= (1 - _LEAST_GAIN) * (1 - scores.baseline)
    return scores.r2 >= _LEAST_GAIN


def _overfits(training: Evaluation, validation: Evaluation) -> bool:
    """The gap must matter, and be more than twice what luck in choosing the validation rows would give."""
    if isinstance(validation, ClassificationEvaluation):
        accuracy = validation.accuracy
        luck = math.sqrt(accuracy * (1 - accuracy) / validation.rows)
        return training.score - accuracy > max(_ACCURACY_GAP, 2 * luck)
    luck = validation.rmse**2 * math.sqrt(2 / validation.rows)
    return validation.rmse**2 - training.score**2 > max(_R2_GAP * training.baseline**2, 2 * luck)
