"""The weights of a blend, which adds up its members' scores. For classes, their total also calibrates it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netsharp.graph import Array
from netsharp.training.recipes.series.head import softmax
from netsharp.training.recipes.tables.table import Table

_SHARE_DEVIATION = 0.25
"""How far a member's share is expected to be from its prior. It takes evidence to go further."""
_TOTAL_DEVIATION = {True: 0.12, False: 0.03}
"""The same for the total of the weights, from 1, for classes and for numbers."""
_LEAST_SHARE = 0.06
_MOST_VALUES, _MOST_STEPS, _SMALL_STEP, _LONGEST_STEP = 1 << 17, 30, 1e-3, 0.5
_FOLDS, _TINY = 5, 1e-12


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What the members said of rows that they had not learned from."""

    scores: Array
    """[members, rows, outputs]."""
    rows: Array
    labels: Array
    weights: Array
    has_classes: bool
    is_absolute: bool = False

    @staticmethod
    def of(tables: Sequence[Table], by_member: Sequence[Sequence[Array]]) -> "HeldOut":
        """Each member has scores for each table's validation rows."""
        problem, rows = tables[0].problem, np.concatenate([table.problem.validation_rows for table in tables])
        weights = problem.weights_of(rows)
        scores = np.array([np.concatenate(found) for found in by_member], np.float32)
        labels = np.concatenate([table.labels[table.problem.validation_rows] for table in tables])
        has_classes = bool(problem.targets.classes)
        return HeldOut(
            scores, rows, labels, weights / weights.mean(), has_classes, problem.settings.is_absolute
        )

    def some(self, places: Array | slice) -> "HeldOut":
        by_row = {name: getattr(self, name)[places] for name in ("rows", "labels", "weights")}
        return replace(self, scores=self.scores[:, places], **by_row)

    def blended(self, weights: Array) -> Array:
        return np.asarray(np.einsum("m,mro->ro", weights.astype(np.float32), self.scores))

    def loss(self, weights: Array) -> float:
        """The mean log loss, or the mean squared error, or the square of the mean absolute error."""
        scores = self.blended(weights).astype(np.float64)
        if self.is_absolute:
            return float(np.average(np.abs(scores - self.labels).mean(1), weights=self.weights)) ** 2
        if not self.has_classes:
            return float(np.average(np.square(scores - self.labels).mean(1), weights=self.weights))
        losses = np.logaddexp.reduce(scores, 1) - scores[np.arange(len(scores)), self.labels]
        return float(np.average(losses, weights=self.weights))

    def unexplained(self, weights: Array) -> float:
        """The loss as a share of that of guessing."""
        if not self.has_classes:
            centre = (np.median if self.is_absolute else np.mean)(self.labels, 0)
            guesses = replace(self, scores=np.broadcast_to(centre, (1, *self.labels.shape)))
            return self.loss(weights) / (guesses.loss(np.ones(1)) + _TINY)
        shares = np.bincount(self.labels, self.weights) / self.weights.sum()
        return self.loss(weights) / (float(-shares @ np.log(shares + _TINY)) + _TINY)

    def derivatives(self, weights: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian of the negative log-likelihood."""
        scores, blended = self.scores.astype(np.float64), self.blended(weights).astype(np.float64)
        if self.has_classes:
            curvatures = softmax(blended)
            errors = curvatures - (self.labels[:, None] == np.arange(blended.shape[1]))
            scores -= (scores * curvatures).sum(2, keepdims=True)
        elif self.is_absolute:
            noise = np.average(np.abs(blended - self.labels), 0, self.weights) + _TINY
            errors, curvatures = np.sign(blended - self.labels) / noise, 1 / noise**2
        else:
            noise = np.average(np.square(blended - self.labels), 0, self.weights) + _TINY
            errors, curvatures = (blended - self.labels) / noise, 1 / noise
        weighted = scores * self.weights[:, None]
        return np.einsum("mro,ro->m", weighted, errors), np.einsum(
            "mro,nro->mn", weighted * curvatures, scores
        )


def blend_weights(held_out: HeldOut, prior: Array) -> Array:
    """The likeliest weights. A member whose share would be small gets 0, and the others are weighed again."""
    held_out = held_out.some(slice(None, None, 1 + held_out.scores[0].size // _MOST_VALUES))
    count, weights = len(prior), prior.copy()
    from_prior = np.eye(count) - prior[:, None]
    stiffness = from_prior.T @ from_prior / _SHARE_DEVIATION**2 + _TOTAL_DEVIATION[held_out.has_classes] ** -2
    kept = np.arange(count)
    while True:
        for _ in range(_MOST_STEPS):  # Newton's method
            gradient, hessian = held_out.derivatives(weights)
            gradient += stiffness @ (weights - prior)
            step = np.linalg.solve((hessian + stiffness)[np.ix_(kept, kept)], gradient[kept])
            weights[kept] -= step / max(1, np.abs(step).max() / _LONGEST_STEP)
            if np.abs(step).max() < _SMALL_STEP:
                break
        least = kept[weights[kept].argmin()]
        if len(kept) == 1 or weights[least] > _LEAST_SHARE * np.abs(weights).sum():
            weights[kept] = weights[kept].clip(_LEAST_SHARE)
            return weights
        weights[least], kept = 0, kept[kept != least]


def cross_fitted(held_out: HeldOut, prior: Array) -> Array:
    """The blend's scores, each row's by weights that were found without that row."""
    folds, scores = np.arange(len(held_out.rows)) % _FOLDS, np.zeros(held_out.scores.shape[1:], np.float32)
    for fold in range(min(_FOLDS, len(folds))):
        others = held_out.some(folds != fold) if len(folds) > 1 else held_out
        scores[fold::_FOLDS] = held_out.some(folds == fold).blended(blend_weights(others, prior))
    return scores
