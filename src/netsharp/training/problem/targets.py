"""From labels to the task, each row's right answer, and each row's weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.labels import (
    UNKNOWN,
    as_numbers,
    class_numbers,
    describe_labels,
    distinct_labels,
    find_classes,
    known_class_numbers,
    labels_of,
    regression_targets,
)
from netsharp.options import Label, Settings, Task
from netsharp.training.problem.one_hot import Expansion
from netsharp.wording import show_some

_FEW_VALUES = 20
"""Whole-number labels with no more values than this are taken for classes."""
_START_ANEW = "to train it for something else, delete its `// netsharp` comments"


@dataclass(frozen=True, eq=False)
class Targets:
    """Each row's right answer."""

    values: Array
    """Class numbers as int32, or numbers as float64. The shape is [rows], or [rows, n] for several."""
    classes: tuple[Label, ...] = ()
    """The classes' labels. There are none for regression."""

    @property
    def count(self) -> int:
        return 1 if self.values.ndim == 1 else int(self.values.shape[1])


def guess_task(dataset: Dataset, output_nodes: int | None) -> tuple[Task, str]:
    """The task and the reason for it. `output_nodes` is the script's, if it gives a number."""
    if output_nodes is not None and output_nodes > 1:
        return "classify", f"the network has {output_nodes:,} output nodes"
    if dataset.labels_are_classes:
        return "classify", "the file gives the labels as classes"
    labels = labels_of(dataset)
    if labels.ndim > 1:
        return "regress", "each row has several labels"
    values = np.unique(as_numbers(labels))
    if not np.isfinite(values).all():
        _refuse_stray_words(dataset)
        return "classify", "the labels are text"
    if (values != values.round()).any():
        return "regress", "the labels are numbers with fractions"
    if len(values) <= 2:
        return "classify", "the labels have two values"
    if output_nodes == 1:
        return "regress", "the labels are numbers and the network has one output node"
    if len(values) <= min(_FEW_VALUES, dataset.rows // 2):
        return "classify", f"the labels are whole numbers with only {len(values)} values"
    return "regress", f"the labels are numbers with {len(values):,} different values"


def _refuse_stray_words(dataset: Dataset) -> None:
    """Refuses numbers with a few words among them, so that one "N/A" doesn't make classes of prices."""
    spellings = np.array(distinct_labels(labels_of(dataset))[0])
    words = spellings[~np.isfinite(as_numbers(spellings))].tolist()
    if len(spellings) - len(words) > max(_FEW_VALUES, 10 * len(words)):
        raise NetsharpError(
            f"{describe_labels(dataset)}: the labels are numbers except for {show_some(words)}; correct "
            'those to predict a number, or set the task to "classify" if they all name classes'
        )


def choose_task(
    dataset: Dataset, chosen: Task | None, script: Script | None, stated: Schema | None
) -> tuple[Task, str | None]:
    """The task, and the reason for it unless the user chose it. `stated` is from the script's comments."""
    if stated and chosen not in (None, stated.task):
        raise NetsharpError(
            f'the script was trained to {stated.task}, but the task is "{chosen}"; {_START_ANEW}'
        )
    if chosen:
        return chosen, None
    if stated and stated.task:
        return stated.task, "the script was trained for it"
    width = Expansion(dataset.columns, dataset.features.shape[1]).width
    return guess_task(dataset, declared_outputs(script, width) if script else None)


def in_order_of(stated: Schema, dataset: Dataset) -> list[Label]:
    """The data's classes, each in the place of the output node that a trained script has for it."""
    classes = find_classes(distinct_labels(labels_of(dataset))[0])
    nodes = class_numbers(classes, stated.classes)
    if sorted(nodes.tolist()) != list(range(len(stated.classes))):
        raise NetsharpError(
            f"{describe_labels(dataset)}: the classes are {show_some(classes)}, but the script was trained "
            f"on {show_some(stated.classes)}; {_START_ANEW}"
        )
    return [classes[position] for position in nodes.argsort()]


def encode_targets(dataset: Dataset, task: Task, classes: Sequence[Label] | None = None) -> Targets:
    if task == "regress":
        return Targets(regression_targets(dataset))
    spellings, positions = distinct_labels(labels_of(dataset))
    classes = find_classes(spellings) if classes is None else tuple(classes)
    if len(classes) < 2:
        raise NetsharpError(
            f"{describe_labels(dataset)}: there is only one class, {show_some(classes)}; "
            "a classifier needs examples of at least two"
        )
    if min(len(classes), len(spellings)) > max(5 * _FEW_VALUES, dataset.rows // 2):
        raise NetsharpError(
            f"{describe_labels(dataset)}: {dataset.rows:,} rows have {len(classes):,} different labels, too "
            "many to learn as classes; check that this is the label, or use regression to predict a number"
        )
    numbers = class_numbers(spellings, classes)
    if UNKNOWN in numbers:
        raise _not_classes(dataset, [spellings[i] for i in np.flatnonzero(numbers == UNKNOWN)], classes)
    return Targets(numbers[positions], classes)


def targets_for(dataset: Dataset, schema: Schema) -> Array:
    """Returns the `Targets.values` of more rows, for a model whose classes are settled."""
    if not schema.classes:
        return regression_targets(dataset, schema.target_count)
    values, unknown = known_class_numbers(dataset, schema.classes)
    if unknown:
        raise _not_classes(dataset, list(unknown), schema.classes)
    return values


def _not_classes(dataset: Dataset, labels: Sequence[Label], classes: Sequence[Label]) -> NetsharpError:
    return NetsharpError(
        f"{describe_labels(dataset)}: there are labels ({show_some(labels)}) that are not among the "
        f"classes in training ({show_some(classes)}); correct them or leave those rows out"
    )


def row_weights(targets: Targets, settings: Settings, sample_weight: Any) -> Array | None:
    """Each row's float32 weight, averaging 1 so that rates keep their meaning; None when all count alike."""
    weights = given_weights(targets, settings, sample_weight)
    if weights is None:
        return None
    weights = weights / weights.max()
    return np.asarray(weights / weights[weights > 0].mean(), np.float32)


def given_weights(targets: Targets, settings: Settings, sample_weight: Any) -> Array | None:
    if sample_weight is None and settings.class_weight is None:
        return None
    rows = len(targets.values)
    weights = np.ones(rows) if sample_weight is None else checked_sample_weight(sample_weight, rows)
    if settings.class_weight is not None:
        weights = weights * class_weights(targets, settings.class_weight, weights)[targets.values]
    require_some_weight(weights)
    return weights


def require_some_weight(weights: Array) -> None:
    if not weights.any():
        raise NetsharpError("every row's weight is zero, which leaves nothing to learn from")


def checked_sample_weight(sample_weight: Any, rows: int) -> Array:
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (ValueError, TypeError) as error:
        raise NetsharpError(f"sample_weight must hold numbers ({error})") from error
    if weights.shape != (rows,):
        raise NetsharpError(
            f"sample_weight has shape {list(weights.shape)}; give one for each of {rows:,} rows"
        )
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise NetsharpError(f"sample_weight[{bad[0]}] is {weights[bad[0]]}; weights are finite and 0 or more")
    return weights


def class_weights(targets: Targets, chosen: str | Mapping[Label, float], weights: Array) -> Array:
    if not targets.classes:
        raise NetsharpError("class_weight applies to classification, but the task is regression")
    if isinstance(chosen, str):
        totals = np.bincount(targets.values, weights, len(targets.classes))
        return np.asarray(totals.mean() / np.where(totals > 0, totals, totals.mean() or 1))
    numbers = class_numbers(list(chosen), targets.classes)
    strangers = [label for label, number in zip(chosen, numbers, strict=True) if number == UNKNOWN]
    if strangers:
        raise NetsharpError(
            f"class_weight names {show_some(strangers)}, but the classes are {show_some(targets.classes)}"
        )
    by_class = np.ones(len(targets.classes))
    by_class[numbers] = list(chosen.values())
    return by_class


def declared_outputs(script: Script, features: int) -> int | None:
    """The size of the output layer, unless that depends on the task."""
    try:
        return script.lower(features=features).layers[-1].nodes
    except NetsharpError:
        return None  # any other fault is reported when the script is lowered for its task
