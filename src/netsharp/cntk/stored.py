"""Variables that have a value. While a trainer changes one, the newest value is in its runner's memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakSet

import numpy as np

from netsharp.cntk.cntk_py import next_seed
from netsharp.cntk.initializer import Initializer
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.variables import InferredDimension, Variable, as_shape, check_dtype
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph import Array, Shape

if TYPE_CHECKING:
    from netsharp.cntk.execution import Executable

_inferred: ContextVar[list[tuple[Stored, Shape]] | None] = ContextVar("inferred", default=None)


class Stored(Variable):
    def __init__(self, shape: Any, start: Any, name: str = "") -> None:
        """`start` is an initializer, a number or an array."""
        if callable(start):
            raise NetsharpError(f"{users_line()}: an initializer must be called, as in C.glorot_uniform()")
        self.initializer = start if isinstance(start, Initializer) else None
        """None once the value has been set or trained."""
        self._seed = next_seed() if self.initializer else 0
        self._array = None if self.initializer else as_array(start, "a starting value").copy()
        given = () if self._array is None else self._array.shape
        super().__init__(as_shape(given if shape is None else shape), False, name)
        if given and not self.has_shape and len(given) == len(self.shape):
            self.shape = tuple(g if s < 0 else s for s, g in zip(self.shape, given, strict=True))
        self.holder: Executable | None = None
        self.users: WeakSet[Executable] = WeakSet()
        if given and self.has_shape:
            self._array = self._fitted(self._array)

    def infer_shape(self, shape: Shape) -> None:
        """Only the first use decides."""
        if self.has_shape:
            return
        if self._array is not None and self._array.ndim:
            self._array = self._fitted(self._array, shape)
        if (record := _inferred.get()) is not None:
            record.append((self, self.shape))
        self.shape = shape

    def current(self) -> Array:
        """Not a copy, so not to be changed."""
        if not self.has_shape:
            raise NetsharpError(f"{users_line()}: {self} has no shape yet; apply its layer to an input first")
        if self.holder:
            self._array = self.holder.release(self)
        elif self.initializer and (self._array is None or self._array.shape != self.shape):
            self._array = self.initializer.draw(self.shape, self._seed)
        assert self._array is not None
        return self._array if self._array.shape == self.shape else np.broadcast_to(self._array, self.shape)

    @property
    def value(self) -> Array:
        """A copy. Assign to it to change the variable."""
        return self.current().copy()

    @value.setter
    def value(self, value: Any) -> None:
        array = as_array(value, f"the value of {self}")
        self.infer_shape(array.shape)
        array = self._fitted(array).copy()
        if self.holder:
            self.holder.release(self)
        self._array = array
        self.changed()

    def set_value(self, value: Any) -> None:
        self.value = value

    def asarray(self) -> Array:
        return self.value

    def changed(self, holder: Executable | None = None) -> None:
        self.holder, self.initializer = holder, None
        for user in self.users:
            if user is not holder:
                user.stale.add(self)

    def _fitted(self, array: Any, shape: Shape | None = None) -> Array:
        shape = self.shape if shape is None else shape
        if array.ndim == 0:
            return np.asarray(array)
        if array.size != prod(shape) or array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ShapeError(f"{users_line()}: {self} needs values of shape {shape}, not {array.shape}")
        return np.asarray(array.reshape(shape))

    def __getstate__(self) -> dict[str, Any]:
        if self.holder:
            self.current()
        return {key: value for key, value in vars(self).items() if key != "users"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, users=WeakSet())

    def copied(self) -> Self:
        """One that has no shape yet draws weights of its own."""
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        Variable.__init__(twin, self.shape, False, self.name)
        if self.initializer and not self.has_shape:
            twin._seed = next_seed()
        return twin


class Parameter(Stored):
    is_parameter = needs_gradient = True

    def __init__(
        self, shape: Any = None, init: Any = None, dtype: Any = None, device: Any = None, name: str = ""
    ) -> None:
        check_dtype(dtype)
        super().__init__(shape, 0 if init is None else init, name)


class Constant(Stored):
    """No learner changes it."""

    is_constant = True

    def __init__(
        self, value: Any = None, shape: Any = None, dtype: Any = None, device: Any = None, name: str = ""
    ) -> None:
        check_dtype(dtype)
        super().__init__(shape, 0 if value is None else value, name)


parameter, constant = Parameter, Constant
INFERRED = (InferredDimension,)


def as_array(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if array.dtype.kind == "O" and any(item is None for item in array.flat):
            raise TypeError("None is not a number")
        return array.astype(
            np.float32, casting="unsafe" if array.dtype == object else "same_kind", copy=False
        )
    except (TypeError, ValueError) as error:
        raise NetsharpError(f"{users_line()}: {what} must be an array of numbers ({error})") from None


@contextmanager
def forgetting_shapes() -> Iterator[None]:
    """Layers that learn their input's size inside this block don't know it afterwards."""
    record: list[tuple[Stored, Shape]] = []
    token = _inferred.set(record)
    try:
        yield
    finally:
        _inferred.reset(token)
        for variable, shape in record:
            variable.shape = shape
