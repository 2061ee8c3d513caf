"""Saving and loading functions, in netsharp's model file. See docs/cntk.md.

The file's graph is the whole network, for training and evaluation alike. Each variable is one of its roots,
and the description lists their kinds, names and operands, so loading gives the same variables again.

The graph is for single samples. An operation on whole sequences has no graph until their length is known, so
the description has its key and its attributes instead. So it has for a function of placeholders that have no
shapes yet.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from types import EllipsisType
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec
import numpy as np

from netsharp import graph as g
from netsharp.cntk.arguments import FreeDimension
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import (
    OPERATIONS,
    Function,
    MadeInOrder,
    Operation,
    as_variables,
    combine,
    operation,
)
from netsharp.cntk.core.lowering import check_shapes
from netsharp.cntk.core.recurrence import components
from netsharp.cntk.core.rules import leaf, reshaped, with_leading_axis
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.ops.functions import ModelFormat
from netsharp.cntk.ops.shapes import reconcile_dynamic_axes
from netsharp.cntk.variables import (
    Constant,
    Input,
    Parameter,
    Placeholder,
    Stored,
    Variable,
    placeholder,
    walk,
)
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.modes import Tracking
from netsharp.graph.node import Op, batch_axes, require
from netsharp.graph.random import SEED, STEP
from netsharp.model.file import is_from_cntk
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.wording import counted, quoted

Filename = str | PathLike[str]

_Item = TypeVar("_Item")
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
    sequence_axis: str | None = None
    has_shape: bool = True
    key: str | None = None
    attributes: dict[str, Any] = {}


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
    nodes = _roots(as_variables([function, *extra]))
    place = {x: index for index, x in enumerate(nodes)}
    description = _Description(
        variables=[_describe(x, place) for x in place],
        outputs=[place[x] for x in function.outputs],
        signature=[place[x] for x in function.declared or () if x in place],
        name=function.name,
        extra=[place[x] for x in extra],
        checkpoint=facts,
    )
    # An input without a batch axis is state too, and the file has an array for all state.
    arrays = {
        g.name_of(node): x.current() if isinstance(x, Stored) else np.zeros(x.shape, np.float32)
        for x, node in nodes.items()
        if x.has_shape and not (x.is_output or x.has_batch_axis)
    }
    roots = {str(place[x]): node for x, node in nodes.items()}
    zero = np.zeros((), np.int32)
    with suppress(OSError):  # writing the file then says what is wrong
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
    write_graph_file(Path(filename), roots, arrays | {SEED: zero, STEP: zero}, {_KEY: description})


def _roots(outputs: Sequence[Variable]) -> dict[Variable, Node]:
    """A node of its own for each variable, in which a function's graph ends."""
    streams = {x: place for place, x in enumerate(walk(outputs))}
    check_shapes(x for x in streams if isinstance(x, Stored))
    nodes: dict[Variable, Node] = {}
    for x in (x for part in components(outputs) for x in part):
        if not isinstance(x, Function):
            name = f"{len(nodes)} {type(x).__name__.lower()}"
            nodes[x] = leaf(x, name) if x.has_shape else g.batch_input(name, ())
            continue
        if _has_no_graph(x):
            node = g.broadcast(g.constant(0), (BATCH if x.has_batch_axis else 1, *map(abs, x.shape)))
        else:
            operands = [nodes[y] if y.is_output else with_leading_axis(y, nodes[y]) for y in x.inputs]
            node = cast(Node, x.lower(operands, streams[x]))
        nodes[x] = g.layout.Reshape(node.shape)(node)
    return nodes


def _has_no_graph(x: Function) -> bool:
    """Whether the graph for single samples cannot say what the function does."""
    is_on_sequences = x.operation.is_over_sequences or (
        x.operation is reconcile_dynamic_axes and x.sequence_axis
    )
    return bool(is_on_sequences) or not x.has_shape or any(FreeDimension in y.shape for y in x.inputs)


def _spelled(value: Any) -> Any:
    """An attribute as JSON. What JSON lacks is an object with one key, which says what it is."""
    match value:
        case np.generic():
            return _spelled(value.item())
        case int() | str() | None:
            return value
        case float():
            return {"real": repr(value)}
        case list() | tuple():
            return list(map(_spelled, value))
        case dict():
            return {"named": {name: _spelled(item) for name, item in value.items()}}
        case Axis():
            return {"axis": value.key}
        case slice():
            return {"slice": _spelled([value.start, value.stop, value.step])}
        case EllipsisType():
            return {"ellipsis": None}
        case Operation():
            return {"operation": value.key}
    raise call_error("this function cannot be saved while its sizes are open; apply it to an input first")


def _meant(value: Any) -> Any:
    match value:
        case {"real": str(number)}:
            return float(number)
        case list():
            return tuple(map(_meant, value))
        case {"named": dict(items)}:
            return {name: _meant(item) for name, item in items.items()}
        case {"axis": int() | str() as key}:
            return Axis(key)
        case {"slice": [start, stop, step]}:
            return slice(start, stop, step)
        case {"ellipsis": None}:
            return ...
        case {"operation": str(key)}:
            return _operation(key)
    return value


def _operation(key: str) -> Operation:
    require(OPERATIONS.get(key, _replay) is not _replay, f"{quoted(key)} is unknown")
    return OPERATIONS[key]


def _describe(x: Variable, place: Mapping[Variable, int]) -> _SavedVariable:
    if isinstance(x, Function):
        takes = [place[y] for y in x.takes if y in place]
        entry = _SavedVariable("Function", x.name, x.op_name, [place[y] for y in x.inputs], takes)
        if _has_no_graph(x):
            entry.key, entry.attributes = x.operation.key, {k: _spelled(v) for k, v in x.attributes.items()}
        return entry
    kind: Any = next(
        kind.__name__ for kind in (Parameter, Constant, Input, Placeholder) if isinstance(x, kind)
    )
    axis = x.sequence_axis.name if x.sequence_axis else None
    return _SavedVariable(kind, x.name, sequence_axis=axis, has_shape=x.has_shape)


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


def _at(indices: Sequence[int], variables: Sequence[_Item]) -> list[_Item]:
    require(all(index < len(variables) for index in indices), "it refers to a variable that it doesn't have")
    return [variables[index] for index in indices]


def _variables(
    entries: list[_SavedVariable], roots: list[Node], arrays: Mapping[str, Array]
) -> list[Variable]:
    """Rebuild the variables from a file's description and graph, checking that the two agree."""
    require(len(entries) == len(roots) == len(set(roots)), "its graph and its variables disagree")
    bodies, stand_ins = _split(roots)
    made = MadeInOrder()
    with _rebuilding():
        for entry, root in zip(entries, roots, strict=True):
            has_samples = not batch_axes(root.shape[1:]) and min(root.shape, default=1) >= BATCH
            require(root.dtype == "float32" and has_samples, "a variable is not of real samples")
            if entry.kind != "Function":
                made.add(_leaf(entry, root, arrays))
                continue
            if entry.op is None or entry.operands is None:
                raise ShapeError("a function has no operation or no operands")
            require(entry.op != "Combine", "a function has several outputs")
            takes = tuple(stand_ins[x] for x in _at(entry.operands, roots))
            if entry.key is None:
                require(root in bodies and root.shape[:1] in ((1,), (BATCH,)), "a function has no result")
                kind, attributes = _replay, {"body": _checked_body(bodies[root], takes), "takes": takes}
            else:
                kind, attributes = _operation(entry.key), {k: _meant(v) for k, v in entry.attributes.items()}
            function = Function.of(kind, made.at(entry.operands), attributes, entry.name, entry.op)
            function.takes = made.at(_at(entry.takes, range(len(roots))))
            made.add(function)
        made.close()
    return made.variables


@contextmanager
def _rebuilding() -> Iterator[None]:
    """Count it as damage when an operation cannot take what a file gives it."""
    try:
        yield
    except NetsharpError as error:
        raise ShapeError(error.fault) from error
    except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
        raise ShapeError("an operation's attributes are malformed") from error


def _checked_body(body: Node, takes: Sequence[Node]) -> Node:
    nodes = g.walk([body])
    require(set(filter(_is_variable, nodes)) <= set(takes), "a function uses more than its operands")
    tracked = [x.operands[1] for x in nodes if isinstance(x.op, Tracking)]
    require(all(map(_is_variable, tracked)), "a function changes the random numbers")
    return body


def _leaf(entry: _SavedVariable, root: Node, arrays: Mapping[str, Array]) -> Variable:
    if entry.kind in ("Parameter", "Constant"):
        require(isinstance(root.op, g.leaves.State), "a parameter has no array")
        array, name = arrays[g.name_of(root)], entry.name
        return Parameter(init=array, name=name) if entry.kind == "Parameter" else Constant(array, name=name)
    require(isinstance(root.op, g.leaves.Input | g.leaves.State), "an input is not a leaf of the graph")
    if entry.kind == "Placeholder" and not entry.has_shape:
        return placeholder(name=entry.name)
    is_batched = BATCH in root.shape
    x = (Input if entry.kind == "Input" else Placeholder)(root.shape[is_batched:], is_batched, entry.name)
    x.sequence_axis = Axis(entry.sequence_axis) if is_batched and entry.sequence_axis is not None else None
    return x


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
    # Each use has constants of its own, since no two functions in a file share a node.
    given = {x: Node(x.op, (), x.shape, x.dtype) for x in g.walk([body]) if not x.operands}
    for old, new in zip(takes, operands, strict=True):
        fits = new.shape == old.shape or (isinstance(old.op, g.leaves.State) and new.shape == (1, *old.shape))
        require(fits, "a loaded function keeps the shapes that it was saved with")
        given[old] = reshaped(new, old.shape)
    return g.substitute([body], given)[0]


_replay.guess = lambda *operands, body, takes: body.shape[1:]
