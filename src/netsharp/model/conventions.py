"""What the file of an imported network leaves out, such as its classes' names, and the task that follows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from netsharp import graph as g
from netsharp.errors import NetsharpError, Option
from netsharp.graph import BATCH, Node, Shape
from netsharp.model.predictor import PREDICTION
from netsharp.model.schema import Schema
from netsharp.options import Channels, Label, Task
from netsharp.wording import quoted

_MOST_CLASSES = 1 << 20
_LABELS, _SOFTMAX = Option("labels"), Option("softmax", True)


@dataclass(frozen=True)
class Conventions:
    """How a network's inputs and outputs are meant. The network gets (feature - mean) * scale."""

    channels: Channels | None = None
    scale: float | None = None
    mean: Any = 0
    """A number, one for each channel in the network's order, or an array [height, width, channels]."""
    labels: Sequence[Label] = ()
    task: Task | None = None
    softmax: bool = False


def task_answers(
    schema: Schema, values: Node, shape: Shape, has_probabilities: bool, conventions: Conventions, title: str
) -> tuple[Schema, dict[str, Node]]:
    """Decide the task, and build the model's outputs from the network's values.

    Values along one axis stand for classes. `values` is flat, and `shape` is that of its rows before.
    """
    count, labels = values.shape[1], tuple(conventions.labels)
    is_list = 1 < count == max(shape) <= _MOST_CLASSES
    for_classes = bool(labels or conventions.softmax)
    if conventions.task == "regress" and for_classes:
        task = Option("task", "regress")
        raise NetsharpError(_LABELS, " and ", _SOFTMAX, " are for classes, so they don't go with ", task)
    if conventions.task == "regress" or not (conventions.task or for_classes or is_list):
        number = g.reshape(values, (BATCH,)) if count == 1 else values
        return replace(schema, target_count=count), {PREDICTION: number}

    if count == 1 and not (has_probabilities or conventions.softmax):
        advice = "if it is the logit of the second class, add "
        raise NetsharpError(f"{title} gives one number that is not a probability; {advice}", _SOFTMAX)
    if count == 1:
        values = g.concat([1 - values if has_probabilities else 0 * values, values], 1)
    if conventions.softmax and not has_probabilities:
        values, has_probabilities = g.softmax(values), True
    classes = _classes(labels, values.shape[1], title)
    schema = replace(
        schema, task="classify", classes=classes, classes_assumed=not labels, has_scores=not has_probabilities
    )
    return schema, {PREDICTION: g.argmax(values), schema.per_class: values}


def _classes(labels: tuple[Label, ...], count: int, title: str) -> tuple[Label, ...]:
    if count > _MOST_CLASSES or (labels and len(labels) != count):
        raise NetsharpError(f"{title} has {count:,} classes, but ", _LABELS, f" names {len(labels):,}")
    if repeated := [label for label, uses in Counter(labels).items() if uses > 1]:
        raise NetsharpError(
            _LABELS, f" has {quoted(str(repeated[0]))} twice; give each class a name of its own"
        )
    return labels or tuple(range(count))
