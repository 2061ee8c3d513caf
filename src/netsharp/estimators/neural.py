"""Neural networks as scikit-learn estimators: a thin layer over the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from netsharp.api.sources import network_for
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.estimators.base import (
    Estimator,
    TrainedClassifier,
    TrainedRegressor,
    seed_for,
    threads_for,
    validation_set,
)
from netsharp.graph import Array
from netsharp.learners.finishing import finished
from netsharp.model import Model, Schema
from netsharp.options import OF_DECISIONS, Label, Metric, NetworkOptions, Settings, Task
from netsharp.training import Epoch, train
from netsharp.training.checkpoint import resumed_schema
from netsharp.training.fit import begin
from netsharp.views.diagram import diagram_file
from netsharp.views.layers import boxes_of_model, boxes_of_network
from netsharp.views.progress import live_progress

if TYPE_CHECKING:
    import torch


# A dataclass's constructor only stores its parameters, which is what scikit-learn asks for.
@dataclass(eq=False, repr=False)
class _NeuralNet(Estimator, NetworkOptions):
    net: Any = None
    _: KW_ONLY
    metric: Metric | None = None
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    def to_torch(self) -> "torch.nn.Module":
        """The trained network as a PyTorch module, as `Model.to_torch` gives it."""
        return self._fitted().to_torch()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """A notebook shows a fitted network's diagram, below scikit-learn's table of its settings."""
        shown: dict[str, str] = super()._repr_mimebundle_(**options)
        if hasattr(self, "_sketch"):
            shown["image/svg+xml"] = diagram_file(boxes_of_model(self.model_) or self._sketch)
            if "text/html" in shown:  # a notebook prefers that
                shown["text/html"] += shown["image/svg+xml"]
        return shown

    def _fitted(self) -> Model:
        model = super()._fitted()
        model.predictor.device = self.device
        return model

    def _earlier(self) -> Schema | None:
        return resumed_schema(self.checkpoint, self.resume)

    def _settings(self, task: Task, seed: int) -> Settings:
        options = self.get_params(deep=False)
        del options["net"], options["random_state"], options["n_jobs"]
        return Settings(task=task, seed=seed, threads=threads_for(self.n_jobs), **options)

    def _train(
        self,
        X: Any,
        dataset: Dataset | Photos,
        classes: Sequence[Label] | None,
        sample_weight: Any,
        validation: tuple[Any, Any],
    ) -> None:
        # A seed that was drawn afresh could never resume.
        seed = seed_for(0 if self.checkpoint and self.random_state is None else self.random_state)
        settings = self._settings("classify" if classes else "regress", seed)
        held_out = validation_set(*validation, dataset)
        with self._in_own_terms(), live_progress() as observer:
            result = train(
                dataset, network_for(self.net), settings, observer, sample_weight, classes, held_out, finished
            )
        if self.checkpoint:
            Path(self.checkpoint).unlink(missing_ok=True)
        self._warn_of(dataset, result.plan)
        self._keep(result.model, X)
        self._continuation, self._sketch = result.continuation, boxes_of_network(result.plan.network)
        self.history_ = [asdict(epoch) for epoch in result.history]
        self.best_epoch_, self.n_iter_ = result.best_epoch, len(result.history)

    def _begin(self, X: Any, y: Any, classes: Sequence[Label] | None) -> None:
        dataset = self._dataset(X, y)
        settings = self._settings("classify" if classes else "regress", seed_for(self.random_state))
        model, plan, self._continuation = begin(dataset, network_for(self.net), settings, classes)
        self._warn_of(dataset, plan)
        self._keep(model, X)
        self.history_, self._sketch = [], boxes_of_network(plan.network)

    def _continue(self, X: Any, y: Any, sample_weight: Any) -> None:
        model = self._fitted()
        settings = self._settings("classify" if model.schema.classes else "regress", 0)
        loss = self._continuation.learn(model.dataset(X, y, labelled=True), settings, sample_weight)
        self.model_ = self._continuation.model  # its ranges now cover these rows
        self.best_epoch_ = self.n_iter_ = len(self.history_) + 1
        self.history_.append(asdict(Epoch(self.n_iter_, loss)))


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralNetClassifier(TrainedClassifier, _NeuralNet):
    """A neural network that predicts classes. Gaps, categories and scaling are handled inside the model.

    `net` is the path of a Net# script, Net# text, the result of `parse`, a built-in name, a module of
    `netsharp.nn`, layers or a function of `netsharp.cntk`, or None for a network chosen from the data.
    Settings left at None are chosen too, and `n_jobs=None` uses every core. `help(netsharp.train)` says
    what each does.
    """

    class_weight: Literal["balanced"] | Mapping[Label, float] | None = None
    threshold: float | None = None
    positive: Label | None = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows. The first call must list all the `classes` that will ever come."""
        if self.threshold or self.metric in OF_DECISIONS:
            raise NetsharpError("partial_fit keeps no threshold; leave it out, and use model_.with_threshold")
        listed: Array | None = None if classes is None else np.unique(np.array(np.asarray(classes).tolist()))
        if not hasattr(self, "model_"):
            if listed is None:
                raise NetsharpError("classes must be passed on the first call to partial_fit")
            self._begin(X, y, self._ordered_classes(listed))
            self._keep_classes(listed)
        elif listed is not None and not np.array_equal(listed, self.classes_):
            raise NetsharpError(f"classes is {listed}, which is not the same as before: {self.classes_}")
        self._continue(X, y, sample_weight)
        return self


class NeuralNetRegressor(TrainedRegressor, _NeuralNet):
    """A neural network that predicts one or several numbers. Targets are scaled inside the model.

    It takes the parameters of NeuralNetClassifier, except `class_weight`, `threshold` and `positive`.
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One pass over these rows."""
        if not hasattr(self, "model_"):
            self._begin(X, y, None)
        self._continue(X, y, sample_weight)
        return self
