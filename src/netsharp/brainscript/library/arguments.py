"""The annotations that an entry's parameters may have, and how a value becomes each. None means it cannot."""

from collections.abc import Callable
from typing import Annotated, Any

import netsharp.cntk as C
from netsharp.brainscript import limits
from netsharp.brainscript.language.values import Callee, Value, items_of
from netsharp.cntk.operations import as_variable
from netsharp.graph import Shape

Sizes = Annotated[Shape, "sizes of at least 1"]
OpenSizes = Annotated[Shape, "sizes, of which any may be 0"]
Flags = tuple[bool, ...]
Nodes = list[C.Variable]

_LARGEST = 2**31 - 1


def _whole(value: Value, low: int = -_LARGEST) -> int | None:
    return (
        int(value) if isinstance(value, float) and value.is_integer() and low <= value <= _LARGEST else None
    )


def _node(value: Value) -> C.Variable | None:
    if isinstance(value, float | bool) and abs(value) < 3.4e38:
        return as_variable(float(value))
    return value if isinstance(value, C.Variable) else None


def _only(kind: type) -> Callable[[Value], Any]:
    return lambda value: value if isinstance(value, kind) else None


def _reversed(convert: Callable[[Value], Any]) -> Callable[[Value], tuple[Any, ...] | None]:
    def convert_all(value: Value) -> tuple[Any, ...] | None:
        items = [convert(item) for item in items_of(value)]
        return None if None in items or not 0 < len(items) <= limits.MAX_DIMENSIONS else tuple(items[::-1])

    return convert_all


def _nodes(value: Value) -> list[Any] | None:
    nodes = [_node(item) for item in items_of(value)]
    return None if None in nodes or not nodes else nodes


_SUCH_AS = f"up to {limits.MAX_DIMENSIONS} whole numbers from {{}} to {_LARGEST:,}, such as `3` or `(3:3)`"
CONVERSIONS: dict[Any, tuple[str, Callable[[Value], Any]]] = {
    Value: ("", lambda value: value),
    float: (
        "a finite number",
        lambda value: value if isinstance(value, float) and abs(value) < 3.4e38 else None,
    ),
    int: (f"a whole number up to {_LARGEST:,}", _whole),
    bool: ("`true` or `false`", _only(bool)),
    str: ("a string", _only(str)),
    Callee: ("a function", _only(Callee)),
    C.Variable: ("a node", _node),
    Nodes: ("an array of nodes", _nodes),
    Flags: ("`true`, `false` or an array of them", _reversed(_only(bool))),
    Sizes: (_SUCH_AS.format(1), _reversed(lambda value: _whole(value, 1))),
    OpenSizes: (_SUCH_AS.format(0), _reversed(lambda value: _whole(value, 0))),
}
CONVERSIONS |= {kind | None: CONVERSIONS[kind] for kind in (int, float, Callee, C.Variable, Sizes)}
