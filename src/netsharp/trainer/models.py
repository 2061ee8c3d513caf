"""A trainer's module as a model."""

from collections.abc import Mapping
from typing import Any

from netsharp import nn
from netsharp.backends.ragged import lengths_in
from netsharp.graph import Array, Node
from netsharp.model import Model
from netsharp.nn.lengths import AnyLengthTrace, with_lengths
from netsharp.nn.tracing import Tracer, named_outputs
from netsharp.options import Settings
from netsharp.trainer.batches import Batch
from netsharp.training.buckets import LEAST_SIZE


def model_of(module: nn.Module, batch: Batch, tracer: Tracer, settings: Settings) -> Model:
    """The module in evaluation mode, for inputs like the batch's."""
    names: list[str] = []

    def forward(given: Any, named: Any) -> Any:
        return module(*given, **named)

    def trace(leaves: Mapping[str, Node]) -> list[Node]:
        results = tracer.trace(forward, *batch.arguments(leaves, module), training=False)
        outputs = dict(named_outputs(results))
        names[:] = outputs
        return list(outputs.values())

    inputs = {name: batch.arrays[name] for name in batch.input_names}
    if not lengths_in(inputs):
        roots = trace(batch.leaves)
        outputs = dict(zip(names, roots, strict=True))
        return Model.from_graph(outputs, tracer.arrays(), batch.specs, settings.threads, settings.device)
    graphs, arrays = AnyLengthTrace(tracer, trace, inputs), dict[str, Array]()

    def outputs_at(size: int) -> dict[str, Node]:
        outputs = with_lengths(graphs.at(size), names)
        arrays.update(tracer.arrays())
        return outputs

    longest = max(batch.longest, LEAST_SIZE)
    axes = graphs.at(longest).steps
    steps = dict(zip(names, axes, strict=True))
    return Model.from_graphs(
        outputs_at, arrays, batch.specs, longest, steps, settings.threads, settings.device
    )
