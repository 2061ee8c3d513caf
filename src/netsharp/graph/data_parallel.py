"""Data parallelism: cutting a training step where it sums over the batch, so that ranks can share it."""

from dataclasses import dataclass

from netsharp.graph.leaves import state
from netsharp.graph.node import Node, batch_axes, require, walk
from netsharp.graph.program import Program
from netsharp.graph.reductions import Reduce, row_count

_MEAN = "mean over the batch"


@dataclass(frozen=True, eq=False)
class Halves:
    summing: Program
    """This half sets some state of its own to sums over a part of the batch."""
    updating: Program
    """This half makes the step's updates, once that state holds the sums of all parts. It has no inputs."""


def as_mean(x: Node) -> Node:
    """Marks a value as a mean over the batch, however it was computed, so that the cut goes there."""
    return x.labelled(_MEAN)


def cut_at_sums(step: Program) -> Halves:
    """Cuts the step in two. A sum that feeds back into the rows, as batch norm's does, stays local."""
    sums: dict[Node, Node] = {}

    def total(x: Node) -> Node:
        sums[leaf := state(f"training/sum {len(sums)}", x.shape)] = x
        return leaf

    rows = row_count()
    all_rows = total(rows)
    above = _above_the_cut(step)
    new: dict[Node, Node] = {}
    for node in filter(above.__contains__, walk(step.roots)):
        if node.label == _MEAN:
            new[node] = total(node * rows) * (1 / all_rows)
        elif _reduces_rows(node):
            adds = not isinstance(node.op, Reduce) or node.op.reducer == "add"
            require(
                adds and node.dtype == "float32", f"ranks cannot share {node}, which is not a sum of reals"
            )
            new[node] = total(node)
        else:
            new[node] = node.op(*(new[x] for x in node.operands)) if node.operands else node
    return Halves(Program(updates=sums), Program(updates={old: new[y] for old, y in step.updates.items()}))


def _above_the_cut(step: Program) -> set[Node]:
    """The nodes between the updates and the last sums over the batch, with both ends."""
    above = set(step.roots)
    for node in reversed(walk(step.roots)):
        if node in above and node.label != _MEAN and not _reduces_rows(node):
            above.update(node.operands)
    return above


def _reduces_rows(node: Node) -> bool:
    return any(batch_axes(x.shape) for x in node.operands)
