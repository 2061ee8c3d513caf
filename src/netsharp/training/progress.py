"""What training tells its caller before and during a run."""

from collections.abc import Mapping
from dataclasses import dataclass

from netsharp.graph.network import Network
from netsharp.options import Label, Task


@dataclass(frozen=True, eq=False)
class Outline:
    """What any learner has understood and chosen before it starts."""

    task: Task
    task_reason: str | None
    """Why the task was guessed so, such as "the labels are text"; None if the user chose it."""
    class_counts: Mapping[Label, int]
    """The rows of each class, over all the data. It is empty for regression."""
    training_rows: int
    validation_rows: int
    split: str | None
    """How the validation rows were chosen, unless at random."""
    description: str
    normalizer: str
    facts: Mapping[str, str | list[str]]
    """More about the learner, by heading."""
    notes: tuple[str, ...]
    folds: int
    """The number of folds that the validation score comes from, or 0."""


@dataclass(frozen=True, eq=False)
class Plan(Outline):
    """The outline of a network, with how it will be trained."""

    network: Network
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float | None
    """None for an optimiser that has no rate, such as Adadelta."""
    warnings: tuple[str, ...]
    """The warnings about the Net# script, ready to print."""
    member: str | None = None
    """What the network is, if it is only one member of the model that `description` names."""


@dataclass(frozen=True)
class Epoch:
    """How one pass over the training rows went."""

    epoch: int
    """Its number, counted from 1."""
    loss: float
    """The mean over the epoch's rows, each as it was trained on. For regression, in scaled units."""
    validation_loss: float | None = None
    """What chooses the best epoch: the mean squared error of the answers, or the metric as a loss."""
    validation_score: float | None = None
    """Accuracy, or RMSE for regression."""


class Observer:
    """Is told how training goes. A subclass overrides the events that it cares about."""

    def decoded(self, done: int, total: int) -> None:
        """Called now and then while photos are decoded, for the training and then the validation ones."""

    def planned(self, plan: Outline) -> None:
        """Called once, before anything is compiled. It is a Plan if epochs are to follow."""

    def began(self, stage: str) -> None:
        """Called when work begins that has no epochs to show, which may be before the plan."""

    def progressed(self, epoch: int, rows_done: int) -> None:
        """Called about ten times a second and at the end of each epoch, with the rows done in that epoch."""

    def epoch_finished(self, epoch: Epoch) -> None:
        """Called after the epoch's validation."""
