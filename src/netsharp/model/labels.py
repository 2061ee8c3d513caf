"""Labels as users spell them, turned into class numbers or regression targets."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.cells.categories import as_classes, caseless, remarks, tidy
from netsharp.data.schema import LARGEST
from netsharp.errors import NetsharpError
from netsharp.forking import to_numpy
from netsharp.graph import Array
from netsharp.options import Label
from netsharp.wording import counted, quoted, show_some

UNKNOWN = -1
"""The class number of a label that is none of the classes."""

_NUMBER = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3})?")
_PLAIN_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)(\.0+)?")
_ROWS_AT_ONCE = 100_000


def labels_of(dataset: Dataset) -> Array:
    if dataset.labels is None:
        raise NetsharpError(f"{dataset.origin} has no labels; give the right answer for each row")
    return dataset.labels


def checked_labels(y: Any, rows: int) -> Array:
    """Check the y that a Python user passed, and give it as [rows], or [rows, n] for several targets."""
    # NumPy would spell a NaN in a list of strings as the text "nan".
    labels = to_numpy(y, object if isinstance(y, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape[:1] != (rows,) or labels.ndim > 2 or 0 in labels.shape[1:]:
        raise NetsharpError(
            f"y should be a 1d array with a label for each of X's {rows:,} rows, "
            f"but its shape is {list(labels.shape)}"
        )
    gaps = np.ma.getmaskarray(y).reshape(labels.shape) if np.ma.is_masked(y) else np.zeros(labels.shape, bool)
    if labels.dtype.kind in "OT":
        try:
            cells, positions = _distinct_objects(labels)
        except TypeError:
            raise NetsharpError("y holds lists or the like; labels are real numbers or strings") from None
        gaps |= np.array([_is_missing(cell) for cell in cells], bool)[positions]
        are_numbers = all(isinstance(cell, int | float | np.generic) for cell in cells)
        labels = np.array(cells if are_numbers else [str(cell) for cell in cells])[positions]
    if labels.dtype.kind == "f":
        gaps |= ~np.isfinite(labels)
    if gaps.any():
        raise NetsharpError(
            f"y[{np.argwhere(gaps)[0, 0]}] is missing (NaN) or infinite; correct it or leave that row out"
        )
    if labels.dtype.kind in "cmMV":
        raise NetsharpError(f"y holds values of type {labels.dtype}; labels are real numbers or strings")
    return labels.astype(str) if labels.dtype.kind in "SO" else labels


def _is_missing(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def describe_labels(dataset: Dataset) -> str:
    """What a message calls the labels."""
    if dataset.origin == "X":
        return "y"
    return f"{dataset.origin}, column {quoted(dataset.label_name)}" if dataset.label_name else dataset.origin


def as_number(label: Label) -> Decimal | None:
    """The number that a label spells, if any. It is exact, so that long codes stay apart."""
    text = str(int(label) if isinstance(label, bool) else label).strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def distinct_labels(labels: Array) -> tuple[list[Label], Array]:
    """Gives each spelling once, and each row's position among them."""
    if labels.dtype.kind in "OU":
        return _distinct_objects(labels)
    if labels.dtype.kind == "i" and labels.size and 0 <= labels.min() <= labels.max() < labels.size:
        is_used = np.bincount(labels.reshape(-1)) > 0  # several times as fast as sorting
        return [*np.flatnonzero(is_used).tolist()], (is_used.cumsum() - 1)[labels]
    values, positions = np.unique(labels, return_inverse=True)
    if values.dtype.kind == "f":
        # Through text, so that a float32 0.1 stays 0.1.
        return [float(str(value)) for value in values], positions
    return values.tolist(), positions


def _distinct_objects(labels: Array) -> tuple[list[Any], Array]:
    """Find the distinct objects, in the order of their first rows. Hashing is far cheaper than sorting."""
    numbers: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    flat, positions = labels.reshape(-1), np.empty(labels.size, np.int32)
    for start in range(0, labels.size, _ROWS_AT_ONCE):
        part = flat[start : start + _ROWS_AT_ONCE].tolist()
        positions[start : start + len(part)] = np.fromiter(
            map(numbers.__getitem__, part), np.int32, len(part)
        )
    return list(numbers), positions.reshape(labels.shape)


def find_classes(spellings: Sequence[Label]) -> tuple[Label, ...]:
    """Choose one spelling for each class, and sort them: by value if all are numbers, and else as text."""
    classes = sorted(
        {_identity(label): label for label in sorted(spellings, key=str)[::-1]}.values(), key=str
    )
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


def with_class_spellings(dataset: Dataset, classes: Sequence[Label]) -> Dataset:
    """Read labels from Python as those in a file are read: "Yes." is the class "yes", and a note says so."""
    if not classes or dataset.labels is None or dataset.labels.dtype.kind not in "OU":
        return dataset
    spellings, positions = distinct_labels(dataset.labels)
    names = [tidy(str(label)) for label in spellings]
    tidy_classes = [tidy(str(label)) for label in classes]
    chosen = as_classes(dict(zip(names, names, strict=True)), tidy_classes)
    if not (notes := tuple(remarks(chosen, tidy_classes))):
        return dataset
    labels = [
        old if chosen[name] == name else chosen[name] for old, name in zip(spellings, names, strict=True)
    ]
    return replace(dataset, labels=np.array(labels)[positions], notes=(*dataset.notes, *notes))


def with_note_on_variants(dataset: Dataset) -> Dataset:
    """Note labels that look alike. They stay apart, since scikit-learn compares predictions with y itself."""
    if dataset.labels is None or dataset.labels.dtype.kind not in "OU":
        return dataset
    seen: dict[str, Label] = {}
    for label in distinct_labels(dataset.labels)[0]:
        if (first := seen.setdefault(caseless(tidy(str(label))), label)) != label:
            note = (
                f"the labels {first!r:.60} and {label!r:.60} differ only in spacing or letter case, and "
                "count as different classes; if they are one, spell them alike"
            )
            return replace(dataset, notes=(*dataset.notes, note))
    return dataset


def known_class_numbers(dataset: Dataset, classes: Sequence[Label]) -> tuple[Array, dict[Label, int]]:
    """Gives each row's class number, and the count of each UNKNOWN label. Some label must be known."""
    if (labels := labels_of(dataset)).ndim > 1:
        raise NetsharpError(
            f"{describe_labels(dataset)} has {labels.shape[1]:,} values in each row, but a classifier "
            "takes one label; write the labels as in the training data"
        )
    spellings, positions = distinct_labels(labels)
    numbers, counts = class_numbers(spellings, classes), np.bincount(positions)
    unknown = {spellings[i]: int(counts[i]) for i in np.flatnonzero(numbers == UNKNOWN)}
    if len(unknown) == len(spellings):
        raise NetsharpError(
            f"{describe_labels(dataset)}: none of the labels ({show_some(spellings)}) is a class of the "
            f"model ({show_some(classes)}); spell them as in the training data"
        )
    return numbers[positions], unknown


def _identity(label: Label) -> object:
    """A key for a label. 3, 3.0 and "3" are one class, but "007" and "7" may be codes that differ."""
    number = as_number(label)
    plain = number is not None and (not isinstance(label, str) or _PLAIN_INTEGER.fullmatch(label))
    return number if plain else label


def _readings(label: Label) -> list[object]:
    """The looser keys of a label, by which "0.50" finds 0.5, and " Cat" finds "cat"."""
    number, word = as_number(label), caseless(tidy(str(label)))
    return [word] if number is None else [number, word]


def as_numbers(labels: Array) -> Array:
    """Convert labels to float64, with NaN for a word."""
    if labels.dtype.kind not in "OU":
        return labels.astype(np.float64)
    # NumPy's own conversion would read the class "1_2" as twelve.
    spellings, positions = distinct_labels(labels)
    numbers = [float(text) if _NUMBER.fullmatch(str(text).strip()) else math.nan for text in spellings]
    return np.asarray(np.array(numbers, np.float64)[positions])


def regression_targets(dataset: Dataset, count: int | None = None) -> Array:
    """The labels as numbers to predict. `count` is how many a model predicts for each row."""
    labels = labels_of(dataset)
    given = labels.shape[1] if labels.ndim > 1 else 1
    if count not in (None, given):
        raise NetsharpError(
            f"{describe_labels(dataset)}: the model predicts {counted(count or 1, 'number')} for each row, "
            f"but each has {counted(given, 'label')}"
        )
    targets = as_numbers(labels)
    unusable = np.flatnonzero(~(np.abs(targets) <= LARGEST))
    if len(unusable):
        found = show_some(labels.reshape(-1)[unusable[:1]].tolist())
        raise NetsharpError(
            f"{describe_labels(dataset)}: regression needs a number within float32's range on every row, but "
            f"row {unusable[0] // given + 1:,} has {found}; correct it, or classify if these name classes"
        )
    return targets
