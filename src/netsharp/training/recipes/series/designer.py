"""The design for series. The head is solved outright, and gradient descent goes on only for many rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from netsharp import graph as g
from netsharp.backends.ragged import Ragged
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError, Option
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.network import Layer, Network, ParameterRole
from netsharp.llvm.blas import one_blas_thread
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD
from netsharp.options import OPTIMISER, OPTIONS, Settings
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.objectives import objective_for
from netsharp.training.recipes.recipe import Recipe, with_defaults
from netsharp.training.recipes.series.features import TAPS, Bank
from netsharp.training.recipes.series.head import Head, calibrated, shrunk, softmax, solve_head
from netsharp.training.recipes.tables.objective import best_sharpness
from netsharp.training.recipes.updates import choose_updates

_MOST_SOLVED_ROWS = 2048
"""Solving takes time with the cube of the rows."""
_OF_DESCENT = (
    *("epochs", "batch_size", "early_stopping"),
    *(x.name for x in OPTIONS.values() if x.group == OPTIMISER),
)
_EPOCHS = 4
"""Descent starts from the solved head, and soon overfits."""
_BATCH_SIZE = 64
_RATE, _SGD_RATE = 0.02, 10.0

_SAMPLED_ROWS, _USUAL_VALUES = 64, 128
"""Rows of more values are sampled less, by the square root."""
_VALUES_AT_ONCE = 1 << 22
_LEAST_SPREAD = 0.1
"""This share of its group's usual spread is added to a feature's, so that a rare blip is not blown up."""
_ROUNDING = 1e-5
_FARTHEST = 4
"""A feature counts up to this many spreads from its mean."""

_FEATURES = "features"
_MEANS, _FACTORS, _SCALES = "head.means", "head.factors", "head.scales"
_WEIGHTS, _BIASES = "head.weight", "head.bias"


def is_solved(rows: int, settings: Settings) -> bool:
    """Whether no gradient descent follows. Any of its settings asks for it."""
    return rows <= _MOST_SOLVED_ROWS and all(
        getattr(settings, x) == getattr(Settings, x) for x in _OF_DESCENT
    )


def design_for_series(problem: Problem) -> Design:
    settings, (spec,), rows = problem.settings, problem.schema.inputs, problem.training_rows
    _check_settings(settings)
    # Copies of a row count as one, or they would give each other away when left out.
    originals, of_row = np.unique(problem.copies.originals(rows), return_inverse=True)
    chosen = problem.rng.permutation(len(originals))[:_MOST_SOLVED_ROWS]

    series = problem.dataset.tensors[spec.name]
    longest = int(series.lengths[rows].max()) if spec.lengths else spec.shape[0]
    solutions = []
    for bank in _banks(series, rows):
        network = _network(bank, spec, longest, problem)
        objective = objective_for(network, problem, scale_targets=True)
        wanted, weights = _targets(objective.targets, of_row, chosen, problem)
        head, arrays = _solved(bank, series, originals[chosen], wanted, weights, problem)
        error = weights @ np.square(head.left_out - wanted).sum(1)
        solutions.append((error, bank, network, objective, head, arrays))
    _, bank, network, objective, head, arrays = min(solutions, key=itemgetter(0))
    head = (calibrated if problem.schema.classes else shrunk)(head, wanted, weights)
    solved = {_SCALES: head.scales, _WEIGHTS: head.weights, _BIASES: head.biases}
    arrays |= {name: np.asarray(x, np.float32) for name, x in solved.items()}

    def network_at(size: int) -> Network:
        return replace(network if size == longest else _network(bank, spec, size, problem), starts=arrays)

    recipe, can_calibrate = _recipe(problem), problem.schema.classes and len(problem.validation_rows)
    left_out = None if recipe.epochs else head.left_out[chosen.argsort()[of_row]]
    return Design(
        network_at(longest),
        objective,
        recipe,
        choose_updates(settings, recipe, network.roles),
        description=f"{bank.kernels:,} random convolutions under a linear head",
        optimizer=settings.chosen_optimizer,
        normalizer="auto",
        finish=partial(_calibrate, problem) if can_calibrate else None,
        facts={"Axes": f"[rows, {'channels, steps' if bank.channels_first else 'steps, channels'}]"},
        network_at=network_at if spec.lengths else None,
        left_out=None if left_out is None else _answers(left_out, objective.arrays, problem),
    )


def _banks(series: Array | Ragged, rows: Array) -> list[Bank]:
    """The ways to read a row. With fewer steps than channels it may be [channels, steps], as aeon has it."""
    _, steps, channels = series.shape
    if isinstance(series, Ragged):
        return [Bank(int(np.median(series.lengths[rows])), channels)]
    usual, turned = Bank(steps, channels), Bank(channels, steps, channels_first=True)
    return [usual] if steps >= channels else [turned] if steps == 1 else [usual, turned]


def _solved(
    bank: Bank, series: Array | Ragged, rows: Array, targets: Array, weights: Array, problem: Problem
) -> tuple[Head, dict[str, Array]]:
    """The head for these rows, and the arrays of the layers before it."""
    arrays = bank.drawn(_sample(bank, series, rows), problem.rng)
    features = _features(bank, arrays, series, rows, problem.settings)
    arrays |= _standardise(features, bank.groups)
    with one_blas_thread(features.size):
        return solve_head(features, bank.groups, targets, weights), arrays


def _check_settings(settings: Settings) -> None:
    for name in ("normalizer", "init_diameter", "max_norm"):
        if getattr(settings, name) not in (None, "auto"):
            raise NetsharpError(
                Option(name),
                " cannot be set for the network that is chosen for series; leave it out, or choose a ",
                Option("net"),
            )


def _padded(series: Array | Ragged, rows: Array, size: int) -> Array:
    """Some rows with gaps after their ends, which the features take as no steps at all."""
    if not isinstance(series, Ragged):
        return series[rows]
    is_real = np.arange(size) < series.lengths[rows, None]
    return np.where(is_real[..., None], series.padded(size, rows), np.float32("nan"))


def _sample(bank: Bank, series: Array | Ragged, rows: Array) -> Array:
    """The rows that set the thresholds. NumPy works on these, so large ones must be few."""
    count = max(2, round(_SAMPLED_ROWS * min(1, _USUAL_VALUES / (bank.steps * bank.channels)) ** 0.5))
    return _padded(series, rows[:count], 2 * bank.steps)


def _features(
    bank: Bank, arrays: Mapping[str, Array], series: Array | Ragged, rows: Array, settings: Settings
) -> Array:
    """Rows of different lengths are padded to a few sizes, each a quarter of the one before."""
    sizes = np.full(len(rows), series.shape[1])
    if isinstance(series, Ragged):
        lengths = series.lengths[rows]
        sizes = -(-lengths.max() // 4 ** np.floor(np.emath.logn(4, lengths.max() / lengths)).astype(int))
    features = np.empty((len(rows), len(bank.groups)), np.float32)
    for size in np.unique(sizes).tolist():
        x, places = g.batch_input("series", (size, series.shape[2])), np.flatnonzero(sizes == size)
        predictor = Predictor({_FEATURES: bank.features(x, None)}, arrays, settings.threads, settings.device)
        for some in np.array_split(places, min(len(places), 1 + len(places) * size // _VALUES_AT_ONCE)):
            features[some] = predictor.run({"series": _padded(series, rows[some], size)})[_FEATURES]
    return features


def _standardise(features: Array, groups: Array) -> dict[str, Array]:
    """Changes the features in place, as the network will with the arrays that this returns."""
    features -= (means := features.mean(0, np.float64).astype(np.float32))
    spreads = np.sqrt(np.einsum("ij,ij->j", features, features) / len(features))
    usual = (np.bincount(groups, spreads) / np.bincount(groups))[groups]
    varies = spreads > _ROUNDING * np.abs(means)
    factors = (varies / (spreads + _LEAST_SPREAD * usual + _ROUNDING)).astype(np.float32)
    features *= factors
    features.clip(-_FARTHEST, _FARTHEST, features)
    return {_MEANS: means, _FACTORS: factors}


def _targets(targets: Array, of_row: Array, chosen: Array, problem: Problem) -> tuple[Array, Array]:
    """The mean target of each chosen row and its copies, with classes as one-hot rows, and their weight.

    `of_row` numbers the training rows, with one number for all copies, and `chosen` lists some numbers.
    """
    rows, classes = problem.training_rows, len(problem.schema.classes)
    weights = problem.weights_of(rows)
    places = np.full(of_row.max() + 1, len(chosen))
    places[chosen] = np.arange(len(chosen))
    sums = np.zeros((len(chosen) + 1, classes or targets.shape[1]))
    if classes:
        np.add.at(sums, (places[of_row], targets[rows]), weights)
    else:
        np.add.at(sums, places[of_row], weights[:, None] * targets[rows])
    totals = np.bincount(of_row, weights)[chosen]
    return sums[:-1] / totals[:, None], totals


def _calibrate(problem: Problem, predictor: Predictor) -> None:
    """Gradient descent leaves the head too sure of itself."""
    sharpness = best_sharpness(problem, predictor)
    predictor.write({name: predictor.arrays[name] * sharpness for name in (_WEIGHTS, _BIASES)})


def _answers(left_out: Array, arrays: Mapping[str, Array], problem: Problem) -> dict[str, Array]:
    if problem.schema.classes:
        return {PREDICTION: left_out.argmax(1), PROBABILITIES: softmax(left_out)}
    numbers = left_out.reshape(-1, *problem.targets.values.shape[1:])
    return {PREDICTION: numbers * arrays[TARGET_SPREAD] + arrays[TARGET_OFFSET]}


def _network(bank: Bank, spec: TensorSpec, size: int, problem: Problem) -> Network:
    inputs = {spec.name: spec.sized(size).node()}
    if spec.lengths:
        inputs[spec.lengths] = g.batch_input(spec.lengths, (), "int32")
    features = bank.features(inputs[spec.name], inputs.get(spec.lengths or ""))
    classes, count = len(problem.schema.classes), features.shape[1]
    outputs = classes or problem.schema.target_count

    means, factors, scales = (g.state(name, (count,)) for name in (_MEANS, _FACTORS, _SCALES))
    scaled = g.minimum(g.maximum((features - means) * factors, -_FARTHEST), _FARTHEST) * scales
    logits: Node = scaled @ g.parameter(_WEIGHTS, (count, outputs)) + g.parameter(_BIASES, (outputs,))
    assert logits.shape == (BATCH, outputs)
    activation, maps = "softmax" if classes else "linear", (bank.steps, bank.kernels)
    layers = (
        Layer(spec.name, (bank.steps, bank.channels), 0),
        Layer("convolutions", maps, bank.kernels * TAPS, "linear", (spec.name,), math.prod(maps) * TAPS),
        Layer("pooling", (count,), 0, "linear", ("convolutions",)),
        Layer("head", (outputs,), (count + 1) * outputs, activation, ("pooling",), count * outputs),
    )
    roles = {_WEIGHTS: ParameterRole((0,), False, False), _BIASES: ParameterRole((), True, False)}
    return Network(inputs, g.softmax(logits) if classes else logits, logits, layers, {}, roles=roles)


def _recipe(problem: Problem) -> Recipe:
    settings, rows = problem.settings, len(problem.training_rows)
    rate = _RATE if settings.chosen_optimizer == "adamw" else _SGD_RATE * (1 - settings.momentum)
    recipe = with_defaults(settings, rows, _EPOCHS, _BATCH_SIZE, rate, weight_decay=0)
    return replace(recipe, epochs=0, steps=0) if is_solved(rows, settings) else recipe
