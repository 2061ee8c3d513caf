"""Converting a function to a `Model`, with what its file leaves out: class names, and how to take photos."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import isqrt, prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.ragged import lengths_name
from netsharp.backends.reference import evaluate
from netsharp.cntk import ops
from netsharp.cntk.arguments import FreeDimension
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Function, combine, final_operation
from netsharp.cntk.core.lowering import Lowering
from netsharp.cntk.model_files.saved_graph import without_own_losses
from netsharp.cntk.variables import Constant, Variable, input_variable, walk
from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError, Option
from netsharp.graph import BATCH, Array, Node, Program
from netsharp.graph.padding import STEPS
from netsharp.graph.random import ROW_NUMBERS
from netsharp.model import Model, Schema
from netsharp.model.conventions import Conventions, task_answers
from netsharp.model.predictor import PREDICTION, Predictor, features_input, is_row_wise
from netsharp.model.sequences import flattened, graphs_up_to_limit, predictor_for
from netsharp.model.tensors import INPUT
from netsharp.wording import counted, quoted

_MOST_OUTPUT_VALUES = 1 << 24
_OUTPUT = "output"
_TRIED_STEPS = 3
_USUAL_STEPS = 128
"""A file doesn't say how long its sequences were. An export has this length unless the user gives one."""
_CHANNELS, _SCALE, _MEAN, _LABELS = map(Option, ("channels", "scale", "mean", "labels"))


class _OutputOption(Option):
    """Python's `output=`, which the command line calls `--node` and has only for importing."""

    def __str__(self) -> str:
        return "output="


def as_model(
    function: Function, conventions: Conventions | None = None, title: str = "the function"
) -> Model:
    """Make a model whose features are the function's inputs, flattened and side by side.

    A function of sequences takes its inputs by name instead.
    """
    conventions = conventions or Conventions()
    function = combine(without_own_losses(function.outputs))
    _check(function, title)
    inputs = function.arguments
    if any(x.sequence_axis for x in walk([function])):
        return _sequence_model(function, conventions, title)
    schema = Schema(
        "regress",
        sum(prod(x.shape) for x in inputs),
        inputs=tuple(TensorSpec(x.name, x.shape) for x in inputs),
    )
    if conventions.channels:
        schema = replace(schema, image=_image_format(inputs, conventions, title))
    features = input_variable(schema.feature_count)
    prepared = _prepared(features, schema.image, conventions)
    ends = list(accumulate(prod(x.shape) for x in inputs))
    parts = {
        x: ops.reshape(prepared[end - prod(x.shape) : end], x.shape)
        for x, end in zip(inputs, ends, strict=True)
    }
    output = function.clone("share", parts).output

    lowered = Lowering([output])
    (values,) = g.for_prediction([g.reshape(lowered[output], (BATCH, prod(output.shape)))])
    _check_rows(values, [lowered.nodes[features]], title)
    (values,) = g.substitute([values], {lowered.nodes[features]: features_input(schema.feature_count)})
    schema, answers = _answers(schema, values, output, conventions, title)
    return Model(schema, Predictor(answers, {name: x.current() for name, x in lowered.stored.items()}))


def _sequence_model(function: Function, conventions: Conventions, title: str) -> Model:
    """A model with a graph for each of some lengths. If it answers at every step, it has no task."""
    if conventions.channels:
        raise NetsharpError(f"{title} takes sequences, so it cannot take a photo; leave out ", _CHANNELS)
    inputs = function.arguments
    output = function.clone("share", {x: _prepared(x, None, conventions) for x in inputs}).output
    if FreeDimension in output.shape:
        raise NetsharpError(f"{title} gives values of no fixed shape; open it with netsharp.cntk.load_model")
    if output.sequence_axis and (conventions.labels or conventions.task == "classify"):
        raise NetsharpError(
            f"{title} gives values for each step, and no class for a row; leave out ",
            _LABELS,
            " and ",
            Option("task"),
        )
    if output.sequence_axis and conventions.softmax and not final_operation(output, ("Softmax",)):
        output = ops.softmax(output)
    lowered, specs = Lowering([output]), _sequence_specs(inputs)
    arrays = {name: x.current() for name, x in lowered.stored.items()}
    given = {
        leaf: str(next(y.lengths for x, y in specs.items() if x.sequence_axis == axis))
        for axis, leaf in lowered.lengths.items()
    }

    def values_at(size: int) -> dict[str, Node]:
        fed = {name: np.empty((0, size, *x.shape)) for name, x in lowered.arguments.items()}
        sized = lowered.sized(fed)
        leaves = {sized.nodes[x]: spec.sized(size).node() for x, spec in specs.items()}
        leaves |= {
            leaf: g.batch_input(given[lowered.lengths[axis]], (), "int32")
            for axis, leaf in sized.lengths.items()
        }
        roots = {_OUTPUT: sized[output]}
        if output.sequence_axis:
            roots[lengths_name(_OUTPUT)] = sized.sequences[output].lengths
        return dict(zip(roots, g.substitute(g.for_prediction(list(roots.values())), leaves), strict=True))

    short = values_at(_TRIED_STEPS)[_OUTPUT]
    _check_rows(short, [spec.sized(_TRIED_STEPS).node() for spec in specs.values()], title)
    if lowered.exact_axes:
        _check_padding([short, values_at(3 * _TRIED_STEPS)[_OUTPUT]], specs.values(), arrays, title)
    if output.sequence_axis:
        return Model.from_graphs(values_at, arrays, list(specs.values()), _USUAL_STEPS)

    schema = Schema("regress", 0, inputs=tuple(specs.values()))

    def answers_at(size: int) -> tuple[Schema, dict[str, Node]]:
        values = g.reshape(values_at(size)[_OUTPUT], (BATCH, prod(output.shape)))
        return _answers(schema, values, output, conventions, title)

    answered, _ = answers_at(_TRIED_STEPS)
    if not given:  # it makes its sequences itself
        return Model(answered, Predictor(answers_at(_TRIED_STEPS)[1], arrays))
    graphs = graphs_up_to_limit(lambda size: answers_at(size)[1], _USUAL_STEPS)
    answered = replace(answered, padded_sizes=tuple(graphs), longest=_USUAL_STEPS)
    return Model(answered, predictor_for(answered, flattened(graphs), arrays))


def _sequence_specs(inputs: Sequence[Variable]) -> dict[Variable, TensorSpec]:
    """Name the inputs as the file does, or else by their places. Those of one axis share their lengths."""
    names = [x.name for x in inputs]
    if (
        not all(names)
        or len(taken := {*names, *map(lengths_name, names)}) < 2 * len(names)
        or lengths_name(_OUTPUT) in taken
    ):
        names = [f"{INPUT}_{at}" for at in range(len(names))] if names[1:] else [INPUT]
    lengths: dict[Axis, str] = {}
    return {
        x: TensorSpec(
            name, (STEPS, *x.shape), lengths=lengths.setdefault(x.sequence_axis, lengths_name(name))
        )
        if x.sequence_axis
        else TensorSpec(name, x.shape)
        for x, name in zip(inputs, names, strict=True)
    }


def _check_rows(values: Node, inputs: Sequence[Node], title: str) -> None:
    program = Program({PREDICTION: values})
    if ROW_NUMBERS in program.inputs or not is_row_wise(program):
        raise NetsharpError(
            f"{title} draws random numbers or mixes the rows of a batch, so a row has no one answer; "
            "open it with netsharp.cntk.load_model"
        )
    if not any(g.name_of(x) in program.inputs for x in inputs) and not any(
        x.dtype == "int32" for x in program.inputs.values()
    ):
        raise NetsharpError(f"{title} gives the same values whatever its inputs are")


def _check_padding(
    graphs: Sequence[Node], specs: Iterable[TensorSpec], arrays: Mapping[str, Array], title: str
) -> None:
    """`sequence.unpack` shows a network the padding. Try whether more of that changes a row's answer."""
    rng, answers = np.random.default_rng(0), []
    row = {x.name: rng.random((1, *x.sized(3 * _TRIED_STEPS).shape), np.float32) for x in specs}
    for values in graphs:
        fed = {
            name: row[name][tuple(map(slice, (1, *leaf.shape[1:])))]
            if name in row
            else np.full(1, _TRIED_STEPS, np.int32)
            for name, leaf in Program({PREDICTION: values}).inputs.items()
        }
        with np.errstate(all="ignore"):
            answers += evaluate([values], {**arrays, **fed})
    short, padded = answers
    if not np.allclose(short, padded[tuple(map(slice, short.shape))], 1e-3, 1e-5, equal_nan=True):
        raise NetsharpError(
            f"{title} gives answers that depend on the longest sequence in a minibatch; "
            "open it with netsharp.cntk.load_model"
        )


def _check(function: Function, title: str) -> None:
    if len(function.outputs) > 1:
        names = [f"{at} {quoted(y.name)}" if y.name else str(at) for at, y in enumerate(function.outputs)]
        raise NetsharpError(
            f"{title} has {len(names)} outputs ({', '.join(names)}); choose one by its name or number, with ",
            _OutputOption("node", lead="`netsharp import` and its"),
        )
    inputs = function.arguments
    if not (inputs and all(x.has_batch_axis and x.has_shape for x in (*inputs, function.output))):
        raise NetsharpError(
            f"{title} doesn't give values for each row of its inputs; open it with netsharp.cntk.load_model"
        )
    if prod(function.output.shape) > _MOST_OUTPUT_VALUES:
        raise NetsharpError(f"{title} gives more than {_MOST_OUTPUT_VALUES:,} values for each row")


def _image_format(inputs: Sequence[Variable], conventions: Conventions, title: str) -> ImageFormat:
    """The photos that the function's one input takes. A flat input is taken for a square photo."""
    if conventions.scale is None:
        advice = "1 if the network was trained on pixels from 0 to 255, or such as 1/255 if they were scaled"
        raise NetsharpError(_CHANNELS, " needs ", _SCALE, f" too: {advice} before it saw them")
    if len(inputs) > 1:
        raise NetsharpError(
            f"{title} has {len(inputs)} inputs, so it cannot take a photo; leave out ", _CHANNELS
        )
    shape, channels = inputs[0].shape, 1 if conventions.channels == "grey" else 3
    side = isqrt(prod(shape) // channels)
    if max(shape, default=1) == prod(shape) == channels * side**2:
        return ImageFormat(channels, side, side)
    image = (1, *shape) if len(shape) == 2 else shape
    if len(image) == 3 and image[0] == channels:
        return ImageFormat(*image)
    if len(image) == 3 and image[2] == channels and len(shape) == 3:
        return ImageFormat(channels, image[0], image[1], channels_last=True)
    photo = f"a photo with {counted(channels, 'channel')}"
    raise NetsharpError(f"{title} takes values of shape {shape}, which is not {photo}; check ", _CHANNELS)


def _prepared(features: Variable, image: ImageFormat | None, conventions: Conventions) -> Variable:
    """The features as the network expects them, with the channel order, mean and scale applied."""
    x = ops.reshape(features, image.shape) if image else features
    if image and conventions.channels == "bgr":
        x = ops.slice(x, 2 if image.channels_last else 0, 0, 0, -1)
    scale, mean = 1 if conventions.scale is None else conventions.scale, np.asarray(conventions.mean, float)
    if not (scale and (abs(np.append(mean, scale)) < np.finfo(np.float32).max).all()):
        raise NetsharpError(_SCALE, " and ", _MEAN, " must be finite numbers, and ", _SCALE, " cannot be 0")
    if mean.any():
        x = x - Constant(_fitted_mean(mean, image))
    return ops.reshape(x if scale == 1 else x * scale, features.shape)


def _fitted_mean(mean: Any, image: ImageFormat | None) -> Any:
    if mean.size == 1:
        return mean.reshape(())
    if image is None:
        raise NetsharpError("without ", _CHANNELS, ", ", _MEAN, " must be one number")
    if mean.shape not in ((image.channels,), (image.height, image.width, image.channels)):
        pixels = f"{image.height} x {image.width} pixels with {counted(image.channels, 'channel')}"
        raise NetsharpError(_MEAN, f" has values of shape {mean.shape}, but the network takes {pixels}")
    photo = mean.reshape((1, 1, -1)) if mean.ndim == 1 else mean
    return photo if image.channels_last else photo.transpose(2, 0, 1)


def _answers(
    schema: Schema, values: Node, output: Variable, conventions: Conventions, title: str
) -> tuple[Schema, dict[str, Node]]:
    """The values are probabilities only after a softmax or a lone sigmoid."""
    last = final_operation(output, ("Softmax",) if values.shape[1] > 1 else ("StableSigmoid",))
    return task_answers(schema, values, output.shape, bool(last), conventions, title)
