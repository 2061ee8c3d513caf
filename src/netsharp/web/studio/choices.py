"""What the page may choose. Each field is named after the option of `netsharp train` that it becomes."""

from collections.abc import Iterator
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from netsharp.data import Columns
from netsharp.data.columns import columns_for
from netsharp.model import Task
from netsharp.options import (
    Balanced,
    ClassicLearnerName,
    DateOrder,
    DecimalName,
    OptimizerName,
    Preset,
    SeparatorName,
)

LONGEST_SCRIPT = 1_000_000

Name = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Names = Annotated[tuple[Name, ...], Field(max_length=1000)]
ScriptText = Annotated[str, Field(max_length=LONGEST_SCRIPT)]
Count = Annotated[int, Field(ge=1, le=10**9)]
BuiltInNet = Literal["mlp", "cnn", "resnet18"]

MENUS = {
    "net": get_args(BuiltInNet),
    "optimizer": get_args(OptimizerName),
    "preset": get_args(Preset),
    "class_weight": get_args(Balanced),
}
"""What the page offers for these fields of a `Method`."""


class _Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def arguments(self) -> Iterator[str]:
        for name, value in self.model_dump(exclude_none=True).items():
            option = name.replace("_", "-")
            if isinstance(value, bool):
                yield f"--{option}" if value else f"--no-{option}"
            else:
                for item in value if isinstance(value, tuple) else [value]:
                    yield from (f"--{option}", str(item))


class Reading(_Options):
    label: Name | None = None
    task: Task | None = None
    ignore: Names = ()
    number: Names = ()
    category: Names = ()
    date: Names = ()
    separator: SeparatorName | None = None
    header: bool | None = None
    decimal: DecimalName | None = None
    date_order: DateOrder | None = None
    sheet: Name | None = None
    encoding: Name | None = None

    def columns(self) -> Columns:
        return columns_for(self.model_dump())


class Method(_Options):
    learner: ClassicLearnerName | None = None
    net: BuiltInNet | None = None
    """Never a path, so that a run reads only what was uploaded."""
    k: Count | None = None
    C: float | None = None
    preset: Preset | None = None
    epochs: Count | None = None
    batch_size: Count | None = None
    optimizer: OptimizerName | None = None
    learning_rate: float | None = None
    class_weight: Balanced | None = None
    image_size: Count | None = None
    validation_fraction: float | None = None
    seed: Annotated[int, Field(ge=0, le=2**53)] | None = None


class Draft(BaseModel):
    """A script being edited, and the data that it is to fit."""

    script: ScriptText
    data: int | None = None
    reading: Reading = Reading()
    image_size: Count | None = None


class Order(BaseModel):
    """What to train."""

    data: int
    reading: Reading = Reading()
    method: Method = Method()
    script: ScriptText | None = None


class Export(BaseModel):
    suffix: Literal[".onnx", ".nn", ".o", ".so", ".dll", ".dylib", ".wasm"]
    target: Annotated[str, Field(pattern=r"^\w[\w.-]{0,60}$")] | None = None
