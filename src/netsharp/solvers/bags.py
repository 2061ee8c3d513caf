"""Many linear models of one set of texts at once, by coordinate descent on the dual (Hsieh and others, 2008).

A text is a *bag*: the numbers of its n-grams. Each lane of a vector is a model of its own, for one class in
one fold, so the folds of a small problem cost nothing more.
"""

from typing import Any, NamedTuple

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import REAL, WORD
from netsharp.llvm.routines import Code, Fixed, Memory, Term, aligned, routine
from netsharp.llvm.sizes import ceil_div

_MOST_LANES, _MOST_EPOCHS = 16, 30
_SAFE_MARGIN, _EPOCHS_OF_REST = 0.15, 3
"""A row that every lane has right by this much is passed over for some epochs."""
_VALUES_AT_ONCE = 1 << 26


class Bags(NamedTuple):
    """A row's features are its n-grams' strengths, brought to length 1, and then its vector."""

    numbers: Any
    starts: Any
    squares: Any
    """The square of each n-gram's strength."""
    scales: Any
    """What each row's strengths are multiplied by."""
    vectors: Any
    vector_width: Any
    rows: Any
    ngrams: Any


class _State(NamedTuple):
    """That of some blocks of lanes. Each array is [blocks, ..., lanes]."""

    targets: Any
    costs: Any
    duals: Any
    scores: Any
    weights: Any
    """Those of the n-grams, times their strengths, and then those of the vector, and the intercept."""
    violations: Any
    rests: Any


class Solution(NamedTuple):
    weights: Array
    """As in `_State`, by output: those of the model that learned from all rows with a weight."""
    left_out: Array
    """Each row's scores by the model without its fold. A row in no fold gets those of the model of all."""


def solve_bags(
    bags: Bags,
    targets: Array,
    are_signs: bool,
    costs: Array,
    folds: Array,
    rng: np.random.Generator,
    threads: int,
    tolerance: float = 0.2,
) -> Solution:
    """`targets` is [rows, outputs]. Signs get a squared hinge, and numbers a squared error. No fold is -1."""
    (rows, outputs), models = targets.shape, int(folds.max()) + 2
    lanes = min(_MOST_LANES, 1 << (outputs * models - 1).bit_length())
    size, blocks = bags.ngrams + bags.vector_width + 1, ceil_div(outputs * models, lanes)
    weights, left_out = np.empty((size, outputs), np.float32), np.empty((rows, outputs), np.float32)
    at_once = max(threads, _VALUES_AT_ONCE // (lanes * (4 * rows + size)))
    by_model = (costs * ((folds != np.arange(-1, models - 1)[:, None]) | (folds < 0))).astype(np.float32)
    seed = rng.integers(2**31)
    for first in range(0, blocks, at_once):
        count = min(at_once, blocks - first)
        # A class's folds lie side by side, since they agree on which rows can be passed over.
        output, model = np.divmod(
            np.arange(first * lanes, (first + count) * lanes).clip(max=outputs * models - 1), models
        )
        wanted, weighed = (
            np.ascontiguousarray(x.reshape(count, lanes, rows).transpose(0, 2, 1), np.float32)
            for x in (targets.T[output], by_model[model])
        )
        duals, scores, found = (aligned((count, length, lanes)) for length in (rows, rows, size))
        state = _State(
            wanted,
            weighed,
            duals,
            scores,
            found,
            np.full(count, np.inf, np.float32),
            np.zeros((count, rows), np.uint8),
        )
        orders = np.random.default_rng(seed)
        for epoch in range(_MOST_EPOCHS):
            state.violations[state.violations < tolerance] = 0
            if not state.violations.any():
                break
            _descend(count, threads, bags, state, orders.permutation(rows), epoch, are_signs, Fixed(lanes))
        _answer(count, threads, bags, state, Fixed(lanes))
        for at, (own, which) in enumerate(zip(output.tolist(), model.tolist(), strict=True)):
            is_own = folds == which - 1
            left_out[is_own, own] = state.scores[at // lanes, is_own, at % lanes]
            if not which:
                weights[:, own] = state.weights[at // lanes, :, at % lanes]
    return Solution(weights, left_out)


def _block(bags: Bags, state: _State, block: Term, lanes: int) -> _State:
    size = bags.ngrams + bags.vector_width + 1
    sizes = [*[bags.rows * lanes] * 4, size * lanes, 1, bags.rows]
    return _State(*(array + block * each for array, each in zip(state, sizes, strict=True)))


def _score(code: Code, bags: Bags, weights: Memory, row: Term, lanes: int) -> Term:
    with code.scope():
        at, stop = code.variable(bags.starts[row]), bags.starts[row + 1]
        sums = [code.variable(0, REAL, lanes) for _ in range(4)]
        for some in (sums, sums[:1]):
            with code.while_(lambda some=some: at + len(some) <= stop):  # type: ignore[misc]
                for total in some:
                    total.add(weights.vector(bags.numbers[at].to(WORD) * lanes, lanes))
                    at.add(1)
        sums[0].set(sum(sums[1:], sums[0].now) * bags.scales[row])
        sums[1].set(weights.vector((bags.ngrams + bags.vector_width) * lanes, lanes))
        vector, dense = bags.vectors + row * bags.vector_width, weights + bags.ngrams * lanes
        with code.loop(bags.vector_width, step=2) as place:
            for step in (0, 1):
                sums[step].add(dense.vector((place + step) * lanes, lanes) * vector[place + step])
    return sums[0] + sums[1]


@routine
def _descend(
    code: Code,
    block: Term,
    bags: Bags,
    state: _State,
    order: Memory,
    epoch: Term,
    are_signs: bool,
    lanes: int,
) -> None:
    state, worst = _block(bags, state, block, lanes), code.variable(0, REAL)
    weights, length = (
        state.weights,
        (bags.vector_width > 0).to(REAL) + 2,
    )  # a row's square, with the intercept's 1

    def add(place: Term, change: Term) -> None:
        weights[place * lanes] = weights.vector(place * lanes, lanes) + change

    with code.when(state.violations[0] > 0):
        with code.loop(bags.rows) as turn, code.when(state.rests[row := order[turn]].to(WORD) <= epoch):
            target, cost, dual = (
                x.vector(row * lanes, lanes) for x in (state.targets, state.costs, state.duals)
            )
            error = target - _score(code, bags, weights, row, lanes)
            new = dual + (2 * cost * error - dual) / (2 * cost * length + 1)
            new = (new * target).at_least(0) * target if are_signs else new
            change, state.duals[row * lanes] = new - dual, new
            largest = abs(change).reduce(Term.at_least)
            worst.set(worst.at_least(largest * length))
            if are_signs:
                with code.when(largest.equals(0) & ((error * target).reduce(Term.at_least) < -_SAFE_MARGIN)):
                    state.rests[row] = epoch + 1 + _EPOCHS_OF_REST
            with code.when(largest > 0):
                scaled = change * bags.scales[row]
                with code.loop(bags.starts[row + 1], bags.starts[row]) as at:
                    add(number := bags.numbers[at].to(WORD), scaled * bags.squares[number])
                with code.loop(bags.vector_width) as place:
                    add(bags.ngrams + place, change * bags.vectors[row * bags.vector_width + place])
                add(bags.ngrams + bags.vector_width, change)
        state.violations[0] = worst


@routine
def _answer(code: Code, block: Term, bags: Bags, state: _State, lanes: int) -> None:
    state = _block(bags, state, block, lanes)
    with code.loop(bags.rows) as row:
        state.scores[row * lanes] = _score(code, bags, state.weights, row, lanes)


def bags_of(numbers: Array, starts: Array, new_numbers: Array, squares: Array) -> Bags:
    """Renumbers the n-grams in place, and drops those whose new number is -1."""
    rows, new_starts = len(starts) - 1, np.zeros_like(starts)
    bags = Bags(
        numbers,
        new_starts,
        squares,
        np.zeros(rows, np.float32),
        np.zeros(0, np.float32),
        0,
        rows,
        len(squares),
    )
    _renumber(1, 1, bags, starts, new_numbers)
    return bags


@routine
def _renumber(code: Code, _: Term, bags: Bags, starts: Memory, new_numbers: Memory) -> None:
    kept = code.variable(0)
    with code.loop(bags.rows) as row:
        square = code.variable(1e-20, REAL)
        with (
            code.loop(starts[row + 1], starts[row]) as at,
            code.when((number := new_numbers[bags.numbers[at]]) >= 0),
        ):
            bags.numbers[kept] = number
            square.add(bags.squares[number])
            kept.add(1)
        bags.starts[row + 1], bags.scales[row] = kept, (square > 1e-19).choose(1 / square.function("sqrt"), 0)
