"""The image formats that are read. No other decoder ever sees a user's file."""

import re
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple


class Format(NamedTuple):
    start: bytes
    """A pattern for a file's first bytes."""
    suffixes: str
    reader: str
    """The module and the class that Pillow reads it with."""


FORMATS = {
    "JPEG": Format(rb"\xff\xd8\xff", "jpg jpeg jpe jfif", "PIL.JpegImagePlugin:JpegImageFile"),
    "PNG": Format(rb"\x89PNG", "png", "PIL.PngImagePlugin:PngImageFile"),
    "WebP": Format(rb"RIFF....WEBP", "webp", "PIL.WebPImagePlugin:WebPImageFile"),
    # Before HEIC, since both may start with HEIF's general brand and list their own after it.
    "AVIF": Format(rb"....ftyp(?:....){0,6}avi[fs]", "avif", "PIL.AvifImagePlugin:AvifImageFile"),
    "HEIC": Format(rb"....ftyp(?:hei|hev|mif1|msf1)", "heic heif hif", "pillow_heif:HeifImageFile"),
    # The header's size is part of the pattern, or a table that starts with "BMI" would match.
    "BMP": Format(rb"BM.{13}\0\0\0", "bmp", "PIL.BmpImagePlugin:BmpImageFile"),
    "GIF": Format(rb"GIF8[79]a", "gif", "PIL.GifImagePlugin:GifImageFile"),
    "TIFF": Format(rb"II[*+]\0|MM\0[*+]", "tif tiff", "PIL.TiffImagePlugin:TiffImageFile"),
}
START_BYTES = 36
FORMAT_NAMES = ", ".join(FORMATS)

_SUFFIXES = tuple(f".{suffix}" for form in FORMATS.values() for suffix in form.suffixes.split())
_START = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), form.start) for name, form in FORMATS.items()), re.DOTALL
)


def is_photo_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_photo(name: str, open_file: Callable[[], IO[bytes]]) -> bool:
    """Tell a photo by its suffix, or without one by its first bytes, which backups and raw files share."""
    if "." in name:
        return is_photo_name(name)
    try:
        with open_file() as file:
            return format_of(file.read(START_BYTES)) is not None
    except Exception:  # a zip's member fails in many ways, and each leaves the file a stray
        return False


def format_of(start: bytes) -> str | None:
    """Name a file's format by its first bytes, since downloads often have the wrong suffix."""
    match = _START.match(start)
    return match and match.lastgroup


def are_photo_names(texts: Sequence[str]) -> bool:
    return 2 * sum(is_photo_name(text.strip()) for text in texts) > len(texts)
