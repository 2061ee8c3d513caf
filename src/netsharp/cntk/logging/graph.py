"""Searching a network. Layers hide nothing, so `depth` makes no difference."""

from collections.abc import Callable
from pathlib import Path

from netsharp.cntk.core.functions import Function
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.variables import Variable, only_match, walk
from netsharp.files import write_whole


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


def plot(root: Function, filename: str | Path | None = None) -> str:
    """List the operations as text. With a `filename`, also draw the layers in it."""
    if filename is not None:
        if Path(filename).suffix.lower() != ".svg":
            refuse(f"plot into {Path(filename).name}", "name a .svg file")
        if (picture := root._repr_svg_()) is None:
            raise call_error("the function takes no data, so it has no layers to draw")
        write_whole(Path(filename), [picture.encode()])
    functions = [x for x in walk([root]) if isinstance(x, Function)]
    return "\n".join(f"{x.op_name}({', '.join(y.uid for y in x.inputs)}) -> {x.uid};" for x in functions)
