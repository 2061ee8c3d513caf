"""Reads the JSON that XGBoost's `save_model` writes."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from netsharp import graph as g
from netsharp.errors import ShapeError
from netsharp.frontends.ensembles.booster import Booster, Meaning, check_sizes, joined, one_tree
from netsharp.frontends.ensembles.trees import LEAF, Ensemble, Trees, are_below, at_most
from netsharp.graph import Array, Node
from netsharp.graph.node import require
from netsharp.wording import printable, quoted

_Int: TypeAlias = Annotated[int, Meta(ge=-(2**31), lt=2**32)]


class _TreeSizes(Struct):
    size_leaf_vector: _Int = 1


class _Tree(Struct):
    tree_param: _TreeSizes
    left_children: list[_Int]
    right_children: list[_Int]
    split_indices: list[_Int]
    split_conditions: list[float]
    """A leaf has its value here, unless that is a vector."""
    default_left: list[bool]
    base_weights: list[float]
    leaf_weights: list[float] | None = None
    split_type: list[bool] = []
    categories: list[_Int] = []
    categories_nodes: list[_Int] = []
    categories_segments: list[_Int] = []
    categories_sizes: list[_Int] = []


class _Names(Struct):
    """A column's categories: numbers, or else bytes and where each name starts among them."""

    values: list[int | float]
    offsets: list[_Int] | None = None


class _Categories(Struct):
    enc: list[_Names] = []


class _ForestSizes(Struct):
    num_trees: _Int
    num_parallel_tree: _Int = 1


class _Forest(Struct):
    gbtree_model_param: _ForestSizes
    trees: list[_Tree]
    tree_info: list[_Int]
    iteration_indptr: list[_Int] = []
    cats: _Categories | None = None


class _Booster(Struct):
    name: str
    model: dict[str, object] = {}
    gbtree: "_Booster | None" = None
    weight_drop: list[float] | None = None


class _Sizes(Struct):
    base_score: str
    num_feature: _Int
    num_class: _Int
    num_target: _Int = 1


class _Objective(Struct):
    name: str


class _Attributes(Struct):
    best_iteration: _Int | None = None


class _Learner(Struct):
    gradient_booster: _Booster
    learner_model_param: _Sizes
    objective: _Objective
    attributes: _Attributes
    feature_names: list[str] = []


class _File(Struct):
    learner: _Learner


def _logit(p: Array) -> Array:
    return np.asarray(np.log(p / (1 - p)))


_PLAIN = (
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"),
)
_LOGARITHMIC = "count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"
_OBJECTIVES: dict[str, tuple[Callable[[Array], Array], Callable[[Node], Node], Meaning]] = {
    **dict.fromkeys(_PLAIN, (np.asarray, lambda y: y, "numbers")),
    **dict.fromkeys(_LOGARITHMIC, (np.log, g.exp, "numbers")),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), (np.asarray, g.softmax, "classes")),
    "reg:logistic": (_logit, g.sigmoid, "share"),
    "binary:logistic": (_logit, g.sigmoid, "classes"),
    "binary:logitraw": (np.asarray, lambda y: y, "numbers"),
    "binary:hinge": (np.asarray, lambda y: g.cast(y > 0, "float32"), "classes"),
}
"""For each objective: how the base score becomes a sum, how a sum becomes the answer, and what that is."""


def read_xgboost(data: bytes) -> Booster:
    try:
        # Not msgspec's parser, since XGBoost writes NaN. It also writes sizes as text.
        file = msgspec.convert(json.loads(data), _File, strict=False)
        booster = file.learner.gradient_booster
        is_of_trees = booster.name in ("gbtree", "dart")
        require(is_of_trees, f"its booster is {quoted(booster.name)}, and only gbtree and dart are supported")
        forest = msgspec.convert((booster.gbtree or booster).model, _Forest, strict=False)
        sizes = file.learner.learner_model_param
        base = np.array(sizes.base_score.strip("[]").split(","), float)
    except ShapeError:
        raise
    except (ValueError, RecursionError) as error:
        raise ShapeError(f"it is damaged: {printable(str(error)[:200])}") from None
    learner, count, outputs = file.learner, sizes.num_feature, max(sizes.num_class, sizes.num_target)
    check_sizes(count, outputs)
    require(len(learner.feature_names) in (0, count), "it is damaged: it lacks a name for each column")
    objective = learner.objective.name
    require(objective in _OBJECTIVES, f"its objective {quoted(objective)} is not supported")
    as_sum, link, gives = _OBJECTIVES[objective]
    with np.errstate(all="ignore"):
        base = as_sum(base).astype(np.float32)
    require(len(base) in (1, outputs) and bool(np.isfinite(base).all()), "it is damaged: base_score is wrong")

    weights = [1.0] * len(forest.trees) if booster.weight_drop is None else booster.weight_drop
    are_all = (
        len(forest.trees) == len(forest.tree_info) == len(weights) == forest.gbtree_model_param.num_trees
    )
    require(are_all, "it is damaged: some of its trees are missing")
    widths = {max(1, tree.tree_param.size_leaf_vector) for tree in forest.trees}
    require(widths <= {1} or widths == {outputs}, "its trees differ in how many outputs they give")
    groups = outputs // max(widths, default=1)
    used = range(_trees_to_use(forest, learner.attributes.best_iteration, groups))
    trees = joined([_tree(forest, at, weights[at]) for at in used])
    ensemble = Ensemble(trees, count, groups, g.floor)

    def build(x: Node) -> tuple[Node, dict[str, Array]]:
        sums, arrays = ensemble.sums(x)
        return link(sums + g.state("trees/base", base.shape)), {**arrays, "trees/base": base}

    columns = forest.cats.enc if forest.cats else []
    require(len(columns) in (0, count), "it is damaged: it lacks the categories of some columns")
    categories = {at: _names(column) for at, column in enumerate(columns) if column.values}
    is_multi_label = not objective.startswith("multi:") and outputs > 1
    return Booster(count, learner.feature_names, categories, build, "numbers" if is_multi_label else gives)


def _trees_to_use(forest: _Forest, best_iteration: int | None, groups: int) -> int:
    """Early stopping leaves the later trees in the file, and XGBoost's estimators then pass over them."""
    if best_iteration is None:
        return len(forest.trees)
    per_round = groups * max(1, forest.gbtree_model_param.num_parallel_tree)
    ends = (forest.iteration_indptr or range(0, len(forest.trees) + 1, per_round))[1:]
    is_sound = 0 <= best_iteration < len(ends) and ends[best_iteration] <= len(forest.trees)
    require(is_sound, "it is damaged: best_iteration is not one of its iterations")
    return ends[best_iteration]


def _tree(forest: _Forest, number: int, weight: float) -> Trees:
    tree = forest.trees[number]
    try:
        require(len(tree.left_children) == len(tree.right_children), "its lists of nodes differ in length")
        children = np.array([tree.left_children, tree.right_children], np.int64).T
        with np.errstate(all="ignore"):
            conditions = np.array(tree.split_conditions, np.float32)
            values = _leaf_values(tree, children, conditions) * weight
        sets = _sets(tree, children)
        thresholds = at_most(conditions, is_strict=True)
        thresholds[[node for node in sets if node < len(thresholds)]] = 0
        columns, gaps_go_right = np.array(tree.split_indices, np.int64), ~np.array(tree.default_left, bool)
        return one_tree(children, columns, thresholds, gaps_go_right, values, sets, forest.tree_info[number])
    except ShapeError as error:
        raise ShapeError(f"it is damaged: in tree {number}, {error}") from None


def _leaf_values(tree: _Tree, children: Array, conditions: Array) -> Array:
    if (width := tree.tree_param.size_leaf_vector) <= 1:
        return conditions[:, None]
    # From XGBoost 3.2, the vectors are listed apart, and a leaf's right child is its place among them.
    vectors = tree.base_weights if tree.leaf_weights is None else tree.leaf_weights
    places = np.arange(len(children)) if tree.leaf_weights is None else children[:, 1]
    places = np.where(children[:, 0] == LEAF, places, 0)
    are_all = not len(vectors) % width and are_below(places, len(vectors) // width)
    require(are_all and len(children) * width <= 2 * len(vectors), "a leaf has no values")
    return np.array(vectors, np.float32).reshape(-1, width)[places]


def _sets(tree: _Tree, children: Array) -> dict[int, Array]:
    nodes, starts, sizes = tree.categories_nodes, tree.categories_segments, tree.categories_sizes
    are_sound = (
        nodes == np.flatnonzero(tree.split_type).tolist()
        and len(nodes) == len(starts) == len(sizes)
        and max(nodes, default=0) < len(children)
        and np.cumsum([0, *sizes]).tolist() == [*starts, len(tree.categories)]
        and min(sizes, default=0) >= 0
    )
    require(are_sound, "a set of categories is wrong")
    members = np.split(np.array(tree.categories), starts[1:])
    # A split that was pruned to a leaf keeps its set.
    return {node: members[at] for at, node in enumerate(nodes) if children[node, 0] != LEAF}


def _names(column: _Names) -> Sequence[object]:
    if column.offsets is None:
        return column.values
    require(
        all(isinstance(byte, int) and 0 <= byte < 128 for byte in column.values),
        "some of its categories have letters outside ASCII, whose names XGBoost doesn't record whole; "
        "rename those categories, and train it again",
    )
    text, offsets = bytes(map(int, column.values)).decode(), column.offsets
    is_sound = offsets == sorted(offsets) and offsets[:1] == [0] and offsets[-1] == len(text)
    require(is_sound, "it is damaged: the names of its categories are wrong")
    return [text[start:end] for start, end in pairwise(offsets)]
