"""The mean of a metric over minibatches."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from netsharp.cntk.arguments import checked_list
from netsharp.cntk.core.feeder import Feeder
from netsharp.cntk.core.functions import Function, as_variable, combine
from netsharp.cntk.errors import call_error
from netsharp.cntk.logging import ProgressWriter
from netsharp.cntk.ops import sequence
from netsharp.cntk.variables import Variable, walk


def as_function(variable: Variable) -> Function:
    output = as_variable(variable)
    return output if isinstance(output, Function) else combine(output)


def counted_variable(criterion: Variable) -> Variable:
    """The variable whose samples count: the criterion, or if it sums the minibatch, what it sums."""
    below = walk([criterion], lambda x: () if x.has_batch_axis else x.inputs)
    return next((x for x in below if x.has_batch_axis), criterion)


def sample_counter(criterion: Variable) -> Function | None:
    """If the criterion's samples are the steps of sequences, the function that counts those of each."""
    counted = counted_variable(criterion)
    return sequence.reduce_sum(sequence.broadcast_as(1, counted)) if counted.sequence_axis else None


class Evaluator:
    """Computes a metric on minibatches, and tells the progress writers."""

    def __init__(
        self, eval_function: Variable | None, progress_writers: Iterable[ProgressWriter] | None = None
    ) -> None:
        self.evaluation_function = None if eval_function is None else as_function(eval_function)
        self._counter = None if eval_function is None else sample_counter(as_variable(eval_function))
        self._writers: list[ProgressWriter] = checked_list(
            progress_writers, ProgressWriter, "progress writers"
        )

    def _metric(self) -> Function:
        if self.evaluation_function is None:
            raise call_error("there is no metric; give the trainer (loss, metric)")
        return self.evaluation_function

    def test_minibatch(self, arguments: Any, device: Any = None) -> float:
        """The metric's mean over the samples. A sample's metric is the sum of its values."""
        metric = self._metric()
        values = metric.eval(arguments)
        if metric.output.has_batch_axis:
            values = np.concatenate(values) if metric.output.sequence_axis else values
            samples = len(values)
        elif self._counter is not None:
            samples = int(self._counter.eval(arguments).sum())
        else:
            _, samples = Feeder({x.uid: x for x in metric.arguments})(arguments)
        total = float(np.sum(values, dtype=np.float64))
        for writer in self._writers:
            writer.update_test(samples, total)
        return total / samples

    def summarize_test_progress(self) -> None:
        for writer in self._writers:
            writer.write_test_summary()
