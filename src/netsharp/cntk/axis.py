"""Names for the axes that a number cannot reach, since numbers count only the axes of one sample."""

from dataclasses import dataclass

from netsharp.cntk.errors import recurrent


@dataclass(frozen=True)
class Axis:
    key: int | str

    @staticmethod
    def default_batch_axis() -> "Axis":
        return Axis("defaultBatchAxis")

    @staticmethod
    def default_dynamic_axis() -> "Axis":
        """The axis of sequences, which netsharp refuses wherever it is used."""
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

    new_unique_dynamic_axis = staticmethod(recurrent("Axis.new_unique_dynamic_axis"))
    default_input_variable_dynamic_axes = staticmethod(recurrent("Axis.default_input_variable_dynamic_axes"))

    def __repr__(self) -> str:
        return f"Axis({self.key!r})"
