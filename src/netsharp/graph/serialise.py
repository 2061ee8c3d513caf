"""Graphs as JSON values. Reading one runs every shape rule again, so a damaged graph is refused."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

from netsharp.errors import ShapeError
from netsharp.graph.node import OPERATIONS, Node, require, walk


def graph_to_json(roots: Sequence[Node]) -> dict[str, Any]:
    position = {node: index for index, node in enumerate(walk(roots))}
    nodes = [
        {
            "op": type(node.op).__name__,
            "attributes": _attributes(node.op),
            "operands": [position[operand] for operand in node.operands],
            **({} if node.label is None else {"label": node.label}),
        }
        for node in position
    ]
    return {"nodes": nodes, "roots": [position[root] for root in roots]}


def graph_from_json(graph: Any) -> list[Node]:
    """The roots of a graph that `graph_to_json` wrote. Raises ShapeError for anything else."""
    nodes: dict[int, Node] = {}
    try:
        for index, entry in enumerate(graph["nodes"]):
            op = _checked(entry["attributes"], OPERATIONS[entry["op"]])
            node = op(*(nodes[operand] for operand in entry["operands"]))
            nodes[index] = node.labelled(_checked(entry["label"], str)) if "label" in entry else node
        return [nodes[root] for root in graph["roots"]]
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ShapeError(f"node {len(nodes)} of the graph is malformed ({error!r})") from error


def _attributes(value: Any) -> Any:
    if isinstance(value, tuple):
        return [item if type(item) is int else _attributes(item) for item in value]
    if isinstance(value, str):
        return str(value)
    fields = getattr(value, "__dict__", None)
    return value if fields is None else {key: _attributes(item) for key, item in fields.items()}


_field_types = cache(get_type_hints)


def _checked(value: Any, kind: Any) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{key: _checked(item, _field_types(kind)[key]) for key, item in value.items()})
    if get_origin(kind) is tuple:
        return tuple(_checked(item, get_args(kind)[0]) for item in value)
    valid = value in get_args(kind) if get_origin(kind) is Literal else type(value) is kind
    require(valid, f"{value!r} is not a valid attribute")
    return value
