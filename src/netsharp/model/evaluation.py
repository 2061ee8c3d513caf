"""The scores of a model's predictions, for classification and for regression."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from netsharp.graph import Array
from netsharp.model.labels import UNKNOWN
from netsharp.model.predictor import PREDICTION, PROBABILITIES, numbers_among
from netsharp.options import Label
from netsharp.wording import show_some

_SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class ClassificationEvaluation:
    rows: int
    accuracy: float
    log_loss: float | None
    """The mean cross-entropy, or None for a model without probabilities."""
    auc: float | None
    """The area under the ROC curve. It is None unless there are two classes and both occur."""
    baseline: float
    """The accuracy of always answering the commonest label of these rows."""
    classes: tuple[Label, ...]
    confusion: Array = field(repr=False)
    """The counts of rows, as [true class, predicted class]."""
    unknown_labels: Mapping[Label, int]
    """Labels that the model has no class for, with their rows. They count as mistakes in `accuracy`,
    and are left out of the other measures."""

    @property
    def score(self) -> float:
        return self.accuracy

    @property
    def recall(self) -> tuple[float | None, ...]:
        """For each class, the share of its rows that were recognised; None if it has no rows."""
        counts = zip(self.confusion.diagonal().tolist(), self.confusion.sum(1).tolist(), strict=True)
        return tuple(right / rows if rows else None for right, rows in counts)

    @property
    def notes(self) -> tuple[str, ...]:
        """Facts that the user needs in order to read the scores rightly."""
        if not self.unknown_labels:
            return ()
        return (
            f"{sum(self.unknown_labels.values()):,} of {self.rows:,} rows have a label that the model never "
            f"saw ({show_some(list(self.unknown_labels))}); they count as mistakes",
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "accuracy": self.accuracy,
            "log_loss": self.log_loss,
            **({"auc": self.auc} if len(self.classes) == 2 else {}),
            "baseline": self.baseline,
            "classes": list(self.classes),
            "recall": list(self.recall),
            "confusion": self.confusion.tolist(),
            "unknown_labels": {str(label): rows for label, rows in self.unknown_labels.items()},
        }


@dataclass(frozen=True)
class RegressionEvaluation:
    rows: int
    rmse: float
    mae: float
    r2: float
    """R squared. If all labels are equal, it is 1 for perfect predictions and else 0, as in scikit-learn."""
    baseline: float
    """The RMSE of always answering the mean of these rows."""

    @property
    def score(self) -> float:
        return self.rmse

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


Evaluation: TypeAlias = ClassificationEvaluation | RegressionEvaluation


def evaluate_classes(
    outputs: Mapping[str, Array],
    truth: Array,
    classes: tuple[Label, ...],
    unknown_labels: Mapping[Label, int],
) -> ClassificationEvaluation:
    """Score a model's outputs. `truth` has class numbers, of which at least one is not UNKNOWN."""
    predicted, by_class = outputs[PREDICTION], outputs[numbers_among(outputs)]
    known = np.flatnonzero(truth != UNKNOWN)
    rows, count, truth = len(truth), len(classes), truth[known].astype(np.int64)
    confusion = np.bincount(truth * count + predicted[known], minlength=count**2).reshape(count, count)
    given_to_truth = np.maximum(by_class[known, truth].astype(np.float64), _SMALLEST_PROBABILITY)
    return ClassificationEvaluation(
        rows=rows,
        accuracy=int(confusion.trace()) / rows,
        log_loss=abs(float(np.log(given_to_truth).mean())) if PROBABILITIES in outputs else None,
        auc=_area_under_curve(by_class[known], truth == 1) if count == 2 else None,
        baseline=max([int(confusion.sum(1).max()), *unknown_labels.values()]) / rows,
        classes=classes,
        confusion=confusion,
        unknown_labels=unknown_labels,
    )


def _area_under_curve(probabilities: Array, positive: Array) -> float | None:
    """The chance that a positive row outranks a negative one, with ties counting half."""
    if positive.all() or not positive.any():
        return None
    negatives, positives = np.sort(probabilities[~positive, 1]), probabilities[positive, 1]
    outranked = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(outranked.mean()) / (2 * len(negatives))


def evaluate_numbers(predicted: Array, truth: Array) -> RegressionEvaluation:
    """Score numbers. Several targets pool their errors and average R squared, as in scikit-learn."""
    errors = predicted.astype(np.float64) - truth
    mean_square = np.square(errors).mean(0)
    variance = (truth - truth[0]).var(0)  # shifted, so that equal labels give exactly 0
    r2 = np.where(variance > 0, 1 - mean_square / np.where(variance > 0, variance, 1), mean_square == 0)
    return RegressionEvaluation(
        rows=len(truth),
        rmse=math.sqrt(mean_square.mean()),
        mae=float(np.abs(errors).mean()),
        r2=float(r2.mean()),
        baseline=math.sqrt(variance.mean()),
    )
