"""Feeding a table to the user's own network: columns in file order, with categories one-hot in place."""

from collections.abc import Sequence

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import feature_names
from netsharp.data.schema import Column
from netsharp.graph import Array, Node
from netsharp.model import Schema
from netsharp.model.scaling import take_columns
from netsharp.wording import shortened

SOURCES, CODES = "inputs/columns", "inputs/codes"
MOST_CATEGORIES = 1000
"""Categories beyond this many get no input, like those that training never saw."""
_NOT_A_CATEGORY = -2


class Expansion:
    """The map from a table's columns to a network's inputs, in which each category has its own."""

    def __init__(
        self, columns: Sequence[Column] | None, count: int, most_categories: int = MOST_CATEGORIES
    ) -> None:
        self._categories = {
            position: min(len(column.categories), most_categories)
            for position, column in enumerate(columns or ())
            if column.kind == "category"
        }
        self._widths = np.ones(count, np.int32)
        self._widths[list(self._categories)] = [max(1, size) for size in self._categories.values()]
        self._firsts = self._widths.cumsum() - self._widths
        self.width = int(self._widths.sum())
        self.has_categories = bool(self._categories)
        self.sources = np.arange(count, dtype=np.int32).repeat(self._widths)
        """The column of each input."""
        self.is_one_hot = np.isin(self.sources, list(self._categories))
        self.codes = np.where(
            self.is_one_hot, np.arange(self.width) - self._firsts[self.sources], _NOT_A_CATEGORY
        )

    @property
    def arrays(self) -> dict[str, Array]:
        return {SOURCES: self.sources, CODES: self.codes.astype(np.float32)} if self.has_categories else {}

    def input_names(self, names: Sequence[str], columns: Sequence[Column] | None) -> list[str]:
        """Names each input after its column, or as `column=category`."""
        listed = []
        for source, code in zip(self.sources.tolist(), self.codes.tolist(), strict=True):
            categories = columns[source].categories if columns else ()
            listed.append(f"{names[source]}={categories[code]}" if categories else names[source])
        return listed

    def apply(self, raw: Node, scaled: Node) -> Node:
        """Categories come from `raw`, where a gap or an unseen one equals no code; the rest from `scaled`."""
        if not self.has_categories:
            return scaled
        sources, codes = g.state(SOURCES, (self.width,), "int32"), g.state(CODES, (self.width,))
        lit = g.cast(g.equal(take_columns(raw, sources), codes), "float32")
        return g.select(g.equal(codes, _NOT_A_CATEGORY), take_columns(scaled, sources), lit)

    def mapping(self, schema: Schema) -> list[str]:
        """Lists which input nodes, counted from 0, each column feeds."""
        lines, names = [], feature_names(schema, schema.feature_count)
        for position, (first, width) in enumerate(zip(self._firsts, self._widths, strict=True)):
            name = shortened(names[position]) if schema.feature_names else f"column {names[position]}"
            nodes = f"{first}" if width == 1 else f"{first}-{first + width - 1}"
            kind = " (one-hot)" if position in self._categories else ""
            lines.append(f"{nodes}: {name}{kind}")
        return lines
