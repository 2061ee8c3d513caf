"""Reads the text that LightGBM's `save_model` writes: lines of `key=value`, for the model and each tree."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf, nan

import msgspec
import numpy as np

from netsharp import graph as g
from netsharp.errors import ShapeError
from netsharp.frontends.ensembles.booster import Booster, Meaning, check_sizes, joined, one_tree
from netsharp.frontends.ensembles.trees import LEAF, Ensemble, Trees, are_below, at_most
from netsharp.graph import Array, Node
from netsharp.graph.node import require
from netsharp.wording import quoted

_ZERO = float(np.float32(1e-35))
"""LightGBM takes a value no further than this from zero for zero."""
_BY_CATEGORY, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _ZERO_MISSING = 0, 1
"""The bits of a `decision_type` after those two say which values take the default way. 2 is for NaN."""
_ORIGINS = "trees/origins"
_FAR = 16
"""A column that is so many times further from zero than it is wide gets an origin."""
_PLAIN = "regression", "regression_l1", "huber", "fair", "quantile", "mape", "lambdarank", "rank_xendcg"
_OBJECTIVES: dict[str, tuple[Callable[[Node], Node], Meaning]] = {
    **dict.fromkeys((*_PLAIN, "custom"), (lambda y: y, "numbers")),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), (g.exp, "numbers")),
    "cross_entropy": (g.sigmoid, "share"),
    "cross_entropy_lambda": (g.softplus, "numbers"),
    "binary": (g.sigmoid, "classes"),
    "multiclass": (g.softmax, "classes"),
    "multiclassova": (g.sigmoid, "classes"),
}


class _Block:
    """The lines of the header or of a tree."""

    def __init__(self, text: str) -> None:
        self.lines = {key: value for key, _, value in (line.partition("=") for line in text.split("\n"))}

    def numbers(self, key: str, count: int | None, dtype: type = np.int64) -> Array:
        try:
            numbers: Array = np.array(self.lines.get(key, "").split(), dtype)
        except (ValueError, OverflowError):
            raise ShapeError(f"{key} has something that is not a number of its kind") from None
        require(count in (None, len(numbers)), f"{key} has {len(numbers):,} numbers, and needs {count}")
        return numbers

    def number(self, key: str) -> int:
        return int(self.numbers(key, 1)[0])


def read_lightgbm(data: bytes) -> Booster:
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    body, end, rest = text.partition("\nend of trees")
    require(bool(end), 'it is cut short: there is no line "end of trees"')
    header, *blocks = map(_Block, re.split(r"\n(?=Tree=)", body))
    count, outputs = header.number("max_feature_idx") + 1, header.number("num_tree_per_iteration")
    check_sizes(count, outputs)
    names, infos = (header.lines.get(key, "").split(" ") for key in ("feature_names", "feature_infos"))
    require(len(names) == len(infos) == count, f"it is damaged: it doesn't describe its {count:,} columns")
    are_all = len(blocks) == len(header.lines["tree_sizes"].split()) if "tree_sizes" in header.lines else True
    require(are_all and not len(blocks) % outputs, "it is damaged: some of its trees are missing")
    link, gives = _objective(header.lines.get("objective", "custom"))

    trees = joined([_tree(block, at, count, outputs) for at, block in enumerate(blocks)])
    if "average_output" in header.lines:  # a random forest
        trees = replace(trees, values=trees.values * (outputs / len(blocks)))
    categories = _categories(rest, infos)
    has_zeros_as_gaps = bool((trees.columns >= count).any())
    origins = _origins(infos)
    trees = replace(trees, thresholds=_as_float32(trees, origins))
    ensemble = Ensemble(trees, count * (1 + has_zeros_as_gaps), outputs, _truncated)

    def build(x: Node) -> tuple[Node, dict[str, Array]]:
        if has_zeros_as_gaps:
            x = g.concat([x, g.select(abs(x + g.state(_ORIGINS, (count,))) <= _ZERO, nan, x)], 1)
        sums, arrays = ensemble.sums(x)
        return link(sums), {**arrays, _ORIGINS: origins}

    are_made_up = all(name == f"Column_{at}" for at, name in enumerate(names))
    shifted = {at: float(origins[at]) for at in np.flatnonzero(origins).tolist()}
    return Booster(count, () if are_made_up else names, categories, build, gives, shifted)


def _truncated(x: Node) -> Node:
    return g.select(x < 0, -g.floor(-x), g.floor(x))


def _objective(line: str) -> tuple[Callable[[Node], Node], Meaning]:
    name, *settings = line.split() or [""]
    require(name in _OBJECTIVES, f"its objective {quoted(name)} is not supported")
    link, gives = _OBJECTIVES[name]
    if "sqrt" in settings and name in _PLAIN:  # it learned the label's root
        return lambda y: y * abs(y), gives
    if name not in ("binary", "multiclassova"):
        return link, gives
    slope = float(_Block("\n".join(settings).replace(":", "=")).numbers("sigmoid", 1, float)[0])
    require(0 < slope < 1e38, "it is damaged: its sigmoid is not positive")
    return lambda y: link(slope * y), gives


def _tree(block: _Block, number: int, count: int, outputs: int) -> Trees:
    """Its thresholds stay float64. A split that takes zero for a gap reads a second copy of the columns."""
    require(block.lines.get("is_linear", "0") == "0", "it has linear trees, which are not supported")
    try:
        splits = block.number("num_leaves") - 1
        values = block.numbers("leaf_value", splits + 1, float)
        columns, kinds = block.numbers("split_feature", splits), block.numbers("decision_type", splits)
        require(are_below(columns, count), "split_feature has a column that the model lacks")
        require(are_below(kinds, 12), "decision_type has an unknown kind of split")
        thresholds = block.numbers("threshold", splits, float)
        children = np.c_[block.numbers("left_child", splits), block.numbers("right_child", splits)]
        require(bool((abs(children + 1) <= splits).all() and (children < splits).all()), "a child is missing")
        children = np.where(children < 0, splits + ~children, children)  # the leaves follow the splits
        by_category, missing = (kinds & _BY_CATEGORY) > 0, kinds >> 2
        sets = _sets(block, np.flatnonzero(by_category), thresholds)
        # LightGBM sends a set's members left, and gaps with the rest.
        children[by_category] = children[by_category, ::-1]
        gaps_go_right = np.where(missing == _NONE_MISSING, thresholds < 0, (kinds & _DEFAULT_LEFT) == 0)
        columns = columns + count * ((missing == _ZERO_MISSING) & ~by_category)
        columns, thresholds, gaps_go_right = (
            np.concatenate([x, np.zeros(splits + 1, x.dtype)])
            for x in (columns, thresholds, gaps_go_right & ~by_category)
        )
        children = np.vstack([children, np.full((splits + 1, 2), LEAF)])
        values = np.concatenate([np.zeros(splits), values])[:, None]
        return one_tree(children, columns, thresholds, gaps_go_right, values, sets, number % outputs)
    except ShapeError as error:
        raise ShapeError(f"it is damaged: in Tree={number}, {error}") from None


def _sets(block: _Block, nodes: Array, thresholds: Array) -> dict[int, Array]:
    """A node's threshold is the number of its set, which is stored as the bits of some 32-bit words."""
    if not len(nodes):
        return {}
    bounds, words = block.numbers("cat_boundaries", len(nodes) + 1), block.numbers("cat_threshold", None)
    are_sound = are_below(bounds, len(words) + 1) and (np.diff(bounds) >= 0).all() and are_below(words, 2**32)
    require(
        bool(are_sound) and sorted(thresholds[nodes]) == list(range(len(nodes))),
        "a set of categories is wrong",
    )
    octets = np.split(words.astype("<u4").view(np.uint8), 4 * bounds)[1:]
    return {
        node: np.flatnonzero(np.unpackbits(octets[int(thresholds[node])], bitorder="little"))
        for node in nodes.tolist()
    }


def _as_float32(trees: Trees, origins: Array) -> Array:
    """LightGBM compares in float64, so the float32 nearest to a threshold stands for values on both sides.

    It is taken at its own value, unless the threshold is a short decimal. That of 0.1 and 0.3 is 0.2, and
    someone who types 0.2 means a tie, although the float32 is a little more.
    """
    exact = trees.thresholds
    exact = np.where(
        (exact >= -_ZERO) & (exact < _ZERO), np.where(exact < 0, -_ZERO * (1 + 1e-9), _ZERO), exact
    )
    shifts = origins[trees.columns % len(origins)]
    with np.errstate(all="ignore"):
        near = (exact - shifts).astype(np.float32)
        distinct, places = np.unique(near, return_inverse=True)
        typed = distinct.astype(str).astype(float)[places]
        is_typed = abs(typed - exact) <= 4 * np.spacing(abs(exact))
    # With an origin, a float32 is so fine that only a tie is likely to round to the threshold.
    return np.where(
        shifts != 0, at_most(near), np.where(is_typed, at_most(near, typed > exact), at_most(exact))
    )


def _range(info: str) -> tuple[float, float]:
    """A column's least and greatest value: it has "[low:high]", or its codes between colons, or "none"."""
    if info == "none":
        return 0, 0
    numbers = _Block("feature_infos=" + info.strip("[]").replace(":", " ")).numbers(
        "feature_infos", None, float
    )
    return float(numbers.min(initial=inf)), float(numbers.max(initial=-inf))


def _origins(infos: Sequence[str]) -> Array:
    """The middle of each column, such as a latitude or a time stamp, that float32 would blur. Else 0."""
    origins = np.zeros(len(infos), np.float32)
    for at, info in enumerate(infos):
        low, high = _range(info) if info.startswith("[") else (0.0, 0.0)
        are_small_integers = low % 1 == high % 1 == 0 and max(-low, high) < 2**22
        if 0 < _FAR * (high - low) < abs(low) < 1e38 and not are_small_integers:
            origins[at] = (low + high) / 2
    return origins


def _categories(ending: str, infos: Sequence[str]) -> dict[int, Sequence[object]]:
    """The last line lists the categories of a frame's columns, but doesn't say which columns those were."""
    line = re.search(r"^pandas_categorical:(.*)", ending, re.MULTILINE)
    is_whole = bool(line) or "\nend of parameters" in ending
    require(is_whole, 'it is cut short: there is no line "end of parameters"')
    try:
        lists = msgspec.convert(
            json.loads(line[1]) if line else None, list[list[str | int | float | bool]] | None
        )
    except (ValueError, RecursionError):
        raise ShapeError("it is damaged: pandas_categorical is not lists of categories") from None
    if not lists:
        return {}

    def matched(columns: Iterable[int], lists: Sequence[Sequence[object]]) -> list[int]:
        """For each list in turn, the next column that could hold its codes."""
        found: list[int] = []
        for at in columns:
            low, high = _range(infos[at])
            if (
                len(found) < len(lists)
                and low % 1 == high % 1 == 0
                and -1 <= low <= high < len(lists[len(found)])
            ):
                found.append(at)
        return found

    setting = re.search(r"^\[categorical_feature: ([0-9]{1,9}(?:,[0-9]{1,9})*)\]", ending, re.MULTILINE)
    declared = {at for at in map(int, setting[1].split(",")) if at < len(infos)} if setting else set()
    declared |= {at for at, info in enumerate(infos) if info != "none" and not info.startswith("[")}
    # Ordered categories are split as numbers, so they aren't among those declared.
    for columns in (sorted(declared), list(range(len(infos)))):
        first, last = matched(columns, lists), matched(columns[::-1], lists[::-1])
        if len(first) == len(lists) and first == last[::-1]:
            return dict(zip(first, lists, strict=True))
    raise ShapeError(
        "it doesn't say which columns its lists of categories belong to, as happens with ordered ones; "
        "delete its line pandas_categorical, and give those columns as pandas' codes"
    )
