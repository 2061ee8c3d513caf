"""Trees as files list them, in nodes that point to their children, and their conversion to `Forest`s."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from netsharp import graph as g
from netsharp.frontends.forest import NO_SPLIT, Forest
from netsharp.graph import Array, Node
from netsharp.graph.node import require

LEAF = -1
MOST_LEAVES, MOST_IN_A_TREE, MOST_DEPTH, MOST_NUMBERS = 1 << 23, 1 << 18, 4096, 1 << 26
_FEW_SPLITS = 63
"""Trees up to this size share one forest, since padding them costs less than compiling another."""
_SMALLEST = np.finfo(np.float32).tiny


def at_most(thresholds: Array, is_strict: Array | bool = False) -> Array:
    """The greatest float32 that is at most each threshold, or below it where that `is_strict`.

    None is denormal, since machine code takes those for zero.
    """
    with np.errstate(over="ignore"):
        near = thresholds.astype(np.float32)
        is_over = np.where(is_strict, near >= thresholds, near > thresholds)
        below = np.where(is_over, np.nextafter(near, np.float32(-np.inf)), near)
    return np.where(abs(below) < _SMALLEST, np.where(below < 0, -_SMALLEST, np.float32(0)), below)


@dataclass(frozen=True, eq=False)
class Trees:
    """The arrays after the first two have an entry for each node of all the trees."""

    roots: Array
    groups: Array
    """The group that each tree adds to, as in `Forest`."""
    children: Array
    """[nodes, 2], left and right. A leaf has LEAF."""
    columns: Array
    thresholds: Array
    """A row goes right if its value is greater. See `at_most`."""
    gaps_go_right: Array
    values: Array
    """What each leaf adds, as [nodes, width]."""
    sets: Mapping[int, Array] = field(default_factory=dict)
    """For each node that splits by category and not by a threshold, the values that go right."""


class Ensemble:
    """Checked trees, ready to be a graph. `as_category` rounds a value before it is looked for in a set."""

    def __init__(
        self, trees: Trees, columns: int, groups: int, as_category: Callable[[Node], Node] = lambda x: x
    ) -> None:
        _check(trees, columns, groups)
        self._as_category = as_category
        self._tables, places = _set_tables(trees, columns)
        split_columns, thresholds = trees.columns.copy(), trees.thresholds.copy()
        split_columns[list(places)], thresholds[list(places)] = list(places.values()), 0.5
        self._forests = _forests(trees, split_columns, thresholds, groups)

    def sums(self, x: Node, prefix: str = "trees/") -> tuple[Node, dict[str, Array]]:
        """As `Forest.sums`."""
        arrays: dict[str, Array] = {}

        def state(name: str, array: Array) -> Node:
            arrays[prefix + name] = array
            return g.state(prefix + name, array.shape)

        columns = [x]
        for column, (members, table) in self._tables.items():
            value = g.slice_axis(x, 1, column, column + 1)
            is_member = g.equal(self._as_category(value), state(f"members {column}", members))
            row = g.reduce_max(g.select(is_member, g.cast(g.iota(len(members)) + 1, "float32"), 0), 1)
            found = g.gather(state(f"sets {column}", table), g.cast(row, "int32"))
            columns.append(g.select(g.equal(value, value), found, value))
        widened, sums = g.concat(columns, 1) if self._tables else x, []
        for number, forest in enumerate(self._forests):
            y, read = forest.sums(widened, f"{prefix}{number}/")
            sums.append(y)
            arrays |= read
        return sum(sums[1:], sums[0]), arrays


def are_below(numbers: Array, limit: int | Array) -> bool:
    return bool(((numbers >= 0) & (numbers < limit)).all())


def _check(trees: Trees, columns: int, groups: int) -> None:
    count, is_split = len(trees.children), trees.children[:, 0] != LEAF
    require(len(trees.roots) > 0, "it has no trees")
    lists = trees.columns, trees.thresholds, trees.gaps_go_right, trees.values
    are_alike = {*map(len, lists)} == {count} and len(trees.groups) == len(trees.roots)
    require(are_alike, "it is damaged: its lists of nodes differ in length")
    are_nodes = are_below(trees.children[is_split], count) and are_below(trees.roots, count)
    require(are_nodes, "it is damaged: a tree leads to a node that it doesn't have")
    require(are_below(trees.groups, groups), "it is damaged: a tree adds to an output that it doesn't have")
    are_columns = are_below(trees.columns[is_split], columns)
    require(are_columns, f"a tree reads a column beyond the {columns:,} that there are")
    are_numbers = (abs(trees.values[~is_split]) < 3e38).all()
    are_numbers &= not np.isnan(trees.thresholds[is_split]).any()
    are_numbers &= all((abs(members) < 3e38).all() for members in trees.sets.values())
    require(bool(are_numbers), "it is damaged: a leaf or a threshold is not a number")
    require(all(0 <= x < count and is_split[x] for x in trees.sets), "it is damaged: a leaf has categories")


def _set_tables(trees: Trees, columns: int) -> tuple[dict[int, tuple[Array, Array]], dict[int, int]]:
    """Gives each distinct set a new column, which is 1 for its members, and says which each node reads.

    For each column that has sets, there are all their members, and the new columns as [1 + members, sets].
    The first row is for any other value.
    """
    by_column: dict[int, dict[bytes, list[int]]] = {}
    for node, members in trees.sets.items():
        key = np.unique(members).astype(np.float32).tobytes()
        by_column.setdefault(int(trees.columns[node]), {}).setdefault(key, []).append(node)
    tables, places, room = {}, {}, MOST_NUMBERS
    for column, sets in by_column.items():
        members = np.union1d(np.frombuffer(b"".join(sets), np.float32), np.zeros(1, np.float32))
        room -= (1 + len(members)) * len(sets)
        require(room >= 0, f"its categories times its splits on them come to more than {MOST_NUMBERS:,}")
        table = np.zeros((1 + len(members), len(sets)), np.float32)
        for at, (key, nodes) in enumerate(sets.items()):
            table[1 + members.searchsorted(np.frombuffer(key, np.float32)), at] = 1
            places.update(dict.fromkeys(nodes, columns + at))
        tables[column], columns = (members, table), columns + len(sets)
    return tables, places


def _places_among_equals(keys: Array) -> Array:
    """For sorted keys, how many equal ones come before each."""
    return np.arange(len(keys)) - keys.searchsorted(keys)


def _walked(trees: Trees) -> tuple[Array, Array, Array]:
    """Numbers each tree's splits and leaves as `Forest` does, going down all trees a level at a time.

    Gives each tree's number of splits, the rows [tree, node, leaf, split] for the splits, and
    [tree, node, leaf] for the leaves. A node with several parents, which ONNX allows, comes several times.
    """
    sizes = np.zeros(len(trees.roots), np.int64)
    level = np.stack([np.arange(len(sizes)), trees.roots, sizes])
    splits, leaves, count = list[Array](), [], len(sizes)
    while level.size:
        is_deep = len(splits) > min(MOST_DEPTH, len(trees.children))
        require(not is_deep, f"a tree leads back to itself, or has more than {MOST_DEPTH:,} levels")
        is_leaf = trees.children[level[1], 0] == LEAF
        leaves.append(level[:, is_leaf])
        tree, node, leaf = level[:, ~is_leaf]
        split = sizes[tree] + _places_among_equals(tree)
        np.add.at(sizes, tree, 1)
        count += len(tree)
        is_small = count <= MOST_LEAVES and split.max(initial=0) + 1 < MOST_IN_A_TREE
        require(is_small, f"it has more than {MOST_LEAVES:,} leaves, or {MOST_IN_A_TREE:,} in one tree")
        splits.append(np.stack([tree, node, leaf, split]))
        level = np.stack([tree.repeat(2), trees.children[node].ravel(), np.c_[leaf, split + 1].ravel()])
    return sizes, np.hstack(splits), np.hstack(leaves)


def _forests(trees: Trees, columns: Array, thresholds: Array, groups: int) -> list[Forest]:
    """A forest pads its trees to the largest, so trees of very different sizes go into different forests."""
    (sizes, splits, leaves), width = _walked(trees), trees.values.shape[1]
    order = np.lexsort((-sizes, trees.groups))
    rounds = np.empty_like(order)  # a round has a tree of each group, and the largest trees come first
    rounds[order] = _places_among_equals(trees.groups[order])
    largest = np.ones(rounds.max() + 1, np.int64)
    np.maximum.at(largest, rounds, sizes)
    spans, first = [], 0
    while first < len(largest):
        least = max(_FEW_SPLITS, largest[first] // 4) if largest[first] > _FEW_SPLITS else 0
        end = int((largest > least).sum())
        spans.append((first, end))
        first = end
    padded = sum((end - first) * groups * (int(largest[first]) + 1) for first, end in spans)
    require(
        padded <= MOST_LEAVES and padded * width <= MOST_NUMBERS,
        f"with its trees padded to like sizes, it has more than {MOST_LEAVES:,} leaves, "
        f"or {MOST_NUMBERS:,} numbers in them",
    )

    def forest(first: int, end: int) -> Forest:
        shape, is_in = ((end - first) * groups, int(largest[first])), (first <= rounds) & (rounds < end)
        places = (rounds - first) * groups + trees.groups
        tree, node, leaf = leaves[:, is_in[leaves[0]]]
        values = np.zeros((shape[0], shape[1] + 1, width), np.float32)
        values[places[tree], leaf] = trees.values[node]
        tree, node, leaf, split = splits[:, is_in[splits[0]]]

        def spread(entries: Array, padding: int = 0) -> Array:
            array = np.full(shape, padding, entries.dtype)
            array[places[tree], split] = entries
            return array

        read, limits, gaps = (spread(x[node]) for x in (columns, thresholds, trees.gaps_go_right))
        return Forest(spread(leaf, NO_SPLIT), read, limits, gaps, values, groups)

    return [forest(*span) for span in spans]
