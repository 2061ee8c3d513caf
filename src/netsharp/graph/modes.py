"""Values that differ between training and prediction, as dropout's and batch norm's do.

A front end builds one graph for both uses. `for_training` or `for_prediction` then settles it, so no back end
meets these operations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from netsharp.graph.leaves import State
from netsharp.graph.node import Node, Op, Shape, require, rewrite, walk


@dataclass(frozen=True)
class WhenTraining(Op):
    """Its value is the first operand's in training, and the second's in prediction."""

    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        training, otherwise = operands
        alike = (training.shape, training.dtype) == (otherwise.shape, otherwise.dtype)
        require(alike, "a value must have one shape and type in training and in prediction")
        return training.shape, training.dtype


@dataclass(frozen=True)
class Tracking(Op):
    """Its value is the first operand's, and it carries an update of state, such as a running mean.

    A training step that uses it sets the second operand, which is state, to the third.
    """

    arity = 3

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        value, old, new = operands
        fits = isinstance(old.op, State) and (old.shape, old.dtype) == (new.shape, new.dtype)
        require(fits, f"{old} cannot track {new}")
        return value.shape, value.dtype


def when_training(training: Node, otherwise: Node) -> Node:
    return WhenTraining()(training, otherwise)


def tracking(value: Node, updates: dict[Node, Node]) -> Node:
    for old, new in updates.items():
        value = Tracking()(value, old, new)
    return value


def in_mode(roots: Sequence[Node], training: bool) -> list[Node]:
    """The graph with each `WhenTraining` decided. What it tracks stays."""
    return _replaced(roots, WhenTraining, 0 if training else 1)


def for_prediction(roots: Sequence[Node]) -> list[Node]:
    return _replaced(in_mode(roots, training=False), Tracking, 0)


def for_training(roots: Sequence[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """The graph for training, and its updates of state. Of two updates of one state, the later counts."""
    chosen = in_mode(roots, training=True)
    trackers = {node.operands[1].op: node for node in walk(chosen) if isinstance(node.op, Tracking)}
    settled = _replaced([*chosen, *(node.operands[2] for node in trackers.values())], Tracking, 0)
    tracked = (node.operands[1] for node in trackers.values())
    return settled[: len(roots)], dict(zip(tracked, settled[len(roots) :], strict=True))


def _replaced(roots: Sequence[Node], kind: type[Op], position: int) -> list[Node]:
    return rewrite(roots, lambda node: node.operands[position] if isinstance(node.op, kind) else node)
