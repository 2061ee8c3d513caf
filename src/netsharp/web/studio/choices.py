"""What the page may choose. Each field is named after the option of `netsharp train` that it becomes."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, create_model

from netsharp.data import ReadOptions
from netsharp.data.options import columns_for
from netsharp.errors import Option, as_flag
from netsharp.options import FORMAT_OPTIONS, OPTIONS, ColumnNames, LearnerName

LONGEST_SCRIPT = 1_000_000

Name = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Names = Annotated[tuple[Name, ...], Field(max_length=1000)]
ScriptText = Annotated[str, Field(max_length=LONGEST_SCRIPT)]
Count = Annotated[int, Field(ge=1, le=10**9)]
BuiltInNet = Literal["mlp", "cnn", "mobilenet", "resnet18"]

MENUS = {"net": get_args(BuiltInNet)} | {
    x: OPTIONS[x].choices for x in ("optimizer", "preset", "class_weight", "metric")
}
"""What the page offers for these fields of a `Method`."""
_BOUNDED: dict[Any, Any] = {str: Name, int: Count}


def as_arguments(**options: Any) -> Iterator[str]:
    """Give the command's arguments for the options that have a value. A tuple repeats its flag."""
    for name, value in options.items():
        if isinstance(value, bool):
            yield as_flag(Option(name, value))
        elif value is not None:
            for item in value if isinstance(value, tuple) else [value]:
                yield from (as_flag(Option(name)), str(item))


def _form(*names: str) -> Any:
    """A form with these options as its fields, of sizes that are safe to take from a request."""
    fields: dict[str, Any] = {}
    for name in names:
        kind = OPTIONS[name].types[0]
        fields[name] = (Names, ()) if kind == ColumnNames else (_BOUNDED.get(kind, kind) | None, None)
    return create_model(
        "Form", __config__=ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False), **fields
    )


class Reading(_form("task", "ignore", "number", "category", "date", "text", *FORMAT_OPTIONS)):  # type: ignore[misc]
    label: Name | None = None

    def columns(self) -> ReadOptions:
        return columns_for(self.model_dump())


_SETTINGS = "preset", "epochs", "batch_size", "optimizer", "learning_rate", "class_weight", "image_size"


class Method(_form("k", "C", "validation_fraction", "metric", "folds", "threshold", *_SETTINGS)):  # type: ignore[misc]
    learner: LearnerName | None = None
    net: BuiltInNet | None = None
    """Never a path, so that a run reads only what was uploaded."""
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
