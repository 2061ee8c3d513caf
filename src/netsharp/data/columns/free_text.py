"""Columns of free text, such as messages: telling them from categories, names and IDs, and reading them."""

from itertools import count

import numpy as np
import polars as pl

from netsharp.data.header import Where
from netsharp.data.image_formats import are_photo_names
from netsharp.data.table import as_text
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array

MOST_TEXTS = 1 << 24
"""A text's number is a float32."""
_SAMPLED_CELLS, _SAMPLED_CHARACTERS = 2000, 400
_FEWEST_SINGLES, _FEWEST_KINDS, _DISTINCT_SHARE = 20, 100, 0.1
_FEWEST_WORDS, _WORDS_OF_A_TITLE = 3, 8
_WORD = r"(?:^|\s)[\p{P}\p{S}]?\p{L}[\p{L}\p{M}'\u2019-]*"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_CHARACTERS_A_WORD = 2


def are_sentences(cells: pl.Series) -> bool:
    """Whether the cells are of many kinds, and read as phrases. Names and addresses have capitals."""
    if cells.dtype != pl.String:
        return False
    filled = cells.filter(cells.str.len_bytes() > 0)
    hashes = filled.hash()
    has_many = hashes.is_unique().sum() >= _FEWEST_SINGLES or hashes.n_unique() >= _FEWEST_KINDS
    if not has_many or hashes.n_unique() < _DISTINCT_SHARE * len(filled):
        return False
    sample = filled.gather_every(1 + len(filled) // _SAMPLED_CELLS).str.head(_SAMPLED_CHARACTERS)
    if are_photo_names(sample.to_list()):
        return False
    words, capitals, unspaced = (
        sample.str.count_matches(pattern).sum() / len(sample) for pattern in (_WORD, r"\s\p{Lu}", _UNSPACED)
    )
    if unspaced >= _FEWEST_WORDS * _CHARACTERS_A_WORD:
        return True
    return bool(words >= _WORDS_OF_A_TITLE or (words >= _FEWEST_WORDS and 2 * capitals < words - 1))


class FreeTextReader:
    """Adds a column's texts to those that all such columns share. Copies get one number."""

    def __init__(self, texts: list[str]) -> None:
        self._texts, self.numbers = texts, dict[str, int]()

    def read(self, cells: pl.Series, where: Where) -> Array:
        texts, numbers = as_text(cells).str.strip_chars().to_list(), self.numbers
        new = [text for text in dict.fromkeys(texts) if text and text not in numbers]
        numbers.update(zip(new, count(len(self._texts))))
        self._texts += new
        if len(self._texts) >= MOST_TEXTS:
            raise NetsharpError(where(0), f": there are over {MOST_TEXTS:,} texts; use fewer rows at once")
        return np.array([numbers.get(text, np.nan) for text in texts], np.float32)
