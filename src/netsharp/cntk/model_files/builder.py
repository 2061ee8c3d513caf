"""Building variables from a saved graph, within limits, so that no file can exhaust time or memory."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from math import prod

import numpy as np

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.core.functions import Function, alias, number
from netsharp.cntk.model_files.rules import RULES
from netsharp.cntk.model_files.saved_graph import (
    ALIAS,
    MOST_AXES,
    Fields,
    SavedGraph,
    SavedNode,
    Unsupported,
    block_output,
    refuse_operations,
    unsupported,
)
from netsharp.cntk.model_files.window_rules import MOST_CROPS, given_offsets
from netsharp.cntk.variables import Constant, Input, Parameter, Variable, walk
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph.composite import expand_composites
from netsharp.graph.node import require
from netsharp.model.graph_file import MOST_NODES, MOST_VALUES, check_sizes
from netsharp.wording import quoted

_MOST_VALUES_IN_ALL = 1 << 30
"""The most values in all layers together, for one sample."""
_LEAVES = ("Input", "Placeholder", "Parameter", "Constant")
_STATISTICS = slice(3, None)
"""Where the running statistics are among batch normalisation's operands."""

_signature = cache(inspect.signature)


def build(saved: SavedGraph, outputs: Sequence[str]) -> list[Variable]:
    """Build the variables for these outputs. Nodes that they don't depend on are not looked at."""
    nodes = {uid: saved.nodes[uid] for uid in saved.needed_for(outputs)}
    if unknown := {node.op for node in nodes.values()} - {*RULES, *_LEAVES, "Block"}:
        refuse_operations(unknown)
    crops = sum(node.op == "Crop" and not given_offsets(Fields(node.attributes)) for node in nodes.values())
    require(crops <= MOST_CROPS, f"it has more than {MOST_CROPS} crops without offsets")
    norms = (node for node in nodes.values() if node.op == "BatchNormalization")
    statistics = {uid for node in norms for uid in node.operands[_STATISTICS]}
    made: dict[str, Variable] = {}
    budget = _Budget()
    for uid, node in nodes.items():
        try:
            require(all(operand in made for operand in node.operands), "it depends on itself")
            if node.op in _LEAVES:
                x = _leaf(node, is_statistic=uid in statistics)
            elif node.op == "Block":
                x = _block(node, made)
            else:
                x = _applied(node, [made[operand] for operand in node.operands], budget.seen)
            if x not in budget.seen:
                x.uid = uid
                budget.spend(x)
        except Unsupported:
            raise
        except NetsharpError as error:
            raise ShapeError(f"in its {node.op} {quoted(saved.title(uid))}, {error.fault:.400}") from None
        made[uid] = x
    return [made[uid] for uid in outputs]


def _leaf(node: SavedNode, is_statistic: bool) -> Variable:
    if node.op in ("Input", "Placeholder"):
        shape = tuple(node.attributes["shape"][::-1])
        if min(shape, default=1) < 0:
            unsupported("an input without a fixed shape (FreeDimension)")
        require(0 < prod(shape) <= MOST_VALUES, f"the shape {shape} is empty or too large")
        return Input(shape, node.attributes["has_batch_axis"], node.name)
    value = node.attributes.get("value")
    if not isinstance(value, np.ndarray):
        unsupported("a parameter that is sparse, quantised or without values")
    with np.errstate(over="ignore", invalid="ignore"):
        value = value.astype(np.float32, copy=False)
    if (
        node.op == "Constant" and value.size == 1 and np.isinf(value).all()
    ):  # a bound, which no array may hold
        return number(value.item())
    require(bool(np.isfinite(value).all()), "there is NaN or infinity")
    is_learned = node.op == "Parameter" and not is_statistic
    return Parameter(init=value, name=node.name) if is_learned else Constant(value, name=node.name)


def _applied(node: SavedNode, operands: list[Variable], older: set[Variable]) -> Variable:
    """Apply a node's rule. `older` are the variables of earlier nodes, which must keep their names."""
    rule = RULES[node.op]
    try:
        _signature(rule).bind(None, *operands)
    except TypeError:
        raise ShapeError(f"there are {len(operands)} operands") from None
    x = rule(Fields(node.attributes), *operands)
    if node.name:
        x = alias(x) if x in older else x
        x.name = node.name
    return x


def _padded_size(node: g.Node) -> int:
    """The number of values, padding included, in the image that a convolution or a pool slides over."""
    slides: Sequence[g.Slide] = getattr(node.op, "slides", ())
    image = node.shape if hasattr(node.op, "sizes") or not slides else node.operands[0].shape
    return abs(prod(image[: -len(slides)])) * prod(slide.stop - slide.first for slide in slides)


class _Budget:
    """Counts the nodes and values built so far, and refuses a file that passes the limits."""

    def __init__(self) -> None:
        self.seen: set[Variable] = set()
        self._nodes = self._values = self._largest_array = 0

    def spend(self, result: Variable) -> None:
        for x in walk([result], lambda x: [y for y in x.inputs if y not in self.seen]):
            self.seen.add(x)
            require(len(x.shape) <= MOST_AXES, f"a value has more than {MOST_AXES} axes")
            if x.is_parameter:
                self._largest_array = max(self._largest_array, prod(x.shape))
            elif isinstance(x, Function) and x.operation not in (alias, block_output):
                node = x.subgraph()
                check_sizes(expand_composites([node]), self._largest_array)
                for part in g.walk([node]):
                    self._nodes += bool(part.operands)
                    require(_padded_size(part) <= 2 * MOST_VALUES, "its windows reach too far past the image")
                self._values += prod(x.shape)
        require(self._nodes <= MOST_NODES, f"the graph grows past {MOST_NODES:,} nodes")
        require(self._values <= _MOST_VALUES_IN_ALL, f"the layers pass {_MOST_VALUES_IN_ALL:,} values in all")


_RESERVED_NAMES = (ALIAS, "Assign", "Softmax", "StableSigmoid", "ReLU", "Tanh")
"""Other code relies on what a function of such a name computes, so a block cannot have one."""
_MOST_SOFTMAX_DEPTH = 6


def _block(node: SavedNode, made: Mapping[str, Variable]) -> Variable:
    """Build a v2 block, which wraps a layer or a compound operation. Its body has been built already."""
    operands, layer = [made[uid] for uid in node.operands], node.attributes["layer"]
    body, arguments = operands[-1], [made[uid] for uid in node.attributes["arguments"] if uid in made]
    if layer == "Softmax" and len(arguments) == 1 and _covers_sample(body, arguments[0]):
        return ops.softmax(arguments[0], name=node.name)
    if body.is_output and body.name == node.name and body not in arguments:
        body.name = ""  # or `find_by_name` would find two
    return Function.of(
        block_output, operands, {}, node.name, f"{layer}Block" if layer in _RESERVED_NAMES else layer
    )


def _covers_sample(softmax: Variable, x: Variable) -> bool:
    """Whether a softmax that CNTK spelled out covers the whole sample, so that its sum is one number."""
    level = [softmax]
    for _ in range(_MOST_SOFTMAX_DEPTH):
        level = [operand for y in level if y is not x for operand in y.inputs[:2]]
        if any(y.has_batch_axis and prod(y.shape) == 1 for y in level):
            return x.has_batch_axis and softmax.shape == x.shape
    return False
