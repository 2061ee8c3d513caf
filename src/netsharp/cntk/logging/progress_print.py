"""Reports on training and testing, in the layout that CNTK prints."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

Span = tuple[float, float]
"""A running total as it was at the last report, and as it is now."""


@dataclass
class _Tally:
    """The totals of training or of testing since the last summary."""

    frequency: int | None
    first: int
    updates: int = 0
    samples: int = 0
    loss: float = 0.0
    metric: float = 0.0
    reported: tuple[int, int, float, float] = (0, 0, 0.0, 0.0)
    started: float = field(default_factory=time.perf_counter)

    def add(self, samples: int, loss: float, metric: float) -> list[Any] | None:
        """Count a minibatch. If a report is due, give the spans of samples, updates, loss and metric."""
        self.updates += 1
        self.samples += samples
        self.loss += loss
        self.metric += metric
        if self.frequency == 0:
            is_due = self.updates & (self.updates + 1) == 0
        else:
            is_due = self.frequency is not None and self.updates % self.frequency == 0
        if not (is_due or self.updates <= self.first):
            return None
        before, self.reported = self.reported, (self.samples, self.updates, self.loss, self.metric)
        return list(zip(before, self.reported, strict=True))

    def milliseconds(self) -> float:
        return 1000 * (time.perf_counter() - self.started)


class ProgressWriter:
    """Keeps the totals that reports need. A subclass overrides `write` and any `on_write` methods.

    A frequency of 0 reports after 1, 3, 7, 15 ... minibatches, and a frequency of None never reports.
    """

    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        test_freq: int | None = None,
        test_first: int = 0,
        *_: Any,
    ) -> None:
        self._training, self._testing = _Tally(freq, first), _Tally(test_freq, test_first)
        self._epochs = self._tests = self._updates = 0

    def total_training_updates(self) -> int:
        return self._updates

    def update_training(self, samples: int, loss: float, metric: float) -> None:
        """The loss and the metric are sums over the samples."""
        self._updates += 1
        if spans := self._training.add(samples, loss, metric):
            self.on_write_training_update(*spans)

    def update_test(self, samples: int, metric: float) -> None:
        if spans := self._testing.add(samples, 0, metric):
            self.on_write_test_update(spans[0], spans[1], spans[3])

    def write_training_summary(self) -> None:
        done, self._training = self._training, _Tally(self._training.frequency, self._training.first)
        self._epochs += 1
        totals = done.loss, done.metric, done.milliseconds()
        self.on_write_training_summary(done.samples, done.updates, self._epochs, *totals)

    def write_test_summary(self) -> None:
        done, self._testing = self._testing, _Tally(self._testing.frequency, self._testing.first)
        self._tests += 1
        self.on_write_test_summary(done.samples, done.updates, self._tests, done.metric, done.milliseconds())

    def write(self, key: str, value: float) -> None:
        """Report that a learning rate or a momentum has changed."""

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span) -> None:
        pass

    def on_write_test_update(self, samples: Span, updates: Span, metric: Span) -> None:
        pass

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float
    ) -> None:
        pass

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float
    ) -> None:
        pass


def mean_over(total: Span, samples: Span) -> float:
    return (total[1] - total[0]) / max(1, samples[1] - samples[0])


class ProgressPrinter(ProgressWriter):
    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        tag: str = "",
        log_to_file: str | None = None,
        rank: int | None = None,
        gen_heartbeat: bool = False,
        num_epochs: int | None = None,
        test_freq: int | None = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        """`gen_heartbeat` and the last two only served CNTK's clusters, and do nothing."""
        super().__init__(freq, first, test_freq, test_first)
        self._tag, self._num_epochs, self._metric_is_pct = tag and f"[{tag}] ", num_epochs, metric_is_pct
        self._file = Path(f"{log_to_file}{'' if rank is None else f'rank{rank}'}") if log_to_file else None
        self._is_table, self._shows_metric = freq == 0, True
        if self._file:
            self._file.write_text("", "utf-8")
        if self._is_table:
            self.log(f"{'average':>8}{'since':>11}{'average':>11}{'since':>11}{'examples':>14}")
            self.log(f"{'loss':>8}{'last':>11}{'metric':>11}{'last':>11}{'':>14}")
            self.log(" " + "-" * 54)

    def log(self, message: str) -> None:
        if self._file is None:
            print(message)
            return
        with self._file.open("a", encoding="utf-8") as file:
            print(message, file=file)

    def write(self, key: str, value: float) -> None:
        self.log(f"{key}: {value}")

    def update(self, loss: float, minibatch_size: int, metric: float | None = None) -> None:
        """Count a minibatch of a loop that has no trainer. The loss and the metric are means."""
        self._shows_metric = metric is not None
        self.update_training(minibatch_size, loss * minibatch_size, (metric or 0) * minibatch_size)

    def update_with_trainer(self, trainer: Any, with_metric: bool = False) -> None:
        metric = trainer.previous_minibatch_evaluation_average if with_metric else None
        self.update(trainer.previous_minibatch_loss_average, trainer.previous_minibatch_sample_count, metric)

    def epoch_summary(self, with_metric: bool = False) -> tuple[float, float, int]:
        """Print a summary, and give the mean loss, the mean metric and the sample count."""
        done, self._shows_metric = self._training, with_metric
        self.write_training_summary()
        return done.loss / max(1, done.samples), done.metric / max(1, done.samples), done.samples

    def _metric(self, mean: float, samples: float) -> str:
        return f"metric = {f'{mean:.2%}' if self._metric_is_pct else f'{mean:.6f}'} * {samples}"

    def _both(self, loss: float, metric: float, samples: float) -> str:
        return f"loss = {loss:.6f} * {samples}" + f", {self._metric(metric, samples)}" * self._shows_metric

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span) -> None:
        if self._is_table:
            means = [mean for x in (loss, metric) for mean in (x[1] / samples[1], mean_over(x, samples))]
            self.log("".join(f"{mean:11.3g}" for mean in means)[2:] + f"{samples[1]:14}")
        else:
            both = self._both(mean_over(loss, samples), mean_over(metric, samples), samples[1] - samples[0])
            self.log(f" Minibatch[{updates[0] + 1:4}-{updates[1]:4}]: {both};")

    def on_write_test_update(self, samples: Span, updates: Span, metric: Span) -> None:
        shown = self._metric(mean_over(metric, samples), samples[1] - samples[0])
        self.log(f" Evaluation Minibatch[{updates[0] + 1:4}-{updates[1]:4}]: {shown};")

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float
    ) -> None:
        if not self._is_table:
            epoch = f"{summaries} of {self._num_epochs}" if self._num_epochs else summaries
            both, seconds = (
                self._both(loss / max(1, samples), metric / max(1, samples), samples),
                milliseconds / 1000,
            )
            speed = f"{seconds:.3f}s ({samples / seconds if seconds else 0:5.1f} samples/s)"
            self.log(f"Finished Epoch[{epoch}]: {self._tag}{both} {speed};")

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float
    ) -> None:
        shown = self._metric(metric / max(1, samples), samples)
        self.log(f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {shown};")


class TrainingSummaryProgressCallback(ProgressWriter):
    """Calls `callback(epoch, loss, metric, samples)` at each summary, with sums over the samples."""

    def __init__(self, epoch_size: int, callback: Callable[[int, float, float, int], object]) -> None:
        super().__init__()
        self._callback = callback

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float
    ) -> None:
        self._callback(summaries - 1, loss, metric, samples)


def log_number_of_parameters(model: Any, trace_level: int = 0) -> None:
    parameters = model.parameters
    known = sum(prod(x.shape) for x in parameters if x.has_shape)
    bound = "" if all(x.has_shape for x in parameters) else " so far"
    print(f"Training {known} parameters{bound} in {len(parameters)} parameter tensors.")
    for parameter in parameters if trace_level else ():
        print(f"\t{parameter.shape}")
