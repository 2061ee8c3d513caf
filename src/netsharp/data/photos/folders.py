"""Listing a folder or a zip of photos, and telling which subfolders are wrappers, splits or classes.

A folder and a zip give the same listing for the same files.
"""

import os
import re
import struct
import sys
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from netsharp.data.cells.categories import merged
from netsharp.data.formats.file import FREE_BYTES, LARGEST_EXPANSION, most_unpacked
from netsharp.data.image_formats import is_photo, is_photo_name
from netsharp.errors import Message, NetsharpError, Option
from netsharp.wording import counted, quoted, show_some

Parts: TypeAlias = tuple[str, ...]
"""A path below the folder or the zip, name by name."""

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
_LONGEST_MEMBER_NAME = 1024
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_ZIPS_OWN_CODE_PAGE = "cp437"
ZIP_ERRORS = (BadZipFile, UnicodeDecodeError, NotImplementedError)

TRAINING, VALIDATION, TEST = "training", "validation", "test"
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_LAYOUT = "put each class's photos in a folder of its name, as in photos/cat/ and photos/dog/"


class Member(NamedTuple):
    archive: ZipFile
    info: ZipInfo


Entry: TypeAlias = tuple[Parts, str | Member]


@dataclass
class Listing:
    photos: list[Entry] = field(default_factory=list)
    folders: set[Parts] = field(default_factory=set)
    """The folders found. It may lack those that hold photos, since a zip need not list them."""
    skipped: set[Parts] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def joined(parts: Parts) -> str:
    """Join names with this system's separator, as in the path that the user gave."""
    return os.sep.join(parts)  # noqa: PTH118


def as_text(name: str) -> str:
    """Make a file's name valid text, with its accents stored one way on every system."""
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
    """List a zip's members. The archive stays open for as long as any of its photos is held.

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
    """Whether it is a regular file that holds a photo. Opening a pipe would wait for ever."""
    return os.path.isfile(path) and is_photo(path.name, lambda: path.open("rb"))  # noqa: PTH113


def is_photo_member(archive: ZipFile, info: ZipInfo) -> bool:
    name = info.filename.replace("\\", "/").rpartition("/")[2]
    return is_photo(name, partial(archive.open, info)) if _is_bounded(info) else is_photo_name(name)


def _is_bounded(info: ZipInfo) -> bool:
    """Whether a member is stored or deflated. Python lacks the other methods, or can't bound their memory."""
    return info.compress_type in (ZIP_STORED, ZIP_DEFLATED)


def check_unpackable(path: Path, listing: Listing) -> None:
    members = [source.info for _, source in listing.photos if isinstance(source, Member)]
    if any(info.flag_bits & _ENCRYPTED_FLAG for info in members):
        raise NetsharpError(f"{path} is protected by a password; unpack it, and give the folder")
    if not all(map(_is_bounded, members)):
        raise NetsharpError(f"{path} is compressed by an unusual method; unpack it, and give the folder")
    size = sum(info.file_size for info in members)
    if size > most_unpacked(path.stat().st_size):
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
    """Decode a name that Windows wrote in its language's code page, which the zip doesn't state."""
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


@dataclass
class Split:
    folder: Parts = ()
    classes: dict[str, list[Entry]] = field(default_factory=dict)


@dataclass
class _Folder:
    parts: Parts
    photos: list[Entry]
    """All that are in it, at any depth."""

    def __post_init__(self) -> None:
        self.loose = [entry for entry in self.photos if len(entry[0]) == len(self.parts) + 1]

    @property
    def is_nested(self) -> bool:
        """Whether most of its photos are in subfolders."""
        return 2 * len(self.loose) < len(self.photos)

    def subfolders(self) -> list["_Folder"]:
        depth = len(self.parts) + 1
        groups = defaultdict(list)
        for entry in self.photos:
            if len(entry[0]) > depth:
                groups[entry[0][:depth]].append(entry)
        return [_Folder(parts, photos) for parts, photos in groups.items()]

    def unwrapped(self) -> "_Folder":
        """Descend past any folders that hold just one other, as those in zips often do."""
        folder = self
        while folder.is_nested and len(inner := folder.subfolders()) == 1 and inner[0].is_nested:
            folder = inner[0]
        return folder


def sort_into_classes(listing: Listing, origin: str) -> tuple[dict[str, Split], list[str]]:
    """Give the splits that have classes, and notes on all that was left out."""
    top = _Folder((), listing.photos).unwrapped()
    splits: dict[str, Split] = {}
    empty: list[str] = []
    for role, folder in _split_folders(top, origin):
        if folder.is_nested:
            split = splits.setdefault(role, Split(folder.parts))
            inner = folder.unwrapped()
            for subfolder in inner.subfolders():
                split.classes.setdefault(subfolder.parts[-1].strip(), []).extend(subfolder.photos)
            beside = (parts for parts in listing.folders if parts and parts[:-1] == inner.parts)
            empty += sorted(joined(parts) for parts in beside if parts[-1].strip() not in split.classes)
        elif role == TRAINING:
            where = joined((origin, *folder.parts))
            raise NetsharpError(
                f"{where} has {counted(len(folder.loose), 'photo')} outside any class's folder; {_LAYOUT}"
            )
    notes = [f"no photos are in {show_some(empty)}"] if empty else []
    if TRAINING in splits:
        notes += _match_classes(splits)
    used = {parts for split in splits.values() for photos in split.classes.values() for parts, _ in photos}
    if others := [joined(parts) for parts, _ in listing.photos if parts not in used]:
        notes.append(f"left out {counted(len(others), 'photo')} of no known class: {show_some(others, 3)}")
    return splits, notes


def _role(folder: _Folder) -> str | None:
    """Tell a folder's split by a word of its name, as in "Train", "test_set" and "val2017"."""
    roles = {_SPLIT_WORDS.get(word) for word in re.findall(r"[^\W\d_]+", folder.parts[-1].lower())} - {None}
    return roles.pop() if len(roles) == 1 else None


def _split_folders(top: _Folder, origin: str) -> list[tuple[str, _Folder]]:
    """Find the folder of each split.

    A split has class folders in it, so "train" beside "bus", or "valid" beside "invalid", is a class.
    """
    subfolders = top.subfolders()
    named = [(role, folder) for folder in subfolders if (role := _role(folder))]
    roles = {role for role, _ in named}
    nested = {role for role, folder in named if folder.is_nested}
    has_several = TRAINING in roles and len(roles) > 1
    if len(named) == len(subfolders) and (nested or has_several):
        return named
    if TRAINING not in nested:
        return [(TRAINING, top)]
    if has_several:
        return named
    training = next(folder for role, folder in named if role == TRAINING)
    raise NetsharpError(
        f"{origin}: {quoted(training.parts[-1])} could be a class or the training photos, since it has "
        "subfolders but no validation or test folder is beside it; give that folder itself, or rename it"
    )


def _merge_variants(split: Split) -> Iterator[str]:
    """Merge classes such as Cat and cat, as among a table's labels, and yield a note on each."""
    apart, split.classes = split.classes, {}
    chosen = merged(list(apart), list(map(len, apart.values())))
    for name, photos in apart.items():
        split.classes.setdefault(kept := chosen[name] or name, []).extend(photos)
        if kept != name:
            yield f"the folders {show_some([name, kept])} differ only in letter case, so they are one class"


def _match_classes(splits: dict[str, Split]) -> Iterator[str]:
    """Give the other splits' classes the spelling that they have in training."""
    yield from _merge_variants(splits[TRAINING])
    spellings = defaultdict(list)
    for name in splits[TRAINING].classes:
        spellings[name.casefold()].append(name)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        yield f"the classes {show_some(alike)} differ only in letter case; if they are one, merge the folders"

    known = splits[TRAINING].classes
    for role in sorted(splits.keys() - {TRAINING}):
        classes: dict[str, list[Entry]] = {}
        for name, photos in splits[role].classes.items():
            matches = spellings.get(name.casefold(), [])
            classes.setdefault(matches[0] if len(matches) == 1 else name, []).extend(photos)
        unknown = [name for name in classes if name not in known]
        if unknown:
            yield f"the {role} photos have classes that the training photos lack: {show_some(unknown)}"
        if len(unknown) == len(classes):
            del splits[role]
        else:  # leaving test photos out would flatter the score
            splits[role].classes = {name: classes[name] for name in classes if name in known or role == TEST}
