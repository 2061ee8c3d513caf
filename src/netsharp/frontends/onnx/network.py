"""An ONNX file as a function of rows.

A file doesn't say which axes are the batch, nor that its rows are independent. So each likely layout is
tried: a batch must give what its rows give one at a time. If none passes, the whole of each input is one row.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.onnx.files import OnnxFile, Port
from netsharp.frontends.onnx.lowering import Example, NeedsValues, check_operators, lower
from netsharp.frontends.onnx.rules import Labels
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.batching import batched, keeps_rows_apart
from netsharp.graph.padding import STEPS
from netsharp.wording import listed, quoted

Shapes: TypeAlias = Mapping[str, Shape]
"""The shape of one row of each input or output."""

_TRIAL_SIZES = (32, 64, 16, 8, 224, 256, 128, 4, 2, 1)
"""Open axes are tried at these, since a network may need a multiple of its strides, or have few positions."""
_MOST_PROBED = 1 << 29
"""The most numbers that the trial of a layout may go through."""
_STATE = re.compile(r"(?i)^[hc]x?_?(\d|in)?$|hidden|state")
_MOST_SETTINGS = 64
"""An input that decides a shape may have so many values."""


class Rows(NamedTuple):
    """The graph of a batch. The inputs and the outputs have their rows first."""

    outputs: dict[str, Node]
    arrays: dict[str, Array]
    classes: dict[str, Array]
    """For each output that is a label, the values among which its node chooses."""
    empty: dict[str, Array]
    """The outputs that have no values, which a graph cannot hold."""


@dataclass(frozen=True, eq=False)
class OnnxNetwork:
    file: OnnxFile
    input_axes: Mapping[str, int | None]
    """Where the file has the batch in each input, if it does."""
    output_axes: Mapping[str, int | None] = field(default_factory=dict)
    merged: frozenset[str] = frozenset()
    """The outputs in which each row has several places along that axis."""
    file_rows: int = 1
    """The batch size that the file fixes, if that is above 1."""
    trial_size: int = 0
    """A size that every open axis can have."""
    output_shapes: Shapes = field(default_factory=dict)
    """STEPS stands for an axis whose size follows from an open one."""
    fault: str = ""
    """Why there is no graph until the inputs' values are known, if that is so."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def row_sizes(self, port: Port) -> list[int | str]:
        return [size for at, size in enumerate(port.shape) if at != self.input_axes[port.name]]

    @property
    def open_axes(self) -> list[str]:
        """The names of the axes, other than the batch, whose sizes the file leaves open."""
        return [
            *{size: None for x in self.file.inputs for size in self.row_sizes(x) if isinstance(size, str)}
        ]

    def input_shapes(self, open_size: int = STEPS) -> Shapes:
        return {
            x.name: tuple(open_size if isinstance(size, str) else size for size in self.row_sizes(x))
            for x in self.file.inputs
        }

    def example(self, shapes: Shapes, values: Mapping[str, Array] = {}, rows: int = 1) -> Example:
        """Lowers the file for so many rows. The inputs in `values` become constants."""
        whole = {
            name: shape if (at := self.input_axes[name]) is None else (*shape[:at], rows, *shape[at:])
            for name, shape in shapes.items()
        }
        empty: dict[str, Any] = {x.name: x.shape for x in self.file.inputs if 0 in x.shape}
        return lower(self.file, {**empty, **whole, **values}, self.file_rows if rows == 1 else 1)

    def on_rows(self, inputs: Mapping[str, Node], values: Mapping[str, Array] = {}) -> Rows:
        """The graph for these inputs, each of which is [batch, ...]."""
        example = self.example({name: x.shape[1:] for name, x in inputs.items()}, values)
        roots = _nodes(example)
        results = batched(list(roots.values()), {leaf: inputs[x] for x, leaf in example.inputs.items()})
        outputs = {}
        for name, y in zip(roots, results, strict=True):
            shape, axis = list(y.shape[1:]), self.output_axes.get(name)
            wanted = self.output_shapes.get(name, shape)
            if axis is not None and len(shape) > len(wanted):
                del shape[axis]
            elif len(shape) < len(wanted):  # a Squeeze of every axis of size 1 took more than it would
                shape = list(wanted)
            outputs[name] = g.reshape(y, (BATCH, *shape))
        classes = {name: y.classes for name, y in example.outputs.items() if isinstance(y, Labels)}
        empty = {name: y for name, y in example.outputs.items() if isinstance(y, np.ndarray)}
        return Rows(outputs, dict(example.arrays), classes, empty)

    def in_file_layout(self, name: str, rows: Array) -> Array:
        """An output's rows as the file would give them. If it has no axis for them, several are stacked."""
        if (axis := self.output_axes.get(name)) is None:
            return rows[0, ...] if len(rows) == 1 else rows
        moved = np.moveaxis(rows, 0, axis)
        return (
            moved.reshape(*moved.shape[:axis], -1, *moved.shape[axis + 2 :]) if name in self.merged else moved
        )


def network_of(file: OnnxFile, sizes: Mapping[str, int] = {}) -> OnnxNetwork:
    """`sizes` fixes some of the open axes, by name."""
    check_operators(file)
    names = [*{size: None for x in file.inputs for size in x.shape if isinstance(size, str)}]
    for name in sizes.keys() - set(names):
        known = f"its open axes are {listed(names)}" if names else "it has no open axes"
        raise NetsharpError(Option("sizes"), f" names {quoted(name)}, but {known}, in {file.title}")
    ports = (replace(x, shape=tuple(sizes.get(n, n) for n in x.shape)) for x in file.inputs)  # type: ignore[arg-type]
    file = replace(file, inputs=tuple(ports))
    first: NetsharpError | None = None
    for guess in _layouts(file):
        try:
            if network := _tried(guess):
                return network
        except NeedsValues as error:
            small = [x.name for x in file.inputs if _is_setting(x)]
            if not set(error.names) <= set(small):
                raise
            return OnnxNetwork(file, dict.fromkeys(guess.input_axes), fault=str(error))
        except NetsharpError as error:
            first = first if guess.open_axes and first else error
    assert first
    raise first


def _is_setting(port: Port) -> bool:
    return len(port.shape) < 2 and all(isinstance(x, str) or x <= _MOST_SETTINGS for x in port.shape)


def _layouts(file: OnnxFile) -> Iterator[OnnxNetwork]:
    """The ways in which the inputs may hold a batch, likeliest first. In the last, they hold none."""
    shapes = [x.shape for x in file.inputs if x.shape]
    named = [size for shape in shapes for size in shape if re.search("(?i)batch", str(size))]
    seconds = [shape[1] for shape in shapes if len(shape) == 3 and shape[1] != shape[0]]
    guesses = [(size, 0) for size in named[:1] or [shape[0] for shape in shapes[:1]]]
    guesses += [(size, 1) for size in seconds[:1] if not named and (size == 1 or isinstance(size, str))]
    for size, usual in guesses:
        rows = size if isinstance(size, int) else 1
        if any(0 in shape for shape in shapes):
            break
        if rows == 1 or file.weights:  # a plain function of a matrix is no batch of rows
            yield OnnxNetwork(
                file, {x.name: _batch_axis(x, size, usual) for x in file.inputs}, file_rows=rows
            )
    yield OnnxNetwork(file, {x.name: None for x in file.inputs})


def _batch_axis(port: Port, batch: int | str, usual: int) -> int | None:
    """Some exporters give every open axis a name of its own. A recurrent state is [layers, batch, size]."""
    shape = port.shape
    if isinstance(batch, str):
        is_open = usual < len(shape) and isinstance(shape[usual], str)
        return shape.index(batch) if batch in shape else usual if is_open else None
    may_be_state = len(shape) == 3 and shape[1] == batch
    if shape[usual : usual + 1] == (batch,) and not (may_be_state and _STATE.search(port.name)):
        return usual
    return 1 if may_be_state else None


def _nodes(example: Example) -> dict[str, Node]:
    values = {name: y.positions if isinstance(y, Labels) else y for name, y in example.outputs.items()}
    return {name: y for name, y in values.items() if isinstance(y, Node)}


def _tried(network: OnnxNetwork) -> OnnxNetwork | None:
    """The network with its outputs described, or None if its rows turn out to depend on each other."""
    trials = _trials(network)
    size, one = next(trials)
    singles = _nodes(one)
    other = _nodes(next(trials, (size, one))[1])
    pairs = {name: zip(y.shape, other[name].shape, strict=False) for name, y in singles.items()}
    shapes = {name: [a if a == b else STEPS for a, b in sizes] for name, sizes in pairs.items()}

    declared = [x.shape[at] for x in network.file.inputs if (at := network.input_axes[x.name]) is not None]
    if all(rows == 1 for rows in declared):  # then the file says nothing of more rows
        is_second = 0 not in network.input_axes.values()
        axes = {
            name: _unit_axis(name, shape, is_second) if declared else None for name, shape in shapes.items()
        }
        rows_of = {
            name: [n for at, n in enumerate(shape) if at != axes[name]] for name, shape in shapes.items()
        }
        return replace(network, output_axes=axes, trial_size=size, output_shapes=_tuples(rows_of))

    rows = max(2, network.file_rows)
    many = network.example(network.input_shapes(size), rows=rows)
    axes, merged = {}, set[str]()
    for name, y in _nodes(many).items():
        shape, single = shapes[name], singles[name].shape
        if len(single) == len(y.shape):
            grown = [at for at, (a, b) in enumerate(zip(single, y.shape, strict=True)) if a != b]
            axes[name] = axis = grown[0] if grown else None
            if axis is not None and single[axis] == 1:
                del shape[axis]
            elif axis is not None:
                merged.add(name)
        else:  # a Squeeze took the batch axis from one row
            axes[name], shapes[name] = 0, list(y.shape[1:])
    network = replace(
        network, output_axes=axes, merged=frozenset(merged), trial_size=size, output_shapes=_tuples(shapes)
    )
    return network if _has_independent_rows(network, one, many, rows) else None


def _tuples(shapes: Mapping[str, Sequence[int]]) -> Shapes:
    return {name: tuple(shape) for name, shape in shapes.items()}


def _unit_axis(name: str, shape: list[int], is_usually_second: bool) -> int | None:
    """Where an output has the batch, in a file for one row."""
    return _batch_axis(Port(name, tuple(shape), ""), 1, int(is_usually_second and shape[1:2] == [1]))


def _trials(network: OnnxNetwork) -> Iterator[tuple[int, Example]]:
    """The graphs of one row, at the sizes that its open axes can have. If they can have none, it raises."""
    faults, sizes = [], _TRIAL_SIZES if network.open_axes else [0]
    for size in sizes:
        try:
            yield size, network.example(network.input_shapes(size))
        except NeedsValues:
            raise
        except NetsharpError as error:
            faults.append(error)
    if len(faults) == len(sizes) > 1:
        axes = listed(network.open_axes)
        raise NetsharpError(
            f"{faults[0]}; that is with a size of {sizes[0]} for {axes}; give theirs ",
            Option("sizes", lead="with"),
        )
    if len(faults) == len(sizes):
        raise faults[0]


def made_up_rows(inputs: Mapping[str, Node], rows: int) -> dict[str, Array]:
    """Reals from 0 to 1, and integers of 0 or 1, suit nearly every network."""
    rng = np.random.default_rng(0)
    draws = {name: rng.random((rows, *x.shape[1:]), np.float32) for name, x in inputs.items()}
    return {
        name: y if (kind := inputs[name].dtype) == "float32" else y.round().astype(kind)
        for name, y in draws.items()
    }


def _has_independent_rows(network: OnnxNetwork, one: Example, many: Example, rows: int) -> bool:
    singles, whole = _nodes(one), _nodes(many)
    if singles.keys() != whole.keys():
        return False
    if set(network.input_axes.values()) == {0} and keeps_rows_apart(
        list(singles.values()), list(whole.values()), list(many.inputs.values()), rows
    ):
        return True
    if sum(prod(x.shape) for x in g.walk(whole.values()) if x.operands) > _MOST_PROBED:
        return False
    shapes, types = network.input_shapes(network.trial_size), {x.name: x.dtype for x in network.file.inputs}
    leaves = {name: g.batch_input(name, shapes[name], types[name]) for name in one.inputs}
    given, fed = made_up_rows(leaves, rows), dict(many.arrays)
    for name, leaf in many.inputs.items():
        if (axis := network.input_axes[name]) is None:
            given[name][:] = given[name][0]
        fed[g.name_of(leaf)] = given[name][0, ...] if axis is None else np.moveaxis(given[name], 0, axis)
    graph = network.on_rows(leaves)
    apart = evaluate(list(graph.outputs.values()), {**graph.arrays, **given}, np.float64, rows)
    together = evaluate(list(whole.values()), fed, np.float64)
    for name, found, wanted in zip(whole, apart, together, strict=True):
        found = network.in_file_layout(name, found)
        wanted = wanted if network.output_axes[name] is not None else np.stack([wanted] * rows)
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        if found.shape != wanted.shape or not np.allclose(found, wanted, 0, 1e-8 * scale, equal_nan=True):
            return False
    return True
