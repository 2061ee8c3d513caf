"""Nodes, the protocol that every operation follows, and walks over a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, TypeAlias, TypeVar

from numpy.typing import NDArray

from netsharp.errors import ShapeError
from netsharp.graph.dtypes import DType, as_dtype

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Node | float"
Gradients: TypeAlias = "Sequence[Node | None]"

BATCH = -1
"""In a shape, the number of rows in the batch: the only size that is not known in advance.

An axis in which the batch is merged with the axes after it has a multiple of this as its size, such as
`BATCH * time`. So a size varies with the batch if it is negative, and sizes multiply as they should.
"""

OPERATIONS: dict[str, type[Op]] = {}
"""Every operation by its class name, which is also its name in model files."""

_METHODS: dict[str, Callable[..., Node]] = {}
"""The functions behind a node's operators. Their modules import this one, so they register themselves."""
_Item = TypeVar("_Item")
_Builder = TypeVar("_Builder", bound=Callable[..., Any])


@dataclass(frozen=True)
class Op:
    """An operation. Its fields are its static attributes; calling it on operands makes a node."""

    arity: ClassVar[int | None] = 1

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            OPERATIONS[cls.__name__] = cls

    def __call__(self, *operands: Node) -> Node:
        if self.arity not in (None, len(operands)):
            raise ShapeError(f"{self} cannot take {len(operands)} operands")
        shape, dtype = self.infer(operands)
        if 0 in shape:
            raise ShapeError(f"{self} gives an empty shape")
        return Node(self, operands, shape, as_dtype(dtype))

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        """Checks the operands, and gives the result's shape and type."""
        raise NotImplementedError

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        """Computes the result with NumPy. `shape` is its shape for the batch at hand."""
        raise NotImplementedError

    def gradient(self, node: Node, dy: Node) -> Gradients:
        """Builds the gradient of each operand from `dy`, that of `node`. None stands for zero."""
        return [None] * len(node.operands)


def _operator(function: str, swapped: bool = False) -> Callable[[Node, Operand], Node]:
    """Makes the method that applies a scalar function to a node and another operand."""
    if swapped:
        return lambda self, other: _METHODS["apply"](function, other, self)
    return lambda self, other: _METHODS["apply"](function, self, other)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """The value of an operation. Nodes are immutable and compare by identity."""

    op: Op
    operands: tuple[Node, ...]
    shape: Shape
    dtype: DType
    label: str | None = None
    """The user's name for this value, such as a layer's."""

    __array_ufunc__ = None  # so that `np.float32(2) * node` comes to __rmul__

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{show_shape(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value until it is run; use select()")

    def labelled(self, label: str | None) -> Node:
        return Node(self.op, self.operands, self.shape, self.dtype, label)

    def sum(self, axes: int | Sequence[int] | None = None, keepdims: bool = False) -> Node:
        return _METHODS["reduce_sum"](self, axes, keepdims)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> Node:
        return _METHODS["apply"]("negate", self)

    def __abs__(self) -> Node:
        return _METHODS["apply"]("abs", self)

    def __invert__(self) -> Node:
        return _METHODS["apply"]("not", self)

    def __matmul__(self, other: Node) -> Node:
        return _METHODS["matmul"](self, other)


def method(function: _Builder) -> _Builder:
    """Registers a function that `Node` calls for a method or an operator."""
    _METHODS[function.__name__] = function
    return function


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def show_shape(shape: Shape) -> str:
    sizes = ("batch" if size == BATCH else f"batch*{-size}" if size < 0 else str(size) for size in shape)
    return f"[{', '.join(sizes)}]"


def batch_axes(shape: Shape) -> list[int]:
    """The axes whose size is that of the batch, or a multiple of it."""
    return [axis for axis, size in enumerate(shape) if size < 0]


def with_rows(shape: Shape, rows: int) -> Shape:
    """The shape for a batch of this many rows."""
    return tuple(-size * rows if size < 0 else size for size in shape)


def walk(roots: Iterable[Node]) -> list[Node]:
    """Every node that the roots depend on, operands before their users."""
    return topological_order(roots, attrgetter("operands"))


def topological_order(roots: Iterable[_Item], operands_of: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """Walks any graph depth first, with no recursion, and lists each item after its operands."""
    order: list[_Item] = []
    seen: set[_Item] = set()
    stack: list[tuple[_Item | None, Iterator[_Item]]] = [(None, iter(roots))]
    while stack:
        user, operands = stack[-1]
        for item in operands:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(operands_of(item))))
                break
        else:
            stack.pop()
            if user is not None:
                order.append(user)
    return order


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Rebuilds a graph from its leaves up, passing each node, with its new operands, through `rule`."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        operands = tuple(new[operand] for operand in node.operands)
        new[node] = rule(node if operands == node.operands else node.op(*operands).labelled(node.label))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], leaves: dict[Node, Node]) -> list[Node]:
    """The same graph with some of its leaves replaced."""
    return rewrite(roots, lambda node: leaves.get(node, node))
