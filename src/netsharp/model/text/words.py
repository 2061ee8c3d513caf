"""Shares out a text's effect on an answer among its words."""

import re
from collections.abc import Callable, Iterable
from itertools import compress
from string import punctuation
from typing import TypeAlias

import numpy as np

from netsharp.graph import Array
from netsharp.model.shapley import Shapley

Answers: TypeAlias = Callable[[Iterable[str]], Array]
"""The row's answer with each of these in place of its text."""

MOST_WORDS, _PAIRS_OF_ORDERS = 24, 8
_LONGEST_TEXT = 20_000
"""Some 400 variants of a text are scored, so one of more characters is named as a whole."""
_WORD = re.compile(r"(?:[\u3040-\u9fff]|[^\s\u3040-\u9fff]+)\s*")
"""With the spaces after it. A Chinese or Japanese character counts as a word."""
_MARKS = punctuation + "\u00a1\u00bf\u00ab\u00bb\u2018\u2019\u201c\u201d\u2026\u3001\u3002"


def word_effects(text: str, answers: Answers, whole: float) -> dict[str, float]:
    """Shapley values of the words that do most on their own. With the others', they add up to `whole`."""
    pieces = _WORD.findall(text) if len(text) <= _LONGEST_TEXT else []
    spelled = [(piece.strip().strip(_MARKS) or piece.strip()).lower() for piece in pieces]
    if not (words := list(dict.fromkeys(spelled))):
        return {}
    has_others = len(words) > MOST_WORDS
    if has_others:
        alone = answers(["", *words])
        words = [words[at] for at in np.argsort(-np.abs(alone[1:] - alone[0]), kind="stable")[:MOST_WORDS]]
    numbers = {word: number for number, word in enumerate(words)}
    parts = [numbers.get(word, len(words)) for word in spelled]

    def with_some(are_kept: Array) -> Array:
        return answers("".join(compress(pieces, row)) for row in are_kept[:, parts].tolist())[:, None]

    every = np.ones((1, len(words) + has_others), bool)
    shapley = Shapley(with_some, ~every, _PAIRS_OF_ORDERS)
    values = shapley.values(every, answers([text]), np.zeros(1, int))[0]
    # These hold the row's other columns fixed, and `whole` doesn't, so the difference is shared out too.
    values += (whole - values.sum()) * np.abs(values) / (np.abs(values).sum() or 1)
    return dict(zip(words, values.tolist(), strict=False))
