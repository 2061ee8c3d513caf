"""What training hands back: a model, its scores, and the verdict on them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from netsharp.data import Dataset
from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.model import Evaluation, Model
from netsharp.model.evaluation import evaluate_outputs
from netsharp.training.continuation import Continuation
from netsharp.training.problem.diagnostics import differences
from netsharp.training.problem.problem import Problem
from netsharp.training.progress import Epoch, Outline, Plan
from netsharp.training.verdict import Scored, Verdict, judge


@dataclass(frozen=True, eq=False)
class Answered:
    """Some rows of the data, with a model's outputs for them."""

    rows: Array
    outputs: Mapping[str, Array]

    @staticmethod
    def joined(parts: Iterable["Answered"]) -> "Answered":
        first, *_ = parts = list(parts)
        outputs = {name: np.concatenate([part.outputs[name] for part in parts]) for name in first.outputs}
        return Answered(np.concatenate([part.rows for part in parts]), outputs)

    def only(self, rows: Array) -> "Answered":
        """Those among the given rows, in order."""
        places = np.flatnonzero(np.isin(self.rows, rows))
        places = places[self.rows[places].argsort()]
        return replace(
            self, rows=self.rows[places], outputs={name: y[places] for name, y in self.outputs.items()}
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    """A trained model with its rows. The scores are computed on first use, since they cost a pass."""

    model: Model
    plan: Outline
    training_rows: Array
    validation_rows: Array
    problem: Problem
    left_out: Answered | None = field(default=None, kw_only=True)
    """Answers from models that had not learned from those rows, if this model's own would not be honest."""
    members: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    """If the model is a blend: the share of each learner that it kept. Any history is its first network's."""

    @property
    def is_tuned(self) -> bool:
        """Whether held-out rows chose how closely the model fits."""
        return "trees" in self.members

    def answered(self, rows: Array) -> Answered:
        return Answered(rows, self.model.predictor.run(self.problem.dataset.inputs, rows))

    @cached_property
    def held_out(self) -> Answered | None:
        """All the honest answers that there are."""
        return self.left_out or (self.answered(self.validation_rows) if len(self.validation_rows) else None)

    @cached_property
    def validated(self) -> Answered | None:
        """Those that the validation score is of. A blend has more, from its further trials."""
        if self.members and not self.problem.folds:
            return (
                self.held_out.only(self.validation_rows)
                if self.held_out and len(self.validation_rows)
                else None
            )
        return self.held_out and self.held_out.only(self.held_out.rows)

    @cached_property
    def training(self) -> Evaluation:
        return self._scores(self.answered(self.training_rows), None)

    @cached_property
    def validation(self) -> Evaluation | None:
        found = self.validated
        return self._scores(found, self.problem.groups_of(found.rows)) if found else None

    def _scores(self, answered: Answered, groups: Array | None) -> Evaluation:
        truth = self.problem.targets.values[answered.rows]
        return evaluate_outputs(answered.outputs, truth, self.model.schema, groups)

    @property
    def verdict(self) -> Verdict:
        return self.verdict_with(None)

    def verdict_with(self, test: Evaluation | None, test_set: Dataset | None = None) -> Verdict:
        """The verdict that also weighs a test score. The test's rows may show why that is worse."""
        validation = None
        if self.validation and self.validated:
            rows = self.validated.rows
            validation = Scored(
                "validation", self.validation, len(self.problem.copies.distinct(rows)) / len(rows)
            )
        return judge(
            Scored("training", self.training),
            validation,
            Scored("test", test) if test else None,
            differences(self.problem, self.model.dataset(test_set, labelled=True)) if test_set else [],
            self.is_tuned,
        )


@dataclass(frozen=True, eq=False)
class TrainingResult(Outcome):
    """The outcome of a network."""

    plan: Plan
    history: tuple[Epoch, ...]
    best_epoch: int
    """The epoch whose weights the model has, counted from 1. It is 0 for a network that was solved."""
    continuation: Continuation
