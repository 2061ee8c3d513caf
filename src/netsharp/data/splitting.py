"""The column that --split-by names: dates, or anything else as the names of groups."""

import numpy as np
import polars as pl

from netsharp.data.conversion import guess_kind
from netsharp.data.dataset import SplitKey
from netsharp.data.table import Needs, Table, as_text
from netsharp.graph.node import Array


def holds_dates(table: Table, position: int) -> bool:
    for block in table.blocks(Needs([position], [position])):
        if column := guess_kind(block.cells[position]):
            return column.kind == "date"
    return False


def group_hashes(cells: pl.Series) -> Array:
    """Variants in letter case share a group, which is the safe side. So do gaps."""
    return as_text(cells).fill_null("").str.strip_chars().str.to_lowercase().hash().to_numpy()


def group_key(name: str, hashes: Array) -> SplitKey:
    """Groups are numbered as they first appear, since hashes may change with Polars' version."""
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return SplitKey(name, firsts.argsort().argsort().astype(np.int32)[groups])


def date_key(name: str, days: Array) -> SplitKey:
    """A row without a date counts as the earliest, so that it is trained on."""
    return SplitKey(name, np.where(np.isnan(days), np.fmin.reduce(days), days), is_date=True)
