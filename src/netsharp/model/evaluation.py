"""The scores of a model's predictions, for classification and for regression, with their intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.model.decision import positive_class
from netsharp.model.estimates import Estimate, are_too_few
from netsharp.model.labels import UNKNOWN
from netsharp.model.predictor import PREDICTION, PROBABILITIES, numbers_among
from netsharp.model.schema import Schema
from netsharp.options import LOSSES, Label, Metric
from netsharp.wording import show_some

RARE_SHARE = 0.2
_SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Scores:
    """Each of `measures` is an attribute, which is worked out when it is first used."""

    measures: ClassVar[tuple[str, ...]]
    truth: Array
    predicted: Array
    groups: Array | None
    """If some rows are no separate evidence, as copies aren't: a number that such rows share."""
    asked_metric: Metric | None

    @property
    def rows(self) -> int:
        return len(self.truth)

    @property
    def metric(self) -> Metric:
        """The measure to go by: the one that training was given, or else one that suits these rows."""
        is_possible = self.asked_metric and self.estimate(self.asked_metric)
        return self.asked_metric if self.asked_metric and is_possible else self._suited_metric

    @property
    def _suited_metric(self) -> Metric:
        raise NotImplementedError

    def estimate(self, measure: str) -> Estimate | None:
        """A measure or a metric by its name, or None if these rows or this model don't give it."""
        name = "_" + measure.replace("-", "_")
        found: Estimate | None = getattr(self, name)() if hasattr(self, name) else None
        return found

    def merit(self, metric: Metric) -> float:
        """The metric with its sign such that higher is better."""
        found = self.estimate(metric)
        return -math.inf if found is None else -found.value if metric in LOSSES else found.value

    def differs_from(self, other: "_Scores", metric: Metric) -> bool:
        """Whether another model's score on the same rows differs by more than luck."""
        mine, theirs = self.estimate(metric), other.estimate(metric)
        if self.has_few_groups:
            return False
        return bool(
            mine and theirs and abs(mine.value - theirs.value) > mine.margin_from(theirs, self.groups)
        )

    @cached_property
    def has_few_groups(self) -> bool:
        return are_too_few(self.groups)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each measure's 95% interval, if there are groups enough. It is for unseen rows."""
        return {} if self.has_few_groups else self._intervals()

    def _intervals(self) -> dict[str, tuple[float, float]]:
        estimates = {name: self.estimate(name) for name in self.measures}
        return {name: found.interval(self.groups) for name, found in estimates.items() if found}

    def value(self, measure: str) -> float | None:
        return found.value if (found := self.estimate(measure)) else None

    def __repr__(self) -> str:
        shown = (f"{name}={x:.6g}" for name, x in self.to_dict(False).items() if isinstance(x, int | float))
        return f"{type(self).__name__}({', '.join(shown)})"

    def to_dict(self, is_held_out: bool = True) -> dict[str, Any]:
        intervals = (
            {"intervals": {name: list(x) for name, x in self.intervals.items()}} if is_held_out else {}
        )
        return {"rows": self.rows, **self._entries(), **intervals}

    def _entries(self) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassificationEvaluation(_Scores):
    """Of two classes, precision, F1 and PR-AUC are the positive one's. Of more, they are means over them."""

    measures = ("accuracy", "balanced_accuracy", "log_loss", "auc", "pr_auc", "precision", "recall", "f1")
    classes: tuple[Label, ...]
    unknown_labels: Mapping[Label, int]
    """Labels that the model has no class for, with their rows. They count as mistakes in `accuracy`,
    and are left out of the other measures."""
    given_to_truth: Array | None
    """Each row's probability of its own class, if the model has probabilities."""
    positive: int | None
    """Of two classes, the position of the one to find."""
    chances: Array | None
    """Each row's probability of that class, or its score."""
    threshold: float | None
    """The probability from which the model answers with that class."""

    @cached_property
    def confusion(self) -> Array:
        """The counts of rows, as [true class, predicted class]."""
        count, known = len(self.classes), self._is_known
        pairs = self.truth[known].astype(np.int64) * count + self.predicted[known]
        return np.bincount(pairs, minlength=count**2).reshape(count, count)

    @cached_property
    def _is_known(self) -> Array:
        return np.asarray(self.truth != UNKNOWN)

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / self.rows

    @property
    def score(self) -> float:
        return self.accuracy

    @property
    def baseline(self) -> float:
        """The accuracy of always answering the commonest label of these rows."""
        return max([int(self.confusion.sum(1).max()), *self.unknown_labels.values()]) / self.rows

    @property
    def has_rare_class(self) -> bool:
        """Whether one class is so common that accuracy says little of how well the others are found."""
        return 1 - RARE_SHARE < self.baseline < 1

    def of_class(self, position: int) -> "ClassificationEvaluation":
        """Of many classes, the scores whose precision, recall and F1 are this one's."""
        return replace(self, positive=position)

    @property
    def _suited_metric(self) -> Metric:
        return "accuracy" if not self.has_rare_class else "balanced-accuracy" if self.auc is None else "auc"

    @cached_property
    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes that occur."""
        return self.value("balanced_accuracy")

    @cached_property
    def log_loss(self) -> float | None:
        """The mean cross-entropy, or None for a model without probabilities."""
        return self.value("log_loss")

    @cached_property
    def auc(self) -> float | None:
        """The area under the ROC curve. It is None unless there are two classes and both occur."""
        return self.value("auc")

    @cached_property
    def pr_auc(self) -> float | None:
        """The area under the precision-recall curve, as average precision. It is None as `auc` is."""
        return self.value("pr_auc")

    @cached_property
    def precision(self) -> float | None:
        """The share of the rows taken for a class that are of it. It is 0 if none is taken for it."""
        return self.value("precision")

    @cached_property
    def f1(self) -> float | None:
        """The harmonic mean of precision and recall."""
        return self.value("f1")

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

    def _entries(self) -> dict[str, Any]:
        of_two = self.positive is not None and {
            "auc": self.auc,
            "pr_auc": self.pr_auc,
            "positive": self.classes[self.positive],
            "threshold": self.threshold,
        }
        return {
            **{x: getattr(self, x) for x in ("accuracy", "balanced_accuracy", "log_loss", "precision", "f1")},
            **(of_two or {}),
            "baseline": self.baseline,
            "classes": list(self.classes),
            "recall": list(self.recall),
            "confusion": self.confusion.tolist(),
            "unknown_labels": {str(label): rows for label, rows in self.unknown_labels.items()},
        }

    def _accuracy(self) -> Estimate:
        return Estimate.of_mean(self.predicted == self.truth, self.rows)

    def _balanced_accuracy(self) -> Estimate | None:
        return self._share_right(1, 0, self.confusion.sum(1) > 0)

    def _recall(self) -> Estimate | None:
        return self._share_right(1, 0, self._counted & self.confusion.any(1))

    def _precision(self) -> Estimate | None:
        return self._share_right(0, 1, self._counted)

    def _f1(self) -> Estimate | None:
        return self._share_right(0.5, 0.5, self._counted)

    @property
    def _counted(self) -> Array:
        occurs = self.confusion.sum(0) + self.confusion.sum(1) > 0
        return np.asarray(occurs if self.positive is None else np.arange(len(occurs)) == self.positive)

    def _share_right(self, if_true: float, if_predicted: float, is_counted: Array) -> Estimate | None:
        """The mean over some classes of their right answers, as a share of their true or predicted rows."""
        if not (count := int(is_counted.sum())):
            return None
        totals = if_true * self.confusion.sum(1) + if_predicted * self.confusion.sum(0)
        weights = is_counted / np.where(totals > 0, totals, np.inf) / count
        parts = self.confusion.diagonal() * weights

        def influences() -> Array:
            truth, predicted, costs = self.truth.clip(0), self.predicted, parts * count * weights
            right = (truth == predicted) * weights[truth]
            return np.asarray(
                self._is_known * (right - if_true * costs[truth] - if_predicted * costs[predicted])
            )

        trials = (
            count / float(weights.sum()) if weights.any() else 0
        )  # the rows, were the classes of one size
        return Estimate(
            min(1, float(parts.sum())), influences, trials * (2 if if_true == if_predicted else 1)
        )

    def _log_loss(self) -> Estimate | None:
        if self.given_to_truth is None:
            return None
        known = self._is_known
        losses = np.abs(np.log(np.maximum(self.given_to_truth.astype(np.float64), _SMALLEST_PROBABILITY)))
        mean = float(losses.mean(where=known))
        return Estimate(mean, lambda: known * (losses - mean) / known.sum())

    @cached_property
    def ranking(self) -> "Ranking | None":
        """None unless there are two classes and both occur."""
        if self.chances is None or not self.confusion.any(1).all():
            return None
        is_positive = self.truth == self.positive
        return Ranking(self.chances, is_positive, self._is_known & ~is_positive)

    def _auc(self) -> Estimate | None:
        return self.ranking.area_under_roc() if self.ranking else None

    def _pr_auc(self) -> Estimate | None:
        return self.ranking.average_precision() if self.ranking else None


class Ranking:
    """The rows of two classes in the order of their chances, for what holds at every threshold."""

    def __init__(self, chances: Array, is_positive: Array, is_negative: Array) -> None:
        self._chances, self._is_positive, self._is_negative = chances, is_positive, is_negative
        self.positives, self.negatives = np.sort(chances[is_positive]), np.sort(chances[is_negative])

    def counts_from(self, thresholds: Array) -> tuple[Array, Array]:
        """How many positive and how many negative rows reach each threshold."""
        found, alarms = (len(x) - x.searchsorted(thresholds) for x in (self.positives, self.negatives))
        return found, alarms

    def area_under_roc(self) -> Estimate:
        """The chance that a positive row outranks a negative one. The influences are DeLong's."""

        def outranked(among: Array, chances: Array) -> Array:
            twice = among.searchsorted(chances, "left") + among.searchsorted(chances, "right")
            return np.asarray(twice / (2 * len(among)))

        def influences() -> Array:
            of_positives = (outranked(self.negatives, self._chances) - area) / len(self.positives)
            of_negatives = (1 - outranked(self.positives, self._chances) - area) / len(self.negatives)
            return np.asarray(self._is_positive * of_positives + self._is_negative * of_negatives)

        area = float(outranked(self.negatives, self.positives).mean())
        # Near 1, a few rows seldom include the hard ones, and the variance would be far too small.
        rows = min(len(self.positives), len(self.negatives))
        return Estimate(area, influences, rows * max(3, rows / 10))

    def average_precision(self) -> Estimate:
        found, alarms = self.counts_from(self.positives)
        precisions = found / (found + alarms)

        def influences() -> Array:
            """A row moves the precision at each positive that it reaches, and a positive adds its own."""
            reached = self.positives.searchsorted(self._chances, "right")
            gains, costs = (np.append(0, (x / (found + alarms)).cumsum())[reached] for x in (1, precisions))
            own = precisions[reached - 1] - area + gains
            return np.asarray((self._is_positive * (own - costs) - self._is_negative * costs) / len(found))

        area = float(precisions.mean())
        return Estimate(area, influences, len(found) * max(1, len(found) / 30))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionEvaluation(_Scores):
    """Several targets pool their errors and average R squared, as in scikit-learn."""

    measures = ("rmse", "mae", "r2")
    notes: tuple[str, ...] = field(default=(), init=False)

    @cached_property
    def _errors(self) -> Array:
        return np.asarray(self.predicted.astype(np.float64) - self.truth).reshape(self.rows, -1)

    @cached_property
    def _deviations(self) -> Array:
        shifted = (self.truth - self.truth[0]).reshape(self.rows, -1)  # so that equal labels give exactly 0
        return np.asarray(np.square(shifted - shifted.mean(0)))

    @cached_property
    def rmse(self) -> float:
        return self._rmse().value

    @cached_property
    def mae(self) -> float:
        return self._mae().value

    @cached_property
    def r2(self) -> float:
        """If all labels are equal, it is 1 for perfect predictions and else 0, as in scikit-learn."""
        return self._r2().value

    @cached_property
    def baseline(self) -> float:
        """The RMSE of always answering the mean of these rows."""
        return math.sqrt(self._deviations.mean())

    @property
    def score(self) -> float:
        return self.rmse

    @property
    def _suited_metric(self) -> Metric:
        return "rmse"

    def _intervals(self) -> dict[str, tuple[float, float]]:
        low, high = self._unexplained().interval(self.groups)
        return {
            "rmse": self._rmse().interval(self.groups),
            "mae": self._mae().interval(self.groups),
            "r2": (1 - high, 1 - low),
        }

    def _entries(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self.measures, "baseline")}

    def _rmse(self) -> Estimate:
        return Estimate.of_mean(np.square(self._errors).mean(1)).root()

    def _mae(self) -> Estimate:
        return Estimate.of_mean(np.abs(self._errors).mean(1))

    def _r2(self) -> Estimate:
        unexplained = self._unexplained()
        return Estimate(1 - unexplained.value, lambda: -unexplained.influences())

    def _unexplained(self) -> Estimate:
        squares, totals = np.square(self._errors), self._deviations.sum(0)
        divisors = np.where(totals > 0, totals, np.inf)
        shares = np.where(totals > 0, squares.sum(0) / divisors, squares.any(0))
        return Estimate(
            float(shares.mean()), lambda: ((squares - shares * self._deviations) / divisors).mean(1)
        )


Evaluation: TypeAlias = ClassificationEvaluation | RegressionEvaluation


def evaluate_outputs(
    outputs: Mapping[str, Array],
    truth: Array,
    schema: Schema,
    groups: Array | None = None,
    unknown_labels: Mapping[Label, int] = {},
) -> Evaluation:
    """Score a model's outputs. `truth` has numbers, or classes' positions of which one at least is known."""
    shared: dict[str, Any] = {"truth": truth, "predicted": outputs[PREDICTION], "groups": groups}
    if not schema.classes:
        return RegressionEvaluation(**shared, asked_metric=schema.metric)
    by_class, has_chances, positive = (
        outputs[numbers_among(outputs)],
        PROBABILITIES in outputs,
        schema.positive,
    )
    if positive is None and len(schema.classes) == 2:
        positive = positive_class(truth)
    return ClassificationEvaluation(
        **shared,
        asked_metric=schema.metric,
        classes=schema.classes,
        unknown_labels=unknown_labels,
        given_to_truth=by_class[np.arange(len(truth)), truth.clip(0)] if has_chances else None,
        positive=positive,
        chances=None if positive is None else by_class[:, positive],
        threshold=(schema.threshold or 0.5) if has_chances and positive is not None else None,
    )
