"""`Function.train` and `Function.test`: whole passes over arrays, in their order."""

from collections.abc import Iterator
from typing import Any

from netsharp.cntk.eval import Evaluator, listed
from netsharp.cntk.function import Function
from netsharp.cntk.logging.progress_print import ProgressWriter, Span, mean_over
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.train.trainer import Trainer
from netsharp.cntk.variables import Variable
from netsharp.errors import NetsharpError


class Record(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class _Collector(ProgressWriter):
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
        self.record = Record(metric=metric / samples, samples=samples)


def _minibatches(criterion: Function, source: Any, size: int) -> Iterator[tuple[dict[Variable, Any], bool]]:
    """Each with whether it is the last."""
    data = criterion.argument_map(*(source if isinstance(source, tuple) else [source]))
    counts = {array.shape[0] if hasattr(array, "shape") else len(array) for array in data.values()}
    if len(counts) != 1 or min(*counts, size) < 1:
        raise NetsharpError(
            f"{users_line()}: the arrays need one number of samples, and a minibatch at least 1"
        )
    (total,) = counts
    for start in range(0, total, size):
        yield {x: array[start : start + size] for x, array in data.items()}, start + size >= total


def train(
    criterion: Function,
    minibatch_source: Any,
    minibatch_size: int = 32,
    *,
    parameter_learners: Any = (),
    callbacks: Any = (),
    max_epochs: int = 1,
) -> Record:
    """The source is a tuple with an array for each argument. Gives the `updates` and `epoch_summaries`."""
    writers = listed(callbacks, ProgressWriter, "progress writers")
    collector = _Collector(writers)
    trainer = Trainer(None, criterion, parameter_learners, [*writers, collector])
    for _ in range(max_epochs):
        for minibatch, is_last in _minibatches(criterion, minibatch_source, minibatch_size):
            trainer.train_minibatch(minibatch, is_sweep_end=is_last)
        trainer.summarize_training_progress()
    return collector.record


def test(
    criterion: Function, minibatch_source: Any, minibatch_size: int = 32, *, callbacks: Any = ()
) -> Record:
    """The mean `metric`, which is the criterion's last output, and the number of `samples`."""
    collector = _Collector([])
    evaluator = Evaluator(
        criterion.outputs[-1], [*listed(callbacks, ProgressWriter, "progress writers"), collector]
    )
    for minibatch, _ in _minibatches(criterion, minibatch_source, minibatch_size):
        evaluator.test_minibatch(minibatch)
    evaluator.summarize_test_progress()
    return collector.record
