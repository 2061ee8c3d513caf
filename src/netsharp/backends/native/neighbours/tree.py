"""A k-d tree whose leaves are strips. It is complete, so node n has the children 2n and 2n + 1."""

from typing import Any, NamedTuple

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import REAL
from netsharp.llvm.routines import Code, Memory, Term, aligned, routine
from netsharp.llvm.routines.tiles import pack, strip_width
from netsharp.llvm.target import ceil_div

LEAF_ROWS = 64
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
