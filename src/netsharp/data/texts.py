"""The texts of a table. Where a column is text, its feature is the number of its cell among these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph.node import Array

TEXTS = "texts"
"""Their name among a data set's `inputs`."""


@dataclass(frozen=True, eq=False)
class Texts:
    """The last text is the empty one, which a gap stands for."""

    content: Array
    """UTF-8, with a zero after each text, as C has them."""
    starts: Array
    """Where each begins, and at last the end of all."""
    scores: Array | None = None
    """What a model's text layer makes of each, as [texts, scores], if that is known already."""

    @staticmethod
    def of(texts: Iterable[str]) -> "Texts":
        joined = "\0".join([*(text.replace("\0", " ") for text in texts), "", ""])
        content = np.frombuffer(joined.encode(errors="replace"), np.uint8)
        return Texts(content, np.append(0, np.flatnonzero(content == 0) + 1))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def numbers(self, features: Array) -> Array:
        """The numbers of the texts that a column's features stand for."""
        return np.where(features == features, features, len(self) - 1).astype(np.int32)

    def spelled(self, numbers: Sequence[int] | Array) -> list[str]:
        starts, stops = self.starts[numbers].tolist(), self.starts[np.add(numbers, 1)].tolist()
        content = self.content.data
        return [str(content[start : stop - 1], "utf-8") for start, stop in zip(starts, stops, strict=True)]
