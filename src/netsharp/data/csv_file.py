"""Reading a CSV file of numbers, a block at a time, so that its text is never in memory whole."""

import io

import numpy as np
import polars as pl

from netsharp.data.columns import Columns, select
from netsharp.data.csv_blocks import Block, BlockParser
from netsharp.data.csv_layout import find_layout
from netsharp.data.csv_numbers import are_numbers, in_plain_notation, tidied
from netsharp.data.csv_text import decoded, read_block
from netsharp.data.dataset import Dataset
from netsharp.data.labels import warnings_about
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array

# Small, because the block that shows the decimal mark is parsed cell by cell.
TOP_BYTES = 200_000
# Polars shares a block among its threads in pieces of 2 MB. Larger blocks measured no faster.
BLOCK_BYTES = 16_000_000


def read_csv(file: io.BufferedReader, origin: str, wanted: Columns, decimal_mark: str | None) -> Dataset:
    # The second part makes sure of a row of data, even below a very long header.
    top = read_block(file, TOP_BYTES, origin) + read_block(file, 0, origin)
    top_text = decoded(top, 1, origin)
    layout = find_layout(top_text, wanted, origin)
    selection = select(layout.header, wanted)
    parser = BlockParser(layout, selection, decimal_mark)
    below_header = top_text.split("\n", layout.lines_before_data)[layout.lines_before_data :]
    blocks = parser.parse("".join(below_header).encode())
    while block := read_block(file, BLOCK_BYTES, origin):
        blocks += parser.parse(block)
    if not any(len(block.features) for block in blocks):
        raise NetsharpError(f"{origin} has a header but no rows")

    features = np.concatenate([block.features for block in blocks])
    notes = [*layout.notes, *selection.notes]
    labels = label_name = None
    if selection.label is not None:
        if _ends_in_totals(features):
            raise NetsharpError(
                f"{origin}: the last row is the sum of those above it; delete that row of totals, "
                "or move it up if it is an example"
            )
        labels = _labels(blocks, parser, notes)
        label_name = (layout.header.in_file and layout.header.names[selection.label]) or None
    if parser.decimal_mark == "," and not decimal_mark:
        notes.append("numbers have decimal commas")
    return Dataset(features, labels, selection.feature_names, label_name, origin, tuple(notes))


def _labels(blocks: list[Block], parser: BlockParser, notes: list[str]) -> Array:
    labels = pl.concat([block.labels for block in blocks if block.labels is not None])
    spellings = labels.unique(maintain_order=True)
    cells = tidied(spellings)
    if are_numbers(cells).all():
        # These may be targets, and only the reader knows what 12,5 means in this file.
        parser.settle_mark(cells)
        plain = in_plain_notation(cells, parser.decimal_mark or ".")
        if not plain.null_count():
            labels = labels.replace_strict(spellings, plain)
    else:
        notes += warnings_about(labels)
    return labels.to_numpy().astype(str)


def _ends_in_totals(features: Array) -> bool:
    body, last = features[:-1], features[-1]
    largest = np.abs(last).argmax()
    # A few small rows can add up by chance. One column is tried first, which spares most files a full pass.
    return bool(
        np.count_nonzero(body[:, largest]) >= 3
        and last[largest]
        and np.isclose(body[:, largest].sum(dtype=np.float64), last[largest], rtol=1e-4, atol=0)
        and np.count_nonzero(body) >= 6
        and np.allclose(body.sum(axis=0, dtype=np.float64), last, rtol=1e-3, atol=1e-6 * abs(last[largest]))
    )
