"""Attention: the formula, its form with several heads, and the module."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from netsharp import graph as g
from netsharp.graph.node import require
from netsharp.nn import init
from netsharp.nn.functions import cat, where, zeros
from netsharp.nn.layers import Linear, dropout, linear, pad
from netsharp.nn.modules import Module
from netsharp.nn.tensors import Parameter, Tensor, as_tensor, shaped
from netsharp.nn.utils.rnn import batch_major

__all__ = ["MultiheadAttention"]


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    biases: Sequence[Tensor] = (),
    is_causal: bool = False,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives softmax(scale * query @ key.T + biases) @ value, and the weights, for stacks of [time, d].

    A bias of minus infinity hides a key. A query that sees no key at all gives zeros.
    """
    scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    for bias in biases:
        sizes = zip(bias.shape[::-1], scores.shape[::-1], strict=False)
        fits = bias.ndim <= scores.ndim and all(size in (1, wanted) for size, wanted in sizes)
        require(fits, f"a mask of {list(bias.shape)} does not broadcast to the scores' {list(scores.shape)}")
    parts = [*biases, *([causal_bias(*scores.shape[-2:])] if is_causal else [])]
    if parts:  # They are joined while they are small, so that the scores see one addition.
        scores = scores + reduce(add, parts)
    # Dividing after the product spares a pass over the scores, and two in the gradient.
    largest = scores.detach().amax(-1, keepdim=True)
    powers = (scores - largest.masked_fill(largest == -math.inf, 0)).exp()
    total = powers.sum(-1, keepdim=True)
    powers, share = dropout(powers, dropout_p), 1 / total.masked_fill(total == 0, 1)
    return powers @ value * share, powers * share


def causal_bias(queries: int, keys: int) -> Tensor:
    """Hides from each query the keys that come after it."""
    return Tensor(g.select(g.iota(keys) > g.reshape(g.iota(queries), (queries, 1)), -math.inf, 0))


def _bias(mask: Any, name: str, hides: bool = True) -> Tensor:
    """A mask as reals to add to the scores. Bools hide a key where they equal `hides`."""
    mask = as_tensor(mask)
    require(mask.dtype in ("bool", "float32"), f"{name} must hold bools or reals, not {mask.dtype}")
    return mask if mask.dtype == "float32" else where(mask if hides else ~mask, -math.inf, 0.0)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As in PyTorch, a mask of bools is true where a key is *seen*: the reverse of `MultiheadAttention`'s."""
    query, key, value = map(as_tensor, (query, key, value))
    for x in (query, key, value):
        fits = x.ndim > 1 and isinstance(x.shape[-2], int)
        require(fits, f"attention takes [batch, ..., time, features], not {list(x.shape)}")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    shared = query.shape[-2], key.shape[-2]
    biases = [] if attn_mask is None else [_bias(shaped(attn_mask, shared), "attn_mask", hides=False)]
    return attend(query, key, value, biases, is_causal, dropout_p, scale)[0]


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, time, heads * d] as [batch, heads, time, d]."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class MultiheadAttention(Module):
    _shown = ("embed_dim", "num_heads", "dropout", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        divides = num_heads > 0 and embed_dim % num_heads == 0
        require(
            divides, f"{num_heads} heads cannot share a width of {embed_dim}; choose a number that divides it"
        )
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_joined = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = Parameter(zeros(3 * embed_dim, embed_dim)) if is_joined else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_joined else Parameter(zeros(embed_dim, x)) for x in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = Parameter(zeros(3 * embed_dim)) if bias else None
        self.bias_k, self.bias_v = (Parameter(zeros(1, 1, embed_dim)) if add_bias_kv else None for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}[parameter.ndim](parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """A mask of bools is true where a key is hidden. `is_causal` needs no mask beside it."""
        q, k, v = self._projected(query, key, value)
        biases = self._biases(key_padding_mask, attn_mask, q.shape[0], q.shape[1], k.shape[1])
        extras: list[Any] = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        extras += [(zeros(1), zeros(1))] if self.add_zero_attn else []
        if extras and is_causal:
            biases, is_causal = [*biases, causal_bias(q.shape[1], k.shape[1])], False
        for extra in extras:  # a last key and value, which no mask hides
            k, v = (cat([x, as_tensor(y).expand_as(x[:, :1])], 1) for x, y in zip((k, v), extra, strict=True))
            biases = [pad(bias, (0, 1)) for bias in biases]
        q, k, v = (split_heads(x, self.num_heads) for x in (q, k, v))
        mixed, weights = attend(q, k, v, biases, is_causal, self.dropout if self.training else 0.0)
        output = linear(join_heads(mixed), self.out_proj.weight, self.out_proj.bias)
        weights = weights.mean(1) if average_attn_weights else weights
        return output if self.batch_first else output.transpose(0, 1), weights if need_weights else None

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        """The queries, keys and values as [batch, time, embed_dim]."""
        sizes = {"query": self.embed_dim, "key": self.kdim, "value": self.vdim}
        q, k, v = (
            batch_major(x, self.batch_first, size, f"the {name}")
            for x, (name, size) in zip((query, key, value), sizes.items(), strict=True)
        )
        fits = q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2]
        given = ", ".join(str(list(x.shape)) for x in (query, key, value))
        require(fits, f"query, key and value must have one batch, and the last two one length, not {given}")
        if self.in_proj_weight is not None and query is key is value:
            return linear(q, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        apart: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = apart if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(linear, (q, k, v), weights, biases))

    def _biases(self, padding: Any, mask: Any, batch: Any, queries: int, keys: int) -> list[Tensor]:
        """The masks as reals that broadcast to [batch, heads, queries, keys]."""
        biases = []
        if padding is not None:
            bias = _bias(padding, "key_padding_mask")
            require(
                bias.shape == (batch, keys),
                f"key_padding_mask must be {[batch, keys]}, not {list(bias.shape)}",
            )
            biases.append(bias.view(batch, 1, 1, keys))
        if mask is not None:
            shared, each = [queries, keys], [batch * self.num_heads, queries, keys]
            bias = _bias(shaped(mask, shared, each), "attn_mask")
            given = list(bias.shape)
            hint = f"; use repeat_interleave({self.num_heads}, 0)" * (given == [batch, *shared])
            require(given in (shared, each), f"attn_mask must be {shared} or {each}, not {given}{hint}")
            biases.append(bias if given == shared else bias.view(batch, self.num_heads, queries, keys))
        return biases
