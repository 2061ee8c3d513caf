"""The trained model that every interface hands back."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.graph.node import with_rows
from netsharp.model.evaluation import Evaluation, evaluate_classes, evaluate_numbers
from netsharp.model.file import read_model_file, write_model_file
from netsharp.model.inputs import as_dataset
from netsharp.model.labels import known_class_numbers, labels_of, regression_targets
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.model.schema import Schema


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

    def __repr__(self) -> str:
        answer = f"{len(self.schema.classes):,} classes" if self.schema.classes else "a number"
        return f"<netsharp model: {self.schema.feature_count:,} features to {answer}>"

    def predict(self, X: Any) -> Array:
        """For each row, its class as the training data spelled it, or its number."""
        predictions = self._run(as_dataset(X, schema=self.schema))[PREDICTION]
        if self.schema.task == "regress":
            return predictions
        return np.asarray(np.array(self.schema.classes)[predictions])

    def predict_proba(self, X: Any) -> Array:
        """[rows, classes], in the order of `schema.classes`."""
        if self.schema.task == "regress":
            raise NetsharpError("this model predicts a number, so it has no probabilities; use predict")
        return self._run(as_dataset(X, schema=self.schema))[PROBABILITIES]

    def evaluate(self, X: Any, y: Any = None) -> Evaluation:
        """Score the predictions for X against y, or against a Dataset's own labels."""
        dataset = as_dataset(X, y, self.schema)
        labels = labels_of(dataset)
        if not dataset.rows:
            raise NetsharpError(f"{dataset.origin} has no rows to evaluate")
        if self.schema.task == "regress":
            return evaluate_numbers(self._run(dataset)[PREDICTION], regression_targets(dataset))

        classes = self.schema.classes
        truth, unknown = known_class_numbers(dataset, classes)
        outputs = self._run(dataset)
        return evaluate_classes(outputs[PREDICTION], outputs[PROBABILITIES], truth, classes, unknown)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. If that fails or is interrupted, a file already there stays whole."""
        write_model_file(Path(path), self.schema, self.predictor, self.source)

    def _run(self, dataset: Dataset) -> dict[str, Array]:
        if not dataset.rows:
            outputs = self.predictor.program.outputs
            return {name: np.zeros(with_rows(y.shape, 0), y.dtype) for name, y in outputs.items()}
        results = self.predictor.run(dataset.features)
        finite = np.isfinite(results.get(PROBABILITIES, results[PREDICTION]))
        if not finite.all():
            raise NetsharpError(
                f"{dataset.origin}, row {np.argwhere(~finite)[0, 0] + 1:,}: the model's answer overflowed; "
                "look for a value far outside the range of the training data"
            )
        numbers, classes = results[PREDICTION], self.schema.classes
        if classes and numbers.view(np.uint32).max() >= len(classes):
            raise NetsharpError("the model's graph names a class that it doesn't have; train it again")
        return results


def load(path: str | os.PathLike[str], threads: int | None = None) -> Model:
    """Open a model file. It holds only data, and all of it is checked before anything runs.

    `threads` is the most that predictions may use; by default, all that the process has.
    """
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise NetsharpError(f"threads must be a whole number, 1 or more, not {threads!r}")
    schema, predictor, source = read_model_file(Path(path))
    predictor.threads = threads
    return Model(schema, predictor, source)
