"""What a model takes and gives, in the user's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from netsharp.data.wording import quoted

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


def show_some(values: Sequence[object], limit: int = 5) -> str:
    """The first few names or labels, for a message."""
    shown = ", ".join(quoted(value) if isinstance(value, str) else str(value) for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"
