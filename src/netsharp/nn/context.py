"""What a block of code can set for the tensors and layers inside it. Each thread has its own settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import numpy as np

from netsharp.graph import Node, Shape

T = TypeVar("T")


class Recorder(Protocol):
    """What tensors and layers need of the active `Tracer`, which is built on them."""

    training: bool | None

    def read(self, tensor: Any) -> Node: ...
    def assign(self, tensor: Any, value: Node) -> None: ...
    def shaped(self, value: Node, shapes: Sequence[Shape]) -> Node: ...
    def uniform(self, row_shape: Shape, by_row: bool = True) -> Node: ...
    def expect_range(self, positions: Node, size: int, user: str, ignored: int | None) -> None: ...


TRACER: ContextVar[Recorder | None] = ContextVar("tracer", default=None)
GRADIENTS_FLOW = ContextVar("gradients_flow", default=True)
SHARED_GENERATOR = np.random.default_rng()
GENERATOR = ContextVar("generator", default=SHARED_GENERATOR)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
