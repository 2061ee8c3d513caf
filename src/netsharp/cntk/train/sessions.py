"""`Function.train` and `Function.test`: a training session or a test, from a criterion."""

from typing import Any, TypeVar

from netsharp.cntk.arguments import as_list, checked_list
from netsharp.cntk.core.functions import Function
from netsharp.cntk.errors import call_error
from netsharp.cntk.eval import as_function
from netsharp.cntk.io import MinibatchSource, Record
from netsharp.cntk.logging.progress_print import ProgressWriter, Span, mean_over
from netsharp.cntk.train.trainer import Trainer
from netsharp.cntk.train.training_session import (
    CheckpointConfig,
    CrossValidationConfig,
    Frequency,
    Minibatches,
    TestConfig,
    training_session,
)

Config = TypeVar("Config")


class _Collector(ProgressWriter):
    """Gathers the figures that `train` returns."""

    def __init__(self, like: list[ProgressWriter]) -> None:
        super().__init__(*((like[0]._training.frequency, like[0]._training.first) if like else ()))
        self.record = Record(updates=[], epoch_summaries=[])

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span) -> None:
        means = {"loss": mean_over(loss, samples), "metric": mean_over(metric, samples)}
        self.record.updates.append(Record(means, samples=samples[1] - samples[0]))

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float
    ) -> None:
        self.record.epoch_summaries.append(
            Record(loss=loss / samples, metric=metric / samples, samples=samples)
        )

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float
    ) -> None:
        self.record["test_summary"] = Record(metric=metric / samples, samples=samples)


def _input_map(criterion: Function, streams: Any, input_map: Any) -> Any:
    if streams and input_map:
        raise call_error("give one of streams and model_inputs_to_streams")
    return criterion.argument_map(*streams) if streams else input_map


def _only(kind: type[Config], callbacks: list[Any]) -> Config | None:
    found = [x for x in callbacks if type(x) is kind]
    if len(found) > 1:
        raise call_error(f"the callbacks can have only one {kind.__name__}")
    return found[0] if found else None


def train(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: Any = 32,
    streams: Any = None,
    model_inputs_to_streams: Any = None,
    parameter_learners: Any = (),
    callbacks: Any = (),
    progress_frequency: Frequency = None,
    max_epochs: int | None = None,
    epoch_size: int | None = None,
    max_samples: int | None = None,
) -> Record:
    """Train on a source, or on a tuple with an array for each argument.

    The result has the lists `updates` and `epoch_summaries`, and after a test its `test_summary`.
    """
    if max_epochs is not None and max_samples is not None:
        raise call_error("give one of max_epochs and max_samples")
    input_map = _input_map(criterion, streams, model_inputs_to_streams)
    data = Minibatches(minibatch_source, minibatch_size, input_map, criterion)
    if max_samples is None:
        epoch_size = epoch_size or _sweep_size(minibatch_source)
        if max_epochs is not None or data.source.is_infinite():
            max_samples = int(epoch_size * (1 if max_epochs is None else max_epochs))
    given = as_list(callbacks or ())
    configs: list[Any] = [
        _only(kind, given) for kind in (CheckpointConfig, CrossValidationConfig, TestConfig)
    ]
    writers = checked_list(
        [x for x in given if x not in configs], ProgressWriter, "progress writers or configs"
    )
    collector = _Collector(writers)
    trainer = Trainer(None, criterion, parameter_learners, [*writers, collector])
    frequency = epoch_size if progress_frequency is None else progress_frequency
    training_session(
        trainer, data.source, data.sizes, data.input_map, frequency, max_samples, *configs
    ).train()
    if not collector.record.epoch_summaries:  # as when a checkpoint had reached the end
        collector.record.epoch_summaries.append(Record(loss=0, metric=0, samples=0))
    return collector.record


def _sweep_size(source: Any) -> int:
    if isinstance(source, MinibatchSource):
        return source.samples_per_sweep
    first = source[0] if isinstance(source, tuple) else source
    return int(first.shape[0]) if hasattr(first, "shape") else len(first)


def test(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: Any = 32,
    streams: Any = None,
    model_inputs_to_streams: Any = None,
    callbacks: Any = (),
) -> Record:
    """Give the mean of the criterion's last output as `metric`, and the number of `samples`."""
    input_map = _input_map(criterion, streams, model_inputs_to_streams)
    config = TestConfig(minibatch_source, minibatch_size, input_map, criterion)
    writers = checked_list(callbacks, ProgressWriter, "progress writers")
    metric, samples, _ = config.measure(as_function(criterion.outputs[-1]), writers)
    return Record(metric=metric, samples=samples)
