"""A table that lists photos: a column of their paths, and perhaps their labels."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.data.header import column_names
from netsharp.data.image_formats import are_photo_names, is_photo_name
from netsharp.data.options import ReadOptions
from netsharp.data.photos.map_file import Finder
from netsharp.data.photos.photos import Photos
from netsharp.data.photos.sources import holds_photos
from netsharp.data.reader import first_cells, read_dataset
from netsharp.errors import NetsharpError, Place

follows_paths = True
"""False in the studio's runs, whose tables come from a client."""


def photos_in_table(source: Any, options: ReadOptions) -> Photos | None:
    """Gives None unless it is a table with a column of photos' paths. Its other features are not used."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if not (os.path.isfile(path) and not holds_photos(path) if path else column_names(source)):  # noqa: PTH113
        return None
    try:
        header, cells = first_cells(source, options)
    except NetsharpError:  # it is no table, which the caller will say
        return None
    listing = [at for at in cells if are_photo_names(cells[at]) and header.names[at] not in options.ignore]
    if not listing:
        return None
    if not follows_paths:
        raise NetsharpError(f"{header.origin} only names photos; add a zip with a folder for each class")
    if path and header.is_named and options.header is None and is_photo_name(header.names[listing[0]]):
        return photos_in_table(source, replace(options, header=False))
    if len(listing) > 1:
        raise NetsharpError(header.place(listing[1]), " names photos too, and a model takes one; ignore it")

    name = header.names[listing[0]] if header.is_named else str(listing[0] + 1)
    table = read_dataset(source, replace(options, kinds=((name, "text"),), finds_text=False))
    assert table.texts
    at = [column.kind for column in table.columns or ()].index("text")
    names = table.texts.spelled(table.texts.numbers(table.features[:, at].astype(np.float32)))
    finder = Finder(path.absolute().parent if path else Path.cwd(), "a path starts here, or beside the table")
    sources = [finder.source(x, Place(table.origin, row=row)) for row, x in enumerate(names)]
    return Photos(sources, names, table.labels, table.origin, table=table)
