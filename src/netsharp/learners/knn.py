"""k nearest neighbours. Fitting only stores the rows; the back end indexes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import is_sparse
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node
from netsharp.learners.learner import Examples, Fitted, Learner, label_scaling, require_room
from netsharp.model.predictor import PREDICTION, PROBABILITIES, TRAINING_ROWS
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, in_label_units
from netsharp.options import COUNT, Rule, one_of
from netsharp.wording import counted

_ANSWERS = "neighbours/answers"
_ROWS_AT_ONCE = 1024
_TINY = 1e-30


@dataclass(frozen=True)
class Neighbours(Learner):
    n_neighbors: int = 5
    weights: Literal["uniform", "distance"] = "uniform"
    metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean"
    rules: ClassVar[dict[str, Rule]] = {
        "n_neighbors": COUNT,
        "weights": one_of(("uniform", "distance")),
        "metric": one_of(("euclidean", "manhattan", "cosine")),
    }
    tasks = ("classify", "regress")
    most_categories = 100

    @property
    def description(self) -> str:
        return f"k nearest neighbours, k = {self.n_neighbors:,}"

    @property
    def ignores_shifts(self) -> bool:
        return self.metric != "cosine"

    @property
    def squares_features(self) -> bool:
        return self.metric == "euclidean"

    def fit(self, examples: Examples) -> Fitted:
        points = self._points(examples)
        # Padded to a round size, so that the folds of a search share their compiled code.
        answers = np.zeros(
            (1 << len(points).bit_length(), *examples.targets.shape[1:]),
            np.int32 if examples.class_count else np.float32,
        )
        scaling = label_scaling(examples)
        answers[: len(points)] = (examples.targets - scaling.get(TARGET_OFFSET, 0)) / scaling.get(
            TARGET_SPREAD, 1
        )
        arrays = {TRAINING_ROWS: points, _ANSWERS: answers, **scaling}
        outputs = self.outputs(examples.node, arrays, examples.class_count)
        return Fitted(outputs, arrays, {"n_samples_fit": len(points)})

    def outputs(self, rows: Node, arrays: Mapping[str, Array], class_count: int) -> dict[str, Node]:
        (distances, positions), answers = self.search(rows, arrays[TRAINING_ROWS]), arrays[_ANSWERS]
        found = g.gather(g.state(_ANSWERS, answers.shape, "int32" if class_count else "float32"), positions)
        if self.weights == "distance":  # rows at no distance share all the weight
            nearest = g.slice_axis(distances, 1, 0, 1)
            votes = g.select(g.equal(distances, 0), 1, nearest / distances)
        else:  # a distance that overflows spoils the answer, which is then refused
            votes = 1 + (distances - distances)
        values = (
            g.one_hot(found, class_count)
            if class_count
            else g.reshape(found, (*positions.shape, answers[0].size))
        )
        totals = g.reduce_sum(values * g.reshape(votes, (*votes.shape, 1)), 1)
        means = totals / g.reduce_sum(votes, 1, keepdims=True)
        if class_count:
            return {PREDICTION: g.argmax(totals), PROBABILITIES: means}
        means = in_label_units(means, arrays[TARGET_SPREAD].shape) if TARGET_SPREAD in arrays else means
        return {PREDICTION: g.reshape(means, (BATCH,)) if means.shape[1] == 1 else means}

    def search(self, rows: Node, points: Array) -> tuple[Node, Node]:
        """The distances to the nearest points, and their positions."""
        k = int(self.n_neighbors)
        if k > len(points):
            raise NetsharpError(
                f"k is {k:,}, but the model has only {counted(len(points), 'training row')} "
                f"(n_samples = {len(points)}); ask for fewer neighbours"
            )
        stored = g.state(TRAINING_ROWS, points.shape, "uint8" if points.dtype == np.uint8 else "float32")
        if self.metric != "cosine":
            distances, positions = g.nearest(rows, stored, k, self.metric)
            return g.sqrt(distances) if self.metric == "euclidean" else distances, positions
        largest = g.reduce_max(abs(rows), 1, keepdims=True)
        rows = rows / g.maximum(largest, _TINY)
        unit = rows / g.maximum(g.sqrt(g.reduce_sum(rows * rows, 1, keepdims=True)), _TINY)
        distances, positions = g.nearest(g.pad(unit, 1, 0, 1), stored, k, "euclidean")
        return g.select(largest > 0, distances * 0.5, 1), g.select(largest > 0, positions, g.iota(k))

    def _points(self, examples: Examples) -> Array:
        """A copy of the rows to store, so that the model outlasts changes to the user's array."""
        features = examples.features
        if is_sparse(features):
            require_room(*features.shape)
        if self.metric != "cosine":
            return np.asarray(features.toarray() if is_sparse(features) else features.copy())
        # Each point has length 1. A row of zeros points along one more axis, so it is at right angles to all.
        points = np.empty((features.shape[0], features.shape[1] + 1), np.float32)
        for start in range(0, len(points), _ROWS_AT_ONCE):
            block = features[start : start + _ROWS_AT_ONCE]
            block = (block.toarray() if is_sparse(block) else block).astype(np.float64)
            lengths = np.sqrt(np.einsum("ij,ij->i", block, block))[:, None]
            points[start : start + len(block)] = np.hstack(
                [block / np.where(lengths > 0, lengths, 1), lengths == 0]
            )
        return points
