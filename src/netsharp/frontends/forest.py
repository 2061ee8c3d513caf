"""A forest of decision trees as a graph. Trees that are fitted here and those that are imported end as one.

Going down a tree takes several lookups at each level, which vectors do badly. So a small tree is *swept*:
all its splits are tried in turn, each on a whole vector of rows, and only the leaf's value is looked up.
"""

from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.graph import Array, Node

NO_SPLIT = -1
_MOST_SWEPT_SPLITS = 255
LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Forest:
    """A tree starts as leaf 0. Split s divides a leaf, and the rows that go right become leaf s + 1.

    The first four arrays are [trees, splits].
    """

    leaves: Array
    """The leaf that each split divides. A smaller tree is padded with NO_SPLIT."""
    columns: Array
    thresholds: Array
    """A row goes right if its value is greater."""
    gaps_go_right: Array
    values: Array
    """What each leaf adds, as [trees, splits + 1, width]."""
    groups: int = 1
    """Tree t belongs to group `t % groups`. Each has as many trees, and `width` outputs of its own."""

    def sums(self, x: Node, prefix: str = "trees/") -> tuple[Node, dict[str, Array]]:
        """The outputs for [rows, columns], as [rows, groups * width], and the arrays that they read."""
        return _Builder(self, prefix).build(x)


class _Builder:
    """Its values have the rows last, since the trees read a column at a time."""

    def __init__(self, forest: Forest, prefix: str) -> None:
        self._forest, self._prefix = forest, prefix
        self._arrays: dict[str, Array] = {}
        self._splits = int(np.flatnonzero((forest.leaves != NO_SPLIT).any(0)).max(initial=0)) + 1
        self._order = np.arange(len(forest.values)).reshape(-1, forest.groups).T.ravel()

    def _state(self, name: str, array: Array) -> Node:
        dtype = "float32" if array.dtype.kind == "f" else "int32"
        self._arrays[self._prefix + name] = np.ascontiguousarray(array, dtype)
        return g.state(self._prefix + name, array.shape, dtype)

    def _trimmed(self, array: Array, more: int = 0) -> Array:
        """Without the splits that no tree has, and with each group's trees together."""
        return np.asarray(array[self._order, : self._splits + more])

    def build(self, x: Node) -> tuple[Node, dict[str, Array]]:
        forest, rows = self._forest, x.shape[0]
        # A column is copied once for the splits that send gaps left, and once for the others.
        kinds = self._trimmed(
            np.where(forest.leaves == NO_SPLIT, 0, 2 * forest.columns + forest.gaps_go_right)
        )
        used, places = np.unique(kinds, return_inverse=True)
        table = g.gather(g.transpose(x, (1, 0)), self._state("columns", used // 2))
        fills = self._state("gaps", np.where(used % 2, LARGEST, -LARGEST)[:, None])
        thresholds = self._trimmed(forest.thresholds).clip(-LARGEST, np.nextafter(LARGEST, np.float32(0)))
        find = self._swept if self._splits <= _MOST_SWEPT_SPLITS else self._descended
        leaves = find(g.fill_gaps(table, fills), places.reshape(kinds.shape), thresholds)

        values = self._trimmed(forest.values, 1)
        found = g.gather_in_rows(self._state("values", values), leaves)
        by_group = g.reshape(found, (forest.groups, len(values) // forest.groups, *found.shape[1:]))
        sums = g.transpose(g.reduce_sum(by_group, 1), (1, 0, 2))
        return g.reshape(sums, (rows, forest.groups * values.shape[-1])), self._arrays

    def _swept(self, table: Node, places: Array, thresholds: Array) -> Node:
        """Each row's leaf in each tree, as [trees, rows]."""
        trees, divided = len(places), self._trimmed(self._forest.leaves)
        splits = [
            self._state(name, array.T)
            for name, array in {"places": places, "thresholds": thresholds, "divided": divided}.items()
        ]
        leaves = g.broadcast(g.constant(0, "int32"), (trees, table.shape[1]))
        for split in range(self._splits):
            place, threshold, leaf = (
                g.reshape(g.slice_axis(x, 0, split, split + 1), (trees, 1)) for x in splits
            )
            is_greater = g.gather(table, g.reshape(place, (trees,))) > threshold
            leaves = g.select(g.equal(leaves, leaf) & is_greater, split + 1, leaves)
        return leaves

    def _descended(self, table: Node, places: Array, thresholds: Array) -> Node:
        """The same for large trees, a level at a time. Nodes are numbered as in `_children`."""
        (trees, splits), rows = places.shape, table.shape[1]
        children, roots, depth = _children(self._trimmed(self._forest.leaves))
        padding = ((0, 0), (splits + 1, 0))
        place_of, threshold_of = (
            self._state(name, np.pad(array, padding).ravel())
            for name, array in {"places": places, "thresholds": thresholds}.items()
        )
        child_of, by_rows = self._state("children", children.ravel()), g.transpose(table, (1, 0))
        firsts = g.iota(trees) * (2 * splits + 1)

        def level(state: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
            at = state[0] + firsts
            is_greater = g.gather_in_rows(by_rows, g.gather(place_of, at)) > g.gather(threshold_of, at)
            return [g.gather(child_of, 2 * at + g.cast(is_greater, "int32"))], []

        start = g.broadcast(self._state("roots", roots[None]), (rows, trees))
        return g.transpose(g.scan(level, [start], length=depth)[0][0], (1, 0))


def _children(divided: Array) -> tuple[Array, Array, int]:
    """Each node's two children, each tree's root, and the greatest depth.

    The leaves come first, and are their own children. Split s is the node `splits + 1 + s`.
    """
    trees, splits = divided.shape
    children = np.broadcast_to(np.arange(2 * splits + 1)[:, None], (trees, 2 * splits + 1, 2)).copy()
    tops = np.tile(np.arange(splits + 1), (trees, 1))  # the highest node so far whose leftmost leaf this is
    heights = np.zeros_like(tops)
    for split in reversed(range(splits)):
        own = np.flatnonzero(divided[:, split] != NO_SPLIT)
        left, node = (own, divided[own, split]), splits + 1 + split
        children[own, node] = np.stack([tops[left], tops[own, split + 1]], 1)
        tops[left], heights[left] = node, 1 + np.maximum(heights[left], heights[own, split + 1])
    return children, tops[:, 0], max(1, int(heights.max()))
