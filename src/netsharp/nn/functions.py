"""The functions that PyTorch has at its top level: `torch.cat` is `nn.cat`, and so on."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Node
from netsharp.graph.node import require, show_shape
from netsharp.nn.context import GRADIENTS_FLOW, TRACER, setting
from netsharp.nn.contraction import contraction
from netsharp.nn.shapes import BatchSize, EachRow, Size, listed, shape_of
from netsharp.nn.tensors import Tensor, as_array, as_dtype, as_node, as_tensor, numpy_spelling, promoted, real

__all__ = [
    "FloatTensor", "LongTensor", "abs", "add", "arange", "argmax", "argmin", "bmm", "cat", "chunk", "clamp",
    "concat", "cos", "cumsum", "device", "div", "einsum", "empty", "eq", "exp", "eye", "finfo", "flatten",
    "flip", "from_numpy", "full", "full_like", "gather", "ge", "gt", "index_select", "isnan", "le",
    "linspace", "log", "log_softmax", "logical_and", "logical_not", "logical_or", "logsumexp", "lt", "matmul",
    "max", "maximum", "mean", "min", "minimum", "mm", "mul", "narrow", "ne", "no_grad", "norm", "ones",
    "ones_like", "outer", "permute", "pow", "rand", "rand_like", "randn", "randn_like", "relu",
    "repeat_interleave", "reshape", "roll", "rsqrt", "sigmoid", "sin", "softmax", "split", "sqrt", "square",
    "squeeze", "stack", "std", "sub", "sum", "take_along_dim", "tanh", "tensor", "transpose", "tril", "triu",
    "unbind", "unsqueeze", "var", "where", "zeros", "zeros_like",
]  # fmt: skip


def _of_methods(*names: str) -> list[Callable[..., Any]]:
    """Functions that call the methods of these names, on a tensor or on an array."""

    def function_of(name: str) -> Callable[..., Any]:
        return lambda input, *args, **kwargs: getattr(as_tensor(input), name)(*args, **kwargs)

    return list(map(function_of, names))


add, mul, matmul, mm, bmm, pow = _of_methods("add", "mul", "matmul", "mm", "bmm", "pow")
abs, exp, log, sin, cos, clamp = _of_methods("abs", "exp", "log", "sin", "cos", "clamp")
sqrt, rsqrt, square, maximum, minimum = _of_methods("sqrt", "rsqrt", "square", "maximum", "minimum")
sum, mean, var, std, norm, logsumexp = _of_methods("sum", "mean", "var", "std", "norm", "logsumexp")
max, min, argmax, argmin = _of_methods("max", "min", "argmax", "argmin")
reshape, flatten, squeeze, unsqueeze = _of_methods("reshape", "flatten", "squeeze", "unsqueeze")
permute, transpose, split, chunk = _of_methods("permute", "transpose", "split", "chunk")
relu, sigmoid, tanh, softmax, log_softmax = _of_methods("relu", "sigmoid", "tanh", "softmax", "log_softmax")
gather, index_select, narrow, tril, triu = _of_methods("gather", "index_select", "narrow", "tril", "triu")
cumsum, flip, roll, unbind = _of_methods("cumsum", "flip", "roll", "unbind")
eq, ne, lt, le, gt, ge, isnan = _of_methods("eq", "ne", "lt", "le", "gt", "ge", "isnan")
logical_and, logical_or, logical_not = _of_methods("logical_and", "logical_or", "logical_not")
repeat_interleave, take_along_dim, div, sub = _of_methods("repeat_interleave", "take_along_dim", "div", "sub")
finfo = np.finfo


@numpy_spelling
def cat(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    parts = [as_node(x) for x in tensors]
    return Tensor(g.concat(parts if len({x.dtype for x in parts}) == 1 else promoted(*parts), dim))


concat = cat


@numpy_spelling
def stack(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    return cat([as_tensor(x).unsqueeze(dim) for x in tensors], dim)


def where(condition: Any, input: Any, other: Any) -> Tensor:
    return Tensor(g.select(as_node(condition), *promoted(input, other)))


def outer(input: Any, vec2: Any) -> Tensor:
    return as_tensor(input).unsqueeze(1) * as_tensor(vec2)


def einsum(equation: str, *operands: Any) -> Tensor:
    """Einstein's notation, as in "bqd,bkd->bqk". The operands are multiplied from left to right."""
    return Tensor(contraction(equation, [real(x) for x in listed(operands)]))


def no_grad() -> AbstractContextManager[None]:
    """Inside `forward`, no gradient flows through what the block computes. Elsewhere none ever does."""
    return setting(GRADIENTS_FLOW, False)


# New tensors. They take `device`, since code often passes `x.device`; the trainer chooses the real one.
# Only parameters learn, so `requires_grad` changes nothing either.


def tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return Tensor(as_array(data) if dtype is None else np.asarray(data).astype(as_dtype(dtype)))


from_numpy = tensor
FloatTensor, LongTensor = (lambda *data: Tensor(*data).float()), (lambda *data: Tensor(*data).long())
device = str


def linspace(start: float, end: float, steps: int, device: Any = None) -> Tensor:
    return tensor(np.linspace(start, end, steps))


def arange(*limits: Any, dtype: Any = None, device: Any = None) -> Any:
    if isinstance(limits[-1], BatchSize) and limits in ((BatchSize(),), (0, BatchSize())):
        return EachRow()
    plain = all(isinstance(x, int | float | np.number) for x in limits)
    require(plain, "arange takes plain numbers; for a mask, count to `x.size(1)`, not to the longest length")
    return tensor(np.arange(*limits), dtype)


def eye(n: int, m: int | None = None, dtype: Any = None, device: Any = None) -> Tensor:
    return tensor(np.eye(n, m), dtype)


def full(size: Sequence[Size], fill_value: float, dtype: Any = None, device: Any = None) -> Tensor:
    return tensor(fill_value, dtype).new_full(size, fill_value)


def zeros(*size: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    return full(listed(size), 0.0, dtype)


empty = zeros


def ones(*size: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return full(listed(size), 1.0, dtype)


def full_like(input: Tensor, fill_value: float, dtype: Any = None, device: Any = None) -> Tensor:
    return full(input.shape, fill_value, dtype or input.dtype)


zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)


def rand(*size: Any, device: Any = None) -> Tensor:
    """Draws uniformly from 0 to below 1. Inside `forward`, each step draws anew, and so does each row."""
    return Tensor(_uniform(listed(size))) if TRACER.get() else zeros(*size).uniform_()


def randn(*size: Any, device: Any = None) -> Tensor:
    if TRACER.get() is None:
        return zeros(*size).normal_()
    # The Box-Muller transform.
    radius = g.sqrt(-2 * g.log(1 - _uniform(listed(size))))
    return Tensor(radius * g.cos(2 * math.pi * _uniform(listed(size))))


def rand_like(input: Tensor) -> Tensor:
    return rand(input.shape)


def randn_like(input: Tensor) -> Tensor:
    return randn(input.shape)


def _uniform(sizes: Sequence[Size]) -> Node:
    shape, tracer = shape_of(sizes), TRACER.get()
    axes = [axis for axis, size in enumerate(shape) if size < 0]
    require(len(axes) < 2, f"random numbers are drawn for each row, but {show_shape(shape)} pairs the rows")
    assert tracer is not None
    if not axes:
        return tracer.uniform(shape, by_row=False)
    (axis,) = axes
    row = (*shape[:axis], shape[axis] // BATCH, *shape[axis + 1 :])
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    drawn = tracer.uniform(row)
    return g.reshape(g.transpose(drawn, order) if axis else drawn, shape)
