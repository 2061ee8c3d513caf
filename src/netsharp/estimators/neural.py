"""Neural networks as scikit-learn estimators: a thin layer over the trainer."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Evaluation, Label, Model, Task
from netsharp.model.inputs import as_dataset
from netsharp.model.labels import distinct_labels, find_classes, labels_of
from netsharp.parsing import ParsedNetwork
from netsharp.training import Settings, train
from netsharp.training.designers import Net
from netsharp.training.split import TOO_FEW_ROWS


# A dataclass's constructor only stores its parameters, which is what scikit-learn asks for.
@dataclass(eq=False, repr=False)
class _NeuralNet(BaseEstimator):  # type: ignore[misc]
    net: Net | ParsedNetwork = None
    _: KW_ONLY
    preset: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float | None = None
    rate_reduction_ratio: float | None = None
    rate_reduction_epochs: int | None = None
    rate_reduction_error_ratio: float | None = None
    adadelta_decay: float | None = None
    adadelta_conditioning: float | None = None
    max_norm: float | None = None
    init_diameter: float | None = None
    normalizer: str | None = None
    shuffle: bool = True
    validation_fraction: float | None = None
    early_stopping: bool = False
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    def evaluate(self, X: Any, y: Any) -> Evaluation:
        """Every measure at once, where `score` gives one."""
        return self._fitted().evaluate(X, y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, for `netsharp.load` and the command line."""
        self._fitted().save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model in the form that the suffix stands for: `.nn` is Net# with its weights."""
        self._fitted().export(path)

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):  # scikit-learn's check alone would cost more than predicting a row
            check_is_fitted(self, "model_")
        self.model_.predictor.threads = _threads(self.n_jobs)
        return self.model_

    def _dataset(self, X: Any, y: Any) -> Dataset:
        if y is None:
            raise NetsharpError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        return as_dataset(X, y, for_training=True)

    def _train(
        self, dataset: Dataset, task: Task, sample_weight: Any, classes: Sequence[Label] | None = None
    ) -> None:
        options = self.get_params(deep=False)
        net, seed, threads = options.pop("net"), options.pop("random_state"), options.pop("n_jobs")
        settings = Settings(task=task, seed=_seed(seed), threads=_threads(threads), **options)
        script = net.script if isinstance(net, ParsedNetwork) else net
        result = train(dataset, script, settings, sample_weight=sample_weight, classes=classes)
        for note in (*dataset.notes, *result.plan.warnings, *result.plan.notes):
            if note != TOO_FEW_ROWS:  # every toy example would warn, and there is nothing to put right
                warnings.warn(note, stacklevel=3)

        self.model_: Model = result.model
        self.history_ = [asdict(epoch) for epoch in result.history]
        self.best_epoch_ = result.best_epoch
        self.n_iter_ = len(result.history)
        self.n_features_in_ = result.model.schema.feature_count
        if (names := result.model.schema.feature_names) is not None:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_


def _seed(random_state: Any) -> int:
    """A number is the same seed as on the command line. Otherwise one is drawn, as scikit-learn does."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    raise NetsharpError(f"random_state must be a whole number from 0 or a RandomState, not {random_state!r}")


def _threads(n_jobs: Any) -> int | None:
    if n_jobs is None or (isinstance(n_jobs, int) and n_jobs == -1):
        return None
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise NetsharpError(f"n_jobs must be a number of threads, or -1 or None for all, not {n_jobs!r}")
    return int(n_jobs) if int(n_jobs) > 0 else max(1, int(cpu_count()) + 1 + int(n_jobs))


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralNetClassifier(ClassifierMixin, _NeuralNet):  # type: ignore[misc]
    """A neural network that predicts classes. Features are scaled inside the model.

    `net` is the path of a Net# script, Net# text, the result of `parse`, or None for a default network.
    Settings left at None are chosen from the data, and `n_jobs=None` uses every core. See docs/python.md.
    """

    class_weight: Literal["balanced"] | Mapping[Label, float] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        dataset = self._dataset(X, y)
        labels = labels_of(dataset)
        if labels.dtype.kind == "f" and (labels != labels.round()).any():
            raise NetsharpError(
                "Unknown label type: y is continuous. Use NeuralNetRegressor to predict a number, "
                "or pass the labels as strings if they name classes"
            )
        # scikit-learn's metrics expect probabilities in the order of np.unique, where "10" comes before "2".
        is_text = labels.dtype.kind == "U"
        classes = sorted(find_classes(distinct_labels(labels)[0]), key=str) if is_text else None
        self._train(dataset, "classify", sample_weight, classes)
        self.classes_ = np.array(self.model_.schema.classes, labels.dtype)
        return self

    def predict(self, X: Any) -> Array:
        return self._fitted().predict(X).astype(self.classes_.dtype, copy=False)

    def predict_proba(self, X: Any) -> Array:
        """[rows, classes], in the order of `classes_`."""
        return self._fitted().predict_proba(X)


class NeuralNetRegressor(RegressorMixin, _NeuralNet):  # type: ignore[misc]
    """A neural network that predicts a number. Features and targets are scaled inside the model.

    It takes the parameters of NeuralNetClassifier, except `class_weight`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._train(self._dataset(X, y), "regress", sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        return self._fitted().predict(X)
