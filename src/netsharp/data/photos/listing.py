"""What a folder or a zip holds. Both give the same listing for the same files."""

import os
import struct
import sys
import unicodedata
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from netsharp.data.binary import FREE_BYTES, LARGEST_EXPANSION
from netsharp.data.photos.formats import is_photo, is_photo_name
from netsharp.errors import Message, NetsharpError, Option
from netsharp.wording import quoted

Parts: TypeAlias = tuple[str, ...]
"""A path below the folder or the zip, name by name."""

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
_LONGEST_MEMBER_NAME = 1024
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_ZIPS_OWN_CODE_PAGE = "cp437"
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
    notes: list[str] = field(default_factory=list)


def joined(parts: Parts) -> str:
    """With this system's separator, as in the path that the user gave."""
    return os.sep.join(parts)  # noqa: PTH118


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
            if _is_hidden(entry.name):
                listing.skipped.add(parts)
            elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                real = Path(entry).resolve()
                is_link = real != Path(entry)  # Windows' junctions are not symbolic links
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


def list_zip(path: Path, encoding: str | None) -> Listing:
    """The archive stays open for as long as any of its photos is held.

    `encoding` is for the names that the zip doesn't give in Unicode.
    """
    archive, listing = ZipFile(path), Listing()
    for info in archive.infolist():
        stated = _unicode_name(info)
        name = unicodedata.normalize("NFC", stated or _name_in_code_page(info, encoding, path))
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
            if not (stated or encoding or listing.notes):
                note = (
                    f"the zip doesn't say how its names are encoded; if {quoted(name)} is misspelled, give "
                    "the code page of the Windows that made it: for Japanese, "
                )
                listing.notes.append(Message(note, Option("encoding", "cp932", lead="pass")))
        else:
            listing.skipped.add(parts)
    listing.photos.sort(key=lambda entry: entry[0])
    return listing


def _is_photo_file(path: Path) -> bool:
    """Opening a pipe would wait for ever."""
    return os.path.isfile(path) and is_photo(path.name, lambda: path.open("rb"))  # noqa: PTH113


def is_photo_member(archive: ZipFile, info: ZipInfo) -> bool:
    name = info.filename.replace("\\", "/").rpartition("/")[2]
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


def _unicode_name(info: ZipInfo) -> str | None:
    name = info.orig_filename
    if not name.isascii() and not info.flag_bits & _UTF8_FLAG:
        stored = name.encode(_ZIPS_OWN_CODE_PAGE)
        try:  # macOS and Linux write UTF-8 without saying so
            name = (_unicode_path_field(info.extra, stored) or stored).decode()
        except UnicodeError:
            return None
    return name.replace("\\", "/")


def _unicode_path_field(fields: bytes, stored: bytes) -> bytes | None:
    """Some archivers add the name in UTF-8, after a version and the checksum of the name it stands for."""
    start = struct.pack("<BI", 1, zlib.crc32(stored))
    while len(fields) >= 4:
        kind, size = struct.unpack_from("<HH", fields)
        content, fields = fields[4 : 4 + size], fields[4 + size :]
        if kind == _UNICODE_PATH_FIELD and content.startswith(start):
            return content.removeprefix(start)
    return None


def _name_in_code_page(info: ZipInfo, encoding: str | None, path: Path) -> str:
    """Windows writes names in its language's code page, and reads them so, with no word of which it is."""
    stored = info.orig_filename.encode(_ZIPS_OWN_CODE_PAGE)
    if encoding:
        try:
            return stored.decode(encoding).replace("\\", "/")
        except (UnicodeError, LookupError):
            raise NetsharpError(
                f"{path} has names that are not in {quoted(encoding)}; give another ", Option("encoding")
            ) from None
    name = info.orig_filename
    if sys.platform == "win32":
        with suppress(UnicodeError):
            name = stored.decode("oem")
    # In Japanese and Chinese, the byte of a backslash may be half of a letter.
    return name if "/" in name else name.replace("\\", "/")
