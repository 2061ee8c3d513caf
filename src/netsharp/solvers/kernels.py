"""An SVM's kernel between a few rows and many, and a cache of the kernel matrix's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.llvm.builder import DOUBLE, REAL
from netsharp.llvm.routines import Code, Fixed, Memory, Scratch, Term, routine
from netsharp.llvm.routines.tiles import TILE_ROWS, Form, pack, strip_width, tile
from netsharp.llvm.sizes import ceil_div, round_up
from netsharp.llvm.target import host
from netsharp.solvers.matrix import Matrix

KernelName: TypeAlias = Literal["linear", "rbf", "poly"]
_Real = TypeVar("_Real", Term, Node)

PADDING = 128
"""Rows of kernel values are a multiple of this long."""
_SPARSE_VECTORS = 8
_PACKED_VALUES, _LONGEST_SPAN = 1 << 16, 1024
_ROWS_A_TASK = 1024
_COLUMNS_A_TASK = 2048
_NOWHERE = -1
_LARGEST_VALUE = 1e36
_MOST_CANCELLATION = 200
"""While gamma times a squared norm is below this, float32 products give the RBF kernel to about 1e-4."""


@dataclass(frozen=True)
class Kernel:
    name: KernelName
    gamma: float
    degree: int = 3
    coef0: float = 0.0


def power(base: _Real, degree: int) -> _Real:
    if degree <= 1:
        return base if degree else base * 0 + 1
    root = power(base * base, degree // 2)
    return root * base if degree % 2 else root


class _Formula(NamedTuple):
    """A `Kernel` as a routine takes it."""

    name: Any
    gamma: Any
    degree: Any
    coef0: Any
    norms: Any
    """The rows' squared norms, or None if the RBF kernel is computed from differences."""


class _Rows(NamedTuple):
    numbers: Any
    size: Any


def squared_norms(matrix: Matrix, threads: int) -> Array:
    norms = np.empty(matrix.rows, np.float32)
    _squared_norms(ceil_div(matrix.rows, _ROWS_A_TASK), threads, matrix, norms)
    return norms


class KernelMatrix:
    """The kernel between every two rows of a matrix, of which `fill` computes a part."""

    def __init__(self, matrix: Matrix, kernel: Kernel, norms: Array) -> None:
        largest = float(norms.max())
        base = kernel.gamma * largest + abs(kernel.coef0) if kernel.name == "poly" else 1
        if not (largest < _LARGEST_VALUE and kernel.degree * log(max(1, base)) < log(_LARGEST_VALUE)):
            raise NetsharpError(
                "the kernel's values overflow; scale the features, or lower gamma or the degree"
            )
        cancellation = kernel.gamma * np.partition(norms, -1 - len(norms) // 100)[-1 - len(norms) // 100]
        self.from_differences = bool(kernel.name == "rbf" and cancellation > _MOST_CANCELLATION)
        """Whether distances made from products would lose too many digits."""
        self.matrix, self.kernel = matrix, kernel
        used = None if self.from_differences else norms
        self._formula = _Formula(
            kernel.name, float(kernel.gamma), Fixed(kernel.degree), float(kernel.coef0), used
        )

    def fill(self, left: Array, right: Array, out: Array, places: Array, threads: int) -> None:
        """Sets `out[places[i], j]` to the kernel of the rows `left[i]` and `right[j]`."""
        matrix, target = self.matrix, host()
        skips_zeros = matrix.is_sparse and not self.from_differences
        width = _SPARSE_VECTORS * target.lanes if skips_zeros else strip_width(target)
        fitting = min(_PACKED_VALUES // matrix.width, _LONGEST_SPAN, ceil_div(len(right), 2 * threads))
        span = round_up(max(1, fitting), width)
        dense = None if skips_zeros else matrix.dense(left).astype(np.float32, copy=False)
        sides = _Rows(left, len(left)), _Rows(right, len(right))
        room = Scratch(span * matrix.width), Scratch(span)
        tasks = ceil_div(len(right), span)
        results = out, out.shape[1], places
        _fill(tasks, threads, matrix, self._formula, *sides, dense, span, *results, *room)


@routine
def _squared_norms(code: Code, task: Term, matrix: Matrix, norms: Memory) -> None:
    with code.share(task, _ROWS_A_TASK, matrix.rows) as row:
        first = matrix.starts[row] if matrix.is_sparse else row * matrix.width
        size = (matrix.starts[row + 1] - first).to(row.element) if matrix.is_sparse else matrix.width
        total = code.variable(0, DOUBLE, code.lanes)

        def add(at: Term, read: Callable[[Memory], Term]) -> None:
            stored = read(matrix.values + first).to(REAL)
            values = (stored - (0 if matrix.is_sparse else read(matrix.centre))).to(DOUBLE)
            total.add(values * values)

        code.along(size, code.lanes, add)
        norms[row] = total.sum()


@routine
def _fill(
    code: Code,
    task: Term,
    matrix: Matrix,
    formula: _Formula,
    left: _Rows,
    right: _Rows,
    dense_left: Memory | None,
    span: Term,
    out: Memory,
    stride: Term,
    places: Memory,
    strips: Memory,
    norms: Memory,
) -> None:
    """A task packs a span of the right rows into strips, and runs all the left ones past them."""
    width = strip_width(code.target) if dense_left else _SPARSE_VECTORS * code.lanes
    count = (right.size - task * span).at_most(span)

    def right_row(at: Term) -> Term:
        numbers: Memory = right.numbers
        return numbers[task * span + at.at_most(count - 1)]

    def scatter(value_of: Callable[[Term], Term]) -> None:
        with code.loop(count) as at, matrix.each_entry(code, right_row(at)) as (column, value):
            strips[(at & -width) * matrix.width + column * width + (at & (width - 1))] = value_of(value)

    def finish(row: Term, at: Term, sums: Term) -> None:
        if formula.name == "poly":
            sums = power(sums * formula.gamma.to(REAL) + formula.coef0.to(REAL), formula.degree)
        elif formula.name == "rbf":
            if formula.norms:
                sums = (formula.norms[left.numbers[row]] + norms.vector(at, width) - 2 * sums).at_least(0)
            sums = (sums * -formula.gamma.to(REAL)).function("exp")
        out[places[row] * stride + task * span + at] = sums

    if formula.norms:
        with code.loop(count) as at:
            norms[at] = formula.norms[right_row(at)]
    if matrix.is_sparse:
        scatter(lambda value: value)
    else:
        with code.loop(count, step=width) as first:
            pack(
                code,
                lambda at: matrix.values + right_row(first + at) * matrix.width,
                matrix.width,
                strips + first * matrix.width,
                matrix.centre,
            )

    with (
        code.loop(left.size, step=TILE_ROWS if dense_left else 1) as first,
        code.loop(count, step=width) as at,
    ):
        strip = strips + at * matrix.width
        if dense_left:
            rows = [
                dense_left + (first + row).at_most(left.size - 1) * matrix.width for row in range(TILE_ROWS)
            ]
            zero, held = code.constant(0, REAL, width), code.local(REAL, TILE_ROWS * width)
            form: Form = "product" if formula.norms else "euclidean"
            for number, sums in enumerate(tile(code, rows, strip, matrix.width, form, zero)):
                held[number * width] = sums
            with code.loop((left.size - first).at_most(TILE_ROWS)) as row:
                finish(first + row, at, held.vector(row * width, width))
        else:
            sums = matrix.product(code, left.numbers[first], lambda k: strip.vector(k * width, width))
            finish(first, at, sums)
    if matrix.is_sparse:
        scatter(lambda value: value.like(0))


class KernelCache:
    """Caches the kernel's rows for one list of rows. `memory` is float32, with room for at least one."""

    def __init__(self, kernel: KernelMatrix, rows: Array, memory: Array, threads: int) -> None:
        self._kernel, self._rows, self._threads = kernel, rows, threads
        stride = round_up(len(rows), PADDING)
        count = min(len(rows), len(memory) // stride)
        self._values = memory[: count * stride].reshape(count, stride)
        self._place_of, self._owners = np.full(len(rows), _NOWHERE), np.full(count, _NOWHERE)
        self._last_uses, self._clock = np.zeros(count, np.int64), 0
        self.computed = 0

    @property
    def has_overflowed(self) -> bool:
        return self.computed > len(self._owners)

    def weighted_sum(self, members: Array, weights: Array, will_recur: Array) -> Array:
        """Sums these members' kernel rows in float64. Those that will not recur are evicted first."""
        total = np.zeros(self._values.shape[1])
        ranked = np.argsort(self._place_of[members] == _NOWHERE, kind="stable")
        tasks = ceil_div(len(total), _COLUMNS_A_TASK)
        for start in range(0, len(members), len(self._owners)):
            some = ranked[start : start + len(self._owners)]
            places = self._fetch(members[some])
            self._last_uses[places[~will_recur[some]]] = -1
            _add_rows(tasks, self._threads, self._values, len(total), places, weights[some], len(some), total)
        return total[: len(self._rows)]

    def _fetch(self, members: Array) -> Array:
        self._clock += 1
        places = self._place_of[members]
        missing = members[places == _NOWHERE]
        self._last_uses[places[places != _NOWHERE]] = self._clock
        if len(missing):
            freed = self._last_uses.argsort(kind="stable")[: len(missing)]
            evicted = self._owners[freed]
            self._place_of[evicted[evicted != _NOWHERE]] = _NOWHERE
            self._owners[freed], self._place_of[missing], self._last_uses[freed] = missing, freed, self._clock
            self._kernel.fill(self._rows[missing], self._rows, self._values, freed, self._threads)
            self.computed += len(missing)
        return np.asarray(self._place_of[members])


@routine
def _add_rows(
    code: Code,
    task: Term,
    values: Memory,
    stride: Term,
    places: Memory,
    weights: Memory,
    count: Term,
    total: Memory,
) -> None:
    lanes = 2 * code.lanes
    with code.loop(count) as member:
        row, weight = values + places[member] * stride, weights[member]
        with code.share(task, _COLUMNS_A_TASK, stride, step=lanes) as at:
            total[at] = total.vector(at, lanes) + row.vector(at, lanes).to(DOUBLE) * weight
