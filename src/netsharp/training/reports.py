"""What training tells its caller: before, during and after."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from netsharp.graph import Array
from netsharp.graph.network import Network
from netsharp.model import Evaluation, Label, Model, Task
from netsharp.training.verdict import Verdict, judge


@dataclass(frozen=True, eq=False)
class Plan:
    task: Task
    task_reason: str | None
    """Why the task was guessed so, such as "the labels are text"; None if the user chose it."""
    class_counts: Mapping[Label, int]
    """Over all rows. Empty for regression."""
    training_rows: int
    validation_rows: int
    split: str | None
    """How the validation rows were chosen, unless at random."""
    network: Network
    description: str
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float | None
    """None for Adadelta."""
    normalizer: str
    facts: Mapping[str, str | list[str]]
    """More about the network, by heading."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    """The script's, ready to print."""


@dataclass(frozen=True)
class Epoch:
    epoch: int
    """Counted from 1."""
    loss: float
    """The mean over the epoch's rows, each as it was trained on. For regression, in scaled units."""
    validation_loss: float | None = None
    """What chooses the best epoch: the weighted mean squared error of the probabilities or numbers."""
    validation_score: float | None = None
    """Accuracy, or RMSE for regression."""


class Observer(Protocol):
    def planned(self, plan: Plan) -> None:
        """Called once, before anything is compiled."""

    def progressed(self, epoch: int, rows_done: int) -> None:
        """Called about ten times a second and at the end of each epoch, with the rows done in that epoch."""

    def epoch_finished(self, epoch: Epoch) -> None:
        """Called after the epoch's validation."""


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The scores are computed on first use, since they cost a pass over the data."""

    model: Model
    plan: Plan
    history: tuple[Epoch, ...]
    best_epoch: int
    """The epoch whose weights the model has, counted from 1."""
    training_rows: Array
    validation_rows: Array
    _evaluate: Callable[[Array], Evaluation]

    @cached_property
    def training(self) -> Evaluation:
        return self._evaluate(self.training_rows)

    @cached_property
    def validation(self) -> Evaluation | None:
        return self._evaluate(self.validation_rows) if len(self.validation_rows) else None

    @property
    def verdict(self) -> Verdict:
        return judge(self.training, self.validation)
