"""Finding photos, from paths or from whatever a Python user passes as X."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

import numpy as np

from netsharp.data.formats import BINARY_SUFFIXES, TEXT_SUFFIXES
from netsharp.data.formats.file import reading
from netsharp.data.image_formats import FORMAT_NAMES, START_BYTES, format_of, is_photo_name
from netsharp.data.photos.folders import (
    TRAINING,
    ZIP_ERRORS,
    Listing,
    Split,
    as_text,
    check_unpackable,
    is_photo_member,
    joined,
    list_folder,
    list_zip,
    sort_into_classes,
)
from netsharp.data.photos.map_file import is_map_file, read_map_file
from netsharp.data.photos.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.wording import counted, show_some

AnyPath: TypeAlias = str | os.PathLike[str]

_ZIP_START = b"PK"
_TABLE_SUFFIXES = (*TEXT_SUFFIXES, *BINARY_SUFFIXES)
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "mimetype"})


def holds_photos(path: AnyPath) -> bool:
    """Whether a path is a folder, an image file, a map file, or a zip of more images than tables."""
    path = Path(path)
    try:
        if path.is_dir() or is_photo_name(path.name):
            return True
        start = _start_of(path)
        if not start.startswith(_ZIP_START):
            return format_of(start) is not None or is_map_file(path)
        with ZipFile(path) as archive:
            names = archive.namelist()
            photos = sum(is_photo_member(archive, info) for info in archive.infolist())
    except (OSError, ValueError, *ZIP_ERRORS):  # the reader of tables says what is wrong
        return False
    tables = sum(name.lower().endswith(_TABLE_SUFFIXES) for name in names)
    return _WORKBOOK_MEMBERS.isdisjoint(names) and photos > tables


def find_photos(paths: AnyPath | Iterable[AnyPath], labelled: bool, encoding: str | None = None) -> Photos:
    """Find the photos at these paths, in order.

    Labels come from a map file, or from the class folders in a folder or a zip. `encoding` is that of the
    names in a zip.
    """
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if len(given) == 1 and (mapped := _mapped(given[0], labelled)):
        return mapped
    if labelled and len(given) == 1 and (listing := _listing(given[0], encoding)):
        return _in_classes(given[0], listing)
    if labelled:
        raise NetsharpError(
            "single photos have no labels; give one folder or zip, with a subfolder for each class"
        )
    names: list[str] = []
    sources: list[Any] = []
    skipped: list[str] = []
    notes: list[str] = []
    for path in given:
        if listing := _listing(path, encoding):
            prefix = _prefix(path)
            names += (prefix + joined(parts) for parts, _ in listing.photos)
            sources += (source for _, source in listing.photos)
            skipped += _skipped(listing)
            notes += listing.notes
        else:
            names.append(as_text(str(path)))
            sources.append(str(path.absolute()))
    origin = _origin(given[0]) if len(given) == 1 else "the photos"
    return Photos(sources, names, origin=origin, notes=(*notes, *_skipping_notes(skipped)))


def as_photos(X: Any, y: Any = None, *, labelled: bool = True) -> Photos | None:
    """Take X as photos, or give None if it isn't.

    If `labelled` and without y, class folders are the labels.
    """
    photos = _photos_of(X, labelled and y is None)
    if photos is None or y is None:
        return photos
    labels = np.asarray(y)
    if labels.shape[:1] != (photos.rows,):
        raise NetsharpError(
            f"y should have a label for each of the {counted(photos.rows, 'photo')}, "
            f"but its shape is {list(labels.shape)}"
        )
    return replace(photos, labels=labels, from_class_folders=False)


def _photos_of(X: Any, in_classes: bool) -> Photos | None:
    axes = getattr(X, "ndim", None)
    if axes == 2:
        return None
    if isinstance(X, Photos):
        return X if in_classes else replace(X, from_class_folders=False)
    if isinstance(X, str | os.PathLike):
        is_mistyped = in_classes and not (os.path.exists(X) or os.fspath(X).lower().endswith(_TABLE_SUFFIXES))  # noqa: PTH110
        return find_photos(X, in_classes) if is_mistyped or holds_photos(X) else None
    # No grey photo is 3 or 4 pixels wide, so such an array is one photo in colour.
    if _is_in_memory(X) and (axes is None or X.shape[2] > 1):
        return _in_memory([X])
    if isinstance(X, np.ndarray) and X.ndim > 2:
        return _in_memory(X) if len(X) and _is_in_memory(X[0]) else None
    is_sequence = isinstance(X, list | tuple) or type(X).__name__ == "Series"
    if not (is_sequence or (isinstance(X, np.ndarray) and axes == 1)) or not len(X):
        return None
    first = next(iter(X))
    if isinstance(first, str | os.PathLike) and all(isinstance(item, str | os.PathLike) for item in X):
        return find_photos(X, labelled=False) if holds_photos(first) else None
    return _in_memory(list(X)) if _is_in_memory(first) else None


def _is_in_memory(item: Any) -> bool:
    """Whether an item is pixels, a Pillow image, or the content of an image file."""
    if isinstance(item, np.ndarray):
        has_channels = item.ndim == 2 or (item.ndim == 3 and item.shape[2] in (1, 3, 4))
        return item.dtype == np.uint8 and has_channels and item.size > 0
    pillow = sys.modules.get("PIL.Image")
    return isinstance(item, bytes) or (pillow is not None and isinstance(item, pillow.Image))


def _in_memory(items: Any) -> Photos:
    if isinstance(items, list):
        for row, item in enumerate(items):
            if not _is_in_memory(item):
                raise NetsharpError(
                    f"X[{row}] is not a photo, as X[0] is; give Pillow images, or uint8 arrays of "
                    "[height, width] or [height, width, 3]"
                )
    return Photos(items, [f"X[{row}]" for row in range(len(items))])


def _start_of(path: Path) -> bytes:
    """Read a file's first bytes, but none of a pipe, whose bytes would be used up."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(START_BYTES)


def _mapped(path: Path, labelled: bool) -> Photos | None:
    try:
        if is_photo_name(path.name) or not is_map_file(path):
            return None
    except OSError:  # listing it says what is wrong
        return None
    photos, _ = read_map_file(path)
    return photos if labelled else replace(photos, labels=None, from_class_folders=False)


def _listing(path: Path, encoding: str | None) -> Listing | None:
    """List a folder or a zip, or give None for a single file."""
    try:
        with reading(path):
            path.stat()
            if path.is_dir():
                listing = list_folder(path)
            elif not is_photo_name(path.name) and _start_of(path).startswith(_ZIP_START):
                listing = list_zip(path, encoding)
                check_unpackable(path, listing)
            else:
                return None
    except ZIP_ERRORS as error:
        raise NetsharpError(f"{path} is a damaged zip ({error}); copy or download it again") from None
    if not listing.photos:
        others = f", only {show_some(_skipped(listing), 3)}" if listing.skipped else ""
        raise NetsharpError(f"{path} holds no photos ({FORMAT_NAMES}){others}; for a table, name its file")
    return listing


def _in_classes(path: Path, listing: Listing) -> Photos:
    splits, notes = sort_into_classes(listing, as_text(str(path)))
    training = _labelled(path, splits.pop(TRAINING, Split()))
    return replace(
        training,
        origin=_origin(path),
        notes=(*listing.notes, *_skipping_notes(_skipped(listing)), *notes),
        splits={role: _labelled(path, split) for role, split in splits.items()},
    )


def _labelled(path: Path, split: Split) -> Photos:
    prefix, entries = _prefix(path), [entry for photos in split.classes.values() for entry in photos]
    return Photos(
        [source for _, source in entries],
        [prefix + joined(parts) for parts, _ in entries],
        np.array(list(split.classes), str).repeat([len(photos) for photos in split.classes.values()]),
        joined((_origin(path), *split.folder)),
        from_class_folders=True,
    )


def _origin(path: Path) -> str:
    return as_text(path.name or str(path))


def _prefix(path: Path) -> str:
    return as_text(str(path / "_"))[:-1]


def _skipped(listing: Listing) -> list[str]:
    """Name the skipped files, with those that the user can see first."""
    return [joined(parts) for parts in sorted(listing.skipped, key=lambda p: (p[-1].startswith("."), p))]


def _skipping_notes(names: Sequence[str]) -> tuple[str, ...]:
    return (f"skipped {counted(len(names), 'stray file')}: {show_some(names, 3)}",) if names else ()
