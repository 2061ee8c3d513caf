"""The functions that PyTorch has at its top level: `torch.cat` is `nn.cat`, and so on."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Node
from netsharp.graph.node import require, show_shape
from netsharp.nn.context import GRADIENTS_FLOW, TRACER, setting
from netsharp.nn.shapes import Size, listed, shape_of
from netsharp.nn.tensors import (
    Tensor,
    as_dtype,
    as_node,
    as_tensor,
    promoted,
)

__all__ = [
    "abs", "arange", "argmax", "bmm", "cat", "chunk", "clamp", "cos", "empty", "exp", "eye", "flatten",
    "float32", "full", "gather", "log", "logsumexp", "long", "matmul", "max", "maximum", "mean", "min",
    "minimum", "no_grad", "ones", "ones_like", "pow", "rand", "rand_like", "randn", "randn_like", "rsqrt",
    "sin", "split", "sqrt", "square", "stack", "sum", "tensor", "transpose", "tril", "triu", "where", "zeros",
    "zeros_like",
]  # fmt: skip


float32, long = "float32", "int32"


def _of_method(method: Any) -> Callable[..., Any]:
    return lambda input, *args, **kwargs: method(as_tensor(input), *args, **kwargs)


abs, exp, log, pow = map(_of_method, (Tensor.abs, Tensor.exp, Tensor.log, Tensor.pow))
sqrt, rsqrt, square = map(_of_method, (Tensor.sqrt, Tensor.rsqrt, Tensor.square))
sin, cos, clamp, matmul, bmm = map(
    _of_method, (Tensor.sin, Tensor.cos, Tensor.clamp, Tensor.matmul, Tensor.bmm)
)
sum, mean, logsumexp, argmax = map(_of_method, (Tensor.sum, Tensor.mean, Tensor.logsumexp, Tensor.argmax))
max, min, maximum, minimum = map(_of_method, (Tensor.max, Tensor.min, Tensor.maximum, Tensor.minimum))
flatten, transpose, gather = map(_of_method, (Tensor.flatten, Tensor.transpose, Tensor.gather))
split, chunk = map(_of_method, (Tensor.split, Tensor.chunk))


def cat(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    parts = [as_node(x) for x in tensors]
    return Tensor(g.concat(parts if len({x.dtype for x in parts}) == 1 else promoted(*parts), dim))


def stack(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    return cat([as_tensor(x).unsqueeze(dim) for x in tensors], dim)


def where(condition: Any, input: Any, other: Any) -> Tensor:
    return Tensor(g.select(as_node(condition), *promoted(input, other)))


def tril(input: Any, diagonal: int = 0) -> Tensor:
    x = as_tensor(input)
    return where(np.tri(x.shape[-2], x.shape[-1], diagonal, bool), x, 0).to(x)


def triu(input: Any, diagonal: int = 0) -> Tensor:
    return tril(as_tensor(input).transpose(-2, -1), -diagonal).transpose(-2, -1).clone()


def no_grad() -> AbstractContextManager[None]:
    """Inside `forward`, no gradient flows through what the block computes. Elsewhere none ever does."""
    return setting(GRADIENTS_FLOW, False)


# New tensors. They take `device`, since code often passes `x.device`; the trainer chooses the real one.


def tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return Tensor(data if dtype is None else np.asarray(data).astype(as_dtype(dtype)))


def arange(*limits: float, dtype: Any = None, device: Any = None) -> Tensor:
    require(
        all(isinstance(x, int | float | np.number) for x in limits), "arange cannot count the batch's rows"
    )
    return tensor(np.arange(*limits), dtype)


def eye(n: int, m: int | None = None, dtype: Any = None, device: Any = None) -> Tensor:
    return tensor(np.eye(n, m), dtype)


def full(size: Sequence[Size], fill_value: float, dtype: Any = None, device: Any = None) -> Tensor:
    shape, value = shape_of(size), tensor(fill_value, dtype)
    if all(size > 0 for size in shape):
        return Tensor(np.broadcast_to(value.numpy(), shape))
    return Tensor(g.broadcast(g.constant(value.item(), value.dtype), shape))


def zeros(*size: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return full(listed(size), 0.0, dtype)


empty = zeros


def ones(*size: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return full(listed(size), 1.0, dtype)


def zeros_like(input: Tensor) -> Tensor:
    return zeros(input.shape, dtype=input.dtype)


def ones_like(input: Tensor) -> Tensor:
    return ones(input.shape, dtype=input.dtype)


def rand(*size: Any, device: Any = None) -> Tensor:
    """Uniform from 0 to below 1. Inside `forward`, each row of each step draws its own."""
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
    require(
        len(axes) == 1, f"random numbers are drawn for each row, but {show_shape(shape)} has no batch axis"
    )
    assert tracer is not None
    (axis,) = axes
    row = (*shape[:axis], shape[axis] // BATCH, *shape[axis + 1 :])
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    drawn = tracer.uniform(row)
    return g.reshape(g.transpose(drawn, order) if axis else drawn, shape)
