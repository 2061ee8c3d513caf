"""A design's training step, and what a back end needs to run it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.data.dataset import Features
from netsharp.graph import Array, Program
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.model.predictor import FEATURES
from netsharp.model.running import runner_for
from netsharp.training import step
from netsharp.training.design import Design
from netsharp.training.objectives import TARGETS

_ROW_WEIGHTS = "training/row weights"


@dataclass(frozen=True, eq=False)
class Stepping:
    program: Program
    numbers: Mapping[str, float]
    """The state that holds the settings of the optimiser and the schedule."""
    batch_size: int

    @staticmethod
    def of(design: Design, is_weighted: bool, seed: int) -> "Stepping":
        recipe = design.recipe
        usual_rate = g.state(step.PEAK_RATE) if recipe.reduction else step.warmup_then_decay()
        program = step.training_step(
            design.objective.row_losses,
            design.updates,
            usual_rate if design.rate is None else design.rate,
            g.batch_input(_ROW_WEIGHTS, ()) if is_weighted else None,
        )
        schedule = {step.WARMUP_STEPS: recipe.warmup_steps, step.TOTAL_STEPS: recipe.steps}
        numbers = {**design.updates.settings, **schedule, SEED: seed % 2**31}
        return Stepping(program, numbers, recipe.batch_size)

    def inputs(self, features: Features, targets: Array, row_weights: Array | None) -> dict[str, Features]:
        inputs = {FEATURES: features, TARGETS: targets}
        if _ROW_WEIGHTS in self.program.inputs:
            inputs[_ROW_WEIGHTS] = np.ones(len(targets), np.float32) if row_weights is None else row_weights
        if ROW_NUMBERS in self.program.inputs:
            inputs[ROW_NUMBERS] = np.arange(len(targets), dtype=np.int32)
        return inputs

    def runner(
        self, inputs: Mapping[str, Features], arrays: Mapping[str, Array], threads: int | None
    ) -> Runner:
        return runner_for(self.program, {**self.numbers, **arrays}, self.batch_size, threads, inputs)
