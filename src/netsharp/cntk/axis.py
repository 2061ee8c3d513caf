"""Names for the axes that a number cannot reach, since numbers count only the axes of one sample."""

from dataclasses import dataclass
from itertools import count

_numbers = count()


@dataclass(frozen=True)
class Axis:
    key: int | str

    @staticmethod
    def default_batch_axis() -> "Axis":
        return Axis("defaultBatchAxis")

    @staticmethod
    def default_dynamic_axis() -> "Axis":
        """The axis of sequences, unless they name another. Inputs of one axis have equal lengths."""
        return Axis("defaultDynamicAxis")

    @staticmethod
    def all_static_axes() -> "Axis":
        return Axis("allStaticAxes")

    @staticmethod
    def all_axes() -> "Axis":
        return Axis("allAxes")

    @staticmethod
    def new_leading_axis() -> "Axis":
        return Axis("newLeadingAxis")

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> "Axis":
        return Axis(f"{name} {next(_numbers)}")

    @staticmethod
    def default_input_variable_dynamic_axes() -> tuple["Axis", "Axis"]:
        return Axis.default_batch_axis(), Axis.default_dynamic_axis()

    @staticmethod
    def unknown_dynamic_axes() -> None:
        """For a placeholder, which takes the axes of whatever replaces it."""

    @property
    def name(self) -> str:
        return self.key if isinstance(self.key, str) else f"staticAxisIdx={self.key}"

    @property
    def is_static_axis(self) -> bool:
        return isinstance(self.key, int)

    @property
    def is_batch_axis(self) -> bool:
        return self == Axis.default_batch_axis()

    @property
    def is_sequence_axis(self) -> bool:
        others = Axis.default_batch_axis(), Axis.all_static_axes(), Axis.all_axes(), Axis.new_leading_axis()
        return not self.is_static_axis and self not in others

    def __repr__(self) -> str:
        return f"Axis({self.key!r})"
