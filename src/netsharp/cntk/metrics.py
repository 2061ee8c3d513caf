"""Metrics, which judge a prediction but have no gradient."""

from typing import Any

from netsharp import graph as g
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import classes_last
from netsharp.cntk.ops.reductions import reduce_mean, reduce_sum
from netsharp.graph import Node
from netsharp.graph.node import require

__all__ = ["classification_error"]


@operation("ClassificationError")
def classification_error(output_vector: Node, target_vector: Node, axis: Any = -1, topN: int = 1) -> Node:
    """Give 1 unless the target's class is among the `topN` largest outputs. Of equals, the first wins.

    As in CNTK, a `topN` above 1 gives one count for the whole minibatch.
    """
    scores, target, shape = classes_last(output_vector, target_vector, axis)
    classes = scores.shape[-1]
    require(topN >= 1, "topN must be at least 1")
    if topN == 1 and axis == -1 and max(shape[1:], default=1) == 1:
        chosen = g.one_hot(g.argmax(scores), classes)
        return g.reshape(1 - g.reduce_sum(chosen * g.stop_gradient(target), -1), shape)
    if topN == 1:
        return reduce_mean.rule(g.cast(~g.equal(g.argmax(scores), g.argmax(target)), "float32"))
    truth = g.reshape(g.argmax(target), (*scores.shape[:-1], 1))
    own = g.reduce_sum(g.select(g.equal(g.iota(classes), truth), scores, 0), -1, keepdims=True)
    ahead = (scores > own) | (g.equal(scores, own) & (g.iota(classes) < truth))
    errors = g.cast(g.reduce_sum(g.cast(ahead, "float32"), -1) >= topN, "float32")
    return reduce_sum.rule(errors, Axis.all_axes())
