"""Least squares, logistic regression and the linear SVM."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node
from netsharp.learners.calibration import SHARPNESS, fit_sharpness
from netsharp.learners.learner import Examples, Fitted, Learner, centred, label_scaling
from netsharp.model.predictor import PREDICTION, PROBABILITIES, SCORES
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, in_label_units
from netsharp.options import COST, COUNT, POSITIVE, SWITCH, Rule, one_of
from netsharp.solvers.lbfgs import Minimum
from netsharp.solvers.least_squares import solve_least_absolute, solve_least_squares
from netsharp.solvers.linear import solve_linear
from netsharp.solvers.linear_loss import Labels, Loss
from netsharp.solvers.linear_objective import LinearProblem
from netsharp.solvers.matrix import centre_for, matrix_for

_WEIGHTS, _INTERCEPTS = "linear/weights", "linear/intercepts"
_AS_GOOD_AS_NO_PENALTY = 1e10
_NEGLIGIBLE_LOSS = 0.01
"""The share of the lightest row's cost at which to stop. Unpenalised, separable classes have no minimum."""


@dataclass(frozen=True)
class LeastSquares(Learner):
    fit_intercept: bool = True
    rules: ClassVar[dict[str, Rule]] = {"fit_intercept": SWITCH}
    tasks = ("regress",)
    description = "linear regression"

    @property
    def ignores_shifts(self) -> bool:
        return self.fit_intercept

    def fit(self, examples: Examples) -> Fitted:
        targets, is_precise = examples.targets, examples.precise is not None
        features = examples.precise if is_precise else examples.features
        solve = solve_least_absolute if examples.is_absolute else solve_least_squares
        found = solve(
            features,
            targets.reshape(len(targets), -1),
            examples.row_weights,
            self.fit_intercept,
            examples.threads,
        )
        centre = centre_for(examples.features)
        intercepts = found.intercepts + found.weights @ (centre + is_precise * examples.origins)
        answers, arrays, details = _affine(examples, centre, found.weights, intercepts)
        if scaling := label_scaling(examples):
            offset, spread = scaling[TARGET_OFFSET], scaling[TARGET_SPREAD]
            scaled = (found.weights.T / spread).T, (intercepts - offset) / spread
            answers, arrays, _ = _affine(examples, centre, *scaled)
            answers, arrays = in_label_units(answers, spread.shape), arrays | scaling
        if targets.ndim == 1:
            details = {name: array[0] for name, array in details.items()}
        answers = g.reshape(answers, (BATCH,)) if answers.shape[1] == 1 else answers
        return Fitted({PREDICTION: answers}, arrays, {**details, "rank": found.rank}, None, found.converged)


@dataclass(frozen=True)
class Logistic(Learner):
    C: float = 1.0
    fit_intercept: bool = True
    tol: float = 1e-4
    max_iter: int = 1000
    intercept_scaling: float | None = None
    """If this is given, the intercept is penalised as in LIBLINEAR."""
    rules: ClassVar[dict[str, Rule]] = {
        "C": COST,
        "intercept_scaling": POSITIVE,
        "fit_intercept": SWITCH,
        "tol": POSITIVE,
        "max_iter": COUNT,
    }

    @property
    def description(self) -> str:
        return f"logistic regression, C = {self.C:g}"

    @property
    def ignores_shifts(self) -> bool:
        return self.fit_intercept and self.intercept_scaling is None

    def fit(self, examples: Examples) -> Fitted:
        if self.intercept_scaling and examples.class_count > 2:
            raise NetsharpError(
                'the solver "liblinear" is for two classes; leave it out, or use OneVsRestClassifier'
            )
        matrix = matrix_for(examples.features, examples.threads, may_centre=self.ignores_shifts)
        costs = examples.weights * min(self.C, _AS_GOOD_AS_NO_PENALTY)
        is_free = self.C > _AS_GOOD_AS_NO_PENALTY
        problem = LinearProblem(
            matrix,
            _labels(examples, costs, costs),
            "logistic",
            (self.intercept_scaling or np.inf) ** -2 if self.fit_intercept else None,
            examples.threads,
            _NEGLIGIBLE_LOSS * costs.min(where=costs > 0, initial=costs.max()) if is_free else 0,
        )
        found = solve_linear(problem, self.tol, self.max_iter)
        scores, arrays, details = _affine(examples, matrix.centre, found.point[:, :-1], found.point[:, -1])
        by_class = _by_class(scores)
        outputs = {
            PREDICTION: g.argmax(by_class),
            PROBABILITIES: g.softmax(by_class * (0.5 if scores is not by_class else 1)),
        }
        return Fitted(
            outputs, arrays, {**details, "n_iter": np.array([found.steps])}, scores, found.converged
        )


@dataclass(frozen=True)
class LinearSvm(Learner):
    C: float = 1.0
    loss: Loss = "squared_hinge"
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    probability: bool = False
    tol: float = 1e-4
    max_iter: int = 1000
    rules: ClassVar[dict[str, Rule]] = {
        **Logistic.rules,
        "C": POSITIVE,
        "loss": one_of(("squared_hinge", "hinge")),
        "probability": SWITCH,
    }
    ignores_shifts = False  # the intercept is penalised like a weight

    @property
    def description(self) -> str:
        return f"linear SVM, C = {self.C:g}"

    def fit(self, examples: Examples) -> Fitted:
        matrix = matrix_for(examples.features, examples.threads, may_centre=False)
        penalty = self.intercept_scaling**-2 if self.fit_intercept else None

        def solve(left_out: Array) -> Minimum:
            costs = np.full(matrix.rows, float(self.C)) * (
                1 if examples.row_weights is None else examples.row_weights
            )
            costs[left_out] = 0
            own = costs * examples.class_weights[examples.targets]
            # As in LIBLINEAR, a class's weight counts only in its own contest against the rest.
            labels = _labels(examples, own, own if examples.class_count == 2 else costs)
            return solve_linear(
                LinearProblem(matrix, labels, self.loss, penalty, examples.threads), self.tol, self.max_iter
            )

        def margins_without(rows: Array) -> Array:
            point = solve(rows).point
            scores = examples.features[rows] @ point[:, :-1].T.astype(np.float32) + point[:, -1]
            scores = np.hstack([-scores, scores]) if len(point) == 1 else scores
            return np.asarray(np.take_along_axis(scores, examples.targets[rows, None], 1) - scores)

        found = solve(np.zeros(0, int))
        scores, arrays, details = _affine(examples, matrix.centre, found.point[:, :-1], found.point[:, -1])
        by_class = _by_class(scores)
        outputs = {PREDICTION: g.argmax(by_class)}
        if self.probability:
            arrays[SHARPNESS] = fit_sharpness(examples, margins_without)
            outputs[PROBABILITIES] = g.softmax(by_class * g.state(SHARPNESS))
        else:
            outputs[SCORES] = by_class
        return Fitted(outputs, arrays, {**details, "n_iter": found.steps}, scores, found.converged)


def _labels(examples: Examples, costs: Array, other_costs: Array) -> Labels:
    outputs = 1 if examples.class_count == 2 else examples.class_count
    return Labels(examples.targets.astype(np.int32), outputs, costs, other_costs)


def _affine(
    examples: Examples, centre: Array, weights: Array, intercepts: Array
) -> tuple[Node, dict[str, Array], dict[str, Any]]:
    """Build the graph of a linear model's scores, and give it with its arrays and its `details`.

    `weights` is [outputs, columns], and applies to rows from which `centre` has been subtracted.
    """
    x, arrays = centred(examples.node, centre)
    with np.errstate(over="ignore"):
        arrays |= {
            _WEIGHTS: np.ascontiguousarray(weights.T, np.float32),
            _INTERCEPTS: intercepts.astype(np.float32),
        }
    scores = x @ g.state(_WEIGHTS, weights.T.shape) + g.state(_INTERCEPTS, intercepts.shape)
    return (
        scores,
        arrays,
        {"coef": weights.copy(), "intercept": intercepts - weights @ (centre + examples.origins)},
    )


def _by_class(scores: Node) -> Node:
    """A score for each class. A single score stands for the second of two classes."""
    return g.concat([-scores, scores], 1) if scores.shape[1] == 1 else scores
