"""A trainer's compiled step."""

from collections.abc import Sequence

from netsharp import graph as g
from netsharp.cntk.execution import Executable
from netsharp.cntk.learners.learner import Learner, Numbers
from netsharp.cntk.lowering import Lowering, as_result
from netsharp.cntk.variables import Variable
from netsharp.graph import Node, Program
from netsharp.training.step import gradient_program

TOTALS = "totals"
"""An output: the sum of the loss over the minibatch, and that of the metric or else 0."""


class Step:
    """Its other outputs are named by their place in `outputs`."""

    def __init__(
        self,
        loss: Variable,
        metric: Variable | None,
        outputs: Sequence[Variable],
        learners: Sequence[Learner],
    ) -> None:
        roots = [loss, loss if metric is None else metric, *outputs]
        lowered = Lowering(roots)
        (losses, metrics, *values), updates = learning_updates(
            [as_result(lowered[x]) for x in roots], lowered, learners
        )
        totals = [g.reduce_sum(losses), g.constant(0) if metric is None else g.reduce_sum(metrics)]
        results = {str(index): value for index, value in enumerate(values)}
        results[TOTALS] = g.concat([g.reshape(total, (1,)) for total in totals], 0)
        self.executable = Executable(Program(results, updates), lowered.stored, lowered.arguments)
        self.settings: list[dict[str, float] | None] = [None] * len(learners)
        """Those of each learner that were last written."""

    def write_settings(self, index: int, settings: dict[str, float]) -> None:
        self.settings[index] = settings
        write_settings(self.executable, index, settings)


def learning_updates(
    roots: Sequence[Node], lowered: Lowering, learners: Sequence[Learner]
) -> tuple[list[Node], dict[Node, Node]]:
    """The roots as they are in training, and the new state after a step on the first of them."""
    settled, tracked = g.for_training(roots)
    slopes, _ = gradient_program(settled[0])
    updates: dict[Node, Node] = dict(tracked)
    for index, learner in enumerate(learners):
        updates |= learner.updates(slopes, lowered, Numbers(f"learner {index}"))
    return settled, updates


def write_settings(executable: Executable, index: int, settings: dict[str, float]) -> None:
    executable.write({f"learner {index}/{name}": value for name, value in settings.items()})
