"""Named compositions of primitives, such as activations and losses.

A composite stays one node until a back end expands it, so model files and exports see `softmax`
and not its parts, and it can declare a gradient that is cheaper or more stable than the derived one.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from netsharp.graph.node import Gradients, Node, Op, Shape, require, rewrite


@dataclass(frozen=True)
class Definition:
    body: Callable[..., Node]
    gradient: Callable[..., Gradients]


DEFINITIONS: dict[str, Definition] = {}


@dataclass(frozen=True)
class Composed(Op, abstract=True):
    """An operation that is defined by a graph. Subclass it for a composite that has attributes."""

    def body(self, *operands: Node) -> Node:
        raise NotImplementedError

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        result = self.body(*operands)
        return result.shape, result.dtype

    def isolated_body(self, operands: Sequence[Node]) -> tuple[Node, list[Node]]:
        """The body on new leaves like the operands, and those leaves. A walk over it stops at them."""
        leaves = [Node(Op(), (), x.shape, x.dtype) for x in operands]
        return self.body(*leaves), leaves


@dataclass(frozen=True)
class Composite(Composed):
    """A call of one of the functions in `DEFINITIONS`."""

    name: str
    arity = None

    def body(self, *operands: Node) -> Node:
        require(self.name in DEFINITIONS, f"there is no function {self.name!r}")
        body = DEFINITIONS[self.name].body
        require(len(operands) == body.__code__.co_argcount, f"{self.name} has the wrong number of operands")
        return body(*operands)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return DEFINITIONS[self.name].gradient(dy, node, *node.operands)


def composite(gradient: Callable[..., Gradients]) -> Callable[[Callable[..., Node]], Composite]:
    """Makes a function of nodes a composite. `gradient` takes dy, the result and the operands."""

    def define(body: Callable[..., Node]) -> Composite:
        DEFINITIONS[body.__name__] = Definition(body, gradient)
        return Composite(body.__name__)

    return define


def expand_composites(roots: Sequence[Node], kept: Container[Op] = ()) -> list[Node]:
    """Decomposes composites into primitives, but for the `kept` ones, which a back end has of its own."""

    def expand(node: Node) -> Node:
        if not isinstance(node.op, Composed) or node.op in kept:
            return node
        body, leaves = node.op.isolated_body(node.operands)
        real = dict(zip(leaves, node.operands, strict=True))
        return rewrite([body], lambda inner: real[inner] if inner in real else expand(inner))[0]

    return rewrite(roots, expand)
