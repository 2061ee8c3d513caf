"""A sentence encoder, which turns each text into a vector of length 1. Its BERT runs on our own engine."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Annotated, Any

import msgspec
import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError, needs_extra
from netsharp.forking import cached_property
from netsharp.frontends.bert import Bert, Sizes
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.model.predictor import Predictor
from netsharp.nn.tracing import Tracer

TOKENIZER, SETTINGS = "tokenizer.json", "settings.json"
"""The names of the two arrays that hold text as bytes. The others are BERT's parameters."""
_INPUTS, _VECTORS = ("tokens", "positions", "sentences"), "vectors"
_SHORT_ROWS, _USUAL_ROW = (8, 16, 32), 64
_TEXTS_AT_ONCE, _CHARACTERS_A_TOKEN = 2048, 20


class EncoderSettings(msgspec.Struct):
    """What the arrays' shapes don't say."""

    name: str
    heads: Annotated[int, msgspec.Meta(ge=1)]
    eps: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    most_tokens: Annotated[int, msgspec.Meta(ge=3, le=512)]
    takes_first: bool
    """Whether a text's vector is its first token's. Otherwise it is the mean of them all."""


class SentenceEncoder:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        """Raises ShapeError, or msgspec's error, if the arrays are not those of an encoder."""
        tables = [
            arrays.get(f"embeddings.{name}_embeddings.weight") for name in ("word", "position", "token_type")
        ]
        inner = [x for name, x in arrays.items() if name.endswith(".intermediate.dense.weight")]
        has_all = bool(inner) and {TOKENIZER, SETTINGS} <= arrays.keys()
        require(
            has_all and all(x is not None and x.ndim == 2 for x in (*tables, *inner)),
            "it lacks BERT's arrays",
        )
        self.settings = settings = msgspec.json.decode(arrays[SETTINGS].tobytes(), type=EncoderSettings)
        (words, self.width), (positions, _), (segments, _) = (np.shape(x) for x in tables)  # type: ignore[arg-type]
        self._sizes = Sizes(
            words, positions, segments, self.width, len(inner[0]), len(inner), settings.heads, settings.eps
        )
        is_whole = sum(x.size for x in arrays.values()) >= len(inner) * self.width * (
            4 * self.width + 2 * len(inner[0])
        )
        require(
            is_whole and not self.width % settings.heads and settings.most_tokens <= positions,
            "its sizes don't suit BERT",
        )
        module = Bert(self._sizes)
        for name, tensor in module.named_tensors():
            require(
                name in arrays and arrays[name].shape == tensor.shape,
                f"it has no array {name} of shape {list(tensor.shape)}",
            )
        self._module, self._predictors = module, dict[int, Predictor]()
        self.arrays = {name: arrays[name] for name in (TOKENIZER, SETTINGS, *dict(module.named_tensors()))}

    @cached_property
    def _tokenizer(self) -> Any:
        if not find_spec("tokenizers"):
            raise NetsharpError(needs_extra("a model with a sentence encoder", "pretrained"))
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_str(self.arrays[TOKENIZER].tobytes().decode())
        except Exception as error:  # it has no class of its own
            raise NetsharpError(f"the tokenizer of {self.settings.name} can't be read: {error}") from error
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.settings.most_tokens)
        return tokenizer

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """A long text is cut short."""
        texts = [text[: _CHARACTERS_A_TOKEN * self.settings.most_tokens] for text in texts]
        found = (
            self._tokenizer.encode_batch_fast(texts) if len(texts) > 1 else map(self._tokenizer.encode, texts)
        )
        return [encoding.ids or [0] for encoding in found]

    def encode(self, texts: Sequence[str], threads: int | None = None) -> Array:
        vectors = np.empty((len(texts), self.width), np.float32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            tokens = self.tokens(texts[start : start + _TEXTS_AT_ONCE])
            for size, rows in _packed(list(map(len, tokens))).items():
                members = np.concatenate(rows)
                vectors[start + members] = self._of_rows(
                    [[tokens[at] for at in row] for row in rows], size, threads
                )
        return np.asarray(vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None])

    def _of_rows(self, rows: list[list[list[int]]], size: int, threads: int | None) -> Array:
        inputs, starts, stops = np.zeros((len(_INPUTS), len(rows) * size), np.int32), [], []
        for number, row in enumerate(rows):
            at = number * size
            for tokens in row:
                own = slice(at, at := at + len(tokens))
                inputs[0, own], inputs[1, own], inputs[2, own] = tokens, np.arange(len(tokens)), at
                starts.append(own.start)
                stops.append(at)
        if inputs[0].max() >= self._sizes.vocabulary:
            raise NetsharpError(f"the tokenizer of {self.settings.name} has more words than its weights")
        predictor = self._predictor(size)
        predictor.threads = threads
        found = predictor.run(dict(zip(_INPUTS, inputs.reshape(len(_INPUTS), -1, size), strict=True)))[
            _VECTORS
        ]
        found = found.reshape(-1, self.width)
        if self.settings.takes_first:
            return np.asarray(found[starts])
        return np.array([found[start:stop].sum(0) for start, stop in zip(starts, stops, strict=True)])

    def _predictor(self, size: int) -> Predictor:
        if size not in self._predictors:
            leaves = (g.batch_input(name, (size,), "int32") for name in _INPUTS)
            vectors = Tracer(self._module.named_tensors()).trace(self._module, *leaves, training=False)
            self._predictors[size] = Predictor({_VECTORS: g.for_prediction([vectors])[0]}, self.arrays)
        return self._predictors[size]


def _packed(lengths: Sequence[int]) -> dict[int, list[list[int]]]:
    """Which texts share each row, by the rows' size. Few sizes need compiling, and little is padding.

    The longest text comes first, and goes to the row that it fills best.
    """
    if short := [size for size in _SHORT_ROWS if sum(lengths) <= size]:
        return {short[0]: [list(range(len(lengths)))]}
    rows: dict[int, list[list[int]]] = {}
    with_room: list[list[list[int]]] = [[] for _ in range(2 * max(_USUAL_ROW, *lengths))]
    for at in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        length = lengths[at]
        room = next((room for room in range(length, len(with_room)) if with_room[room]), None)
        if room is None:
            room, row = max(_USUAL_ROW, 1 << (length - 1).bit_length()), list[int]()
            rows.setdefault(room, []).append(row)
        else:
            row = with_room[room].pop()
        row.append(at)
        with_room[room - length].append(row)
    return rows
