"""The code that grows one tree, always by the split that gains most.

A row's gradient and Hessian are rounded to integers, and kept as the two halves of a 64-bit *pair*. One
addition then sums both. Sums of integers are exact, so any number of threads gives the same tree, and a
leaf's histogram is exactly its parent's less its sibling's.

Each member of a team keeps to its own rows. After a split, each makes the histogram of its rows in the
smaller child. They add those up and scan them, block by block, and then all choose the same next split.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from netsharp.llvm.builder import BYTE, INT, REAL, WORD
from netsharp.llvm.routines import Code, Memory, Team, Term, aligned
from netsharp.llvm.target import CACHE_LINE
from netsharp.solvers.boosting.bins import BLOCK, CHUNK, Bins

MOST_LEAVES = 256
"""A leaf's number is one byte."""
_ROWS_AT_ONCE, _ROWS_AHEAD = 2048, 16
_LEAST_GAIN = 1e-5
"""As a share of the leaf's own term. Less may be mere rounding."""
_UNLUCKY = 1e-3
"""The share of its gain that a column keeps if it is not drawn. It still wins where no other can split."""


class Limits(NamedTuple):
    """How far a tree may grow. Sums of Hessians are in the units of the pairs."""

    leaves: Any
    depth: Any
    least_hessian: Any
    penalty: Any
    column_share: Any


class Workspace(NamedTuple):
    """The memory of one or more teams. The first axis of each array is the team's, or else the member's."""

    pairs: Any
    rows: Any
    """The rows that were drawn, with each leaf's together."""
    spare_rows: Any
    histograms: Any
    gains: Any
    """For each of two children and each column, the gain of its best split."""
    splits: Any
    """For the same: that split's cut, and the sums to its left and its right."""
    own_histograms: Any

    @staticmethod
    def of(bins: Bins, leaves: int, teams: int, members: int) -> "Workspace":
        cells = int(bins.starts[-1])
        return Workspace(
            aligned((teams, bins.rows), np.int64),
            aligned((teams, bins.rows + _ROWS_AHEAD), np.int32),
            aligned((teams, bins.rows), np.int32),
            aligned((teams, leaves, cells), np.int64),
            aligned((teams, 2, bins.width)),
            aligned((teams, 3, 2, bins.width), np.int64),
            aligned((teams * members, cells), np.int64),
        )

    def part(self, bins: Bins, leaves: Term, team: Term, worker: Term) -> "Workspace":
        """Within a routine, the memory of one team and one of its members."""
        cells = bins.starts[bins.width // BLOCK]
        sizes = bins.rows, bins.rows + _ROWS_AHEAD, bins.rows, leaves * cells, 2 * bins.width, 6 * bins.width
        *shared, own = self
        return Workspace(
            *(x + team * size for x, size in zip(shared, sizes, strict=True)), own + worker * cells
        )  # type: ignore[call-arg]


class Split(IntEnum):
    """The fields of a split that has been made."""

    LEAF = 0
    COLUMN = 1
    CUT = 2
    """Twice the last bin on the left, plus 1 if gaps go right."""


def paired(gradient: Term, hessian: Term) -> Term:
    return gradient.to(INT).to(WORD) << 32 | hessian.to(INT).to(WORD)


def gradient_of(pair: Term) -> Term:
    return (pair >> 32).to(INT).to(REAL)


def hessian_of(pair: Term) -> Term:
    return pair.to(INT).to(REAL)


class Tree:
    """Emits the growth of a tree. Every member keeps a copy of it on its own stack."""

    def __init__(
        self, code: Code, team: Team, bins: Bins, limits: Limits, work: Workspace, seed: Term
    ) -> None:
        self._code, self._team, self._bins, self._limits, self._work = code, team, bins, limits, work
        self._seed, self._blocks = seed, bins.width // BLOCK
        self._cells = bins.starts[self._blocks]
        self.count = code.variable(1)
        """The number of leaves."""
        self.splits = code.local(INT, MOST_LEAVES * len(Split))
        self.sums, self._starts, self._stops, self._depths, self._slots = self._by_leaf(5)
        """Each leaf's pair; the span of the member's rows in it; its depth; the place of its histogram."""
        self._columns, self._cuts, self._lefts, self._rights = self._by_leaf(4)
        self._gains = code.local(REAL, MOST_LEAVES)
        """These five describe each leaf's best split."""

    def _by_leaf(self, count: int) -> list[Memory]:
        return [self._code.local(WORD, MOST_LEAVES) for _ in range(count)]

    def grow(self, start: Term, stop: Term) -> None:
        """Grows it from the member's span of the drawn rows."""
        code = self._code
        self._starts[0], self._stops[0] = start, stop
        self.sums[0] = self._depths[0] = self._slots[0] = 0
        with code.scope():
            smaller, larger, new_leaves = code.variable(0), code.variable(0), code.variable(1)
            with code.while_(lambda: new_leaves > 0):
                self._count(smaller.now)
                self._team.wait()
                self._scan_blocks(smaller.now, larger.now, new_leaves.now)
                self._team.wait()
                with code.loop(new_leaves) as child:
                    self._choose_split(child.equals(0).choose(smaller, larger), child)
                new_leaves.set(0)
                best = code.variable(self._best(self._gains, self.count))
                with code.while_(lambda: new_leaves.equals(0) & self._can_split(best)):
                    left, right = best.now, self.count.now
                    self._split(left)
                    with code.when(self._may_go_on(left, right)):
                        self._partition(left, right)
                        is_left = hessian_of(self.sums[left]) < hessian_of(self.sums[right])
                        smaller.set(is_left.choose(left, right))
                        larger.set(is_left.choose(right, left))
                        self._slots[larger], self._slots[smaller] = self._slots[left], right
                        new_leaves.set(2)
                    best.set(self._best(self._gains, self.count))

    def add_to(self, scores: Memory, values: Memory, first_chunk: Term, last_chunk: Term) -> None:
        """Adds its leaf's value to each row's score. The rows are swept as in `frontends/forest.py`."""
        code, found = self._code, self._code.local(BYTE, CHUNK)
        with code.loop(last_chunk * CHUNK, first_chunk * CHUNK, CHUNK) as first:
            with code.scope():
                leaves = code.variable(0, BYTE, CHUNK)
                with code.loop(self.count - 1) as number:
                    divided, column, cut = (self.splits[number * len(Split) + field] for field in Split)
                    bins = self._bins.by_column + (column.to(WORD) * self._bins.rows + first)
                    for line in range(0, CHUNK, CACHE_LINE):
                        (bins + (2 * CHUNK + line)).prefetch()
                    moves = leaves.equals(divided.to(BYTE)) & _goes_right(bins.vector(0, CHUNK), cut)
                    leaves.set(moves.choose((number + 1).to(BYTE), leaves))
                found[0] = leaves
            with code.loop(CHUNK, step=4) as row:
                added = code.joined([values[found[row + lane]] for lane in range(4)])
                scores[first + row] = scores.vector(first + row, 4) + added

    def _count(self, leaf: Term) -> None:
        """Makes the histogram of the member's rows in a leaf, a block at a time so that it stays cached."""
        code, bins, work = self._code, self._bins, self._work
        with code.loop(self._cells, step=BLOCK) as at:
            work.own_histograms[at] = code.constant(0, WORD, BLOCK)
        stop = self._stops[leaf]
        with code.loop(stop, self._starts[leaf], _ROWS_AT_ONCE) as first, code.loop(self._blocks) as block:
            cells, by_row = work.own_histograms + bins.starts[block], bins.by_row + block * BLOCK
            real = (bins.columns - block * BLOCK).at_most(BLOCK) + 3 & -4
            for width in range(4, BLOCK + 1, 4):
                with (
                    code.when(real.equals(width)),
                    code.loop(stop.at_most(first + _ROWS_AT_ONCE), first) as at,
                ):
                    row, later = work.rows[at].to(WORD), work.rows[at + _ROWS_AHEAD].to(WORD)
                    (by_row + later * bins.width).prefetch()
                    (work.pairs + later).prefetch()
                    pair, own = work.pairs[row], by_row + row * bins.width
                    for column in range(width):
                        cell = cells + own[column].to(WORD) * BLOCK + column
                        cell[0] = cell[0] + pair

    def _scan_blocks(self, smaller: Term, larger: Term, new_leaves: Term) -> None:
        """Completes the new leaves' histograms, and finds each column's best split."""
        code, work, team = self._code, self._work, self._team
        small, large = (self._slots[leaf] * self._cells for leaf in (smaller, larger))
        firsts = work.own_histograms + (0 - team.member * self._cells)
        with code.loop(self._blocks, team.member, team.size) as block:
            start, stop = self._bins.starts[block], self._bins.starts[block + 1]
            small_total, large_total = (code.variable(0, WORD, BLOCK) for _ in range(2))
            with code.loop(stop, start, BLOCK) as at:
                cell = code.variable(firsts.vector(at, BLOCK))
                with code.loop(team.size, 1) as member:
                    cell.add(firsts.vector(member * self._cells + at, BLOCK))
                # The root is its own sibling, so the smaller leaf is written last.
                work.histograms[large + at] = rest = work.histograms.vector(large + at, BLOCK) - cell
                work.histograms[small + at] = cell
                small_total.add(cell)
                large_total.add(rest)
            with code.loop(new_leaves) as child:
                is_small = child.equals(0)
                histogram = work.histograms + (is_small.choose(small, large) + start)
                self._scan(histogram, stop - start, is_small.choose(small_total, large_total), block, child)

    def _scan(self, histogram: Memory, size: Term, total: Term, block: Term, child: Term) -> None:
        """Tries every cut of a block's columns, with any gaps on the left and then on the right."""
        code, work, limits = self._code, self._work, self._limits
        penalty, least = limits.penalty.to(REAL), limits.least_hessian.to(REAL)
        gradient, hessian, gaps = gradient_of(total), hessian_of(total), histogram.vector(0, BLOCK)
        unsplit = gradient * gradient / (hessian + penalty)
        place = child * self._bins.width + block * BLOCK
        with code.scope():
            best, left = code.variable(unsplit * (1 + _LEAST_GAIN)), code.variable(0, WORD, BLOCK)
            first, last = (code.variable(0, INT, BLOCK) for _ in range(2))
            with code.loop(1 + self._bins.has_gaps[block]) as side:
                running, left_hessian = code.variable(0 - gaps * side), code.variable(-1, INT, BLOCK)
                with code.loop(size - BLOCK, step=BLOCK) as at:
                    running.add(histogram.vector(at, BLOCK))
                    g_left, h_left = gradient_of(running), hessian_of(running)
                    g_right, h_right = gradient - g_left, hessian - h_left
                    a, b = h_left + penalty, h_right + penalty
                    merit = (g_left * g_left * b + g_right * g_right * a) / (a * b)
                    is_best = (merit > best) & (h_left.at_most(h_right) >= least)
                    cut = (at // BLOCK * 2 + side).to(INT)
                    for variable, value in ((best, merit), (left, running), (first, cut)):
                        variable.set(is_best.choose(value, variable))
                    # Empty bins may follow the best cut, which then goes halfway along them.
                    left_hessian.set(is_best.choose(running.to(INT), left_hessian))
                    last.set(running.to(INT).equals(left_hessian).choose(cut, last))
            # Where the leaf had no gaps, any that come later go with most of the rows.
            to_larger = gaps.equals(0) & (2 * hessian_of(left) < hessian)
            cuts = ((first >> 1) + (last >> 1) & -2) | first & 1 | to_larger.to(INT)
            draws = (self._seed + self.count * 2 * self._bins.width + place).to(INT) + code.lane_numbers(
                BLOCK
            )
            luck = (draws.scrambled() < limits.column_share.to(REAL)).choose(best.like(1), _UNLUCKY)
            work.gains[place] = left.equals(0).choose(best.like(0), (best - unsplit) * luck)
            for field, value in enumerate((cuts, left, total - left)):
                work.splits[field * 2 * self._bins.width + place] = value

    def _best(self, gains: Memory, count: Term) -> Term:
        """The position of the first of the largest gains."""
        code = self._code
        with code.scope():
            best, most = code.variable(0), code.variable(gains[0])
            with code.loop(count, 1) as at:
                best.set((gains[at] > most).choose(at, best))
                most.set(most.at_least(gains[at]))
        return best.now

    def _choose_split(self, leaf: Term, child: Term) -> None:
        width = self._bins.width
        gains, splits = self._work.gains + child * width, self._work.splits + child * width
        self._columns[leaf] = column = self._best(gains, self._bins.columns)
        self._gains[leaf] = gains[column]
        for field, kept in enumerate((self._cuts, self._lefts, self._rights)):
            kept[leaf] = splits[field * 2 * width + column]

    def _can_split(self, leaf: Term) -> Term:
        has_room: Term = self.count < self._limits.leaves
        return has_room & (self._gains[leaf] > 0)

    def _split(self, leaf: Term) -> None:
        new, split = self.count.now, self.splits + (self.count - 1) * len(Split)
        split[Split.LEAF], split[Split.COLUMN], split[Split.CUT] = leaf, self._columns[leaf], self._cuts[leaf]
        self.sums[leaf], self.sums[new] = self._lefts[leaf], self._rights[leaf]
        self._depths[leaf] = self._depths[new] = self._depths[leaf] + 1
        self._gains[leaf] = self._gains[new] = 0
        self.count.add(1)

    def _may_go_on(self, left: Term, right: Term) -> Term:
        """Whether either of two new leaves could be split."""
        limits, most = self._limits, hessian_of(self.sums[left]).at_least(hessian_of(self.sums[right]))
        has_room = (self.count < limits.leaves) & (self._depths[left] < limits.depth)
        can_split: Term = has_room & (most >= 2 * limits.least_hessian)
        return can_split

    def _partition(self, left: Term, right: Term) -> None:
        """Moves the rows that go right behind the others, in their order. Nothing branches on a row."""
        code, rows = self._code, self._work.rows
        start, stop, cut = self._starts[left], self._stops[left], self._cuts[left]
        bins, spare = (
            self._bins.by_column + self._columns[left] * self._bins.rows,
            self._work.spare_rows + start,
        )
        with code.scope():
            moved = code.variable(0)
            with code.loop(stop, start) as at:
                rows[at - moved] = spare[moved] = row = rows[at]
                moved.add(_goes_right(bins[row], cut).to(WORD))
            middle = stop - moved
            with code.loop(whole := moved & -BLOCK, step=BLOCK) as at:
                rows[middle + at] = spare.vector(at, BLOCK)
            with code.loop(moved, whole) as at:
                rows[middle + at] = spare[at]
        self._stops[left], self._starts[right], self._stops[right] = middle, middle, stop


def _goes_right(bins: Term, cut: Term) -> Term:
    """Taking 1 wraps the gaps' bin round to the last. Bytes compare with a sign, so both sides lose 128."""
    shift = (128 - (cut & 1)).to(BYTE)
    return bins + shift > (cut >> 1).to(BYTE) + shift
