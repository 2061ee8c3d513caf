"""k nearest neighbours as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from netsharp.data.dataset import FEATURES
from netsharp.errors import NetsharpError
from netsharp.estimators.base import Classifier
from netsharp.estimators.classic import Classic, ClassicRegressor
from netsharp.graph import Array, Node, batch_input
from netsharp.graph.neighbours import DISTANCES, POSITIONS
from netsharp.learners.knn import Neighbours
from netsharp.model import Model
from netsharp.model.predictor import TRAINING_ROWS, Predictor

_OTHER_NAMES: dict[str, Any] = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


@dataclass(eq=False, repr=False)
class _KNeighbors(Classic):
    n_neighbors: int = 5
    _: KW_ONLY
    weights: Literal["uniform", "distance"] | None = "uniform"
    metric: str = "minkowski"
    p: float = 2
    algorithm: str = "auto"
    leaf_size: int = 30
    metric_params: None = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        result = self._fit(X, y, None)
        assert isinstance(result.learner, Neighbours)
        self._neighbours, self._finders = result.learner, dict[tuple[int, bool], Predictor]()
        self._encoder = Predictor({FEATURES: result.encoding.node}, result.encoding.arrays)
        self.effective_metric_ = result.learner.metric
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and the training rows' numbers, each [rows, neighbours], the nearest first.

        Without X, they are those of the training rows, none of which counts as its own neighbour.
        """
        model = self._fitted()
        k = Neighbours(self.n_neighbors if n_neighbors is None else n_neighbors).n_neighbors
        if X is None:
            rows = model.predictor.arrays[TRAINING_ROWS]
            if k >= len(rows):
                raise NetsharpError(
                    f"k is {k:,}, but each training row has only {len(rows) - 1:,} others; "
                    "ask for fewer neighbours"
                )
            width = self._encoder.program.outputs[FEATURES].shape[1]
            found = _without_themselves(
                *self._find(batch_input(FEATURES, (width,)), rows[:, :width], k + 1, True)
            )
        else:
            found = self._find(self._encoder.program.outputs[FEATURES], model.dataset(X).features, k, False)
        distances, positions = found[0].astype(np.float64), found[1].astype(np.int64)
        if not np.isfinite(distances).all():
            raise NetsharpError("the distances overflow float32; scale the features")
        return (distances, positions) if return_distance else positions

    def _fitted(self) -> Model:
        """The model, updated if k or the weights have changed. As in scikit-learn, that needs no new fit."""
        model, fitted, weights = super()._fitted(), self._neighbours, self.weights or "uniform"
        if (self.n_neighbors, weights) != (fitted.n_neighbors, fitted.weights):
            wanted, old = replace(fitted, n_neighbors=self.n_neighbors, weights=weights), model.predictor
            outputs = wanted.outputs(
                self._encoder.program.outputs[FEATURES], old.arrays, len(model.schema.classes or ())
            )
            self.model_ = replace(model, predictor=Predictor(outputs, old.arrays, old.threads))
            self._neighbours = wanted
        return self.model_

    def _made_learner(self) -> Neighbours:
        if self.metric_params:
            raise NetsharpError("metric_params must be None in netsharp, whose metrics have none")
        if self.metric == "minkowski" and self.p not in (1, 2):
            raise NetsharpError(f"p must be 1 (Manhattan) or 2 (Euclidean) in netsharp, not {self.p!r:.60}")
        metric: Any = f"l{self.p:.0f}" if self.metric == "minkowski" else self.metric
        return Neighbours(self.n_neighbors, self.weights or "uniform", _OTHER_NAMES.get(str(metric), metric))

    def _find(self, encoded: Node, rows: Any, k: int, is_encoded: bool) -> tuple[Array, Array]:
        predictor = self.model_.predictor
        if (finder := self._finders.get((k, is_encoded))) is None:
            found = replace(self._neighbours, n_neighbors=k).search(encoded, predictor.arrays[TRAINING_ROWS])
            finder = self._finders[k, is_encoded] = Predictor(
                dict(zip((DISTANCES, POSITIONS), found, strict=True)), predictor.arrays
            )
        finder.threads = predictor.threads
        outputs = finder.run(rows)
        return outputs[DISTANCES], outputs[POSITIONS]


def _without_themselves(distances: Array, positions: Array) -> tuple[Array, Array]:
    """Drop each row from its own neighbours. If its copies crowd it out, drop its last neighbour instead."""
    is_other = positions != np.arange(len(positions))[:, None]
    is_other[is_other.all(1), -1] = False
    return distances[is_other].reshape(len(positions), -1), positions[is_other].reshape(len(positions), -1)


class KNeighborsClassifier(Classifier, _KNeighbors):
    """The vote of the nearest training rows, found exactly. See docs/learners.md."""


class KNeighborsRegressor(ClassicRegressor, _KNeighbors):
    """The mean of the nearest training rows' numbers, found exactly. See docs/learners.md."""
