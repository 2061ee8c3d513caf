"""Finds a sentence encoder by its name on Hugging Face, or in a folder, and reads its files."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open

from netsharp.errors import Message, NetsharpError, Option, ShapeError
from netsharp.model.text.encoder import SETTINGS, TOKENIZER, EncoderSettings, SentenceEncoder
from netsharp.training.recipes.hub import UnavailableError, from_hub

USUAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_HUB_NAME, _MOST_TOKENS = re.compile(r"\w[\w.-]*/\w[\w.-]*"), 256
_ADVICE = Message(
    "give a folder with its files to ",
    Option("text_model"),
    ", or ",
    Option("text_model", "none", lead="pass"),
)
_Part = TypeVar("_Part")


class _Config(msgspec.Struct):
    model_type: Literal["bert"]
    num_attention_heads: int
    max_position_embeddings: int
    layer_norm_eps: float = 1e-12
    hidden_act: Literal["gelu"] = "gelu"
    position_embedding_type: Literal["absolute"] = "absolute"


class _Limits(msgspec.Struct):
    max_seq_length: int = _MOST_TOKENS


class _Pooling(msgspec.Struct):
    pooling_mode_cls_token: bool = False


def find_encoder(name: str) -> SentenceEncoder:
    """Only safetensors and JSON are read, so nothing in it can run code."""
    folder = Path(name)
    if not (folder.is_dir() or _HUB_NAME.fullmatch(name)):
        raise NetsharpError(
            Option("text_model"),
            f" must be a folder, none, or a name such as {USUAL_ENCODER}, not {name!r:.80}",
        )
    find: Callable[[str], Path] = (
        folder.joinpath if folder.is_dir() else lambda file: from_hub(name, file, _ADVICE)
    )

    def optional(file: str, kind: type[_Part]) -> _Part:
        try:
            return msgspec.json.decode(find(file).read_bytes(), type=kind)
        except (FileNotFoundError, UnavailableError):
            return kind()

    try:
        config = msgspec.json.decode(find("config.json").read_bytes(), type=_Config)
        most = min(
            optional("sentence_bert_config.json", _Limits).max_seq_length, config.max_position_embeddings, 512
        )
        takes_first = optional("1_Pooling/config.json", _Pooling).pooling_mode_cls_token
        own_name = folder.resolve().name if folder.is_dir() else name  # the model must not hold a path
        settings = EncoderSettings(
            own_name, config.num_attention_heads, config.layer_norm_eps, most, takes_first
        )
        texts = {TOKENIZER: find(TOKENIZER).read_bytes(), SETTINGS: msgspec.json.encode(settings)}
        with safe_open(find("model.safetensors"), "numpy") as file:
            arrays = {_usual_name(x): file.get_tensor(x).astype(np.float32, copy=False) for x in file.keys()}  # noqa: SIM118
        return SentenceEncoder(arrays | {name: np.frombuffer(x, np.uint8) for name, x in texts.items()})
    except (OSError, SafetensorError, msgspec.DecodeError, ShapeError, TypeError) as error:
        raise NetsharpError(
            f"{name} is no sentence encoder that netsharp can read ({error}); that is a BERT, with the files "
            "config.json, tokenizer.json and model.safetensors"
        ) from error


def _usual_name(name: str) -> str:
    return (
        name.removeprefix("bert.")
        .replace("LayerNorm.gamma", "LayerNorm.weight")
        .replace("LayerNorm.beta", "LayerNorm.bias")
    )
