"""Uploaded files become Datasets. They stay in memory, and their names are only ever text in a reply."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from python_multipart import FormParser

from netsharp.data import Dataset, ReadOptions
from netsharp.data.formats.file import copy_as_utf8
from netsharp.data.image_formats import format_of
from netsharp.data.photos import Photos
from netsharp.data.reader import read_csv_blocks
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.model import Schema
from netsharp.model.inputs import for_model
from netsharp.web.refusals import Refusal
from netsharp.wording import counted, printable, quoted

FIELD = "file"
MOST_PHOTOS = 256
_PHOTOS_AT_ONCE = 16
_LONGEST_NAME = 255
_MOST_LINES = 1_000_000
_LONGEST_LINE = 100_000
_BYTES_A_COLUMN = 100


class Upload(NamedTuple):
    name: str
    content: bytes


def form_files(body: bytes, boundary: bytes | None, most: int) -> list[Upload]:
    uploads: list[Upload] = []
    ended: list[bool] = []

    def add(field: bytes | None, name: bytes | None, content: bytes) -> None:
        if (key := (field or b"").decode(errors="replace")) != FIELD:
            raise Refusal(422, key, f'the form has a field {quoted(key)}; its only one is "{FIELD}"')
        if len(uploads) == most:
            raise Refusal(422, FIELD, f"{FIELD}: send at most {counted(most, 'file')} at a time")
        uploads.append(Upload((name or b"").decode(errors="replace")[:_LONGEST_NAME] or FIELD, content))

    def on_field(field: Any) -> None:
        add(field.field_name, None, field.value or b"")

    def on_file(file: Any) -> None:
        add(file.field_name, file.file_name, file.file_object.getvalue())

    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": float("inf")}
        parser = FormParser(
            "multipart/form-data", on_field, on_file, lambda: ended.append(True), boundary, config=in_memory
        )
        parser.write(body)
    except ValueError:
        ended.clear()
    if not ended:
        raise Refusal(400, "body", "the form is cut short or malformed, or Content-Type lacks its boundary")
    if not uploads:
        raise Refusal(422, FIELD, f'the form has no field "{FIELD}"')
    return uploads


def photo_blocks(uploads: Sequence[Upload], image: ImageFormat) -> Iterator[Dataset]:
    photos = Photos([upload.content for upload in uploads], [upload.name for upload in uploads], origin=FIELD)
    for start in range(0, photos.rows, _PHOTOS_AT_ONCE):
        # On one thread, since a small file may unpack to hundreds of megabytes.
        yield photos[start : start + _PHOTOS_AT_ONCE].decoded(image, threads=1)


def csv_blocks(upload: Upload, encoding: str, field: str, schema: Schema) -> Iterator[Dataset]:
    """Read plain CSV. The other formats are compressed, so a limit on the body wouldn't bound them."""
    name, content = printable(upload.name), upload.content
    if encoding and not format_of(content):
        copy_as_utf8(io.BytesIO(content), encoding, name, copy := io.BytesIO())
        content = copy.getvalue()
    _require_text(name, content, field)
    longest = _LONGEST_LINE + _BYTES_A_COLUMN * schema.feature_count
    if max(content.count(b"\n"), content.count(b"\r")) > _MOST_LINES:
        raise Refusal(413, field, f"{name} has over {_MOST_LINES:,} lines; send fewer rows at a time")
    if max(map(len, content.splitlines()), default=0) > longest:
        raise Refusal(413, field, f"{name} has a line of over {longest:,} bytes; leave out unused columns")
    wanted = for_model(ReadOptions(labelled=False), schema)
    try:
        done = 0
        for block in read_csv_blocks(content, name, wanted):
            yield replace(block, origin=f"{name} after its first {counted(done, 'row')}") if done else block
            done += block.rows
    except NetsharpError as error:
        aside = " (the options are the command line's; here, change the file)" if error.options else ""
        raise NetsharpError(str(error), aside) from None


def _require_text(name: str, content: bytes, field: str) -> None:
    if format_of(content):
        raise Refusal(415, field, f"{name} is a photo, but this model takes a table; send JSON rows or CSV")
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = 1 + content.count(b"\n", 0, error.start)
        detail = (
            f"{name} line {line}: this is not UTF-8 text; send the table as CSV UTF-8, uncompressed, or "
            "name its encoding in the request's Content-Type, as in charset=cp1252 or charset=utf-16"
        )
        raise Refusal(422, field, detail) from None
