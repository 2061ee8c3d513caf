"""Searching a network. Layers hide nothing, so `depth` makes no difference."""

from collections.abc import Callable

from netsharp.cntk.mistakes import users_line
from netsharp.cntk.variables import Variable, walk
from netsharp.errors import NetsharpError


def depth_first_search(root: Variable, visitor: Callable[[Variable], bool], depth: int = 0) -> list[Variable]:
    """What the visitor accepts, from the output backwards."""
    return [x for x in reversed(walk([root], lambda x: x.inputs[::-1])) if visitor(x)]


def find_all_with_name(node: Variable, name: str, depth: int = 0) -> list[Variable]:
    return depth_first_search(node, lambda x: x.name == name)


def find_by_name(node: Variable, name: str, depth: int = 0) -> Variable | None:
    return _only(find_all_with_name(node, name), name)


def find_by_uid(node: Variable, uid: str, depth: int = 0) -> Variable | None:
    return _only(depth_first_search(node, lambda x: x.uid == uid), uid)


def find_nearest(node: Variable, name: str) -> Variable | None:
    level, seen = [node], {node}
    while level and not any(x.name == name for x in level):
        level = list(dict.fromkeys(y for x in level for y in x.inputs if y not in seen))
        seen.update(level)
    return _only([x for x in level if x.name == name], name)


def get_node_outputs(node: Variable, depth: int = 0) -> list[Variable]:
    return depth_first_search(node, lambda x: x.is_output and bool(x.inputs) and x.outputs == (x,))


def _only(found: list[Variable], name: str) -> Variable | None:
    if len(found) > 1:
        raise NetsharpError(
            f"{users_line()}: {len(found)} variables are named {name!r}; use find_all_with_name"
        )
    return found[0] if found else None
