"""Reverse-mode differentiation. Gradients are ordinary graph, so every back end has them."""

from collections.abc import Sequence

from netsharp.graph.layout import broadcast
from netsharp.graph.leaves import constant
from netsharp.graph.node import Node, walk


def gradients(total: Node, sources: Sequence[Node]) -> list[Node]:
    """The gradient of the sum of `total` with respect to each source."""
    order = walk([total])
    wanted = {source.op for source in sources if not source.operands}
    active = set(sources) | {node for node in order if node.op in wanted}
    for node in order:
        if node.dtype == "float32" and not active.isdisjoint(node.operands):
            active.add(node)

    found: dict[object, Node] = {_identity(total): broadcast(constant(1), total.shape)}
    for node in reversed(order):
        if not node.operands or node not in active or node not in found:
            continue
        for operand, part in zip(node.operands, node.op.gradient(node, found[node]), strict=True):
            if part is not None and operand in active:
                assert part.shape == operand.shape, f"{node} gave {part} as the gradient of {operand}"
                key = _identity(operand)
                found[key] = found[key] + part if key in found else part
    return [found.get(_identity(source), broadcast(constant(0), source.shape)) for source in sources]


def _identity(node: Node) -> object:
    """Two leaves of one name are one array, even when they were made separately."""
    return node if node.operands else node.op
