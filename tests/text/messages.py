"""Made-up messages to a help desk, and a tiny sentence encoder."""

import json
from functools import cache

import numpy as np
import polars as pl
from safetensors.numpy import save_file

import netsharp as ns
from netsharp.frontends.bert import Bert, Sizes

TOPICS = {
    "billing": ["invoice", "refund", "charged"],
    "delivery": ["parcel", "courier", "shipping"],
    "login": ["password", "locked", "username"],
}
FILLERS = [
    "my",
    "the",
    "is",
    "was",
    "please",
    "help",
    "today",
    "again",
    "why",
    "not",
    "with",
    "about",
    "your",
    "still",
    "and",
]
ODD_TEXTS = [
    "REFUND,  my Invoice!",
    "  pa\u0301ssword\tlocked\u200bnow\u00ad ",
    "包裹还没到 parcel \U0001f600\U0001f600",
    "Straße ﬁne İ ΟΔΟΣ don\u2019t ①",
    "a",
    'x" */ courier ' * 40,
]


def sentences(topics, rng):
    return [" ".join(rng.permutation([*rng.choice(FILLERS, 5), rng.choice(TOPICS[x])])) for x in topics]


def tickets(rows, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.choice(list(TOPICS), rows)
    return pl.DataFrame({"message": sentences(topics, rng), "topic": topics})


def repairs(rows, seed=0):
    """The hours depend on two texts, a number and a category."""
    rng = np.random.default_rng(seed)
    topics, age, plan = rng.choice(list(TOPICS), (2, rows)), rng.random(rows), rng.choice(["a", "b"], rows)
    hours = 10 + 4 * (topics[0] == "login") - 3 * (topics[1] == "billing") + 5 * age + 2 * (plan == "a")
    notes, replies = (sentences(x, rng) for x in topics)
    return pl.DataFrame({"age": age, "note": notes, "plan": plan, "reply": replies, "hours": hours})


@cache
def router():
    return ns.train(tickets(150), label="topic", text_model="none")


@cache
def estimator_of_hours():
    return ns.train(repairs(300), label="hours", learner="linear", text_model="none")


def write_encoder(folder):
    """Its weights are random."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["[UNK]", "[CLS]", "[SEP]", *FILLERS, *(word for some in TOPICS.values() for word in some)]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))
    rng, module = np.random.default_rng(0), Bert(Sizes(len(words), 70, 2, 12, 20, 2, 3, 1e-12))
    arrays = {name: rng.normal(0, 0.5, x.shape).astype(np.float32) for name, x in module.named_tensors()}
    save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    config = {"model_type": "bert", "vocab_size": len(words), "max_position_embeddings": 70}
    config |= {"hidden_size": 12, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 3}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
