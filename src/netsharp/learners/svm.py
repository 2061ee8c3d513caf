"""The kernel SVM, with LIBSVM's objective and its voting between pairs of classes.

In its graph, `leads` is each pair's score, as [batch, class, rival].
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import is_sparse
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.neighbours import SquaredDistances
from netsharp.learners.calibration import SHARPNESS, fit_sharpness
from netsharp.learners.learner import Examples, Fitted, Learner, centred, require_room
from netsharp.llvm.sizes import round_up
from netsharp.model.predictor import PREDICTION, PROBABILITIES, SCORES, TRAINING_ROWS
from netsharp.options import COST, MOST_COST, POSITIVE, SWITCH, WHOLE, Rule, is_real, is_whole, one_of
from netsharp.solvers.dual import Stopping
from netsharp.solvers.kernels import Kernel, KernelMatrix, KernelName, power, squared_norms
from netsharp.solvers.matrix import Matrix, matrix_for
from netsharp.solvers.one_vs_one import Pairs

_SMALLEST_BLOCK, _BLOCKS_A_CLASS = 16, 32
_MOST_ODDS = 40
"""The logarithm of the greatest odds within a pair."""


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
    squares_features = True

    @property
    def description(self) -> str:
        return f"SVM with the {'RBF' if self.kernel == 'rbf' else self.kernel} kernel, C = {self.C:g}"

    @property
    def ignores_shifts(self) -> bool:
        return self.kernel != "poly"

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
        state, count, classes, weights = _State(), examples.class_count, examples.targets[support], None
        if self.kernel == "linear":
            weights = _pair_weights(matrix, support, classes, pairs)
            products = x @ state("svm/weights", weights.reshape(count * count, -1).T)
            leads = g.reshape(products, (BATCH, count, count))
        else:
            leads = _kernel_scores(x, kernel, support, classes, pairs, state)
        leads = leads + state("svm/intercepts", pairs.intercepts)

        by_class = _ranked(leads)
        outputs = {PREDICTION: g.argmax(by_class if self.break_ties else _votes(leads))}
        outputs |= (
            {PROBABILITIES: _coupled(leads * g.state(SHARPNESS))} if self.probability else {SCORES: by_class}
        )
        scores = leads if self.decision_function_shape == "ovo" and count > 2 else by_class
        details = _details(examples, kernel, support, pairs, weights)
        return Fitted(outputs, {**state.arrays, **centre, **sharpness}, details, scores, pairs.converged)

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
    """scikit-learn's attributes. They have LIBSVM's layout, but of two classes the second is the positive."""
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


class _State:
    """Makes a node for each array that it is called with, and collects the arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def __call__(self, name: str, values: Array | float) -> Node:
        is_whole = np.asarray(values).dtype.kind == "i"
        self.arrays[name] = array = np.array(
            values, np.int32 if is_whole else np.float32, order="C", copy=None
        )
        return g.state(name, array.shape, "int32" if is_whole else "float32")


def _pair_weights(matrix: Matrix, support: Array, classes: Array, pairs: Pairs) -> Array:
    """Each pair's weights under the linear kernel, as [class, class, column]."""
    members = (support[classes == own] for own in range(len(pairs.intercepts)))
    contributions = np.stack([pairs.multipliers[rows].T @ matrix.some(rows) for rows in members])
    return np.asarray(contributions - contributions.swapaxes(0, 1))


def _kernel_scores(
    x: Node, kernel: KernelMatrix, support: Array, classes: Array, pairs: Pairs, state: _State
) -> Node:
    """Each pair's score before its intercept, from support vectors that are in the order of their classes.

    They are in padded blocks of one class each, so a vector needs a multiplier for each class, not each pair.
    """
    count = len(pairs.intercepts)
    sizes = np.bincount(classes, minlength=count)
    width = round_up(1 + len(support) // (count * _BLOCKS_A_CLASS), _SMALLEST_BLOCK)
    blocks = -(-sizes // width)
    # Round numbers let fits of about the same size share their compiled code.
    total, most = round_up(int(blocks.sum()) or 1, 4), 1 << int(max(1, blocks.max()) - 1).bit_length()
    firsts = blocks.cumsum() - blocks
    places = np.arange(len(support)) + (firsts * width - (sizes.cumsum() - sizes))[classes]
    vectors, multipliers = (
        np.zeros((total * width, kernel.matrix.width), np.float32),
        np.zeros((total * width, count)),
    )
    vectors[places], multipliers[places] = kernel.matrix.dense(support), pairs.multipliers[support]

    values = g.transpose(
        g.reshape(_kernel_values(x, kernel, vectors, state), (BATCH, total, width)), (1, 0, 2)
    )
    by_block = values @ state("svm/multipliers", multipliers.reshape(total, width, count))
    own = g.gather(by_block, state("svm/blocks", firsts[:, None] + np.arange(most)))
    is_used = state("svm/used blocks", (np.arange(most) < blocks[:, None]).reshape(count, most, 1, 1) * 1.0)
    contributions = g.transpose(g.reduce_sum(own * is_used, 1), (1, 0, 2))  # [batch, class, rival]
    return contributions - g.transpose(contributions, (0, 2, 1))


def _kernel_values(x: Node, kernel: KernelMatrix, vectors: Array, state: _State) -> Node:
    formula = kernel.kernel
    gamma = state("svm/gamma", float(formula.gamma))
    if kernel.from_differences:
        return g.exp(SquaredDistances()(x, state(TRAINING_ROWS, vectors)) * -gamma)
    products = x @ g.matrix_transpose(state(TRAINING_ROWS, vectors))
    if formula.name == "poly":
        return power(products * gamma + state("svm/coef0", float(formula.coef0)), formula.degree)
    norms = state("svm/norms", np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return g.exp(g.maximum(0, g.reduce_sum(x * x, 1, keepdims=True) + norms - 2 * products) * -gamma)


def _votes(leads: Node) -> Node:
    """The pairs that each class wins. A draw goes to the later class."""
    classes = g.iota(leads.shape[1])
    wins = (leads > 0) | (g.equal(leads, 0) & (classes < g.reshape(classes, (leads.shape[1], 1))))
    return g.reduce_sum(g.cast(wins, "float32"), 2)


def _ranked(leads: Node) -> Node:
    """Each class's votes, plus less than half a vote for its leads. With two classes, it is the lead."""
    total = g.reduce_sum(leads, 2)
    return total if leads.shape[1] == 2 else _votes(leads) + total / (3 * (abs(total) + 1))


def _coupled(log_odds: Node) -> Node:
    """Each class's probability, from the odds within each pair (Price and others, 1994)."""
    shares = 1 / g.reduce_sum(g.exp(g.minimum(_MOST_ODDS, -log_odds)), 2)
    return shares / g.reduce_sum(shares, 1, keepdims=True)
