"""A whole training run over a source, with its checkpoints, cross-validation and final test."""

import glob
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from netsharp.cntk.core.functions import Function
from netsharp.cntk.errors import call_error
from netsharp.cntk.eval import Evaluator
from netsharp.cntk.files import Filename
from netsharp.cntk.io import INFINITELY_REPEAT, MinibatchSource, MinibatchSourceFromData
from netsharp.cntk.learners.schedules import Schedule, learning_parameter_schedule
from netsharp.cntk.logging import ProgressWriter
from netsharp.cntk.train.trainer import Trainer
from netsharp.errors import NetsharpError

__all__ = [
    "CheckpointConfig",
    "CrossValidationConfig",
    "DataUnit",
    "TestConfig",
    "TrainingSession",
    "minibatch_size_schedule",
    "training_session",
]


class DataUnit(IntEnum):
    sweep = 0
    minibatch = 1
    sample = 2


Frequency = int | tuple[int, DataUnit] | None
"""A number of samples, or a number with its unit. None means only at the end, and 0 never."""


def minibatch_size_schedule(schedule: Any, epoch_size: int = 1) -> Schedule:
    """Take a size, or a list of sizes or of `(epochs, size)`, for epochs of `epoch_size` samples."""
    sizes = learning_parameter_schedule(schedule, None, max(1, epoch_size))
    if not all(size >= 1 and size == int(size) for size in sizes.values):
        raise call_error(f"a minibatch's size is a whole number from 1, not {schedule!r:.80}")
    return Schedule(tuple(map(int, sizes.values)), sizes.ends, False, None)


class Minibatches:
    """A source with its sizes and its map of inputs. Arrays may take its place, in the criterion's order."""

    def __init__(self, source: Any, sizes: Any, input_map: Any, criterion: Function | None) -> None:
        if not isinstance(source, MinibatchSource):
            if criterion is None or input_map:
                raise call_error("arrays in the place of a source need a criterion, and no map of streams")
            arrays = criterion.argument_map(*(source if isinstance(source, tuple) else [source]))
            source = MinibatchSourceFromData({x.name + x.uid: (data, x) for x, data in arrays.items()})
            input_map = {x: source[x.name + x.uid] for x in arrays}
        self.source: MinibatchSource = source
        self.sizes, self.input_map = minibatch_size_schedule(sizes), input_map

    def next(self, seen: int, limit: int, part: int = 0, parts: int = 1) -> dict[Any, Any]:
        """The minibatch after `seen` samples, or one rank's part of it. It is empty at the `limit`."""
        if not self.input_map:
            raise call_error("a source needs model_inputs_to_streams, the stream for each input")
        size = min(int(self.sizes[seen]), limit - seen)
        return self.source.next_minibatch(size, self.input_map, None, parts, part) if size > 0 else {}


class _Totals(ProgressWriter):
    def __init__(self) -> None:
        super().__init__()
        self.samples, self.minibatches, self.metric = 0, 0, 0.0

    def update_test(self, samples: int, metric: float) -> None:
        self.samples, self.minibatches = self.samples + samples, self.minibatches + 1
        self.metric += metric


class TestConfig:
    """The data to test on after the training. Without its own map, it uses the training's."""

    __test__ = False  # pytest would collect it from any module that imports it

    def __init__(
        self,
        minibatch_source: Any = None,
        minibatch_size: Any = 32,
        model_inputs_to_streams: Any = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: Any = None,
    ) -> None:
        given, size = minibatch_source if source is None else source, mb_size or minibatch_size or 1
        self.data = None if given is None else Minibatches(given, size, model_inputs_to_streams, criterion)
        self.max_samples: int | None = None

    def measure(self, metric: Function, writers: list[ProgressWriter]) -> tuple[float, int, int]:
        """The metric's mean, and the numbers of samples and minibatches. An endless source gives a sweep."""
        assert self.data is not None
        source, totals = self.data.source, _Totals()
        evaluator, start = Evaluator(metric, [*writers, totals]), source.position
        limit = self.max_samples or (source.samples_per_sweep if source.is_infinite() else INFINITELY_REPEAT)
        while minibatch := self.data.next(source.position - start, limit):
            evaluator.test_minibatch(minibatch)
        if not totals.samples:
            raise call_error("the source has no samples left; make a new one for each test")
        evaluator.summarize_test_progress()
        return totals.metric / totals.samples, totals.samples, totals.minibatches


class CrossValidationConfig(TestConfig):
    """A test during the training. `callback(index, error, samples, minibatches)` says whether to go on."""

    def __init__(
        self,
        minibatch_source: Any = None,
        frequency: Frequency = None,
        minibatch_size: Any = 32,
        callback: Callable[[int, float, int, int], bool] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: Any = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: Any = None,
    ) -> None:
        super().__init__(
            minibatch_source, minibatch_size, model_inputs_to_streams, criterion, source, mb_size
        )
        self.frequency, self.callback, self.max_samples = frequency, callback, max_samples

    def measure(self, metric: Function, writers: list[ProgressWriter]) -> tuple[float, int, int]:
        assert self.data is not None
        start = self.data.source.position
        result = super().measure(metric, writers)
        self.data.source.position = start
        return result


@dataclass(frozen=True)
class CheckpointConfig:
    """With `preserve_all`, each checkpoint has its number after the name, and the last also has none."""

    filename: Filename | None
    frequency: Frequency = None
    restore: bool = True
    preserve_all: bool = False

    def newest(self) -> Path | None:
        path = Path(self.filename or "")
        if path.is_file():
            return path
        ends = {x: x.name[len(path.name) :] for x in path.parent.glob(f"{glob.escape(path.name)}[0-9]*")}
        return max((x for x in ends if ends[x].isdecimal()), key=lambda x: int(ends[x]), default=None)


class _Periodic:
    """An action that is due whenever a count passes a multiple of its period. It gets the period's index."""

    def __init__(self, frequency: Frequency, action: Callable[[int], object]) -> None:
        given = frequency if isinstance(frequency, tuple) else (frequency, DataUnit.sample)
        if len(given) != 2 or not isinstance(given[1], DataUnit) or (given[0] or 0) < 0:
            raise call_error(f"a frequency is a number of samples or (number, DataUnit), not {frequency!r}")
        self._period, self._unit, self._action = int(given[0] or sys.maxsize), given[1], action
        self._last = 0

    def start_at(self, counts: Mapping[DataUnit, int]) -> None:
        self._last = counts[self._unit]

    def run_if_due(self, counts: Mapping[DataUnit, int], is_end: bool = False) -> None:
        count, index = counts[self._unit], self._last // self._period
        if count // self._period > index or (is_end and count > self._last):
            self._last = count
            self._action(index)


class TrainingSession:
    def __init__(
        self,
        trainer: Trainer,
        mb_source: Any,
        mb_size: Any,
        model_inputs_to_streams: Any,
        max_samples: int | None = None,
        progress_frequency: Frequency = None,
        checkpoint_config: CheckpointConfig | None = None,
        cv_config: CrossValidationConfig | None = None,
        test_config: TestConfig | None = None,
    ) -> None:
        self._trainer, self._limit = trainer, INFINITELY_REPEAT if max_samples is None else int(max_samples)
        self._data = Minibatches(mb_source, mb_size, model_inputs_to_streams, trainer.loss_function)
        self._checkpoints = checkpoint_config or CheckpointConfig(None)
        self._validation, self._test = cv_config or CrossValidationConfig(), test_config or TestConfig()
        if max_samples is None and self._data.source.is_infinite():
            raise call_error("the training would never end; give max_samples to it or to its source")
        for config in self._validation, self._test:
            if config.data:
                config.data.input_map = config.data.input_map or self._data.input_map
        actions = [
            (self._checkpoints.frequency if self._checkpoints.filename else 0, self._save),
            (progress_frequency, lambda _: trainer.summarize_training_progress()),
            (self._validation.frequency, self._validate),
        ]
        self._actions = [_Periodic(frequency, action) for frequency, action in actions if frequency != 0]
        self._minibatches, self._goes_on = 0, True

    def train(self, device: Any = None) -> None:
        """Train until the samples run out, the callback says stop, or every learner's rate is 0."""
        trainer, checkpoints, ranks = self._trainer, self._checkpoints, self._trainer.ranks
        if checkpoints.filename and checkpoints.restore and (newest := checkpoints.newest()):
            self.restore_from_checkpoint(newest)
        for action in self._actions:
            action.start_at(self._counts())
        while self._goes_on and any(learner.learning_rate() for learner in trainer.parameter_learners):
            seen = trainer.total_number_of_samples_seen
            if not trainer.train_minibatch(self._data.next(seen, self._limit, ranks.rank, ranks.count)):
                break
            self._minibatches += 1
            self._run_actions()
        self._run_actions(is_end=True)
        if checkpoints.filename and checkpoints.preserve_all:
            self._save(None)
        self._measure(self._test)

    def restore_from_checkpoint(self, filename: Filename) -> None:
        state = self._trainer.restore_from_checkpoint(filename)
        if "source" not in state or not isinstance(state.get("minibatches"), int):
            raise NetsharpError(f"{filename} is not from a training session; move it, or pass restore=False")
        self._data.source.restore_from_checkpoint(state["source"])
        self._minibatches = state["minibatches"]
        print(f"Restored the training session from {filename}", file=sys.stderr)

    def on_cross_validation_end(
        self, index: int, average_error: float, num_samples: int, num_minibatches: int
    ) -> bool:
        callback = self._validation.callback
        return callback is None or bool(callback(index, average_error, num_samples, num_minibatches))

    def _counts(self) -> dict[DataUnit, int]:
        return {
            DataUnit.sample: self._trainer.total_number_of_samples_seen,
            DataUnit.minibatch: self._minibatches,
            DataUnit.sweep: self._trainer.parameter_learners[0].sweeps,
        }

    def _run_actions(self, is_end: bool = False) -> None:
        counts = self._counts()
        for action in self._actions:
            action.run_if_due(counts, is_end)

    def _save(self, index: int | None) -> None:
        number = index if self._checkpoints.preserve_all and index is not None else ""
        state = {"source": self._data.source.get_checkpoint_state(), "minibatches": self._minibatches}
        self._trainer.save_checkpoint(f"{self._checkpoints.filename}{number}", state)

    def _validate(self, index: int) -> None:
        self._goes_on &= self.on_cross_validation_end(index, *self._measure(self._validation))

    def _measure(self, config: TestConfig) -> tuple[float, int, int]:
        """Every rank tests on all the data, so all come to the same decisions."""
        return config.measure(self._trainer._metric(), self._trainer._writers) if config.data else (0.0, 0, 0)


def training_session(
    trainer: Trainer,
    mb_source: Any,
    mb_size: Any,
    model_inputs_to_streams: Any,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    configs = checkpoint_config, cv_config, test_config
    return TrainingSession(
        trainer, mb_source, mb_size, model_inputs_to_streams, max_samples, progress_frequency, *configs
    )
