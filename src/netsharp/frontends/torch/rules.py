"""The table of ATen's operations. Each rule takes that operation's arguments, and calls `nn`.

A name stands for all its overloads, and for the form that writes in place. The interpreter drops the keywords
for a type or a device, and converts each result, so no rule deals with those.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from netsharp import graph as g
from netsharp import nn
from netsharp.errors import ShapeError
from netsharp.frontends.torch import rearranging as r
from netsharp.frontends.torch.rearranging import RowPlaces
from netsharp.graph.node import require
from netsharp.graph.reductions import cell_count
from netsharp.nn import activations, normalisation, shapes
from netsharp.nn import functional as F
from netsharp.nn.recurrent import CELLS, Weights, recur_layers
from netsharp.nn.shapes import BatchSize
from netsharp.nn.tensors import Tensor, as_node
from netsharp.nn.utils.rnn import PackedSequence, batch_major, pack_padded_sequence

Rule = Callable[..., Any]

_REDUCTIONS = ("none", "mean", "sum")
_MOST_WINDOWS, _LONGEST_AXIS = 1024, 1 << 22
"""Limits for the layers that `nn` builds place by place."""
_SELU_SATURATION = 1.0507009873554805 * 1.6732632423543772


def _tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(as_node(value))


def _same(x: Tensor, *_: Any) -> Tensor:
    return x


def _named(source: Any, names: str) -> dict[str, Rule]:
    """The functions of `nn` that have ATen's own names and arguments."""
    return {name: getattr(source, name) for name in names.split()}


def _binary(function: Rule) -> Rule:
    return lambda a, b, *args, **kwargs: function(_tensor(a), b, *args, **kwargs)


def _on_sizes(function: Rule, on_tensors: Rule | None = None) -> Rule:
    """Python's arithmetic. What is no multiple of the batch's size, such as `batch - 1`, becomes a tensor."""

    def rule(*numbers: Any) -> Any:
        try:
            return function(*numbers)
        except (ShapeError, TypeError):
            return (on_tensors or function)(*map(_tensor, numbers))

    return rule


# Arithmetic


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _tensor(a) // b
    quotient = _tensor(a) / b
    return quotient.trunc() if rounding_mode else quotient


def _bitwise(function: Rule) -> Rule:
    def rule(a: Any, b: Any) -> Any:
        require(as_node(a).dtype == as_node(b).dtype == "bool", "it is supported for masks, not for integers")
        return function(_tensor(a), b)

    return rule


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    return x if x.dtype != "float32" else (x * 10.0**decimals).round() / 10.0**decimals


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    largest = float(nn.finfo("float32").max)
    x = x.masked_fill(x == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(x == -math.inf, -largest if neginf is None else neginf).masked_fill(
        x.isnan(), nan or 0
    )


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """Takes the arctangent of whichever ratio is at most 1, so that an axis divides nothing by 0."""
    is_steep = y.abs() > x.abs()
    larger, half_turn = nn.where(is_steep, y, x), nn.where(y < 0, -math.pi, math.pi)
    angle = (nn.where(is_steep, x, y) / larger.masked_fill(larger == 0, 1)).atan()
    return nn.where(is_steep, half_turn / 2 - angle, nn.where(x < 0, angle + half_turn, angle))


def _add_product(base: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product.add(base, beta) if beta else product


# Reductions


def _axes(x: Tensor, dim: Any) -> Any:
    """In ATen, no axes stands for all of them."""
    return None if dim == [] or not x.ndim else dim


def _reduction(method: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False: method(x, _axes(x, dim), keepdim)


def _variance(
    x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Tensor:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (_axes(x, dim), unbiased)
    if correction in (None, 0, 1):
        return x.var(dim, unbiased if correction is None else bool(correction), keepdim)
    count = Tensor(cell_count(x.node, dim))
    return x.var(dim, False, keepdim) * count / (count - correction)  # type: ignore[no-any-return]


def _with_mean(spread: Rule) -> Rule:
    def rule(x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **kwargs: Any) -> Any:
        axes = None if isinstance(dim, bool) else _axes(x, dim)
        return spread(x, dim, unbiased, keepdim, **kwargs), x.mean(axes, keepdim)

    return rule


def _deviation(*args: Any, **kwargs: Any) -> Tensor:
    variance = _variance(*args, **kwargs)
    return variance.masked_fill(variance == 0, 1).sqrt().masked_fill(variance == 0, 0)


def _norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    dim, p = _axes(x, dim), 2 if p is None else p
    if p == 0:
        return x.ne(0).sum(dim, keepdim)
    if math.isinf(p):
        return (Tensor.amax if p > 0 else Tensor.amin)(x.abs(), dim, keepdim)
    return x.norm(p, dim, keepdim)


def _place_of(method: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False: (
        method(x.flatten(), 0) if dim is None else method(x, dim, keepdim)
    )


def _cosine_similarity(a: Tensor, b: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = _broadcast([a, b])
    return (F.normalize(a, 2, dim, eps) * F.normalize(b, 2, dim, eps)).sum(dim)


def _broadcast(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = reduce(operator.add, tensors).shape
    return [x.expand(shape) for x in tensors]


# New tensors


def _full(size: Sequence[Any], value: Any) -> Tensor:
    return Tensor(g.broadcast(as_node(value), shapes.shape_of(size)))


def _arange(*limits: Any, step: Any = 1) -> Any:
    start, end, step = (0, *limits, step) if len(limits) == 1 else (*limits, step)[:3]
    if isinstance(end, BatchSize) and (start, step) == (0, end.factor):
        return RowPlaces(step)
    require(all(isinstance(x, int | float) for x in (start, end, step)), "its length must be a fixed number")
    return Tensor(g.iota(math.ceil((end - start) / step))) * step + start


def _linspace(start: float, end: float, steps: int) -> Tensor:
    return Tensor(g.iota(steps)) * ((end - start) / max(1, steps - 1)) + start


def _eye(height: int, width: int | None = None) -> Tensor:
    return _arange(height).unsqueeze(1).eq(_arange(width or height))  # type: ignore[no-any-return]


def _triangle(is_kept: Rule) -> Rule:
    def rule(x: Tensor, diagonal: int = 0) -> Tensor:
        offsets = _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)
        return x.masked_fill(~is_kept(offsets, diagonal), 0)

    return rule


def _normal(mean: Any, std: Any = 1.0, size: Any = None) -> Tensor:
    return nn.randn(size or (_tensor(mean) + std).shape) * std + mean  # type: ignore[no-any-return]


def _integers(*args: Any) -> Tensor:
    low, high, size = (0, *args)[-3:]
    return (nn.rand(size) * (high - low)).floor() + low


def _multinomial(chances: Tensor, count: int, replacement: bool = False) -> Tensor:
    """Each class draws a waiting time at its own rate, and the first to arrive are taken."""
    require(count == 1 or not replacement, "several draws with replacement are not supported")
    return (chances / (1e-30 - (1 - nn.rand_like(chances)).log())).topk(count).indices


def _feature_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return x * F.dropout(_full([*x.shape[:2], *[1] * (x.ndim - 2)], 1.0), p) if train and p else x


def _alpha_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if not (train and p):
        return x
    scale = ((1 - p) * (1 + p * _SELU_SATURATION**2)) ** -0.5
    return (x.masked_fill(nn.rand_like(x) < p, -_SELU_SATURATION) + p * _SELU_SATURATION) * scale  # type: ignore[no-any-return]


# Layers


def _each(sizes: Any) -> Any:
    """ATen gives one size for all the axes as a list of one, and a default as an empty list."""
    return (sizes[0] if len(sizes) == 1 else sizes or None) if isinstance(sizes, list) else sizes


def _spatial(function: Rule) -> Rule:
    return lambda x, *args, **kwargs: function(x, *map(_each, args), **kwargs)


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Any:
    if transposed:
        return RULES[f"conv_transpose{x.ndim - 2}d"](
            x, weight, bias, stride, padding, extra, groups, dilation
        )
    return RULES[f"conv{x.ndim - 2}d"](x, weight, bias, stride, padding, dilation, groups)


def _max_pool(pool: Rule) -> Rule:
    return _spatial(
        lambda x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False: pool(
            x, kernel, stride, padding, dilation, ceil_mode=ceil_mode
        )
    )


def _adaptive_pool(kind: str) -> Rule:
    def rule(x: Tensor, sizes: list[int]) -> Tensor:
        require(max(sizes) <= _MOST_WINDOWS, f"it takes at most {_MOST_WINDOWS:,} windows along an axis")
        pool = getattr(F, f"adaptive_{kind}_pool1d")
        if x.ndim == len(sizes) + 2 and len(sizes) < 3:
            return getattr(F, f"adaptive_{kind}_pool{len(sizes)}d")(x, sizes)  # type: ignore[no-any-return]
        for axis, size in enumerate(sizes, -len(sizes)):
            moved = x.transpose(axis, -1)
            x = (
                pool(moved.view(x.shape[0], -1, x.shape[axis]), size)
                .view(*moved.shape[:-1], size)
                .transpose(axis, -1)
            )
        return x

    return rule


def _resize(mode: str) -> Rule:
    def rule(x: Tensor, size: Any, *rest: Any) -> Tensor:
        align_corners, *scales = (None, *rest) if "nearest" in mode else rest
        require(len(scales) == 1 or not any(scales), "give either a size or factors")
        factors = None if size else scales[0]
        longest = max(size or [a * b for a, b in zip(factors or (), x.shape[2:], strict=True)])
        require(longest <= _LONGEST_AXIS, f"it gives at most {_LONGEST_AXIS:,} values along an axis")
        return F.interpolate(x, size, factors, mode, align_corners)

    return rule


def _pad(x: Tensor, widths: list[int], mode: str = "constant", value: Any = None) -> Tensor:
    require(max(widths) <= _LONGEST_AXIS, f"it adds at most {_LONGEST_AXIS:,} values along an axis")
    return F.pad(x, widths, mode, value)


def _embedding(
    weight: Tensor, indices: Tensor, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Tensor:
    require(not by_frequency, "scale_grad_by_freq is not supported")
    return F.embedding(indices, weight, None if padding < 0 else padding)


def _embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Any, by_frequency: bool = False, mode: int = 0,
    sparse: bool = False, shares: Any = None, has_last_offset: bool = False, padding: int | None = None,
) -> Tensor:  # fmt: skip
    require(isinstance(offsets, RowPlaces), "give the indices as [batch, count], without offsets")
    bags = indices.view(-1, offsets.step)
    rows = _embedding(weight, bags, -1, by_frequency)
    is_real = bags.ne(-1 if padding is None else padding).unsqueeze(2)
    if mode == 2:
        return rows.masked_fill(~is_real, -math.inf).amax(1).masked_fill(~is_real.any(1), 0)
    total = ((rows if shares is None else rows * shares.view(-1, offsets.step, 1)) * is_real).sum(1)
    return total / is_real.sum(1).clamp(min=1) if mode else total


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias, *settings[:3])


def _instance_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Tensor:
    return normalisation.instance_norm(x, mean, variance, weight, bias, *settings[:3])


def _weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> Tensor:
    axes = [axis for axis in range(direction.ndim) if dim == -1 or axis != dim % direction.ndim]
    return direction * (length / direction.norm(2, axes, keepdim=True))


@dataclass(frozen=True)
class _Packed:
    """See `substitutes.py`. It is no tuple, which would count as several results."""

    sequence: PackedSequence


def _recurrent(mode: str) -> Rule:
    def rule(
        x: Any, initial: Any, parameters: list[Tensor], has_biases: bool, depth: int, dropout: float,
        train: bool, is_bidirectional: bool, batch_first: bool,
    ) -> Any:  # fmt: skip
        x, mask = (x.sequence.padded, x.sequence.mask) if isinstance(x, _Packed) else (x, None)
        x, directions = batch_major(x, batch_first), 1 + is_bidirectional
        count = len(parameters) // (depth * directions)
        fields = [name for name in Weights._fields if has_biases or "bias" not in name]
        weights = [
            Weights(**dict(zip(fields, parameters[n : n + count], strict=False)))
            for n in range(0, len(parameters), count)
        ]
        layers = [weights[n : n + directions] for n in range(0, len(weights), directions)]
        state = tuple(part.expand(-1, x.shape[0], -1) for part in shapes.listed([initial]))
        state, y = recur_layers(CELLS[mode], x, state, layers, dropout * train, mask)
        return y if batch_first else y.transpose(0, 1), *state

    return rule


def _cell(mode: str) -> Rule:
    def rule(x: Tensor, state: Any, *parameters: Any) -> Any:
        cell, weights = CELLS[mode], Weights(*parameters)
        return cell.step(weights, cell.from_input(weights, x), tuple(shapes.listed([state])))

    return rule


def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    is_blind = x.eq(-math.inf).all(dim, keepdim=True)
    return x.masked_fill(is_blind, 0).softmax(dim).masked_fill(is_blind, 0)


# Losses


def _loss(function: Rule, *settings: str) -> Rule:
    """`settings` names ATen's arguments after the target, in their order."""

    def rule(x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(settings, args, strict=False)) | kwargs
        return function(x, target, **named | {"reduction": _REDUCTIONS[named.get("reduction", 1)]})

    return rule


VIEWS: dict[str, Rule] = {
    **_named(Tensor, "permute transpose swapaxes t unsqueeze expand expand_as narrow detach"),
    **_named(r, "select squeeze split chunk unbind unfold diagonal"),
    "alias": _same,
    "slice": r.slice_,
    "split_with_sizes": r.split,
    "unsafe_chunk": r.chunk,
    "swapdims": Tensor.transpose,
    "numpy_T": Tensor.t,
    "mT": lambda x: x.mT,
    "broadcast_to": Tensor.expand,
    "movedim": lambda x, source, destination: Tensor(
        shapes.move_axis(x.node, *map(_each, (source, destination)))
    ),
}
"""Those whose results share the memory of their first argument."""

RESHAPES: dict[str, Rule] = {
    **dict.fromkeys(("view", "reshape", "_unsafe_view"), r.reshape),
    **dict.fromkeys(("view_as", "reshape_as"), lambda x, other: r.reshape(x, other.shape)),
    **_named(r, "flatten unflatten"),
}
"""Those that share it if its strides allow."""

RULES: dict[str, Rule] = {
    **VIEWS,
    **RESHAPES,
    # Copying, joining and indexing
    **dict.fromkeys(
        ("to", "_to_copy", "type_as", "contiguous", "clone", "lift_fresh_copy", "lift_fresh"), _same
    ),
    **dict.fromkeys(("cat", "concat", "concatenate"), r.cat),
    **_named(r, "stack repeat repeat_interleave index index_put gather scatter"),
    **_named(Tensor, "flip take_along_dim masked_fill"),
    "index_select": lambda x, dim, index: r.index(
        x, [*[None] * (dim % x.ndim), index if isinstance(index, RowPlaces) else index.flatten()]
    ),
    "tile": r.repeat,
    "roll": lambda x, shifts, dims=(): (
        x.roll(shifts, dims) if dims else x.flatten().roll(shifts, 0).view_as(x)
    ),
    "copy": lambda x, source, non_blocking=False: _tensor(source).expand_as(x),
    "netsharp.set_data": lambda x, new: new,
    "scatter_add": partial(r.scatter, reduce="add"),
    "index_add": lambda x, dim, index, source, alpha=1: r.index_put(
        x, [*[None] * (dim % x.ndim), index], source * alpha, True
    ),
    "slice_scatter": r.with_slice,
    "select_scatter": lambda x, values, dim, at: r.with_slice(
        x, values.unsqueeze(dim), dim, at, at + 1 or None
    ),
    "broadcast_tensors": _broadcast,
    "where": nn.where,
    "tril": _triangle(operator.le),
    "triu": _triangle(operator.ge),
    # Sizes, and other plain numbers
    "sym_size": Tensor.size,
    "sym_numel": Tensor.numel,
    **dict.fromkeys(("item", "_local_scalar_dense"), lambda x: x.detach().view([])),
    **{
        f"operator.{name}": _on_sizes(getattr(operator, name))
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg")
    },
    "torch.sym_float": _on_sizes(lambda x: x * 1.0),
    "torch._sym_sqrt": _on_sizes(math.sqrt, Tensor.sqrt),
    "torch.sym_max": _on_sizes(max, Tensor.maximum),
    "torch.sym_min": _on_sizes(min, Tensor.minimum),
    # New tensors
    "full": _full,
    "new_full": lambda x, size, value: _full(size, value),
    **dict.fromkeys(("full_like", "fill"), lambda x, value: _full(x.shape, value)),
    **dict.fromkeys(("zeros", "empty"), lambda size: _full(size, 0.0)),
    **dict.fromkeys(("new_zeros", "new_empty"), lambda x, size: _full(size, 0.0)),
    **dict.fromkeys(("zeros_like", "empty_like", "zero"), lambda x: _full(x.shape, 0.0)),
    "ones": lambda size: _full(size, 1.0),
    "new_ones": lambda x, size: _full(size, 1.0),
    "ones_like": lambda x: _full(x.shape, 1.0),
    "scalar_tensor": _tensor,
    "arange": _arange,
    "linspace": _linspace,
    "eye": _eye,
    # Random numbers
    **_named(nn, "rand randn rand_like randn_like"),
    "normal": _normal,
    "randint": _integers,
    "uniform": lambda x, low=0.0, high=1.0: nn.rand_like(x) * (high - low) + low,
    "bernoulli": lambda x, p=None: nn.rand_like(x) < (x if p is None else p),
    "exponential": lambda x, rate=1.0: (1e-30 - (1 - nn.rand_like(x)).log()) / rate,
    "multinomial": _multinomial,
    "dropout": F.dropout,
    "feature_dropout": _feature_dropout,
    "alpha_dropout": _alpha_dropout,
    # Arithmetic
    **_named(
        Tensor, "abs square exp expm1 log log1p sqrt rsqrt sin cos atan erf floor ceil trunc sign isnan"
    ),
    **_named(Tensor, "clamp clip clamp_min clamp_max maximum minimum logical_and logical_or logical_not"),
    **{name: _binary(rule) for name, rule in _named(Tensor, "add sub mul pow eq ne lt le gt ge").items()},
    **dict.fromkeys(("div", "divide", "true_divide"), _divide),
    **dict.fromkeys(("__and__", "bitwise_and"), _bitwise(operator.and_)),
    **dict.fromkeys(("__or__", "bitwise_or"), _bitwise(operator.or_)),
    **dict.fromkeys(("__xor__", "bitwise_xor"), _bitwise(operator.ne)),
    "logical_xor": lambda a, b: a.bool().ne(b.bool()),
    "bitwise_not": lambda x: ~x if x.dtype == "bool" else -1 - x,
    "multiply": _binary(Tensor.mul),
    "rsub": lambda a, b, alpha=1: _tensor(b).sub(a, alpha),
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "floor_divide": _binary(operator.floordiv),
    "remainder": _binary(operator.mod),
    "fmod": lambda a, b: a - _divide(a, b, "trunc") * b,
    "round": _round,
    "sgn": Tensor.sign,
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "exp2": lambda x: 2**x,
    "tan": lambda x: x.sin() / x.cos(),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "asin": lambda x: _atan2(x, ((1 - x) * (1 + x)).sqrt()),
    "acos": lambda x: _atan2(((1 - x) * (1 + x)).sqrt(), x),
    "atanh": lambda x: (x.log1p() - (-x).log1p()) / 2,
    "atan2": _atan2,
    "hypot": lambda a, b: r.stack(_broadcast([a, b]), -1).norm(2, -1),
    "erfc": lambda x: 1 - x.erf(),
    "isinf": lambda x: x.abs() == math.inf,
    "isfinite": lambda x: x.abs() < math.inf,
    "nan_to_num": _nan_to_num,
    "lerp": lambda a, b, share: a + (b - a) * share,
    "addcmul": lambda x, a, b, value=1: x.add(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x.add(a / b, value),
    "xlogy": lambda a, b: _tensor(a) * nn.where(_tensor(a).eq(0), 1, b).log(),
    # Products
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), Tensor.matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _add_product),
    "outer": nn.outer,
    "einsum": lambda equation, tensors, path=None: nn.einsum(equation, tensors),
    "bilinear": lambda a, b, weight, bias=None: (
        nn.einsum("...i,oij,...j->...o", a, weight, b) + (0 if bias is None else bias)
    ),
    # Reductions
    **{
        name: _reduction(rule)
        for name, rule in _named(Tensor, "sum mean amax amin any all logsumexp").items()
    },
    **_named(Tensor, "max min prod cumsum cumprod topk sort"),
    "argsort": lambda x, *args, **kwargs: x.sort(*args, **kwargs).indices,
    "argmax": _place_of(Tensor.argmax),
    "argmin": _place_of(Tensor.argmin),
    "var": _variance,
    "std": _deviation,
    "var_mean": _with_mean(_variance),
    "std_mean": _with_mean(_deviation),
    **dict.fromkeys(("norm", "linalg_vector_norm"), _norm),
    "cosine_similarity": _cosine_similarity,
    "pairwise_distance": lambda a, b, p=2, eps=1e-6, keepdim=False: _norm(a - b + eps, p, -1, keepdim),
    "cdist": lambda a, b, p=2, mode=None: _norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1),
    # Activations
    **_named(activations, "relu relu6 leaky_relu prelu celu selu gelu silu mish glu sigmoid tanh softplus"),
    **_named(activations, "hardtanh hardsigmoid hardswish"),
    "elu": lambda x, alpha=1.0, scale=1, input_scale=1: (
        F.elu(x, alpha)
        if scale == input_scale == 1
        else scale * nn.where(x > 0, x, F.elu(x * input_scale, alpha))
    ),
    "log_sigmoid": F.logsigmoid,
    "threshold": lambda x, threshold, value: x.masked_fill(x <= threshold, value),
    **dict.fromkeys(("softmax", "_softmax"), lambda x, dim, dtype=None: x.softmax(dim)),
    **dict.fromkeys(("log_softmax", "_log_softmax"), lambda x, dim, dtype=None: x.log_softmax(dim)),
    "_safe_softmax": _safe_softmax,
    # Layers
    **_named(F, "linear one_hot scaled_dot_product_attention"),
    "pad": _pad,
    **{f"reflection_pad{rank}d": partial(_pad, mode="reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_pad, mode="replicate") for rank in (1, 2, 3)},
    "constant_pad_nd": lambda x, widths, value=0: F.pad(x, widths, value=value),
    "embedding": _embedding,
    "embedding_bag": _embedding_bag,
    **{
        name: _spatial(getattr(F, name))
        for layer in ("conv", "conv_transpose", "avg_pool")
        for name in (f"{layer}{rank}d" for rank in (1, 2, 3))
    },
    "convolution": _convolution,
    **{
        f"max_pool{rank}d{ending}": _max_pool(getattr(F, f"max_pool{rank}d"))
        for rank in (1, 2, 3)
        for ending in ("", "_with_indices")
    },
    **{f"adaptive_{kind}_pool{rank}d": _adaptive_pool(kind) for kind in ("avg", "max") for rank in (1, 2, 3)},
    **{f"_adaptive_avg_pool{rank}d": _adaptive_pool("avg") for rank in (2, 3)},
    **{f"upsample_nearest{rank}d": _resize("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _resize("nearest-exact") for rank in (1, 2, 3)},
    **{f"upsample_{x}": _resize(x[:-2]) for x in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")},
    **_named(F, "pixel_shuffle pixel_unshuffle"),
    "batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": lambda *args: _batch_norm(*args[:5], False, *args[5:]),
    "instance_norm": _instance_norm,
    **dict.fromkeys(("layer_norm", "native_layer_norm"), lambda *args: F.layer_norm(*args[:5])),
    "group_norm": lambda *args: F.group_norm(*args[:5]),
    "native_group_norm": lambda x, weight, bias, rows, channels, size, groups, eps: F.group_norm(
        x, groups, weight, bias, eps
    ),
    "rms_norm": normalisation.rms_norm,
    "_weight_norm": _weight_norm,
    **{mode.lower(): _recurrent(mode) for mode in CELLS},
    **{f"{mode.lower()}_cell": _cell(mode) for mode in CELLS},
    "netsharp.with_lengths": lambda x, lengths: _Packed(pack_padded_sequence(x, lengths, batch_first=True)),
    # Losses
    "mse_loss": _loss(F.mse_loss, "reduction"),
    "l1_loss": _loss(F.l1_loss, "reduction"),
    "huber_loss": _loss(F.huber_loss, "reduction", "delta"),
    "smooth_l1_loss": _loss(F.smooth_l1_loss, "reduction", "beta"),
    "binary_cross_entropy": _loss(F.binary_cross_entropy, "weight", "reduction"),
    "binary_cross_entropy_with_logits": _loss(
        F.binary_cross_entropy_with_logits, "weight", "pos_weight", "reduction"
    ),
    **dict.fromkeys(("nll_loss", "nll_loss_nd"), _loss(F.nll_loss, "weight", "reduction", "ignore_index")),
    "cross_entropy_loss": _loss(F.cross_entropy, "weight", "reduction", "ignore_index", "label_smoothing"),
}
