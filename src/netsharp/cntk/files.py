"""Saving and loading functions, in netsharp's model file. See docs/cntk.md.

The file's graph is the whole network, for training and evaluation alike. Each variable is one of its roots,
and the description lists their kinds, names and operands, so loading gives the same variables again.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from netsharp import graph as g
from netsharp.cntk.core.functions import Function, combine, operation
from netsharp.cntk.core.lowering import Lowering
from netsharp.cntk.core.rules import reshaped
from netsharp.cntk.errors import refuse
from netsharp.cntk.ops.functions import ModelFormat
from netsharp.cntk.variables import Constant, Input, Parameter, Placeholder, Stored, Variable, walk
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.modes import Tracking
from netsharp.graph.node import Op, batch_axes, require
from netsharp.graph.random import SEED, STEP
from netsharp.model.file import is_from_cntk
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.wording import counted, quoted

Filename = str | PathLike[str]

_KEY = "cntk"
_RANDOM_LEAVES = {
    node.op for node in g.walk([g.uniform((), 0)]) if isinstance(node.op, g.leaves.Input | g.leaves.State)
}


Index = Annotated[int, msgspec.Meta(ge=0)]
"""A variable's position in the description's list."""


class _SavedVariable(msgspec.Struct, omit_defaults=True):
    kind: Literal["Function", "Parameter", "Constant", "Input", "Placeholder"]
    name: str
    op: str | None = None
    operands: list[Index] | None = None
    takes: list[Index] = []


class _Description(msgspec.Struct):
    """What a file says of a function, beside its graph. The graph has one root for each variable."""

    variables: list[_SavedVariable]
    outputs: list[Index]
    signature: list[Index]
    name: str
    extra: list[Index]
    checkpoint: dict[str, Any] | None


def save_model(function: Function, filename: Filename, format: ModelFormat | None = None) -> None:
    """Write the function, with its weights, to a model file."""
    check_format(format)
    save(function, filename)


def save(function: Function, filename: Filename, extra: Sequence[Variable] = (), facts: Any = None) -> None:
    """Write a function. A checkpoint adds `extra` variables, and `facts` in a struct or a dictionary."""
    lowered = Lowering([function, *extra], separate=True)
    place = {x: index for index, x in enumerate(lowered.nodes)}
    description = _Description(
        variables=[_describe(x, place) for x in place],
        outputs=[place[x] for x in function.outputs],
        signature=[place[x] for x in function.declared or () if x in place],
        name=function.name,
        extra=[place[x] for x in extra],
        checkpoint=facts,
    )
    arrays = {name: x.current() for name, x in lowered.stored.items()}
    # An input without a batch axis is state too, and the file has an array for all state.
    arrays |= {
        name: np.zeros(x.shape, np.float32) for name, x in lowered.arguments.items() if not x.has_batch_axis
    }
    roots = {str(place[x]): node for x, node in lowered.nodes.items()}
    zero = np.zeros((), np.int32)
    with suppress(OSError):  # writing the file then says what is wrong
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
    write_graph_file(Path(filename), roots, arrays | {SEED: zero, STEP: zero}, {_KEY: description})


def _describe(x: Variable, place: Mapping[Variable, int]) -> _SavedVariable:
    if isinstance(x, Function):
        takes = [place[y] for y in x.takes if y in place]
        return _SavedVariable("Function", x.name, x.op_name, [place[y] for y in x.inputs], takes)
    kind: Any = next(
        kind.__name__ for kind in (Parameter, Constant, Input, Placeholder) if isinstance(x, kind)
    )
    return _SavedVariable(kind, x.name)


def check_format(format: ModelFormat | None) -> None:
    if format not in (None, ModelFormat.CNTKv2):
        refuse(f"the format {format}")


def load_model(
    model: Filename | bytes,
    device: Any = None,
    format: ModelFormat | None = None,
    *,
    output: int | str | Sequence[str] | None = None,
) -> Function:
    """Read a model file of netsharp's or of CNTK's. This is `Function.load`; see `C.load_model`."""
    check_format(format)
    if isinstance(output, int):
        outputs = load_model(model).outputs
        if not 0 <= output < len(outputs):
            raise NetsharpError(f"there is no output {output}: the model has {len(outputs)}, numbered from 0")
        return combine(outputs[output])
    if isinstance(model, bytes) or is_from_cntk(Path(model)):
        from netsharp.cntk.model_files import read_function

        return read_function(model if isinstance(model, bytes) else Path(model), output)
    function = read(model)[0]
    names = [output] if isinstance(output, str) else output
    return combine([_named(function, name, model) for name in names]) if names else function


def _named(function: Function, name: str, filename: Filename) -> Variable:
    found = function.find_all_with_name(name)
    if len(found) != 1:
        raise NetsharpError(f"{filename} has {counted(len(found), 'node')} named {quoted(name)}")
    return found[0]


def read(filename: Filename) -> tuple[Function, list[Variable], dict[str, Any] | None]:
    """Read back the function, the extra variables and the facts that `save` was given."""
    path = Path(filename)
    if is_from_cntk(path):
        raise NetsharpError(f"{path} is CNTK's own, so only its network can be read; open it with load_model")
    whole, roots, arrays = read_graph_file(path)
    if _KEY not in whole:
        raise NetsharpError(f"{path} is a model with its own columns and labels; open it with netsharp.load")
    with checking(path):
        saved = msgspec.convert(whole[_KEY], _Description)
        variables = _variables(saved.variables, list(roots.values()), arrays)
        outputs, signature, extra = (_at(x, variables) for x in (saved.outputs, saved.signature, saved.extra))
        require(bool(outputs), "it has no output")
        function = outputs[0] if len(outputs) == 1 else None
        if not isinstance(function, Function):
            function = Function.combining(outputs, saved.name)
        require(all(x.is_input or x.is_placeholder for x in signature), "its signature is not made of inputs")
        function.declared = tuple(signature) or None
    return function, extra, saved.checkpoint


def restore(function: Function, filename: Filename) -> None:
    """Take the weights from a file of the same network. A checkpoint will do: it starts with the model."""
    saved = load_model(filename).outputs[: len(function.outputs)]
    copy_values(stored_in(saved), stored_in(function.outputs), filename)


def stored_in(roots: Sequence[Variable]) -> list[Stored]:
    """The parameters and constants that the roots depend on, in an order that equal networks share."""
    return [x for x in walk(roots) if isinstance(x, Stored)]


def copy_values(saved: Sequence[Stored], own: Sequence[Stored], filename: Filename) -> None:
    """Copy every saved value, or else none if the names or the shapes differ."""
    if [(x.name, x.shape) for x in saved] != [(x.name, x.shape) for x in own]:
        pairs = zip(saved, own, strict=False)
        odd = next(
            (f"{a} where this has {b}" for a, b in pairs if (a.name, a.shape) != (b.name, b.shape)), None
        )
        reason = odd or f"{len(saved)} arrays where this has {len(own)}"
        raise NetsharpError(f"{filename} is from another network or learner: it has {reason}")
    for source, target in zip(saved, own, strict=True):
        target.value = source.current()


def _at(indices: Sequence[int], variables: Sequence[Variable]) -> list[Variable]:
    require(all(index < len(variables) for index in indices), "it refers to a variable that it doesn't have")
    return [variables[index] for index in indices]


def _variables(
    entries: list[_SavedVariable], roots: list[Node], arrays: Mapping[str, Array]
) -> list[Variable]:
    """Rebuild the variables from a file's description and graph, checking that the two agree."""
    require(len(entries) == len(roots) == len(set(roots)), "its graph and its variables disagree")
    bodies, stand_ins = _split(roots)
    variables: list[Variable] = []
    for entry, root in zip(entries, roots, strict=True):
        kind, name = entry.kind, entry.name
        has_samples = not batch_axes(root.shape[1:]) and min(root.shape, default=1) >= BATCH
        require(root.dtype == "float32" and has_samples, "a variable is not of real samples")
        if kind == "Function":
            if entry.op is None or entry.operands is None:
                raise ShapeError("a function has no operation or no operands")
            operands = _at(entry.operands, variables)
            takes = tuple(stand_ins[roots[place]] for place in entry.operands)
            require(root in bodies and root.shape[:1] in ((1,), (BATCH,)), "a function has no result")
            nodes = g.walk([bodies[root]])
            require(set(filter(_is_variable, nodes)) <= set(takes), "a function uses more than its operands")
            tracked = [x.operands[1] for x in nodes if isinstance(x.op, Tracking)]
            require(all(map(_is_variable, tracked)), "a function changes the random numbers")
            require(entry.op != "Combine", "a function has several outputs")
            function = Function.of(_replay, operands, {"body": bodies[root], "takes": takes}, name, entry.op)
            function.takes = tuple(_at(entry.takes, variables))
            variables.append(function)
        elif kind in ("Parameter", "Constant"):
            require(isinstance(root.op, g.leaves.State), "a parameter has no array")
            array = arrays[g.name_of(root)]
            variables.append(
                Parameter(init=array, name=name) if kind == "Parameter" else Constant(array, name=name)
            )
        else:
            require(
                isinstance(root.op, g.leaves.Input | g.leaves.State), "an input is not a leaf of the graph"
            )
            is_batched = BATCH in root.shape
            variables.append(
                (Input if kind == "Input" else Placeholder)(root.shape[is_batched:], is_batched, name)
            )
    return variables


def _is_variable(node: Node) -> bool:
    is_named = isinstance(node.op, g.leaves.Input | g.leaves.State)
    return type(node.op) is Op or (is_named and node.op not in _RANDOM_LEAVES)


def _split(roots: list[Node]) -> tuple[dict[Node, Node], dict[Node, Node]]:
    """Split the graph at its roots, into each root's own subgraph and the stand-ins for other roots in it."""
    ends, bodies = set(roots), {}
    local: dict[Node, Node] = {}
    owners: dict[Node, Node] = {}
    nodes = g.walk(roots)
    for node in reversed(nodes):
        for operand in node.operands:
            owner = node if node in ends else owners[node]
            require(operand in ends or owners.setdefault(operand, owner) is owner, "two functions overlap")
    for node in nodes:
        local[node] = node.op(*(local[x] for x in node.operands)) if node.operands else node
        if node in ends and node.operands:
            bodies[node], local[node] = local[node], Node(Op(), (), node.shape, node.dtype)
    return bodies, local


@operation("Loaded")
def _replay(*operands: Node, body: Node, takes: tuple[Node, ...]) -> Node:
    """The rule of every loaded function: its saved subgraph, with the operands in place of the stand-ins."""
    given = {}
    for old, new in zip(takes, operands, strict=True):
        fits = new.shape == old.shape or (isinstance(old.op, g.leaves.State) and new.shape == (1, *old.shape))
        require(fits, "a loaded function keeps the shapes that it was saved with")
        given[old] = reshaped(new, old.shape)
    return g.substitute([body], given)[0]
