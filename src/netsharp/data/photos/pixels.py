"""Decoding photos into pixels: upright, opaque, 8 bits deep, and stretched to the network's size.

Scanners, microscopes and thermal cameras store more than 8 bits, and use a small part of that range. One
scale, the levels, is learned from all the training pictures and kept in the model, so that a brighter picture
stays brighter in any batch.
"""

import pkgutil
import re
import stat
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from netsharp.data.image_formats import FORMAT_NAMES, FORMATS, START_BYTES, format_of
from netsharp.data.photos.folders import Member
from netsharp.data.schema import ImageFormat, Levels
from netsharp.data.spool import allocate
from netsharp.errors import NetsharpError, needs_extra
from netsharp.graph.node import Array

MOST_FILE_BYTES = 500_000_000
LONGEST_SIDE = 65_535
MOST_PIXELS = 80_000_000
MOST_JPEG_PIXELS = 210_000_000
"""Phones take 200 megapixels, and a JPEG is decoded at a fraction of its size."""
WEIGHT_BITS, GREY_BITS, GREY_SHARES = 22, 16, (19595, 38470, 7471)
"""Pillow's fixed-point arithmetic, which exports follow to get a photo's very bytes.

These are the fractional bits of the resizing filter's weights, those of the shares of red, green and blue
in grey, and the shares themselves, which are ITU-R 601's.
"""
_DRAFT_MARGIN = 3
"""JPEG's own shrinking leaves this many times the wanted size, so that the filter decides the result."""
_DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
_GREY_MODES = ("1", "L", "LA", *_DEEP_MODES)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")
"""Pillow's names for 16-bit layouts of which it keeps the high bytes alone."""
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B"}
_TIFF_KINDS = "save it as grey of up to 32 bits, or as RGB of 8 or 16"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_loading = threading.Lock()

_SAMPLED_VALUES = 1_000_000
_FEWEST_SHADES = 16
"""The bulk of the values must get at least this many of the 256."""
_PLENTY_OF_SHADES = 64
_TAIL_WIDTHS = np.array([1, 4, 16, 64])

_MOST_THREADS = 16
_SECONDS_WORTH_THREADS = 200e-6
"""A quicker photo is mostly Python's work, and threads would only fight over its lock."""
_SECONDS_PER_TASK = 0.005


class BrokenPhoto(Exception):
    """A photo can't be decoded. The message says what is wrong, without the photo's name."""


class _MissingReader(NetsharpError):
    """A decoder isn't installed. The photo is sound, so it must not be left out as a broken one is."""


def read_size(source: Any) -> tuple[int, int]:
    """Read a photo's upright height and width."""
    with _opened(source) as photo:
        # Pillow reports a TIFF's size upright already.
        is_sideways = photo.format != "TIFF" and _orientation(photo) in _SIDEWAYS
        height, width = photo.size if is_sideways else photo.size[::-1]
        return height, width


def has_colour(source: Any) -> bool:
    """Whether it is stored with colour. A broken photo is named when it is decoded."""
    try:
        with _opened(source) as photo:
            return photo.mode not in _GREY_MODES
    except BrokenPhoto:
        return False


def is_deep(source: Any) -> bool:
    """Whether it is stored with more than 8 bits a value."""
    try:
        with _opened(source) as photo:
            return photo.mode in _DEEP_MODES or bool(_deep_colour(photo))
    except BrokenPhoto:
        return False


def read_pixels(source: Any, image: ImageFormat) -> Array:
    """Decode one photo to [height, width, 1 or 3]. A grey one has one channel even if `image` has three."""
    size = image.width, image.height
    with _opened(source) as photo:
        if photo.format == "JPEG" and photo is not source and min(photo.size) > _DRAFT_MARGIN * min(size):
            width, height = size[::-1] if _orientation(photo) in _SIDEWAYS else size
            photo.draft(None, (_DRAFT_MARGIN * width, _DRAFT_MARGIN * height))
        plain = _as_grey_or_rgb(_in_eight_bits(photo, source, image.levels))
        turn = _TURNS.get(_orientation(photo))
        if image.channels == 1 and plain.mode != "L":
            plain = plain.convert("L")
        if turn is not None:
            plain = plain.transpose(turn)
        # The width first. Pillow rounds between its two passes, and its own order varies by version.
        for step in ((image.width, plain.height), size):
            if plain.size != step:
                plain = plain.resize(step, Image.Resampling.BILINEAR)
        return np.frombuffer(plain.tobytes(), np.uint8).reshape(image.height, image.width, -1)


@contextmanager
def _opened(source: Any) -> Iterator[Image.Image]:
    try:
        if isinstance(source, np.ndarray):
            yield Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        elif isinstance(source, ImageFile.ImageFile) and _deep_colour(source) and source.filename:
            with _opened(source.filename) as photo:
                yield photo  # loading the caller's own would lose its low bytes
        elif isinstance(source, Image.Image):
            with _loading:  # a list may hold the same image twice
                source.load()
            yield source
        else:
            with _file_of(source) as file:
                yield _identified(file)
    except (BrokenPhoto, MemoryError, _MissingReader):
        raise
    except Exception as error:  # decoders raise all kinds for a damaged file, in words for programmers
        if "unknown pixel mode" in str(error):
            raise BrokenPhoto(f"a kind of TIFF that isn't read; {_TIFF_KINDS}") from error
        raise BrokenPhoto(getattr(error, "strerror", None) or "damaged or cut short") from error


def _file_of(source: str | bytes | Member) -> IO[bytes]:
    if isinstance(source, bytes):
        return BytesIO(source)
    if isinstance(source, Member):
        _check_file_size(source.info.file_size)
        with source.archive.open(source.info) as file:
            return BytesIO(file.read(source.info.file_size))
    path = Path(source)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise BrokenPhoto("not a regular file")
    _check_file_size(status.st_size)
    return path.open("rb")


def _check_file_size(size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise BrokenPhoto(f"{size:,} bytes, where the limit is {MOST_FILE_BYTES // 1_000_000} MB")


def _identified(file: IO[bytes]) -> Image.Image:
    """Open a photo without `Image.open`, whose formats and limit of size are settings of the process."""
    start = file.read(START_BYTES)
    name = format_of(start)
    if name is None:
        raise BrokenPhoto(f"not one of {FORMAT_NAMES}" if start else "an empty file")
    file.seek(0)
    photo: Image.Image = _reader(name)(file)
    limit = MOST_JPEG_PIXELS if name == "JPEG" else MOST_PIXELS
    width, height = photo.size
    if width * height > limit or max(width, height) > LONGEST_SIDE:
        raise BrokenPhoto(
            f"{width:,} x {height:,} pixels, where the limit is {limit // 1_000_000} million in all "
            f"and {LONGEST_SIDE:,} a side"
        )
    return photo


@cache
def _reader(name: str) -> Any:
    if name == "HEIC" and not find_spec("pillow_heif"):
        raise _MissingReader(f"{needs_extra('reading HEIC photos', 'heic')}; or save them as JPEG")
    return pkgutil.resolve_name(FORMATS[name].reader)


def _orientation(photo: Image.Image) -> Any:
    try:
        # Not PNG's own `getexif`, which decodes all the pixels to look behind them.
        return Image.Image.getexif(photo).get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo whose EXIF is damaged as it is stored
        return None


def _deep_colour(photo: Any) -> re.Match[str] | None:
    """Match the layout of a photo in 16-bit colour. Only one that isn't loaded yet can tell."""
    if photo.format not in ("PNG", "TIFF") or not photo.tile:
        return None
    layout = photo.tile[0].args
    return _DEEP_COLOUR.fullmatch(layout if isinstance(layout, str) else layout[0])


def _deep_values(photo: Image.Image, source: Any) -> Array | None:
    if photo.mode in _DEEP_MODES:
        values = np.asarray(photo)
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if not (layout := _deep_colour(photo)):
        return None
    # Pillow has no 16-bit colour. Told that the bytes are in the other order, it keeps the low ones.
    has_colour = layout[1] != "LA"
    swapped = f"{layout[1]};16{_OTHER_BYTE_ORDER[layout[2]]}" if has_colour else "RGBA"
    again: Any
    with _opened(source) as again:
        again.tile = [
            tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
            for tile in again.tile
        ]
        low_bytes = np.asarray(again)[..., slice(3) if has_colour else slice(1, 2)]
    return np.asarray(np.asarray(photo, np.uint16)[..., :3] << 8 | low_bytes)


def _in_eight_bits(photo: Image.Image, source: Any, levels: Levels | None) -> Image.Image:
    if levels and (values := _deep_values(photo, source)) is not None:
        shallow = Image.fromarray(as_bytes(values, levels))
        if photo.mode == "RGBA":
            shallow.putalpha(photo.getchannel("A"))
        return shallow
    if photo.mode in ("I", "F"):
        raise BrokenPhoto(
            "its pixels are signed or 32-bit numbers, which have no set range, and the training photos "
            "were not such; save it as they were"
        )
    photo.load()
    if photo.mode in _DEEP_MODES:  # `convert` would clip at 255
        return Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    return photo


def _as_grey_or_rgb(photo: Image.Image) -> Image.Image:
    if photo.has_transparency_data:
        layer, white = photo.convert("RGBA"), Image.new("RGB", photo.size, "white")
        white.paste(layer, mask=layer)
        return white
    return photo if photo.mode in ("L", "RGB") else photo.convert("L" if photo.mode == "1" else "RGB")


def sample_of(values: Array, pictures: int) -> Array:
    """Take the least and the greatest of a picture's values, and then some at random."""
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values.reshape(-1)
    if not values.size:
        return values
    chosen = np.random.default_rng(0).integers(values.size, size=1 + _SAMPLED_VALUES // pictures)
    return np.concatenate([[values.min(), values.max()], values[chosen]])


def levels_for(samples: Sequence[Array], is_mixed: bool) -> Levels | None:
    """Choose the levels, or None where the high byte serves, so that an 8-bit copy looks the same.

    `is_mixed` tells that there are 8-bit pictures too, which makes that worth more.
    """
    values = np.concatenate([*samples, []])
    if not values.size:
        return None
    least, greatest = values.min(), values.max()
    # The very ends are often marks: padding, saturation, or -9999 for "no data".
    inner = values[(least < values) & (values < greatest)]
    low, high = np.quantile(inner, [0.01, 0.99]) if inner.size else (least, least)
    if low == high:
        low, high = least, max(greatest, np.nextafter(least, np.inf))
    shades = _FEWEST_SHADES if is_mixed else _PLENTY_OF_SHADES
    if all(sample.dtype == np.uint16 for sample in samples) and high - low >= 256 * shades:
        return None
    if 256 * (high - low) >= _FEWEST_SHADES * (greatest - least):
        return (float(least), 0.0), (float(max(greatest, high)), 255.0)
    # A few hot pixels would leave the rest one shade, so the scale grows coarser with distance from the bulk.
    tail = (high - low) * _TAIL_WIDTHS
    steps = np.concatenate([low - tail[::-1], [low, high], high + tail])
    kept = np.unique(steps.clip(least, greatest))
    heights = np.interp(kept, steps, np.arange(len(steps)))
    brightness = 255 * ((heights - heights[0]) / (heights[-1] - heights[0]))
    return tuple(zip(kept.tolist(), brightness.tolist(), strict=True))


def as_bytes(values: Array, levels: Levels) -> Array:
    """Map deep values to bytes by the levels. NaN is black."""
    return _table(levels)[values] if values.dtype == np.uint16 else _interpolated(values, levels)


@lru_cache(maxsize=8)
def _table(levels: Levels) -> Array:
    return _interpolated(np.arange(1 << 16), levels)


def _interpolated(values: Array, levels: Levels) -> Array:
    stored, brightness = zip(*levels, strict=True)
    return np.asarray(np.nan_to_num(np.interp(values, stored, brightness)).round(), np.uint8)


def decode_all(
    sources: Sequence[Any],
    image: ImageFormat,
    threads: int | None,
    progress: Callable[[int, int], None] | None,
) -> tuple[Array, dict[int, str]]:
    """Decode photos to [rows, *image.shape] on several threads. Also say why any row stayed black."""
    total = len(sources)
    pixels = allocate((total, *image.shape), np.uint8)
    channels_last = pixels if image.channels_last else pixels.transpose(0, 2, 3, 1)
    faults: dict[int, str] = {}
    whole: Any = sources
    if isinstance(whole, np.ndarray) and _is_ready(whole.shape[1:], image):
        channels_last[:] = whole if whole.ndim == 4 else whole[..., None]
        return pixels, faults

    def decode(row: int) -> None:
        try:
            channels_last[row] = read_pixels(sources[row], image)
        except BrokenPhoto as fault:
            faults[row] = str(fault)

    with closing(_in_tasks(decode, range(total), threads)) as tasks:  # Ctrl-C drops those that wait
        for done in tasks:
            if progress:
                progress(done, total)
    return pixels, faults


def sample_deep_values(sources: Sequence[Any], threads: int | None) -> list[Array]:
    """Take a sample from each photo of more than 8 bits. A broken one is named when it is decoded."""
    samples: list[Array] = []

    def sample(row: int) -> None:
        with suppress(BrokenPhoto), _opened(sources[row]) as photo:
            if (values := _deep_values(photo, sources[row])) is not None:
                samples.append(sample_of(values, len(sources)))

    deque(_in_tasks(sample, range(len(sources)), threads), 0)
    return samples


def _is_ready(shape: tuple[int, ...], image: ImageFormat) -> bool:
    return shape[:2] == (image.height, image.width) and shape[2:] in ((), (1,), (image.channels,))


def _in_tasks(work: Callable[[int], None], rows: range, threads: int | None) -> Generator[int, None, None]:
    """Do the work on each row, and yield how many are done. Threads start only for slow photos."""

    def decode(task: range) -> int:
        for row in task:
            work(row)
        return task.stop

    step, slow_tasks = 1, 0
    while rows and slow_tasks < 2:  # one slow task may have been an import
        task, rows, started = rows[:step], rows[step:], perf_counter()
        decode(task)
        each = (perf_counter() - started) / len(task)
        slow_tasks = slow_tasks + 1 if each > _SECONDS_WORTH_THREADS else 0
        step = min(2 * step, int(_SECONDS_PER_TASK / max(each, 1e-6)) + 1)
        yield task.stop
    if rows:
        import joblib

        with ThreadPoolExecutor(min(threads or _MOST_THREADS, _MOST_THREADS, joblib.cpu_count())) as pool:
            yield from pool.map(decode, (rows[start : start + step] for start in range(0, len(rows), step)))
