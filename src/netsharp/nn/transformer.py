"""The layers of "Attention Is All You Need", their stacks, and the whole encoder and decoder."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, TypeAlias

from netsharp.graph.node import require
from netsharp.nn import init
from netsharp.nn.activations import gelu, relu
from netsharp.nn.attention import MultiheadAttention, causal_bias
from netsharp.nn.layers import Dropout, Linear
from netsharp.nn.modules import Module, ModuleList
from netsharp.nn.normalisation import LayerNorm
from netsharp.nn.tensors import Tensor

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip

Block: TypeAlias = Callable[[Tensor], Tensor]
Mask: TypeAlias = Tensor | None


class _Layer(Module):
    """Blocks of attention and then a feed-forward block, each with dropout, a residual sum and a norm."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first))
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        numbers = range(1, len(self._attentions) + 2)
        for number in numbers:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias))
        for number in numbers:
            self.add_module(f"dropout{number}", Dropout(dropout))
        named: dict[Any, Block] = {"relu": relu, "gelu": gelu}
        known = callable(activation) or activation in named
        require(known, f'activation must be "relu", "gelu" or a function, not {activation!r}')
        self.activation = activation if callable(activation) else named[activation]
        self.norm_first = norm_first

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _through(self, x: Tensor, *attentions: Block) -> Tensor:
        for number, block in enumerate([*attentions, self._feed_forward], 1):
            norm, drop = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + drop(block(norm(x))) if self.norm_first else norm(x + drop(block(x)))
        return x


def _attention(layer: Module, memory: Tensor | None, mask: Mask, padding: Mask, is_causal: Any) -> Block:
    """Attention to `memory`, or to the queries themselves if there is none."""

    def block(x: Tensor) -> Any:
        keys = x if memory is None else memory
        settings = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": bool(is_causal)}
        return layer(x, keys, keys, need_weights=False, **settings)[0]

    return block


class TransformerEncoderLayer(_Layer):
    _attentions = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        return self._through(src, _attention(self.self_attn, None, src_mask, src_key_padding_mask, is_causal))


class TransformerDecoderLayer(_Layer):
    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._through(
            tgt,
            _attention(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
            _attention(self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal),
        )


class _Stack(Module):
    """Copies of one layer, which start with equal weights, and perhaps a last norm."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        self.layers = ModuleList(deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        """The last two arguments only tune PyTorch's own kernels."""
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Any:
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self._through(tgt, memory, *masks, bool(tgt_is_causal), memory_is_causal)


class Transformer(Module):
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        def stack(kind: Callable[..., Module], layer: type[_Layer], count: int) -> Module:
            settings = dropout, activation, layer_norm_eps, batch_first, norm_first, bias
            norm = LayerNorm(d_model, layer_norm_eps, bias=bias)
            return kind(layer(d_model, nhead, dim_feedforward, *settings), count, norm)

        self.encoder = custom_encoder or stack(
            TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
        )
        self.decoder = custom_decoder or stack(
            TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
        )
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """Minus infinity above the diagonal and 0 elsewhere, so that no step sees a later one."""
        require(
            isinstance(sz, int), "this mask is as long as time, but was given the batch's size; use size(1)"
        )
        return causal_bias(sz, sz)
