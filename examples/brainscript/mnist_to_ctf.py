"""Write MNIST in CNTK Text Format: python mnist_to_ctf.py FOLDER_OF_IDX_FILES OUTPUT_FOLDER"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from netsharp.data import read_dataset


def as_text(rows):
    return pl.from_numpy(rows).write_csv(include_header=False, separator=" ").splitlines()


source, target = map(Path, sys.argv[1:])
for part, name in ("train", "Train"), ("t10k", "Test"):
    digits = read_dataset(next(source.glob(f"{part}-images*")))
    lines = zip(as_text(np.eye(10, dtype=np.uint8)[digits.labels]), as_text(digits.features), strict=True)
    with (target / f"{name}-28x28_cntk_text.txt").open("w") as file:
        file.writelines(f"|labels {label} |features {pixels}\n" for label, pixels in lines)
