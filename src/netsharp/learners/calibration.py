"""Turns an SVM's margins into probabilities, by one factor that is fitted on held-out rows.

With no offset, the likeliest of two classes is the one that the SVM chooses.
"""

from collections.abc import Callable

import numpy as np

from netsharp.graph import Array
from netsharp.learners.learner import Examples

SHARPNESS = "calibration/sharpness"
_FOLDS = 5
_ENOUGH_ROWS = 1000
_MOST_VALUES = 1 << 18
_SEARCH_STEPS = 24
_LOWEST, _HIGHEST = -4.0, 6.0
"""The range of the factor's logarithm."""


def fit_sharpness(examples: Examples, margins_without: Callable[[Array], Array]) -> Array:
    """Find the factor by cross-validation.

    `margins_without` fits without the listed rows, and gives how far their class then leads each other class.
    """
    shuffled = examples.rng.permutation(len(examples.targets))
    by_class, originals = shuffled[examples.targets[shuffled].argsort(kind="stable")], examples.originals()
    dealt = by_class[originals[by_class] == by_class]  # a copy goes to its original's fold
    fold_of = np.zeros(len(originals), int)
    fold_of[dealt] = np.arange(len(dealt)) % _FOLDS
    folds = [
        by_class[fold_of[originals[by_class]] == fold]
        for fold in range(min(_FOLDS, len(dealt), 1 + _FOLDS * _ENOUGH_ROWS // len(dealt)))
    ]
    rows, margins = np.concatenate(folds), np.concatenate([margins_without(fold) for fold in folds])
    some = slice(None, None, 1 + margins.size // _MOST_VALUES)
    rows, margins = rows[some], margins[some].astype(np.float64)
    margins[np.arange(len(rows)), examples.targets[rows]] = 0
    weights = examples.weights[rows] / (examples.weights[rows].sum() or 1)
    # As if each label might be wrong, so that a few rows without a mistake don't make the model certain.
    expected = 2 / (len(rows) + 2) * margins.mean(1)

    low, high = _LOWEST, _HIGHEST
    for _ in range(_SEARCH_STEPS):
        logits = -np.exp(middle := (low + high) / 2) * margins
        shares = np.exp(logits - logits.max(1, keepdims=True))
        slope = weights @ (expected - (shares * margins).sum(1) / shares.sum(1))
        low, high = (low, middle) if slope >= 0 else (middle, high)
    return np.array(np.exp(low), np.float32)
