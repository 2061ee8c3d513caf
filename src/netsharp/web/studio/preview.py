"""What training would make of a file, found by the first steps of training itself."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netsharp.data import Dataset, ReadOptions, read_dataset
from netsharp.data.dataset import dense_rows
from netsharp.data.formats import open_file
from netsharp.data.options import DEFAULT_LABEL
from netsharp.data.photos import Photos, find_photos, holds_photos
from netsharp.data.schema import NUMBER, ImageFormat
from netsharp.data.table import Needs, as_text
from netsharp.errors import NetsharpError, reword
from netsharp.frontends.netsharp import Script
from netsharp.graph import Array
from netsharp.model.labels import labels_of
from netsharp.options import Label
from netsharp.training import Settings
from netsharp.training.job import Job
from netsharp.training.photos import format_for
from netsharp.training.plan import outline_of
from netsharp.training.problem.problem import Problem
from netsharp.views.columns import cell_value, summarise
from netsharp.views.controls import as_control
from netsharp.views.layers import input_sizes
from netsharp.views.measures import brief
from netsharp.views.pictures import as_pictures, data_url, picture_format
from netsharp.web.panel import MOST_FIELDS
from netsharp.web.studio.choices import Reading
from netsharp.web.studio.editor import starters
from netsharp.web.studio.worker import READER
from netsharp.wording import shortened

_SAMPLE_ROWS, _SAMPLE_PICTURES, _EXAMPLES = 8, 24, 20
_MOST_CLASSES, _BINS = 40, 10
_THUMBNAIL = ImageFormat(3, 128, 128, channels_last=True)
_STARTER_SIDE = 32


class _Looks(NamedTuple):
    typical_size: tuple[int, int]
    is_grey: bool


@dataclass(eq=False)
class Preview:
    shown: dict[str, Any] = field(default_factory=dict)
    """For the page. It has "task" once the data is fit to train on, and else "problem" or "needsLabel"."""
    for_panel: dict[str, Any] = field(default_factory=dict)
    _sizes: Mapping[str, int] | None = None
    _photos: _Looks | None = None

    def sizes_for(self, script: Script, image_size: int | None) -> Mapping[str, int] | None:
        if not (self._photos and self._sizes):
            return self._sizes
        return {**self._sizes, "features": prod(format_for(self._photos, script, image_size).shape)}


@lru_cache(maxsize=8)
def preview(path: Path, reading: Reading) -> Preview:
    """Look at an upload. It is cached, since uploads never change and a preview holds only samples."""
    return READER.run(_look, path, reading)


def _look(path: Path, reading: Reading) -> Preview:
    found = Preview()
    try:
        if holds_photos(path):
            _look_at_photos(found, find_photos(path, labelled=True, encoding=reading.encoding))
        else:
            _look_at_table(found, path, reading)
    except NetsharpError as error:
        found.shown["problem"] = reword(str(error), as_control).replace(str(path), path.name)
    found.shown["notes"] = [reword(note, as_control) for note in found.shown.get("notes", ())]
    return found


def _look_at_photos(found: Preview, photos: Photos) -> None:
    (height, width), labels = photos.typical_size, photos.labels
    assert labels is not None
    counts, sample = Counter(labels.tolist()), photos[_evenly(photos.rows, _SAMPLE_PICTURES)]
    thumbnails, faults = sample.decoded_with_faults(sample.fitted(_THUMBNAIL))
    pictures = _captioned(as_pictures(thumbnails.features, _THUMBNAIL, 255), labels_of(thumbnails).tolist())
    found._photos, found._sizes = _Looks(photos.typical_size, photos.is_grey), {"classes": len(counts)}
    found.shown |= {
        "kind": "photos",
        "task": "classify",
        "rows": photos.rows,
        "size": [height, width],
        "splits": {role: split.rows for role, split in photos.splits.items()},
        "pictures": [picture for row, picture in enumerate(pictures) if row not in faults],
        "notes": photos.notes,
        "starters": starters(ImageFormat(1 if photos.is_grey else 3, _STARTER_SIDE, _STARTER_SIDE)),
        **_class_bars(counts),
    }


def _look_at_table(found: Preview, path: Path, reading: Reading) -> None:
    options = replace(reading.columns(), label_names_classes=reading.task == "classify", finds_text=True)
    found.shown["kind"] = "table"
    dataset = _look_at_cells(found.shown, path, options)
    if found.shown.get("needsLabel"):
        return
    dataset = dataset or read_dataset(path, options)
    problem = Job(dataset, None, Settings(task=reading.task)).problem()
    outline, schema = outline_of(problem, notes=dataset.notes), problem.schema
    image, source = picture_format(schema, None, dataset.features), schema.source
    found._sizes = input_sizes(schema)
    found.shown |= {
        "task": schema.task,
        "reason": problem.task_reason,
        "rows": dataset.rows,
        "features": schema.feature_count,
        "notes": outline.notes,
        "starters": starters(image),
        **(_class_bars(outline.class_counts) if schema.classes else _histogram(problem.targets.values)),
    }
    if source:
        positions = [position for position in source.features if position < MOST_FIELDS]
        summaries = summarise(dataset, list(range(len(positions))))
        found.shown["labelAt"] = source.label
        found.shown["columns"] = {
            at: summary._asdict() for at, summary in zip(positions, summaries, strict=True)
        }
    if image:
        _look_at_pixels(found, problem, image)
    if schema.feature_count <= MOST_FIELDS:
        columns = dataset.columns or (NUMBER,) * schema.feature_count
        rows = dense_rows(dataset.features, _evenly(dataset.rows, _EXAMPLES))
        found.for_panel["examples"] = [list(map(cell_value, columns, row)) for row in rows]


def _look_at_cells(shown: dict[str, Any], path: Path, options: ReadOptions) -> Dataset | None:
    """Show the first rows as the file spells them. A file of arrays is read whole, and returned."""
    with open_file(path, options) as table:
        if isinstance(table, Dataset):
            shown["kind"] = "arrays"
            return table
        header = table.header
        shown["names"] = header.names[: header.width]
        has_default = header.is_named and header.find(DEFAULT_LABEL) is not None
        shown["needsLabel"] = options.label is None and not has_default
        listed = range(min(header.width, MOST_FIELDS))
        # Reading proper names any fault, unless it is in a column that the user has left out.
        with suppress(NetsharpError, StopIteration), closing(table.blocks(Needs(listed, listed))) as blocks:  # type: ignore[type-var]
            block = next(blocks)
            cells = [as_text(block.cells[at].head(_SAMPLE_ROWS)).fill_null("").to_list() for at in listed]
            shown["sample"] = [list(map(shortened, row)) for row in zip(*cells, strict=True)]
    return None


def _look_at_pixels(found: Preview, problem: Problem, image: ImageFormat) -> None:
    rows, classes = np.arange(min(problem.dataset.rows, _SAMPLE_PICTURES)), problem.targets.classes
    labels = [classes[value] if classes else value for value in problem.targets.values[rows].tolist()]
    found.for_panel["brightest"] = brightest = float(problem.ranges.high.max())
    found.shown["pictures"] = _captioned(
        as_pictures(dense_rows(problem.dataset.features, rows), image, brightest), labels
    )
    found.shown["size"] = [image.height, image.width]


def _captioned(pictures: Array, labels: list[Any]) -> list[dict[str, str]]:
    return [{"url": data_url(p), "label": str(label)} for p, label in zip(pictures, labels, strict=True)]


def _class_bars(counts: Mapping[Label, int]) -> dict[str, Any]:
    bars = [(str(label), rows) for label, rows in counts.items()]
    commonest = sorted(bars, key=lambda bar: -bar[1])[:_MOST_CLASSES]
    return {"classes": len(bars), "bars": bars if len(bars) <= _MOST_CLASSES else commonest}


def _histogram(targets: Array) -> dict[str, Any]:
    counts, edges = np.histogram(targets, np.linspace(targets.min(), targets.max(), _BINS + 1))
    spans = (f"{brief(low)} to {brief(high)}" for low, high in pairwise(edges))
    return {"bars": list(zip(spans, counts.tolist(), strict=True))}


def _evenly(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).astype(int)
