"""The kernel SVM, with LIBSVM's objective and its voting between pairs of classes."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import is_sparse
from netsharp.graph import Array
from netsharp.learners.calibration import SHARPNESS, fit_sharpness
from netsharp.learners.learner import Examples, Fitted, Learner, centred, require_room
from netsharp.learners.svm_graph import coupled, kernel_scores, linear_scores, pair_weights, ranked, votes
from netsharp.model.predictor import PREDICTION, PROBABILITIES, SCORES
from netsharp.options import COST, MOST_COST, POSITIVE, SWITCH, WHOLE, Rule, is_real, is_whole, one_of
from netsharp.solvers.dual import Stopping
from netsharp.solvers.kernels import Kernel, KernelMatrix, KernelName, squared_norms
from netsharp.solvers.matrix import Matrix, matrix_for
from netsharp.solvers.pairs import Pairs


@dataclass(frozen=True)
class KernelSvm(Learner):
    C: float = 1.0
    kernel: KernelName = "rbf"
    degree: int = 3
    gamma: float | Literal["scale", "auto"] = "scale"
    coef0: float = 0.0
    probability: bool = False
    tol: float = 1e-3
    cache_size: float = 200
    max_iter: int = -1
    decision_function_shape: Literal["ovr", "ovo"] = "ovr"
    break_ties: bool = False
    rules: ClassVar[dict[str, Rule]] = {
        "C": COST,
        "kernel": one_of(("rbf", "linear", "poly")),
        "degree": WHOLE,
        "gamma": (
            lambda value: is_real(value) or str(value) in ("scale", "auto"),
            '"scale", "auto" or a number from 0',
        ),
        "coef0": (lambda value: is_real(value, least=-1e38), "a number"),
        "probability": SWITCH,
        "tol": POSITIVE,
        "cache_size": POSITIVE,
        "max_iter": (
            lambda value: is_whole(value, -1) and value != 0,
            "a whole number from 1, or -1 for the usual limit",
        ),
        "decision_function_shape": one_of(("ovr", "ovo")),
        "break_ties": SWITCH,
    }
    most_categories = 100

    @property
    def description(self) -> str:
        return f"SVM with the {'RBF' if self.kernel == 'rbf' else self.kernel} kernel, C = {self.C:g}"

    @property
    def ignores_shifts(self) -> bool:
        return self.kernel != "poly"

    @property
    def squares_features(self) -> bool:
        return True

    def fit(self, examples: Examples) -> Fitted:
        matrix = matrix_for(examples.features, examples.threads, may_centre=self.ignores_shifts)
        if self.kernel != "linear" and is_sparse(examples.features):
            require_room(matrix.rows, matrix.width)
        norms = squared_norms(matrix, examples.threads)
        formula = Kernel(
            self.kernel, self._gamma(matrix, norms, examples.origins), int(self.degree), self.coef0
        )
        kernel, stopping = (
            KernelMatrix(matrix, formula, norms),
            Stopping(self.tol, None if self.max_iter < 0 else int(self.max_iter)),
        )

        def solve(left_out: Array) -> Pairs:
            costs = examples.weights * min(self.C, MOST_COST)
            costs[left_out] = 0
            return Pairs(
                kernel,
                examples.targets,
                examples.class_count,
                costs,
                stopping,
                int(self.cache_size * 2**20),
                examples.threads,
            )

        sharpness = (
            {SHARPNESS: fit_sharpness(examples, lambda rows: solve(rows).margins[rows])}
            if self.probability
            else {}
        )
        pairs = solve(np.zeros(0, int))
        support = np.flatnonzero(pairs.multipliers.any(1))
        support = support[examples.targets[support].argsort(kind="stable")]
        x, centre = centred(examples.node, matrix.centre)
        classes, weights = examples.targets[support], None
        if self.kernel == "linear":
            weights = pair_weights(matrix, support, classes, pairs)
            leads, arrays = linear_scores(x, weights, pairs)
        else:
            leads, arrays = kernel_scores(x, kernel, support, classes, pairs)

        by_class = ranked(leads)
        outputs = {PREDICTION: g.argmax(by_class if self.break_ties else votes(leads))}
        outputs |= (
            {PROBABILITIES: coupled(leads * g.state(SHARPNESS))} if self.probability else {SCORES: by_class}
        )
        scores = leads if self.decision_function_shape == "ovo" and examples.class_count > 2 else by_class
        details = _details(examples, kernel, support, pairs, weights)
        return Fitted(outputs, {**arrays, **centre, **sharpness}, details, scores, pairs.converged)

    def _gamma(self, matrix: Matrix, norms: Array, origins: Array) -> float:
        if self.gamma != "scale" or self.kernel == "linear":
            return 1 / matrix.width if isinstance(self.gamma, str) else float(self.gamma)
        means = matrix.column_means()
        variance = (
            norms.mean(dtype=np.float64) / matrix.width
            - np.square(means).mean()
            + np.var(means + matrix.centre + origins)
        )
        return float(1 / (matrix.width * variance)) if variance > 1e-37 else 1.0


def _details(
    examples: Examples, kernel: KernelMatrix, support: Array, pairs: Pairs, weights: Array | None
) -> dict[str, Any]:
    """In LIBSVM's layout, but for two classes scikit-learn makes the second one the positive."""
    count, classes, matrix = examples.class_count, examples.targets[support], kernel.matrix
    sign, upper = -1 if count == 2 else 1, np.triu_indices(count, 1)
    rivals = np.arange(count - 1) + (np.arange(count - 1) >= classes[:, None])
    signed = np.take_along_axis(pairs.multipliers[support], rivals, 1) * np.where(
        rivals > classes[:, None], sign, -sign
    )
    details = {
        "support": support.astype(np.int32),
        "n_support": np.bincount(classes, minlength=count).astype(np.int32),
        "support_vectors": examples.features[support] + examples.origins
        if examples.origins.any()
        else examples.features[support],
        "dual_coef": signed.T,
        "intercept": sign * pairs.intercepts[upper],
        "n_iter": pairs.steps[upper],
        "gamma": kernel.kernel.gamma,
        "fit_status": int(not pairs.converged),
    }
    if weights is not None:
        details["coef"] = sign * weights[upper]
        details["intercept"] = details["intercept"] - details["coef"] @ (matrix.centre + examples.origins)
    return details
