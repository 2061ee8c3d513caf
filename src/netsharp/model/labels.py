"""Labels as users spell them, turned into class numbers or regression targets."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model.schema import Label
from netsharp.wording import counted, show_some

UNKNOWN = -1
"""The class number of a label that is none of the classes."""

_NUMBER = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3})?")
_PLAIN_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)(\.0+)?")
_LARGEST_TARGET = float(np.finfo(np.float32).max)


def labels_of(dataset: Dataset) -> Array:
    if dataset.labels is None:
        raise NetsharpError(f"{dataset.origin} has no labels; give the right answer for each row")
    return dataset.labels


def describe_labels(dataset: Dataset) -> str:
    """What a message calls the labels."""
    if dataset.origin == "X":
        return "y"
    return f'{dataset.origin}, column "{dataset.label_name}"' if dataset.label_name else dataset.origin


def as_number(label: Label) -> Decimal | None:
    """Exact, so that long codes which differ only in their last digits stay apart."""
    text = str(int(label) if isinstance(label, bool) else label).strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def distinct_labels(labels: Array) -> tuple[list[Label], Array]:
    """Each spelling once, and each row's position among them."""
    values, positions = np.unique(labels, return_inverse=True)
    if values.dtype.kind == "f":
        # Through text, so that a float32 0.1 stays 0.1.
        return [float(str(value)) for value in values], positions
    return values.tolist(), positions


def find_classes(spellings: Sequence[Label]) -> tuple[Label, ...]:
    """One spelling for each class: in order of value if all are numbers, and else of text."""
    classes = sorted({_identity(label): label for label in reversed(spellings)}.values(), key=str)
    if all(as_number(label) is not None for label in classes):
        classes.sort(key=lambda label: as_number(label) or 0)
    return tuple(classes)


def class_numbers(spellings: Sequence[Label], classes: Sequence[Label]) -> Array:
    """The position of each label among the classes, or UNKNOWN."""
    exact = {_identity(label): number for number, label in enumerate(classes)}
    loose: dict[object, int] = {}
    for number, label in enumerate(classes):
        for key in _readings(label):
            loose[key] = UNKNOWN if key in loose else number

    def find(label: Label) -> int:
        if _identity(label) in exact:
            return exact[_identity(label)]
        return next((loose[key] for key in _readings(label) if key in loose), UNKNOWN)

    return np.array([find(label) for label in spellings], np.int32)


def known_class_numbers(dataset: Dataset, classes: Sequence[Label]) -> tuple[Array, dict[Label, int]]:
    """Each row's class number, and the rows of each label that is UNKNOWN. Not all of them may be."""
    spellings, positions = distinct_labels(labels_of(dataset))
    numbers, counts = class_numbers(spellings, classes), np.bincount(positions)
    unknown = {spellings[i]: int(counts[i]) for i in np.flatnonzero(numbers == UNKNOWN)}
    if len(unknown) == len(spellings):
        raise NetsharpError(
            f"{describe_labels(dataset)}: none of the labels ({show_some(spellings)}) is a class of the "
            f"model ({show_some(classes)}); spell them as in the training data"
        )
    return numbers[positions], unknown


def _identity(label: Label) -> object:
    """3, 3.0, "3" and "3.0" are one class. "007" and "7", or "1.1" and "1.10", may be codes that differ."""
    number = as_number(label)
    plain = number is not None and (not isinstance(label, str) or _PLAIN_INTEGER.fullmatch(label))
    return number if plain else label


def _readings(label: Label) -> list[object]:
    """What another reader may have made of a label: "0.50" as 0.5, or "TRUE" as a Boolean."""
    number, word = as_number(label), str(label).lower()
    return [*([] if number is None else [number]), *([word] if word in ("true", "false") else [])]


def as_numbers(labels: Array) -> Array:
    """As float64, with NaN for a word."""
    if labels.dtype.kind != "U":
        return labels.astype(np.float64)
    # NumPy's own conversion would read the class "1_2" as twelve.
    spellings, positions = distinct_labels(labels)
    numbers = [float(text) if _NUMBER.fullmatch(str(text).strip()) else math.nan for text in spellings]
    return np.asarray(np.array(numbers, np.float64)[positions])


def regression_targets(dataset: Dataset, count: int | None = None) -> Array:
    """`count` is how many a model predicts for each row."""
    labels = labels_of(dataset)
    given = labels.shape[1] if labels.ndim > 1 else 1
    if count not in (None, given):
        raise NetsharpError(
            f"{describe_labels(dataset)}: the model predicts {counted(count or 1, 'number')} for each row, "
            f"but each has {counted(given, 'label')}"
        )
    targets = as_numbers(labels)
    unusable = np.flatnonzero(~(np.abs(targets) <= _LARGEST_TARGET))
    if len(unusable):
        found = show_some([labels.flat[unusable[0]].item()])
        raise NetsharpError(
            f"{describe_labels(dataset)}: regression needs a number within float32's range on every row, but "
            f"row {unusable[0] // given + 1:,} has {found}; correct it, or classify if these name classes"
        )
    return targets
