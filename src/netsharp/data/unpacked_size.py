"""How much a file unpacks to, for a caller that has a limit of its own."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import polars as pl

from netsharp.data.binary import CHUNK_BYTES
from netsharp.data.npz_file import ZIP_MAGICS
from netsharp.data.packing import ZSTD_MAGIC, check_expansion, unpacked, zip_contents

_BYTES_IN_A_CELL = 4


def unpacks_past(path: Path, most: int) -> bool:
    """It reads no further than it must. Damage that hides the size is left for the readers to name."""
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return any(size > most for size in _sizes_so_far(path))
    return False


def _sizes_so_far(path: Path) -> Iterator[int]:
    with path.open("rb") as file:
        start = file.read(4)
    if start in ZIP_MAGICS:
        yield zip_contents(path, path.name)[1]
    elif start == ZSTD_MAGIC:
        for size in _table_sizes(pl.scan_lines(path.resolve(), glob=False), 1):
            yield size
            check_expansion(size, path, path.name)
    elif start == b"PAR1":
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        # The header tells this much at once. A run of equal values takes no room in the file.
        yield _BYTES_IN_A_CELL * len(scan.collect_schema()) * scan.select(pl.len()).collect().item()
        yield from _table_sizes(scan, _BYTES_IN_A_CELL)
    else:
        with unpacked(path, path.name, None, is_bounded=True) as stream:
            yield from accumulate(map(len, iter(lambda: stream.read(CHUNK_BYTES), b"")))


def _table_sizes(scan: pl.LazyFrame, bytes_in_a_cell: int) -> Iterator[int]:
    """Polars' own estimate counts a text once, however many rows have it."""
    text, width = pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum(), len(scan.collect_schema())
    return accumulate(
        bytes_in_a_cell * width * len(rows) + sum(column.item() for column in rows.select(text))
        for rows in scan.collect_batches()
    )
