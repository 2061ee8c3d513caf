"""Checking the integers that a user's data supplies as indices, such as tokens, against their tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError, Place
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.elementwise import Cast
from netsharp.graph.indexing import REFUSAL, Gather
from netsharp.graph.layout import Broadcast, Reshape, Transpose, unmerged
from netsharp.graph.leaves import Input, State, named_leaves
from netsharp.graph.loops import at_all_steps
from netsharp.wording import listed, printable

_TARGET_ENCODING = "effects "
"""The names of the tables that a category's code indexes start so. The schema keeps codes in range."""


def _lookups(roots: Sequence[Node]) -> list[tuple[Node, int, str]]:
    """Find the indices that the user's data supplies, each with its table's size, and its name if a refusal.

    They are an integer input, or a real one that is cast to integers, and what integer arithmetic makes
    of those.
    """
    from_inputs: set[Node] = set()
    supplied: set[Node] = set()
    lookups: list[Node] = []
    for node in g.walk(roots):
        if not isinstance(node.op, Input) and from_inputs.isdisjoint(node.operands):
            continue
        from_inputs.add(node)
        is_cast = isinstance(node.op, Cast) and node.operands[0].dtype == "float32" and node.dtype == "int32"
        is_supplied = is_cast or isinstance(node.op, Input) or not supplied.isdisjoint(node.operands)
        if is_supplied and node.dtype != "float32":
            supplied.add(node)
        if isinstance(node.op, Gather) and node.operands[1] in supplied:
            lookups.append(node)
    found: dict[tuple[Node, int, str], None] = {}
    for node, indices in zip(lookups, at_all_steps([x.operands[1] for x in lookups], roots), strict=True):
        table, op = node.operands[0], node.op
        assert isinstance(op, Gather)
        while isinstance(indices.op, Reshape | Transpose | Broadcast):  # these change no value
            (indices,) = indices.operands
        name = table.op.name if isinstance(table.op, State) else ""
        if BATCH in (shape := unmerged(indices.shape)) and not name.startswith(_TARGET_ENCODING):
            found[
                g.reshape(indices, shape), table.shape[op.stacked], name if name.startswith(REFUSAL) else ""
            ] = None
    return list(found)


def row_sums(x: Node) -> Node:
    """The sum over every axis but the batch."""
    axes = tuple(axis for axis, size in enumerate(x.shape) if size != BATCH)
    return g.reduce_sum(x, axes) if axes else x


def bad_index_count(roots: Sequence[Node]) -> Node | None:
    """How many of each row's indices lie outside their tables. None if no input indexes a table.

    The back ends clamp such an index, which keeps memory safe but would give a wrong answer in silence.
    """
    counts = [row_sums(g.select((x < 0) | (x >= size), 1.0, 0.0)) for x, size, _ in _lookups(roots)]
    return sum(counts[1:], counts[0]) if counts else None


def check_indices(roots: Sequence[Node], arrays: Mapping[str, Array], origin: str, rows: Array) -> None:
    """Raise an error for the first row that indexes outside a table. `arrays` has the state and the rows."""
    from netsharp.backends.reference import evaluate

    for node, size, refusal in _lookups(roots):
        leaves = named_leaves([node], Input)
        (indices,) = evaluate([node], arrays)
        indices = np.moveaxis(indices, node.shape.index(BATCH), 0)
        if (is_outside := (indices < 0) | (indices >= size)).any():
            at = np.unravel_index(is_outside.argmax(), indices.shape)
            fault = printable(refusal.removeprefix(REFUSAL)) or (
                f"the input {listed(list(leaves))} gives the index {indices[at]:,}, but "
                f"the table that it looks up takes 0 to {size - 1:,}; correct it, or train a larger table"
            )
            raise NetsharpError(Place(origin, row=int(rows[at[0]])), ": ", fault)
