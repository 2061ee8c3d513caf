"""A design, which is a network with its loss and the way to train it, and the training step made of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Dataset, Features
from netsharp.forking import cached_property
from netsharp.graph import Array, Node, Program
from netsharp.graph.network import Network
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.model.predictor import Predictor
from netsharp.training import step
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.objectives import TARGETS, Objective
from netsharp.training.recipes.recipe import Recipe
from netsharp.training.recipes.updates import Updates

Facts: TypeAlias = Mapping[str, str | list[str]]


@dataclass(frozen=True, eq=False)
class Design:
    """A network with its loss, its optimiser and its hyperparameters, ready to be trained."""

    network: Network
    """It takes the data set's inputs as they are, so fills, scaling and augmentation are part of it."""
    objective: Objective
    recipe: Recipe
    updates: Updates
    description: str
    """The network, in a few words."""
    optimizer: str
    normalizer: str
    init_diameter: float | None = None
    rate: Node | None = None
    """A learning-rate schedule to replace the usual one, made from the state that `step` names."""
    finish: Callable[[Predictor], None] | None = None
    """This is called with the best weights in place, to calibrate or otherwise change the model's arrays."""
    left_out: Mapping[str, Array] | None = None
    """If the network is solved and needs no epochs: each training row's outputs, had it been left out."""
    facts: Facts = field(default_factory=dict)
    """More to tell the user before training, by heading."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    as_written: Sequence[Any] = ()
    """What a checkpoint knows a user's network by when it has no script, in a form that `digest` takes."""
    network_at: Callable[[int], Network] | None = None
    """If rows differ in length: the network for those padded to so many steps, which masks the padding."""
    for_fold: Callable[[Problem], "Design"] | None = None
    """Makes the same design for other rows, such that it shares this one's compiled code if it can."""

    def at(self, size: int) -> "Design":
        """The design for rows that are padded to so many steps."""
        assert self.network_at
        network, old = self.network_at(size), self.objective
        roots = g.substitute([old.row_losses, *old.outputs.values()], {self.network.logits: network.logits})
        objective = replace(old, row_losses=roots[0], outputs=dict(zip(old.outputs, roots[1:], strict=True)))
        return replace(self, network=network, objective=objective)


_ROW_WEIGHTS = "training/row weights"


@dataclass(frozen=True, eq=False)
class DesignStep:
    """The parts of a design that its training step is made of. Unlike a design, it can be pickled."""

    row_losses: Node
    rate: Node
    updates: Updates
    numbers: Mapping[str, float]
    """The state that holds the seed and the schedule's settings."""
    batch_size: int
    is_weighted: bool

    @staticmethod
    def of(design: Design, is_weighted: bool, seed: int) -> "DesignStep":
        recipe = design.recipe
        usual_rate = g.state(step.PEAK_RATE) if recipe.reduction else step.warmup_then_decay()
        rate = usual_rate if design.rate is None else design.rate
        numbers = {step.WARMUP_STEPS: recipe.warmup_steps, step.TOTAL_STEPS: recipe.steps, SEED: seed % 2**31}
        return DesignStep(
            design.objective.row_losses, rate, design.updates, numbers, recipe.batch_size, is_weighted
        )

    @cached_property
    def program(self) -> Program:
        row_weights = g.batch_input(_ROW_WEIGHTS, ()) if self.is_weighted else None
        return step.training_step(self.row_losses, self.updates, self.rate, row_weights)

    def state(self, arrays: Mapping[str, Array]) -> dict[str, Array | float]:
        return {**self.updates.settings, **self.numbers, **arrays}

    def __reduce__(self) -> tuple[Any, ...]:
        # As a flat list, because pickle would recurse once for each node of a deep graph.
        graph = g.graph_to_json([self.row_losses, self.rate])
        return _unpickle, (graph, self.updates, self.numbers, self.batch_size, self.is_weighted)


def inputs_for(
    program: Program, dataset: Dataset, targets: Array, row_weights: Array | None
) -> dict[str, Features]:
    """Returns the data that a design's step takes, by name."""
    inputs = {**dataset.inputs, TARGETS: targets}
    if _ROW_WEIGHTS in program.inputs:
        inputs[_ROW_WEIGHTS] = np.ones(len(targets), np.float32) if row_weights is None else row_weights
    if ROW_NUMBERS in program.inputs:
        inputs[ROW_NUMBERS] = np.arange(len(targets), dtype=np.int32)
    return inputs


def _unpickle(graph: Any, *others: Any) -> DesignStep:
    row_losses, rate = g.graph_from_json(graph)
    return DesignStep(row_losses, rate, *others)
