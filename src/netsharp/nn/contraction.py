"""Einstein's notation, as transpositions and matrix products."""

from collections.abc import Iterable, Sequence
from math import prod

from netsharp import graph as g
from netsharp.graph import Node
from netsharp.graph.node import require, show_shape

_UNNAMED = "9876543210"
"""The labels of the axes that "..." stands for, counted from the last."""


def contraction(equation: str, operands: Sequence[Node]) -> Node:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), f'"{equation}" needs {len(terms)} operands, not {len(operands)}')
    sizes: dict[str, int] = {}
    for number, (term, x) in enumerate(zip(terms, operands, strict=True)):
        labels = terms[number] = term.replace("...", _UNNAMED[len(_UNNAMED) + len(term) - 3 - len(x.shape) :])
        fits = len(set(labels)) == len(labels) == len(x.shape)
        require(fits, f'"{term}" needs a different letter for each axis of {show_shape(x.shape)}')
        for label, size in zip(labels, x.shape, strict=True):
            fits = sizes.setdefault(label, size) == size
            require(fits, f'in "{equation}", the operands differ in the size of the axis {label}')
    if not arrow:
        right = "..." + "".join(sorted(label for label in sizes if left.count(label) == 1))
    right = right.replace("...", "".join(label for label in _UNNAMED if label in sizes))
    require(
        len(set(right) & sizes.keys()) == len(right),
        f'the result of "{equation}" has an unknown or repeated axis',
    )

    def group(labels: Iterable[str]) -> str:
        """The batch comes first, since it merges only with later axes."""
        return "".join(sorted(labels, key=lambda label: sizes[label] > 0))

    def arranged(x: Node, labels: str, groups: Sequence[str]) -> Node:
        """Each group of axes becomes one, and the axes that are in no group are summed."""
        kept = [label for label in labels if label in "".join(groups)]
        x = g.reduce_sum(x, [axis for axis, label in enumerate(labels) if label not in kept])
        x = g.transpose(x, [kept.index(label) for label in "".join(groups)])
        return g.reshape(x, [prod(sizes[label] for label in merged) for merged in groups])

    x, ours = operands[0], terms[0]
    for number, (y, theirs) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        needed = right + "".join(terms[number:])
        stack = group(label for label in ours if label in theirs and label in needed)
        inner = group(label for label in ours if label in theirs and label not in needed)
        rows = group(label for label in ours if label not in theirs and label in needed)
        columns = group(label for label in theirs if label not in ours and label in needed)
        product = arranged(x, ours, [*stack, rows, inner]) @ arranged(y, theirs, [*stack, inner, columns])
        ours = stack + rows + columns
        x = g.reshape(product, [sizes[label] for label in ours])
    return arranged(x, ours, right)
