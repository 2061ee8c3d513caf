"""The kinds of model that `auto` blends.

Each is first tried on tables that hold rows out, and then fitted to all rows. It gives *scores*, as
[rows, outputs]: the values of the target scale for numbers, and otherwise each class's logit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Features
from netsharp.graph import BATCH, Array, Node
from netsharp.learners.auto.blend import HeldOut
from netsharp.learners.learner import Examples, Fitted
from netsharp.learners.linear import Logistic
from netsharp.learners.trees.boosting import Boosting, BoostingJob, best_rounds, for_all_rows
from netsharp.learners.trees.encoding import TreeEncoding
from netsharp.llvm.blas import one_blas_thread
from netsharp.llvm.pool import thread_limit
from netsharp.model.predictor import PREDICTION
from netsharp.training.fit import train_design
from netsharp.training.job import Job
from netsharp.training.progress import Observer
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.tables.designer import FEW_ROWS, FEWEST_EPOCHS, design_on, size_for
from netsharp.training.recipes.tables.encoding import learn_encoding
from netsharp.training.recipes.tables.ensemble import Size
from netsharp.training.recipes.tables.objective import pooled
from netsharp.training.recipes.tables.table import Table
from netsharp.training.recipes.tables.target_scale import TargetScale
from netsharp.training.result import TrainingResult

_SCORES = "member/scores"
_MOST_LINEAR_VALUES = 1 << 23
_PENALTIES = (3000, 300, 30, 3, 0.3, 0.03)
_EXACT = 0.3
"""Labels are exact if under this share of the loss of guessing is left. Each pair is for noisy and exact."""
_WIDTHS, _RAMPS, _TRIAL_EPOCHS, _EPOCHS = (64, 128), (256, 384), (16, 28), (28, 64)
_MEMBERS, _ROWS_FOR_ALL_EPOCHS = 4, 7000


class Part(NamedTuple):
    """A fitted model's scores as a graph, with its arrays."""

    scores: Node
    arrays: dict[str, Array]


class Trees:
    def trials(self, tables: Sequence[Table]) -> list[Array]:
        jobs = [self._job(table)[0] for table in tables]
        firsts = [len(table.problem.training_rows) for table in tables]
        boosters = [job.booster(np.arange(first, job.rows)) for job, first in zip(jobs, firsts, strict=True)]
        self._rounds, scores = best_rounds(boosters)
        return [job.in_label_units(found) for job, found in zip(jobs, scores, strict=True)]

    def fit(self, table: Table) -> Part:
        job, encoding = self._job(table)
        return _part(job.fitted(for_all_rows(self._rounds)), encoding.arrays)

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
        least, best = np.inf, list[Array]()
        for penalty in _PENALTIES:
            scores = [fitter.held_out_scores(penalty) for fitter in fitters]
            loss = HeldOut.of(tables, [scores]).loss(np.ones(1))
            if best and not loss < least:
                break
            least, best, self._penalty = loss, scores, penalty
        return best

    def fit(self, table: Table) -> Part:
        return _LinearFitter(table).part(self._penalty)


class _LinearFitter:
    def __init__(self, table: Table) -> None:
        self._table, self._encoding = table, learn_encoding(table, most_ramps=0)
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


class Network:
    """A small ensemble of the default network. Where the labels are noisy, a larger one learns no more."""

    def __init__(
        self, job: Job, scales: Sequence[TargetScale | None], first: Table, unexplained: float
    ) -> None:
        """There is a scale for each trial. The first is also the final model's."""
        self._job, self._scales = job, scales
        self._is_wide = self._is_exact(unexplained)
        self.first_design = self._design(first, scales[0], _TRIAL_EPOCHS[self._is_wide])

    def trials(self, tables: Sequence[Table], observer: Observer) -> list[Array]:
        self.first = train_design(self._job, tables[0].problem, self.first_design, observer)
        later = zip(tables[1:], self._scales[1:], strict=True)
        results = [self.first, *(self._trained(*trial, _TRIAL_EPOCHS[self._is_wide]) for trial in later)]
        return [x.answered(x.validation_rows).outputs[_SCORES] for x in results]

    def fit(self, table: Table, unexplained: float) -> Part:
        predictor = self._trained(
            table, self._scales[0], _EPOCHS[self._is_exact(unexplained)]
        ).model.predictor
        return Part(predictor.program.outputs[_SCORES], predictor.arrays)

    def _is_exact(self, unexplained: float) -> bool:
        return unexplained * (self._scales[0].share_left if self._scales[0] else 1) < _EXACT

    def _design(self, table: Table, scale: TargetScale | None, epochs: int) -> Design:
        encoding = learn_encoding(table, _RAMPS[self._is_wide])
        size = size_for(encoding)
        if len(table.rows) >= FEW_ROWS:
            epochs = round(epochs * min(1, _ROWS_FOR_ALL_EPOCHS / len(table.rows)) ** 0.5)
            epochs = max(FEWEST_EPOCHS, min(epochs, size.epochs * size.members // _MEMBERS))
            size = Size(min(_MEMBERS, size.members), _WIDTHS[self._is_wide], epochs, size.batch_size)
        design = design_on(encoding, size, scale)
        outputs = {**design.objective.outputs, _SCORES: pooled(design.network.output, table.problem)}
        return replace(design, objective=replace(design.objective, outputs=outputs))

    def _trained(self, table: Table, scale: TargetScale | None, epochs: int) -> TrainingResult:
        return train_design(self._job, table.problem, self._design(table, scale, epochs))


def _examples(table: Table, rows: Array, features: Features, node: Node) -> Examples:
    problem, threads = table.problem, thread_limit(table.problem.settings.threads)
    return replace(
        Examples.plain(
            features, node, table.labels[rows], threads, problem.rng, len(problem.targets.classes)
        ),
        row_weights=None if problem.row_weights is None else problem.row_weights[rows],
        is_absolute=problem.settings.is_absolute,
    )


def _part(fitted: Fitted, arrays: dict[str, Array]) -> Part:
    if (scores := fitted.scores) is None:
        scores = g.reshape(answers := fitted.outputs[PREDICTION], (BATCH, *(answers.shape[1:] or (1,))))
    elif scores.shape[1] == 1:
        scores = g.concat([scores * -0.5, scores * 0.5], 1)
    return Part(scores, arrays | dict(fitted.arrays))
