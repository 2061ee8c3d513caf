"""The graph of a CNTK file as both parsers give it, and the choice of its outputs.

Operations and attributes have their names of the v2 format. Axes are still in the file's order.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NoReturn

from netsharp.cntk.core.functions import operation
from netsharp.cntk.variables import Variable, walk
from netsharp.errors import NetsharpError
from netsharp.graph import Node
from netsharp.graph.node import require, topological_order
from netsharp.wording import listed, quoted

MOST_AXES = 16
"""This leaves room above CNTK's own limit of 12."""
MOST_SAVED_NODES = 50_000
MOST_OUTPUTS = 200

ALL_STATIC_AXES, END_OF_AXES, ALL_AXES = (2**31 - 1 - n for n in (1, 3, 4))
ALIAS = "Combine"
"""The operation of a node that only stands for its operand."""
LOSSES = frozenset(
    "SquaredError CrossEntropyWithSoftmax ClassificationError Logistic BinaryCrossEntropy "  # noqa: SIM905
    "WeightedBinaryCrossEntropy CrossEntropy LambdaRank NDCG EditDistanceError".split()
)
"""Operations and blocks that compare a prediction with labels."""
SEQUENCE = "sequence"
"""A sequence's axis is a text that starts so, and goes on with its name."""


class Unsupported(NetsharpError):
    """The file is sound, but netsharp cannot load it. The message is to follow the file's name."""


def unsupported(what: str, advice: str = "") -> NoReturn:
    raise Unsupported(f"uses {what}, which is not supported" + (f"; {advice}" if advice else ""))


def refuse_operations(names: Iterable[str]) -> NoReturn:
    unsupported(f"the operation {quoted(min(names))}")


def is_sequence_axis(axis: Any) -> bool:
    return isinstance(axis, str) and axis.startswith(SEQUENCE)


class Fields:
    """A file's dictionary, whose entries are checked as they are taken."""

    def __init__(self, entries: Any) -> None:
        require(type(entries) is dict, "something else stands where a dictionary belongs")
        self._entries = entries

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def raw(self, key: str) -> Any:
        return self._entries.get(key)

    def one(self, key: str, *kinds: type, default: Any = None) -> Any:
        value = self._entries.get(key, default)
        require(type(value) in kinds, f'"{key}" is missing or of the wrong type')
        return value

    def several(self, key: str, *kinds: type, default: Any = None) -> list[Any]:
        """An entry that is a list or a shape. A single value counts as a list of one."""
        value = self.one(key, list, tuple, *kinds, default=default)
        values = list(value) if isinstance(value, list | tuple) else [value]
        require(all(type(item) in kinds for item in values), f'"{key}" holds values of the wrong type')
        return values

    def per_axis(self, key: str, *kinds: type, default: Any = None) -> list[Any]:
        values = self.several(key, *kinds, default=default)
        require(len(values) <= MOST_AXES, f'"{key}" is for more than {MOST_AXES} axes')
        return values


@dataclass
class SavedNode:
    """One value: an input, a parameter, a constant, or an operation's output."""

    op: str
    operands: Sequence[str] = ()
    name: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    compared: Sequence[str] = ()
    """For a loss, these are the prediction and the labels, in either order."""
    declared: Mapping[str, Any] | None = None
    """The `shape` and the `axes`, as an input has them, if the file has these for an output in a loop."""


@dataclass
class SavedGraph:
    nodes: dict[str, SavedNode]
    outputs: list[str]
    groups: Mapping[str, list[str]] = field(default_factory=dict)
    """A v1 file's FeatureNodes, LabelNodes, CriterionNodes, EvalNodes and OutputNodes."""

    def needed_for(self, uids: Iterable[str]) -> list[str]:
        """List these nodes and all that they depend on, operands first unless there is a loop."""

        def operands(uid: str) -> Sequence[str]:
            require(uid in self.nodes, f"it refers to {quoted(uid)}, which is not in it")
            return self.nodes[uid].operands

        return topological_order(uids, operands)

    def title(self, uid: str) -> str:
        return self.nodes[uid].name or uid


def without_losses(saved: SavedGraph) -> list[str]:
    """The outputs that aren't losses or metrics. If there are none, the predictions that those judge."""
    criteria = {*saved.groups.get("CriterionNodes", ()), *saved.groups.get("EvalNodes", ())}
    learned: set[str] = set()
    order = saved.needed_for(saved.outputs)
    for uid in order:
        node = saved.nodes[uid]
        if node.compared or not criteria.isdisjoint(node.operands):
            criteria.add(uid)
        if node.op == "Parameter" or not learned.isdisjoint(node.operands):
            learned.add(uid)
    learned -= criteria
    predictions = [uid for loss in order for uid in saved.nodes[loss].compared if uid in learned]
    chosen = [uid for uid in saved.outputs if uid not in criteria] or predictions or saved.outputs
    return list(dict.fromkeys(chosen))


def without_own_losses(outputs: Sequence[Variable]) -> list[Variable]:
    """Drop the losses that the user wrote out from ordinary operations.

    Such a loss is a single number, made from another output and from a further input, the labels.
    """
    outputs = list(dict.fromkeys(outputs))
    sources = {y: set(walk([y])) for y in outputs}
    counts = {y: sum(x.is_input for x in sources[y]) for y in outputs}
    return [
        y
        for y in outputs
        if prod(y.shape) > 1 or not any(x in sources[y] and 0 < counts[x] < counts[y] for x in outputs)
    ]


def named(saved: SavedGraph, name: str) -> str:
    """Find a node by its name or uid. If a layer shares the name with its last operation, the layer wins."""
    found = [uid for uid, node in saved.nodes.items() if name in (uid, node.name) and node.op != ALIAS]
    inner = {saved.nodes[uid].operands[-1] for uid in found if saved.nodes[uid].op == "Block"}
    found = [uid for uid in found if uid not in inner]
    if len(found) > 1:
        raise Unsupported(f"has several nodes named {quoted(name)}; choose among {listed(found)}")
    if not found:
        names = sorted({node.name for node in saved.nodes.values() if node.name and node.operands})
        raise Unsupported(
            f"has no node named {quoted(name)}" + (f"; it has {listed(names)}" if names else "")
        )
    return found[0]


@operation("Block")
def block_output(*operands: Node) -> Node:
    """A block from a CNTK file, whose value is its last operand.

    The block's own operands come first, so that `parameters` and `arguments` have CNTK's order.
    """
    return operands[-1]
