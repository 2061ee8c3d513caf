"""The endpoint POST /predict: it reads a request of any accepted type, and writes the model's answers."""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from math import prod
from time import perf_counter
from typing import Any

import numpy as np
import orjson
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from netsharp.backends.ragged import Ragged, steps_needed
from netsharp.backends.runner import joined
from netsharp.data import Dataset
from netsharp.errors import NetsharpError, as_flag, reword
from netsharp.graph import Array
from netsharp.graph.padding import STEPS
from netsharp.model import Model, Schema
from netsharp.model.far_values import FarValues, unfamiliar_notes
from netsharp.model.predictor import PREDICTION
from netsharp.model.reasons import Reasons
from netsharp.web.exchange import PLACES, Exchange
from netsharp.web.extras import NO_EXTRAS, Extras, extras_in
from netsharp.web.json_body import JsonRows, JsonTensors
from netsharp.web.refusals import JSON, Refusal
from netsharp.web.uploads import FIELD, MOST_PHOTOS, Upload, csv_blocks, form_files, photo_blocks
from netsharp.wording import quoted

FORM, BYTES = "multipart/form-data", "application/octet-stream"
_WORKERS = 2
_QUICK_BYTES = 32_768

MOST_ROWS = 100_000
MOST_NUMBERS = 5_000_000
"""The most numbers in a reply, which a thousand classes make far larger than the request."""
_QUICK_SECONDS = 0.001
_SECONDS_TO_WRITE_A_NUMBER = 1e-7

logging.getLogger("python_multipart").addHandler(logging.NullHandler())  # its complaints go to the client


def media_types(schema: Schema) -> tuple[str, ...]:
    """The types of body that a model takes."""
    if schema.takes_tensors:
        return (JSON,)
    return ("image/*", FORM, BYTES) if schema.image else (JSON, "text/csv", FORM, BYTES)


class Predict:
    """The endpoint, as a bare ASGI app. FastAPI's parsing has no limits, and costs more than a prediction."""

    def __init__(self, model: Model, most_bytes: int) -> None:
        self._model, self._schema, self._most_bytes = model, model.schema, most_bytes
        self._answerer = Answerer(model)
        self.most_rows = self._answerer.most_rows
        reader = JsonTensors if model.schema.takes_tensors else JsonRows
        self._reader = None if model.schema.image else reader(model.schema, self.most_rows)
        self._types = media_types(model.schema)
        self._places, self._workers = asyncio.Semaphore(PLACES), ThreadPoolExecutor(_WORKERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(Exchange(receive, send, self._places)) as exchange, suppress(ClientDisconnect):
            try:
                await exchange.reply(
                    await self._answer(exchange, Headers(scope=scope), scope["query_string"])
                )
            except Refusal as refusal:
                response = refusal.response()
                _release(refusal)
                await response(scope, receive, send)

    async def _answer(self, exchange: Exchange, headers: Headers, query: bytes) -> bytes:
        kind, extras = self._media_type(headers), extras_in(query, self._model) if query else NO_EXTRAS
        body = await exchange.body(headers, self._most_bytes)
        if kind != JSON:
            return await self._aside(
                exchange, lambda: self._answer_files(body, headers, kind == FORM, extras)
            )
        quick = (
            len(body) <= _QUICK_BYTES
            and extras == NO_EXTRAS
            and self._answer_rows(body, extras, if_quick=True)
        )
        return quick or await self._aside(exchange, lambda: self._answer_rows(body, extras))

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

    def _answer_rows(self, body: bytes, extras: Extras, if_quick: bool = False) -> bytes:
        """With `if_quick`, too many rows get no answer. They then wait as text, which is far smaller."""
        assert self._reader
        content, rows = self._reader.parse(body)
        if if_quick and rows > self._answerer.quick_rows:
            return b""
        return self._answerer.reply([self._reader.dataset(content)], self._reader.field, extras)

    def _answer_files(self, body: bytes, headers: Headers, form: bool, extras: Extras) -> bytes:
        image, options = self._schema.image, parse_options_header(headers["content-type"])[1]
        uploads = [Upload("body", body)]
        if form:
            uploads = form_files(body, options.get(b"boundary"), MOST_PHOTOS if image else 1)
        field = FIELD if form else "body"
        if image is None:
            encoding = options.get(b"charset", b"").decode("latin-1")
            return self._answerer.reply(csv_blocks(uploads[0], encoding, field, self._schema), field, extras)
        names = [upload.name for upload in uploads] if form else ()
        return self._answerer.reply(photo_blocks(uploads, image), field, extras, names)


def _release(error: BaseException) -> None:
    """Drop an error's frames. They hold the body, in a cycle that only a garbage collection would free."""
    error.__traceback__ = error.__context__ = None


class Answerer:
    """Writes replies. It compiles the model as it is made, so that no request waits for that."""

    def __init__(self, model: Model) -> None:
        schema = model.schema
        numbers = schema.answer_size
        self.most_rows = max(1, min(MOST_ROWS, MOST_NUMBERS // numbers))
        self._model, self._dtype = model, np.dtype(np.uint8 if schema.image else np.float32)
        self._classes = f'"classes":{json.dumps(schema.classes)},'.encode() if schema.classes else b""
        self._classes += f'"threshold":{schema.threshold!r},'.encode() if schema.threshold else b""
        self._per_class = f',"{schema.per_class}":'.encode()
        seconds = min(self._time(rows) for rows in (2, 1, 1, 1))
        quick_rows = int(_QUICK_SECONDS / (seconds + numbers * _SECONDS_TO_WRITE_A_NUMBER))
        self.quick_rows = 0 if schema.longest or schema.text_positions else quick_rows  # these vary in length
        """The most rows that are answered too quickly to be worth another thread."""

    def reply(
        self, blocks: Iterable[Dataset], field: str, extras: Extras, files: Sequence[str] = ()
    ) -> bytes:
        """Answer the blocks of rows, which are read from the part of the request that `field` names."""
        model = self._model.at_level(extras.interval) if extras.interval else self._model
        schema, pieces, reasons, notes, rows = model.schema, [], [], [*model.notes], 0
        far, most_rows = FarValues(schema), min(self.most_rows, extras.most_rows(schema))
        try:
            for block in blocks:
                if (rows := rows + block.rows) > most_rows:
                    detail = f"{field}: more than the limit of {most_rows:,} rows; send fewer at a time"
                    raise Refusal(422, field, detail)
                if any(y.lengths for y in schema.outputs):
                    self._check_steps(block, field)
                notes += block.notes
                far.add(block.features)
                if block.features.dtype != self._dtype:  # each type has machine code of its own
                    block = replace(block, features=block.features.astype(self._dtype))
                pieces.append(model.run(block))
                reasons += [self._model.reasoner().reasons(block)] if extras.explain else []
        except NetsharpError as error:
            if field == "rows" and error.place and error.place.row is not None:
                place = f"rows[{error.place.row}]"
                raise Refusal(422, place, f"{place}: " + error.fault) from None
            raise Refusal(422, field, str(error)) from None
        outputs = joined(pieces)
        if not schema.task:
            named = [json.dumps(name).encode() + b":" + _numbers(array) for name, array in outputs.items()]
            parts = [b'{"outputs":{', b",".join(named), b"},"]
        elif schema.classes:
            labels, per_class = json.dumps(outputs[PREDICTION].tolist()).encode(), outputs[schema.per_class]
            parts = [b'{"predictions":', labels, self._per_class, _numbers(per_class), b",", self._classes]
        else:
            parts = [b'{"predictions":', _numbers(outputs[PREDICTION]), b","]
        for name in schema.bound_names:
            parts += [f'"{name}":'.encode(), _numbers(outputs[name]), b","]
        for y in schema.alarms:
            parts += [f'"{y.name}":{json.dumps(outputs[y.name].tolist())},'.encode()]
        if reasons:
            parts += [json.dumps(Reasons.joined(reasons).lists(extras.explain))[1:-1].encode(), b","]
        if files:
            parts += [b'"files":', json.dumps(files).encode(), b","]
        notes = [reword(note, as_flag) for note in (*notes, *far.notes, *unfamiliar_notes(schema, outputs))]
        return b"".join([*parts, b'"notes":', json.dumps(notes).encode(), b"}"])

    def _check_steps(self, block: Dataset, field: str) -> None:
        """An answer for each step can make a reply far larger than its request."""
        needed, outputs = steps_needed(block.inputs).astype(np.float64), self._model.schema.outputs
        if (
            sum((needed ** y.shape.count(STEPS)).sum() * prod(y.sized(1).shape) for y in outputs)
            > MOST_NUMBERS
        ):
            detail = (
                f"{field}: the reply would have over {MOST_NUMBERS:,} numbers; send fewer steps at a time"
            )
            raise Refusal(422, field, detail)

    def _time(self, rows: int) -> float:
        # Zeros would get the code for sparse rows.
        types = {"float32": self._dtype}
        schema, inputs = self._model.schema, dict[str, Any]()
        for x in schema.inputs if schema.takes_tensors else schema.graph_inputs:
            ones = np.ones((rows, *x.sized(schema.longest).shape), types.get(x.dtype, x.dtype))
            inputs[x.name] = Ragged.of(ones, x.lengths) if x.lengths else ones
        started = perf_counter()
        self._model.predictor.run(inputs)
        return perf_counter() - started


def _numbers(array: Array | list[Array]) -> bytes:
    return orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
