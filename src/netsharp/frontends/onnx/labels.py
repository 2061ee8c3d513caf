"""Outputs that are labels, as a classifier of scikit-learn's has beside its scores."""

from math import prod
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.frontends.onnx.network import Rows, made_up_rows
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.layout import Reshape
from netsharp.graph.leaves import Input, named_leaves
from netsharp.graph.node import require
from netsharp.nn.tensors import as_array
from netsharp.wording import quoted

_LEAST_PROBABILITY = 1e-30


class Classifier(NamedTuple):
    classes: Array
    choice: Node
    """The position of each row's class."""
    scores: Node
    """[batch, classes]."""
    has_probabilities: bool


def classifier_in(rows: Rows) -> Classifier | None:
    """The classifier, if the outputs are a label and a score for each class, or for the second of two."""
    if len(rows.classes) != 1 or len(rows.outputs) != 2:
        return None
    ((name, classes),) = rows.classes.items()
    choice, (scores,) = rows.outputs[name], (y for other, y in rows.outputs.items() if other != name)
    width, count = prod(scores.shape[1:]), len(set(classes.tolist()))
    fits = width == count or (width, count) == (1, 2)
    if not (fits and count == len(classes) > 1 and prod(choice.shape[1:]) == 1 and scores.dtype == "float32"):
        return None
    is_share, scores = gives_probabilities(scores), g.reshape(scores, (BATCH, width))
    if width == 1:
        scores = g.concat([1 - scores if is_share else 0 * scores, scores], 1)
    # Exporters spell probabilities in many ways, so they are known by what they add up to.
    trial = evaluate([scores], {**rows.arrays, **made_up_rows(named_leaves([scores], Input), 4)})[0]
    are_shares = bool((trial >= 0).all() and np.allclose(trial.sum(1), 1, 0, 1e-4))
    return Classifier(classes, g.reshape(choice, (BATCH,)), scores, are_shares)


def gives_probabilities(y: Node) -> bool:
    """Whether it is one softmax over all of a row's values, or the sigmoid of its only one."""
    count = prod(y.shape[1:])
    while isinstance(y.op, Reshape):
        (y,) = y.operands
    return y.op == g.sigmoid if count == 1 else y.op == g.softmax and y.shape[-1] == count


def as_logits(scores: Node, are_probabilities: bool) -> Node:
    return g.log(g.maximum(_LEAST_PROBABILITY, scores)) if are_probabilities else scores


def outputs_to_train(rows: Rows) -> list[Node]:
    """The outputs, or else a classifier's logits."""
    if found := classifier_in(rows):
        return [as_logits(found.scores, found.has_probabilities)]
    return list(with_labels(rows).values())


def with_labels(rows: Rows) -> dict[str, Node]:
    """The outputs, with each label as its number. The tables of those join the arrays."""
    outputs = dict(rows.outputs)
    for name, classes in rows.classes.items():
        require(
            classes.dtype != object,
            f"the output {quoted(name)} is text, which only a classifier's label may be",
        )
        rows.arrays[f"labels/{name}"] = table = as_array(classes)
        outputs[name] = g.gather(g.state(f"labels/{name}", table.shape, str(table.dtype)), outputs[name])
    return outputs
