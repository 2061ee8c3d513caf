"""The tensor that passes through `forward`, and the parameters and buffers that a module stores.

A tensor is either *stored*, and holds an array, or *traced*, and holds a node of the graph. Each method is
written once, on nodes. While a `Tracer` is active its result stays a node; at other times the reference
back end computes it at once.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import accumulate, count
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph import Array, Node
from netsharp.graph.elementwise import apply
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import positive_axis
from netsharp.graph.node import require, show_shape
from netsharp.graph.reductions import Axes, cell_count
from netsharp.nn import init, mathematics, shapes
from netsharp.nn.context import GRADIENTS_FLOW, TRACER, Recorder, setting
from netsharp.nn.shapes import BatchSize, Size, listed

Number: TypeAlias = float
"""This stands for `float`, which inside the class names a method."""
Method: TypeAlias = Callable[["Tensor", Any], "Tensor"]
Result = TypeVar("Result")

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_EAGER_ARRAYS: WeakKeyDictionary[Node, Array] = WeakKeyDictionary()
"""The arrays behind the leaves of a graph that is computed at once, and not traced."""
_EAGER_NUMBERS = count()


def as_array(value: Any) -> Array:
    """An array of a type that the graph has: reals become float32, and integers int32."""
    if hasattr(value, "grad_fn"):  # a tensor of PyTorch's
        value = (value.float() if value.is_floating_point() else value).detach().cpu()
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise NetsharpError(f"a tensor holds numbers, not {array.dtype} values such as {value!r:.60}")
    if array.dtype.kind in "iu" and array.dtype not in (np.uint8, np.int32):
        fits = not array.size or -(2**31) <= array.min() <= array.max() < 2**31
        require(bool(fits), "integers must fit in 32 bits; convert larger ones to reals")
        return array.astype(np.int32)
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def as_node(value: Any) -> Node:
    """The node of a tensor, an array, a number or the batch's size."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float):
        return g.constant(value, {bool: "bool", int: "int32"}.get(type(value), "float32"))
    if isinstance(value, BatchSize):
        return g.row_count() * value.factor
    if isinstance(value, Node):
        return value
    return as_tensor(value).node


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(np.asarray(value) if type(value) is int else value)


def shaped(value: Any, *sizes: Sequence[Size]) -> Tensor:
    """The tensor for a layer that needs one of these shapes, which say where the batch is in it.

    A module that is called on arrays must guess that, and it would guess wrong for an initial state.
    """
    tracer = TRACER.get()
    return Tensor(
        tracer.shaped(as_node(value), [*map(shapes.shape_of, sizes)]) if tracer else as_array(value)
    )


def unshared(value: Any) -> Tensor:
    """The tensor itself, or a copy if it is a view, since a view refuses writes."""
    return value if isinstance(value, Tensor) and not value._is_view else Tensor(as_array(value))


def real(value: Any) -> Node:
    """The same as `as_node`, converted to float32."""
    return g.constant(value) if isinstance(value, int | float) else g.cast(as_node(value), "float32")


def promoted(*values: Any) -> list[Node]:
    """The nodes of some values, as reals if any is real, and otherwise as integers."""
    nodes = [x if type(x) is int else as_node(x) for x in values]
    if any(isinstance(x, Node) and x.dtype == "float32" for x in nodes):
        return [real(x) for x in nodes]
    return [g.cast(as_node(x), "int32") for x in nodes]


def _arithmetic(function: Callable[[Node, Node], Node]) -> Method:
    return lambda self, other: Tensor(function(*promoted(self, other)))


def _logical(function: str) -> Method:
    return lambda self, other: Tensor(apply(function, self.node, as_node(other)))


def _logical_for_masks(function: str, arithmetic: Method) -> Method:
    """As in PyTorch, the sum of two masks is their `or`, and their product is their `and`."""

    def method(self: Tensor, other: Any) -> Tensor:
        are_masks = self.dtype == "bool" and as_node(other).dtype == "bool"
        return (_logical(function) if are_masks else arithmetic)(self, other)

    return method


def _with_alpha(method: Method) -> Callable[..., Tensor]:
    return lambda self, other, alpha=1: method(self, other if alpha == 1 else alpha * other)


def _in_place(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, *args, **kwargs: self.become(method(self, *args, **kwargs))


def numpy_spelling(function: Callable[..., Result]) -> Callable[..., Result]:
    """Lets a function take `axis` for `dim` and `keepdims` for `keepdim`, as PyTorch's do."""

    @wraps(function)
    def either_way(*args: Any, **kwargs: Any) -> Result:
        return function(*args, **{_NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()})

    return either_way


def _augmented(method: Method) -> Method:
    """Makes `+=` and its kin. In `weight[0] += 1`, Python itself assigns the result to the whole tensor."""

    def augmented(self: Tensor, other: Any) -> Tensor:
        result = method(self, other)
        return result if self._is_view and self.is_stored else self.become(result)

    return augmented


def _of_reals(function: Callable[[Node], Node]) -> Callable[[Tensor], Tensor]:
    return lambda self: Tensor(function(real(self)))


def _floor_quotient(a: Node, b: Node) -> Node:
    quotient = g.cast(g.floor(real(a) / real(b)), a.dtype)
    if a.dtype == "float32":
        return quotient
    # A real holds only 24 of an integer's bits, so what remains is divided again.
    return quotient + g.cast(g.floor(real(a - quotient * b) / real(b)), a.dtype)


def _power(x: Node, exponent: float) -> Node:
    if exponent < 0:
        return 1 / _power(x, -exponent)
    if exponent == 0.5:
        return g.sqrt(x)
    if exponent == int(exponent):
        half = _power(x * x, exponent // 2) if exponent > 1 else g.broadcast(g.constant(1, x.dtype), x.shape)
        return half * x if exponent % 2 else half
    # The logarithm never sees 0, which would make the gradient NaN.
    is_zero = g.equal(x, 0)
    return g.select(is_zero, 0, g.exp(exponent * g.log(g.select(is_zero, 1, x))))


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


class Tensor:
    """An array with PyTorch's methods, made from an array, which it copies, from sizes, or from a node."""

    __array_ufunc__ = None  # so that `array * tensor` comes to __rmul__
    device = "cpu"
    is_cuda = False
    requires_grad = False
    refresh: Callable[[], None] | None = None
    """Set by a trainer that holds newer values. It is called before a read or a write, and stores them."""
    _value: Array | Node
    _tracer: Recorder | None = None
    """The trace in which it was made, if any."""
    _constant: Tensor | None = None
    """For a stored tensor that `forward` made: a copy that later writes leave alone, for the graph."""
    _is_view = False
    _family: list[Tensor] | None = None
    """The traced tensors that would share memory with this one in PyTorch, with their source first."""
    _is_stale = False
    """Whether another of its family has been written to, so that PyTorch would see other values here."""

    def __init__(self, data: Any, *sizes: int) -> None:
        self._tracer = TRACER.get()
        if type(data) is int:
            self.store(np.zeros(shapes.shape_of([data, *sizes]), np.float32))
        elif not isinstance(data, Node):
            self.store(as_array(data))
        elif self._tracer is not None:
            self._value = data if GRADIENTS_FLOW.get() else g.stop_gradient(data)
        else:
            arrays = {g.name_of(x): _EAGER_ARRAYS[x] for x in g.walk([data]) if x in _EAGER_ARRAYS}
            self.store(evaluate([data], arrays)[0])

    def store(self, array: Array) -> None:
        """Keep a copy of an array as the values, with none of the checks of `copy_`."""
        self._value, self._constant = np.array(array, order="C"), None
        self._value.flags.writeable = False

    def _is_state(self) -> builtins.bool:
        """Whether it was stored before the running trace began, as a parameter or a buffer was."""
        return self.is_stored and TRACER.get() not in (None, self._tracer)

    # Reading

    @property
    def is_stored(self) -> builtins.bool:
        return not isinstance(self._value, Node)

    @property
    def node(self) -> Node:
        """The tensor as a value of the graph, for the functions of `netsharp.graph`."""
        tracer = TRACER.get()
        if isinstance(self._value, Node):
            if tracer is None or tracer is not self._tracer:
                raise NetsharpError("this tensor is left from an earlier call; keep such values in a buffer")
            if self._is_stale:
                raise NetsharpError(
                    "a view of this tensor was changed in place; write `y = y + 1` for `y += 1`"
                )
            return self._value
        if tracer is not None and self._is_state():
            return tracer.read(self)
        if tracer is not None:
            self._constant = Tensor(self._value) if self._constant is None else self._constant
            return tracer.read(self._constant)
        leaf = g.state(f"array {next(_EAGER_NUMBERS)}", self._value.shape, self.dtype)
        _EAGER_ARRAYS[leaf] = self.numpy()
        return leaf

    def numpy(self) -> Array:
        """The stored array. It is read-only, and a write to the tensor replaces it with another."""
        if (refresh := self.refresh) is not None and not self._is_state():
            refresh()
        if isinstance(self._value, Node) or self._is_state():
            raise NetsharpError(
                "a tensor has no values while `forward` is being compiled, so Python and NumPy cannot read "
                "it; use the tensor's own methods, and nn.where in place of `if`"
            )
        return self._value

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def item(self) -> Any:
        return self.__array__().item()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __bool__(self) -> builtins.bool:
        return bool(self.item())

    def __float__(self) -> Number:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        if not self.is_stored or self._is_state():
            return f"<traced tensor {self.dtype}{show_shape(self._value.shape)}>"
        return f"{type(self).__name__}({np.array2string(self.numpy(), separator=', ', precision=4)})"

    def __getstate__(self) -> dict[str, Any]:
        """A traced tensor that `forward` left on its module is copied without its graph."""
        with setting(TRACER, None):
            value = self.numpy() if self.is_stored else g.constant(0)
        return {"_value": value, "requires_grad": self.requires_grad}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(self._value, Node):
            self.store(self._value)

    @property
    def dtype(self) -> Any:
        return str(self._value.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Inside `forward`, the size of the batch axis is a `BatchSize`."""
        return shapes.sizes_of(self._value.shape) if isinstance(self._value, Node) else self._value.shape

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    # Writing. Arrays and nodes are never changed, but replaced.

    @property
    def data(self) -> Tensor:
        return self if self._is_state() and not self.requires_grad else self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        shape = as_tensor(values).shape
        require(shape == self.shape, f"a tensor of {list(self.shape)} cannot take data of {list(shape)}")
        if values is not self:
            self.copy_(values)

    def copy_(self, values: Any) -> Self:
        """Set the values. Inside `forward`, a buffer keeps them for the next batch."""
        if self._is_view and self.is_stored:
            raise NetsharpError("writing to part of a tensor would not change it; use `tensor[i] = values`")
        tracer, shape = TRACER.get(), self._value.shape
        if tracer is None or (self._is_constant() and as_tensor(values)._is_constant()):
            old, given = self.numpy(), as_array(values)
            try:
                self.store(np.broadcast_to(given, shape).astype(old.dtype, copy=False))
            except ValueError:
                raise ShapeError(f"cannot copy {list(given.shape)} into {list(shape)}") from None
            return self
        new = g.cast(g.broadcast(as_node(values), shape), self.dtype)
        if not self._is_state():
            return self.become(Tensor(new))
        tracer.assign(self, new)
        return self

    def become(self, result: Tensor) -> Self:
        """Take the result of an operation in place, so that every name for this tensor sees it."""
        if TRACER.get() is None or self._is_state():
            require(self.dtype == "float32" or result.dtype != "float32", f"reals do not fit in {self.dtype}")
            return self.copy_(result)
        value = result.node
        if self._family and self._family[0].is_stored:
            raise NetsharpError("`forward` cannot change a view of a stored tensor; write `y = y + 1`")
        for other in self._family or ():
            other._is_stale = other is not self
        self._value = value
        return self

    def _is_constant(self) -> builtins.bool:
        return self.is_stored and not self._is_state()

    def __setitem__(self, key: Any, values: Any) -> None:
        if all(x._is_constant() for x in (self, as_tensor(values), *_keys(key)) if isinstance(x, Tensor)):
            changed = self.numpy().copy()
            changed[_numpy_key(key)] = as_array(values)
            self.copy_(changed)
        else:
            self.become(
                Tensor(shapes.assigned(self.node, _node_key(key), g.cast(as_node(values), self.dtype)))
            )

    def fill_(self, value: Number) -> Self:
        return self.copy_(value)

    def zero_(self) -> Self:
        return self.copy_(0)

    uniform_ = init.uniform_
    normal_ = init.normal_

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def backward(self) -> NoReturn:
        raise NetsharpError("gradients are compiled into the step; use ns.Trainer(module, loss, optimizer)")

    # Conversions

    def detach(self) -> Tensor:
        return self if TRACER.get() is None else self._view(g.stop_gradient(self.node))

    def clone(self) -> Tensor:
        return Tensor(self.node)

    def contiguous(self) -> Self:
        return self

    cpu = contiguous

    def to(self, target: Any = "cpu", dtype: Any = None, device: Any = None) -> Tensor:
        """Convert to a dtype, or to that of another tensor. The device is the trainer's to choose."""
        dtype = dtype or (target.dtype if isinstance(target, Tensor) else target)
        return self if dtype == self.device else Tensor(g.cast(self.node, as_dtype(dtype)))

    type = type_as = to

    def new_full(
        self, size: Sequence[Size], fill_value: Number, dtype: Any = None, device: Any = None
    ) -> Tensor:
        shape, value = shapes.shape_of(size), np.asarray(fill_value).astype(as_dtype(dtype or self.dtype))
        if all(size > 0 for size in shape):
            return Tensor(np.broadcast_to(value, shape))
        return Tensor(g.broadcast(g.constant(value.item(), str(value.dtype)), shape))

    def new_zeros(self, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return self.new_full(listed(size), 0, dtype)

    def new_ones(self, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return self.new_full(listed(size), 1, dtype)

    new = new_empty = new_zeros

    def float(self) -> Tensor:
        return self.to("float32")

    def long(self) -> Tensor:
        return self.to("int32")

    def bool(self) -> Tensor:
        return self.to("bool")

    # Arithmetic

    __add__ = __radd__ = _logical_for_masks("or", _arithmetic(operator.add))
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda a, b: b - a)
    add, sub = _with_alpha(__add__), _with_alpha(__sub__)
    __mul__ = __rmul__ = mul = _logical_for_masks("and", _arithmetic(operator.mul))
    __truediv__ = div = _arithmetic(lambda a, b: real(a) / real(b))
    __rtruediv__ = _arithmetic(lambda a, b: real(b) / real(a))
    __floordiv__ = _arithmetic(_floor_quotient)
    __mod__ = _arithmetic(lambda a, b: a - _floor_quotient(a, b) * b)
    __matmul__ = matmul = mm = bmm = _arithmetic(lambda a, b: shapes.matmul(real(a), real(b)))
    __rmatmul__ = _arithmetic(lambda a, b: shapes.matmul(real(b), real(a)))
    add_, sub_, mul_, div_ = map(_in_place, (add, sub, mul, div))
    __iadd__, __isub__, __imul__, __itruediv__ = map(_augmented, (add, sub, mul, div))
    __lt__ = lt = _arithmetic(operator.lt)
    __le__ = le = _arithmetic(operator.le)
    __gt__ = gt = _arithmetic(operator.gt)
    __ge__ = ge = _arithmetic(operator.ge)
    __and__ = _logical("and")
    __or__ = _logical("or")
    logical_and = _arithmetic(lambda a, b: g.cast(a, "bool") & g.cast(b, "bool"))
    logical_or = _arithmetic(lambda a, b: g.cast(a, "bool") | g.cast(b, "bool"))
    eq = _arithmetic(g.equal)
    ne = _arithmetic(lambda a, b: ~g.equal(a, b))
    maximum = _arithmetic(g.maximum)
    minimum = _arithmetic(g.minimum)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else self.eq(other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else self.ne(other)

    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return Tensor(-promoted(self)[0])

    def __invert__(self) -> Tensor:
        return Tensor(~self.node)

    def logical_not(self) -> Tensor:
        return ~self.bool()

    def isnan(self) -> Tensor:
        return self.ne(self)

    def abs(self) -> Tensor:
        return Tensor(abs(self.node)) if self.dtype == "float32" else self.maximum(-self)

    def square(self) -> Tensor:
        return self * self

    __abs__ = abs
    exp = _of_reals(g.exp)
    log = _of_reals(g.log)
    sqrt = _of_reals(g.sqrt)
    rsqrt = _of_reals(lambda x: 1 / g.sqrt(x))
    sin = _of_reals(g.sin)
    cos = _of_reals(g.cos)
    floor = _of_reals(g.floor)
    tanh = _of_reals(g.tanh)
    sigmoid = _of_reals(g.sigmoid)
    relu = _of_reals(g.relu)
    ceil = _of_reals(mathematics.ceil)
    trunc = _of_reals(mathematics.trunc)
    round = _of_reals(mathematics.round_to_even)
    erf = _of_reals(mathematics.erf)
    log1p = _of_reals(mathematics.log1p)
    expm1 = _of_reals(mathematics.expm1)
    atan = _of_reals(mathematics.atan)

    def sign(self) -> Tensor:
        return Tensor(mathematics.sign(promoted(self)[0]))

    def pow(self, exponent: Number | Tensor) -> Tensor:
        if isinstance(exponent, Tensor) and not self.ndim and self._is_constant() and self.item() > 0:
            return exponent.__rpow__(self.item())
        if not isinstance(exponent, int | float | np.number):
            result = Tensor(mathematics.power(real(self), real(exponent)))
            return result if promoted(self, exponent)[0].dtype == "float32" else result.round().long()
        is_whole = self.dtype != "float32" and isinstance(exponent, int) and exponent >= 0
        return Tensor(_power(promoted(self)[0] if is_whole else real(self), exponent))

    __pow__ = pow

    def __rpow__(self, base: Number) -> Tensor:
        return (self * math.log(base)).exp() if base > 0 else Tensor(as_node(base)).pow(self)

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        # The tensor is the second operand, so that a NaN passes and a tie keeps its gradient.
        x = self if min is None else Tensor(g.maximum(*promoted(min, self)))
        return x if max is None else Tensor(g.minimum(*promoted(max, x)))

    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        operands = (
            [g.cast(as_node(value), "bool"), self.node] if self.dtype == "bool" else promoted(value, self)
        )
        return Tensor(g.select(as_node(mask), *operands))

    def tril(self, diagonal: int = 0) -> Tensor:
        return self.masked_fill(~np.tri(self.shape[-2], self.shape[-1], diagonal, bool), 0).to(self)

    def triu(self, diagonal: int = 0) -> Tensor:
        return self.masked_fill(np.tri(self.shape[-2], self.shape[-1], diagonal - 1, bool), 0).to(self)

    def clamp_max(self, max: Any) -> Tensor:
        return self.clamp(max=max)

    clip = clamp_min = clamp
    tril_, triu_ = _in_place(tril), _in_place(triu)
    relu_, clamp_, masked_fill_ = _in_place(relu), _in_place(clamp), _in_place(masked_fill)

    def softmax(self, dim: int) -> Tensor:
        return Tensor(shapes.move_axis(g.softmax(shapes.move_axis(real(self), dim, -1)), -1, dim))

    def log_softmax(self, dim: int) -> Tensor:
        return Tensor(g.log_softmax(real(self), dim))

    # Reductions

    @numpy_spelling
    def sum(self, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        return Tensor(g.reduce_sum(promoted(self)[0], dim, keepdim))

    @numpy_spelling
    def mean(self, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        return Tensor(g.reduce_mean(real(self), dim, keepdim))

    @numpy_spelling
    def var(self, dim: Axes = None, unbiased: builtins.bool = True, keepdim: builtins.bool = False) -> Tensor:
        squares = (self - self.mean(dim, keepdim=True)).square().sum(dim, keepdim)
        return squares / (cell_count(self.node, dim) - unbiased)

    @numpy_spelling
    def std(self, dim: Axes = None, unbiased: builtins.bool = True, keepdim: builtins.bool = False) -> Tensor:
        return self.var(dim, unbiased, keepdim)._root(2)

    def norm(self, p: Number = 2, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        require(0 < p < math.inf, f"a norm with p={p} is not supported")
        return (self if p == 2 else self.abs()).pow(p).sum(dim, keepdim)._root(p)

    def _root(self, degree: Number) -> Tensor:
        """Takes a root whose gradient at 0 is 0, as that of PyTorch's norms is, and not infinite."""
        return self.masked_fill(self == 0, 1).pow(1 / degree).masked_fill(self == 0, 0)

    def any(self, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        return self.bool().amax(dim, keepdim).bool()

    def all(self, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        return self.bool().amin(dim, keepdim).bool()

    @numpy_spelling
    def cumsum(self, dim: int) -> Tensor:
        """Each round doubles how far back the sums reach, so the graph grows with the length's logarithm."""
        x = promoted(self)[0]
        size = shapes.fixed_size(x, dim)
        for shift in (2**n for n in range((size - 1).bit_length())):
            x = x + g.pad(g.slice_axis(x, dim, 0, size - shift), dim, shift, 0)
        return Tensor(x)

    @numpy_spelling
    def cumprod(self, dim: int) -> Tensor:
        x = promoted(self)[0]
        size = shapes.fixed_size(x, dim)
        for shift in (2**n for n in range((size - 1).bit_length())):
            later = g.slice_axis(x, dim, shift, size) * g.slice_axis(x, dim, 0, size - shift)
            x = g.concat([g.slice_axis(x, dim, 0, shift), later], dim)
        return Tensor(x)

    @numpy_spelling
    def prod(self, dim: int | None = None, keepdim: builtins.bool = False) -> Tensor:
        if dim is None:
            return self.view(-1).prod(0)
        last = self.cumprod(dim).narrow(dim, -1, 1)
        return (last if keepdim else last.squeeze(dim)).clone()

    def topk(self, k: int, dim: int = -1, largest: builtins.bool = True, sorted: Any = True) -> Extremes:
        x = shapes.move_axis(promoted(self)[0], dim, -1)
        places = mathematics.places_of_largest(x if largest else -x, k)
        values = Gather(stacked=self.ndim - 1)(x, places)
        return Extremes(*(Tensor(shapes.move_axis(y, -1, dim)) for y in (values, places)))

    def sort(self, dim: int = -1, descending: builtins.bool = False, stable: Any = True) -> Extremes:
        return self.topk(shapes.fixed_size(self.node, dim), dim, descending)

    def logsumexp(self, dim: Axes, keepdim: builtins.bool = False) -> Tensor:
        return Tensor(g.log_sum_exp(real(self), dim)).sum(dim, keepdim)

    def amax(self, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        return Tensor(g.reduce_max(promoted(self)[0], dim, keepdim))

    def amin(self, dim: Axes = None, keepdim: builtins.bool = False) -> Tensor:
        return Tensor(g.reduce_min(promoted(self)[0], dim, keepdim))

    @numpy_spelling
    def argmax(self, dim: int, keepdim: builtins.bool = False) -> Tensor:
        places = Tensor(g.argmax(shapes.move_axis(promoted(self)[0], dim, -1)))
        return places.unsqueeze(dim) if keepdim else places

    @numpy_spelling
    def argmin(self, dim: int, keepdim: builtins.bool = False) -> Tensor:
        return (-self).argmax(dim, keepdim)

    @numpy_spelling
    def max(self, dim: int | Tensor | None = None, keepdim: builtins.bool = False) -> Any:
        """The largest value; along `dim`, the values and their indices; or the larger of two tensors."""
        if isinstance(dim, Tensor):
            return self.maximum(dim)
        return self.amax() if dim is None else Extremes(self.amax(dim, keepdim), self.argmax(dim, keepdim))

    @numpy_spelling
    def min(self, dim: int | Tensor | None = None, keepdim: builtins.bool = False) -> Any:
        if isinstance(dim, Tensor):
            return self.minimum(dim)
        return self.amin() if dim is None else Extremes(self.amin(dim, keepdim), self.argmin(dim, keepdim))

    # Rearranging

    def _view(self, data: Node | Array) -> Tensor:
        """A result that would share this tensor's memory in PyTorch. It refuses writes that would be lost."""
        result = Tensor(data)
        result._is_view = True
        if not result.is_stored:
            result._family = self._family or [self]
            result._family.append(result)
            if not self.is_stored:
                self._family = result._family
        return result

    def view(self, *shape: Any) -> Tensor:
        return self._view(shapes.view(self.node, listed(shape)))

    reshape = view

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        start, end = (positive_axis(self.node, dim) for dim in (start_dim, end_dim))
        return self.view(*self.shape[:start], -1, *self.shape[end + 1 :])

    def unflatten(self, dim: int, sizes: Sequence[Size]) -> Tensor:
        dim = positive_axis(self.node, dim)
        return self.view(*self.shape[:dim], *sizes, *self.shape[dim + 1 :])

    def unsqueeze(self, dim: int) -> Tensor:
        return self._view(shapes.unsqueeze(self.node, dim))

    def squeeze(self, dim: int | None = None) -> Tensor:
        """The batch axis always stays, even when there is one row."""
        axes = range(self.ndim) if dim is None else [positive_axis(self.node, dim)]
        return self.view([size for axis, size in enumerate(self.shape) if size != 1 or axis not in axes])

    def permute(self, *dims: Any) -> Tensor:
        x = self.node
        return self._view(g.transpose(x, [positive_axis(x, dim) for dim in listed(dims)]))

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        a, b = (positive_axis(self.node, dim) for dim in (dim0, dim1))
        return self.permute([{a: b, b: a}.get(axis, axis) for axis in range(self.ndim)])

    def t(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    T = property(t)
    mT = property(lambda self: self.transpose(-2, -1))
    swapaxes = transpose

    def expand(self, *sizes: Any) -> Tensor:
        new = listed(sizes)
        old = [1] * (len(new) - self.ndim) + list(self.shape)
        require(len(old) == len(new), f"cannot expand {old} to {new}")
        shape = shapes.shape_of([a if b == -1 else b for a, b in zip(old, new, strict=True)])
        return self._view(g.broadcast(self.node, shape))

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def repeat(self, *repeats: Any) -> Tensor:
        times = listed(repeats)
        old = [1] * (len(times) - self.ndim) + list(self.shape)
        require(len(old) == len(times), f"{old} needs a number of repeats for each axis, not {times}")
        pairs = list(zip(times, old, strict=True))
        spread = self.view([x for size in old for x in (1, size)]).expand([x for pair in pairs for x in pair])
        return spread.view([a * b for a, b in pairs]).clone()

    def repeat_interleave(self, repeats: int, dim: int | None = None) -> Tensor:
        require(isinstance(repeats, int), "repeat_interleave takes one number of repeats, for every element")
        x, dim = (self.flatten(), 0) if dim is None else (self, positive_axis(self.node, dim))
        spread = x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :])
        return spread.flatten(dim, dim + 1).clone()

    def __getitem__(self, key: Any) -> Tensor:
        if TRACER.get() is None:
            return self._view(self.numpy()[_numpy_key(key)])
        return self._view(shapes.index(self.node, _node_key(key), expect_range))

    def index_select(self, dim: int, index: Any) -> Tensor:
        return self.select(dim, index).clone()

    def select(self, dim: int, index: Any) -> Tensor:
        return self[(*[slice(None)] * positive_axis(self.node, dim), index)]

    def narrow(self, dim: int, start: int, length: int) -> Tensor:
        start %= shapes.fixed_size(self.node, dim)
        return self._view(g.slice_axis(self.node, dim, start, start + length))

    def flip(self, *axes: Any, dims: Any = None) -> Tensor:
        x = self.node
        for dim in listed(axes or [dims]):
            size = shapes.fixed_size(x, dim)
            x = shapes.take(x, positive_axis(x, dim), size - 1 - g.iota(size))
        return Tensor(x)

    def roll(self, shifts: Any, dims: Any) -> Tensor:
        x = self.node
        for shift, dim in zip(listed([shifts]), listed([dims]), strict=True):
            size = shapes.fixed_size(x, dim)
            if cut := -shift % size:
                x = g.concat([g.slice_axis(x, dim, cut, size), g.slice_axis(x, dim, 0, cut)], dim)
        return Tensor(x)

    def gather(self, dim: int, index: Tensor) -> Tensor:
        table, places = (shapes.move_axis(as_node(x), dim, -1) for x in (self, index))
        expect_range(places, shapes.fixed_size(table, -1), "gather")
        return Tensor(shapes.move_axis(Gather(stacked=self.ndim - 1)(table, places), -1, dim))

    def take_along_dim(self, indices: Tensor, dim: int) -> Tensor:
        dim = positive_axis(self.node, dim)
        return self.gather(dim, indices.expand([*self.shape[:dim], -1, *self.shape[dim + 1 :]]))

    def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
        x = self.node
        size = shapes.fixed_size(x, dim)
        is_even = isinstance(split_size, int)
        stops = [*range(split_size, size, split_size), size] if is_even else list(accumulate(split_size))
        require(stops[-1] == size, f"the sizes {split_size} do not add up to {size}")
        return tuple(self._view(g.slice_axis(x, dim, a, b)) for a, b in zip([0, *stops], stops, strict=False))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        return self.split(math.ceil(shapes.fixed_size(self.node, dim) / chunks), dim)

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        return tuple(part.squeeze(dim) for part in self.split(1, dim))


Tensor.int = Tensor.long  # type: ignore[attr-defined]  # Inside the class it would hide the type.


class Parameter(Tensor):
    """A stored tensor that training changes. As an attribute of a module, it is among its `parameters()`."""

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(as_array(data))
        if requires_grad and self.dtype != "float32":
            raise NetsharpError(f"a parameter that learns must hold reals, not {self.dtype}")
        self.requires_grad = requires_grad


def as_dtype(dtype: Any) -> Any:
    """The graph's type for one of NumPy's or Python's, or for its name."""
    try:
        return str(as_array(np.empty(0, dtype)).dtype)
    except TypeError:
        raise NetsharpError(f"{dtype!r} is not a dtype; a device is chosen in ns.Trainer") from None


def expect_range(positions: Node, size: int, user: str, ignored: int | None = None) -> None:
    """Have positions checked before they are used, because the graph clamps those outside a table."""
    require(positions.dtype == "int32", f"{user} takes integers, not {positions.dtype}")
    if (tracer := TRACER.get()) is not None:
        tracer.expect_range(positions, size, user, ignored)
    else:
        check_range(Tensor(positions).numpy(), size, user, ignored)


def check_range(positions: Array, size: int, user: str, ignored: int | None, rows: range = range(0)) -> None:
    """If the positions belong to some `rows` of the data, in their order, the error names the row."""
    if positions.size and not 0 <= positions.min() <= positions.max() < size:
        for at in np.flatnonzero(((positions < 0) | (positions >= size)) & (positions != ignored))[:1]:
            row = f" in row {1 + rows[at * len(rows) // positions.size]:,}" if rows else ""
            given = f"was given {positions.flat[at]}{row}"
            raise NetsharpError(f"{user} takes integers from 0 to {size - 1}, but {given}")


def _keys(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _numpy_key(key: Any) -> Any:
    return tuple(x.numpy() if isinstance(x, Tensor) else x for x in _keys(key))


def _node_key(key: Any) -> list[Any]:
    return [as_node(x) if isinstance(x, Tensor | list | np.ndarray) else x for x in _keys(key)]
