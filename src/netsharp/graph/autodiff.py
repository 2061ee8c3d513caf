"""Reverse-mode differentiation. Gradients are ordinary graph, so every back end has them."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import reduce
from math import prod

from netsharp.graph.layout import Broadcast, Pad, Reshape, Slice, Transpose, broadcast, concat, reshape
from netsharp.graph.leaves import constant
from netsharp.graph.loops import Carry, Final, Loop, Recurrence, Stack, Step, in_order, item_of
from netsharp.graph.node import Node, batch_axes, topological_order, walk
from netsharp.graph.products import MatMul, matrix_transpose


def gradients(total: Node, sources: Sequence[Node]) -> list[Node]:
    """The gradient of the sum of `total` with respect to each source."""
    order = walk([total])
    wanted = {source.op for source in sources if not source.operands}
    active = _depending_on({*sources, *(node for node in order if node.op in wanted)}, order)
    found = _Sums()
    found.add(total, broadcast(constant(1), total.shape))
    for unit in reversed(in_order([total])):
        parts = (
            _through_loop(unit, found, active) if isinstance(unit, Loop) else _through(unit, found, active)
        )
        for operand, part in parts:
            found.add(operand, part)
    return list(map(found.total, sources))


class _Sums:
    """The gradients that have been found so far."""

    def __init__(self) -> None:
        self._parts: dict[object, list[Node]] = {}

    @staticmethod
    def _key(node: Node) -> object:
        """Two leaves of one name are one array, even if they were made apart. So are carries of one slot."""
        return node if node.operands and not isinstance(node.op, Carry) else node.op

    def add(self, node: Node, part: Node) -> None:
        assert part.shape == node.shape, f"{part} cannot be the gradient of {node}"
        self._parts.setdefault(self._key(node), []).append(part)

    def __contains__(self, node: Node) -> bool:
        return self._key(node) in self._parts

    def total(self, node: Node) -> Node:
        if node not in self:
            return broadcast(constant(0), node.shape)
        parts = self._parts[self._key(node)]
        parts[:] = [reduce(operator.add, _with_slices_joined(parts))]
        return parts[0]


def _with_slices_joined(parts: list[Node]) -> list[Node]:
    """Joins the gradients of slices that make up a whole, such as a cell's gates, and so adds no zeros."""
    slices = sorted(
        (x.op.axis, x.op.before, x.op.after, n) for n, x in enumerate(parts) if isinstance(x.op, Pad)
    )
    if len({axis for axis, *_ in slices}) != 1:
        return parts
    axis, size = slices[0][0], parts[0].shape[slices[0][0]]
    if [before for _, before, _, _ in slices] + [size] != [0] + [size - after for _, _, after, _ in slices]:
        return parts
    return [
        concat([parts[n].operands[0] for *_, n in slices], axis),
        *(x for x in parts if not isinstance(x.op, Pad)),
    ]


def _depending_on(sources: Iterable[Node], order: Iterable[Node]) -> set[Node]:
    active = set(sources)
    for node in order:
        if node.dtype == "float32" and not active.isdisjoint(node.operands):
            active.add(node)
    return active


def _through(node: Node, found: _Sums, active: Set[Node]) -> Iterator[tuple[Node, Node]]:
    """Yields the node's operands, each with its part of their gradients."""
    if node.operands and node in active and node in found:
        for operand, part in zip(node.operands, node.op.gradient(node, found.total(node)), strict=True):
            if part is not None and operand in active:
                yield operand, part


def _through_loop(loop: Loop, found: _Sums, active: Set[Node]) -> Iterator[tuple[Node, Node]]:
    """Backpropagation through time: a loop the other way, whose state is the gradient of this one's."""
    forward, results = loop.recurrence, [y for y in loop.results if y in found and y in active]
    if not results:
        return
    real = [Carry(slot)(x) for slot, x in enumerate(forward.initial) if x.dtype == "float32"]
    at_end, seeds = _Sums(), []
    for y in results:
        if isinstance(y.op, Stack):
            seeds.append((y.operands[-1], Step(y.op.axis)(found.total(y))))
        elif isinstance(y.op, Final):
            at_end.add(Carry(y.op.slot)(y), found.total(y))
    initial = list(map(at_end.total, real))
    updated = [x for x in forward.updates if x.dtype == "float32"]
    seeds += [(x, Carry(slot)(start)) for slot, (x, start) in enumerate(zip(updated, initial, strict=True))]
    inner, invariants = _through_body(loop, seeds, active)

    # What every step reads gets the sum of their gradients: as one product after the loop, or else as state.
    updates = list(map(inner.total, real))
    products = [(x, part) for x, part in invariants if _is_product_of_matrices(part)]
    summed = [(x, part) for x, part in invariants if not _is_product_of_matrices(part)]
    for x, part in summed:
        initial.append(broadcast(constant(0), x.shape))
        updates.append(Carry(len(updates))(initial[-1]) + part)
    saved = _Residuals(loop)
    backward = Recurrence(
        forward.length, not forward.reverse, tuple(initial), tuple(map(saved.read_in, updates))
    )

    def rows_of_all_steps(matrix: Node) -> Node:
        stack = backward.stack(saved.read_in(matrix))
        return reshape(stack, (prod(stack.shape[:2]), stack.shape[2]))

    for slot, x in enumerate([*(carry.operands[0] for carry in real), *(x for x, _ in summed)]):
        if x in active:
            yield x, backward.final(slot)
    for item in loop.body:
        if isinstance(item.op, Step) and item in inner:
            yield item.operands[0], backward.stack(saved.read_in(inner.total(item)), item.op.axis)
    for x, part in products:
        left, right = part.operands
        left = left.operands[0] if left.op == Transpose((1, 0)) else matrix_transpose(left)
        yield x, matrix_transpose(rows_of_all_steps(left)) @ rows_of_all_steps(right)


def _through_body(
    loop: Loop, seeds: list[tuple[Node, Node]], active: Set[Node]
) -> tuple[_Sums, list[tuple[Node, Node]]]:
    """Differentiates one step. It gives the gradients in the body, and the parts of those outside it."""
    carries = [x for x in loop.body if isinstance(x.op, Carry) and x.dtype == "float32"]
    active, inside = _depending_on({*active, *carries}, loop.body), set(loop.body)
    inner, invariants = _Sums(), []

    def add(parts: Iterable[tuple[Node, Node]]) -> None:
        for node, part in parts:
            if node in inside:
                inner.add(node, part)
            else:
                invariants.append((node, part))

    add((node, part) for node, part in seeds if node in active)
    for node in reversed(loop.body):
        if not isinstance(node.op, Step | Carry):
            add(_through(node, inner, active))
    return inner, invariants


def _is_product_of_matrices(node: Node) -> bool:
    return isinstance(node.op, MatMul) and len(node.shape) == 2 and not batch_axes(node.shape)


class _Residuals:
    """The values of a loop that its gradient needs. It stacks them, and the gradient's loop reads them."""

    def __init__(self, loop: Loop) -> None:
        self._forward, self._body = loop.recurrence, set(loop.body)
        self._new: dict[Node, Node] = {x: x for x in loop.operands}

    def _is_stacked(self, node: Node) -> bool:
        return node in self._body and not isinstance(node.op, Step | Reshape | Transpose | Broadcast | Slice)

    def read_in(self, root: Node) -> Node:
        """The root, computed from the stacks and not from the forward loop's own values."""

        def operands_of(node: Node) -> Sequence[Node]:
            is_end = node in self._new or self._is_stacked(node) or isinstance(node.op, Step | Carry)
            return () if is_end else node.operands

        for node in topological_order([root], operands_of):
            if node in self._new:
                continue
            if self._is_stacked(node):
                self._new[node] = item_of(self._forward.stack(node))
            else:
                operands = [self._new[x] for x in operands_of(node)]
                self._new[node] = node.op(*operands) if operands else node
        return self._new[root]
