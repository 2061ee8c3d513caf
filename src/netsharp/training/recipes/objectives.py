"""The loss to train by, which follows from the task and the network's output layer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.activations import RANGES
from netsharp.graph.network import Network
from netsharp.model.heads import class_answers, number_answer
from netsharp.model.predictor import PREDICTION
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, in_label_units, is_blurring
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.targets import Targets

TARGETS = "training/targets"
_TARGET_REST = "scaling/target rest"


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss of each row, and the answers that the trained model gives."""

    row_losses: Node
    targets: Array
    """The data that feeds the input TARGETS."""
    outputs: Mapping[str, Node]
    """The model's outputs, by name."""
    guessing_loss: float
    """Roughly the loss of a network that knows nothing."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    target_size: float = 1.0
    """The root mean square of regression targets that are left unscaled, if that is above 1."""


def objective_for(network: Network, problem: Problem, scale_targets: bool) -> Objective:
    if problem.targets.classes:
        return _classification(network, problem.targets)
    return _regression(network, problem, scale_targets)


def error_of_numbers(outputs: Node, targets: Node, problem: Problem) -> Node:
    """The sum over the outputs of the squared errors, or if the metric is MAE of their sizes."""
    if not problem.settings.is_absolute:
        return g.squared_error(outputs, targets)
    return g.reduce_sum(abs(outputs - targets), -1)


def _classification(network: Network, targets: Targets) -> Objective:
    layer, logits, output = network.layers[-1], network.logits, network.output
    truth = g.batch_input(TARGETS, (), "int32")
    single = layer.nodes == 1  # then the node stands for the second of two classes
    wanted = g.reshape(g.cast(truth, "float32"), (BATCH, 1)) if single else g.one_hot(truth, layer.nodes)
    notes: tuple[str, ...] = ()
    if layer.activation == "softmax":
        losses = g.softmax_cross_entropy(logits, wanted)
    elif layer.activation == "sigmoid":
        losses = g.sigmoid_cross_entropy(logits, wanted)
    else:
        losses = g.squared_error(output, wanted)
        notes = (
            f"`{layer.name}` is `{layer.activation}`, so it is trained by squared error and its "
            "probabilities are rough; `softmax` usually does better",
        )
    guessing_loss = math.log(layer.nodes) if layer.activation == "softmax" else layer.nodes
    return Objective(losses, targets.values, class_answers(network), guessing_loss, notes=notes)


def _regression(network: Network, problem: Problem, scale: bool) -> Objective:
    """With `scale`, targets are brought to size 1, as far as that keeps the output function's range."""
    values, training_rows = problem.targets.values, problem.training_rows
    layer, seen = network.layers[-1], values[training_rows]
    low, high = RANGES.get(layer.activation or "linear", RANGES["linear"])
    if seen.min() < low or seen.max() > high:
        raise NetsharpError(
            f"`{layer.name}` is `{layer.activation}`, which gives values from {low:g} to {high:g}, but the "
            f"labels go from {seen.min():g} to {seen.max():g}; make it `linear`"
        )
    losses = error_of_numbers(network.output, g.batch_input(TARGETS, values.shape[1:] or (1,)), problem)
    if scale:
        return standardised_regression(number_answer(network), losses, values, training_rows, (low, high))
    size = max(1.0, math.sqrt(np.square(seen).mean()))
    outputs, guessing_loss = {PREDICTION: number_answer(network)}, size**2 * layer.nodes
    return Objective(losses, scaled_targets(values, {}), outputs, guessing_loss, {}, _notes(seen), size)


def standardised_regression(
    answer: Node,
    row_losses: Node,
    values: Array,
    training_rows: Array,
    answer_range: tuple[float, float] = RANGES["linear"],
) -> Objective:
    """Makes the objective of an `answer` and losses in scaled units. A finite end of the range stays put."""
    arrays = target_scaling(values[training_rows], answer_range)
    return scaled_regression(from_scaled(answer, arrays), row_losses, values, training_rows, arrays)


def scaled_regression(
    answer: Node, row_losses: Node, values: Array, training_rows: Array, arrays: Mapping[str, Array]
) -> Objective:
    """The same for an `answer` in the labels' units, and arrays that include a `target_scaling`."""
    targets, seen = scaled_targets(values, arrays), values[training_rows]
    notes = _notes(seen - seen.mean(0) * (arrays[TARGET_OFFSET] != 0))
    return Objective(row_losses, targets, {PREDICTION: answer}, targets.shape[1], arrays, notes)


def target_scaling(seen: Array, answer_range: tuple[float, float] = RANGES["linear"]) -> dict[str, Array]:
    """The arrays that bring such labels to size 1."""
    shape, (low, high) = seen.shape[1:], answer_range
    middle = seen.mean(0) if low == -math.inf else np.zeros(shape)
    spread = np.sqrt(np.square(seen - middle).mean(0)) if high == math.inf else np.ones(shape)
    arrays = {TARGET_OFFSET: np.array(middle, np.float32), TARGET_SPREAD: np.array(spread, np.float32)}
    if is_blurring(middle, spread):  # then float32's nearest offset may be many spreads away
        rest = (middle - arrays[TARGET_OFFSET]) / np.where(spread == 0, 1, spread)
        arrays[_TARGET_REST] = np.array(rest, np.float32)
    return arrays


def from_scaled(answer: Node, arrays: Mapping[str, Array]) -> Node:
    """Undoes `scaled_targets`."""
    shape = arrays[TARGET_SPREAD].shape
    return in_label_units(answer + g.state(_TARGET_REST, shape) if _TARGET_REST in arrays else answer, shape)


def _notes(labels: Array) -> tuple[str, ...]:
    """Warns if rounding moves a target by more than a hundredth of its range."""
    extent, rounding = np.ptp(labels, axis=0), np.abs(labels - labels.astype(np.float32)).max(0)
    if not ((extent > 0) & (rounding > extent / 100)).any():
        return ()
    return (
        "the labels vary too little for their size to keep their detail in float32; "
        "subtract a round offset first",
    )


def scaled_targets(values: Array, arrays: Mapping[str, Array | float]) -> Array:
    """Returns regression targets as [rows, targets], in the units of the network that has these arrays."""
    offset, spread = arrays.get(TARGET_OFFSET, 0), arrays.get(TARGET_SPREAD, 1)
    with np.errstate(over="ignore"):  # only a validation row can overflow, and it never reaches the loss
        scaled = (values - offset) / np.where(spread == 0, 1, spread) - arrays.get(_TARGET_REST, 0)
        return np.asarray(scaled.reshape(len(values), -1), np.float32)
