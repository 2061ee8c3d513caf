"""What a folder or a zip holds. Both give the same listing for the same files."""

import os
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from netsharp.data.binary import FREE_BYTES, LARGEST_EXPANSION
from netsharp.data.photos.formats import is_photo, is_photo_name
from netsharp.errors import NetsharpError
from netsharp.wording import quoted

Parts: TypeAlias = tuple[str, ...]
"""A path below the folder or the zip, name by name."""

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
_LONGEST_MEMBER_NAME = 1024
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
ZIP_ERRORS = (BadZipFile, UnicodeDecodeError, NotImplementedError)


class Member(NamedTuple):
    archive: ZipFile
    info: ZipInfo


Entry: TypeAlias = tuple[Parts, str | Member]


@dataclass
class Listing:
    photos: list[Entry] = field(default_factory=list)
    folders: set[Parts] = field(default_factory=set)
    """It may lack those that hold photos, which a zip need not list."""
    skipped: set[Parts] = field(default_factory=set)


def as_text(name: str) -> str:
    """A file's name as valid text, with its accents stored one way on every system."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def list_folder(root: Path) -> Listing:
    listing = Listing()
    followed: set[Path] = set()
    waiting: list[tuple[Parts, tuple[Path, ...]]] = [((), (root.resolve(),))]
    while waiting:
        above, real_folders = waiting.pop()
        with os.scandir(real_folders[-1]) as entries:
            found = sorted(entries, key=lambda entry: entry.name)
        for entry in found:
            parts = (*above, as_text(entry.name))
            is_link = entry.is_symlink()
            if _is_hidden(entry.name):
                listing.skipped.add(parts)
            elif os.path.isdir(entry) if is_link else entry.is_dir():  # noqa: PTH112
                real = Path(entry).resolve()
                if is_link and (real in followed or any(seen.is_relative_to(real) for seen in real_folders)):
                    listing.skipped.add(parts)
                    continue
                if is_link:
                    followed.add(real)
                listing.folders.add(parts)
                waiting.append((parts, (*real_folders, real)))
            elif is_photo_name(entry.name) or _is_photo_file(Path(entry)):
                listing.photos.append((parts, entry.path))
            else:
                listing.skipped.add(parts)
    listing.photos.sort(key=lambda entry: entry[0])
    return listing


def list_zip(path: Path) -> Listing:
    """The archive stays open for as long as any of its photos is held."""
    archive, listing = ZipFile(path), Listing()
    for info in archive.infolist():
        name = _member_name(info)
        if len(name) > _LONGEST_MEMBER_NAME:
            raise NetsharpError(
                f"{path} holds a path of {len(name):,} characters, {quoted(name)}, "
                f"where the limit is {_LONGEST_MEMBER_NAME:,}"
            )
        parts = tuple(part for part in name.split("/") if part not in ("", ".", ".."))
        hidden = next((depth for depth, part in enumerate(parts, 1) if _is_hidden(part)), 0)
        if hidden:
            listing.skipped.add(parts[:hidden])
        elif name.endswith("/"):
            listing.folders.add(parts)
        elif is_photo_member(archive, info):
            listing.photos.append((parts, Member(archive, info)))
        else:
            listing.skipped.add(parts)
    listing.photos.sort(key=lambda entry: entry[0])
    return listing


def _is_photo_file(path: Path) -> bool:
    """Opening a pipe would wait for ever."""
    return os.path.isfile(path) and is_photo(path.name, lambda: path.open("rb"))  # noqa: PTH113


def is_photo_member(archive: ZipFile, info: ZipInfo) -> bool:
    name = _member_name(info).rpartition("/")[2]
    return is_photo(name, partial(archive.open, info)) if _is_bounded(info) else is_photo_name(name)


def _is_bounded(info: ZipInfo) -> bool:
    """Python lacks some of the other methods of compression, and can't bound the memory of the rest."""
    return info.compress_type in (ZIP_STORED, ZIP_DEFLATED)


def check_unpackable(path: Path, listing: Listing) -> None:
    members = [source.info for _, source in listing.photos if isinstance(source, Member)]
    if any(info.flag_bits & _ENCRYPTED_FLAG for info in members):
        raise NetsharpError(f"{path} is protected by a password; unpack it, and give the folder")
    if not all(map(_is_bounded, members)):
        raise NetsharpError(f"{path} is compressed by an unusual method; unpack it, and give the folder")
    size = sum(info.file_size for info in members)
    if size > max(FREE_BYTES, LARGEST_EXPANSION * path.stat().st_size):
        raise NetsharpError(
            f"{path} would unpack to {size:,} bytes. The limit is {FREE_BYTES // 1_000_000} MB or "
            f"{LARGEST_EXPANSION} times the zip's size, whichever is more; if it is sound, unpack it"
        )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _member_name(info: ZipInfo) -> str:
    name = info.filename
    if not name.isascii() and not info.flag_bits & _UTF8_FLAG:
        # macOS and Linux write UTF-8 without saying so. Other names stay in the format's own code page.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return unicodedata.normalize("NFC", name).replace("\\", "/")
