"""Many photos become one array, on several threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np

from netsharp.data.kinds import ImageFormat
from netsharp.data.photos.pixels import BrokenPhoto, read_pixels
from netsharp.graph.node import Array

_MOST_THREADS = 16
_ROWS_PER_TASK = 8


def decode_all(
    sources: Sequence[Any],
    image: ImageFormat,
    threads: int | None,
    progress: Callable[[int, int], None] | None,
) -> tuple[Array, dict[int, str]]:
    """[rows, *image.shape], and what is wrong with each row that stayed black."""
    total = len(sources)
    pixels = np.zeros((total, *image.shape), np.uint8)
    channels_last = pixels if image.channels_last else pixels.transpose(0, 2, 3, 1)
    faults: dict[int, str] = {}

    def decode(rows: range) -> int:
        for row in rows:
            try:
                channels_last[row] = read_pixels(sources[row], image)
            except BrokenPhoto as fault:
                faults[row] = str(fault)
        return rows.stop

    tasks = [range(total)[start : start + _ROWS_PER_TASK] for start in range(0, total, _ROWS_PER_TASK)]
    with ThreadPoolExecutor(min(threads or _MOST_THREADS, _MOST_THREADS, joblib.cpu_count())) as pool:
        for done in pool.map(decode, tasks):
            if progress:
                progress(done, total)
    return pixels, faults
