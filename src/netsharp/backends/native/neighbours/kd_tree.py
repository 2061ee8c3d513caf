"""A k-d tree whose leaves are strips, and its search. Node n has the children 2n and 2n + 1.

A group of queries that are near each other walks the tree together. Each leaf is compared, a tile at a time,
with the queries whose reach touches its box. Where no box rules anything out, that is a blocked product.
"""

from functools import reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np

from netsharp.backends.native.neighbours.scan import Heap, distance
from netsharp.graph import Array
from netsharp.graph.neighbours import Metric
from netsharp.llvm.builder import INT, REAL
from netsharp.llvm.routines import Code, Memory, Term, aligned, routine
from netsharp.llvm.routines.tiles import TERMS, TILE_ROWS, Form, pack, strip_width, tile
from netsharp.llvm.sizes import ceil_div

LEAF_ROWS = 64
MOST_IN_A_GROUP = 192
MOST_AXES = 16
_SAMPLED_ROWS = 16
"""How many rows of a node are sampled to find the axis along which it spreads most."""
_LEAVES_A_TASK = 16


class Tree(NamedTuple):
    """A k-d tree. Its fields are arrays and numbers in Python, and their terms in a routine."""

    rows: Any
    depth: Any
    """The number of coordinates in a row."""
    levels: Any
    """The number of levels above the leaves. Leaf n is node `2**levels + n`."""
    order: Any
    """Which row each place in a leaf holds. The last one is repeated to fill its leaf."""
    strips: Any
    half_norms: Any
    axes: Any
    axis_count: Any
    """Boxes and splits use only these coordinates."""
    splits: Any
    """For each node, the position of its axis among those."""
    boxes: Any
    """The bounds of each node, as [node, low or high, axis]. An empty node's box is inside out."""


def build_tree(coordinates: Array, centre: Array, threads: int) -> Tree:
    rows, depth = coordinates.shape
    leaves = ceil_div(rows, LEAF_ROWS)
    levels = (leaves - 1).bit_length()
    spreads = (
        np.ptp(np.sort(coordinates[:: 1 + rows // 64], 0)[2:-2], axis=0) if rows > 4 else np.zeros(depth)
    )
    axes = np.sort(np.argsort(spreads, kind="stable")[-MOST_AXES:]).astype(np.int32)
    order, splits = _split(coordinates if len(axes) == depth else coordinates.take(axes, 1), levels)
    order = np.pad(order, (0, leaves * LEAF_ROWS - rows), "edge")

    boxes = np.empty((2 << levels, 2, len(axes)), np.float32)
    boxes[:] = [[np.inf], [-np.inf]]
    strips, half_norms = aligned((len(order) * depth,)), aligned((len(order),))
    tree = Tree(rows, depth, levels, order, strips, half_norms, axes, len(axes), splits, boxes)
    _fill_leaves(ceil_div(leaves, _LEAVES_A_TASK), threads, tree, leaves, coordinates, centre)
    for first in (1 << level for level in reversed(range(levels))):
        left, right = boxes[2 * first : 4 * first : 2], boxes[2 * first + 1 : 4 * first : 2]
        boxes[first : 2 * first, 0] = np.minimum(left[:, 0], right[:, 0])
        boxes[first : 2 * first, 1] = np.maximum(left[:, 1], right[:, 1])
    return tree


def _split(keys: Array, levels: int) -> tuple[Array, Array]:
    """Splits the rows. All nodes of a level but the last are equal, so NumPy splits them at once."""
    order, splits = np.arange(len(keys), dtype=np.int32), np.zeros(1 << levels, np.int32)
    for level in range(levels):
        size = LEAF_ROWS << (levels - level)
        full = len(order) // size
        for first, nodes in (
            (0, order[: full * size].reshape(full, size)),
            (full, order[None, full * size :]),
        ):
            if nodes.size > size // 2:
                sample = keys.take(nodes[:, :: nodes.shape[1] // _SAMPLED_ROWS].T, 0)
                with np.errstate(over="ignore", invalid="ignore"):
                    axes = sample.var(0).argmax(1)
                splits[(1 << level) + first :][: len(axes)] = axes
                _halve(nodes, keys, axes, size // 2)
    return order, splits


def _halve(nodes: Array, keys: Array, axes: Array, half: int) -> None:
    ranked = np.empty(nodes.shape, np.int64)
    _rank(1, 1, nodes, *nodes.shape, keys, keys.shape[1], axes, ranked)
    ranked.partition(half, axis=1)
    nodes[:] = ranked


@routine
def _rank(
    code: Code,
    task: Term,
    nodes: Memory,
    count: Term,
    size: Term,
    keys: Memory,
    width: Term,
    axes: Memory,
    ranked: Memory,
) -> None:
    """Writes each row's number under high bits that sort as its key does."""
    with code.loop(count) as node:
        column = keys + axes[node]
        with code.loop((node + 1) * size, start=node * size) as place:
            row = nodes[place]
            bits = column[row * width].to(REAL).bits()
            ranked[place] = (bits ^ ((bits >> 31) * (2**31 - 1))) << 32 | row


@routine
def _fill_leaves(
    code: Code, task: Term, tree: Tree, leaves: Term, coordinates: Memory, centre: Memory
) -> None:
    width = strip_width(code.target)
    with code.share(task, _LEAVES_A_TASK, leaves) as leaf:
        low = tree.boxes + ((code.constant(1) << tree.levels) + leaf) * 2 * tree.axis_count
        high = low + tree.axis_count
        with code.loop((leaf + 1) * LEAF_ROWS, start=leaf * LEAF_ROWS, step=width) as first:
            strip = tree.strips + first * tree.depth
            pack(
                code, lambda at: coordinates + tree.order[first + at] * tree.depth, tree.depth, strip, centre
            )
            norms = code.variable(0, REAL, width)
            with code.loop(tree.depth) as column:
                values = strip.vector(column * width, width)
                norms.add(values * values)
            tree.half_norms[first] = norms * 0.5
            with code.loop(tree.axis_count) as axis:
                values = strip.vector(tree.axes[axis] * width, width)
                low[axis] = values.reduce(Term.at_most).at_most(low[axis])
                high[axis] = values.reduce(Term.at_least).at_least(high[axis])


@routine
def find_homes(code: Code, task: Term, tree: Tree, queries: Memory, count: Term, homes: Memory) -> None:
    """Finds the leaf that each query would be in."""
    with code.loop(count) as query:
        node = code.variable(1)
        with code.loop(tree.levels):
            axis = tree.splits[node]
            lowest_on_right = tree.boxes[(2 * node + 1) * 2 * tree.axis_count + axis]
            node.set(2 * node + (queries[query * tree.depth + tree.axes[axis]] >= lowest_on_right))
        homes[query] = node - (code.constant(1) << tree.levels)


class Queries(NamedTuple):
    """The rows to search for. Its fields are arrays and numbers in Python, and their terms in a routine."""

    count: Any
    group_size: Any
    order: Any
    """The queries sorted by their homes. A query's home is the leaf that it would be in."""
    homes: Any
    home_level: Any
    """Each query first searches the node above its home at this level, which gives it a short reach."""
    coordinates: Any
    norms: Any
    margin: Any
    """How far rounding can raise a bound, as a share of the query's norm and the distance."""
    k: Any
    distances: Any
    positions: Any


class Originals(NamedTuple):
    """The rows as they were given, on which each row that passes a tile is checked."""

    points: Any
    queries: Any
    width: Any


@routine
def search(code: Code, task: Term, tree: Tree, queries: Queries, form: Form, originals: Originals) -> None:
    group = _Group(code, task, tree, queries, form, originals)
    with code.loop(2) as round_:
        group.walk(is_at_home=round_.equals(0))
    with code.loop(group.size) as member:
        group.heap(member).sort()


class _Group:
    """Emits the search for one group of queries, which are its members."""

    def __init__(
        self, code: Code, number: Term, tree: Tree, queries: Queries, form: Form, originals: Originals
    ) -> None:
        self._code, self._tree, self._queries = code, tree, queries
        self._form, self._originals = form, originals
        self._is_product = form == "product"
        self._metric: Metric = "manhattan" if form == "manhattan" else "euclidean"
        self._members = queries.order + number * queries.group_size
        self.size: Term = (queries.count - number * queries.group_size).at_most(queries.group_size)
        self._across = code.local(REAL, MOST_AXES * MOST_IN_A_GROUP)
        self._reaches, self._bars = code.local(REAL, MOST_IN_A_GROUP), code.local(REAL, MOST_IN_A_GROUP)
        """How far each query must look, and what that means for a tile's sums."""
        self._homes, self._active = code.local(INT, MOST_IN_A_GROUP), code.local(INT, MOST_IN_A_GROUP)
        self._sums = code.local(REAL, TILE_ROWS * strip_width(code.target))
        with code.loop((self.size + code.lanes - 1) & -code.lanes) as member:
            query = self._members[member.at_most(self.size - 1)]
            self._homes[member] = queries.homes[query]
            with code.loop(tree.axis_count) as axis:
                coordinate = queries.coordinates[query * tree.depth + tree.axes[axis]]
                self._across[axis * MOST_IN_A_GROUP + member] = coordinate
            self._reaches[member], self._bars[member] = inf, -inf if self._is_product else inf
        with code.loop(self.size) as member:
            self.heap(member).clear()

    def heap(self, member: Term) -> Heap:
        queries, first = self._queries, self._members[member] * self._queries.k
        return Heap(self._code, queries.distances + first, queries.positions + first, queries.k)

    def walk(self, is_at_home: Term) -> None:
        """Walks depth first with no stack: as `step` grows, `step ^ middle` moves away from that leaf."""
        code, tree = self._code, self._tree
        middle, leaves = self._homes[self.size >> 1], code.constant(1) << tree.levels
        step, level = code.variable(0), code.variable(tree.levels)
        with code.while_(lambda: step < leaves):
            leaf, count = step ^ middle, code.variable(0)
            has_rows = (leaf >> level << level) * LEAF_ROWS < tree.rows
            with code.when(has_rows), code.loop(self.size, step=code.lanes) as first:
                wanted = self._who_visits(first, leaf, level.now, (leaves + leaf) >> level, is_at_home)
                count.set(self._listed(wanted, first, count.now, level.now))
            with code.when(level.equals(0) & (count > 0)):
                self._scan(leaf, count.now)
            descends = (level > 0) & (count > 0)
            step.set(descends.choose(step, step + (code.constant(1) << level)))
            level.set(descends.choose(level - 1, step.lowest_bit()))

    def _who_visits(self, first: Term, leaf: Term, level: Term, node: Term, is_at_home: Term) -> Term:
        code, tree, lanes, home_level = self._code, self._tree, self._code.lanes, self._queries.home_level
        differing = self._homes.vector(first, lanes) ^ leaf.to(INT)
        has_home = (differing >> level.at_least(home_level).to(INT)).equals(0)
        visits = code.variable(has_home.bits())
        with code.unless(is_at_home):
            low, gap = tree.boxes + node * 2 * tree.axis_count, code.variable(0, REAL, lanes)
            with code.loop(tree.axis_count) as axis:
                place = self._across.vector(axis * MOST_IN_A_GROUP + first, lanes)
                nearest = place.at_least(low[axis]).at_most(low[tree.axis_count + axis])
                gap.add(TERMS[self._metric](place, nearest))
            is_ruled_out = (gap > self._reaches.vector(first, lanes)) | (has_home & (level <= home_level))
            visits.set((~is_ruled_out).bits())
        return visits & (code.lane_numbers(lanes) < (self.size - first).to(INT)).bits()

    def _listed(self, wanted: Term, first: Term, count: Term, level: Term) -> Term:
        """Lists the wanted queries and gives the new count, which above the leaves is just a flag."""
        code = self._code
        total = code.variable(count + ((level > 0) & (wanted > 0)))
        with code.each_bit((level > 0).choose(code.constant(0), wanted)) as lane:
            self._active[total] = first + lane
            total.add(1)
        return total.now

    def _scan(self, leaf: Term, count: Term) -> None:
        code, tree, width = self._code, self._tree, strip_width(self._code.target)
        stop = ((leaf + 1) * LEAF_ROWS).at_most(tree.rows)
        with (
            code.loop(stop, start=leaf * LEAF_ROWS, step=width) as place,
            code.loop(count, step=TILE_ROWS) as first,
        ):
            members = [self._active[(first + row).at_most(count - 1)] for row in range(TILE_ROWS)]
            rows = [self._queries.coordinates + self._members[member] * tree.depth for member in members]
            start = (
                -tree.half_norms.vector(place, width) if self._is_product else code.constant(0, REAL, width)
            )
            sums = tile(code, rows, tree.strips + place * tree.depth, tree.depth, self._form, start)
            passing = code.constant(0)
            for row, (member, total) in enumerate(zip(members, sums, strict=True)):
                best = reduce(Term.at_least if self._is_product else Term.at_most, total.pieces(code.lanes))
                passing |= (self._passes(best, member).bits() > 0).to(passing.element) << row
            with code.when(passing > 0):
                for row, total in enumerate(sums):
                    self._sums[row * width] = total
                live = (code.constant(1) << (count - first).at_most(TILE_ROWS)) - 1
                with code.each_bit(passing & live) as at:
                    self._consider(self._active[first + at], self._sums + at * width, place)

    def _passes(self, sums: Term, member: Term) -> Term:
        """Whether a tile's sums let a row be within reach. NaN, from norms that overflow, passes."""
        return ~(sums < self._bars[member] if self._is_product else sums > self._bars[member])

    def _consider(self, member: Term, sums: Memory, place: Term) -> None:
        code, tree, queries, heap = self._code, self._tree, self._queries, self.heap(member)
        query = self._members[member]
        with (
            code.each_bit(self._passes(sums.vector(0, strip_width(code.target)), member).bits()) as lane,
            code.when(self._passes(sums[lane], member) & (place + lane < tree.rows)),
        ):
            position, (points, given, width) = tree.order[place + lane], self._originals
            exact = distance(code, given + query * width, points + position * width, width, self._metric)
            heap.offer(exact, position)
            norm = queries.norms[query] if self._is_product else 0
            reach = heap.distances[0] + queries.margin.to(REAL) * (heap.distances[0] + norm)
            bar = (norm - reach) * 0.5 if self._is_product else reach
            self._reaches[member], self._bars[member] = reach, bar
