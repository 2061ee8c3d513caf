"""An ONNX file as a function of rows, once `layouts.py` has found where it has them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from netsharp import graph as g
from netsharp.frontends.onnx.files import OnnxFile, Port
from netsharp.frontends.onnx.lowering import Example, lower
from netsharp.frontends.onnx.rules import Labels, Value
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.batching import batched
from netsharp.graph.padding import STEPS

Shapes: TypeAlias = Mapping[str, Shape]
"""The shape of one row of each input or output."""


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

    @property
    def is_for_one_row(self) -> bool:
        """Whether the file says nothing of more rows."""
        return all(x.shape[at] == 1 for x in self.file.inputs if (at := self.input_axes[x.name]) is not None)

    def input_shapes(self, open_size: int = STEPS, others: Mapping[str, int] = {}) -> Shapes:
        """The open axes have one size, but for those in `others`."""
        return {
            x.name: tuple(others.get(n, open_size) if isinstance(n, str) else n for n in self.row_sizes(x))
            for x in self.file.inputs
        }

    def example(self, shapes: Shapes, values: Mapping[str, Array] = {}, rows: int = 1) -> Example:
        """Lowers the file for so many rows. The inputs in `values` become constants."""
        whole = {
            name: shape if (at := self.input_axes[name]) is None else (*shape[:at], rows, *shape[at:])
            for name, shape in shapes.items()
        }
        # A graph has no empty input, so `shapes` may lack one.
        empty = {
            x.name: tuple(rows if isinstance(size, str) else size for size in x.shape)
            for x in self.file.inputs
            if 0 in x.shape
        }
        return lower(self.file, {**empty, **whole, **values}, self.file_rows if rows == 1 else 1)

    def on_rows(self, inputs: Mapping[str, Node], values: Mapping[str, Array] = {}) -> Rows:
        """The graph for these inputs, each of which is [batch, ...]."""
        example = self.example({name: x.shape[1:] for name, x in inputs.items()}, values)
        roots = nodes_of(example)
        given = {leaf: inputs[name] for name, leaf in example.inputs.items()}
        results = batched(list(roots.values()), given, example.shortcuts)
        outputs = {}
        for name, y in zip(roots, results, strict=True):
            shape, axis = list(y.shape[1:]), self.output_axes.get(name)
            wanted = self.output_shapes.get(name, shape)
            if axis is not None and len(shape) > len(wanted):
                del shape[axis]
            elif len(shape) < len(wanted):  # a Squeeze of every axis of size 1 took more than it would
                shape = [1 if size == STEPS else size for size in wanted]
            outputs[name] = g.reshape(y, (BATCH, *shape))
        classes = {name: y.classes for name, y in example.outputs.items() if isinstance(y, Labels)}
        empty = {name: y for name, y in example.outputs.items() if isinstance(y, np.ndarray)}
        return Rows(outputs, dict(example.arrays), classes, empty)

    def in_file_layout(self, name: str, rows: Array) -> Array:
        """An output's rows as the file would give them.

        If it has no axis for them, it is the same for all, or the file is for one row and they are stacked.
        """
        if (axis := self.output_axes.get(name)) is None:
            return rows[0, ...] if len(rows) == 1 or (len(rows) and not self.is_for_one_row) else rows
        moved = np.moveaxis(rows, 0, axis)
        return (
            moved.reshape(*moved.shape[:axis], -1, *moved.shape[axis + 2 :]) if name in self.merged else moved
        )


def nodes_of(example: Example) -> dict[str, Node]:
    """The outputs that are not empty, with a label as its position."""
    return {name: node for name, y in example.outputs.items() if (node := node_of(y)) is not None}


def node_of(value: Value | None) -> Node | None:
    return value.positions if isinstance(value, Labels) else value if isinstance(value, Node) else None


def made_up_rows(inputs: Mapping[str, Node], rows: int, seed: int = 0) -> dict[str, Array]:
    """Reals from 0 to 1, and integers of 0 or 1, suit nearly every network."""
    rng = np.random.default_rng(seed)
    draws = {name: rng.random((rows, *x.shape[1:]), np.float32) for name, x in inputs.items()}
    return {
        name: y if (kind := inputs[name].dtype) == "float32" else y.round().astype(kind)
        for name, y in draws.items()
    }
