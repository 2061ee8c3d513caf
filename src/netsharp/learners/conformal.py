"""Prediction intervals, from the errors on rows that the model had not learned from.

Small trees learn where errors are large. Each error is divided by the size that trees which had not seen it
expect, and the quantiles of those ratios then hold for new rows too (Lei and others, 2018).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Features, is_sparse
from netsharp.graph import BATCH, Array, Node
from netsharp.learners.learner import Examples
from netsharp.learners.trees.boosting import Boosting, best_rounds
from netsharp.llvm.pool import thread_limit
from netsharp.model import Model
from netsharp.model.bounds import OFFSETS, PLACE, STEPS_OF_LEVEL, Bounds
from netsharp.model.estimates import are_too_few
from netsharp.model.predictor import BOUNDS, PREDICTION, features_input
from netsharp.options import Settings
from netsharp.training.problem.problem import stream

_FEWEST_ROWS, _ROWS_FOR_TREES, _MOST_ROWS = 10, 100, 20_000
_MOST_COLUMNS, _MOST_TARGETS = 256, 8
"""Past these, the trees see only the prediction, and expect one size for all the targets."""
_TREES = Boosting(learning_rate=0.1, max_leaf_nodes=6, min_samples_leaf=10, max_features=0.5, subsample=0.7)
_FOLDS, _MOST_ROUNDS = 5, 150
_LEAST_ERROR = 0.5
"""Added to each error, in units of their median, before the logarithm. Tiny errors are only luck."""
_STRETCH, _STRETCHES = "interval/stretch", [1 + step / 20 for step in range(17)]


class Trial(NamedTuple):
    """Rows that a model had not learned from, and how it answered them."""

    features: Features
    """All the data's. `rows` picks from them."""
    rows: Array
    labels: Array
    """Likewise."""
    predicted: Array
    groups: Array | None


def with_bounds(model: Model, trial: Trial, settings: Settings) -> Model:
    """The model with its `bounds`, if the rows are enough."""
    if len(trial.rows) < _FEWEST_ROWS or are_too_few(trial.groups) or not np.isfinite(trial.predicted).all():
        return model
    rng, origin = stream(settings, "summaries"), model.predictor.label_origin
    some = np.sort(rng.permutation(len(trial.rows))[:_MOST_ROWS])
    errors = (trial.labels[trial.rows[some]] - trial.predicted[some]).reshape(len(some), -1)
    answer, by_target = model.schema.graph_outputs[0].node(), (BATCH, errors.shape[1])

    node, columns = g.reshape(answer, by_target), trial.predicted[some] - (0 if origin is None else origin)
    columns, width = columns.reshape(errors.shape), model.schema.feature_count
    if 0 < width <= _MOST_COLUMNS and not (
        is_sparse(trial.features) or model.schema.image or model.schema.text_positions
    ):
        node = g.concat([features_input(width), node], 1)
        columns = np.hstack([trial.features[trial.rows[some]], columns])
    groups = np.unique(some if trial.groups is None else trial.groups[some], return_inverse=True)[1]
    examples = Examples.plain(columns.astype(np.float32), node, errors, thread_limit(settings.threads), rng)
    size, arrays, sizes = _expected_size(examples, rng.permutation(groups.max() + 1)[groups] % _FOLDS)

    arrays |= {OFFSETS: _offsets(errors / sizes), PLACE: np.zeros((), np.int32)}
    pair = g.gather(g.state(OFFSETS, arrays[OFFSETS].shape), g.state(PLACE, (), "int32"))
    lower, upper = (
        answer + g.reshape(g.broadcast(size * g.slice_axis(pair, 0, side, side + 1), by_target), answer.shape)
        for side in (0, 1)
    )
    # Where no label can be, the bounds needn't reach. They always hold the prediction.
    if origin is None and trial.labels.min() >= 0:
        lower = g.maximum(0, lower)
    if origin is None and not (trial.labels % 1).any():
        lower, upper = -g.floor(-lower), g.floor(upper)
    lower, upper = g.minimum(lower, answer), g.maximum(upper, answer)
    return replace(model, bounds=Bounds(dict(zip(BOUNDS, (lower, upper), strict=True)), arrays))


def _expected_size(errors: Examples, folds: Array) -> tuple[Node, dict[str, Array], Array]:
    """The graph of an error's relative size, its arrays, and each row's size by trees of the other folds."""
    sizes, parts = np.abs(errors.targets), [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    usual = np.where(np.median(sizes, 0) > 0, np.median(sizes, 0), sizes.mean(0))
    if len(sizes) < _ROWS_FOR_TREES or len(parts) < _FOLDS or not usual.all():
        return g.constant(1.0), {}, np.ones(1)
    logs = np.log(sizes / usual + _LEAST_ERROR)
    logs = logs.mean(1, keepdims=True) if logs.shape[1] > _MOST_TARGETS else logs
    job = _TREES.job(replace(errors, targets=logs))
    rounds, scores = best_rounds(list(map(job.booster, parts)), _MOST_ROUNDS)
    left_out = job.in_label_units(np.concatenate(scores))[np.concatenate(parts).argsort()]
    fitted = job.fitted(rounds)
    expected, arrays = g.with_prefix(fitted.outputs[PREDICTION], fitted.arrays, "interval/")
    stretch = _stretch(left_out, sizes / usual)
    arrays[_STRETCH] = np.array(stretch, np.float32)
    return (
        g.exp(g.reshape(expected, (BATCH, logs.shape[1])) * g.state(_STRETCH)),
        arrays,
        np.exp(left_out * stretch),
    )


def _stretch(logs: Array, sizes: Array) -> float:
    """The trees understate how far sizes differ. This is the factor on their logarithms that fits best."""

    def misfit(stretch: float) -> float:  # of roots, so that one wild error decides nothing
        return float(
            np.log(np.sqrt(sizes / np.exp(logs * stretch)).mean(0)).mean() + stretch * logs.mean() / 2
        )

    return min(_STRETCHES, key=misfit)


def _offsets(ratios: Array) -> Array:
    """The bounds on the ratios at each level that so many rows can vouch for, as [levels, 2, targets]."""
    count = len(ratios)
    ranks = -(-np.arange(1, STEPS_OF_LEVEL) * (count + 1) // STEPS_OF_LEVEL)
    centre = np.median(ratios, 0)  # where errors are skewed, most lie to one side of zero
    reaches = np.sort(np.abs(ratios - centre), 0)[ranks[ranks <= count] - 1]
    return np.stack([centre - reaches, centre + reaches], 1).astype(np.float32)
