"""Learning from text. A linear model turns each text into scores, which any learner then takes as columns.

A row's scores in training come from a model that had not learned from it, so the learner trusts them only
as far as they will hold for new rows.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.data.dataset import FEATURES, column_name, feature_names
from netsharp.data.schema import NUMBER, Ranges
from netsharp.data.texts import Texts
from netsharp.errors import Message, NetsharpError, Option
from netsharp.graph import Array, Node
from netsharp.graph.leaves import Input
from netsharp.graph.node import rewrite
from netsharp.learners.auto.fit import train_auto
from netsharp.learners.calibration import SHARPNESS, fit_sharpness
from netsharp.learners.finishing import finished
from netsharp.learners.fit import ClassicResult, train_classic
from netsharp.learners.learner import Examples, Fitted, Learner
from netsharp.learners.linear import LeastSquares, Logistic
from netsharp.learners.sentence_encoders import USUAL_ENCODER, find_encoder
from netsharp.llvm.pool import thread_limit
from netsharp.model import Model, Schema
from netsharp.model.inputs import as_dataset
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.model.text.encoder import SentenceEncoder
from netsharp.model.text.layer import ENCODER, LETTERS, PREFIX, TextLayer, TextPredictor, vectors_of
from netsharp.model.text.ngrams import find_ngrams, is_word, letters_for
from netsharp.options import Label, Settings
from netsharp.solvers.bags import Bags, Solution, bags_of, solve_bags
from netsharp.training import Observer, Outcome, TrainingResult
from netsharp.training.job import Job
from netsharp.training.problem.folds import dealt_places
from netsharp.training.problem.preparation import schema_for
from netsharp.training.problem.problem import stream
from netsharp.training.recipes.hub import UnavailableError

NO_ENCODER = "none"
_FOLDS, _FOLDS_IF_LARGE, _LARGE_WORK = 5, 3, 1 << 21
_FEWEST_ROWS, _MOST_NGRAMS, _MOST_WEIGHTS = 2, 1 << 18, 1 << 24
_WORD_BOOST, _COSTS = 2, {True: 1.0, False: 0.5}
_ROWS_A_COLUMN, _SAMPLED_ROWS = 20, 20_000
_MOST_TOKENS, _SAMPLED_TEXTS = 1_000_000, 200
"""Unasked, the encoder is tried only if that takes no more than a minute or two."""
_LEAST_GAIN = 0.02
"""The share of the held-out loss that it must remove, to be worth its size and time."""
_INTERCEPTS = "intercepts of text"
"""The graph adds them, so that the empty text has the scores 0 in every column."""


@dataclass(frozen=True)
class TextAlone(Learner):
    """For a table of one text and nothing else, whose scores only need calibrating."""

    tasks = ("classify", "regress")
    description = "a linear model of the text"
    ignores_shifts, is_tuned = False, True

    def fit(self, examples: Examples) -> Fitted:
        if examples.class_count <= 2:
            return replace(
                (Logistic(10) if examples.class_count else LeastSquares()).fit(examples), details={}
            )
        scores = examples.features
        margins = np.take_along_axis(scores, examples.targets[:, None], 1) - scores
        chances = g.softmax(examples.node * g.state(SHARPNESS))
        arrays = {SHARPNESS: fit_sharpness(examples, margins.__getitem__)}
        return Fitted({PREDICTION: g.argmax(chances), PROBABILITIES: chances}, arrays)


class _Fit(NamedTuple):
    keys: Array
    bags: Bags
    solution: Solution


class TextStage:
    """Learns the text layer, and converts between the user's table and the one with scores for text."""

    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        text_model: str | os.PathLike[str] | None,
        sample_weight: Any = None,
        classes: Sequence[Label] | None = None,
    ) -> None:
        assert data.texts
        self._is_alone, self._weights_and_classes = data.features.shape[1] == 1, (sample_weight, classes)
        self._is_dated = is_dated = bool(data.split_key and data.split_key.is_date)
        if is_dated and settings.folds:
            raise NetsharpError(
                "with text and a date to split by, the latest rows are the validation; leave out ",
                Option("folds"),
            )
        # No score of a row that stands for the future may come from rows after it, so those stay out.
        own = replace(
            settings, folds=None, validation_fraction=settings.validation_fraction if is_dated else 0
        )
        self._problem = problem = Job(data, None, own, sample_weight, classes).problem()
        self._data, self._texts, self._threads = data, data.texts, thread_limit(settings.threads)
        self._positions = problem.schema.text_positions
        self._others = [at for at in range(data.features.shape[1]) if at not in self._positions]
        self._targets = self._scaled_targets()
        rows, self._folds = problem.training_rows, np.full(data.rows, -1)
        self._folds[rows] = dealt_places(problem, rows) % (
            _FOLDS if self._targets.size < _LARGE_WORK else _FOLDS_IF_LARGE
        )
        self._costs = np.zeros(data.rows)
        self._costs[rows] = (weights := problem.weights_of(rows)) * (
            _COSTS[bool(problem.targets.classes)] / weights.mean()
        )

        self.notes: list[str] = []
        self._arrays = {LETTERS: letters_for(data.texts)}
        fits = [self._of_ngrams(position) for position in self._positions]
        if encoder := self._encoder(os.fspath(text_model) if text_model else None):
            better = [
                self._with_vectors(fit, encoder, at) for fit, at in zip(fits, self._positions, strict=True)
            ]
            if text_model or self._loss(better) < (1 - _LEAST_GAIN) * self._loss(fits):
                fits, self._arrays = (
                    better,
                    self._arrays | {ENCODER + name: x for name, x in encoder.arrays.items()},
                )
        for number, fit in enumerate(fits):
            self._arrays |= {f"{PREFIX}{number}/{name}": x for name, x in _parts(fit).items()}
        counts = (
            f"{len(fit.keys):,} hashed n-grams of column {column_name(data, at)}"
            for fit, at in zip(fits, self._positions, strict=True)
        )
        self._facts = {
            "Text": ", ".join(counts) + ", and a sentence encoder" * bool(fits[0].bags.vector_width)
        }
        self._intercepts = np.concatenate([fit.solution.weights[-1] for fit in fits])
        scores = np.hstack([fit.solution.left_out for fit in fits])
        self.rows = self._with_scores(data, scores)
        """The training data as the learner is to get it."""

    def fit_auto(
        self, settings: Settings, observer: Observer | None, validation: Dataset | None
    ) -> ClassicResult | TrainingResult:
        """The default learner, on `rows`."""
        if not self._is_alone:
            return train_auto(self.rows, settings, observer, *self._weights_and_classes, validation)
        # Every row has honest scores already, so all are validated on.
        is_split = validation or settings.validation_fraction is not None or self._is_dated
        settings = replace(
            settings, normalizer="none", folds=settings.folds or (None if is_split else _FOLDS)
        )
        return finished(
            train_classic(self.rows, TextAlone(), settings, observer, *self._weights_and_classes, validation)
        )

    def _scaled_targets(self) -> Array:
        """Signs for each class, or of two for the second; or else numbers of size 1."""
        targets = self._problem.targets
        if count := len(targets.classes):
            return np.where(targets.values[:, None] == np.arange(count == 2, count), 1, -1).astype(np.int8)
        values, rows = (
            _standardised(targets.values.reshape(len(targets.values), -1)),
            self._problem.training_rows,
        )
        columns = self._problem.schema.all_columns
        numeric = [at for at in self._others if columns[at].kind != "category"]
        if not 0 < _ROWS_A_COLUMN * len(numeric) <= len(rows):
            return values
        # What a strong column explains would be noise to the text's model, so it gets what is left.
        others, some = _standardised(self._data.features[:, numeric]), rows[:: 1 + len(rows) // _SAMPLED_ROWS]
        return _standardised(values - others @ np.linalg.lstsq(others[some], values[some], rcond=1e-6)[0])

    def _numbers(self, position: int) -> Array:
        return self._texts.numbers(self._data.features[:, position].astype(np.float32))

    def _of_ngrams(self, position: int) -> _Fit:
        """An n-gram of a single text teaches little, and might give that text away, so it is dropped."""
        numbers = self._numbers(position)
        keys, listed, starts, counts = find_ngrams(self._texts, numbers, self._arrays[LETTERS])
        most = min(_MOST_NGRAMS, _MOST_WEIGHTS // self._targets.shape[1])
        kept = np.flatnonzero(counts >= _FEWEST_ROWS)
        kept = kept[np.argsort(-counts[kept], kind="stable")[:most]] if len(kept) else np.zeros(0, int)
        rarities = np.log((1 + len(numbers)) / (1 + counts[kept])) + 1
        squares = np.square(rarities * np.where(is_word(keys[kept]), _WORD_BOOST, 1)).astype(np.float32)
        new_numbers = np.full(len(keys) + 1, -1, np.int32)
        new_numbers[kept] = np.arange(len(kept))
        # With no n-gram at all, one that never occurs keeps the arrays from being empty.
        keys, squares = (keys[kept], squares) if len(kept) else (np.ones(1, np.int32), np.ones(1, np.float32))
        return self._solved(keys, bags_of(listed, starts, new_numbers, squares))

    def _solved(self, keys: Array, bags: Bags) -> _Fit:
        rng, are_signs = stream(self._problem.settings, "text"), bool(self._problem.targets.classes)
        return _Fit(
            keys,
            bags,
            solve_bags(bags, self._targets, are_signs, self._costs, self._folds, rng, self._threads),
        )

    def _with_vectors(self, fit: _Fit, encoder: SentenceEncoder, position: int) -> _Fit:
        distinct, places = np.unique(self._numbers(position), return_inverse=True)
        vectors = vectors_of(encoder, self._texts, distinct, self._threads)[places]
        return self._solved(fit.keys, fit.bags._replace(vectors=vectors, vector_width=encoder.width))

    def _encoder(self, name: str | None) -> SentenceEncoder | None:
        if name or not (find_spec("tokenizers") and find_spec("huggingface_hub")):
            return find_encoder(name) if name and name.lower() != NO_ENCODER else None
        try:
            encoder = find_encoder(USUAL_ENCODER)
        except UnavailableError as error:
            self.notes.append(f"no sentence encoder was tried, since {error.cause}")
            return None
        count = len(self._texts) - 1
        lengths = list(
            map(len, encoder.tokens(self._texts.spelled(np.arange(count)[:: 1 + count // _SAMPLED_TEXTS])))
        )
        if (
            not lengths or np.median(lengths) >= encoder.settings.most_tokens
        ):  # it would read only their start
            return None
        if np.mean(lengths) * count > _MOST_TOKENS:
            advice = Option("text_model", USUAL_ENCODER, lead="pass")
            self.notes.append(
                Message("a sentence encoder would take minutes on so much text; to try one, ", advice)
            )
            return None
        return encoder

    def _loss(self, fits: Sequence[_Fit]) -> float:
        """That of the left-out scores, summed over the columns."""
        targets, losses = self._targets, []
        for scores in (fit.solution.left_out for fit in fits):
            errors = (1 - targets * scores).clip(0) if self._problem.targets.classes else targets - scores
            losses.append(float(self._costs @ np.square(errors).sum(1)))
        return sum(losses)

    def _with_scores(self, data: Dataset, scores: Array) -> Dataset:
        names, targets = feature_names(data, data.features.shape[1]), self._problem.targets
        outputs = targets.classes if len(targets.classes) > 2 else range(1, 1 + self._targets.shape[1])
        more = [
            f"{names[at]} (text{f': {x}' * (len(outputs) > 1)})" for at in self._positions for x in outputs
        ]
        return replace(
            data,
            features=np.hstack([data.features[:, self._others], scores], dtype=np.float32),
            feature_names=(*(names[at] for at in self._others), *more),
            columns=(*((data.columns or ())[at] for at in self._others), *[NUMBER] * len(more)),
            texts=None,
            source=None,
            derived_columns=len(more),
        )

    def scored(self, other: Dataset) -> Dataset:
        """Other rows, such as those to validate on, as the learner is to get them."""
        schema = replace(schema_for(self._data), scores_a_text=self._targets.shape[1])
        other, layer = as_dataset(other, schema=schema), TextLayer(schema, self._arrays)
        scores = layer.scores(other.features.astype(np.float32), other.texts or Texts.of([]), self._threads)
        return self._with_scores(other, scores + self._intercepts)

    def model(self, inner: Model) -> Model:
        """The model of the user's table, from one of the table with scores."""
        schema, data = inner.schema, self._data
        columns = list(data.columns or ())
        for at, column in zip(self._others, schema.all_columns, strict=False):
            columns[at] = column
        ranges = schema.ranges and Ranges(
            self._spread(schema.ranges.low, 0),
            self._spread(schema.ranges.high, 0),
            self._spread(schema.ranges.gaps, True),
        )
        schema = replace(
            schema,
            feature_count=len(columns),
            feature_names=data.feature_names,
            columns=tuple(columns),
            source=data.source,
            ranges=ranges,
            background=None
            if schema.background is None
            else self._spread(schema.background, np.nan)[: 1 if self._is_alone else None],
            scores_a_text=self._targets.shape[1],
        )
        join, old = self._joining(schema), inner.predictor
        arrays = {**old.arrays, **self._arrays, _INTERCEPTS: self._intercepts}
        bounds = inner.bounds and replace(
            inner.bounds,
            roots=join(inner.bounds.roots),
            arrays={**inner.bounds.arrays, _INTERCEPTS: self._intercepts},
        )
        return Model(
            schema,
            TextPredictor(schema, join(old.program.outputs), arrays, old.threads, old.device),
            None,
            bounds,
        )

    def _spread(self, values: Array, filler: float) -> Array:
        """Values for the learner's columns, along the last axis, as values for the user's."""
        spread = np.full((*values.shape[:-1], self._data.features.shape[1]), filler, values.dtype)
        spread[..., self._others] = values[..., : len(self._others)]
        return spread

    def _joining(self, schema: Schema) -> Callable[[Any], dict[str, Node]]:
        """Gives a function that feeds a graph of the learner's columns from the model's two inputs."""
        features, scores = (spec.node() for spec in schema.graph_inputs)
        edges = [-1, *self._positions, schema.feature_count]
        runs = [g.slice_axis(features, 1, a + 1, b) for a, b in pairwise(edges) if b > a + 1]
        scores = scores + g.state(_INTERCEPTS, self._intercepts.shape)
        joined = g.concat([*runs, scores], 1) if runs else scores

        def fed(node: Node) -> Node:
            return joined if isinstance(node.op, Input) and node.op.name == FEATURES else node

        return lambda roots: dict(zip(roots, rewrite(list(roots.values()), fed), strict=True))

    def outcome(self, inner: ClassicResult | TrainingResult) -> ClassicResult | TrainingResult:
        """The same for an outcome. Its rows keep the scores that the learner saw."""
        model, problem, count = self.model(inner.model), inner.problem, len(self._positions)
        learned = problem.dataset.features.astype(np.float32, copy=False)
        scores = (learned[:, len(self._others) :] - self._intercepts).reshape(len(learned) * count, -1)
        features = self._spread(learned, 0)
        features[:, self._positions] = np.arange(len(scores)).reshape(-1, count)
        texts = Texts(
            np.zeros(len(scores) + 1, np.uint8),
            np.arange(len(scores) + 2),
            np.vstack([scores, 0 * scores[:1]]),
        )
        dataset = replace(
            problem.dataset,
            features=features,
            feature_names=self._data.feature_names,
            columns=model.schema.columns,
            texts=texts,
        )
        ranges = Ranges(
            *(self._spread(x, 0) for x in (problem.ranges.low, problem.ranges.high, problem.ranges.gaps))
        )
        plan: Any = replace(inner.plan, facts={**inner.plan.facts, **self._facts})
        problem = replace(problem, dataset=dataset, schema=model.schema, ranges=ranges)
        return replace(inner, model=model, plan=plan, problem=problem, left_out=inner.held_out)


def train_with_text(
    data: Dataset,
    settings: Settings,
    text_model: str | None,
    observer: Observer | None,
    sample_weight: Any,
    classes: Sequence[Label] | None,
    validation: Any,
) -> Outcome:
    """Does for a table with text what `train_auto` does for others."""
    stage = TextStage(data, settings, text_model, sample_weight, classes)
    return stage.outcome(stage.fit_auto(settings, observer, validation and stage.scored(validation)))


def _standardised(columns: Array) -> Array:
    """A gap becomes 0."""
    known = np.ma.masked_invalid(columns.astype(np.float64))
    return np.asarray(((known - known.mean(0)) / known.std(0)).filled(0))


def _parts(fit: _Fit) -> dict[str, Array]:
    """The arrays that `ColumnModel` reads."""
    weights, count = fit.solution.weights, len(fit.keys)
    parts = {"keys": fit.keys, "strengths": np.sqrt(fit.bags.squares), "weights": weights[:count]}
    return parts | ({"vector weights": weights[count:-1]} if fit.bags.vector_width else {})
