"""The model that an ONNX file opens as. `run` takes and gives what the file does."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from netsharp.data.dataset import Dataset
from netsharp.errors import NetsharpError, Option
from netsharp.forking import cached_property, to_numpy
from netsharp.frontends.onnx import OnnxModule, OnnxNetwork
from netsharp.frontends.onnx.layouts import network_of
from netsharp.frontends.onnx.lowering import NeedsValues
from netsharp.frontends.onnx.network import Rows
from netsharp.graph import Array, Shape
from netsharp.model.conventions import Conventions
from netsharp.model.evaluation import Evaluation
from netsharp.model.file import check_interface
from netsharp.model.labels import find_classes
from netsharp.model.model import Model
from netsharp.model.onnx_predictors import (
    KEPT_SIZES,
    answering_for,
    at_any_size,
    at_sizes,
    sorted_logits,
    with_positions,
    with_task,
    without_graph,
)
from netsharp.model.predictor import Predictor
from netsharp.model.schema import Schema
from netsharp.model.tensors import as_tensors
from netsharp.wording import listed, quoted

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OnnxModel(Model):
    """Everything but `run` has the rows first in each input and output, as any other model has."""

    network: OnnxNetwork
    conventions: Conventions

    def __reduce__(self) -> tuple[Any, ...]:
        return onnx_model, (self.network, self.conventions)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*super().notes, *self._layout_notes)

    @property
    def _layout_notes(self) -> list[str]:
        axes = self.network.input_axes
        if all(axis is None for axis in axes.values()):
            return ["the file takes no batch of independent rows, so a row here is the whole of each input"]
        moved = [name for name, axis in [*axes.items(), *self.network.output_axes.items()] if axis != 0]
        return [f"the file doesn't have the rows first in {listed(moved)}, as they are here"] if moved else []

    def run(self, inputs: Any, **reading: Any) -> dict[str, Any]:
        """With a dict, the inputs and outputs have the file's own names and order of axes."""
        if reading or not (type(inputs) is dict or isinstance(inputs, Mapping)):
            return Model.run(self, inputs, **reading)
        if self._has_rows_first:
            model, classes = self._as_in_file
            outputs = model.run(inputs)
        else:
            outputs, classes = self._run_in_file_layout(inputs)
        for name in classes:
            outputs[name] = classes[name].take(outputs[name], mode="clip")
        return outputs

    @cached_property
    def _has_rows_first(self) -> bool:
        network = self.network
        axes = [*network.input_axes.values(), *map(network.output_axes.get, network.file.graph.outputs)]
        return set(axes) == {0} and not network.merged

    @cached_property
    def _as_in_file(self) -> tuple[Model, Mapping[str, Array]]:
        """The model of the file's outputs, in which a label is a position, and the classes of each label."""
        if not self.schema.task:
            return Model(self.schema, self.predictor), {}
        schema, predictor, rows = at_any_size(self.network, with_positions)
        return self._sibling(schema, predictor), rows.classes

    def _sibling(self, schema: Schema, predictor: Predictor) -> Model:
        """Another model of the same file, which runs on the same threads and device."""
        predictor.threads, predictor.device = self.predictor.threads, self.predictor.device
        return Model(schema, predictor)

    def _run_in_file_layout(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Array], Mapping[str, Array]]:
        network, given = self.network, _declared(self.network, inputs)
        axes = {name: axis for name, axis in network.input_axes.items() if axis is not None}
        count = next((given[name].shape[axis] for name, axis in axes.items()), 1)
        rows = {
            name: np.moveaxis(x, axes[name], 0) if name in axes else np.broadcast_to(x, (count, *x.shape))
            for name, x in given.items()
        }
        if axes:
            model, classes = self._as_in_file
            outputs, empty = model.run(rows), {}
        else:
            outputs, graph = self._run_whole(rows)
            classes, empty = graph.classes, graph.empty
        laid_out = {name: network.in_file_layout(name, y) for name, y in outputs.items()} | empty
        return {name: laid_out[name] for name in network.file.graph.outputs if name in laid_out}, classes

    def _run_whole(self, rows: dict[str, Array]) -> tuple[dict[str, Array], Rows]:
        """Runs a plain function of tensors. It may take infinity, and inputs that decide its shapes."""
        shapes, constants = tuple(x.shape[1:] for x in rows.values()), [x for x in rows if not rows[x].size]
        while True:
            values = tuple((x, rows[x].dtype.str, rows[x].tobytes()) for x in constants)
            try:
                model, graph = self._whole(shapes, values)
                break
            except NeedsValues as error:
                constants += error.names
        if not graph.outputs:
            return {}, graph
        others = [x for x in model.schema.inputs if x.name not in constants]
        tensors = {
            x.name: rows[x.name].astype(np.float32)
            if x.dtype == "float32" and rows[x.name].dtype.kind == "f"
            else as_tensors(rows[x.name], [x], f"X[{quoted(x.name)}]")[x.name]
            for x in others
        }
        outputs = model._run(Dataset.of_tensors(tensors or {"": np.zeros(1)}), None)
        return {name: outputs[name] for name in graph.outputs}, graph

    @cached_property
    def _whole(self) -> Callable[..., tuple[Model, Rows]]:
        """Gives the model for the inputs' shapes, and the name, type and bytes of each that is a constant."""

        @lru_cache(KEPT_SIZES)
        def made(shapes: tuple[Shape, ...], values: tuple[tuple[str, str, bytes], ...]) -> tuple[Model, Rows]:
            named = dict(zip(self.network.input_axes, shapes, strict=True))
            arrays = {name: np.frombuffer(data, dtype).reshape(named[name]) for name, dtype, data in values}
            schema, predictor, rows = at_sizes(self.network, with_positions, named, arrays)
            return self._sibling(schema, predictor), rows

        return made

    def for_scoring(self) -> Model:
        """Without a task, values along one axis are taken for classes, and a lone value for a number."""
        if self.schema.task:
            return self
        schema, predictor, _ = at_any_size(self.network, partial(with_task, self.network, self.conventions))
        return self._sibling(schema, predictor)

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> Evaluation:
        return Model.evaluate(self.for_scoring(), X, y, **reading)

    def to_module(self) -> OnnxModule:
        """Convert to a module of `netsharp.nn`, with copies of the weights, which can be trained further."""
        return OnnxModule(self.network)

    def as_net(self) -> OnnxModule:
        """The module that training takes as `net`, whose outputs stand for the classes in sorted order."""
        if self.schema.classes == find_classes(self.schema.classes):
            return self.to_module()
        return OnnxModule(self.network, partial(sorted_logits, answering_for(self.network, self.conventions)))

    def save(self, path: str | os.PathLike[str]) -> None:
        self._fixed().save(path)

    def export(
        self, path: str | os.PathLike[str], target: str | None = None, max_length: int | None = None
    ) -> tuple[str, ...]:
        """As `Model.export`. If the file has one open axis, `max_length` is its size."""
        if max_length is not None and len(self.network.open_axes) == 1:
            sized = network_of(self.network.file, {self.network.open_axes[0]: max_length})
            return onnx_model(sized, self.conventions).export(path, target)
        return (*self._fixed().export(path, target, max_length), *(f"Note: {x}" for x in self._layout_notes))

    def to_torch(self) -> "torch.nn.Module":
        return self._fixed().to_torch()

    def _fixed(self) -> Model:
        """The same as an ordinary model, which has one graph."""
        network = self.network
        if network.fault:
            raise NetsharpError(f"{network.fault}, so only `run` can take it")
        if axes := network.open_axes:
            example = ",".join(f"{name}={network.trial_size}" for name in axes)
            raise NetsharpError(
                f"{network.file.title} leaves the size of {listed(axes)} open, and a model file or an export "
                "needs it; give it as the file is opened, ",
                Option("sizes", example, lead="such as"),
            )
        if not self.predictor.program.inputs:
            raise NetsharpError(f"{network.file.title} gives the same values whatever its inputs are")
        check_interface(self.predictor.roots, self.schema)
        return Model(self.schema, self.predictor)


def onnx_model(network: OnnxNetwork, conventions: Conventions) -> OnnxModel:
    """It has a task if the file gives labels, or the conventions say how to take its output."""
    if network.fault:
        schema, predictor = without_graph(network)
    else:
        schema, predictor, _ = at_any_size(network, answering_for(network, conventions))
    return OnnxModel(schema, predictor, network=network, conventions=conventions)


def _declared(network: OnnxNetwork, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """The inputs as arrays, if they have the shapes that the file declares, but for the batch."""
    if inputs.keys() != network.input_axes.keys():
        names = listed(list(map(str, inputs)))
        raise NetsharpError(f"the model's inputs are {listed(list(network.input_axes))}, but X has {names}")
    arrays = {}
    for port in network.file.inputs:
        sizes = [
            "rows" if at == network.input_axes[port.name] else size for at, size in enumerate(port.shape)
        ]
        what, wanted = f"X[{quoted(port.name)}]", f"[{', '.join(map(str, sizes))}]"
        try:
            x = arrays[port.name] = to_numpy(inputs[port.name])
        except ValueError:
            raise NetsharpError(f"{what} has rows of different lengths, but must be {wanted}") from None
        pairs = zip(sizes, x.shape, strict=False)
        if x.ndim != len(sizes) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise NetsharpError(f"{what} is of shape {list(x.shape)}, but the file takes {wanted}")
        if x.dtype.kind not in "fiub":
            raise NetsharpError(f"{what} holds values of type {x.dtype}; an input takes numbers")
    return arrays
