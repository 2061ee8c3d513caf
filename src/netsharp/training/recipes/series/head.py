"""The linear head, which is solved outright: ridge regression, with a penalty for each group of features.

The penalties are those that make the labels likeliest (MacKay's evidence updates), so levels and statistics
that hold only noise fade out. Ridge regression also gives the answer for each row as if it had been left out.
Those answers calibrate the probabilities, and score the model without holding rows back.
"""

from dataclasses import dataclass

import numpy as np

from netsharp.graph import Array

_UPDATES = 8
"""The evidence would go on rising, but few rows are then overfitted."""
_MOST_EVIDENCE_ROWS = 512
_FIRST_NOISE, _LEAST_NOISE, _MOST_NOISE = 0.1, 1e-3, 10.0
"""The variance of the labels' noise, as a share of what the features explain."""
_INTERCEPT = 1e3
"""The prior variance of the intercept, which is so large that it goes unpenalised."""
_TINY = 1e-12
_CALIBRATION_STEPS = 25
_PSEUDO_ROWS = 2
"""As in Laplace's rule, rows without a mistake still leave room for this many that might be anything."""


@dataclass(frozen=True, eq=False)
class Head:
    """It answers `(features * scales) @ weights + biases`."""

    scales: Array
    weights: Array
    biases: Array
    left_out: Array
    """Each row's answer by a head that was solved without it."""


def solve_head(features: Array, groups: Array, targets: Array, row_weights: Array) -> Head:
    """Takes standardised features with each one's group, and [rows, outputs]. Rows come in random order."""
    rows, sizes = len(features), np.bincount(groups)
    some = features[:_MOST_EVIDENCE_ROWS]
    grams = np.stack([(part := some[:, groups == x]) @ part.T / size for x, size in enumerate(sizes)])
    mean = np.average(targets, 0, row_weights)
    targets, row_noises = targets - mean, row_weights.mean() / row_weights

    def solved(evidence: slice) -> tuple[Array, Array, Array]:
        """Gives the scales, the dual weights and the left-out errors, with penalties chosen on some rows."""
        chosen = targets[: len(some)][evidence], row_noises[: len(some)][evidence]
        shares, noise = _likeliest(grams[:, evidence, evidence], sizes, *chosen)
        scales = np.sqrt(shares / sizes).astype(np.float32)[groups]
        gram = _mixed(grams, shares) if rows == len(some) else (scaled := features * scales) @ scaled.T
        inverse = _inverse(gram, noise * row_noises)
        duals = inverse @ targets
        return scales, duals, duals / inverse.diagonal()[:, None]

    scales, duals, errors = solved(slice(None))
    if rows == len(some):
        # A row that helped to choose the penalties isn't truly left out, so each half uses the other's.
        halves = slice(rows // 2), slice(rows // 2, None)
        for own, other in (halves, halves[::-1]) if rows > 3 else ():
            errors[own] = solved(other)[2][own]
    weights = (features.T @ duals.astype(np.float32)) * scales[:, None]
    return Head(scales, weights, mean + _INTERCEPT * duals.sum(0), mean + targets - errors)


def _likeliest(grams: Array, shares: Array, targets: Array, row_noises: Array) -> tuple[Array, float]:
    """Gives each group's share of the prior variance, starting from `shares`, and the noise's variance."""
    grams, shares, noise = np.ascontiguousarray(grams), shares / shares.sum(), _FIRST_NOISE
    flat = grams.reshape(len(grams), -1)
    for _ in range(_UPDATES):
        inverse = _inverse(_mixed(grams, shares), noise * row_noises)
        duals = inverse @ targets
        fitted, allowed = (flat @ x.ravel().astype(np.float32) for x in (duals @ duals.T, inverse))
        shares = shares * (np.maximum(fitted, _TINY) / np.maximum(allowed, _TINY)) * (allowed > _TINY) + _TINY
        noise *= row_noises @ np.square(duals).sum(1) / (row_noises @ inverse.diagonal())
        shares, noise = shares / shares.sum(), np.clip(noise / shares.sum(), _LEAST_NOISE, _MOST_NOISE)
    return shares, noise


def _mixed(grams: Array, shares: Array) -> Array:
    return np.asarray(shares.astype(np.float32) @ grams.reshape(len(grams), -1)).reshape(grams.shape[1:])


def _inverse(gram: Array, noises: Array) -> Array:
    return np.asarray(np.linalg.inv(gram + np.diag(noises) + _INTERCEPT))


def calibrated(head: Head, targets: Array, row_weights: Array) -> Head:
    """Turns a head's scores for one-hot targets into logits, by a factor and a shift for each class.

    They minimise the log loss of the left-out answers. Newton's method takes the two in turn.
    """
    (rows, classes), weights = targets.shape, row_weights / row_weights.mean()
    wanted = (rows * targets + _PSEUDO_ROWS / classes) / (rows + _PSEUDO_ROWS)
    scores, factor, shifts = head.left_out, 1.0, np.zeros(classes)
    for _ in range(_CALIBRATION_STEPS):
        shares = softmax(factor * scores + shifts)
        centred = scores - (shares * scores).sum(1, keepdims=True)
        slope, curvature = (weights @ x.sum(1) for x in ((shares - wanted) * scores, shares * centred**2))
        factor = float(np.clip(factor - slope / (curvature + _TINY), max(1, factor / 2), 2 * factor))
        shares = softmax(factor * scores + shifts)
        # The shifts have a prior of variance 1, and half steps, since they all move at once.
        shifts -= (weights @ (shares - wanted) + shifts) / (2 * weights @ (shares * (1 - shares)) + 2)
    return Head(head.scales, factor * head.weights, factor * head.biases + shifts, factor * scores + shifts)


def shrunk(head: Head, targets: Array, row_weights: Array) -> Head:
    """Draws a head's numbers towards the mean, as far as the left-out answers show them to be noise."""
    mean = np.average(targets, 0, row_weights)
    answers = head.left_out - mean
    factors = (row_weights @ (answers * (targets - mean)) / (row_weights @ answers**2 + _TINY)).clip(0, 1)
    biases = mean + factors * (head.biases - mean)
    return Head(head.scales, factors * head.weights, biases, mean + factors * answers)


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))
