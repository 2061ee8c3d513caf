"""Chooses how a model decides between classes, from its probabilities for rows that it hasn't seen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.decision import decided
from netsharp.model.evaluation import Ranking, evaluate_outputs
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.options import OF_DECISIONS

_FOLDS = 5
_POWERS = (0, 0.25, 0.5, 0.75, 1)
_EXTREME = 1e-6


def with_best_decision(schema: Schema, outputs: Mapping[str, Array], truth: Array) -> Schema:
    """The schema with the threshold or the factors that suit its metric, if that wants any."""
    if schema.metric not in OF_DECISIONS or len(np.unique(truth)) < 2:
        return schema
    if schema.positive is not None:
        chances, is_positive = outputs[PROBABILITIES][:, schema.positive], truth == schema.positive
        return replace(
            schema, threshold=_threshold(Ranking(chances, is_positive, ~is_positive), schema.metric)
        )
    # Dividing by each class's share is best for balanced accuracy, and F1 wants a part of that.
    shares = outputs[PROBABILITIES].mean(0, dtype=np.float64).clip(1 / len(truth) / len(schema.classes))
    choices = [
        replace(schema, class_factors=tuple(float(f"{x:.3g}") for x in shares**-power) if power else ())
        for power in _POWERS
    ]
    return max(choices, key=lambda x: evaluate_outputs(decided(outputs, x), truth, x).merit(x.metric or "f1"))


def _threshold(ranking: Ranking, metric: str) -> float:
    """The very best one on these rows is partly luck, so this is the middle of those that come near it."""
    values = np.unique(np.concatenate([ranking.positives, ranking.negatives])).astype(np.float64)
    logits = np.log((values := values.clip(_EXTREME, 1 - _EXTREME)) / (1 - values))
    edges = np.concatenate([[logits[0] - 1], logits])
    candidates = 1 / (1 + np.exp(-(edges[1:] + edges[:-1]) / 2))
    (found, alarms), positives, negatives = (
        ranking.counts_from(candidates),
        len(ranking.positives),
        len(ranking.negatives),
    )
    scores = (
        2 * found / (found + alarms + positives) if metric == "f1" else found / positives - alarms / negatives
    )
    # A loss of one row of the rarer class makes a candidate e times less likely to be the truly best.
    weights = (np.exp((scores - scores.max()) * min(positives, negatives)) * np.diff(edges)).cumsum()
    middle = float(candidates[weights.searchsorted(weights[-1] / 2)].clip(_EXTREME, 1 - _EXTREME))
    return float(f"{middle:.3g}") if middle < 0.5 else round(1 - float(f"{1 - middle:.3g}"), 9)


def decided_apart(schema: Schema, outputs: Mapping[str, Array], truth: Array) -> dict[str, Array]:
    """The outputs with each row decided by what the other rows chose, so that their score is honest."""
    predictions, folds = outputs[PREDICTION].copy(), truth.argsort(kind="stable").argsort() % _FOLDS
    for is_own in (folds == fold for fold in range(min(_FOLDS, len(truth)))):
        own, others = ({name: y[rows] for name, y in outputs.items()} for rows in (is_own, ~is_own))
        predictions[is_own] = decided(own, with_best_decision(schema, others, truth[~is_own]))[PREDICTION]
    return {**outputs, PREDICTION: predictions}
