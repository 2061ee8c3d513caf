"""Graphs as JSON values. Reading one runs every shape rule again, so a damaged graph is refused."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from netsharp.errors import ShapeError
from netsharp.graph.loops import in_order
from netsharp.graph.node import OPERATIONS, Node, require, walk


class _Entry(msgspec.Struct, omit_defaults=True):
    op: str
    attributes: Any
    operands: list[int]
    """Their positions among the nodes."""
    label: str | None = None


class _Graph(msgspec.Struct):
    nodes: list[_Entry]
    roots: list[int]


def graph_to_json(roots: Sequence[Node]) -> dict[str, Any]:
    position = {node: index for index, node in enumerate(walk(roots))}
    nodes = [_Entry(type(y.op).__name__, y.op, [position[x] for x in y.operands], y.label) for y in position]
    graph = _Graph(nodes, [position[root] for root in roots])
    return dict(msgspec.to_builtins(graph, enc_hook=lambda scalar: scalar.item()))  # the hook takes NumPy's


def graph_from_json(value: Any) -> list[Node]:
    """The roots of a graph that `graph_to_json` wrote. Raises ShapeError for anything else."""
    nodes: dict[int, Node] = {}
    try:
        graph = msgspec.convert(value, _Graph)
        for index, entry in enumerate(graph.nodes):
            op = _checked(entry.attributes, OPERATIONS[entry.op])
            nodes[index] = op(*(nodes[operand] for operand in entry.operands)).labelled(entry.label)
        roots = [nodes[root] for root in graph.roots]
        in_order(roots)  # which checks each loop as a whole
        return roots
    except msgspec.ValidationError as error:
        raise ShapeError(f"the graph is malformed ({error})") from error
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ShapeError(f"node {len(nodes)} of the graph is malformed ({error!r})") from error


_field_types = cache(get_type_hints)


def _checked(value: Any, kind: Any) -> Any:
    """Converts an attribute. msgspec would ignore a damaged field's name, and use that field's default."""
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{key: _checked(item, _field_types(kind)[key]) for key, item in value.items()})
    if get_origin(kind) is tuple:
        return tuple(_checked(item, get_args(kind)[0]) for item in value)
    valid = value in get_args(kind) if get_origin(kind) is Literal else type(value) is kind
    require(valid, f"{value!r} is not a valid attribute")
    return value
