"""The design for a network that the user wrote: the scaling of its inputs, and a recipe to suit it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.netsharp import Script
from netsharp.graph import Shape
from netsharp.graph.network import Network
from netsharp.model.predictor import features_input
from netsharp.options import Settings
from netsharp.training.problem.one_hot import Expansion
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.inputs import used_as_indices
from netsharp.training.recipes.objectives import objective_for
from netsharp.training.recipes.recipe import choose_recipe, with_preset
from netsharp.training.recipes.scaling import (
    keeping_constants,
    learn_fills,
    learn_scaling,
    learn_tensor_scaling,
    with_scaled_tensors,
)
from netsharp.training.recipes.updates import choose_updates

_INDICES = "scaling/is index"


@dataclass(frozen=True)
class GivenWeights:
    """Which scaling training must leave out, because the network's weights or code expect raw values."""

    fix_features: bool = False
    """Whether its first layer's weights were made for the features as they are."""
    fix_targets: bool = False
    """Whether it answers in the labels' own units, so that they must not be scaled."""
    meet_raw_values: bool = True
    """False if the network scales the features itself."""


@runtime_checkable
class NetworkMaker(Protocol):
    """A `net` whose sizes wait for the data, as those of CNTK's layers do."""

    @property
    def input_shape(self) -> Shape | None:
        """The shape of one row, if the network fixes it."""

    def make_network(
        self, row_shape: Shape, classes: int, targets: int, seed: int
    ) -> tuple[Network, GivenWeights, Sequence[Any]]:
        """Returns the network, what its given weights settle, and its `Design.as_written`.

        `row_shape` is [features], or [channels, height, width] for photos. One of the two counts is 0.
        """


def design_from_script(script: Script, problem: Problem) -> Design:
    expansion = Expansion(problem.schema.columns, problem.schema.feature_count)
    with explaining_inputs(expansion, problem):
        fitted = script.fit(**{**problem.schema.sizes, "features": expansion.width})
    if not fitted.network.missing_weights and problem.settings.init_diameter:
        raise NetsharpError(Option("init_diameter"), " has no effect, since the script gives all its weights")
    given = GivenWeights(fitted.fixes_features, fix_targets=not fitted.network.missing_weights)
    design = design_on_rows(fitted.network, problem, expansion, fitted.images, given)
    return replace(design, warnings=tuple(map(str, fitted.warnings)))


def design_from_maker(maker: NetworkMaker, problem: Problem) -> Design:
    schema, expansion = problem.schema, Expansion(problem.schema.columns, problem.schema.feature_count)
    if problem.settings.init_diameter:
        raise NetsharpError(
            Option("init_diameter"), " is for Net# scripts; give the layers an `init` instead"
        )
    row_shape = schema.image.shape if schema.image else (expansion.width,)
    targets = 0 if schema.classes else schema.target_count
    seed = int(problem.rng.integers(2**31))
    network, given, as_written = maker.make_network(row_shape, len(schema.classes), targets, seed)
    images = [slice(0, expansion.width)] if len(network.layers[0].shape) > 1 else []
    return replace(design_on_rows(network, problem, expansion, images, given), as_written=as_written)


@contextmanager
def explaining_inputs(expansion: Expansion, problem: Problem) -> Iterator[None]:
    """Adds to an error how the columns become inputs, since categories make unexpectedly many."""
    try:
        yield
    except NetsharpError as error:
        if expansion.has_categories:
            mapping = "; ".join(expansion.mapping(problem.schema))
            error.add_note(f"each category is an input of its own: {mapping}")
        raise


def design_on_rows(
    bare: Network,
    problem: Problem,
    expansion: Expansion,
    images: Sequence[slice],
    given: GivenWeights,
) -> Design:
    """Puts fills, scaling and one-hot categories before a network that takes a flat row of features."""
    settings, rows, ranges = problem.settings, problem.training_rows, problem.ranges
    if given.fix_features:
        settings = replace(settings, normalizer=settings.normalizer or "none")
    settings = with_preset(settings)
    normalizer, features = settings.normalizer or "auto", problem.dataset.features

    images = () if expansion.has_categories else images
    scaling = learn_scaling(features, rows, ranges, problem.rng, normalizer, images)
    scaling = keeping_constants(scaling, ranges) if problem.is_partial else scaling
    fills = None if problem.schema.image else learn_fills(features, rows)
    raw = features_input(problem.schema.feature_count)
    filled = raw if fills is None else fills.apply(raw, in_training=bool(ranges.gaps.any()))
    scaled = scaling.apply(filled)
    arrays = {**scaling.arrays, **(fills.arrays if fills else {}), **expansion.arrays}
    is_index, sources = np.zeros(len(ranges.low), bool), expansion.sources
    is_index[sources[used_as_indices(bare, ranges.low[sources], ranges.high[sources])]] = True
    if is_index.any():
        arrays[_INDICES] = is_index.astype(np.float32)
        scaled = g.select(g.state(_INDICES, is_index.shape) > 0, filled, scaled)
    network = bare.behind([raw], [expansion.apply(raw, scaled)], arrays)

    # Weights that were made for raw values are as small as those are large, and so must their steps be.
    largest = float((np.abs([ranges.low, ranges.high]) * ~is_index).max())
    are_raw = given.fix_features and given.meet_raw_values and normalizer == "none"
    feature_size = max(1.0, largest) if are_raw else 1.0
    design = _design(network, problem, settings, given, feature_size)
    facts = {"Inputs": expansion.mapping(problem.schema)} if expansion.has_categories else {}
    return replace(design, facts=facts)


def design_on_tensors(
    bare: Network, problem: Problem, given: GivenWeights, bare_at: Callable[[int], Network] | None = None
) -> Design:
    """Puts scaling before the real inputs of a network that takes named tensors. See `Design.network_at`."""
    settings = problem.settings
    if given.fix_features:
        settings = replace(settings, normalizer=settings.normalizer or "none")
    settings = with_preset(settings)
    arrays = learn_tensor_scaling(bare, problem, settings.normalizer or "auto")
    design = _design(with_scaled_tensors(bare, arrays), problem, settings, given)
    return replace(design, network_at=bare_at and (lambda size: with_scaled_tensors(bare_at(size), arrays)))


def _design(
    network: Network, problem: Problem, settings: Settings, given: GivenWeights, feature_size: float = 1
) -> Design:
    rows = problem.training_rows
    objective = objective_for(network, problem, not (given.fix_targets or settings.preset))
    recipe = choose_recipe(settings, network, len(rows), feature_size, objective.target_size)
    return Design(
        network,
        objective,
        recipe,
        choose_updates(settings, recipe, network.roles),
        description="-".join(str(layer.nodes) for layer in network.layers),
        optimizer=settings.chosen_optimizer,
        normalizer=settings.normalizer or "auto",
        init_diameter=settings.init_diameter,
    )
