"""The training step of a design, with the state and the inputs that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Dataset, Features
from netsharp.forking import cached_property
from netsharp.graph import Array, Node, Program
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.training import step
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.objectives import TARGETS
from netsharp.training.recipes.updates import Updates

_ROW_WEIGHTS = "training/row weights"


@dataclass(frozen=True, eq=False)
class DesignStep:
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
    inputs = {**dataset.inputs, TARGETS: targets}
    if _ROW_WEIGHTS in program.inputs:
        inputs[_ROW_WEIGHTS] = np.ones(len(targets), np.float32) if row_weights is None else row_weights
    if ROW_NUMBERS in program.inputs:
        inputs[ROW_NUMBERS] = np.arange(len(targets), dtype=np.int32)
    return inputs


def _unpickle(graph: Any, *others: Any) -> DesignStep:
    row_losses, rate = g.graph_from_json(graph)
    return DesignStep(row_losses, rate, *others)
