"""Tables of 30 columns at growing sizes: reading beside Polars and pandas, then whole commands.

python -m benchmarks.reading [ROWS ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.machine import description
from benchmarks.processes import NETSHARP, call_afresh, repeats_within, run_command
from benchmarks.report import Report, verdict

NUMBERS = 20
CATEGORY_SIZES = (2, 3, 5, 8, 12, 30, 100, 300, 1000, 50_000)
COLUMNS = NUMBERS + len(CATEGORY_SIZES)
ROWS_AT_ONCE = 250_000
LONGEST_JOB = 1800.0
READERS = ("netsharp", "Polars", "pandas")


def write_table(path: Path, rows: int) -> None:
    """Numbers of several scales, a few of them missing, and categories of which some are common."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, ROWS_AT_ONCE):
            count = min(ROWS_AT_ONCE, rows - start)
            numbers = rng.normal(size=(NUMBERS, count))
            codes = [(size * rng.random(count) ** 2).astype(int) for size in CATEGORY_SIZES]
            score = numbers[0] * numbers[1] + numbers[2] + codes[3] % 2 + rng.normal(size=count)
            numbers[::4][rng.random(numbers[::4].shape) < 0.02] = np.nan
            columns = {f"n{at}": (values * 10 ** (at % 4)).round(3) for at, values in enumerate(numbers)}
            columns |= {
                f"c{at}": "kind " + pl.Series(values).cast(pl.String) for at, values in enumerate(codes)
            }
            columns["label"] = np.where(score > 0.5, "churned", "stayed")
            pl.DataFrame(columns, nan_to_null=True).write_csv(file, include_header=not start)


def time_reading(reader: str, path: Path) -> float:
    """To a float32 matrix with a code for each category, and labels. Imports are not timed."""
    import numpy as np
    import pandas as pd
    import polars as pl

    from netsharp.data import read_dataset
    from netsharp.data.columns import passes as gathering  # noqa: F401

    categories = [f"c{at}" for at in range(len(CATEGORY_SIZES))]
    start = time.perf_counter()
    if reader == "netsharp":
        read_dataset(path)
    elif reader == "Polars":
        frame = pl.read_csv(path, schema_overrides=dict.fromkeys([*categories, "label"], pl.Categorical))
        frame.drop("label").select(pl.all().to_physical().cast(pl.Float32)).to_numpy(order="c")
    else:
        table = pd.read_csv(path, dtype=dict.fromkeys([*categories, "label"], "category"))
        table = table.drop(columns="label").assign(**{name: table[name].cat.codes for name in categories})
        np.ascontiguousarray(table.to_numpy(np.float32))
    return time.perf_counter() - start


def measure_reading(report: Report, sizes: list[int]) -> None:
    columns = ("train --epochs 1", "Its peak", "Its limit", "predict", "Its peak")
    report.table("Tables of 30 columns", "Rows", *(f"Reading: {name}" for name in READERS), *columns)
    for rows in sizes:
        with report.surviving(f"{rows:,} rows"), tempfile.TemporaryDirectory() as folder:
            data, model = Path(folder, "table.csv"), f"{folder}/table.netsharp"
            call_afresh(write_table, data, rows, limit=LONGEST_JOB)  # a child's peak starts from its parent's
            seconds = [
                min(call_afresh(time_reading, name, data, limit=LONGEST_JOB) for _ in repeats_within(5))
                for name in READERS
            ]
            train = run_command([NETSHARP, "train", str(data), "--epochs", "1", "-o", model], {}, LONGEST_JOB)
            command = [NETSHARP, "predict", model, str(data), "-o", f"{folder}/predictions.csv"]
            predict = run_command(command, {}, LONGEST_JOB)
            limit = 3 * 4 * rows * COLUMNS + 400e6
            report.row(
                f"{rows:,}",
                *(f"{time:.2f} s" for time in (*seconds, train.seconds)),
                f"{train.peak_bytes / 1e6:,.0f} MB",
                f"{limit / 1e6:,.0f} MB: {verdict(train.peak_bytes <= limit)}",
                f"{predict.seconds:.2f} s",
                f"{predict.peak_bytes / 1e6:,.0f} MB",
            )
    report.print_notes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000, 10_000_000])
    results = Report(description())
    measure_reading(results, parser.parse_args().rows)
    raise SystemExit(results.failed)
