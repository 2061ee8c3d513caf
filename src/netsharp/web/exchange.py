"""Reading requests and sending replies in bounded memory, however many clients there are."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from netsharp.errors import Option, as_flag
from netsharp.web.refusals import JSON, Refusal

PLACES = 8
PATIENCE_SECONDS = 20.0
SLOWEST_BYTES_A_SECOND = 20_000
_FREE_BYTES = 65_536
_PIECE_BYTES = 262_144


class Exchange:
    """One request and its reply. To hold much memory it needs one of the `places`, until it is closed.

    While it waits for one, the rest of its body stays with the client.
    """

    def __init__(self, receive: Receive, send: Send, places: asyncio.Semaphore) -> None:
        self._receive, self._send, self._places = receive, send, places
        self._has_place = False

    async def take_place(self) -> None:
        if not self._has_place:
            self._has_place = await self._places.acquire()

    def close(self) -> None:
        if self._has_place:
            self._places.release()

    async def body(self, headers: Headers, most_bytes: int) -> bytes:
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal(415, "Content-Encoding", "Content-Encoding: send the body uncompressed")
        if int(headers.get("content-length", 0)) > most_bytes:
            raise _too_large(most_bytes)
        pieces: list[bytes] = []
        size, more = await self._read(pieces, min(_FREE_BYTES, most_bytes), timed=False)
        if more and size <= most_bytes:
            await self.take_place()
            size += (await self._read(pieces, most_bytes - size, timed=True))[0]
        if size > most_bytes:
            raise _too_large(most_bytes)
        return b"".join(pieces)

    async def reply(self, content: bytes) -> None:
        """Send the answer. A client that stops reading is dropped."""
        headers = [(b"content-type", JSON.encode()), (b"content-length", b"%d" % len(content))]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        if not self._has_place:
            return await self._send({"type": "http.response.body", "body": content})
        for start in range(0, len(content), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            piece = {
                "type": "http.response.body",
                "body": content[start:end],
                "more_body": end < len(content),
            }
            try:
                await asyncio.wait_for(self._send(piece), PATIENCE_SECONDS)
            except TimeoutError:
                raise ClientDisconnect from None
        return None

    async def _read(self, pieces: list[bytes], enough: int, timed: bool) -> tuple[int, bool]:
        """Read to the body's end or past `enough` bytes. Gives their count, and whether more follow."""
        size, more, started = 0, True, time.monotonic()
        while more and size <= enough:
            if timed:
                earned = started + size / SLOWEST_BYTES_A_SECOND - time.monotonic()
                try:
                    message = await asyncio.wait_for(self._receive(), PATIENCE_SECONDS + min(0, earned))
                except TimeoutError:
                    raise Refusal(408, "body", "the body came too slowly; send it again") from None
            else:
                message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            pieces.append(message.get("body", b""))
            size, more = size + len(pieces[-1]), message.get("more_body", False)
        return size, more


def _too_large(most_bytes: int) -> Refusal:
    advice = f"send less at a time, or start the server with a larger {as_flag(Option('max_body'))}"
    return Refusal(413, "body", f"the body is larger than the limit of {most_bytes / 1e6:g} MB; {advice}")
