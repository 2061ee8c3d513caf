"""The kinds of model that `auto` blends.

Each is first tried on tables that hold rows out, and then fitted to all rows. It gives *scores*, as
[rows, outputs]: the values of the target scale for numbers, and otherwise each class's logit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Features
from netsharp.graph import BATCH, Array, Node
from netsharp.learners.auto.blend import HeldOut
from netsharp.learners.learner import Examples, Fitted
from netsharp.learners.linear import Logistic
from netsharp.learners.trees.boosting import Boosting, BoostingJob, best_rounds
from netsharp.learners.trees.encoding import TreeEncoding
from netsharp.llvm.blas import one_blas_thread
from netsharp.llvm.pool import thread_limit
from netsharp.model.predictor import PREDICTION
from netsharp.training.fit import train_design
from netsharp.training.job import Job
from netsharp.training.progress import Observer
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.tables.designer import choose_size, design_on
from netsharp.training.recipes.tables.encoding import learn_encoding
from netsharp.training.recipes.tables.ensemble import Size
from netsharp.training.recipes.tables.objective import pooled
from netsharp.training.recipes.tables.table import Table
from netsharp.training.recipes.tables.target_scale import TargetScale
from netsharp.training.result import TrainingResult

_SCORES = "member/scores"
_MOST_LINEAR_VALUES = 1 << 23
_PENALTIES = (300, 30, 3, 0.3, 0.03, 0.003)


class Part(NamedTuple):
    """A fitted model's scores as a graph, with its arrays."""

    scores: Node
    arrays: dict[str, Array]


class Trees:
    def trials(self, tables: Sequence[Table]) -> list[Array]:
        jobs = [self._job(table)[0] for table in tables]
        firsts = [len(table.problem.training_rows) for table in tables]
        boosters = [job.booster(np.arange(first, job.rows)) for job, first in zip(jobs, firsts, strict=True)]
        self.rounds, scores = best_rounds(boosters)
        return [job.in_label_units(found) for job, found in zip(jobs, scores, strict=True)]

    def fit(self, table: Table) -> list[Part]:
        job, encoding = self._job(table)
        return [_part(job.fitted(self.rounds), encoding.arrays)]

    def _job(self, table: Table) -> tuple[BoostingJob, TreeEncoding]:
        """Its rows are those to train on, and then those held out."""
        encoding, problem = TreeEncoding(table), table.problem
        features, rows = encoding.training_features(), problem.training_rows
        if len(held_out := problem.validation_rows):
            features, rows = np.vstack([features, encoding.features(held_out)]), np.append(rows, held_out)
        return Boosting().job(_examples(table, rows, features, encoding.node)), encoding


class Linear:
    """Ridge or logistic regression, on the network's inputs without their ramps."""

    def trials(self, tables: Sequence[Table]) -> list[Array]:
        fitters = [_LinearFitter(table) for table in tables]
        least, best = np.inf, []
        for penalty in _PENALTIES:
            scores = [fitter.held_out_scores(penalty) for fitter in fitters]
            loss = HeldOut.of(tables, [scores]).loss(np.ones(1))
            if best and not loss < least:
                break
            least, best, self.penalty = loss, scores, penalty
        return best

    def fit(self, table: Table) -> list[Part]:
        return [_LinearFitter(table).part(self.penalty)]


class _LinearFitter:
    def __init__(self, table: Table) -> None:
        self._table, self._encoding = table, learn_encoding(table, is_linear=True)
        node, rows = self._encoding.values, table.problem.training_rows
        # So few weights learn nothing more from further rows.
        rows = rows[:: 1 + len(rows) * node.shape[1] // _MOST_LINEAR_VALUES]
        features = table.computed(node, self._encoding.arrays, rows, in_training=True)
        self._examples = _examples(table, rows, features, g.for_prediction([node])[0])
        self._held_out = table.computed(node, self._encoding.arrays, table.problem.validation_rows)
        self._ridge = None if self._examples.class_count else _ridge(self._examples)

    def _solved(self, penalty: float) -> tuple[Array, Array]:
        """The weights as [inputs, outputs], and the intercepts."""
        if self._ridge:
            return self._ridge(penalty)
        details = Logistic(1 / penalty, tol=1e-3).fit(self._examples).details
        weights, intercepts = details["coef"].T, details["intercept"]
        return (
            (weights, intercepts)
            if len(intercepts) > 1
            else (weights * [-0.5, 0.5], intercepts * [-0.5, 0.5])
        )

    def held_out_scores(self, penalty: float) -> Array:
        weights, intercepts = self._solved(penalty)
        with one_blas_thread(self._held_out.size):
            return np.asarray(self._held_out @ weights.astype(np.float32) + intercepts)

    def part(self, penalty: float) -> Part:
        arrays = dict(
            zip(("weights", "intercepts"), (x.astype(np.float32) for x in self._solved(penalty)), strict=True)
        )
        weights, intercepts = (g.state(name, array.shape) for name, array in arrays.items())
        return Part(self._examples.node @ weights + intercepts, self._encoding.arrays | arrays)


def _ridge(examples: Examples) -> Callable[[float], tuple[Array, Array]]:
    """Gives a function from the penalty to the weights and the intercepts."""
    roots = np.sqrt(examples.weights / examples.weights.mean())[:, None]
    means = [np.average(x, 0, examples.weights) for x in (examples.features, examples.targets)]
    x, y = (examples.features - means[0]) * roots, (examples.targets - means[1]) * roots
    is_wide = x.shape[1] > len(x)
    with one_blas_thread(x.size):
        products, wanted = (x @ x.T, y) if is_wide else (x.T @ x, x.T @ y)

    def solved(penalty: float) -> tuple[Array, Array]:
        with one_blas_thread(x.size):
            found = np.linalg.solve(products + penalty * np.eye(len(products)), wanted)
            weights = x.T @ found if is_wide else found
            return weights, means[1] - means[0] @ weights

    return solved


class Networks:
    """Small ensembles of the default network. That of the first trial is kept, so its work is not lost."""

    first: TrainingResult

    def __init__(self, job: Job, scale: TargetScale | None, first: Table) -> None:
        self._job, self._scale, self._first_table = job, scale, first
        self.first_design = self._design(first)

    def train_first(self, observer: Observer) -> None:
        self.first = train_design(self._job, self._first_table.problem, self.first_design, observer)

    def trials(self, tables: Sequence[Table]) -> list[Array]:
        results = [self.first, *map(self._trained, tables[1:])]
        return [x.model.predictor.run(x.problem.dataset.inputs, x.validation_rows)[_SCORES] for x in results]

    def fit(self, table: Table) -> list[Part]:
        predictors = [result.model.predictor for result in (self.first, self._trained(table))]
        return [Part(predictor.program.outputs[_SCORES], predictor.arrays) for predictor in predictors]

    def _design(self, table: Table) -> Design:
        design = design_on(table, self._scale, _size)
        outputs = {**design.objective.outputs, _SCORES: pooled(design.network.output, table.problem)}
        return replace(design, objective=replace(design.objective, outputs=outputs))

    def _trained(self, table: Table) -> TrainingResult:
        return train_design(self._job, table.problem, self._design(table))


def _size(rows: int, inputs: int, outputs: int) -> Size:
    return replace(choose_size(rows, inputs, outputs), members=4, width=128, epochs=32)


def _examples(table: Table, rows: Array, features: Features, node: Node) -> Examples:
    problem, classes = table.problem, len(table.problem.targets.classes)
    return Examples(
        features,
        node,
        np.zeros(node.shape[1]),
        table.labels[rows],
        classes,
        None if problem.row_weights is None else problem.row_weights[rows],
        np.ones(classes),
        thread_limit(problem.settings.threads),
        problem.rng,
        partial(problem.copies.places, rows),
        lambda _: rows[:0],
    )


def _part(fitted: Fitted, arrays: dict[str, Array]) -> Part:
    if (scores := fitted.scores) is None:
        scores = g.reshape(answers := fitted.outputs[PREDICTION], (BATCH, *(answers.shape[1:] or (1,))))
    elif scores.shape[1] == 1:
        scores = g.concat([scores * -0.5, scores * 0.5], 1)
    return Part(scores, arrays | dict(fitted.arrays))
