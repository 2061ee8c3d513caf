"""Turns a table's columns into a learner's numbers: fills gaps, one-hot encodes categories, and scales."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netsharp.data.dataset import Features, column_name, feature_names, is_sparse
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.learners.learner import Learner
from netsharp.model.predictor import Predictor, features_input
from netsharp.model.scaling import Scaling
from netsharp.solvers.matrix import MOST_DENSITY
from netsharp.training.problem.one_hot import Expansion
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.scaling import learn_fills, learn_scaling

_ENCODED = "encoded"
_VALUES_AT_ONCE = 1 << 22
_LEAST_SPREAD = 1e-15


class Encoder:
    """An encoding as a graph, `node`, with its `arrays`. It is learned from the training rows."""

    node: Node
    arrays: dict[str, Array]
    origins: Array
    """What has been subtracted from the user's numbers, if they are not scaled."""
    notes: tuple[str, ...]
    normalizer = "none"

    def training_features(self) -> Features:
        raise NotImplementedError


class Encoding(Encoder):
    """For all learners but trees."""

    def __init__(self, problem: Problem, learner: Learner) -> None:
        self.normalizer = normalizer = problem.settings.normalizer or "auto"
        spread = (problem.ranges.high - problem.ranges.low).max()
        if learner.squares_features and normalizer == "none" and 0 < spread < _LEAST_SPREAD:
            raise NetsharpError(
                f"no feature varies by more than {spread:.2g}, and the squares of such differences vanish in "
                "float32; scale the features"
            )
        schema, features, rows = problem.schema, problem.dataset.features, problem.training_rows
        self._problem, count = problem, schema.feature_count
        self.expansion = Expansion(schema.columns, count, learner.most_categories)
        self._shifts = (
            np.zeros(count) if schema.is_plain else np.array([c.origin for c in schema.columns or ()])
        )
        self.origins = np.zeros(self.expansion.width)
        self.scaling = scaling = learn_scaling(
            features, rows, problem.ranges, problem.rng, normalizer, [slice(0, count)] * bool(schema.image)
        )
        if normalizer == "none" and learner.ignores_shifts:
            self.origins = self._shifts[self.expansion.sources]
        elif normalizer == "none":
            self.scaling = scaling = replace(scaling, offset=-self._shifts.astype(np.float32))
        self.notes = self._notes(learner)
        raw = features_input(count)
        fills = None if schema.image else learn_fills(features, rows)
        filled = raw if fills is None else fills.apply(raw, in_training=True)
        self.node = self.expansion.apply(raw, scaling.apply(filled))
        self.arrays = {**scaling.arrays, **(fills.arrays if fills else {}), **self.expansion.arrays}

    @property
    def input_names(self) -> list[str]:
        schema = self._problem.schema
        names = feature_names(schema, schema.feature_count)
        return self.expansion.input_names(
            schema.feature_names or [f"column {x}" for x in names], schema.columns
        )

    def in_users_units(self, weights: Array, intercepts: Array) -> tuple[Array, Array]:
        """Convert a linear model's weights and intercepts from the encoded inputs to the user's columns."""
        sources, is_number = self.expansion.sources, ~self.expansion.is_one_hot
        offsets = np.where(is_number, (self._shifts + self.scaling.offset)[sources] - self.origins, 0)
        weights = weights * np.where(is_number, self.scaling.factor[sources], 1)
        return weights, intercepts - weights @ offsets

    def training_features(self) -> Features:
        """The encoded training rows. They are sparse if they came so, or if most are one-hot zeros."""
        problem, width = self._problem, self.expansion.width
        features, rows = problem.dataset.features, problem.training_rows
        if not (self.expansion.has_categories or problem.ranges.gaps.any()) and _is_identity(self.scaling):
            return features if len(rows) == features.shape[0] else features[rows]
        if is_sparse(features) or features.shape[1] < MOST_DENSITY * width:
            from scipy import sparse

            return sparse.vstack([sparse.csr_array(block) for _, block in self._blocks()], "csr")
        encoded = np.empty((len(rows), width), np.float32)
        for start, block in self._blocks():
            encoded[start : start + len(block)] = block
        return encoded

    def _notes(self, learner: Learner) -> tuple[str, ...]:
        schema, most = self._problem.schema, learner.most_categories
        columns = enumerate(schema.columns or ()) if self.expansion.has_categories else ()
        crowded = [column_name(schema, at) for at, column in columns if len(column.categories) > most]
        return tuple(
            f"this learner tells only the {most:,} commonest categories of column {name} apart"
            for name in crowded
        )

    def _blocks(self) -> Iterator[tuple[int, Array]]:
        problem, size = self._problem, 1 + _VALUES_AT_ONCE // self.expansion.width
        encoder = Predictor({_ENCODED: self.node}, self.arrays, problem.settings.threads)
        for start in range(0, len(problem.training_rows), size):
            yield (
                start,
                encoder.run(problem.dataset.features, problem.training_rows[start : start + size])[_ENCODED],
            )


def _is_identity(scaling: Scaling) -> bool:
    return scaling.keeps_zeros and scaling.edges is None and bool((scaling.factor == 1).all())
