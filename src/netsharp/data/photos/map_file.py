"""CNTK's image map files: a line for each photo, with its path and the number of its class."""

import os
import re
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from netsharp.data.formats.file import reading
from netsharp.data.image_formats import is_photo_name
from netsharp.data.photos.folders import ZIP_ERRORS, Listing, Member, as_text, check_unpackable
from netsharp.data.photos.photos import Photos
from netsharp.errors import NetsharpError, Place
from netsharp.wording import printable, quoted

_LINE = re.compile(r'(?:(?P<key>[^\t]*+)\t)??"?(?P<path>[^\t"]++)"?\t *(?P<label>[0-9]{1,9})\s*')
_LONGEST_LINE = 10_000
_MAPS_FOLDER = "..."


def is_map_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        entry = _LINE.fullmatch(file.read(_LONGEST_LINE).lstrip("\n").partition("\n")[0])
    return bool(entry and is_photo_name(entry["path"].strip()))


def read_map_file(path: Path, classes: int | None = None) -> tuple[Photos, list[str]]:
    """Read the photos, and each line's key or else its position. Labels are integers below `classes`."""
    names: list[str] = []
    keys, labels, sources = [], [], []
    finder = Finder(path.absolute().parent, "a path that starts with .../ is beside the map")
    with reading(path), path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if not line.strip():
                continue
            place = Place(path.name, number)
            if not (entry := _LINE.fullmatch(line)):
                found = quoted(line.strip())
                raise NetsharpError(place, f": expected a path, a tab and a class's number, found {found}")
            if classes is not None and int(entry["label"]) >= classes:
                raise NetsharpError(
                    place,
                    f": the class {entry['label']} is too large, since {classes:,} are declared "
                    "and they count from 0",
                )
            keys.append(entry["key"] or str(len(names)))
            names.append(entry["path"].strip())
            labels.append(int(entry["label"]))
            sources.append(finder.source(names[-1], place))
    if not names:
        raise NetsharpError(f"{path.name} lists no photos")
    return Photos(
        sources, list(map(as_text, names)), np.array(labels), path.name, from_class_folders=True
    ), keys


class Finder:
    """Finds the photos that a file in a folder lists."""

    def __init__(self, folder: Path, advice: str) -> None:
        self._folder, self._advice = folder, advice
        self._bases = [Path.cwd(), self._folder]
        self._archives: dict[str, ZipFile] = {}

    def source(self, name: str, place: Place) -> Any:
        name = name.replace("\\", "/")
        archive, at, member = name.partition("@/")
        if not at or not archive.lower().endswith(".zip"):
            return self._file(name, place)
        try:
            if archive not in self._archives:
                self._archives[archive] = _opened(Path(self._file(archive, place)))
            return Member(self._archives[archive], self._archives[archive].getinfo(member))
        except KeyError:
            raise NetsharpError(place, f": {printable(archive)} holds no {quoted(member)}") from None
        except ZIP_ERRORS:
            raise NetsharpError(place, f": {printable(archive)} is a damaged zip; copy it again") from None

    def _file(self, name: str, place: Place) -> str:
        """Find a file. The first relative path decides for all whether they start here or at the map."""
        is_beside_map = name.startswith(_MAPS_FOLDER)
        rest = name.removeprefix(_MAPS_FOLDER).lstrip("/") if is_beside_map else name
        for base in [self._folder] if is_beside_map else self._bases:
            if os.path.isfile(found := os.path.join(base, rest)):  # noqa: PTH113, PTH118
                if not is_beside_map and found != rest:
                    self._bases = [base]
                return found
        raise NetsharpError(place, f": there is no file {printable(name) or quoted(name)}; {self._advice}")


def _opened(path: Path) -> ZipFile:
    archive = ZipFile(path)
    check_unpackable(path, Listing([((), Member(archive, info)) for info in archive.infolist()]))
    return archive
