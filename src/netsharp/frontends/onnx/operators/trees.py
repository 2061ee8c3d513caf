"""The operators for forests and boosted trees. Where the standard is vague, they do as ONNX Runtime does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.frontends.ensembles.trees import LEAF, MOST_NUMBERS, Ensemble, Trees, are_below, at_most
from netsharp.frontends.onnx.operators.classic import class_labels, transformed
from netsharp.frontends.onnx.rules import Labels, Site, rule
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.nn import Tensor, cat
from netsharp.wording import quoted

_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_MODES = {f"BRANCH_{name}": at for at, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_MODES["LEAF"] = _LEAF
_AGGREGATES, _TRANSFORMS = ("AVERAGE", "SUM", "MIN", "MAX"), ("NONE", "SOFTMAX", "LOGISTIC", "", "")
_LIMIT = "as a sum or a mean, without `PROBIT` or `SOFTMAX_ZERO`"
_ABOUT_NODES = (
    *("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids"),
    *("values", "values_as_tensor", "hitrates", "hitrates_as_tensor", "missing_value_tracks_true"),
)
_ABOUT_WEIGHTS = "treeids", "nodeids", "ids", "weights", "weights_as_tensor"


@dataclass(frozen=True, eq=False)
class _Nodes:
    """What all three operators say, with the nodes of all the trees in one list."""

    roots: Array
    modes: Array
    columns: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    gaps_are_true: Array
    weights: tuple[Array, Array, Array]
    """The leaf, the target and the value of each."""
    members: Mapping[int, Array] = field(default_factory=dict)


def _as_trees(nodes: _Nodes, targets: int) -> tuple[Trees, int]:
    """Gives the number of groups too. Boosting has a tree for each class, and a forest all in each leaf."""
    modes, count = nodes.modes, len(nodes.modes)
    leaves, aims, weights = nodes.weights
    require(are_below(aims, targets) and are_below(leaves, count), "a weight has no leaf or no target")
    is_split = modes != _LEAF
    are_nodes = are_below(np.r_[nodes.if_true[is_split], nodes.if_false[is_split], nodes.roots], count)
    require(are_nodes, "a tree leads to a node that it doesn't have")
    sets, if_false, gaps_are_true = _sets(nodes)
    true_is_left = np.isin(modes, (_LEQ, _LT, _NEQ))
    pairs = np.stack([nodes.if_true, if_false], 1)
    children = np.where(true_is_left[:, None], pairs, pairs[:, ::-1])
    children[~is_split] = LEAF

    groups = _lone_targets(nodes, children) if targets > 1 else None
    width = targets if groups is None else 1
    require(count * width <= 2 * MOST_NUMBERS, f"its leaves have more than {MOST_NUMBERS:,} numbers")
    values = np.zeros((count, width), np.float32)
    np.add.at(values, (leaves, aims % width), weights)
    trees = Trees(
        nodes.roots,
        np.zeros_like(nodes.roots) if groups is None else groups,
        children,
        nodes.columns,
        at_most(nodes.thresholds, np.isin(modes, (_LT, _GTE))),
        (gaps_are_true | (modes == _NEQ)) != true_is_left,  # NaN differs from everything
        values,
        sets,
    )
    return trees, targets // width


def _sets(nodes: _Nodes) -> tuple[dict[int, Array], Array, Array]:
    """The sets, and `if_false` and `gaps_are_true` once each chain of tests for equality is one node.

    The older operators spell a set as such a chain, in which every match leads to the same node.
    """
    if_false, gaps_are_true = nodes.if_false.copy(), nodes.gaps_are_true.copy()
    tests = np.flatnonzero(np.isin(nodes.modes, (_EQ, _NEQ)))
    sets = {node: [nodes.thresholds[node]] for node in tests.tolist()}
    after = if_false[tests]
    goes_on = (nodes.modes[tests] == _EQ) & (nodes.modes[after] == _EQ)
    goes_on &= (nodes.columns[tests] == nodes.columns[after]) & (nodes.if_true[tests] == nodes.if_true[after])
    links = dict(zip(tests[goes_on].tolist(), after[goes_on].tolist(), strict=True))
    for first in links.keys() - set(links.values()):
        node = first
        while (node := links.pop(node, LEAF)) != LEAF:
            sets[first].append(nodes.thresholds[node])
            if_false[first] = nodes.if_false[node]
            gaps_are_true[first] |= nodes.gaps_are_true[node]
    return {node: np.array(x) for node, x in sets.items()} | dict(nodes.members), if_false, gaps_are_true


def _lone_targets(nodes: _Nodes, children: Array) -> Array | None:
    """Each tree's target, if it has only one."""
    leaves, aims, _ = nodes.weights
    found = np.zeros(len(children), np.int64)
    found[leaves] = aims
    if (found[leaves] != aims).any():
        return None
    below = np.where(children[:, 0] == LEAF, np.arange(len(children)), children[:, 0])
    for _ in range(len(children).bit_length()):  # each round doubles the way down to the leftmost leaf
        below = below[below]
    found, pairs = found[below], children[children[:, 0] != LEAF]
    return found[nodes.roots] if (found[pairs[:, 0]] == found[pairs[:, 1]]).all() else None


def _sums(site: Site, x: Tensor, nodes: _Nodes, targets: int, aggregate: str = "SUM") -> Tensor:
    require(aggregate in ("SUM", "AVERAGE"), "aggregate_function must be SUM or AVERAGE")
    require(0 < targets <= MOST_NUMBERS, "it needs a number of targets")
    trees, groups = _as_trees(nodes, targets)
    rows = x.float().view(-1, x.shape[-1])
    sums = site.lowerer.by_rows(rows, Ensemble(trees, rows.shape[1], groups).sums)
    return sums if aggregate == "SUM" else sums / len(nodes.roots)


def _reals(attributes: Mapping[str, Any], name: str) -> Array:
    return np.asarray(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), float).ravel()


def _flags(given: Sequence[int], count: int) -> Array:
    return np.array(given, bool) if len(given) else np.zeros(count, bool)


def _numbered_nodes(attributes: Mapping[str, Any], kind: str) -> _Nodes:
    """The older operators know a node by its tree's number and its own. A tree's first node is its root."""
    known = {f"nodes_{x}" for x in _ABOUT_NODES} | {f"{kind}_{x}" for x in _ABOUT_WEIGHTS}
    for name in attributes.keys() - known - {"base_values", "base_values_as_tensor"}:
        require(False, f"the attribute {quoted(name)} is not supported")

    def integers(name: str) -> Array:
        return np.array(attributes[name], np.int64)

    trees, modes = integers("nodes_treeids"), np.array([_MODES[x] for x in attributes["nodes_modes"]])
    keys = (trees << 32) + integers("nodes_nodeids")
    distinct, order = np.unique(keys, return_index=True)
    require(len(distinct) == len(keys), "two nodes have the same number")

    def places(trees: Array, name: str) -> Array:
        wanted = (trees << 32) + integers(name)
        found = order[distinct.searchsorted(wanted).clip(max=len(keys) - 1)]
        return np.where(keys[found] == wanted, found, LEAF)

    leaves = places(integers(f"{kind}_treeids"), f"{kind}_nodeids")
    return _Nodes(
        np.unique(trees, return_index=True)[1],
        modes,
        integers("nodes_featureids"),
        _reals(attributes, "nodes_values"),
        places(trees, "nodes_truenodeids"),
        places(trees, "nodes_falsenodeids"),
        _flags(attributes.get("nodes_missing_value_tracks_true", ()), len(keys)),
        (leaves, integers(f"{kind}_ids"), _reals(attributes, f"{kind}_weights")),
    )


def _plus(site: Site, sums: Tensor, base: Array) -> Tensor:
    require(len(base) in (0, sums.shape[1]), "it needs a base value for each target, or none")
    return sums + site.lowerer.tensor(base) if len(base) else sums


@rule("ai.onnx.ml.TreeEnsembleRegressor", limit=_LIMIT)
def regress(
    x: Tensor,
    *,
    site: Site,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Tensor:
    sums = _sums(site, x, _numbered_nodes(attributes, "target"), n_targets, aggregate_function)
    return _finished(_plus(site, sums, _reals(attributes, "base_values")), post_transform)


def _finished(sums: Tensor, transform: str) -> Tensor:
    is_clear = transform == "NONE" or sums.shape[1] > 1
    require(is_clear, "one target cannot have a post_transform, since runtimes differ on what that means")
    return transformed(sums, transform)


@rule("ai.onnx.ml.TreeEnsembleClassifier", limit="without `PROBIT` or `SOFTMAX_ZERO`")
def classify(
    x: Tensor,
    *,
    site: Site,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> Any:
    classes = class_labels(classlabels_int64s, classlabels_strings)
    nodes, base = _numbered_nodes(attributes, "class"), _reals(attributes, "base_values")
    _, aims, weights = nodes.weights
    if len(classes) != 2 or aims.min() != aims.max():
        scores = _plus(site, _sums(site, x, nodes, len(classes)), base)
        return Labels(classes, g.argmax(scores.node)), transformed(scores, post_transform)
    # Exporters score only the second of two classes, and give it the number 0.
    is_clear = not aims.any() and len(base) < 2 and post_transform != "SOFTMAX"
    require(is_clear, "it scores one of two classes in a way on which runtimes differ")
    score = _plus(site, _sums(site, x, nodes, 1), base)
    is_share = post_transform == "NONE" and bool((weights >= 0).all())
    scores = cat([1 - score if is_share else -score, score], 1)
    return Labels(classes, g.argmax(scores.node)), transformed(scores, post_transform)


@rule("ai.onnx.ml.TreeEnsemble", limit=_LIMIT)
def add_up(
    x: Tensor,
    *,
    site: Site,
    tree_roots: Array,
    nodes_modes: Array,
    nodes_featureids: Array,
    nodes_splits: Array,
    nodes_truenodeids: Array,
    nodes_falsenodeids: Array,
    nodes_trueleafs: Array,
    nodes_falseleafs: Array,
    leaf_targetids: Array,
    leaf_weights: Array,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Any = None,
    membership_values: Array | None = None,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    splits, leaves = len(nodes_modes), len(leaf_weights)
    require(are_below(nodes_modes, _LEAF), "a node has an unknown mode")
    values = np.zeros(0) if membership_values is None else membership_values
    parts = [part[~np.isnan(part)] for part in np.split(values, np.flatnonzero(np.isnan(values)))]
    with_sets = np.flatnonzero(nodes_modes == _MEMBER).tolist()
    require(len(parts) >= len(with_sets), "a node has no set in membership_values")

    def with_leaves(array: Array, value: int = 0) -> Array:
        return np.pad(array, (0, leaves), constant_values=value)

    nodes = _Nodes(
        tree_roots,
        with_leaves(nodes_modes, _LEAF),
        with_leaves(nodes_featureids),
        with_leaves(np.where(nodes_modes == _MEMBER, 0, nodes_splits)),
        with_leaves(nodes_truenodeids + splits * (nodes_trueleafs != 0)),
        with_leaves(nodes_falsenodeids + splits * (nodes_falseleafs != 0)),
        with_leaves(_flags(nodes_missing_value_tracks_true, splits)),
        (splits + np.arange(leaves), leaf_targetids, leaf_weights),
        dict(zip(with_sets, parts, strict=False)),
    )
    sums = _sums(site, x, nodes, n_targets, _AGGREGATES[aggregate_function])
    return _finished(sums, _TRANSFORMS[post_transform])
