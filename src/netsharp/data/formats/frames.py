"""Tables in memory: Polars and pandas frames, arrays of any type, and lists of rows or of dicts."""

import datetime
import sys
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from netsharp.data.cells.numbers import DecimalMarks
from netsharp.data.header import Header
from netsharp.data.table import Block, Needs, Table, as_text, rows_in_a_block, typed_block
from netsharp.errors import NetsharpError, Option
from netsharp.graph.node import Array

_SPELLED = (str, Real, Decimal, np.bool_, datetime.date, datetime.time, np.datetime64, UUID)


class CellTypeError(NetsharpError, TypeError):
    """scikit-learn expects a TypeError for a cell that is neither text nor a number."""


def frame_table(X: Any, header: Header, decimal_mark: str | None = None) -> Table:
    """Wrap a frame, an array of two axes, or a list of dicts as a table."""

    def blocks(needs: Needs) -> Iterator[Block]:
        size = rows_in_a_block(needs)
        for start in range(0, len(X), size):
            column = _columns_of(X, slice(start, start + size), header)
            cells = {}
            for position in needs.used:
                try:
                    cells[position] = column(position)
                except (TypeError, UnicodeError) as error:
                    advice = header.advice("; leave it out ", Option("ignore", lead="with"))
                    fault = "it holds lists or objects" if header.is_file else error
                    raise CellTypeError(header.place(position), f": {fault}", advice) from None
            yield typed_block(cells, header, start + header.is_file)

    return Table(header, blocks, DecimalMarks(decimal_mark))


def _columns_of(X: Any, rows: slice, header: Header) -> Callable[[int], pl.Series]:
    if isinstance(X, pl.DataFrame):
        return X[rows].to_series
    if isinstance(X, np.ndarray):
        return lambda position: _from_array(X[rows, position])
    if isinstance(X, Sequence):
        return lambda position: _from_objects([row.get(header.names[position]) for row in X[rows]])
    columns = [column for _, column in X.iloc[rows].items()]
    return lambda position: _from_pandas(columns[position])


def _from_array(values: Array) -> pl.Series:
    kind = values.dtype.kind
    if kind == "c":
        raise NetsharpError("Complex data not supported in X; pass real and imaginary parts as two columns")
    if kind in "mM":
        return pl.Series(values.astype(f"{kind}8[us]"))
    if kind in "iub" or values.dtype == np.float32:
        return pl.Series(values.astype(values.dtype.newbyteorder("=")))
    if kind == "f":
        return pl.Series(values.astype(np.float64))
    return _from_objects((np.strings.decode(values) if kind == "S" else values).tolist())


def _from_pandas(column: Any) -> pl.Series:
    """Convert a pandas column without pyarrow, which Polars' own conversion needs."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(column.to_numpy())
    if dtype.kind in "iuf":
        values = column.fillna(0).to_numpy(getattr(dtype, "numpy_dtype", np.float64))
        return _from_array(values).set(pl.Series(column.isna().to_numpy()), None)
    if dtype.name in ("str", "string"):
        return pl.Series(column.to_numpy(object, na_value=None).tolist(), dtype=pl.String)
    codes, distinct = column.factorize()
    cells = _from_objects([*distinct.tolist(), None])
    if dtype.name == "category":
        cells = as_text(cells).cast(pl.Enum(as_text(cells).drop_nulls().unique(maintain_order=True)))
    return cells.gather(np.where(codes < 0, len(distinct), codes))


def _from_objects(cells: list[Any]) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}
    if types == {str}:
        return pl.Series(cells, dtype=pl.String)
    if types <= {float, np.float64}:
        return pl.Series(cells, dtype=pl.Float64)
    pandas = sys.modules.get("pandas")
    gaps = (type(None), type(pandas.NA), type(pandas.NaT)) if pandas else (type(None),)
    if all(issubclass(kind, (datetime.timedelta, *gaps)) for kind in types):
        return pl.Series(
            [None if isinstance(c, gaps) else c.total_seconds() for c in cells], dtype=pl.Float64
        )
    spans = (pandas.Interval, pandas.Period) if pandas else ()
    for kind in types:
        if not issubclass(kind, (*_SPELLED, *spans, *gaps)):
            raise TypeError(
                f"each cell of the argument must be a string, a number or a date, not {kind.__name__}"
            )
    texts = pl.Series([None if isinstance(cell, gaps) else str(cell) for cell in cells], dtype=pl.String)
    if types == {int} and (whole := texts.cast(pl.Int64, strict=False)).count() == texts.count():
        return whole
    is_numeric = all(issubclass(kind, (Real, Decimal, *gaps)) and kind is not bool for kind in types)
    return texts.cast(pl.Float64, strict=False) if is_numeric else texts
