"""BERT (Devlin and others, 2018), whose parameters have the names that Hugging Face's files give them."""

from typing import NamedTuple

from netsharp import nn
from netsharp.nn import functional as F
from netsharp.nn.attention import join_heads, split_heads
from netsharp.nn.tensors import Tensor

_HIDDEN = -1e9


class Sizes(NamedTuple):
    vocabulary: int
    positions: int
    segments: int
    width: int
    inner: int
    layers: int
    heads: int
    eps: float


class Bert(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        counts = {"word": sizes.vocabulary, "position": sizes.positions, "token_type": sizes.segments}
        tables = {f"{name}_embeddings": nn.Embedding(count, sizes.width) for name, count in counts.items()}
        self.embeddings = nn.ModuleDict({**tables, "LayerNorm": nn.LayerNorm(sizes.width, sizes.eps)})
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(_Layer(sizes) for _ in range(sizes.layers))})

    def forward(self, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        """A vector for each token. A row may hold several sentences, and a token sees only its own."""
        tables = self.embeddings
        embedded = tables["word_embeddings"](tokens) + tables["position_embeddings"](positions)
        x: Tensor = tables["LayerNorm"](embedded + tables["token_type_embeddings"].weight[0])
        mask = (sentences[:, None, :, None] != sentences[:, None, None, :]).float() * _HIDDEN
        for layer in self.encoder["layer"].children():
            x = layer(x, mask)
        return x


class _Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        self.heads = sizes.heads
        projections = {name: nn.Linear(sizes.width, sizes.width) for name in ("query", "key", "value")}
        self.attention = nn.ModuleDict(
            {"self": nn.ModuleDict(projections), "output": _Residual(sizes.width, sizes)}
        )
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(sizes.width, sizes.inner)})
        self.output = _Residual(sizes.inner, sizes)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (split_heads(part(x), self.heads) for part in self.attention["self"].children())
        x = self.attention["output"](join_heads(F.scaled_dot_product_attention(query, key, value, mask)), x)
        y: Tensor = self.output(F.gelu(self.intermediate["dense"](x)), x)
        return y


class _Residual(nn.Module):
    def __init__(self, inputs: int, sizes: Sizes) -> None:
        self.dense, self.LayerNorm = nn.Linear(inputs, sizes.width), nn.LayerNorm(sizes.width, sizes.eps)

    def forward(self, change: Tensor, x: Tensor) -> Tensor:
        y: Tensor = self.LayerNorm(self.dense(change) + x)
        return y
