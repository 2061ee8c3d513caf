"""Building variables from a saved graph, within limits, so that no file can exhaust time or memory."""

import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Function, alias, close_loops, number
from netsharp.cntk.core.lowering import UNPACK
from netsharp.cntk.core.recurrence import DELAYS, strong_components
from netsharp.cntk.model_files import sequence_rules
from netsharp.cntk.model_files.rules import RULES, sums_over_sequence
from netsharp.cntk.model_files.saved_graph import (
    ALIAS,
    MOST_AXES,
    SEQUENCE,
    Fields,
    SavedGraph,
    SavedNode,
    Unsupported,
    block_output,
    is_sequence_axis,
    refuse_operations,
    unsupported,
)
from netsharp.cntk.model_files.window_rules import MOST_CROPS, given_offsets
from netsharp.cntk.ops.legacy import on_one_axis
from netsharp.cntk.variables import Constant, Parameter, Variable, input_variable, placeholder, walk
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph.composite import expand_composites
from netsharp.graph.node import require, topological_order
from netsharp.model.graph_file import MOST_NODES, MOST_VALUES, check_sizes
from netsharp.wording import quoted

_MOST_VALUES_IN_ALL = 1 << 30
"""The most values in all layers together, for one sample."""
_MOST_ROUNDS = 200_000
_LEAVES = ("Input", "Placeholder", "Parameter", "Constant")
_STATISTICS = slice(3, None)
"""Where the running statistics are among batch normalisation's operands."""

_signature = cache(inspect.signature)


def build(saved: SavedGraph, outputs: Sequence[str]) -> list[Variable]:
    """Build the variables for these outputs. Nodes that they don't depend on are not looked at."""
    saved = sequence_rules.unpacked(saved)
    builder = _Builder({uid: saved.nodes[uid] for uid in saved.needed_for(outputs)})
    for part in strong_components(outputs, lambda uid: saved.nodes[uid].operands):
        if len(part) > 1 or part[0] in saved.nodes[part[0]].operands:
            builder.add_loop(part)
        else:
            builder.add(part[0], builder.made)
    return [builder.made[uid] for uid in outputs]


class _Builder:
    def __init__(self, nodes: Mapping[str, SavedNode]) -> None:
        if unknown := {node.op for node in nodes.values()} - {*RULES, *_LEAVES, "Block"}:
            refuse_operations(unknown)
        crops = sum(
            node.op == "Crop" and not given_offsets(Fields(node.attributes)) for node in nodes.values()
        )
        require(crops <= MOST_CROPS, f"it has more than {MOST_CROPS} crops without offsets")
        norms = (node for node in nodes.values() if node.op == "BatchNormalization")
        self._statistics = {uid for node in norms for uid in node.operands[_STATISTICS]}
        # Most files give even a photo a sequence's axis, which counts only if something goes along it.
        self._has_sequences = any(map(_goes_along_sequence, nodes.values())) or _repeats_for_steps(nodes)
        self.nodes, self._budget = nodes, _Budget()
        self.made: dict[str, Variable] = {}

    def add(self, uid: str, known: Mapping[str, Variable], in_loop: bool = False) -> None:
        node, seen = self.nodes[uid], self._budget.seen
        x: Variable
        with self._blamed(uid):
            require(all(operand in known for operand in node.operands), "it depends on itself")
            operands = [known[operand] for operand in node.operands]
            if node.op in ("Input", "Placeholder"):
                x = input_variable(name=node.name, **self._form(node.attributes))
            elif node.op in _LEAVES:
                x = _stored(node, is_statistic=uid in self._statistics)
            elif node.op == "Block":
                x = _block(node, known)
            elif node.op == "ReconcileDynamicAxis" and in_loop and operands and not operands[0].sequence_axis:
                x = operands[0]  # every step sees it as it is
            else:
                is_stepwise = not in_loop and node.op not in (*sequence_rules.RULES, "ReconcileDynamicAxis")
                x = _applied(node, on_one_axis(operands) if is_stepwise else operands, seen)
            if x not in seen:
                x.uid = uid
                if x.has_shape or not in_loop:
                    self._budget.spend(x)
        self.made[uid] = x

    def add_loop(self, uids: Sequence[str]) -> None:
        """Rules need shapes, so the loop is cut where the file declares them, and closed afterwards."""
        nodes, inside = self.nodes, set(uids)
        delays = [uid for uid in uids if nodes[uid].op in DELAYS]
        with self._blamed((delays or uids)[0]):
            require(bool(delays), "it depends on itself")
            self._budget.spend_on_loop(
                len(uids), [Fields(nodes[uid].attributes).one("offset", int) for uid in delays]
            )
            cuts: dict[str, Variable] = {
                uid: placeholder(**self._form(form)) for uid in uids if (form := nodes[uid].declared)
            }
        for uid in topological_order(
            uids, lambda uid: [x for x in nodes[uid].operands if x in inside and x not in cuts]
        ):
            self.add(uid, ChainMap(cuts, self.made), in_loop=True)
        with self._blamed(delays[0]):
            close_loops({stand_in: alias(self.made[uid]) for uid, stand_in in cuts.items()})
            for uid in uids:  # some only passed a placeholder on
                if self.made[uid].is_placeholder:
                    self.made[uid] = next(self.made[cut] for cut in cuts if cuts[cut] is self.made[uid])
            require(all(self.made[uid].has_shape for uid in uids), "its loop has no shape")

    @contextmanager
    def _blamed(self, uid: str) -> Iterator[None]:
        try:
            yield
        except Unsupported:
            raise
        except NetsharpError as error:
            node = self.nodes[uid]
            raise ShapeError(f"in its {node.op} {quoted(node.name or uid)}, {error.fault:.400}") from None

    def _form(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The shape and the dynamic axes of an input or a placeholder."""
        shape, axes = tuple(attributes["shape"][::-1]), attributes["axes"]
        if min(shape, default=1) < 0:
            unsupported("an input without a fixed shape (FreeDimension)")
        require(0 < prod(shape) <= MOST_VALUES, f"the shape {shape} is empty or too large")
        names = [
            axis.removeprefix(f"{SEQUENCE} ")
            for axis in axes
            if is_sequence_axis(axis) and self._has_sequences
        ]
        return {
            "shape": shape,
            "dynamic_axes": [Axis.default_batch_axis(), *map(Axis, names)] if axes else [],
        }


def _goes_along_sequence(node: SavedNode) -> bool:
    axes = (
        node.attributes.get("axisVec") or [node.attributes.get("axis")] if node.op == "ReduceElements" else []
    )
    is_summed = node.op == "Times" and sums_over_sequence(Fields(node.attributes))
    return (
        node.op in sequence_rules.RULES
        or is_summed
        or (isinstance(axes, list) and any(map(is_sequence_axis, axes)))
    )


def _repeats_for_steps(nodes: Mapping[str, SavedNode]) -> bool:
    """Whether an input that is no sequence is given to each step of one that is."""
    axes = [node.attributes["axes"] for node in nodes.values() if node.op == "Input"]
    kinds = {any(map(is_sequence_axis, own)) for own in axes if own}
    return len(kinds) > 1 and any(node.op == "ReconcileDynamicAxis" for node in nodes.values())


def _stored(node: SavedNode, is_statistic: bool) -> Variable:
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
        self._nodes = self._values = self._largest_array = self._rounds = 0

    def spend_on_loop(self, members: int, delays: Sequence[int]) -> None:
        """A delay holds a state for each of its steps, and finding shapes may take a round for each delay."""
        self._nodes += sum(map(abs, delays))
        self._rounds += members * len(delays)
        require(self._rounds <= _MOST_ROUNDS, "its loops have too many delays")

    def spend(self, result: Variable) -> None:
        for x in walk([result], lambda x: [y for y in x.inputs if y not in self.seen]):
            self.seen.add(x)
            require(len(x.shape) <= MOST_AXES, f"a value has more than {MOST_AXES} axes")
            if x.is_parameter:
                self._largest_array = max(self._largest_array, prod(x.shape))
            elif isinstance(x, Function) and x.has_shape and x.operation not in (alias, block_output):
                node = x.subgraph()
                check_sizes(expand_composites([node]), self._largest_array)
                for part in g.walk([node]):
                    self._nodes += bool(part.operands)
                    require(_padded_size(part) <= 2 * MOST_VALUES, "its windows reach too far past the image")
                self._values += abs(prod(x.shape))
        require(self._nodes <= MOST_NODES, f"the graph grows past {MOST_NODES:,} nodes")
        require(self._values <= _MOST_VALUES_IN_ALL, f"the layers pass {_MOST_VALUES_IN_ALL:,} values in all")


_RESERVED_NAMES = (ALIAS, *DELAYS, UNPACK, "Assign", "Softmax", "StableSigmoid", "ReLU", "Tanh")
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
    # Operands along other axes would give it theirs.
    operands = [x for x in operands if x.dynamic_axes in ((), body.dynamic_axes)]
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
