"""What a model takes and gives, in the user's terms."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Task: TypeAlias = Literal["classify", "regress"]
Label: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Schema:
    task: Task
    feature_count: int
    classes: tuple[Label, ...] = ()
    """As the training data spelled them, in the order of the probabilities. Empty for regression."""
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
