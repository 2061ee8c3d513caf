"""The mean of a metric over minibatches."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from netsharp.cntk.core.execution import Feeder
from netsharp.cntk.core.functions import Function, as_variable, combine
from netsharp.cntk.errors import call_error
from netsharp.cntk.logging import ProgressWriter
from netsharp.cntk.variables import Variable, as_list


def checked_list(items: Any, kind: type, what: str) -> list[Any]:
    """An argument as a list of items of one kind. None is an empty list, and a lone item a list of one."""
    found = [] if items is None else as_list(items)
    if not all(isinstance(item, kind) for item in found):
        raise call_error(f"expected a list of {what}, not {items!r:.80}")
    return found


def as_function(variable: Variable) -> Function:
    output = as_variable(variable)
    return output if isinstance(output, Function) else combine(output)


class Evaluator:
    def __init__(
        self, eval_function: Variable | None, progress_writers: Iterable[ProgressWriter] | None = None
    ) -> None:
        self.evaluation_function = None if eval_function is None else as_function(eval_function)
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
            samples = len(values)
        else:
            _, samples = Feeder({x.uid: x for x in metric.arguments})(arguments)
        total = float(np.sum(values, dtype=np.float64))
        for writer in self._writers:
            writer.update_test(samples, total)
        return total / samples

    def summarize_test_progress(self) -> None:
        for writer in self._writers:
            writer.write_test_summary()
