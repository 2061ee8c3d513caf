"""The trained model that every interface hands back."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.kinds import NUMBER
from netsharp.errors import NetsharpError, RowError, warn
from netsharp.forking import cached_property
from netsharp.frontends.netsharp import without_weights
from netsharp.graph import Array
from netsharp.graph.node import with_rows
from netsharp.model import imported
from netsharp.model.arrays import is_ready
from netsharp.model.evaluation import Evaluation, evaluate_classes, evaluate_numbers
from netsharp.model.export import export_model
from netsharp.model.far_values import FarValues
from netsharp.model.file import first_bytes, read_model_file, write_model_file
from netsharp.model.inputs import as_dataset
from netsharp.model.labels import describe_labels, known_class_numbers, regression_targets
from netsharp.model.photos import photo_dataset
from netsharp.model.predictor import (
    DOUBTFUL,
    PREDICTION,
    PROBABILITIES,
    TRAINING_ROWS,
    Predictor,
    numbers_among,
)
from netsharp.model.schema import Schema
from netsharp.model.script_file import NAMING_CLASSES, read_script_file
from netsharp.wording import show_some

if TYPE_CHECKING:
    import torch

_SCRIPT_SUFFIX = ".nn"
_SCRIPT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?://|/\*|(?:[cC]onst|input|hidden|output)[\s{])")
_SNIFFED_BYTES = 256
_NO_SUCH_CLASS = "the model's graph names a class that it doesn't have; train it again"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Takes raw features: scaling is part of its graph.

    X is an array, a list of rows, a pandas or Polars frame, or a Dataset. Where both the training data
    and X name their columns, they are matched by name and extra ones are ignored.
    """

    schema: Schema
    predictor: Predictor
    source: str | None = None
    """The Net# script of its network."""

    def __post_init__(self) -> None:
        if self.schema.bounds is not None:
            self.predictor.watch(self.schema.bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.schema, self.predictor, self.source)

    def __repr__(self) -> str:
        numbers = "a number" if self.schema.target_count == 1 else f"{self.schema.target_count:,} numbers"
        answer = f"{len(self.schema.classes):,} classes" if self.schema.classes else numbers
        return f"<netsharp model: {self.schema.feature_count:,} features to {answer}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """What whoever reads its answers must be told."""
        origin, advice = self._naming_classes
        unnamed = f"{origin} names no classes, so they are numbered from 0; to name them, {advice}"
        are_shares = (self.schema.label_column or NUMBER).is_percentage
        return (
            *imported.notes_on_inputs(self.schema),
            *[unnamed] * self.schema.classes_assumed,
            *["the predictions are shares: 0.12 is 12%"] * are_shares,
        )

    @property
    def _naming_classes(self) -> tuple[str, str]:
        return (
            ("the model", imported.NAMING_CLASSES) if self.schema.inputs else ("the script", NAMING_CLASSES)
        )

    def predict(self, X: Any) -> Array:
        """For each row, its class as the training data spelled it, or its number."""
        return self.answers(X)[0]

    def predict_proba(self, X: Any) -> Array:
        """[rows, classes], in the order of `schema.classes`."""
        if self.schema.task == "regress":
            raise NetsharpError("this model predicts a number, so it has no probabilities; use predict")
        if self.schema.has_scores:
            advice = "import it with --softmax" if self.schema.inputs else "fit it with probability=True"
            raise NetsharpError(f"this model gives scores, not probabilities; use `answers`, or {advice}")
        return self._outputs(X)[PROBABILITIES]

    def answers(self, X: Any) -> tuple[Array, Array | None]:
        """The predictions and, of a classifier, the probabilities or scores, for the work of one."""
        outputs = self._outputs(X)
        if self.schema.task == "regress":
            return outputs[PREDICTION], None
        try:
            return self._classes.take(outputs[PREDICTION]), outputs[self.schema.per_class]
        except IndexError:
            raise NetsharpError(_NO_SUCH_CLASS) from None

    def evaluate(self, X: Any, y: Any = None) -> Evaluation:
        """Score the predictions for X against y, or against a Dataset's own labels."""
        dataset = self.dataset(X, y, labelled=True)
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to evaluate")
        if self.schema.task == "regress":
            truth = regression_targets(dataset, self.schema.target_count)
            return evaluate_numbers(self._run(dataset, X)[PREDICTION], truth)

        classes = self.schema.classes
        truth, unknown = known_class_numbers(dataset, classes)
        if unknown and self.schema.classes_assumed:  # labels from 1 would otherwise all be scored one off
            origin, advice = self._naming_classes
            raise NetsharpError(
                f"{describe_labels(dataset)}: {origin} names no classes, so the labels must be 0 to "
                f"{len(classes) - 1}, but they include {show_some(list(unknown))}; {advice}"
            )
        outputs = self._run(dataset, X)
        if outputs[PREDICTION].view(np.uint32).max() >= len(classes):
            raise NetsharpError(_NO_SUCH_CLASS)
        return evaluate_classes(outputs, truth, classes, unknown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. If that fails or is interrupted, a file already there stays whole."""
        write_model_file(
            Path(path), self.schema, self.predictor, self.source and without_weights(self.source)
        )
        self._disclose(path)

    def export(self, path: str | os.PathLike[str], target: str | None = None) -> tuple[str, ...]:
        """Write the model in the form that the name's suffix stands for, as safely as `save` does.

        `.onnx`, `.nn` (Net# with its weights), or machine code for `target`: `.o`, `.so`, `.dll`, `.dylib`
        or `.wasm`. Each takes raw inputs and predicts the same. Gives lines that say what was written.
        """
        lines = export_model(Path(path), self.schema, self.predictor, self.source, target)
        self._disclose(path)
        return lines

    def to_torch(self) -> "torch.nn.Module":
        """An ordinary module with copies of the weights.

        It takes float32 [rows, features], as `dataset` gives them, and returns the probabilities, scores or
        numbers.
        """
        return self.predictor.to_torch()

    def _disclose(self, path: str | os.PathLike[str]) -> None:
        if TRAINING_ROWS in self.predictor.arrays:
            warn(
                f"{os.fspath(path)} contains rows of the training data, which this kind of model predicts "
                "from; share it only with those who may see them"
            )

    @cached_property
    def _classes(self) -> Array:
        return np.array(self.schema.classes)

    def dataset(self, X: Any, y: Any = None, *, labelled: bool = False) -> Dataset:
        """X as the model's own features. With `labelled`, a folder's labels are its class folders."""
        if self.schema.image:
            dataset = photo_dataset(X, y, self.schema.image, self.predictor.threads, labelled=labelled)
        else:
            dataset = as_dataset(
                imported.as_rows(X, self.schema) if self.schema.inputs else X, y, self.schema
            )
        if dataset.notes and not isinstance(X, Dataset):
            for note in dataset.notes:
                warn(note)
        return dataset

    def _outputs(self, X: Any) -> dict[str, Array]:
        if is_ready(X, self.schema) and len(X):
            outputs = self.predictor.run(X)
            if 1 in outputs[DOUBTFUL].tobytes():  # several times quicker than `any` on a few rows
                self._look_into(outputs, self.dataset(X), X)
            return outputs
        return self._run(self.dataset(X), X)

    def _run(self, dataset: Dataset, X: Any) -> dict[str, Array]:
        if not dataset.rows:
            empty = self.predictor.program.outputs
            return {name: np.zeros(with_rows(y.shape, 0), y.dtype) for name, y in empty.items()}
        outputs = self.predictor.run(dataset.features)
        if 1 in outputs[DOUBTFUL].tobytes():
            self._look_into(outputs, dataset, X)
        return outputs

    def _look_into(self, outputs: dict[str, Array], dataset: Dataset, X: Any) -> None:
        """Whoever passes a Dataset shows the notes on it, perhaps once for many blocks."""
        require_finite_answers(outputs, dataset)
        if not isinstance(X, Dataset):
            for note in FarValues(self.schema).add(dataset.features).notes:
                warn(note)


def require_finite_answers(outputs: dict[str, Array], dataset: Dataset) -> None:
    finite = np.isfinite(outputs[numbers_among(outputs)])
    if not finite.all():
        fault = "the model's answer overflowed; look for a value far outside the range of the training data"
        raise RowError(dataset.origin, int(np.argwhere(~finite)[0, 0]), fault)


def _is_script(path: Path) -> bool:
    """A model file starts with its header's length in 8 bytes, of which the last is zero. Text has none."""
    start = first_bytes(path, _SNIFFED_BYTES)
    if b"\0" in start[:8] or not path.is_file():
        return False
    return path.suffix.lower() == _SCRIPT_SUFFIX or bool(_SCRIPT_START.match(start))


def load(path: Path) -> Model:
    """Open a model file, or a Net# script with all its weights."""
    read = read_script_file if _is_script(path) else read_model_file
    return Model(*read(path))
