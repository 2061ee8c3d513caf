"""The learner: its settings, the search for the number of rounds, and its graph."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, Literal

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import is_sparse
from netsharp.errors import NetsharpError
from netsharp.frontends.forest import Forest
from netsharp.graph import BATCH, Array
from netsharp.learners.learner import Examples, Fitted, Learner
from netsharp.llvm.sizes import round_up
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, in_label_units
from netsharp.options import COUNT, NOT_NEGATIVE, POSITIVE, SHARE, SWITCH, Rule
from netsharp.solvers.boosting.bins import CHUNK, MOST_BINS, Binning, Bins
from netsharp.solvers.boosting.rounds import Booster, Loss, Recipe
from netsharp.solvers.boosting.trees import MOST_LEAVES, Split

_START = "trees/start"
_MOST_ROUNDS, _ROUNDS_UNWATCHED, _LOOKS_IN_A_DOUBLING = 2000, 100, 12
_LEAST_GAIN = 1e-4
_PATIENCE = 2
"""The search ends when the rates of the rounds since the best add up to this."""
_HELD_OUT_SHARE, _ENOUGH_HELD_OUT, _MOST_HELD_OUT, _MOST_SPLITS = 0.2, 3000, 10_000, 5
_MORE_ROUNDS = 1.2
"""All the rows bear more rounds than those of a trial."""
_SAMPLED_ROWS, _VALUES_AT_ONCE = 50_000, 1 << 23
_MOST_BYTES = 1 << 33
_LEAST_CHANCE = 1e-6


def _from_2_to(most: int) -> Rule:
    return lambda x: isinstance(x, Integral) and 2 <= int(x) <= most, f"a whole number from 2 to {most}"


@dataclass(frozen=True)
class Boosting(Learner):
    """What is None is chosen by the number of rows."""

    learning_rate: float | None = None
    max_iter: int | None = None
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 5
    l2_regularization: float = 5.0
    max_features: float = 0.4
    subsample: float | None = None
    max_bins: int = MOST_BINS
    early_stopping: bool | Literal["auto"] = "auto"
    rules: ClassVar[dict[str, Rule]] = {
        "learning_rate": POSITIVE,
        "max_iter": COUNT,
        "max_leaf_nodes": _from_2_to(MOST_LEAVES),
        "max_depth": COUNT,
        "min_samples_leaf": COUNT,
        "l2_regularization": NOT_NEGATIVE,
        "max_features": SHARE,
        "subsample": SHARE,
        "max_bins": _from_2_to(MOST_BINS),
        "early_stopping": (lambda value: SWITCH[0](value) or str(value) == "auto", 'True, False or "auto"'),
    }
    tasks = ("classify", "regress")
    description = "gradient-boosted trees"
    ignores_shifts = is_random = is_tuned = splits_columns = True

    def fit(self, examples: Examples) -> Fitted:
        job = self.job(examples)
        watches = self.max_iter is None if self.early_stopping == "auto" else self.early_stopping
        rounds, booster = self.max_iter or _ROUNDS_UNWATCHED, None
        if watches and (splits := _held_out_rows(examples)):
            trials = [job.booster(rows) for rows in splits]
            rounds, _ = best_rounds(trials, most := self.max_iter or _MOST_ROUNDS)
            # So few rows of so many would add less than they cost in a second fit.
            booster = trials[0] if 10 * len(splits[0]) <= len(examples.targets) else None
            rounds = rounds if booster else for_all_rows(rounds, most)
        return job.fitted(rounds, booster)

    def job(self, examples: Examples) -> "BoostingJob":
        return BoostingJob(examples, self._recipe(examples), self.max_bins)

    def _recipe(self, examples: Examples) -> Recipe:
        thousands = len(examples.targets) / 1000
        return Recipe(
            self.learning_rate
            or min(0.2, 0.035 * (max(1, thousands) * max(1, examples.class_count / 3)) ** 0.3),
            self.max_leaf_nodes or int(np.clip(14 * thousands**0.3, 8, 64)),
            self.max_depth or 8,
            self.min_samples_leaf,
            self.l2_regularization,
            self.subsample or 0.8 / max(1, thousands / 10) ** 0.4,
            self.max_features,
            int(examples.rng.integers(2**31)),
        )


def _held_out_rows(examples: Examples) -> list[Array]:
    """One or more sets of rows to stop by. A small table gets several, since one would stop at random."""
    count, weights = len(examples.targets), examples.weights
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / count)
    splits = (
        examples.held_out(share)
        for _ in range(min(_MOST_SPLITS, math.ceil(_ENOUGH_HELD_OUT / (share * count))))
    )
    return [rows for rows in splits if 0 < np.count_nonzero(weights[rows]) < np.count_nonzero(weights)]


def best_rounds(trials: list[Booster], most: int = _MOST_ROUNDS) -> tuple[int, list[Array]]:
    """Grows them side by side until their held-out loss has long stopped falling. Gives their scores too."""
    least, best, scores, rounds = math.inf, 1, [], 0
    while rounds < min(most, best + 10 + _PATIENCE / trials[0].recipe.rate):
        rounds = min(most, rounds + 1 + rounds // _LOOKS_IN_A_DOUBLING)
        for booster in trials:
            booster.grow(rounds)
        if (loss := sum(booster.held_out_loss for booster in trials)) < least * (1 - _LEAST_GAIN):
            least, best, scores = loss, rounds, [booster.held_out_scores() for booster in trials]
    return best, scores


def for_all_rows(rounds: int, most: int = _MOST_ROUNDS) -> int:
    return min(most, round(rounds * _MORE_ROUNDS))


class BoostingJob:
    """The binned rows and the labels as the solver takes them."""

    def __init__(self, examples: Examples, recipe: Recipe, most_bins: int) -> None:
        self._examples, self.recipe, classes = examples, recipe, examples.class_count
        self.rows = len(examples.targets)
        self._weights = examples.weights / examples.weights.mean(where=examples.weights > 0)
        self._binning, self._bins = _binned(examples, most_bins, recipe.leaves)
        of_numbers: Loss = "absolute" if examples.is_absolute else "squared"
        self._loss: Loss = "softmax" if classes > 2 else "logistic" if classes else of_numbers
        self._targets = examples.targets
        self._scaling = {}
        if not classes:
            offset = np.average(examples.targets, 0, self._weights).astype(np.float32)
            spread = np.sqrt(np.average((examples.targets - offset) ** 2, 0, self._weights)).astype(
                np.float32
            )
            scaled = (examples.targets - offset) / np.where(spread > 0, spread, 1)
            self._targets = scaled.reshape(len(scaled), -1)
            self._scaling = {TARGET_OFFSET: np.asarray(offset), TARGET_SPREAD: np.asarray(spread)}

    def booster(self, held_out: Array) -> Booster:
        weights = self._weights.copy()
        weights[held_out] = 0
        watched, threads = self._weights - weights, self._examples.threads
        return Booster(
            self._bins,
            self._loss,
            self._targets,
            self._start(weights),
            weights,
            watched,
            self.recipe,
            threads,
        )

    def _start(self, weights: Array) -> Array:
        """The best scores that ignore the features."""
        if self._loss == "absolute":
            return np.asarray(np.quantile(self._targets, 0.5, 0, method="inverted_cdf", weights=weights))
        if not (classes := self._examples.class_count):
            return np.asarray(np.average(self._targets, 0, weights))
        logits = np.log(np.bincount(self._targets, weights, classes) / weights.sum() + _LEAST_CHANCE)
        return np.asarray(logits if classes > 2 else logits[-1:] - logits[0])

    def in_label_units(self, scores: Array) -> Array:
        """A booster's scores as numbers or as each class's logit."""
        if self._scaling:
            return np.asarray(scores * self._scaling[TARGET_SPREAD] + self._scaling[TARGET_OFFSET])
        return scores if scores.shape[1] > 1 else scores * [-0.5, 0.5]

    def fitted(self, rounds: int, booster: Booster | None = None) -> Fitted:
        """The model of so many rounds: of that booster, or of a new one on all the rows."""
        booster = booster or self.booster(np.zeros(0, int))
        booster.grow(rounds)
        splits, values = booster.trees(rounds)
        columns, cuts = (splits[..., field].clip(0) for field in (Split.COLUMN, Split.CUT))
        thresholds = self._binning.thresholds(columns, cuts // 2)
        sources, outputs = self._binning.sources[columns], len(booster.start)
        forest = Forest(splits[..., Split.LEAF], sources, thresholds, cuts % 2, values[..., None], outputs)
        sums, arrays = forest.sums(self._examples.node)
        scores = sums + g.state(_START, (outputs,))
        arrays |= {_START: booster.start.astype(np.float32), **self._scaling}
        if self._scaling:
            shape = self._scaling[TARGET_SPREAD].shape
            answers = in_label_units(scores, shape)
            answers = g.reshape(answers, (BATCH,)) if outputs == 1 else answers
            return Fitted({PREDICTION: answers}, arrays, {"n_iter": rounds})
        logits = scores if outputs > 1 else g.concat([scores * -0.5, scores * 0.5], 1)
        answers_by_name = {PREDICTION: g.argmax(logits), PROBABILITIES: g.softmax(logits)}
        return Fitted(answers_by_name, arrays, {"n_iter": rounds}, scores)


def _binned(examples: Examples, most_bins: int, leaves: int) -> tuple[Binning, Bins]:
    features, (count, width) = examples.features, examples.features.shape
    if 2 * count * width > _MOST_BYTES or 8 * leaves * width * min(count, most_bins) > _MOST_BYTES:
        raise NetsharpError(
            f"trees would need over {_MOST_BYTES >> 30} GiB for {count:,} rows of {width:,} columns; use "
            "fewer columns or a linear learner"
        )

    def dense(rows: Array | slice) -> Array:
        some = features[rows]
        return np.ascontiguousarray(some.toarray() if is_sparse(some) else some, np.float32)

    weighted = np.flatnonzero(examples.weights)
    size = min(_SAMPLED_ROWS, max(2000, _VALUES_AT_ONCE // width))
    sampled = (
        weighted if len(weighted) <= size else np.sort(examples.rng.choice(weighted, size, replace=False))
    )
    binning, step = Binning(dense(sampled), most_bins), round_up(1 + _VALUES_AT_ONCE // width, CHUNK)
    pieces = (dense(slice(start, start + step)) for start in range(0, count, step))
    return binning, binning.binned(pieces, count, examples.threads)
