"""What training hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from netsharp.data import Dataset
from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.model import Evaluation, Model
from netsharp.training.continuation import Continuation
from netsharp.training.problem.diagnostics import differences
from netsharp.training.problem.problem import Problem
from netsharp.training.progress import Epoch, Outline, Plan
from netsharp.training.validation import scores_of
from netsharp.training.verdict import Scored, Verdict, judge


@dataclass(frozen=True, eq=False)
class Outcome:
    """A trained model with its rows. The scores are computed on first use, since they cost a pass."""

    model: Model
    plan: Outline
    training_rows: Array
    validation_rows: Array
    _evaluate: Callable[[Array], Evaluation]
    problem: Problem
    left_out: Mapping[str, Array] | None = field(default=None, kw_only=True)
    """If the model has learned from the `scored_rows`: the outputs that they got without that."""
    members: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    """If the model is a blend: the share of each learner that it kept. Any history is its first network's."""

    @property
    def is_tuned(self) -> bool:
        """Whether held-out rows chose how closely the model fits."""
        return "trees" in self.members

    @property
    def scored_rows(self) -> Array:
        return self.validation_rows if len(self.validation_rows) else self.training_rows

    @cached_property
    def training(self) -> Evaluation:
        return self._evaluate(self.training_rows)

    @cached_property
    def validation(self) -> Evaluation | None:
        if self.left_out:
            return scores_of(self.left_out, self.problem.targets, self.scored_rows)
        return self._evaluate(self.validation_rows) if len(self.validation_rows) else None

    @property
    def verdict(self) -> Verdict:
        return self.verdict_with(None)

    def verdict_with(self, test: Evaluation | None, test_set: Dataset | None = None) -> Verdict:
        """The verdict that also weighs a test score. The test's rows may show why that is worse."""
        rows = self.scored_rows
        distinct_share = len(self.problem.copies.distinct(rows)) / max(1, len(rows))
        return judge(
            Scored("training", self.training),
            Scored("validation", self.validation, distinct_share) if self.validation else None,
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
