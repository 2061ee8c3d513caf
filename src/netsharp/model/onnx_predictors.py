"""The schema and the predictor of an ONNX network: its outputs as they are, or as the answers to a task."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any, TypeAlias

from msgspec.structs import replace as replace_fields

from netsharp import graph as g
from netsharp.data.dataset import Dataset, TensorSpec
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.onnx import OnnxNetwork
from netsharp.frontends.onnx.labels import as_logits, classifier_in, gives_probabilities, with_labels
from netsharp.frontends.onnx.network import Rows
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.padding import STEPS
from netsharp.model.conventions import Conventions, task_answers
from netsharp.model.labels import class_numbers, find_classes
from netsharp.model.predictor import DOUBTFUL, PREDICTION, Predictor
from netsharp.model.schema import Schema
from netsharp.nn.shapes import take
from netsharp.wording import listed

Answering: TypeAlias = Callable[[Schema, Rows], tuple[Schema, dict[str, Node]]]
"""Gives a model's outputs, and its schema, from that of its inputs and the file's graph."""
KEPT_SIZES = 32
"""So many compiled sizes of the open axes stay in memory."""
_ORDER = "sorted classes"


def input_specs(network: OnnxNetwork, shapes: Mapping[str, Shape]) -> tuple[TensorSpec, ...]:
    fills = network.file.fills_gaps
    return tuple(
        TensorSpec(x.name, shapes[x.name], x.dtype, gaps=fills and x.dtype == "float32")  # type: ignore[arg-type]
        for x in network.file.inputs
    )


def at_sizes(
    network: OnnxNetwork, answering: Answering, shapes: Mapping[str, Shape], values: Mapping[str, Array] = {}
) -> tuple[Schema, Predictor, Rows]:
    specs = input_specs(network, shapes)
    rows = network.on_rows({x.name: x.node() for x in specs if 0 not in x.shape}, values)
    schema, outputs = answering(Schema(None, 0, inputs=specs), rows)
    if taken := ({DOUBTFUL} & outputs.keys()) | (shapes.keys() & rows.arrays.keys()):
        raise NetsharpError(f"netsharp itself uses the name {listed(list(taken))}; rename it in the file")
    return schema, Predictor(outputs, rows.arrays), rows


def at_any_size(network: OnnxNetwork, answering: Answering) -> tuple[Schema, Predictor, Rows]:
    """If the file has open axes, the rows are those of its trial size."""
    schema, predictor, rows = at_sizes(network, answering, network.input_shapes(network.trial_size))
    if not network.open_axes:
        return schema, predictor, rows
    if schema.task and any(STEPS in shape for shape in network.output_shapes.values()):
        raise NetsharpError(
            f"{network.file.title} gives more values for a larger input, so it has no classes or targets"
        )
    outputs = tuple(replace_fields(y, shape=network.output_shapes[y.name]) for y in schema.outputs)
    inputs = input_specs(network, network.input_shapes())
    schema = replace(schema, inputs=inputs, outputs=outputs, longest=network.trial_size)
    return schema, _AnySize(network, answering, predictor), rows


def without_graph(network: OnnxNetwork) -> tuple[Schema, Predictor]:
    """For a file whose shapes depend on its inputs' values. The predictor only says so."""
    inputs = input_specs(network, network.input_shapes())
    outputs = tuple(TensorSpec(name, (STEPS,)) for name in network.file.graph.outputs)
    schema = Schema(None, 0, inputs=inputs, outputs=outputs, longest=1)
    return schema, _AnySize(network, _without_task, Predictor({}, {}))


def answering_for(network: OnnxNetwork, conventions: Conventions) -> Answering:
    has_task = conventions.task or conventions.labels or conventions.softmax
    return partial(with_task, network, conventions) if has_task else _without_task


def sorted_logits(answering: Answering, rows: Rows) -> list[Node]:
    """A classifier's logits, in the sorted order of its classes."""
    schema, outputs = answering(Schema(None, 0), rows)
    rows.arrays[_ORDER] = order = class_numbers(find_classes(schema.classes), schema.classes)
    logits = as_logits(outputs[schema.per_class], not schema.has_scores)
    return [take(logits, 1, g.state(_ORDER, order.shape, "int32"))]


def _named(schema: Schema, outputs: dict[str, Node]) -> tuple[Schema, dict[str, Node]]:
    return replace(schema, outputs=tuple(TensorSpec.of(name, y) for name, y in outputs.items())), outputs


def with_positions(schema: Schema, rows: Rows) -> tuple[Schema, dict[str, Node]]:
    """The outputs as they are, but for a label, which is the position of its class."""
    return _named(schema, rows.outputs)


def _without_task(schema: Schema, rows: Rows) -> tuple[Schema, dict[str, Node]]:
    """The outputs as they are, unless the file is plainly a classifier's."""
    if not (found := classifier_in(rows)):
        return _named(schema, with_labels(rows))
    classes = tuple(found.classes.tolist())
    schema = replace(schema, task="classify", classes=classes, has_scores=not found.has_probabilities)
    return schema, {PREDICTION: found.choice, schema.per_class: found.scores}


def with_task(
    network: OnnxNetwork, conventions: Conventions, schema: Schema, rows: Rows
) -> tuple[Schema, dict[str, Node]]:
    title = network.file.title
    if found := classifier_in(rows):
        y, are_shares = found.scores, found.has_probabilities
        if conventions.task != "regress":
            conventions = replace(conventions, labels=conventions.labels or found.classes.tolist())
    elif len(rows.outputs) == 1:
        (y,) = with_labels(rows).values()
        are_shares = gives_probabilities(y)
    else:
        raise NetsharpError(
            f"{title} has the outputs {listed(list(rows.outputs))}, and a task needs one; choose it with ",
            Option("node", lead="`netsharp import` and its"),
        )
    if are_shares and not conventions.task:
        conventions = replace(conventions, task="classify")
    values = g.reshape(g.cast(y, "float32"), (BATCH, prod(y.shape[1:])))
    schema, outputs = task_answers(
        replace(schema, task="regress"), values, y.shape[1:] or (1,), are_shares, conventions, title
    )
    # The file's own label need not be the class with the highest score.
    return schema, outputs | ({PREDICTION: found.choice} if found and schema.classes else {})


class _AnySize(Predictor):
    """Compiles for each size of the open axes when it is first met. Its `program` is that of one size."""

    def __init__(self, network: OnnxNetwork, answering: Answering, first: Predictor) -> None:
        super().__init__(first.program.outputs, first.arrays)
        self._names = list(network.input_axes)

        @lru_cache(KEPT_SIZES)
        def at(*shapes: Shape) -> Predictor:
            return at_sizes(network, answering, dict(zip(self._names, shapes, strict=True)))[1]

        self._at = at

    def _for(self, inputs: Mapping[str, Array]) -> Predictor:
        predictor = self._at(*[inputs[name].shape[1:] for name in self._names])
        predictor.threads, predictor.device = self.threads, self.device
        return predictor

    def run(self, inputs: Any, rows: Array | None = None) -> dict[str, Array]:
        return self._for(inputs).run(inputs, rows)

    def check_indices(self, dataset: Dataset, rows: Array) -> None:
        self._for(dataset.inputs).check_indices(dataset, rows)
