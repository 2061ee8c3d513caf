"""What the readers of LightGBM's and XGBoost's files give, and what they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from netsharp.frontends.ensembles.trees import LEAF, Trees, are_below
from netsharp.graph import Array, Node
from netsharp.graph.node import require

MOST_COLUMNS, MOST_OUTPUTS = 1 << 24, 1 << 16
Meaning: TypeAlias = Literal["numbers", "share", "classes"]
"""A share is a number that can also be taken for the probability of the second class."""


@dataclass(frozen=True, eq=False)
class Booster:
    column_count: int
    names: Sequence[str]
    """Empty if it was trained on an array."""
    categories: Mapping[int, Sequence[object]]
    """For each column whose categories have names, those in the order of their codes."""
    build: Callable[[Node], tuple[Node, dict[str, Array]]]
    """From [rows, columns] to the library's answers, as [rows, outputs], and the arrays that they read."""
    gives: Meaning
    origins: Mapping[int, float] = field(default_factory=dict)
    """What must be subtracted from some columns before they are rounded to float32."""


def one_tree(
    children: Array,
    columns: Array,
    thresholds: Array,
    gaps_go_right: Array,
    values: Array,
    sets: Mapping[int, Array],
    group: int,
) -> Trees:
    """A tree whose root is its first node."""
    count, reached = len(children), children[children[:, 0] != LEAF].ravel()
    are_alike = {*map(len, (columns, thresholds, gaps_go_right, values))} == {count} and count > 0
    require(are_alike, "its lists of nodes differ in length")
    is_tree = are_below(reached - 1, count - 1) and len(np.unique(reached)) == len(reached)
    require(is_tree and all(0 <= node < count for node in sets), "its nodes don't form a tree")
    return Trees(
        np.zeros(1, int), np.array([group]), children, columns, thresholds, gaps_go_right, values, sets
    )


def joined(trees: Sequence[Trees]) -> Trees:
    require(bool(trees), "it has no trees")
    firsts = np.cumsum([0, *(len(tree.children) for tree in trees[:-1])])
    placed = list(zip(trees, firsts.tolist(), strict=True))
    return Trees(
        firsts,
        np.concatenate([tree.groups for tree in trees]),
        np.concatenate([np.where(x.children == LEAF, LEAF, x.children + first) for x, first in placed]),
        np.concatenate([tree.columns for tree in trees]),
        np.concatenate([tree.thresholds for tree in trees]),
        np.concatenate([tree.gaps_go_right for tree in trees]),
        np.concatenate([tree.values for tree in trees]),
        {first + node: members for tree, first in placed for node, members in tree.sets.items()},
    )


def check_sizes(columns: int, outputs: int) -> None:
    require(0 < columns <= MOST_COLUMNS, f"it has {columns:,} columns, and may have 1 to {MOST_COLUMNS:,}")
    require(0 < outputs <= MOST_OUTPUTS, f"it has {outputs:,} outputs, and may have 1 to {MOST_OUTPUTS:,}")
