"""The conventions of an operation's rule, which builds the operation's value from graph nodes.

Every node that a rule takes or gives has one axis in front of the sample's axes. That is the batch, or an
axis of size 1 for a value that doesn't depend on the data.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk.arguments import FreeDimension, as_integers
from netsharp.cntk.axis import Axis
from netsharp.cntk.variables import Variable
from netsharp.graph import BATCH, Node
from netsharp.graph.leaves import State
from netsharp.graph.node import require


def seeded(stream: int, seed: int | None) -> int:
    """Mix the seed that the user gave a random operation into its stream number."""
    return stream + (seed or 0) * 7919


def reshaped(x: Node, shape: Sequence[int]) -> Node:
    """Reshape a node. A stored value in its own shape comes back as the state, which can be updated."""
    if isinstance(x.op, g.layout.Reshape) and isinstance(x.operands[0].op, State):
        x = x.operands[0]
    return g.reshape(x, shape)


def with_sample_shape(x: Node, shape: Sequence[int]) -> Node:
    return reshaped(x, (x.shape[0], *shape))


def swapped(x: Node, a: int, b: int) -> Node:
    """The node with two of its axes exchanged."""
    return x if a == b else g.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(len(x.shape))])


def aligned(*nodes: Node) -> list[Node]:
    """Give the samples one rank, by putting axes of size 1 in front of the shorter shapes."""
    rank = max(len(x.shape) for x in nodes)
    return [with_sample_shape(x, (1,) * (rank - len(x.shape)) + x.shape[1:]) for x in nodes]


def broadcast_together(*nodes: Node) -> list[Node]:
    same_rank = aligned(*nodes)
    sizes = [set(along) - {1} for along in zip(*(x.shape for x in same_rank), strict=True)]
    require(all(len(along) <= 1 for along in sizes), "sizes must be equal or 1, counting from the last axis")
    return [g.broadcast(x, [min(along, default=1) for along in sizes]) for x in same_rank]


def position(axis: Any, rank: int) -> int:
    """The place in a node's shape of an axis that the user named, in a sample of this rank."""
    require(not (isinstance(axis, Axis) and isinstance(axis.key, str)), f"it cannot work along {axis}")
    (index,) = as_integers(axis.key if isinstance(axis, Axis) else axis)
    require(
        -rank <= index < rank, f"there is no axis {index}: axis 0 is the first of a sample, not the batch"
    )
    return 1 + index % rank


TRIAL_SIZE = 251
"""Stands for the length of sequences, and for a `FreeDimension`, until there is data."""


def leaf(x: Variable, name: str) -> Node:
    """The graph's leaf for a variable. An input without a batch axis is state that is set for each run."""
    if x.has_batch_axis:
        return g.batch_input(name, x.shape)
    return g.parameter(name, x.shape) if x.is_parameter else g.state(name, x.shape)


def with_leading_axis(x: Variable, node: Node) -> Node:
    """Bring a variable's leaf into the form that rules take."""
    return reshaped(node, (BATCH if x.has_batch_axis else 1, *x.shape))


def stand_in(x: Variable, free: int = TRIAL_SIZE) -> Node:
    """A node for a batch of the variable's samples, for trying a rule on. `free` is any size that varies."""
    if FreeDimension not in x.shape:
        return with_leading_axis(x, leaf(x, x.uid))
    shape = tuple(free if size == FreeDimension else size for size in x.shape)
    return g.batch_input(x.uid, shape) if x.has_batch_axis else g.state(x.uid, (1, *shape))


def as_result(node: Node) -> Node:
    """Bring a rule's node into the form that users see, which has a leading axis only for the batch."""
    return node if node.shape[0] == BATCH else g.reshape(node, node.shape[1:])


def as_number(truth: Node) -> Node:
    return g.cast(truth, "float32")


def quotient(a: Node | float, b: Node) -> Node:
    """Divide, but give 0 where b is 0, in the value and in the gradients."""
    is_zero = g.equal(b, 0)
    return g.select(is_zero, 0, a / g.select(is_zero, 1, b))


def classes_last(output: Node, target: Node, axis: Any) -> tuple[Node, Node, list[int]]:
    """Move the class axis to the end of both. Also give the result's shape, where that axis is 1."""
    sizes = [[size for size in x.shape[1:] if size != 1] for x in (output, target)]
    require(
        sizes[0] == sizes[1], "the target must have the output's shape: one-hot, not the number of a class"
    )
    output, target = broadcast_together(output, with_sample_shape(target, output.shape[1:]))
    rows, *sample = output.shape
    if axis == Axis.all_static_axes() or (axis == -1 and len(sizes[0]) <= 1):
        flat = (rows, prod(sample))
        return g.reshape(output, flat), g.reshape(target, flat), [rows, *[1] * len(sample)]
    at = position(axis, len(sample))
    order = [*range(at), *range(at + 1, len(output.shape)), at]
    kept = [1 if index == at else size for index, size in enumerate(output.shape)]
    return g.transpose(output, order), g.transpose(target, order), kept
