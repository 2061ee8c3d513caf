"""Says in plain words what the training, validation and test scores show.

A difference counts only if it is large enough to matter, and larger than luck in the choice of rows explains.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netsharp.errors import Message, Option
from netsharp.graph import Array
from netsharp.model import ClassificationEvaluation, Evaluation, RegressionEvaluation
from netsharp.model.estimates import FEWEST_GROUPS
from netsharp.model.evaluation import RARE_SHARE
from netsharp.wording import counted, show_some

_LEAST_GAIN = 0.02
"""The share of the error of guessing that a model must remove to have learned something."""
_GAPS = {"accuracy": 0.05, "balanced accuracy": 0.1, "AUC": 0.1, "RMSE": 0.1}
"""The gaps that still count as close, since good models do a little better on their own rows.

RMSE's is in units of R squared.
"""
_ERRORS_IN_A_GAP, _ERRORS_OVER_CHANCE = 2, 2.5
"""These are in standard errors. Chance gets a try with each measure, so it must be beaten by more."""
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 20, 10
_LEAST_RECALL = 0.1
_PROMISING_GAIN = 0.25


@dataclass(frozen=True)
class Verdict:
    """What the scores show: one of a few kinds for programs, and some sentences for people."""

    kind: Literal[
        "good",
        "overfitting",
        "not learning",
        "not validated",
        "worse on test",
        "too few rows",
        "misses a class",
    ]
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class _Measure:
    """A score restated as a loss, so that lower is better and 0 is perfect."""

    shown: str
    loss: float
    error: float
    """The standard error of the loss."""
    chance: float
    """The loss of guessing."""
    chance_error: float

    @property
    def gain(self) -> float:
        return 1 - self.loss / self.chance if self.chance else 0

    @property
    def beats_chance(self) -> bool:
        return self.gain >= _LEAST_GAIN and self.chance - self.loss > _ERRORS_OVER_CHANCE * self.chance_error


@dataclass(frozen=True)
class Scored:
    """The training, validation or test rows, with their scores."""

    name: str
    scores: Evaluation
    distinct_share: float = 1.0
    """The share of the rows that are not copies, which are no more evidence than their originals."""

    @property
    def rows(self) -> int:
        return round(self.scores.rows * self.distinct_share)

    def measures(self, classes: Array | None = None) -> dict[str, _Measure]:
        """The measures by name, the most telling first. `classes` says which classes to count."""
        if isinstance(self.scores, ClassificationEvaluation):
            return dict(_measures_of_classes(self.scores, self.distinct_share, classes))
        return {"RMSE": _measure_of_numbers(self.scores, max(1, self.rows))}

    @property
    def gain(self) -> float:
        return max(measure.gain for measure in self.measures().values())

    @property
    def beats_chance(self) -> bool:
        return any(measure.beats_chance for measure in self.measures().values())

    @property
    def has_baseline(self) -> bool:
        """False if the rows all have one label, since they then can't show a gain."""
        return any(measure.chance for measure in self.measures().values())


def judge(
    training: Scored,
    validation: Scored | None,
    test: Scored | None = None,
    differences: Sequence[str] = (),
    is_tuned: bool = False,
) -> Verdict:
    """Give the verdict on these scores. `differences` says how the test rows are unlike the training rows.

    If held-out rows chose how closely the model fits, it `is_tuned`, and a simpler one would do no better.
    """
    held_out = [part for part in (validation, test) if part]
    if test and (verdict := _on_the_test_rows(training, validation, test, differences)):
        return verdict
    held_out.sort(key=lambda part: (bool(_shortage(part)), -part.rows))  # those that can say the most first
    # A test score far above validation's suggests that the test rows repeat the training rows, so validation
    # then gets a say too. Otherwise the larger sample decides.
    is_test_too_good = bool(test and validation and _gap(test, validation, training, are_both_samples=True))
    message = "The scores are close: no sign of harmful overfitting."
    for part in held_out:
        has_a_say = part is held_out[0] or (part is validation and not _shortage(part) and is_test_too_good)
        if has_a_say and (gap := _gap(training, part, training)):
            if not (is_tuned and part.beats_chance):
                return Verdict("overfitting", _overfitting(gap, training, part, held_out))
            message = (
                f"Expect the {part.name} score. The training score is higher, as is usual with trees, but "
                "held-out rows chose how closely the model fits."
            )
    if training.gain < _LEAST_GAIN:
        answer = "commonest class" if isinstance(training.scores, ClassificationEvaluation) else "mean"
        return Verdict(
            "not learning",
            f"The model does hardly better than always answering the {answer}, even on its training rows. "
            "Check the labels, or try other settings, such as the learning rate or the learner.",
        )
    if not held_out:
        return Verdict("not validated", "No rows were held out, so overfitting would not show in this score.")
    if shortage := _shortage(held_out[0]):
        return _too_few(shortage, held_out[0])
    beats_chance = any(part.beats_chance for part in held_out)
    if not beats_chance and max(part.gain for part in held_out) >= _PROMISING_GAIN:
        return _too_few(f"luck could explain the score on {counted(held_out[0].rows, 'row')}", held_out[0])
    for part in (part for part in held_out if part.has_baseline):
        if part.gain < _LEAST_GAIN or not beats_chance:
            if shortage := _shortage(part):
                return _too_few(shortage, part)
            return Verdict(
                "not learning",
                f"On the {part.name} rows the model does no better than guessing, within what luck explains. "
                "The features may say little about the label, or there may be too few rows.",
            )
    if held_out[0].scores.has_few_groups:
        message += (
            f" The held-out rows are of under {FEWEST_GROUPS} groups, so others may score very differently."
        )
    return _on_the_classes(held_out[0], message)


def _on_the_test_rows(
    training: Scored, validation: Scored | None, test: Scored, differences: Sequence[str]
) -> Verdict | None:
    """The verdict if the test score is far worse.

    A fall from the training score alone is overfitting, unless the test rows are visibly different.
    """
    usual = validation or training
    if not (validation or differences) or usual.gain < _LEAST_GAIN:
        return None
    if not (gap := _gap(usual, test, training, are_both_samples=True)):
        return None
    reason = (
        f"They differ from the training rows: {'; '.join(differences)}."
        if differences
        else Message(
            "They may come from another time or source, or the validation rows may be too like the "
            "training rows, as when one person has rows in both (see ",
            Option("split_by"),
            ").",
        )
    )
    return Verdict(
        "worse on test",
        Message(
            f"The test rows score far worse than the {usual.name} rows: {_compared(gap, test, usual)}. ",
            reason,
            " Expect the test score on rows like these, or train on some of them.",
        ),
    )


def _overfitting(gap: str, training: Scored, first: Scored, held_out: Sequence[Scored]) -> str:
    if shortage := _shortage(first):
        outlook = f"There are too few rows to tell by how much: {shortage}. More rows would help most."
    elif not any(part.beats_chance for part in held_out):
        outlook = "That is no better than guessing, so the features may say little about the label."
    else:
        outlook = f"Expect the {first.name} score; more rows or a simpler model would narrow the gap."
    return (
        f"Overfitting: the model does far worse on the {first.name} rows than on those it trained on: "
        f"{_compared(gap, first, training)}. {outlook}"
    )


def _too_few(reason: str, part: Scored) -> Verdict:
    so_far = "" if part.gain >= _LEAST_GAIN else " On those, it does no better than guessing."
    return Verdict(
        "too few rows",
        f"There are too few rows to tell how good the model is: {reason}.{so_far} "
        "The score on new rows could be far from this one; more rows would settle it.",
    )


def _on_the_classes(part: Scored, message: str) -> Verdict:
    """The verdict on a model that has learned and doesn't overfit, but may still miss a class."""
    scores = part.scores
    if not isinstance(scores, ClassificationEvaluation):
        return Verdict("good", message)
    rows, found = scores.confusion.sum(1), scores.confusion.diagonal()
    is_enough = rows * part.distinct_share >= _FEWEST_OF_A_CLASS
    if is_enough.any():
        weakest = int(np.where(is_enough, found / np.maximum(rows, 1), np.inf).argmin())
        is_missed = found[weakest] < _LEAST_RECALL * rows[weakest]
        named = weakest if is_missed else int(np.where(is_enough, rows, np.inf).argmin())
        label = show_some([scores.classes[named]])
        finds = f"{found[named]:,} of the {rows[named]:,} {part.name} rows of class {label}"
        if is_missed:
            return Verdict(
                "misses a class",
                Message(
                    f"The model has learned something ({_summary(part)}), but finds {finds}. If that class "
                    "matters, let the model decide in its favour ",
                    Option("metric", "f1", "balanced-accuracy", lead="with"),
                    ".",
                ),
            )
        if scores.has_rare_class and rows[named] < rows.max():
            alarms = counted(int(scores.confusion[:, named].sum() - found[named]), "false alarm")
            message += (
                f" Accuracy says little where a class is rare: the model has {_summary(part)}, and finds "
                f"{finds}, with {alarms}."
            )
    if scarce := [
        label for label, has_enough in zip(scores.classes, is_enough, strict=True) if not has_enough
    ]:
        which = show_some(scarce) if is_enough.any() else "each class"
        message += f" There are too few {part.name} rows to tell how well it finds {which}."
    return Verdict("good", message)


def _shortage(part: Scored) -> str | None:
    """Why these rows are too few to judge by, if they are."""
    if part.rows < _FEWEST_ROWS:
        different = "different " if part.rows < part.scores.rows else ""
        return f"it was scored on only {counted(part.rows, f'{different}{part.name} row')}"
    if isinstance(scores := part.scores, ClassificationEvaluation):
        rows = scores.confusion.sum(1)
        others = round((rows.sum() - rows.max()) * part.distinct_share)
        if others < min(_FEWEST_OF_A_CLASS, 1.5 * RARE_SHARE * part.rows):
            rare = show_some([label for at, label in enumerate(scores.classes) if at != rows.argmax()])
            return f"the {part.name} rows have {f'only {others}' if others else 'none'} of class {rare}"
    return None


def _gap(better: Scored, worse: Scored, training: Scored, are_both_samples: bool = False) -> str | None:
    """Returns the name of a measure by which `worse` is clearly worse than `better`, if there is one."""
    shared = None
    if isinstance(better.scores, ClassificationEvaluation):
        assert isinstance(worse.scores, ClassificationEvaluation)
        # A mean over the classes is comparable only if it is over the same ones.
        shared = (better.scores.confusion.sum(1) > 0) & (worse.scores.confusion.sum(1) > 0)
    highs, lows = better.measures(shared), worse.measures(shared)
    for name in (name for name in highs if name in lows):
        high, low, least = highs[name], lows[name], _GAPS[name]
        if not isinstance(better.scores, ClassificationEvaluation):
            assert not isinstance(worse.scores, ClassificationEvaluation)
            least *= training.scores.baseline**2
            if are_both_samples:
                if worse.scores.mae < 1.15 * better.scores.mae:  # one outlier can decide the RMSE
                    return None
                least = min(least, max(least / 10, 3 * high.loss))  # twice the error is far worse too
        luck = math.hypot(low.error, high.error * are_both_samples)
        if low.loss - high.loss > max(least, _ERRORS_IN_A_GAP * luck):
            return name
    return None


def _compared(name: str, one: Scored, other: Scored) -> str:
    return f"{name} {one.measures()[name].shown} against {other.measures()[name].shown}"


def _summary(part: Scored) -> str:
    measures = part.measures()
    name = next(name for name in ("AUC", "balanced accuracy", "accuracy") if name in measures)
    return f"{name} {measures[name].shown}"


def _measure_of_numbers(scores: RegressionEvaluation, rows: int) -> _Measure:
    loss = scores.rmse**2
    # This comes from R squared, in which several targets count alike whatever their units.
    chance = loss / (1 - scores.r2) if scores.baseline and scores.r2 < 1 else scores.baseline**2
    luck = chance * _ERRORS_OVER_CHANCE / rows  # R must be that many times its own error, 1 / sqrt(rows)
    return _Measure(f"{float(f'{scores.rmse:.4g}'):,.12g}", loss, loss * math.sqrt(2 / rows), chance, luck)


def _measures_of_classes(
    scores: ClassificationEvaluation, distinct_share: float, classes: Array | None
) -> Iterator[tuple[str, _Measure]]:
    counts = scores.confusion.sum(1)
    is_counted = counts > 0 if classes is None else classes
    rows = np.maximum(1, counts[is_counted] * distinct_share)
    all_rows = np.maximum(1, [scores.rows * distinct_share])
    accuracy = _mean_of_shares(np.array([scores.accuracy]), all_rows, np.array([scores.baseline]))
    if not scores.has_rare_class:
        yield "accuracy", accuracy
    if len(rows) > 1:
        recall = scores.confusion.diagonal()[is_counted] / counts[is_counted]
        # Guessing finds a class as often as it names it.
        yield (
            "balanced accuracy",
            _mean_of_shares(recall, rows, scores.confusion.sum(0)[is_counted] / counts.sum()),
        )
    if scores.auc is not None and len(rows) > 1:
        smoothed = (scores.auc * rows.min() + 1) / (rows.min() + 2)
        error = math.sqrt(smoothed * (1 - smoothed) * (1 / rows).sum() / 2)
        yield (
            "AUC",
            _Measure(f"{scores.auc:.2f}", 1 - scores.auc, error, 0.5, math.sqrt((1 / rows).sum() / 12)),
        )
    if scores.has_rare_class:
        yield "accuracy", accuracy


def _mean_of_shares(shares: Array, rows: Array, by_chance: Array) -> _Measure:
    """The measure that averages some shares of right answers, each taken over its number of `rows`."""

    def error(shares: Array) -> float:
        smoothed = (shares * rows + 0.5) / (rows + 1)  # a few rows that all agree leave doubt
        return math.sqrt((smoothed * (1 - smoothed) / rows).sum()) / len(rows)

    mean = float(shares.mean())
    return _Measure(f"{mean:.1%}", 1 - mean, error(shares), 1 - float(by_chance.mean()), error(by_chance))
