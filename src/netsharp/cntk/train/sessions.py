"""`Function.train` and `Function.test`: whole passes over a source, or over arrays in their order."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from netsharp.cntk.arguments import checked_list
from netsharp.cntk.core.functions import Function
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.eval import Evaluator
from netsharp.cntk.io import MinibatchSource, Record
from netsharp.cntk.logging.progress_print import ProgressWriter, Span, mean_over
from netsharp.cntk.train.trainer import Trainer
from netsharp.cntk.variables import Variable


class _Collector(ProgressWriter):
    """Gathers the figures that `train` and `test` return."""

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
        if not samples:
            raise call_error("the source has no samples left; make a new one for each test")
        self.record = Record(metric=metric / samples, samples=samples)


def _minibatches(
    criterion: Function, source: Any, size: int, streams: Any, input_map: Any, samples: int | None = None
) -> Iterator[tuple[dict[Variable, Any], bool]]:
    """Yield the minibatches of one epoch, each with whether it ends a sweep."""
    if isinstance(source, MinibatchSource):
        if (streams is None) == (input_map is None):
            raise call_error("a source needs one of streams and model_inputs_to_streams")
        input_map = input_map or criterion.argument_map(*streams)
        end = source.position + (samples or source.samples_per_sweep)
        while source.position < end and (
            data := source.next_minibatch(min(size, end - source.position), input_map)
        ):
            yield data, next(iter(data.values())).end_of_sweep
        return
    if samples:
        refuse("epoch_size with arrays", "pass a MinibatchSourceFromData")
    arrays = criterion.argument_map(*(source if isinstance(source, tuple) else [source]))
    counts = {array.shape[0] if hasattr(array, "shape") else len(array) for array in arrays.values()}
    if len(counts) != 1 or min(*counts, size) < 1:
        raise call_error("the arrays need one number of samples, and a minibatch at least 1")
    (total,) = counts
    for start in range(0, total, size):
        yield {x: array[start : start + size] for x, array in arrays.items()}, start + size >= total


def train(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: int = 32,
    streams: Any = None,
    model_inputs_to_streams: Any = None,
    parameter_learners: Any = (),
    callbacks: Any = (),
    *,
    max_epochs: int | None = None,
    epoch_size: int | None = None,
) -> Record:
    """Train on a source, or on a tuple with an array for each argument.

    The result has the lists `updates` and `epoch_summaries`.
    """
    writers = checked_list(callbacks, ProgressWriter, "progress writers")
    collector = _Collector(writers)
    trainer = Trainer(None, criterion, parameter_learners, [*writers, collector])
    has_end = isinstance(minibatch_source, MinibatchSource) and not minibatch_source.is_infinite()
    for _ in count() if max_epochs is None and has_end else range(1 if max_epochs is None else max_epochs):
        seen = trainer.total_number_of_samples_seen
        for minibatch, is_last in _minibatches(
            criterion, minibatch_source, minibatch_size, streams, model_inputs_to_streams, epoch_size
        ):
            trainer.train_minibatch(minibatch, is_sweep_end=is_last)
        if trainer.total_number_of_samples_seen == seen:
            break
        trainer.summarize_training_progress()
    return collector.record


def test(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: int = 32,
    streams: Any = None,
    model_inputs_to_streams: Any = None,
    callbacks: Any = (),
) -> Record:
    """Give the mean of the criterion's last output as `metric`, and the number of `samples`."""
    collector = _Collector([])
    evaluator = Evaluator(
        criterion.outputs[-1], [*checked_list(callbacks, ProgressWriter, "progress writers"), collector]
    )
    for minibatch, _ in _minibatches(
        criterion, minibatch_source, minibatch_size, streams, model_inputs_to_streams
    ):
        evaluator.test_minibatch(minibatch)
    evaluator.summarize_test_progress()
    return collector.record
