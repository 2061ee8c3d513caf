"""Matrix products."""

from math import prod

from netsharp import graph as g
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import reshaped, with_sample_shape
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.variables import Stored, Variable
from netsharp.graph import BATCH, Node, Shape
from netsharp.graph.node import require


@operation("Times")
def times(left: Node, right: Node, output_rank: int = 1, infer_input_rank_to_map: int = -1) -> Node:
    """Multiply, summing all but the last `output_rank` axes of `right` against the last axes of `left`."""
    summed = len(right.shape) - 1 - output_rank
    require(output_rank >= 0 and summed >= 0, f"the right operand has no {output_rank} output axes")
    inner, outputs = right.shape[1 : 1 + summed], right.shape[1 + summed :]
    kept = left.shape[1 : max(1, len(left.shape) - summed)]
    require(left.shape[1:] == kept + inner, f"the left operand's shape must end in {inner}")
    m, k, n = prod(kept), prod(inner), prod(outputs)
    if right.shape[0] == BATCH:
        y = with_sample_shape(left, (m, k)) @ with_sample_shape(right, (k, n))
    else:
        y = reshaped(left, (left.shape[0] * m, k)) @ reshaped(right, (k, n))
    return g.reshape(y, (min(left.shape[0], right.shape[0]), *kept, *outputs))


@times.inferring
def _infer_weights(left: Variable, right: Variable, output_rank: int, infer_input_rank_to_map: int) -> None:
    if isinstance(right, Stored) and not right.has_shape and left.has_shape:
        cut = len(right.shape) - output_rank
        kept = infer_input_rank_to_map if infer_input_rank_to_map >= 0 else len(left.shape) - cut
        require(kept >= 0 and (kept < len(left.shape) or not kept), "the input has too few axes")
        right.infer_shape(left.shape[kept:] + right.shape[cut:])


def _output_axes(left: Variable, right: Variable, output_rank: int, **others: int) -> Shape:
    outputs = right.shape[len(right.shape) - output_rank :]
    return outputs if min(outputs, default=0) > 0 else ()


times.guess = _output_axes


@operation("TransposeTimes")
def times_transpose(left: Node, right: Node) -> Node:
    """Multiply by the transpose of a matrix. A vector counts as a matrix of one row."""
    require(len(right.shape) in (2, 3), "the right operand must be a vector or a matrix")
    matrix = with_sample_shape(right, (prod(right.shape[1:-1]), right.shape[-1]))
    return times.rule(left, g.matrix_transpose(matrix))


@times_transpose.inferring
def _infer_transposed_weights(left: Variable, right: Variable) -> None:
    if isinstance(right, Stored) and left.has_shape and all(size > 0 for size in right.shape[:-1]):
        right.infer_shape(right.shape[:-1] + left.shape[-1:])


export_definitions(__name__)
