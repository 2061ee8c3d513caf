"""The endpoint POST /predict: it reads a request of any accepted type, and writes the model's answers."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from netsharp.model import Model, Schema
from netsharp.web.answering import Answerer
from netsharp.web.json_rows import JsonRows, JsonTensors
from netsharp.web.refusals import JSON, Refusal
from netsharp.web.traffic import PLACES, Exchange
from netsharp.web.uploads import FIELD, MOST_PHOTOS, Upload, csv_blocks, form_files, photo_blocks
from netsharp.wording import quoted

FORM, BYTES = "multipart/form-data", "application/octet-stream"
_WORKERS = 2
_QUICK_BYTES = 32_768

logging.getLogger("python_multipart").addHandler(logging.NullHandler())  # its complaints go to the client


def media_types(schema: Schema) -> tuple[str, ...]:
    """The types of body that a model takes."""
    if schema.takes_tensors:
        return (JSON,)
    return ("image/*", FORM, BYTES) if schema.image else (JSON, "text/csv", FORM, BYTES)


class Predict:
    """A bare ASGI app: FastAPI's own parsing would cost more than a prediction, and has no limits."""

    def __init__(self, model: Model, most_bytes: int) -> None:
        self._schema, self._most_bytes = model.schema, most_bytes
        self._answerer = Answerer(model)
        self.most_rows = self._answerer.most_rows
        reader = JsonTensors if model.schema.takes_tensors else JsonRows
        self._reader = None if model.schema.image else reader(model.schema, self.most_rows)
        self._types = media_types(model.schema)
        self._places, self._workers = asyncio.Semaphore(PLACES), ThreadPoolExecutor(_WORKERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(Exchange(receive, send, self._places)) as exchange, suppress(ClientDisconnect):
            try:
                await exchange.reply(await self._answer(exchange, Headers(scope=scope)))
            except Refusal as refusal:
                response = refusal.response()
                _release(refusal)
                await response(scope, receive, send)

    async def _answer(self, exchange: Exchange, headers: Headers) -> bytes:
        kind = self._media_type(headers)
        body = await exchange.body(headers, self._most_bytes)
        if kind != JSON:
            return await self._aside(exchange, lambda: self._answer_files(body, headers, kind == FORM))
        quick = len(body) <= _QUICK_BYTES and self._answer_rows(body, if_quick=True)
        return quick or await self._aside(exchange, lambda: self._answer_rows(body))

    async def _aside(self, exchange: Exchange, work: Callable[[], bytes]) -> bytes:
        """Do the work on another thread, which leaves this one to /health and to quick requests."""
        await exchange.take_place()
        return await asyncio.get_running_loop().run_in_executor(self._workers, work)

    def _media_type(self, headers: Headers) -> str:
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        if ("image/*" if kind.startswith("image/") else kind) not in self._types:
            schema, types = self._schema, " or ".join(self._types)
            takes = "photos" if schema.image else "named inputs" if schema.takes_tensors else "a table"
            detail = f"Content-Type: this model takes {takes}, so send {types}, not {quoted(kind)}"
            raise Refusal(415, "Content-Type", detail)
        return kind

    def _answer_rows(self, body: bytes, if_quick: bool = False) -> bytes:
        """With `if_quick`, too many rows get no answer. They then wait as text, which is far smaller."""
        assert self._reader
        content, rows = self._reader.parse(body)
        if if_quick and rows > self._answerer.quick_rows:
            return b""
        return self._answerer.reply([self._reader.dataset(content)], self._reader.field)

    def _answer_files(self, body: bytes, headers: Headers, form: bool) -> bytes:
        image, options = self._schema.image, parse_options_header(headers["content-type"])[1]
        uploads = [Upload("body", body)]
        if form:
            uploads = form_files(body, options.get(b"boundary"), MOST_PHOTOS if image else 1)
        field = FIELD if form else "body"
        if image is None:
            encoding = options.get(b"charset", b"").decode("latin-1")
            return self._answerer.reply(csv_blocks(uploads[0], encoding, field, self._schema), field)
        names = [upload.name for upload in uploads] if form else ()
        return self._answerer.reply(photo_blocks(uploads, image), field, names)


def _release(error: BaseException) -> None:
    """Drop an error's frames. They hold the body, in a cycle that only a garbage collection would free."""
    error.__traceback__ = error.__context__ = None
