"""Searching a network. Layers hide nothing, so `depth` makes no difference."""

from collections.abc import Callable

from netsharp.cntk.variables import Variable, only_match, walk


def depth_first_search(root: Variable, visitor: Callable[[Variable], bool], depth: int = 0) -> list[Variable]:
    """List the variables that the visitor accepts, from the output backwards."""
    return [x for x in reversed(walk([root], lambda x: x.inputs[::-1])) if visitor(x)]


def find_all_with_name(node: Variable, name: str, depth: int = 0) -> list[Variable]:
    return depth_first_search(node, lambda x: x.name == name)


def find_by_name(node: Variable, name: str, depth: int = 0) -> Variable | None:
    return only_match(find_all_with_name(node, name), name)


def find_by_uid(node: Variable, uid: str, depth: int = 0) -> Variable | None:
    return only_match(depth_first_search(node, lambda x: x.uid == uid), uid)


def get_node_outputs(node: Variable, depth: int = 0) -> list[Variable]:
    return depth_first_search(node, lambda x: x.is_output and bool(x.inputs) and x.outputs == (x,))
