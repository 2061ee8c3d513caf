"""Tracing: running a function of tensors once, to record it as a graph."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from types import UnionType
from typing import Any

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import Message, NetsharpError, users_line
from netsharp.forking import cached_property
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.leaves import Input, State, named_leaves
from netsharp.graph.modes import tracking
from netsharp.graph.node import batch_axes
from netsharp.nn.context import TRACER, setting
from netsharp.nn.shapes import rows_first
from netsharp.nn.tensors import Tensor, check_range

_OUTPUT = "output"
_FIRST_STREAM = 0x6E6E
"""The first stream of random numbers. It is clear of those that the recipes use round a module."""


@dataclass(frozen=True, eq=False)
class Range:
    """Integers that must be from 0 to below `size`, unless they are `ignored`."""

    node: Node
    size: int
    user: str
    ignored: int | None

    @cached_property
    def formula(self) -> tuple[Node, list[str]] | None:
        """The node as in prediction, and the state that it reads. It is None if that is learned."""
        (node,) = g.for_prediction([self.node])
        return None if g.parameters([node]) else (node, list(named_leaves([node], State)))


class Tracer:
    """Turns functions of tensors into graphs, and keeps the stored tensors that are those graphs' state."""

    def __init__(
        self, named: Iterable[tuple[str, Tensor]] = (), rename: Callable[[str], str] | None = None
    ) -> None:
        self._names: dict[Tensor, str] = {}
        for name, tensor in named:
            self._names.setdefault(tensor, rename(name) if rename else name)
        self._unnamed = count()
        self.tensors: dict[str, Tensor] = {}
        """The stored tensors that have been used so far, by their names as state."""
        self.ranges: list[Range] = []
        self.open_calls: list[Any] = []
        """The modules whose `forward` is running, outermost first."""
        self.training: bool | None = None
        """If set, it overrides every module's own mode."""
        self._leaves: dict[Tensor, Node] = {}
        self._assigned: dict[Tensor, Node] = {}
        self._stream = _FIRST_STREAM
        self._turn: Node | None = None
        """Inside the step of a loop, the number of that step."""

    def trace(self, function: Callable[..., Any], *inputs: Any, training: bool | None = None) -> Any:
        """The nodes that `function` gives for tensors of these nodes, in its own tuples, lists and dicts.

        What it writes to buffers is tracked by each result: see `graph.modes.for_training`.
        """
        self.open_calls, self._assigned, self.training = [], {}, training
        try:
            with setting(TRACER, self):
                results = mapped(lambda tensor: tensor.node, function(*mapped(Tensor, inputs, Node)), Tensor)
        except NetsharpError as error:
            error.args = (Message(self._place_of(error), ": ", str(error)),)
            raise
        updates = {self._leaves[tensor]: value for tensor, value in self._assigned.items()}
        return mapped(lambda node: tracking(node, updates), results, Node)

    def restart(self) -> None:
        """Get ready to trace the same function for other shapes."""
        self.ranges, self._stream = [], _FIRST_STREAM

    def _place_of(self, error: Exception) -> str:
        """The user's line and the module that failed, or else the file that the module was read from."""
        if not self.open_calls:
            return _users_line(error)
        if file := getattr(inner := self.open_calls[-1], "_source_file", ""):
            return str(file)
        name = next((name for name, module in self.open_calls[0].named_modules() if module is inner), "")
        return f"{_users_line(error)}, in {type(inner).__name__}" + (name and f' "{name}"')

    def arrays(self) -> dict[str, Array]:
        """The present values of all the state, as read-only arrays."""
        return {name: tensor.numpy() for name, tensor in self.tensors.items()}

    def write(self, arrays: Mapping[str, Array]) -> None:
        """Put values back into the stored tensors. Other names are ignored."""
        for name in arrays.keys() & self.tensors.keys():
            self.tensors[name].store(arrays[name])
            self.tensors[name].refresh = None

    def check(
        self, inputs: Mapping[str, Array], first_row: int = 0, ranges: Sequence[Range] | None = None
    ) -> None:
        """Refuse inputs that would give an embedding or a loss an index outside its range.

        Indices that depend on what is learned, such as an argmax, are not checked.
        """
        for entry in self.ranges if ranges is None else ranges:
            if isinstance(entry.node.op, Input):
                positions = inputs[entry.node.op.name]
            elif entry.formula and all(name in self.tensors for name in entry.formula[1]):
                node, state = entry.formula
                (positions,) = evaluate([node], {**inputs, **{x: self.tensors[x].numpy() for x in state}})
            else:
                continue
            # A first size of BATCH times n means that each row has n of the positions' first axis.
            rows = len(positions) * BATCH // entry.node.shape[0] if batch_axes(entry.node.shape[:1]) else 0
            check_range(positions, entry.size, entry.user, entry.ignored, range(first_row, first_row + rows))

    def leaf(self, tensor: Tensor, name: str | None = None) -> Node:
        """The state that holds a stored tensor. `name` is for one that has none yet."""
        if tensor not in self._leaves:
            name = self._names.get(tensor) or name or f"constant {next(self._unnamed)}"
            self.tensors[name] = tensor
            self._leaves[tensor] = State(name, tensor.shape, tensor.dtype, tensor.requires_grad)()
        return self._leaves[tensor]

    # What tensors call while they are traced

    @contextmanager
    def in_loop(self, turn: Node) -> Iterator[list[Range]]:
        """Traces the step of a loop. It gives the ranges expected there, which only the loop can check."""
        if self._turn is not None:
            raise NetsharpError("loops cannot nest; inside nn.scan use a cell, such as LSTMCell, or a `for`")
        outer, self.ranges, self._turn = self.ranges, [], turn
        try:
            yield self.ranges
        finally:
            self.ranges, self._turn = outer, None

    def read(self, tensor: Tensor) -> Node:
        return self._assigned[tensor] if tensor in self._assigned else self.leaf(tensor)

    def assign(self, tensor: Tensor, value: Node) -> None:
        name = g.name_of(self.leaf(tensor))
        if tensor.requires_grad:
            raise NetsharpError(f"`forward` cannot change the parameter {name}")
        if self._turn is not None:
            raise NetsharpError(f"the step of nn.scan cannot change the buffer {name}; keep it in the state")
        self._assigned[tensor] = g.stop_gradient(value)

    def shaped(self, value: Node, shapes: Sequence[Shape]) -> Node:
        """See `tensors.shaped`. Here every input's batch axis is known already."""
        return value

    def uniform(self, row_shape: Shape, by_row: bool = True) -> Node:
        self._stream += 1
        return g.uniform(row_shape, self._stream, self._turn, by_row)

    def expect_range(self, positions: Node, size: int, user: str, ignored: int | None) -> None:
        self.ranges.append(Range(positions, size, user, ignored))


def mapped(function: Callable[[Any], Any], value: Any, kind: type | UnionType) -> Any:
    """Apply a function to each item of a kind, in any nest of tuples, lists and dicts."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(function, item, kind) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [mapped(function, item, kind) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def found(value: Any, kind: type | UnionType) -> list[Any]:
    """The items that `mapped` would visit, in its order."""
    if isinstance(value, kind):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return [item for part in parts for item in found(part, kind)]


def named_outputs(result: Any, name: str = _OUTPUT) -> Iterator[tuple[str, Node]]:
    """A dict or a named tuple names its own. Others are `output`, or `output_0`, `output_1` and so on."""
    if isinstance(result, Node):
        yield name, rows_first(result)
    elif isinstance(result, dict) or hasattr(result, "_asdict"):
        for key, item in (result if isinstance(result, dict) else result._asdict()).items():
            yield from named_outputs(item, str(key) if name == _OUTPUT else f"{name}_{key}")
    elif isinstance(result, tuple | list):
        for number, item in enumerate(result):
            yield from named_outputs(item, f"{name}_{number}")


def _users_line(error: Exception) -> str:
    """The innermost line outside netsharp that led to the error, or else the one that started the trace."""
    lines = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("netsharp.")
    ]
    return lines[-1] if lines else users_line()
