"""The one training step that every interface uses: loss, gradients and update, as a program."""

import math
from collections.abc import Mapping

from netsharp import graph as g
from netsharp.graph import Node, Optimiser, Program
from netsharp.graph.halves import as_mean
from netsharp.graph.random import STEP as STEP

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


def gradient_program(row_losses: Node, row_weights: Node | None = None) -> tuple[dict[Node, Node], Program]:
    """Each parameter's gradient of the mean loss, and the program that keeps the books and statistics."""
    (row_losses,), tracked = g.for_training([row_losses])
    weighted = row_losses if row_weights is None else row_losses * row_weights
    total = g.reduce_sum(weighted)
    weights = g.parameters([total])
    # Dividing by rows and not by weights keeps a row's pull independent of its neighbours in the batch.
    slopes = g.gradients(total * (1 / g.row_count()), weights)

    loss_sum, weight_sum = g.state(LOSS_SUM), g.state(WEIGHT_SUM)
    step, diverged_at = g.state(STEP, dtype="int32"), g.state(DIVERGED_AT, dtype="int32")
    first_failure = g.equal(diverged_at, 0) & ~(abs(total) < math.inf)
    books = {
        step: step + 1,
        loss_sum: loss_sum + total,
        weight_sum: weight_sum + (g.row_count() if row_weights is None else g.reduce_sum(row_weights)),
        diverged_at: g.select(first_failure, step + 1, diverged_at),
    }
    return dict(zip(weights, slopes, strict=True)), Program(updates=books | tracked)


def weight_updates(slopes: Mapping[Node, Node], optimiser: Optimiser, rate: Node) -> dict[Node, Node]:
    step = g.cast(g.state(STEP, dtype="int32") + 1, "float32")
    updates: dict[Node, Node] = {}
    for weight, slope in slopes.items():
        updates |= optimiser.update(weight, slope, rate, step)
    return updates


def training_step(
    row_losses: Node, optimiser: Optimiser, rate: Node, row_weights: Node | None = None
) -> Program:
    """The two composed. The gradients are marked, so that several ranks can add theirs up in between."""
    slopes, books = gradient_program(row_losses, row_weights)
    slopes = {weight: as_mean(slope) for weight, slope in slopes.items()}
    return Program(updates={**books.updates, **weight_updates(slopes, optimiser, rate)})
