"""The HTTP server that runs an app: its socket, its parser, and its guard against other sites' pages."""

import asyncio
import errno
import logging
import socket
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

import uvicorn
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from netsharp.errors import Message, NetsharpError, Option
from netsharp.web.refusals import Refusal
from netsharp.wording import quoted

MOST_CONNECTIONS = 1000
_SECONDS_TO_FINISH = 3
_IDLE_SECONDS = 75
"""Clients and proxies give up sooner, so a connection never closes under their next request."""

LONGEST_HEAD = 65_536


class Listener:
    """A socket for a server. It takes the port at once, so that a mistake shows before slow work."""

    def __init__(self, host: str, port: int) -> None:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            self._socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise NetsharpError(f"cannot listen on {quoted(host)}, port {port}: ", _advice(error)) from None
        # A reply's head and body are two writes, and the second must not wait for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name, port = self._socket.getsockname()[:2]
        self.is_local = ip_address(name).is_loopback
        self.url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"

    def server(self, app: ASGIApp) -> uvicorn.Server:
        config = uvicorn.Config(
            LocalOnly(app) if self.is_local else app,
            http=Connection,
            ws="none",
            lifespan="off",
            workers=1,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        logging.getLogger("asyncio").addFilter(_is_no_reset)
        return uvicorn.Server(config)

    def run(self, server: uvicorn.Server) -> None:
        """Serve until Ctrl-C or SIGTERM, which are raised again once the requests under way are done."""
        server.run([self._socket])

    def close(self) -> None:
        self._socket.close()


def _advice(error: OSError | UnicodeError) -> str:
    number = getattr(error, "errno", None)
    if number == errno.EADDRINUSE:
        return Message("another program has that port; stop it, or choose another with ", Option("port"))
    if number == errno.EACCES:
        return Message("the system has reserved that port; choose another, above 1023, with ", Option("port"))
    examples = " one such as 127.0.0.1, or 0.0.0.0 for all"
    return Message("that is not an address of this computer; give ", Option("host"), examples)


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A request that is cut off by Ctrl-C deserves no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _is_no_reset(record: logging.LogRecord) -> bool:
    """On Windows, asyncio prints a traceback whenever a browser drops a connection that is being closed."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectionResetError))


class Connection(HttpToolsProtocol):
    """uvicorn's quick HTTP parser, with two repairs.

    httptools would gather a request's address and headers without end, so they get a limit.
    It also drops the body of a request that offers to upgrade to HTTP/2, as Java's client does by default.
    Such a request is parsed again without the offer.
    """

    _head_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        while True:
            try:
                self.parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
            except HttpParserError:
                return self.send_400_response("The request is not valid HTTP.")
        if self._head_bytes > LONGEST_HEAD:
            self.send_400_response(f"The headers are longer than {LONGEST_HEAD:,} bytes.")
        return None

    def on_headers_complete(self) -> None:
        if self.parser.get_method() == b"CONNECT":  # an upgrade whatever its headers
            raise HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _head_without_upgrade(self) -> bytes:
        start = b"%s %s HTTP/%s" % (
            self.parser.get_method(),
            self.url,
            self.parser.get_http_version().encode(),
        )
        headers = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([start, *headers, b"", b""])


class LocalOnly:
    """Keeps other sites' pages away from a server on this computer.

    A page can post to any address, and can read the reply once its own name points to 127.0.0.1.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if scope["type"] == "lifespan" or (_is_local(host) and origin in (None, b"http://" + host)):
            return await self._app(scope, receive, send)
        field, found = ("Origin", origin or b"") if _is_local(host) else ("Host", host)
        detail = (
            f"{field}: {quoted(found.decode('latin-1'))} is not this server, which answers only to localhost "
            "and loopback addresses, and to no other site's pages; see `netsharp serve --host`"
        )
        return await Refusal(403, field, detail).response()(scope, receive, send)


@lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
