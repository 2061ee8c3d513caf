"""The design for a module of `netsharp.nn`, on a table, on photos or on named tensors.

The module gives logits or numbers. Training starts from its weights, and changes only a copy of them.
"""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.ragged import Inputs, as_ragged, lengths_in, sharing_lengths
from netsharp.data import Dataset
from netsharp.data.dataset import FEATURES, TensorSpec, dense_rows
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.networks import (
    ACTIVATION_NAMES,
    check_output,
    check_repeatable,
    has_unbounded_logits,
    network_from_trace,
    output_activation,
)
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.layout import Reshape
from netsharp.graph.leaves import Input, named_leaves
from netsharp.graph.modes import Tracking, WhenTraining
from netsharp.graph.network import Network
from netsharp.graph.node import show_shape
from netsharp.model.inputs import as_real
from netsharp.model.predictor import is_row_wise
from netsharp.nn.lengths import LENGTHS, AnyLengthTrace, needs_lengths, open_lengths
from netsharp.nn.tracing import Tracer
from netsharp.training.buckets import LEAST_SIZE
from netsharp.training.problem.one_hot import Expansion
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.custom import (
    GivenWeights,
    design_on_rows,
    design_on_tensors,
    explaining_inputs,
)
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.inputs import is_measurement, sample_rows, scales_itself

_ROWS_AT_ONCE = 4096


def dataset_for_module(module: nn.Module, dataset: Dataset) -> Dataset:
    """Makes real numbers, which training scales, of the integers that go straight into layers with weights.

    Any others, such as indices, lengths and masks, stay as they are.
    """
    tensors, first = dataset.tensors, next(iter(dataset.tensors.values()), None)
    if isinstance(first, np.ndarray) and first.ndim > 1 and needs_lengths(module, len(tensors), tensors):
        sequences = {k: as_ragged(x, k, k) for k, x in tensors.items() if x.shape[1:2] == first.shape[1:2]}
        dataset = replace(dataset, tensors=sharing_lengths({**tensors, **sequences}))
    if not (integers := [spec.name for spec in dataset.specs if spec.dtype == "int32"]):
        return dataset
    try:
        return _with_real_measurements(module, dataset)
    except NetsharpError:  # PyTorch's layers with weights take no integers at all
        for names in dict.fromkeys([*zip(integers), tuple(integers)]):
            with suppress(NetsharpError):
                return _with_real_measurements(module, as_real(dataset, list(names)))
        raise


def _with_real_measurements(module: nn.Module, dataset: Dataset) -> Dataset:
    traced = _Traced(module, dataset.specs)
    inputs, output = traced.trace(traced.leaves(dataset.tensors))
    names = [g.name_of(x) for x in inputs if x.dtype == "int32" and is_measurement(x, output)]
    return as_real(dataset, names)


def design_from_module(module: nn.Module, problem: Problem) -> Design:
    if problem.settings.init_diameter:
        raise NetsharpError(
            Option("init_diameter"), " is for Net# scripts; a module starts from its own weights"
        )
    design = (_on_tensors if problem.schema.takes_tensors else _on_rows)(module, problem)
    return replace(design, as_written=list(_as_written(module)))


def _on_tensors(module: nn.Module, problem: Problem) -> Design:
    traced, tensors = _Traced(module, problem.schema.inputs), problem.dataset.tensors
    if not lengths_in(tensors):
        network = _network(traced, traced.leaves(tensors), problem)
        traced.tracer.check(tensors)
        return design_on_tensors(network, problem, _given(module, network))

    def logits(leaves: dict[str, Node]) -> list[Node]:
        return [_logits(traced.trace(leaves)[1], problem)[0]]

    graphs = AnyLengthTrace(traced.tracer, logits, tensors)
    graphs.at(_longest(tensors))
    graphs.check(tensors)
    # The layers are read from the graph without its masks, which would look like activations.
    network = _network(traced, traced.leaves(tensors), problem)

    def network_at(size: int) -> Network:
        (masked,) = graphs.at(size).roots
        (output,) = g.substitute([network.output], {network.logits: masked})
        inputs = named_leaves([masked], Input)
        return replace(network, inputs=inputs, output=output, logits=masked, starts=traced.tracer.arrays())

    return design_on_tensors(network, problem, _given(module, network), network_at)


def _longest(tensors: Inputs) -> int:
    return max([LEAST_SIZE, *(int(x.max()) for x in lengths_in(tensors).values())])


def _on_rows(module: nn.Module, problem: Problem) -> Design:
    """The module takes a table's row with its categories one-hot, or a photo with its channels first."""
    schema, dataset = problem.schema, problem.dataset
    expansion = Expansion(schema.columns, schema.feature_count)
    shape = schema.image.shape if schema.image else (expansion.width,)
    with explaining_inputs(expansion, problem):
        traced = _Traced(module, [TensorSpec(FEATURES, shape)])
        tracer, network = traced.tracer, _network(traced, traced.leaves({}), problem)

    def unscaled(rows: Array) -> dict[str, Array]:
        values = dense_rows(dataset.features, rows).astype(np.float32)
        values = np.where(np.isnan(values), problem.ranges.low, values)[:, expansion.sources]
        values = np.where(expansion.is_one_hot, values == expansion.codes, values)
        return {FEATURES: values.astype(np.float32).reshape(-1, *shape)}

    for start in range(0, dataset.rows if tracer.ranges else 0, _ROWS_AT_ONCE):
        tracer.check(unscaled(np.arange(start, min(dataset.rows, start + _ROWS_AT_ONCE))), start)
    given = _given(module, network)
    if scales_itself(network, network.features, unscaled(sample_rows(problem))):
        given = replace(given, fix_features=True, meet_raw_values=False)
    flat = g.batch_input(FEATURES, (expansion.width,))
    network = network.behind([flat], [g.reshape(flat, (BATCH, *shape))], {})
    images = [slice(0, expansion.width)] if schema.image else []
    return design_on_rows(network, problem, expansion, images, given)


def _given(module: nn.Module, network: Network) -> GivenWeights:
    """Leaves the labels unscaled if the module limits its own range, as `5 * sigmoid(x)` does."""
    if getattr(module, "has_trained_weights", False):  # they were made for the data in its own units
        return GivenWeights(fix_features=True, fix_targets=True)
    return GivenWeights(fix_targets=not has_unbounded_logits(network))


def _logits(output: Node, problem: Problem) -> tuple[Node, str]:
    """Returns the output without any last activation, and the activation to train it by."""
    classes = len(problem.schema.classes)
    check_output(output.shape[1:], classes, 0 if classes else problem.schema.target_count)
    width, ends = prod(output.shape[1:]), _last_operations(output)
    names = {ACTIVATION_NAMES.get(x.op) for x in ends}
    last = names.pop() if len(names) == 1 else None
    if last == "softmax" and ends[0].shape[-1] != width:  # then it is not over the classes
        last = None
    activation = output_activation(last, width, classes)
    if activation == last:
        (output,) = g.substitute([output], {x: x.operands[0] for x in ends})
    return g.reshape(output, (BATCH, width)), activation


def _network(traced: "_Traced", leaves: Mapping[str, Node], problem: Problem) -> Network:
    inputs, output = traced.trace(leaves)
    network = network_from_trace(traced.tracer, inputs, *_logits(output, problem))
    if not network.roles:
        raise NetsharpError(
            "net has no parameters to learn that its output depends on. Keep layers in attributes or in an "
            "nn.ModuleList, and leave requires_grad on for some"
        )
    check_repeatable(network)
    if not is_row_wise(g.Program({"output": g.for_prediction([network.output])[0]})):
        raise NetsharpError(
            "net mixes the rows of a batch outside training, so a row would have no one answer; "
            "leave out reductions over axis 0, and let batch norm keep its running statistics"
        )
    return network


class _Traced:
    """Traces a copy of a module, since `forward` may set attributes."""

    def __init__(self, module: nn.Module, specs: Sequence[TensorSpec]) -> None:
        self._module, self.specs = copy.deepcopy(module), specs
        self.tracer = Tracer(self._module.named_tensors())

    def leaves(self, tensors: Inputs) -> dict[str, Node]:
        """The graph's inputs, with sequences as long as the longest in these tensors."""
        lengths = {name: g.batch_input(name, (), "int32") for name in lengths_in(tensors)}
        return {x.name: x.sized(_longest(tensors)).node() for x in self.specs} | lengths

    def trace(self, leaves: Mapping[str, Node]) -> tuple[list[Node], Node]:
        """Returns the inputs and the output."""
        module, inputs = self._module, [leaves[x.name] for x in self.specs]
        lengths = [leaves[x.lengths] for x in self.specs if x.lengths]
        named = {LENGTHS: lengths[0]} if lengths and open_lengths(module, len(inputs), ()) else {}
        try:
            output = module.trace_modes(self.tracer, *_in_order_of_forward(module, inputs, named), **named)
        except NetsharpError as error:
            raise NetsharpError(str(error), f"; net was given {', '.join(map(str, self.specs))}") from error
        return inputs, _checked_output(output)


def _checked_output(output: Any) -> Node:
    if not (isinstance(output, Node) and output.dtype == "float32" and _is_by_row(output)):
        is_tensor = isinstance(output, Node)
        found = f"{output.dtype} {show_shape(output.shape)}" if is_tensor else f"a {type(output).__name__}"
        raise NetsharpError(
            f"net must give one tensor of logits or numbers, as [batch, outputs], but it gives {found}; "
            "ns.Trainer trains any module on any loss"
        )
    return output


def _is_by_row(output: Node) -> bool:
    return output.shape[:1] == (BATCH,) and all(size > 0 for size in output.shape[1:])


def _in_order_of_forward(
    module: nn.Module, inputs: Sequence[Node], keywords: Mapping[str, Node]
) -> Sequence[Node]:
    """Inputs that are named after the arguments of `forward` go by name, and others by position."""
    if not hasattr(module, "forward"):
        return inputs  # calling it gives the error
    signature, named = inspect.signature(module.forward), {g.name_of(x): x for x in inputs}
    names = list(signature.parameters)[: len(inputs)]
    if named.keys() == set(names):
        return [named[name] for name in names]
    with suppress(TypeError):
        if all(x == name or x not in signature.parameters for x, name in zip(named, names, strict=False)):
            signature.bind(*inputs, **keywords)
            return inputs
    raise NetsharpError(f"net's forward takes ({', '.join(signature.parameters)})")


def _last_operations(output: Node) -> list[Node]:
    """Returns what computes the output in training and in prediction."""
    ends, pending = [], [output]
    while pending:
        node = pending.pop()
        if isinstance(node.op, WhenTraining | Tracking | Reshape):
            pending += node.operands if isinstance(node.op, WhenTraining) else node.operands[:1]
        else:
            ends.append(node)
    return ends


def _as_written(module: nn.Module) -> Iterator[Any]:
    """Describes a module for a checkpoint, by its classes, settings, shapes and what its `forward` names.

    The weights' values are left out, since a program that is started again draws new ones. So is the graph,
    which may change with netsharp's release.
    """
    for name, part in module.named_modules():
        settings = {key: value for key, value in vars(part).items() if key[0] != "_" and _is_setting(value)}
        yield [name, type(part).__name__, settings]
        forward: Any = getattr(part, "forward", None)
        if hasattr(forward, "__code__") and not str(forward.__module__).startswith("netsharp."):
            code = forward.__code__
            yield [sorted(code.co_names), [str(x) for x in code.co_consts if isinstance(x, float)]]
    for name, tensor in module.named_tensors():
        yield [name, tensor.shape, tensor.requires_grad]


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_setting, value))
    return isinstance(value, int | float | str)
