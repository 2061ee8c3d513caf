"""The arguments and options that several commands have."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from netsharp.options import Task


def _limit_reading_threads(threads: int | None) -> int | None:
    if threads:  # Polars looks at this when it is imported
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, os.cpu_count() or 1))
    return threads


DATA_HELP = "A CSV, Parquet, xlsx, IDX, NPZ or CNTK text file, or a folder or zip of photos."
DataFile = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
ModelFile = Annotated[
    Path,
    Argument(metavar="MODEL", help="A file that netsharp wrote, a script with its weights, or a CNTK model."),
]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")]
Threads = Annotated[
    int | None,
    Option(min=1, metavar="N", callback=_limit_reading_threads, help="Use at most this many threads."),
]
Weights = Annotated[
    Path | None, Option(metavar="FOLDER", help="Pretrained weights for resnet18, instead of a download.")
]
TaskOption = Annotated[Task | None, Option(help="Predict a class or a number.")]
K = Annotated[int | None, Option("--k", min=1, metavar="N", help="For knn: the neighbours that vote (5).")]
Cost = Annotated[
    float | None,
    Option(
        "--C", metavar="X", help="For SVMs and logistic regression: higher fits the rows more closely (1)."
    ),
]
Seed = Annotated[
    int | None, Option(min=0, metavar="N", help="Decides the split, first weights and shuffling.")
]
Device = Annotated[str, Option(metavar="NAME", help="cpu; or cuda for a GPU, which needs PyTorch.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write the results as a page too, with the worst rows.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
