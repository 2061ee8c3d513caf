"""Rules for activations, layers and losses."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from netsharp import nn
from netsharp.frontends.torch.rearranging import RowPlaces
from netsharp.frontends.torch.rules.adapters import Rule, named, one_or_each
from netsharp.graph.node import batch_axes, require
from netsharp.nn import activations, normalisation, shapes
from netsharp.nn import functional as F
from netsharp.nn.recurrent import CELLS, Weights, recur_layers
from netsharp.nn.shapes import BatchSize
from netsharp.nn.tensors import Tensor
from netsharp.nn.utils.rnn import PackedSequence, batch_major, pack_padded_sequence

_REDUCTIONS = ("none", "mean", "sum")
_MOST_WINDOWS, _LONGEST_AXIS = 1024, 1 << 22
"""Limits for the layers that `nn` builds place by place."""


def _spatial(function: Rule) -> Rule:
    return lambda x, *args, **kwargs: function(x, *map(one_or_each, args), **kwargs)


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


def _in_batch(x: Tensor, axis: int) -> Tensor:
    """A loop runs on rows of the graph's batch, so sequences along a fixed axis are repeated for each row."""
    return x.unsqueeze(axis).expand(*x.shape[:axis], BatchSize(), *x.shape[axis:]).flatten(axis, axis + 1)


def _out_of_batch(x: Tensor, axis: int) -> Tensor:
    return x.view(*x.shape[:axis], BatchSize(), -1, *x.shape[axis + 1 :]).mean(axis)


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
        if is_whole := not batch_axes(x.node.shape):
            x, mask = _in_batch(x, 0), None if mask is None else _in_batch(mask, 0)
            state = tuple(_in_batch(part, 1) for part in state)
        state, y = recur_layers(CELLS[mode], x, state, layers, dropout * train, mask)
        if is_whole:
            state, y = tuple(_out_of_batch(part, 1) for part in state), _out_of_batch(y, 0)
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


def _loss(function: Rule, *settings: str) -> Rule:
    """`settings` names ATen's arguments after the target, in their order."""

    def rule(x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(settings, args, strict=False)) | kwargs
        return function(x, target, **given | {"reduction": _REDUCTIONS[given.get("reduction", 1)]})

    return rule


RULES: dict[str, Rule] = {
    # Activations
    **named(activations, "relu relu6 leaky_relu prelu celu selu gelu silu mish glu sigmoid tanh softplus"),
    **named(activations, "hardtanh hardsigmoid hardswish"),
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
    **named(F, "linear one_hot scaled_dot_product_attention"),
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
    **named(F, "pixel_shuffle pixel_unshuffle"),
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
