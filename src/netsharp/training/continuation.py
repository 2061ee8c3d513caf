"""Further training of a model on rows that arrive piece by piece, for `partial_fit`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.data.dataset import Dataset, is_sparse
from netsharp.data.schema import Ranges
from netsharp.errors import NetsharpError
from netsharp.forking import cached_property
from netsharp.graph import Array, Node
from netsharp.graph.leaves import Input, State, named_leaves
from netsharp.graph.modes import WhenTraining
from netsharp.graph.node import rewrite
from netsharp.graph.random import SEED
from netsharp.model import Model, Schema
from netsharp.model.indices import bad_index_count
from netsharp.model.runners import runner_for
from netsharp.model.scaling import FILLS
from netsharp.options import Settings
from netsharp.training import step
from netsharp.training.driver import DivergenceError, Driver, Pass, mean_loss, require_finite
from netsharp.training.problem.statistics import column_ranges
from netsharp.training.problem.targets import Targets, given_weights, targets_for
from netsharp.training.recipes.design import DesignStep, inputs_for
from netsharp.training.recipes.objectives import scaled_targets

_WARMUP_STEPS = 20
_STEPS_TO_SETTLE = 300
_SHARE_OF_PEAK = {False: 0.5, True: 0.1}
"""The rate is lower if a whole run has trained the model already, since long steps would undo that."""


class Continuation:
    """Trains `model` further, and keeps the optimiser's moments from piece to piece.

    The scaling and the categories stay as they are. The ranges widen, which replaces `model` with another.
    """

    def __init__(
        self,
        model: Model,
        design_step: DesignStep,
        arrays: Mapping[str, Array],
        peak_rate: float | None,
        is_trained: bool,
    ) -> None:
        self.model, self._design_step = model, design_step
        self._state = {**arrays, **model.predictor.arrays}
        # A checkpoint brings its own network, which another release may have designed otherwise.
        self._is_same_network = all(
            name in arrays and arrays[name].shape == array.shape
            for name, array in model.predictor.arrays.items()
        )
        self._usual_rate = peak_rate and peak_rate * _SHARE_OF_PEAK[is_trained]
        self._runner: Runner | None = None
        self._compiled_for: object = None
        self._passes, self._has_gaps = 0, False

    def learn(self, dataset: Dataset, settings: Settings, sample_weight: Any = None) -> float:
        """Makes one pass over rows that have the model's columns, and returns their mean loss."""
        refuse_sequences(self.model.schema)
        if not self._is_same_network:
            raise NetsharpError("this model was resumed from another release's network; fit it afresh first")
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to train on")
        if settings.class_weight == "balanced":
            raise NetsharpError('class_weight="balanced" needs all the rows at once; give a dict of weights')
        schema = self.model.schema
        targets = Targets(targets_for(dataset, schema), schema.classes)
        weights = given_weights(targets, settings, sample_weight)
        values = targets.values if schema.classes else scaled_targets(targets.values, self._state)
        if self._looks_up:
            self.model.predictor.check_indices(dataset, np.arange(dataset.rows))
        runner, inputs = self._ready(dataset, values, weights, settings)

        rows = np.arange(dataset.rows) if weights is None else np.flatnonzero(weights)
        if settings.shuffle:
            seed = int(self._design_step.numbers[SEED])
            rows = np.random.default_rng([seed, self._passes]).permutation(rows)
        rate = settings.learning_rate or self._usual_rate or 1.0
        runner.write({step.PEAK_RATE: rate})
        self._runner = None  # after a failure or Ctrl-C, the next call starts from the last good state
        try:
            loss = mean_loss(Driver().run([Pass(runner, inputs, rows)]))
            state = runner.read(map(g.name_of, self._design_step.program.updates))
            require_finite(state, int(state[step.STEP]))
        except DivergenceError as error:
            raise DivergenceError(
                "training diverged on these rows, so the model is left as it was. Look for values far "
                f"outside the range of the first rows, or lower the learning rate from {rate:g}",
                error.step,
            ) from None
        self._state |= state
        self._runner, self._passes = runner, self._passes + 1
        self.model.predictor.write(state)
        self._widen_ranges(dataset, rows, settings)
        return loss

    @cached_property
    def _looks_up(self) -> bool:
        """Whether an input indexes a table. The step would clamp a bad index, and train the wrong entry."""
        return bad_index_count(self.model.predictor.program.roots) is not None

    def _widen_ranges(self, dataset: Dataset, rows: Array, settings: Settings) -> None:
        """Widens the ranges if prediction would warn of values that the model has now been trained on."""
        schema, features = self.model.schema, dataset.features
        if not (schema.ranges and schema.columns) or (bounds := schema.bounds) is None:
            return
        if not (is_sparse(features) or (features < bounds[0]).any() or (features > bounds[1]).any()):
            return
        old, new = schema.ranges, column_ranges(features, np.sort(rows), settings.threads)
        origins = np.array([column.origin for column in schema.columns])
        has_values = ~(new.gaps & (new.low == 0) & (new.high == 0))
        is_wider = has_values & ((new.low + origins < old.low) | (new.high + origins > old.high))
        if is_wider.any():
            low, high = np.minimum(new.low, old.low - origins), np.maximum(new.high, old.high - origins)
            both = Ranges(low, high, old.gaps).to_keep(schema.columns)
            ranges = Ranges(
                np.where(is_wider, both.low, old.low), np.where(is_wider, both.high, old.high), old.gaps
            )
            self.model = replace(self.model, schema=replace(schema, ranges=ranges))

    def _ready(
        self, dataset: Dataset, targets: Array, weights: Array | None, settings: Settings
    ) -> tuple[Runner, dict[str, Any]]:
        """Returns the runner and its inputs. It compiles again if these rows or settings need other code."""
        features, is_weighted = dataset.features, weights is not None
        self._has_gaps = self._has_gaps or bool(
            np.isnan(features.data if is_sparse(features) else features).any()
        )
        is_steady = settings.learning_rate is not None or self._usual_rate is None
        kind_of_rows = features.dtype, is_sparse(features), self._has_gaps, is_weighted
        needs = kind_of_rows, is_steady, settings.threads, settings.device
        if self._runner is None or needs != self._compiled_for:
            rate = g.state(step.PEAK_RATE) if is_steady else _settling_rate()
            losses = self._design_step.row_losses
            losses = _filling_gaps(losses) if self._has_gaps else losses
            self._design_step = replace(
                self._design_step, row_losses=losses, rate=rate, is_weighted=is_weighted
            )
            self._runner, self._compiled_for = None, needs
        design_step, program = self._design_step, self._design_step.program
        inputs = inputs_for(program, dataset, targets, weights)
        runner = self._runner or runner_for(
            program,
            design_step.state(self._state),
            design_step.batch_size,
            settings.threads,
            inputs,
            settings.device,
        )
        return runner, inputs

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_runner": None}


def refuse_sequences(schema: Schema) -> None:
    if any(x.lengths for x in schema.inputs):
        raise NetsharpError(
            "partial_fit cannot take rows that differ in length; use fit, or give a module one batch at a "
            "time with ns.Trainer's step"
        )


def _filling_gaps(losses: Node) -> Node:
    """If the first rows had no gaps, the graph fills gaps only in prediction. This has training do so too."""

    def filling(node: Node) -> Node:
        is_fill = isinstance(node.op, WhenTraining) and FILLS in named_leaves(node.operands[1:], State)
        return node.operands[1] if is_fill and isinstance(node.operands[0].op, Input) else node

    return rewrite([losses], filling)[0]


def _settling_rate() -> Node:
    """The number of steps is not known, so the rate falls ever more slowly."""
    taken = g.cast(g.state(step.STEP, dtype="int32"), "float32")
    rising = g.minimum(1, (taken + 1) / _WARMUP_STEPS)
    return g.state(step.PEAK_RATE) * rising / g.sqrt(1 + taken / _STEPS_TO_SETTLE)
