"""Variables: the inputs, placeholders, parameters and constants that a network is built from."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any, ClassVar, Protocol, Self, TypeVar
from weakref import WeakSet

import numpy as np

from netsharp.cntk.arguments import (
    FreeDimension,
    InferredDimension,
    as_array,
    as_shape,
    check_dtype,
    checked_list,
)
from netsharp.cntk.axis import Axis
from netsharp.cntk.cntk_py import next_seed
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.initializer import Initializer
from netsharp.errors import ShapeError
from netsharp.graph import Array, Shape
from netsharp.graph.node import require, topological_order

UNKNOWN_SHAPE = (-2,)

_numbers = count()


Operator = Callable[..., "Variable"]
"""One of Python's operators on variables. Its result is always a `Function`."""


class Variable:
    """A value in a network. Its shape is that of one sample. Variables compare by identity."""

    is_input = is_placeholder = is_parameter = is_constant = is_output = False
    is_sparse = needs_gradient = False
    dtype = np.float32
    inputs: tuple[Variable, ...] = ()
    """The operands. Only a `Function` has any."""
    op_name = ""
    sequence_axis: Axis | None = None
    """The axis of time, if each row of the batch is a sequence of samples."""

    __array_ufunc__ = None  # so that `array * variable` comes to __rmul__

    def __init__(self, shape: Shape, has_batch_axis: bool, name: str = "") -> None:
        self.shape, self.has_batch_axis, self.name = shape, has_batch_axis, name
        self.uid = f"{type(self).__name__}{next(_numbers)}"

    @property
    def has_shape(self) -> bool:
        return all(size > 0 or size == FreeDimension for size in self.shape)

    @property
    def dynamic_axes(self) -> tuple[Axis, ...]:
        axes = (Axis.default_batch_axis() if self.has_batch_axis else None, self.sequence_axis)
        return tuple(axis for axis in axes if axis)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return (self,)

    def __repr__(self) -> str:
        sizes = " x ".join(str(size) if size > 0 else "?" for size in self.shape)
        short = {Axis.default_batch_axis(): "#", Axis.default_dynamic_axis(): "*"}
        axes = ", ".join(short.get(axis, axis.name) for axis in self.dynamic_axes)
        return f"{type(self).__name__}({self.name or self.uid!r}, [{axes}], [{sizes}])"

    # The operators are calls of `cntk.ops`, which lies above this module, so `cntk/methods.py` attaches them.
    __add__: ClassVar[Operator]
    __radd__: ClassVar[Operator]
    __sub__: ClassVar[Operator]
    __rsub__: ClassVar[Operator]
    __mul__: ClassVar[Operator]
    __rmul__: ClassVar[Operator]
    __truediv__: ClassVar[Operator]
    __rtruediv__: ClassVar[Operator]
    __matmul__: ClassVar[Operator]
    __rmatmul__: ClassVar[Operator]
    __pow__: ClassVar[Operator]
    __rpow__: ClassVar[Operator]
    __neg__: ClassVar[Operator]
    __abs__: ClassVar[Operator]
    __getitem__: ClassVar[Operator]
    __iter__: Any = None  # or Python would iterate through __getitem__


class Input(Variable):
    """A variable whose data comes with each call."""

    is_input = True


class Placeholder(Variable):
    """A variable that is replaced by another when its function is applied."""

    is_placeholder = True


def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Sequence[Axis] | Axis | None = None,
    name: str = "",
) -> Input:
    check_dtype(dtype)
    variable = _with_axes(Input(as_shape(shape), True, name), dynamic_axes)
    if not variable.has_shape:
        refuse(f"an input of shape {variable.shape}", "give every axis its size")
    variable.needs_gradient, variable.is_sparse = needs_gradient, is_sparse
    return variable


def placeholder(shape: Any = None, dynamic_axes: Sequence[Axis] | None = None, name: str = "") -> Placeholder:
    return _with_axes(
        Placeholder(UNKNOWN_SHAPE if shape is None else as_shape(shape), True, name), dynamic_axes
    )


_Leaf = TypeVar("_Leaf", bound=Variable)


def _with_axes(x: _Leaf, dynamic_axes: Sequence[Axis] | Axis | None) -> _Leaf:
    if dynamic_axes is None:
        return x
    axes = checked_list(dynamic_axes, Axis, "dynamic axes")
    x.has_batch_axis = bool(axes)
    x.sequence_axis = next((axis for axis in axes if axis.is_sequence_axis), None)
    if sorted(axes, key=repr) != sorted(x.dynamic_axes, key=repr):
        raise call_error(f"the dynamic axes are the batch's and then at most one of sequences, not {axes}")
    return x


def walk(
    roots: Iterable[Variable], inputs_of: Callable[[Variable], Sequence[Variable]] = lambda v: v.inputs
) -> list[Variable]:
    """List the roots and all that they depend on, with operands before their users but in loops."""
    return topological_order(roots, inputs_of)


class Holder(Protocol):
    """A compiled program, which keeps its own copies of stored values."""

    stale: set[Stored]
    """The values that have changed elsewhere since it copied them."""

    def release(self, x: Stored) -> Array:
        """Hand back the newest value of a variable that this program has changed."""


_inferred: ContextVar[list[tuple[Stored, Shape]] | None] = ContextVar("inferred", default=None)


class Stored(Variable):
    """A variable that has a value: a parameter or a constant.

    While a trainer changes it, the newest value is in the memory of that trainer's compiled step, its
    `holder`. It is copied out only when someone asks for it, which keeps a training step cheap.
    """

    def __init__(self, shape: Any, start: Any, name: str = "") -> None:
        """`start` is an initializer, a number or an array."""
        if callable(start):
            raise call_error("an initializer must be called, as in C.glorot_uniform()")
        self.initializer = start if isinstance(start, Initializer) else None
        """How the starting value is drawn. It becomes None once the value has been set or trained."""
        self._seed = next_seed() if self.initializer else 0
        self._array = None if self.initializer else as_array(start, "a starting value").copy()
        given = () if self._array is None else self._array.shape
        super().__init__(as_shape(given if shape is None else shape), False, name)
        if given and not self.has_shape and len(given) == len(self.shape):
            self.shape = tuple(g if s < 0 else s for s, g in zip(self.shape, given, strict=True))
        self.holder: Holder | None = None
        self.users: WeakSet[Holder] = WeakSet()
        if given and self.has_shape:
            self._array = self._fitted(self._array)

    def infer_shape(self, shape: Shape) -> None:
        """Take this shape, unless the variable already has a complete one."""
        if self.has_shape:
            return
        require(FreeDimension not in shape, "weights cannot take their size from an axis that varies")
        if self._array is not None and self._array.ndim:
            self._array = self._fitted(self._array, shape)
        if (record := _inferred.get()) is not None:
            record.append((self, self.shape))
        self.shape = shape

    def current(self) -> Array:
        """The newest value. It is not a copy, so the caller must not change it."""
        if not self.has_shape:
            raise call_error(f"{self} has no shape yet; apply its layer to an input first")
        if self.holder:
            self._array = self.holder.release(self)
        elif self.initializer and (self._array is None or self._array.shape != self.shape):
            self._array = self.initializer.draw(self.shape, self._seed)
        assert self._array is not None
        return self._array if self._array.shape == self.shape else np.broadcast_to(self._array, self.shape)

    @property
    def value(self) -> Array:
        """A copy of the value. Assign to this property to change the variable."""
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

    def changed(self, holder: Holder | None = None) -> None:
        """Record that the value has changed, in `holder`'s memory or else here, so other copies are stale."""
        self.holder, self.initializer = holder, None
        for user in self.users:
            if user is not holder:
                user.stale.add(self)

    def _fitted(self, array: Any, shape: Shape | None = None) -> Array:
        """The array in the variable's shape. It may differ only in axes of size 1, or be one number."""
        shape = self.shape if shape is None else shape
        if array.ndim == 0:
            return np.asarray(array)
        if array.size != prod(shape) or array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise call_error(f"{self} needs values of shape {shape}, not {array.shape}", ShapeError)
        return np.asarray(array.reshape(shape))

    def __getstate__(self) -> dict[str, Any]:
        if self.holder:
            self.current()
        return {key: value for key, value in vars(self).items() if key != "users"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, users=WeakSet())

    def copied(self) -> Self:
        """An independent variable with the same value. If it has no shape yet, it draws its own weights."""
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        Variable.__init__(twin, self.shape, False, self.name)
        if self.initializer and not self.has_shape:
            twin._seed = next_seed()
        return twin


class Parameter(Stored):
    """A stored value that learners train."""

    is_parameter = needs_gradient = True

    def __init__(
        self, shape: Any = None, init: Any = None, dtype: Any = None, device: Any = None, name: str = ""
    ) -> None:
        check_dtype(dtype)
        super().__init__(shape, 0 if init is None else init, name)


class Constant(Stored):
    """A stored value that no learner changes."""

    is_constant = True

    def __init__(
        self, value: Any = None, shape: Any = None, dtype: Any = None, device: Any = None, name: str = ""
    ) -> None:
        check_dtype(dtype)
        super().__init__(shape, 0 if value is None else value, name)


parameter, constant = Parameter, Constant
INFERRED = (InferredDimension,)


@contextmanager
def temporary_shapes() -> Iterator[None]:
    """Undo, at the end of the block, the sizes that layers inferred from their inputs inside it."""
    record: list[tuple[Stored, Shape]] = []
    token = _inferred.set(record)
    try:
        yield
    finally:
        _inferred.reset(token)
        for variable, shape in record:
            variable.shape = shape


def only_match(found: list[Variable], name: str) -> Variable | None:
    """The one variable that a search found, or None. Finding several is an error."""
    if len(found) > 1:
        raise call_error(f"{len(found)} variables are named {name!r}; use find_all_with_name")
    return found[0] if found else None


PythonFunction = TypeVar("PythonFunction", bound=Callable[..., Any])


@dataclass(frozen=True)
class TensorType:
    """The type of an argument, written `Tensor[3, 4]`."""

    shape: Shape = ()
    is_sparse: bool = False
    sequence_axis: Axis | None = None

    def __getitem__(self, shape: Any) -> TensorType:
        return TensorType(as_shape(shape), self.is_sparse)


def input_of_type(kind: Any, name: str) -> Input:
    """Make an input from a `TensorType`, a shape, or a variable that it should resemble."""
    if isinstance(kind, TensorType | Variable):
        axes = kind.sequence_axis and [Axis.default_batch_axis(), kind.sequence_axis]
        return input_variable(kind.shape, is_sparse=kind.is_sparse, dynamic_axes=axes, name=name)
    return input_variable(() if kind is float else kind, name=name)


def Signature(*types: Any, **named: Any) -> Callable[[PythonFunction], PythonFunction]:
    """A decorator that gives a Python function's arguments their types, in place of annotations."""

    def annotate(python_function: PythonFunction) -> PythonFunction:
        bound = inspect.signature(python_function).bind(*types, **named)
        python_function.__annotations__ = dict(bound.arguments)
        return python_function

    return annotate
