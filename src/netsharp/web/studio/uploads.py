"""Taking data in. The studio reads no file but those that arrive here."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from netsharp.data.digits import demo_digits
from netsharp.data.formats.arrays import labels_beside
from netsharp.data.formats.file import unpacks_past
from netsharp.data.photos.map_file import is_map_file
from netsharp.errors import NetsharpError
from netsharp.files import WINDOWS_DEVICE
from netsharp.model.labels import labels_of
from netsharp.web.refusals import Refusal
from netsharp.web.studio.worker import READER
from netsharp.web.studio.workspace import DataRecord, Shelf

MOST_BYTES = 1_000_000_000
MOST_UNPACKED_BYTES = 4_000_000_000
_DEMO_NAME = "digits.csv"
_LONGEST_NAME = 50
"""The most characters in a file's name. Each may take four bytes."""


def add_files(shelf: Shelf[DataRecord], files: Sequence[tuple[str, IO[bytes]]]) -> int:
    """Store one file, or IDX images with their labels, and give its number."""
    number = shelf.add()
    try:
        names = {shelf.path(number) / safe_name(name): name for name, _ in files}
        for (_, source), path in zip(files, names, strict=False):
            with path.open("wb") as file:
                shutil.copyfileobj(source, file)
            _check_unpacked(path)
            if is_map_file(path):  # training would follow its paths, to anywhere on the disk
                raise NetsharpError(f"{path.name} only names photos; add a zip with a folder for each class")
        main = next((path for path in names if len(files) == 1 or labels_beside(path)), None)
        if main is None:
            raise NetsharpError("add one file at a time; only IDX images and their labels go together")
        shelf.write(number, DataRecord(main.name, {}))
    except BaseException:
        shutil.rmtree(shelf.path(number))
        raise
    return number


def add_demo(shelf: Shelf[DataRecord]) -> int:
    if known := next((number for number, record in shelf.records() if record.demo), None):
        return known
    digits, number = demo_digits(), shelf.add()
    header = ",".join(["label", *(f"pixel{at}" for at in range(digits.features.shape[1]))])
    rows = np.column_stack([labels_of(digits), digits.features])
    np.savetxt(shelf.path(number) / _DEMO_NAME, rows, "%d", ",", header=header, comments="")
    shelf.write(number, DataRecord(_DEMO_NAME, {}, demo=True))
    return number


def safe_name(name: str) -> str:
    """Make a name that every system takes for a plain, visible file. Its end is kept, for the suffix."""
    name = re.sub(r"[^\w .,()+-]", "_", re.split(r"[/\\]", name)[-1])[-_LONGEST_NAME:].strip(" .")
    return WINDOWS_DEVICE.sub("_", name) or "data"


def _check_unpacked(path: Path) -> None:
    if READER.run(unpacks_past, path, MOST_UNPACKED_BYTES):
        limit = f"{MOST_UNPACKED_BYTES / 1e9:g} GB"
        raise Refusal(
            413,
            "file",
            f"{path.name} unpacks to more than the studio's limit of {limit}; use `netsharp train`",
        )
