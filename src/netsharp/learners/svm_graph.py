"""A kernel SVM's predictions as graph. `leads` is [batch, class, rival]: each pair's score."""

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.neighbours import SquaredDistances
from netsharp.llvm.target import round_up
from netsharp.model.predictor import TRAINING_ROWS
from netsharp.solvers.kernels import KernelMatrix, power
from netsharp.solvers.matrix import Matrix
from netsharp.solvers.pairs import Pairs

_SMALLEST_BLOCK, _BLOCKS_A_CLASS = 16, 32
_MOST_ODDS = 40
"""As a logarithm."""


class _State:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def __call__(self, name: str, values: Array | float) -> Node:
        is_whole = np.asarray(values).dtype.kind == "i"
        self.arrays[name] = array = np.array(
            values, np.int32 if is_whole else np.float32, order="C", copy=None
        )
        return g.state(name, array.shape, "int32" if is_whole else "float32")


def pair_weights(matrix: Matrix, support: Array, classes: Array, pairs: Pairs) -> Array:
    """Of the linear kernel: [class, class, column]."""
    members = (support[classes == own] for own in range(len(pairs.intercepts)))
    pulls = np.stack([pairs.multipliers[rows].T @ matrix.some(rows) for rows in members])
    return np.asarray(pulls - pulls.swapaxes(0, 1))


def linear_scores(x: Node, weights: Array, pairs: Pairs) -> tuple[Node, dict[str, Array]]:
    """`leads` and its arrays, from `pair_weights`."""
    state, count = _State(), len(pairs.intercepts)
    leads = g.reshape(x @ state("svm/weights", weights.reshape(count * count, -1).T), (BATCH, count, count))
    return leads + state("svm/intercepts", pairs.intercepts), state.arrays


def kernel_scores(
    x: Node, kernel: KernelMatrix, support: Array, classes: Array, pairs: Pairs
) -> tuple[Node, dict[str, Array]]:
    """`leads` and its arrays. The support vectors are in the order of their classes."""
    state = _State()
    pulls = _pulls(x, kernel, support, classes, pairs, state)
    return pulls - g.transpose(pulls, (0, 2, 1)) + state("svm/intercepts", pairs.intercepts), state.arrays


def _pulls(
    x: Node, kernel: KernelMatrix, support: Array, classes: Array, pairs: Pairs, state: _State
) -> Node:
    """[batch, class, class]: what the first's support vectors add against the second.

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
    return g.transpose(g.reduce_sum(own * is_used, 1), (1, 0, 2))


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


def votes(leads: Node) -> Node:
    """A drawn pair goes to the later class."""
    classes = g.iota(leads.shape[1])
    wins = (leads > 0) | (g.equal(leads, 0) & (classes < g.reshape(classes, (leads.shape[1], 1))))
    return g.reduce_sum(g.cast(wins, "float32"), 2)


def ranked(leads: Node) -> Node:
    """A score for each class: its votes, and less than half a vote by its leads. Of two, just the lead."""
    total = g.reduce_sum(leads, 2)
    return total if leads.shape[1] == 2 else votes(leads) + total / (3 * (abs(total) + 1))


def coupled(log_odds: Node) -> Node:
    """Each class's probability, from the odds within each pair (Price and others, 1994)."""
    shares = 1 / g.reduce_sum(g.exp(g.minimum(_MOST_ODDS, -log_odds)), 2)
    return shares / g.reduce_sum(shares, 1, keepdims=True)
