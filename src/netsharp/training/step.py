"""The one training step that every interface uses: loss, gradients and update, as a program."""

import math
from collections.abc import Callable, Mapping

from netsharp import graph as g
from netsharp.graph import Node, Program
from netsharp.graph.data_parallel import as_mean
from netsharp.graph.random import STEP as STEP
from netsharp.nn.update_rules import UpdateRule

LOSS_SUM = "training/loss sum"
WEIGHT_SUM = "training/weight sum"
"""These two grow until the caller sets them to zero; their quotient is the mean loss since then."""
DIVERGED_AT = "training/diverged at"
"""The first step, counted from 1, whose loss was not finite; or 0."""

PEAK_RATE = "training/peak rate"
WARMUP_STEPS = "training/warm-up steps"
TOTAL_STEPS = "training/total steps"


def warmup_then_decay() -> Node:
    """A rate that rises to its peak and then falls to zero, in straight lines.

    Its three settings are state, so changing them needs no new code.
    """
    taken = g.cast(g.state(STEP, dtype="int32"), "float32")
    warmup, total = g.state(WARMUP_STEPS), g.state(TOTAL_STEPS)
    rising = (taken + 1) / g.maximum(warmup, 1)
    falling = (total - taken) / g.maximum(total - warmup, 1)
    return g.state(PEAK_RATE) * g.maximum(0, g.minimum(1, g.minimum(rising, falling)))


def running_sums(values: Mapping[str, Node]) -> dict[Node, Node]:
    """The updates that count the step, and add each batch's value to the state of that name."""
    step = g.state(STEP, dtype="int32")
    sums = {g.state(name, value.shape): value for name, value in values.items()}
    return {step: step + 1} | {total: total + value for total, value in sums.items()}


def step_program(
    loss: Node,
    update: Callable[[dict[Node, Node]], Mapping[Node, Node]],
    row_weights: Node | None = None,
    outputs: Mapping[str, Node] | None = None,
    sums: Mapping[str, Node] | None = None,
) -> Program:
    """One step of descent on a loss, which has a value for each row or is the mean over the batch.

    `update` takes each parameter's gradient, and gives the new parameters and moments. `outputs` are given
    for each batch and `sums` are added up over the batches, both as they were before the step.
    """
    outputs, sums = outputs or {}, sums or {}
    (loss, *others), statistics = g.for_training([loss, *outputs.values(), *sums.values()])
    if loss.shape:
        total = g.reduce_sum(loss if row_weights is None else loss * row_weights)
        # Dividing by rows and not by weights keeps a row's pull independent of its neighbours in the batch.
        mean = total * (1 / g.row_count())
    else:
        mean, total = loss, loss * g.row_count()
    weights = g.parameters([mean])
    # The gradients are marked, so that several ranks can add theirs up before the update.
    gradients = dict(zip(weights, map(as_mean, g.gradients(mean, weights)), strict=True))

    weight = g.row_count() if row_weights is None else g.reduce_sum(row_weights)
    summed = dict(zip(sums, others[len(outputs) :], strict=True))
    updates = running_sums({LOSS_SUM: total, WEIGHT_SUM: weight, **summed})
    step, diverged_at = g.state(STEP, dtype="int32"), g.state(DIVERGED_AT, dtype="int32")
    is_first_failure = g.equal(diverged_at, 0) & ~(abs(total) < math.inf)
    updates[diverged_at] = g.select(is_first_failure, step + 1, diverged_at)
    return Program(dict(zip(outputs, others, strict=False)), {**updates, **statistics, **update(gradients)})


def training_step(
    row_losses: Node, optimiser: UpdateRule, rate: Node, row_weights: Node | None = None
) -> Program:
    """Builds the step in which one optimiser updates every parameter."""

    def update(gradients: Mapping[Node, Node]) -> dict[Node, Node]:
        step = g.cast(g.state(STEP, dtype="int32") + 1, "float32")
        updates: dict[Node, Node] = {}
        for weight, gradient in gradients.items():
            updates |= optimiser.update(weight, gradient, rate, step)
        return updates

    return step_program(row_losses, update, row_weights)
