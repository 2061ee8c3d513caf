"""Training, one minibatch for each call."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from netsharp.cntk import files
from netsharp.cntk.arguments import checked_list
from netsharp.cntk.cntk_py import next_seed
from netsharp.cntk.core.functions import Function, as_variables, combine
from netsharp.cntk.core.lowering import read_results
from netsharp.cntk.errors import call_error
from netsharp.cntk.eval import Evaluator, as_function
from netsharp.cntk.learners import Learner
from netsharp.cntk.learners.learner import moments_of
from netsharp.cntk.learners.schedules import Schedule
from netsharp.cntk.train.distributed import wait_for_all
from netsharp.cntk.train.step import TOTALS, Step
from netsharp.cntk.variables import Variable
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.graph.random import SEED
from netsharp.model.graph_file import checking

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _LearnerState(msgspec.Struct):
    samples: Count
    sweeps: Count
    rate_start: Count
    rate: Schedule

    def __post_init__(self) -> None:
        is_sound = len(self.rate.values) == len(self.rate.ends) + 1
        require(is_sound and 0 <= (self.rate.minibatch_size or 0) < 2**62, "a rate's schedule is malformed")


class _TrainerState(msgspec.Struct):
    """What a checkpoint holds beside the network and the learners' moments."""

    samples: Count
    seed: Count
    learners: list[_LearnerState]
    external: dict[str, Any]


class Trainer(Evaluator):
    """Trains a model one minibatch at a time. Parameters that no learner has stay as they are.

    `criterion` is a loss, a pair of loss and metric, or a function with those two outputs.
    """

    def __init__(
        self, model: Function | None, criterion: Any, parameter_learners: Any, progress_writers: Any = None
    ) -> None:
        loss, metric = self._get_loss_metric(criterion)
        super().__init__(metric, progress_writers)
        self.model, self.loss_function = model, loss
        self.parameter_learners: tuple[Learner, ...] = tuple(
            checked_list(parameter_learners, Learner, "learners")
        )
        self._criteria = loss.output, None if metric is None else metric.output
        self._whole = combine([x for x in (model, loss, metric) if x is not None])
        self._check_learners()
        self.ranks = self.parameter_learners[0].ranks
        self.total_number_of_samples_seen = self.previous_minibatch_sample_count = 0
        self._totals: Array | tuple[float, float] = (0.0, 0.0)
        self._seed = next_seed()
        self._announced: dict[tuple[int, str], float] = {}
        self._steps: dict[tuple[Variable, ...], Step] = {}
        self._plain_step = self._step_for(())

    @staticmethod
    def _get_loss_metric(criterion: Any) -> tuple[Function, Function | None]:
        """Split a criterion. It keeps CNTK's name, because programs call it."""
        parts = [x for x in criterion if x is not None] if isinstance(criterion, list | tuple) else criterion
        loss, *metrics = map(as_function, combine(parts).outputs)
        if len(metrics) > 1:
            raise call_error("the criterion must be a loss, or a loss and one metric")
        return loss, metrics[0] if metrics else None

    def _check_learners(self) -> None:
        trained = [x for learner in self.parameter_learners for x in learner.parameters]
        known = set(self._whole.parameters)
        if not trained:
            raise call_error("a trainer needs a learner")
        if len(set(trained)) < len(trained):
            raise call_error("two learners have the same parameter")
        if len({learner.ranks for learner in self.parameter_learners}) > 1:
            raise call_error("either all learners are distributed, or none")
        if unknown := next((x for x in trained if x not in known), None):
            raise call_error(f"a learner has {unknown}, which is not part of this network")

    def _step_for(self, outputs: tuple[Variable, ...]) -> Step:
        if outputs not in self._steps:
            self._steps[outputs] = Step(*self._criteria, outputs, self.parameter_learners)
            self._steps[outputs].executable.write({SEED: self._seed})
        return self._steps[outputs]

    def train_minibatch(
        self, arguments: Any, outputs: Any = None, device: Any = None, is_sweep_end: bool | None = None
    ) -> Any:
        """Take one step. Gives True, or with `outputs` also their values from before the step.

        The empty minibatch that a source gives after its end takes no step, and gives False.
        """
        step = self._plain_step if outputs is None else self._step_for(as_variables(outputs))
        is_over = type(arguments) is dict and not arguments and self.ranks.count == 1
        arrays, rows = ({}, 0) if is_over and self._whole.arguments else step.executable.feed(arguments)
        if not rows:
            return False if outputs is None else (False, {})
        samples = step.samples(arguments, arrays, rows)
        for index, learner in enumerate(self.parameter_learners):
            if (settings := learner.settings(samples)) is not step.settings[index]:
                step.write_settings(index, settings)
                self._announce(index, learner)
        results = step.executable.run(arrays, rows, self.total_number_of_samples_seen)
        self._totals, self.previous_minibatch_sample_count = results[TOTALS], samples
        self.total_number_of_samples_seen += samples
        if is_sweep_end is None and type(arguments) is dict:
            is_sweep_end = getattr(next(iter(arguments.values()), None), "end_of_sweep", None)
        if self.ranks.count > 1:  # a rank whose part is empty cannot tell
            is_sweep_end = bool(self.ranks.added_up(np.array([int(bool(is_sweep_end))])))
        for learner in self.parameter_learners:
            learner.advance(samples, is_sweep_end)
        for writer in self._writers:
            writer.update_training(samples, *results[TOTALS].tolist())
        if outputs is None:
            return True
        return True, read_results(results, as_variables(outputs))

    def _announce(self, index: int, learner: Learner) -> None:
        """Tell the progress writers of a learning rate or a momentum that has changed."""
        if not self._writers:
            return
        changing = [("Learning rate", learner.rate, learner.learning_rate())]
        if list(learner.momenta) == ["momentum"]:
            changing.append(("Momentum", learner.momenta["momentum"], learner.momentum()))
        for title, schedule, value in changing:
            if self._announced.get((index, title)) != value:
                self._announced[index, title] = value
                unit = f"{schedule.minibatch_size} samples" if schedule.minibatch_size else "minibatch"
                for writer in self._writers:
                    writer.write(f"{title} per {unit}", value)

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The mean loss of the last minibatch, from before its step."""
        return float(self._totals[0]) / max(1, self.previous_minibatch_sample_count)

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        self._metric()
        return float(self._totals[1]) / max(1, self.previous_minibatch_sample_count)

    def summarize_training_progress(self) -> None:
        for writer in self._writers:
            writer.write_training_summary()

    def print_node_timing(self) -> None:
        """Do nothing, since the whole step is one piece of machine code."""

    def save_checkpoint(
        self, filename: files.Filename, external_state: Mapping[str, Any] | None = None
    ) -> None:
        """Write the model, the criteria and the learners' state to one file. `load_model` reads it too."""
        try:
            external = json.loads(
                json.dumps(dict(external_state or {}), default=lambda value: value.tolist())
            )
        except (AttributeError, TypeError, ValueError):
            raise call_error("external_state can hold numbers, text, lists and dictionaries") from None
        learners = [_LearnerState(x.samples, x.sweeps, x.rate_start, x.rate) for x in self.parameter_learners]
        state = _TrainerState(self.total_number_of_samples_seen, self._seed, learners, external)
        if self.ranks.is_first:
            files.save(self._whole, filename, moments_of(self.parameter_learners), state)
        wait_for_all(self.ranks)

    def restore_from_checkpoint(self, filename: files.Filename) -> dict[str, Any]:
        """Restore the training, learning rates included, and give its `external_state`."""
        function, moments, facts = files.read(filename)
        if facts is None:
            raise NetsharpError(f"{filename} is a model and not a checkpoint; use the model's restore")
        with checking(Path(filename)):
            state = msgspec.convert(facts, _TrainerState)
        if len(state.learners) != len(self.parameter_learners):
            raise NetsharpError(f"{filename} is from a trainer with {len(state.learners)} learners")
        own = [*files.stored_in([self._whole]), *moments_of(self.parameter_learners)]
        files.copy_values([*files.stored_in([function]), *files.stored_in(moments)], own, filename)
        for learner, saved in zip(self.parameter_learners, state.learners, strict=True):
            learner.rate = saved.rate
            learner.move_to(saved.samples, saved.sweeps, saved.rate_start)
        self.total_number_of_samples_seen, self._seed = state.samples, state.seed % 2**31
        for step in self._steps.values():
            step.executable.write({SEED: self._seed})
        return state.external
