"""Operations without operands. Arrays are never part of a graph: they are state, found by name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph.dtypes import as_dtype
from netsharp.graph.node import (
    BATCH,
    Array,
    Node,
    Op,
    Shape,
    batch_axes,
    require,
    show_shape,
    substitute,
    walk,
)


@dataclass(frozen=True)
class _Named(Op, abstract=True):
    name: str
    shape: Shape
    dtype: str = "float32"
    arity = 0


@dataclass(frozen=True)
class Input(_Named):
    """A batch of rows from the caller's data."""

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        leads = self.shape[:1] == (BATCH,) and not batch_axes(self.shape[1:])
        require(leads, f"the input {self.name!r} must have the batch as its first axis only")
        return self.shape, self.dtype


@dataclass(frozen=True)
class State(_Named):
    """An array that lasts from batch to batch: a weight, a moment, a statistic or a setting."""

    trainable: bool = False

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        require(not batch_axes(self.shape), f"the state {self.name!r} cannot have a batch axis")
        return self.shape, self.dtype


@dataclass(frozen=True)
class Constant(Op):
    """A single number."""

    number: float
    dtype: str = "float32"
    arity = 0

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        if as_dtype(self.dtype) != "float32":
            low, high = {"int32": (-(2**31), 2**31 - 1), "uint8": (0, 255), "bool": (0, 1)}[self.dtype]
            fits = low <= self.number <= high and self.number == int(self.number)
            require(fits, f"{self.number} is not a value of {self.dtype}")
        return (), self.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.asarray(self.number)


@dataclass(frozen=True)
class Iota(Op):
    """The integers from 0 to `size` - 1."""

    size: int
    arity = 0

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        require(self.size > 0, f"cannot count along {show_shape((self.size,))}")
        return (self.size,), "int32"

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.arange(shape[0])


def batch_input(name: str, row_shape: Shape, dtype: str = "float32") -> Node:
    return Input(name, (BATCH, *row_shape), dtype)()


def state(name: str, shape: Shape = (), dtype: str = "float32") -> Node:
    return State(name, shape, dtype)()


def parameter(name: str, shape: Shape) -> Node:
    return State(name, shape, trainable=True)()


def constant(number: float, dtype: str = "float32") -> Node:
    return Constant(float(number), dtype)()


def iota(size: int) -> Node:
    return Iota(size)()


def with_prefix(root: Node, arrays: Mapping[str, Array], prefix: str) -> tuple[Node, dict[str, Array]]:
    """The graph and its arrays under other names, so that they can join another graph."""
    moved = {x: state(prefix + name, x.shape, x.dtype) for name, x in named_leaves([root], State).items()}
    return substitute([root], moved)[0], {prefix + name: array for name, array in arrays.items()}


def name_of(leaf: Node) -> str:
    assert isinstance(leaf.op, _Named)
    return leaf.op.name


def named_leaves(roots: Iterable[Node], kind: type[Input | State]) -> dict[str, Node]:
    """The inputs or the state that the roots depend on, in the order of first use."""
    found: dict[str, Node] = {}
    for node in walk(roots):
        if isinstance(node.op, kind):
            first = found.setdefault(node.op.name, node)
            require(first.op == node.op, f"two different arrays are named {node.op.name!r}")
    return found


def parameters(roots: Iterable[Node]) -> list[Node]:
    """The trainable state that the roots depend on."""
    leaves = named_leaves(roots, State).values()
    return [leaf for leaf in leaves if isinstance(leaf.op, State) and leaf.op.trainable]
