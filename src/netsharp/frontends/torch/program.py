"""What `torch.export` records, as plain data: a list of ATen's operations on named values."""

import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

from netsharp.errors import NetsharpError
from netsharp.nn.tracing import found

_FRAME = re.compile(r'^\s*File "([^"\n]+)", line (\d+)', re.MULTILINE)
_LIBRARY = re.compile(r"[/\\](?:(?:site|dist)-packages[/\\](?:torch|netsharp)|src[/\\]netsharp)[/\\]")
_TRACK_MOMENTS = ("batch_norm", "instance_norm")


@dataclass(frozen=True)
class Name:
    """An argument that is an input of the program, or the result of an earlier operation."""

    name: str


class Layout(NamedTuple):
    """A tensor as PyTorch had it, for the example's number of rows."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    """PyTorch's name for it."""

    @property
    def graph_dtype(self) -> str | None:
        if self.dtype in ("bool", "uint8"):
            return self.dtype
        return "float32" if "float" in self.dtype else "int32" if self.dtype.startswith("int") else None

    def has_view(self, sizes: Sequence[int]) -> bool:
        """Whether `reshape` shares its memory: so it does if no new axis spans a jump in the old strides."""
        axes = [(size, stride) for size, stride in zip(self.sizes, self.strides, strict=True) if size > 1]
        counts = accumulate((size for size, _ in axes), mul)
        pairs = zip(counts, axes, axes[1:], strict=False)
        jumps = {count for count, (_, outer), (size, inner) in pairs if outer != size * inner}
        return jumps <= set(accumulate(sizes, mul))


@dataclass(frozen=True)
class Operation:
    name: str
    """Without its overload, as `add_` for `aten.add_.Tensor`. Arithmetic on sizes is as `operator.add`."""
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Name | list[Name]
    line: str = ""
    """Where the user's code called it, as `file:line`."""
    has_gradient: bool = True
    origin: str = ""
    """The operation that it is a part of, if that was decomposed."""

    @property
    def functional_name(self) -> str:
        """The name of the operation that gives the same result as a new tensor."""
        if self.name.startswith("__"):
            return re.sub("^__i(and|or|xor)__$", r"__\1__", self.name)
        return self.name if self.name.startswith("operator.") else self.name.removesuffix("_")

    @property
    def written(self) -> Name | None:
        """The tensor that takes its result, if it works in place or has `out`."""
        target: Name | None = self.args[0] if self.functional_name != self.name else self.kwargs.get("out")
        return target

    @property
    def block(self) -> "Block | None":
        """What is inside, if it stands for `with torch.no_grad()` or `with torch.autocast()`."""
        if self.name == "higher_order.wrap_with_set_grad_enabled":
            return Block(self.args[1], self.args[2:], replace(self, has_gradient=self.args[0] is True))
        return (
            Block(self.args[4], self.args[5:], self)
            if self.name == "higher_order.wrap_with_autocast"
            else None
        )

    def refusal(self, reason: str) -> "UnsupportedError":
        name = self.origin or self.name
        called = f", called at {self.line}" if self.line else ""
        return UnsupportedError(f"cannot compile {name if '.' in name else 'aten.' + name}{called}: {reason}")


class Block(NamedTuple):
    graph: Any
    arguments: Sequence[Any]
    caller: Operation
    """The operations inside take their line and their mode from it."""


class UnsupportedError(NetsharpError):
    """A PyTorch program does something that a graph cannot."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        """The message without the caller's line, which tracing puts before it."""


@dataclass
class Program:
    rows: int
    """The example's number of rows."""
    is_static: bool = False
    """Whether that number stands in its operations, where a dynamic program computes the batch's size."""
    operations: list[Operation] = field(default_factory=list)
    layouts: dict[Name, Layout] = field(default_factory=dict)
    outputs: Any = None
    """Names, in any nest of tuples, lists and dicts."""

    def used_names(self) -> set[Name]:
        return set(found([self.outputs, [[x.args, x.kwargs] for x in self.operations]], Name))

    def prune(self) -> None:
        """Drops the operations that reach no output and write to no tensor, such as assertions."""
        needed, kept = set(found(self.outputs, Name)), []
        for operation in reversed(self.operations):
            writes = operation.written or operation.name in _TRACK_MOMENTS
            if writes or not needed.isdisjoint(found(operation.results, Name)):
                needed.update(found([operation.args, operation.kwargs], Name))
                kept.append(operation)
        self.operations = kept[::-1]


def operation_name(target: str) -> str:
    """Shortens `aten.add.Tensor` to `add`. Any other namespace stays, as in `operator.add`."""
    parts = target.removeprefix("torch.ops.").lstrip("_").split(".")
    return parts[1] if parts[0] == "aten" and len(parts) > 1 else ".".join(parts[:2])


def is_users(file: str) -> bool:
    """A file's lines may come from another machine, so the pattern is needed beside PyTorch's own folder."""
    pytorch = [x + os.sep for x in getattr(sys.modules.get("torch"), "__path__", ())]
    is_generated = file.startswith(("<string", "<frozen", "<eval"))
    is_library = _LIBRARY.search(file) or file.startswith(tuple(pytorch)) or file.endswith("contextlib.py")
    return not (is_generated or is_library)


def users_line(stack_trace: str) -> str:
    """The innermost line of a printed stack that is in neither PyTorch nor netsharp."""
    lines = [f"{file}:{line}" for file, line in _FRAME.findall(stack_trace) if is_users(file)]
    return lines[-1] if lines else ""


def calling_line() -> str:
    """The same for the code that is running."""
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
    return next((f"{file}:{line}" for file, line in frames if is_users(file)), "")
